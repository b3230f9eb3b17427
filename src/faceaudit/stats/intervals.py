"""Confidence limits that allow for one person's attempts being alike.

Limits are asked for by ``alpha``, one minus the confidence level, because a level cannot tell
1 - 1e-20 from 1 and p-values that small are found from these limits.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from scipy.special import betainccinv, betaincinv, gammainccinv, gammaincinv, ndtri

from faceaudit.stats.counts import PRIOR_PEOPLE, Counts, cluster_size

ALPHA = 0.05

VERY_UNEQUAL = 1.5
"""Attempts are very unequal if the average one's owner made this many times the average number."""

_FEW_PEOPLE, _LUMPY = 20, 3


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
