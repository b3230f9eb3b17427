"""What a metric is: its events, its unit of trial, how it is estimated, and its words.

A new rate is one ``Metric`` among those of a kind of transactions. Counting, comparisons, gates and
the report's tables need no case for it. The field's standard rates come last, with the searches
that equity, inclusion and head scans all count. Other kinds adapt those rates to their rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from faceaudit.core.record import Analysis
from faceaudit.core.study import kind_named
from faceaudit.core.transactions import ACQUIRED, MATE_ENROLLED, MATED, Kind, Transactions
from faceaudit.stats import Estimate, Strata, mean_count, rate, standardised
from faceaudit.stats.estimates import independent_rate

if TYPE_CHECKING:
    from faceaudit.core.counting import Cell

RANKS = (1, 5, 10, 20, 50, 100, 200)


@dataclass(frozen=True)
class Measure:
    """A metric at one rank and threshold. Its fields are the tables' columns of the same names."""

    metric: str
    rank: int | None = None
    threshold: float | None = None


class Unit:
    """What one trial is, and so how trials are counted and estimated.

    This one is an attempt: a row, by a known person who may have made others.
    """

    has_people = True
    """If not, nobody is known, so a group's size is its trials and no two groups are paired."""
    sides = 1
    """For how many people each trial is counted."""
    once_a_person = False
    """Whether a person is one trial, which is an event only if all their rows are."""
    may_recur = False
    """Whether one person may be behind many trials without the rows showing it."""
    of_alerts = False
    """Whether the events are a live system's alerts on strangers. Their rates need no threshold,
    and are neither adjusted nor repeated over the attempts that were acquired."""

    def trials(self, transactions: Transactions, at: Measure) -> pl.Expr:
        """Each row's number of trials."""
        return pl.repeat(1, pl.len())

    def unresolved(self, transactions: Transactions, at: Measure) -> pl.Expr | None:
        """Whether a row may or may not be an event, for a unit whose outcomes can be unknown."""
        return None

    def together(self, cells: list["Cell"]) -> Iterable["Cell"]:
        """One measure's cells for one factor, where what one group lacks bears on the others."""
        return cells

    def estimate(self, cell: "Cell") -> Estimate:
        return (rate if cell.metric.is_share else mean_count)(cell.events, cell.trials)

    def standardised(self, strata: Strata) -> Estimate:
        return standardised(strata)

    def counts(self, cell: "Cell") -> dict[str, Any]:
        """What ``estimates.csv`` gives of a cell, even one that has no estimate."""
        subjects = len(cell.people) if self.has_people else cell.subjects
        return {"trials": int(cell.trials.sum()) // self.sides, "subjects": subjects}


class Person(Unit):
    """A person, however many attempts they made."""

    once_a_person = True


class Independent(Unit):
    """An attempt by nobody known. Its plain range takes it to be independent."""

    has_people = False
    may_recur = True

    def trials(self, transactions: Transactions, at: Measure) -> pl.Expr:
        return pl.col("trials")

    def estimate(self, cell: "Cell") -> Estimate:
        return independent_rate(cell.events, cell.trials)

    def standardised(self, strata: Strata) -> Estimate:
        return standardised(strata, "independent")


ATTEMPT, PERSON, INDEPENDENT = Unit(), Person(), Independent()


@dataclass(frozen=True)
class Words:
    """How a report speaks of an error, as in "Misses", "missed" and "searches"."""

    title: str
    verb: str
    trials: str
    trial: str = "attempt"
    """The singular of ``trials``."""
    does: str = "fail"
    """As in "Does it miss some groups more than others?"."""
    among: str = ""
    """Which trials, as in "searches for someone on its list". By default, ``trials``."""
    question: str = ""
    """The question that its rate answers. This and the next two default to a use of ``verb``."""
    did: str = ""
    """As in "It missed the right person in 12% of searches"."""
    never: str = ""
    """As in "It missed nobody in 300 searches"."""


@dataclass(frozen=True, eq=False)
class Metric:
    """A rate, or a mean count."""

    name: str
    definition: str
    mated: bool
    """Whether its trials are among the mated rows or the non-mated ones."""
    events: Callable[[Transactions, Measure], pl.Expr] | None
    """Each row's number of events. None for a metric that its kind works out in another way."""
    unit: Unit = ATTEMPT
    needs: str | None = None
    """A column that not every source can fill, without which the metric is not known."""
    by_rank: bool = False
    by_threshold: bool = False
    is_share: bool = True
    """False where one trial may count many events, so that the value is a mean and not a rate."""
    margin: Literal["difference", "ratio"] = "difference"
    is_success: bool = False
    """Whether an event is the good outcome, so that the errors are the other trials."""
    complement: str | None = None
    """The name of one minus this rate, by which a requirement may limit it."""
    error: Words | None = None
    """Set for the headline metrics: those of the primary comparisons and the first page."""

    @property
    def rows(self) -> pl.Expr:
        return MATED if self.mated else ~MATED

    @property
    def counts_rejections(self) -> bool:
        """Whether its events are the attempts that a threshold does not accept."""
        return self.by_threshold and self.mated and not self.is_success

    @property
    def has_acquired_only(self) -> bool:
        """Whether it is repeated over the attempts that were acquired."""
        return self.by_threshold and not self.unit.of_alerts

    def counted(self, transactions: Transactions, at: Measure) -> pl.Expr:
        """Each row's number of events."""
        assert self.events is not None
        return self.events(transactions, at)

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
        if not self.by_threshold or (self.unit.of_alerts and not transactions.thresholds):
            yield Measure(self.name)
        elif rank is None or rank in ranks:
            yield from (Measure(self.name, rank, at) for at in transactions.thresholds)


def accepted(transactions: Transactions, at: Measure) -> pl.Expr:
    """The events of a metric that counts the rows that a threshold accepts."""
    return transactions.accepts(at.threshold)


def metrics_of(analysis: Analysis) -> dict[str, Metric]:
    """The metrics that an analysis reports, by name."""
    every = kind_named(analysis.kind).metrics
    return {one.name: one for one in every if one.name in analysis.metrics}


def errors_of(analysis: Analysis) -> Sequence[Metric]:
    """The headline metrics: that of misses, then that of false matches."""
    return [one for one in kind_named(analysis.kind).metrics if one.error]


def headline(analysis: Analysis) -> list[Measure]:
    """The measures of the primary comparisons."""
    return [one.at_operating_point(analysis) for one in errors_of(analysis)]


def ranks_reported(transactions: Transactions, headline_rank: int | None) -> list[int]:
    """The usual ranks and the headline one, as deep as the attempts' outcomes are known."""
    if headline_rank is None:
        return []
    deepest = transactions.max_known_rank
    return sorted(rank for rank in {*RANKS, headline_rank} if deepest is None or rank <= deepest)


def _matched(transactions: Transactions, at: Measure) -> pl.Expr:
    return ACQUIRED & transactions.within_rank(at.rank) & transactions.accepts(at.threshold)


def _candidates_passing(transactions: Transactions, at: Measure) -> pl.Expr:
    return pl.col("passing").list.get(transactions.thresholds.index(at.threshold))


TPIR = Metric(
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
    error=Words(
        "Misses",
        "missed",
        "searches",
        trial="search",
        does="miss",
        among="searches for someone on its list",
        question="How often does it miss someone who is enrolled (on its list)?",
        did="missed the right person",
        never="missed nobody",
    ),
)
FPIR = Metric(
    "fpir",
    "False positive identification rate (the study's false alert rate): non-mated searches in "
    "which any candidate passes the threshold, over all attempted.",
    mated=False,
    events=_matched,
    by_threshold=True,
    margin="ratio",
    error=Words(
        "False matches",
        "falsely matched",
        "searches",
        trial="search",
        does="falsely match",
        among="searches for someone not on its list",
        question="How often does it match someone who is not enrolled?",
        did="matched a wrong person",
        never="made no false match",
    ),
)
SELECTIVITY = Metric(
    "selectivity",
    "The mean number of candidates that pass the threshold in a non-mated search.",
    mated=False,
    events=_candidates_passing,
    needs="passing",
    by_threshold=True,
    is_share=False,
    margin="ratio",
)
FTA = Metric(
    "fta",
    "Failure to acquire: mated searches lost because the probe, or every reference of that person, "
    "gave no usable face.",
    mated=True,
    events=lambda *_: ~ACQUIRED,
    needs="acquired",
)
FTE = Metric(
    "fte",
    "Failure to enrol: people who had no usable reference, over the people who were sought.",
    mated=True,
    events=lambda *_: ~pl.col(MATE_ENROLLED),
    unit=PERSON,
    needs=MATE_ENROLLED,
)
FNMR = Metric(
    "fnmr",
    "False non-match rate: pairs of one person's images that do not pass the threshold, over all "
    "such pairs. A pair with an image that gave no usable face does not pass.",
    mated=True,
    events=lambda transactions, at: ~accepted(transactions, at),
    by_threshold=True,
    complement="tmr",
    error=Words(
        "Misses",
        "missed",
        "pairs",
        trial="pair",
        does="miss",
        among="image pairs of one person",
        question="How often does it fail to match two images of one person?",
        did="missed the match",
        never="missed nothing",
    ),
)
FMR = Metric(
    "fmr",
    "False match rate: pairs of two people's images that pass the threshold, over all such pairs. "
    "A group's is over the pairs with both people in it.",
    mated=False,
    events=accepted,
    by_threshold=True,
    margin="ratio",
    error=Words(
        "False matches",
        "falsely matched",
        "pairs",
        trial="pair",
        does="falsely match",
        among="image pairs of two people",
        question="How often does it take two people for one?",
        did="made a false match",
        never="made no false match",
    ),
)


class Searches(Kind):
    """A row is one probe's search. Its score is the mate's, or else the best candidate's."""

    has_gallery = True
    glossary = {
        "Gallery": "The enrolled people whom a search compares the probe image with. Fillers are "
        "gallery entries who are never searched for.",
        "Mated search": "A search for someone who is in the gallery. That entry is the mate.",
        "Non-mated search": "A search for someone who is not in the gallery, so that any match is "
        "false.",
        "Rank": "The mate's place on the list. A tie counts against the mate, and a person with "
        "several references is one candidate.",
    }


SEARCHES = Searches("searches", [TPIR, FPIR, SELECTIVITY, FTA, FTE])
