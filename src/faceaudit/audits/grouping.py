"""From the attributes that users give to the groups that an audit compares."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from faceaudit.audits.options import Bands, Options
from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.results.groups import ALL, NOT_GIVEN, factors_of, group_of
from faceaudit.results.transactions import MATCHED, SCHEMA

FEW_VALUES = 10
"""A numeric attribute with more values than this is banded. A skin-tone scale has no more."""

MAX_GROUPS = 60
"""In one term. Its comparisons grow with the square of this."""


@dataclass(frozen=True)
class Grouping:
    primary: list[str]
    exploratory: list[str]
    labels: dict[str, dict[str, str]]
    """For each factor: the group of each value, with the groups in reading order."""
    notes: list[str]

    @property
    def factors(self) -> list[str]:
        return list(self.labels)

    @property
    def groups(self) -> dict[str, list[str]]:
        return {factor: list(dict.fromkeys(of.values())) for factor, of in self.labels.items()}

    def apply(self, frame: pl.DataFrame) -> pl.DataFrame:
        """``frame`` with each factor's values replaced by their groups."""
        return frame.with_columns(
            pl.col(factor).replace_strict(labels, default=None, return_dtype=pl.String)
            for factor, labels in self.labels.items()
            if factor in frame.columns
        )


def fit_grouping(
    tested: pl.DataFrame,
    attributes: list[str],
    options: Options,
    others: Sequence[pl.DataFrame] = (),
    exploratory: Sequence[str] = (),
) -> Grouping:
    """Work out the groups of the rows under test. ``others`` are rows to be grouped alike."""
    _check_names(attributes, options)
    has_types = "image_type" in attributes and tested["image_type"].drop_nulls().n_unique() > 1
    named = [set(term.split(":")) for term in options.by]
    extra = dict.fromkeys([*exploratory, *(["image_type"] if has_types else [])])
    exploratory = [term for term in extra if set(term.split(":")) not in named]
    labels, notes = {}, []
    for factor in factors_of([*options.by, *exploratory]):
        columns = [frame[factor] for frame in [tested, *others] if factor in frame.columns]
        values = sorted(pl.concat(columns).drop_nulls().unique(), key=_natural)
        mapped = _mapped(values, options.groups.get(factor, {}))
        rest = [value for value in values if value not in mapped]
        if factor in options.groups and (left := len(set(rest) & set(tested[factor]))):
            notes.append(f"{left} value(s) of {factor} are in no listed group, and stand alone.")
        banded = _banded(rest, tested, factor, options.bands.get(factor))
        if banded and factor not in options.bands:
            first, *_, last = banded
            notes.append(f"The values of {factor}, {first} to {last}, were put into three bands.")
        labels[factor] = mapped | banded | {value: value for value in rest if value not in banded}
        if lacking := tested.filter(pl.col(factor).is_null())["subject"].n_unique():
            notes.append(
                f"{factor} is missing for attempts of {lacking:,} of the people. They count "
                f"overall and under “{NOT_GIVEN}”, and enter no comparison by {factor}."
            )
    if not options.by and attributes:
        notes.append(f"No factors were named with --by. The data has: {', '.join(attributes)}.")
    grouping = Grouping(options.by, exploratory, labels, notes)
    _check_sizes(grouping.apply(tested), grouping)
    return grouping


def _check_names(attributes: list[str], options: Options) -> None:
    problems = Problems()
    for factor in dict.fromkeys([*factors_of(options.by), *options.groups, *options.bands]):
        if factor in (*SCHEMA, ALL, "system") or factor.startswith(MATCHED):
            problems.append(
                Problem(
                    f"{factor!r} cannot be a factor: the result uses that name itself.",
                    "If it is a column of your own, rename it.",
                )
            )
        elif factor not in attributes:
            fix = choose_from(factor, attributes) if attributes else ""
            if options.subjects is None:
                fix += " People's attributes go in a table, given with --subjects."
            problems.append(
                Problem(
                    f"There is no column {factor!r} to group by.", fix.strip(), options.subjects
                )
            )
    for factor, groups in options.groups.items():
        codes = [code for listed in groups.values() for code in set(map(_folded, listed))]
        problems.extend(
            Problem(f"{code!r} is in two groups of {factor}.", "Keep it in one.", options.study)
            for code in sorted({code for code in codes if codes.count(code) > 1})
        )
    problems.raise_any()


