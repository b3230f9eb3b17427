"""The factors and groups that an audit compares, fitted to the rows under test."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

import polars as pl

from faceaudit.core.groups import ALL, factors_of, group_of, set_aside_note
from faceaudit.core.labels import (
    BAND,
    FEW_VALUES,
    Labelled,
    folded,
    is_no_answer,
    labels_of,
    measure_labels,
)
from faceaudit.core.option_groups import AdjustOptions, GroupOptions
from faceaudit.core.transactions import COUNTED, MATCHED, MATE_ENROLLED, QUALITY, SCHEMA
from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.notes import Note, for_board, for_operator, for_referee
from faceaudit.systems.quality import MEASURES
from faceaudit.text import listing


def are_bands(groups: Iterable[str]) -> bool:
    """Whether a factor's groups are bands of a number, as "under 30" and "30 and over" are."""
    return any(re.fullmatch(BAND, group) for group in groups)


MAX_GROUPS = 60
"""In one term. Its comparisons grow with the square of this."""

_OF_SOME_KINDS = ("crowd_passes", "merged_at", "subject_b", "trials", MATE_ENROLLED, QUALITY)
_RESERVED = (*SCHEMA, *_OF_SOME_KINDS, COUNTED, ALL, "system")
"""The names that a result uses itself, which no factor may have."""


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
    has_types = "image_type" in attributes and tested["image_type"].drop_nulls().n_unique() > 1
    named = [set(term.split(":")) for term in options.by]
    extra = dict.fromkeys([*exploratory, *(["image_type"] if has_types else [])])
    exploratory = [term for term in extra if set(term.split(":")) not in named]
    factors = factors_of([*options.by, *exploratory])
    # A user's own columns are text, even one with a measure's name.
    measured = [name for name in factors if name in MEASURES and tested.schema[name].is_float()]

    def fitted(factor: str, options: GroupOptions) -> Labelled:
        if factor in measured:
            return measure_labels(factor, tested, options)
        return labels_of(factor, tested, fillers, options)

    made = {factor: fitted(factor, options) for factor in factors}
    made |= _finer_bands(made, fitted, tested, options, adjust_for)
    labels, notes = {factor: own for factor, (own, _) in made.items()}, []
    for factor, (_, said) in made.items():
        notes += said
        lacking = tested.filter(pl.col(factor).is_null())["subject"].n_unique()
        if lacking and factor not in measured:
            notes.append(
                for_board(
                    "missing_label",
                    "{factor} is missing for attempts of {n:,} of the people. They count overall "
                    "and under “(not given)”, and enter no comparison by {factor}.",
                    factor=factor,
                    n=lacking,
                )
            )
    notes += _measure_notes(tested, measured, options)
    if not options.by and attributes:
        notes.append(
            for_operator(
                "no_factors",
                "No factors were named with --by. The data has: {columns}.",
                columns=", ".join(attributes),
            )
        )
    set_aside, said = _set_aside(labels, attributes, options)
    grouping = Grouping(
        options.by, exploratory, labels, notes + said, measured, adjust_for, set_aside
    )
    _check_sizes(grouping.apply(tested), grouping)
    return grouping


