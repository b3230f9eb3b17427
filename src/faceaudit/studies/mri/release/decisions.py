"""What becomes of each file in a release, and what a person who has looked decides about it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from os import R_OK, access
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from faceaudit.errors import Problem, Problems, refuse
from faceaudit.memory import column_name
from faceaudit.notes import count, printable
from faceaudit.studies.mri.formats import format_of, subject_of
from faceaudit.studies.mri.metadata.sidecars import is_sidecar
from faceaudit.studies.mri.scans.scan import ScanFile, only_scan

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
    why_only_cut: str = ""
    """Why it was not, if it was to be."""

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


def by_message(said: Iterable[tuple[str, str]]) -> Iterator[str]:
    """A line for each different message about files, which names the first and counts the rest."""
    names = defaultdict(list)
    for name, message in said:
        if message:
            names[message].append(name)
    for message, (first, *more) in names.items():
        yield f"{first}{f' and {len(more):,} more' if more else ''}: {message}"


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
ONE_CUT = "One cut cannot serve several subjects."
_COLUMNS = ("path", "decision", "reason")
_ALIASES = {"file": "path", "filename": "path", "note": "reason", "with": "using"}

Item = ScanFile | Path
"""A scan, or any other file."""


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

    def lets_pass(self, path: Path, *, is_personal: bool) -> bool:
        """Whether it lets a file go unchanged. A sidecar or a scan must always be cleared."""
        if self.word not in ("pass", "uncut") or (self.is_broad and is_personal):
            return False
        return path.is_file() and access(path, R_OK) and not (is_sidecar(path) or format_of(path))


class Decisions(NamedTuple):
    """The decision about each file, and a warning for each row that names no file."""

    of: dict[Item, Decision]
    unused: list[tuple[Word, str]]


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
    if path is None:
        return Decisions({}, [])
    from faceaudit.inputs.tables import ROW, read_table  # The workers need no polars.

    table = read_table(path, _COLUMNS, ["using"], aliases=_ALIASES, may_be_empty=True)
    named, within = _names(root, scans, others)
    problems, unused = Problems(), []
    rows: dict[Item, list[_Row]] = defaultdict(list)
    for row in table.frame.iter_rows(named=True):
        line = row[ROW]
        if not (decision := problems.attempt(partial(_decision, row, path, line, root))):
            continue
        name, items = _matched(_spellings(row["path"], root), within)
        if decision.using:
            cut = [item for item in items if isinstance(item, ScanFile)]
            items = {*cut}
            if len({subject_of(scan.path, root) for scan in cut}) > 1:
                problems.append(Problem(ONE_CUT, "Give each subject a row.", path, line))
        if not items:
            note = f"A decision names no file here, and was not used: row {line}, {row['path']}."
            unused.append((decision.word, note))
        broad = replace(decision, is_broad=True, fallback=True)
        for item in items:
            rows[item].append(_Row(line, name, decision if named.get(name) == item else broad))
    left = {item: _most_specific(rivals) for item, rivals in rows.items()}
    Problems([*problems, *_clashes(left.values(), path)]).raise_any()
    return Decisions({item: rivals[0].decision for item, rivals in left.items()}, unused)


def _clashes(groups: Iterable[list[_Row]], table: Path) -> Iterator[Problem]:
    """A problem for each pair of rows that decide differently about one file."""
    pairs = {
        (line, first.line, name)
        for first, *rest in groups
        for line, name, other in rest
        if (other.word, other.using) != (first.decision.word, first.decision.using)
    }
    for line, earlier, name in sorted(pairs):
        what = f"An earlier row decides otherwise about {name!r} (row {earlier})."
        yield Problem(what, "Keep one of the rows, or make one narrower.", table, line)


def _decision(row: dict[str, str], table: Path, line: int, root: Path) -> Decision:
    """One row's decision. Refuses a faulty row."""
    word = _WORDS.get(column_name(row["decision"] or ""))
    if empty := [name for name in _COLUMNS if not row[name]]:
        fault = f"The {empty[0]} is empty.", "Fill it in, or remove the row."
    elif word is None:
        fault = f"{row['decision']!r} is not a decision.", f"Use one of: {', '.join(_SPELLINGS)}."
    elif word not in ("cut_like", "mask"):
        return Decision(word, row["reason"])
    elif not row.get("using"):
        fault = f"{word} needs a file.", "Name the other scan or the mask in a column 'using'."
    else:
        using = row["using"].replace("\\", "/")
        for place in (root / using, table.parent / using):
            if place.exists():
                return Decision(word, row["reason"], only_scan(place, table, line))
        fault = f"There is no file {using!r}.", "Give its path from the data set or this table."
    raise refuse(*fault, table, line)


def _names(
    root: Path, scans: Sequence[ScanFile], others: Sequence[Path]
) -> tuple[dict[str, Item], dict[str, set[Item]]]:
    """What each file's or series' name stands for; and all that each name or folder takes in."""
    files: dict[Path, Item] = {file.relative_to(root): file for file in others}
    files |= {file.relative_to(root): scan for scan in scans for file in scan.files}
    named = {file.as_posix(): item for file, item in files.items()}
    named |= {scan.name: scan for scan in scans}
    within = {name: {item} for name, item in named.items()}
    for file, item in files.items():
        for folder in file.parents[:-1]:
            within.setdefault(folder.as_posix(), set()).add(item)
    return named, within


def _matched(spellings: list[str], within: dict[str, set[Item]]) -> tuple[str, set[Item]]:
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
