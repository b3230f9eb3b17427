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
from faceaudit.compute.devices import open_card
from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import Progress, quietly
from faceaudit.search import Floats, Gallery, Integers, Pairs, Stored, card, sign_of
from faceaudit.search.card import CardEntries, CardProbes
from faceaudit.search.kernels import choose_kernel
from faceaudit.search.score import Block, read_block
from faceaudit.search.screen import Entries, Probes, Screen, Sketch, can_build, quickest_axes

PROBES_PER_BLOCK = 512
ENTRIES_PER_BLOCK = 2048
ENTRIES_IN_FIRST_BLOCK = 64
BLOCKS_READ_AT_ONCE = 8  # Or one a thread, up to twice this.
PROBE_VALUES_PER_PASS = 2**26  # 131,072 probes of 512 dimensions.
CENTRE_SAMPLE = 256
# With more than this left of a block, the float32 screen costs less than scoring them all.
SURVIVORS_PER_PROBE = 128

Rounded = TypeVar("Rounded", Probes | CardProbes, Entries | CardEntries)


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
    dimensions = probes.shape[1]
    gpu = open_card() if place.device != "cpu" and dimensions <= card.MOST_DIMENSIONS else None
    kernel = None if gpu else choose_kernel(dimensions)
    kernel = kernel if kernel and can_build(kernel) else None
    probes_per_block, entries_per_block = PROBES_PER_BLOCK, ENTRIES_PER_BLOCK
    if gpu:
        probes_per_block = card.PROBES_PER_BLOCK
        entries_per_block = min(card.ENTRIES_PER_BLOCK, card.VALUES_PER_BLOCK // dimensions)
    batches = _runs(wanted, max(1, PROBE_VALUES_PER_PASS // dimensions))
    if kernel:
        screen.axes = quickest_axes(probes, batches[0], collector.floors, gallery, screen, kernel)

    def load_probes(rows: Integers) -> _Loaded[Probes | CardProbes]:
        block = read_block(probes, rows, metric, "probes")
        on_card = CardProbes.encode(screen.sketch(block), gpu) if gpu else None
        rounded = Probes.encode(block, screen, kernel) if kernel else on_card
        return _Loaded(rows, block, rounded, screen)

    def load_entries(entries: Integers) -> _Loaded[Entries | CardEntries]:
        block = read_block(gallery.vectors, gallery.rows[entries], metric, "gallery")
        on_card = CardEntries.encode(screen.sketch(block), gpu) if gpu else None
        rounded = Entries.encode(block, screen, kernel) if kernel else on_card
        return _Loaded(entries, block, rounded, screen)

    threads = place.threads or cpu_count()
    at_once = entries_per_block * min(max(threads, BLOCKS_READ_AT_ONCE), 2 * BLOCKS_READ_AT_ONCE)
    done, total = 0, len(wanted) * (len(wanted) - 1) // 2
    total = total if triangle else len(wanted) * len(gallery.rows)
    # Each thread runs its own products, so that screening and scoring use every core too.
    with _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
        for batch in batches:
            probe_blocks = list(pool.map(load_probes, _share_out(batch, threads, probes_per_block)))
            # Each task is short, so Ctrl-C is answered even where it cannot end a wait.
            for stretch in _stretches(gallery.reading_order, at_once):
                entry_blocks = list(pool.map(load_entries, _runs(stretch, entries_per_block)))
                compare = partial(_compare, collector, triangle, entry_blocks)
                for pairs in pool.map(compare, probe_blocks):
                    done += pairs
                    progress("Searching", done, total)
                del entry_blocks, compare
            del probe_blocks


def _compare(
    collector: Collector,
    triangle: bool,
    blocks: list[_Loaded[Entries | CardEntries]],
    ours: _Loaded[Probes | CardProbes],
) -> int:
    """Screen, score and collect a block of probes against ``blocks``. Gives the number of pairs."""
    if triangle:
        blocks = [theirs for theirs in blocks if theirs.numbers[-1] > ours.numbers[0]]
    for theirs, (i, j) in _survivors(collector, blocks, ours):
        closeness = sign_of(ours.exact.metric) * ours.exact.scores(theirs.exact, i, j)
        collector.add(ours.numbers[i], theirs.numbers[j], closeness)
    if triangle:
        return sum(int(np.searchsorted(ours.numbers, theirs.numbers).sum()) for theirs in blocks)
    return len(ours.numbers) * sum(len(theirs.numbers) for theirs in blocks)


def _survivors(
    collector: Collector,
    blocks: list[_Loaded[Entries | CardEntries]],
    ours: _Loaded[Probes | CardProbes],
) -> Iterator[tuple[_Loaded[Entries | CardEntries], Pairs]]:
    """The pairs that each block's screen leaves, at the floors in force when its turn comes."""
    rounded, limit = ours.rounded, SURVIVORS_PER_PROBE * len(ours.numbers)
    for theirs in blocks:
        bars = ours.screen.bars(collector.floors(ours.numbers))
        if isinstance(rounded, CardProbes) and isinstance(theirs.rounded, CardEntries):
            yield from ((theirs, run) for run in rounded.survivors(theirs.rounded, bars))
            continue
        pairs = None
        if isinstance(rounded, Probes) and isinstance(theirs.rounded, Entries):
            pairs = rounded.survivors(theirs.rounded, bars, limit)
        if pairs is None:
            rounded = None  # Eight bits are too coarse here, and likely for the next blocks too.
            pairs = ours.sketch.survivors(theirs.sketch, bars)
        yield theirs, pairs


@cache
def _libraries() -> ThreadpoolController:
    """Found once, since looking for them takes longer than a small search."""
    return ThreadpoolController()


def _runs(numbers: Integers, size: int) -> list[Integers]:
    """``numbers`` cut into pieces of ``size``; the last may be shorter."""
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def _share_out(probes: Integers, threads: int, most: int) -> list[Integers]:
    """Blocks of about equal size, as many for each thread."""
    each = -(-len(probes) // (threads * most))
    return np.array_split(probes, min(each * threads, len(probes)))


def _stretches(entries: Integers, most: int) -> Iterator[Integers]:
    """The entries to read at once. The first stretches are short, since little can be ruled out
    until the floors have risen."""
    start = 0
    while start < len(entries):
        size = min(max(start, ENTRIES_IN_FIRST_BLOCK), most)
        yield entries[start : start + size]
        start += size
