"""What may be shared of a value under a key, such as a sidecar's key or a table's column."""

import hmac
import re
from binascii import crc_hqx
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from functools import lru_cache

from faceaudit.studies.mri.metadata import free_text

_LEAST_SHIFT, _SHIFTS = 42_004, 3_653
"""115 to 125 years, in days. BIDS asks for 1925 or before, which holds for scans up to 2040."""


@dataclass(frozen=True)
class Clearing:
    """What to keep, clear and shift for one subject. The default clears all ids and dates."""

    keep: frozenset[str] = frozenset()
    clear: frozenset[str] = frozenset()
    """DICOM keywords, sidecar keys and columns to keep or to clear, against the usual rule."""
    known: frozenset[str] = frozenset()
    """The names and ids that the input's own headers hold. They are sought in all text."""
    shift_days: int | None = None
    """Dates are moved by so many days, and not cleared."""
    date_key: bytes | None = field(default=None, repr=False)
    """The secret from which each person's ``shift_days`` is derived."""
    units: tuple[tuple[str, str], ...] = ()
    """Columns or keys, each with the unit that is declared for it."""

    def of_person(self, person: str) -> "Clearing":
        """These rules with one person's own shift of dates, if dates are to be shifted."""
        if self.date_key is None:
            return self
        drawn = hmac.digest(self.date_key, person.encode(errors="backslashreplace"), "sha256")
        return replace(self, shift_days=-_LEAST_SHIFT - int.from_bytes(drawn) % _SHIFTS)


USUAL = Clearing()


NEWER_TAGS = {
    0x00081301: ("SQ", "PrincipalDiagnosisCodeSequence"),
    0x00081302: ("SQ", "PrimaryDiagnosisCodeSequence"),
    0x00081303: ("SQ", "SecondaryDiagnosesCodeSequence"),
    0x00081304: ("SQ", "HistologicalDiagnosesCodeSequence"),
    0x00100011: ("SQ", "PersonNamesToUseSequence"),
    0x00100012: ("LT", "NameToUse"),
    0x00100013: ("UT", "NameToUseComment"),
    0x00100014: ("SQ", "ThirdPersonPronounsSequence"),
    0x00100015: ("SQ", "PronounCodeSequence"),
    0x00100016: ("UT", "PronounComment"),
    0x00100041: ("SQ", "GenderIdentitySequence"),
    0x00100042: ("UT", "SexParametersForClinicalUseCategoryComment"),
    0x00100043: ("SQ", "SexParametersForClinicalUseCategorySequence"),
    0x00100044: ("SQ", "GenderIdentityCodeSequence"),
    0x00100045: ("UT", "GenderIdentityComment"),
    0x00100046: ("SQ", "SexParametersForClinicalUseCategoryCodeSequence"),
    0x00100047: ("UR", "SexParametersForClinicalUseCategoryReference"),
    0x00102162: ("UC", "EthnicGroups"),
    0x0040A034: ("DT", "EffectiveStartDateTime"),
    0x0040A035: ("DT", "EffectiveStopDateTime"),
    0x0040B034: ("DT", "AnnotationDateTime"),
    0x0040B036: ("DT", "SegmentDefinitionDateTime"),
    0x0040B03B: ("LT", "MontageName"),
    0x0040B03F: ("LO", "MontageChannelLabel"),
    0x0040E012: ("UR", "DisplayURI"),
}
"""The VR and keyword of each tag in DICOM's profile that pydicom's dictionary lacks.

They agree with DCMTK 3.7.0's copy of PS3.6 2025e, which has all but ``DisplayURI``.
"""

DUMMY_DAY = date(1900, 1, 1)
"""The day of a study whose dates are cleared. Days near it keep their distance from it."""
OLDEST = 89
_LONG_AGO = -200 * 365  # Days enough to make any date pass as shifted.

