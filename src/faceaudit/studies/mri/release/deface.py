"""A copy of a scan, a series or a data set with no face, name or date in it."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from faceaudit.compute import map_on_all_cores, using
from faceaudit.errors import Problems, names_arguments, refuse
from faceaudit.extras import require_extra
from faceaudit.files import StrPath
from faceaudit.progress import Progress, quietly
from faceaudit.studies.mri.formats import BESIDE_A_SCAN, drafts_of, is_bids, place_of, subject_of
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.metadata.fields import Clearing
from faceaudit.studies.mri.metadata.other_files import Obstacle, inspect_file
from faceaudit.studies.mri.metadata.sidecars import (
    OfSubject,
)
from faceaudit.studies.mri.release.averages import (
    FOLDER,
    Averages,
    custody_notes,
    given_averages,
    make_averages,
)
from faceaudit.studies.mri.release.bids import dated_names, record_defacing, remove_references
from faceaudit.studies.mri.release.cut import ONLY_CUT, cut_subject
from faceaudit.studies.mri.release.decisions import (
    Decision,
    Decisions,
    Defaced,
    NotDefaced,
    Outcome,
    Word,
    may_pass,
    read_decisions,
)
from faceaudit.studies.mri.release.destination import CopyPlan, Ledger, open_ledger, plan_copy
from faceaudit.studies.mri.release.options import ReleaseOptions
from faceaudit.studies.mri.release.review import check_sheet_path, write_sheet
from faceaudit.studies.mri.release.subjects import Job, Survey, survey
from faceaudit.studies.mri.scans.scan import ScanFile, ScanListing, only_scan
from faceaudit.text import count, listing


@names_arguments
def deface(
    input: StrPath,
    output: StrPath,
    *,
    template: StrPath | None = None,
    review: StrPath | None = None,
    cut_like: StrPath | None = None,
    mask: StrPath | None = None,
    decisions: StrPath | None = None,
    shift_dates: bool | None = None,
    date_key: StrPath | None = None,
    masks: StrPath | None = None,
    participants: str | Sequence[str] | None = None,
    kinds: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    clear: str | Sequence[str] | None = None,
    study: StrPath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = quietly,
) -> Defaced:
    """Write a copy of head scans without faces, names or dates.

    The input is never changed. Run again, it does only what is left or has changed. This needs the
    extra ``mri``.

    Parameters
    ----------
    input : str or path-like
        A NIfTI or MGZ file, a DICOM folder or a BIDS data set.
    output : str or path-like
        The new file or folder.
    template : str or path-like, optional
        A reference head in MNI space, in place of the built-in one.
    review : str or path-like, optional
        An HTML file in which to show each head before and after. It shows faces: do not share it.
    cut_like : str or path-like, optional
        A scan in which the head lies in the same place. Its cut is used.
    mask : str or path-like, optional
        A volume that is not 0 over the region to remove.
    decisions : str or path-like, optional
        A table of ``path``, ``decision`` and ``reason``, from someone who has looked. A decision is
        ``pass``, ``uncut``, ``leave_out``, or ``cut_like`` or ``mask`` with a file in ``using``.
    shift_dates : bool, optional
        Move each subject's dates by one secret offset, in place of clearing them.
    date_key : str or path-like, optional
        The file that keeps that secret. It is made if absent, by default beside the output.
    masks : str or path-like, optional
        A folder in which to save each removed region.
    participants, kinds : str or list of str, optional
        Copy only these BIDS subjects, and only scans with these suffixes or in these folders.
    keep, clear : str or list of str, optional
        DICOM keywords, sidecar keys and columns to keep or to clear, against the usual rule.
    study : str or path-like, optional
        A TOML file with any of these options. Arguments win.
    workers : int, optional
        Run on Dask, with this many local workers.
    scheduler : str, optional
        Run on the Dask scheduler at this address.
    progress : callable, optional
        Called with the name of a step, the work done and the work in all.

    Returns
    -------
    Defaced
        ``scans`` and ``others`` have each file's ``name``, ``status`` and ``reason``.
        ``having(status)`` picks those that are ``defaced``, ``uncut``, ``copied``, ``scrubbed``,
        ``left_out`` or ``refused``.

    Raises
    ------
    NotDefaced
        Once all else is written, if a scan could not be. Its ``result`` is the ``Defaced``.
    InputError
        If there is no scan, or the copy would land on the input or on someone else's files.

    Examples
    --------
    >>> import nibabel
    >>> import numpy as np
    >>> import faceaudit
    >>> from faceaudit.simulate.head import simulate_head
    >>> head, _ = simulate_head(np.random.default_rng(0), voxel=3.0)
    >>> nibabel.save(nibabel.Nifti1Image(head.values, head.affine), "head.nii")
    >>> [scan.status for scan in faceaudit.deface("head.nii", "defaced.nii").scans]
    ['defaced']
    >>> faceaudit.check_scans("defaced.nii").passed
    True
    """
    given = {name: value for name, value in locals().items() if name in ReleaseOptions.model_fields}
    return _release(Path(input), Path(output), given, progress, refaces=False)


@names_arguments
def reface(
    input: StrPath,
    output: StrPath,
    *,
    average: StrPath | None = None,
    template: StrPath | None = None,
    review: StrPath | None = None,
    cut_like: StrPath | None = None,
    mask: StrPath | None = None,
    decisions: StrPath | None = None,
    shift_dates: bool | None = None,
    date_key: StrPath | None = None,
    masks: StrPath | None = None,
    participants: str | Sequence[str] | None = None,
    kinds: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    clear: str | Sequence[str] | None = None,
    study: StrPath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = quietly,
) -> Defaced:
    """Write a copy of head scans as ``deface`` does, with an average face in place of each cut.

    A hole misleads tools that fit the whole head, so use this if the brain will be measured. Each
    kind of scan that 20 people have is averaged once. The average is kept beside the output and
    reused, because two averages that differ by a few people give away those people's faces. A scan
    for which there is no average is only cut, and ``notes`` says so. This needs the extra ``mri``.

    Parameters
    ----------
    input : str or path-like
        A NIfTI or MGZ file, a DICOM folder or a BIDS data set.
    output : str or path-like
        The new file or folder.
    average : str or path-like, optional
        A whole head in MNI space that fills the scans of its kind, or a folder of several kinds.
    template, review, cut_like, mask, decisions, date_key, masks, study : str or path-like, optional
        As for ``deface``.
    shift_dates, participants, kinds, keep, clear, workers, scheduler, progress : optional
        As for ``deface``.

    Returns
    -------
    Defaced
        As from ``deface``. A scan whose cut was filled is ``defaced``, with ``is_refaced`` true.

    Raises
    ------
    NotDefaced
        Once all else is written, if a scan could not be. Its ``result`` is the ``Defaced``.
    InputError
        As ``deface`` does; or if ``average`` is no head in MNI space, or a kept average is lost.

    Examples
    --------
    >>> import nibabel
    >>> import numpy as np
    >>> import faceaudit
    >>> from faceaudit.simulate.head import simulate_head
    >>> for seed, name in enumerate(["head.nii", "average.nii"]):
    ...     head, _ = simulate_head(np.random.default_rng(seed), voxel=3.0)
    ...     nibabel.save(nibabel.Nifti1Image(head.values, head.affine), name)
    >>> faceaudit.reface("head.nii", "refaced.nii", average="average.nii").scans[0].is_refaced
    True
    >>> faceaudit.check_scans("refaced.nii", average="average.nii").treatments
    {'refaced.nii': 'refaced'}
    """
    given = {name: value for name, value in locals().items() if name in ReleaseOptions.model_fields}
    return _release(Path(input), Path(output), given, progress, refaces=True)


def _release(
    input: Path, output: Path, given: dict[str, Any], progress: Progress, *, refaces: bool
) -> Defaced:
    """The run of ``deface`` and of ``reface``, which differ only in what goes into the cuts."""
    require_extra("mri", "Defacing")
    options = ReleaseOptions.gather(given)
    Problems(options.conflicts()).raise_any()
    plan, everything = plan_copy(input, output, options)
    decided = _decisions(plan, everything, options)
    load_template(options.template)  # A bad one is refused before anything is written.
    averages = given_averages(options.average, everything.scans) if refaces else None
    if options.review:
        check_sheet_path(options.review, plan.input, output)
    with using(options.workers, options.scheduler):
        surveyed = survey(plan.root, everything.scans, everything.others, options)
        with open_ledger(plan) as ledger:
            if options.shift_dates:
                surveyed = replace(surveyed, date_key=ledger.date_key(options.date_key))
            near = surveyed.neighbours()

            def job(s: ScanFile) -> Job:
                rules = surveyed.clearing_of(s), near[s], decided.of.get(s)
                return Job(s, *rules, plan.targets(s), plan.masks.get(s))

            tasks = [list(map(job, group)) for group in surveyed.groups(plan.found.scans)]
            if averages is not None and ledger.folder:
                folder, people = ledger.folder / FOLDER, _by_person(tasks, surveyed)
                made = make_averages(folder, people, averages, options.template, progress)
                averages = made | averages
            scans, resumed = _cut_scans(plan, tasks, options.template, averages, ledger, progress)
            others = list(_copy_others(plan, scans, surveyed, decided, progress))
            edited = _finish_tree(plan, everything, scans) if plan.input.is_dir() else []
        first, *more = scans.values()
        is_bad_input = first.fix and first.confidence is None  # It was never examined.
        if is_bad_input and not more and not is_bids(plan.input):
            raise refuse(first.reason, first.fix, plan.input)
        if options.review:
            write_sheet(options.review, plan, scans, progress)
    notes = [*_notes(plan, scans, others), *decided.notes()]
    notes += [*_only_cut(scans), *custody_notes(averages or {})]
    if edited:
        notes.append(f"Scans that were not copied were taken out of {listing(edited)}.")
    if unchosen := len(everything.scans) - len(scans):
        notes.append(f"Not chosen, and so not copied: {count(unchosen, 'scan')}.")
    notes += _where_dates_key_is(options, ledger)
    notes += _rows_for_check(options, scans)
    result = Defaced(plan.output, [first, *more], others, resumed, notes)
    if result.having("refused"):
        raise NotDefaced(result)
    return result


def _decisions(plan: CopyPlan, everything: ScanListing, options: ReleaseOptions) -> Decisions:
    """The table's decisions, with ``--cut-like`` or ``--mask`` added as one for each scan.

    Among several scans, those options serve only the ones that cannot be placed.
    """
    decided = read_decisions(options.decisions, plan.root, everything.scans, everything.others)
    if path := options.cut_like or options.mask:
        scans = plan.found.scans
        if len({subject_of(scan.path, plan.root) for scan in scans}) > 1:
            fix = "Choose one with --participants, or give each scan a row in --decisions."
            raise refuse("One cut cannot serve several subjects.", fix, plan.input)
        using, among_many = only_scan(path), len(scans) > 1
        word: Word = "mask" if options.mask else "cut_like"
        for scan in scans:
            if scan not in decided.of or decided.of[scan].word == "pass":
                decided.of[scan] = Decision(word, "given as an option", using, among_many)
    return decided


def _by_person(tasks: list[list[Job]], surveyed: Survey) -> list[list[Job]]:
    """Each person's scans, less those about which someone has had to decide."""
    people = defaultdict(list)
    for job in (job for jobs in tasks for job in jobs):
        if job.decision is None or job.decision.word == "pass":
            people[surveyed.people[job.file]].append(job)
    return list(people.values())


