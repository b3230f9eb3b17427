"""The one place that imports and sets up onnxruntime, for networks, and CuPy, for the search."""

import ctypes
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from faceaudit.errors import InputError, choose_from, refuse
from faceaudit.extras import builds_of, require_extra
from faceaudit.notes import listing

Result = TypeVar("Result")

# TF32, which CUDA's provider uses unless told, keeps only 10 of float32's 23 bits.
PROVIDERS: dict[str, tuple[str, dict[str, str]]] = {
    "cpu": ("CPUExecutionProvider", {}),
    "cuda": ("CUDAExecutionProvider", {"use_tf32": "0"}),
}

_DISALLOW_REDUCED_PRECISION_REDUCTION = 16  # In cuBLAS's cublasMath_t.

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
    check_name(device)
    onnxruntime = _onnxruntime(device)
    provider, settings = PROVIDERS[device]
    if provider not in onnxruntime.get_available_providers():
        what = f"--device {device} needs {provider}, which this build of onnxruntime lacks."
        raise refuse(what, _GET_GPU_BUILD)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Left to itself, onnxruntime turns to the CPU when a provider fails, now or in a later run.
    try:
        session = onnxruntime.InferenceSession(
            model, options, providers=[(provider, settings)], enable_fallback=0
        )
    except RuntimeError as error:
        if device == "cpu":
            raise
        raise _not_started(error) from error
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
    """Without a driver, the libraries would tell the user to install CUDA and cuDNN."""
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


def _not_started(error: Exception) -> InputError:
    return refuse(f"The device 'cuda' could not be started: {error}", _GET_DRIVER)


def check_name(device: str) -> None:
    """Refuse a device that does not exist."""
    if device not in PROVIDERS:
        raise refuse(f"There is no device {device!r}.", choose_from(str(device), PROVIDERS))


def check_device(device: str) -> None:
    """Refuse a device that cannot be used, before any work is done.

    onnxruntime's GPU build is asked for only when a network starts, since embeddings need none.
    """
    warn_of_mixed_builds()
    check_name(device)
    if device != "cpu":
        open_card()


class Card:
    """A graphics card's array module, and the one thread that uses it.

    CuPy sums a float16 product in float32: ``tensordot_core_v11``, in its _routines_linalg.pyx,
    asks cuBLAS for CUBLAS_COMPUTE_32F. But cuBLAS may split a sum and add the pieces in float16,
    unless told not to. That setting belongs to a thread. One thread also bounds the card's memory.
    """

    def __init__(self, xp: Any) -> None:
        self._xp, self._thread = xp, ThreadPoolExecutor(1, "card")

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """``work(xp, *arguments)`` on the card's thread, where ``xp`` is the array module."""
        try:
            return self._thread.submit(work, self._xp, *arguments).result()
        except MemoryError as error:
            fix = "Close other programs that use it, give fewer --workers, or use --device cpu."
            raise refuse(f"The GPU has too little free memory ({error}).", fix) from error


@cache
def open_card() -> Card:
    """The first GPU that this process sees, checked to sum float16 products in float32."""
    require_extra("cuda", "The device 'cuda'")
    _require_driver()
    try:
        import cupy

        card = Card(cupy)
        exact = card.run(_sum_in_float32)
    except InputError:
        raise
    except Exception as error:  # No GPU, library or compiler. CuPy's errors share no other base.
        raise _not_started(error) from error
    if not exact:
        what = "The device 'cuda' sums in less than float32, so ranks would not be exact."
        raise refuse(what, "Use --device cpu.")
    return card


def _sum_in_float32(cupy: Any) -> bool:
    """Ask this thread's products to sum in float32 throughout. Gives whether a trial did."""
    handle = cupy.cuda.device.get_cublas_handle()
    cupy.cuda.cublas.setMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
    # In float16, each small value would be lost beside the large one.
    values = np.full((64, 4104), 1 / 32, np.float16)
    values[:, :8] = 256
    sums = cupy.asarray(values) @ cupy.asarray(np.ones_like(values)).T
    cupy.flatnonzero(sums >= sums)  # A product needs no compiler, but the rest of the search does.
    return bool((cupy.asnumpy(sums) == 2048 + 4096 / 32).all())
