import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image

from faceaudit.files import sha256_of
from faceaudit.systems import load_system
from faceaudit.systems.batches import Photo
from faceaudit.systems.graph import Graph


class Swatch:
    """A system whose embedding is an image's first pixel, and which finds no face in black."""

    name = "swatch"
    metric = "l2"

    def __init__(self):
        self.provenance = {"revision": "1"}
        self.seen = 0

    def embed(self, images):
        self.seen += len(images)
        return np.array([im[0, 0] if im.any() else [np.nan] * 3 for im in images], dtype=float)


@pytest.fixture
def swatch():
    return Swatch()


@pytest.fixture
def photo(tmp_path):
    """Makes the photo that ``swatch`` embeds as (red, 0, 0)."""

    def make(red, subject=None, size=(4, 4)):
        file = tmp_path / f"red-{red}.png"
        Image.new("RGB", size, (red, 0, 0)).save(file)
        return Photo(file, sha256_of(file), subject)

    return make


@pytest.fixture
def reds():
    """Each item's first number, or its reason for having none."""

    def read(embeddings):
        return [
            embeddings.reasons[item] if row < 0 else embeddings.vectors[row, 0]
            for item, row in enumerate(embeddings.rows)
        ]

    return read


@pytest.fixture(scope="session")
def system(models):
    return load_system("dlib", models)


def _write_scrfd(path, sides=("?", "?")):
    """A model with SCRFD's outputs, each a random function of the colours in a cell.

    Like the real det_10g, one that takes any size declares the outputs of 640 pixels square.
    """
    height, across = (640 if side == "?" else side for side in sides)
    rng, graph, outputs = np.random.default_rng(0), Graph(), []
    for width, spread, bias in [(1, 5, -2.5), (4, 1, 2), (10, 3, 0)]:
        for stride in (8, 16, 32):
            x = graph.add("AveragePool", "input", kernel_shape=[stride] * 2, strides=[stride] * 2)
            kernel = rng.normal(0, spread, (2 * width, 3, 1, 1)).astype("f4")
            kernel -= kernel.mean(axis=1, keepdims=True)  # The black canvas then shows no face.
            x = graph.add("Conv", x, kernel, np.full(2 * width, bias, "f4"))
            x = graph.add("Transpose", x, perm=[0, 2, 3, 1])
            x = graph.add("Reshape", x, np.array([-1, width]))
            x = graph.add({1: "Sigmoid", 4: "Softplus", 10: "Identity"}[width], x)
            rows = 2 * (height // stride) * (across // stride)
            outputs.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, [rows, width]))
    image = helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, *sides])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(graph.model("scrfd", [image], outputs).SerializeToString())
    return path


@pytest.fixture
def write_scrfd():
    return _write_scrfd
