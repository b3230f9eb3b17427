"""The tables that a live audit leaves beside its result, and the folder for review."""

from pathlib import Path

import polars as pl

from faceaudit.core.groups import factors_of
from faceaudit.core.record import MAIN
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.notes import Note, for_operator
from faceaudit.studies.live import review
from faceaudit.studies.live.clock import SECOND
from faceaudit.studies.live.logs import ALERT
from faceaudit.studies.live.options import LiveOptions
from faceaudit.studies.live.transactions import AlertCounter
from faceaudit.studies.live.trial import log_name


def flagged(counter: AlertCounter, main: Transactions, options: LiveOptions) -> pl.DataFrame:
    """The false alerts at the operating threshold, in the runs whose rates are reported."""
    runs = counter.runs
    raised = main.accepts(main.thresholds[0])
    reported = [(MAIN, "alerts"), *map(counter.false_run, [MAIN, *options.watchlists])]
    false = pl.concat(counter.false(run).filter(raised) for run in dict.fromkeys(reported))
    hits = main.table.filter(MATED, raised)["score"]
    once = false.unique(review.ALERT_KEY, keep="first", maintain_order=True)
    return review.flag(once, runs.sign * hits, round(options.drift_seconds * SECOND))


def logs_of(
    counter: AlertCounter, false: pl.DataFrame, options: LiveOptions
) -> dict[str, pl.DataFrame]:
    trial, runs = counter.trial, counter.runs
    written = trial.site.clock.written
    logs = {"review": _sheet(counter, false, options)}
    if not options.alerts:
        for run, log in runs.logs.items():
            log = log.sort("time", "camera", "candidate", "score")
            logs[log_name(run)] = log.with_columns(time=written(log["_logged"])).select(ALERT)
    if trial.corrections:
        made = trial.corrections.frame.drop_nulls("outcome")
        logs["corrections"] = made.select(*ALERT[:3], "outcome", "reason")
    if runs.lost is not None and runs.lost.count():
        lost = trial.passes.select("subject", "zone", "start", "end", runs.lost).drop_nulls(
            "reason"
        )
        logs["lost"] = lost.with_columns(written(lost["start"]), written(lost["end"]))
    return logs


def settle_review(options: LiveOptions, counter: AlertCounter, false: pl.DataFrame) -> list[Note]:
    """Write the folder for review or, once its corrections are in, erase it. Gives notes."""
    if options.corrections:
        if isinstance(kept := options.corrections, Path):
            folders = [options.review, kept.parent]
        else:  # The sheet may be the only file that holds them.
            folders, kept = [options.review], (options.review or Path()) / review.SHEET
        erased = [review.erase_folder(folder, kept) for folder in folders if folder]
        return (
            [for_operator("review_erased", "The faces kept for review were erased.")]
            if any(erased)
            else []
        )
    if not options.review:
        return []
    pictures = [counter.runs.pictures[key] for key in false.select(review.ALERT_KEY).rows()]
    review.write_folder(options.review, _sheet(counter, false, options), pictures)
    return [
        for_operator(
            "review_folder",
            "The review folder holds {n:face/faces}, until its corrections come in.",
            n=len(pictures),
        )
    ]


def _sheet(counter: AlertCounter, false: pl.DataFrame, options: LiveOptions) -> pl.DataFrame:
    """Ready to be filled in, and read back as corrections."""
    perceived = [f for f in factors_of(options.by) if f not in counter.trial.occasion]
    return false.select(
        counter.trial.site.clock.written(false["_logged"]).alias("time"),
        *ALERT[1:],
        "flag",
        pl.lit(None, pl.String).alias("outcome"),
        pl.lit(None, pl.String).alias("reason"),
        *perceived,
    )
