"""The group of each value of an attribute: one that is listed, a band of numbers, or the value.

Spellings of one label make one group. ``grouping`` puts the labels of all factors together.
"""

import re
from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.option_groups import Bands, GroupOptions
from faceaudit.errors import refuse
from faceaudit.notes import Note, for_referee
from faceaudit.systems.quality import SHARES
from faceaudit.text import listing, natural

FEW_VALUES = 10
"""A numeric attribute with more values than this is banded. A skin-tone scale has no more."""

BAND = r"under [\d.e+-]+|[\d.e+-]+( to (under )?[\d.e+-]+| and over)"
"""The name of a band of numbers."""

_NO_ANSWER = re.compile(
    r"(i )?(would |i d )?(prefer(s|red)?|rather|chose|choose) not( to)?( \w+)?"
    r"|(do|does|did) ?(not|n t) (know|(wish |want )?(to )?(say|answer|disclose))"
    r"|(declined?|refused)( to \w+)?|(not |un)(known|stated|specified|disclosed|recorded|reported)"
    r"|not (given|said|provided|answered|asked|available|applicable|collected|defined)"
    r"|no (answer|response|data)|undefined|missing|withheld|blank|na|unk"
)

_CELL_ERROR = re.compile(r"#(div/0!|ref!|value!|name\?|num!|null!|spill!|calc!)|[-?.\u2013\u2014]+")

_NUMBER = r"(\d+(?:\.\d+)?)(?: ?(?:years?|yrs?)(?: old)?)?"

_OR_MORE = rf"{_NUMBER} ?(?:\+|plus|(?:and|or|&) (?:over|older|above|more|up))|(?:>=|≥) ?{_NUMBER}"
_OR_LESS = rf"{_NUMBER} (?:and|or|&) (?:under|younger|below|less)|(?:<=|≤|up to) ?{_NUMBER}"
_OPEN_ENDS = {
    # Whether the value reaches upwards, and whether it includes its number.
    (True, True): _OR_MORE,
    (True, False): rf"(?:>|over|above|(?:more|older) than) ?{_NUMBER}",
    (False, True): _OR_LESS,
    (False, False): rf"(?:<|under|below|(?:less|younger) than) ?{_NUMBER}",
}
_SKIN = re.compile("skin|fitzpatrick")

_TYPES = {roman: str(number) for number, roman in enumerate(["i", "ii", "iii", "iv", "v", "vi"], 1)}

_FEET = re.compile(
    r"""(\d) ?(?:['\u2019\u2032]|ft|feet|foot) ?"""
    r"""(?:(\d+(?:\.\d+)?) ?(?:["\u201d\u2033]|''|in\w*)?)?"""
)

Labelled = tuple[dict[str, str], list[Note]]
"""Each value's group, and notes on how the groups were made."""


def labels_of(
    factor: str, tested: pl.DataFrame, fillers: Sequence[pl.DataFrame], options: GroupOptions
) -> Labelled:
    """Each value's group, with the groups in reading order, and notes on how they were made."""
    fillers = [frame for frame in fillers if factor in frame.columns and frame[factor].count()]
    own = set(tested[factor].drop_nulls())
    values = sorted(
        own.union(*(frame[factor].drop_nulls().unique() for frame in fillers)), key=natural
    )
    mapped = _mapped(values, options.groups.get(factor, {}))
    rest = [value for value in values if value not in mapped]
    notes = []
    if factor in options.groups and (left := len(own.intersection(rest))):
        notes.append(
            for_referee(
                "ungrouped_values",
                "{n} value(s) of {factor} are in no listed group, and stand alone.",
                n=left,
                factor=factor,
            )
        )

    # The NPL study takes its age bands from the fillers, whose ages are those met in use (4.3.3).
    bands = options.bands.get(factor)
    by_fillers = bands == "fillers" or (
        bands is None and factor == "age" and bool(fillers) and options.age_from_fillers
    )
    if by_fillers and not fillers:
        raise refuse(
            f"The fillers have no {factor} to take bands from.",
            "Give it, or change [bands].",
            options.study,
        )
    banded = _banded(rest, fillers if by_fillers else [tested], factor, bands)
    if banded and bands is None:
        basis = "the fillers" if by_fillers else "the people tested"
        notes.append(
            for_referee(
                "banded",
                "The values of {factor} were banded in thirds of {basis}.",
                factor=factor,
                basis=basis,
            )
        )

    # Spellings of one label, in different files, take that of the people tested.
    alone = [value for value in rest if value not in banded]
    usual: dict[str, str] = {}
    for value in sorted(alone, key=lambda value: value not in own):
        usual.setdefault(_spelling_key(value, factor), value)
    return mapped | banded | {value: usual[_spelling_key(value, factor)] for value in alone}, notes


