"""The factors and groups that an audit compares, fitted to the rows under test.

A value's group is one that the study file lists, a band of numbers, or else the value itself.
Spellings of one label make one group. Labels that name no group are set aside.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import pairwise, product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.groups import ALL, factors_of, group_of, set_aside_note
from faceaudit.core.option_groups import AdjustOptions, Bands, GroupOptions
from faceaudit.core.transactions import (
    COUNTED,
    MATCHED,
    MATE_ENROLLED,
    QUALITY,
    SCHEMA,
    name_is_taken,
)
from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.inputs.values import natural
from faceaudit.notes import Note, for_board, for_operator, for_referee, if_any, listing
from faceaudit.systems.quality import MEASURES, SHARES

Labelled = tuple[dict[str, str], list[Note]]
"""Each value's group, and notes on how the groups were made."""

MAX_GROUPS = 60
"""In one term. Its comparisons grow with the square of this."""

_OF_SOME_KINDS = ("alert_outcome", "crowd_passes", "merged_at", "probe_b", "subject_b", "trials")
_RESERVED = (*SCHEMA, *_OF_SOME_KINDS, MATE_ENROLLED, QUALITY, COUNTED, ALL, "system")
"""The names that a result uses itself, which no factor may have."""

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
"""What a form says where a person gave no answer, in lower case and with no punctuation."""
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


@dataclass(frozen=True)
class Grouping:
    """The terms that are compared, and how each factor's values fall into groups."""

    primary: list[str]
    exploratory: list[str]
    labels: dict[str, dict[str, str]]
    """For each factor: the group of each value, with the groups in reading order."""
    notes: list[Note]
    measured: list[str] = field(default_factory=list)
    """The factors measured from photographs. They belong to the image, never to the person."""
    adjust_for: list[str] = field(default_factory=list)
    set_aside: dict[str, list[str]] = field(default_factory=dict)
    """Each factor's groups that are shown, and enter no comparison."""

    @property
    def factors(self) -> list[str]:
        return list(self.labels)

    @property
    def groups(self) -> dict[str, list[str]]:
        return {factor: list(dict.fromkeys(of.values())) for factor, of in self.labels.items()}

    def apply(self, frame: pl.DataFrame) -> pl.DataFrame:
        """``frame`` with each factor's values replaced by their groups."""
        return frame.with_columns(
            pl.col(factor)
            .cast(pl.String)
            .replace_strict(labels, default=None, return_dtype=pl.String)
            for factor, labels in self.labels.items()
            if factor in frame.columns
        )


def are_bands(groups: Iterable[str]) -> bool:
    """Whether a factor's groups are bands of a number, as "under 30" and "30 and over" are."""
    return any(re.fullmatch(BAND, group) for group in groups)


def folded(label: str) -> str:
    """A label in lower case with single spaces, for comparing."""
    return " ".join(label.casefold().split())


def fit_grouping(
    tested: pl.DataFrame,
    attributes: list[str],
    options: GroupOptions,
    fillers: Sequence[pl.DataFrame] = (),
    exploratory: Sequence[str] = (),
) -> Grouping:
    """Work out the groups of the rows under test. The ``fillers`` are grouped alike."""
    adjust_for = _adjust_for(options)
    exploratory = [*exploratory, *adjust_for]
    check_names(attributes, options, exploratory)
    if "image_type" in attributes and tested["image_type"].drop_nulls().n_unique() > 1:
        exploratory.append("image_type")
    named = [set(term.split(":")) for term in options.by]
    exploratory = [term for term in dict.fromkeys(exploratory) if set(term.split(":")) not in named]
    factors = factors_of([*options.by, *exploratory])
    measured = [factor for factor in factors if _is_measured(factor, tested)]

    made = {factor: labels_of(factor, tested, fillers, options) for factor in factors}
    made |= _finer_bands(made, tested, fillers, options, adjust_for)
    labels, notes = {factor: own for factor, (own, _) in made.items()}, []
    missing = (
        "{factor} is missing for attempts of {n:,} of the people. They count overall and under "
        "“(not given)”, and enter no comparison by {factor}."
    )
    for factor, (_, said) in made.items():
        notes += said
        if factor not in measured:
            lacking = tested.filter(pl.col(factor).is_null())["subject"].n_unique()
            notes += if_any(for_board("missing_label", missing, factor=factor, n=lacking))
    notes += _measure_notes(tested, measured, options)
    if not options.by and attributes:
        wording = "No factors were named with --by. The data has: {columns}."
        notes.append(for_operator("no_factors", wording, columns=", ".join(attributes)))
    set_aside, said = _set_aside(labels, attributes, options)
    notes += said
    grouping = Grouping(options.by, exploratory, labels, notes, measured, adjust_for, set_aside)
    _check_sizes(grouping.apply(tested), grouping)
    return grouping


