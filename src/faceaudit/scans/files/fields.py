"""Whether a key of a sidecar, or a column of a table, holds something personal."""

import re
from collections.abc import Callable
from functools import lru_cache

from faceaudit.scans.files import free_text

_STAFF = "physician|operator|technician|radiographer"
_PERSON = f"patient|subject|participant|person|mother|{_STAFF}"
_NAME = (
    rf".*(?:{_PERSON})s?(?:birth|first|last|full)?names?|nameof(?:{_PERSON}).*|physicians?ofrecord"
    r"|(?:first|last|middle|full|given|family|maiden|birth|real|sur|fore)names?|initials"
    rf"|(?:{_STAFF})s?"
)
_BIRTH = r".*(?:birthda(?:te|y)|dateofbirth).*|dob|birth|born"
_DATE = (
    r".*(?:acq|acquisition|scan|study|series|content|session|visit|exam|mri|creation|start|end)"
    r"date(?:time)?|date(?:time)?|dateof.*"
)
_RECORD = (
    r"(?:other)?patientids?|admissionid|mrn|ssn|medicalrecordlocator"
    r"|(?:accession|hospital|medicalrecord|nhs|socialsecurity|insurance)(?:number|no|id)"
    rf"|(?:(?:{_PERSON})s?|home|street|postal)?address"
)
_CONTACT = (
    rf"(?:(?:{_PERSON})s?|home|street|postal|contact)?"
    r"(?:email(?:address)?|post(?:al)?code|zip(?:code)?|(?:tele|mobile)?phone(?:numbers?)?)"
)
_ANONYMOUS_CODE = re.compile(r"(?i:anon[a-z]*[\W_]?\d*)|sub-[a-zA-Z0-9]+")
_DATED_UID = re.compile(r"\.(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d")
# Clearing these would break the data set's own links. File names are warned of instead.
_KEPT = re.compile(r"(?:participant|session|sample)id|filename|intendedfor|.*sources|.*versions?")
_NUMBER_OR_PATH = re.compile(
    r"[-+]?\d*+\.?\d*+(?:[eE][-+]?\d+)?|(?=\S*+\Z)(?:.*[/:])?sub-[^\W_]++[/_].+"
)


def _is_name(text: str) -> bool:
    return not free_text.is_placeholder(text)


def _is_birth_date(text: str) -> bool:
    return len(text) > 4 and free_text.is_real_date(text, birth=True)


def _is_record_number(text: str) -> bool:
    return not _ANONYMOUS_CODE.fullmatch(text) and (
        free_text.has_long_number(text) or _is_name(text)
    )


def _is_contact(text: str) -> bool:
    return bool(re.search(r"[\d@]", text)) and _is_record_number(text)


_TESTS: dict[str, Callable[[str], bool]] = {
    _NAME: _is_name,
    _BIRTH: _is_birth_date,
    _DATE: free_text.is_real_date,
    r"(?:acq|acquisition|scan)time|.*date": free_text.has_date,
    _RECORD: _is_record_number,
    _CONTACT: _is_contact,
    r".*uid": lambda text: not text.startswith("2.25.") and bool(_DATED_UID.search(text)),
    r"(?:image|patient|study)comments": free_text.identifies,
}


@lru_cache(maxsize=4096)
def _plain(key: str) -> str:
    return re.sub("[^a-z]", "", key.lower())


@lru_cache(maxsize=4096)
def _test_for(key: str) -> Callable[[str], bool] | None:
    return next((test for keys, test in _TESTS.items() if re.fullmatch(keys, _plain(key))), None)


def is_personal(key: str, text: str) -> bool:
    """Whether the key says that it is personal, and its value is no placeholder."""
    test = _test_for(key)
    return test is not None and test(text)


def mentions_someone(key: str, text: str) -> bool:
    """Whether text under any key has a name, a date or an email address in it."""
    if _NUMBER_OR_PATH.fullmatch(text) or _KEPT.fullmatch(_plain(key)):
        return False
    if re.search("description|protocol|sequence|coil|bodypart", _plain(key)):
        text = text.replace("^", " ")  # Scanners join the parts of these with ^, as in a name.
    return free_text.identifies(text) or free_text.has_email(text)
