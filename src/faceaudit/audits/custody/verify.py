"""Checking a saved result: its tables against its transactions, and its inputs' hashes."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from faceaudit.audits.custody.findings import Finding
from faceaudit.audits.custody.input_hashes import check_inputs
from faceaudit.audits.run import installed_versions
from faceaudit.errors import InputError, refuse
from faceaudit.results.folder import RECORD
from faceaudit.results.megaface import megaface_files
from faceaudit.results.record import Record
from faceaudit.results.result import Result, recomputed
from faceaudit.results.saved import load_result
from faceaudit.results.spreadsheet import to_csv

_TABLES = ("estimates", "comparisons", "interactions", "summaries")
_ROUNDING = 1e-9
"""Another processor or release of a library may differ in a number's last digits."""


def verify(folder: Path, inputs: Path | None = None) -> list[Finding]:
    if inputs and not inputs.is_dir():
        raise refuse("This is not a folder.", "Check --inputs.", inputs)
    folder = folder.parent if folder.name == RECORD else folder
    try:
        result = load_result(folder)
    except InputError as error:
        file = error.problems[0].file
        if file is None or file in (folder, folder / RECORD):
            raise
        return [Finding("changed", file.name, "missing or unreadable, so the check stopped here")]
    return [
        *_tables(result, folder),
        *check_inputs(result.record, folder, inputs),
        *_versions(result.record),
    ]


def _tables(result: Result, folder: Path) -> Iterator[Finding]:
    try:
        again = recomputed(result)
    except (pl.exceptions.PolarsError, LookupError, ValueError):
        yield Finding("changed", "transactions.parquet", f"it does not fit {RECORD}")
        return
    for name in _TABLES:
        file, table = folder / f"{name}.csv", getattr(again, name)
        if file.read_bytes() == to_csv(table):
            yield Finding("same", file.name)
        elif difference := _difference(getattr(result, name), table):
            yield Finding("changed", file.name, difference)
        else:
            yield Finding("same", file.name, "in its values, though not byte for byte")
    for name, content in megaface_files(again).items():
        same = (folder / name).is_file() and (folder / name).read_bytes() == content
        yield Finding("same" if same else "changed", name)
    for name in ("unsettled", "projections", "scans"):
        saved, fresh = (_as_table(one.record, name) for one in (result, again))
        if _difference(saved, fresh):
            yield Finding("changed", RECORD, f"its {name} are not what the transactions give")


def _as_table(record: Record, name: str) -> pl.DataFrame:
    if name == "scans":
        return pl.DataFrame({"verdict": [record.scans and record.scans.verdict]})
    return pl.DataFrame([vars(row) for row in getattr(record, name)], infer_schema_length=None)


def _difference(saved: pl.DataFrame, fresh: pl.DataFrame) -> str | None:
    """Where the two first differ by more than rounding, in words."""
    if saved.height != fresh.height:
        return f"it has {saved.height:,} rows, and the transactions give {fresh.height:,}"
    for ours, theirs in zip(saved, fresh, strict=True):
        same = ours.eq_missing(theirs)
        if ours.dtype.is_float():
            same |= ours.is_close(theirs, rel_tol=_ROUNDING, abs_tol=_ROUNDING**2).fill_null(False)
        if not same.all():
            row = (~same).arg_true()[0]
            return (
                f"row {row + 2} has {ours.name} {ours[row]!r}, and the transactions give "
                f"{theirs[row]!r}"
            )
    return None


def _versions(record: Record) -> Iterator[Finding]:
    for name, now in installed_versions().items():
        if (then := record.versions.get(name, now)) != now:
            yield Finding("note", name, f"the audit ran with {then}, and this check with {now}")