def check_names(attributes: list[str], options: GroupOptions, exploratory: Sequence[str]) -> None:
    """Refuse every name in the options that is no attribute, and a code that is in two groups."""
    problems = Problems()
    banded = [name for name in options.bands if name not in MEASURES]
    for factor in factors_of([*options.by, *exploratory, *options.groups, *banded]):
        if factor in _RESERVED or factor.startswith(MATCHED):
            problems.append(name_is_taken(factor))
        elif factor not in attributes:
            problems.append(_no_column(factor, attributes, options))
    for factor, groups in options.groups.items():
        codes = [code for listed in groups.values() for code in set(map(folded, listed))]
        problems.extend(
            Problem(f"{code!r} is in two groups of {factor}.", "Keep it in one.", options.study)
            for code in sorted({code for code in codes if codes.count(code) > 1})
        )
    problems.raise_any()


def _no_column(factor: str, attributes: list[str], options: GroupOptions) -> Problem:
    if factor in MEASURES:
        return Problem(
            f"There is no column {factor!r}, and measuring it needs photographs.",
            "Only the equity and inclusion audits measure it, given photographs with --system or "
            "--store. Otherwise, add a column of that name.",
        )
    fixes = [choose_from(factor, attributes)] if attributes else []
    if get_close_matches(factor, [*MEASURES, "pose", "blur", "quality"], cutoff=0.7):
        fixes.append(f"From photographs, faceaudit can measure {listing(MEASURES)}.")
    if options.subjects is None:
        fixes.append("People's attributes go in a table, given with --subjects.")
    return Problem(f"There is no column {factor!r} to group by.", " ".join(fixes), options.subjects)


def _adjust_for(options: GroupOptions) -> list[str]:
    """The factors of ``--adjust-for``, refused if there is no other gap to adjust."""
    factors = factors_of(options.part(AdjustOptions).adjust_for)
    if factors and not options.by:
        raise refuse(
            "--adjust-for compares groups at a common mix, and no groups were named.",
            "Name a factor with --by, such as ethnicity.",
        )
    if factors and all(set(factors) <= set(term.split(":")) for term in options.by):
        raise refuse(
            f"A gap by {listing(factors)} cannot be adjusted for itself.",
            "Give --adjust-for another column, such as the light.",
        )
    return factors


def _finer_bands(
    made: dict[str, Labelled],
    tested: pl.DataFrame,
    fillers: Sequence[pl.DataFrame],
    options: GroupOptions,
    adjust_for: list[str],
) -> dict[str, Labelled]:
    """The most bands, up to ten, that leave every group five people in every stratum.

    Thirds would leave a good part of a gap that is due to the column. This is only for columns
    that are adjusted for, and whose bands nobody chose.
    """
    named = factors_of(options.by)
    free = [
        factor
        for factor in adjust_for
        if factor not in (*named, *options.bands, *options.groups)
        and any(re.fullmatch(BAND, band) and band != v for v, band in made[factor][0].items())
    ]
    wording = "To adjust for {factor}, its values were cut into {n} bands of about equal size."
    for parts in (10, 8, 6, 5, 4) if free else ():
        told = options.model_copy(update={"bands": options.bands | dict.fromkeys(free, parts)})
        finer = {factor: labels_of(factor, tested, fillers, told)[0] for factor in free}
        labels = {factor: own for factor, (own, _) in made.items()} | finer
        rows = Grouping([], [], labels, []).apply(tested).drop_nulls([*named, *adjust_for])
        terms = [term.split(":") for term in options.by]
        if all(_fills_strata(rows, t, adjust_for) for t in terms if set(t).isdisjoint(adjust_for)):
            return {
                f: (own, [for_referee("finer_bands", wording, factor=f, n=len(set(own.values())))])
                for f, own in finer.items()
            }
    return {}


def _fills_strata(rows: pl.DataFrame, term: list[str], adjust_for: list[str]) -> bool:
    """Whether each group of the term has five people or more in every stratum."""
    people = rows.group_by(*term, *adjust_for).agg(pl.n_unique("subject"))["subject"]
    return bool((people >= 5).sum() == rows.n_unique(term) * rows.n_unique(adjust_for))


def _is_measured(factor: str, tested: pl.DataFrame) -> bool:
    """Whether it was measured from photographs. A user's column is text, whatever its name."""
    return factor in MEASURES and tested.schema[factor].is_float()


def _measure_notes(tested: pl.DataFrame, measured: list[str], options: GroupOptions) -> list[Note]:
    """Notes on how the measures were banded, and on the probes that have none."""
    notes = []
    if thirds := [name for name in measured if name not in options.bands]:
        wording = "The bands of {factors} are thirds of the probes, as ties allow."
        notes.append(for_referee("measures_banded", wording, factors=thirds))
    lost = tested.filter(pl.any_horizontal(False, *(pl.col(name).is_null() for name in measured)))
    wording = (
        "{n:probe/probes} of {probes:,} could not be measured, as happens when no face is found. "
        "Such failures to acquire count overall and under “(not given)”, but in no band of "
        "{factors:or}. The bands' rates are therefore of the other probes only, and cannot show "
        "what made these fail."
    )
    note = for_board("not_measured", wording, n=lost.height, probes=tested.height, factors=measured)
    return notes + if_any(note)


