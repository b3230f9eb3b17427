"""ONNX graphs: building one from arrays of weights, and opening and inspecting a user's model.

This imports onnx, which is slow to load.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import ArrayLike, NDArray
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from faceaudit.compute.devices import start_session
from faceaudit.errors import InputError, refuse, unreadable

_OPSET = 17

# A shift or a divisor this large makes sense only for pixels from 0 to 255.
PIXEL_SIZED = 16
_KEEP_VALUES = {"Cast", "Identity", "Reshape", "Transpose"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}


class Graph:
    """Nodes and constants, each named by its position."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Append a node whose inputs are earlier outputs or arrays; return its output's name."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def pixels(self, mean: ArrayLike, std: float) -> str:
        """``(images - mean) / std``, with channels first. The input ``images`` is of RGB bytes."""
        x = self.add("Transpose", "images", perm=[0, 3, 1, 2])
        x = self.add("Sub", self.add("Cast", x, to=TensorProto.FLOAT), np.array(mean, np.float32))
        return self.add("Div", x, np.array(std, np.float32))

    def start(self, outputs: list[str], device: str, side: int | None = None) -> Any:
        """A session from ``images``, which are of any size or ``side`` square, to ``outputs``."""
        shape = ("n", side or "height", side or "width", 3)
        images = helper.make_tensor_value_info("images", TensorProto.UINT8, shape)
        given = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        return start_session(self.model("network", [images], given).SerializeToString(), device)

    def model(
        self, name: str, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]
    ) -> ModelProto:
        return helper.make_model_gen_version(
            helper.make_graph(self.nodes, name, inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
        )

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def open_model(path: Path, device: str, fix: str) -> Any:
    """An onnxruntime session for a user's model. ``fix`` is the advice if it cannot be run.

    Declarations that onnxruntime would warn of are corrected in memory; the file is not changed.
    Its log is left on, so that it still reports anything else.
    """
    try:
        return start_session(_corrected_model(path) or path, device)
    except InputError:
        raise
    except Exception as error:  # Those of protobuf and onnxruntime have no closer base class.
        what = f"This is not an ONNX model that onnxruntime can run: {error}"
        raise refuse(what, fix, path) from error


def _corrected_model(path: Path) -> bytes | None:
    """The model with its declarations corrected, or None if the file should be opened as it is.

    That is so when it needs no correction, or keeps its weights in other files.
    """
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if any(map(uses_external_data, model.graph.initializer)):
        return None
    changed = [_make_weights_constant(model), _free_output_lengths(model.graph)]
    return bytes(model.SerializeToString()) if any(changed) else None


def _make_weights_constant(model: ModelProto) -> bool:
    """Exports from MXNet, such as SFace, list each weight as an input that could be replaced."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    listed = [at for at, put in enumerate(graph.input) if put.name in weights]
    if not listed or model.ir_version < onnx.IR_VERSION_2019_1_22:  # Until then, they had to.
        return False
    for at in reversed(listed):
        del graph.input[at]
    used = set(_names_used(graph))
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name not in used:
            del graph.initializer[at]
    return True


def _names_used(graph: GraphProto) -> Iterator[str]:
    """The name of every value that a node or an output reads, in subgraphs too."""
    yield from (output.name for output in graph.output)
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs):
                yield from _names_used(inner)


def _free_output_lengths(graph: GraphProto) -> bool:
    """InsightFace's models take any size or batch, but declare the outputs for one of them.

    An output's last length is the width of a row, and is kept.
    """
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [put.type.tensor_type.shape for put in graph.input if put.name not in weights]
    if all(side.dim_value > 0 for shape in inputs for side in shape.dim):
        return False
    outputs = [output.type.tensor_type.shape for output in graph.output]
    fixed = [side for shape in outputs for side in shape.dim[:-1] if side.dim_value > 0]
    for side in fixed:
        side.ClearField("dim_value")
    if fixed:
        del graph.value_info[:]
    return bool(fixed)


@dataclass(frozen=True)
class Traits:
    """Whether its first steps centre or shrink raw pixels, and the other files that it needs."""

    centres: bool
    shrinks: bool
    external_files: tuple[str, ...]


def read_traits(path: Path) -> Traits:
    """Read, without running the model, how it treats raw pixels and what files it needs."""
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except OSError as error:
        raise unreadable(path, error) from error
    except DecodeError as error:
        fix = "Export the model to ONNX, or download it again."
        raise refuse("This is not an ONNX model, or it is cut short.", fix, path) from error
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            values = (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            tensors.update(zip(node.output, values, strict=False))
    files = {e.value for t in tensors.values() for e in t.external_data if e.key == "location"}
    scale, shift = _first_steps(graph, {n: t for n, t in tensors.items() if not t.external_data})
    return Traits(
        centres=abs(shift) >= PIXEL_SIZED * abs(scale),
        shrinks=abs(scale) * PIXEL_SIZED <= 1,
        external_files=tuple(sorted(files)),
    )


def _first_steps(graph: GraphProto, known: dict[str, TensorProto]) -> tuple[float, float]:
    """The arithmetic before the first layer, as ``scale * pixel + shift``, for a mean colour."""
    current = next((put.name for put in graph.input if put.name not in known), None)
    scale, shift = 1.0, 0.0
    for node in graph.node:
        if current not in node.input or node.op_type == "Shape":
            continue
        if node.op_type not in _KEEP_VALUES:
            others = [name for name in node.input if name != current]
            if not others or not known.keys() >= set(others):
                break
            step = _step(node.op_type, [numpy_helper.to_array(known[name]) for name in others])
            if step is None:
                break
            scale, shift = scale * step[0], shift * step[0] + step[1]
        current = node.output[0]
    return scale, shift


def _step(operator: str, constants: list[NDArray[Any]]) -> tuple[float, float] | None:
    """A node's own scale and shift, or None if it does something else."""
    if operator not in _ARITHMETIC:
        return None
    match operator, [float(np.mean(values)) for values in constants]:
        case "Add", [value]:
            return 1, value
        case "Sub", [value]:
            return 1, -value
        case "Mul", [value] if value:
            return value, 0
        case "Div", [value] if value:
            return 1 / value, 0
        case "BatchNormalization", [gain, bias, mean, variance]:
            scale = gain / (variance + 1e-5) ** 0.5
            return scale, bias - mean * scale
    return None
