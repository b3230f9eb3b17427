"""Finding and clearing names and dates in JSON sidecars and in the tables of BIDS."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from glob import escape
from pathlib import Path
from typing import Any, NamedTuple

from faceaudit.errors import InputError, refuse
from faceaudit.files import MAX_JSON_BYTES, parse_json, read_json
from faceaudit.studies.mri.formats import entities, stem_of
from faceaudit.studies.mri.metadata import bulk, fields, free_text
from faceaudit.studies.mri.metadata.fields import USUAL, Clearing

OfSubject = Callable[[str], Clearing]
"""From a subject's label, without ``sub-``, to that subject's rules."""

_TABLE = re.compile(r"(?:.*_)?(?:scans|sessions|participants|samples)\.tsv")
_HEADER = re.compile(
    r'(?i)(?:^|[\r\n\t,;])[" ]*+(?:(?:participant|session|sample)[ _-]id|filename)[" ]*+[\t,;]'
)
_LISTS_PEOPLE = re.compile(r"(?i)(?:participant|patient|subject|subj?)[ _-]?(?:id)?")
_INJECTION = re.compile("(?i)inject|radiopharm|radionuclide|tracer|administ|dose|assay")
_OF_THE_SCAN = re.compile("(?i)study|scan|series|acq|timezero")
_DESCRIBES_COLUMN = {"Description", "LongName", "Levels", "Units", "TermURL", "Format"}


class Change(StrEnum):
    """What was done to the values under a key or column."""

    BULK = "Bulk data removed"
    CAPPED = f"Capped at {fields.OLDEST}"
    CLEARED = "Cleared"
    MOVED = "Dates moved"
    RENAMED = "Renamed"


Changes = dict[str, set[Change]]
"""By key or column."""


class Scrubbed(NamedTuple):
    """A sidecar as it may be shared. With no ``changes``, ``content`` is the file's own bytes."""

    changes: Changes
    content: bytes


def is_sidecar(path: Path) -> bool:
    """Whether this is JSON, or a BIDS table of people, sessions, scans or samples."""
    return not path.name.startswith("._") and (path.suffix.lower() == ".json" or _is_table(path))


def scrub(path: Path, clearing: Clearing = USUAL, of_subject: OfSubject | None = None) -> Scrubbed:
    """Clear a sidecar: personal keys are removed, and personal cells become ``n/a``.

    ``of_subject`` gives the rules for each row of a table. A check calls this too, and looks only
    at the changes.
    """
    content, found = _content(path), Changes()
    text = content.decode("utf-8-sig", "surrogateescape")
    try:
        if not text.strip():
            return Scrubbed(found, content)
        if _is_table(path):
            text = _scrub_table(text, found, with_units(path, clearing), of_subject)
        else:
            # The description of a data set gives its authors' addresses and its ethics approval.
            in_prose = path.name != "dataset_description.json"
            kept = scrub_json(parse_json(text, path, strict=False), found, clearing, in_prose)
            text = json.dumps(kept, indent=2, ensure_ascii=False) + "\n"
        return Scrubbed(found, text.encode(errors="surrogateescape") if found else content)
    except InputError:
        raise
    except ValueError as error:
        raise refuse(
            "This sidecar is not valid JSON.",
            "Mend it, so that it can be searched for names and dates.",
            path,
            getattr(error, "lineno", None),
        ) from error


def personal_values(path: Path) -> set[str]:
    """The names and ids of the people scanned that a sidecar holds. Any other file gives none."""
    try:
        text = _content(path).decode("utf-8-sig", "replace") if is_sidecar(path) else "{}"
        if not is_sidecar(path) or not _is_table(path):
            found = values_in(parse_json(text, path, strict=False))
            return found - {entities(path).get("sub", "")}
    except (InputError, ValueError):  # It is refused when it is copied or checked.
        return set()
    found = set()
    for row in map(_row, _lines(text)):
        own = {
            k: v
            for k, v in row.items()
            if fields.is_subjects_own(_key(k)) and v != _subject_label(row)
        }
        own = {k: v for k, v in own.items() if fields.is_personal(_key(k), v)}
        found |= {*own.values(), " ".join(v for k, v in own.items() if fields.is_name_key(k))}
    return found - {""}


def values_in(value: Any, key: str = "") -> set[str]:
    """``personal_values`` for parsed JSON."""
    if fields.is_subjects_own(key):
        return {text for text in _leaves(value) if fields.is_personal(key, text)}
    if isinstance(value, dict):
        return {text for name, item in value.items() for text in values_in(item, name)}
    items = value if isinstance(value, list) else []
    return {text for item in items if isinstance(item, dict | list) for text in values_in(item)}


