"""The search against brute force, on data made to defeat a low-precision screen."""

from types import SimpleNamespace

import numpy as np
import pytest

from faceaudit.search import Gallery, sign_of, sweep
from faceaudit.search.kernels import choose_kernel
from faceaudit.search.ranking import shortlist, top_k
from faceaudit.search.score import pair_scores, read_block
from faceaudit.search.screen import Entries, Probes, Screen, balanced_axes, principal_axes


def every_score(probes, gallery, metric):
    """Brute force: no screen, no heap."""
    i, j = np.indices((len(probes), len(gallery)))
    a, b = (read_block(v, np.arange(len(v)), metric, "vectors") for v in (probes, gallery))
    return a.scores(b, i.ravel(), j.ravel()).reshape(i.shape)


def screen_of(vectors, metric, axes=0):
    """From floors to the pairs of ``vectors`` that the chosen kernel keeps."""
    block = read_block(vectors, np.arange(len(vectors)), metric, "vectors")
    screen, kernel = Screen(block), choose_kernel(vectors.shape[1])
    if kernel is None:
        sketch = screen.sketch(block)
        return lambda floors: sketch.survivors(sketch, screen.bars(floors))
    if axes:
        screen.axes = balanced_axes(principal_axes(screen.sketch(block).directions)[:, :axes])
    probes, entries = Probes.encode(block, screen, kernel), Entries.encode(block, screen, kernel)
    return lambda floors: probes.survivors(entries, screen.bars(floors), len(vectors) ** 2)


def assert_top_k_is_brute_force(probes, gallery, k, metric):
    scores = every_score(probes, gallery, metric)
    order = np.argsort(-sign_of(metric) * scores, axis=1, kind="stable")[:, :k]
    expected = np.take_along_axis(scores, order, axis=1), order
    np.testing.assert_array_equal(top_k(probes, gallery, k, metric), expected)


def test_scores_are_numpys_float64_scores(hard_data, metric):
    vectors = hard_data(np.random.default_rng(0), (40, 131))
    a, b = vectors.astype(np.float64)[:, None], vectors.astype(np.float64)[None]
    lengths = np.linalg.norm(a, axis=2) * np.linalg.norm(b, axis=2)
    dot, distance = (a * b).sum(axis=2), np.linalg.norm(a - b, axis=2)
    expected, scale = {
        "cosine": (dot / lengths, 1),
        "dot": (dot, lengths),
        "l2": (distance, distance),
    }[metric]
    i, j = np.indices(dot.shape).reshape(2, -1)
    found = pair_scores(vectors, vectors, i, j, metric).reshape(dot.shape)
    assert (abs(found - expected) <= 1e-14 * scale).all()
    np.testing.assert_array_equal(found, every_score(vectors, vectors, metric))


def test_a_score_is_summed_in_its_defined_order():
    x, y = np.random.default_rng(0).normal(size=(2, 50, 83))
    sums = np.zeros((50, 16))
    for start in range(0, 80, 16):
        sums += (x * y)[:, start : start + 16]
    for half in (8, 4, 2, 1):
        sums = sums[:, :half] + sums[:, half:]
    expected = sum((x * y)[:, 80:].T, sums[:, 0])
    np.testing.assert_array_equal(pair_scores(x, y, range(50), range(50), "dot"), expected)


def test_the_screen_keeps_a_pair_that_is_exactly_at_its_floor(hard_data, metric, kernel):
    for dimensions, axes in [(1, 0), (3, 0), (67, 0), (513, 0), (3, 1), (3, 3), (67, 8), (67, 40)]:
        vectors = hard_data(np.random.default_rng(dimensions), (30, dimensions))
        survivors = screen_of(vectors, metric, axes)
        closeness = sign_of(metric) * every_score(vectors, vectors, metric)
        for entry in range(30):
            _, kept = survivors(closeness[:, entry])
            assert (kept == entry).sum() == 30


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e4, 1), (0, 1e100), (0, 1e-100)])
def test_the_screen_rules_out_nearly_all_below_the_floor(metric, kernel, offset, scale):
    vectors = (np.random.default_rng(0).normal(size=(200, 64)) + offset) * scale
    tenth_best = np.sort(sign_of(metric) * every_score(vectors, vectors, metric))[:, -10]
    kept, _ = screen_of(vectors, metric)(tenth_best)
    assert 10 * 200 <= len(kept) < (11 if kernel == "float32" else 16) * 200


