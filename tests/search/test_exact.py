"""The search against brute force, on data made to defeat a low-precision screen."""

import faiss
import numpy as np
import pytest

from faceaudit.search import Gallery, pair_scores, shortlist, top_k
from faceaudit.search.score import direction, read_block
from faceaudit.search.screen import Screen


def every_score(probes, gallery, metric):
    """Brute force: no screen, no heap."""
    i, j = np.indices((len(probes), len(gallery)))
    return pair_scores(probes, gallery, i.ravel(), j.ravel(), metric).reshape(i.shape)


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
    assert (abs(every_score(vectors, vectors, metric) - expected) <= 1e-14 * scale).all()


@pytest.mark.parametrize("dimensions", [1, 67])
def test_the_screen_keeps_a_pair_that_is_exactly_at_its_floor(hard_data, metric, dimensions):
    vectors = hard_data(np.random.default_rng(dimensions), (60, dimensions))
    block = read_block(vectors, np.arange(60), metric, "vectors")
    screen = Screen(block)
    sketch = screen.sketch(block)
    closeness = direction(metric) * every_score(vectors, vectors, metric)
    for entry in range(60):
        _, kept = screen.survivors(sketch, sketch, closeness[:, entry])
        assert (kept == entry).sum() == 60


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e4, 1), (0, 1e100), (0, 1e-100)])
def test_the_screen_rules_out_nearly_all_below_the_floor(metric, offset, scale):
    vectors = (np.random.default_rng(0).normal(size=(200, 64)) + offset) * scale
    block = read_block(vectors, np.arange(200), metric, "vectors")
    screen = Screen(block)
    sketch = screen.sketch(block)
    tenth_best = np.sort(direction(metric) * every_score(vectors, vectors, metric))[:, -10]
    kept, _ = screen.survivors(sketch, sketch, tenth_best)
    assert 10 * 200 <= len(kept) < 11 * 200


@pytest.mark.parametrize("shared_owners", [False, True])
def test_lists_and_counts_equal_brute_force(
    hard_data, metric, force_blocks, shared_owners, request
):
    rng = np.random.default_rng(list(request.node.name.encode()))
    dimensions, k = rng.choice([2, 7, 64]), rng.choice([1, 5, 30])
    force_blocks(rng.integers(3, 9), rng.integers(7, 40), rng.integers(1, 4), dimensions * 8)
    vectors = hard_data(rng, (130, dimensions))
    probes, rows = vectors[:10], rng.integers(130, size=110)
    owners = rng.integers(-40, 40, size=110) * 1000 if shared_owners else np.arange(110)
    found = shortlist(probes, Gallery(vectors, rows, owners), metric, k)

    sign = direction(metric)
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


def test_blocks_and_threads_change_no_bit(metric, force_blocks):
    rng = np.random.default_rng(1)
    probes, gallery = rng.normal(size=(20, 129)), rng.normal(size=(2500, 129))
    expected = top_k(probes, gallery, 50, metric)
    for blocks in [(1, 500, 1), (7, 33, 5)]:
        force_blocks(*blocks)
        np.testing.assert_array_equal(top_k(probes, gallery, 50, metric), expected)


def test_agrees_with_faiss(metric):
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
def test_scores_that_underflow_are_still_ranked_as_computed(metric, scale, force_blocks):
    force_blocks(8, 8, 1)
    vectors = np.random.default_rng(4).normal(size=(40, 5)) * scale
    closeness = direction(metric) * every_score(vectors, vectors, metric)
    expected = np.argsort(-closeness, axis=1, kind="stable")[:, :3]
    np.testing.assert_array_equal(top_k(vectors, vectors, 3, metric)[1], expected)
