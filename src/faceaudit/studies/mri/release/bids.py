"""Keeping a release valid BIDS: no reference to an absent scan, and a record of the cut."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from faceaudit.errors import InputError
from faceaudit.files import read_json
from faceaudit.studies.mri.formats import drafts_of, format_by_name, is_bids, stem_of
from faceaudit.text import listing

_METHOD = "Face and ears removed by faceaudit"
_REFACED = "Face and ears replaced by faceaudit with an average: the face is not the person's"
_DESCRIPTION = "dataset_description.json"
_LINKS = ("IntendedFor", "AnatomicalImage", "Sources", "RawSources", "BasedOn", "SpatialReference")
_UID_OR_DATE = re.compile(r"\d+(\.\d+){4}|(?<!\d)(19|20)\d\d[-_.]?(0[1-9]|1[0-2])[-_.]?[0-3]\d")


_Gone = Callable[[Path], bool]


def remove_references(output_folder: Path, absent: Iterable[str]) -> list[str]:
    """Take the scans that were not written out of tables and sidecars. Gives the files changed."""
    paths = {path for name in absent if not (path := output_folder / name).exists()}
    gone = paths | {folder for path in paths for folder in path.parents}
    changed = []
    # Deepest first: a session's last table goes before its subject's table is read.
    for path in _referrers(output_folder) if paths else ():
        content, lost = _without_references(
            path, output_folder, lambda p: p in gone and not _has_data(p)
        )
        if _is_orphan(path, paths):
            content = None
        elif not lost:
            continue
        changed.append(path.relative_to(output_folder).as_posix())
        if content is None:
            path.unlink()
            if path.suffix == ".tsv":
                path.with_suffix(".json").unlink(missing_ok=True)
        else:
            _write(path, content)
    for folder in sorted(gone, reverse=True):
        if output_folder in folder.parents and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    return changed


def _is_orphan(path: Path, absent: Iterable[Path]) -> bool:
    """Whether this is a sidecar, perhaps an inherited one, of absent scans and of no other file."""
    parts = set(path.stem.split("_"))

    def serves(file: Path) -> bool:
        return parts <= set(stem_of(file).split("_")) and file.is_relative_to(path.parent)

    if path.suffix != ".json" or not any(map(serves, absent)):
        return False
    others = (f for f in path.parent.rglob("*.*") if f.suffix not in (".json", ".bval", ".bvec"))
    return not any(map(serves, others))


def dangling(root: Path) -> list[tuple[str, str]]:
    """Each table or sidecar that refers to a missing scan, with a sentence that says so."""

    def is_gone(path: Path) -> bool:
        return bool(format_by_name(path)) and not (path.exists() or path.is_symlink())

    found = []
    for path in _referrers(root) if root.is_dir() else ():
        # A derivative's sources may be released apart from it.
        if lost := _without_references(path, root, is_gone, _LINKS[:2])[1]:
            reason = f"It refers to {listing(lost)}, which the data set lacks. Remove the entry."
            found.append((path.relative_to(root).as_posix(), reason))
    return sorted(found)


def record_defacing(
    output_folder: Path, defaced: Iterable[str], refaced: Iterable[str] = ()
) -> None:
    """Note the defacing in these scans' sidecars and in the data set's description, once."""
    scans = [path for name in defaced if (path := output_folder / name).is_file()]
    filled = {output_folder / name for name in refaced}
    for scan in scans:
        sidecar = scan.with_name(f"{stem_of(scan)}.json")
        if format_by_name(scan) != "nifti":
            continue
        is_in_bids = scan.name.startswith("sub-") and is_bids(_dataset_root(scan, output_folder))
        if sidecar.exists() or (is_in_bids and not _inherits_beside(scan)):
            method = _REFACED if scan in filled else _METHOD
            _append(sidecar, "DeidentificationMethod", method, (_METHOD, _REFACED).__contains__)
    method = _REFACED if filled else _METHOD
    entry = {"Name": "faceaudit", "Version": version("faceaudit"), "Description": method}
    for top in (
        {output_folder, *(_dataset_root(scan, output_folder) for scan in scans)} if scans else ()
    ):
        if (top / _DESCRIPTION).is_file():
            _append(
                top / _DESCRIPTION,
                "GeneratedBy",
                entry,
                lambda old: isinstance(old, dict) and old.get("Name") == "faceaudit",
            )


def _inherits_beside(scan: Path) -> bool:
    """Whether a sidecar of a shorter name serves the scan. BIDS allows only one in a folder."""
    parts = set(stem_of(scan).split("_"))
    return any(set(other.stem.split("_")) <= parts for other in scan.parent.glob("*.json"))


def _append(path: Path, key: str, entry: Any, is_ours: Callable[[Any], bool]) -> None:
    """Put ``entry`` last in a JSON file's list under ``key``, replacing an earlier one of ours."""
    content = _object_in(path) if path.exists() else {}
    if content is None:
        return
    old = content.get(key) or []
    new = [*(one for one in (old if isinstance(old, list) else [old]) if not is_ours(one)), entry]
    if new != old:
        if key == "GeneratedBy" and not old:
            # Or else the validator takes the data set for a derivative.
            content.setdefault("DatasetType", "raw")
        _write(path, _as_json(content | {key: new}))


