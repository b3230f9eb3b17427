"""Counts per person, and confidence limits that allow for one person's attempts being alike.

Limits are asked for by ``alpha``, one minus the confidence level, because a level cannot tell 1 -
1e-20 from 1 and p-values that small are found from these limits.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainccinv, betaincinv, gammainccinv, gammaincinv, ndtri

from faceaudit.errors import refuse

ALPHA = 0.05

VERY_UNEQUAL = 1.5
"""Attempts are very unequal if the average one's owner made this many times the average number."""

_FEW_PEOPLE, _LUMPY = 20, 3

Floats = NDArray[np.float64]

# How many people's worth of weight the cautious assumption has against what was observed.
PRIOR_PEOPLE = 2


@dataclass(frozen=True, eq=False)
class Counts:
    """Person i had ``events[i]`` events in ``trials[i]`` trials, which may be none.

    With ``copies``, each place stands for that many people who are alike.
    """

    events: Floats
    trials: Floats
    copies: Floats | None = None
    whole_people: bool = True
    """Whether someone unseen could have an event in every trial. Nobody matches everyone."""

    def total(self, per_person: Floats) -> float:
        return float(np.add.reduce(per_person) if self.copies is None else self.copies @ per_person)

    @cached_property
    def all_events(self) -> float:
        return self.total(self.events)

    @cached_property
    def all_trials(self) -> float:
        return self.total(self.trials)

    @cached_property
    def attempts(self) -> float:
        """How many trials the average trial's owner has."""
        return cluster_size(self.trials)

    @cached_property
    def people(self) -> float:
        return self.total(np.sign(self.trials))

    @cached_property
    def mean(self) -> float:
        """Events per trial."""
        return self.all_events / self.all_trials

    @cached_property
    def highest_mean(self) -> float:
        """The most events per trial that any one person had."""
        return float((self.events / np.maximum(self.trials, 1)).max())

    @cached_property
    def residuals(self) -> Floats:
        """Each person's events, less those expected from their number of trials."""
        return self.events - self.mean * self.trials

    @cached_property
    def variance(self) -> float:
        """The variance of the total of events, between people. One person sets no bound on it."""
        people = self.people
        return people / (people - 1) * self.total(self.residuals**2) if people > 1 else np.inf

    def effective_people(self, outcomes: Floats) -> float:
        """How many people ``outcomes`` really rest on: (sum c)^2 / sum c^2 (Kish 1965)."""
        total = self.total(outcomes)
        return total / cluster_size(outcomes) if total else 0.0


def cluster_size(per_person: Floats) -> float:
    """The size of the cluster that the average item is in: sum c^2 / sum c."""
    return float(per_person @ per_person / per_person.sum())


def read_counts(events: ArrayLike, trials: ArrayLike, events_name: str = "events") -> Counts:
    """Check a caller's counts and copy them, so that a later change cannot reach an estimate."""
    counts = Counts(_whole_numbers(events, events_name), _whole_numbers(trials, "trials"))
    if len(counts.events) != len(counts.trials):
        raise refuse(
            f"{events_name} has {len(counts.events)} counts but trials has {len(counts.trials)}.",
            "Give one of each per subject, in the same order.",
        )
    if not counts.trials.any():
        raise refuse("There are no trials.", "Give at least one subject with a trial.")
    return counts


def read_numbers(given: ArrayLike, name: str, fix: str) -> Floats:
    """A copy of a caller's flat list of numbers."""
    try:
        values = np.asarray(given).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise refuse(f"{name} is not a list of numbers.", fix) from error
    if values.ndim != 1:
        raise refuse(f"{name} has {values.ndim} dimensions, not 1.", fix)
    return values


