PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip
# Each worker has a core, so a second thread of BLAS or polars would only spin.
PYTEST := OPENBLAS_NUM_THREADS=1 POLARS_MAX_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The path from tables and embeddings to a saved result, with no face found and no head drawn.
QUICK := $(addprefix tests/, frozen studies/equity/test_s*.py studies/live/test_odd_logs.py \
	core/test_chance.py core/test_saved.py core/test_sweep.py \
	inputs search/test_by_hand.py stats/test_comparisons.py stats/test_estimates.py \
	stats/test_people.py stats/test_verdicts.py systems/test_store.py)

# What the tests need, in whichever releases go with the oldest numpy and Pillow.
ORACLES := axe-playwright-python dcm2niix face-recognition-models faiss-cpu hypothesis niimath \
	opencv-python-headless pandas playwright pypdf pytest pytest-xdist scikit-image score-analysis \
	statsmodels xlsxwriter

# Without compiled modules, every worker process would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-quick test-floors test-all ruff lint pytest

demo: .venv/installed
	$(BIN)/faceaudit demo -o demo

# Any warning, such as a broken link or a page that the index leaves out, fails the build.
docs: .venv/installed-docs
	rm -rf site
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --doctree-dir build/doctrees docs site
	@echo "Open site/index.html"

test: .venv/installed-dev
	$(MAKE) --no-print-directory --jobs 2 lint pytest

test-quick: ruff
	$(PYTEST) $(QUICK)

# The tests again, with the oldest release of each requirement that pyproject.toml allows.
test-floors: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/floors
	$(BIN)/uv pip compile --quiet pyproject.toml --extra all --resolution lowest-direct \
		--no-deps --no-header --no-annotate --python build/floors > build/floors.txt
	$(BIN)/uv pip install --quiet --python build/floors -r build/floors.txt --editable . $(ORACLES)
	$(BIN)/uv pip install --quiet --python build/floors --no-deps "insightface>=2.1,<3"
	$(subst $(BIN),build/floors/bin,$(PYTEST))

test-all: test test-floors
	$(BIN)/pytest -q -m thorough

ruff: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

lint: ruff
	$(BIN)/lint-imports
	$(BIN)/mypy

pytest: .venv/installed-dev
	@# Compiles the imports once, where each worker would do it for itself.
	-@$(BIN)/pytest --collect-only >/dev/null
	$(PYTEST)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(PIP) install --quiet --editable ".[mri]"
	touch $@

.venv/installed-docs: pyproject.toml | $(BIN)/python
	$(PIP) install --quiet --editable ".[docs]"
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(PIP) install --quiet "uv>=0.13,<0.14"
	$(BIN)/uv pip install --quiet --python .venv --editable ".[dev]" pip
	@# An oracle. With its dependencies, opencv-python would overwrite the headless build.
	$(BIN)/uv pip install --quiet --python .venv --no-deps "insightface>=2.1,<3"
	touch $@ .venv/installed
