"""A copy of a scan, a series or a data set with no face, name or date in it.

A run cuts each subject's scans, copies the other files, and leaves the copy valid BIDS.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from faceaudit import __version__
from faceaudit.compute import map_with_progress, using
from faceaudit.errors import InputError, Problems, names_arguments, refuse
from faceaudit.extras import require_extra
from faceaudit.files import StrPath, drafts_of
from faceaudit.notes import Progress, count, listing, quietly
from faceaudit.studies.mri import formats
from faceaudit.studies.mri.head.average import LEAST_PEOPLE, fill_from
from faceaudit.studies.mri.head.face import Placement
from faceaudit.studies.mri.head.registration import lines_up
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.metadata.fields import Clearing
from faceaudit.studies.mri.metadata.other_files import inspect_file
from faceaudit.studies.mri.metadata.sidecars import Scrubbed
from faceaudit.studies.mri.options import ReleaseOptions
from faceaudit.studies.mri.release import bids, destination
from faceaudit.studies.mri.release.averages import (
    Averages,
    as_nifti,
    custody_notes,
    given_averages,
    make_averages,
)
from faceaudit.studies.mri.release.decisions import (
    ONE_CUT,
    Decision,
    Decisions,
    Defaced,
    NotDefaced,
    Outcome,
    Status,
    Word,
    by_message,
    read_decisions,
)
from faceaudit.studies.mri.release.destination import CopyPlan, Ledger
from faceaudit.studies.mri.release.review import check_sheet_path, write_sheet
from faceaudit.studies.mri.release.subjects import Examined, Job, Subject, Survey
from faceaudit.studies.mri.render import wrapped_voxels
from faceaudit.studies.mri.scans.scan import ScanFile, only_scan
from faceaudit.studies.mri.scans.volume import Field, Mask

Outcomes = dict[ScanFile, Outcome]
Outputs = list[tuple[Job, tuple[Path, ...]]]
"""A subject's jobs, each with the files to write."""
Done = tuple[list[Outcome], bool]
"""Their outcomes, and whether those are an earlier run's."""

_IF_UNPLACED = (
    "Give --cut-like a scan in which the head lies in the same place, or --mask a region to "
    "remove. In a data set, give it a row in --decisions: cut_like, mask, uncut or leave_out."
)
_MUST_BE_CLEARED = " Only leave_out can be decided for a header that cannot be cleared."
_CHECK_MASK = "Give a mask on this scan that is 1 over the face, and 0 over all that stays."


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
    plan = destination.plan_copy(input, output, options)
    decided = _decisions(plan, options)
    load_template(options.template)  # A bad one is refused before anything is written.
    averages = given_averages(options.average, plan.everything.scans) if refaces else None
    if options.review:
        check_sheet_path(options.review, input, output)
    with using(options.workers, options.scheduler):
        survey = Survey(plan.root, plan.everything, options)
        with destination.open_ledger(plan) as (ledger, own_files):
            if options.shift_dates:
                survey.shift_dates(ledger.date_key(options.date_key))
            tasks = survey.jobs(plan.chosen.scans, decided)
            if averages is not None and ledger.folder:
                folder, jobs = destination.averages_folder(output), chain(*tasks)
                made = make_averages(folder, jobs, averages, options.template, progress)
                averages = made | averages  # One that is given comes before one that was kept.
            cut = partial(_cut_subject, options.template, averages, ledger)
            scans, resumed = _cut_scans(plan, tasks, cut, progress)
            others = list(_copy_others(plan, scans, survey, decided, progress))
            edited = _finish_tree(plan, scans, own_files) if input.is_dir() else []
        first, *more = scans.values()
        is_bad_input = first.fix and first.confidence is None  # It was never examined.
        if is_bad_input and not more and not formats.is_bids(input):
            raise refuse(first.reason, first.fix, input)
        if options.review:
            write_sheet(options.review, plan, scans, progress)
    notes = [*_warnings(plan, scans, others), *(note for _, note in decided.unused)]
    notes += by_message((one.name, one.why_only_cut) for one in scans.values())
    notes += custody_notes(averages or {})
    if edited:
        notes.append(f"Scans that the copy lacks were taken out of {listing(edited)}.")
    if unchosen := len(plan.everything.scans) - len(scans):
        notes.append(f"Not chosen, and so not copied: {count(unchosen, 'scan')}.")
    notes += _advice(options, ledger, scans.values())
    result = Defaced(plan.output, [first, *more], others, resumed, notes)
    if result.having("refused"):
        raise NotDefaced(result)
    return result


