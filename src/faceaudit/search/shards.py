"""A gallery in parts that other processes read for themselves, from the file that it maps."""

import hashlib
import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from faceaudit.errors import refuse
from faceaudit.search.arrays import Integers, Stored
from faceaudit.search.gallery import Gallery

BYTES_PER_SHARD = 2**29
ENTRIES_PER_SHARD = 2**21
ROWS_COMPARED = 16

_SAME_FILE = "Keep it, unchanged, where every worker sees it under this same path."


@dataclass(frozen=True)
class Mapped:
    """Where in a file an array lies."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, vectors: Stored) -> "Mapped | None":
        """None unless ``vectors`` is a view of a file that has a name and holds the same values."""
        whole = vectors
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if not isinstance(whole, np.memmap) or not isinstance(whole.base, mmap.mmap):
            return None
        if whole.mode != "r" or not whole.filename or not Path(whole.filename).is_file():
            return None
        offset = whole.offset + vectors.ctypes.data - whole.ctypes.data
        return cls(Path(whole.filename), offset, vectors.shape, vectors.strides, vectors.dtype)

    def open(self) -> Stored:
        try:
            content = np.memmap(self.path, np.uint8, "r")
            return np.ndarray(self.shape, self.dtype, content, self.offset, self.strides)
        except (OSError, ValueError, TypeError) as error:
            what = f"A worker cannot read this gallery ({error})."
            raise refuse(what, _SAME_FILE, self.path) from error


@dataclass(frozen=True)
class Shard:
    """Some whole candidates. Entries keep their order, so ties fall as in the whole gallery."""

    source: Mapped
    rows: Integers | range
    owners: Integers | range
    sample: bytes

    def open(self) -> Gallery:
        gallery = Gallery(self.source.open(), _unpack(self.rows), _unpack(self.owners))
        if _sample(gallery.vectors, gallery.rows) != self.sample:
            raise refuse("A worker finds other vectors in this file.", _SAME_FILE, self.source.path)
        return gallery


def split(gallery: Gallery, source: Mapped, workers: int) -> Iterator[tuple[Integers, Shard]]:
    """Each shard after its entries' numbers in ``gallery``: about as many for each worker."""
    order = gallery.reading_order
    row_bytes = gallery.vectors.shape[1] * gallery.vectors.itemsize
    most = max(1, min(BYTES_PER_SHARD // row_bytes, ENTRIES_PER_SHARD))
    count = workers * -(-len(order) // (most * workers))
    candidates = gallery.candidates[order]  # These never fall.
    starts = np.searchsorted(candidates, candidates[np.arange(count) * len(order) // count])
    del candidates
    for start, stop in pairwise([*np.unique(starts), len(order)]):
        entries = np.sort(order[start:stop], kind="stable")
        rows, owners = gallery.rows[entries], gallery.candidates[entries]
        yield entries, Shard(source, _pack(rows), _pack(owners), _sample(gallery.vectors, rows))


def _sample(vectors: Stored, rows: Integers) -> bytes:
    picked = rows[np.linspace(0, len(rows) - 1, ROWS_COMPARED, dtype=np.int64)]
    return hashlib.sha256(vectors[picked].tobytes()).digest()


def _pack(numbers: Integers) -> Integers | range:
    return range(numbers[0], numbers[-1] + 1) if (np.diff(numbers) == 1).all() else numbers


def _unpack(numbers: Integers | range) -> Integers:
    return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
