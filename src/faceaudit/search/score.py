"""The score of a pair of vectors. Every number that the search reports is computed here.

It is float64 arithmetic in one fixed order, so it depends on the two vectors and nothing else.
A BLAS product would not do: its order of summation changes with a row's place in the matrix.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from loky import cpu_count
from numba import types
from numba.extending import intrinsic
from numpy.typing import ArrayLike

from faceaudit.compute.compiled import compiled, loop, prefetch
from faceaudit.errors import refuse
from faceaudit.memory import EmbeddingMetric
from faceaudit.search import Floats, Integers, Stored, as_rows, as_vectors, check_comparable

PAIRS_PER_BLOCK = 2048
PAIRS_FETCHED_AHEAD = 2
RUNNING_SUMS = 16  # Part of the score's definition: another number changes its last bits.

# Between these lengths, products of two vectors stay well inside float64's range.
SHORTEST, LONGEST = 1e-140, 1e150


@dataclass(frozen=True)
class Block:
    """Some vectors in memory, checked and ready to score under ``metric``."""

    values: Stored  # float32 where that holds them exactly, else float64.
    lengths: Floats
    metric: EmbeddingMetric

    def scores(self, other: "Block", rows: Integers, other_rows: Integers) -> Floats:
        """The score of each of ``rows`` with its partner in ``other_rows``."""
        sums = _sums(self.values, other.values, rows, other_rows, self.metric == "l2")
        if self.metric == "cosine":
            return sums / (self.lengths[rows] * other.lengths[other_rows])
        return np.sqrt(sums) if self.metric == "l2" else sums


def read_block(vectors: Stored, rows: Integers, metric: EmbeddingMetric, name: str) -> Block:
    """Make ``rows`` ready to score, refusing any that has no score."""
    consecutive = len(rows) > 0 and (np.diff(rows) == 1).all()
    picked = vectors[rows[0] : rows[-1] + 1] if consecutive else vectors[rows]
    values = np.require(picked, "f" if np.can_cast(picked.dtype, "f") else "d", ["C", "ALIGNED"])
    values.flags.writeable = False  # As a mapped file is, so that numba compiles one version.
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
        values = values.copy()
        values[odd] = np.ldexp(values[odd], -np.frexp(largest)[1][:, None])
        values.flags.writeable = False
        lengths = _lengths(values)
    refuse_any(
        lengths[odd] >= LONGEST,
        f"is longer than {LONGEST:g}, so its scores could overflow",
        "Divide all vectors by the same number.",
    )
    return Block(values, lengths, metric)


def pair_scores(
    a: ArrayLike, b: ArrayLike, rows_a: ArrayLike, rows_b: ArrayLike, metric: EmbeddingMetric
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


def _lengths(values: Stored) -> Floats:
    rows = np.arange(len(values))
    return np.sqrt(_sums(values, values, rows, rows, False))


@compiled
def _sums(a: Stored, b: Stored, rows_a: Integers, rows_b: Integers, differences: bool) -> Floats:
    """For each pair of rows, the sum of their products, or of their squared differences."""
    sums = np.empty(len(rows_a))
    rounds = a.shape[1] // RUNNING_SUMS
    for pair in range(len(sums)):
        x, y = a[rows_a[pair]], b[rows_b[pair]]
        later = min(pair + PAIRS_FETCHED_AHEAD, len(sums) - 1)
        soon = a[rows_a[later]].ctypes.data, b[rows_b[later]].ctypes.data
        total = _sum_rounds(a, b, (x.ctypes.data, y.ctypes.data, *soon), rounds, differences)
        for i in range(RUNNING_SUMS * rounds, len(x)):
            u, v = np.float64(x[i]), np.float64(y[i])
            total += (u - v) * (u - v) if differences else u * v
        sums[pair] = total
    return sums


def _write_sum_rounds(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
    """Term i goes to running sum i % RUNNING_SUMS, and these are then added by halves.

    numba vectorises a sum only if it may choose the order, so the order is spelt out in LLVM's
    vectors. They give the same bits on every processor. Meanwhile a later pair's rows are fetched
    into the cache, since waiting for them would take longer than the arithmetic.
    """
    *_, starts, rounds, differences = arguments
    doubles = ir.VectorType(ir.DoubleType(), RUNNING_SUMS)
    with code.goto_entry_block():
        running = code.alloca(doubles)
    code.store(doubles(0.0), running)

    def address(n: int, index: Any) -> Any:
        is_single = signature.args[n % 2].dtype == types.float32
        stored = ir.VectorType(ir.FloatType(), RUNNING_SUMS) if is_single else doubles
        return code.gep(code.inttoptr(code.extract_value(starts, n), stored.as_pointer()), [index])

    with loop(code, rounds) as index:
        for n in 2, 3:
            prefetch(code, address(n, index))
        loaded = (code.load(address(n, index), align=1) for n in (0, 1))
        x, y = (row if row.type == doubles else code.fpext(row, doubles) for row in loaded)
        gap = code.fsub(x, y)
        terms = code.select(differences, code.fmul(gap, gap), code.fmul(x, y))
        code.store(code.fadd(code.load(running), terms), running)
    sums = code.load(running)
    while half := sums.type.count // 2:
        places = ir.VectorType(ir.IntType(32), half)
        halves = (places(list(range(start, start + half))) for start in (0, half))
        sums = code.fadd(*(code.shuffle_vector(sums, sums, which) for which in halves))
    return code.extract_element(sums, ir.IntType(32)(0))


def _type_sum_rounds(_: Any, a: Any, b: Any, starts: Any, rounds: Any, gaps: Any) -> Any:
    """``starts`` has the addresses of a row of ``a`` and one of ``b``, and then of a later pair."""
    return types.float64(a, b, starts, rounds, gaps), _write_sum_rounds


_sum_rounds: Any = intrinsic(_type_sum_rounds)
