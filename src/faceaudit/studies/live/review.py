"""What a reviewer should look at, and what they changed (NPL, 8.4 and 8.5)."""

from pathlib import Path

import numpy as np
import polars as pl

from faceaudit.errors import Problems, refuse
from faceaudit.files import private_folder, remove_if_empty, write_private
from faceaudit.inputs.spreadsheet import to_csv
from faceaudit.inputs.tables import ROW, Table
from faceaudit.studies.live.counting import CLOSENESS, OWN, spread

NEAR_PASS, LOOKS_MATED = "just outside their pass", "looks mated"
SHEET = "review.csv"
ALERT_KEY = ("camera", "_logged", "candidate")

_MARK = "ERASE-AFTER-REVIEW.txt"
_PICTURES = "false-alert-*.jpg"
_FEWEST_FOR_A_RANGE = 10


def flag(false: pl.DataFrame, hits: pl.Series, drift: int) -> pl.DataFrame:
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


def annotate(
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


def corrected(alerts: pl.DataFrame) -> pl.DataFrame:
    """A ``hit`` moves into the nearest pass, a ``mated`` alert goes, and ``false`` is false."""
    outcome = pl.col("_outcome")
    return alerts.filter(outcome.ne_missing("mated")).with_columns(
        time=pl.when(outcome == "hit").then("_nearest").otherwise("time"),
        _own=pl.coalesce(outcome == "hit", OWN),
    )


def check_corrections(corrections: Table, logs: list[pl.DataFrame]) -> None:
    alerts = pl.concat(log.select(*ALERT_KEY, "_nearest", _found=True) for log in logs)
    frame = corrections.frame.join(alerts.unique(ALERT_KEY), on=ALERT_KEY, how="left").sort(ROW)
    table, outcome = Table(corrections.path, frame), pl.col("outcome")
    problems = Problems()
    problems += table.problems(
        pl.col("_found").is_null(),
        "No alert has this time, camera and candidate.",
        f"Copy all three from {SHEET}, or from the log, with any fraction of a second.",
    )
    problems += table.problems(
        pl.col("_found") & (outcome == "hit") & pl.col("_nearest").is_null(),
        lambda row: f"{row['candidate']!r} has no pass in this camera's zone for it to hit.",
        "Add the pass, or write mated if the person was truly the candidate.",
    )
    problems += table.problems(
        outcome != outcome.first(ignore_nulls=True).over(ALERT_KEY),
        "An earlier row gives this alert another outcome.",
        "Keep one.",
    )
    problems.raise_any()


def check_folder(folder: Path) -> None:
    ours = (folder / _MARK).exists()
    if folder.exists() and not ours and (not folder.is_dir() or any(folder.iterdir())):
        raise refuse("Faces for review need a folder of their own.", "Change --review.", folder)
    if ours and (folder / SHEET).exists():
        raise refuse(
            "A review is under way here, and its sheet would be replaced.",
            f"Take it in with --corrections {folder / SHEET}, or delete the folder.",
            folder,
        )


def write_folder(folder: Path, sheet: pl.DataFrame, pictures: list[bytes]) -> None:
    private_folder(folder)
    write_private(folder / _MARK, b"Faces of the public. They go when the corrections come in.\n")
    names = [_PICTURES.replace("*", str(number)) for number in range(1, len(pictures) + 1)]
    for name, picture in zip(names, pictures, strict=True):
        write_private(folder / name, picture)
    write_private(
        folder / SHEET, to_csv(sheet.with_columns(picture=pl.Series(names, dtype=pl.String)))
    )


def erase_folder(folder: Path, corrections: Path) -> bool:
    """Erase what ``write_folder`` wrote, if it did, but for the corrections themselves."""
    if not (folder / _MARK).exists():
        return False
    for file in [*folder.glob(_PICTURES), folder / SHEET, folder / _MARK]:
        if file.resolve() != corrections.resolve():
            file.unlink(missing_ok=True)
    remove_if_empty(folder)
    return True