@pytest.mark.parametrize("dimensions", [4099, 133_000, 134_000, 542_000])
def test_long_vectors_do_not_overflow_the_integer_sums(kernel, dimensions, force_blocks):
    force_blocks(4, 1, 1)
    vectors = np.float32([[1], [-1], [2], [-2]]) * np.ones(dimensions, np.float32)
    assert_top_k_is_brute_force(vectors, vectors, 1, "dot")


@pytest.mark.parametrize("order", ["random", "best first", "best last"])
def test_many_panels_and_guessed_floors(metric, kernel, order):
    rng = np.random.default_rng(5)
    probes, gallery = rng.normal(size=(150, 20)), rng.normal(size=(2500, 20))
    probes[:, 0] += 4
    if order != "random":
        gallery = gallery[np.argsort(gallery[:, 0] * (1 if order == "best last" else -1))]
    assert_top_k_is_brute_force(probes, gallery, 30, metric)


@pytest.mark.parametrize("falling", [0, 0.3])
def test_vectors_are_shortened_only_if_few_axes_hold_their_variance(
    metric, kernel, falling, monkeypatch
):
    rng = np.random.default_rng(7)
    turn = np.linalg.qr(rng.normal(size=(64, 64)))[0]
    vectors = rng.normal(size=(20_000, 64)) * np.exp(-falling * np.arange(64)) @ turn + 0.1
    vectors[::250] = rng.normal(size=(80, 64))  # These lie across the axes.
    probes, gallery = np.split(vectors, [520])
    expected = top_k(probes, gallery, 2, metric)
    monkeypatch.setattr("faceaudit.search.screen.LEAST_WORK", 0)
    widths, encode = [64], Probes.encode
    monkeypatch.setattr(Probes, "encode", lambda *a: widths.append(a[1].width) or encode(*a))
    np.testing.assert_array_equal(top_k(probes, gallery, 2, metric), expected)
    assert min(widths) in (range(4, 25) if falling and kernel != "float32" else [64])


@pytest.mark.parametrize("floor", [0.5, 0.6, 0.7])
def test_a_high_floor_does_not_shorten_vectors_beyond_what_eight_bits_can_bear(
    kernel, floor, monkeypatch
):
    monkeypatch.setattr("faceaudit.search.screen.LEAST_WORK", 0)
    monkeypatch.setattr(
        "faceaudit.search.screen.FLOAT32_COST", 0.1
    )  # As if there were many probes.
    vectors = np.random.default_rng(0).standard_normal((4200, 512), np.float32)
    scored, floors = [], lambda probes: np.full(len(probes), floor)
    collector = SimpleNamespace(floors=floors, add=lambda probes, *_: scored.append(len(probes)))
    monkeypatch.setattr(sweep, "SURVIVORS_PER_PROBE", 2048)
    sweep.sweep(vectors, np.arange(100), Gallery(vectors[100:]), "cosine", collector)
    assert sum(scored) < 0.01 * 100 * 4100


