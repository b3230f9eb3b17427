"""What a person who has looked at a file has decided about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import R_OK, access
from pathlib import Path, PurePosixPath
from typing import Literal

from faceaudit.errors import Problem, Problems
from faceaudit.studies.mri.scans.files import ScanFile, only_scan
from faceaudit.studies.mri.scans.files.kinds import format_of
from faceaudit.studies.mri.scans.files.sidecars import is_sidecar
from faceaudit.text import column_name

Word = Literal["pass", "uncut", "leave_out", "cut_like", "mask"]

_SPELLINGS: dict[Word, str] = {
    "pass": "passed keep accept accepted approve approved allow ok okay include copy share release "
    "safe deface defaced cut",
    "uncut": "copy_uncut no_face no_head no_cut do_not_cut as_is",
    "leave_out": "left_out leave exclude excluded omit drop remove reject rejected fail withhold "
    "skip delete discard do_not_share",
    "cut_like": "like",
    "mask": "masked",
}
_WORDS = {name: word for word, more in _SPELLINGS.items() for name in (word, *more.split())}
_ALIASES = {"file": "path", "filename": "path", "note": "reason", "with": "using"}


@dataclass(frozen=True)
class Decision:
    """``using`` is the scan to cut like, or the mask. A ``fallback`` yields to a scan's own cut."""

    word: Word
    reason: str
    using: ScanFile | None = None
    fallback: bool = False

    def __str__(self) -> str:
        return f"Decided by a person: {self.reason.rstrip('.')}."


@dataclass(frozen=True)
class Decisions:
    """By scan, or by the path of another file. ``unused`` has the rows that name no file."""

    of: dict[ScanFile | Path, Decision]
    unused: list[tuple[str, Decision]]

    def notes(self, *, expect_absent: bool = False) -> Iterator[str]:
        for place, decision in self.unused:
            if not (expect_absent and decision.word == "leave_out"):
                yield f"A decision names no file here, and was not used: {place}."


def may_pass(path: Path, decision: Decision) -> bool:
    """Whether a file that is no scan goes as it is. No decision spares a header its clearing."""
    has_header = is_sidecar(path) or format_of(path) is not None
    is_readable = path.is_file() and access(path, R_OK)
    return decision.word in ("pass", "uncut") and is_readable and not has_header


def read_decisions(
    path: Path | None, root: Path, scans: Sequence[ScanFile], others: Sequence[Path]
) -> Decisions:
    """A row names a file, or a series as the messages do. Only ``leave_out`` takes a folder."""
    found = Decisions({}, [])
    if path is None:
        return found
    from faceaudit.inputs.tables import ROW, read_table  # The workers need no polars.

    columns = ["path", "decision", "reason"]
    table = read_table(path, columns, ["using"], aliases=_ALIASES, may_be_empty=True)
    named: dict[str, list[ScanFile | Path]] = {}
    within: dict[str, set[ScanFile | Path]] = {}
    files: list[tuple[ScanFile | Path, Path]] = [(file, file) for file in others]
    files += [(scan, file) for scan in scans for file in scan.files]
    for item, file in files:
        inner = file.relative_to(root)
        named[inner.as_posix()] = [item]
        for folder in inner.parents[:-1]:
            within.setdefault(folder.as_posix(), set()).add(item)
    named |= {scan.name: [scan] for scan in scans}
    problems = Problems()
    for row in table.frame.iter_rows(named=True):
        decision = _decision(row, path, row[ROW], root, problems)
        if decision is None:
            continue
        items: Sequence[ScanFile | Path] = []
        for name in _spellings(row["path"], root):
            inside = within.get(name, ()) if decision.word == "leave_out" else ()
            items = items or [*inside] or named.get(name, [])
        if not items:
            found.unused.append((f"row {row[ROW]}, {row['path']}", decision))
        earlier = [found.of.setdefault(item, decision) for item in items]
        if any((one.word, one.using) != (decision.word, decision.using) for one in earlier):
            what = f"An earlier row decides otherwise about {row['path']!r}."
            problems.append(Problem(what, "Keep one of the rows.", path, row[ROW]))
    problems.raise_any()
    return found


def _spellings(given: str, root: Path) -> list[str]:
    """As written; then from the working folder; then without the data set's own folder."""
    path = PurePosixPath(given.replace("\\", "/"))
    whole, base = Path(path).parent.resolve() / path.name, root.resolve()
    names = [str(path)]
    if whole.is_relative_to(base):
        names.append(whole.relative_to(base).as_posix())
    if path.parts[:1] == (base.name,):
        names.append("/".join(path.parts[1:]))
    return names


def _decision(
    row: dict[str, str], table: Path, line: int, root: Path, problems: Problems
) -> Decision | None:
    word = _WORDS.get(column_name(row["decision"] or ""))
    if empty := [name for name in ("path", "decision", "reason") if not row[name]]:
        fault = f"The {empty[0]} is empty.", "Fill it in, or remove the row."
    elif word is None:
        fault = f"{row['decision']!r} is not a decision.", f"Use one of: {', '.join(_SPELLINGS)}."
    elif word not in ("cut_like", "mask"):
        return Decision(word, row["reason"])
    elif not row.get("using"):
        fault = f"{word} needs a file.", "Name the other scan or the mask in a column 'using'."
    else:
        using = row["using"].replace("\\", "/")
        place = root / using if (root / using).exists() else table.parent / using
        if place.exists():
            scan = problems.attempt(lambda: only_scan(place, table, line))
            return Decision(word, row["reason"], scan) if scan else None
        fault = f"There is no file {using!r}.", "Give its path from the data set or this table."
    problems.append(Problem(*fault, table, line))
    return None
