"""The share of searches that would match someone in a gallery of another size.

Each search has its own chance p of matching one more candidate, so the share at size N is
E[1 - (1 - p)^N]. The counts at one size do not fix that, but they bound it by Jensen's inequality,
however p varies. The range runs between the confidence limits of the two bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from faceaudit.stats.intervals import ALPHA, BetaInterval, Counts

Floats = NDArray[np.float64]

MOST_TIMES = 200
"""No gallery is stretched further than this: the simulations stop there."""
PEOPLE_A_TIME = 20
"""Whatever the errors, so many people searched for bear one more multiple of the gallery."""
WIDEST = 10
"""Beyond that, the top of the range may be at most so many times its foot."""


@dataclass(frozen=True, eq=False)
class Searches:
    """Non-mated searches of a gallery of ``size``. Each array has one entry for each search."""

    size: float
    person: NDArray[np.intp]
    """Who was searched for, as a small whole number."""
    matches: Floats
    """How many candidates passed the threshold. Infinite where some did, but were not counted."""
    closeness: Floats
    """The best score, higher being closer. NaN if not known, and -inf if there was no face."""

    def only(self, rows: ArrayLike) -> Self:
        at = np.asarray(rows)
        return type(self)(self.size, self.person[at], self.matches[at], self.closeness[at])

    def _limits(self, events: ArrayLike, trials: ArrayLike | None = None) -> tuple[float, float]:
        """The 95% limits of a share, allowing for one person's searches being alike."""
        hits, tries = np.bincount(self.person, events), np.bincount(self.person, trials)
        tried = tries > 0
        fit = BetaInterval.fit(Counts(hits[tried].astype(float), tries[tried].astype(float)))
        return fit.low(ALPHA), fit.high(ALPHA)

    @cached_property
    def _matched(self) -> tuple[float, float]:
        return self._limits(self.matches > 0)

    def bounds(self, sizes: ArrayLike) -> Floats:
        """Two rows: the foot and the top of the 95% range at each of ``sizes``."""
        times = np.atleast_1d(sizes) / self.size
        least, most = self._matched
        # Searches that are all alike gain the most from a larger gallery, and lose the most.
        low = 1 - (1 - least) ** np.minimum(times, 1) + self._least_gain(np.maximum(times - 1, 0))
        high = 1 - (1 - most) ** np.maximum(times, 1)
        for at in np.flatnonzero(times < 1):
            high[at] = min(most, self._limits(self._kept(times[at]))[1])
        return np.array([np.minimum(low, high), high])

    def _least_gain(self, added: Floats) -> Floats | float:
        """The fewest further searches that ``added`` more such galleries would match.

        Single matches with few doubles show that many searches have a small chance each, and so
        that more will match (after Chao 1984, Scandinavian Journal of Statistics 11:265).
        """
        once, odds = self._single_matches
        if not once:
            return 0.0
        reached: Floats = -np.expm1(-added * self.size * np.log1p(odds))
        return once * reached / (self.size * odds)

    @cached_property
    def _single_matches(self) -> tuple[float, float]:
        """The least share of searches with one match, and the most that their mean odds can be."""
        once, twice = self.matches == 1, self.matches == 2
        if not once.any() or self.size < 2 or np.isinf(self.matches).any():
            return 0, 0
        doubles = self._limits(twice, once | twice)[1]
        if doubles >= 1:
            return 0, 0
        return self._limits(once)[0], 2 * doubles / (1 - doubles) / (self.size - 1)

    def _kept(self, share: float) -> Floats:
        """Each search's chance of keeping a match when only a share of the gallery stays."""
        return 1 - (1 - share) ** self.matches

    def guess(self, size: float) -> float:
        """The share at ``size``, if searches' expected matches follow a gamma distribution."""
        times, matched = size / self.size, float(np.mean(self.matches > 0))
        if matched in (0, 1) and times >= 1:
            return matched
        if np.isinf(self.matches).any():
            # With no counts to fit, that distribution is exponential: the odds grow with the size.
            return times * matched / (1 + (times - 1) * matched)
        if times <= 1:
            return float(self._kept(times).mean())
        none, once, twice = (int((self.matches == count).sum()) for count in range(3))
        # The mean and scale among searches with no match yet.
        mean = once / none
        scale = max(2 * twice / max(once, 1) - mean, 1e-9)
        return float(1 - (1 - matched) * np.exp(-mean / scale * np.log1p((times - 1) * scale)))

    def shared_out(self, share: float, size: float) -> Floats | None:
        """Each search's part in everyone's ``share``, so that any groups' means add up to it.

        A larger gallery acts as a more lenient threshold does: the new matches go to the nearest
        misses. None where too few of those have a score.
        """
        matched = self.matches > 0
        wanted = share * len(matched) - matched.sum()
        if wanted <= 1e-9:
            kept = self._kept(size / self.size) if size < self.size else matched.astype(float)
            return kept * share / kept.mean() if kept.any() else kept
        near = np.sort(self.closeness[~matched & np.isfinite(self.closeness)])[::-1]
        if wanted > len(near):
            return None
        edge = near[int(np.ceil(wanted)) - 1]
        past, tied = ~matched & (self.closeness > edge), ~matched & (self.closeness == edge)
        return np.asarray((matched | past) + tied * (wanted - past.sum()) / tied.sum())


