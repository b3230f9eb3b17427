"""The score of a pair of vectors. Every number that the search reports is computed here.

It is float64 arithmetic in one fixed order, so it depends on the two vectors and nothing else.
A BLAS product would not do: its order of summation changes with a row's place in the matrix.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from loky import cpu_count
from numpy.typing import ArrayLike

from faceaudit.errors import refuse
from faceaudit.metrics import Metric, lower_is_closer
from faceaudit.search.arrays import Floats, Integers, Stored, as_rows, as_vectors, check_comparable
from faceaudit.search.compiled import compiled

PAIRS_PER_BLOCK = 2048

# Between these lengths, products of two vectors stay well inside float64's range.
SHORTEST, LONGEST = 1e-140, 1e150


def direction(metric: Metric) -> float:
    """The sign that turns a score into a *closeness*, of which more is always better, and back."""
    return -1.0 if lower_is_closer(metric) else 1.0


@dataclass(frozen=True)
class Block:
    """Some vectors in memory, checked and ready to score under ``metric``."""

    values: Floats
    lengths: Floats
    metric: Metric

    def scores(self, other: "Block", rows: Integers, other_rows: Integers) -> Floats:
        """The score of each of ``rows`` with its partner in ``other_rows``."""
        sums = _sums(self.values, other.values, rows, other_rows, self.metric == "l2")
        if self.metric == "cosine":
            return sums / (self.lengths[rows] * other.lengths[other_rows])
        return np.sqrt(sums) if self.metric == "l2" else sums


def read_block(vectors: Stored, rows: Integers, metric: Metric, name: str) -> Block:
    """Copy ``rows`` into memory as float64, refusing any that has no score."""
    values = np.ascontiguousarray(vectors[rows], dtype=np.float64)
    lengths = _lengths(values)
    odd = np.flatnonzero(~((lengths > SHORTEST) & (lengths < LONGEST)))
    if odd.size == 0:
        return Block(values, lengths, metric)

    def refuse_any(faulty: ArrayLike, what: str, fix: str) -> None:
        if np.any(faulty):
            row = rows[odd[np.argmax(faulty)]]
            raise refuse(f"The vector at index {row} of the {name} {what}.", fix)

    largest = np.abs(values[odd]).max(axis=1)
    refuse_any(~np.isfinite(largest), "holds NaN or infinite values", "Leave it out.")
    if metric == "cosine":
        refuse_any(largest == 0, "is all zeros, so it has no cosine", "Leave it out.")
        # Scaling by a power of two changes no digit of a cosine.
        values[odd] = np.ldexp(values[odd], -np.frexp(largest)[1][:, None])
        lengths[odd] = _lengths(values[odd])
    refuse_any(
        lengths[odd] >= LONGEST,
        f"is longer than {LONGEST:g}, so its scores could overflow",
        "Divide all vectors by the same number.",
    )
    return Block(values, lengths, metric)


def pair_scores(
    a: ArrayLike, b: ArrayLike, rows_a: ArrayLike, rows_b: ArrayLike, metric: Metric
) -> Floats:
    """The score of ``a[rows_a[i]]`` with ``b[rows_b[i]]``, to the bit as a search reports it."""
    left, right = as_vectors(a, "first array"), as_vectors(b, "second array")
    check_comparable(left, right, metric)
    left_rows, right_rows = as_rows(rows_a, left, "rows_a"), as_rows(rows_b, right, "rows_b")
    if len(left_rows) != len(right_rows):
        raise refuse(
            f"rows_a has {len(left_rows)} row numbers and rows_b has {len(right_rows)}.",
            "Give one of each per pair.",
        )
    scores = np.empty(len(left_rows))

    def score_block(start: int) -> None:
        pairs = slice(start, start + PAIRS_PER_BLOCK)
        distinct_left, i = np.unique(left_rows[pairs], return_inverse=True)
        distinct_right, j = np.unique(right_rows[pairs], return_inverse=True)
        first = read_block(left, distinct_left, metric, "first array")
        second = read_block(right, distinct_right, metric, "second array")
        scores[pairs] = first.scores(second, i, j)

    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(score_block, range(0, len(scores), PAIRS_PER_BLOCK)))
    return scores


def _lengths(values: Floats) -> Floats:
    rows = np.arange(len(values))
    return np.sqrt(_sums(values, values, rows, rows, False))


@compiled
def _sums(a: Floats, b: Floats, rows_a: Integers, rows_b: Integers, differences: bool) -> Floats:
    """For each pair of rows, the sum of their products, or of their squared differences."""
    sums = np.empty(len(rows_a))
    fours = a.shape[1] // 4
    for pair in range(len(sums)):
        x, y = a[rows_a[pair]], b[rows_b[pair]]
        # Four running sums, so that the processor need not wait for each addition.
        s0 = s1 = s2 = s3 = 0.0
        for i in range(fours):
            s0 += _term(x[4 * i], y[4 * i], differences)
            s1 += _term(x[4 * i + 1], y[4 * i + 1], differences)
            s2 += _term(x[4 * i + 2], y[4 * i + 2], differences)
            s3 += _term(x[4 * i + 3], y[4 * i + 3], differences)
        for i in range(4 * fours, len(x)):
            s0 += _term(x[i], y[i], differences)
        sums[pair] = (s0 + s1) + (s2 + s3)
    return sums


@compiled
def _term(x: float, y: float, differences: bool) -> float:
    return (x - y) * (x - y) if differences else x * y
