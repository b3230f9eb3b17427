"""The average heads of a release: given by the user, or made once and kept with its keys.

Two averages that differ by a few people give away those people's faces, by subtraction. So one that
has been made is never made again, whoever joins or leaves the data set.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from faceaudit.compute import map_with_progress
from faceaudit.errors import InputError, refuse
from faceaudit.files import private_folder, read_json, sha256_of, write_private
from faceaudit.notes import Progress, listing
from faceaudit.studies.mri.formats import identities
from faceaudit.studies.mri.head.average import (
    LEAST_PEOPLE,
    RunningAverage,
    kind_by_name,
    kind_of,
    on_reference,
    share_of_average,
)
from faceaudit.studies.mri.head.examination import examine
from faceaudit.studies.mri.head.face import Placement
from faceaudit.studies.mri.head.template import fsaverage, load_template
from faceaudit.studies.mri.release.destination import digest_of
from faceaudit.studies.mri.release.subjects import Job, Subject
from faceaudit.studies.mri.scans.scan import ScanFile, find_scans, open_scan
from faceaudit.studies.mri.scans.volume import Affine, Field, Volume

_RECORD = "made.json"
_FROM_MNI_MM = 15.0
_FIX = "Give a whole head with its face in MNI space, such as an average that reface has kept."


@dataclass(frozen=True)
class AverageFile:
    """An average on disk. One that a run has not ``made`` is placed like any other head."""

    file: ScanFile
    digest: str
    made: bool

    def head(self) -> Volume:
        return _load(self)[1]


Averages = Mapping[str, AverageFile]
"""By the kind of scan."""


@lru_cache(maxsize=4)
def _load(average: AverageFile) -> tuple[str, Volume]:
    """An average's kind, and its values in MNI millimetres."""
    scan = open_scan(average.file)
    volume, path = scan.volume(), average.file.path
    if average.made:
        return str(kind_by_name(path)), Volume(np.ascontiguousarray(volume.values), volume.affine)
    found = examine(volume, load_template(None), scan.modality)
    if found.placement and found.state == "face" and found.has_scalp:
        unmoved = Placement(np.eye(4), fsaverage(), found.placement.wrapped)
        head = on_reference(volume, found.placement)
        if head and found.placement.agrees_with(unmoved, _FROM_MNI_MM):
            return kind_of(path, scan.modality, volume, found.placement), head
    raise refuse("This average is not a whole head in MNI space.", _FIX, path)


def given_averages(path: Path | None, scans: Sequence[ScanFile]) -> dict[str, AverageFile]:
    """The head that ``--average`` names, or those in its folder. None may be one of the scans."""
    if not path:
        return {}
    if not (files := find_scans(path).scans):
        raise refuse("There is no average here.", _FIX, path)
    averages: dict[str, AverageFile] = {}
    inputs = identities([scan.path for scan in scans])
    for file in files:
        if identities([file.path]) & inputs:
            raise refuse("This is one of the scans, and so no average.", _FIX, file.path)
        digest = sha256_of(file.files[-1])
        kept = {one.digest: one for one in kept_averages(file.path.parent).values()}
        average = kept.get(digest) or AverageFile(file, digest, made=False)
        if averages.setdefault(kind := _load(average)[0], average) is not average:
            raise refuse(f"There are several {kind} heads here.", "Name one of them.", path)
    return averages


def kept_averages(folder: Path) -> dict[str, AverageFile]:
    """The averages that earlier runs made, and that are still as they made them."""
    averages = {}
    for kind, digest in _record(folder)["averages"].items():
        path = folder / f"average_{kind}.nii"
        if path.is_file() and sha256_of(path) == digest:
            averages[kind] = AverageFile(ScanFile(path, (path,), "nifti", path.name), digest, True)
    return averages


def _record(folder: Path) -> dict[str, dict[str, str]]:
    """The hash of each average that was made, and one of the scans that were last tried."""
    path = folder / _RECORD
    return read_json(path) if path.is_file() else {"averages": {}, "tried": {}}


