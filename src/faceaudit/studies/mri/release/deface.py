"""A copy of a scan, a series or a data set with no face, name or date in it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from faceaudit.compute import using
from faceaudit.errors import Problems, names_arguments, refuse
from faceaudit.extras import require_extra
from faceaudit.files import StrPath
from faceaudit.progress import Progress, quietly
from faceaudit.studies.mri.release.bids import mend_references, record_defacing
from faceaudit.studies.mri.release.decisions import (
    Decision,
    Decisions,
    Word,
    may_pass,
    read_decisions,
)
from faceaudit.studies.mri.release.destination import CopyPlan, Ledger, open_ledger, plan_copy
from faceaudit.studies.mri.release.options import ReleaseOptions
from faceaudit.studies.mri.release.outcomes import (
    Defaced,
    NotDefaced,
    Outcome,
    copy_other,
    dated_names,
)
from faceaudit.studies.mri.release.review import prepare_place, write_sheet
from faceaudit.studies.mri.release.subject import Job, cut_subject
from faceaudit.studies.mri.release.survey import BESIDE_A_SCAN, Survey, place_of, subject_of, survey
from faceaudit.studies.mri.scans.files import ScanFile, ScanListing, only_scan
from faceaudit.studies.mri.scans.files.bids import is_bids
from faceaudit.studies.mri.scans.files.streams import drafts_of
from faceaudit.studies.mri.scans.head import load_template
from faceaudit.systems.workers import map_on_all_cores
from faceaudit.text import count, listing

__all__ = ["Defaced", "NotDefaced", "deface"]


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
    require_extra("mri", "Defacing")
    options = ReleaseOptions.gather(given)
    Problems(options.conflicts()).raise_any()
    plan, everything = plan_copy(Path(input), Path(output), options)
    decided = _decisions(plan, everything, options)
    load_template(options.template)  # A bad one is refused before anything is written.
    if options.review:
        prepare_place(options.review, plan.input, Path(output))
    with using(options.workers, options.scheduler):
        seen = survey(plan.root, everything.scans, everything.others, options)
        with open_ledger(plan) as ledger:
            if options.shift_dates:
                seen = replace(seen, date_key=ledger.date_key(options.date_key))
            near = seen.neighbours()

            def job(s: ScanFile) -> Job:
                rules = seen.clearing_of(s), near[s], decided.of.get(s)
                return Job(s, *rules, plan.targets(s), plan.masks.get(s))

            tasks = [list(map(job, group)) for group in seen.groups(plan.found.scans)]
            scans, resumed = _cut_scans(plan, tasks, options.template, ledger, progress)
            others = list(_copy_others(plan, scans, seen, decided, progress))
            mended = _finish_tree(plan, everything, scans) if plan.input.is_dir() else []
        first, *more = scans.values()
        is_bad_input = first.fix and first.confidence is None  # It was never looked at.
        if is_bad_input and not more and not is_bids(plan.input):
            raise refuse(first.reason, first.fix, plan.input)
        if options.review:
            write_sheet(options.review, plan, scans, progress)
    notes = [*_notes(plan, scans, others), *decided.notes()]
    if mended:
        notes.append(f"Scans that were not copied were taken out of {listing(mended)}.")
    if unchosen := len(everything.scans) - len(scans):
        notes.append(f"Not chosen, and so not copied: {count(unchosen, 'scan')}.")
    if options.shift_dates:
        place = options.date_key or ledger.folder
        notes.append(
            f"The secret of the dates is in {place}. Keep it, and do not share it."
            if place
            else "The offset was not kept. To use one offset for several files, give --date-key."
        )
    notes += _rows_for_check(options, scans)
    result = Defaced(plan.output, [first, *more], others, resumed, notes)
    if result.having("refused"):
        raise NotDefaced(result)
    return result


def _rows_for_check(options: ReleaseOptions, scans: dict[ScanFile, Outcome]) -> list[str]:
    """A check cannot place these scans either, so it has to be told how they were cut."""
    using, word = (options.cut_like, "cut_like") if options.cut_like else (options.mask, "mask")
    cut = [one.name for one in scans.values() if one.status == "defaced" and not one.confidence]
    if not (using and cut):
        return []
    return [
        f"If check cannot place {cut[0]} either, give it --decisions, with a table whose columns "
        f"are path, decision, reason and using: here {word} as the decision, using {using}."
    ]


def _decisions(plan: CopyPlan, everything: ScanListing, options: ReleaseOptions) -> Decisions:
    """Among several scans, ``--cut-like`` and ``--mask`` serve those that cannot be placed."""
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


def _cut_scans(
    plan: CopyPlan,
    tasks: list[list[Job]],
    template: Path | None,
    ledger: Ledger,
    progress: Progress,
) -> tuple[dict[ScanFile, Outcome], int]:
    scans = plan.found.scans
    outcomes: dict[ScanFile, Outcome] = {}
    resumed = 0
    progress("Defacing", 0, len(scans))
    with closing(map_on_all_cores(partial(cut_subject, template, ledger), tasks)) as cuts:
        for cut in cuts:
            outcomes |= cut.outcomes
            resumed += cut.was_done * sum(one.is_written for one in cut.outcomes.values())
            progress("Defacing", len(outcomes), len(scans))
    return {scan: outcomes[scan] for scan in scans}, resumed


def _copy_others(
    plan: CopyPlan,
    scans: dict[ScanFile, Outcome],
    seen: Survey,
    decided: Decisions,
    progress: Progress,
) -> Iterator[Outcome]:
    written = {place_of(scan.path) for scan in scans if scans[scan].is_written}
    absent = {place_of(scan.path) for scan in scans} - written
    for done, path in enumerate(plan.found.others, 1):
        name, target = plan.name(path), plan.target(path)
        if path.suffix in BESIDE_A_SCAN and place_of(path) in absent:
            outcome = Outcome(name, "left_out", "Its scan was not written.")
        else:
            outcome = _copy_as_decided(path, name, target, seen, decided.of.get(path))
        if not outcome.is_written and not target.is_dir():
            target.unlink(missing_ok=True)
        progress("Copying", done, len(plan.found.others))
        yield outcome
    for folder in plan.found.hidden:
        yield Outcome(plan.name(folder), "left_out", "A hidden folder may keep the originals.")


def _copy_as_decided(
    path: Path, name: str, target: Path, seen: Survey, decision: Decision | None
) -> Outcome:
    if decision and decision.word == "leave_out":
        return Outcome(name, "left_out", str(decision))
    outcome = copy_other(path, name, target, seen.clearing_of(path), seen.of_subject)
    if outcome.is_written:
        return outcome
    if decision and may_pass(path, decision):
        with drafts_of([target]) as (draft,):
            shutil.copyfile(path, draft)
        return Outcome(name, "copied", str(decision))
    if decision:
        why = "Only leave_out can be decided for a header that cannot be cleared."
        return replace(outcome, reason=f"{outcome.reason} {why}")
    return outcome


def _finish_tree(
    plan: CopyPlan, everything: ScanListing, scans: dict[ScanFile, Outcome]
) -> list[str]:
    """Keep the copy valid BIDS. Gives the files that referred to a scan which it lacks."""
    for sidecar in plan.new_sidecars:
        sidecar.unlink(missing_ok=True)
    names = [plan.name(file) for scan in everything.scans for file in scan.files]
    mended = mend_references(plan.folder, names)
    cut = [plan.name(scan.path) for scan in scans if scans[scan].status == "defaced"]
    record_defacing(plan.folder, cut)
    return mended


def _notes(plan: CopyPlan, scans: dict[ScanFile, Outcome], others: list[Outcome]) -> Iterator[str]:
    written = [t for scan, one in scans.items() if one.is_written for t in plan.targets(scan)]
    if plan.file and not written and plan.file.exists():
        yield f"{plan.file} is an older file, and was left as it was."
    names = [target.relative_to(plan.folder).as_posix() for target in written]
    yield from dated_names([*names, *(one.name for one in others if one.is_written)])
    if plan.file is None:
        present = {path for path in plan.folder.rglob("*") if not path.is_dir()}
        if strays := sorted(present - set(plan.all_targets)):
            yield (
                f"The output also holds {count(len(strays), 'file')} that the input does not, "
                f"such as {strays[0]}. Nothing was done to them."
            )
