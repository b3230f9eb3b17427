"""Scanner makers' private DICOM elements: which are kept, and blanking the identifiers in them."""

import gzip
import re
import zlib
from functools import lru_cache

from pydicom import DataElement

from faceaudit.studies.mri.metadata import bulk, fields, free_text

_MAKERS = re.compile(
    r"(?!.*OOG)(?:SIEMENS|GEMS|PHILIPS|ELSCINT|Image Private Header|UIH|TOSHIBA|CANON|PMTF"
    r"|HITACHI|FUJI|BRUKER|MEDISO|HYPERFINE)",
    re.IGNORECASE,
)
# Converters read these by number, even where an anonymiser has removed the maker's name.
_MAKERS_GROUPS = (0x19, 0x21, 0x25, 0x27, 0x29, 0x43, 0x51, 0x65, 0x2001, 0x2005)
_PERSONAL_NAME = re.compile(
    r"(?:patient|pat)(?:'?s)?.?(?:name|id|comment|history|addr)|birth|physician|operator|accession"
    r"|(?:study|exam|admission|request).?id|hospital|institution|radiologist|file.?name|path\b",
    re.IGNORECASE,
)
_CLOCK_NAME = re.compile(r"(?<![a-z])date|time.?stamp|start time.*secs", re.IGNORECASE)
_MAX_UNKNOWN_BYTES = 32 * 1024
_GE_RAW_HEADER = (0x00431029, 0x0043102A)
_GZIP = b"\x1f\x8b\x08"
_UID = re.compile(rb"(?<![\d.])(?!1\.2\.840\.10008\.)[12](?:\.\d+){4,}\.\d{8,}[\d.]*")
_LINE = re.compile(rb"(?:[ -~\t]|[\xc0-\xff][\x80-\xbf]{0,2}){3,}")
_WIDE_LINE = re.compile(rb"(?:[ -~\xc0-\xff]\0){3,}")
_QUOTED = re.compile(rb'(?<=")[^"]+(?=")')
_NUMERIC_SETTING = re.compile(rb"(?!.*Date)\s*[\w.\[\]]+\s+=\s+[-+\d.xa-fA-F]+\s*")
_PERSONAL_SETTING = re.compile(
    rb"""((?:Patients?(?:Name|ID|Birth\w*)|Physicians?Name|Operators?Name)
    (?:"+>\s*\{\s*|\s*=\s*)"+)([^"\n\0]*[^"\s\0}])(?=")""",
    re.VERBOSE,
)
_SETTING = re.compile(rb'\s*(?:[\w.\[\]]+\s+=\s+"|[<{"])')
_PATH = re.compile(r"(?i)\b[a-z]:[\\/]\w{2,}[\\/]|\\\\[\w.-]{2,}\\\w|/(?:home|users)/")


def is_makers(element: DataElement) -> bool:
    """Whether a private element belongs to a scanner maker, whose data converters need."""
    creator = str(element.value) if element.tag.is_private_creator else element.private_creator
    return bool(_MAKERS.match(creator)) if creator else element.tag.group in _MAKERS_GROUPS


def is_personal(element: DataElement) -> bool:
    """Whether its name in pydicom's dictionary is personal. GE's dates are numbers of seconds."""
    is_number = element.VR in ("SL", "UL", "FD", "FL", "DS", "IS")
    return bool(
        _PERSONAL_NAME.search(element.name) or (is_number and _CLOCK_NAME.search(element.name))
    )


def weight(element: DataElement) -> float:
    """The bulk in an element's bytes, beyond the numbers that a scanner's protocol rightly has."""
    content = _unzipped(element.value) or element.value
    is_protocol = content.startswith(b"SV10") or b"ASCCONV BEGIN" in content
    allowed = bulk.MAX_VALUES if is_protocol or element.tag in _GE_RAW_HEADER else 0
    return bulk.weigh_bytes(content) - allowed


def could_show_face(element: DataElement) -> bool:
    """Whether it has a picture in it, or is big enough to be one and is not a protocol."""
    content = element.value
    if not isinstance(content, bytes) or "CSA HEADER" in (element.private_creator or ""):
        return False
    content = _unzipped(content) or content
    if b"\xff\xd8\xff" in content or b"\xe0\x7f\x10\x00" in content:
        return True
    return len(content) > _MAX_UNKNOWN_BYTES and b"ASCCONV BEGIN" not in content


@lru_cache(maxsize=16384)
def text_identifies(text: str, known: frozenset[str]) -> bool:
    """Whether a scanner's own text identifies someone. Its numbers are not taken for telephones."""
    if free_text.holds_known(text, known):
        return True
    return len(text) > 6 and bool(
        free_text.has_date(text)
        or free_text.has_email(text)
        or _PATH.search(text)
        or (re.search(r"[A-Za-z]{2}.*[\^:=]", text) and free_text.names_someone(text))
    )


def identifies(content: bytes, known: frozenset[str]) -> bool:
    """Whether ``cleaned`` would blank anything in these bytes other than a UID."""
    content = without_uids(_unzipped(content) or content)
    return _blanked(content, known) != content


def cleaned(content: bytes, known: frozenset[str]) -> bytes:
    """The bytes with X over each identifier. Private data has offsets, so every length is kept."""
    if protocol := _unzipped(content):
        packed = gzip.compress(_blanked(without_uids(protocol), known), mtime=0)
        return len(packed).to_bytes(4, "little") + packed + bytes(len(packed) % 2)
    return _blanked(without_uids(content), known)


@lru_cache(maxsize=16)
def without_uids(content: bytes) -> bytes:
    """Overwrite a scanner's UIDs, which spell out the date, with dummies of the same length."""
    return _UID.sub(lambda old: b"2.25.1".ljust(len(old[0]), b"0"), content)


def _unzipped(content: bytes) -> bytes | None:
    """Unpack GE's protocol, which is a length and a gzip stream; None for anything else."""
    if content[4:7] != _GZIP:
        return None
    try:
        return zlib.decompressobj(wbits=31).decompress(content[4:], 2**24)
    except zlib.error:
        return None


@lru_cache(maxsize=16)  # The slices of a series repeat its protocol.
def _blanked(content: bytes, known: frozenset[str]) -> bytes:
    def value(found: re.Match[bytes]) -> bytes:
        try:
            text = found[0].decode()
        except UnicodeDecodeError:
            text = found[0].decode("latin-1")
        return b"X" * len(found[0]) if text_identifies(text, known) else found[0]

    def line(found: re.Match[bytes]) -> bytes:
        if _NUMERIC_SETTING.fullmatch(found[0]):
            return found[0]
        is_setting = found[0].count(b'"') > 1 and _SETTING.match(found[0])
        return _QUOTED.sub(value, found[0]) if is_setting else value(found)

    def wide_line(found: re.Match[bytes]) -> bytes:
        text = found[0].decode("utf-16-le")
        return b"X\0" * len(text) if text_identifies(text, known) else found[0]

    def setting(found: re.Match[bytes]) -> bytes:
        is_personal = fields.is_personal("PatientID", found[2].decode("latin-1"))
        return found[1] + b"X" * len(found[2]) if is_personal else found[0]

    content = _PERSONAL_SETTING.sub(setting, content)
    return _WIDE_LINE.sub(wide_line, _LINE.sub(line, content))
