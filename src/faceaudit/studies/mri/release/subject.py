"""One subject's scans, examined and cut together so that they are all treated alike."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from faceaudit import __version__
from faceaudit.errors import InputError, refuse
from faceaudit.studies.mri.release.decisions import Decision
from faceaudit.studies.mri.release.destination import Ledger, contents_of, digest_of
from faceaudit.studies.mri.release.outcomes import Outcome, refusal
from faceaudit.studies.mri.scans.files import Scan, ScanFile, open_scan
from faceaudit.studies.mri.scans.files.bids import stated_modality
from faceaudit.studies.mri.scans.files.clearing import USUAL, Clearing
from faceaudit.studies.mri.scans.files.streams import drafts_of, write_pieces
from faceaudit.studies.mri.scans.head import (
    Examination,
    Placement,
    Template,
    examine,
    lines_up,
    load_template,
)
from faceaudit.studies.mri.scans.volume import Mask
from faceaudit.studies.mri.scans.wrap import wrapped_voxels

_OF_ONE_ACQUISITION = re.compile(r"_(part|echo|inv)-[a-zA-Z0-9]+")
# How far a placement may move once the face is gone.
_SLACK_MM = 6.0
_WAYS_ON = (
    "Give --cut-like a scan in which the head lies in the same place, or --mask a region to "
    "remove. In a data set, give it a row in --decisions: cut_like, mask, uncut or leave_out."
)
_CHECK_MASK = "Give a mask on this scan that is 1 over the face, and 0 over all that stays."


@dataclass(frozen=True)
class Job:
    """One scan, with its rules and the other scans of its session."""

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


def examine_file(file: ScanFile, template: Template, clearing: Clearing = USUAL) -> Examined:
    from faceaudit.studies.mri.scans.files.nifti import (
        is_coarse_spectroscopy,  # It needs the extra.
    )

    scan = open_scan(file, clearing)
    if is_coarse_spectroscopy(scan):
        why = "It is spectroscopy, too coarse to show a face."
        return Examined(scan, Examination("no_head", why, 1.0))
    volume = scan.volume()
    if scan.modality in ("MR", "CT"):
        return Examined(scan, examine(volume, template, scan.modality))
    why = f"This is a {scan.modality} scan, which needs an MR or CT scan that lines up with it."
    return Examined(scan, Examination("unplaced", why, 0.0))


class Subject:
    """The scans of some jobs, examined. Any other scan is examined only when it is asked for."""

    def __init__(self, jobs: Sequence[Job], template: Template) -> None:
        self.template = template
        self.own: dict[ScanFile, Examined] = {}
        self.unread: dict[ScanFile, InputError] = {}
        self.consulted: dict[ScanFile, Examined] = {}
        for job in jobs:
            try:
                self.own[job.file] = examine_file(job.file, template, job.clearing)
            except InputError as error:
                self.unread[job.file] = error

    def examined(self, file: ScanFile) -> Examined:
        if file not in self.own and file not in self.consulted:
            self.consulted[file] = examine_file(file, self.template)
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

    def twin_of(self, one: Examined) -> Examined | None:
        """The best placed image of this scan's acquisition, such as a phase image's magnitude."""
        twins = [
            other
            for other in self.own.values()
            if other.found.placement
            and _acquisition(other.scan) == _acquisition(one.scan)
            and other.scan.shape == one.scan.shape
            and np.allclose(other.scan.affine, one.scan.affine, atol=1e-3)
        ]
        return max(twins, key=_merit, default=None)

    def lenders(self, one: Examined, job: Job) -> Iterator[tuple[Examined, str]]:
        """The scans whose cut serves this one, and why. People move between scans."""
        if twin := self.twin_of(one):
            yield twin, f"Cut like {twin.scan.file.path.name}, which is of the same acquisition."
        if one.found.state != "unplaced":
            return
        near = []
        for file in job.neighbours:
            with suppress(InputError):
                near.append(self.examined(file))
        volume = one.scan.volume()
        for other in sorted(near, key=_merit, reverse=True):
            placement = other.found.placement
            if placement and lines_up(volume, other.scan.volume(), placement):
                yield other, f"Cut like {other.scan.file.name}, which lines up with it."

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


def _merit(one: Examined) -> tuple[bool, float]:
    return one.found.state == "face", one.found.confidence


def _acquisition(scan: Scan) -> Path:
    """BIDS gives MP2RAGE's uniform image a suffix of its own, and its inversions another."""
    name = _OF_ONE_ACQUISITION.sub("", scan.file.path.name)
    return scan.file.path.with_name(name.replace("_UNIT1.", "_MP2RAGE."))


def is_blank(one: Examined, region: Mask) -> bool:
    """Whether the scan has one value throughout this region, but for its edge."""
    volume = one.scan.volume()
    width = 2 * np.ceil(_SLACK_MM / volume.voxel_size).astype(int) + 1
    core = volume.values[ndimage.minimum_filter(region, tuple(width), mode="nearest")]
    return bool(core.size and core.min() == core.max())


@dataclass(frozen=True)
class Cut:
    outcomes: dict[ScanFile, Outcome]
    was_done: bool = False


