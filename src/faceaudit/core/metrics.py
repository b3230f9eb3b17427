"""The metrics: what each counts as an event and as a trial, how it is estimated, and its words.

A new rate is one entry in ``METRICS``. The tally, the comparisons and the report's tables need no
case for it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl
from numpy.typing import ArrayLike

from faceaudit.core.record import COUNTS, PAIRS, PASSES, SEARCHES, UNNAMED_PAIRS, Analysis
from faceaudit.core.record import FALSE_SHARE as FALSE_SHARE
from faceaudit.core.transactions import ACQUIRED, MATE_ENROLLED, MATED, OUTCOME, Transactions
from faceaudit.stats import Estimate, mean_count, rate
from faceaudit.stats.estimates import independent_rate
from faceaudit.stats.pairs import rate_of_sides

RANKS = (1, 5, 10, 20, 50, 100, 200)


@dataclass(frozen=True)
class Measure:
    """A metric at one rank and threshold. Its fields are the tables' columns of the same names."""

    metric: str
    rank: int | None = None
    threshold: float | None = None


@dataclass(frozen=True)
class Words:
    """How a report speaks of an error, as in "Misses", "missed" and "searches"."""

    title: str
    verb: str
    trials: str


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    definition: str
    mated: bool
    """Whether its trials are among the mated rows or the non-mated ones."""
    events: Callable[[Transactions, Measure], pl.Expr]
    """Each row's number of events."""
    unit: Literal["attempt", "person", "crowd", "alert", "pair", "independent"] = "attempt"
    """What a trial is: a row; a person, whose rows must all be events; a stranger's pass; an
    alert with an outcome; a pair of two people; or an attempt by nobody known, which is taken to
    be independent of the rest."""
    needs: str | None = None
    """A column that not every source can fill, without which the metric is not known."""
    by_rank: bool = False
    by_threshold: bool = False
    estimator: Callable[[ArrayLike, ArrayLike], Estimate] = rate
    margin: Literal["difference", "ratio"] = "difference"
    is_success: bool = False
    """Whether an event is the good outcome, so that the errors are the other trials."""
    complement: str | None = None
    """The name of one minus this rate, by which a requirement may limit it."""
    is_tallied: bool = True
    """False for one that is no count at a given threshold, and has a module of its own."""
    error: Words | None = None
    """Set for the headline metrics: those of the primary comparisons and the first page."""

    @property
    def is_share(self) -> bool:
        """Whether its value is a share of the trials, and so may be given in per cent."""
        return self.estimator is not mean_count

    @property
    def has_no_people(self) -> bool:
        return self.of_alerts or self.unit == "independent"

    @property
    def of_alerts(self) -> bool:
        """Whether its events are a live system's false alerts."""
        return self.unit in ("crowd", "alert")

    @property
    def counts_rejections(self) -> bool:
        """Whether its events are the attempts that a threshold does not accept."""
        return self.by_threshold and self.mated and not self.is_success

    @property
    def sides(self) -> int:
        """For how many people each trial is counted."""
        return 2 if self.unit == "pair" else 1

    @property
    def has_acquired_only(self) -> bool:
        """Whether it is repeated over the attempts that were acquired."""
        return self.by_threshold and not self.of_alerts

    @property
    def rows(self) -> pl.Expr:
        return MATED if self.mated else ~MATED

    @property
    def trials(self) -> pl.Expr:
        """Each row's number of trials, if it is among ``rows``."""
        if self.unit == "crowd":
            return pl.col("crowd_passes")
        return pl.col("trials") if self.unit in ("pair", "independent") else self.rows

    def trials_at(self, transactions: Transactions, at: Measure) -> pl.Expr:
        if self.unit == "alert":
            return _alerted(transactions, at) & (pl.col(OUTCOME) != "unknown")
        return self.trials

    def unresolved(self, transactions: Transactions, at: Measure) -> pl.Expr:
        """Whether a row is an alert with no outcome, which may or may not be an event."""
        if self.of_alerts and OUTCOME in transactions.table.columns:
            return _alerted(transactions, at) & (pl.col(OUTCOME) == "unknown")
        return pl.lit(False)

    def is_known(self, transactions: Transactions, column: str | None = None) -> bool:
        """Whether some of its rows are there, with what it ``needs`` or with ``column``."""
        column, table = column or self.needs or "mated", transactions.table
        known = (self.rows & pl.col(column).is_not_null()).any()
        return column in table.columns and table.select(known).item()

    def at_operating_point(self, analysis: Analysis) -> Measure:
        threshold = None if self.name in analysis.no_threshold else analysis.threshold
        return Measure(self.name, analysis.rank if self.by_rank else None, threshold)

    def measures(self, transactions: Transactions, rank: int | None) -> Iterator[Measure]:
        """Each rank with no threshold, then the headline ``rank`` at each threshold."""
        ranks = ranks_reported(transactions, rank) if self.by_rank else []
        yield from (Measure(self.name, each) for each in ranks)
        rank = rank if self.by_rank else None
        if not self.by_threshold or (self.of_alerts and not transactions.thresholds):
            yield Measure(self.name)
        elif rank is None or rank in ranks:
            yield from (Measure(self.name, rank, at) for at in transactions.thresholds)


