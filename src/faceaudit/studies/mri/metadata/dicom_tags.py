"""Finding and clearing the DICOM elements that name or date a person.

The rules are the Basic Profile of DICOM PS3.15 annex E, with the options that ``_CODES`` lists.
"""

import hmac
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache

from dicomanonymizer.dicom_anonymization_databases import dicomfields_2026c as table
from pydicom import DataElement, Dataset
from pydicom.datadict import add_dict_entry, dictionary_has_tag, tag_for_keyword
from pydicom.dataset import FileMetaDataset
from pydicom.values import convert_SQ

from faceaudit.studies.mri.metadata import bulk, dicom_private, fields, free_text
from faceaudit.studies.mri.metadata.fields import Clearing

# Without its entry a tag has no keyword, and in implicit VR its text or sequence is mere bytes.
for _tag, (_vr, _keyword) in fields.NEWER_TAGS.items():
    if not dictionary_has_tag(_tag):
        add_dict_entry(_tag, _vr, _keyword, _keyword, "1-n" if _vr == "UC" else "1")

_ACTIONS: dict[int | None, str] = {
    tag[0] << 16 | tag[1]: action
    for action in ("D", "Z", "X", "Z_D", "X_Z", "X_D", "X_Z_D")
    for tag in getattr(table, f"{action}_TAGS")
    if len(tag) == 2
} | dict.fromkeys(
    map(
        tag_for_keyword,
        """EncryptedAttributesSequence IssuerOfAccessionNumberSequence
        IssuerOfPatientIDQualifiersSequence PatientBirthDateInAlternativeCalendar
        PatientDeathDateInAlternativeCalendar RetrieveURI RetrieveURL""".split(),  # noqa: SIM905
    ),
    "X",
)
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
_OLDEST = "090Y"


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
            return is_searched and dicom_private.identifies(element.value, self._known)
        if element.VR not in _TEXT or element.tag.is_private_creator:
            return False
        if _VERSIONS.search(element.keyword) or (
            element.keyword == "CodeMeaning"
            and owner.get("CodingSchemeDesignator") in _STANDARD_SCHEMES
        ):
            return False
        texts = [text for text in _values(element) if text not in _METHODS]
        if element.is_private:
            return any(dicom_private.text_identifies(text, self._known) for text in texts)
        text = "\n".join(texts)
        return not _OWN_ID.fullmatch(text) and _text_identifies(text, element.keyword, self._known)

    def _why_dropped(self, owner: Dataset, element: DataElement) -> str | None:
        """Describe an element that is removed whatever it holds; None for any other."""
        if id(element) in self._bulk or _is_extra_picture(element, owner is not self._dataset):
            return "overlays, and DICOM elements that could hold a picture"
        if element.is_private and not dicom_private.is_makers(element):
            return "private DICOM elements that are not a scanner maker's"
        if element.is_private and dicom_private.is_personal(element):
            return f"private tag {element.tag}"
        return None

    def dropped(self) -> Iterator[str]:
        """Describe what ``clean`` removes besides identifiers."""
        for owner, element in _elements(self._dataset):
            if element.is_empty or _is_among(element, self._clearing.keep):
                continue
            loss = self._why_dropped(owner, element) or (
                _is_in_profile(element) and element.keyword
            )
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
        _record_methods(
            dataset,
            self._clearing,
            is_defaced=is_defaced,
            is_refaced=is_refaced,
            has_dates=has_dates,
        )
        syntax = dataset.file_meta.TransferSyntaxUID
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.preamble = bytes(128)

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
            element.value = _OLDEST
        else:
            self._clean_content(owner, element)

    def _clean_content(self, owner: Dataset, element: DataElement) -> None:
        if isinstance(element.value, bytes):
            if element.is_private or element.VR == "UN":
                element.value = dicom_private.cleaned(element.value, self._known)
            return
        if element.VR in _TEXT:
            texts = _values(element)
            blanked = [dicom_private.without_uids(text.encode()).decode() for text in texts]
            if blanked != texts:
                element.value = blanked
        if self._content_identifies(owner, element):
            element.clear()

    def _rename(self, owner: Dataset, element: DataElement, salt: bytes) -> None:
        """Replace a name or patient id, unless it is the subject's BIDS label."""
        text = str(element.value)
        is_subject = element.keyword in ("PatientID", "PatientName")
        is_label = _PSEUDONYM.fullmatch(text) and not free_text.holds_known(text[4:], self._known)
        if is_subject and is_label:
            return
        if element.keyword == "PatientID":
            element.value = f"ANON{int.from_bytes(_digest(salt, text)[:6]):015}"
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
        weight = dicom_private.weight(element)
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
    return not _OWN_ID.fullmatch(text) and fields.is_personal("PatientID", text)


