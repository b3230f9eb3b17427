"""From alerts to hits, misses and false alerts, for every threshold at once.

An alert that names a volunteer during their pass is a hit. Any other is false, and its repeats
count once. ``AlertCounter`` gives the rows that ``alert_rates`` makes into rates.

Alerts have ``zone``, ``candidate``, ``time`` in microseconds, and ``_closeness``: the score, signed
so that higher is closer.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.grouping import Grouping
from faceaudit.core.groups import factors_of
from faceaudit.core.record import MAIN, Condition
from faceaudit.core.sources.fillers import condition_of
from faceaudit.core.transactions import MATE_ENROLLED, SCHEMA, in_layout
from faceaudit.errors import Problems, refuse
from faceaudit.inputs.tables import ROW, Table
from faceaudit.inputs.values import SECOND
from faceaudit.studies.live.alert_rates import ALERTS, CROWD
from faceaudit.studies.live.logs import Runs, Trial, with_factors
from faceaudit.studies.live.options import (
    FILLERS_ONLY,
    UNCORRECTED,
    WITH_COHORT,
    WITH_LOST,
    LiveOptions,
    Run,
)
from faceaudit.studies.live.site import TIME, WINDOW, crowd_by_conditions, with_conditions

KEY = ("zone", "candidate")
ALERT_KEY = ("camera", "_logged", "candidate")
"""The columns by which a correction names its alert."""
CLOSENESS = pl.col("_closeness")
OWN = pl.col("_own")
"""Whether an alert lies in a pass of the volunteer whom it names."""


@dataclass(frozen=True, eq=False)
class AlertCounter:
    """Turns a trial's logs into attempts: a row for each pass, false alert and count of the crowd.

    ``logs`` are already assigned to the passes. Factors still hold values, not groups.
    """

    trial: Trial
    runs: Runs
    logs: dict[Run, pl.DataFrame]
    crowd: pl.DataFrame
    gap: int
    from_fillers: bool
    _false: dict[Run, pl.DataFrame] = field(default_factory=dict)

    def after_review(self) -> Self:
        logs = {run: _corrected(log) for run, log in self.logs.items()}
        return replace(self, logs=logs, _false={})

    def attempts(self, watchlist: str = MAIN, *, passes: bool = True) -> pl.DataFrame:
        run = self.false_run(watchlist)
        false = with_conditions(self.false(run), TIME, self.trial.conditions)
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

    def passes(self, watchlist: str = MAIN, *, with_lost: bool = False) -> pl.DataFrame:
        """Each pass, with the best score of its own alerts. A pass with none is a miss."""
        # The user's columns must not pass for the result's own.
        walked = self.trial.passes.drop(
            {*SCHEMA, *CROWD, MATE_ENROLLED} - {"subject"}, strict=False
        )
        alone = self.logs.get((MAIN, "cohort_alerts"))
        acquired = None if alone is None else _best_in_passes(alone, walked).is_not_null()
        enrolled = ~pl.col("subject").is_in(self.runs.unenrolled or [])
        reason = pl.when(enrolled).then(pl.lit("no alert")).otherwise(pl.lit("no reference"))
        lost = pl.col("_lost")
        counted = walked.with_columns(
            _best_in_passes(self.logs[watchlist, "alerts"], walked),
            probe=pl.format("row {}", ROW),
            mated=True,
            _lost=pl.lit(self.runs.lost, pl.String),
            acquired=pl.lit(acquired, pl.Boolean),
            gallery_size=pl.lit(self.runs.sizes.get((watchlist, "alerts")), pl.Int64),
        ).with_columns(reason=pl.when(~pl.col("acquired")).then(lost.fill_null(reason)))
        if self.runs.unenrolled is not None:
            counted = counted.with_columns(enrolled.alias(MATE_ENROLLED))
        return counted if with_lost else counted.filter(lost.is_null())


def alert_counter(options: LiveOptions, trial: Trial, runs: Runs) -> AlertCounter:
    """Each log's alerts, assigned to the passes and marked with what review said of them."""
    factors = [f for f in factors_of([*options.by, *trial.environment]) if f != "zone"]
    gap, operating = options.merge_gap, runs.sign * runs.thresholds[0]
    logs = {}
    for run, log in runs.logs.items():
        alerts = with_factors(log, factors, "time", "score", *ALERT_KEY)
        alerts = assign(alerts.with_columns(_closeness=runs.sign * pl.col("score")), trial.passes)
        logs[run] = _annotate(alerts, trial.corrections, factors, gap, operating)
    if trial.corrections:
        _check_corrections(trial.corrections, list(logs.values()))

    crowd = trial.crowd.frame if trial.crowd else runs.crowd
    if crowd is None or crowd.is_empty():
        crowd = pl.DataFrame({"people": [0]})
    else:
        crowd = with_factors(crowd, factors, "start", "end", "people")
        crowd = crowd_by_conditions(crowd, trial.conditions).drop("start", "end")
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
        found[WITH_LOST] = "With the passes that lack footage", counter.passes(with_lost=True)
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


