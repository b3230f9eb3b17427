"""From the attributes that users give to the groups that an audit compares."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from faceaudit.audits.labels import FEW_VALUES, folded, labels_of
from faceaudit.audits.options import Options
from faceaudit.errors import Problem, Problems, choose_from
from faceaudit.results.groups import ALL, NOT_GIVEN, factors_of, group_of
from faceaudit.results.transactions import CROWD, MATCHED, SCHEMA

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
    fillers: Sequence[pl.DataFrame] = (),
    exploratory: Sequence[str] = (),
) -> Grouping:
    """Work out the groups of the rows under test. The ``fillers`` are grouped alike."""
    _check_names(attributes, options, exploratory)
    has_types = "image_type" in attributes and tested["image_type"].drop_nulls().n_unique() > 1
    named = [set(term.split(":")) for term in options.by]
    extra = dict.fromkeys([*exploratory, *(["image_type"] if has_types else [])])
    exploratory = [term for term in extra if set(term.split(":")) not in named]
    labels, notes = {}, []
    for factor in factors_of([*options.by, *exploratory]):
        labels[factor], made = labels_of(factor, tested, fillers, options)
        notes += made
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


def _check_names(attributes: list[str], options: Options, exploratory: Sequence[str]) -> None:
    problems = Problems()
    for factor in dict.fromkeys(
        factors_of([*options.by, *exploratory, *options.groups, *options.bands])
    ):
        if factor in (*SCHEMA, *CROWD, ALL, "system") or factor.startswith(MATCHED):
            problems.append(
                Problem(
                    f"{factor!r} cannot be a factor: the result uses that name itself.",
                    "If it is a column of your own, rename it.",
                )
            )
        elif factor not in attributes:
            fix = choose_from(factor, attributes) if attributes else ""
            if options.subjects is None:
                flag = options.flags is None or "subjects" in options.flags
                given = "with --subjects" if flag else "as subjects in the study file"
                fix += f" People's attributes go in a table, given {given}."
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
