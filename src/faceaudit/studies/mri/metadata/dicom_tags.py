"""Finding and clearing the DICOM elements that name or date a person.

The rules are the Basic Profile of DICOM PS3.15 annex E, with the options that ``_CODES`` lists.
"""

import gzip
import hmac
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache

from dicomanonymizer.dicom_anonymization_databases import dicomfields_2026c as table
from pydicom import DataElement, Dataset
from pydicom.datadict import add_dict_entry, dictionary_has_tag
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from pydicom.values import convert_SQ

from faceaudit.studies.mri.metadata import bulk, fields, free_text
from faceaudit.studies.mri.metadata.fields import Clearing

# Without its entry a tag has no keyword, and in implicit VR its text or sequence is mere bytes.
for _tag, (_vr, _keyword) in fields.NEWER_TAGS.items():
    if not dictionary_has_tag(_tag):
        add_dict_entry(_tag, _vr, _keyword, _keyword, "1-n" if _vr == "UC" else "1")

_NOT_IN_THE_TABLE = """EncryptedAttributesSequence IssuerOfAccessionNumberSequence
    IssuerOfPatientIDQualifiersSequence PatientBirthDateInAlternativeCalendar
    PatientDeathDateInAlternativeCalendar RetrieveURI RetrieveURL"""
_ACTIONS = {
    Tag(tag): action
    for action in ("D", "Z", "X", "Z_D", "X_Z", "X_D", "X_Z_D")
    for tag in getattr(table, f"{action}_TAGS")
    if len(tag) == 2
} | {Tag(keyword): "X" for keyword in _NOT_IN_THE_TABLE.split()}
"""Table E.1-1 by tag, and a few that it lacks: X removes, Z empties and D puts a dummy."""

_PATIENT_CHARACTERISTICS = """EthnicGroup EthnicGroupCodeSequence EthnicGroups PatientAge PatientSex
    PatientSexNeutered PatientSize PatientWeight PregnancyStatus SmokingStatus"""
_DEVICE_IDENTITY = """CassetteID DetectorID DeviceDescription DeviceLabel DeviceSerialNumber
    GantryID GeneratorID PlateID SourceManufacturer SourceSerialNumber StationName UDISequence
    UniqueDeviceIdentifier XRayDetectorID XRayDetectorLabel XRaySourceID"""
_DESCRIPTORS = """AcquisitionDeviceProcessingDescription AcquisitionProtocolDescription
    ContrastBolusAgent DecompositionDescription DerivationDescription FrameComments ImageComments
    MultienergyAcquisitionDescription PerformedProcedureStepDescription ProtocolName
    RequestedProcedureDescription RespiratoryMotionCompensationTechniqueDescription
    SeriesDescription StudyDescription"""
_RETAINED = frozenset(f"{_PATIENT_CHARACTERISTICS} {_DEVICE_IDENTITY} {_DESCRIPTORS}".split())
"""What the options keep, unless its text identifies someone."""

_CODES = {
    "113100": "Basic Application Confidentiality Profile",
    "113105": "Clean Descriptors Option",
    "113108": "Retain Patient Characteristics Option",
    "113109": "Retain Device Identity Option",
    "113111": "Retain Safe Private Option",
}
_SHIFTED = {"113107": "Retain Longitudinal Temporal Information Modified Dates Option"}
_DEFACED = {"113102": "Clean Recognizable Visual Features Option"}
_METHODS = (
    "faceaudit: PS3.15 annex E with options; times of day kept",
    "faceaudit: face and ears removed",
    "faceaudit: the face is an average, and is not the person's",
    "faceaudit: further attributes kept by the study's choice",
)

