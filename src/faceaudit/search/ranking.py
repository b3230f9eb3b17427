"""Top-k search: each probe's best entries, and the ranks and counts that follow from them.

``shortlist`` sweeps the gallery once, keeping a heap for each probe. The number of candidates that
reach a cutoff is read from that list where it can be, and otherwise takes another sweep.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc

from faceaudit.compute import current, working_at
from faceaudit.compute.compiled import compiled, inlined
from faceaudit.compute.devices import check_name
from faceaudit.errors import refuse
from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import Progress, quietly
from faceaudit.search import (
    VACANT,
    Floats,
    Gallery,
    Integers,
    Stored,
    as_vectors,
    check_comparable,
    sign_of,
)
from faceaudit.search.shards import ShardedSearch
from faceaudit.search.sweep import sweep

ENTRIES_PER_SAMPLED = 32
SMALLEST_SAMPLE = 64
CHANCE_OF_HIGH_GUESS = 1e-6

UNSETTLED = -1  # In place of a count that a shortlist is too short to give.


@dataclass(frozen=True, eq=False)
class Shortlist:
    """One row a probe: its best gallery ``entries`` and their ``scores``, best first.

    Ties go to the lower entry. Entries of one owner are listed separately.
    """

    scores: Floats
    entries: Integers
    probes: Stored
    gallery: Gallery
    metric: EmbeddingMetric

    def count_passing(self, cutoffs: ArrayLike, *, beyond_list: bool = True) -> Integers:
        """The number of candidates whose score equals or beats each cutoff; 0 for a NaN cutoff.

        ``cutoffs`` has one row a probe. A mate's rank among this gallery is 1 plus the count at
        its score; selectivity is the mean count at a threshold. Counts that the list does not
        settle take one more pass over the gallery, or are -1 without ``beyond_list``.
        """
        sign = sign_of(self.metric)
        cutoffs = np.multiply(sign, cutoffs, dtype=np.float64, order="C")
        if cutoffs.ndim != 2 or len(cutoffs) != len(self.scores):
            raise refuse(
                f"The shape of the cutoffs is {cutoffs.shape}, for {len(self.scores)} probes.",
                "Give one row of cutoffs per probe.",
            )
        counts, last_probe = np.zeros(cutoffs.shape, np.int64), np.full(self.gallery.size, -1)
        candidates = self.gallery.candidates
        _count_in_list(self.scores, self.entries, candidates, last_probe, cutoffs, sign, counts)
        if beyond_list and (unsettled := counts == UNSETTLED).any():
            cutoffs[~unsettled] = np.nan
            if sharded := ShardedSearch.of(self.gallery, self.metric):
                swept = sharded.counts(_count, self.probes, cutoffs)
            else:
                swept = _count(self.probes, self.gallery, self.metric, cutoffs)
            np.copyto(counts, swept, where=unsettled)
        return counts


def shortlist(
    probes: ArrayLike,
    gallery: Gallery,
    metric: EmbeddingMetric,
    k: int = 200,
    progress: Progress = quietly,
) -> Shortlist:
    """Find each probe's best ``k`` entries, or all of them where the gallery has fewer.

    ``progress`` is told the number of pairs compared, on the calling thread.
    """
    probes = as_vectors(probes, "probes")
    check_comparable(probes, gallery.vectors, metric)
    if not isinstance(k, Integral) or k < 1:
        raise refuse(f"k is {k!r}.", "Ask for a whole number of entries, at least 1.")
    if sharded := ShardedSearch.of(gallery, metric):
        scores, entries = sharded.best(_find_best, probes, min(k, len(gallery.rows)), progress)
    else:
        scores, entries = _find_best(probes, gallery, metric, k, progress)
    scores *= sign_of(metric)
    return Shortlist(scores, entries, probes, gallery, metric)


def top_k(
    probes: ArrayLike,
    gallery: ArrayLike,
    k: int,
    metric: EmbeddingMetric = "cosine",
    *,
    device: Literal["cpu", "cuda"] = "cpu",
) -> tuple[Floats, Integers]:
    """Find the ``k`` rows of ``gallery`` that are closest to each row of ``probes``, exactly.

    Scores and order are those of float64 arithmetic on the values given, and identical rows
    always tie.

    Parameters
    ----------
    probes, gallery : array_like
        One embedding a row. The gallery may be a memory map larger than memory.
    k : int
        How many to find for each probe.
    metric : {"cosine", "l2", "dot"}, default "cosine"
        ``l2`` is the plain, unsquared distance, for which lower is closer.
    device : {"cpu", "cuda"}, default "cpu"
        ``cuda`` searches on an NVIDIA GPU, and needs the extra ``cuda``. The answer is the same.

    Returns
    -------
    scores, indices : ndarray
        One row a probe and ``min(k, len(gallery))`` columns: best first, ties by lower index.

    Raises
    ------
    InputError
        For shapes that do not fit, NaN or infinite values, and, under ``cosine``, a row of zeros.
        Also for a device that cannot be used.

    Examples
    --------
    >>> import faceaudit
    >>> scores, indices = faceaudit.top_k([[0, 0]], [[6, 8], [3, 4], [0, 1]], 2, metric="l2")
    >>> scores.tolist(), indices.tolist()
    ([[1.0, 5.0]], [[2, 1]])
    """
    check_name(device)
    with working_at(current()._replace(device=device)):
        found = shortlist(probes, Gallery(gallery), metric, k)
    return found.scores, found.entries


def _find_best(
    probes: Stored,
    gallery: Gallery,
    metric: EmbeddingMetric,
    k: int,
    progress: Progress = quietly,
) -> tuple[Floats, Integers]:
    """Each probe's best k as closeness and entries, by a sweep in this process."""
    k = min(k, len(gallery.rows))
    best = Best(_guess_floors(probes, gallery, metric, k), k)
    sweep(probes, np.arange(len(probes)), gallery, metric, best, progress)
    # A probe that found k entries at or above its guess has missed nothing. The others go again.
    sweep(probes, best.restart_unfilled(), gallery, metric, best)
    return best.in_order()


