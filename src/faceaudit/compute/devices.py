"""The one place where onnxruntime is imported and set up."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import InputError, choose_from, refuse

Matrix = NDArray[np.float32]
Product = Callable[[Matrix, Matrix], Matrix]

# TF32, which CUDA's provider uses unless told, keeps only 10 of float32's 23 bits.
PROVIDERS: dict[str, tuple[str, dict[str, str]]] = {
    "cpu": ("CPUExecutionProvider", {}),
    "cuda": ("CUDAExecutionProvider", {"use_tf32": "0"}),
}

_GET_CUDA = (
    "On a machine with an NVIDIA GPU, install onnxruntime-gpu in place of onnxruntime, with the "
    "CUDA and cuDNN that it asks for. Or use --device cpu."
)


def start_session(model: bytes | Path, device: str = "cpu") -> Any:
    """An onnxruntime session for an ONNX model, on one thread: workers share cores."""
    if device not in PROVIDERS:
        raise refuse(f"There is no device {device!r}.", choose_from(device, PROVIDERS))
    # onnxruntime 1.29 and later reports usage to its maker unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    provider, settings = PROVIDERS[device]
    if provider not in onnxruntime.get_available_providers():
        raise refuse(f"--device {device} needs {provider}, which onnxruntime lacks.", _GET_CUDA)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Left to itself, onnxruntime turns to the CPU when a provider fails, now or in a later run.
    session = onnxruntime.InferenceSession(
        model, options, providers=[(provider, settings)], enable_fallback=0
    )
    if provider not in session.get_providers():
        raise refuse(f"onnxruntime has {provider}, but could not start it.", _GET_CUDA)
    return session


def open_model(path: Path, device: str, fix: str) -> Any:
    """As ``start_session``, for a user's file, which may hold anything."""
    try:
        return start_session(path, device)
    except InputError:
        raise
    except Exception as error:  # onnxruntime's errors have no closer base class.
        what = f"This is not an ONNX model that onnxruntime can run: {error}"
        raise refuse(what, fix, path) from error


def check_device(device: str) -> None:
    """Refuse a device that cannot be used, before any work is done."""
    if device != "cpu":
        product_on(device)


@cache
def product_on(device: str) -> Product:
    """``a @ b.T`` on ``device``, checked to keep every bit of float32."""
    try:
        session = start_session(_product_model(), device)
    except RuntimeError as error:  # No driver, or no GPU.
        raise refuse(f"The device {device!r} could not be started: {error}", _GET_CUDA) from error

    def product(a: Matrix, b: Matrix) -> Matrix:
        result: Matrix = session.run(None, {"a": a, "b": b})[0]
        return result

    # Large enough to be given to tensor cores, which would round these values.
    values = np.random.default_rng(0).uniform(0.5, 1, (512, 256)).astype(np.float32)
    if not np.array_equal(product(values, np.eye(256, dtype=np.float32)), values):
        raise refuse(
            f"The device {device!r} multiplies in less than float32, so ranks would not be exact.",
            "Set NVIDIA_TF32_OVERRIDE=0, or use --device cpu.",
        )
    return product


def _product_model() -> bytes:
    from onnx import TensorProto, helper

    a, b, product = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("a", ["m", "d"]), ("b", ["n", "d"]), ("product", ["m", "n"]))
    )
    node = helper.make_node("Gemm", ["a", "b"], ["product"], transB=1)
    graph = helper.make_graph([node], "product", [a, b], [product])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())
