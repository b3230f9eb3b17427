"""MTCNN (Zhang, Zhang, Li and Qiao, 2016): three networks, each sifting the last one's boxes."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from faceaudit.extras import require_extra
from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import Detect
from faceaudit.systems.detectors.boxes import SCORE, Rows, as_faces, suppress
from faceaudit.systems.detectors.mtcnn_networks import WEIGHTS, read_checked, run
from faceaudit.systems.pipeline import Face

# The settings are the defaults of the mtcnn package.
_SMALLEST_FACE, _STEP = 20, 0.709
_LEAST_SCORES = {"pnet": 0.6, "rnet": 0.7, "onet": 0.8}
_WINDOW, _STRIDE = 12, 2
# Time and memory grow with the area, so a larger image is searched as if shrunk to this.
_LONGEST = 1280
_BATCH = 256


def load(models: Path | None, device: str) -> tuple[Detect, dict[str, str]]:
    require_extra("mtcnn", "The detector mtcnn")
    provenance = {"mtcnn revision": "1"}
    for network, sha256 in WEIGHTS.items():
        read_checked(network)
        provenance |= {f"{network}.lz4": sha256, f"{network}.lz4 licence": "MIT"}
    return partial(detect, device), provenance


def detect(device: str, image: Pixels) -> list[Face]:
    picture = Image.fromarray(image)
    rows = _squared(_propose(picture, device))
    if len(rows):
        rows = _squared(suppress(_refine(picture, rows, "rnet", 24, device), 0.7))
    if len(rows):
        rows = suppress(_refine(picture, rows, "onet", 48, device), 0.7, of_smaller=True)
    return as_faces(rows)


def _propose(picture: Image.Image, device: str) -> Rows:
    """Slide the first network's window over ever smaller copies of the picture."""
    found, size = [np.empty((0, 5))], np.array(picture.size)
    zoom = _WINDOW / _SMALLEST_FACE * min(1, _LONGEST / max(picture.size))
    while min(picture.size) * zoom >= _WINDOW:
        width, height = np.ceil(size * zoom).astype(int).tolist()
        small = np.asarray(picture.resize((width, height), Image.Resampling.BOX))
        (shifts,), (scores,) = run("pnet", device, small[None])
        ys, xs = np.nonzero(scores[1] > _LEAST_SCORES["pnet"])
        windows = np.column_stack([xs, ys, xs, ys]) * _STRIDE + (0, 0, _WINDOW, _WINDOW)
        boxes = (windows + shifts[:, ys, xs].T * _WINDOW) * np.tile(size / (width, height), 2)
        found.append(suppress(np.column_stack([boxes, scores[1, ys, xs]]), 0.5))
        zoom *= _STEP
    return suppress(np.concatenate(found), 0.7)


def _refine(picture: Image.Image, rows: Rows, network: str, side: int, device: str) -> Rows:
    """The boxes that a network accepts, moved as it says, with any landmarks that it gives."""
    boxes = rows[:, :4].round()
    batches = [
        run(network, device, _patches(picture, boxes[start : start + _BATCH], side))
        for start in range(0, len(boxes), _BATCH)
    ]
    shifts, *points, scores = (np.concatenate(part) for part in zip(*batches, strict=True))
    sizes = boxes[:, 2:] - boxes[:, :2]
    columns = [boxes + shifts * np.tile(sizes, 2), scores[:, 1]]
    for shares in points:  # Five of x, then five of y. A pixel's centre is half a pixel in.
        landmarks = boxes[:, None, :2] + shares.reshape(-1, 2, 5).mT * sizes[:, None] - 0.5
        columns.append(landmarks.reshape(-1, 10))
    refined = np.column_stack(columns)
    return refined[refined[:, SCORE] > _LEAST_SCORES[network]]


def _patches(picture: Image.Image, boxes: Rows, side: int) -> NDArray[np.uint8]:
    """Each box's pixels, black where it leaves the picture."""
    crops = (picture.crop(tuple(box)) for box in boxes.tolist())
    return np.stack(
        [np.asarray(crop.resize((side, side), Image.Resampling.BILINEAR)) for crop in crops]
    )


def _squared(rows: Rows) -> Rows:
    centres = (rows[:, :2] + rows[:, 2:4]) / 2
    halves = (rows[:, 2:4] - rows[:, :2]).max(axis=1, keepdims=True) / 2
    return np.column_stack([centres - halves, centres + halves, rows[:, SCORE]])