def _only_cut(scans: dict[ScanFile, Outcome]) -> Iterator[str]:
    """Say which scans were to be refaced and were only cut, once for each reason."""
    names = defaultdict(list)
    for one in scans.values():
        if why := one.reason.partition(ONLY_CUT)[2]:
            names[why].append(one.name)
    for why, (first, *more) in names.items():
        yield f"{first}{f' and {len(more):,} more' if more else ''}: {ONLY_CUT}{why}"


def _cut_scans(
    plan: CopyPlan,
    tasks: list[list[Job]],
    template: Path | None,
    averages: Averages | None,
    ledger: Ledger,
    progress: Progress,
) -> tuple[dict[ScanFile, Outcome], int]:
    """Cut on all cores. Gives each outcome, and how many scans an earlier run had finished."""
    scans = plan.found.scans
    outcomes: dict[ScanFile, Outcome] = {}
    resumed = 0
    progress("Defacing", 0, len(scans))
    with closing(map_on_all_cores(partial(cut_subject, template, averages, ledger), tasks)) as cuts:
        for cut in cuts:
            outcomes |= cut.outcomes
            resumed += cut.was_done * sum(one.is_written for one in cut.outcomes.values())
            progress("Defacing", len(outcomes), len(scans))
    return {scan: outcomes[scan] for scan in scans}, resumed


