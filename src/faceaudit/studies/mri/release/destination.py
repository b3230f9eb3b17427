"""Where each defaced copy goes, and the ledger that lets a run resume.

No copy may land on the input. The ledger is kept beside the output, because the output is shared.
"""

import hashlib
import json
import re
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os.path import lexists, realpath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from faceaudit.errors import InputError, choose_from, refuse
from faceaudit.files import (
    LOCK_NAME,
    private_folder,
    remove_draft,
    remove_if_empty,
    sha256_of,
    sole_writer,
    write_private,
)
from faceaudit.studies.mri.formats import (
    BESIDE_A_SCAN,
    entities,
    format_by_name,
    identities,
    is_half_of_pair,
    place_of,
    stem_of,
    subject_of,
)
from faceaudit.studies.mri.release.decisions import Outcome
from faceaudit.studies.mri.release.options import ReleaseOptions
from faceaudit.studies.mri.scans.scan import ScanFile, ScanListing, find_scans

_FORMATS = "Give a NIfTI or MGZ file, a DICOM folder or a BIDS data set."

UNFINISHED = "DEFACING_UNFINISHED.txt"
_WARNING = b"This copy is not complete. Run the same faceaudit mri command again.\n"
_NOT_OURS = "This file would be replaced, and is not as a run on this input wrote it."
_ELSEWHERE = "Name another output, or move this file away."
_DRAFT = re.compile(r"\.(.+)\.\w{8}")


@dataclass(frozen=True)
class CopyPlan:
    """Where each file of the input is written.

    Files under ``root`` keep their places under ``folder``. If the input is one scan, ``file`` may
    name its copy.
    """

    input: Path
    root: Path
    found: ScanListing
    folder: Path
    file: Path | None = None
    mask_folder: Path | None = None

    @property
    def output(self) -> Path:
        return self.file or self.folder

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def target(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.root)

    def targets(self, scan: ScanFile) -> tuple[Path, ...]:
        """The copy of each of a scan's files."""
        if self.file is None:
            return tuple(map(self.target, scan.files))
        if len(scan.files) == 1:
            return (self.file,)
        stem = stem_of(self.file)
        ending = self.file.name[len(stem) + len(".hdr") :]
        return tuple(self.folder / f"{stem}{half}{ending}" for half in (".hdr", ".img"))

    @cached_property
    def masks(self) -> dict[ScanFile, Path]:
        """Where each scan's removed region is saved, if ``--masks`` was given."""
        if self.mask_folder is None:
            return {}
        alike = Counter(place_of(scan.path) for scan in self.found.scans)
        masks = {}
        for scan in self.found.scans:
            stem = stem_of(scan.path) if alike[place_of(scan.path)] == 1 else scan.path.name
            folder = self.mask_folder / scan.path.parent.relative_to(self.root)
            masks[scan] = folder / f"{stem}_defacemask.nii.gz"
        return masks

    @cached_property
    def new_sidecars(self) -> dict[Path, Path]:
        """Sidecars that the record of the defacing may add, each with its path in the input."""
        of_bids = (s.path for s in self.found.scans if s.path.name.startswith("sub-"))
        lacking = {path.with_name(f"{stem_of(path)}.json") for path in of_bids}
        lacking -= {*self.found.others}
        return {self.target(path): path for path in lacking} if self.input.is_dir() else {}

    @cached_property
    def sources(self) -> dict[Path, Path]:
        """Every file that may be written, with the file that it is made from."""
        made = {self.target(path): path for path in self.found.others} | self.new_sidecars
        for scan in self.found.scans:
            made |= zip(self.targets(scan), scan.files, strict=True)
        return made | {mask: scan.path for scan, mask in self.masks.items()}

    @property
    def all_targets(self) -> list[Path]:
        return list(self.sources)