def personal_columns(text: str, clearing: Clearing = USUAL) -> list[str]:
    """The personal columns of any table. ``name`` counts only in a table of people."""
    start = _header_start(text)
    heading = re.split("[\r\n]", text[start:], maxsplit=1)[0]
    columns = [column.strip('" ') for column in re.split("[\t,;]", heading)]
    of_people = any(map(_LISTS_PEOPLE.fullmatch, columns))
    keys = {column: _key(column) if of_people else column for column in columns}
    keys = {
        column: key
        for column, key in keys.items()
        if (fields.may_be_personal(key) or fields.is_among(column, clearing.clear))
        and not fields.is_among(column, clearing.keep)
    }
    cells = {(c, cell.strip('" ')) for c, cell, _ in (_cells(text) if keys else ()) if c in keys}
    return sorted(
        {c for c, v in cells if c and fields.shareable(keys[c], v, clearing, in_prose=False) != v}
    )


def _is_table(path: Path) -> bool:
    in_phenotype = path.parent.name == "phenotype" and path.suffix.lower() == ".tsv"
    return in_phenotype or bool(_TABLE.fullmatch(path.name.lower()))


def _content(path: Path) -> bytes:
    """A sidecar's bytes. Refuses one that is too large, unreadable or not UTF-8."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_JSON_BYTES:
            what = f"This sidecar is not a file of at most {MAX_JSON_BYTES >> 20} MiB."
            raise refuse(what, "Fetch it if it is a link, or take it out of the data set.", path)
        content = path.read_bytes()
    except OSError as error:
        what = f"This sidecar cannot be read ({error.strerror})."
        raise refuse(what, "Check its permissions.", path) from error
    if b"\0" in content:
        raise refuse("This sidecar is not UTF-8 text.", "Save it as UTF-8, as BIDS asks.", path)
    return content


def _leaves(value: Any) -> Iterator[str]:
    """The scalars nested in a value, as in DICOM's JSON model. A data dictionary gives none."""
    if isinstance(value, dict):
        if not _DESCRIBES_COLUMN & value.keys():
            yield from _leaves([item for key, item in value.items() if key != "vr"])
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif not isinstance(value, bool | None):
        yield str(value)


def _record_change(found: Changes, key: str, new: str | None) -> None:
    """Note what became of a value, given the ``new`` one: None if it was removed."""
    if new is None:
        done = Change.CLEARED
    elif fields.is_age(key, "years") and not re.search(r"\d-\d", new):
        done = Change.CAPPED
    else:
        done = Change.RENAMED if key.startswith("B0Field") else Change.MOVED
    found.setdefault(key, set()).add(done)


class _MustGo(Exception):
    """Raised for a value that has to be removed together with its key."""


def scrub_json(value: Any, found: Changes, clearing: Clearing, in_prose: bool = True) -> Any:
    """Parsed JSON as it may be shared. What is done to it is added to ``found``."""
    if isinstance(value, dict):
        heavy = bulk.bulk_keys(
            {key: item for key, item in value.items() if not fields.is_among(key, clearing.keep)}
        )
        for key in heavy:  # The data may be in the keys too, so they are not quoted in full.
            name = re.sub(r"\d+", "", key)[:40] if len(heavy) > 1 else key[:40]
            found.setdefault(name or "numbered keys", set()).add(Change.BULK)
        value = {key: item for key, item in value.items() if key not in heavy}
    elif bulk.bulk_keys({"": value}):
        found["its list of values"] = {Change.BULK}
        return []
    if clearing.shift_days is None:
        clearing = replace(clearing, shift_days=_shift_for_decay(value))
    try:
        return _JsonScrubber(found, clearing, in_prose).value("", value)
    except _MustGo:
        _record_change(found, "its list of values", None)
        return []


def _shift_for_decay(value: Any) -> int | None:
    """If a sidecar dates an injection, the days that move its scan to the dummy day; else None.

    Clearing these dates would lose the time for which the tracer decayed.
    """
    days = dict(_dates(value))
    if not any(map(_INJECTION.search, days)):
        return None
    of_scan = [d for key, d in days.items() if _OF_THE_SCAN.match(key)]
    of_injection = [d for key, d in days.items() if _INJECTION.search(key)]
    return (fields.DUMMY_DAY - min(of_scan or of_injection)).days


