"""Files that collect in a study's folder, and that may name the people in it."""

import re
from collections import deque
from pathlib import Path

from faceaudit.studies.mri.scans.files import dumps, fields, free_text
from faceaudit.studies.mri.scans.files.clearing import USUAL, Clearing
from faceaudit.studies.mri.scans.files.kinds import DOCUMENTS, is_derived_data, unpacked_name
from faceaudit.studies.mri.scans.files.sidecars import personal_columns
from faceaudit.studies.mri.scans.files.streams import NotText, text_pieces, unpacked
from faceaudit.text import listing

_LITTER = re.compile(
    r"\.ds_store|(?:eh)?thumbs\.db|~\$.*|\.~lock\..*|.*~|#.*#|.*\.(?:bak|backup|old|sw[op])"
    r"|.*\.(?:json|[ct]sv)[._-](?:orig|tmp|save|copy|\d+)"
)
_UNSEARCHED = (*DOCUMENTS, ".xls", ".doc", ".ppt", ".rtf", ".msg", ".eml", ".sav", ".dta", ".pdf")
_CODE = re.compile(r".*\.(?:py|m|r|rmd|jl|pl|[bcz]?sh|bash|tcsh|[ch](?:pp)?|js|ipynb|tex)|makefile")
_CREDITS = re.compile(r"(?:licen[sc]es?|copying|citation|authors|notice)\b.*|.*\.(?:bib|cff)")
_ABOUT_THE_STUDY = re.compile(r"(?:readme|changes|contributing)\b.*|.*\.(?:html?|toml)")
_CREDIT_LINE = re.compile(
    r"(?i)et al\b|doi\b|copyright|author|maintain|\((?:19|20)\d\d\)|freesurfer@|support|\bbugs?\b"
    r"|linux version|jiscmail"
)
_ENCODED = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{76,}+")


def why_personal(
    path: Path, clearing: Clearing = USUAL, *, is_stimulus: bool = False
) -> str | None:
    """Why a file that is neither scan nor sidecar may name someone; None if nothing says so.

    Raises ``NotText`` for a binary file of no known kind. A stimulus may be any sound or picture.
    """
    name = unpacked_name(path)
    if not is_stimulus and _LITTER.fullmatch(path.name.lower()):
        return "A backup, lock or folder cache may keep old names, dates or pictures."
    if not is_stimulus and name.suffix in _UNSEARCHED:
        return "An office, PDF or statistics file cannot be searched for names and dates."
    try:
        return _why_text(path, clearing, is_stimulus)
    except NotText:
        if is_stimulus:
            return None
        if not is_derived_data(path):
            raise
    with unpacked(path) as stream:  # These formats keep their text at the start or the end.
        ends = [stream.read(2**20), *deque(iter(lambda: stream.read(2**20), b""), maxlen=2)]
    text = free_text.text_among(b"".join(ends))
    return _why_named(text, path, clearing, is_code=True, cites=True)


def _why_text(path: Path, clearing: Clearing, is_stimulus: bool) -> str | None:
    name, heading = unpacked_name(path).name, ""
    cites = is_stimulus or bool(_CREDITS.fullmatch(name))
    is_code = is_stimulus or bool(_CODE.fullmatch(name))
    for piece in text_pieces(path):
        is_code = is_code or (not heading and piece.startswith("#!"))
        is_prose = is_code or cites or bool(_ABOUT_THE_STUDY.fullmatch(name))
        if not is_prose and (columns := personal_columns(heading + piece, clearing)):
            return f"This table has something personal in {listing(columns)}."
        heading = heading or piece.lstrip().partition("\n")[0][: 2**16] + "\n"
        text = _ENCODED.sub(" ", piece)
        if not re.search(r"[^\W\d_eE]", text):  # A recording, in which any number may occur.
            continue
        if why := _why_named(text, path, clearing, is_code=is_code, cites=cites):
            return why
        if not is_prose and free_text.has_contact(text) and free_text.has_contact(_own(text)):
            return "This text gives an e-mail address or a telephone number."
    return None


def _own(text: str) -> str:
    """Less the lines that credit a paper or a program."""
    return "\n".join(line for line in text.split("\n") if not _CREDIT_LINE.search(line))


def _why_named(
    text: str, path: Path, clearing: Clearing, *, is_code: bool, cites: bool
) -> str | None:
    # FreeSurfer calls a subject's folder its name.
    folders = {part for part in path.parent.parts[-3:] if not re.search("[ ^]", part)}
    keys = {
        key
        for key, value in dumps.labelled_values(text, is_code=is_code)
        if fields.is_personal(key, value)
        and not fields.is_among(key, clearing.keep)
        and not (value in folders and key.lower().startswith("subject"))
    }
    if keys:  # A key is not quoted, since the words before a colon may be a name too.
        return "This text gives a name, a record number, a date or the like, under its label."
    if dumps.has_dicom_name(text, is_code=is_code or cites):
        return "This text gives a person's name as DICOM writes it."
    known = clearing.known
    if free_text.holds_known(text, known, in_full=cites) and (
        free_text.holds_known(text, known, in_full=True) or free_text.holds_known(_own(text), known)
    ):
        return "This text holds a name or id that is in the scans' headers, sidecars or tables."
    return None
