"""Keeping a release valid BIDS: no reference to an absent scan, and a record of the cut."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from os.path import lexists
from pathlib import Path
from typing import Any

from faceaudit import __version__
from faceaudit.files import read_json, remove_if_empty, write_private
from faceaudit.notes import listing
from faceaudit.studies.mri.formats import BESIDE_A_SCAN, format_by_name, inherits, is_bids, stem_of
from faceaudit.studies.mri.metadata.sidecars import as_json

_METHOD = "Face and ears removed by faceaudit"
_REFACED = "Face and ears replaced by faceaudit with an average: the face is not the person's"
_DESCRIPTION = "dataset_description.json"
_MUST_LEAD_TO_A_FILE = ("IntendedFor", "AnatomicalImage")
_SOURCES = ("Sources", "RawSources", "BasedOn", "SpatialReference")
"""These may lead nowhere, since a derivative's sources may be released apart from it."""
_KEY_OF_TABLE = {"scans": "filename", "sessions": "session_id"}
_UID_OR_DATE = re.compile(r"\d+(\.\d+){4}|(?<!\d)(19|20)\d\d[-_.]?(0[1-9]|1[0-2])[-_.]?[0-3]\d")


def dangling(root: Path) -> Iterator[tuple[str, str]]:
    """Each table or sidecar that refers to a missing scan, with a sentence that says so."""
    for path in _referrers(root, root.rglob("*")):
        if lost := _without_references(path, root, set())[1]:
            reason = f"It refers to {listing(lost)}, which the data set lacks. Remove the entry."
            yield path.relative_to(root).as_posix(), reason


def remove_references(root: Path, editable: Iterable[Path], scans: Iterable[Path]) -> list[str]:
    """Take what is ``dangling``, and any of ``scans`` that is absent, out of tables and sidecars.

    No file is changed unless it is ``editable``. Gives the names of those that were.
    """
    absent = {path for path in scans if not path.exists()}
    gone = absent | {folder for path in absent for folder in path.parents}
    changed = []
    for path in _referrers(root, editable):
        content, lost = _without_references(path, root, gone)
        if _is_orphan(path, absent) or (lost and content is None):
            path.unlink()
            if path.suffix == ".tsv":
                path.with_suffix(".json").unlink(missing_ok=True)
        elif lost and content:
            _write(path, content)
        else:
            continue
        changed.append(path.relative_to(root).as_posix())
    for folder in sorted(gone, reverse=True):
        if root in folder.parents:
            remove_if_empty(folder)
    return changed


def _referrers(root: Path, files: Iterable[Path]) -> Iterator[Path]:
    """The tables and sidecars that may refer to a scan.

    The deepest come first, since a session's last table must go before its subject's is read.
    """
    for path in sorted(files, key=lambda path: (-len(path.parts), path)):
        is_listing = re.fullmatch(r".*_(scans|sessions)\.tsv|participants\.tsv", path.name)
        is_table = is_listing or (path.parent.name == "phenotype" and path.suffix == ".tsv")
        if not (is_table or path.suffix == ".json") or not path.is_file():
            continue
        if not any(part.startswith(".") for part in path.relative_to(root).parts):
            yield path


def _without_references(path: Path, root: Path, gone: set[Path]) -> tuple[str | None, list[str]]:
    """A file's text without its dead references, and those references.

    A reference is dead if it names a missing scan, or a path in ``gone`` with no file left.
    The text is None if a table has no row left, or a sidecar needs no change.
    """
    lost = []

    def stays(link: str, target: Path, *, must_exist: bool = True) -> bool:
        is_emptied = target in gone and not any(map(Path.is_file, (target, *target.rglob("*"))))
        if is_emptied or (must_exist and format_by_name(target) and not lexists(target)):
            lost.append(link)
        return link not in lost

    if path.suffix == ".tsv":
        return _rows_that_stay(path, stays), lost
    content, top = _object_in(path) or {}, _dataset_root(path, root)
    for key in [key for key in content if key in (*_MUST_LEAD_TO_A_FILE, *_SOURCES)]:
        old = content[key] if isinstance(content[key], list) else [content[key]]
        kept = [
            link
            for link in old
            if not (target := _target_of(link, path, top))
            or stays(link, target, must_exist=key not in _SOURCES)
        ]
        if kept != old:
            content[key] = kept
            if not kept:
                del content[key]
    return as_json(content) if lost else None, lost