_TEXT = ("LO", "SH", "ST", "LT", "UT", "UC", "UR", "AE")
_VERSIONS = re.compile("Version|^Manufacturer|^CodeValue|^CodingScheme")
_STANDARD_SCHEMES = ("DCM", "SCT", "SRT", "UCUM")
_SHARED_UID = re.compile(
    "Class|TransferSyntax|CodingScheme|ContextUID|ContextGroup|MappingResource"
)
# An instance's UID is left out: among thousands of random ones, some read as a date.
_STUDY_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
_DAY_OF_STUDY = ("StudyDate", "SeriesDate", "AcquisitionDate", "AcquisitionDateTime", "ContentDate")
_IDS = re.compile(
    r"(?:Other)?PatientIDs?|AccessionNumber|AdmissionID|MedicalRecordLocator"
    r"|(?:Placer|Filler)OrderNumber.*|PatientTelephoneNumbers|NameToUse"
)
# The profile clears these, but they tell of the site or the procedure and do not fail a check.
_IMPERSONAL = re.compile(
    r"^Institution|^ClinicalTrial|^Issuer|AE|Station|Timezone|Padding|Device|Label|Requesting"
    r"|(?<!Diagnosis)(?<!Diagnoses)Description$"
)
_OPAQUE_SEQUENCES = re.compile("IconImage|EncryptedAttributes|PatientPhoto")
_PSEUDONYM = re.compile(r"sub-[a-zA-Z0-9]+")
_OWN_ID = re.compile(r"ANON\d{15}")
_OVERLAY_AND_CURVE_GROUPS = (0x50, 0x60)
_PIXEL_DATA = 0x7FE00010
_PER_FRAME = 0x52009230
_OFFSET_TABLES = (0x7FE00001, 0x7FE00002)
_LONGEST_STUDY = timedelta(90)
_ITEM = b"\xfe\xff\x00\xe0"


