"""Whether a file that is not a scan can be shared: a sidecar, log, script, picture or the like."""

import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from faceaudit.errors import InputError
from faceaudit.notes import listing
from faceaudit.studies.mri import formats
from faceaudit.studies.mri.metadata import bulk, fields, free_text
from faceaudit.studies.mri.metadata.fields import USUAL, Clearing
from faceaudit.studies.mri.metadata.sidecars import (
    Scrubbed,
    is_sidecar,
    personal_columns,
    scrub,
    with_units,
)

_IF_SAFE = "If you have looked and it is safe, say so with --decisions."
_PICTURE = re.compile(
    r"\.(jpe?g|jp2|png|gif|bmp|webp|hei[cf]|avif|p[gp]m|mp4|avi|mov|mkv|webm|mpe?g)"
)
_PAGE = re.compile(r"\.(svg|html?|ipynb|pdf)")
_PICTURE_IN_PAGE = re.compile(rb'data:image/|"image/(png|jpeg)"|/Subtype\s*/Image')
_SCALP = re.compile(
    r"[lr]h\.(sm)?seghead|.*outer_skin(\.surf|_surface)|.*-head(-\w+)?\.fif|.*(scalp|skin).*\.gii"
)
_BACKUP_OR_CACHE = re.compile(
    r"\.ds_store|(?:eh)?thumbs\.db|~\$.*|\.~lock\..*|.*~|#.*#|.*\.(?:bak|backup|old|sw[op])"
    r"|.*\.(?:json|[ct]sv)[._-](?:orig|tmp|save|copy|\d+)"
)
_UNSEARCHED = (".xls", ".doc", ".ppt", ".rtf", ".msg", ".eml", ".sav", ".dta", ".pdf")
_CODE = re.compile(r".*\.(?:py|m|r|rmd|jl|pl|[bcz]?sh|bash|tcsh|[ch](?:pp)?|js|ipynb|tex)|makefile")
_CREDITS = re.compile(r"(?:licen[sc]es?|copying|citation|authors|notice)\b.*|.*\.(?:bib|cff)")
_ABOUT_THE_STUDY = re.compile(r"(?:readme|changes|contributing)\b.*|.*\.(?:html?|toml)")
_CREDIT_LINE = re.compile(
    r"(?i)et al\b|doi\b|copyright|author|maintain|\((?:19|20)\d\d\)|freesurfer@|support|\bbugs?\b"
    r"|linux version|jiscmail"
)
_ENCODED = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{76,}+")


@dataclass(frozen=True)
class Obstacle:
    """Why a file cannot be shared as it is.

    ``personal``: something personal was found in it. ``unsearchable``: it is of a kind that may
    show or name someone, and cannot be searched. ``unreadable``: it cannot be read, and may be a
    scan.
    """

    kind: Literal["personal", "unsearchable", "unreadable"]
    what: str
    fix: str = _IF_SAFE


def inspect_file(path: Path, name: str, clearing: Clearing = USUAL) -> Obstacle | Scrubbed | None:
    """What stops a file from being shared; or a sidecar scrubbed; or None if it can go as it is.

    ``name`` is its path within the data set.
    """
    # A stimulus of BIDS, or the file that macOS keeps beside another, may be any sound or picture.
    is_stimulus = name.startswith("stimuli/") or path.name.startswith("._")
    try:
        if obstacle := _obstacle_by_kind(path, is_stimulus):
            return obstacle
        if not is_stimulus and _is_head_shape(path):
            return Obstacle("personal", "A face could be drawn from this cloud of points.")
        if is_sidecar(path):
            scrubbed = scrub(path, clearing)
            return scrubbed if scrubbed.changes else None
        why = _why_personal(path, clearing, is_stimulus)
        return Obstacle("personal", why) if why else None
    except InputError as error:
        return Obstacle("unreadable", error.problems[0].what, f"{error.problems[0].fix} {_IF_SAFE}")
    except formats.NotText:
        what = "This binary file is of no known kind, and may hold a face or a name."
        return Obstacle("unreadable", what, f"Remove it. {_IF_SAFE}")
    except (OSError, EOFError, zlib.error) as error:
        what = f"This file cannot be read ({getattr(error, 'strerror', None) or 'it is damaged'})."
        return Obstacle("unreadable", what, "Check its permissions, or copy it again.")


