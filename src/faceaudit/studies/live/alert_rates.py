"""From hits, misses and false alerts to rates, and the tables that only a live result saves.

A volunteer's pass is missed unless an alert names them. False alerts are set against the count of
the crowd, whose members are strangers: nobody is followed from one pass to the next.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import polars as pl

from faceaudit.core.counting import ESTIMATES, Cell, NoEstimate
from faceaudit.core.erasure import Recount
from faceaudit.core.groups import ALL, NOT_GIVEN
from faceaudit.core.metrics import FPIR, FTA, FTE, TPIR, Measure, Metric, Unit, Words, accepted
from faceaudit.core.record import MAIN, Part, Record
from faceaudit.core.tables import SavedTable, Workings
from faceaudit.core.transactions import Kind, Transactions
from faceaudit.notes import count
from faceaudit.stats import Estimate, crowd_rate
from faceaudit.stats.estimates import share_of_known
from faceaudit.studies.live.options import FALSE_SHARE

CROWD: dict[str, pl.DataType] = {"crowd_passes": pl.Int64(), "merged_at": pl.Float64()}
"""A row that is not mated is either a count of the crowd or a false alert.

A false alert is one of its own while its score passes the threshold and ``merged_at`` does not:
from there on, weaker alerts join it to a stronger one.
"""


OUTCOME = "alert_outcome"
"""In a deployment without volunteers: ``mated``, ``false`` or ``unknown`` for each alert.

No row is ``mated`` there, since nobody was known to be passing.
"""


def _with_outcome(outcome: str, transactions: Transactions, at: Measure) -> pl.Expr:
    """Whether a row is an alert at this threshold, with this outcome."""
    return accepted(transactions, at) & pl.col(OUTCOME).eq_missing(outcome)


class Crowd(Unit):
    """A stranger's pass. The alerts and the crowd may each lack a group where the other has one."""

    has_people = False
    of_alerts = True

    def trials(self, transactions: Transactions, at: Measure) -> pl.Expr:
        return pl.col("crowd_passes")

    def unresolved(self, transactions: Transactions, at: Measure) -> pl.Expr | None:
        return _with_outcome("unknown", transactions, at) if transactions.kind is ALERTS else None

    def together(self, cells: list[Cell]) -> Iterator[Cell]:
        """An alert with no group, or a label such as "Unknown", may be any group's."""
        ungrouped = [cell for cell in cells if cell.group == NOT_GIVEN or cell.set_aside]
        unlabelled = sum(map(self._at_stake, ungrouped))
        only_unlabelled = 0 < unlabelled == sum(int(cell.events.sum()) for cell in cells)
        for cell in cells:
            own = self._at_stake(cell) if cell.set_aside else 0
            lacking = self._lacking(cell, only_unlabelled)
            yield replace(
                cell,
                status=NoEstimate("not estimated: {}", lacking) if lacking else cell.status,
                unlabelled=unlabelled - own,
                unresolved=sum(one.unresolved for one in {cell, *ungrouped}),
            )

    def _at_stake(self, ungrouped: Cell) -> int:
        """How many alerts with no group could change a group's rate."""
        return int(ungrouped.events.sum())

    def _lacking(self, cell: Cell, only_unlabelled: bool) -> str | None:
        if not (crowd := cell.trials.sum()):
            return "no count of this crowd"
        if cell.events.sum() > crowd:
            return "more false alerts than crowd"
        return "review gave no groups" if cell.group == NOT_GIVEN or only_unlabelled else None

    def estimate(self, cell: Cell) -> Estimate:
        alerts, crowd = int(cell.events.sum()), int(cell.trials.sum())
        return crowd_rate(alerts, crowd, cell.unlabelled, cell.unresolved)

    def counts(self, cell: Cell) -> dict[str, Any]:
        """False alerts are given even where there is no rate, unless the group is too small."""
        crowd = int(cell.trials.sum()) or None
        alerts = None if cell.is_withheld else int(cell.events.sum())
        return {"trials": crowd, "subjects": crowd, "events": alerts}


class Alert(Crowd):
    """An alert whose outcome is known."""

    def trials(self, transactions: Transactions, at: Measure) -> pl.Expr:
        return accepted(transactions, at) & (pl.col(OUTCOME) != "unknown")

    def _at_stake(self, ungrouped: Cell) -> int:
        return int(ungrouped.trials.sum())

    def _lacking(self, cell: Cell, only_unlabelled: bool) -> str | None:
        if not cell.trials.sum():
            return "no alert with an outcome"
        return "no group" if cell.group == NOT_GIVEN else None

    def estimate(self, cell: Cell) -> Estimate:
        false, known = int(cell.events.sum()), int(cell.trials.sum())
        return share_of_known(false, known, cell.unlabelled + cell.unresolved)

    def counts(self, cell: Cell) -> dict[str, Any]:
        return {"trials": int(cell.trials.sum())}