class Header:
    """One file's header under one subject's rules."""

    def __init__(self, dataset: Dataset, clearing: Clearing) -> None:
        self._dataset, self._clearing = dataset, clearing
        self._known = clearing.known | personal_values(dataset, clearing)
        self._is_shifted = dataset.get("LongitudinalTemporalInformationModified") == "MODIFIED"
        days = (free_text.first_date(str(dataset.get(key) or "")) for key in _DAY_OF_STUDY)
        self._day = next(filter(None, days), None)
        self._bulk = _bulk_elements(dataset, clearing)

    def identifiers(self) -> Iterator[str]:
        """The name of each element that would fail a check."""
        for owner, element in _elements(self._dataset):
            if not element.is_empty and self._identifies(owner, element):
                name = element.keyword or f"private tag {element.tag}"
                if id(element) in self._bulk:
                    yield f"{name} (bulk data)"
                else:
                    yield f"{name} over 89" if _is_too_old(element) else name

    def _identifies(self, owner: Dataset, element: DataElement) -> bool:
        if _is_among(element, self._clearing.keep):
            return self._kept_text_identifies(element)
        if id(element) in self._bulk:
            return True
        if element.VR == "UI":
            is_dated = fields.is_personal("uid", str(element.value))
            return element.keyword in _STUDY_UIDS and is_dated
        if _is_among(element, self._clearing.clear):
            return True
        if element.VR in ("DA", "DT"):
            birth = "birth" in element.name.lower()
            is_real = any(free_text.is_real_date(text, birth=birth) for text in _values(element))
            return is_real and (birth or not self._is_shifted)
        if element.VR == "SQ":
            return bool(_OPAQUE_SEQUENCES.search(element.keyword))
        is_listed = _is_in_profile(element) and not _IMPERSONAL.search(element.keyword)
        if (element.VR == "PN" or is_listed) and any(map(_is_real_identifier, _values(element))):
            return True
        return _is_too_old(element) or self._content_identifies(owner, element)

    def _kept_text_identifies(self, element: DataElement) -> bool:
        """Whether kept text repeats a known name or id. A kept name or id is a pseudonym."""
        is_searched = element.VR in _TEXT and not _names_a_person(element)
        return is_searched and free_text.holds_known("\n".join(_values(element)), self._known)

    def _content_identifies(self, owner: Dataset, element: DataElement) -> bool:
        """Whether the text or bytes of an element identify someone, whatever its tag."""
        if isinstance(element.value, bytes):
            is_searched = element.is_private or element.VR == "UN"
            return is_searched and _bytes_identify(element.value, self._known)
        if element.VR not in _TEXT or element.tag.is_private_creator:
            return False
        scheme = owner.get("CodingSchemeDesignator") if element.keyword == "CodeMeaning" else None
        if _VERSIONS.search(element.keyword) or scheme in _STANDARD_SCHEMES:
            return False
        texts = [text for text in _values(element) if text not in _METHODS]
        if element.is_private:
            return any(_private_text_identifies(text, self._known) for text in texts)
        text = "\n".join(texts)
        return not _OWN_ID.fullmatch(text) and _text_identifies(text, element.keyword, self._known)

    def _why_dropped(self, owner: Dataset, element: DataElement) -> str | None:
        """Describe an element that is removed whatever it holds; None for any other."""
        is_icon = element.tag == _PIXEL_DATA and owner is not self._dataset
        is_overlay = not element.is_private and element.tag.group >> 8 in _OVERLAY_AND_CURVE_GROUPS
        if id(element) in self._bulk or is_icon or is_overlay or _could_show_face(element):
            return "overlays, and DICOM elements that could hold a picture"
        if element.is_private and not _is_makers(element):
            return "private DICOM elements that are not a scanner maker's"
        if element.is_private and _is_personal_by_name(element):
            return f"private tag {element.tag}"
        return None

    def dropped(self) -> Iterator[str]:
        """Describe what ``clean`` removes besides identifiers."""
        for owner, element in _elements(self._dataset):
            if element.is_empty or _is_among(element, self._clearing.keep):
                continue
            listed = element.keyword if _is_in_profile(element) else ""
            loss = self._why_dropped(owner, element) or listed
            if loss and element.VR != "TM" and not self._identifies(owner, element):
                yield loss

    def clean(self, salt: bytes, *, is_defaced: bool, is_refaced: bool = False) -> None:
        """Apply the profile, clear all that ``identifiers`` finds, and record it."""
        dataset, has_dates = self._dataset, False
        for owner, element in _elements(dataset):
            if _is_among(element, self._clearing.keep):
                has_dates |= element.VR in ("DA", "DT")
                if self._kept_text_identifies(element):
                    element.clear()
            elif self._why_dropped(owner, element) and not self._creates_kept(element):
                del owner[element.tag]
            elif not element.is_empty:
                self._clean(owner, element, salt)
        self._record_methods(is_defaced=is_defaced, is_refaced=is_refaced, has_dates=has_dates)
        syntax = dataset.file_meta.TransferSyntaxUID
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.preamble = bytes(128)

    def _record_methods(self, *, is_defaced: bool, is_refaced: bool, has_dates: bool) -> None:
        """Add what was done to the header's record of its de-identification."""
        dataset, clearing = self._dataset, self._clearing
        codes = _CODES | (_SHIFTED if clearing.shift_days else {})
        codes |= _DEFACED if is_defaced else {}
        items = list(dataset.get("DeidentificationMethodCodeSequence") or [])
        for value in sorted(codes.keys() - {item.get("CodeValue") for item in items}):
            items.append(item := Dataset())
            item.CodeValue, item.CodingSchemeDesignator = value, "DCM"
            item.CodeMeaning = codes[value]
        dataset.DeidentificationMethodCodeSequence = items
        earlier = dataset.get("DeidentificationMethod") or []
        methods = [earlier] if isinstance(earlier, str) else list(earlier)
        applies = (True, is_defaced, is_refaced, bool(clearing.keep))
        methods += [method for method, is_so in zip(_METHODS, applies, strict=True) if is_so]
        dataset.DeidentificationMethod = list(dict.fromkeys(methods))
        has_burned_in_text = dataset.get("BurnedInAnnotation") == "YES"
        dataset.PatientIdentityRemoved = "NO" if has_burned_in_text else "YES"
        if clearing.shift_days:
            dataset.LongitudinalTemporalInformationModified = "MODIFIED"
        elif not has_dates:
            dataset.LongitudinalTemporalInformationModified = "REMOVED"
        if is_defaced:
            dataset.RecognizableVisualFeatures = "NO"

    def _creates_kept(self, creator: DataElement) -> bool:
        """Whether this is the private creator of an element that the user keeps."""
        block = f"{creator.tag.group:04x}{creator.tag.element:02x}"
        kept = _plain(self._clearing.keep)
        return creator.tag.is_private_creator and any(tag.startswith(block) for tag in kept)

    def _clean(self, owner: Dataset, element: DataElement, salt: bytes) -> None:
        if element.VR == "UI":
            if not _SHARED_UID.search(element.keyword):
                element.value = [_new_uid(old, salt) for old in _values(element)]
        elif _is_among(element, self._clearing.clear):
            element.clear()
        elif element.keyword == "PatientID" or element.VR == "PN":
            self._rename(owner, element, salt)
        elif _is_in_profile(element):
            _apply_profile(owner, element)
        elif element.VR in ("DA", "DT"):
            element.value = [self._redated(element, text) for text in _values(element)]
        elif _is_too_old(element):
            element.value = "090Y"
        else:
            self._clean_content(owner, element)

    def _clean_content(self, owner: Dataset, element: DataElement) -> None:
        if isinstance(element.value, bytes):
            if element.is_private or element.VR == "UN":
                element.value = _cleaned(element.value, self._known)
            return
        if element.VR in _TEXT:
            texts = _values(element)
            blanked = [_without_uids(text.encode()).decode() for text in texts]
            if blanked != texts:
                element.value = blanked
        if self._content_identifies(owner, element):
            element.clear()

    def _rename(self, owner: Dataset, element: DataElement, salt: bytes) -> None:
        """Replace a name or patient id, unless it is the subject's BIDS label."""
        text = str(element.value)
        is_label = _PSEUDONYM.fullmatch(text) and not free_text.holds_known(text[4:], self._known)
        if is_label and element.keyword in ("PatientID", "PatientName"):
            return
        if element.keyword == "PatientID":
            element.value = f"ANON{_derived(text, salt, 6):015}"
        else:
            _apply_profile(owner, element)

    def _redated(self, element: DataElement, text: str) -> str:
        """A date shifted, emptied or replaced by a dummy.

        The time of day stays, as does a dummy's distance from the day of the study, for slice
        timing and decay. A distant day, such as a calibration's, could date the study.
        """
        if "birth" in element.name.lower():
            return ""
        if not free_text.is_real_date(text) and _shifted_date(text, 0):
            return text
        if self._clearing.shift_days:
            if moved := _shifted_date(text, self._clearing.shift_days):
                return moved
        elif element.VR == "DA" and not _needs_dummy(element):
            return ""
        own = free_text.first_date(text[:10]) or free_text.first_date(text[:8])
        apart = own - self._day if own and self._day else timedelta()
        day = f"{fields.DUMMY_DAY + apart * (abs(apart) <= _LONGEST_STUDY):%Y%m%d}"
        return day + (re.sub(r"[-+]\d*$", "", text[8:]) if element.VR == "DT" else "")


