"""One subject's scans, written without the face."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from faceaudit import __version__
from faceaudit.audits.mri.ledger import Ledger, contents_of, digest_of
from faceaudit.audits.mri.outcomes import Outcome, refusal
from faceaudit.audits.mri.sittings import Examined, examine_file, shared_placement, twin_of
from faceaudit.errors import InputError
from faceaudit.scans.files import ScanFile
from faceaudit.scans.files.bids import stated_modality
from faceaudit.scans.head import Placement, Template, load_template

Copies = dict[ScanFile, tuple[Path, ...]]


@dataclass(frozen=True)
class Cut:
    outcomes: dict[ScanFile, Outcome]
    was_done: bool = False


def cut_subject(template_path: Path | None, ledger: Ledger, copies: Copies) -> Cut:
    """All of a subject's scans are done again if one changed, since they share a placement."""
    template = load_template(template_path)
    receipt = ledger.receipt(next(iter(copies)).name)
    if receipt is None:
        return Cut(_cut(copies, template, ledger.salt))
    targets = [target for of_scan in copies.values() for target in of_scan]
    sources = [(s.name, stated_modality(s.path), contents_of(s.files)) for s in copies]
    inputs = digest_of(__version__, template.digest, ledger.salt.hex(), sources)
    if saved := receipt.outcomes(inputs, targets):
        return Cut(dict(zip(copies, saved, strict=True)), was_done=True)
    for target in targets:
        target.unlink(missing_ok=True)
    outcomes = _cut(copies, template, ledger.salt)
    # A file that could not be read may be readable next time with the same bytes.
    if not any(outcome.fix for outcome in outcomes.values()):
        receipt.save(inputs, targets, [outcomes[file] for file in copies])
    return Cut(outcomes)


def _cut(copies: Copies, template: Template, salt: bytes) -> dict[ScanFile, Outcome]:
    outcomes, subject = {}, []
    for file in copies:
        try:
            subject.append(examine_file(file, template))
        except InputError as error:
            outcomes[file] = refusal(file.name, error.problems[0])
    for one in subject:
        scan = one.scan
        outcome, placement = _decide(one, subject)
        try:
            if outcome.is_written:
                removed = placement.removed(scan.shape, scan.affine) if placement else None
                scan.write(copies[scan.file], removed, salt)
        except InputError as error:
            if isinstance(error.__cause__, OSError) and error.__cause__.errno:
                raise error.__cause__ from None  # A full disk stops the run; it is no scan's fault.
            outcome = refusal(scan.file.name, error.problems[0])
        outcomes[scan.file] = outcome
    return outcomes


def _decide(one: Examined, subject: Sequence[Examined]) -> tuple[Outcome, Placement | None]:
    name, found = one.scan.file.name, one.found
    if found.state in ("no_face", "no_head"):
        return Outcome(name, "uncut", found.reason, found.confidence), None
    if found.state == "face":
        cut = Outcome(name, "defaced", "The face was removed.", found.confidence)
        return cut, shared_placement(one, subject)
    if twin := twin_of(one, subject):
        reason = f"Cut like {twin.scan.file.path.name}, which is of the same acquisition."
        return Outcome(name, "defaced", reason, found.confidence), shared_placement(twin, subject)
    return Outcome(name, "refused", found.reason, found.confidence), None