def _copy_others(
    plan: CopyPlan,
    scans: dict[ScanFile, Outcome],
    surveyed: Survey,
    decided: Decisions,
    progress: Progress,
) -> Iterator[Outcome]:
    """Copy the files that are not scans. A sidecar is left out if its scan was not written."""
    written = {place_of(scan.path) for scan in scans if scans[scan].is_written}
    absent = {place_of(scan.path) for scan in scans} - written
    for done, path in enumerate(plan.found.others, 1):
        name, target = plan.name(path), plan.target(path)
        if path.suffix in BESIDE_A_SCAN and place_of(path) in absent:
            outcome = Outcome(name, "left_out", "Its scan was not written.")
        else:
            outcome = _copy_as_decided(path, name, target, surveyed, decided.of.get(path))
        if not outcome.is_written and not target.is_dir():
            target.unlink(missing_ok=True)
        progress("Copying", done, len(plan.found.others))
        yield outcome
    for folder in plan.found.hidden:
        yield Outcome(plan.name(folder), "left_out", "A hidden folder may keep the originals.")


def _copy_as_decided(
    path: Path, name: str, target: Path, surveyed: Survey, decision: Decision | None
) -> Outcome:
    """``copy_other``, unless a person's decision leaves the file out or lets it pass."""
    if decision and decision.word == "leave_out":
        return Outcome(name, "left_out", str(decision))
    outcome = copy_other(path, name, target, surveyed.clearing_of(path), surveyed.of_subject)
    if outcome.is_written:
        return outcome
    if decision and may_pass(path, name, decision, surveyed.clearing_of(path)):
        with drafts_of([target]) as (draft,):
            shutil.copyfile(path, draft)
        return Outcome(name, "copied", str(decision))
    if decision and not decision.is_broad:
        why = "Only leave_out can be decided for a header that cannot be cleared."
        return replace(outcome, reason=f"{outcome.reason} {why}")
    return outcome


