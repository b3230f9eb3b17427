"""Checking a corpus's files, or a result's files, tables and inputs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from faceaudit.core.erasure import alike
from faceaudit.core.folder import FIGURES, RECORD, SUMS
from faceaudit.core.provenance import installed_versions
from faceaudit.core.record import METHODS, Record
from faceaudit.core.result import Result, load_result, recomputed
from faceaudit.core.tables import workings_of
from faceaudit.errors import InputError, Problem, Problems, names_arguments, refuse
from faceaudit.files import StrPath, as_path, as_paths
from faceaudit.inputs.tables import to_csv
from faceaudit.text import count, listing
from faceaudit.tools.corpus import is_corpus
from faceaudit.tools.custody.checks import (
    FAILURES,
    FileCheck,
    check_corpus,
    check_dossier,
    check_recorded_inputs,
    check_result_files,
    folded,
)
from faceaudit.tools.dossier.folder import is_dossier

_ROUNDING = 1e-9
"""Another processor or release of a library may differ in a number's last digits."""
_MOST_NAMED = 12


@dataclass(frozen=True)
class Verification:
    """One check for each file, table and input, with its ``state``, ``name`` and ``detail``."""

    checks: list[FileCheck]

    @property
    def failures(self) -> list[FileCheck]:
        """What is changed or missing."""
        return [check for check in self.checks if check.state in FAILURES]

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def summary(self) -> str:
        """The tally, and by name whatever was not checked."""
        states = Counter[str](check.state for check in self.checks)
        tallied = ["same", "changed", *["missing"] * ("missing" in states), "unchecked"]
        line = ", ".join(f"{states[state]:,} {state}" for state in tallied) + "."
        names = [check.name for check in self.checks if check.state in ("missing", "unchecked")]
        if more := names[_MOST_NAMED:]:
            names[_MOST_NAMED:] = [f"{len(more):,} more"]
        return f"{line} Not checked: {listing(names)}." if names else line


@names_arguments
def verify(folder: StrPath, *, inputs: StrPath | Iterable[StrPath] = ()) -> Verification:
    """Check a saved result's files, tables and inputs, or a corpus's files.

    Each file is held against its saved checksum, the tables are worked out again from the
    transactions, and each input is hashed. Nothing is searched again.

    Parameters
    ----------
    folder : str or path-like
        A result, a corpus or a dossier, whose inputs are its results.
    inputs : str, path-like or a list of them, optional
        Folders under which the inputs lie, at any depth. With these, an input that is not found
        is a failure. Without them, inputs are sought near the result and in the working directory.

    Returns
    -------
    Verification
        ``passed`` is False if anything is changed or missing, and ``failures`` lists those.
        ``checks`` has a ``state``, ``name`` and ``detail`` for everything, and ``summary`` is their
        tally. An input that was given in memory, or that cannot be judged, is ``unchecked``.

    Raises
    ------
    InputError
        If ``folder`` holds no result, corpus or dossier.

    Examples
    --------
    >>> from pathlib import Path
    >>> import faceaudit
    >>> rows = ["subject,mated,rank,score", "ann,yes,1,0.9", "bob,yes,3,0.4"]
    >>> _ = Path("searches.csv").write_text("\\n".join(rows))
    >>> _ = faceaudit.audit_equity(transactions="searches.csv", output="result", no_report=True)
    >>> faceaudit.verify("result").passed
    True
    >>> _ = Path("searches.csv").write_text("\\n".join(rows[:2]))
    >>> [(check.state, Path(check.name).name) for check in faceaudit.verify("result").failures]
    [('changed', 'searches.csv')]
    """
    return Verification(_checks(as_path(folder, "folder"), as_paths(inputs)))


def _checks(folder: Path, inputs: Sequence[Path]) -> list[FileCheck]:
    Problems(
        Problem("This is not a folder.", "Check --inputs.", path)
        for path in inputs
        if not path.is_dir()
    ).raise_any()
    folder = folder.parent if folder.name == RECORD else folder
    if is_corpus(folder):
        if inputs:
            raise refuse("A corpus has no inputs to check.", "Drop --inputs.", folder)
        return check_corpus(folder)
    if is_dossier(folder):
        return check_dossier(folder, inputs)
    return check_result(folder, inputs)


