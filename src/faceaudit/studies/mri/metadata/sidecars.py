"""Finding and clearing names and dates in JSON sidecars and in the tables of BIDS."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from glob import escape
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from faceaudit.errors import InputError, refuse
from faceaudit.files import MAX_JSON_BYTES, parse_json, read_json
from faceaudit.notes import listing
from faceaudit.studies.mri.formats import entities, inherits, stem_of
from faceaudit.studies.mri.metadata import bulk, fields, free_text
from faceaudit.studies.mri.metadata.fields import USUAL, Clearing

_TABLE = re.compile(r"(?:.*_)?(?:scans|sessions|participants|samples)\.tsv")
_HEADER = re.compile(
    r'(?i)(?:^|[\r\n\t,;])[" ]*+(?:(?:participant|session|sample)[ _-]id|filename)[" ]*+[\t,;]'
)
_LISTS_PEOPLE = re.compile(r"(?i)(?:participant|patient|subject|subj?)[ _-]?(?:id)?")
_INJECTION = re.compile("(?i)inject|radiopharm|radionuclide|tracer|administ|dose|assay")
_OF_A_TIME = re.compile("(?i)date|time|start")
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

    def summary(self) -> str:
        """A sentence for each kind of change, with the keys or columns that it was made to."""
        return " ".join(
            f"{done}: {listing(sorted(key for key, own in self.changes.items() if done in own))}."
            for done in sorted(set().union(*self.changes.values()))
        )


def is_sidecar(path: Path) -> bool:
    """Whether this is JSON, or a BIDS table of people, sessions, scans or samples."""
    return not path.name.startswith("._") and (path.suffix.lower() == ".json" or _is_table(path))


def _is_table(path: Path) -> bool:
    in_phenotype = path.parent.name == "phenotype" and path.suffix.lower() == ".tsv"
    return in_phenotype or bool(_TABLE.fullmatch(path.name.lower()))


def scrub(path: Path, clearing: Clearing = USUAL) -> Scrubbed:
    """Clear a sidecar: personal keys are removed, and personal cells become ``n/a``.

    A check calls this too, and looks only at the changes.
    """
    content, found = _content(path), Changes()
    text = content.decode("utf-8-sig", "surrogateescape")
    try:
        if text.strip() and _is_table(path):
            text = _scrub_table(text, found, with_units(path, clearing))
        elif text.strip():
            # The description of a data set gives its authors' addresses and its ethics approval.
            in_prose = path.name != "dataset_description.json"
            value = parse_json(text, path, strict=False)
            text = as_json(scrub_json(value, found, clearing, in_prose))
        return Scrubbed(found, text.encode(errors="surrogateescape") if found else content)
    except InputError:
        raise
    except ValueError as error:
        fix = "Mend it, so that it can be searched for names and dates."
        line = getattr(error, "lineno", None)
        raise refuse("This sidecar is not valid JSON.", fix, path, line) from error


def personal_values(path: Path) -> set[str]:
    """The names and ids of the people scanned that a sidecar holds. Any other file gives none."""
    if is_sidecar(path):
        with suppress(OSError, ValueError):  # It is refused when it is copied or checked.
            text = _content(path).decode("utf-8-sig", "replace")
            if _is_table(path):
                return {value for line in _lines(text) for value in _values_in_row(line)} - {""}
            return values_in(parse_json(text, path, strict=False)) - {entities(path).get("sub", "")}
    return set()


def _content(path: Path) -> bytes:
    """A sidecar's bytes. Refuses one that is too large or not UTF-8."""
    if not path.is_file() or path.stat().st_size > MAX_JSON_BYTES:
        what = f"This sidecar is not a file of at most {MAX_JSON_BYTES >> 20} MiB."
        raise refuse(what, "Fetch it if it is a link, or take it out of the data set.", path)
    if b"\0" in (content := path.read_bytes()):
        raise refuse("This sidecar is not UTF-8 text.", "Save it as UTF-8, as BIDS asks.", path)
    return content


def _record_change(found: Changes, key: str, new: str | None) -> None:
    """Note what became of a value, given the ``new`` one: None if it was removed."""
    if new is None:
        done = Change.CLEARED
    elif fields.is_age(key, "years") and not re.search(r"\d-\d", new):
        done = Change.CAPPED
    else:
        done = Change.RENAMED if key.startswith("B0Field") else Change.MOVED
    found.setdefault(key, set()).add(done)


