"""dlib's face network as an ONNX graph, from the parameters in its ``.dat`` file.

The file's layout is that of the ``serialize`` functions in dlib's ``serialize.h`` and ``dnn/``. A
network is a nest of layers, so the file has every layer's version number, outermost first, then the
input layer, then each layer's name and fields from the input to the output. The reader is given
only bytes that have the published file's hash, so it checks nothing and knows only that file's
layers.
"""

import io
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper

from faceaudit.systems.graph import Graph

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Convolution:
    """A convolution with the fixed batch normalisation that follows it folded in."""

    filters: Floats  # (outputs, inputs, height, width)
    biases: Floats
    stride: int
    padding: int


@dataclass(frozen=True)
class ResNet:
    side: int
    mean_colour: Floats
    convolutions: list[Convolution]
    projection: Floats  # (inputs, outputs)


class _Reader(io.BytesIO):
    """dlib's encodings of plain values."""

    def integer(self) -> int:
        """A byte with the sign (top bit) and the length (low four), then little-endian digits."""
        (control,) = self.read(1)
        size = int.from_bytes(self.read(control & 0x0F), "little")
        return -size if control & 0x80 else size

    def integers(self, count: int) -> list[int]:
        return [self.integer() for _ in range(count)]

    def real(self) -> float:
        mantissa, exponent = self.integers(2)
        return math.ldexp(mantissa, exponent)

    def text(self) -> str:
        return self.read(self.integer()).decode()

    def shape(self) -> list[int]:
        _version, *shape = self.integers(5)
        return shape

    def tensor(self) -> Floats:
        shape = self.shape()
        return np.frombuffer(self.read(4 * math.prod(shape)), dtype="<f4")


def read_network(content: bytes) -> ResNet:
    input_layer = b"input_rgb_image_sized"
    reader = _Reader(content)
    reader.seek(content.index(input_layer) + len(input_layer))
    mean_colour = np.array([reader.real() for _ in "RGB"], dtype=np.float32)
    side, _ = reader.integers(2)

    convolutions: list[Convolution] = []
    while (layer := reader.text()) != "fc_2":
        if layer == "con_4":
            convolutions.append(_read_convolution(reader))
        elif layer == "affine_":
            convolutions[-1] = _fold_affine(reader, convolutions[-1])
        elif layer in ("max_pool_2", "avg_pool_2"):
            reader.integers(6)  # window, stride and padding
        first = layer == "con_4" and len(convolutions) == 1
        _skip_training_state(reader, first)

    outputs, inputs = reader.integers(2)
    return ResNet(side, mean_colour, convolutions, reader.tensor().reshape(inputs, outputs))


def _read_convolution(reader: _Reader) -> Convolution:
    parameters = reader.tensor()
    count, _height, _width, stride, _, padding, _ = reader.integers(7)
    filter_shape, _bias_shape = reader.shape(), reader.shape()
    reader.integers(8)  # four reals that scale learning rate and weight decay
    filters, biases = parameters[:-count], parameters[-count:]
    return Convolution(filters.reshape(filter_shape), biases, stride, padding)


def _fold_affine(reader: _Reader, before: Convolution) -> Convolution:
    """``scale * (filters @ x + biases) + shift`` is itself a convolution."""
    scale, shift = reader.tensor().reshape(2, -1)
    _scale_shape, _shift_shape, _mode = reader.shape(), reader.shape(), reader.integer()
    filters = before.filters * scale.reshape(-1, 1, 1, 1)
    return Convolution(filters, before.biases * scale + shift, before.stride, before.padding)


def _skip_training_state(reader: _Reader, first_layer: bool) -> None:
    reader.read(3)  # three flags
    for _ in range(3):
        reader.tensor()  # gradients and the last output
    if first_layer:
        reader.integer()  # samples made from each input


def build_model(network: ResNet) -> ModelProto:
    """A model from ``faces``, uint8 of shape (n, 150, 150, 3), to embeddings of shape (n, 128).

    It is a residual network (He, Zhang, Ren and Sun, 2016) of 29 convolutions: one at the start,
    then fourteen blocks of two. The weights file holds the layers but not which feeds which; that
    is taken from the type ``anet_type`` in dlib's ``face_recognition.cpp``.
    """
    graph = Graph()
    x = graph.add("Cast", graph.add("Transpose", "faces", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    x = graph.add("Sub", x, network.mean_colour.reshape(3, 1, 1))
    x = graph.add("Div", x, np.array(256, dtype=np.float32))

    stem, *rest = network.convolutions
    x = graph.add("Relu", _convolve(graph, x, stem))
    x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
    side = _halved(_halved(network.side, window=7), window=3)
    for first, second in zip(rest[::2], rest[1::2], strict=True):
        x = _block(graph, x, side, first, second)
        side //= first.stride

    # As a matrix product the projection would round differently in batches of different sizes.
    projection = network.projection.T[:, :, None, None]
    x = graph.add("Flatten", graph.add("Conv", graph.add("GlobalAveragePool", x), projection))

    faces = ("n", network.side, network.side, 3)
    inputs = [helper.make_tensor_value_info("faces", TensorProto.UINT8, faces)]
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["n", len(projection)])]
    return graph.model("dlib", inputs, outputs)


def _convolve(graph: Graph, x: str, layer: Convolution) -> str:
    strides, pads = [layer.stride] * 2, [layer.padding] * 4
    return graph.add("Conv", x, layer.filters, layer.biases, strides=strides, pads=pads)


def _block(graph: Graph, x: str, side: int, first: Convolution, second: Convolution) -> str:
    """Two convolutions of ``x``, added to ``x`` itself."""
    y = _convolve(graph, graph.add("Relu", _convolve(graph, x, first)), second)
    if first.stride == 2:
        x = graph.add("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
        # The two terms can now differ in shape, and dlib takes what either lacks to be zero.
        outputs, inputs = first.filters.shape[:2]
        x = _pad(graph, x, channels=outputs - inputs, side=0)
        y = _pad(graph, y, channels=0, side=_halved(side, window=2) - _halved(side, window=3))
    return graph.add("Relu", graph.add("Add", x, y))


def _pad(graph: Graph, x: str, channels: int, side: int) -> str:
    """Append zeros to the channels, and to the bottom and right edges."""
    ends = np.array([0, 0, 0, 0, 0, channels, side, side], dtype=np.int64)
    return graph.add("Pad", x, ends) if ends.any() else x


def _halved(side: int, window: int) -> int:
    """The number of places for a window that moves two pixels at a time, without padding."""
    return (side - window) // 2 + 1