def plan_copy(input: Path, output: Path, options: ReleaseOptions) -> tuple[CopyPlan, ScanListing]:
    """The plan for the files that were chosen, and everything that the input holds."""
    found = find_scans(input)
    if not found.scans:
        raise refuse("There is no scan here.", _FORMATS, input)
    scan = found.scans[0]
    if input.is_dir():
        plan = CopyPlan(input, input, found, output)
    elif format_by_name(output) and not output.is_dir():
        plan = CopyPlan(input, input.parent, found, output.parent, output)
    elif scan.format == "dicom":
        plan = CopyPlan(input, input.parent, found, output)
    else:
        plan = CopyPlan(input, input.parent, found, output, output / input.name)
    _check_kind(plan, scan)
    if (masks := options.masks) and masks.exists() and not masks.is_dir():
        raise refuse("This is a file, and --masks needs a folder.", "Name a folder.", masks)
    _check_apart(plan := replace(plan, mask_folder=masks))
    if (key := options.date_key) and (is_within(key, output) or is_within(key, input)):
        fix = "Name a place outside the input and the output."
        raise refuse("Whoever has the key of --date-key can undo the shift.", fix, key)
    return replace(plan, found=_chosen(found, plan.root, options)), found


def _chosen(found: ScanListing, root: Path, options: ReleaseOptions) -> ScanListing:
    """The subjects and kinds of scan that were asked for, with the files that go with them."""
    subjects = {label.removeprefix("sub-") for label in options.participants}
    kinds = {kind.lower() for kind in options.kinds}

    def kinds_of(scan: ScanFile) -> set[str]:
        inner = scan.path.relative_to(root)
        return {name.lower() for name in (entities(inner).get("suffix"), inner.parent.name) if name}

    def is_wanted(path: Path) -> bool:
        return not subjects or subject_of(path, root) in subjects

    for flag, asked, held in (
        ("--participants", subjects, {subject_of(scan.path, root) or "" for scan in found.scans}),
        ("--kinds", kinds, {kind for scan in found.scans for kind in kinds_of(scan)}),
    ):
        for name in sorted(asked - held):
            names = sorted(filter(None, held))
            fix = choose_from(name, names) if names else "It goes by BIDS names: leave it out."
            raise refuse(f"No scan matches {name!r} in {flag}.", fix, root)
    scans = [s for s in found.scans if is_wanted(s.path) and (not kinds or kinds & kinds_of(s))]
    if not scans:
        raise refuse("These subjects have no scan of these kinds.", "Choose others.", root)
    gone = {place_of(s.path) for s in found.scans} - {place_of(s.path) for s in scans}
    emptied = {s.path.parent for s in found.scans} - {root, *(s.path.parent for s in scans)}
    others = [
        path
        for path in found.others
        if (is_wanted(path) or not subject_of(path, root))
        and path.parent not in emptied
        and not (path.suffix in BESIDE_A_SCAN and place_of(path) in gone)
    ]
    return ScanListing(scans, others, found.hidden)


def is_within(path: Path, folder: Path) -> bool:
    """Whether a path lies in a folder, allowing for links, mounts and case-blind file systems."""
    real = Path(realpath(path))
    if not folder.exists():
        return real.is_relative_to(realpath(folder))
    return any(above.exists() and above.samefile(folder) for above in (real, *real.parents))


def _check_kind(plan: CopyPlan, scan: ScanFile) -> None:
    """Refuse an output that is a file where a folder is needed, or that is of another format."""
    output = plan.output
    if plan.folder.exists() and not plan.folder.is_dir():
        fix = "Name a folder, or for one scan a file whose name ends as the scan's does."
        raise refuse("This is a file, and a folder is needed.", fix, plan.folder)
    if plan.file is None or (scan.format == "dicom" and len(scan.files) > 1):
        if format_by_name(output) and not output.is_dir():
            raise refuse("The copy of a folder or a series is a folder.", "Name a folder.", output)
        return
    keeps_format = format_by_name(output) in (None, scan.format)
    if not keeps_format or is_half_of_pair(output) != is_half_of_pair(scan.path):
        fix = f"End the name as {scan.path.name} ends."
        raise refuse("A copy keeps the format of its scan.", fix, output)


