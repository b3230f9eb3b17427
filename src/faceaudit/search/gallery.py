"""What is searched: entries picked from an array, and the candidates that they belong to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from faceaudit.errors import refuse
from faceaudit.search.arrays import Integers, Stored, as_integers, as_rows, as_vectors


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
        object.__setattr__(self, "vectors", vectors)
        object.__setattr__(self, "rows", rows)
        object.__setattr__(self, "owners", owners)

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
