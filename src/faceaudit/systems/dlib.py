"""dlib's recogniser (King, 2009): HOG detector, five-point alignment and a 29-layer ResNet.

dlib itself finds the landmarks and aligns the face. The network runs on onnxruntime, as a graph
that is built here from dlib's own file of weights.
"""

import io
import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from faceaudit.extras import require_dlib
from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import load_detector
from faceaudit.systems.pipeline import Box, Face, Pipeline
from faceaudit.systems.weights import Weights, dlib_integers, find_weights, read_published

if TYPE_CHECKING:
    from faceaudit.systems.graph import Graph

# Raise this with any change to reading, detection, alignment or the network that moves an
# embedding, so that no store mixes old ones with new.
REVISION = "1"

LANDMARKS = Weights(
    name="shape_predictor_5_face_landmarks.dat",
    sha256="c4b1e9804792707d3a405c2c16a80a20269e6675021f64a41d30fffafbc41888",
    source="http://dlib.net/files/shape_predictor_5_face_landmarks.dat.bz2",
    licence="public domain",
)
NETWORK = Weights(
    name="dlib_face_recognition_resnet_model_v1.dat",
    sha256="55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30",
    source="http://dlib.net/files/dlib_face_recognition_resnet_model_v1.dat.bz2",
    licence="public domain",
)
_SIDE, _DIMENSION = 150, 128

Floats = NDArray[np.float32]


def load(models: Path | None, detector: str | None = None, device: str = "cpu") -> Pipeline:
    """The system ``dlib``. Its weights are checked now, and read on first use."""
    require_dlib("The system 'dlib'")
    landmarks, network = find_weights([LANDMARKS, NETWORK], models)
    detect = load_detector("hog" if detector is None else detector, models, device)
    return Pipeline(
        name="dlib",
        metric="l2",
        provenance={
            **detect.provenance,
            LANDMARKS.name: str(LANDMARKS.sha256),
            NETWORK.name: str(NETWORK.sha256),
            "revision": REVISION,
        },
        dimension=_DIMENSION,
        detect=detect,
        align=partial(align, landmarks),
        describe=partial(describe, network, device),
        find_points=partial(landmarks_in, landmarks),
    )