def personal_values(dataset: Dataset, clearing: Clearing) -> set[str]:
    """The names, addresses and ids in a header, apart from those that the user keeps."""
    return {
        value
        for _, element in _elements(dataset)
        if _names_a_person(element) and not element.is_empty
        if not _is_among(element, clearing.keep)
        for value in _values(element)
        if _is_real_identifier(value)
    }


def _elements(dataset: Dataset) -> Iterator[tuple[Dataset, DataElement]]:
    """Every element at any depth, with the data set that holds it. The caller may delete it."""
    for element in list(dataset):
        if element.VR == "UN" and (element.value or b"").startswith(_ITEM):
            # A private sequence that lost its type in transfer. If damaged, it stays as bytes.
            with suppress(Exception):
                items = convert_SQ(element.value, True, True)
                for item in items:
                    list(item.iterall())
                element.VR, element.value = "SQ", items
        yield dataset, element
        if element.VR == "SQ" and element.tag in dataset:
            for item in element.value:
                yield from _elements(item)


def _bulk_elements(dataset: Dataset, clearing: Clearing) -> dict[int, DataElement]:
    """The elements other than the image that hold bulk data, by their ``id``.

    The description of each frame of an enhanced image is weighed by itself.
    """
    frames = dataset[_PER_FRAME].value if _PER_FRAME in dataset else []
    parts = [{id(e): (owner, e) for owner, e in _elements(item)} for item in frames or []]
    in_frames = {key for part in parts for key in part}
    parts.append({id(e): (owner, e) for owner, e in _elements(dataset) if id(e) not in in_frames})
    image = next((tag for tag in (_PIXEL_DATA, 0x7FE00008, 0x7FE00009) if tag in dataset), None)
    found: dict[int, DataElement] = {}
    for part in parts:
        weights = {
            key: weight
            for key, (owner, element) in part.items()
            if not (owner is dataset and element.tag in (image, *_OFFSET_TABLES))
            if (weight := _weight(owner, element)) >= 24  # Less is a setting, or a position.
            if not _is_among(element, clearing.keep)
        }
        found |= {key: part[key][1] for key in bulk.heaviest(weights)}
    return found