def check_names(attributes: list[str], options: GroupOptions, exploratory: Sequence[str]) -> None:
    """Refuse every name in the options that is no attribute."""
    problems = Problems()
    banded = [name for name in options.bands if name not in MEASURES]
    for factor in factors_of([*options.by, *exploratory, *options.groups, *banded]):
        if factor in _RESERVED or factor.startswith(MATCHED):
            problems.append(
                Problem(
                    f"{factor!r} cannot be a factor: the result uses that name itself.",
                    "If it is a column of your own, rename it.",
                )
            )
        elif factor in MEASURES and factor not in attributes:
            problems.append(
                Problem(
                    f"There is no column {factor!r}, and measuring it needs photographs.",
                    "Only the equity and inclusion audits measure it, given photographs with "
                    "--system or --store. Otherwise, add a column of that name.",
                )
            )
        elif factor not in attributes:
            fix = choose_from(factor, attributes) if attributes else ""
            if get_close_matches(factor, [*MEASURES, "pose", "blur", "quality"], cutoff=0.7):
                fix += f" From photographs, faceaudit can measure {listing(list(MEASURES))}."
            if options.subjects is None:
                fix += " People's attributes go in a table, given with --subjects."
            problems.append(
                Problem(
                    f"There is no column {factor!r} to group by.", fix.strip(), options.subjects
                )
            )
    for factor, groups in options.groups.items():
        codes = [code for listed in groups.values() for code in set(map(folded, listed))]
        problems.extend(
            Problem(f"{code!r} is in two groups of {factor}.", "Keep it in one.", options.study)
            for code in sorted({code for code in codes if codes.count(code) > 1})
        )
    problems.raise_any()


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
    fitted: Callable[[str, GroupOptions], Labelled],
    tested: pl.DataFrame,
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
    for parts in (10, 8, 6, 5, 4) if free else ():
        told = options.model_copy(update={"bands": options.bands | dict.fromkeys(free, parts)})
        finer = {factor: fitted(factor, told)[0] for factor in free}
        labels = {factor: own for factor, (own, _) in made.items()} | finer
        rows = Grouping([], [], labels, []).apply(tested).drop_nulls([*named, *adjust_for])
        terms = [term.split(":") for term in options.by]
        if all(_fills_strata(rows, t, adjust_for) for t in terms if set(t).isdisjoint(adjust_for)):
            wording = (
                "To adjust for {factor}, its values were cut into {n} bands of about equal size."
            )
            return {
                f: (own, [for_referee("finer_bands", wording, factor=f, n=len(set(own.values())))])
                for f, own in finer.items()
            }
    return {}


def _fills_strata(rows: pl.DataFrame, term: list[str], adjust_for: list[str]) -> bool:
    """Whether each group of the term has five people or more in every stratum."""
    people = rows.group_by(*term, *adjust_for).agg(pl.n_unique("subject"))["subject"]
    return bool((people >= 5).sum() == rows.n_unique(term) * rows.n_unique(adjust_for))


def _measure_notes(tested: pl.DataFrame, measured: list[str], options: GroupOptions) -> list[Note]:
    """Notes on how the measures were banded, and on the probes that have none."""
    notes = []
    if thirds := [name for name in measured if name not in options.bands]:
        notes.append(
            for_referee(
                "measures_banded",
                "The bands of {factors} are thirds of the probes, as ties allow.",
                factors=thirds,
            )
        )
    lost = tested.filter(pl.any_horizontal(False, *(pl.col(name).is_null() for name in measured)))
    if lost.is_empty():
        return notes
    return [
        *notes,
        for_board(
            "not_measured",
            "{n:probe/probes} of {probes:,} could not be measured, as happens when no face is "
            "found. Such failures to acquire count overall and under “(not given)”, but in no band "
            "of {factors:or}. The bands' rates are therefore of the other probes only, and cannot "
            "show what made these fail.",
            n=lost.height,
            probes=tested.height,
            factors=measured,
        ),
    ]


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
            if absent := len(listed - set(map(folded, own))):
                notes.append(
                    for_operator(
                        "set_aside_absent",
                        "{factor} lacks {n:label/labels} listed under [set_aside].",
                        factor=factor,
                        n=absent,
                    )
                )
        else:
            own = list(filter(is_no_answer, groups))
        if own:
            set_aside[factor] = own
            notes.append(set_aside_note(factor, own))
    return set_aside, notes


def _check_sizes(grouped: pl.DataFrame, grouping: Grouping) -> None:
    """Refuse a term with too many groups, and a factor that tells people apart."""
    problems = Problems()
    for term in [*grouping.primary, *grouping.exploratory]:
        if (groups := grouped.select(group_of(term).n_unique()).item()) > MAX_GROUPS:
            problems.append(
                Problem(
                    f"{term} has {groups:,} groups, and the limit is {MAX_GROUPS}.",
                    "Merge its values under [groups] in a study file, or use another column.",
                )
            )
    for factor in grouping.factors:
        people = grouped.drop_nulls(factor).group_by(factor).agg(pl.n_unique("subject"))["subject"]
        if len(people) > FEW_VALUES and (people == 1).sum() > 0.9 * len(people):
            problems.append(
                Problem(
                    f"{factor} has a value for each person, as a name or an id would.",
                    "Group by an attribute that people share.",
                )
            )
    problems.raise_any()