def _names_a_person(element: DataElement) -> bool:
    is_address = element.keyword == "PatientAddress"
    return element.VR == "PN" or is_address or bool(_IDS.fullmatch(element.keyword))


@lru_cache(maxsize=4096)  # The slices of a series repeat most of their text.
def _text_identifies(text: str, keyword: str, known: frozenset[str]) -> bool:
    if free_text.holds_known(text, known):
        return True
    if re.search("Description|Protocol|Coil", keyword):
        text = text.replace("^", " ")  # Scanners join the parts of these with ^, as in a name.
    return free_text.identifies(text) or free_text.has_email(text)


def _is_too_old(element: DataElement) -> bool:
    """Whether this is an age over 89, other than ``090Y``, which stands for 90 and over."""
    age = re.fullmatch(r"(\d+) ?Y?", str(element.value).strip(), re.IGNORECASE)
    return element.VR == "AS" and age is not None and int(age[1]) > 89 and age[0] != _OLDEST


def _is_in_profile(element: DataElement) -> bool:
    """Whether the profile clears it. Dates and times have rules of their own."""
    is_temporal = element.VR in ("DA", "DT", "TM") and "Birth" not in element.keyword
    return element.tag in _ACTIONS and element.keyword not in _RETAINED and not is_temporal


def _is_extra_picture(element: DataElement, is_nested: bool) -> bool:
    """Whether this is an icon, an overlay, a curve, or private data that may be a picture."""
    if element.tag == _PIXEL_DATA:
        return is_nested
    if element.is_private:
        return dicom_private.could_show_face(element)
    return element.tag.group >> 8 in _OVERLAY_AND_CURVE_GROUPS


def _digest(salt: bytes, old: str) -> bytes:
    return hmac.digest(salt, old.encode(), "sha256")


def _new_uid(old: str, salt: bytes) -> str:
    """A UID derived from the old one and ``salt``. Those that the standard defines are kept."""
    if old.startswith("1.2.840.10008."):
        return old
    return f"2.25.{int.from_bytes(_digest(salt, old)[:16])}"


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


def _record_methods(
    dataset: Dataset, clearing: Clearing, *, is_defaced: bool, is_refaced: bool, has_dates: bool
) -> None:
    """Add what was done to the header's record of its de-identification."""
    codes = _CODES | (_SHIFTED if clearing.shift_days else {}) | (_DEFACED if is_defaced else {})
    items = list(dataset.get("DeidentificationMethodCodeSequence") or [])
    for value in sorted(codes.keys() - {item.get("CodeValue") for item in items}):
        item = Dataset()
        item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, "DCM", codes[value]
        items.append(item)
    dataset.DeidentificationMethodCodeSequence = items
    earlier = dataset.get("DeidentificationMethod") or []
    methods = [earlier] if isinstance(earlier, str) else list(earlier)
    applies = (True, is_defaced, is_refaced, bool(clearing.keep))
    methods += [method for method, is_so in zip(_METHODS, applies, strict=True) if is_so]
    dataset.DeidentificationMethod = list(dict.fromkeys(methods))
    dataset.PatientIdentityRemoved = "NO" if dataset.get("BurnedInAnnotation") == "YES" else "YES"
    if clearing.shift_days:
        dataset.LongitudinalTemporalInformationModified = "MODIFIED"
    elif not has_dates:
        dataset.LongitudinalTemporalInformationModified = "REMOVED"
    if is_defaced:
        dataset.RecognizableVisualFeatures = "NO"
