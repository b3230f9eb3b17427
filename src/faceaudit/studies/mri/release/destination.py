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
    clear_drafts,
    make_parent,
    private_folder,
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
from faceaudit.studies.mri.options import ReleaseOptions
from faceaudit.studies.mri.release.decisions import Outcome
from faceaudit.studies.mri.scans.scan import ScanFile, ScanListing, find_scans

UNFINISHED = "DEFACING_UNFINISHED.txt"


@dataclass(frozen=True)
class CopyPlan:
    """Where each file of the input is written.

    ``everything`` is what the input holds, and ``chosen`` the part of it to copy. Files under
    ``root`` keep their places under ``folder``. If the input is one scan, its copy may be ``file``.
    """

    input: Path
    root: Path
    everything: ScanListing
    chosen: ScanListing
    folder: Path
    file: Path | None
    mask_folder: Path | None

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

    def outputs(self, scan: ScanFile) -> tuple[Path, ...]:
        """A scan's ``targets``, and then its mask if one is to be saved."""
        return self.targets(scan) + ((self.masks[scan],) if self.masks else ())

    @cached_property
    def masks(self) -> dict[ScanFile, Path]:
        """Where each scan's removed region is saved, if ``--masks`` was given."""
        if self.mask_folder is None:
            return {}
        alike = Counter(place_of(scan.path) for scan in self.chosen.scans)
        masks = {}
        for scan in self.chosen.scans:
            stem = stem_of(scan.path) if alike[place_of(scan.path)] == 1 else scan.path.name
            folder = self.mask_folder / scan.path.parent.relative_to(self.root)
            masks[scan] = folder / f"{stem}_defacemask.nii.gz"
        return masks

    @cached_property
    def new_sidecars(self) -> dict[Path, Path]:
        """Sidecars that the record of the defacing may add, each with its path in the input."""
        of_bids = (s.path for s in self.chosen.scans if s.path.name.startswith("sub-"))
        lacking = {path.with_name(f"{stem_of(path)}.json") for path in of_bids}
        lacking -= {*self.chosen.others}
        return {self.target(path): path for path in lacking} if self.input.is_dir() else {}

    @cached_property
    def sources(self) -> dict[Path, Path]:
        """Every file that may be written, with the file that it is made from."""
        made = {self.target(path): path for path in self.chosen.others} | self.new_sidecars
        for scan in self.chosen.scans:
            made |= zip(self.targets(scan), scan.files, strict=True)
        return made | {mask: scan.path for scan, mask in self.masks.items()}


def plan_copy(input: Path, output: Path, options: ReleaseOptions) -> CopyPlan:
    """List the input and plan its copy. Refuses an output that is of the wrong kind or unsafe."""
    found = find_scans(input)
    if not found.scans:
        fix = "Give a NIfTI or MGZ file, a DICOM folder or a BIDS data set."
        raise refuse("There is no scan here.", fix, input)
    root, file = input, None
    if not input.is_dir():
        root = input.parent
        if format_by_name(output) and not output.is_dir():
            file = output
        elif found.scans[0].format != "dicom":
            file = output / input.name
    plan = CopyPlan(input, root, found, found, file.parent if file else output, file, options.masks)
    _check_kind(plan)
    _check_apart(plan)
    if (key := options.date_key) and (is_within(key, output) or is_within(key, input)):
        fix = "Name a place outside the input and the output."
        raise refuse("Whoever has the key of --date-key can undo the shift.", fix, key)
    return replace(plan, chosen=_chosen(found, root, options))


def _chosen(found: ScanListing, root: Path, options: ReleaseOptions) -> ScanListing:
    """The subjects and kinds of scan that were asked for, with the files that go with them."""
    subjects = {label.removeprefix("sub-") for label in options.participants}
    kinds = {kind.lower() for kind in options.kinds}

    def kinds_of(scan: ScanFile) -> set[str]:
        inner = scan.path.relative_to(root)
        return {name.lower() for name in (entities(inner).get("suffix"), inner.parent.name) if name}

    for flag, asked, held in (
        ("--participants", subjects, {subject_of(scan.path, root) or "" for scan in found.scans}),
        ("--kinds", kinds, {kind for scan in found.scans for kind in kinds_of(scan)}),
    ):
        for name in sorted(asked - held):
            names = sorted(filter(None, held))
            fix = choose_from(name, names) if names else "It goes by BIDS names: leave it out."
            raise refuse(f"No scan matches {name!r} in {flag}.", fix, root)
    scans = [s for s in found.scans if not subjects or subject_of(s.path, root) in subjects]
    scans = [s for s in scans if not kinds or kinds & kinds_of(s)]
    if not scans:
        raise refuse("These subjects have no scan of these kinds.", "Choose others.", root)
    emptied = {s.path.parent for s in found.scans} - {root, *(s.path.parent for s in scans)}
    gone = sidecars_without(found, scans)
    others = [path for path in found.others if path.parent not in emptied and path not in gone]
    if subjects:
        others = [path for path in others if subject_of(path, root) in (None, *subjects)]
    return ScanListing(scans, others, found.hidden)


