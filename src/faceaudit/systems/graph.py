"""Building an ONNX graph from arrays of weights, and mending what a published one declares."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)
from onnx.external_data_helper import uses_external_data

from faceaudit.compute.devices import start_session
from faceaudit.errors import InputError, refuse

_OPSET = 17


class Graph:
    """Nodes and constants, each named by its position."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Append a node whose inputs are earlier outputs or arrays; return its output's name."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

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


def open_mended(path: Path, device: str, fix: str) -> Any:
    """A session for a user's file, without the declarations that onnxruntime would warn of.

    Its log is left on, so that it still reports anything else. The file is not changed.
    """
    try:
        return start_session(_mended(path) or path, device)
    except InputError:
        raise
    except Exception as error:  # Those of protobuf and onnxruntime have no closer base class.
        what = f"This is not an ONNX model that onnxruntime can run: {error}"
        raise refuse(what, fix, path) from error


def _mended(path: Path) -> bytes | None:
    """None for a model that needs nothing, or whose weights are found only by its path."""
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