def _object_in(path: Path) -> dict[str, Any] | None:
    try:
        content = read_json(path)
    except (OSError, ValueError, InputError):  # The search for names has reported it.
        return None
    return content if isinstance(content, dict) else None


def _as_json(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def _write(path: Path, text: str) -> None:
    with drafts_of([path]) as (draft,):
        draft.write_bytes(text.encode(errors="surrogateescape"))


def _dataset_root(path: Path, root: Path) -> Path:
    """The data set that a file is in, which may be a derivative within ``root``."""
    within = (folder for folder in path.parents if folder.is_relative_to(root))
    return next((folder for folder in within if (folder / _DESCRIPTION).exists()), root)


def _has_data(path: Path) -> bool:
    return any(file.is_file() for file in (path, *path.rglob("*")))


def _referrers(root: Path) -> Iterator[Path]:
    """The tables and sidecars that may refer to a scan, deepest first."""
    for path in sorted(root.rglob("*"), key=lambda path: (-len(path.parts), path)):
        is_listing = re.fullmatch(r".*_(scans|sessions)\.tsv|participants\.tsv", path.name)
        is_table = is_listing or (path.parent.name == "phenotype" and path.suffix == ".tsv")
        is_hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
        if (is_table or path.suffix == ".json") and not is_hidden and path.is_file():
            yield path


def _without_references(
    path: Path, root: Path, is_gone: _Gone, links: Iterable[str] = _LINKS
) -> tuple[str | None, list[str]]:
    """A file's text without its references to what is gone, and those references.

    The text is None if a table has no row left, or a sidecar needs no change.
    """
    if path.suffix == ".tsv":
        return _table_without_references(path, is_gone)
    content, top, lost = _object_in(path) or {}, _dataset_root(path, root), []
    subject = top / path.relative_to(top).parts[0]

    def stays(link: Any) -> bool:
        if not isinstance(link, str) or (":" in link and not link.startswith("bids::")):
            return True
        name = link.removeprefix("bids::").lstrip("/")
        base = top if link.startswith("bids::") or name.startswith("sub-") else subject
        if is_gone(base / posixpath.normpath(name)):
            lost.append(link)
        return link not in lost

    for key in content.keys() & set(links):
        old = content[key] if isinstance(content[key], list) else [content[key]]
        if (kept := list(filter(stays, old))) != old:
            content[key] = kept
            if not kept:
                del content[key]
    return _as_json(content) if lost else None, lost


def _table_without_references(path: Path, is_gone: _Gone) -> tuple[str | None, list[str]]:
    try:
        header, *rows = path.read_bytes().decode(errors="surrogateescape").splitlines(True) or [""]
    except OSError:
        return None, []
    kind = path.stem.rpartition("_")[2]
    key = {"scans": "filename", "sessions": "session_id"}.get(kind, "participant_id")
    columns = header.strip("\ufeff\r\n").split("\t")
    if key not in columns:
        return None, []
    base = path.parent.parent if path.parent.name == "phenotype" else path.parent
    kept, lost = [], []
    for row in rows:
        cell = dict(zip(columns, row.split("\t"), strict=False)).get(key, "").strip('" \r\n')
        if cell and is_gone(base / posixpath.normpath(cell)):
            lost.append(cell)
        else:
            kept.append(row)
    return "".join([header, *kept]) if "".join(kept).strip() else None, lost


def dated_names(names: Iterable[str]) -> list[str]:
    """A warning, if these paths seem to hold a date or a UID."""
    if not (dated := [name for name in names if _UID_OR_DATE.search(name)]):
        return []
    return [
        f"File names are kept, and a date or UID seems to be in {len(dated):,} of them, "
        f"such as {dated[0]}. Rename before sharing."
    ]