def _obstacle_by_kind(path: Path, is_stimulus: bool) -> Obstacle | None:
    """The kinds of file that are not shared, whatever they say."""
    formats.check_fetched(path)
    if not path.is_file():
        what = "This is a folder that cannot be listed, or a device."
        return Obstacle("unreadable", what, "Check its permissions.")
    path.open("rb").close()
    if not is_stimulus and _may_show_head(path):
        what = "A picture, film or scalp surface may show a face."
    elif formats.format_of(path) == "dicom":
        what = "DICOM with no image may hold names and old UIDs."
    elif formats.holds_images(path):
        what = "This archive or image format is not read, and may hold a face."
        fix = f"Unpack it, convert it to NIfTI, or remove it. {_IF_SAFE}"
        return Obstacle("unreadable", what, fix)
    elif is_stimulus or is_sidecar(path):
        return None
    elif _BACKUP_OR_CACHE.fullmatch(path.name.lower()):
        what = "A backup, lock or folder cache may keep old names, dates or pictures."
    elif formats.unpacked_name(path).suffix in (*formats.DOCUMENTS, *_UNSEARCHED):
        what = "An office, PDF or statistics file cannot be searched for names and dates."
    else:
        return None
    return Obstacle("unsearchable", what)


def _may_show_head(path: Path) -> bool:
    suffix = path.suffix.lower()
    if _PAGE.fullmatch(suffix):
        return bool(_PICTURE_IN_PAGE.search(path.read_bytes()))
    return bool(_PICTURE.fullmatch(suffix) or _SCALP.fullmatch(path.name.lower()))


def _is_head_shape(path: Path) -> bool:
    """Whether text holds a head shape. A JSON sidecar loses only the key that holds one."""
    if path.suffix.lower() == ".json":
        return False
    with suppress(formats.NotText):
        for piece in formats.text_pieces(path):
            if piece.startswith("#!ascii label"):  # FreeSurfer's patch of cortex.
                return False
            if bulk.holds_head_shape(piece):
                return True
    return False


def _why_personal(path: Path, clearing: Clearing, is_stimulus: bool) -> str | None:
    """What personal thing the file's text holds, as a sentence; None if nothing is found.

    Raises ``NotText`` for a binary file of no known kind.
    """
    try:
        return _search_text(path, clearing, is_stimulus)
    except formats.NotText:
        if is_stimulus:
            return None
        if not formats.is_derived_data(path):
            raise
    with formats.unpacked(path) as stream:  # These formats keep their text at the start or the end.
        ends = [stream.read(2**20), *deque(iter(lambda: stream.read(2**20), b""), maxlen=2)]
    text = free_text.text_among(b"".join(ends))
    return _search_for_names(text, path, clearing, is_code=True, cites=True)


