"""The gate before release: no face, name or date anywhere in a tree."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from os.path import realpath
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from scipy import ndimage

from faceaudit.compute import map_with_progress
from faceaudit.errors import InputError, names_arguments, refuse
from faceaudit.extras import require_extra
from faceaudit.files import StrPath, check_list_file, private_folder, write_private
from faceaudit.inputs.tables import to_csv
from faceaudit.notes import Progress, listing, printable, quietly
from faceaudit.studies.mri.head.average import Face, Panel, on_reference
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.metadata.fields import Clearing
from faceaudit.studies.mri.metadata.other_files import inspect_file
from faceaudit.studies.mri.metadata.sidecars import Scrubbed
from faceaudit.studies.mri.options import ReleaseOptions
from faceaudit.studies.mri.release.averages import AverageFile, given_averages, kept_averages
from faceaudit.studies.mri.release.bids import dangling, dated_names
from faceaudit.studies.mri.release.decisions import Decision, read_decisions
from faceaudit.studies.mri.release.destination import UNFINISHED, averages_folder, files_of
from faceaudit.studies.mri.release.subjects import Examined, Job, Subject, Survey
from faceaudit.studies.mri.scans.scan import ScanFile, ScanListing, find_scans
from faceaudit.studies.mri.scans.volume import Affine, Mask, Volume, is_noise

_LOOK = "Deface it; or say in --decisions how it was cut, or that you have looked and it may pass."
_STILL_HERE = "It was decided to leave this out, and it is here."
_COLUMNS = ("path", "verdict", "reason")
_EARLIER_CHECK = f"(\ufeff)?({','.join(_COLUMNS)}|$)"
"""How a ``check.csv`` starts, even if a spreadsheet saved it again or it was left empty."""
_SLACK_MM = 6.0
"""How far a placement may move once the face is gone."""

Treatment = Literal["cut", "refaced", "uncut"]


class Row(NamedTuple):
    """A file's verdict. A scan also has what its voxels show was done, and where its head lies."""

    path: str
    verdict: Literal["pass", "fail", "unreadable"]
    reason: str
    treatment: Treatment = "uncut"
    to_template: Affine | None = None


class Suspect(NamedTuple):
    """A face that is no known average's, and its scan's row if other people's scans share it."""

    kind: str
    face: Face
    if_shared: Row


@dataclass(frozen=True)
class CheckedScans:
    """``table`` has every scan, and every other file that does not pass."""

    table: pl.DataFrame
    scans: int
    others: int
    notes: list[str]
    rows: dict[ScanFile, Row] = field(repr=False)
    other_files: list[Path] = field(repr=False)

    @property
    def treatments(self) -> dict[str, Treatment]:
        """By each scan's ``path``. One that still has its face, or never had one, is ``uncut``."""
        return {printable(row.path): row.treatment for row in self.rows.values()}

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
    dataset = Path(dataset)
    file = None if output is None else Path(output, "check.csv")
    root = dataset if dataset.is_dir() else dataset.parent
    found = _contents_of(dataset, root)
    load_template(options.template)  # A bad one is refused before anything is written.
    averages = [*given_averages(options.average, found.scans).values()]
    averages += kept_averages(averages_folder(dataset)).values()
    decided = read_decisions(options.decisions, root, found.scans, found.others)
    survey = Survey(root, found, options)
    others: dict[str, Row] = {}
    for path in found.others:
        name = path.relative_to(root).as_posix()
        if row := judge_other(path, name, survey.clearing, decided.of.get(path)):
            others[name] = row
    if not found.scans and not others:
        raise refuse("There is no scan here.", "Name the folder that will be shared.", dataset)
    for name, why in dangling(dataset):
        others.setdefault(name, Row(name, "fail", why))
    if file:
        private_folder(file.parent)
        check_list_file(file, _EARLIER_CHECK, "-o")
        file.unlink(missing_ok=True)  # An older pass must not outlive a run that is killed.
    scans = _judge_scans(survey.jobs(found.scans, decided), options.template, averages, progress)
    cells = sorted(
        (row.path, row.verdict, row.reason) for row in (*others.values(), *scans.values())
    )
    table = pl.DataFrame([tuple(map(printable, row)) for row in cells], _COLUMNS, orient="row")
    if file:
        write_private(file, to_csv(table))
    notes = dated_names(path.relative_to(root).as_posix() for path in files_of(found))
    notes += [note for word, note in decided.unused if word != "leave_out"]
    rows = {scan: scans[scan] for scan in found.scans}
    return CheckedScans(table, len(rows), len(found.others), notes, rows, found.others)


def _contents_of(dataset: Path, root: Path) -> ScanListing:
    """The scans and other files, even in hidden folders, where git-annex keeps the originals."""
    found = find_scans(dataset)
    seen = {realpath(path) for path in (dataset, *found.others, *(s.path for s in found.scans))}
    for folder in found.hidden:
        if realpath(folder) in seen:
            continue
        seen.add(realpath(folder))
        inner = find_scans(folder)
        found.hidden.extend(inner.hidden)
        found.others.extend(path for path in inner.others if realpath(path) not in seen)
        found.scans.extend(
            replace(scan, name=(folder.relative_to(root) / scan.name).as_posix())
            for scan in inner.scans
            if realpath(scan.path) not in seen
        )
    return found


