"""Range search: every pair of vectors, of two owners, whose score is at or past a floor."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import TYPE_CHECKING

import numpy as np

from faceaudit.compute import current
from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import Progress, quietly
from faceaudit.search import Floats, Gallery, Integers, Stored, sign_of
from faceaudit.search.score import pair_scores
from faceaudit.search.shards import TASKS_AHEAD_PER_WORKER
from faceaudit.search.sweep import sweep

if TYPE_CHECKING:
    from faceaudit.compute.cluster import Cluster

FEWEST_PAIRS_SHARED = 2**22
VALUES_PER_SIDE = 2**23  # Of the vectors sent to a worker.
TILES_PER_WORKER = 8
GRID = 32, 64
"""A sample is drawn as small grids of pairs, which read far fewer vectors than single pairs."""

Found = tuple[Integers, Integers, Floats]
"""Each pair's row on the first side, its row on the second, and its score."""


@dataclass(frozen=True, eq=False)
class Side:
    """Vectors, and the number of the person whom each shows."""

    vectors: Stored
    owners: Integers

    def part(self, start: int, size: int) -> "Side":
        rows = slice(start, start + size)
        return Side(np.asarray(self.vectors[rows]), self.owners[rows])


def pairs_within(
    first: Side,
    second: Side | None,
    metric: EmbeddingMetric,
    floor: float,
    progress: Progress = quietly,
) -> Found:
    """The pairs of different owners that score ``floor`` or better, in order of their rows.

    With no ``second`` side, each row of ``first`` meets every later one.
    """
    cluster, width = current().cluster, len((second or first).owners)
    if cluster and _pairs(first, second) >= FEWEST_PAIRS_SHARED:
        found = _joined(list(_shared(cluster, first, second, metric, floor, progress)))
    else:
        found = _search(metric, floor, (first, second), progress)
    i, j, scores = found
    order = np.argsort(i * width + j)
    return i[order], j[order], scores[order]


def sample_scores(
    first: Side, second: Side | None, metric: EmbeddingMetric, size: int, seed: int
) -> Floats:
    """The scores of about ``size`` random pairs, less those of one owner."""
    second, rng = second or first, np.random.default_rng(seed)
    if not len(first.owners) or not len(second.owners):
        return np.empty(0)
    grids = -(-size // (GRID[0] * GRID[1]))
    i, j = np.broadcast_arrays(
        rng.integers(len(first.owners), size=(grids, GRID[0], 1)),
        rng.integers(len(second.owners), size=(grids, 1, GRID[1])),
    )
    differ = first.owners[i] != second.owners[j]
    return pair_scores(first.vectors, second.vectors, i[differ], j[differ], metric)


class _Passing:
    """Collects from a sweep the pairs of different owners that reach one floor."""

    def __init__(self, first: Side, second: Side | None, floor: float) -> None:
        self._ours, self._theirs = first.owners, (second or first).owners
        self._triangle, self._floor = second is None, floor
        self.parts: list[Found] = []

    def floors(self, probes: Integers) -> Floats:
        return np.full(len(probes), self._floor)

    def add(self, probes: Integers, entries: Integers, closeness: Floats) -> None:
        kept = (closeness >= self._floor) & (self._ours[probes] != self._theirs[entries])
        if self._triangle:
            kept &= probes < entries
        self.parts.append((probes[kept], entries[kept], closeness[kept]))


def _search(
    metric: EmbeddingMetric,
    floor: float,
    sides: tuple[Side, Side | None],
    progress: Progress = quietly,
) -> Found:
    """Find the pairs in this process. With no second side, the first is compared with itself."""
    (first, second), sign = sides, sign_of(metric)
    passing, gallery = _Passing(first, second, sign * floor), Gallery((second or first).vectors)
    rows = np.arange(len(first.owners))
    sweep(first.vectors, rows, gallery, metric, passing, progress, triangle=second is None)
    i, j, closeness = _joined(passing.parts)
    return i, j, sign * closeness


def _shared(
    cluster: "Cluster",
    first: Side,
    second: Side | None,
    metric: EmbeddingMetric,
    floor: float,
    progress: Progress,
) -> Iterator[Found]:
    """Each square tile's pairs. Its vectors travel with it, so the workers need no shared file."""
    other, total = second or first, _pairs(first, second)
    even = isqrt(total // (TILES_PER_WORKER * cluster.size()))
    size = max(1, min(even, VALUES_PER_SIDE // first.vectors.shape[1]))
    pending: deque[tuple[int, int, int]] = deque()

    def tiles() -> Iterator[tuple[Side, Side | None]]:
        for top in range(0, len(first.owners), size):
            for left in range(0 if second else top, len(other.owners), size):
                theirs = other.part(left, size) if second or left > top else None
                tile = first.part(top, size), theirs
                pending.append((top, left, _pairs(*tile)))
                yield tile

    work, done = partial(_search, metric, floor), 0
    with closing(cluster.map(work, tiles(), TASKS_AHEAD_PER_WORKER)) as answers:
        for i, j, scores in answers:
            top, left, pairs = pending.popleft()
            done += pairs
            progress("Searching", done, total)
            yield i + top, j + left, scores


def _pairs(first: Side, second: Side | None) -> int:
    """How many pairs there are to compare."""
    rows = len(first.owners)
    return rows * len(second.owners) if second else rows * (rows - 1) // 2


def _joined(parts: list[Found]) -> Found:
    nothing = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    i, j, scores = map(np.concatenate, zip(nothing, *parts, strict=True))
    return i, j, scores
