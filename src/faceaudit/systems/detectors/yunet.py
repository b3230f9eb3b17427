"""YuNet (Wu, Peng and Yu, 2023), as OpenCV's model zoo publishes it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from faceaudit.compute.devices import start_session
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
from faceaudit.systems.pipeline import Face
from faceaudit.systems.weights import Weights, find_weights, provenance_of, read_published

WEIGHTS = Weights(
    name="face_detection_yunet_2023mar.onnx",
    sha256="8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    source="https://huggingface.co/opencv/face_detection_yunet",
    licence="MIT",
    hub="opencv/face_detection_yunet",
)
LEAST_SCORE, OVERLAP = 0.7, 0.3
_STRIDES = (8, 16, 32)
# An image is shrunk to _LONGEST. One above _ONE_SCAN may hold a face too large for the network,
# and is also scanned at _COARSE.
_LONGEST, _ONE_SCAN, _COARSE = 1280, 480, 320


def load(models: Path | None, device: str) -> tuple[Detect, dict[str, str]]:
    (path,) = find_weights([WEIGHTS], models)
    return partial(detect, path, device), provenance_of(WEIGHTS, path) | {"yunet revision": "1"}


def detect(weights: Path, device: str, image: Pixels) -> list[Face]:
    side = max(image.shape[:2])
    sides = [side] if side <= _ONE_SCAN else [min(side, _LONGEST), _COARSE]
    rows = [found for longest in sides for found in _scan(weights, device, image, longest / side)]
    return as_faces(suppress(np.concatenate(rows), OVERLAP))


def _scan(weights: Path, device: str, image: Pixels, zoom: float) -> Iterator[Rows]:
    size = np.array(image.shape[1::-1])
    width, height = (max(round(side * zoom), 1) for side in size.tolist())
    small = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
    padded = np.zeros((1, 3, height + -height % 32, width + -width % 32), dtype=np.float32)
    padded[0, ::-1, :height, :width] = np.asarray(small).transpose(2, 0, 1)  # It reads BGR.
    session = session_for(_start, weights, device, padded.shape)
    outputs = [output[0] for output in session.run(None, {"input": padded})]

    for level, stride in enumerate(_STRIDES):
        face, thing, boxes, points = outputs[level :: len(_STRIDES)]
        scores = np.sqrt(face.clip(0, 1) * thing.clip(0, 1))[:, 0]
        sure = np.flatnonzero(scores >= LEAST_SCORE)
        origins = cells(sure, padded.shape[3] // stride)
        centres, halves = origins + boxes[sure, :2], np.exp(boxes[sure, 2:]) / 2
        corners = np.stack([centres - halves, centres + halves], axis=1)
        landmarks = origins[:, None] + points[sure].reshape(-1, 5, 2)
        yield as_rows(corners, scores[sure], landmarks, stride * size / (width, height))


def _start(weights: Path, device: str) -> Any:
    """The file declares images of 640 pixels square, but its layers take any multiple of 32."""
    import onnx

    model = onnx.load_model_from_string(read_published(weights, WEIGHTS.sha256, WEIGHTS.fix))
    del model.graph.value_info[:]
    sides = model.graph.input[0].type.tensor_type.shape.dim
    sides[2].dim_param, sides[3].dim_param = "height", "width"
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[1].dim_param = f"{output.name}_cells"
    return start_session(model.SerializeToString(), device)
