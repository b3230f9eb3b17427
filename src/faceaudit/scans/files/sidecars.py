"""Names and dates in JSON sidecars and in the tables of BIDS."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from faceaudit.errors import InputError, refuse
from faceaudit.nesting import MAX_JSON_BYTES, parse_json
from faceaudit.scans.files import fields

_TABLE = re.compile(r"(?:.*_)?(?:scans|sessions|participants|samples)\.tsv")
_HEADER = re.compile(
    r'(?i)(?:^|[\r\n\t,;])[" ]*+(?:(?:participant|session|sample)[ _-]id|filename)[" ]*+[\t,;]'
)
_LISTS_PEOPLE = re.compile(r"(?i)(?:participant|patient|subject|subj?)[ _-]?(?:id)?")
_DESCRIBES_COLUMN = {"Description", "LongName", "Levels", "Units", "TermURL", "Format"}


def _is_table(path: Path) -> bool:
    in_phenotype = path.parent.name == "phenotype" and path.suffix.lower() == ".tsv"
    return in_phenotype or bool(_TABLE.fullmatch(path.name.lower()))


def is_sidecar(path: Path) -> bool:
    return not path.name.startswith("._") and (path.suffix.lower() == ".json" or _is_table(path))


def sidecar_identifiers(path: Path) -> list[str]:
    """The keys or columns that hold a name, a date, a record number or an address."""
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
            # The description of a data set gives its authors' addresses and its ethics approval.
            in_prose = path.name != "dataset_description.json"
            kept = _scrub_json(parse_json(text, path, strict=False), found, in_prose)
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
    return not isinstance(value, bool | None) and fields.is_personal(key, str(value))


def _mentions_someone(key: str, value: Any) -> bool:
    texts = [] if key in _DESCRIBES_COLUMN else value if isinstance(value, list) else [value]
    return any(isinstance(text, str) and fields.mentions_someone(key, text) for text in texts)


def _scrub_json(value: Any, found: set[str], in_prose: bool) -> Any:
    if isinstance(value, list):
        return [_scrub_json(item, found, in_prose) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if _identifies(key, item) or (in_prose and _mentions_someone(key, item)):
            found.add(key)
        else:
            kept[key] = _scrub_json(item, found, in_prose)
    return kept


def _header_start(text: str) -> int:
    """The line with a column that BIDS requires, which may lie below a title; else the first."""
    key = _HEADER.search(text)
    within = key.end() if key else len(text) - len(text.lstrip())
    return max(text.rfind(end, 0, within) for end in "\r\n") + 1


def _cells(text: str) -> Iterator[tuple[str | None, str, str]]:
    """Each cell's column, the cell as written, and what ends it. A heading's column is None."""
    start = _header_start(text)
    first = re.split("[\r\n]", text[start:], maxsplit=1)[0]
    mark = "\t" if "\t" in first else max(",;", key=first.count)
    cells = re.compile(rf'("(?:[^"]|"")*+"|[^{mark}\r\n]*)({mark}|[\r\n]+|\Z)')
    header: list[str] = []
    place, in_header = 0, True
    yield None, text[:start], ""
    for cell, end in cells.findall(text, start):
        if in_header:
            header.append(cell.strip('" ') or f"column {place + 1}")
            yield None, cell, end
        else:
            yield header[place] if place < len(header) else f"column {place + 1}", cell, end
        place, in_header = (place + 1, in_header) if end == mark else (0, False)


def _key(column: str) -> str:
    """In a table of people, a bare ``name`` is a person's."""
    return "full_name" if column.lower() == "name" else column


def _scrub_table(text: str, found: set[str]) -> str:
    """Edited in place, since a table's reader and writer would trim and requote the other cells."""
    pieces: list[str] = []
    for column, cell, end in _cells(text):
        value = cell.strip('" ')
        if column and (
            fields.is_personal(_key(column), value) or fields.mentions_someone(column, value)
        ):
            found.add(column)
            cell = "n/a"
        pieces += cell, end
    return "".join(pieces)


def personal_columns(text: str) -> list[str]:
    """The personal columns of any table. Channels and brain regions have a ``name`` too."""
    cells = {(column, cell.strip('" ')) for column, cell, _ in _cells(text) if column}
    of_people = any(_LISTS_PEOPLE.fullmatch(column) for column, _ in cells)
    return sorted(
        {
            name
            for name, value in cells
            if fields.is_personal(_key(name) if of_people else name, value)
        }
    )