def _set_aside(
    labels: dict[str, dict[str, str]], attributes: list[str], options: GroupOptions
) -> tuple[dict[str, list[str]], list[Note]]:
    """Each factor's groups that enter no comparison, and notes on them."""
    known = dict.fromkeys([*attributes, *labels])
    for factor in options.set_aside:
        if factor not in known:
            what = f"[set_aside] names {factor!r}, which the data does not have."
            raise refuse(what, choose_from(factor, known), options.study)
    set_aside, notes = {}, []
    for factor, of in labels.items():
        groups = list(dict.fromkeys(of.values()))
        if factor in options.set_aside:
            listed = set(map(folded, options.set_aside[factor]))
            own = [group for group in groups if folded(group) in listed]
            absent = len(listed - set(map(folded, own)))
            wording = "{factor} lacks {n:label/labels} listed under [set_aside]."
            notes += if_any(for_operator("set_aside_absent", wording, factor=factor, n=absent))
        else:
            own = list(filter(_is_no_answer, groups))
        if own:
            set_aside[factor] = own
            notes.append(set_aside_note(factor, own))
    return set_aside, notes


def _is_no_answer(label: str) -> bool:
    """Whether a label, or each part of one such as "Unknown / not stated", names no group."""
    if _CELL_ERROR.fullmatch(label := folded(label)):
        return True
    parts = (" ".join(re.findall(r"[^\W_]+", part)) for part in re.split("/| or ", label))
    return all(map(_NO_ANSWER.fullmatch, parts))


def _check_sizes(grouped: pl.DataFrame, grouping: Grouping) -> None:
    """Refuse a term with too many groups, and a factor that tells people apart."""
    problems = Problems()
    for term in [*grouping.primary, *grouping.exploratory]:
        if (groups := grouped.select(group_of(term).n_unique()).item()) > MAX_GROUPS:
            what = f"{term} has {groups:,} groups, and the limit is {MAX_GROUPS}."
            fix = "Merge its values under [groups] in a study file, or use another column."
            problems.append(Problem(what, fix))
    for factor in grouping.factors:
        people = grouped.drop_nulls(factor).group_by(factor).agg(pl.n_unique("subject"))["subject"]
        if len(people) > FEW_VALUES and (people == 1).sum() > 0.9 * len(people):
            what = f"{factor} has a value for each person, as a name or an id would."
            problems.append(Problem(what, "Group by an attribute that people share."))
    problems.raise_any()


def labels_of(
    factor: str, tested: pl.DataFrame, fillers: Sequence[pl.DataFrame], options: GroupOptions
) -> Labelled:
    """Each value's group, with the groups in reading order, and notes on how they were made."""
    if _is_measured(factor, tested):
        return _measure_labels(factor, tested, options)
    fillers = [frame for frame in fillers if factor in frame.columns and frame[factor].count()]
    own = set(tested[factor].drop_nulls())
    values = sorted(
        own.union(*(frame[factor].drop_nulls().unique() for frame in fillers)), key=natural
    )
    mapped = _mapped(values, options.groups.get(factor, {}))
    rest = [value for value in values if value not in mapped]
    left = len(own.intersection(rest)) if factor in options.groups else 0
    wording = "{n} value(s) of {factor} are in no listed group, and stand alone."
    notes = if_any(for_referee("ungrouped_values", wording, n=left, factor=factor))

    # The NPL study takes its age bands from the fillers, whose ages are those met in use (4.3.3).
    bands = options.bands.get(factor)
    by_fillers = bands == "fillers" or (
        bands is None and factor == "age" and bool(fillers) and options.age_from_fillers
    )
    if by_fillers and not fillers:
        what = f"The fillers have no {factor} to take bands from."
        raise refuse(what, "Give it, or change [bands].", options.study)
    banded = _banded(rest, fillers if by_fillers else [tested], factor, bands)
    if banded and bands is None:
        basis = "the fillers" if by_fillers else "the people tested"
        wording = "The values of {factor} were banded in thirds of {basis}."
        notes.append(for_referee("banded", wording, factor=factor, basis=basis))

    # Spellings of one label, in different files, take that of the people tested.
    alone = [value for value in rest if value not in banded]
    usual: dict[str, str] = {}
    for value in sorted(alone, key=lambda value: value not in own):
        usual.setdefault(_spelling_key(value, factor), value)
    return mapped | banded | {value: usual[_spelling_key(value, factor)] for value in alone}, notes


def _measure_labels(factor: str, tested: pl.DataFrame, options: GroupOptions) -> Labelled:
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
    wording = "{factor} is the same in every probe that has it, so it can explain no gap."
    same = for_referee("constant_measure", wording, factor=factor)
    return labels, [same] if len(values) == 1 else []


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
