"""The GPU's path through the search, run on onnxruntime's CPU provider."""

from types import SimpleNamespace

import numpy as np
import pytest

from faceaudit import InputError, compute
from faceaudit.compute import devices
from faceaudit.embedding_metrics import METRICS, sign_of
from faceaudit.search import Gallery, pair_scores, shortlist


@pytest.fixture(autouse=True)
def onnxruntime():
    devices.product_on("cpu")  # Imports it with telemetry off.
    import onnxruntime

    yield onnxruntime
    devices.product_on.cache_clear()


def test_ranks_and_counts_equal_those_of_scoring_every_pair(monkeypatch, hard_data):
    start_session, calls = devices.start_session, []

    def on_the_cpu(model, device):
        session = start_session(model)
        return SimpleNamespace(run=lambda *given: calls.append(1) or session.run(*given))

    monkeypatch.setattr(devices, "start_session", on_the_cpu)
    vectors = hard_data(np.random.default_rng(0), (310, 33))
    probes, gallery = vectors[:10], vectors[10:]
    i, j = np.divmod(np.arange(3000), 300)
    for metric in METRICS:
        scores = pair_scores(probes, gallery, i, j, metric).reshape(10, 300)
        closeness = sign_of(metric) * scores
        with compute.using(device="cuda"):
            calls.clear()
            found = shortlist(probes, Gallery(gallery), metric, 7)
            counts = found.count_passing(scores[:, :1])
        assert calls
        np.testing.assert_equal(found.entries, np.argsort(-closeness, kind="stable")[:, :7])
        np.testing.assert_equal(counts[:, 0], (closeness >= closeness[:, :1]).sum(axis=1))


def test_an_absent_provider_is_refused(monkeypatch, onnxruntime):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(InputError, match="onnxruntime-gpu"), compute.using(device="cuda"):
        pass


def test_a_fall_back_to_the_cpu_is_refused(monkeypatch, onnxruntime):
    def session(*_, providers, enable_fallback):
        assert (providers, enable_fallback) == ([("CUDAExecutionProvider", {"use_tf32": "0"})], 0)
        return SimpleNamespace(get_providers=lambda: ["CPUExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    with pytest.raises(InputError, match="could not start it"):
        devices.start_session(b"", "cuda")


def test_a_product_with_ten_bits_is_refused(monkeypatch):
    coarse = SimpleNamespace(run=lambda _, given: [given["a"].astype("f2") @ given["b"].T])
    monkeypatch.setattr(devices, "start_session", lambda *_: coarse)
    with pytest.raises(InputError, match="less than float32"), compute.using(device="cuda"):
        pass
