"""A live trial's transactions: one row a pass, one a false alert, and the crowd as counts."""

from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from faceaudit.core.grouping import Grouping
from faceaudit.core.groups import factors_of
from faceaudit.core.record import MAIN, Condition
from faceaudit.core.sources.galleries import condition_of
from faceaudit.core.transactions import MATE_ENROLLED, SCHEMA, in_layout
from faceaudit.errors import refuse
from faceaudit.inputs.tables import ROW, without_missing
from faceaudit.studies.live import review
from faceaudit.studies.live.clock import SECOND
from faceaudit.studies.live.counting import assign, best_in_passes, false_alerts
from faceaudit.studies.live.metrics import ALERTS, CROWD
from faceaudit.studies.live.options import (
    FILLERS_ONLY,
    UNCORRECTED,
    WITH_COHORT,
    WITH_LOST,
    LiveOptions,
)
from faceaudit.studies.live.review import corrected
from faceaudit.studies.live.trial import MIDDLE, AlertLogs, Run, Trial, split_crowd, with_conditions


@dataclass(frozen=True, eq=False)
class AlertCounter:
    """``logs`` are assigned to the passes. Factors still hold values, not groups."""

    trial: Trial
    runs: AlertLogs
    logs: dict[Run, pl.DataFrame]
    crowd: pl.DataFrame
    gap: int
    from_fillers: bool
    with_lost: bool = False
    _false: dict[Run, pl.DataFrame] = field(default_factory=dict)

    def after_review(self) -> Self:
        logs = {run: corrected(log) for run, log in self.logs.items()}
        return replace(self, logs=logs, _false={})

    def attempts(self, watchlist: str = MAIN, *, passes: bool = True) -> pl.DataFrame:
        run = self.false_run(watchlist)
        false = with_conditions(self.false(run), pl.col("time"), self.trial.conditions)
        crowd = self.crowd.rename({"people": "crowd_passes"})
        strangers = pl.concat([false.with_columns(crowd_passes=0), crowd], how="diagonal_relaxed")
        size = pl.lit(self.runs.sizes.get(run), pl.Int64)
        parts = [strangers.with_columns(mated=False, acquired=True, gallery_size=size)]
        if passes and (watchlist, "alerts") in self.logs:
            parts.insert(0, self.passes(watchlist))
        return pl.concat(parts, how="diagonal_relaxed")

    def false_run(self, watchlist: str = MAIN) -> Run:
        """The run whose false alerts count: the one asked for, if this watchlist has it."""
        kinds = ("filler_alerts", "alerts") if self.from_fillers else ("alerts", "filler_alerts")
        return next((watchlist, kind) for kind in kinds if (watchlist, kind) in self.logs)

    def false(self, run: Run) -> pl.DataFrame:
        if run not in self._false:
            self._false[run] = false_alerts(self.logs[run], self.gap)
        return self._false[run]

    def passes(self, watchlist: str = MAIN) -> pl.DataFrame:
        # The user's columns must not pass for the result's own.
        walked = self.trial.passes.drop(
            {*SCHEMA, *CROWD, MATE_ENROLLED} - {"subject"}, strict=False
        )
        alone = self.logs.get((MAIN, "cohort_alerts"))
        acquired = None if alone is None else best_in_passes(alone, walked).is_not_null()
        enrolled = ~pl.col("subject").is_in(self.runs.unenrolled or [])
        reason = pl.when(enrolled).then(pl.lit("no alert")).otherwise(pl.lit("no reference"))
        lost = pl.col("_lost")
        counted = walked.with_columns(
            best_in_passes(self.logs[watchlist, "alerts"], walked),
            probe=pl.format("row {}", ROW),
            mated=True,
            _lost=pl.lit(self.runs.lost, pl.String),
            acquired=pl.lit(acquired, pl.Boolean),
            gallery_size=pl.lit(self.runs.sizes.get((watchlist, "alerts")), pl.Int64),
        ).with_columns(reason=pl.when(~pl.col("acquired")).then(lost.fill_null(reason)))
        if self.runs.unenrolled is not None:
            counted = counted.with_columns(enrolled.alias(MATE_ENROLLED))
        return counted if self.with_lost else counted.filter(lost.is_null())


