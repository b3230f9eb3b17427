"""What a model's graph says of itself, read without running it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx import numpy_helper

from faceaudit.errors import refuse, unreadable

# A shift or a divisor this large makes sense only for pixels from 0 to 255.
PIXEL_SIZED = 16
_KEEP_VALUES = {"Cast", "Identity", "Reshape", "Transpose"}


@dataclass(frozen=True)
class Graph:
    """Whether its first steps centre or shrink raw pixels, and the other files that it needs."""

    centres: bool
    shrinks: bool
    companions: tuple[str, ...]


def read_graph(path: Path) -> Graph:
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except OSError as error:
        raise unreadable(path, error) from error
    except DecodeError as error:
        fix = "Export the model to ONNX, or download it again."
        raise refuse("This is not an ONNX model, or it is cut short.", fix, path) from error
    tensors = {tensor.name: tensor for tensor in graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].HasField("t")
    }
    files = {e.value for t in tensors.values() for e in t.external_data if e.key == "location"}
    scale, shift = _first_steps(graph, {n: t for n, t in tensors.items() if not t.external_data})
    return Graph(
        abs(shift) >= PIXEL_SIZED * abs(scale), abs(scale) * PIXEL_SIZED <= 1, (*sorted(files),)
    )


def _first_steps(graph: onnx.GraphProto, known: dict[str, onnx.TensorProto]) -> tuple[float, float]:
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
    if operator == "BatchNormalization":
        gain, bias, mean, variance = (float(np.mean(values)) for values in constants)
        scale = gain / (variance + 1e-5) ** 0.5
        return scale, bias - mean * scale
    if operator not in ("Add", "Sub", "Mul", "Div") or not (value := float(np.mean(constants[0]))):
        return (1, 0) if operator in ("Add", "Sub") else None
    return {"Add": (1, value), "Sub": (1, -value), "Mul": (value, 0), "Div": (1 / value, 0)}[
        operator
    ]