_STAFF = "physician|operator|technician|radiographer"
_PERSON = f"patient|subject|participant|person|mother|{_STAFF}"
_NAME = (
    rf".*(?:{_PERSON})s?(?:birth|first|last|full)?names?|nameof(?:{_PERSON}).*|physicians?ofrecord"
    r"|(?:first|last|middle|full|given|family|maiden|birth|real|sur|fore)names?|initials"
    rf"|(?:{_STAFF})s?|(?:referring|requesting|performing)physicians?|responsibleperson"
    r"|(?:reviewer|contentcreator|verifyingobserver|evaluator)s?name|orderenteredby"
    r"|(?:person)?names?touse(?:sequence)?|preferredname|nickname"
)
_BIRTH = r".*(?:birthda(?:te|y)|dateofbirth).*|(?:patient|subject)?dob|birth|born"
_DATE = (
    r".*(?:acq|acquisition|scan|study|series|content|session|visit|exam|mri|creation|start|end)"
    r"date(?:time)?|date(?:time)?|dateof.*"
)
_RECORD = (
    r"(?:other)?patient(?:ids?|number)|admissionid|mrn|ssn|medicalrecordlocator"
    r"|(?:placer|filler)?ordernumber.*|(?:requestedprocedure|.*procedurestep|serviceepisode)id"
    r"|insuranceplanidentification|specimenaccessionnumber"
    r"|(?:accession|hospital|medicalrecord|nhs|socialsecurity|insurance)(?:number|no|id)"
)
_ADDRESS = rf"(?:(?:referring)?(?:{_PERSON})s?|home|street|postal)?address"
# What the Basic Profile of DICOM PS3.15 removes about a person's life and whereabouts.
_CIRCUMSTANCES = (
    r"occupation|currentpatientlocation|patientinstitutionresidence|(?:region|country)ofresidence"
    r"|militaryrank|branchofservice|patientreligiouspreference|additionalpatienthistory"
    r"|orderentererlocation|patientcomments|issuerofpatientid|.*telecominformation"
    r"|(?:admitting|discharge|interpretation)diagnos[ie]sdescription|allergies|medicalalerts"
    r"|specialneeds|premedication|patient(?:state|transportarrangements)|reasonfor(?:study|visit)"
    r"|reasonforthe.*|interpretation(?:author|recorder|text|transcriber)|impressions"
    r"|(?:visit|results|identifying|requestedprocedure|imagingservicerequest)comments"
    r"|(?:performed|requestedprocedure|scheduledprocedurestep|scheduledstudy)location"
    r"|scheduledpatientinstitutionresidence|namesofintendedrecipientsofresults"
    r"|(?:nametouse|pronoun|genderidentity|sexparametersforclinicalusecategory)comment"
)
_CONTACT = (
    rf"(?:(?:referring)?(?:{_PERSON})s?|home|street|postal|contact|ordercallback)?"
    r"(?:email(?:address)?|post(?:al)?code|zip(?:code)?|(?:tele|mobile)?phone(?:numbers?)?)"
)
_ANONYMOUS_CODE = re.compile(r"(?i:anon[a-z]*[\W_]?\d*)|sub-[a-zA-Z0-9]+")
_DATED_UID = re.compile(r"\.(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d")
# Clearing these would break the data set's own links. File names are warned of instead.
_LINK = re.compile(r"(?:participant|session|sample)id|filename|intendedfor|.*sources")
_FIELD_MAP_LINK = re.compile("bfield(?:source|identifier)")
_NOT_PROSE = re.compile(f"{_LINK.pattern}|{_FIELD_MAP_LINK.pattern}|.*versions?")
# An author may well have been scanned, or have run the scanner.
_CREDIT = re.compile("authors|.*acknowledge.*|funding|referencesandlinks|ethicsapprovals")
_AGE = re.compile(
    r"(?i)(?:patient'?s?|subject|participant|scan|mri|session|visit)?[ _]?age"
    r"(?:(?:at|(?:in)?(?:year|month|week|day)).*|[-. _(\[].*)?"
)
_AGE_OF_SOMETHING = re.compile(r"(?i)(?:.*[\W_])?age(?:[\W_].*)?")
_QUANTITY = re.compile(r"(?i)(\d+(?:\.\d+)?(?:e\+?\d+)?) ?([ymwdh][a-z]*)?")
_UNITS_IN_A_YEAR = {
    "y(?:ears?|rs?)?|a": 1.0,
    "m(?:onths?|os?|ths?)?": 12.0,
    "w(?:eeks?|ks?)?": 365.25 / 7,
    "d(?:ays?)?": 365.25,
    "h(?:ours?|rs?)?": 365.25 * 24,
}
_TAG = re.compile(r"(?i)[(x]?(?:0x)?(\d[\da-f]{3})[,|_ ]{0,2}(?:0x)?([\da-f]{4})\)?")
_NUMBER_OR_PATH = re.compile(
    r"[-+]?\d*+\.?\d*+(?:[eE][-+]?\d+)?|(?=\S*+\Z)(?:.*[/:])?sub-[^\W_]++[/_].+"
)


