"""The gate before release: no face, name or date anywhere in a tree."""

from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from os.path import realpath
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl

from faceaudit.compute import map_on_all_cores
from faceaudit.errors import InputError, names_arguments, refuse
from faceaudit.extras import require_extra
from faceaudit.files import StrPath, private_folder, write_private
from faceaudit.inputs.tables import to_csv
from faceaudit.progress import Progress, quietly
from faceaudit.studies.mri.head.average import Face, Panel, on_reference
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.metadata.fields import USUAL, Clearing
from faceaudit.studies.mri.metadata.other_files import Obstacle, inspect_file
from faceaudit.studies.mri.release.averages import (
    FOLDER,
    AverageFile,
    given_averages,
    kept_averages,
    kind_to_reface,
)
from faceaudit.studies.mri.release.bids import dangling, dated_names
from faceaudit.studies.mri.release.decisions import Decision, may_pass, read_decisions
from faceaudit.studies.mri.release.destination import UNFINISHED, ledger_folder
from faceaudit.studies.mri.release.options import ReleaseOptions
from faceaudit.studies.mri.release.subjects import Examined, Job, Subject, is_blank, survey
from faceaudit.studies.mri.scans.scan import ScanFile, find_scans
from faceaudit.studies.mri.scans.volume import Affine, is_noise
from faceaudit.text import listing, printable

_LOOK = "Deface it; or say in --decisions how it was cut, or that you have looked and it may pass."
_STILL_HERE = "It was decided to leave this out, and it is here."
TABLE = "check.csv"


class Row(NamedTuple):
    path: str
    verdict: Literal["pass", "fail", "unreadable"]
    reason: str


Treatment = Literal["cut", "refaced", "uncut"]


class Judged(NamedTuple):
    """A scan's row, what its voxels show was done to it, and where its head lies."""

    row: Row
    treatment: Treatment = "uncut"
    to_template: Affine | None = None


class Suspect(NamedTuple):
    """A face that is no known average's, and its scan's verdict if others share it."""

    kind: str
    face: Face
    if_shared: Judged


@dataclass(frozen=True)
class CheckedScans:
    """``table`` has every scan, and every other file that does not pass."""

    table: pl.DataFrame
    scans: int
    others: int
    notes: list[str]
    treatments: dict[str, Treatment]
    """By each scan's ``path``. One that still has its face, or never had one, is ``uncut``."""
    to_template: dict[str, Affine]
    """For each head that was placed, the affine from its world to MNI millimetres."""

    @property
    def faults(self) -> pl.DataFrame:
        return self.table.remove(verdict="pass")

    @property
    def passed(self) -> bool:
        return self.faults.is_empty()