@dataclass(frozen=True, eq=False)
class Extrapolation:
    """Everyone's searches, and the rows of each group under each way of dividing them."""

    everyone: Searches
    divisions: Sequence[Sequence[ArrayLike]] = ()

    @cached_property
    def groups(self) -> list[list[Searches]]:
        return [[self.everyone.only(rows) for rows in groups] for groups in self.divisions]

    def bounds(self, sizes: ArrayLike) -> Floats:
        """Everyone's range, which reaches no further than the weighted mean of any groups' does."""
        low, high = self.everyone.bounds(sizes)
        for groups in self.groups:
            weights = [len(group.person) for group in groups]
            mean = np.average([group.bounds(sizes) for group in groups], axis=0, weights=weights)
            low, high = np.maximum(low, mean[0]), np.minimum(high, mean[1])
        return np.array([np.minimum(low, high), high])

    def at(self, size: float) -> tuple[float, float, float]:
        """Everyone's best guess and 95% range. The guess is 0 where no match was seen."""
        low, high = self.bounds(size)[:, 0].tolist()
        return min(max(self.everyone.guess(size), low), high), low, high

    def by_group(self, size: float) -> list[list[tuple[float, float, float]]]:
        """The same for each group, whose guesses have everyone's as their mean; or else all 0."""
        parts = self.everyone.shared_out(self.at(size)[0], size)

        def of(group: Searches, rows: ArrayLike) -> tuple[float, float, float]:
            low, high = group.bounds(size)[:, 0].tolist()
            guess = 0.0 if parts is None else float(parts[np.asarray(rows)].mean())
            return guess, min(low, guess or low), max(high, guess)

        return [list(map(of, *each)) for each in zip(self.groups, self.divisions, strict=True)]

    def largest_size(self, tested: int) -> int:
        """The largest gallery that the data bear, from one of ``tested`` candidates."""
        people = len(np.unique(self.everyone.person))
        sure, most = max(tested, tested * people // PEOPLE_A_TIME), tested * MOST_TIMES
        if sure >= most:
            return most
        sizes = np.outer(10 ** np.arange(len(str(most))), np.arange(10, 100)).ravel() // 10
        sizes = np.r_[sure, sizes[(sizes > sure) & (sizes < most)], most]
        low, high = self.bounds(sizes)
        too_wide = np.flatnonzero(high > WIDEST * low)
        return int(sizes[max(too_wide[0] - 1, 0)]) if too_wide.size else most
