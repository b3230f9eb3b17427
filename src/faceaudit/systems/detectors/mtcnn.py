"""MTCNN (Zhang, Zhang, Li and Qiao, 2016): three networks, each sifting the last one's boxes.

The networks are built as ONNX graphs from the weights that the mtcnn package ships. The package is
never imported, since that would import TensorFlow.
"""

import io
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from faceaudit.extras import require_extra
from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import SCORE, Loaded, Rows, as_faces, session_for, suppress
from faceaudit.systems.pipeline import Face
from faceaudit.systems.weights import read_published

# The settings are the defaults of the mtcnn package.
_SMALLEST_FACE, _STEP = 20, 0.709
_LEAST_SCORES = {"pnet": 0.6, "rnet": 0.7, "onet": 0.8}
_WINDOW, _STRIDE = 12, 2
# Time and memory grow with the area, so a larger image is searched as if shrunk to this.
_LONGEST = 1280
_BATCH = 256

WEIGHTS = {
    "pnet": "ea6b0c3e685ebee3165326ad6484acc95f2ef78f1c94fbf40a55704fa989f7b5",
    "rnet": "cb00e6460f3c98b0bfafaba3c0a0ded4bdf6e62cee7174d969e8670d7e757fee",
    "onet": "94f6ea2f4cf985275ee958cdd762d17b6009348a4fb9d8c6be39ba73ffd22ca3",
}
# The window of the pooling after each convolution, or 0 for none.
_POOLS = {"pnet": (2, 0, 0), "rnet": (3, 3, 0), "onet": (3, 3, 2, 0)}
_HEADS = {"pnet": 2, "rnet": 2, "onet": 3}


def load(device: str) -> Loaded:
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
        (shifts,), (scores,) = _run("pnet", device, small[None])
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
        _run(network, device, _patches(picture, boxes[start : start + _BATCH], side))
        for start in range(0, len(boxes), _BATCH)
    ]
    shifts, *points, scores = (np.concatenate(part) for part in zip(*batches, strict=True))
    sizes = boxes[:, 2:] - boxes[:, :2]
    columns = [boxes + shifts * np.tile(sizes, 2), scores[:, 1]]
    for shares in points:  # Five of x, then five of y. A pixel's centre is half a pixel in.
        within = shares.reshape(-1, 2, 5).swapaxes(1, 2) * sizes[:, None]
        columns.append((boxes[:, None, :2] + within - 0.5).reshape(-1, 10))
    refined = np.column_stack(columns)
    return refined[refined[:, SCORE] > _LEAST_SCORES[network]]


def _patches(picture: Image.Image, boxes: Rows, side: int) -> NDArray[np.uint8]:
    """Each box's pixels, black where it leaves the picture."""
    crops = (picture.crop(tuple(box)) for box in boxes.tolist())
    return np.stack(
        [np.asarray(crop.resize((side, side), Image.Resampling.BILINEAR)) for crop in crops]
    )


def _squared(rows: Rows) -> Rows:
    """Each box widened to a square about its centre. Landmarks are dropped."""
    centres = (rows[:, :2] + rows[:, 2:4]) / 2
    halves = (rows[:, 2:4] - rows[:, :2]).max(axis=1, keepdims=True) / 2
    return np.column_stack([centres - halves, centres + halves, rows[:, SCORE]])


def _run(network: str, device: str, images: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
    """Run a network on a stack of RGB images.

    It gives the shifts of their boxes, any landmarks, and the probabilities of no face and of a
    face.
    """
    count = len(images)
    if device != "cpu":  # A stack is filled to a power of two, so that few shapes need a session.
        images = np.resize(images, (1 << (count - 1).bit_length(), *images.shape[1:]))
    outputs = session_for(_start, network, device, images.shape).run(None, {"images": images})
    return [output[:count] for output in outputs]


def read_checked(network: str) -> bytes:
    """A file's bytes. They are a pickle, which can run code, so only the known ones will do."""
    fix = "Run: python -m pip install --force-reinstall mtcnn==1.0.0"
    path = Path(str(distribution("mtcnn").locate_file(f"mtcnn/assets/weights/{network}.lz4")))
    return read_published(path, WEIGHTS[network], fix)


def _start(network: str, device: str) -> Any:
    """A session for one network, built from its arrays.

    Those are in Keras's order and layout: kernel, bias and any slope, layer by layer.
    """
    import joblib

    from faceaudit.systems.graph import Graph

    graph, rest = Graph(), iter(joblib.load(io.BytesIO(read_checked(network))))

    def layer(x: str) -> str:
        kernel, bias = next(rest), next(rest)
        if kernel.ndim == 2:
            return graph.add("Gemm", x, kernel, bias)
        return graph.add("Conv", x, kernel.transpose(3, 2, 0, 1), bias)

    x = graph.pixels(127.5, 128)
    for index, window in enumerate(_POOLS[network]):
        x = graph.add("PRelu", layer(x), next(rest).reshape(-1, 1, 1))
        if window:
            padding = "VALID" if index == 1 else "SAME_UPPER"
            x = graph.add("MaxPool", x, kernel_shape=[window] * 2, strides=[2, 2], auto_pad=padding)
    if network != "pnet":  # The dense layer reads its input by column, row and channel.
        x = graph.add("Flatten", graph.add("Transpose", x, perm=[0, 3, 2, 1]))
        x = graph.add("PRelu", layer(x), next(rest))
    *heads, classes = (layer(x) for _ in range(_HEADS[network]))
    return graph.start([*heads, graph.add("Softmax", classes, axis=1)], device)
