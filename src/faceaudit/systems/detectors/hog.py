"""dlib's frontal face detector: histograms of oriented gradients (Dalal and Triggs, 2005)."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from PIL import Image

from faceaudit.extras import require_dlib
from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import Detect
from faceaudit.systems.detectors.hog_scan import scan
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
    picture, shrink = Image.fromarray(image), 1
    while max(image.shape[:2]) > _TILE * shrink:
        shrink *= 2
    while shrink > 1:
        if boxes := list(_scan(picture.reduce(shrink))):
            return [Face(Box(*(edge * shrink for edge in box))) for box in boxes]
        shrink //= 2
    return [Face(box) for box in list(_scan(picture)) or _scan(picture, upsample=True)]


def _scan(picture: Image.Image, upsample: bool = False) -> Iterator[Box]:
    """The faces in each tile, surest first. One in an overlap may be given twice."""
    starts = [range(0, max(side - _OVERLAP, 1), _TILE - _OVERLAP) for side in picture.size[::-1]]
    for y, x in product(*starts):
        tile = picture.crop((x, y, min(x + _TILE, picture.width), min(y + _TILE, picture.height)))
        for box, _ in scan(tile, 0, upsample):
            yield Box(x + box.left, y + box.top, x + box.right, y + box.bottom)
