"""The range search, against a literal loop."""

import math

import numpy as np
import pytest

from faceaudit import compute
from faceaudit.search import within
from faceaudit.search.score import pair_scores
from faceaudit.search.within import Side, pairs_within


def literal(x, y, metric):
    if metric == "l2":
        return math.sqrt(sum((u - v) ** 2 for u, v in zip(x, y, strict=True)))

    def dot(x, y):
        return sum(u * v for u, v in zip(x, y, strict=True))

    return dot(x, y) / (math.sqrt(dot(x, x)) * math.sqrt(dot(y, y)) if metric == "cosine" else 1)


def sides(roles):
    """Small whole numbers, so that sums are exact and many pairs tie; some rows are repeated."""
    rng = np.random.default_rng(0)
    vectors = rng.choice([-2.0, -1.0, 1.0, 3.0], (30, 5))[rng.integers(30, size=45)]
    owners = rng.integers(12, size=45)
    if roles:
        return Side(vectors[:20], owners[:20]), Side(vectors[20:], owners[20:])
    return Side(vectors, owners), None


def looped(first, second, metric):
    """The floor that a third of the pairs reach, and those pairs."""
    other, sign = second or first, -1 if metric == "l2" else 1
    pairs = [
        (i, j, literal(x, y, metric))
        for i, x in enumerate(first.vectors.tolist())
        for j, y in enumerate(other.vectors.tolist())
        if (second or i < j) and first.owners[i] != other.owners[j]
    ]
    floor = sorted((score for *_, score in pairs), key=lambda score: -sign * score)[len(pairs) // 3]
    return floor, [pair for pair in pairs if sign * pair[2] >= sign * floor]


@pytest.mark.parametrize("roles", [False, True])
def test_lists_what_a_loop_does(metric, kernel, roles, force_blocks):
    force_blocks(probes=8, entries=7, threads=2, values_per_pass=100)
    first, second = sides(roles)
    floor, expected = looped(first, second, metric)
    steps = []
    found = pairs_within(first, second, metric, floor, lambda *step: steps.append(step[1:]))
    assert list(zip(*found, strict=True)) == expected
    assert steps[-1] == ((500, 500) if roles else (990, 990))


@pytest.mark.thorough
def test_hard_data_loses_no_pair(hard_data, metric, kernel):
    vectors = hard_data(np.random.default_rng(1), (90, 40))
    i, j = np.triu_indices(90, 1)
    scores = pair_scores(vectors, vectors, i, j, metric)
    sign = -1 if metric == "l2" else 1
    floor = sign * np.sort(sign * scores)[-200]
    kept = sign * scores >= sign * floor
    found = pairs_within(Side(vectors, np.arange(90)), None, metric, floor)
    np.testing.assert_array_equal(found, [i[kept], j[kept], scores[kept]])


@pytest.mark.thorough
def test_workers_list_the_same_pairs(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(within, "FEWEST_PAIRS_SHARED", 100)
    with compute.using(workers=2):
        for roles in False, True:
            floor, expected = looped(*sides(roles), "l2")
            steps = []
            found = pairs_within(
                *sides(roles), "l2", floor, lambda *step, to=steps: to.append(step)
            )
            assert list(zip(*found, strict=True)) == expected
            assert len(steps) >= 16  # One for each tile.
