"""Files that collect in a study's folder, and that may name the people in it."""

import re
from pathlib import Path

from faceaudit.scans.files import free_text
from faceaudit.scans.files.kinds import DOCUMENTS
from faceaudit.scans.files.sidecars import personal_columns
from faceaudit.text import listing

_SEARCHED_BYTES = 64 * 1024

_LITTER = re.compile(
    r"\.ds_store|(?:eh)?thumbs\.db|~\$.*|\.~lock\..*|.*~|#.*#|.*\.(?:bak|backup|old|sw[op])"
    r"|.*\.(?:json|[ct]sv)[._-](?:orig|tmp|save|copy|\d+)"
)
_UNSEARCHED = (*DOCUMENTS, ".xls", ".doc", ".ppt", ".rtf", ".msg", ".eml", ".sav", ".dta")
_TABLES = (".csv", ".tsv")
_NOTES = (".txt", ".log", ".md", ".xml")


def why_personal(path: Path) -> str | None:
    """Why a file that is neither scan nor sidecar may name someone; None if nothing says so."""
    suffix = path.suffix.lower()
    if _LITTER.fullmatch(path.name.lower()):
        return "A backup, lock or folder cache may keep old names, dates or pictures."
    if suffix in _UNSEARCHED:
        return "An office or statistics file cannot be searched for names and dates."
    if suffix not in (*_TABLES, *_NOTES):
        return None
    with path.open("rb") as file:
        # Without its NULs, UTF-16 has the same Latin letters.
        text = file.read(_SEARCHED_BYTES).replace(b"\0", b"").decode("utf-8-sig", "ignore")
    if suffix in (*_TABLES, ".txt") and (columns := personal_columns(text)):
        return f"This table has something personal in {listing(columns)}."
    return "This text gives a name or a birth date." if free_text.names_someone(text) else None