@names_arguments
def check_scans(
    dataset: StrPath,
    *,
    output: StrPath | None = None,
    template: StrPath | None = None,
    decisions: StrPath | None = None,
    average: StrPath | None = None,
    keep: str | Sequence[str] | None = None,
    clear: str | Sequence[str] | None = None,
    study: StrPath | None = None,
    progress: Progress = quietly,
) -> CheckedScans:
    """Check that scans are free of faces, names and dates, before they are shared.

    A bare name in free text or in a file's name is not recognised. This needs the extra ``mri``.

    Parameters
    ----------
    dataset : str or path-like
        The folder or file to be shared. Hidden folders are searched too.
    output : str or path-like, optional
        A folder in which to save the table as ``check.csv``. Without it, nothing is written.
    template : str or path-like, optional
        A reference head in MNI space, in place of the built-in one.
    decisions : str or path-like, optional
        The table that ``deface`` takes. It can pass a picture, but never a header.
    average : str or path-like, optional
        The head that ``reface`` was given. Without it, a refaced scan passes if its face is that of
        the average kept beside the data set, or is shared by two other people's scans.
    keep, clear : str or list of str, optional
        DICOM keywords, sidecar keys and columns to keep or to clear, against the usual rule.
    study : str or path-like, optional
        A TOML file with any of these options. Arguments win.
    progress : callable, optional
        Called with the name of a step, the work done and the work in all.

    Returns
    -------
    CheckedScans
        ``passed`` says whether all is well. ``table`` is a polars data frame with ``path``,
        ``verdict`` (``pass``, ``fail`` or ``unreadable``) and ``reason``, for every scan and every
        other file that does not pass; ``faults`` is the part that does not. ``scans`` and
        ``others`` count the files, and ``notes`` warn of dates in their names. ``treatments`` says
        by ``path`` whether each scan's voxels show it to be ``cut``, ``refaced`` or ``uncut``.

    Raises
    ------
    InputError
        If there is no scan, or the template cannot be used.

    Examples
    --------
    >>> import nibabel
    >>> import numpy as np
    >>> import faceaudit
    >>> from faceaudit.simulate.head import simulate_head
    >>> head, _ = simulate_head(np.random.default_rng(0), voxel=3.0)
    >>> nibabel.save(nibabel.Nifti1Image(head.values, head.affine), "head.nii")
    >>> faceaudit.check_scans("head.nii").table.select("path", "verdict").rows()
    [('head.nii', 'fail')]
    """
    given = {name: value for name, value in locals().items() if name in ReleaseOptions.model_fields}
    require_extra("mri", "Reading head scans")
    options = ReleaseOptions.gather(given)
    dataset, template = Path(dataset), options.template
    file = None if output is None else Path(output, TABLE)
    root = dataset if dataset.is_dir() else dataset.parent
    scans, others = contents_of(dataset, root)
    load_template(template)  # A bad one is refused before anything is written.
    averages = [*given_averages(options.average, scans).values()]
    averages += kept_averages(ledger_folder(dataset) / FOLDER).values()
    decided = read_decisions(options.decisions, root, scans, others)
    surveyed = survey(root, scans, others, options)
    clearing = surveyed.clearing
    rows = [row for p in others if (row := _row_for_other(p, root, clearing, decided.of.get(p)))]
    if not scans and not rows:
        raise refuse("There is no scan here.", "Name the folder that will be shared.", dataset)
    judged = {row.path for row in rows}
    rows += [Row(name, "fail", why) for name, why in dangling(dataset) if name not in judged]
    if file:
        _prepare_output(file)
    near = surveyed.neighbours()
    subjects = [
        [Job(scan, clearing, near[scan], decided.of.get(scan)) for scan in group]
        for group in surveyed.groups(scans)
    ]
    judged_scans = _judge_scans(subjects, surveyed.people, template, averages, progress)
    rows += [one.row for one in judged_scans]
    cells = [tuple(map(printable, row)) for row in sorted(rows)]
    table = pl.DataFrame(cells, Row._fields, orient="row")
    if file:
        write_private(file, to_csv(table))
    paths = [*(file for scan in scans for file in scan.files), *others]
    notes = dated_names(path.relative_to(root).as_posix() for path in paths)
    notes += decided.notes(expect_absent=True)
    named = {printable(one.row.path): one for one in judged_scans}
    treatments = {name: one.treatment for name, one in named.items()}
    placed = {name: one.to_template for name, one in named.items() if one.to_template is not None}
    return CheckedScans(table, len(scans), len(others), notes, treatments, placed)


def _prepare_output(file: Path) -> None:
    """Make the folder and remove an earlier ``check.csv``. Any other file there is refused."""
    private_folder(file.parent)
    start = file.read_bytes().removeprefix(BOM_UTF8)[:20].strip() if file.is_file() else b""
    if start not in (b"", ",".join(Row._fields).encode()):
        what = "This file would be replaced, and is not as a check wrote it."
        raise refuse(what, "Name another folder, or move this file away.", file)
    file.unlink(missing_ok=True)  # An older pass must not outlive a run that is killed.


def contents_of(dataset: Path, root: Path) -> tuple[list[ScanFile], list[Path]]:
    """The scans and other files, even in hidden folders, where git-annex keeps the originals."""
    found = find_scans(dataset)
    scans, others, hidden = found.scans, found.others, found.hidden
    seen = {realpath(path) for path in (dataset, *others, *(scan.path for scan in scans))}
    for folder in hidden:
        if realpath(folder) in seen:
            continue
        seen.add(realpath(folder))
        inner = find_scans(folder)
        hidden += inner.hidden
        others += [path for path in inner.others if realpath(path) not in seen]
        scans += [
            replace(scan, name=(folder.relative_to(root) / scan.name).as_posix())
            for scan in inner.scans
            if realpath(scan.path) not in seen
        ]
    return scans, others


def _row_for_other(
    path: Path, root: Path, clearing: Clearing, decision: Decision | None
) -> Row | None:
    """The row of a file that is not a scan; None if it passes with no decision."""
    name = path.relative_to(root).as_posix()
    if path.name == UNFINISHED:
        return Row(name, "fail", "The run that was defacing this tree did not finish.")
    if decision and decision.word == "leave_out":
        return Row(name, "fail", _STILL_HERE)
    if not (fault := judge_other(path, name, clearing)):
        return None
    if decision and may_pass(path, name, decision, clearing):
        return Row(name, "pass", f"{decision} {fault[1]}")
    return Row(name, *fault)


def judge_other(
    path: Path, name: str, clearing: Clearing = USUAL
) -> tuple[Literal["fail", "unreadable"], str] | None:
    """The verdict and reason for a file that is not a scan; None if it passes."""
    found = inspect_file(path, name, clearing)
    if isinstance(found, Obstacle):
        return "fail" if found.kind == "personal" else "unreadable", f"{found.what} {found.fix}"
    if found is None or not found.changes:
        return None
    keys = listing(sorted(found.changes))
    return "fail", f"A name, date, id, address, age over 89 or bulk data may be in {keys}."


