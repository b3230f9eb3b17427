"""Starting a network on a GPU, with stand-ins for onnxruntime's GPU build."""

from types import SimpleNamespace

import pytest

from faceaudit import InputError
from faceaudit.compute import devices


@pytest.fixture
def onnxruntime():
    return devices._onnxruntime("cpu")  # Imports it with telemetry off.


def test_an_absent_provider_is_refused(monkeypatch, onnxruntime):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(InputError, match="onnxruntime-gpu"):
        devices.start_session(b"", "cuda")


def test_a_fall_back_to_the_cpu_is_refused(monkeypatch, onnxruntime):
    def session(*_, providers, enable_fallback):
        assert (providers, enable_fallback) == ([("CUDAExecutionProvider", {"use_tf32": "0"})], 0)
        return SimpleNamespace(get_providers=lambda: ["CPUExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    with pytest.raises(InputError, match="could not start it"):
        devices.start_session(b"", "cuda")


def test_a_provider_that_fails_is_refused(monkeypatch, onnxruntime):
    def session(*_, **__):
        raise RuntimeError("no CUDA-capable device is detected")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    with pytest.raises(InputError, match="could not be started: no CUDA-capable"):
        devices.start_session(b"", "cuda")
