"""Finding a system's weight files, and making sure that they are the published ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from faceaudit.errors import Problem, Problems
from faceaudit.files import sha256_of


@dataclass(frozen=True)
class Weights:
    """A file of weights, and where its makers publish it."""

    name: str
    sha256: str
    source: str
    licence: str


def find_weights(wanted: Iterable[Weights], folder: Path | None) -> list[Path]:
    """The path of each file in ``folder``. Refuses those that are missing or altered."""
    problems, paths = Problems(), []
    for weights in wanted:
        path = None if folder is None else folder / weights.name
        if path is None:
            fault = f"No folder of weights was named, and {weights.name} is needed."
        elif not (fault := _fault(path, weights)):
            paths.append(path.absolute())
            continue
        fix = (
            f"Download {weights.source} (licence: {weights.licence}), unpack it into a folder, "
            "and name that folder with --models or FACEAUDIT_MODELS."
        )
        problems.append(Problem(fault, fix, path))
    problems.raise_any()
    return paths


def _fault(path: Path, weights: Weights) -> str:
    """What is wrong with a file; empty if nothing is."""
    try:
        if sha256_of(path) == weights.sha256:
            return ""
    except OSError as error:
        return f"These weights cannot be read ({error.strerror})."
    return f"These weights are damaged or not the published ones (SHA-256 {weights.sha256})."