_TPIR = replace(
    TPIR,
    definition="True positive identification rate (the NPL study's true recognition rate): passes "
    "with an alert in their zone and window that names the volunteer, over all passes.",
    events=accepted,
    error=Words(
        "Misses",
        "missed",
        "passes",
        trial="pass",
        does="miss",
        among="passes by someone on its watchlist",
        question="How often does it miss someone on the watchlist?",
        did="missed the volunteer",
        never="missed nobody",
    ),
)
_FTA = replace(
    FTA,
    definition="Failure to acquire: passes with no alert for the volunteer at any score, in a run "
    "with only the volunteers on the watchlist.",
)
_FPIR = replace(
    FPIR,
    definition="False positive identification rate: false alerts over crowd passes.",
    events=accepted,
    unit=Crowd(),
    error=Words(
        "False alerts",
        "wrongly flagged",
        "crowd passes",
        trial="crowd pass",
        does="wrongly flag",
        among="passers-by who were not on its watchlist",
        question="How often was a passer-by wrongly flagged?",
        did="raised a false alert",
        never="raised no false alert",
    ),
)
_FALSE = partial(_with_outcome, "false")
_FALSE_SHARE = Metric(
    FALSE_SHARE,
    "The share of alerts that were false, among those with an outcome.",
    mated=False,
    events=_FALSE,
    unit=Alert(),
    needs=OUTCOME,
    by_threshold=True,
)


class Passes(Kind):
    """A trial with volunteers. A mated row is one volunteer's pass."""

    columns = CROWD
    has_every_score = False
    lapses_at = "merged_at"
    glossary = {
        "Pass": "One walk of a volunteer through a zone: one chance to be recognised.",
        "False alert": "An alert that is not for a volunteer during their own pass. Those for one "
        "candidate in one zone count once while each closely follows the last.",
        "Perceived group": "What a reviewer or a survey took a crowd member to be. Volunteers "
        "define their own.",
    }


class Alerts(Passes):
    """A deployment without volunteers, where misses cannot be measured. A row is an alert."""

    columns = CROWD | {OUTCOME: pl.Categorical()}
    glossary = {
        "Crowd pass": "One face in view. Someone who passes twice is counted twice.",
        "False alert": "An alert for someone who was found not to be the person sought.",
        "Perceived group": "What an officer or a survey took a person to be.",
    }

    def summary(self, table: pl.DataFrame) -> str:
        alerts, crowd = count(table[OUTCOME].count(), "alert"), table["crowd_passes"].sum()
        return f"{alerts} and {crowd:,} crowd passes" if crowd else alerts


PASSES = Passes("passes", [_TPIR, _FTA, _FPIR, FTE])
ALERTS = Alerts("alerts", [_TPIR, replace(_FPIR, events=_FALSE), _FALSE_SHARE])


# The tables

_UNSTATED_UNCERTAINTY = 0.1
"""How far a count of the crowd is taken to be off, where the study does not say."""
_RANGES = pl.Schema(dict.fromkeys(["threshold", "crowd_uncertainty", "low", "high"], pl.Float64()))
_KEY = ("metric", "rank", "threshold", "condition", "factor", "group")
_DAILY = pl.Schema(
    {name: ESTIMATES[name] for name in _KEY}
    | dict.fromkeys(["share_of_alerts", "share_of_crowd", "value", "low", "high"], pl.Float64())
    | dict.fromkeys(["miscounted_low", "miscounted_high"], pl.Float64())
)
_OUTCOMES = pl.Schema(
    {"threshold": pl.Float64(), **dict.fromkeys(["mated", "false", "unknown"], pl.Int64())}
)


def _miscounted(work: Workings) -> tuple[float, pl.Expr, pl.Expr]:
    """How far off the count of the crowd may be, and the ends of a rate's range if it is."""
    stated = work.record.settings["crowd_uncertainty"]
    off = _UNSTATED_UNCERTAINTY if stated is None else stated
    return off, pl.col("low") / (1 + off), (pl.col("high") / (1 - off)).clip(upper_bound=1)