# Which alerts are hits, and which are false


def assign(alerts: pl.DataFrame, passes: pl.DataFrame) -> pl.DataFrame:
    """Alerts in order of time, each set against the passes of the volunteer that it names.

    ``_own`` says whether it lies in one. ``_nearest`` is the nearest moment that does, if any.
    """
    windows = passes.select("zone", "start", "end", candidate="subject").sort("start")
    earlier = windows.select(*KEY, "start", _until=pl.col("end").cum_max().over(KEY))
    later = windows.select(*KEY, _from="start")
    time, until, start = TIME, pl.col("_until"), pl.col("_from")
    is_before = until.is_null() | (start - time < time - until)
    nearest = pl.when(is_before).then(start).otherwise(pl.min_horizontal(time, until))
    join = partial(pl.DataFrame.join_asof, left_on="time", by=KEY, check_sortedness=False)
    found = join(alerts.sort("time", maintain_order=True), earlier, right_on="start")
    found = join(found, later, right_on="_from", strategy="forward")
    found = found.with_columns(_nearest=nearest, _own=(nearest == time).fill_null(False))
    return found.drop("start", "_until", "_from")


def near_pass(options: LiveOptions) -> pl.Expr:
    """Whether an alert names a volunteer within ``drift_seconds`` of a pass of theirs."""
    drift = round(options.drift_seconds * SECOND)
    return ((pl.col("_nearest") - TIME).abs() <= drift).fill_null(False)


def places_in(alerts: pl.DataFrame, windows: pl.DataFrame, *by: str) -> tuple[pl.Series, pl.Series]:
    """Each window's slice of the alerts that share its ``by``, once sorted by those and by time."""
    times = alerts.select(*by, "time").sort(pl.all()).to_struct()
    start, end = (windows.select(*by, time=edge).to_struct() for edge in ("start", "end"))
    return times.search_sorted(start, "left"), times.search_sorted(end, "right")


def _best_in_passes(alerts: pl.DataFrame, passes: pl.DataFrame) -> pl.Series:
    """For each pass, the best score of the alerts in its zone and window that name its subject."""
    own = alerts.filter(OWN).sort(*KEY, "time")
    scores, closeness = own["score"].to_numpy(), own["_closeness"].to_numpy()
    slices = zip(*places_in(own, passes.select(*WINDOW, candidate="subject"), *KEY), strict=True)
    best = [scores[a + closeness[a:b].argmax()] if a < b else None for a, b in slices]
    return pl.Series("score", best, pl.Float64)


def false_alerts(alerts: pl.DataFrame, gap: int) -> pl.DataFrame:
    """The best alert of each run of false ones, with the score at which the run is ``merged_at``.

    As the threshold eases, a weak alert can bridge two runs. The weaker run then ends as a false
    alert of its own, so the count need not rise with leniency.
    """
    false = alerts.filter(~OWN).sort(*KEY, "time", maintain_order=True)
    steps = false.select(_step(gap).clip(upper_bound=gap + 1).cum_sum()).to_series()
    bridges = _bridges(steps.to_list(), false["_closeness"].to_numpy(), gap)
    ended = false["score"].gather(pl.Series(list(bridges.values()), dtype=pl.Int64))
    peaks = false[pl.Series(list(bridges), dtype=pl.Int64)].with_columns(merged_at=ended)
    return peaks.filter(pl.col("merged_at").ne_missing(pl.col("score"))).sort("time", *KEY)


def _step(gap: int) -> pl.Expr:
    """The time since the alert before; more than ``gap`` at a new zone or candidate."""
    same = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in KEY)
    return pl.when(same).then(TIME.diff()).otherwise(gap + 1)


