"""The DICOM elements that name or date a person, and their removal."""

import hmac
import re
from collections.abc import Iterator
from functools import lru_cache

from pydicom import DataElement, Dataset
from pydicom.dataset import FileMetaDataset

from faceaudit.scans.files import free_text

_TEXT = ("LO", "SH", "ST", "LT", "UT", "UC")
_VERSIONS = re.compile("Version|^Manufacturer|^CodeValue")
_SHARED_UID = re.compile("Class|TransferSyntax|CodingScheme|ContextUID|MappingResource")
_EMBEDDED_UID = re.compile(rb"(?<![\d.])(?!1\.2\.840\.10008\.)[12](?:\.\d+){4,}\.\d{8,}[\d.]*")
_EMPTIED = frozenset(
    {
        "AccessionNumber",
        "AdditionalPatientHistory",
        "AdmissionID",
        "MedicalRecordLocator",
        "OtherPatientIDs",
        "PatientAddress",
        "PatientBirthTime",
        "PatientComments",
        "PatientTelecomInformation",
        "PatientTelephoneNumbers",
        "StudyID",
        "PatientBirthDateInAlternativeCalendar",
    }
)
_DROPPED = frozenset(
    {
        "DataSetTrailingPadding",
        "EncryptedAttributesSequence",
        "IconImageSequence",
        "OriginalAttributesSequence",
        "OtherPatientIDsSequence",
        "ReferencedPatientPhotoSequence",
    }
)
_OVERLAY_AND_CURVE_GROUPS = (0x50, 0x60)
_MAX_PRIVATE_BYTES = 32 * 1024
_PIXEL_DATA = 0x7FE00010


def _elements(dataset: Dataset) -> Iterator[tuple[Dataset, DataElement]]:
    """Every element at any depth, with its owner, from which it may be deleted meanwhile."""
    for element in list(dataset):
        yield dataset, element
        if element.VR == "SQ":
            for item in element.value:
                yield from _elements(item)


def _values(element: DataElement) -> list[str]:
    return [str(value) for value in (element.value if element.VM > 1 else [element.value])]


def _name_pattern(dataset: Dataset) -> re.Pattern[str]:
    """Matches the parts of the patient's name, which staff also type into other fields."""
    words = re.findall(r"[^\W\d_]{3,}", str(dataset.get("PatientName") or ""))
    names = "|".join(filter(free_text.could_be_name, words)) or "(?!)"
    return re.compile(rf"(?<![a-z])(?:{names})(?![a-z])", re.IGNORECASE)


def _name_or_number_pattern(dataset: Dataset) -> re.Pattern[str]:
    """Also matches the hospital's numbers, which scanners repeat in other fields."""
    numbers = (str(dataset.get(keyword) or "") for keyword in ("PatientID", "AccessionNumber"))
    patterns = [
        rf"(?<![\d.]){re.escape(number)}(?!\d)"
        for number in numbers
        if free_text.has_long_number(number) and not number.startswith("sub-")
    ]
    return re.compile("|".join([_name_pattern(dataset).pattern, *patterns]), re.IGNORECASE)


# The slices of a series repeat most of their text.
_text_identifies = lru_cache(maxsize=1024)(free_text.identifies)


def _identifies(element: DataElement, name: re.Pattern[str]) -> bool:
    if element.is_empty or element.tag.is_private_creator:
        return False
    if element.VR == "PN":
        return not all(map(free_text.is_placeholder, _values(element)))
    if isinstance(element.value, bytes):
        return element.is_private and (
            free_text.bytes_identify(element.value)
            or bool(name.search(free_text.decoded(element.value)))
        )
    if element.VR not in ("DA", "DT", *_TEXT) or _VERSIONS.search(element.keyword):
        return False
    if element.VR in _TEXT:
        text = "\n".join(_values(element))
        # Scanners join the parts of a description with ^, as in a name.
        text = text.replace("^", " ") if "Description" in element.keyword else text
        return _text_identifies(text) or bool(name.search(text))
    birth = "Birth" in element.keyword
    return any(free_text.is_real_date(value, birth=birth) for value in _values(element))


def identifiers(dataset: Dataset) -> Iterator[str]:
    name = _name_pattern(dataset)
    for _, element in _elements(dataset):
        if _identifies(element, name):
            yield element.keyword or f"private tag {element.tag}"


def _could_show_face(element: DataElement, is_nested: bool) -> bool:
    if element.tag == _PIXEL_DATA:
        return is_nested
    if element.is_private:
        content = element.value if isinstance(element.value, bytes) else b""
        has_picture = b"\xff\xd8\xff" in content or b"\xe0\x7f\x10\x00" in content
        return has_picture or len(content) > _MAX_PRIVATE_BYTES
    return element.tag.group >> 8 in _OVERLAY_AND_CURVE_GROUPS


def _digest(salt: bytes, old: str) -> bytes:
    return hmac.digest(salt, old.encode(), "sha256")


def new_uid(old: str, salt: bytes) -> str:
    """A UID under the root for UUIDs. Those that the standard defines stay."""
    if old.startswith("1.2.840.10008."):
        return old
    return f"2.25.{int.from_bytes(_digest(salt, old)[:16])}"


def clean(dataset: Dataset, salt: bytes) -> None:
    """Clear all that ``identifiers`` finds, drop the extra pictures, and renew the UIDs."""
    name = _name_or_number_pattern(dataset)
    for owner, element in _elements(dataset):
        if element.keyword in _DROPPED or _could_show_face(element, owner is not dataset):
            del owner[element.tag]
        elif element.is_empty:
            continue
        elif element.keyword == "PatientID":
            is_bids_label = re.fullmatch(r"sub-[a-zA-Z0-9]+", str(element.value))
            if not is_bids_label or _identifies(element, name):
                element.value = f"ANON{int.from_bytes(_digest(salt, str(element.value))[:6]):015}"
        elif element.keyword in _EMPTIED or _identifies(element, name) or _is_numeric_name(element):
            element.clear()
        elif _is_own_uid(element):
            element.value = [new_uid(old, salt) for old in _values(element)]
        elif element.is_private and isinstance(element.value, bytes):
            element.value = _EMBEDDED_UID.sub(_blank_uid, element.value)
    syntax = dataset.file_meta.TransferSyntaxUID
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.preamble = bytes(128)


def _blank_uid(old: re.Match[bytes]) -> bytes:
    """A scanner's UIDs spell out the date. Private data has offsets, so the length must stay."""
    return b"2.25.1".ljust(len(old[0]), b"0")


def _is_numeric_name(element: DataElement) -> bool:
    """A number in place of a name is not reported, but may be a hospital's."""
    return element.VR == "PN" and not str(element.value).startswith("sub-")


def _is_own_uid(element: DataElement) -> bool:
    return element.VR == "UI" and not _SHARED_UID.search(element.keyword)
