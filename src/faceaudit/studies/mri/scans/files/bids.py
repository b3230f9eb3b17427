"""What BIDS says in a file's name, and in the sidecar beside it."""

import re
from pathlib import Path

from faceaudit.files import read_json
from faceaudit.studies.mri.scans.files.kinds import stem_of

_MODALITY_OF_SUFFIX = {"ct": "CT", "pet": "PET"}


def is_bids(root: Path) -> bool:
    """Whether this folder describes itself as a data set, or is laid out as one."""
    return (root / "dataset_description.json").exists() or any(
        next(root.glob(pattern), None) for pattern in ("sub-*/anat/sub-*", "sub-*/ses-*/anat/sub-*")
    )


def entities(path: Path) -> dict[str, str]:
    """The name's ``key-value`` parts and its ``suffix``; ``sub`` and ``ses`` from folders too."""
    found = {}
    for folder in path.parent.parts[-4:]:
        if match := re.fullmatch(r"(sub|ses)-([a-zA-Z0-9+]+)", folder):
            found[match[1]] = match[2]
    parts = stem_of(path).split("_")
    for part in parts:
        if match := re.fullmatch(r"([a-z]+)-(.+)", part):
            found[match[1]] = match[2]
    if (suffix := parts[-1].partition(".")[0]).isalnum():
        found["suffix"] = suffix
    return found


def modality_named(code: str) -> str:
    """DICOM's code for a modality, except that PET is spelled out."""
    code = code.strip().upper()
    return {"PT": "PET", "MRI": "MR"}.get(code, code)


def stated_modality(path: Path) -> str | None:
    """By the sidecar's ``Modality``, or else by the suffix."""
    try:
        code = read_json(path.with_name(f"{stem_of(path)}.json"))["Modality"]
    except (OSError, ValueError, KeyError, TypeError):
        code = None
    if isinstance(code, str) and re.fullmatch(r"[A-Za-z]{2,8}", code):
        return modality_named(code)
    return _MODALITY_OF_SUFFIX.get(entities(path).get("suffix", "").lower())