def sidecars_without(found: ScanListing, kept: Iterable[ScanFile]) -> set[Path]:
    """The sidecars and gradient tables that have no scan left if only these are ``kept``."""
    gone = {place_of(scan.path) for scan in found.scans} - {place_of(scan.path) for scan in kept}
    return {
        path for path in found.others if path.suffix in BESIDE_A_SCAN and place_of(path) in gone
    }


def files_of(found: ScanListing) -> list[Path]:
    """Every file of a listing, whether of a scan or not."""
    return [*(file for scan in found.scans for file in scan.files), *found.others]


def is_within(path: Path, folder: Path) -> bool:
    """Whether a path lies in a folder, allowing for links, mounts and case-blind file systems."""
    real = Path(realpath(path))
    if not folder.exists():
        return real.is_relative_to(realpath(folder))
    return any(above.exists() and above.samefile(folder) for above in (real, *real.parents))


def _check_kind(plan: CopyPlan) -> None:
    """Refuse an output that is a file where a folder is needed, or that is of another format."""
    output, scan = plan.output, plan.chosen.scans[0]
    if (masks := plan.mask_folder) and masks.exists() and not masks.is_dir():
        raise refuse("This is a file, and --masks needs a folder.", "Name a folder.", masks)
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
    sources = files_of(plan.everything)
    if plan.input.is_dir():
        # A link on either side can join two trees whose roots are apart.
        for folder in {plan.folder, *(target.parent for target in plan.sources)}:
            if is_within(folder, plan.input):
                raise refuse("This is the input, or lies inside it.", fix, folder)
        real = {Path(realpath(source)).parent for source in sources}
        for folder in {plan.input, *real, *(source.parent for source in sources)}:
            if is_within(folder, plan.folder):
                raise refuse("The input, or part of it, lies in this output.", fix, plan.folder)
    inputs = identities(sources)
    for target in plan.sources:
        if inputs & identities([target]):
            raise refuse("This is the input itself.", fix, target)


# The ledger: what earlier runs wrote, so that a run can resume and replaces only its own files.


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def hash_of(path: Path) -> str | None:
    """A file's hash, or None if it cannot be read."""
    with suppress(OSError):
        return sha256_of(path)
    return None


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