def _is_name(text: str) -> bool:
    return not free_text.is_placeholder(text)


def _is_birth_date(text: str) -> bool:
    return len(text) > 4 and free_text.is_real_date(text, birth=True)


def is_record_number(text: str) -> bool:
    """Whether the value of a field for an id is more than a placeholder or a study's short code."""
    return not _ANONYMOUS_CODE.fullmatch(text) and (
        free_text.has_long_number(text) or _is_name(text)
    )


def _is_contact(text: str) -> bool:
    return bool(re.search(r"[\d@]", text)) and is_record_number(text)


_TESTS: dict[str, Callable[[str], bool]] = {
    _NAME: _is_name,
    _BIRTH: _is_birth_date,
    _DATE: free_text.is_real_date,
    r"(?:acq|acquisition|scan)time|.*date": free_text.has_date,
    _RECORD: is_record_number,
    _ADDRESS: is_record_number,
    "studyid": free_text.has_long_number,
    _CIRCUMSTANCES: _is_name,
    _CONTACT: _is_contact,
    r".*uid": lambda text: not text.startswith("2.25.") and bool(_DATED_UID.search(text)),
    r"(?:image|patient|study)comments": free_text.identifies,
}


def shareable(key: str, text: str, clearing: Clearing, *, in_prose: bool = True) -> str | None:
    """A value as it may be shared: unchanged, shifted in time or capped. None if it must go.

    With ``in_prose``, the text is also searched for names and dates, whatever its key.
    """
    if text in ("", "n/a") or is_among(key, clearing.keep):
        return text
    if is_among(key, clearing.clear):
        return None
    if capped := _capped_age(key, text, dict(clearing.units).get(key, "")):
        return capped
    plain, test = _plain(key), _test_for(key)
    is_exempt = _LINK.fullmatch(plain) or (not in_prose and _CREDIT.fullmatch(plain))
    if clearing.known and not is_exempt and free_text.holds_known(text, clearing.known):
        if _FIELD_MAP_LINK.fullmatch(plain):  # Both of its ends must get the same new label.
            return f"fieldmap{crc_hqx(ascii(text).encode(), 0):04x}"
        return "n/a" if key == "Name" and not in_prose else None  # BIDS requires a name.

    def identifies(value: str) -> bool:
        return bool(test and test(value)) or (in_prose and _mentions_someone(plain, value))

    if not identifies(text):
        return text
    if clearing.shift_days is None or test not in (
        None,
        free_text.is_real_date,
        free_text.has_date,
    ):
        return None
    is_more_than_dates = identifies(free_text.shifted(text, _LONG_AGO))
    return None if is_more_than_dates else free_text.shifted(text, clearing.shift_days)


def is_personal(key: str, text: str) -> bool:
    """Whether the key says that it is personal, and its value is no placeholder."""
    test = _test_for(key)
    return test(text) if test else bool(_capped_age(key, text))