def _check_apart(plan: CopyPlan) -> None:
    """Refuse an output that overlaps the input, even through a link."""
    fix = "Name an output outside the input."
    sources = [*(file for scan in plan.found.scans for file in scan.files), *plan.found.others]
    if plan.input.is_dir():
        # A link on either side can join two trees whose roots are apart.
        for folder in {plan.folder, *(target.parent for target in plan.all_targets)}:
            if is_within(folder, plan.input):
                raise refuse("This is the input, or lies inside it.", fix, folder)
        real = {Path(realpath(source)).parent for source in sources}
        for folder in {plan.input, *real, *(source.parent for source in sources)}:
            if is_within(folder, plan.folder):
                raise refuse("The input, or part of it, lies in this output.", fix, plan.folder)
    inputs = identities(sources)
    for target in plan.all_targets:
        if inputs & identities([target]):
            raise refuse("This is the input itself.", fix, target)


# The ledger: what earlier runs wrote, so that a run can resume and replaces only its own files.


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def contents_of(paths: Iterable[Path]) -> list[str | None]:
    """Each file's hash, or None where it cannot be read."""
    hashes: list[str | None] = []
    for path in paths:
        try:
            hashes.append(sha256_of(path))
        except OSError:
            hashes.append(None)
    return hashes


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


@dataclass(frozen=True)
class Receipt:
    """A record of one subject's finished work, valid while the inputs and copies are unchanged."""

    path: Path

    def outcomes(self, inputs: str, targets: Sequence[Path]) -> list[Outcome] | None:
        saved = _load(self.path)
        if saved.get("inputs") != inputs or saved["copies"] != contents_of(targets):
            return None
        return [Outcome(**outcome) for outcome in saved["outcomes"]]

    def save(self, inputs: str, targets: Sequence[Path], outcomes: Sequence[Outcome]) -> None:
        saved = {"inputs": inputs, "copies": contents_of(targets)}
        content = json.dumps({**saved, "outcomes": [asdict(outcome) for outcome in outcomes]})
        write_private(self.path, content.encode())


@dataclass(frozen=True)
class Ledger:
    """The state that runs share. ``salt`` makes new DICOM UIDs the same in each of them.

    A copy of one file has no ``folder`` and keeps no state, since it appears whole or not at all.
    """

    folder: Path | None
    salt: bytes

    def receipt(self, subject: str) -> Receipt | None:
        return Receipt(self.folder / f"{digest_of(subject)}.json") if self.folder else None

    def write(self, targets: Sequence[Path], fill: Callable[[Sequence[Path]], None]) -> None:
        """Have ``fill`` write the targets.

        With no ``folder`` there is no record of who wrote an existing file, so it is accepted only
        if this run would write the same bytes.
        """
        held = [] if self.folder else [at for at, path in enumerate(targets) if lexists(path)]
        if held:
            with TemporaryDirectory(prefix=".", dir=targets[held[0]].parent) as scratch:
                fill(trials := [Path(scratch, str(at), t.name) for at, t in enumerate(targets)])
                for at in held:
                    if contents_of([targets[at]]) != contents_of([trials[at]]):
                        what = f"{targets[at]} would be replaced, and is not what this run writes."
                        raise refuse(what, "Name another output, or move that file away.")
        if len(held) < len(targets):
            fill(targets)

    def date_key(self, path: Path | None) -> bytes:
        """The secret behind each subject's offset. It is made once, and never replaced."""
        if path is None:
            if self.folder is None:
                return secrets.token_bytes(32)  # One file has no safe place for it.
            path = self.folder / "dates.key"
        if not lexists(path):
            private_folder(path.parent)
            write_private(path, f"{secrets.token_hex(32)}\n".encode())
        key = path.read_bytes().strip() if path.is_file() else b""
        if not re.fullmatch(rb"[0-9a-f]{64}", key):
            raise refuse(
                "This is not a key for dates.", "Name an earlier key, or a new file.", path
            )
        return key


def ledger_folder(output: Path) -> Path:
    """Where the state and the keys of the runs that write to this output are kept."""
    output = Path(realpath(output))
    return output.parent / f".{output.name}.faceaudit"