def _judge_scans(
    subjects: list[list[Job]],
    people: dict[ScanFile, str],
    template: Path | None,
    averages: list[AverageFile],
    progress: Progress,
) -> list[Judged]:
    """Judge each subject on all cores, and here compare the faces that are left with each other."""
    judged: dict[str, Judged] = {}
    if_shared: dict[str, Judged] = {}
    panels: dict[str, Panel] = defaultdict(Panel)
    with closing(
        map_on_all_cores(partial(_judge_subject, template, averages), subjects)
    ) as results:
        for jobs, of_subject in zip(subjects, results, strict=True):
            for job, (one, suspect) in zip(jobs, of_subject, strict=True):
                judged[name := str(job.file.path)] = one
                if suspect:
                    if_shared[name] = suspect.if_shared
                    panels[suspect.kind].add(name, people[job.file], suspect.face)
            progress("Checking", len(judged), len(people))
    judged |= {name: if_shared[name] for panel in panels.values() for name in panel.shared}
    return list(judged.values())


def _judge_subject(
    template: Path | None, averages: list[AverageFile], jobs: Sequence[Job]
) -> list[tuple[Judged, Suspect | None]]:
    subject = Subject(jobs, load_template(template))
    return [_judge_scan(job, subject, averages) for job in jobs]


def _judge_scan(
    job: Job, subject: Subject, averages: list[AverageFile]
) -> tuple[Judged, Suspect | None]:
    name = job.file.name
    if job.decision and job.decision.word == "leave_out":
        return Judged(Row(name, "fail", _STILL_HERE)), None
    try:
        one = subject.own_scan(job)
        fields = one.scan.identifiers()
        is_faceless, reason = _is_faceless(one, job, subject)
        is_cut = is_faceless and _is_cut(one, job, subject)
        kind, face = _face_in(one, subject) or ("", None)
    except InputError as error:
        why = f"{error.problems[0].what} {error.problems[0].fix}"
        return Judged(Row(name, "unreadable", why)), None

    def judged(passes: bool, reason: str, treatment: Treatment) -> Judged:
        faults = [] if passes else [reason]
        if fields:
            faults.append(f"A name, date or bulk data is in the header's {listing(fields)}.")
        row = Row(name, "fail", " ".join(faults)) if faults else Row(name, "pass", reason)
        placement = one.found.placement
        return Judged(row, treatment, placement.to_template if placement else None)

    if face and any(face.is_that_of(average.head()) for average in averages):
        return judged(True, "Its face is the average's.", "refaced"), None
    shared = judged(True, "Its face is the one that other people's scans share.", "refaced")
    suspect = Suspect(kind, face, shared) if face else None
    return judged(is_faceless, reason, "cut" if is_cut else "uncut"), suspect


def _face_in(one: Examined, subject: Subject) -> tuple[str, Face] | None:
    """A scan's kind and its face, if it has one that may be an average. A wrapped nose is none."""
    placement = one.found.placement
    if one.found.state != "face" or placement is None or placement.wrapped is not None:
        return None
    kind = kind_to_reface(one, subject)
    head = on_reference(subject.volume_of(one.scan), placement) if kind else None
    return (kind, Face(head, placement)) if kind and head else None


def _is_cut(one: Examined, job: Job, subject: Subject) -> bool:
    """Whether a scan that passes is a head that lost its face, and not one that never had any."""
    found = one.found
    if found.state == "no_face":
        return found.has_scalp
    if found.state != "unplaced" or (job.decision and not job.decision.using):
        return False
    return not is_noise(subject.volume_of(one.scan).values)


def _is_faceless(one: Examined, job: Job, subject: Subject) -> tuple[bool, str]:
    """Whether a face is ruled out, and why or why not."""
    found, decision = one.found, job.decision
    if found.state in ("no_face", "no_head"):
        return True, found.reason
    if decision and not decision.using and not (decision.is_broad and found.state == "face"):
        return True, f"{decision} {found.reason}"
    if found.state == "face":
        return False, found.reason
    volume = subject.volume_of(one.scan)
    if decision and is_blank(volume, subject.decided_cut(one, decision)[0]):
        return True, f"The region that was named is blank. {decision}"
    for reference, reason in subject.references(one, job):
        placement = reference.found.placement  # If its face is real, it fails by itself.
        region = (
            placement.removed(one.scan.shape, one.scan.affine, rims=False) if placement else None
        )
        if region is not None and is_blank(volume, region, may_be_out_of_view=True):
            return True, reason
    if why := subject.why_faceless(one, job):
        return True, why
    if one.scan.modality == "MR" and is_noise(volume.values):
        return True, "It holds only noise."
    return False, f"A face cannot be ruled out. {found.reason} {_LOOK}"
