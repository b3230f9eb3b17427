"""Exact search: arrays in, arrays out.

Scores and ranks are those of float64 arithmetic on the stored values. ``score`` defines the score.
``screen`` rules pairs out cheaply, with the machine code of ``kernels``, and ``card`` does so on a
GPU. ``sweep`` takes these over a gallery, and ``ranking`` and ``within`` keep what is wanted of the
result. ``shards`` shares the work among a cluster's workers.

This module says what is searched, a gallery's entries and the candidates that they belong to, and
which way is closer. It needs no numba, and its checks read no vectors from a memory map.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from faceaudit.errors import choose_from, refuse
from faceaudit.memory import EmbeddingMetric

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Pairs = tuple[Integers, Integers]  # Places in a block of probes, and in a block of entries.
Stored = NDArray[Any]  # One vector a row: any real type, any layout, perhaps a memory map.

VACANT = np.iinfo(np.int64).max  # The entry in an empty place of a list. It loses every tie.

METRICS: tuple[EmbeddingMetric, ...] = get_args(EmbeddingMetric)


def lower_is_closer(metric: EmbeddingMetric) -> bool:
    return metric == "l2"


def sign_of(metric: EmbeddingMetric) -> float:
    """The sign that turns a score into a *closeness*, of which more is always better, and back."""
    return -1.0 if lower_is_closer(metric) else 1.0


@dataclass(frozen=True, eq=False, init=False)
class Gallery:
    """Entry ``i`` is ``vectors[rows[i]]``; other rows are never read, and may hold anything.

    Entries with the same owner are one candidate, by its best score. Unless told, every row is an
    entry and every entry its own candidate.
    """

    vectors: Stored
    rows: Integers
    owners: Integers

    def __init__(
        self, vectors: ArrayLike, rows: ArrayLike | None = None, owners: ArrayLike | None = None
    ) -> None:
        vectors = as_vectors(vectors, "gallery")
        rows = np.arange(len(vectors)) if rows is None else as_rows(rows, vectors, "rows")
        owners = np.arange(len(rows)) if owners is None else as_integers(owners, "owners")
        if len(owners) != len(rows):
            raise refuse(
                f"There are {len(owners)} owners for {len(rows)} gallery entries.",
                "Give one owner per entry.",
            )
        vars(self).update(vectors=vectors, rows=rows, owners=owners)  # Frozen to all other code.

    @cached_property
    def candidates(self) -> Integers:
        """Each entry's candidate, numbered from 0 in the order that ``vectors`` holds them."""
        if self._in_order:
            return np.arange(len(self.rows))
        stored = np.argsort(self.rows, kind="stable")
        _, first, owner = np.unique(self.owners[stored], return_index=True, return_inverse=True)
        candidates = np.empty_like(stored)
        candidates[stored] = np.argsort(np.argsort(first))[owner]
        return candidates

    @cached_property
    def reading_order(self) -> Integers:
        """The entries as stored, which suits a file, but with those of a candidate together."""
        return self.candidates if self._in_order else np.lexsort((self.rows, self.candidates))

    @cached_property
    def _in_order(self) -> bool:
        """Whether entries are as stored and each its own candidate, which spares sorting them."""
        return all((numbers[1:] > numbers[:-1]).all() for numbers in (self.rows, self.owners))

    @property
    def size(self) -> int:
        """The number of candidates."""
        return int(self.candidates.max(initial=-1)) + 1


def as_vectors(values: ArrayLike, name: str) -> Stored:
    """``values`` as one vector a row. An array is not copied."""
    fix = "Give one row of real numbers per vector, all of the same length."
    try:
        vectors = np.asarray(values)
    except ValueError as error:
        raise refuse(f"The rows of the {name} differ in length.", fix) from error
    if vectors.ndim != 2 or vectors.shape[1] == 0:
        raise refuse(f"The shape of the {name} is {vectors.shape}, not (rows, dimensions).", fix)
    if vectors.dtype.kind not in "biuf":
        raise refuse(f"The values of the {name} are of type {vectors.dtype}.", fix)
    return vectors


def as_integers(values: ArrayLike, name: str) -> Integers:
    """``values`` as a flat array of int64. ``name`` is the argument's, for the error."""
    integers = np.asarray(values)
    if integers.ndim != 1 or (integers.size and integers.dtype.kind not in "iu"):
        raise refuse(
            f"{name} has shape {integers.shape} and type {integers.dtype}.",
            "Give a flat list of integers.",
        )
    return integers.astype(np.int64, copy=False)


def as_rows(values: ArrayLike, vectors: Stored, name: str) -> Integers:
    """``values`` as row numbers of ``vectors``. A negative one does not count from the end."""
    rows = as_integers(values, name)
    outside = rows[(rows < 0) | (rows >= len(vectors))]
    if outside.size:
        raise refuse(
            f"{name} holds {outside[0]}, but there are {len(vectors)} vectors.",
            "Give row numbers that exist, counting from 0.",
        )
    return rows


def check_comparable(a: Stored, b: Stored, metric: EmbeddingMetric) -> None:
    """Refuse an unknown metric, or vectors of different dimensions."""
    if metric not in METRICS:
        raise refuse(f"There is no metric {metric!r}.", choose_from(str(metric), METRICS))
    if a.shape[1] != b.shape[1]:
        raise refuse(
            f"Vectors of {a.shape[1]} and of {b.shape[1]} dimensions cannot be compared.",
            "Take both from the same system.",
        )