def _search_text(path: Path, clearing: Clearing, is_stimulus: bool) -> str | None:
    """Search a text file. Code, credits and descriptions of the study are held to looser rules."""
    name, heading = formats.unpacked_name(path).name, ""
    cites = is_stimulus or bool(_CREDITS.fullmatch(name))
    is_code = is_stimulus or bool(_CODE.fullmatch(name))
    clearing = with_units(path, clearing) if name.endswith(".tsv") else clearing
    # GIFTI writes a cortical surface, or the values on one, as base64.
    encoded, may_encode = 0.0, is_stimulus or name.endswith((".gii", ".gii.dset"))
    for piece in formats.text_pieces(path):
        encoded += 0 if may_encode else bulk.weigh_encoded(piece)
        if encoded > bulk.MAX_VALUES:
            return "This text holds bulk data as base64 or hex, which may be a picture."
        is_code = is_code or (not heading and piece.startswith("#!"))
        is_prose = is_code or cites or bool(_ABOUT_THE_STUDY.fullmatch(name))
        if not is_prose and (columns := personal_columns(heading + piece, clearing)):
            return f"This table has something personal in {listing(columns)}."
        heading = heading or piece.lstrip().partition("\n")[0][: 2**16] + "\n"
        text = _ENCODED.sub(" ", piece)
        if not re.search(r"[^\W\d_eE]", text):  # A recording, in which any number may occur.
            continue
        if why := _search_for_names(text, path, clearing, is_code=is_code, cites=cites):
            return why
        has_contact = not is_prose and free_text.has_contact(text)
        if has_contact and free_text.has_contact(_without_credits(text)):
            return "This text gives an e-mail address or a telephone number."
    return None


def _without_credits(text: str) -> str:
    """The text without its lines that credit a paper or a program."""
    return "\n".join(line for line in text.split("\n") if not _CREDIT_LINE.search(line))


def _search_for_names(
    text: str, path: Path, clearing: Clearing, *, is_code: bool, cites: bool
) -> str | None:
    """Search text for labelled values, DICOM names and known names.

    If it ``cites`` other people, only a known name in full counts.
    """
    # FreeSurfer calls a subject's folder its name.
    folders = {part for part in path.parent.parts[-3:] if not re.search("[ ^]", part)}
    keys = {
        key
        for key, value in _labelled_values(text, is_code=is_code)
        if fields.is_personal(key, value)
        and not fields.is_among(key, clearing.keep)
        and not (value in folders and key.lower().startswith("subject"))
    }
    if keys:  # A key is not quoted, since the words before a colon may be a name too.
        return "This text gives a name, a record number, a date or the like, under its label."
    if _has_dicom_name(text, is_code=is_code or cites):
        return "This text gives a person's name as DICOM writes it."
    known = clearing.known
    if free_text.holds_known(text, known, in_full=cites) and (
        free_text.holds_known(text, known, in_full=True)
        or free_text.holds_known(_without_credits(text), known)
    ):
        return "This text holds a name or id that is in the scans' headers, sidecars or tables."
    return None


# Keys and values in text of any layout: dumps of DICOM headers, XML, JSON, logs and notes.

