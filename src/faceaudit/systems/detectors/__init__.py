"""Face detectors, which pair with any recogniser: loading one by name, and what they share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import Problems, choose_from, refuse
from faceaudit.extras import require_dlib
from faceaudit.inputs.images import Pixels
from faceaudit.systems.pipeline import Box, Face

NAMES = ("hog", "yunet", "mtcnn", "scrfd", "none")
# InsightFace's packs hold SCRFD networks, which its own code has called RetinaFace.
_ALIASES = {"retinaface": "scrfd"}

# Enough for the pyramid of one size of photograph in mtcnn, and for its batches of patches.
_SESSIONS_KEPT = 32

Detect = Callable[[Pixels], list[Face]]
Loaded = tuple[Detect, dict[str, str]]
"""A detector's function, and its provenance."""

Rows = NDArray[np.float64]
"""One detection a row: left, top, right, bottom and a score, then x and y of any five landmarks."""
SCORE = 4  # The column of the score.


@dataclass(frozen=True)
class Detector:
    """A detector, and perhaps a second for the images in which it finds no face."""

    names: tuple[str, ...]
    provenance: dict[str, str]
    first: Detect
    second: Detect | None = None

    def __call__(self, image: Pixels) -> list[Face]:
        faces = self.first(image)
        if faces or self.second is None:
            return faces
        return [face._replace(second=True) for face in self.second(image)]


def load_detector(
    names: str, models: Path | None = None, device: str = "cpu", recogniser: Path | None = None
) -> Detector:
    """The detector for ``NAME`` or ``NAME,NAME``. It reads its weights on first use.

    ``recogniser`` is the model that it will feed, whose pack may have its own ``scrfd``.
    """
    chosen, problems = _parse(names), Problems()
    provenance, steps = {"detector": ",".join(chosen)}, []
    for name in chosen:
        if loaded := problems.attempt(partial(_load, name, models, device, recogniser)):
            steps.append(loaded[0])
            provenance |= loaded[1]
    problems.raise_any()
    return Detector(chosen, provenance, *steps)


def _load(name: str, models: Path | None, device: str, recogniser: Path | None) -> Loaded:
    """Each module is imported only now: they build on this one, and ``hog`` needs numba."""
    from faceaudit.systems.detectors import mtcnn, single_shot

    if name == "hog":
        require_dlib("The detector 'hog'")
        from faceaudit.systems.detectors import hog

        return hog.detect, {}
    if name == "yunet":
        return single_shot.load_yunet(models, device)
    if name == "scrfd":
        return single_shot.load_scrfd(models, device, recogniser)
    return mtcnn.load(device) if name == "mtcnn" else (_whole_image, {})


def _whole_image(image: Pixels) -> list[Face]:
    """The detector ``none``, for images that are aligned crops already."""
    height, width = image.shape[:2]
    return [Face(Box(0, 0, width - 1, height - 1), aligned=True)]


def _parse(names: str) -> tuple[str, ...]:
    """The one or two detectors that ``--detector`` names."""
    typed = (name.strip().lower() for name in names.split(","))
    chosen = tuple(_ALIASES.get(name, name) for name in typed)
    for name in chosen:
        if name not in NAMES:
            fix = choose_from(name, [*NAMES, *_ALIASES])
            raise refuse(f"There is no detector named {name!r}.", fix)
    if len(chosen) > 2 or len(set(chosen)) < len(chosen):
        raise refuse(
            f"{names!r} is neither one detector nor two different ones.",
            "Name one, or a first and a second as in --detector mtcnn,yunet.",
        )
    if chosen[0] == "none" and chosen[1:]:
        raise refuse(
            "The detector 'none' misses no image, so a second would never run.",
            "Name it alone, or second.",
        )
    return chosen


def session_for(
    start: Callable[[Any, str], Any], network: str | Path, device: str, shape: tuple[int, ...] = ()
) -> Any:
    """The session that ``start(network, device)`` gives, kept for inputs of this ``shape``.

    On a GPU, onnxruntime plans its convolutions again whenever a session's input changes shape.
    The CPU does not, so there one session serves for all.
    """
    return _kept_session(start, network, device, () if device == "cpu" else shape)


@lru_cache(_SESSIONS_KEPT)
def _kept_session(
    start: Callable[[Any, str], Any], network: str | Path, device: str, shape: tuple[int, ...]
) -> Any:
    return start(network, device)


def suppress(rows: Rows, limit: float, *, of_smaller: bool = False, edge: int = 0) -> Rows:
    """Non-maximum suppression: drop each box that overlaps a surer one by more than ``limit``.

    The surest rows come first. Overlap is a share of the two boxes' union, or else of the smaller
    box. An ``edge`` of 1 counts a box's last row and column as inside it.
    """
    rows = rows[np.isfinite(rows).all(axis=1) & (rows[:, 2:4] > rows[:, :2]).all(axis=1)]
    areas = (rows[:, 2:4] - rows[:, :2] + edge).prod(axis=1)
    waiting, kept = np.argsort(-rows[:, SCORE], kind="stable"), []
    while len(waiting):
        best, rest = waiting[0], waiting[1:]
        kept.append(best)
        starts = np.maximum(rows[best, :2], rows[rest, :2])
        ends = np.minimum(rows[best, 2:4], rows[rest, 2:4])
        shared = np.maximum(ends - starts + edge, 0).prod(axis=1)
        union = areas[best] + areas[rest] - shared
        whole = np.minimum(areas[best], areas[rest]) if of_smaller else union
        waiting = rest[shared <= limit * whole]
    return rows[kept]


def as_faces(rows: Rows) -> list[Face]:
    """A ``Face`` for each row, with its box rounded to whole pixels."""
    return [Face(Box(*map(round, row[:4].tolist())), row[5:].reshape(5, 2)) for row in rows]
