"""The best k entries of each probe so far, as one heap a probe with the worst at its root."""

import numpy as np

from faceaudit.search.arrays import Floats, Integers
from faceaudit.search.compiled import compiled

VACANT = np.iinfo(np.int64).max  # Loses a tie with any entry.


class Best:
    """Collects from a sweep each probe's k closest entries, ties going to the lower entry.

    Entries below a probe's first floor are not kept, which may leave places vacant.
    """

    def __init__(self, first_floors: Floats, k: int) -> None:
        self._closeness = np.repeat(first_floors[:, None], k, axis=1)
        self._entries = np.full(self._closeness.shape, VACANT)

    def restart_unfilled(self) -> Integers:
        """The probes that have a vacant place. They are emptied, and their floors removed."""
        probes = np.flatnonzero((self._entries[:, :1] == VACANT).any(axis=1))
        self._closeness[probes], self._entries[probes] = -np.inf, VACANT
        return probes

    def floors(self, probes: Integers) -> Floats:
        return self._closeness[:, 0][probes]

    def add(self, probes: Integers, entries: Integers, closeness: Floats) -> None:
        _offer(self._closeness, self._entries, probes, entries, closeness)

    def finish(self) -> tuple[Floats, Integers]:
        """Closeness and entries, best first. They are sorted in place, so add nothing after."""
        _sort(self._closeness, self._entries)
        return self._closeness, self._entries


@compiled
def _worse(value: float, entry: int, other_value: float, other_entry: int) -> bool:
    return (value < other_value) | ((value == other_value) & (entry > other_entry))


@compiled
def _replace_root(values: Floats, entries: Integers, size: int, value: float, entry: int) -> None:
    """Drop the worst of a heap's first ``size`` items, and sink the new one to its place."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _worse(values[child + 1], entries[child + 1], values[child], entries[child])
        if not _worse(values[child], entries[child], value, entry):
            break
        values[place], entries[place] = values[child], entries[child]
        place = child
    values[place], entries[place] = value, entry


@compiled
def _offer(
    values: Floats, entries: Integers, probes: Integers, new_entries: Integers, new_values: Floats
) -> None:
    for pair in range(len(probes)):
        probe, value, entry = probes[pair], new_values[pair], new_entries[pair]
        if _worse(values[probe, 0], entries[probe, 0], value, entry):
            _replace_root(values[probe], entries[probe], values.shape[1], value, entry)


@compiled
def _sort(values: Floats, entries: Integers) -> None:
    for probe in range(len(values)):
        for last in range(values.shape[1] - 1, 0, -1):
            value, entry = values[probe, last], entries[probe, last]
            values[probe, last], entries[probe, last] = values[probe, 0], entries[probe, 0]
            _replace_root(values[probe], entries[probe], last, value, entry)
