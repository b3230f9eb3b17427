"""The best k entries of each probe so far, as one heap a probe with the worst at its root."""

import numpy as np

from faceaudit.compute.compiled import compiled, inlined
from faceaudit.search.arrays import Floats, Integers

VACANT = np.iinfo(np.int64).max  # Loses a tie with any entry.


class Best:
    """Collects from a sweep each probe's k closest entries, ties going to the lower entry.

    Entries below a probe's first floor are not kept, which may leave places vacant.
    """

    def __init__(self, first_floors: Floats, k: int) -> None:
        self._closeness: Floats = np.repeat(first_floors[:, None], k, axis=1)
        self._entries: Integers = np.full(self._closeness.shape, VACANT)
        self._vacancies = np.full(len(first_floors), k)

    def restart_unfilled(self) -> Integers:
        """The probes that have a vacant place. They are emptied, and their floors removed."""
        probes = np.flatnonzero(self._vacancies)
        self._closeness[probes], self._entries[probes] = -np.inf, VACANT
        self._vacancies[probes] = self._entries.shape[1]
        return probes

    def floors(self, probes: Integers) -> Floats:
        return self._closeness[:, 0][probes]

    def add(self, probes: Integers, entries: Integers, closeness: Floats) -> None:
        _offer(self._closeness, self._entries, self._vacancies, probes, entries, closeness)

    def in_order(self) -> tuple[Floats, Integers]:
        """Closeness and entries, best first. They are sorted in place, so add nothing after."""
        _sort(self._closeness, self._entries)
        return self._closeness, self._entries


@inlined
def _sink(
    values: Floats, entries: Integers, probe: int, size: int, place: int, value: float, entry: int
) -> None:
    """Overwrite ``place`` among a heap's first ``size`` items, and sink the new item from there."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            left, right = values[probe, child], values[probe, child + 1]
            if left == right:
                child += entries[probe, child + 1] > entries[probe, child]
            else:
                child += right < left
        worst = values[probe, child]
        if worst > value or (worst == value and entries[probe, child] < entry):
            break
        values[probe, place], entries[probe, place] = worst, entries[probe, child]
        place = child
    values[probe, place], entries[probe, place] = value, entry


@compiled
def _offer(
    values: Floats,
    entries: Integers,
    vacancies: Integers,
    probes: Integers,
    new_entries: Integers,
    new_values: Floats,
) -> None:
    for pair in range(len(probes)):
        probe, value, entry = probes[pair], new_values[pair], new_entries[pair]
        floor = values[probe, 0]
        if value > floor or (value == floor and entry < entries[probe, 0]):
            # A heap fills from its end, where sinking is short. After that, its root goes.
            place = max(vacancies[probe] - 1, 0)
            vacancies[probe] = place
            _sink(values, entries, probe, values.shape[1], place, value, entry)


@compiled
def _sort(values: Floats, entries: Integers) -> None:
    for probe in range(len(values)):
        for last in range(values.shape[1] - 1, 0, -1):
            value, entry = values[probe, last], entries[probe, last]
            values[probe, last], entries[probe, last] = values[probe, 0], entries[probe, 0]
            _sink(values, entries, probe, last, 0, value, entry)