def _matched(transactions: Transactions, at: Measure) -> pl.Expr:
    return ACQUIRED & transactions.within_rank(at.rank) & transactions.accepts(at.threshold)


def _alerted(transactions: Transactions, at: Measure) -> pl.Expr:
    return transactions.accepts(at.threshold)


def _falsely_alerted(transactions: Transactions, at: Measure) -> pl.Expr:
    if OUTCOME in transactions.table.columns:
        # Beside a deployment, in a comparison, a trial's false alerts have no outcome.
        is_false = (pl.col(OUTCOME) == "false").fill_null(pl.col("score").is_not_null())
        return _alerted(transactions, at) & is_false
    return _alerted(transactions, at)


def _candidates_passing(transactions: Transactions, at: Measure) -> pl.Expr:
    return pl.col("passing").list.get(transactions.thresholds.index(at.threshold))


_TPIR = Metric(
    "tpir",
    "True positive identification rate (the NPL study's true recognition rate): mated searches "
    "whose mate is within the rank and passes the threshold, over all attempted. The rest are "
    "misses.",
    mated=True,
    events=_matched,
    by_rank=True,
    by_threshold=True,
    is_success=True,
    complement="fnir",
    error=Words("Misses", "missed", "searches"),
)
_FPIR = Metric(
    "fpir",
    "False positive identification rate (the study's false alert rate): non-mated searches in "
    "which any candidate passes the threshold, over all attempted.",
    mated=False,
    events=_matched,
    by_threshold=True,
    margin="ratio",
    error=Words("False matches", "falsely matched", "searches"),
)
_SELECTIVITY = Metric(
    "selectivity",
    "The mean number of candidates that pass the threshold in a non-mated search.",
    mated=False,
    events=_candidates_passing,
    needs="passing",
    by_threshold=True,
    estimator=mean_count,
    margin="ratio",
)
_FTA = Metric(
    "fta",
    "Failure to acquire: mated searches lost because the probe, or every reference of that person, "
    "gave no usable face.",
    mated=True,
    events=lambda *_: ~ACQUIRED,
    needs="acquired",
)
_FTE = Metric(
    "fte",
    "Failure to enrol: people who had no usable reference, over the people who were sought.",
    mated=True,
    events=lambda *_: ~pl.col(MATE_ENROLLED),
    unit="person",
    needs=MATE_ENROLLED,
)

