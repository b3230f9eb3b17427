"""Grouping scans by subject and session, and examining one subject's scans together.

Scans that lie in the same place then get the same cut, and one that cannot be placed can use
another's.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from faceaudit.compute import map_on_all_cores
from faceaudit.errors import InputError, refuse
from faceaudit.studies.mri.formats import entities, stem_of, subject_of
from faceaudit.studies.mri.head.average import kind_of
from faceaudit.studies.mri.head.examination import Examination, examine, why_faceless
from faceaudit.studies.mri.head.face import Placement
from faceaudit.studies.mri.head.registration import after_movement, lines_up
from faceaudit.studies.mri.head.template import Template
from faceaudit.studies.mri.metadata.fields import USUAL, Clearing
from faceaudit.studies.mri.metadata.sidecars import personal_values
from faceaudit.studies.mri.options import ReleaseOptions
from faceaudit.studies.mri.release.decisions import Decision, Decisions
from faceaudit.studies.mri.scans.scan import Scan, ScanFile, ScanListing, open_scan
from faceaudit.studies.mri.scans.volume import Mask

_LARGEST_PLAIN_SESSION = 16
"""A folder with more scans than this is taken to hold many people."""
_SESSION_UIDS = ("StudyInstanceUID", "FrameOfReferenceUID")
_OF_ONE_ACQUISITION = re.compile(r"_(part|echo|inv)-[a-zA-Z0-9]+")


@dataclass(frozen=True)
class Job:
    """One scan to cut or check. ``neighbours`` are the other scans of its session."""

    file: ScanFile
    person: str
    clearing: Clearing
    neighbours: Sequence[ScanFile]
    decision: Decision | None


class Survey:
    """Whose each scan is, which scans share a session, and what to clear from their headers.

    Every header and sidecar is read for this, before anything is written.
    """

    def __init__(self, root: Path, found: ScanListing, options: ReleaseOptions) -> None:
        self._root = root
        self._people: dict[ScanFile, str] = {}
        rules = Clearing(frozenset(options.keep), frozenset(options.clear))
        dicom = [scan for scan in found.scans if scan.format == "dicom"]
        headers = dict(
            zip(dicom, map_on_all_cores(partial(_read_header, rules), dicom), strict=True)
        )
        known = {value for path in found.others for value in personal_values(path)}
        sessions = defaultdict(list)
        for scan in found.scans:
            values, tags = headers.get(scan) or _read_header(rules, scan)
            known |= values
            inner = scan.path.relative_to(root)
            named = entities(inner)
            if "sub" in named:
                self._people[scan] = f"sub-{named['sub']}"
                sessions["bids", f"{named['sub']}_{named.get('ses')}"].append(scan)
            else:
                patient = tags.get("PatientID") or tags.get("PatientName")
                self._people[scan] = patient or stem_of(Path(inner.parts[0]))
                if not tags:
                    sessions["folder", str(inner.parent)].append(scan)
            for key in tags.keys() & _SESSION_UIDS:
                sessions[key, tags[key]].append(scan)
        self._neighbours: dict[ScanFile, list[ScanFile]] = defaultdict(list)
        for (kind, _), scans in sorted(sessions.items()):
            if kind != "folder" or len(scans) <= _LARGEST_PLAIN_SESSION:
                for scan in scans:
                    near = self._neighbours[scan]
                    near += [other for other in scans if other is not scan and other not in near]
        # A label that names the subject's folder is the study's own code for them.
        labels = {who.lower() for who in self._people.values() if who.startswith("sub-")}
        known = {value for value in known if not labels & {value.lower(), f"sub-{value.lower()}"}}
        self.clearing = replace(rules, known=frozenset(known))

    def shift_dates(self, key: bytes) -> None:
        """From now on, give each person rules that shift their dates by this secret."""
        self.clearing = replace(self.clearing, date_key=key)

    def jobs(self, scans: Iterable[ScanFile], decided: Decisions) -> list[list[Job]]:
        """These scans' jobs by BIDS subject, or else by DICOM folder. Any other stands alone."""
        groups: dict[str | Path, list[Job]] = defaultdict(list)
        for scan in scans:
            person, near = self._people[scan], self._neighbours[scan]
            job = Job(scan, person, self.clearing.of_person(person), near, decided.of.get(scan))
            alone = scan.path.parent if scan.format == "dicom" else scan.path
            groups[subject_of(scan.path, self._root) or alone].append(job)
        return list(groups.values())

    def clearing_of(self, path: Path) -> Clearing:
        """The rules for a file that is not a scan.

        Its dates can be shifted only if it is one person's, by its name or the scans beside it.
        """
        if self.clearing.date_key is None:
            return self.clearing
        if subject := subject_of(path, self._root):
            return self.clearing.of_person(f"sub-{subject}")
        beside = {s: who for s, who in self._people.items() if s.path.parent == path.parent}
        own = {who for scan, who in beside.items() if stem_of(scan.path) == stem_of(path)}
        people = own or {*beside.values()}
        return self.clearing.of_person(people.pop()) if len(people) == 1 else self.clearing


def _read_header(clearing: Clearing, file: ScanFile) -> tuple[set[str], dict[str, str]]:
    """A scan's personal values and DICOM ids. One that cannot be read is reported later."""
    values, tags = set(), {}
    with suppress(InputError):
        values = open_scan(file, clearing).personal_values()
    if file.format == "dicom":
        from faceaudit.studies.mri.scans.dicom import header_values  # It needs the extra.

        with suppress(InputError):
            tags = header_values(file.path, ("PatientID", "PatientName", *_SESSION_UIDS))
    return values, tags


@dataclass(frozen=True)
class Examined:
    """An opened scan, with the head and face that were found in it."""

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

    def kind_to_reface(self, one: Examined) -> str | None:
        """The kind of average that a scan needs. None unless it is one picture of a whole head."""
        scan, placement = one.scan, one.found.placement
        is_magnitude = entities(scan.file.path).get("part", "mag") == "mag"
        if not (placement and one.found.has_scalp and is_magnitude and scan.takes_fill):
            return None
        return kind_of(scan.file.path, scan.modality, self.volume_of(scan), placement)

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


def _fitness_as_reference(one: Examined) -> tuple[bool, float]:
    return one.found.state == "face", one.found.confidence


def _acquisition(scan: Scan) -> Path:
    """The name that all images of one acquisition share, such as its echoes or inversions."""
    name = _OF_ONE_ACQUISITION.sub("", scan.file.path.name)
    return scan.file.path.with_name(name.replace("_UNIT1.", "_MP2RAGE."))