def measure_labels(factor: str, tested: pl.DataFrame, options: GroupOptions) -> Labelled:
    """Each value's band, for a measure of the photographs. Nothing shows one image's value."""
    bands = options.bands.get(factor, 3)
    if isinstance(bands, str) or factor in options.groups:
        raise refuse(
            f"{factor} is measured from the probes, and can only be banded.",
            "Under [bands], give it a number of bands or a list of where they start.",
            options.study,
        )
    sample = tested[factor].drop_nulls().to_numpy()
    values = tested[factor].drop_nulls().unique().sort()
    cuts = sorted(set(bands)) if isinstance(bands, list) else _round_cuts(sample, bands)
    whole = factor not in SHARES and all(float(cut).is_integer() for cut in cuts)
    names = _band_names(cuts, whole)
    places = np.searchsorted(cuts, values.to_numpy(), side="right")
    labels = {text: names[at] for text, at in zip(values.cast(pl.String), places, strict=True)}
    same = for_referee(
        "constant_measure",
        "{factor} is the same in every probe that has it, so it can explain no gap.",
        factor=factor,
    )
    return labels, [same] if len(values) == 1 else []


def folded(label: str) -> str:
    """A label in lower case with single spaces, for comparing."""
    return " ".join(label.casefold().split())


def is_no_answer(label: str) -> bool:
    """Whether a label, or each part of one such as "Unknown / not stated", names no group."""
    if _CELL_ERROR.fullmatch(label := folded(label)):
        return True
    parts = (" ".join(re.findall(r"[^\W_]+", part)) for part in re.split("/| or ", label))
    return all(map(_NO_ANSWER.fullmatch, parts))


def _spelling_key(label: str, factor: str) -> str:
    """Equal for spellings of one label. A Fitzpatrick type may be 2, II or Type II."""
    if not _SKIN.search(factor):
        return folded(label).replace(" ", "")
    bare = re.sub(r"^(fitzpatrick|fst)? ?(type)? ?", "", folded(label))
    return _TYPES.get(bare, bare)


def _mapped(values: list[str], groups: dict[str, list[str]]) -> dict[str, str]:
    """The values that a listed group claims, by one of its codes or by its own name."""
    claims = {folded(group): group for group in groups}
    claims |= {folded(code): group for group, codes in groups.items() for code in codes}
    return {
        value: group for group in groups for value in values if claims.get(folded(value)) == group
    }


def _banded(
    values: list[str], basis: Sequence[pl.DataFrame], factor: str, bands: Bands | None
) -> dict[str, str]:
    """The band of each value that is a number; nothing for a factor that is not banded."""
    if bands == "none":
        return {}
    numbers = _numbers(values, factor)
    # Each person counts once, however many images they have.
    once = pl.col("subject").is_null() | pl.struct("subject", factor).is_first_distinct()
    people = pl.concat([frame.filter(once)[factor] for frame in basis])
    has_numbers = people.is_in(list(numbers)).any()
    if bands is None and (len(set(numbers.values())) <= FEW_VALUES or not has_numbers):
        return {}
    if ambiguous := [value for value in values if re.fullmatch(r"[\d.,]+,\d{3}", value)]:
        raise refuse(
            f"The {factor} {ambiguous[0]!r} could have a decimal or a thousands mark.",
            "Write the column with decimal points and no thousands marks.",
        )
    if not has_numbers:
        raise refuse(f"{factor} holds no numbers to band.", "Take it out of [bands].")
    chosen = sorted(set(bands)) if isinstance(bands, list) else []
    whole = all(number.is_integer() for number in [*numbers.values(), *chosen])
    ends = _open_ends(values, whole)
    numbers |= {value: nearest for value, (nearest, _) in ends.items()}
    sample = np.array([numbers[value] for value in people if value in numbers])
    cuts = chosen or _round_edges(sample, bands if isinstance(bands, int) else 3)
    names = _band_names(cuts, whole)
    ordered = sorted(numbers, key=numbers.__getitem__)
    banded = {v: names[np.searchsorted(cuts, numbers[v], side="right")] for v in ordered}
    for value, (_, upwards) in ends.items():
        if banded[value] != names[-1 if upwards else 0]:
            raise refuse(
                f"The {factor} {value!r} reaches over more than one band: {listing(names)}.",
                f"Under [bands] in a study file, list where the bands of {factor} start, so that "
                "one holds it; or give it a group of its own under [groups].",
            )
    return banded


