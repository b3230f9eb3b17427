"""How many candidates reach a cutoff: from a list of the best entries, or from a whole sweep."""

import numpy as np

from faceaudit.compute.compiled import compiled
from faceaudit.search.arrays import Floats, Integers
from faceaudit.search.gallery import Gallery

UNSETTLED = -1


def count_in_list(
    scores: Floats, entries: Integers, gallery: Gallery, cutoffs: Floats, sign: float
) -> Integers:
    """Listed candidates whose closeness, ``sign * score``, reaches each cutoff.

    The count is ``UNSETTLED`` where an unlisted candidate might reach the cutoff too.
    """
    counts = np.zeros(cutoffs.shape, np.int64)
    last_probe = np.full(gallery.size, -1)
    _count_in_list(scores, entries, gallery.candidates, last_probe, cutoffs, sign, counts)
    return counts


@compiled
def _count_in_list(
    scores: Floats,
    entries: Integers,
    candidates: Integers,
    last_probe: Integers,
    cutoffs: Floats,
    sign: float,
    counts: Integers,
) -> None:
    length = scores.shape[1]
    distinct = np.zeros(length + 1, np.int64)  # Candidates among a probe's first n entries.
    for probe in range(len(scores)):
        for place in range(length):
            candidate = candidates[entries[probe, place]]
            distinct[place + 1] = distinct[place] + (last_probe[candidate] != probe)
            last_probe[candidate] = probe
        all_listed = distinct[length] == len(last_probe)
        for column in range(cutoffs.shape[1]):
            passing, end = 0, length
            while passing < end:
                middle = (passing + end) // 2
                if sign * scores[probe, middle] >= cutoffs[probe, column]:
                    passing = middle + 1
                else:
                    end = middle
            settled = passing < length or all_listed
            counts[probe, column] = distinct[passing] if settled else UNSETTLED


class Tally:
    """Collects from a sweep the candidates whose closeness reaches each cutoff; none reach NaN."""

    def __init__(self, gallery: Gallery, cutoffs: Floats) -> None:
        self.counts = np.zeros(cutoffs.shape, np.int64)
        self._candidates = gallery.candidates
        self._cutoffs = cutoffs
        self._lowest: Floats = np.fmin.reduce(cutoffs, axis=1)
        # A candidate's entries arrive together, so this is enough to count it only once.
        self._last_counted = np.full(cutoffs.shape, -1)

    def floors(self, probes: Integers) -> Floats:
        return self._lowest[probes]

    def add(self, probes: Integers, entries: Integers, closeness: Floats) -> None:
        candidates = self._candidates[entries]
        _tally(probes, candidates, closeness, self._cutoffs, self._last_counted, self.counts)


@compiled
def _tally(
    probes: Integers,
    candidates: Integers,
    closeness: Floats,
    cutoffs: Floats,
    last_counted: Integers,
    counts: Integers,
) -> None:
    for pair in range(len(probes)):
        probe, candidate = probes[pair], candidates[pair]
        for column in range(cutoffs.shape[1]):
            passes = closeness[pair] >= cutoffs[probe, column]
            if passes and last_counted[probe, column] != candidate:
                last_counted[probe, column] = candidate
                counts[probe, column] += 1
