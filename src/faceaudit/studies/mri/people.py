"""Whose scans a risk audit tests, from a BIDS data set, a plain folder or a manifest."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os.path import commonpath
from pathlib import Path

import polars as pl

from faceaudit.core.provenance import digest
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.extras import require_extra
from faceaudit.files import sha256_of
from faceaudit.inputs.manifest import COLUMNS, resolve_paths
from faceaudit.inputs.subjects import subject_ids
from faceaudit.inputs.tables import ROW, Table, about, read_table
from faceaudit.memory import Input, is_folder
from faceaudit.notes import Note, for_board
from faceaudit.studies.mri.formats import entities, is_bids, stem_of, subject_of
from faceaudit.studies.mri.release.decisions import read_decisions
from faceaudit.studies.mri.scans.scan import ScanFile, find_scans, only_scan
from faceaudit.studies.mri.scans.volume import Affine

ROLES = ("scan", "rescan", "photo")
_BEST_FIRST = ("t1w", "flair", "t2w", "pdw")


@dataclass(frozen=True)
class Person:
    """One person's scan, what may be used to search for it, and its defaced copy."""

    subject: str
    scan: ScanFile
    rescan: ScanFile | None = None
    photos: tuple[Path, ...] = ()
    defaced: ScanFile | None = None
    further: tuple[ScanFile, ...] = ()
    """Their other scans in the copy that may hold a face."""
    placed: Mapping[ScanFile, Affine | None] = field(default_factory=dict)
    """From world to MNI millimetres, for those of their scans that have been placed already."""

    @property
    def probe_kind(self) -> str:
        """What this person is searched with: the best kind of probe that they have."""
        return "photo" if self.photos else "rescan" if self.rescan else "same scan"

    @property
    def files(self) -> list[Path]:
        """Their original scans and photographs, without the defaced copy."""
        return [*self.scan.files, *(self.rescan.files if self.rescan else ()), *self.photos]


@dataclass(frozen=True)
class People:
    """``table`` has a row for each of ``people``, in order, with a manifest's own attributes."""

    people: list[Person]
    table: Table
    notes: list[Note]
    sha256: list[str]
    originals: list[ScanFile]
    """Every scan of the input, tested or not."""

    def hashes(self) -> dict[str, str]:
        """The hash of the input for the record. A folder's also covers whose scans are whose."""
        if not self.table.path.is_dir():
            return {"scans": digest(pl.Series(self.sha256))}
        whose = [f"{own.subject} {len(own.files)}" for own in self.people]
        return {"input": digest(pl.Series([*whose, *self.sha256]))}


def read_people(path: Input, defaced: Path | None = None, decisions: Path | None = None) -> People:
    """Read everyone's scans, and pair each with its copy in ``defaced`` if that is given.

    Only a scan that ``decisions`` leaves out may lack a copy.
    """
    require_extra("mri", "Reading head scans")
    if isinstance(path, Path) and not path.exists():
        raise refuse("There is no such file or folder.", "Check the path.", path)
    if is_folder(path):
        originals = find_scans(path).scans
        people, table, notes = _from_folder(path, originals, note_unused=not defaced)
    else:
        people, table, notes = _from_manifest(path)
        originals = [scan for own in people for scan in (own.scan, own.rescan) if scan]
    if len(people) < 2:
        raise refuse(
            f"Matching needs the scans of several people, and this has {len(people)}.",
            "Give a BIDS data set, a folder with one scan or subfolder a person, or a manifest.",
            path,
        )
    paired = people
    if defaced:
        root = path if is_folder(path) else Path(commonpath([s.path.parent for s in originals]))
        decided = read_decisions(decisions, root, originals, []).of
        left_out = {
            scan for scan in originals if scan in decided and decided[scan].word == "leave_out"
        }
        paired = _with_defaced(people, defaced, left_out)
        if sum(bool(own.defaced) for own in paired) < 2:
            what = "Matching needs the scans of several people, and these decisions leave too few."
            raise refuse(what, "Audit a copy that holds more people.", decisions)
    return People(paired, table, notes, _hashes(people), originals)


