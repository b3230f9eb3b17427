"""Whose each file is, which scans share a session, and the rules for each subject's headers."""

import hmac
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from faceaudit.errors import InputError, choose_from, refuse
from faceaudit.studies.mri.release.options import ReleaseOptions
from faceaudit.studies.mri.scans.files import ScanFile, ScanListing, open_scan
from faceaudit.studies.mri.scans.files.bids import entities
from faceaudit.studies.mri.scans.files.clearing import Clearing
from faceaudit.studies.mri.scans.files.kinds import stem_of
from faceaudit.studies.mri.scans.files.scan import reading
from faceaudit.studies.mri.scans.files.sidecars import personal_values
from faceaudit.studies.mri.scans.files.streams import unpacked
from faceaudit.systems.workers import map_on_all_cores

BESIDE_A_SCAN = (".json", ".bval", ".bvec")
_LEAST_SHIFT, _SHIFTS = 42_004, 3_653
"""115 to 125 years, in days. BIDS asks for 1925 or before, which holds for scans up to 2040."""
_LARGEST_PLAIN_SESSION = 16
"""A folder with more scans than this is taken to hold many people."""
_DICOM_KEYS = ("PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID")


@dataclass(frozen=True)
class Survey:
    """What the headers say, gathered before anything is written."""

    root: Path
    clearing: Clearing
    people: dict[ScanFile, str]
    sessions: dict[tuple[str, str], list[ScanFile]]
    date_key: bytes | None = None

    def groups(self, scans: Iterable[ScanFile]) -> list[list[ScanFile]]:
        """By BIDS's ``sub``, or else by a DICOM series' folder. Any other scan stands alone."""
        groups: dict[str | Path, list[ScanFile]] = defaultdict(list)
        for scan in scans:
            alone = scan.path.parent if scan.format == "dicom" else scan.path
            groups[subject_of(scan.path, self.root) or alone].append(scan)
        return list(groups.values())

    def neighbours(self) -> dict[ScanFile, list[ScanFile]]:
        """The other scans of each one's session."""
        near: dict[ScanFile, list[ScanFile]] = {scan: [] for scan in self.people}
        for (kind, _), scans in self.sessions.items():
            if kind != "folder" or len(scans) <= _LARGEST_PLAIN_SESSION:
                for scan in scans:
                    near[scan] += [s for s in scans if s is not scan and s not in near[scan]]
        return near

    def clearing_of(self, item: ScanFile | Path) -> Clearing:
        """A file that is no one person's has its dates cleared, even where others' are moved."""
        if self.date_key is None:
            return self.clearing
        return self._of_person(
            self.people[item] if isinstance(item, ScanFile) else self._owner(item)
        )

    def of_subject(self, label: str) -> Clearing:
        return self._of_person(f"sub-{label}")

    def _of_person(self, person: str | None) -> Clearing:
        if self.date_key is None or person is None:
            return self.clearing
        drawn = hmac.digest(self.date_key, person.encode(errors="backslashreplace"), "sha256")
        return replace(self.clearing, shift_days=-_LEAST_SHIFT - int.from_bytes(drawn) % _SHIFTS)

    def _owner(self, path: Path) -> str | None:
        if subject := subject_of(path, self.root):
            return f"sub-{subject}"
        beside = {s: who for s, who in self.people.items() if s.path.parent == path.parent}
        own = {who for scan, who in beside.items() if stem_of(scan.path) == stem_of(path)}
        people = own or {*beside.values()}
        return people.pop() if len(people) == 1 else None


def subject_of(path: Path, root: Path) -> str | None:
    return entities(path.relative_to(root)).get("sub")


def survey(
    root: Path, scans: Sequence[ScanFile], others: Sequence[Path], options: ReleaseOptions
) -> Survey:
    clearing = Clearing(frozenset(options.keep), frozenset(options.clear))
    read_header = partial(_read_header, clearing)
    dicom = [scan for scan in scans if scan.format == "dicom"]
    with closing(map_on_all_cores(read_header, dicom)) as read:
        headers = dict(zip(dicom, read, strict=True))
    known = {value for path in others for value in personal_values(path)}
    people, sessions = {}, defaultdict(list)
    for scan in scans:
        values, tags = headers.get(scan) or read_header(scan)
        known |= values
        inner = scan.path.relative_to(root)
        named = entities(inner)
        if "sub" in named:
            people[scan] = f"sub-{named['sub']}"
            sessions["bids", f"{named['sub']}_{named.get('ses')}"].append(scan)
        else:
            patient = tags.get("PatientID") or tags.get("PatientName")
            people[scan] = patient or stem_of(Path(inner.parts[0]))
            if not tags:
                sessions["folder", str(inner.parent)].append(scan)
        for key in tags.keys() & _DICOM_KEYS[2:]:
            sessions[key, tags[key]].append(scan)
    # A label that names the subject's folder is the study's own code for them.
    labels = {who.lower() for who in people.values() if who.startswith("sub-")}
    known = {value for value in known if not labels & {value.lower(), f"sub-{value.lower()}"}}
    clearing = replace(clearing, known=frozenset(known))
    return Survey(root, clearing, people, dict(sorted(sessions.items())))


def _read_header(clearing: Clearing, file: ScanFile) -> tuple[set[str], dict[str, str]]:
    """A scan that cannot be read is reported when its turn comes."""
    values, tags = set(), {}
    with suppress(InputError):
        values = open_scan(file, clearing).personal_values()
    if file.format == "dicom":
        from pydicom import dcmread

        with suppress(InputError), reading(file.path), unpacked(file.path) as stream:
            header = dcmread(stream, force=True, stop_before_pixels=True)
            tags = {key: str(header.get(key)) for key in _DICOM_KEYS if header.get(key)}
    return values, tags


def chosen(found: ScanListing, root: Path, options: ReleaseOptions) -> ScanListing:
    """The subjects and kinds of scan that were asked for, with the files that go with them."""
    subjects = {label.removeprefix("sub-") for label in options.participants}
    kinds = {kind.lower() for kind in options.kinds}

    def kinds_of(scan: ScanFile) -> set[str]:
        inner = scan.path.relative_to(root)
        return {name.lower() for name in (entities(inner).get("suffix"), inner.parent.name) if name}

    def is_wanted(path: Path) -> bool:
        return not subjects or subject_of(path, root) in subjects

    for flag, asked, held in (
        ("--participants", subjects, {subject_of(scan.path, root) or "" for scan in found.scans}),
        ("--kinds", kinds, {kind for scan in found.scans for kind in kinds_of(scan)}),
    ):
        for name in sorted(asked - held):
            names = sorted(filter(None, held))
            fix = choose_from(name, names) if names else "It goes by BIDS names: leave it out."
            raise refuse(f"No scan matches {name!r} in {flag}.", fix, root)
    scans = [s for s in found.scans if is_wanted(s.path) and (not kinds or kinds & kinds_of(s))]
    if not scans:
        raise refuse("These subjects have no scan of these kinds.", "Choose others.", root)
    gone = {place_of(s.path) for s in found.scans} - {place_of(s.path) for s in scans}
    emptied = {s.path.parent for s in found.scans} - {root, *(s.path.parent for s in scans)}
    others = [
        path
        for path in found.others
        if (is_wanted(path) or not subject_of(path, root))
        and path.parent not in emptied
        and not (path.suffix in BESIDE_A_SCAN and place_of(path) in gone)
    ]
    return ScanListing(scans, others, found.hidden)


def place_of(path: Path) -> tuple[Path, str]:
    """The same for a scan and its sidecars."""
    return path.parent, stem_of(path)