def _whole_numbers(given: ArrayLike, name: str) -> Floats:
    fix = "Give a flat list with one whole number, 0 or more, per subject."
    values = read_numbers(given, name, fix)
    if isinstance(given, np.ndarray) and given.dtype.kind == "i" and given.min(initial=0) == 0:
        return values
    whole = np.isfinite(values) & (values >= 0) & (values == np.floor(values))
    if not whole.all():
        first = whole.argmin()
        raise refuse(f"{name}[{first}] is {values[first]:g}, which is not a count.", fix)
    return values


def z_of(alpha: float) -> float:
    """The normal deviate that leaves ``alpha`` in the two tails together."""
    return abs(float(ndtri(alpha / 2)))


class Limits(Protocol):
    """What a comparison needs of an estimate's interval."""

    @property
    def effect(self) -> float:
        """The design effect that the limits allow for."""

    @property
    def evidence(self) -> float:
        """How many people that effect rests on."""

    def low(self, alpha: float) -> float: ...

    def high(self, alpha: float) -> float: ...


class Clustering(NamedTuple):
    """How far one person's outcomes were seen to go together."""

    observed: float
    """The design effect: the variance between people, over that of independent attempts."""
    attempts: float
    """How many attempts the average attempt's owner made."""
    evidence: float
    """How many people the rarer outcome rests on."""
    most: float
    fewest: float
    """The most events that any one person had above, and below, the number expected of them."""

    @classmethod
    def of(cls, counts: Counts, observed: float, worst: float, evidence: float) -> Self:
        """With ``observed`` kept within [1, worst]. With no evidence it is the worst."""
        effect = min(max(observed, 1.0), worst) if evidence else worst
        most, fewest = float(counts.residuals.max()), -float(counts.residuals.min())
        return cls(effect, counts.attempts, evidence, most, fewest)

    def shrunk(self, prior: float) -> float:
        """The design effect, shrunk toward ``prior`` on the log scale.

        A few people's events usually look less clustered than they are, so the observed effect is
        trusted only as far as the people that it rests on outnumber ``PRIOR_PEOPLE``.
        """
        trust = self.evidence / (self.evidence + PRIOR_PEOPLE)
        return float(prior * (self.observed / prior) ** trust)


class BetaInterval(NamedTuple):
    """Clopper-Pearson limits for a proportion, at the effective sample size.

    That size is the number of trials over the design effect (Korn and Graubard 1998, Survey
    Methodology 24:193). For the upper limit, ``unsure`` of the ``others`` are taken to be events.

    Where trials have weights, ``weighting`` is what those multiply the variance by, and each limit
    allows for one more trial of the ``heaviest`` weight (Fay and Feuer 1997).
    """

    events: float
    others: float
    clustering: Clustering
    effect: float
    unsure: float = 0.0
    weighting: float = 1.0
    heaviest: float = 1.0

    @classmethod
    def fit(cls, counts: Counts) -> Self:
        """Very unequal attempts get at least the effect of an ANOVA."""
        events, trials, share = counts.all_events, counts.all_trials, counts.mean
        rarer = counts.events if share <= 0.5 else counts.trials - counts.events
        observed, evidence = 1.0, counts.effective_people(rarer)
        if evidence:
            observed = counts.variance / (trials * share * (1 - share))
            if counts.attempts > VERY_UNEQUAL * trials / counts.people:
                observed = max(observed, 1 + (counts.attempts - 1) * _intraclass(counts))
        clustering = Clustering.of(counts, observed, counts.attempts, evidence)
        return cls(events, trials - events, clustering, clustering.shrunk(counts.attempts))

    @classmethod
    def independent(cls, events: float, trials: float) -> Self:
        """Plain Clopper-Pearson limits."""
        others = trials - events
        return cls(events, others, Clustering(1, 1, min(events, others), 1, 1), 1)

    @property
    def evidence(self) -> float:
        return self.clustering.evidence

    @property
    def independent_variance(self) -> float:
        """The proportion's variance if every trial were another person's."""
        return self.weighting * self.events * self.others / (self.events + self.others) ** 3

    def at(self, effect: float) -> "BetaInterval":
        return BetaInterval(*self[:3], effect, *self[4:])

    def effect_like(self, effect: float, attempts: float) -> float:
        """The effect here of the correlation that gives ``effect`` with so many ``attempts``."""
        correlation = (effect - 1) / (attempts - 1) if attempts > 1 else 1.0
        return 1 + (self.clustering.attempts - 1) * correlation

    def low(self, alpha: float) -> float:
        if not self.events:
            return 0.0
        others, scale = self._with_one_more(self.others)
        return float(betaincinv(self.events / scale, others / scale, alpha / 2))

    def high(self, alpha: float) -> float:
        if not (others := self.others - self.unsure):
            return 1.0
        events, scale = self._with_one_more(self.events + self.unsure)
        return float(betainccinv(events / scale, others / scale, alpha / 2))

    def _with_one_more(self, count: float) -> tuple[float, float]:
        """A count with one more cluster in it, and its variance over itself."""
        step = self.effect * self.heaviest
        return count + step, (count * self.effect * self.weighting + step * step) / (count + step)