def check_result(folder: Path, inputs: Sequence[Path] | None) -> list[FileCheck]:
    """With None for ``inputs``, only what is in the folder is checked."""
    try:
        result = load_result(folder)
    except InputError as error:
        file = error.problems[0].file
        files = check_result_files(folder, promised=True) if (folder / SUMS).is_file() else []
        # A record that is as it was saved is of a newer format.
        in_record = file is None or file in (folder, folder / RECORD)
        if in_record and (not files or FileCheck("same", RECORD) in files):
            raise
        name = (
            RECORD if file is None or in_record else Path(str(file)).relative_to(folder).as_posix()
        )
        return [FileCheck("changed", name, "missing or unreadable, so the check stopped here")]
    versions = list(_versions(result.record))
    files = check_result_files(folder, promised=result.record.checksums)
    merged = _merged(files, _tables(result, folder), other_versions=bool(versions))
    notes = [*_erasures(result.record), *versions]
    read = [] if inputs is None else check_recorded_inputs(result.record, folder, inputs)
    return [*folded(merged, FIGURES), *read, *notes]


def _merged(
    files: list[FileCheck], tables: Iterable[FileCheck], *, other_versions: bool
) -> list[FileCheck]:
    """One check a file, from its checksum and from working it out again."""
    found = {check.name: check for check in files}
    intact = all(check.state == "same" for check in files)
    for table in tables:
        if table.state == "changed" and intact and other_versions:
            why = (
                "as it was saved, but under other versions "
                f"{table.detail or 'it comes out otherwise'}"
            )
            found[table.name] = FileCheck("unchecked", table.name, why)
        elif table.state == "changed" or found.get(table.name, table).state not in FAILURES:
            found[table.name] = table
    return list(found.values())


def _tables(result: Result, folder: Path) -> Iterator[FileCheck]:
    """Each table against what the transactions give today."""
    record = result.record
    try:
        again = recomputed(result)
    except (pl.exceptions.PolarsError, LookupError, ValueError):
        yield FileCheck("changed", "transactions.parquet", f"it does not fit {RECORD}")
        return
    for name, content in again.record.other_files(again).items():
        same = (folder / name).is_file() and (folder / name).read_bytes() == content
        yield FileCheck("same" if same else "changed", name)
    if record.analysis.methods < METHODS:
        yield from _counts(result)
        return
    for name, table in again.tables.items():
        if (file := folder / f"{name}.csv").name not in record.files:
            continue
        if file.read_bytes() == to_csv(table):
            yield FileCheck("same", file.name)
        elif difference := _difference(result.tables[name], table):
            yield FileCheck("changed", file.name, difference)
        else:
            yield FileCheck("same", file.name, "in its values, though not byte for byte")
    for name, fresh in again.record:
        if name not in ("remarks", "files") and not alike(getattr(record, name), fresh):
            yield FileCheck("changed", RECORD, f"its {name} are not what the transactions give")


def _counts(result: Result) -> Iterator[FileCheck]:
    """Of a result of earlier methods, only the counts can be worked out again."""
    key = ["metric", "condition", "factor", "group", "rank", "threshold"]
    saved = result.estimates.select(*key, "events", "trials")
    # Not those of `recomputed`, which may leave a small group unnamed.
    again = workings_of(result.record, result.conditions).table("estimates")
    fresh = saved.select(key).join(again, key, "left", nulls_equal=True, maintain_order="left")
    if difference := _difference(saved, fresh.select(saved.columns)):
        yield FileCheck("changed", "estimates.csv", difference)
    else:
        yield FileCheck("same", "estimates.csv", "in its counts")
    why = "its counts were worked out again, but its ranges and verdicts are of earlier methods"
    yield FileCheck("note", "the result", why)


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


def _erasures(record: Record) -> Iterator[FileCheck]:
    if record.superseded:
        people = count(len(record.superseded), "person was", "people were")
        why = f"{people} erased after the audit, so running it again will give other figures"
        yield FileCheck("note", "transactions.parquet", why)


def _versions(record: Record) -> Iterator[FileCheck]:
    for name, now in installed_versions().items():
        if (then := record.versions.get(name, now)) != now:
            yield FileCheck("note", name, f"the audit ran with {then}, and this check with {now}")