def _decisions(plan: CopyPlan, options: ReleaseOptions) -> Decisions:
    """The table's decisions, with ``--cut-like`` or ``--mask`` added as one for each scan.

    Among several scans, those options serve only the ones that cannot be placed.
    """
    found, scans = plan.everything, plan.chosen.scans
    decided = read_decisions(options.decisions, plan.root, found.scans, found.others)
    if path := options.cut_like or options.mask:
        if len({formats.subject_of(scan.path, plan.root) for scan in scans}) > 1:
            fix = "Choose one with --participants, or give each scan a row in --decisions."
            raise refuse(ONE_CUT, fix, plan.input)
        word: Word = "mask" if options.mask else "cut_like"
        given = Decision(word, "given as an option", only_scan(path), fallback=len(scans) > 1)
        for scan in scans:
            if scan not in decided.of or decided.of[scan].word == "pass":
                decided.of[scan] = given
    return decided


def _warnings(plan: CopyPlan, scans: Outcomes, others: list[Outcome]) -> Iterator[str]:
    """Warn of dates in file names, and of files in the output that this run did not write."""
    written = [t for scan, one in scans.items() if one.is_written for t in plan.targets(scan)]
    if plan.file and not written and plan.file.exists():
        yield f"{plan.file} is an older file, and was left as it was."
    names = [target.relative_to(plan.folder).as_posix() for target in written]
    yield from bids.dated_names([*names, *(one.name for one in others if one.is_written)])
    if plan.file is None:
        present = {path for path in plan.folder.rglob("*") if not path.is_dir()}
        if foreign := sorted(present - plan.sources.keys()):
            yield (
                f"The output also holds {count(len(foreign), 'file')} that the input does not, "
                f"such as {foreign[0]}. Nothing was done to them."
            )


def _advice(options: ReleaseOptions, ledger: Ledger, scans: Iterable[Outcome]) -> Iterator[str]:
    """Say where the dates' key is, and how to tell ``check`` about a cut given as an option."""
    if options.shift_dates and (place := options.date_key or ledger.folder):
        yield f"The secret of the dates is in {place}. Keep it, and do not share it."
    elif options.shift_dates:
        yield "The offset was not kept. To use one offset for several files, give --date-key."
    using, word = (options.cut_like, "cut_like") if options.cut_like else (options.mask, "mask")
    cut = [one.name for one in scans if one.status == "defaced" and not one.confidence]
    if using and cut:
        yield (
            f"If check cannot place {cut[0]} either, give it --decisions, with a table whose "
            f"columns are path, decision, reason and using: here {word} as the decision, using "
            f"{using}."
        )


# The scans.


def _cut_scans(
    plan: CopyPlan, tasks: list[list[Job]], cut: Callable[[Outputs], Done], progress: Progress
) -> tuple[Outcomes, int]:
    """Cut on all cores. Gives each outcome, and how many scans an earlier run had finished."""
    subjects = [[(job, plan.outputs(job.file)) for job in jobs] for jobs in tasks]
    results = list(map_with_progress(cut, subjects, progress, "Defacing", len))
    files = (job.file for jobs in tasks for job in jobs)
    outcomes = dict(zip(files, (one for done, _ in results for one in done), strict=True))
    resumed = sum(one.is_written for done, was_finished in results if was_finished for one in done)
    return {scan: outcomes[scan] for scan in plan.chosen.scans}, resumed


def _cut_subject(
    template_path: Path | None, averages: Averages | None, ledger: Ledger, work: Outputs
) -> Done:
    """Write the outputs of a subject's jobs, unless an earlier run did.

    If one scan has changed they are all done again, since they share a placement.
    """
    template = load_template(template_path)
    jobs, targets = [job for job, _ in work], [path for _, paths in work for path in paths]
    name = jobs[0].file.name
    if ledger.folder:
        faces = None if averages is None else sorted(one.digest for one in averages.values())
        each = [_inputs_of(*one) for one in work]
        inputs = destination.digest_of(__version__, template.digest, faces, ledger.salt.hex(), each)
        if outcomes := ledger.finished(name, inputs, targets):
            return outcomes, True
        for target in targets:
            target.unlink(missing_ok=True)
    subject = Subject(jobs, template)
    outcomes = [_cut(job, outputs, subject, averages, ledger) for job, outputs in work]
    # A refused scan may be readable next time, or have a neighbour; and neighbours change.
    if ledger.folder and not subject.consulted and not any(one.fix for one in outcomes):
        ledger.finish(name, inputs, targets, outcomes)
    return outcomes, False