def judge_other(path: Path, name: str, clearing: Clearing, decision: Decision | None) -> Row | None:
    """The row of a file that is not a scan; None if it passes with no decision."""
    if path.name == UNFINISHED:
        return Row(name, "fail", "The run that was defacing this tree did not finish.")
    if decision and decision.word == "leave_out":
        return Row(name, "fail", _STILL_HERE)
    if not (found := inspect_file(path, name, clearing)):
        return None
    if isinstance(found, Scrubbed):
        keys = listing(sorted(found.changes))
        why = f"A name, date, id, address, age over 89 or bulk data may be in {keys}."
        return Row(name, "fail", why)
    why, is_personal = f"{found.what} {found.fix}", found.kind == "personal"
    if decision and decision.lets_pass(path, is_personal=is_personal):
        return Row(name, "pass", f"{decision} {why}")
    return Row(name, "fail" if is_personal else "unreadable", why)


def _judge_scans(
    tasks: list[list[Job]], template: Path | None, averages: list[AverageFile], progress: Progress
) -> dict[ScanFile, Row]:
    """Judge each subject on all cores, and here compare the faces that are left with each other."""
    rows: dict[ScanFile, Row] = {}
    if_shared: dict[str, tuple[ScanFile, Row]] = {}
    panels: dict[str, Panel] = defaultdict(Panel)
    work = partial(_judge_subject, template, averages)
    results = chain.from_iterable(map_with_progress(work, tasks, progress, "Checking", len))
    for job, (row, suspect) in zip(chain(*tasks), results, strict=True):
        rows[job.file] = row
        if suspect:
            if_shared[name := str(job.file.path)] = job.file, suspect.if_shared
            panels[suspect.kind].add(name, job.person, suspect.face)
    return rows | dict(if_shared[name] for panel in panels.values() for name in panel.shared)


def _judge_subject(
    template: Path | None, averages: list[AverageFile], jobs: Sequence[Job]
) -> list[tuple[Row, Suspect | None]]:
    subject = Subject(jobs, load_template(template))
    return [_judge_scan(job, subject, averages) for job in jobs]


def _judge_scan(
    job: Job, subject: Subject, averages: list[AverageFile]
) -> tuple[Row, Suspect | None]:
    """A scan's row, by its header and its voxels; and its face, if that may prove to be shared."""
    name = job.file.name
    if job.decision and job.decision.word == "leave_out":
        return Row(name, "fail", _STILL_HERE), None
    try:
        one = subject.own_scan(job)
        fields = one.scan.identifiers()
        treatment, reason = _faceless(one, job, subject)
        kind, face = _face_in(one, subject) or ("", None)
    except InputError as error:
        return Row(name, "unreadable", f"{error.problems[0].what} {error.problems[0].fix}"), None

    def row(treatment: Treatment | None, reason: str) -> Row:
        faults = [] if treatment else [reason]
        if fields:
            faults.append(f"A name, date or bulk data is in the header's {listing(fields)}.")
        placed = one.found.placement.to_template if one.found.placement else None
        reason = " ".join(faults) or reason
        return Row(name, "fail" if faults else "pass", reason, treatment or "uncut", placed)

    if face and any(face.is_that_of(average.head()) for average in averages):
        return row("refaced", "Its face is the average's."), None
    shared = row("refaced", "Its face is the one that other people's scans share.")
    return row(treatment, reason), Suspect(kind, face, shared) if face else None


def _face_in(one: Examined, subject: Subject) -> tuple[str, Face] | None:
    """A scan's kind and its face, if it has one that may be an average. A wrapped nose is none."""
    placement = one.found.placement
    if one.found.state != "face" or placement is None or placement.wrapped is not None:
        return None
    kind = subject.kind_to_reface(one)
    head = on_reference(subject.volume_of(one.scan), placement) if kind else None
    return (kind, Face(head, placement)) if kind and head else None


def _faceless(one: Examined, job: Job, subject: Subject) -> tuple[Treatment | None, str]:
    """Whether a scan lost its face, or passes uncut, or (None) may have one; and the reason."""
    scan, found, decision = one.scan, one.found, job.decision
    if found.state in ("no_face", "no_head"):
        return "cut" if found.state == "no_face" and found.has_scalp else "uncut", found.reason
    if decision and not decision.using and not (decision.is_broad and found.state == "face"):
        return "uncut", f"{decision} {found.reason}"
    if found.state == "face":
        return None, found.reason
    volume = subject.volume_of(scan)
    treatment: Treatment = "uncut" if is_noise(volume.values) else "cut"
    if decision and _is_blank(volume, subject.decided_cut(one, decision)[0]):
        return treatment, f"The region that was named is blank. {decision}"
    for reference, reason in subject.references(one, job):
        placement = reference.found.placement  # If its face is real, it fails by itself.
        region = placement.removed(scan.shape, scan.affine, rims=False) if placement else None
        if region is not None and _is_blank(volume, region, may_be_out_of_view=True):
            return treatment, reason
    if why := subject.why_faceless(one, job):
        return treatment, why
    if scan.modality == "MR" and treatment == "uncut":
        return treatment, "It holds only noise."
    return None, f"A face cannot be ruled out. {found.reason} {_LOOK}"


def _is_blank(volume: Volume, region: Mask, *, may_be_out_of_view: bool = False) -> bool:
    """Whether the scan has one value throughout this region, apart from the region's edge."""
    width = 2 * np.ceil(_SLACK_MM / volume.voxel_size).astype(int) + 1
    core = volume.values[ndimage.minimum_filter(region, tuple(width), mode="nearest")]
    return bool(core.min() == core.max()) if core.size else may_be_out_of_view
