"""Matches set against chance: whether scans can be recognised, and whether a test could tell."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import polars as pl

from faceaudit.core.groups import ALL
from faceaudit.core.record import DEFACED, DEFACED_EVERY_VIEW, EVERY_VIEW, MAIN, Scans
from faceaudit.stats.intervals import ALPHA

CLEARLY = 2
"""The positive control's interval must start above this many times chance."""

FEWEST_PEOPLE = 5
"""With fewer, even matching everyone passes neither that control nor the permutation test."""

MOST_LOST = 0.1
"""With a larger share of people untested, few matches are no evidence of safety."""


@dataclass(frozen=True)
class Matches:
    """The estimate of ``tpir`` at one rank, and what guessing would give in the same pools."""

    events: int
    trials: int
    value: float
    low: float
    high: float
    chance: float
    untested: int

    @property
    def beats_chance(self) -> bool:
        return self.low > self.chance

    @property
    def clearly_beats_chance(self) -> bool:
        return self.low > CLEARLY * self.chance


def matches(
    estimates: pl.DataFrame, attempts: pl.DataFrame, condition: str, rank: int = 1
) -> Matches | None:
    """None where the pools do not reach ``rank``. ``attempts`` are those of every condition."""
    row = estimates.filter(metric="tpir", condition=condition, factor=ALL, rank=rank)
    if row.is_empty():
        return None
    counts = attempts.filter(condition=condition).select(
        chance=(rank / pl.col("gallery_size")).clip(upper_bound=1).mean(),
        untested=(~pl.col("acquired")).sum(),
    )
    return Matches(*row.select("events", "trials", "value", "low", "high").row(0), *counts.row(0))


@dataclass(frozen=True)
class MeanRank:
    """The mean rank, what guessing would give, and the one-sided p of ranks so near the top."""

    mean: float
    chance: float
    p: float

    @property
    def beats_chance(self) -> bool:
        return self.p < ALPHA / 2  # As strict as one end of a 95% interval.


def mean_rank(attempts: pl.DataFrame, condition: str) -> MeanRank | None:
    """Ranks as a whole: a scan that is always second is never a match, and still gives much away.

    Guessing makes each rank uniform, and their sum near normal. Someone untested comes last.
    """
    pool = pl.col("gallery_size").cast(pl.Float64)
    own = attempts.filter(condition=condition)
    total, expected, variance = own.select(
        total=pl.col("rank").fill_null(pool).sum(),
        expected=((pool + 1) / 2).sum(),
        variance=((pool**2 - 1) / 12).sum(),
    ).row(0)
    if not variance:
        return None
    p = NormalDist(expected, variance**0.5).cdf(total + 0.5)
    return MeanRank(total / own.height, expected / own.height, p)


def deciding(scans: Scans) -> tuple[str, str]:
    """The conditions that the verdict rests on: the originals', and the defaced scans'."""
    return (EVERY_VIEW, DEFACED_EVERY_VIEW) if scans.every_view else (MAIN, DEFACED)


def judged(scans: Scans, estimates: pl.DataFrame, attempts: pl.DataFrame) -> Scans:
    control, defaced = (matches(estimates, attempts, name) for name in deciding(scans))
    if test := scans.every_view:
        shown = test.p is not None and test.p <= ALPHA
    else:
        shown = any(one and one.beats_chance for one in (defaced, mean_rank(attempts, DEFACED)))
    verdict: Literal["uninformative", "recognisable", "not_shown"]
    if shown:
        verdict = "recognisable"
    elif not (control and control.clearly_beats_chance):
        verdict = "uninformative"
    elif defaced is None:
        verdict = "recognisable"
    else:
        verdict = "uninformative" if defaced.untested > MOST_LOST * defaced.trials else "not_shown"
    return scans.model_copy(update={"verdict": verdict})
