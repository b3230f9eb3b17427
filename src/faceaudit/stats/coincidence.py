"""Whether sums that agree show the same things counted again, or agree by chance.

An unmarked total holds half of its block of rows, and so does a second way of splitting them.
Sound rows may do so too, the more often as the numbers are small or round and the blocks are many.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

Block = Sequence[tuple[int, int]]
"""Rows that are to be added up, each as its events and its trials."""

_MOST_COPIES = 5


class Agreement(NamedTuple):
    """The least likely place at which sums agree, and what all such places show together."""

    block: int
    row: int
    beyond_chance: bool
    everywhere: bool
    """Whether the sums agree in every block that was tried."""


def agreement(blocks: Iterable[Block]) -> Agreement | None:
    """Where some rows of a block add up to the same as the others. None if they do nowhere.

    If k of the m blocks agree, each with a chance of p or less, that is as likely as k or more
    events of a Poisson count with mean m p. It is beyond chance if, for some k, this is below
    0.1 / m, a level that goes no lower than 0.001. Blocks of equal rows are not tried.
    """
    tried = [(at, rows) for at, rows in enumerate(blocks) if _can_tell(rows)]
    found = sorted(
        (_chance(rows), at, row) for at, rows in tried if (row := _repeat_in(rows)) is not None
    )
    if not found:
        return None
    chances = np.array([chance for chance, _, _ in found])
    together = gammainc(np.arange(1, len(found) + 1), len(tried) * chances).min()
    level = max(0.1 / len(tried), 0.001)
    return Agreement(*found[0][1:], bool(together < level), len(found) == len(tried))


def _can_tell(rows: Block) -> bool:
    sizes = [trials for _, trials in rows if trials]
    return len(sizes) > 2 and len(set(sizes)) > 1


def _repeat_in(rows: Block) -> int | None:
    """A row that holds half of the block, or that starts the second of some runs of equal sums."""
    sums = list(accumulate(rows, lambda a, b: (a[0] + b[0], a[1] + b[1])))
    events, trials = sums[-1]
    for at, row in enumerate(rows):
        if (2 * row[0], 2 * row[1]) == (events, trials):
            return at
    for runs in range(2, _MOST_COPIES + 1):
        ends = [(events * run // runs, trials * run // runs) for run in range(1, runs)]
        if events % runs == trials % runs == 0 and all(end in sums for end in ends):
            return sums.index(ends[0]) + 1
    return None


def _chance(rows: Block) -> float:
    """Roughly how often sound rows of this spread and roundness would agree."""
    sizes = [trials for _, trials in rows]
    events = min(sum(events for events, _ in rows), sum(size - n for n, size in rows))
    # Two halves with one rate share the events as a fair coin would.
    even = math.sqrt(2 / (math.pi * events)) if events else 1.0
    return math.gcd(*sizes) / (max(sizes) - min(filter(None, sizes))) * even