# JSON.


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def scalars(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each scalar in parsed JSON, with its nearest key. DICOM's JSON model gives its keywords."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from scalars(item, key if name == "Value" else fields.keyword(name))
    elif isinstance(value, list):
        for item in value:
            yield from scalars(item, key)
    else:
        yield key, value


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


def values_in(value: Any, key: str = "") -> set[str]:
    """``personal_values`` for parsed JSON."""
    if fields.is_subjects_own(key):
        return {text for text in _leaves(value) if fields.is_personal(key, text)}
    if isinstance(value, dict):
        return {text for name, item in value.items() for text in values_in(item, name)}
    items = value if isinstance(value, list) else []
    return {text for item in items if isinstance(item, dict | list) for text in values_in(item)}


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
    dated = ((key, str(item)) for key, item in scalars(value) if _OF_A_TIME.search(key))
    days = {key: day for key, text in dated if (day := free_text.first_date(text))}
    if not any(map(_INJECTION.search, days)):
        return None
    of_scan = [d for key, d in days.items() if _OF_THE_SCAN.match(key)]
    of_injection = [d for key, d in days.items() if _INJECTION.search(key)]
    return (fields.DUMMY_DAY - min(of_scan or of_injection)).days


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


# Tables. Their text is edited, since a CSV library would trim and requote the cells that stay.

_Line = list[tuple[str | None, str, str]]
"""Each cell's column, the cell as written, and what ends it. A heading's column is None."""


def _headings(text: str) -> tuple[int, str]:
    """The start and text of the line with a column that BIDS requires, or else of the first."""
    key = _HEADER.search(text)
    within = key.end() if key else len(text) - len(text.lstrip())
    start = max(text.rfind(end, 0, within) for end in "\r\n") + 1
    return start, re.split("[\r\n]", text[start:], maxsplit=1)[0]


def _lines(text: str) -> Iterator[_Line]:
    """A table's lines. The first is all that stands above the headings, as one cell."""
    start, first = _headings(text)
    mark = "\t" if "\t" in first else max(",;", key=first.count)
    cells = re.compile(rf'("(?:[^"]|"")*+"|[^{mark}\r\n]*)({mark}|[\r\n]+|\Z)')
    yield [(None, text[:start], "")]
    header: dict[int, str] = {}
    line: _Line = []
    for cell, end in cells.findall(text, start):
        column = header.get(len(line)) or f"column {len(line) + 1}"
        line.append((column if header else None, cell, end))
        if end != mark:
            yield line
            header = header or {at: name.strip('" ') for at, (_, name, _) in enumerate(line)}
            line = []


def _row(line: _Line) -> tuple[str, dict[str, str]]:
    """Whose line this is, without ``sub-`` (empty if no column says), and its values by column."""
    row = {column: cell.strip('" ') for column, cell, _ in line if column}
    labels = (cell for column, cell in row.items() if _LISTS_PEOPLE.fullmatch(column))
    return row.get("participant_id", next(labels, "")).removeprefix("sub-"), row


def _key(column: str) -> str:
    """The key by which a column is judged. In a table of people, ``name`` is a person's."""
    return "full_name" if column.lower() == "name" else column


def _values_in_row(line: _Line) -> set[str]:
    """``personal_values`` for a line. The parts of a name are also given joined."""
    label, row = _row(line)
    own = {c: v for c, v in row.items() if fields.is_subjects_own(_key(c)) and v != label}
    own = {c: v for c, v in own.items() if fields.is_personal(_key(c), v)}
    return {*own.values(), " ".join(v for c, v in own.items() if fields.is_name_key(c))}


def personal_columns(text: str, clearing: Clearing = USUAL) -> list[str]:
    """The personal columns of any table. ``name`` counts only in a table of people."""
    columns = [column.strip('" ') for column in re.split("[\t,;]", _headings(text)[1])]
    of_people = any(map(_LISTS_PEOPLE.fullmatch, columns))
    keys = {column: _key(column) if of_people else column for column in columns}
    keys = {
        column: key
        for column, key in keys.items()
        if (fields.may_be_personal(key) or fields.is_among(column, clearing.clear))
        and not fields.is_among(column, clearing.keep)
    }
    cells = chain.from_iterable(_lines(text) if keys else ())
    values = {(column, cell.strip('" ')) for column, cell, _ in cells if column and column in keys}
    return sorted(
        {c for c, v in values if fields.shareable(keys[c], v, clearing, in_prose=False) != v}
    )


def with_units(path: Path, clearing: Clearing) -> Clearing:
    """The rules with the units that a table's sidecars declare, its own and those it inherits."""
    folders = path.absolute().parents[:4]
    top = next((n + 1 for n, folder in enumerate(folders) if folder.name.startswith("sub-")), 0)
    suffix = stem_of(path).rpartition("_")[2]
    columns: dict[str, Any] = {}
    for folder in reversed(folders[: top + 1]):  # The nearest and most specific sidecar wins.
        named = (p for p in folder.glob(f"*{escape(suffix)}.json") if inherits(path, p))
        for sidecar in sorted(named, key=lambda p: (p.stem.count("_"), p)):
            if sidecar.stem.rpartition("_")[2] == suffix:
                with suppress(OSError, ValueError, TypeError):
                    columns |= read_json(sidecar)
    units = {k: v.get("Units") for k, v in columns.items() if isinstance(v, dict)}
    return replace(clearing, units=tuple((k, v) for k, v in units.items() if isinstance(v, str)))


def _scrub_table(text: str, found: Changes, clearing: Clearing) -> str:
    """A table as it may be shared. Each row's dates are shifted as those of its own subject."""
    weights: dict[str | None, float] = defaultdict(float)
    for column, cell, _ in chain.from_iterable(_lines(text)):
        if not (column and fields.is_among(column, clearing.keep)):
            weights[column] += bulk.weigh_encoded(cell)
    heavy = bulk.heaviest(weights)
    pieces: list[str] = []
    for line in _lines(text):
        label = _row(line)[0] if clearing.date_key else ""
        rules = clearing.of_person(f"sub-{label}") if label else clearing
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
