"""YuNet and SCRFD: networks that give, in one pass, a box and five landmarks for each cell.

YuNet (Wu, Peng and Yu, 2023) is as OpenCV's model zoo publishes it. SCRFD (Guo, Deng, Lattas and
Zafeiriou, 2022) is the detector in InsightFace's model packs. Both have grids at three strides.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from faceaudit.compute.devices import start_session
from faceaudit.errors import refuse
from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import Loaded, Rows, as_faces, session_for, suppress
from faceaudit.systems.pipeline import Face
from faceaudit.systems.weights import (
    DETECTORS,
    Weights,
    find_detector,
    find_weights,
    provenance_of,
    read_published,
)

_STRIDES = (8, 16, 32)

YUNET = Weights(
    name="face_detection_yunet_2023mar.onnx",
    sha256="8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    source="https://huggingface.co/opencv/face_detection_yunet",
    licence="MIT",
    hub="opencv/face_detection_yunet",
)
YUNET_SCORE, YUNET_OVERLAP = 0.7, 0.3
# For YuNet an image is shrunk to _LONGEST. One above _ONE_SCAN may hold a face too large for the
# network, and is also scanned at _COARSE.
_LONGEST, _ONE_SCAN, _COARSE = 1280, 480, 320

_SCRFD_SOURCE = "a pack such as buffalo_l from https://github.com/deepinsight/insightface/releases"
# The thresholds and sizes are those of InsightFace's own code.
_SCRFD_SCORE, _SCRFD_OVERLAP = 0.5, 0.4
_SIZES, _ANCHORS = ((128, 128), (640, 640)), 2


def load_yunet(models: Path | None, device: str) -> Loaded:
    (path,) = find_weights([YUNET], models)
    return partial(_yunet, path, device), provenance_of(YUNET, path) | {"yunet revision": "1"}


def _yunet(weights: Path, device: str, image: Pixels) -> list[Face]:
    side = max(image.shape[:2])
    sides = [side] if side <= _ONE_SCAN else [min(side, _LONGEST), _COARSE]
    rows = [found for most in sides for found in _scan_yunet(weights, device, image, most / side)]
    return as_faces(suppress(np.concatenate(rows), YUNET_OVERLAP))


def _scan_yunet(weights: Path, device: str, image: Pixels, zoom: float) -> Iterator[Rows]:
    size = np.array(image.shape[1::-1])
    width, height = (max(round(side * zoom), 1) for side in size.tolist())
    small = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
    padded = np.zeros((1, 3, height + -height % 32, width + -width % 32), dtype=np.float32)
    padded[0, ::-1, :height, :width] = np.asarray(small).transpose(2, 0, 1)  # It reads BGR.
    session = session_for(_start_yunet, weights, device, padded.shape)
    outputs = [output[0] for output in session.run(None, {"input": padded})]

    for level, stride in enumerate(_STRIDES):
        face, thing, boxes, points = outputs[level :: len(_STRIDES)]
        scores = np.sqrt(face.clip(0, 1) * thing.clip(0, 1))[:, 0]
        sure = np.flatnonzero(scores >= YUNET_SCORE)
        origins = _cells(sure, padded.shape[3] // stride)
        centres, halves = origins + boxes[sure, :2], np.exp(boxes[sure, 2:]) / 2
        corners = np.stack([centres - halves, centres + halves], axis=1)
        landmarks = origins[:, None] + points[sure].reshape(-1, 5, 2)
        yield _as_rows(corners, scores[sure], landmarks, stride * size / (width, height))


def _start_yunet(weights: Path, device: str) -> Any:
    """The file declares images of 640 pixels square, but its layers take any multiple of 32."""
    import onnx

    model = onnx.load_model_from_string(read_published(weights, YUNET.sha256, YUNET.fix))
    del model.graph.value_info[:]
    sides = model.graph.input[0].type.tensor_type.shape.dim
    sides[2].dim_param, sides[3].dim_param = "height", "width"
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[1].dim_param = f"{output.name}_cells"
    return start_session(model.SerializeToString(), device)


def load_scrfd(models: Path | None, device: str, recogniser: Path | None) -> Loaded:
    found = find_detector(models, recogniser)
    name = found.name if found else DETECTORS[0]
    weights = Weights(name, None, _SCRFD_SOURCE, "non-commercial research only")
    (path,) = find_weights([weights], found.parent if found else models)
    session_for(_start_scrfd, path, device)  # With no hash, only loading it shows a wrong file.
    return partial(_scrfd, path, device), provenance_of(weights, path) | {"scrfd revision": "1"}


def _scrfd(weights: Path, device: str, image: Pixels) -> list[Face]:
    height, width = session_for(_start_scrfd, weights, device).get_inputs()[0].shape[2:]
    sizes = [(width, height)] if isinstance(width, int) and isinstance(height, int) else _SIZES
    rows: list[Rows] = []
    for size in sizes:
        rows += _scan_scrfd(session_for(_start_scrfd, weights, device, size), image, *size)
    return as_faces(suppress(np.concatenate(rows), _SCRFD_OVERLAP, edge=1))


def _scan_scrfd(session: Any, image: Pixels, width: int, height: int) -> Iterator[Rows]:
    """The findings in an image that is fitted into the top left of a black canvas."""
    tall, wide = image.shape[:2]
    fitted = max(min(width, height * wide // tall), 1), max(min(height, width * tall // wide), 1)
    # Unlike resize, transform does not smooth first, and nor does InsightFace.
    small = Image.fromarray(image).transform(
        fitted, Image.Transform.EXTENT, (0, 0, wide, tall), Image.Resampling.BILINEAR
    )
    canvas = np.zeros((1, 3, height, width), dtype=np.float32)
    canvas[0, :, : fitted[1], : fitted[0]] = np.asarray(small).transpose(2, 0, 1)
    outputs = session.run(None, {session.get_inputs()[0].name: (canvas - 127.5) / 128})

    for level, stride in enumerate(_STRIDES):
        scores, reaches, points = outputs[level :: len(_STRIDES)]
        sure = np.flatnonzero(scores >= _SCRFD_SCORE)
        origins = _cells(sure // _ANCHORS, width // stride)[:, None]
        corners = origins + reaches.reshape(-1, 2, 2)[sure] * [[-1], [1]]
        landmarks = origins + points.reshape(-1, 5, 2)[sure]
        yield _as_rows(corners, scores.ravel()[sure], landmarks, stride * tall / fitted[1])


def _start_scrfd(weights: Path, device: str) -> Any:
    from faceaudit.systems.graph import open_model  # onnx is slow to import.

    fix = f"Download {_SCRFD_SOURCE} again."
    session = open_model(weights, device, fix)
    ranks = [len(given.shape) for given in session.get_inputs()]
    widths = [output.shape[-1:] for output in session.get_outputs()]
    if ranks != [4] or widths != [[width] for width in (1, 4, 10) for _ in _STRIDES]:
        raise refuse("This model is not an SCRFD detector with five landmarks.", fix, weights)
    return session


def _cells(indices: NDArray[np.intp], columns: int) -> Rows:
    """The x and y of a grid's cells, which are numbered row by row."""
    return np.column_stack([indices % columns, indices // columns]).astype(np.float64)


def _as_rows(corners: Rows, scores: Rows, landmarks: Rows, scale: float | Rows) -> Rows:
    """Rows from points of shape (n, 2, 2) and (n, 5, 2), multiplied by ``scale``."""
    return np.column_stack(
        [(corners * scale).reshape(-1, 4), scores, (landmarks * scale).reshape(-1, 10)]
    )