@dataclass(frozen=True)
class Ledger:
    """The state that runs share. ``salt`` makes new DICOM UIDs the same in each of them.

    A copy of one file has no ``folder`` and keeps no state, since it appears whole or not at all.
    """

    folder: Path | None
    salt: bytes

    def finished(self, name: str, inputs: str, targets: Sequence[Path]) -> list[Outcome] | None:
        """A subject's outcomes from an earlier run, if its inputs and copies are unchanged."""
        saved = _load(self._receipt(name))
        if saved.get("inputs") != inputs or saved["copies"] != list(map(hash_of, targets)):
            return None
        return [Outcome(**outcome) for outcome in saved["outcomes"]]

    def finish(
        self, name: str, inputs: str, targets: Sequence[Path], outcomes: Sequence[Outcome]
    ) -> None:
        """Record a subject's work, for ``finished`` to find."""
        saved = {"copies": list(map(hash_of, targets)), "outcomes": list(map(asdict, outcomes))}
        write_private(self._receipt(name), json.dumps({"inputs": inputs} | saved).encode())

    def _receipt(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{digest_of(name)}.json"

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
                    if hash_of(targets[at]) != hash_of(trials[at]):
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
            fix = "Name an earlier key, or a new file."
            raise refuse("This is not a key for dates.", fix, path)
        return key


def _ledger_folder(output: Path) -> Path:
    """Where the state and the keys of the runs that write to this output are kept."""
    output = Path(realpath(output))
    return output.parent / f".{output.name}.faceaudit"


def averages_folder(output: Path) -> Path:
    """Where the average heads that were made for this output are kept."""
    return _ledger_folder(output) / "averages"


@contextmanager
def open_ledger(plan: CopyPlan) -> Iterator[tuple[Ledger, set[Path]]]:
    """Hold the output against other runs, and mark a tree as unfinished until the block ends.

    Also gives the files that the run may change: its own, and the sidecars of earlier runs.
    """
    folder = _ledger_folder(plan.output)
    record, marker = folder / "run.json", plan.folder / UNFINISHED
    make_parent(folder)
    with ExitStack() as stack:
        stack.callback(remove_if_empty, folder)  # Windows cannot delete the lock while it is held.
        _lock(folder, plan.output, stack)
        if plan.file:
            clear_drafts(*plan.sources)
            yield Ledger(None, bytes.fromhex(_salt_of(plan))), set()
            return
        saved = _load(record)
        files = _claim(plan, saved)
        run = {"salt": (salt := saved.get("salt") or _salt_of(plan)), "files": files}
        write_private(record, json.dumps(run).encode())
        private_folder(plan.folder)
        clear_drafts(marker, *plan.sources)
        warning = b"This copy is not complete. Run the same faceaudit mri command again.\n"
        write_private(marker, warning)
        own = set(plan.sources)
        for name, (_, written) in files.items():
            path = plan.folder / name
            if written and path.suffix in (".json", ".tsv") and hash_of(path) == written:
                own.add(path)
        yield Ledger(folder, bytes.fromhex(salt)), own
        clear_drafts(*plan.sources)  # A worker may have been killed and its task run again.
        for target in own:  # The claim to what was not written is given up.
            origin, _ = files.pop(name := _entry(plan, target))
            if written := hash_of(target):
                files[name] = origin, written
        write_private(record, json.dumps(run).encode())
        marker.unlink()


def _lock(folder: Path, output: Path, stack: ExitStack) -> None:
    """Lock the ledger's folder for as long as ``stack`` is open. An unused one is then removed."""
    try:
        private_folder(folder)
    except InputError as error:
        what = f"A run keeps its state beside its output. {error.problems[0].what}"
        fix = "Name an output inside a folder that you may write to."
        raise refuse(what, fix, folder) from error
    try:
        stack.enter_context(sole_writer(folder))
    except InputError as error:
        fix = "Wait for it to end, or name another output."
        raise refuse("Another run is writing to this output.", fix, output) from error

    @stack.callback
    def remove_if_unused() -> None:
        with suppress(OSError):
            if not (folder / "run.json").exists():
                (folder / LOCK_NAME).unlink()
                folder.rmdir()


def _salt_of(plan: CopyPlan) -> str:
    """A hash of all the original DICOM files, which only someone who has them can repeat."""
    files = [file for scan in plan.chosen.scans if scan.format == "dicom" for file in scan.files]
    return digest_of(list(map(hash_of, files))) if files else ""


def _claim(plan: CopyPlan, saved: dict[str, Any]) -> dict[str, tuple[str, str | None]]:
    """The files that runs may replace: each one's source, and its hash once it is written.

    No other file is replaced: with input and output swapped, those would be the originals.
    """
    files = saved.get("files") or {  # Release 0.2.0 kept only the names.
        name: (str(Path(saved["input"], name)), None) for name in saved.get("claimed", ())
    }
    root = realpath(plan.root)
    for target, source in sorted(plan.sources.items()):
        name, origin = _entry(plan, target), str(Path(root, plan.name(source)))
        was_from, written = files.get(name, (None, None))
        if lexists(target) and not (was_from == origin and _is_spare(target, written, source)):
            what = "This file would be replaced, and is not as a run on this input wrote it."
            raise refuse(what, "Name another output, or move this file away.", target)
        files[name] = origin, None
    return files


def _entry(plan: CopyPlan, target: Path) -> str:
    """A target's key in the ledger: relative to the output, or absolute if it is outside."""
    is_inside = target.is_relative_to(plan.folder)
    return target.relative_to(plan.folder).as_posix() if is_inside else realpath(target)


def _is_spare(target: Path, written: str | None, source: Path) -> bool:
    """Whether replacing a file loses nothing: it is empty, as we wrote it, or as its source.

    ``written`` is None after a run that was cut short.
    """
    if written is None or (target.is_file() and not target.stat().st_size):
        return True
    return (now := hash_of(target)) == written or now == hash_of(source)
