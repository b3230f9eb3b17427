"""Cases small enough to check on paper, and the refusals."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest

from faceaudit.search import Gallery
from faceaudit.search.ranking import shortlist, top_k
from faceaudit.search.score import pair_scores

GALLERY = [[0, 2], [3, 4], [6, 8], [3, 4], [-3, -4]]


@pytest.mark.parametrize(
    ("name", "scores", "indices"),
    [
        ("cosine", [1, 1, 1, 0.8, -1], [1, 2, 3, 0, 4]),
        ("dot", [50, 25, 25, 8, -25], [2, 1, 3, 0, 4]),
        ("l2", [0, 0, np.sqrt(13), 5, 10], [1, 3, 0, 2, 4]),
    ],
)
def test_best_first_and_ties_by_lower_index(name, scores, indices):
    found_scores, found_indices = top_k([[3, 4]], GALLERY, 99, name)
    assert (found_scores.tolist(), found_indices.tolist()) == ([scores], [indices])
    assert (found_scores.dtype, found_indices.dtype) == (np.float64, np.int64)


def test_identical_rows_are_at_a_distance_of_plain_zero():
    vectors = np.random.default_rng(0).normal(size=(5, 100)) + 1e6
    assert [repr(d) for d in top_k(vectors, vectors, 1, "l2")[0][:, 0].tolist()] == ["0.0"] * 5


def test_an_owner_counts_once_and_a_tie_counts():
    # Distances from 0: owner 7 at 1 and 2, owner -3 at 2 and 5, owner 9 at 4.
    vectors = [[np.nan], [5], [2], [1], [4]]
    gallery = Gallery(vectors, rows=[1, 2, 3, 2, 4], owners=[-3, 7, 7, -3, 9])
    found = shortlist([[0]], gallery, "l2", k=2)
    cutoffs = [[-np.inf, -1, 0.5, 1, 2, 3.9, 4, 1e300, np.inf, np.nan]]
    assert gallery.size == 3
    assert (found.scores.tolist(), found.entries.tolist()) == ([[1, 2]], [[2, 1]])
    assert found.count_passing(cutoffs).tolist() == [[0, 0, 0, 1, 2, 2, 3, 3, 3, 0]]
    assert found.count_passing(cutoffs, beyond_list=False).tolist() == [
        [0, 0, 0, 1, -1, -1, -1, -1, -1, 0]
    ]


def test_a_list_that_holds_every_candidate_settles_every_count():
    found = shortlist([[0]], Gallery([[1], [2], [3]], owners=[0, 1, 0]), "l2", k=2)
    assert found.count_passing([[9]], beyond_list=False).tolist() == [[2]]


def test_nothing_to_search_or_to_search_for():
    empty = Gallery(GALLERY, rows=[], owners=[])
    found = shortlist([[3, 4]], empty, "cosine")
    assert (empty.size, found.scores.shape, found.entries.shape) == (0, (1, 0), (1, 0))
    assert found.count_passing([[-np.inf, 0]]).tolist() == [[0, 0]]
    no_probes = shortlist(np.empty((0, 2)), Gallery(GALLERY), "dot", 3)
    assert no_probes.scores.shape == (0, 3)
    assert no_probes.count_passing(np.empty((0, 2))).shape == (0, 2)
    assert pair_scores(GALLERY, GALLERY, [], [], "l2").shape == (0,)


def test_a_row_of_zeros_has_a_distance_and_a_dot_product():
    assert top_k([[0, 0]], [[3, 4], [0, 0]], 2, "l2")[0].tolist() == [[0, 5]]
    assert top_k([[0, 0]], [[3, 4], [0, 0]], 2, "dot")[1].tolist() == [[0, 1]]


def test_progress_rises_to_the_total(force_blocks):
    force_blocks(1, 2, 2)
    seen = []
    shortlist(GALLERY[:3], Gallery(GALLERY), "dot", progress=lambda *step: seen.append(step))
    assert len(seen) > 1
    assert seen == sorted(set(seen))
    assert seen[-1] == ("Searching", 15, 15)


def test_a_gallery_is_frozen():
    with pytest.raises(FrozenInstanceError):
        Gallery(GALLERY).rows = np.arange(2)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (top_k, ([3, 4], GALLERY, 1), r"shape of the probes is \(2,\)"),
        (top_k, ([[]], [[]], 1), "shape of the gallery"),
        (top_k, ([[3, 4], [5]], GALLERY, 1), "differ in length"),
        (top_k, ([[3, 4, 5]], GALLERY, 1), "3 and of 2 dimensions"),
        (top_k, ([["3", "4"]], GALLERY, 1), "real numbers"),
        (top_k, ([[3j, 4]], GALLERY, 1), "real numbers"),
        (top_k, ([[3, 4]], GALLERY, 0), "k is 0"),
        (top_k, ([[3, 4]], GALLERY, 1.5), "k is 1.5"),
        (top_k, ([[3, 4]], GALLERY, 1, "cosin"), "Did you mean 'cosine'"),
        (top_k, ([[3, 4], [np.nan, 1]], GALLERY, 1), "index 1 of the probes holds NaN"),
        (top_k, ([[3, 4]], [*GALLERY, [np.inf, 1]], 1, "l2"), "index 5 of the gallery holds NaN"),
        (top_k, ([[3, 4]], [*GALLERY, [0, 0]], 1), "index 5 of the gallery is all zeros"),
        (top_k, ([[1e200, 4]], GALLERY, 1, "dot"), "could overflow"),
        (Gallery, (GALLERY, [5]), "rows holds 5"),
        (Gallery, (GALLERY, [-1]), "rows holds -1"),
        (Gallery, (GALLERY, [True, False]), "list of integers"),
        (Gallery, (GALLERY, [0, 1], [0]), "1 owners for 2"),
        (pair_scores, (GALLERY, GALLERY, [0], [0, 1], "l2"), "one of each per pair"),
    ],
)
def test_refusals(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_cutoffs_need_a_row_per_probe():
    with pytest.raises(ValueError, match="one row of cutoffs per probe"):
        shortlist([[3, 4]], Gallery(GALLERY), "dot").count_passing([1, 2])