_TAG = r"(?:0x)?(00[0-4]\d)[,|\ ]{0,2}(?:0x)?([\da-f]{4})"
_TAGGED = re.compile(
    rf"""^(?:[A-Z]:)?[\s>|]{{0,40}}\(?{_TAG}\)?[\ \t:]([^\n]*)
    | \btag="\(?{_TAG}\)?"[^<>]*+(?<!/)>((?:(?!\btag=).){{0,600}})
    | "{_TAG}":\s*(\{{[^{{}}]*+(?:\{{[^{{}}]*)?|"[^"]*")""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE | re.DOTALL,
)
# In turn as AFNI, dicom3tools, pydicom, DCMTK and GDCM, and ImageJ print a value.
_VALUE_IN_LINE = re.compile(
    r""".*//.*//(.*) | .*VL=<\w+>\s*<(.*)>\s* | [^\[]*?\b[A-Z]{2}:\ (.*)
    | [^\[\#]*\[(.*?)\].* | [^\#:=]*[:=](.*)""",
    re.VERBOSE,
)
_LABELLED = re.compile(
    r"""(?<![A-Za-z'_\ ])([A-Za-z'_\ ]++)["']?(?:[\ \t]*+(?=[:=>]))?([:=>\t])
    (?=[\ \t\[]*+(["']?)([^"<>;,|\t\n]{0,80}))""",
    re.VERBOSE,
)
_NEXT_KEY = r"(?:^| )\w+=| \w+:"
# As FreeSurfer prints a header: a keyword, a space and the value.
_SPACED = re.compile(r"(?m)^[ \t]*+((?:Patient|Accession|Study)[A-Z][a-zA-Z]+) +([^\s:=].{0,80})")
# Keys that logs, licences and settings use of things other than a person or a scan.
_VAGUE = re.compile(
    r"(?i)(?!.*(?:patient|birth|study|series|acq|scan|exam|visit))(?:.*(?:date|time|address|uid"
    r"|mail|phone|code|zip).*|operators?|initials|full.?name|real.?name)"
)
_CARET = re.compile(r"(?<![^\W_])([^\W\d_][^\W\d_]++)\^([^\W\d_]{2,}+)")


def _labelled_values(text: str, *, is_code: bool) -> Iterator[tuple[str, str]]:
    """Each value under a key that may be personal. In code, only what is quoted is a value."""
    for match in _TAGGED.finditer(text):
        group, element, rest = (part for part in match.groups() if part is not None)
        if fields.may_be_personal(tag := fields.keyword(group + element)):
            yield from ((tag, value.strip("'\" \r")) for value in _tagged_values(match, rest))
    is_paired = text.count("\t") <= text.count("\n") + 1  # A key and a value to a line.
    for label, mark, quote, value in set(_LABELLED.findall(text)):
        if (key := _key_ending(label)) and (quote or not is_code):
            value = re.split(quote or _NEXT_KEY, value)[0].strip()
            is_heading = mark == "\t" and (
                not key.startswith(("Patient", "Acc")) or not is_paired or _is_heading(value)
            )
            is_sentence = fields.is_name_key(key) and len(value.split()) > 5
            if not (is_heading or is_sentence or re.search(r"[${}%*]|\w[(\[]", value)):
                yield key, value
    if not is_code:
        spaced = _SPACED.findall(text)
        yield from ((key, value) for key, value in spaced if len(value.split()) < 5)


def _is_heading(value: str) -> bool:
    """Whether what follows a tab is the next column's heading, and not a value."""
    is_trait = value.lower().removeprefix("patient") in ("sex", "group")
    return is_trait or fields.may_be_personal(value)


def _tagged_values(match: re.Match[str], rest: str) -> list[str]:
    """The values that follow a DICOM tag, in a line of a dump, in XML or in JSON."""
    if match[3] is not None:
        value = _VALUE_IN_LINE.fullmatch(rest)
        if value:
            return [value[value.lastindex or 0]]
        bare = re.fullmatch(r"\s*[A-Z]{2}\s+(?!\(no value)([^#]*).*", rest)
        if bare:
            return [] if fields.may_be_personal(bare[1]) else [bare[1]]
        # Only a tag and its value, perhaps with the keyword between them.
        last = re.split(r"\t|  +", rest.strip())[-1]
        return [] if fields.may_be_personal(last) or "#" in rest or "(no value" in rest else [last]
    if match[6] is not None:
        return re.findall(r"(?:^|>)\s*([^<>\s][^<>]*)<", rest)
    return re.findall(r'"([^"]*)"(?=\s*(?:[],}]|\Z))', re.sub(r'"vr":\s*"\w+"', "", rest))


@lru_cache(maxsize=4096)
def _key_ending(label: str) -> str | None:
    """The key in the last words before a colon or the like."""
    words = label.strip("' ").split()[-4:]
    if words and words[-1].lower() == "patient":
        return "patient name"
    keys = [" ".join(words[start:]) for start in reversed(range(len(words)))]
    return next((k for k in keys if fields.may_be_personal(k) and not _VAGUE.fullmatch(k)), None)


def _has_dicom_name(text: str, *, is_code: bool) -> bool:
    """Whether text holds ``Family^Given``. In code, ``alpha^beta`` is a power."""
    return "^" in text and any(
        all(free_text.could_be_name(word) for word in pair)
        and not (is_code and not all(word[0].isupper() and len(word) > 2 for word in pair))
        for pair in _CARET.findall(text)
    )