def copy_other(
    path: Path, name: str, target: Path, clearing: Clearing, of_subject: OfSubject
) -> Outcome:
    """Copy a file that is not a scan, scrubbing it if it is a sidecar.

    One that cannot be read may be a scan, so it is refused, which fails the run. Any other that
    cannot be shared is left out.
    """
    found = inspect_file(path, name, clearing, of_subject)
    if isinstance(found, Obstacle):
        if found.kind == "unreadable":
            return Outcome(name, "refused", found.what, fix=found.fix)
        return Outcome(name, "left_out", f"{found.what} {found.fix}")
    changes, content = found or ({}, b"")
    with drafts_of([target]) as (draft,):
        if changes:
            draft.write_bytes(content)
        else:
            shutil.copyfile(path, draft)
    said = [
        f"{done}: {listing(sorted(key for key in changes if done in changes[key]))}."
        for done in sorted(set().union(*changes.values()))
    ]
    return Outcome(name, "scrubbed" if changes else "copied", " ".join(said))


def _finish_tree(
    plan: CopyPlan, everything: ScanListing, scans: dict[ScanFile, Outcome]
) -> list[str]:
    """Keep the copy valid BIDS. Gives the files that referred to a scan which it lacks."""
    for sidecar in plan.new_sidecars:
        sidecar.unlink(missing_ok=True)
    names = [plan.name(file) for scan in everything.scans for file in scan.files]
    edited = remove_references(plan.folder, names)
    cut = [plan.name(scan.path) for scan in scans if scans[scan].status == "defaced"]
    record_defacing(plan.folder, cut, [plan.name(s.path) for s in scans if scans[s].is_refaced])
    return edited


def _notes(plan: CopyPlan, scans: dict[ScanFile, Outcome], others: list[Outcome]) -> Iterator[str]:
    """Warn of dates in file names, and of files in the output that this run did not write."""
    written = [t for scan, one in scans.items() if one.is_written for t in plan.targets(scan)]
    if plan.file and not written and plan.file.exists():
        yield f"{plan.file} is an older file, and was left as it was."
    names = [target.relative_to(plan.folder).as_posix() for target in written]
    yield from dated_names([*names, *(one.name for one in others if one.is_written)])
    if plan.file is None:
        present = {path for path in plan.folder.rglob("*") if not path.is_dir()}
        if foreign := sorted(present - set(plan.all_targets)):
            yield (
                f"The output also holds {count(len(foreign), 'file')} that the input does not, "
                f"such as {foreign[0]}. Nothing was done to them."
            )


def _where_dates_key_is(options: ReleaseOptions, ledger: Ledger) -> Iterator[str]:
    if options.shift_dates:
        place = options.date_key or ledger.folder
        yield (
            f"The secret of the dates is in {place}. Keep it, and do not share it."
            if place
            else "The offset was not kept. To use one offset for several files, give --date-key."
        )


def _rows_for_check(options: ReleaseOptions, scans: dict[ScanFile, Outcome]) -> list[str]:
    """Say how to tell ``check`` about a cut given as an option, which it may not recognise."""
    using, word = (options.cut_like, "cut_like") if options.cut_like else (options.mask, "mask")
    cut = [one.name for one in scans.values() if one.status == "defaced" and not one.confidence]
    if not (using and cut):
        return []
    return [
        f"If check cannot place {cut[0]} either, give it --decisions, with a table whose columns "
        f"are path, decision, reason and using: here {word} as the decision, using {using}."
    ]