def _open_ends(values: list[str], whole: bool) -> dict[str, tuple[float, bool]]:
    """For the likes of 65+ and <18: the nearest number that it holds, and whether it runs up."""
    if sum(bool(re.fullmatch(r"\d+ ?(-|\u2013|to) ?\d+", value)) for value in values) > 1:
        return {}  # They are the ends of the user's own bands.
    ends = {}
    for (upwards, included), pattern in _OPEN_ENDS.items():
        for value in values:
            if found := re.fullmatch(pattern, folded(value)):
                step = 0 if included else 1 if whole else 1e-9
                number = float(found[found.lastindex or 1])
                ends[value] = number + (step if upwards else -step), upwards
    return ends


def _numbers(values: list[str], factor: str) -> dict[str, float]:
    """The values that are numbers. Heights in mixed units all become whole centimetres."""
    text = pl.Series(values, dtype=pl.String).str.to_lowercase().str.replace(",", ".")
    bare = text.str.replace(" ?c?m$" if factor == "height" else " ?%$", "")
    parsed = zip(values, bare.cast(pl.Float64, strict=False), strict=True)
    numbers = {
        value: number for value, number in parsed if number is not None and np.isfinite(number)
    }
    if factor != "height":
        return numbers
    feet = {value: found for value in values if (found := _FEET.fullmatch(value.lower()))}
    if feet or len({number < 3 for number in numbers.values()}) > 1:
        numbers = {value: 100 * size if size < 3 else size for value, size in numbers.items()}
        numbers |= {
            value: 30.48 * int(at[1]) + 2.54 * float(at[2] or 0) for value, at in feet.items()
        }
        return {value: float(round(size)) for value, size in numbers.items()}
    return numbers


def _equal_cuts(sample: NDArray[np.float64], parts: int) -> list[float]:
    """The values that start bands of as nearly equal size as ties allow."""
    values, counts = np.unique(sample, return_counts=True)
    below = np.cumsum(counts)[:-1] / len(sample)
    parts = min(parts, len(values))
    nearest = {int(np.abs(below - part / parts).argmin()) for part in range(1, parts)}
    return [float(values[index + 1]) for index in sorted(nearest)]


def _round_edges(sample: NDArray[np.float64], parts: int) -> list[float]:
    """Round numbers that start bands of about equal size, so that no edge is one person's value.

    They are multiples of the largest of 1 or 5 times a power of ten that leaves each band
    from half to one and a half times the size that equal bands would have.
    """
    cuts = np.array(_equal_cuts(sample, parts))
    if not len(cuts):
        return []

    def sizes(edges: NDArray[np.float64]) -> NDArray[np.intp]:
        return np.bincount(np.searchsorted(edges, sample, "right"), minlength=len(cuts) + 1)

    span = int(np.log10(np.ptp(sample)))
    for power, digit in product(range(span + 1, span - 12, -1), (5, 1)):
        step = digit * 10.0**power
        edges = (np.floor(cuts / step + 0.5) * step).round(max(-power, 0))
        if (np.abs(sizes(edges) - sizes(cuts)) <= sizes(cuts) / 2).all():
            return [edge + 0.0 for edge in edges.tolist()]
    return list(map(float, cuts))


def _round_cuts(sample: NDArray[np.float64], parts: int) -> list[float]:
    """Round numbers that start bands of nearly equal size. Zeros that fill a band have it alone."""
    values = np.unique(sample)
    if len(values) < 2 or parts < 2:
        return []
    rest = sample[sample > 0]
    if (len(sample) - len(rest)) * parts >= len(sample):
        starts = [float(rest.min()), *_equal_cuts(rest, parts - 1)]
    else:
        starts = _equal_cuts(sample, parts)

    def roundest(below: float, start: float) -> float:
        middle = (below + start) / 2 + 1e-6  # A half is rounded up.
        near = (round(middle, digits) for digits in range(-3, 2))
        return next((cut for cut in near if below < cut <= start), start)

    return [roundest(float(values[values < start][-1]), start) for start in starts]


def _band_names(cuts: list[float], whole: bool) -> list[str]:
    """The names of the bands that ``cuts`` start. With ``whole`` numbers, both ends are named."""
    if not cuts:
        return ["any"]

    def between(low: float, high: float) -> str:
        if not whole:
            return f"{low:.10g} to under {high:.10g}"
        return f"{low:.10g} to {high - 1:.10g}" if high - 1 > low else f"{low:.10g}"

    middle = [between(low, high) for low, high in pairwise(cuts)]
    return [f"under {cuts[0]:.10g}", *middle, f"{cuts[-1]:.10g} and over"]
