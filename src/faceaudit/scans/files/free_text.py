"""Whether free text holds a person's name or a date."""

import re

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
# When software was built or run, as FSL, FreeSurfer, AFNI and Connectome Workbench stamp it.
_SOFTWARE_DATE = re.compile(
    rf"""^\d{{4}}\.\d+\S*\ \d{{4}}-\d\d-\d\dT\S+ | ProgramVersion:.* | freesurfer-\S+
    | \b(?:freesurfer|afni|fsl|spm|ants|mrtrix|dcm2niix
         |version|built|compiled|(?:commit|compile)\ date)
      (?:[-_:(\ ]|v?\d{{1,4}}(?:\.\d+)*\b){{0,6}}
      (?:{_MONTH}\ +\d+,?\ \d{{4}} | \d{{4}}-\d\d-\d\d | \d{{8}})""",
    re.IGNORECASE | re.VERBOSE,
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


def decoded(content: bytes) -> str:
    """A header's text, with what follows a NUL: a shorter value leaves the old one there."""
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
    return bool(_DATE.search(_SOFTWARE_DATE.sub("", text)))


def could_be_name(word: str) -> bool:
    return word.lower() not in _TECHNICAL and not is_placeholder(word)


def has_email(text: str) -> bool:
    return bool(re.search(r"\w@[\w-]+\.[a-zA-Z]{2}", text))


def identifies(text: str) -> bool:
    return has_date(text) or names_someone(text)


def names_someone(text: str) -> bool:
    """Whether text holds ``Family^Given``, or a value labelled as personal."""
    return (
        any(all(map(could_be_name, pair)) for pair in _DICOM_NAME.findall(text))
        or any(not is_placeholder(value) for value in _LABELLED.findall(text))
        or any(is_real_date(value, birth=True) for value in _LABELLED_BIRTH.findall(text))
    )


def bytes_identify(content: bytes) -> bool:
    """``identifies`` for the stretches of text among bytes that may be anything."""
    runs = re.findall(rb"(?:[ -~]|[\xc3-\xc5][\x80-\xbf]){7,}", content)
    return identifies(b"\n".join(runs).decode())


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
    """A short number is a study's own code; a long one is likely to be a hospital's."""
    return len(re.sub(r"\D", "", text).lstrip("0")) > 4
