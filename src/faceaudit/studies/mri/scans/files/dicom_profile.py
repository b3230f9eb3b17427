"""The Basic Profile of DICOM PS3.15 annex E, the options taken, and the record of both."""

from dicomanonymizer.dicom_anonymization_databases import dicomfields_2026c as table
from pydicom import Dataset
from pydicom.datadict import tag_for_keyword

from faceaudit.studies.mri.scans.files.clearing import Clearing

ACTIONS: dict[int | None, str] = {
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
RETAINED = frozenset(f"{_PATIENT_CHARACTERISTICS} {_DEVICE_IDENTITY} {_DESCRIPTORS}".split())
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
METHODS = (
    "faceaudit: PS3.15 annex E with options; times of day kept",
    "faceaudit: face and ears removed",
    "faceaudit: further attributes kept by the study's choice",
)


def record(dataset: Dataset, clearing: Clearing, *, is_defaced: bool, has_dates: bool) -> None:
    """Add what was done to what the header says was done before."""
    codes = _CODES | (_SHIFTED if clearing.shift_days else {}) | (_DEFACED if is_defaced else {})
    items = list(dataset.get("DeidentificationMethodCodeSequence") or [])
    for value in sorted(codes.keys() - {item.get("CodeValue") for item in items}):
        item = Dataset()
        item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, "DCM", codes[value]
        items.append(item)
    dataset.DeidentificationMethodCodeSequence = items
    earlier = dataset.get("DeidentificationMethod") or []
    methods = [earlier] if isinstance(earlier, str) else list(earlier)
    applies = (True, is_defaced, bool(clearing.keep))
    methods += [method for method, is_so in zip(METHODS, applies, strict=True) if is_so]
    dataset.DeidentificationMethod = list(dict.fromkeys(methods))
    dataset.PatientIdentityRemoved = "NO" if dataset.get("BurnedInAnnotation") == "YES" else "YES"
    if clearing.shift_days:
        dataset.LongitudinalTemporalInformationModified = "MODIFIED"
    elif not has_dates:
        dataset.LongitudinalTemporalInformationModified = "REMOVED"
    if is_defaced:
        dataset.RecognizableVisualFeatures = "NO"