def make_averages(
    folder: Path, jobs: Iterable[Job], given: Averages, template: Path | None, progress: Progress
) -> dict[str, AverageFile]:
    """The averages in ``folder``, with one added for each further kind that enough people have."""
    record, kept = _record(folder), kept_averages(folder)
    for kind in sorted(record["averages"].keys() - kept.keys() - given.keys()):
        raise refuse(
            f"The release's average of {kind} scans is lost or changed. A second one would give "
            "away the faces in which the two differ.",
            "Put it back, or give --average a published head.",
            folder / f"average_{kind}.nii",
        )
    done = frozenset({*kept, *given})
    tasks = _worth_reading(jobs, done)
    stamps = [[(job.file.name, _stamp(job.file)) for job in task] for task in tasks]
    tried = digest_of(stamps, sorted(given))
    if not tasks or record["tried"].get("scans") == tried:
        return kept
    sums: dict[str, RunningAverage] = defaultdict(RunningAverage)
    work = partial(_shares_of, template, done)
    for shares in map_with_progress(work, tasks, progress, "Averaging"):
        for kind, share in shares.items():
            sums[kind].add(share)
    private_folder(folder)
    for kind, running in sums.items():
        if len(running.heads) >= LEAST_PEOPLE:
            mean, path = running.mean(), folder / f"average_{kind}.nii"
            write_private(path, as_nifti(mean.values, mean.affine))
            record["averages"][kind] = sha256_of(path)
    write_private(folder / _RECORD, json.dumps(record | {"tried": {"scans": tried}}).encode())
    return kept_averages(folder)


def _worth_reading(jobs: Iterable[Job], done: frozenset[str]) -> list[list[Job]]:
    """Each person's scans, less those that needed a decision or are named as no wanted kind."""
    plain = [job for job in jobs if job.decision is None or job.decision.word == "pass"]
    having: dict[str | None, set[str]] = defaultdict(set)
    for job in plain:
        having[kind_by_name(job.file.path)].add(job.person)
    unnamed = having[None]
    wanted = {kind for kind in having if len(having[kind] | unnamed) >= LEAST_PEOPLE} - done
    people = defaultdict(list)
    for job in plain:
        if wanted and kind_by_name(job.file.path) in (None, *wanted):
            people[job.person].append(job)
    return list(people.values()) if len(people) >= LEAST_PEOPLE else []


def _stamp(file: ScanFile) -> object:
    with suppress(OSError):
        return [(found.st_size, found.st_mtime_ns) for found in map(Path.stat, file.files)]
    return None


def _shares_of(
    template: Path | None, done: frozenset[str], jobs: Sequence[Job]
) -> dict[str, Field]:
    """One person's first whole head of each kind. A raw scan comes before its derivatives."""
    shares: dict[str, Field] = {}
    for job in sorted(jobs, key=lambda job: len(job.file.path.parts)):
        with suppress(InputError):  # It is reported when the scan is cut.
            if kind_by_name(job.file.path) in shares or open_scan(job.file).frames > 1:
                continue
            subject = Subject([job], load_template(template))
            one = subject.own_scan(job)
            kind, placement = subject.kind_to_reface(one), one.found.placement
            is_new = kind not in shares and kind not in done and one.found.state == "face"
            if not (kind and placement and is_new):
                continue
            if head := on_reference(subject.volume_of(one.scan), placement):
                shares[kind] = share_of_average(head)
    return shares


def as_nifti(values: Field | NDArray[np.uint8], affine: Affine) -> bytes:
    import nibabel  # It needs the extra.

    image = nibabel.Nifti1Image(values, affine)  # type: ignore[no-untyped-call]
    return image.to_bytes()


def custody_notes(averages: Averages) -> Iterator[str]:
    """Tell the custodian where the averages that were made are, and why they must be kept."""
    if made := {kind: one.file.path.parent for kind, one in averages.items() if one.made}:
        yield (
            f"The average of the {listing(sorted(made))} scans is in {min(made.values())}. Keep "
            "it, and do not share it. It is reused when scans are added or withdrawn, because two "
            "averages that differ by a few people give away those people's faces. For another "
            "release of these people, give that folder to --average."
        )
