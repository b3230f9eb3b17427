"""Review (NPL, 8.4 and 8.5): the sheet of false alerts to look at, and the folder of their faces.

The filled-in sheet comes back as corrections, which ``alert_counts`` applies. The faces are then
erased.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from faceaudit.core.groups import factors_of
from faceaudit.core.record import MAIN
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.errors import refuse
from faceaudit.files import private_folder, remove_if_empty, write_private
from faceaudit.inputs.tables import to_csv
from faceaudit.memory import Input
from faceaudit.notes import Note, for_operator
from faceaudit.studies.live.alert_counts import ALERT_KEY, CLOSENESS, AlertCounter, near_pass
from faceaudit.studies.live.logs import ALERT
from faceaudit.studies.live.options import LiveOptions
from faceaudit.studies.live.site import WINDOW

NEAR_PASS, LOOKS_MATED = "just outside their pass", "looks mated"

_SHEET = "review.csv"
_MARK = "ERASE-AFTER-REVIEW.txt"
_PICTURES = "false-alert-*.jpg"
_FEWEST_FOR_A_RANGE = 10


def for_review(
    options: LiveOptions, counter: AlertCounter, main: Transactions
) -> tuple[dict[str, pl.DataFrame], list[Note]]:
    """The tables for ``alert-logs``, and notes. The folder of faces is written or erased."""
    trial, runs = counter.trial, counter.runs
    written, false = trial.site.clock.written, _flagged(options, counter, main)
    to_fill = [pl.lit(None, pl.String).alias(name) for name in ("outcome", "reason")]
    perceived = [factor for factor in factors_of(options.by) if factor not in trial.occasion]
    false = false.with_columns(time=written(false["_logged"]))
    logs = {"review": false.select(*ALERT, "flag", *to_fill, *perceived)}
    if not options.alerts:
        for (watchlist, kind), log in runs.logs.items():
            name, rows = kind if watchlist == MAIN else f"{kind}.{watchlist}", log.sort(ALERT)
            logs[name] = rows.with_columns(time=written(rows["_logged"])).select(ALERT)
    if trial.corrections:
        made = trial.corrections.frame.drop_nulls("outcome")
        logs["corrections"] = made.select(*ALERT[:3], "outcome", "reason")
    if runs.lost is not None and runs.lost.count():
        lost = trial.passes.select("subject", *WINDOW, runs.lost).drop_nulls("reason")
        logs["lost"] = lost.with_columns(written(lost["start"]), written(lost["end"]))

    if options.corrections:
        return logs, list(_erase_faces(options.review, options.corrections))
    if not options.review:
        return logs, []
    faces = [runs.pictures[key] for key in false.select(ALERT_KEY).rows()]
    return logs, [_write_faces(options.review, logs["review"], faces)]


def _flagged(options: LiveOptions, counter: AlertCounter, main: Transactions) -> pl.DataFrame:
    """The reported runs' false alerts at the operating threshold, those with a ``flag`` first.

    A score looks mated from the hits' lower quartile on and, where there are enough false alerts
    to show their range, past Tukey's fence for it.
    """
    raised = main.accepts(main.thresholds[0])
    reported = [(MAIN, "alerts"), *map(counter.false_run, [MAIN, *options.watchlists])]
    false = pl.concat(counter.false(run).filter(raised) for run in dict.fromkeys(reported))
    false = false.unique(ALERT_KEY, keep="first", maintain_order=True)
    hits = main.sign * main.table.filter(MATED, raised)["score"].to_numpy()
    least = float(np.quantile(hits, 0.25, method="lower")) if len(hits) else np.inf
    if false.height >= _FEWEST_FOR_A_RANGE:
        low, high = np.quantile(false["_closeness"].to_numpy(), [0.25, 0.75])
        least = max(least, float(high + 1.5 * (high - low)))
    flag = pl.when(near_pass(options)).then(pl.lit(NEAR_PASS))
    false = false.with_columns(flag=flag.when(least <= CLOSENESS).then(pl.lit(LOOKS_MATED)))
    return false.sort(pl.col("flag").is_null(), maintain_order=True)


def check_folder(folder: Path) -> None:
    """Refuse a folder that holds other files, or a review that is under way."""
    ours = (folder / _MARK).exists()
    if folder.exists() and not ours and (not folder.is_dir() or any(folder.iterdir())):
        raise refuse("Faces for review need a folder of their own.", "Change --review.", folder)
    if ours and (folder / _SHEET).exists():
        fix = f"Take it in with --corrections {folder / _SHEET}, or delete the folder."
        raise refuse("A review is under way here, and its sheet would be replaced.", fix, folder)


def _write_faces(folder: Path, sheet: pl.DataFrame, faces: list[bytes]) -> Note:
    private_folder(folder)
    write_private(folder / _MARK, b"Faces of the public. They go when the corrections come in.\n")
    names = [_PICTURES.replace("*", str(number)) for number in range(1, len(faces) + 1)]
    for name, face in zip(names, faces, strict=True):
        write_private(folder / name, face)
    sheet = sheet.with_columns(picture=pl.Series(names, dtype=pl.String))
    write_private(folder / _SHEET, to_csv(sheet))
    what = "The review folder holds {n:face/faces}, until its corrections come in."
    return for_operator("review_folder", what, n=len(faces))


def _erase_faces(review: Path | None, corrections: Input) -> Iterator[Note]:
    """Erase what `_write_faces` wrote in ``review`` or beside the corrections, but for those."""
    if isinstance(corrections, Path):
        folders, kept = [review, corrections.parent], corrections
    else:  # The sheet may be the only file that holds them.
        folders, kept = [review], (review or Path()) / _SHEET
    ours = [folder for folder in folders if folder and (folder / _MARK).exists()]
    for folder in dict.fromkeys(ours):
        for file in [*folder.glob(_PICTURES), folder / _SHEET, folder / _MARK]:
            if file.resolve() != kept.resolve():
                file.unlink(missing_ok=True)
        remove_if_empty(folder)
    if ours:
        yield for_operator("review_erased", "The faces kept for review were erased.")
