"""The one place where onnxruntime is imported and set up."""

import ctypes
import logging
import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import choose_from, refuse
from faceaudit.extras import builds_of
from faceaudit.text import listing

Matrix = NDArray[np.float32]
Product = Callable[[Matrix, Matrix], Matrix]

# TF32, which CUDA's provider uses unless told, keeps only 10 of float32's 23 bits.
PROVIDERS: dict[str, tuple[str, dict[str, str]]] = {
    "cpu": ("CPUExecutionProvider", {}),
    "cuda": ("CUDAExecutionProvider", {"use_tf32": "0"}),
}

_DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"

_UNINSTALL = "python -m pip uninstall -y onnxruntime onnxruntime-gpu"
_GET_GPU_BUILD = (
    f'For onnxruntime-gpu, run "{_UNINSTALL}" and then, in faceaudit\'s source folder, '
    '"python -m pip install ./gpu". Or use --device cpu.'
)
_GET_DRIVER = (
    "Check that nvidia-smi lists a GPU, and a driver for CUDA 13 or later: see docs/speed.md. "
    "Or use --device cpu."
)
_GET_ONE_BUILD = (
    f'Run "{_UNINSTALL}" and then, in faceaudit\'s source folder, "python -m pip install ./gpu" '
    'for a GPU, or "python -m pip install ." for none.'
)

_log = logging.getLogger(__name__)


def start_session(model: bytes | Path, device: str = "cpu") -> Any:
    """An onnxruntime session for an ONNX model, on one thread: workers share cores."""
    if device not in PROVIDERS:
        raise refuse(f"There is no device {device!r}.", choose_from(device, PROVIDERS))
    onnxruntime = _onnxruntime(device)
    provider, settings = PROVIDERS[device]
    if provider not in onnxruntime.get_available_providers():
        what = f"--device {device} needs {provider}, which this build of onnxruntime lacks."
        raise refuse(what, _GET_GPU_BUILD)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Left to itself, onnxruntime turns to the CPU when a provider fails, now or in a later run.
    session = onnxruntime.InferenceSession(
        model, options, providers=[(provider, settings)], enable_fallback=0
    )
    if provider not in session.get_providers():
        raise refuse(f"onnxruntime has {provider}, but could not start it.", _GET_DRIVER)
    return session


@cache
def _onnxruntime(device: str) -> Any:
    """Import onnxruntime with its telemetry off, and with CUDA's libraries if they are needed."""
    # Uninstalling one of two builds takes the other's files too, and may leave an empty folder.
    if not ((spec := find_spec("onnxruntime")) and spec.origin):
        raise refuse("onnxruntime is not installed, or its files are gone.", _GET_ONE_BUILD)
    # onnxruntime 1.29 and later reports usage to its maker unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    if device == "cuda" and onnxruntime.get_device() == "GPU":  # The build, not the machine.
        _require_driver()
        onnxruntime.preload_dlls()  # The system does not look where pip puts CUDA and cuDNN.
    return onnxruntime


def _require_driver() -> None:
    """Without a driver, onnxruntime would tell the user to install CUDA and cuDNN."""
    try:
        ctypes.CDLL(_DRIVER)
    except OSError as error:
        what = f"--device cuda needs NVIDIA's driver, and its library {_DRIVER} cannot be loaded."
        raise refuse(what, _GET_DRIVER) from error


def warn_of_mixed_builds() -> None:
    """pip lets one build of onnxruntime overwrite another, and says nothing."""
    if len(builds := builds_of("onnxruntime")) > 1:
        _log.warning(
            "%s are installed over each other, so only the last to be installed works. Fix: %s",
            listing(f"{name} {version}" for name, version in builds.items()),
            _GET_ONE_BUILD,
        )


def check_device(device: str) -> None:
    """Refuse a device that cannot be used, before any work is done."""
    warn_of_mixed_builds()
    if device != "cpu":
        product_on(device)


@cache
def product_on(device: str) -> Product:
    """``a @ b.T`` on ``device``, checked to keep every bit of float32."""
    try:
        session = start_session(_product_model(), device)
    except RuntimeError as error:  # No driver, or no GPU.
        what = f"The device {device!r} could not be started: {error}"
        raise refuse(what, _GET_DRIVER) from error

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
    """An ONNX model of ``a @ b.T``, by which the search multiplies on a GPU."""
    from onnx import TensorProto, helper

    a, b, product = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("a", ["m", "d"]), ("b", ["n", "d"]), ("product", ["m", "n"]))
    )
    node = helper.make_node("Gemm", ["a", "b"], ["product"], transB=1)
    graph = helper.make_graph([node], "product", [a, b], [product])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())
