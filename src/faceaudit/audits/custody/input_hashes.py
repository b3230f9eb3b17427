"""Finding a result's inputs, which it knows only by name, and checking their hashes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from faceaudit.audits.custody.findings import Finding
from faceaudit.audits.fillers import digest, read_fillers
from faceaudit.audits.options import SourceOptions
from faceaudit.errors import InputError
from faceaudit.files import sha256_of
from faceaudit.inputs.cohort import read_cohort
from faceaudit.inputs.manifest import read_manifest
from faceaudit.inputs.megaface import is_list
from faceaudit.results.record import InputFile, Record
from faceaudit.results.saved import load_result
from faceaudit.systems import is_store

_RESULTS = ("first", "second")
_BY_AUDIT = "only running the audit again can check what it read there"


def check_inputs(record: Record, folder: Path, inputs: Path | None) -> Iterator[Finding]:
    """A name that is found under ``inputs`` is sought nowhere else."""
    given: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(inputs.rglob("*")) if inputs else []:
        given[path.name].append(path)
    places = [folder / "inputs", folder.resolve().parent, Path()]
    hashed = cache(sha256_of)
    recorded = {file.sha256 for file in record.inputs}
    manifest = None
    for file in record.inputs:
        if file.option == "images":
            yield _images(record, file, manifest)
            continue
        found = given.get(file.name) or _nearby(record, file, places)
        hashes = {path: _hash(file.option, path, hashed, file.sha256) for path in found}
        # Two inputs may share a name, and one is not a changed copy of the other.
        others = {path: sha256 for path, sha256 in hashes.items() if sha256 not in recorded}
        if same := [path for path, sha256 in hashes.items() if sha256 == file.sha256]:
            manifest = same[0] if file.option == "manifest" else manifest
            yield Finding("same", str(same[0]))
        else:
            yield _not_matched(record, file, others)


def _nearby(record: Record, file: InputFile, places: list[Path]) -> list[Path]:
    """Score files may lie in a folder that the audit was given."""
    named = record.settings.get("scores") if file.option == "scores" else []
    within = ["", *(named if isinstance(named, list) else [])]
    paths = (place / name / file.name for place in places for name in within)
    return [path for path in paths if path.exists()]


def _hash(option: str, path: Path, hashed: Callable[[Path], str], wanted: str) -> str | None:
    """What the audit would record for ``path``; None where that takes more than the path."""
    try:
        if option in _RESULTS:
            return hashed((path if path.is_dir() else path.parent) / "transactions.parquet")
        if path.is_file() and (hashed(path) == wanted or option not in ("fillers", "defaced")):
            return hashed(path)
        if option in ("manifest", "watchlist"):
            return read_manifest(path, need_images=True, need_roles=False).sha256
        # A store may rightly grow, or lose a person, after the audit.
        if option == "fillers" and not (is_store(path) or is_list(path)):
            if path.suffix.lower() in (".npy", ".npz"):
                return hashed(path)
            return read_fillers(path, SourceOptions(), None).sha256
    except (InputError, OSError):
        pass
    return None


def _not_matched(record: Record, file: InputFile, others: dict[Path, str | None]) -> Finding:
    if not others:
        return Finding("unchecked", file.name, "not found; --inputs DIR says where to look")
    differing = [path for path, sha256 in others.items() if sha256]
    if not differing:
        return Finding("unchecked", str(next(iter(others))), _BY_AUDIT)
    path = differing[0]
    if file.option in _RESULTS and file.sha256 in _superseded(path):
        return Finding("unchecked", str(path), "someone was erased from it after the comparison")
    hint = "; taking an erased person out of it would do that" if record.superseded else ""
    return Finding("changed", str(path), f"its SHA-256 is not the one that was audited{hint}")


def _superseded(folder: Path) -> list[str]:
    try:
        return load_result(folder).record.superseded
    except InputError:
        return []


def _images(record: Record, file: InputFile, manifest: Path | None) -> Finding:
    """Only the equity audit reads every image that its manifest lists."""
    name = "the images"
    if record.audit != "equity":
        return Finding("unchecked", name, _BY_AUDIT)
    if manifest is None:
        return Finding("unchecked", name, "their manifest was not found unchanged")
    try:
        cohort = read_cohort(manifest, None, need_images=True, need_roles=False)
    except InputError as error:
        return Finding("unchecked", name, error.problems[0].fault)
    same = digest(cohort.frame["_sha256"]) == file.sha256
    return Finding("same" if same else "changed", f"the images that {manifest} lists")