def _guess_floors(probes: Stored, gallery: Gallery, metric: EmbeddingMetric, k: int) -> Floats:
    """For each probe, a closeness that k entries very probably reach.

    Starting from it spares scoring the many entries that would be among the best only for a while.
    It is the r-th best of a random sample, which is too high only if the sample holds r of the best
    k - 1 entries: a chance that the binomial tail bounds, however the gallery is ordered.
    """
    size = len(gallery.rows) // ENTRIES_PER_SAMPLED
    chance_of_more = bdtrc(np.arange(k), k - 1, 1 / ENTRIES_PER_SAMPLED)
    r = 1 + int(np.count_nonzero(chance_of_more > CHANCE_OF_HIGH_GUESS))
    if size < max(SMALLEST_SAMPLE, r):
        return np.full(len(probes), -np.inf)
    rows = np.sort(np.random.default_rng(0).choice(gallery.rows, size, replace=False))
    closeness, _ = _find_best(probes, Gallery(gallery.vectors, rows), metric, r)
    return closeness[:, -1]


class Best:
    """Collects from a sweep each probe's k closest entries, ties going to the lower entry.

    Each probe has a heap with the worst entry at its root. Entries below a probe's first floor are
    not kept, which may leave places vacant.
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
    """Put each new entry into its probe's heap, if it beats the worst that is there."""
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
    """Heapsort each probe's row in place, best first."""
    for probe in range(len(values)):
        for last in range(values.shape[1] - 1, 0, -1):
            value, entry = values[probe, last], entries[probe, last]
            values[probe, last], entries[probe, last] = values[probe, 0], entries[probe, 0]
            _sink(values, entries, probe, last, 0, value, entry)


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
    """Count the listed candidates whose ``sign * score`` reaches each cutoff, by binary search.

    The count is ``UNSETTLED`` where an unlisted candidate might reach the cutoff too.
    """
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


def _count(probes: Stored, gallery: Gallery, metric: EmbeddingMetric, cutoffs: Floats) -> Integers:
    """Count the candidates that reach each cutoff, by a sweep in this process."""
    tally = Tally(gallery, cutoffs)
    sweep(probes, np.flatnonzero(~np.isnan(cutoffs).all(axis=1)), gallery, metric, tally)
    return tally.counts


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
    """Add each pair to the counts whose cutoffs it reaches, once for each candidate."""
    for pair in range(len(probes)):
        probe, candidate = probes[pair], candidates[pair]
        for column in range(cutoffs.shape[1]):
            passes = closeness[pair] >= cutoffs[probe, column]
            if passes and last_counted[probe, column] != candidate:
                last_counted[probe, column] = candidate
                counts[probe, column] += 1