def _bridges(times: list[int], closeness: NDArray[np.float64], gap: int) -> dict[int, int | None]:
    """Add alerts from the best down. Gives each that starts a run, and the one that ends it."""
    order = np.argsort(-closeness, kind="stable")
    place = np.argsort(order).tolist()
    before, after = ([-1] * len(times) for _ in range(2))
    for nearest, sweep in ((before, range(len(times))), (after, range(len(times))[::-1])):
        stronger: list[int] = []
        for at in sweep:
            while stronger and place[stronger[-1]] > place[at]:
                stronger.pop()
            if stronger and abs(times[at] - times[stronger[-1]]) <= gap:
                nearest[at] = stronger[-1]
            stronger.append(at)

    leader = list(range(len(times)))

    def peak_of(at: int) -> int:
        while leader[at] != at:
            leader[at] = leader[leader[at]]
            at = leader[at]
        return at

    bridges: dict[int, int | None] = {}
    for at in order.tolist():
        left, right = before[at], after[at]
        leader[at] = max(left, right) if left != right else at
        if left == right:  # Neither is within reach.
            bridges[at] = None
        elif min(left, right) >= 0 and (one := peak_of(left)) != (other := peak_of(right)):
            best, weaker = sorted((one, other), key=place.__getitem__)
            leader[weaker], bridges[weaker] = best, at
    return bridges


# What review said of them


def _annotate(
    alerts: pl.DataFrame, corrections: Table | None, factors: list[str], gap: int, operating: float
) -> pl.DataFrame:
    """Alerts with the groups and the ``_outcome`` that review gave them or their run."""
    said = {name: pl.lit(None, pl.String) for name in factors if name not in alerts.columns}
    alerts = alerts.with_columns(**said, _outcome=pl.lit(None, pl.String))
    if corrections:
        given = [name for name in factors if name in corrections.frame.columns]
        changes = corrections.frame.select(*ALERT_KEY, *given, _outcome="outcome")
        alerts = alerts.update(changes.unique(ALERT_KEY, keep="last"), on=ALERT_KEY)
    return spread(alerts, [*factors, "_outcome"], gap, operating)


def spread(alerts: pl.DataFrame, columns: list[str], gap: int, operating: float) -> pl.DataFrame:
    """Give what review said of one alert to those that merge with it.

    They merge at the ``operating`` closeness; weaker alerts follow the run that they are part of.
    """
    columns = [name for name in columns if alerts[name].count()]
    if not columns:
        return alerts
    ordered = alerts.sort(*KEY, "_own", "time", maintain_order=True)
    strong = operating <= CLOSENESS

    def filled(frame: pl.DataFrame) -> pl.DataFrame:
        run = ((_step(gap) > gap) | OWN.ne_missing(OWN.shift())).cum_sum()
        said = pl.col(columns).sort_by(CLOSENESS, descending=True).first(ignore_nulls=True)
        best = frame.with_columns(_run=run).select(said.over("_run"))
        return frame.with_columns(pl.col(name).fill_null(best[name]) for name in columns)

    both = [filled(ordered.filter(strong)), filled(ordered).filter(~strong)]
    return pl.concat(both).sort("time", maintain_order=True)


def _corrected(alerts: pl.DataFrame) -> pl.DataFrame:
    """A ``hit`` moves into the nearest pass, a ``mated`` alert goes, and ``false`` is false."""
    outcome = pl.col("_outcome")
    return alerts.filter(outcome.ne_missing("mated")).with_columns(
        time=pl.when(outcome == "hit").then("_nearest").otherwise("time"),
        _own=pl.coalesce(outcome == "hit", OWN),
    )


def _check_corrections(corrections: Table, logs: list[pl.DataFrame]) -> None:
    alerts = pl.concat(log.select(*ALERT_KEY, "_nearest", _found=True) for log in logs)
    frame = corrections.frame.join(alerts.unique(ALERT_KEY), on=ALERT_KEY, how="left").sort(ROW)
    table, outcome = corrections.with_frame(frame), pl.col("outcome")
    problems = Problems()
    problems += table.problems(
        pl.col("_found").is_null(),
        "No alert has this time, camera and candidate.",
        "Copy all three from review.csv, or from the log, with any fraction of a second.",
    )
    problems += table.problems(
        pl.col("_found") & (outcome == "hit") & pl.col("_nearest").is_null(),
        "{candidate!r} has no pass in this camera's zone for it to hit.".format_map,
        "Add the pass, or write mated if the person was truly the candidate.",
    )
    problems += table.problems(
        outcome != outcome.first(ignore_nulls=True).over(ALERT_KEY),
        "An earlier row gives this alert another outcome.",
        "Keep one.",
    )
    problems.raise_any()
