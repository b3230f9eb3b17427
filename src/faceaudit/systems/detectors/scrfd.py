"""SCRFD (Guo, Deng, Lattas and Zafeiriou, 2022), the detector in InsightFace's model packs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from faceaudit.errors import refuse
from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import (
    Detect,
    Rows,
    as_faces,
    as_rows,
    cells,
    session_for,
    suppress,
)
from faceaudit.systems.graph import open_model
from faceaudit.systems.pipeline import Face
from faceaudit.systems.weights import DETECTORS, Weights, find_detector, find_weights, provenance_of

_SOURCE = "a pack such as buffalo_l from https://github.com/deepinsight/insightface/releases"
_LICENCE = "non-commercial research only"

# The thresholds and sizes are those of InsightFace's own code.
_LEAST_SCORE, _OVERLAP = 0.5, 0.4
_SIZES = ((128, 128), (640, 640))
_STRIDES, _ANCHORS = (8, 16, 32), 2


def load(
    models: Path | None, device: str, recogniser: Path | None = None
) -> tuple[Detect, dict[str, str]]:
    found = find_detector(models, recogniser)
    weights = Weights(found.name if found else DETECTORS[0], None, _SOURCE, _LICENCE)
    (path,) = find_weights([weights], found.parent if found else models)
    session_for(_start, path, device)  # With no hash to go by, only loading it shows a wrong file.
    return partial(detect, path, device), provenance_of(weights, path) | {"scrfd revision": "1"}


def detect(weights: Path, device: str, image: Pixels) -> list[Face]:
    height, width = session_for(_start, weights, device).get_inputs()[0].shape[2:]
    sizes = [(width, height)] if isinstance(width, int) and isinstance(height, int) else _SIZES
    rows: list[Rows] = []
    for size in sizes:
        rows += _scan(session_for(_start, weights, device, size), image, *size)
    return as_faces(suppress(np.concatenate(rows), _OVERLAP, edge=1))


def _scan(session: Any, image: Pixels, width: int, height: int) -> Iterator[Rows]:
    """The findings in an image that is fitted into the top left of a black canvas."""
    tall, wide = image.shape[:2]
    fitted = (
        max(min(width, height * wide // tall), 1),
        max(min(height, width * tall // wide), 1),
    )
    # Unlike resize, transform does not smooth first, and nor does InsightFace.
    small = Image.fromarray(image).transform(
        fitted, Image.Transform.EXTENT, (0, 0, wide, tall), Image.Resampling.BILINEAR
    )
    canvas = np.zeros((1, 3, height, width), dtype=np.float32)
    canvas[0, :, : fitted[1], : fitted[0]] = np.asarray(small).transpose(2, 0, 1)
    outputs = session.run(None, {session.get_inputs()[0].name: (canvas - 127.5) / 128})

    for level, stride in enumerate(_STRIDES):
        scores, reaches, points = outputs[level :: len(_STRIDES)]
        sure = np.flatnonzero(scores >= _LEAST_SCORE)
        origins = cells(sure // _ANCHORS, width // stride)[:, None]
        corners = origins + reaches.reshape(-1, 2, 2)[sure] * [[-1], [1]]
        landmarks = origins + points.reshape(-1, 5, 2)[sure]
        yield as_rows(corners, scores.ravel()[sure], landmarks, stride * tall / fitted[1])


def _start(weights: Path, device: str) -> Any:
    fix = f"Download {_SOURCE} again."
    session = open_model(weights, device, fix)
    ranks = [len(given.shape) for given in session.get_inputs()]
    widths = [output.shape[-1:] for output in session.get_outputs()]
    if ranks != [4] or widths != [[width] for width in (1, 4, 10) for _ in _STRIDES]:
        raise refuse("This model is not an SCRFD detector with five landmarks.", fix, weights)
    return session