@dataclass(frozen=True)
class GammaInterval:
    """Limits for a mean count, from gamma distributions with its mean and variance.

    The upper one allows for one more person, who adds ``step`` to the events (after Fay and Feuer
    1997, Statistics in Medicine 16:791).
    """

    events: float
    trials: float
    clustering: Clustering
    effect: float
    step: float

    @classmethod
    def fit(cls, counts: Counts) -> Self:
        events, evidence = counts.all_events, counts.effective_people(counts.events)
        # At worst, all of one person's events come together, as one event of that weight.
        worst = cluster_size(counts.events) if events else counts.attempts
        seen = Clustering.of(counts, counts.variance / (events or 1), worst, evidence)
        # A sample seldom holds the end of a heavy tail, so the unseen person is taken to be twice
        # as far above the mean as anyone seen, and to have at least one event in every trial.
        effect = seen.shrunk(worst)
        step = max(2 * seen.most, effect, counts.attempts)
        return cls(events, counts.all_trials, seen, effect, step)

    @property
    def evidence(self) -> float:
        return self.clustering.evidence

    @property
    def independent_variance(self) -> float:
        """The mean's variance if every event came alone."""
        return self.events / self.trials**2

    @property
    def has_heavy_tail(self) -> bool:
        """Whether a few people bring the events in lumps, so that a larger lump may be unseen."""
        return 0 < self.evidence < _FEW_PEOPLE and self.clustering.observed > _LUMPY

    def at(self, effect: float) -> "GammaInterval":
        return GammaInterval(self.events, self.trials, self.clustering, effect, effect)

    def effect_like(self, effect: float, attempts: float) -> float:
        """The most that ``effect``, with so many ``attempts`` a person, could come to here."""
        return effect * max(1.0, self.clustering.attempts / attempts)

    def low(self, alpha: float) -> float:
        if not self.events:
            return 0.0
        return self.effect * float(gammaincinv(self.events / self.effect, alpha / 2)) / self.trials

    def high(self, alpha: float) -> float:
        events = self.events + self.step
        scale = (self.effect * self.events + self.step**2) / events
        return scale * float(gammainccinv(events / scale, alpha / 2)) / self.trials


def _intraclass(counts: Counts) -> float:
    """The correlation of one person's attempts, by analysis of variance.

    It hears every person, where the design effect hears mainly those with the most attempts
    (Fleiss and Cuzick 1979, Applied Psychological Measurement 3:537).
    """
    people, trials, each = counts.people, counts.all_trials, counts.trials.clip(1)
    between = counts.total(counts.residuals**2 / each) / (people - 1)
    within = counts.total(counts.events * (each - counts.events) / each) / (trials - people)
    typical = (trials - counts.attempts) / (people - 1)
    return (between - within) / (between + (typical - 1) * within)
