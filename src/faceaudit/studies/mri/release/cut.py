"""Choosing what to remove from each of a subject's scans, and writing the copies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from faceaudit import __version__
from faceaudit.errors import InputError, refuse
from faceaudit.studies.mri.formats import (
    drafts_of,
    stated_modality,
    write_pieces,
)
from faceaudit.studies.mri.head.average import LEAST_PEOPLE, fill_from
from faceaudit.studies.mri.head.examination import Examination
from faceaudit.studies.mri.head.face import Placement
from faceaudit.studies.mri.head.registration import lines_up
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.release.averages import Averages, kind_to_reface
from faceaudit.studies.mri.release.decisions import Decision, Outcome
from faceaudit.studies.mri.release.destination import Ledger, contents_of, digest_of
from faceaudit.studies.mri.release.subjects import Examined, Job, Subject
from faceaudit.studies.mri.render import wrapped_voxels
from faceaudit.studies.mri.scans.scan import Scan, ScanFile
from faceaudit.studies.mri.scans.volume import Field, Mask

_IF_UNPLACED = (
    "Give --cut-like a scan in which the head lies in the same place, or --mask a region to "
    "remove. In a data set, give it a row in --decisions: cut_like, mask, uncut or leave_out."
)
ONLY_CUT = "Only cut, because"
_CHECK_MASK = "Give a mask on this scan that is 1 over the face, and 0 over all that stays."


@dataclass(frozen=True)
class Cut:
    """One subject's outcomes. ``was_done`` says that an earlier run had written the copies."""

    outcomes: dict[ScanFile, Outcome]
    was_done: bool = False


def cut_subject(
    template_path: Path | None, averages: Averages | None, ledger: Ledger, jobs: Sequence[Job]
) -> Cut:
    """Write a subject's copies, unless an earlier run did. With ``averages``, cuts are filled.

    If one scan has changed they are all done again, since they share a placement.
    """
    template = load_template(template_path)
    targets = [target for job in jobs for target in job.targets]
    if receipt := ledger.receipt(jobs[0].file.name):
        faces = None if averages is None else sorted(one.digest for one in averages.values())
        inputs = digest_of(
            __version__, template.digest, faces, ledger.salt.hex(), *map(_inputs_of, jobs)
        )
        if saved := receipt.outcomes(inputs, targets):
            return Cut({job.file: one for job, one in zip(jobs, saved, strict=True)}, was_done=True)
        for target in targets:
            target.unlink(missing_ok=True)
    subject = Subject(jobs, template)
    outcomes = {job.file: _cut(job, subject, averages, ledger) for job in jobs}
    # A refused scan may be readable next time, or have a neighbour; and neighbours change.
    if receipt and not subject.consulted and not any(one.fix for one in outcomes.values()):
        receipt.save(inputs, targets, list(outcomes.values()))
    return Cut(outcomes)


def _inputs_of(job: Job) -> object:
    """All that a scan's copy depends on."""
    file, using = job.file, job.decision and job.decision.using
    rules = [sorted(v) if isinstance(v, frozenset) else v for v in vars(job.clearing).values()]
    contents = contents_of([*file.files, *(using.files if using else ())])
    return file.name, stated_modality(file.path), contents, rules, repr(job.decision), job.mask


def _cut(job: Job, subject: Subject, averages: Averages | None, ledger: Ledger) -> Outcome:
    """Write one scan's copy and mask, or say why not."""
    name = job.file.name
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
            outcome = replace(
                outcome, reason=f"{outcome.reason} {said}", is_refaced=face is not None
            )

        def fill(targets: Sequence[Path]) -> None:
            one.scan.write(targets[: len(job.copies)], removed, ledger.salt, face)
            if job.mask and removed is not None:
                _save_mask(removed, one.scan, targets[-1])

        ledger.write(job.copies if removed is None else job.targets, fill)
        return replace(outcome, dropped="; ".join(one.scan.dropped()))
    except InputError as error:
        if job.file not in subject.unread and getattr(error.__cause__, "errno", None):
            raise error.__cause__ or error from None  # A full disk is no scan's fault.
        return Outcome(name, "refused", error.problems[0].what, fix=error.problems[0].fix)


def _face_for(
    one: Examined, subject: Subject, removed: Mask, averages: Averages, salt: bytes
) -> tuple[Field | None, str]:
    """What fills a scan's cut, if anything can, and a sentence that says so."""
    kind, placement = kind_to_reface(one, subject), one.found.placement
    if not (kind and placement):
        return None, f"{ONLY_CUT} it is not a single picture of a whole head that could be placed."
    if kind not in averages:
        why = f"an average needs {kind} scans of {LEAST_PEOPLE} people"
        return None, f"{ONLY_CUT} {why}. Give --average a {kind} head in MNI space."
    face = fill_from(averages[kind].head(), subject.volume_of(one.scan), placement, removed, salt)
    if not face.any():
        return None, f"{ONLY_CUT} the average does not reach its cut."
    return face, f"An average of {kind} scans took its place."


def _save_mask(removed: Mask, scan: Scan, target: Path) -> None:
    import nibabel

    image = nibabel.Nifti1Image(removed.astype(np.uint8), scan.affine)  # type: ignore[no-untyped-call]
    with drafts_of([target]) as (draft,):
        write_pieces([image.to_bytes()], draft, target, scan.file.path)


def _choose_cut(one: Examined, job: Job, subject: Subject) -> tuple[Outcome, Mask | None]:
    """A scan's outcome, and the voxels to remove: None if it is not to be cut.

    Every head that is placed is cut, since a face can be too faint to be found and still be there.
    """
    scan, found, decision = one.scan, one.found, job.decision
    outcome = _with_placement(Outcome(job.file.name, "uncut", found.reason), found, found.placement)
    if decision and decision.word == "uncut" and not (decision.is_broad and found.state == "face"):
        return replace(outcome, reason=f"{decision} {found.reason}"), None
    if decision and decision.using and not decision.fallback:
        return _cut_as_decided(one, decision, subject, outcome)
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
        return _with_placement(Outcome(outcome.name, "defaced", reason), found, placement), removed
    if found.state != "unplaced":
        return outcome, None
    if why := subject.why_faceless(one, job):
        return replace(outcome, reason=why, confidence=0.5), None
    if decision and decision.using:
        return _cut_as_decided(one, decision, subject, outcome)
    if decision:
        return replace(outcome, reason=f"{decision} {found.reason}"), None
    return replace(outcome, status="refused", fix=_IF_UNPLACED), None


def _with_placement(outcome: Outcome, found: Examination, placement: Placement | None) -> Outcome:
    matrix = placement.to_template.tolist() if placement else None
    return replace(outcome, confidence=found.confidence, to_template=matrix, caution=found.caution)


def _cut_as_decided(
    one: Examined, decision: Decision, subject: Subject, outcome: Outcome
) -> tuple[Outcome, Mask]:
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
    cut = Outcome(outcome.name, "defaced", f"{reason} {decision}")
    return replace(_with_placement(cut, one.found, placement), confidence=0.0), removed
