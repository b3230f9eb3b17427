"""Keys and values in text of any layout: dumps of DICOM headers, XML, JSON, logs and notes."""

import re
from collections.abc import Iterator
from functools import lru_cache

from faceaudit.studies.mri.scans.files import fields, free_text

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
# As FreeSurfer prints a header: a keyword, a space and the value.
_SPACED = re.compile(r"(?m)^[ \t]*+((?:Patient|Accession|Study)[A-Z][a-zA-Z]+) +([^\s:=].{0,80})")
# Keys that logs, licences and settings use of things other than a person or a scan.
_VAGUE = re.compile(
    r"(?i)(?!.*(?:patient|birth|study|series|acq|scan|exam|visit))(?:.*(?:date|time|address|uid"
    r"|mail|phone|code|zip).*|operators?|initials|full.?name|real.?name)"
)
_CARET = re.compile(r"(?<![^\W_])([^\W\d_][^\W\d_]++)\^([^\W\d_]{2,}+)")


def labelled_values(text: str, *, is_code: bool = False) -> Iterator[tuple[str, str]]:
    """Each value under a key that may be personal. In code, only what is quoted is a value."""
    for match in _TAGGED.finditer(text):
        group, element, rest = (part for part in match.groups() if part is not None)
        if fields.is_judged(tag := fields.keyword(group + element)):
            yield from ((tag, value.strip("'\" \r")) for value in _tagged_values(match, rest))
    is_paired = text.count("\t") <= text.count("\n") + 1  # A key and a value to a line.
    for label, mark, quote, value in set(_LABELLED.findall(text)):
        if (key := _key_ending(label)) and (quote or not is_code):
            value = (
                value.split(quote)[0] if quote else re.split(r"(?:^| )\w+=| \w+:", value)[0]
            ).strip()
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
    return fields.is_judged(value) or value.lower().removeprefix("patient") in ("sex", "group")


def _tagged_values(match: re.Match[str], rest: str) -> list[str]:
    if match[3] is not None:
        value = _VALUE_IN_LINE.fullmatch(rest)
        if value:
            return [value[value.lastindex or 0]]
        bare = re.fullmatch(r"\s*[A-Z]{2}\s+(?!\(no value)([^#]*).*", rest)
        if bare:
            return [] if fields.is_judged(bare[1]) else [bare[1]]
        # Only a tag and its value, perhaps with the keyword between them.
        last = re.split(r"\t|  +", rest.strip())[-1]
        return [] if fields.is_judged(last) or "#" in rest or "(no value" in rest else [last]
    if match[6] is not None:
        return re.findall(r"(?:^|>)\s*([^<>\s][^<>]*)<", rest)
    return re.findall(r'"([^"]*)"(?=\s*(?:[],}]|\Z))', re.sub(r'"vr":\s*"\w+"', "", rest))


@lru_cache(maxsize=4096)
def _key_ending(label: str) -> str | None:
    """The key in the last words before a colon or the like."""
    words = label.strip("' ").split()[-4:]
    if words and words[-1].lower() == "patient":
        return "patient name"
    keys = [" ".join(words[start:]) for start in range(len(words))]
    return next(
        (k for k in reversed(keys) if fields.is_judged(k) and not _VAGUE.fullmatch(k)), None
    )


def has_dicom_name(text: str, *, is_code: bool = False) -> bool:
    """Whether text holds ``Family^Given``. In code, ``alpha^beta`` is a power."""
    return "^" in text and any(
        all(free_text.could_be_name(word) for word in pair)
        and not (is_code and not all(word[0].isupper() and len(word) > 2 for word in pair))
        for pair in _CARET.findall(text)
    )