def _crowd_ranges(work: Workings) -> pl.DataFrame:
    """Everyone's range of false alerts, widened for a crowd that may have been miscounted."""
    off, low, high = _miscounted(work)
    rates = work.table("estimates").filter(metric="fpir", condition=MAIN, factor=ALL)
    return rates.drop_nulls("value").select(
        "threshold", crowd_uncertainty=pl.lit(off, pl.Float64), low=low, high=high
    )


def _daily_alerts(work: Workings) -> pl.DataFrame:
    """Each group's false alerts in a day whose passers-by are mixed as the crowd was."""
    every = pl.concat([work.table("estimates"), work.table("thresholds")])
    rates = every.filter(metric="fpir", condition=MAIN)
    rates = rates.unique(_KEY, keep="first", maintain_order=True)

    def overall(column: str) -> pl.Expr:
        return pl.col(column).filter(pl.col("factor") == ALL).first().over("threshold")

    share = pl.when(overall("value").is_not_null()).then(pl.col("trials") / overall("trials"))
    passing = work.record.settings["daily_footfall"] * share
    _, low, high = _miscounted(work)
    return rates.with_columns(
        pl.col("value", "low", "high") * passing,
        share_of_alerts=(pl.col("events") / overall("events")).fill_nan(None),
        share_of_crowd=share,
        miscounted_low=low * passing,
        miscounted_high=high * passing,
    ).select(_DAILY.names())


def _outcomes(work: Workings) -> pl.DataFrame:
    """A deployment's alerts by outcome, at each threshold from lenient to strict."""
    alerts = work.conditions[MAIN]
    if alerts.kind is not ALERTS:
        return _OUTCOMES.to_frame()
    swept = {*work.table("thresholds")["threshold"].drop_nulls(), *alerts.thresholds}
    thresholds: list[float | None] = [] if alerts.thresholds else [None]
    rows = []
    for at in [*thresholds, *sorted(swept, reverse=alerts.lower_is_closer)]:
        raised = alerts.table.filter(alerts.accepts(at))[OUTCOME]
        rows.append([at, *((raised == outcome).sum() for outcome in _OUTCOMES.names()[1:])])
    return pl.DataFrame(rows, _OUTCOMES, orient="row")


TABLES = (
    SavedTable("crowd_ranges", "False alerts if the crowd was miscounted.", _RANGES, _crowd_ranges),
    SavedTable("daily_alerts", "False alerts a day, and whom they fall on.", _DAILY, _daily_alerts),
    SavedTable("outcomes", "The alerts by outcome, at each threshold.", _OUTCOMES, _outcomes),
)


# What only a live ``result.json`` holds


class Deployment(Part):
    """What a live audit read, and what review made of it."""

    cameras: int
    zones: int
    alerts: int
    """Rows in the main log, before any threshold or merging."""
    logged_from: float
    """The most lenient threshold that the logs can speak for."""
    crowd: Literal["counted", "tracks"] | None
    tracks: dict[str, int] = {}
    """Each camera's, where faceaudit watched the video."""
    lost: int = 0
    """Passes that the footage does not show."""
    flagged: dict[str, int] = {}
    corrections: dict[str, int] = {}
    conditions: list[str] = []
    """The factors that are of the occasion, such as light or zone, and not of a person."""


def counts_in(logs: Mapping[str, pl.DataFrame]) -> dict[str, Any]:
    """The fields of ``Deployment`` that count the rows of a result's ``logs``."""

    def tally(log: str, column: str) -> dict[str, int]:
        return dict(sorted(Counter(logs[log][column].drop_nulls() if log in logs else ()).items()))

    return {
        "alerts": len(logs.get("alerts", ())),
        "lost": len(logs.get("lost", ())),
        "flagged": tally("review", "flag"),
        "corrections": tally("corrections", "outcome"),
    }


class LiveRecord(Record):
    deployment: Deployment

    def recounted(self, recount: Recount) -> dict[str, Any]:
        def renewed(name: str, what: str) -> Any:
            words, recorded = f"the count of {what}", getattr(self.deployment, name)
            return recount.renewed(words, recorded, lambda result: counts_in(result.logs)[name])

        recount.stale += ["the count of tracks"] if self.deployment.tracks else []
        counts = {
            "alerts": renewed("alerts", "logged alerts"),
            "lost": renewed("lost", "lost passes"),
            "flagged": renewed("flagged", "flagged alerts"),
            "corrections": renewed("corrections", "corrections"),
        }
        return {"deployment": self.deployment.model_copy(update=counts)}
