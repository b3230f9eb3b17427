"""Whether free text holds a person's name, id or contact details, or a date."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date, timedelta
from functools import lru_cache
from itertools import pairwise, permutations
from typing import NamedTuple

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# BIDS marks a date that has been shifted by a year of 1925 or earlier.
_YEAR = r"(?:192[6-9]|19[3-9]\d|20\d\d)"
_MM, _DD = r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    rf"""(?<!\d)(?<!\d\.)(?:
        {_YEAR}([-/_]){_MM}\1{_DD} | {_YEAR}\.\d\d\.\d\d | {_DD}([-/._]){_DD}\2{_YEAR}
        | \d\d/\d\d/\d\d
        | {_YEAR}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\d{{4}}|\d{{6}})?
        | {_DD}(?:st|nd|rd|th)?[-/ ]?{_MONTH}[-/, ]*{_YEAR} | {_YEAR}[- ]{_MONTH}[- ]{_DD}
        | {_MONTH}\.?\ +{_DD},?\ +{_YEAR}
    )(?!\d)""",
    re.IGNORECASE | re.VERBOSE,
)
# As Siemens stamps its software: N4_VE11C_LATEST_20150607.
_BUILD_STAMP = r"(?:V[A-Z]\d\d\w{0,8}?_LATEST_|(?<![a-z])build[-_ :=]{0,2})\d{8}(?!\d)"
# When software was built or run, as FSL, FreeSurfer, AFNI and Connectome Workbench stamp it.
_SOFTWARE_DATE = re.compile(
    rf"""^\d{{4}}\.\d+\S*\ \d{{4}}-\d\d-\d\dT\S+ | ProgramVersion:.* | freesurfer-\S+
    | \b(?:freesurfer|afni|fsl|spm|ants|mrtrix|dcm2niix
         |version|built|compiled|(?:commit|compile)\ date)
      (?:[-_:(\ ]|v?\d{{1,4}}(?:\.\d+)*\b){{0,6}}
      (?:{_MONTH}\ +\d+,?\ \d{{4}} | \d{{4}}-\d\d-\d\d | \d{{8}})
    | {_BUILD_STAMP}""",
    re.IGNORECASE | re.VERBOSE,
)
_YEAR_FIRST = re.compile(
    rf"(?<![\d.])({_YEAR})([-/._]?)(0[1-9]|1[0-2])\2([0-3]\d)(?=(?:\d{{4}}|\d{{6}})?(?!\d))"
)
_LETTER = r"[^\W\d_]"
_DICOM_NAME = re.compile(rf"(?<!{_LETTER})({_LETTER}{{2,}})\^({_LETTER}{{2,}})")
_LABELLED = re.compile(
    r"""(?<![a-z])(?:(?:patient|subject|participant)(?:'?s)?[ _]?name|patient|surname
    |(?:first|last|full|family|given)[ _]?name)
    ["']?\s*[:=][\s\["']*([^"';,\n]*)""",
    re.IGNORECASE | re.VERBOSE,
)
_LABELLED_BIRTH = re.compile(
    r"""(?:\b(?:dob|born)|birth[ _]?date|date[ _]of[ _]birth)["']?\s*[:=][\s\["']*([^"';\n]*)""",
    re.IGNORECASE,
)
_WORD = re.compile(rf"{_LETTER}+")
_ADJACENT = re.compile(
    rf"(?<!{_LETTER})(?=({_LETTER}{{2,}})(?:, ?|[ _.]| [A-Z]\.? )({_LETTER}{{2,}}))"
)
_PLACEHOLDER = re.compile(
    r"(?:anon[a-z]*|de-?identified|removed|redacted|unknown|none|null|n/?a|no ?name|patient|x+"
    r"|sub-[a-z0-9]+|subj?(?:ect)?|[\W\d_])*+",
    re.IGNORECASE,
)
_TECHNICAL = frozenset(
    """
    acq acquisition adc adni advanced affine afni aligned analysis analyze anat anatomical and
    anatomy anonymized anonymous ants asl atlas average axial bet bias bids bold brain bravo by cat
    class clinical computing contrast converted coordinates cor coronal corrected correction cortex
    created csf cube data dcm default defaced deg derived dicom diffusion dir dirty distortion dti
    dwell dwi echo epi estimate extracted fast ffe field file filtered flair flash flip fmri
    fmriprep for format fractional freesurfer from fsl fspgr func functional generated gradient
    grappa gray gre grey head healthcare icbm image images imaging insight intensity inversion iso
    isotropic itk label labels linear magnetic magnitude map mapping mask masked matlab matrix
    matter mean medical mni modified motion mprage mri mricron mrtrix msec native neuro neuroimaging
    nibabel nifti nii niimath niix nilearn nipype nonlinear norm normalisation normalised
    normalization normalized not original parametric pet phase philips post pre preprocessed prisma
    probability processed processing protocol python rage raw realigned recon recovery reference
    registered registration reoriented resampled research resliced resolution resonance rest resting
    routine sag sagittal scan scanner segmentation segmented sense sequence series siemens simulated
    single skull slicer smoothed snap software space spgr spin spm standard state statistical
    stripped structural study swi synthetic system systems talairach template test tfe tfl the time
    tissue toolbox toolkit tools tra transverse tse turbo unified using vector version volume warped
    weighted white whole with workbench xform
    """.split()  # noqa: SIM905
)
# Names that are also everyday words count only beside the rest of the name.
_EVERYDAY = frozenset(
    """
    april august baby back bell best bill black block blue bone boy brown case chin control cross
    day del della demo den der don early east fair fat female foot fox free girl gold good grant
    green hall hand healthy high hill hope june king lab lane large left level light line little
    long love low male man march mark max may min miss more mrs new normal north page park phantom
    pilot power price prof ray read red rich right rose run sharp short slow small south spine
    strong study sun task van volunteer von ward water well west will wise wood young
    """.split()  # noqa: SIM905
)
# Not the @ of a login and host in a path or prompt, of a git remote, or of a picture's scale.
_EMAIL = re.compile(
    r"(?<=\w)(?<!\bgit)@(?!\dx\.)[\w-]++(?:\.[\w-]+)*\.[a-zA-Z]{2,}+(?![\w-]|:[/~]|\.\w)"
)
_TELEPHONE = re.compile(
    r"""(?<![a-z])(?:tel|(?:tele|cell)?phone|mobile|fax|pager|call)
        (?:[ _]?(?:no|numbers?))?[\ .:=#"']{0,4}[+(]{0,2}\d(?:[-\ ()/]{0,2}\d){6,14}(?!\d|\.\d)
    | (?<![\w.+:)])\+[1-9]\d{0,2}[-\ (]{1,2}\d(?:[-\ ()]{0,2}\d){7,11}(?!\d|\.\d)
    | (?<![\w.+:)])\+[1-9]\d{9,13}(?!\d|\.\d)
    | (?<![\w./-])(?:\(\d{3}\)\ ?[2-9]\d\d-|[2-9]\d\d-\d{3}-)\d{4}(?![\w-]|\.\d)
    | (?<![\w./-])(?<!\d\ )0[1-9]\d{1,3}\ (?:\d{3,4}\ \d{4}|\d{6})(?![\w-]|[.\ ]\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_BIDS_LABEL = re.compile(r"(?<![a-zA-Z0-9])sub-[a-zA-Z0-9+]+")
_TOKEN = re.compile(r"[^\W_]+")


def decoded(content: bytes) -> str:
    """A header field's text, including what follows a NUL, where an older value may remain."""
    return content.decode(errors="ignore").replace("\0", "\n")


def is_placeholder(text: str) -> bool:
    """Whether a field for a name is empty, a code such as ``sub-01``, or says ``Anonymous``."""
    return bool(_PLACEHOLDER.fullmatch(text))


def is_real_date(text: str, *, birth: bool = False) -> bool:
    """Whether a field for a date holds one that is neither a dummy nor marked as shifted."""
    digits = re.sub(r"\D", "", text)
    if not digits.strip("0") or re.match(r"(0001|1800|1900)0101|0101(1800|1900)|1111|9999", digits):
        return False
    if birth or has_date(text):
        return True
    return bool(re.match(_YEAR + r"\d\d", digits))


def has_date(text: str) -> bool:
    """Whether text holds a date, other than that on which software was built or run."""
    return bool(_DATE.search(_SOFTWARE_DATE.sub("", text)))


def shifted(text: str, days: int) -> str:
    """Move each date that is written year first. Other orders are ambiguous, and are left."""
    stamps = {stamp.end() for stamp in re.finditer(_BUILD_STAMP, text, re.IGNORECASE)}

    def move(old: re.Match[str]) -> str:
        if old.end() in stamps:
            return old[0]
        year, mark, month, day = old.groups()
        try:
            new = date(int(year), int(month), int(day)) + timedelta(days)
        except (ValueError, OverflowError):
            return old[0]
        return new.isoformat().replace("-", mark)

    return _YEAR_FIRST.sub(move, text)


def first_date(text: str) -> date | None:
    """The first real date in text that is written year first."""
    found = _YEAR_FIRST.search(text)
    try:
        return date(int(found[1]), int(found[3]), int(found[4])) if found else None
    except ValueError:
        return None


def could_be_name(word: str) -> bool:
    """Whether a word is neither an imaging term nor a placeholder."""
    return word.lower() not in _TECHNICAL and not is_placeholder(word)


def has_email(text: str) -> bool:
    return "@" in text and bool(_EMAIL.search(text))


def has_contact(text: str) -> bool:
    """Whether text holds an e-mail address, or a number labelled or laid out as a telephone's."""
    return has_email(text) or bool(_TELEPHONE.search(text))


def identifies(text: str) -> bool:
    """Whether text holds a date, a name, an e-mail address or a telephone number."""
    return has_date(text) or names_someone(text) or has_contact(text)


class _Sought(NamedTuple):
    """Known names and ids, indexed for ``holds_known``.

    ``parts`` are single words of names, ``pairs`` two words in either order, and ``joined`` the
    same with no space. ``ids`` has patterns by their first token.
    """

    parts: set[str]
    joined: set[str]
    pairs: set[tuple[str, ...]]
    ids: dict[str, set[str]]


def _folded(text: str) -> str:
    """In lower case and without accents."""
    if not text.isascii():
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return text.casefold()


@lru_cache(maxsize=64)
def _sought(known: frozenset[str]) -> _Sought:
    sought = _Sought(set(), set(), set(), {})
    for value in known:
        value = _folded(_BIDS_LABEL.sub(" ", value)).strip()
        if value.startswith("anon"):
            continue
        tokens, digits = _TOKEN.findall(value), re.sub(r"\D", "", value)
        is_code = is_placeholder(value) or not any(map(could_be_name, _WORD.findall(value)))
        if len(set(digits)) > 1 and (
            has_long_number(value) or (len("".join(tokens)) > 5 and not is_code)
        ):
            pattern = r"[-\ _./^]?".join(map(re.escape, tokens))
            pattern = rf"(?<![^\W_])(?<!\d\.){pattern}(?![^\W_]|\.\d)"
            for start in (tokens[0], "".join(tokens)):
                sought.ids.setdefault(start, set()).add(pattern)
        words = [word for word in tokens if word.isalpha() and not is_placeholder(word)]
        if (digits and "^" not in value) or not any(map(could_be_name, words)):
            continue
        for pair in permutations([word for word in words[:8] if len(word) > 1], 2):
            if any(map(could_be_name, pair)):
                sought.pairs.add(pair)
                sought.joined.update(["".join(pair)] if len("".join(pair)) > 5 else [])
        sought.parts.update(
            word
            for word in words
            if len(word) > (2 if word.isascii() else 1)
            and could_be_name(word)
            and word not in _EVERYDAY
        )
    return sought


def holds_known(text: str, known: Iterable[str], *, in_full: bool = False) -> bool:
    """Whether text has one of these names, in any order or case, or one of these ids as a word.

    Placeholders, short codes and BIDS labels do not count. One part of a name is enough, unless it
    is an everyday word, or ``in_full`` is asked for, as for prose that cites other people.
    """
    sought = _sought(frozenset(known))
    if not any(sought):
        return False
    text = _BIDS_LABEL.sub(" ", text)
    folded = _folded(text)
    for token in sought.ids.keys() & set(_TOKEN.findall(folded)) if sought.ids else ():
        if any(re.search(pattern, folded) for pattern in sought.ids[token]):
            return True
    words = [word for word in _WORD.findall(folded) if len(word) > 1]
    if not (sought.joined.isdisjoint(words) and sought.pairs.isdisjoint(pairwise(words))):
        return True
    if in_full:
        return False
    humps = map(str.lower, re.findall("[A-Z][a-z]{3,}", text))
    unspaced = (part for part in sought.parts if part[0] > "\u2e7f")  # Chinese, Japanese, Korean.
    return not sought.parts.isdisjoint([*words, *humps]) or any(p in folded for p in unspaced)


def names_someone(text: str) -> bool:
    """Whether text holds ``Family^Given``, or a value labelled as personal."""
    births = _LABELLED_BIRTH.findall(text)
    return bool(names_in(text)) or any(is_real_date(value, birth=True) for value in births)


def names_in(text: str) -> set[str]:
    """The names that text gives as ``Family^Given``, or under a label."""
    pairs = (pair for pair in _DICOM_NAME.findall(text) if all(map(could_be_name, pair)))
    return {*map("^".join, pairs), *(v for v in _LABELLED.findall(text) if not is_placeholder(v))}


def text_among(content: bytes) -> str:
    """The stretches of text among bytes that may be anything."""
    return b"\n".join(re.findall(rb"(?:[ -~]|[\xc3-\xc5][\x80-\xbf]){7,}", content)).decode()


def bytes_identify(content: bytes, known: Iterable[str] = ()) -> bool:
    """Whether the text among these bytes identifies someone, or holds a ``known`` value."""
    text = text_among(content)
    return identifies(text) or holds_known(text, known)


def label_identifies(text: str) -> bool:
    """``identifies`` for a short label, where two capitalised words are likely to be a name too."""
    return identifies(text) or any(
        all(_looks_like_name(word) for word in pair) for pair in _ADJACENT.findall(text)
    )


def _looks_like_name(word: str) -> bool:
    is_shouted = word.isupper() and len(word) > 2 and bool(re.search("[AEIOUY]", word))
    is_capitalised = word[0].isupper() and word[1].islower()
    return (is_capitalised or is_shouted) and could_be_name(word)


def is_technical(text: str) -> bool:
    """Whether a label has only numbers and imaging terms, and so is safe to keep."""
    words = [word for word in _WORD.findall(text) if len(word) > 2 or not word.isascii()]
    return not label_identifies(text) and not any(map(could_be_name, words))


def has_long_number(text: str) -> bool:
    """Whether text has five digits or more, as a hospital's ids do and a study's seldom do."""
    return len(re.sub(r"\D", "", text).lstrip("0")) > 4
