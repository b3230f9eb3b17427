"""dlib's frontal face detector: histograms of oriented gradients (Dalal and Triggs, 2005)."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from faceaudit.extras import require_dlib
from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import Detect
from faceaudit.systems.pipeline import Box, Face

# The longest side that is scanned in one piece, which bounds the detector's memory.
_TILE = 2048
# The detector finds faces from 80 pixels up. One too large for this overlap would have been
# found at the scale before, at half its size.
_OVERLAP = 256


def load(models: Path | None, device: str) -> tuple[Detect, dict[str, str]]:
    require_dlib("The detector 'hog'")
    return detect, {}


def detect(image: Pixels) -> list[Face]:
    """The faces at the coarsest scale that shows any, which include the largest.

    A large photograph is scanned at the first of a half, a quarter and so on that fits a tile,
    then at each finer scale in turn. The last resort is the image upsampled once, which finds
    faces down to 40 pixels.
    """
    shrink = 1
    while max(image.shape[:2]) > _TILE * shrink:
        shrink *= 2
    while shrink > 1:
        if boxes := list(_scan(np.asarray(Image.fromarray(image).reduce(shrink)), upsample=0)):
            return [Face(Box(*(edge * shrink for edge in box))) for box in boxes]
        shrink //= 2
    return [Face(box) for box in list(_scan(image, upsample=0)) or _scan(image, upsample=1)]


def _scan(image: Pixels, upsample: int) -> Iterator[Box]:
    """The faces in each tile, surest first. One in an overlap may be given twice."""
    starts = [range(0, max(side - _OVERLAP, 1), _TILE - _OVERLAP) for side in image.shape[:2]]
    for y, x in product(*starts):
        tile = np.ascontiguousarray(image[y : y + _TILE, x : x + _TILE])
        for face in _detector()(tile, upsample):
            yield Box(x + face.left(), y + face.top(), x + face.right(), y + face.bottom())


@cache
def _detector() -> Any:
    import dlib

    return dlib.get_frontal_face_detector()


def parameters() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Two limits on the overlap of boxes, and a row for each pose: its filter, then its threshold.

    dlib saves only integers here. Each is a byte with its sign and length, then its digits. A real
    number is a mantissa and an exponent, and a row starts with its shape.
    """
    (saved,), numbers, at = _detector().__getstate__(), [], 0
    while at < len(saved):
        end = at + 1 + (saved[at] & 0x0F)
        size = int.from_bytes(saved[at + 1 : end], "little")
        numbers.append(-size if saved[at] & 0x80 else size)
        at = end
    overlaps, rows = np.reshape(numbers[14:18], (2, 2)), np.reshape(numbers[19:], (5, -1, 2))[:, 1:]
    return np.ldexp(*overlaps.T), np.ldexp(rows[..., 0], rows[..., 1])
