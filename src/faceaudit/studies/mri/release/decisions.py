"""What becomes of each file in a release, and what a person who has looked decides about it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from os import R_OK, access
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from faceaudit.errors import Problem, Problems
from faceaudit.studies.mri.formats import format_of, subject_of
from faceaudit.studies.mri.metadata.fields import Clearing
from faceaudit.studies.mri.metadata.other_files import Obstacle, inspect_file
from faceaudit.studies.mri.metadata.sidecars import is_sidecar
from faceaudit.studies.mri.scans.scan import ScanFile, only_scan
from faceaudit.text import column_name, count, printable

Status = Literal["defaced", "uncut", "copied", "scrubbed", "left_out", "refused"]


@dataclass(frozen=True)
class Outcome:
    """What became of one file.

    ``name`` is relative to the input. ``confidence`` is that of the head's placement, and ``fix``
    says what to do about a refusal.
    """

    name: str
    status: Status
    reason: str = ""
    confidence: float | None = None
    fix: str = ""
    to_template: list[list[float]] | None = None
    """The placement that was used, from the scan's world to MNI millimetres."""
    dropped: str = ""
    """What the copy lost that is no identifier."""
    caution: str = ""
    """Why its placement calls for a close look, if it does."""
    is_refaced: bool = False
    """Whether the cut was filled with an average face."""

    @property
    def is_written(self) -> bool:
        return self.status not in ("left_out", "refused")


@dataclass(frozen=True)
class Defaced:
    """The result of ``deface``. Every file of the input is in ``scans`` or ``others``."""

    output: Path
    scans: list[Outcome]
    others: list[Outcome]
    resumed: int
    notes: list[str]

    def having(self, status: Status) -> list[Outcome]:
        return [outcome for outcome in (*self.scans, *self.others) if outcome.status == status]


class NotDefaced(Exception):
    """Some scan, or a file that may hold one, was not written. The rest is in ``result``."""

    def __init__(self, result: Defaced) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        refused = self.result.having("refused")
        lines = [printable(f"{outcome.name}: {outcome.reason}") for outcome in refused]
        return "\n".join([f"{count(len(refused), 'file')} could not be defaced.", *lines])


# What a person who has looked at a file decides, in the table of ``--decisions``.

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
    """A person's decision about one file.

    ``using`` is the scan to cut like, or the mask. A ``fallback`` is used only if the scan cannot
    be placed. One that ``is_broad`` came from a folder or a pattern, so nobody need have looked at
    this very file: it never passes a face or a name that is found.
    """

    word: Word
    reason: str
    using: ScanFile | None = None
    fallback: bool = False
    is_broad: bool = False

    def __str__(self) -> str:
        return f"Decided by a person: {self.reason.rstrip('.')}."


@dataclass(frozen=True)
class Decisions:
    """By scan, or by the path of another file. ``unused`` has the rows that name no file."""

    of: dict[ScanFile | Path, Decision]
    unused: list[tuple[str, Decision]]

    def notes(self, *, expect_absent: bool = False) -> Iterator[str]:
        """Warn of unused rows. With ``expect_absent``, a file that was left out may be missing."""
        for place, decision in self.unused:
            if not (expect_absent and decision.word == "leave_out"):
                yield f"A decision names no file here, and was not used: {place}."


def may_pass(path: Path, name: str, decision: Decision, clearing: Clearing) -> bool:
    """Whether a decision lets a file go unchanged. A sidecar or scan must always be cleared."""
    has_header = is_sidecar(path) or format_of(path) is not None
    is_readable = path.is_file() and access(path, R_OK)
    if decision.word not in ("pass", "uncut") or has_header or not is_readable:
        return False
    found = inspect_file(path, name, clearing) if decision.is_broad else None
    return not (isinstance(found, Obstacle) and found.kind == "personal")


class _Row(NamedTuple):
    """A row that applies to a file. ``name`` is its path or pattern within the data set."""

    line: int
    name: str
    decision: Decision