def _target_of(link: Any, sidecar: Path, top: Path) -> Path | None:
    """The file that a link names in the data set ``top``; None if it is no link into that set."""
    if not isinstance(link, str) or (":" in link and not link.startswith("bids::")):
        return None
    name = posixpath.normpath(link.removeprefix("bids::").lstrip("/"))
    folders = sidecar.relative_to(top).parents
    subject = next((folder for folder in folders if folder.name.startswith("sub-")), None)
    if subject is None and sidecar.name.startswith("sub-"):
        # The tree is one subject's or one session's folder, so it lacks the link's first folders.
        has_sessions = any(folder.name.startswith("ses-") for folder in folders)
        return top / re.sub(r"^sub-[^/]+/" if has_sessions else r"^((sub|ses)-[^/]+/)+", "", name)
    is_from_top = link.startswith("bids::") or name.startswith("sub-")
    return top / name if subject is None or is_from_top else top / subject / name


def _rows_that_stay(path: Path, stays: Callable[[str, Path], bool]) -> str | None:
    """A table without the rows whose scan, session or subject is not to stay; None if none does."""
    try:
        header, *rows = path.read_bytes().decode(errors="surrogateescape").splitlines(True) or [""]
    except OSError:
        return None
    key = _KEY_OF_TABLE.get(path.stem.rpartition("_")[2], "participant_id")
    columns = header.strip("\ufeff\r\n").split("\t")
    base = path.parent.parent if path.parent.name == "phenotype" else path.parent
    kept = []
    for row in rows:
        cell = dict(zip(columns, row.split("\t"), strict=False)).get(key, "").strip('" \r\n')
        if not cell or stays(cell, base / posixpath.normpath(cell)):
            kept.append(row)
    return "".join([header, *kept]) if "".join(kept).strip() else None


def _is_orphan(path: Path, absent: Iterable[Path]) -> bool:
    """Whether this is a sidecar, perhaps an inherited one, of absent scans and of no other file."""

    def serves(file: Path) -> bool:
        return inherits(file, path) and file.is_relative_to(path.parent)

    if path.suffix != ".json" or not any(map(serves, absent)):
        return False
    others = (f for f in path.parent.rglob("*.*") if f.suffix not in BESIDE_A_SCAN)
    return not any(map(serves, others))


def record_defacing(root: Path, is_refaced: Mapping[Path, bool]) -> None:
    """Note the defacing in these scans' sidecars and in the data set's description, once."""
    scans = [scan for scan in is_refaced if scan.is_file()]
    for scan in scans:
        sidecar = scan.with_name(f"{stem_of(scan)}.json")
        is_in_bids = scan.name.startswith("sub-") and is_bids(_dataset_root(scan, root))
        # BIDS allows only one sidecar in a folder to serve a scan.
        may_add = is_in_bids and not any(inherits(scan, one) for one in scan.parent.glob("*.json"))
        if format_by_name(scan) == "nifti" and (may_add or sidecar.exists()):
            _append(sidecar, "DeidentificationMethod", _REFACED if is_refaced[scan] else _METHOD)
    method = _REFACED if any(is_refaced.values()) else _METHOD
    entry = {"Name": "faceaudit", "Version": __version__, "Description": method}
    for top in {top for scan in scans for top in (root, _dataset_root(scan, root))}:
        if (top / _DESCRIPTION).is_file():
            _append(top / _DESCRIPTION, "GeneratedBy", entry)


def _append(path: Path, key: str, entry: Any) -> None:
    """Put ``entry`` last in a JSON file's list under ``key``, replacing an earlier one of ours."""
    content = _object_in(path) if path.exists() else {}
    if content is None:
        return
    old = content.get(key) or []
    new = [*(one for one in (old if isinstance(old, list) else [old]) if not _is_ours(one)), entry]
    if new != old:
        if key == "GeneratedBy" and not old:
            # Or else the validator takes the data set for a derivative.
            content.setdefault("DatasetType", "raw")
        _write(path, as_json(content | {key: new}))


def _is_ours(entry: Any) -> bool:
    """Whether a step or method in a JSON list is one that ``record_defacing`` wrote."""
    is_step = isinstance(entry, dict)
    return entry.get("Name") == "faceaudit" if is_step else entry in (_METHOD, _REFACED)


def _object_in(path: Path) -> dict[str, Any] | None:
    """The JSON object in a file; None if it holds anything else."""
    try:
        content = read_json(path)
    except (OSError, ValueError):  # The search for names has reported it.
        return None
    return content if isinstance(content, dict) else None


def _write(path: Path, text: str) -> None:
    write_private(path, text.encode(errors="surrogateescape"))


def _dataset_root(path: Path, root: Path) -> Path:
    """The data set that a file is in, which may be a derivative within ``root``."""
    within = (folder for folder in path.parents if folder.is_relative_to(root))
    return next((folder for folder in within if (folder / _DESCRIPTION).exists()), root)


def dated_names(names: Iterable[str]) -> list[str]:
    """A warning, if these paths seem to hold a date or a UID."""
    if not (dated := [name for name in names if _UID_OR_DATE.search(name)]):
        return []
    return [
        f"File names are kept, and a date or UID seems to be in {len(dated):,} of them, "
        f"such as {dated[0]}. Rename before sharing."
    ]
