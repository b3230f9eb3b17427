"""Grouping scans by subject and session, and examining one subject's scans together.

Scans that lie in the same place then get the same cut, and one that cannot be placed can use
another's.
"""

import hmac
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from faceaudit.compute import map_on_all_cores
from faceaudit.errors import InputError, refuse
from faceaudit.studies.mri.formats import (
    entities,
    stem_of,
    subject_of,
)
from faceaudit.studies.mri.head.examination import Examination, examine, why_faceless
from faceaudit.studies.mri.head.face import Placement
from faceaudit.studies.mri.head.registration import after_movement, lines_up
from faceaudit.studies.mri.head.template import Template
from faceaudit.studies.mri.metadata.fields import USUAL, Clearing
from faceaudit.studies.mri.metadata.sidecars import personal_values
from faceaudit.studies.mri.release.decisions import Decision
from faceaudit.studies.mri.release.options import ReleaseOptions
from faceaudit.studies.mri.scans.scan import Scan, ScanFile, open_scan
from faceaudit.studies.mri.scans.volume import Mask, Volume

_LEAST_SHIFT, _SHIFTS = 42_004, 3_653
"""115 to 125 years, in days. BIDS asks for 1925 or before, which holds for scans up to 2040."""
_LARGEST_PLAIN_SESSION = 16
"""A folder with more scans than this is taken to hold many people."""
_DICOM_KEYS = ("PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID")


@dataclass(frozen=True)
class Survey:
    """Whose each scan is, which scans share a session, and what to clear from their headers."""

    root: Path
    clearing: Clearing
    people: dict[ScanFile, str]
    sessions: dict[tuple[str, str], list[ScanFile]]
    date_key: bytes | None = None

    def groups(self, scans: Iterable[ScanFile]) -> list[list[ScanFile]]:
        """Group scans by BIDS subject, or else by DICOM folder. Any other scan stands alone."""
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
        """The rules for a file. Its dates can be shifted only if it belongs to one person."""
        if self.date_key is None:
            return self.clearing
        return self._of_person(
            self.people[item] if isinstance(item, ScanFile) else self._owner(item)
        )

    def of_subject(self, label: str) -> Clearing:
        return self._of_person(f"sub-{label}")

    def _of_person(self, person: str | None) -> Clearing:
        """The rules with this person's own shift of dates, which is derived from the key."""
        if self.date_key is None or person is None:
            return self.clearing
        drawn = hmac.digest(self.date_key, person.encode(errors="backslashreplace"), "sha256")
        return replace(self.clearing, shift_days=-_LEAST_SHIFT - int.from_bytes(drawn) % _SHIFTS)

    def _owner(self, path: Path) -> str | None:
        """The one person to whom a file belongs, by its name or the scans beside it; else None."""
        if subject := subject_of(path, self.root):
            return f"sub-{subject}"
        beside = {s: who for s, who in self.people.items() if s.path.parent == path.parent}
        own = {who for scan, who in beside.items() if stem_of(scan.path) == stem_of(path)}
        people = own or {*beside.values()}
        return people.pop() if len(people) == 1 else None


def survey(
    root: Path, scans: Sequence[ScanFile], others: Sequence[Path], options: ReleaseOptions
) -> Survey:
    """Read every header and sidecar for names, ids and sessions, before anything is written."""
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
    """A scan's personal values and DICOM ids. One that cannot be read is reported later."""
    values, tags = set(), {}
    with suppress(InputError):
        values = open_scan(file, clearing).personal_values()
    if file.format == "dicom":
        from faceaudit.studies.mri.scans.dicom import header_values  # It needs the extra.

        with suppress(InputError):
            tags = header_values(file.path, _DICOM_KEYS)
    return values, tags


_OF_ONE_ACQUISITION = re.compile(r"_(part|echo|inv)-[a-zA-Z0-9]+")
# How far a placement may move once the face is gone.
_SLACK_MM = 6.0


@dataclass(frozen=True)
class Job:
    """One scan to cut or check. ``neighbours`` are the other scans of its session.

    ``copies`` and ``mask`` are the files to write, if any.
    """

    file: ScanFile
    clearing: Clearing
    neighbours: Sequence[ScanFile]
    decision: Decision | None
    copies: tuple[Path, ...] = ()
    mask: Path | None = None

    @property
    def targets(self) -> tuple[Path, ...]:
        return (*self.copies, self.mask) if self.mask else self.copies


@dataclass(frozen=True)
class Examined:
    scan: Scan
    found: Examination