def read_decisions(
    path: Path | None, root: Path, scans: Sequence[ScanFile], others: Sequence[Path]
) -> Decisions:
    """Read the table of decisions, if there is one, and match its rows to files.

    A row names a file, a series as the messages do, a folder or a pattern.
    """
    found = Decisions({}, [])
    if path is None:
        return found
    from faceaudit.inputs.tables import ROW, read_table  # The workers need no polars.

    columns = ["path", "decision", "reason"]
    table = read_table(path, columns, ["using"], aliases=_ALIASES, may_be_empty=True)
    named, within = _names(root, scans, others)
    problems = Problems()
    rows: dict[ScanFile | Path, list[_Row]] = {}
    for row in table.frame.iter_rows(named=True):
        decision = _decision(row, path, row[ROW], root, problems)
        if decision is None:
            continue
        name, items = _matched(_spellings(row["path"], root), within)
        if decision.using:
            cut = [item for item in items if isinstance(item, ScanFile)]
            items = {*cut}
            if len({subject_of(scan.path, root) for scan in cut}) > 1:
                fault = "One cut cannot serve several subjects.", "Give each subject a row."
                problems.append(Problem(*fault, path, row[ROW]))
        if not items:
            found.unused.append((f"row {row[ROW]}, {row['path']}", decision))
        broad = replace(decision, is_broad=True, fallback=True)
        for item in items:
            applied = decision if named.get(name) == item else broad
            rows.setdefault(item, []).append(_Row(row[ROW], name, applied))
    left = {item: _most_specific(rivals) for item, rivals in rows.items()}
    Problems([*problems, *_clashes(left.values(), path)]).raise_any()
    return Decisions({item: rivals[0].decision for item, rivals in left.items()}, found.unused)


def _names(
    root: Path, scans: Sequence[ScanFile], others: Sequence[Path]
) -> tuple[dict[str, ScanFile | Path], dict[str, set[ScanFile | Path]]]:
    """What each file's or series' name stands for; and all that each name or folder takes in."""
    files: list[tuple[ScanFile | Path, Path]] = [(file, file) for file in others]
    files += [(scan, file) for scan in scans for file in scan.files]
    named = {file.relative_to(root).as_posix(): item for item, file in files}
    named |= {scan.name: scan for scan in scans}
    within: dict[str, set[ScanFile | Path]] = {name: {item} for name, item in named.items()}
    for item, file in files:
        for folder in file.relative_to(root).parents[:-1]:
            within.setdefault(folder.as_posix(), set()).add(item)
    return named, within


def _clashes(groups: Iterable[list[_Row]], table: Path) -> Iterator[Problem]:
    """A problem for each pair of rows that decide differently about one file."""
    pairs = {
        (other.line, first.line, other.name)
        for first, *rest in groups
        for other in rest
        if (other.decision.word, other.decision.using)
        != (first.decision.word, first.decision.using)
    }
    for line, earlier, name in sorted(pairs):
        what = f"An earlier row decides otherwise about {name!r} (row {earlier})."
        yield Problem(what, "Keep one of the rows, or make one narrower.", table, line)


def _matched(
    spellings: list[str], within: dict[str, set[ScanFile | Path]]
) -> tuple[str, set[ScanFile | Path]]:
    """The first spelling that names any files, and those files. A real name is never a pattern."""
    for name in spellings:
        if name in within:
            return name, within[name]
    for pattern in (name for name in spellings if set(name) & set("*?[")):
        if items := {item for name in within if _fits(name, pattern) for item in within[name]}:
            return pattern, items
    return spellings[0], set()


def _fits(name: str, pattern: str) -> bool:
    """Whether a path fits a pattern, in which ``*`` spans folders and ``**/`` may be none."""
    return any(fnmatchcase(name, form) for form in (pattern, pattern.replace("**/", "")))


def _most_specific(rows: list[_Row]) -> list[_Row]:
    """Of the rows that apply to one file, those that no narrower row overrules.

    Where two only overlap, ``leave_out`` wins: no pattern brings back a subject who withdrew.
    """

    def covers(wide: _Row, narrow: _Row) -> bool:
        places = [narrow.name, *map(str, PurePosixPath(narrow.name).parents[:-1])]
        return any(place == wide.name or _fits(place, wide.name) for place in places)

    if exact := [row for row in rows if not row.decision.is_broad]:
        return exact
    left = [a for a in rows if not any(covers(a, b) and not covers(b, a) for b in rows)] or rows
    return [row for row in left if row.decision.word == "leave_out"] or left


def _spellings(given: str, root: Path) -> list[str]:
    """The paths within the data set that a row may mean.

    In order: as written, taken from the working folder, and without the data set's own folder.
    """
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
    """One row's decision; None, with a problem added, if the row is faulty."""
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