def alert_counter(options: LiveOptions, trial: Trial, runs: AlertLogs) -> AlertCounter:
    """Each log's alerts, assigned to the passes and marked with what review said of them."""
    factors = [f for f in factors_of([*options.by, *trial.environment]) if f != "zone"]

    def cleaned(frame: pl.DataFrame, *kept: str) -> pl.DataFrame:
        given = [without_missing(pl.col(name)) for name in factors if name in frame.columns]
        return frame.select("zone", *kept, *given)

    gap, operating = round(options.merge_seconds * SECOND), runs.sign * runs.thresholds[0]
    logs = {}
    for run, log in runs.logs.items():
        alerts = cleaned(log, "time", "score", *review.ALERT_KEY)
        alerts = assign(alerts.with_columns(_closeness=runs.sign * pl.col("score")), trial.passes)
        logs[run] = review.annotate(alerts, trial.corrections, factors, gap, operating)
    if trial.corrections:
        review.check_corrections(trial.corrections, list(logs.values()))

    crowd = trial.crowd.frame if trial.crowd else runs.crowd
    if crowd is None or crowd.is_empty():
        crowd = pl.DataFrame({"people": [0]})
    else:
        crowd = split_crowd(cleaned(crowd, "start", "end", "people"), trial.conditions)
        crowd = with_conditions(crowd, MIDDLE, trial.conditions).drop("start", "end")
        crowd = crowd.group_by(pl.exclude("people"), maintain_order=True).sum()
    source = options.false_alerts_from or ("fillers" if options.filler_alerts else "watchlist")
    if source == "fillers" and (MAIN, "filler_alerts") not in logs:
        fix = "Give filler_alerts, or fillers for the video."
        raise refuse("False alerts cannot come from a run with fillers only.", fix, options.study)
    return AlertCounter(trial, runs, logs, crowd, gap, source == "fillers")


def variants_of(
    options: LiveOptions, counter: AlertCounter, as_logged: AlertCounter
) -> dict[str, tuple[Condition, pl.DataFrame]]:
    """The attempts under each condition beside the main one."""
    found: dict[str, tuple[str, pl.DataFrame]] = {}
    corrections, lost = counter.trial.corrections, counter.runs.lost
    if corrections and corrections.frame["outcome"].count():
        found[UNCORRECTED] = "Without review's corrections", as_logged.attempts()
    if (MAIN, "filler_alerts") in counter.logs:
        other = replace(counter, from_fillers=not counter.from_fillers).attempts(passes=False)
        if counter.from_fillers:
            found[WITH_COHORT] = "With the volunteers on the watchlist too", other
        else:
            found[FILLERS_ONLY] = "With only the fillers on the watchlist", other
    if lost is not None and lost.count():
        found[WITH_LOST] = (
            "With the passes that lack footage",
            replace(counter, with_lost=True).passes(),
        )
    return {name: (Condition(description=words), t) for name, (words, t) in found.items()} | {
        name: (condition_of(listed), counter.attempts(name))
        for name, listed in options.watchlists.items()
    }


def grouped(attempts: pl.DataFrame, grouping: Grouping) -> pl.DataFrame:
    """Attempts in the table's layout. A factor that a crowd lacks is left empty."""
    absent = pl.DataFrame(schema={"merged_at": float, "crowd_passes": int})
    table = pl.concat([grouping.apply(attempts), absent], how="diagonal_relaxed")
    lacking = {name: None for name in grouping.factors if name not in table.columns}
    return in_layout(table.with_columns(**lacking), grouping.factors, ALERTS)
