"""Names and dates in JSON sidecars and in the tables of BIDS."""

import json
import re
from pathlib import Path
from typing import Any

from faceaudit.errors import InputError, refuse
from faceaudit.nesting import MAX_JSON_BYTES, parse_json
from faceaudit.scans.files import free_text

_PERSON = "patient|subject|participant|person|physician|operator|technician|mother"
_NAME = re.compile(
    rf".*(?:{_PERSON})s?(?:birth|first|last|full)?names?|nameof(?:{_PERSON}).*|physicians?ofrecord"
    r"|(?:first|last|middle|full|given|family|maiden|birth|real|sur|fore)names?|initials"
)
_BIRTH = re.compile(r".*(?:birthda(?:te|y)|dateofbirth).*|dob|birth|born")
_DATE = re.compile(
    r".*(?:acq|acquisition|scan|study|series|content|session|visit|exam|mri|creation|start|end)"
    r"date(?:time)?|date(?:time)?|dateof.*"
)
_TIME = re.compile(r"(?:acq|acquisition|scan)time")
_COMMENT = re.compile(r"(?:image|patient|study)comments|(?:series|study)description|patientid")
_TABLE = re.compile(r"(?:.*_)?(?:scans|sessions|participants|samples)\.tsv")
_HEADER = re.compile(
    r'(?i)(?:^|[\r\n\t,;])[" ]*+(?:(?:participant|session|sample)[ _-]id|filename)[" ]*+[\t,;]'
)
_DESCRIBES_COLUMN = {"Description", "LongName", "Levels", "Units", "TermURL", "Format"}


def _is_table(path: Path) -> bool:
    in_phenotype = path.parent.name == "phenotype" and path.suffix.lower() == ".tsv"
    return in_phenotype or bool(_TABLE.fullmatch(path.name.lower()))


def is_sidecar(path: Path) -> bool:
    return not path.name.startswith("._") and (path.suffix.lower() == ".json" or _is_table(path))


def sidecar_identifiers(path: Path) -> list[str]:
    """The keys or columns that hold a name, a birth date or an acquisition date."""
    return sorted(_scrub(path)[0])


def scrubbed(path: Path) -> bytes:
    """The file without those keys, or with n/a in those cells; the same bytes if it has none."""
    return _scrub(path)[1]


def _scrub(path: Path) -> tuple[set[str], bytes]:
    try:
        if not path.is_file() or path.stat().st_size > MAX_JSON_BYTES:
            what = f"This sidecar is not a file of at most {MAX_JSON_BYTES >> 20} MiB."
            raise refuse(what, "Fetch it if it is a link, or take it out of the data set.", path)
        content = path.read_bytes()
    except OSError as error:
        what = f"This sidecar cannot be read ({error.strerror})."
        raise refuse(what, "Check its permissions.", path) from error
    found: set[str] = set()
    if b"\0" in content:
        raise refuse("This sidecar is not UTF-8 text.", "Save it as UTF-8, as BIDS asks.", path)
    text = content.decode("utf-8-sig", "surrogateescape")
    try:
        if not text.strip():
            return found, content
        if _is_table(path):
            text = _scrub_table(text, found)
        else:
            kept = _scrub_json(parse_json(text, path, strict=False), found)
            text = json.dumps(kept, indent=2, ensure_ascii=False) + "\n"
        return found, text.encode(errors="surrogateescape") if found else content
    except InputError:
        raise
    except ValueError as error:
        raise refuse(
            "This sidecar is not valid JSON.",
            "Mend it, so that it can be searched for names and dates.",
            path,
            getattr(error, "lineno", None),
        ) from error


def _identifies(key: str, value: Any) -> bool:
    if isinstance(value, dict):  # DICOM's JSON model wraps values; a data dictionary has none.
        is_wrapped = not _DESCRIBES_COLUMN & value.keys()
        return is_wrapped and any(_identifies(key, v) for k, v in value.items() if k != "vr")
    if isinstance(value, list):
        return any(_identifies(key, item) for item in value)
    if value is None or isinstance(value, bool):
        return False
    key, text = re.sub("[^a-z]", "", key.lower()), str(value)
    if _NAME.fullmatch(key):
        return not free_text.is_placeholder(text)
    if _BIRTH.fullmatch(key):
        return len(text) > 4 and free_text.is_real_date(text, birth=True)
    if _DATE.fullmatch(key):
        return free_text.is_real_date(text)
    if _TIME.fullmatch(key):
        return free_text.has_date(text)
    if _COMMENT.fullmatch(key):
        return free_text.identifies(text.replace("^", " ") if "description" in key else text)
    return False


def _scrub_json(value: Any, found: set[str]) -> Any:
    if isinstance(value, list):
        return [_scrub_json(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    dropped = {key for key, item in value.items() if _identifies(key, item)}
    found |= dropped
    return {key: _scrub_json(item, found) for key, item in value.items() if key not in dropped}


def _header_start(text: str) -> int:
    """The line with a column that BIDS requires, which may lie below a title; else the first."""
    key = _HEADER.search(text)
    within = key.end() if key else len(text) - len(text.lstrip())
    return max(text.rfind(end, 0, within) for end in "\r\n") + 1


def _scrub_table(text: str, found: set[str]) -> str:
    """Edited in place, since a table's reader and writer would trim and requote the other cells."""
    start = _header_start(text)
    first = text[start:].splitlines()[0]
    mark = "\t" if "\t" in first else max(",;", key=first.count)
    cells = re.compile(rf'("(?:[^"]|"")*+"|[^{mark}\r\n]*)({mark}|[\r\n]+|\Z)')
    header: list[str] = []
    pieces, place, in_header = [text[:start]], 0, True
    for cell, end in cells.findall(text, start):
        value = cell.strip('" ')
        if in_header:
            header.append(value)
        elif place < len(header):
            column = header[place]
            if _identifies("full_name" if column.lower() == "name" else column, value):
                found.add(column)
                cell = "n/a"
        pieces += cell, end
        place, in_header = (place + 1, in_header) if end == mark else (0, False)
    return "".join(pieces)