def _mentions_someone(plain_key: str, text: str) -> bool:
    """Whether text under any key has a name, a date or an email address in it."""
    if _NUMBER_OR_PATH.fullmatch(text) or _NOT_PROSE.fullmatch(plain_key):
        return False
    if re.search("description|protocol|sequence|coil|bodypart", plain_key):
        text = text.replace("^", " ")  # Scanners join the parts of these with ^, as in a name.
    return free_text.identifies(text)


@lru_cache(maxsize=4096)
def keyword(key: str) -> str:
    """The key itself, or DICOM's keyword for a tag such as ``00100010`` or ``(0010,0010)``."""
    if tag := _TAG.fullmatch(key):
        from pydicom.datadict import keyword_for_tag  # pydicom is slow to import.

        number = int(tag[1] + tag[2], 16)
        return NEWER_TAGS[number][1] if number in NEWER_TAGS else keyword_for_tag(number) or key
    return key


@lru_cache(maxsize=4096)
def _plain(key: str) -> str:
    """A key in lower case with only its letters, as the patterns above expect it."""
    return re.sub("[^a-z]", "", keyword(key).lower().replace("'s", ""))


@lru_cache(maxsize=4096)
def is_among(key: str, keys: frozenset[str]) -> bool:
    """Whether ``key`` is one of ``keys``, ignoring case and punctuation."""
    own, *others = (re.sub(r"[\W_]", "", keyword(one).casefold()) for one in (key, *keys))
    return own in others


def is_name_key(key: str) -> bool:
    return bool(re.fullmatch(_NAME, _plain(key)))


def is_subjects_own(key: str) -> bool:
    """Whether the key is for the name or record number of the person scanned, not of staff."""
    plain = _plain(key)
    return bool(re.fullmatch(f"{_NAME}|{_RECORD}", plain)) and not re.search(
        f"{_STAFF}|review|creator|observer|evaluator|entered|initials|procedure", plain
    )


def may_be_personal(key: str) -> bool:
    """Whether the key says that its value may be personal."""
    return _test_for(key) is not None or is_age(key)


@lru_cache(maxsize=4096)
def is_age(key: str, unit: str = "") -> bool:
    """Whether the key is for an age. One such as ``interview_age`` needs a unit to count."""
    key = keyword(key)
    has_unit = _per_year(unit) or _per_year(key, in_key=True)
    return bool(_AGE.fullmatch(key) or (has_unit and _AGE_OF_SOMETHING.fullmatch(key)))


def _per_year(text: str, *, in_key: bool = False) -> float | None:
    """How many of the first unit of time in text make a year. In a key, one letter is no unit."""
    for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", re.sub("(?i)^age(?:in)?", "", text)):
        for unit, count in _UNITS_IN_A_YEAR.items():
            if re.fullmatch(unit, word.lower()) and (len(word) > 1 or not in_key):
                return count
    return None


def _capped_age(key: str, text: str, unit: str = "") -> str | None:
    """89 years in the value's own unit, if it is an age over that; otherwise None.

    The unit is the one written with the value, or else declared, or else in the key, or years.
    """
    age = _QUANTITY.fullmatch(text) if is_age(key, unit) else None
    if not age or text == "090Y":  # DICOM's "90 and over".
        return None
    written = _per_year(age[2] or "")
    per_year = written or _per_year(unit) or _per_year(key, in_key=True) or 1
    if float(age[1]) <= OLDEST * per_year:
        return None
    if re.fullmatch(r"\d{3}Y", text):
        return f"0{OLDEST}Y"
    return str(int(OLDEST * per_year)) + (text[age.end(1) :] if written and written > 1 else "")


@lru_cache(maxsize=4096)
def _test_for(key: str) -> Callable[[str], bool] | None:
    """The test that says whether a value under this key is personal; None for other keys."""
    return next((test for keys, test in _TESTS.items() if re.fullmatch(keys, _plain(key))), None)
