"""One pass over a gallery: read a block, screen it, score what survives, hand that on."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Generic, Protocol, TypeVar

import numpy as np
from loky import cpu_count
from threadpoolctl import ThreadpoolController

from faceaudit.compute import current
from faceaudit.compute.devices import Product, product_on
from faceaudit.embedding_metrics import EmbeddingMetric, sign_of
from faceaudit.progress import Progress, quietly
from faceaudit.search.gallery import Floats, Gallery, Integers, Stored
from faceaudit.search.kernels import choose_kernel
from faceaudit.search.quantised import Entries, Probes, can_build
from faceaudit.search.score import Block, read_block
from faceaudit.search.screen import Screen, Sketch, product_here, quickest_axes

PROBES_PER_BLOCK = 512
ENTRIES_PER_BLOCK = 2048
ENTRIES_IN_FIRST_BLOCK = 64
BLOCKS_READ_AT_ONCE = 8
PROBE_VALUES_PER_PASS = 2**26  # 131,072 probes of 512 dimensions.
CENTRE_SAMPLE = 256
# With more than this left of a block, the float32 screen costs less than scoring them all.
SURVIVORS_PER_PROBE = 128

Rounded = TypeVar("Rounded", Probes, Entries)


class Collector(Protocol):
    """Keeps what is wanted of a sweep. Only one thread at a time deals with a given probe."""

    def floors(self, probes: Integers) -> Floats:
        """For each probe, the closeness below which an entry is of no interest."""

    def add(self, probes: Integers, entries: Integers, closeness: Floats) -> None:
        """Take scored pairs: all that reach their floor, and some that do not.

        A probe's entries arrive in the gallery's reading order.
        """


@dataclass(frozen=True)
class _Loaded(Generic[Rounded]):
    """A block of probes or of entries, with their numbers, in each of the forms needed."""

    numbers: Integers
    exact: Block
    rounded: Rounded | None
    screen: Screen

    @cached_property
    def sketch(self) -> Sketch:
        return self.screen.sketch(self.exact)


def sweep(
    probes: Stored,
    wanted: Integers,
    gallery: Gallery,
    metric: EmbeddingMetric,
    collector: Collector,
    progress: Progress = quietly,
    *,
    triangle: bool = False,
) -> None:
    """Compare the ``wanted`` rows of ``probes`` with every entry. Progress is counted in pairs.

    With ``triangle`` the probes are the entries, in order, and most pairs whose entry does not come
    after their probe are skipped.
    """
    if len(wanted) == 0:
        return
    sample = wanted[:: max(1, len(wanted) // CENTRE_SAMPLE)]
    screen = Screen(read_block(probes, sample, metric, "probes"))
    place = current()
    kernel = choose_kernel(probes.shape[1]) if place.device == "cpu" else None
    kernel = kernel if kernel and can_build(kernel) else None
    product = product_here if place.device == "cpu" else product_on(place.device)
    batches = _runs(wanted, max(1, PROBE_VALUES_PER_PASS // probes.shape[1]))
    if kernel:
        screen.axes = quickest_axes(probes, batches[0], collector.floors, gallery, screen, kernel)

    def load_probes(rows: Integers) -> _Loaded[Probes]:
        block = read_block(probes, rows, metric, "probes")
        rounded = Probes.encode(block, screen, kernel) if kernel else None
        return _Loaded(rows, block, rounded, screen)

    def load_entries(entries: Integers) -> _Loaded[Entries]:
        block = read_block(gallery.vectors, gallery.rows[entries], metric, "gallery")
        rounded = Entries.encode(block, screen, kernel) if kernel else None
        return _Loaded(entries, block, rounded, screen)

    threads = place.threads or cpu_count()
    done, total = 0, len(wanted) * (len(wanted) - 1) // 2
    total = total if triangle else len(wanted) * len(gallery.rows)
    # Each thread runs its own products, so that screening and scoring use every core too.
    with _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
        for batch in batches:
            probe_blocks = list(pool.map(load_probes, _share_out(batch, threads)))
            # Each task is short, so Ctrl-C is answered even where it cannot end a wait.
            for stretch in _stretches(gallery.reading_order):
                entry_blocks = list(pool.map(load_entries, _runs(stretch, ENTRIES_PER_BLOCK)))
                compare = partial(_compare, collector, product, triangle, entry_blocks)
                for pairs in pool.map(compare, probe_blocks):
                    done += pairs
                    progress("Searching", done, total)
                del entry_blocks, compare
            del probe_blocks


def _compare(
    collector: Collector,
    product: Product,
    triangle: bool,
    blocks: list[_Loaded[Entries]],
    ours: _Loaded[Probes],
) -> int:
    """Screen, score and collect a block of probes against ``blocks``. Gives the number of pairs."""
    rounded, limit = ours.rounded, SURVIVORS_PER_PROBE * len(ours.numbers)
    if triangle:
        blocks = [theirs for theirs in blocks if theirs.numbers[-1] > ours.numbers[0]]
    for theirs in blocks:
        bars = ours.screen.bars(collector.floors(ours.numbers))
        pairs = None
        if rounded and theirs.rounded:
            pairs = rounded.survivors(theirs.rounded, bars, limit)
        if pairs is None:
            rounded = None  # Eight bits are too coarse here, and likely for the next blocks too.
            pairs = ours.sketch.survivors(theirs.sketch, bars, product)
        i, j = pairs
        closeness = sign_of(ours.exact.metric) * ours.exact.scores(theirs.exact, i, j)
        collector.add(ours.numbers[i], theirs.numbers[j], closeness)
    if triangle:
        return sum(int(np.searchsorted(ours.numbers, theirs.numbers).sum()) for theirs in blocks)
    return len(ours.numbers) * sum(len(theirs.numbers) for theirs in blocks)


@cache
def _libraries() -> ThreadpoolController:
    """Found once, since looking for them takes longer than a small search."""
    return ThreadpoolController()


def _runs(numbers: Integers, size: int) -> list[Integers]:
    """``numbers`` cut into pieces of ``size``; the last may be shorter."""
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def _share_out(probes: Integers, threads: int) -> list[Integers]:
    """Blocks of about equal size, as many for each thread."""
    each = -(-len(probes) // (threads * PROBES_PER_BLOCK))
    return np.array_split(probes, min(each * threads, len(probes)))


def _stretches(entries: Integers) -> Iterator[Integers]:
    """The entries to read at once. The first stretches are short, since little can be ruled out
    until the floors have risen."""
    start = 0
    while start < len(entries):
        size = min(max(start, ENTRIES_IN_FIRST_BLOCK), BLOCKS_READ_AT_ONCE * ENTRIES_PER_BLOCK)
        yield entries[start : start + size]
        start += size
