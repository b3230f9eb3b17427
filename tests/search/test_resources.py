"""What a search holds in memory, reads, and needs to write."""

import tracemalloc

import numpy as np
import pytest

from faceaudit.compute.compiled import compiled
from faceaudit.search import Gallery, sweep
from faceaudit.search.ranking import shortlist


def peak_memory(probes, vectors):
    """Bytes at the peak of a search and of a count that needs a second pass."""

    def search(probes, vectors):
        found = shortlist(probes, Gallery(vectors), "l2", 5)
        return found.count_passing(found.scores[:, -1:])

    search(probes[:2], vectors[:10])  # Compiling takes memory too.
    tracemalloc.start()
    try:
        assert search(probes, vectors).min() >= 5
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("spread", [1, 0], ids=["random", "all identical"])
def test_memory_does_not_grow_with_probes_times_gallery(force_blocks, spread):
    force_blocks(64, 256, 1)
    vectors = spread * np.random.default_rng(0).normal(size=(8000, 4))
    small, large = peak_memory(vectors[:250], vectors[:2000]), peak_memory(vectors[:1000], vectors)
    assert large < 4 * small  # For 16 times the pairs.
    assert large < 1000 * 8000 / 2  # Under half a byte a pair.


@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f4", "F")])
def test_a_read_only_memory_map_is_never_copied_whole(tmp_path, force_blocks, dtype, order):
    force_blocks(64, 64, 1)
    vectors = np.random.default_rng(0).standard_normal((6000, 1024), np.float32)
    np.save(tmp_path / "gallery.npy", vectors.astype(dtype, order=order))
    mapped = np.load(tmp_path / "gallery.npy", mmap_mode="r")
    assert peak_memory(mapped[:4], mapped) < mapped.nbytes / 3


def test_the_gallery_is_read_once_a_pass_and_in_stored_order(monkeypatch, force_blocks):
    force_blocks(4, 16, 1)
    read = {"probes": [], "gallery": []}
    read_block = sweep.read_block

    def record(vectors, rows, metric, name):
        read[name].extend(rows.tolist())
        return read_block(vectors, rows, metric, name)

    monkeypatch.setattr(sweep, "read_block", record)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(100, 8))
    found = shortlist(vectors[:20], Gallery(vectors, rng.permutation(100)), "dot", 5)
    cutoffs = found.scores[:, :3].copy()
    found.count_passing(cutoffs)
    assert read["gallery"] == list(range(100))

    read["probes"].clear()
    cutoffs[[3, 11], 1:] = -50
    found.count_passing(cutoffs)
    assert read["gallery"] == 2 * list(range(100))
    assert set(read["probes"]) == {3, 11}


def test_compiles_where_no_cache_can_be_written(monkeypatch):
    def read_only(*_, **__):
        raise PermissionError

    monkeypatch.setattr("os.makedirs", read_only)
    double = compiled(lambda x: 2 * x)
    assert double(21) == 42
    assert double.signatures
    assert double.stats.cache_path is None