def cut_subject(template_path: Path | None, ledger: Ledger, jobs: Sequence[Job]) -> Cut:
    """All of a subject's scans are done again if one changed, since they share a placement."""
    template = load_template(template_path)
    targets = [target for job in jobs for target in job.targets]
    if receipt := ledger.receipt(jobs[0].file.name):
        inputs = digest_of(__version__, template.digest, ledger.salt.hex(), *map(_basis, jobs))
        if saved := receipt.outcomes(inputs, targets):
            return Cut({job.file: one for job, one in zip(jobs, saved, strict=True)}, was_done=True)
        for target in targets:
            target.unlink(missing_ok=True)
    subject = Subject(jobs, template)
    outcomes = {job.file: _cut(job, subject, ledger) for job in jobs}
    # A refused scan may be readable next time, or have a neighbour; and neighbours change.
    if receipt and not subject.consulted and not any(one.fix for one in outcomes.values()):
        receipt.save(inputs, targets, list(outcomes.values()))
    return Cut(outcomes)


def _basis(job: Job) -> object:
    """All that a scan's copy depends on."""
    file, using = job.file, job.decision and job.decision.using
    rules = [sorted(v) if isinstance(v, frozenset) else v for v in vars(job.clearing).values()]
    contents = contents_of([*file.files, *(using.files if using else ())])
    return file.name, stated_modality(file.path), contents, rules, repr(job.decision), job.mask


def _cut(job: Job, subject: Subject, ledger: Ledger) -> Outcome:
    name = job.file.name
    if job.decision and job.decision.word == "leave_out":
        return Outcome(name, "left_out", str(job.decision))
    try:
        if job.file in subject.unread:
            raise subject.unread[job.file]
        one = subject.own[job.file]
        outcome, removed = _decide(one, job, subject)
        if not outcome.is_written:
            return outcome

        def fill(targets: Sequence[Path]) -> None:
            one.scan.write(targets[: len(job.copies)], removed, ledger.salt)
            if job.mask and removed is not None:
                _save_mask(removed, one.scan, targets[-1])

        ledger.write(job.copies if removed is None else job.targets, fill)
        return replace(outcome, dropped="; ".join(one.scan.dropped()))
    except InputError as error:
        if job.file not in subject.unread and getattr(error.__cause__, "errno", None):
            raise error.__cause__ or error from None  # A full disk is no scan's fault.
        return refusal(name, error.problems[0])


def _save_mask(removed: Mask, scan: Scan, target: Path) -> None:
    import nibabel

    image = nibabel.Nifti1Image(removed.astype(np.uint8), scan.affine)  # type: ignore[no-untyped-call]
    with drafts_of([target]) as (draft,):
        write_pieces([image.to_bytes()], draft, target, scan.file.path)


def _decide(one: Examined, job: Job, subject: Subject) -> tuple[Outcome, Mask | None]:
    """Every head that is placed is cut: a face can be too faint to be seen, and still be there."""
    scan, found, decision = one.scan, one.found, job.decision
    outcome = _placed(Outcome(job.file.name, "uncut", found.reason), found, found.placement)
    if decision and decision.word == "uncut":
        return replace(outcome, reason=f"{decision} {found.reason}"), None
    if decision and decision.using and not decision.fallback:
        return _as_decided(one, decision, subject, outcome)
    if lent := next(subject.lenders(one, job), None):
        lender, reason = lent
        placement = subject.placement_of(lender)
        # A wrapped nose can be too dim to count as tissue, and still show in a render.
        strays = wrapped_voxels(lender.scan.volume()) if lender is subject.twin_of(one) else None
        removed = placement.removed(scan.shape, scan.affine, strays)
        if found.state == "no_face" and not scan.volume().values[removed].any():
            return outcome, removed
        if lender is one:
            faint = "No face was seen, and it was cut all the same."
            reason = "The face was removed." if found.state == "face" else faint
        return _placed(Outcome(outcome.name, "defaced", reason), found, placement), removed
    if found.state != "unplaced":
        return outcome, None
    if decision and decision.using:
        return _as_decided(one, decision, subject, outcome)
    if decision:
        return replace(outcome, reason=f"{decision} {found.reason}"), None
    return replace(outcome, status="refused", fix=_WAYS_ON), None


def _placed(outcome: Outcome, found: Examination, placement: Placement | None) -> Outcome:
    matrix = placement.to_template.tolist() if placement else None
    return replace(outcome, confidence=found.confidence, to_template=matrix, caution=found.caution)


def _as_decided(
    one: Examined, decision: Decision, subject: Subject, outcome: Outcome
) -> tuple[Outcome, Mask]:
    """A person's cut is made unless it plainly misses the head or takes the brain."""
    assert decision.using is not None
    scan, name = one.scan, decision.using.path.name
    removed, placement = subject.decided_cut(one, decision)
    volume, is_mask = scan.volume(), decision.word == "mask"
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
        other = subject.examined(decision.using).scan.volume()
        reason += "" if lines_up(volume, other, placement) else " They were not seen to line up."
    cut = Outcome(outcome.name, "defaced", f"{reason} {decision}")
    return replace(_placed(cut, one.found, placement), confidence=0.0), removed
