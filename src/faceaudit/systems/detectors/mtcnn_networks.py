"""MTCNN's three networks as ONNX graphs, from the weights that the mtcnn package ships.

The package is never imported, since that would import TensorFlow.
"""

import io
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.compute.devices import start_session
from faceaudit.systems.weights import read_published

WEIGHTS = {
    "pnet": "ea6b0c3e685ebee3165326ad6484acc95f2ef78f1c94fbf40a55704fa989f7b5",
    "rnet": "cb00e6460f3c98b0bfafaba3c0a0ded4bdf6e62cee7174d969e8670d7e757fee",
    "onet": "94f6ea2f4cf985275ee958cdd762d17b6009348a4fb9d8c6be39ba73ffd22ca3",
}
# The window of the pooling after each convolution, or 0 for none.
_POOLS = {"pnet": (2, 0, 0), "rnet": (3, 3, 0), "onet": (3, 3, 2, 0)}
_HEADS = {"pnet": 2, "rnet": 2, "onet": 3}


def run(network: str, device: str, images: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
    """For a stack of RGB images: shifts of their boxes, any landmarks, then two classes' odds."""
    return list(_session(network, device).run(None, {"images": images}))


def read_checked(network: str) -> bytes:
    """A file's bytes. They are a pickle, which can run code, so only the known ones will do."""
    fix = "Run: python -m pip install --force-reinstall mtcnn==1.0.0"
    path = Path(str(distribution("mtcnn").locate_file(f"mtcnn/assets/weights/{network}.lz4")))
    return read_published(path, WEIGHTS[network], fix)


@cache
def _session(network: str, device: str) -> Any:
    import joblib

    return start_session(_build(network, joblib.load(io.BytesIO(read_checked(network)))), device)


def _build(network: str, arrays: list[NDArray[np.float32]]) -> bytes:
    """``arrays`` are in Keras's order and layout: kernel, bias and any slope, layer by layer."""
    from onnx import TensorProto, helper

    from faceaudit.systems.graph import Graph

    graph, rest = Graph(), iter(arrays)

    def layer(x: str) -> str:
        kernel, bias = next(rest), next(rest)
        if kernel.ndim == 2:
            return graph.add("Gemm", x, kernel, bias)
        return graph.add("Conv", x, kernel.transpose(3, 2, 0, 1), bias)

    x = graph.add("Cast", graph.add("Transpose", "images", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    x = graph.add("Sub", x, np.array(127.5, dtype=np.float32))
    x = graph.add("Div", x, np.array(128, dtype=np.float32))
    for index, window in enumerate(_POOLS[network]):
        x = graph.add("PRelu", layer(x), next(rest).reshape(-1, 1, 1))
        if window:
            padding = "VALID" if index == 1 else "SAME_UPPER"
            x = graph.add("MaxPool", x, kernel_shape=[window] * 2, strides=[2, 2], auto_pad=padding)
    if network != "pnet":  # The dense layer reads its input by column, row and channel.
        x = graph.add("Flatten", graph.add("Transpose", x, perm=[0, 3, 2, 1]))
        x = graph.add("PRelu", layer(x), next(rest))
    *heads, classes = (layer(x) for _ in range(_HEADS[network]))
    heads.append(graph.add("Softmax", classes, axis=1))

    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["n", "h", "w", 3])
    outputs = [helper.make_tensor_value_info(head, TensorProto.FLOAT, None) for head in heads]
    return bytes(graph.model(network, [images], outputs).SerializeToString())