def _check_sizes(grouped: pl.DataFrame, grouping: Grouping) -> None:
    problems = Problems()
    for term in [*grouping.primary, *grouping.exploratory]:
        if (count := grouped.select(group_of(term).n_unique()).item()) > MAX_GROUPS:
            problems.append(
                Problem(
                    f"{term} has {count:,} groups, and the limit is {MAX_GROUPS}.",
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


def _mapped(values: list[str], groups: dict[str, list[str]]) -> dict[str, str]:
    """The values that a listed group claims, by one of its codes or by its own name."""
    claims = {_folded(group): group for group in groups}
    claims |= {_folded(code): group for group, codes in groups.items() for code in codes}
    return {
        value: group for group in groups for value in values if claims.get(_folded(value)) == group
    }


def _banded(
    values: list[str], tested: pl.DataFrame, factor: str, bands: Bands | None
) -> dict[str, str]:
    """The band of each value that is a number; nothing for a factor that is not banded."""
    if bands == "none":
        return {}
    commas = [value for value in values if re.fullmatch(r"[\d.,]+,\d{3}", value)]
    parsed = pl.Series(values, dtype=pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
    numbers = {
        value: number
        for value, number in zip(values, parsed, strict=True)
        if number is not None and np.isfinite(number)
    }
    # Each person counts once, however many attempts they made.
    people = tested.select("subject", factor).unique()[factor]
    sample = np.array([numbers[value] for value in people if value in numbers])
    if bands is None and len(np.unique(sample)) <= FEW_VALUES:
        return {}
    if commas:
        raise refuse(
            f"The {factor} {commas[0]!r} could have a decimal or a thousands mark.",
            "Write the column with decimal points and no thousands marks.",
        )
    if not sample.size:
        raise refuse(f"{factor} holds no numbers to band.", "Take it out of [bands].")
    cuts = sorted(set(bands)) if isinstance(bands, list) else equal_cuts(sample, bands or 3)
    names = _band_names(cuts, all(number.is_integer() for number in [*numbers.values(), *cuts]))
    ordered = sorted(numbers, key=numbers.__getitem__)
    return {value: names[np.searchsorted(cuts, numbers[value], side="right")] for value in ordered}


def equal_cuts(sample: np.ndarray, parts: int) -> list[float]:
    """The values that start bands of as nearly equal size as ties allow."""
    values, counts = np.unique(sample, return_counts=True)
    below = np.cumsum(counts)[:-1] / len(sample)
    parts = min(parts, len(values))
    nearest = {int(np.abs(below - part / parts).argmin()) for part in range(1, parts)}
    return [float(values[index + 1]) for index in sorted(nearest)]


def _band_names(cuts: list[float], whole: bool) -> list[str]:
    if not cuts:
        return ["any"]

    def between(low: float, high: float) -> str:
        if not whole:
            return f"{low:.10g} to under {high:.10g}"
        return f"{low:.10g} to {high - 1:.10g}" if high - 1 > low else f"{low:.10g}"

    middle = [between(low, high) for low, high in pairwise(cuts)]
    return [f"under {cuts[0]:.10g}", *middle, f"{cuts[-1]:.10g} and over"]


def _folded(label: str) -> str:
    return " ".join(label.casefold().split())


def _natural(label: str) -> tuple[list[str], str]:
    """A key that sorts ``type 2`` before ``type 10``."""
    return [
        part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", label.casefold())
    ], label