def align(weights: Path, image: Pixels, face: Face) -> Pixels:
    """The face, 150 pixels square, placed by the corners of the eyes and the nose.

    The five landmarks come from the regression trees of Kazemi and Sullivan (2014).
    """
    import dlib  # Not at the top: the ONNX systems import this module, and work without dlib.

    if face.aligned:
        return np.asarray(Image.fromarray(image).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    image = np.ascontiguousarray(image)
    # The trees were trained in square boxes from brow to chin, and other detectors draw others.
    box = face.box if face.landmarks is None else Face.around(face.landmarks).box
    found = landmarks_in(weights, image, box) if face.dlib_points is None else face.dlib_points
    points = [dlib.point(int(x), int(y)) for x, y in found]
    landmarks = dlib.full_object_detection(dlib.rectangle(*box), points)
    chip: Pixels = dlib.get_face_chip(image, landmarks, size=_SIDE, padding=0.25)
    return chip


def landmarks_in(weights: Path, image: Pixels, box: Box) -> NDArray[np.float64]:
    """The x and y of dlib's own five points: the eyes' corners and the base of the nose."""
    import dlib

    found = _predictor(weights)(np.ascontiguousarray(image), dlib.rectangle(*box))
    return np.array([(point.x, point.y) for point in found.parts()], np.float64)


@cache
def _predictor(weights: Path) -> Any:
    """dlib's finder of landmarks, loaded once in each process."""
    import dlib

    content = read_published(weights, LANDMARKS.sha256, LANDMARKS.fix)
    # On Windows, dlib opens no file whose path is not ASCII. Its pickled state is the file's bytes.
    predictor = dlib.shape_predictor.__new__(dlib.shape_predictor)
    predictor.__setstate__((content,))
    return predictor


def describe(weights: Path, device: str, faces: Sequence[Pixels]) -> Floats:
    """The embedding of each aligned face, as dlib's ``compute_face_descriptor`` gives it."""
    (vectors,) = _session(weights, device).run(None, {"images": np.stack(faces)})
    return np.asarray(vectors)


class _Convolution(NamedTuple):
    """A convolution with the fixed batch normalisation that follows it folded in."""

    filters: Floats  # (outputs, inputs, height, width)
    biases: Floats
    stride: int
    padding: int

    def of(self, graph: "Graph", x: str) -> str:
        strides, pads = [self.stride] * 2, [self.padding] * 4
        return graph.add("Conv", x, self.filters, self.biases, strides=strides, pads=pads)


@cache
def _session(weights: Path, device: str) -> Any:
    """The network as an onnxruntime session, built once in each process.

    It is a residual network (He, Zhang, Ren and Sun, 2016) of 29 convolutions: one at the start,
    then fourteen blocks of two. The weights file holds the layers but not which feeds which; that
    is taken from the type ``anet_type`` in dlib's ``face_recognition.cpp``.
    """
    # onnx is slow to import, and a run that finds everything in its store never needs it.
    from faceaudit.systems.graph import Graph

    content = read_published(weights, NETWORK.sha256, NETWORK.fix)
    mean_colour, (stem, *rest), projection = _read_network(content)
    graph = Graph()
    x = graph.add("Relu", stem.of(graph, graph.pixels(mean_colour.reshape(3, 1, 1), 256)))
    x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
    side = _halved(_halved(_SIDE, window=7), window=3)
    for first, second in zip(rest[::2], rest[1::2], strict=True):
        x = _block(graph, x, side, first, second)
        side //= first.stride
    # As a matrix product the projection would round differently in batches of different sizes.
    x = graph.add("Conv", graph.add("GlobalAveragePool", x), projection.T[:, :, None, None])
    return graph.start([graph.add("Flatten", x)], device, _SIDE)


def _block(graph: "Graph", x: str, side: int, first: _Convolution, second: _Convolution) -> str:
    """Two convolutions of ``x``, added to ``x`` itself."""
    y = second.of(graph, graph.add("Relu", first.of(graph, x)))
    if first.stride == 2:
        x = graph.add("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        # The two terms can now differ in shape, and dlib takes what either lacks to be zero.
        outputs, inputs = first.filters.shape[:2]
        x = _pad(graph, x, channels=outputs - inputs, side=0)
        y = _pad(graph, y, channels=0, side=_halved(side, window=2) - _halved(side, window=3))
    return graph.add("Relu", graph.add("Add", x, y))


def _pad(graph: "Graph", x: str, channels: int, side: int) -> str:
    """Append zeros to the channels, and to the bottom and right edges."""
    ends = np.array([0, 0, 0, 0, 0, channels, side, side], dtype=np.int64)
    return graph.add("Pad", x, ends) if ends.any() else x


def _halved(side: int, window: int) -> int:
    """The number of places for a window that moves two pixels at a time, without padding."""
    return (side - window) // 2 + 1


class _Reader(io.BytesIO):
    """dlib's encodings of plain values."""

    def integers(self, count: int) -> list[int]:
        return list(islice(dlib_integers(self), count))

    def text(self) -> str:
        return self.read(*self.integers(1)).decode()

    def shape(self) -> list[int]:
        _version, *shape = self.integers(5)
        return shape

    def tensor(self) -> Floats:
        return np.frombuffer(self.read(4 * math.prod(self.shape())), dtype="<f4")


def _read_network(content: bytes) -> tuple[Floats, list[_Convolution], Floats]:
    """The mean colour, the convolutions, and the last layer's matrix of inputs by outputs.

    The layout is that of the ``serialize`` functions in dlib's ``serialize.h`` and ``dnn/``. A
    network is a nest of layers, so the file has every layer's version number, outermost first, then
    the input layer, then each layer's name and fields from the input to the output. ``content`` has
    the published file's hash, so this checks nothing and knows only that file's layers.
    """
    reader = _Reader(content.partition(b"input_rgb_image_sized")[2])
    mean_colour = np.array([math.ldexp(*reader.integers(2)) for _ in "RGB"], dtype=np.float32)
    reader.integers(2)  # the input's size

    layers: list[_Convolution] = []
    while (name := reader.text()) != "fc_2":
        if name == "con_4":
            parameters = reader.tensor()
            count, _height, _width, stride, _, padding, _ = reader.integers(7)
            filters = parameters[:-count].reshape(reader.shape())
            reader.integers(5 + 8)  # the biases' shape, and four reals that serve in training
            layers.append(_Convolution(filters, parameters[-count:], stride, padding))
        elif name == "affine_":  # scale * (filters @ x + biases) + shift is itself a convolution.
            scale, shift = reader.tensor().reshape(2, -1)
            reader.integers(5 + 5 + 1)  # their shapes, and the mode
            filters, biases, stride, padding = layers.pop()
            filters, biases = filters * scale.reshape(-1, 1, 1, 1), biases * scale + shift
            layers.append(_Convolution(filters, biases, stride, padding))
        elif name in ("max_pool_2", "avg_pool_2"):
            reader.integers(6)  # window, stride and padding
        reader.read(3)  # three flags
        for _ in range(3):
            reader.tensor()  # gradients and the last output
        if name == "con_4" and len(layers) == 1:
            reader.integers(1)  # samples made from each input

    outputs, inputs = reader.integers(2)
    return mean_colour, layers, reader.tensor().reshape(inputs, outputs)