_FNMR = Metric(
    "fnmr",
    "False non-match rate: pairs of one person's images that do not pass the threshold, over all "
    "such pairs. A pair with an image that gave no usable face does not pass.",
    mated=True,
    events=lambda transactions, at: ~transactions.accepts(at.threshold),
    by_threshold=True,
    complement="tmr",
    error=Words("Misses", "missed", "pairs"),
)
_FMR = Metric(
    "fmr",
    "False match rate: pairs of two people's images that pass the threshold, over all such pairs. "
    "A group's is over the pairs with both people in it.",
    mated=False,
    events=_alerted,
    unit="pair",
    by_threshold=True,
    estimator=rate_of_sides,
    margin="ratio",
    error=Words("False matches", "falsely matched", "pairs"),
)
_OF_PAIRS = (
    _FNMR,
    _FMR,
    replace(
        _FTA, definition="Failure to acquire: mated pairs in which an image gave no usable face."
    ),
    replace(
        _FTA,
        name="eer",
        definition="Equal error rate: the mean of fnmr and fmr at the score where they meet.",
        is_tallied=False,
    ),
    replace(
        _FTA,
        name="accuracy",
        definition="The share of pairs judged rightly, as LFW defines it: the mean over folds, "
        "each at the threshold that is best on the others.",
        unit="pair",
        estimator=rate_of_sides,
        is_success=True,
        is_tallied=False,
    ),
)

_OF_COUNTS = (
    replace(_TPIR, definition="True positive identification rate: the share of mates found."),
    replace(
        _TPIR,
        name="fnir",
        definition="False negative identification rate: the share of mates missed.",
        is_success=False,
        complement="tpir",
    ),
    _FPIR,
    replace(_FNMR, definition="False non-match rate: the share of mated pairs that do not match."),
    replace(_FMR, definition="False match rate: the share of non-mated pairs that match."),
)

METRICS: dict[str, tuple[Metric, ...]] = {
    SEARCHES: (_TPIR, _FPIR, _SELECTIVITY, _FTA, _FTE),
    PASSES: (
        replace(
            _TPIR,
            definition="True positive identification rate (the NPL study's true recognition rate): "
            "passes with an alert in their zone and window that names the volunteer, over all "
            "passes.",
            events=_alerted,
            error=Words("Misses", "missed", "passes"),
        ),
        replace(
            _FTA,
            definition="Failure to acquire: passes with no alert for the volunteer at any score, "
            "in a run with only the volunteers on the watchlist.",
        ),
        replace(
            _FPIR,
            definition="False positive identification rate: false alerts over crowd passes.",
            events=_falsely_alerted,
            unit="crowd",
            error=Words("False alerts", "wrongly flagged", "crowd passes"),
        ),
        Metric(
            FALSE_SHARE,
            "The share of alerts that were false, among those with an outcome.",
            mated=False,
            events=_falsely_alerted,
            unit="alert",
            needs=OUTCOME,
            by_threshold=True,
        ),
        _FTE,
    ),
    PAIRS: _OF_PAIRS,
    UNNAMED_PAIRS: tuple(
        replace(metric, unit="independent", estimator=independent_rate) for metric in _OF_PAIRS
    ),
    COUNTS: tuple(
        replace(
            metric,
            events=lambda *_: pl.col("events"),
            unit="independent",
            estimator=independent_rate,
            by_rank=False,
        )
        for metric in _OF_COUNTS
    ),
}
"""The metrics of each kind of transactions, in the order of the tables."""


def metrics_of(analysis: Analysis) -> dict[str, Metric]:
    """The metrics that an analysis reports, by name."""
    return {one.name: one for one in METRICS[analysis.kind] if one.name in analysis.metrics}


def headline(analysis: Analysis) -> list[Measure]:
    """The measures of the primary comparisons: that of misses, then that of false matches."""
    return [one.at_operating_point(analysis) for one in METRICS[analysis.kind] if one.error]


def ranks_reported(transactions: Transactions, headline_rank: int | None) -> list[int]:
    if headline_rank is None:
        return []
    deepest = transactions.max_known_rank
    return sorted(rank for rank in {*RANKS, headline_rank} if deepest is None or rank <= deepest)
