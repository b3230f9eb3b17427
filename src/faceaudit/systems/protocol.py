"""What faceaudit asks of a recogniser."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.metrics import METRICS, Metric


@runtime_checkable
class System(Protocol):
    """A recogniser: anything that turns photographs into embeddings."""

    @property
    def name(self) -> str:
        """What reports call the system."""

    @property
    def metric(self) -> Metric:
        """How two of its embeddings are compared: ``cosine``, ``l2`` or ``dot``."""

    @property
    def provenance(self) -> Mapping[str, str]:
        """Whatever decides its output, such as each weight file's SHA-256, and no paths.

        Reports show it, and a store's embeddings are reused only while it stays the same.
        """

    def embed(self, images: Sequence[NDArray[np.uint8]]) -> NDArray[np.floating[Any]]:
        """One row for each upright RGB image: its embedding, or all NaN if no face is found."""


def check_system(system: System) -> None:
    """Refuse an object that does not keep to the protocol, before any work is done with it."""
    lacking = [n for n in ("name", "metric", "provenance", "embed") if not hasattr(system, n)]
    if lacking:
        raise refuse(
            f"The system has no {' and no '.join(lacking)}.",
            "Give it the four members of faceaudit.System.",
        )
    problems = Problems()
    if not (isinstance(system.name, str) and system.name):
        problems.append(Problem(f"The system's name is {system.name!r}.", "Name it with text."))
    if system.metric not in METRICS:
        what = f"The system's metric, {system.metric!r}, is unknown."
        problems.append(Problem(what, choose_from(str(system.metric), METRICS)))
    if not isinstance(system.provenance, Mapping) or not all(
        isinstance(text, str) for pair in system.provenance.items() for text in pair
    ):
        what = "The system's provenance does not map text to text."
        problems.append(Problem(what, "Give it a dict such as {'revision': '1'}."))
    problems.raise_any()