def _weight(owner: Dataset, element: DataElement) -> float:
    """How many values an element holds. A lookup table, which the image needs, counts for none."""
    value = element.value
    if element.VR in ("SQ", "UI") or value is None:
        return 0
    if isinstance(value, bytes):
        content = _unzipped(value) or value
        is_protocol = content.startswith(b"SV10") or b"ASCCONV BEGIN" in content
        weight = bulk.weigh_bytes(content)
        if is_protocol or element.tag in _GE_RAW_HEADER:  # These rightly hold many numbers.
            weight -= bulk.MAX_VALUES
    elif element.VR in _TEXT:
        weight = bulk.weigh_text(" ".join(_values(element)))
    else:
        weight = element.VM
    is_table = weight > 24 and re.search("(?:LUT|LookupTable)Data", element.keyword)
    return 0 if is_table and element.keyword.replace("Data", "Descriptor") in owner else weight


def _values(element: DataElement) -> list[str]:
    return [str(value) for value in (element.value if element.VM > 1 else [element.value])]


@lru_cache(maxsize=64)
def _plain(names: frozenset[str]) -> frozenset[str]:
    return frozenset(re.sub(r"[\W_]", "", name).lower() for name in names)


def _is_among(element: DataElement, names: frozenset[str]) -> bool:
    """Whether ``names`` lists the element, by keyword or by a tag such as ``(0029,1010)``."""
    own = (element.keyword.lower() or "?", f"{element.tag:08x}") if names else ()
    return any(name in _plain(names) for name in own)


def _is_real_identifier(text: str) -> bool:
    """Whether text is more than a placeholder or a study's short code."""
    return not _OWN_ID.fullmatch(text) and fields.is_record_number(text)


def _names_a_person(element: DataElement) -> bool:
    is_address = element.keyword == "PatientAddress"
    return element.VR == "PN" or is_address or bool(_IDS.fullmatch(element.keyword))


@lru_cache(maxsize=4096)  # The slices of a series repeat most of their text.
def _text_identifies(text: str, keyword: str, known: frozenset[str]) -> bool:
    if free_text.holds_known(text, known):
        return True
    if re.search("Description|Protocol|Coil", keyword):
        text = text.replace("^", " ")  # Scanners join the parts of these with ^, as in a name.
    return free_text.identifies(text)


def _is_too_old(element: DataElement) -> bool:
    """Whether this is an age over 89, other than ``090Y``, which stands for 90 and over."""
    return element.VR == "AS" and fields.is_personal("age", str(element.value).strip())


def _is_in_profile(element: DataElement) -> bool:
    """Whether the profile clears it. Dates and times have rules of their own."""
    is_temporal = element.VR in ("DA", "DT", "TM") and "Birth" not in element.keyword
    return element.tag in _ACTIONS and element.keyword not in _RETAINED and not is_temporal


def _derived(old: str, salt: bytes, size: int) -> int:
    """A number of ``size`` bytes to stand for an id, which only the salt's holder can repeat."""
    return int.from_bytes(hmac.digest(salt, old.encode(), "sha256")[:size])


def _new_uid(old: str, salt: bytes) -> str:
    """A UID derived from the old one and ``salt``. Those that the standard defines are kept."""
    return old if old.startswith("1.2.840.10008.") else f"2.25.{_derived(old, salt, 16)}"


def _shifted_date(text: str, days: int) -> str:
    """A DA or DT value so many days later; empty if it has no whole date."""
    try:
        text = re.sub(r"^(\d{4})[.-](\d\d)[.-]", r"\1\2", text)
        day = date.fromisoformat(text[:8]) + timedelta(days)
    except (ValueError, OverflowError):
        return ""
    return day.isoformat().replace("-", "") + text[8:]