class Subject:
    """The scans of some jobs, examined. Any other scan is examined only when it is asked for."""

    def __init__(self, jobs: Sequence[Job], template: Template) -> None:
        self.template = template
        self.own: dict[ScanFile, Examined] = {}
        self.unread: dict[ScanFile, InputError] = {}
        self.consulted: dict[ScanFile, Examined] = {}
        # Only the latest volume is kept, since a subject may have many scans.
        self.volume_of = lru_cache(maxsize=1)(Scan.volume)
        for job in jobs:
            try:
                self.own[job.file] = self._examine(job.file, job.clearing)
            except InputError as error:
                self.unread[job.file] = error

    def _examine(self, file: ScanFile, clearing: Clearing = USUAL) -> Examined:
        scan = open_scan(file, clearing)
        if scan.is_coarse_spectroscopy:
            why = "It is spectroscopy, too coarse to show a face."
            return Examined(scan, Examination("no_head", why, 1.0))
        volume = self.volume_of(scan)
        if scan.modality in ("MR", "CT"):
            return Examined(scan, examine(volume, self.template, scan.modality))
        why = f"This is a {scan.modality} scan, which needs an MR or CT scan that lines up with it."
        return Examined(scan, Examination("unplaced", why, 0.0))

    def own_scan(self, job: Job) -> Examined:
        """The job's scan. Raises the error that was met in reading it, if there was one."""
        if job.file in self.unread:
            raise self.unread[job.file]
        return self.own[job.file]

    def examined(self, file: ScanFile) -> Examined:
        """Examine any scan, once. One that is not the subject's own is kept in ``consulted``."""
        if file not in self.own and file not in self.consulted:
            self.consulted[file] = self._examine(file)
        return self.own.get(file) or self.consulted[file]

    def placement_of(self, one: Examined) -> Placement:
        """The surest of the subject's placements that agrees with this scan's own."""
        own = one.found.placement
        assert own is not None
        for other in sorted(self.own.values(), key=lambda other: -other.found.confidence):
            placement = other.found.placement
            if other.found.state == "face" and placement and placement.agrees_with(own):
                return placement
        return own

    def best_of_acquisition(self, one: Examined) -> Examined | None:
        """The best placed image of this scan's acquisition, such as a phase image's magnitude."""
        images = [
            other
            for other in self.own.values()
            if other.found.placement
            and _acquisition(other.scan) == _acquisition(one.scan)
            and other.scan.shape == one.scan.shape
            and np.allclose(other.scan.affine, one.scan.affine, atol=1e-3)
        ]
        return max(images, key=_fitness_as_reference, default=None)

    def references(self, one: Examined, job: Job) -> Iterator[tuple[Examined, str]]:
        """Each scan whose cut serves this one, best first, with the reason.

        People move between scans, so one of another acquisition must be seen to line up.
        """
        if best := self.best_of_acquisition(one):
            yield best, f"Cut like {best.scan.file.path.name}, which is of the same acquisition."
        if one.found.state != "unplaced":
            return
        volume, near = self.volume_of(one.scan), self._placed_neighbours(job)
        for other, placement in near:
            if lines_up(volume, self.volume_of(other.scan), placement):
                yield other, f"Cut like {other.scan.file.name}, which lines up with it."
        for other, placement in near if one.scan.modality == "MR" else ():
            if moved := after_movement(volume, self.volume_of(other.scan), placement):
                why = f"Cut like {other.scan.file.name}, allowing for the head's movement."
                yield replace(other, found=replace(other.found, placement=moved)), why

    def _placed_neighbours(self, job: Job) -> list[tuple[Examined, Placement]]:
        """The placed scans of the job's session, best first."""
        near = []
        for file in job.neighbours:
            with suppress(InputError):
                near.append(self.examined(file))
        near.sort(key=_fitness_as_reference, reverse=True)
        return [(other, other.found.placement) for other in near if other.found.placement]

    def why_faceless(self, one: Examined, job: Job) -> str | None:
        """How a scan that cannot be placed is seen to hold no face; None if it is not."""
        placements = [placement for _, placement in self._placed_neighbours(job)]
        return why_faceless(self.volume_of(one.scan), self.template, placements)

    def decided_cut(self, one: Examined, decision: Decision) -> tuple[Mask, Placement | None]:
        """The region that a person has named, on this scan's grid."""
        assert decision.using is not None
        scan, name = one.scan, decision.using.path.name
        if decision.word == "mask":
            mask = open_scan(decision.using).volume()
            onto = np.linalg.inv(mask.affine) @ scan.affine
            held = (mask.values > mask.values.max() / 1000).view(np.uint8)
            region = ndimage.affine_transform(
                held, onto, 0, scan.shape, order=0, mode="grid-constant"
            )
            return region > 0, one.found.placement
        placement = self.examined(decision.using).found.placement
        if placement is None:
            raise refuse(f"The head in {name} cannot be placed.", "Name another scan, or a mask.")
        return placement.removed(scan.shape, scan.affine), placement


def is_blank(volume: Volume, region: Mask, *, may_be_out_of_view: bool = False) -> bool:
    """Whether the scan has one value throughout this region, apart from the region's edge."""
    width = 2 * np.ceil(_SLACK_MM / volume.voxel_size).astype(int) + 1
    core = volume.values[ndimage.minimum_filter(region, tuple(width), mode="nearest")]
    return bool(core.min() == core.max()) if core.size else may_be_out_of_view


def _fitness_as_reference(one: Examined) -> tuple[bool, float]:
    return one.found.state == "face", one.found.confidence


def _acquisition(scan: Scan) -> Path:
    """The name that all images of one acquisition share, such as its echoes or inversions."""
    name = _OF_ONE_ACQUISITION.sub("", scan.file.path.name)
    return scan.file.path.with_name(name.replace("_UNIT1.", "_MP2RAGE."))