def _dates(value: Any, key: str = "") -> Iterator[tuple[str, date]]:
    """Each real date in parsed JSON under a key for a date or time, with that key."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _dates(item, key if name == "Value" else fields.keyword(name))
    elif isinstance(value, list):
        for item in value:
            yield from _dates(item, key)
    elif re.search("(?i)date|time|start", key) and (day := free_text.first_date(str(value))):
        yield key, day


@dataclass(frozen=True)
class _JsonScrubber:
    """Rebuilds parsed JSON without what is personal, and adds each change to ``found``."""

    found: Changes
    clearing: Clearing
    in_prose: bool

    def value(self, key: str, item: Any) -> Any:
        if isinstance(item, list):
            return [self.value(key, one) for one in item]
        if not isinstance(item, dict):
            return item if isinstance(item, bool | None) else self._scalar(key, item)
        if "vr" in item and "Value" in item:
            return item | {"Value": self.value(key, item["Value"])}
        if fields.may_be_personal(key) or fields.is_among(key, self.clearing.clear):
            texts = _leaves(item)
            if any(fields.shareable(key, t, self.clearing, in_prose=False) != t for t in texts):
                raise _MustGo
        return dict(self._entries(item))

    def _entries(self, content: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, item in content.items():
            if self.in_prose and free_text.holds_known(key, self.clearing.known, in_full=True):
                _record_change(self.found, "a key that names someone", None)
            elif fields.is_among(key, self.clearing.keep):
                yield key, item
            else:
                try:
                    yield key, self._with_unit(key, content).value(key, item)
                except _MustGo:
                    _record_change(self.found, fields.keyword(key), None)

    def _with_unit(self, key: str, content: dict[str, Any]) -> "_JsonScrubber":
        """The scrubber for a key whose unit may be beside it, as ``AgeUnits`` is beside ``Age``."""
        unit = content.get(f"{key}Units") or content.get(f"{key}_units")
        if not isinstance(unit, str):
            return self
        return replace(self, clearing=replace(self.clearing, units=((key, unit),)))

    def _scalar(self, key: str, item: str | float) -> Any:
        text, is_text, describes = str(item), isinstance(item, str), key in _DESCRIBES_COLUMN
        in_prose = self.in_prose and is_text and not describes
        new = fields.shareable(key, text, self.clearing, in_prose=in_prose)
        if new is None or (
            describes and free_text.holds_known(text, self.clearing.known, in_full=True)
        ):
            raise _MustGo
        if new == text:
            return item
        _record_change(self.found, fields.keyword(key), new)
        return new if is_text else json.loads(new)


def _header_start(text: str) -> int:
    """Where the headings start: at the line with a column that BIDS requires, or the first line."""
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
    """The key by which a column is judged. In a table of people, ``name`` is a person's."""
    return "full_name" if column.lower() == "name" else column


def _lines(text: str) -> Iterator[list[tuple[str | None, str, str]]]:
    line = []
    for cell in _cells(text):
        line.append(cell)
        if cell[2] not in ("\t", ",", ";"):
            yield line
            line = []


def _row(line: list[tuple[str | None, str, str]]) -> dict[str, str]:
    return {column: cell.strip('" ') for column, cell, _ in line if column}


def _subject_label(row: dict[str, str]) -> str:
    """Whose row this is, without ``sub-``; empty if no column says."""
    cells = (cell for column, cell in row.items() if _LISTS_PEOPLE.fullmatch(column))
    return row.get("participant_id", next(cells, "")).removeprefix("sub-")


def with_units(path: Path, clearing: Clearing) -> Clearing:
    """The rules with the units that a table's own and inherited sidecars declare."""
    columns: dict[str, Any] = {}
    for sidecar in _inherited(path):
        with suppress(OSError, ValueError, InputError, TypeError):
            columns |= read_json(sidecar)
    units = {k: v.get("Units") for k, v in columns.items() if isinstance(v, dict)}
    return replace(clearing, units=tuple((k, v) for k, v in units.items() if isinstance(v, str)))


def _inherited(path: Path) -> Iterator[Path]:
    """The sidecars that apply to a file by the inheritance principle of BIDS, the nearest last."""
    *parts, suffix = stem_of(path).split("_")
    folders = path.absolute().parents[:4]
    top = next((n + 1 for n, folder in enumerate(folders) if folder.name.startswith("sub-")), 0)
    for folder in reversed(folders[: top + 1]):
        named = {p: p.stem.split("_") for p in folder.glob(f"*{escape(suffix)}.json")}
        for sidecar, own in sorted(named.items(), key=lambda pair: (len(pair[1]), pair[0])):
            if own[-1] == suffix and set(own[:-1]) <= set(parts):
                yield sidecar


def _scrub_table(
    text: str, found: Changes, clearing: Clearing, of_subject: OfSubject | None
) -> str:
    """Clear a table's cells in its text, since a CSV library would trim and requote the others."""
    pieces: list[str] = []
    weights: dict[str | None, float] = {}
    for column, cell, _ in _cells(text):
        if not (column and fields.is_among(column, clearing.keep)):
            weights[column] = weights.get(column, 0) + bulk.weigh_encoded(cell)
    heavy = bulk.heaviest(weights)
    for line in _lines(text):
        rules = clearing
        if of_subject and (label := _subject_label(_row(line))):
            own = of_subject(label)
            rules = replace(own, keep=own.keep | clearing.keep, known=own.known or clearing.known)
            rules = replace(rules, units=clearing.units)
        for column, cell, end in line:
            value = cell.strip('" ')
            if column in heavy and bulk.weigh_encoded(cell):
                name = column if column and not bulk.weigh_encoded(column) else "the headings"
                found.setdefault(name, set()).add(Change.BULK)
                cell = "n/a" if pieces else ""
            elif column is None and not pieces and fields.shareable("", value, rules) != value:
                _record_change(found, "the lines above the headings", None)
                cell = ""
            elif column:
                is_listed = fields.is_among(column, rules.keep | rules.clear)
                shared = fields.shareable(column if is_listed else _key(column), value, rules)
                if shared != value:
                    _record_change(found, column, shared)
                    cell = "n/a" if shared is None else cell.replace(value, shared)
            pieces += cell, end
    return "".join(pieces)