def _inputs_of(job: Job, outputs: Sequence[Path]) -> object:
    """All that a scan's copy and mask depend on."""
    file, using = job.file, job.decision and job.decision.using
    rules = [sorted(v) if isinstance(v, frozenset) else v for v in vars(job.clearing).values()]
    contents = list(map(destination.hash_of, [*file.files, *(using.files if using else ())]))
    mask = outputs[len(file.files) :]
    return file.name, formats.stated_modality(file.path), contents, rules, repr(job.decision), mask


def _cut(
    job: Job, outputs: Sequence[Path], subject: Subject, averages: Averages | None, ledger: Ledger
) -> Outcome:
    """Write one scan's copy and mask, or say why not. With ``averages``, the cut is filled."""
    name, files = job.file.name, len(job.file.files)
    if job.decision and job.decision.word == "leave_out":
        return Outcome(name, "left_out", str(job.decision))
    try:
        one = subject.own_scan(job)
        outcome, removed = _choose_cut(one, job, subject)
        if not outcome.is_written:
            return outcome
        face = None
        if averages is not None and removed is not None and outcome.status == "defaced":
            face, said = _face_for(one, subject, removed, averages, ledger.salt)
            is_refaced, reason = face is not None, f"{outcome.reason} {said}"
            why = "" if is_refaced else said
            outcome = replace(outcome, reason=reason, is_refaced=is_refaced, why_only_cut=why)

        def write(targets: Sequence[Path]) -> None:
            one.scan.write(targets[:files], removed, ledger.salt, face)
            if removed is not None and len(targets) > files:
                mask = as_nifti(removed.astype(np.uint8), one.scan.affine)
                with drafts_of(targets[files:]) as (draft,):
                    formats.write_pieces([mask], draft, targets[-1], job.file.path)

        ledger.write(outputs[:files] if removed is None else outputs, write)
        return replace(outcome, dropped="; ".join(one.scan.dropped()))
    except InputError as error:
        if job.file not in subject.unread and getattr(error.__cause__, "errno", None):
            raise error.__cause__ or error from None  # A full disk is no scan's fault.
        return Outcome(name, "refused", error.problems[0].what, fix=error.problems[0].fix)


def _face_for(
    one: Examined, subject: Subject, removed: Mask, averages: Averages, salt: bytes
) -> tuple[Field | None, str]:
    """What fills a scan's cut, if anything can, and a sentence that says so."""
    kind, placement = subject.kind_to_reface(one), one.found.placement
    if not (kind and placement):
        why = "it is not a single picture of a whole head that could be placed"
    elif kind not in averages:
        why = f"an average needs {kind} scans of {LEAST_PEOPLE} people. "
        why += f"Give --average a {kind} head in MNI space"
    else:
        volume = subject.volume_of(one.scan)
        face = fill_from(averages[kind].head(), volume, placement, removed, salt)
        if face.any():
            return face, f"An average of {kind} scans took its place."
        why = "the average does not reach its cut"
    return None, f"Only cut, because {why}."


def _choose_cut(one: Examined, job: Job, subject: Subject) -> tuple[Outcome, Mask | None]:
    """A scan's outcome, and the voxels to remove: None if it is not to be cut.

    Every head that is placed is cut, since a face can be too faint to be found and still be there.
    """
    scan, found, decision = one.scan, one.found, job.decision
    outcome = _outcome(one, "uncut", found.reason, found.placement)
    if decision and decision.word == "uncut" and not (decision.is_broad and found.state == "face"):
        return replace(outcome, reason=f"{decision} {found.reason}"), None
    if decision and decision.using and not decision.fallback:
        return _cut_as_decided(one, decision, subject)
    if usable := next(subject.references(one, job), None):
        reference, reason = usable
        placement = subject.placement_of(reference)
        # A wrapped nose can be too dim to count as tissue, and still show in a render.
        has_same_grid = reference is subject.best_of_acquisition(one)
        aliased = wrapped_voxels(subject.volume_of(reference.scan)) if has_same_grid else None
        removed = placement.removed(scan.shape, scan.affine, aliased)
        if found.state == "no_face" and not subject.volume_of(scan).values[removed].any():
            return outcome, removed
        if reference is one:
            faint = "No face was seen, and it was cut all the same."
            reason = "The face was removed." if found.state == "face" else faint
        return _outcome(one, "defaced", reason, placement), removed
    if found.state != "unplaced":
        return outcome, None
    if why := subject.why_faceless(one, job):
        return replace(outcome, reason=why, confidence=0.5), None
    if decision and decision.using:
        return _cut_as_decided(one, decision, subject)
    if decision:
        return replace(outcome, reason=f"{decision} {found.reason}"), None
    return replace(outcome, status="refused", fix=_IF_UNPLACED), None


