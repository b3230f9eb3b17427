"""Dependencies that may be missing, or come in several builds, and what to tell a user."""

from importlib.metadata import Distribution
from importlib.util import find_spec
from pathlib import Path

from faceaudit.errors import InputError, Problem, refuse

_PACKAGES = {
    "azure": ("azure.ai.vision.face",),
    "cluster": ("distributed",),
    "cuda": ("cupy",),
    "heif": ("pillow_heif",),
    "mri": ("nibabel", "pydicom", "mne", "dicomanonymizer"),
    "mtcnn": ("mtcnn", "joblib", "lz4"),
    "pdf": ("weasyprint",),
    "video": ("av",),
}


def has_extra(extra: str) -> bool:
    """Whether every package of the extra is installed. None of them is imported."""
    try:
        return all(find_spec(package) for package in _PACKAGES[extra])
    except ModuleNotFoundError:  # A dotted name whose parent is missing.
        return False


def install_command(extra: str) -> str:
    return f'python -m pip install ".[{extra}]"'  # Windows' cmd knows no single quotes.


class MissingExtra(InputError):
    """The work needs an extra that is not installed."""


def require_extra(extra: str, needed_by: str, file: Path | None = None) -> None:
    """Refuse to go on without ``extra``. ``needed_by`` starts the sentence that says so."""
    if not has_extra(extra):
        fix = f"In faceaudit's source folder, run: {install_command(extra)}"
        raise MissingExtra(Problem(f"{needed_by} needs the extra {extra!r}.", fix, file))


def require_dlib(needed_by: str) -> None:
    """Refuse to go on without dlib, which is not installed where it has no wheel."""
    if not find_spec("dlib"):
        raise refuse(
            f"{needed_by} needs the package dlib, which is not installed.",
            "Run: python -m pip install dlib-bin. Where that has no wheel, as on Windows on ARM, "
            "install dlib itself, which needs CMake and a C++ compiler. Or use another system and "
            "detector: see faceaudit systems.",
        )


def builds_of(module: str) -> dict[str, str]:
    """The version of each distribution that has installed ``module``, by the distribution's name.

    onnxruntime may come from onnxruntime-gpu, say, and dlib from dlib-bin. Only those named after
    the module are read, since ``packages_distributions``, which reads them all, is slow.
    """
    spec = find_spec(module)
    if not (spec and spec.origin):
        return {}
    beside = map(Distribution.at, sorted(Path(spec.origin).parents[1].glob(f"{module}*-info")))
    return {
        one.name: one.version
        for one in beside
        if any(file.parts[0] == module for file in one.files or ())
    }