def test_lists_and_counts_equal_brute_force(
    hard_data, metric, any_screen, force_blocks, force_guesses, request, monkeypatch
):
    rng = np.random.default_rng(list(request.node.name.encode()))
    dimensions, k = rng.choice([2, 7, 64]), rng.choice([1, 5, 30])
    force_blocks(rng.integers(3, 9), rng.integers(13, 50), rng.integers(1, 4), dimensions * 8)
    monkeypatch.setattr(sweep, "SURVIVORS_PER_PROBE", rng.choice([5, 40, 40]))
    vectors = hard_data(rng, (130, dimensions))
    probes, rows = vectors[:10], rng.integers(130, size=110)
    owners = rng.integers(-40, 40, size=110) * 1000 if rng.random() < 0.7 else np.arange(110)
    found = shortlist(probes, Gallery(vectors, rows, owners), metric, k)

    sign = sign_of(metric)
    scores = every_score(probes, vectors[rows], metric)
    order = np.argsort(-sign * scores, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(found.entries, order)
    np.testing.assert_array_equal(found.scores, np.take_along_axis(scores, order, axis=1))

    at = np.hstack([scores[:, :4], found.scores[:, [0, -1]]])
    cutoffs = np.hstack([at, np.nextafter(at, np.inf), np.nextafter(at, -np.inf)])
    cutoffs[rng.random(cutoffs.shape) < 0.1] = np.nan
    expected = np.array(
        [
            [len(set(owners[sign * row >= sign * cutoff])) for cutoff in own]
            for row, own in zip(scores, cutoffs, strict=True)
        ]
    )
    np.testing.assert_array_equal(found.count_passing(cutoffs), expected)
    whole_list_passes = sign * found.scores[:, -1:] >= sign * cutoffs
    np.testing.assert_array_equal(
        found.count_passing(cutoffs, beyond_list=False), np.where(whole_list_passes, -1, expected)
    )


def test_blocks_and_threads_change_no_bit(metric, kernel, force_blocks):
    rng = np.random.default_rng(1)
    probes, gallery = rng.normal(size=(20, 129)), rng.normal(size=(2500, 129))
    expected = top_k(probes, gallery, 50, metric)
    for blocks in [(1, 1000, 1), (7, 99, 5)]:
        force_blocks(*blocks)
        np.testing.assert_array_equal(top_k(probes, gallery, 50, metric), expected)


def test_agrees_with_faiss(metric, kernel):
    import faiss

    rng = np.random.default_rng(2)
    probes, gallery = (rng.standard_normal((n, 64), np.float32) for n in (50, 20_000))
    scores, indices = top_k(probes, gallery, 20, metric)
    if metric == "cosine":
        faiss.normalize_L2(probes)
        faiss.normalize_L2(gallery)
    index = faiss.IndexFlatL2(64) if metric == "l2" else faiss.IndexFlatIP(64)
    index.add(gallery)
    their_scores, their_indices = index.search(probes, 20)
    np.testing.assert_allclose(scores**2 if metric == "l2" else scores, their_scores, rtol=1e-5)
    assert (indices == their_indices).mean() > 0.99  # Its float32 may swap a near tie.


def test_cosine_ignores_magnitudes_that_float64_cannot_square():
    vectors = np.random.default_rng(3).normal(size=(30, 9))
    extreme = vectors * 2.0 ** np.resize([-900, 0, 900], (30, 1))
    np.testing.assert_array_equal(top_k(extreme, extreme, 5), top_k(vectors, vectors, 5))


@pytest.mark.parametrize("scale", [1e-145, 1e-161, 1e-320])
def test_scores_that_underflow_are_still_ranked_as_computed(metric, kernel, scale, force_blocks):
    force_blocks(8, 8, 1)
    vectors = np.random.default_rng(4).normal(size=(40, 5)) * scale
    assert_top_k_is_brute_force(vectors, vectors, 3, metric)


@pytest.mark.parametrize("types", [("f4", "f8"), ("f8", "f4"), ("f2", "i8")])
def test_probes_and_gallery_may_be_of_different_types(metric, types):
    vectors = np.random.default_rng(6).integers(-99, 99, (80, 37))
    probes, gallery = (vectors.astype(kind) for kind in types)
    expected = top_k(vectors, vectors, 4, metric)
    np.testing.assert_array_equal(top_k(probes, gallery, 4, metric), expected)
