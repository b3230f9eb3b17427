"""A search shared among a cluster's workers, each of which reads its own shard of the gallery.

Workers map the gallery's file for themselves, so its vectors are never sent. A score depends on
nothing but the two vectors, so the shards' answers merge into exactly that of one process.
"""

import hashlib
import mmap
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from faceaudit.compute import current
from faceaudit.errors import refuse
from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import Progress
from faceaudit.search import VACANT, Floats, Gallery, Integers, Stored
from faceaudit.search.score import read_block

if TYPE_CHECKING:
    from faceaudit.compute.cluster import Cluster

BYTES_PER_SHARD = 2**29
ENTRIES_PER_SHARD = 2**21
ROWS_COMPARED = 16

_SAME_FILE = "Keep it, unchanged, where every worker sees it under this same path."

SMALLEST_GALLERY = 4096
VALUES_PER_TASK = 2**22  # Of the probes sent, or of the answers that come back.
TASKS_AHEAD_PER_WORKER = 2

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class MappedArray:
    """Where in a file an array lies."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, vectors: Stored) -> "MappedArray | None":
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
        """Map the array in this process."""
        try:
            content = np.memmap(self.path, np.uint8, "r")
            return np.ndarray(self.shape, self.dtype, content, self.offset, self.strides)
        except (OSError, ValueError, TypeError) as error:
            what = f"A worker cannot read this gallery ({error})."
            raise refuse(what, _SAME_FILE, self.path) from error


@dataclass(frozen=True)
class Shard:
    """Some whole candidates. Entries keep their order, so ties fall as in the whole gallery."""

    source: MappedArray
    rows: Integers | range
    owners: Integers | range
    fingerprint: bytes

    def open(self) -> Gallery:
        """The shard as a gallery. It is refused if the file here holds other vectors."""
        gallery = Gallery(self.source.open(), _unpack(self.rows), _unpack(self.owners))
        if _fingerprint(gallery.vectors, gallery.rows) != self.fingerprint:
            raise refuse("A worker finds other vectors in this file.", _SAME_FILE, self.source.path)
        return gallery


def split(gallery: Gallery, source: MappedArray, workers: int) -> Iterator[tuple[Integers, Shard]]:
    """Cut the gallery into shards, about as many for each worker.

    Each comes after the numbers that its entries have in ``gallery``.
    """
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
        yield (
            entries,
            Shard(source, _pack(rows), _pack(owners), _fingerprint(gallery.vectors, rows)),
        )


def _fingerprint(vectors: Stored, rows: Integers) -> bytes:
    """A hash of a few evenly spaced rows, by which a worker checks that it has the same file."""
    picked = rows[np.linspace(0, len(rows) - 1, ROWS_COMPARED, dtype=np.int64)]
    return hashlib.sha256(vectors[picked].tobytes()).digest()


def _pack(numbers: Integers) -> Integers | range:
    """Consecutive numbers as a range, which is smaller to send."""
    return range(numbers[0], numbers[-1] + 1) if (np.diff(numbers) == 1).all() else numbers


def _unpack(numbers: Integers | range) -> Integers:
    return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers


@dataclass(frozen=True)
class ShardedSearch:
    """Sends each shard with each batch of probes to a worker, and merges the answers."""

    cluster: "Cluster"
    source: MappedArray
    gallery: Gallery
    metric: EmbeddingMetric

    @classmethod
    def of(cls, gallery: Gallery, metric: EmbeddingMetric) -> "ShardedSearch | None":
        """None where the search stays here: with no cluster, or a gallery small or in no file."""
        cluster = current().cluster
        if cluster is None or len(gallery.rows) < SMALLEST_GALLERY:
            return None
        source = MappedArray.of(gallery.vectors)
        return cls(cluster, source, gallery, metric) if source else None

    def best(
        self,
        find: Callable[..., tuple[Floats, Integers]],
        probes: Stored,
        k: int,
        progress: Progress,
    ) -> tuple[Floats, Integers]:
        """What ``find(probes, gallery, metric, k)`` gives: closeness and entries, best first."""
        closeness = np.full((len(probes), k), -np.inf)
        entries = np.full(closeness.shape, VACANT)
        answers = self._ask(find, probes, np.arange(len(probes)), k, lambda _: k)
        done = 0
        for batch, numbers, (found, places) in answers:
            values = np.hstack([closeness[batch], found])
            listed = np.hstack([entries[batch], numbers[places]])
            order = np.lexsort((listed, -values))[:, :k]
            closeness[batch] = np.take_along_axis(values, order, axis=1)
            entries[batch] = np.take_along_axis(listed, order, axis=1)
            done += len(batch) * len(numbers)
            progress("Searching", done, len(probes) * len(self.gallery.rows))
        return closeness, entries

    def counts(self, count: Callable[..., Integers], probes: Stored, cutoffs: Floats) -> Integers:
        """What ``count(probes, gallery, metric, cutoffs)`` gives. No candidate spans two shards."""
        counts = np.zeros(cutoffs.shape, np.int64)
        wanted = np.flatnonzero(~np.isnan(cutoffs).all(axis=1))
        answers = self._ask(count, probes, wanted, cutoffs.shape[1], cutoffs.__getitem__)
        for batch, _, found in answers:
            counts[batch] += found
        return counts

    def _ask(
        self,
        search: Callable[..., Answer],
        probes: Stored,
        wanted: Integers,
        width: int,
        question: Callable[[Integers], object],
    ) -> Iterator[tuple[Integers, Integers, Answer]]:
        """For each shard and batch of probes: the probes' numbers, the entries', and the answer."""
        size = max(1, VALUES_PER_TASK // max(probes.shape[1], width))
        batches = [wanted[start : start + size] for start in range(0, len(wanted), size)]
        for batch in batches:  # A worker would name a bad probe by its place in the batch.
            read_block(probes, batch, self.metric, "probes")
        pending: deque[tuple[Integers, Integers]] = deque()

        def tasks() -> Iterator[tuple[Shard, Stored, object]]:
            for entries, shard in split(self.gallery, self.source, self.cluster.size()):
                for batch in batches:
                    pending.append((batch, entries))
                    yield shard, probes[batch], question(batch)

        work = partial(_search_shard, search, self.metric)
        with closing(self.cluster.map(work, tasks(), TASKS_AHEAD_PER_WORKER)) as answers:
            for answer in answers:
                yield *pending.popleft(), answer


def _search_shard(
    search: Callable[..., Answer], metric: EmbeddingMetric, task: tuple[Shard, Stored, Any]
) -> Answer:
    """What a worker runs for one task."""
    shard, probes, question = task
    return search(probes, shard.open(), metric, question)
