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
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}


@dataclass(frozen=True)
class Traits:
    """Whether its first steps centre or shrink raw pixels, and the other files that it needs."""

    centres: bool
    shrinks: bool
    companions: tuple[str, ...]


def read_traits(path: Path) -> Traits:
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
        companions=tuple(sorted(files)),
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