def _from_folder(
    root: Path, scans: list[ScanFile], *, note_unused: bool
) -> tuple[list[Person], Table, list[Note]]:
    """One person for each top folder or loose file, with their first two scans."""
    bids = is_bids(root)
    by_person = defaultdict(list)
    for scan in _anatomical(scans, root) if bids else scans:
        top, *below = scan.path.relative_to(root).parts
        by_person[top if below else stem_of(scan.path)].append(scan)
    people = [
        Person(subject, own[0], own[1] if own[1:] else None)
        for subject, own in sorted(by_person.items())
    ]
    notes = []
    unused = len(scans) - sum(1 + bool(person.rescan) for person in people)
    if unused and note_unused:
        notes.append(
            for_board(
                "scans_untested",
                "Only each person's first two {scans} were tested, which leaves out "
                "{n:volume/volumes}.",
                scans="anatomical scans" if bids else "scans",
                n=unused,
            )
        )
    listed = {path.name for path in root.glob("sub-*") if path.is_dir()} if bids else set()
    if lacking := len(listed - by_person.keys()):
        wording = "{n:person/people} with no anatomical scan went untested."
        notes.append(for_board("people_untested", wording, n=lacking))
    subjects = pl.DataFrame({"subject": sorted(by_person)}, {"subject": pl.String})
    return people, Table(root, subjects.with_row_index(ROW, 1)), notes


def _anatomical(scans: list[ScanFile], root: Path) -> list[ScanFile]:
    """A data set's own structural scans, those that show a face best first."""

    def suffix(scan: ScanFile) -> str:
        return str(entities(scan.path).get("suffix", "")).lower()

    own = [scan for scan in scans if scan.path.relative_to(root).parts[0].startswith("sub-")]
    usable = [scan for scan in own if suffix(scan) in _BEST_FIRST]
    return sorted(usable, key=lambda scan: _BEST_FIRST.index(suffix(scan)))


def _from_manifest(path: Input) -> tuple[list[Person], Table, list[Note]]:
    problems = Problems()
    table = read_table(path, ("subject", "path"), ("role", "consent"), problems=problems)
    problems.raise_any()
    frame = table.frame.with_columns(
        subject_ids(table),
        role=table.one_of("role", ROLES, problems).fill_null("scan"),
        _file=resolve_paths(table.frame["path"], path.parent),
        _consent=table.yes_no("consent", problems),
    )
    _check_rows(Table(path, frame), problems)
    problems.raise_any()

    scans: dict[tuple[str, str], ScanFile] = {}
    photos = defaultdict(list)
    for subject, kind, file, row in frame.select("subject", "role", "_file", ROW).iter_rows():
        if not Path(file).exists():
            what = f"There is no file {Path(file).name!r} at this row's path."
            problems.append(Problem(what, f"Paths start from {path.parent.absolute()}.", path, row))
        elif kind == "photo":
            photos[subject].append(Path(file))
        elif scan := problems.attempt(partial(only_scan, Path(file), path, row)):
            scans[subject, kind] = scan
    problems.raise_any()
    own = frame.filter(role="scan").sort("subject")
    people = [
        Person(name, scans[name, "scan"], scans.get((name, "rescan")), tuple(photos[name]))
        for name in own["subject"]
    ]
    attributes = own.select("subject", ROW, *table.other_columns((*COLUMNS, "consent")))
    return people, Table(path, attributes), about("The manifest", table.notes)


def _check_rows(table: Table, problems: Problems) -> None:
    role, subject = pl.col("role"), pl.col("subject")
    problems += table.empty("subject", "path")
    problems += table.problems(
        (role == "photo") & pl.col("_consent").ne_missing(True),
        "This photograph has no consent to be matched against scans.",
        "Write yes in a column consent if its subject agreed to that, or remove the row.",
    )
    problems += table.problems(
        role.is_in(["rescan", "photo"]) & ~(role == "scan").any().over(subject),
        lambda row: f"Subject {row['subject']!r} has a {row['role']} and no scan.",
        "Add their scan, or remove the row: the audit does not look up unknown faces.",
    )
    problems += table.problems(
        role.is_in(["scan", "rescan"]) & ~pl.struct(subject, role).is_first_distinct(),
        lambda row: f"Subject {row['subject']!r} has more than one {row['role']}.",
        "Give each subject one scan, and at most one rescan.",
    )