def _needs_dummy(element: DataElement) -> bool:
    """Whether a date cannot be left empty. dcm2niix gives no acquisition time without one."""
    return element.keyword == "AcquisitionDate" or "D" in _ACTIONS.get(element.tag, "D")


def _apply_profile(owner: Dataset, element: DataElement) -> None:
    """Remove, empty or replace an element, by an action that leaves the image valid."""
    action = _ACTIONS.get(element.tag, "Z")
    is_optional_sequence = element.VR == "SQ" and element.keyword != "AcquisitionContextSequence"
    if action == "X" or (is_optional_sequence and action != "Z"):
        del owner[element.tag]
    elif "Z" not in action and element.VR in ("PN", *_TEXT):
        element.value = "ANONYMOUS"
    else:
        element.clear()


# Private elements. Those of a scanner's maker stay, with the identifiers in them blanked.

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


def _is_makers(element: DataElement) -> bool:
    """Whether a private element belongs to a scanner maker, whose data converters need."""
    creator = str(element.value) if element.tag.is_private_creator else element.private_creator
    return bool(_MAKERS.match(creator)) if creator else element.tag.group in _MAKERS_GROUPS


def _is_personal_by_name(element: DataElement) -> bool:
    """Whether its name in pydicom's dictionary is personal. GE's dates are numbers of seconds."""
    is_number = element.VR in ("SL", "UL", "FD", "FL", "DS", "IS")
    return bool(
        _PERSONAL_NAME.search(element.name) or (is_number and _CLOCK_NAME.search(element.name))
    )


def _could_show_face(element: DataElement) -> bool:
    """Whether private bytes hold a picture, or are enough for one and are not a protocol."""
    if not (element.is_private and isinstance(element.value, bytes)):
        return False
    if "CSA HEADER" in (element.private_creator or ""):
        return False
    content = _unzipped(element.value) or element.value
    if b"\xff\xd8\xff" in content or b"\xe0\x7f\x10\x00" in content:
        return True
    return len(content) > _MAX_UNKNOWN_BYTES and b"ASCCONV BEGIN" not in content


@lru_cache(maxsize=16384)
def _private_text_identifies(text: str, known: frozenset[str]) -> bool:
    """Whether a scanner's own text identifies someone. Its numbers are not taken for telephones."""
    if free_text.holds_known(text, known):
        return True
    return len(text) > 6 and bool(
        free_text.has_date(text)
        or free_text.has_email(text)
        or _PATH.search(text)
        or (re.search(r"[A-Za-z]{2}.*[\^:=]", text) and free_text.names_someone(text))
    )


def _bytes_identify(content: bytes, known: frozenset[str]) -> bool:
    """Whether ``_cleaned`` would blank anything in these bytes other than a UID."""
    content = _without_uids(_unzipped(content) or content)
    return _blanked(content, known) != content


def _cleaned(content: bytes, known: frozenset[str]) -> bytes:
    """The bytes with X over each identifier. Private data has offsets, so every length is kept."""
    if protocol := _unzipped(content):
        packed = gzip.compress(_blanked(_without_uids(protocol), known), mtime=0)
        return len(packed).to_bytes(4, "little") + packed + bytes(len(packed) % 2)
    return _blanked(_without_uids(content), known)


@lru_cache(maxsize=16)
def _without_uids(content: bytes) -> bytes:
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
        return b"X" * len(found[0]) if _private_text_identifies(text, known) else found[0]

    def line(found: re.Match[bytes]) -> bytes:
        if _NUMERIC_SETTING.fullmatch(found[0]):
            return found[0]
        is_setting = found[0].count(b'"') > 1 and _SETTING.match(found[0])
        return _QUOTED.sub(value, found[0]) if is_setting else value(found)

    def wide_line(found: re.Match[bytes]) -> bytes:
        text = found[0].decode("utf-16-le")
        return b"X\0" * len(text) if _private_text_identifies(text, known) else found[0]

    def setting(found: re.Match[bytes]) -> bytes:
        is_personal = fields.is_record_number(found[2].decode("latin-1"))
        return found[1] + b"X" * len(found[2]) if is_personal else found[0]

    content = _PERSONAL_SETTING.sub(setting, content)
    return _WIDE_LINE.sub(wide_line, _LINE.sub(line, content))
