PYTHON ?= python3
BIN := .venv/bin

# Without compiled modules, every worker process would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint pytest

demo: .venv/installed
	$(BIN)/faceaudit demo -o demo

test: .venv/installed-dev
	$(MAKE) --no-print-directory --jobs 2 lint pytest

test-all: test
	$(BIN)/pytest -q -m thorough

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

pytest: .venv/installed-dev
	@# Compiles the imports once, where each worker would do it for itself.
	-@$(BIN)/pytest --collect-only >/dev/null
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[mri]"
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "uv>=0.13,<0.14"
	$(BIN)/uv pip install --quiet --python .venv --editable ".[dev]"
	@# An oracle. With its dependencies, opencv-python would overwrite the headless build.
	$(BIN)/uv pip install --quiet --python .venv --no-deps "insightface>=2.1,<3"
	touch $@ .venv/installed