def _hashes(people: list[Person]) -> list[str]:
    """The hash of every original file. One file may stand for one person only, and once."""
    problems, seen = Problems(), dict[str, Path]()
    for file in (file for person in people for file in person.files):
        if (sha256 := sha256_of(file)) in seen:
            what = f"This file is listed twice, or is a copy of {seen[sha256].name!r}."
            problems.append(Problem(what, "Keep one, under the right subject.", file))
        seen[sha256] = file
    problems.raise_any()
    return list(seen)


# Which scan of a defaced copy is whose. A copy keeps the names of the originals.


def _with_defaced(people: list[Person], folder: Path, left_out: set[ScanFile]) -> list[Person]:
    """Pair each person's scan with its copy. If it was left out, their rescan takes its place."""
    copies = _ByName(find_scans(folder).scans)
    problems, paired, taken = Problems(), [], set()
    for person in people:
        if person.scan in left_out and person.rescan:
            person = replace(person, scan=person.rescan, rescan=person.scan)
        best = copies.nearest(person.scan)
        if person.scan in left_out:
            paired.append(person)
        elif len(best) == 1 and best[0] not in taken:
            taken.add(best[0])
            paired.append(replace(person, defaced=best[0]))
        else:
            what = (
                f"No {'one ' if best else ''}scan here is the defaced {person.scan.path.name!r} of "
                f"subject {person.subject!r}."
            )
            fix = "Keep the originals' file and folder names, or say leave_out in --decisions."
            problems.append(Problem(what, fix, folder))
    problems.raise_any()
    return paired


def originals_of(copies: Sequence[ScanFile], found: People) -> dict[ScanFile, ScanFile]:
    """The original of each scan of a copy that has one: each is the other's nearest by name."""
    pairs = {own.defaced: own.scan for own in found.people if own.defaced}
    taken, copied, originals = {*pairs.values()}, _ByName(copies), _ByName(found.originals)
    for copy in (copy for copy in copies if copy not in pairs):
        best = originals.nearest(copy)
        if len(best) == 1 and best[0] not in taken and copied.nearest(best[0]) == [copy]:
            pairs[copy] = best[0]
    return pairs


def owners_of(
    copies: Sequence[ScanFile], originals: Mapping[ScanFile, ScanFile], found: People, root: Path
) -> dict[ScanFile, str]:
    """Whose each scan of a copy is, where it is a tested person's.

    It is known by its original, or else by a BIDS label or top folder that is one person's alone.
    """

    def label(scan: ScanFile) -> str:
        return subject_of(scan.path, root) or scan.path.relative_to(root).parts[0]

    by_original: dict[ScanFile, str] = {}
    by_label = defaultdict(set)
    for own in found.people:
        if own.defaced:
            by_original |= dict.fromkeys((own.scan, own.rescan or own.scan), own.subject)
            by_label[label(own.defaced)].add(own.subject)
    owners = {}
    for scan in copies:
        if scan in originals and originals[scan] in by_original:
            owners[scan] = by_original[originals[scan]]
        elif len(by_label[label(scan)]) == 1:
            (owners[scan],) = by_label[label(scan)]
    return owners


class _ByName:
    """Some scans, among which to find another's copy or original by its name."""

    def __init__(self, scans: Iterable[ScanFile]) -> None:
        self._by_stem = defaultdict(list)
        for scan in scans:
            for file in scan.files:
                self._by_stem[stem_of(file)].append((file, scan))

    def nearest(self, wanted: ScanFile) -> list[ScanFile]:
        """Those of the same file name whose parent folders are named most like this one's."""
        likeness = {
            scan: (_shared_tail(file.parent, wanted.path.parent), -len(file.parts))
            for file, scan in self._by_stem[stem_of(wanted.path)]
        }
        most = max(likeness.values(), default=None)
        return [scan for scan in likeness if likeness[scan] == most]


def _shared_tail(one: Path, other: Path) -> int:
    """How many final parts two paths have in common."""
    alike = [a == b for a, b in zip(one.parts[::-1], other.parts[::-1], strict=False)]
    return [*alike, False].index(False)
