"""The search on a stand-in for a GPU. test_exact.py also takes it through lists and counts."""

import sys
import weakref

import numpy as np
import pytest

import faceaudit
from faceaudit import InputError, compute
from faceaudit.compute import devices
from faceaudit.search import Gallery, card, ranking, sign_of, sweep
from faceaudit.search.card import CardEntries, CardProbes
from faceaudit.search.ranking import top_k
from faceaudit.search.score import pair_scores, read_block
from faceaudit.search.screen import Screen, Sketch


def closeness_of(vectors, metric):
    i, j = np.indices((len(vectors),) * 2).reshape(2, -1)
    return sign_of(metric) * pair_scores(vectors, vectors, i, j, metric).reshape(len(vectors), -1)


def survivors(ours, theirs, bars):
    gpu = devices.open_card()
    runs = CardProbes.encode(ours, gpu).survivors(CardEntries.encode(theirs, gpu), bars)
    return np.hstack(list(runs))


def screen_of(vectors, metric):
    block = read_block(vectors, np.arange(len(vectors)), metric, "vectors")
    screen = Screen(block)
    sketch = screen.sketch(block)
    return lambda floors: survivors(sketch, sketch, screen.bars(floors))


def test_a_pair_exactly_at_its_floor_is_kept(cupy, hard_data, metric):
    for dimensions in 1, 3, 67, 513:
        vectors = hard_data(np.random.default_rng(dimensions), (13, dimensions))
        screen, closeness = screen_of(vectors, metric), closeness_of(vectors, metric)
        for entry in range(13):
            assert (screen(closeness[:, entry])[1] == entry).sum() == 13


@pytest.mark.parametrize("dimensions", [250, 1000, 1023, 4000])
def test_values_that_all_round_the_same_way_lose_no_pair(cupy, dimensions):
    for shrink in np.linspace(0.998, 1, 40):
        directions = np.full((1, dimensions), shrink / dimensions**0.5, np.float32)
        sketch = Sketch(directions, np.ones(1), np.zeros(1))
        assert survivors(sketch, sketch, (directions.astype(float) ** 2).sum(axis=1)).size


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e4, 1), (0, 1e100), (0, 1e-100)])
def test_nearly_all_below_the_floor_are_ruled_out(cupy, metric, offset, scale):
    vectors = (np.random.default_rng(0).normal(size=(200, 64)) + offset) * scale
    kept, _ = screen_of(vectors, metric)(np.sort(closeness_of(vectors, metric))[:, -10])
    assert 10 * 200 <= len(kept) < 12 * 200


@pytest.mark.parametrize("scale", [1, 1e-145, 1e-161, 1e-320])
def test_top_k_is_the_cpus_even_from_floors_that_are_too_high(cupy, metric, scale, monkeypatch):
    probes, gallery = np.split(np.random.default_rng(0).normal(size=(320, 9)) * scale, [20])
    expected = top_k(probes, gallery, 7, metric)
    assert not cupy.modes
    floors = sign_of(metric) * expected[0][:, 3]
    monkeypatch.setattr(ranking, "_guess_floors", lambda *_: floors)
    np.testing.assert_array_equal(top_k(probes, gallery, 7, metric, device="cuda"), expected)
    assert cupy.modes


def test_all_pairs_reach_the_collector(on_card, hard_data, metric, force_blocks, monkeypatch):
    force_blocks(9, 20, 2)
    monkeypatch.setattr(card, "WORDS_FETCHED", 20)
    vectors = hard_data(np.random.default_rng(1), (50, 40))
    closeness, met = closeness_of(vectors, metric), np.zeros((50, 50), int)
    floor = np.sort(closeness, axis=None)[-500]

    class Meeting:
        def floors(self, probes):
            return np.full(len(probes), floor)

        def add(self, probes, entries, found):
            np.add.at(met, (probes, entries), found >= floor)

    sweep.sweep(vectors, np.arange(50), Gallery(vectors), metric, Meeting(), triangle=True)
    np.testing.assert_array_equal(np.triu(met, 1), np.triu(closeness >= floor, 1))


def test_a_gallery_larger_than_the_card_is_taken_in_parts(cupy, force_blocks, monkeypatch):
    force_blocks(8, 16, 1)
    alive, zeros = weakref.WeakValueDictionary(), cupy.zeros

    def limited(shape, kind):
        array = zeros(shape, kind)
        alive[id(array)] = array
        if sum(map(len, alive.values())) > 200:
            raise MemoryError("out of memory")
        return array

    cupy.zeros = limited
    probes, gallery = np.split(np.random.default_rng(0).normal(size=(1000, 6)), [5])
    expected = top_k(probes, gallery, 3)
    np.testing.assert_array_equal(top_k(probes, gallery, 3, device="cuda"), expected)
    force_blocks(8, 1000, 1)
    with pytest.raises(InputError, match="too little free memory"):
        top_k(probes, gallery, 3, device="cuda")


def test_the_card_needs_no_onnxruntime(cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with compute.using(device="cuda"):
        assert ranking.shortlist([[1, 0]], Gallery([[0, 1], [2, 0]]), "dot").entries[0, 0] == 1


def test_a_card_that_sums_in_float16_is_refused(cupy, monkeypatch):
    def in_float16(a, b):
        sums = np.cumsum(a.held[0] * b.held[:, 0], dtype=np.float16)
        return cupy.ndarray(sums[-1:])

    monkeypatch.setattr(cupy.ndarray, "__matmul__", in_float16)
    with pytest.raises(InputError, match="less than float32"), compute.using(device="cuda"):
        pass


def test_a_card_that_does_not_start_is_refused(cupy):
    def fail():
        raise RuntimeError("cudaErrorNoDevice")

    cupy.cuda.device.get_cublas_handle = fail
    with pytest.raises(InputError, match="could not be started: cudaErrorNoDevice"):
        top_k([[1]], [[1]], 1, device="cuda")


def test_a_card_that_cannot_compile_is_refused_before_any_work(cupy):
    def fail(_):
        raise Exception("cannot open cuda_fp16.h")  # As CuPy's CompileException, of no other kind.

    cupy.flatnonzero = fail
    with pytest.raises(InputError, match="could not be started: cannot open"):
        devices.open_card()


@pytest.mark.parametrize(("device", "said"), [("cuda", r"\[cuda\]"), ("gpu", "no device 'gpu'")])
def test_a_missing_extra_or_an_unknown_device_is_refused(cupy, monkeypatch, device, said):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(InputError, match=said):
        faceaudit.top_k([[1]], [[1]], 1, device=device)