@contextmanager
def open_ledger(plan: CopyPlan) -> Iterator[Ledger]:
    """Hold the output against other runs, and mark a tree as unfinished until the block ends."""
    folder = ledger_folder(plan.output)
    if not folder.parent.exists():
        private_folder(folder.parent)
    with ExitStack() as stack:
        stack.callback(remove_if_empty, folder)  # Windows cannot delete the lock while it is held.
        _lock(folder, plan.output, stack)
        stack.callback(_remove_if_unused, folder)
        if plan.file:
            _sweep_drafts(plan.all_targets)
            yield Ledger(None, bytes.fromhex(_salt_of(plan)))
            return
        record = _claim(plan, _load(folder / "run.json"))
        write_private(folder / "run.json", json.dumps(record).encode())
        private_folder(plan.folder)
        marker = plan.folder / UNFINISHED
        _sweep_drafts([marker, *plan.all_targets])
        write_private(marker, _WARNING)
        yield Ledger(folder, bytes.fromhex(record["salt"]))
        _sweep_drafts(plan.all_targets)  # A worker may have been killed and its task run again.
        _record_written(plan, record["files"])
        write_private(folder / "run.json", json.dumps(record).encode())
        marker.unlink()


def _lock(folder: Path, output: Path, stack: ExitStack) -> None:
    """Lock the ledger's folder for as long as ``stack`` is open."""
    try:
        private_folder(folder)
    except InputError as error:
        what = f"A run keeps its state beside its output. {error.problems[0].what}"
        raise refuse(
            what, "Name an output inside a folder that you may write to.", folder
        ) from error
    try:
        stack.enter_context(sole_writer(folder))
    except InputError as error:
        fix = "Wait for it to end, or name another output."
        raise refuse("Another run is writing to this output.", fix, output) from error


def _remove_if_unused(folder: Path) -> None:
    with suppress(OSError):
        if not (folder / "run.json").exists():
            (folder / LOCK_NAME).unlink()
            folder.rmdir()


def _salt_of(plan: CopyPlan) -> str:
    """A hash of all the original DICOM files, which only someone who has them can repeat."""
    files = [file for scan in plan.found.scans if scan.format == "dicom" for file in scan.files]
    return digest_of(contents_of(files)) if files else ""


def _claim(plan: CopyPlan, saved: dict[str, Any]) -> dict[str, Any]:
    """The record of the files that this run may replace: each one's source, and later its hash.

    No other file is replaced: with input and output swapped, those would be the originals.
    """
    files = saved.get("files") or {  # Release 0.2.0 kept only the names.
        name: [str(Path(saved["input"], name)), None] for name in saved.get("claimed", ())
    }
    root = realpath(plan.root)
    for target, source in sorted(plan.sources.items()):
        name, origin = _entry(plan, target), str(Path(root, plan.name(source)))
        if lexists(target):
            was_from, written = files.get(name, (None, None))
            if was_from != origin or not _holds_nothing_new(target, written, source):
                raise refuse(_NOT_OURS, _ELSEWHERE, target)
        files[name] = [origin, None]
    return {"salt": saved.get("salt") or _salt_of(plan), "files": files}


def _entry(plan: CopyPlan, target: Path) -> str:
    """A target's key in the ledger: relative to the output, or absolute if it is outside."""
    is_inside = target.is_relative_to(plan.folder)
    return target.relative_to(plan.folder).as_posix() if is_inside else realpath(target)


def _holds_nothing_new(target: Path, written: str | None, source: Path) -> bool:
    """Whether replacing a file loses nothing: it is empty, as we wrote it, or as its source.

    ``written`` is None after a run that was cut short.
    """
    if written is None or (target.is_file() and not target.stat().st_size):
        return True
    return (now := contents_of([target])) == [written] or now == contents_of([source])


def _record_written(plan: CopyPlan, files: dict[str, list[str | None]]) -> None:
    """Record what was written, and give up the claim to what was not."""
    for target, written in zip(plan.all_targets, contents_of(plan.all_targets), strict=True):
        if written:
            files[_entry(plan, target)][1] = written
        else:
            del files[_entry(plan, target)]


def _sweep_drafts(targets: Sequence[Path]) -> None:
    """Remove what a killed run was writing."""
    wanted = set(targets)
    for folder in {target.parent for target in targets}:
        for path in folder.glob(".*"):
            draft = _DRAFT.fullmatch(path.name)
            if draft and folder / draft[1] in wanted and path not in wanted:
                remove_draft(path)
