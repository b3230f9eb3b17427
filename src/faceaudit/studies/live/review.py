"""Review (NPL, 8.4 and 8.5): the sheet of false alerts to look at, and the folder of their faces.

The filled-in sheet comes back as corrections, which ``alerts`` applies. The faces are then erased.
"""

from pathlib import Path

import numpy as np
import polars as pl

from faceaudit.core.groups import factors_of
from faceaudit.core.record import MAIN
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.errors import refuse
from faceaudit.files import private_folder, remove_if_empty, write_private
from faceaudit.inputs.tables import to_csv
from faceaudit.notes import Note, for_operator
from faceaudit.studies.live.alerts import ALERT_KEY, CLOSENESS, AlertCounter
from faceaudit.studies.live.clock import SECOND
from faceaudit.studies.live.logs import ALERT
from faceaudit.studies.live.options import LiveOptions
from faceaudit.studies.live.trial import log_name

NEAR_PASS, LOOKS_MATED = "just outside their pass", "looks mated"
SHEET = "review.csv"

_MARK = "ERASE-AFTER-REVIEW.txt"
_PICTURES = "false-alert-*.jpg"
_FEWEST_FOR_A_RANGE = 10


def _flag(false: pl.DataFrame, hits: pl.Series, drift: int) -> pl.DataFrame:
    """False alerts with a ``flag``, flagged ones first. ``hits`` is the closeness of each hit.

    A score looks mated from the hits' lower quartile on and, where there are enough false alerts
    to show their range, past Tukey's fence for it.
    """
    least = float(np.quantile(hits.to_numpy(), 0.25, method="lower")) if len(hits) else np.inf
    if false.height >= _FEWEST_FOR_A_RANGE:
        low, high = np.quantile(false["_closeness"].to_numpy(), [0.25, 0.75])
        least = max(least, float(high + 1.5 * (high - low)))
    reason = (
        pl.when((pl.col("_nearest") - pl.col("time")).abs() <= drift)
        .then(pl.lit(NEAR_PASS))
        .when(least <= CLOSENESS)
        .then(pl.lit(LOOKS_MATED))
    )
    return false.with_columns(flag=reason).sort(pl.col("flag").is_null(), maintain_order=True)


def check_folder(folder: Path) -> None:
    """Refuse a folder that holds other files, or a review that is under way."""
    ours = (folder / _MARK).exists()
    if folder.exists() and not ours and (not folder.is_dir() or any(folder.iterdir())):
        raise refuse("Faces for review need a folder of their own.", "Change --review.", folder)
    if ours and (folder / SHEET).exists():
        raise refuse(
            "A review is under way here, and its sheet would be replaced.",
            f"Take it in with --corrections {folder / SHEET}, or delete the folder.",
            folder,
        )


def _write_folder(folder: Path, sheet: pl.DataFrame, pictures: list[bytes]) -> None:
    private_folder(folder)
    write_private(folder / _MARK, b"Faces of the public. They go when the corrections come in.\n")
    names = [_PICTURES.replace("*", str(number)) for number in range(1, len(pictures) + 1)]
    for name, picture in zip(names, pictures, strict=True):
        write_private(folder / name, picture)
    write_private(
        folder / SHEET, to_csv(sheet.with_columns(picture=pl.Series(names, dtype=pl.String)))
    )


def _erase_folder(folder: Path, corrections: Path) -> bool:
    """Erase what ``_write_folder`` wrote, if it did, but for the corrections themselves."""
    if not (folder / _MARK).exists():
        return False
    for file in [*folder.glob(_PICTURES), folder / SHEET, folder / _MARK]:
        if file.resolve() != corrections.resolve():
            file.unlink(missing_ok=True)
    remove_if_empty(folder)
    return True


def flagged(counter: AlertCounter, main: Transactions, options: LiveOptions) -> pl.DataFrame:
    """The false alerts at the operating threshold, in the runs whose rates are reported."""
    runs = counter.runs
    raised = main.accepts(main.thresholds[0])
    reported = [(MAIN, "alerts"), *map(counter.false_run, [MAIN, *options.watchlists])]
    false = pl.concat(counter.false(run).filter(raised) for run in dict.fromkeys(reported))
    hits = main.table.filter(MATED, raised)["score"]
    once = false.unique(ALERT_KEY, keep="first", maintain_order=True)
    return _flag(once, runs.sign * hits, round(options.drift_seconds * SECOND))


def logs_of(
    counter: AlertCounter, false: pl.DataFrame, options: LiveOptions
) -> dict[str, pl.DataFrame]:
    """The tables that are saved beside the result, in ``alert-logs``."""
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
            folders, kept = [options.review], (options.review or Path()) / SHEET
        erased = [_erase_folder(folder, kept) for folder in folders if folder]
        return (
            [for_operator("review_erased", "The faces kept for review were erased.")]
            if any(erased)
            else []
        )
    if not options.review:
        return []
    pictures = [counter.runs.pictures[key] for key in false.select(ALERT_KEY).rows()]
    _write_folder(options.review, _sheet(counter, false, options), pictures)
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