def _outcome(one: Examined, status: Status, reason: str, placement: Placement | None) -> Outcome:
    """An examined scan's outcome, with the placement that was used for it."""
    outcome = Outcome(one.scan.file.name, status, reason, one.found.confidence)
    matrix = placement.to_template.tolist() if placement else None
    return replace(outcome, to_template=matrix, caution=one.found.caution)


def _cut_as_decided(one: Examined, decision: Decision, subject: Subject) -> tuple[Outcome, Mask]:
    """The cut that a person named. It is refused if it plainly misses the head or takes brain."""
    assert decision.using is not None
    scan, name = one.scan, decision.using.path.name
    removed, placement = subject.decided_cut(one, decision)
    volume, is_mask = subject.volume_of(scan), decision.word == "mask"
    fix = _CHECK_MASK if is_mask else "Name a scan in which the head lies in the same place."
    if not removed.any():
        raise refuse(f"The region from {name} is empty, or lies outside this scan.", fix)
    if own := one.found.placement:
        brain = own.brain(scan.shape, scan.affine)
        takes_brain = removed[ndimage.binary_erosion(brain)].any()
    else:
        takes_brain = volume.values[removed].sum() > volume.values.sum() / 2
    if takes_brain:
        raise refuse(f"The region from {name} reaches into the brain.", fix)
    reason = f"Cut by the mask {name}." if is_mask else f"Cut like {name}."
    if placement and not is_mask:
        other = subject.volume_of(subject.examined(decision.using).scan)
        reason += "" if lines_up(volume, other, placement) else " They were not seen to line up."
    outcome = _outcome(one, "defaced", f"{reason} {decision}", placement)
    return replace(outcome, confidence=0.0), removed


# The other files.


def _copy_others(
    plan: CopyPlan, scans: Outcomes, survey: Survey, decided: Decisions, progress: Progress
) -> Iterator[Outcome]:
    """Copy the files that are not scans. A sidecar is left out if its scan was not written."""
    orphans = destination.sidecars_without(plan.chosen, (s for s in scans if scans[s].is_written))
    for done, path in enumerate(plan.chosen.others, 1):
        name, target, decision = plan.name(path), plan.target(path), decided.of.get(path)
        if path in orphans:
            outcome = Outcome(name, "left_out", "Its scan was not written.")
        elif decision and decision.word == "leave_out":
            outcome = Outcome(name, "left_out", str(decision))
        else:
            outcome = _copy_other(path, name, target, survey.clearing_of(path), decision)
        if not outcome.is_written and not target.is_dir():
            target.unlink(missing_ok=True)
        progress("Copying", done, len(plan.chosen.others))
        yield outcome
    for folder in plan.chosen.hidden:
        yield Outcome(plan.name(folder), "left_out", "A hidden folder may keep the originals.")


def _copy_other(
    path: Path, name: str, target: Path, clearing: Clearing, decision: Decision | None
) -> Outcome:
    """Copy a file that is not a scan, scrubbing it if it is a sidecar.

    One that cannot be read may be a scan, so it is refused, which fails the run. Any other that
    cannot be shared is left out, unless a person's decision lets it pass.
    """
    found = inspect_file(path, name, clearing)
    if isinstance(found, Scrubbed):
        with drafts_of([target]) as (draft,):
            draft.write_bytes(found.content)
        return Outcome(name, "scrubbed", found.summary())
    if not found or (decision and decision.lets_pass(path, is_personal=found.kind == "personal")):
        with drafts_of([target]) as (draft,):
            shutil.copyfile(path, draft)
        return Outcome(name, "copied", str(decision) if found else "")
    why = _MUST_BE_CLEARED if decision and not decision.is_broad else ""
    if found.kind == "unreadable":
        return Outcome(name, "refused", found.what + why, fix=found.fix)
    return Outcome(name, "left_out", f"{found.what} {found.fix}{why}")


def _finish_tree(plan: CopyPlan, scans: Outcomes, own_files: set[Path]) -> list[str]:
    """Keep the copy valid BIDS. Gives the files that referred to a scan which it lacks."""
    for sidecar in plan.new_sidecars:
        sidecar.unlink(missing_ok=True)
    expected = [plan.target(file) for scan in plan.everything.scans for file in scan.files]
    edited = bids.remove_references(plan.folder, own_files, expected)
    cut = {plan.target(s.path): o.is_refaced for s, o in scans.items() if o.status == "defaced"}
    bids.record_defacing(plan.folder, cut)
    return edited
