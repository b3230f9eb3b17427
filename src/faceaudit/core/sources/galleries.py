"""Galleries drawn from the fillers by recipe (NPL, 5.4 and Table 19).

Every recipe takes its people from the front of one seeded order. So a smaller gallery lies inside a
larger one, and two galleries differ only where their recipes make them.
"""

import math
from collections.abc import Mapping
from datetime import date
from itertools import product

import numpy as np
import polars as pl

from faceaudit.core.grouping import Grouping, folded, labels_of
from faceaudit.core.groups import NOT_GIVEN, factors_of, group_of
from faceaudit.core.option_groups import Draw, GalleryOptions, Recipe, Span
from faceaudit.core.record import Condition
from faceaudit.core.sources.fillers import Fillers
from faceaudit.errors import InputError, Problems, choose_from, refuse
from faceaudit.inputs.manifest import COLUMNS, IS_FILLER, Manifest
from faceaudit.inputs.subjects import join_attributes, read_subjects, subject_ids
from faceaudit.inputs.tables import ROW, Table, read_table
from faceaudit.inputs.values import days_since_1970, split_stamps
from faceaudit.text import count, listing

FILLER = "_filler"
"""Each filler's place among all of them: the manifest's first, then those of ``--fillers``."""

_NESTED = 3
"""How many smaller galleries are added unasked."""


def filler_sets(
    cohort: Manifest | None, fillers: Fillers | None, options: GalleryOptions
) -> list[pl.DataFrame]:
    """The manifest's fillers, then those of ``--fillers``, with their attributes.

    Each has ``FILLER``, and ``_candidate``: the subject, or a made-up id.
    """
    nobody = pl.DataFrame(schema={"subject": pl.String})
    sets = [cohort.frame.filter(IS_FILLER) if cohort else nobody]
    if fillers:
        sets.append(_with_attributes(fillers.frame, options))
    elif options.filler_attributes:
        raise refuse("--filler-attributes describes the rows of --fillers.", "Add --fillers.")
    starts = np.cumsum([0, *(frame.height for frame in sets)]).tolist()
    candidate = pl.coalesce("subject", pl.format("filler-{}", pl.col(FILLER) + 1))
    return [
        frame.with_row_index(FILLER, start).with_columns(_candidate=candidate)
        for frame, start in zip(sets, starts, strict=False)
    ]


def _with_attributes(frame: pl.DataFrame, options: GalleryOptions) -> pl.DataFrame:
    """Fillers with the attributes of their own table, and of the subjects table by id."""
    path = options.filler_attributes or options.fillers
    assert path is not None
    if options.filler_attributes:
        table = read_table(path, optional=("subject", *options.by))
        if table.frame.height != frame.height:
            raise refuse(
                f"This table has {table.frame.height:,} rows, for {frame.height:,} fillers.",
                "Give one row for each filler, in the same order.",
                path,
            )
        subject = frame["subject"].fill_null(table.frame.select(subject_ids(table)).to_series())
        frame = frame.with_columns(*table.frame).with_columns(subject=subject)
    if not frame["subject"].count() and not Table(path, frame).other_columns(COLUMNS):
        return frame
    problems = Problems()
    rows = Table(path, frame if ROW in frame.columns else frame.with_row_index(ROW, 1))
    joined = join_attributes(rows, read_subjects(options.subjects, problems), COLUMNS, problems)
    problems.raise_any()
    return joined.frame


def pooled(fillers: list[pl.DataFrame]) -> pl.DataFrame:
    """The sets of ``filler_sets`` as one table."""
    return pl.concat(fillers, how="diagonal_relaxed")


def nested_recipes(pool: pl.DataFrame, given: dict[str, Recipe]) -> dict[str, Recipe]:
    """Galleries of the largest powers of ten that fit, unless the study names sizes of its own."""
    if any(recipe.only_smaller for recipe in given.values()):
        return {}
    most = pool["_candidate"].n_unique() // 2
    sizes = [10**power for power in range(1, 10) if 10**power <= most][-_NESTED:]
    return {f"fillers_{size}": Recipe(size=size) for size in sizes}


def condition_of(recipe: Draw) -> Condition:
    """The recipe in words."""
    parts = [f"{factor} {_describe(wanted)}" for factor, wanted in recipe.where.items()]
    if recipe.balance:
        parts.append(f"balanced over {listing(factors_of(recipe.balance))}")
    for term, shares in recipe.shares.items():
        total = sum(shares.values()) or 1
        parts.append(
            f"{term} "
            + ", ".join(f"{group} {share / total:.0%}" for group, share in shares.items())
        )
    if recipe.size:
        parts.append(count(recipe.size, "filler"))
    kind = "size" if recipe.only_smaller else "gallery"
    return Condition(description="; ".join(parts) or "as enrolled", kind=kind)


def _describe(wanted: list[str] | Span) -> str:
    """One condition of a recipe, in words."""
    if isinstance(wanted, list):
        return listing(wanted or ["nothing"], "or")
    ends = {"from": wanted.start, "before": wanted.before}
    return " and ".join(
        f"{word} {str(end).removesuffix('.0')}" for word, end in ends.items() if end is not None
    )


def draw_galleries(
    recipes: Mapping[str, Draw], pool: pl.DataFrame, grouping: Grouping, options: GalleryOptions
) -> dict[str, pl.Series]:
    """The ``FILLER`` numbers in each gallery."""
    if recipes and pool.is_empty():
        raise refuse(
            "Galleries are drawn from fillers, and there are none.", "Add --fillers.", options.study
        )
    # A lot for each candidate, by id, so that the order of the list does not matter.
    number = pool["_candidate"].rank("dense").to_numpy() - 1
    lots = np.random.default_rng(options.seed).permutation(int(number.max(initial=0)) + 1)
    pool = pool.with_columns(_lot=lots[number])
    drawn = {}
    for name, recipe in recipes.items():
        try:
            drawn[name] = _draw(recipe, pool, grouping, options)
        except InputError as error:
            (problem,) = error.problems
            raise refuse(f"Gallery {name!r}: {problem.what}", problem.fix, options.study) from None
    return drawn


def among(drawn: pl.Series) -> pl.Expr:
    """Whether a filler is in a gallery that ``draw_galleries`` gave."""
    return pl.col(FILLER).is_in(drawn.implode())


def _draw(
    recipe: Draw, pool: pl.DataFrame, grouping: Grouping, options: GalleryOptions
) -> pl.Series:
    """One recipe's fillers: in each stratum, those with the lowest ``_lot``."""
    terms = [*factors_of(recipe.balance), *recipe.shares]
    labels = {}
    for factor in factors_of([*recipe.where, *terms]):
        if factor not in pool.columns or not pool[factor].count():
            known = [name for name in pool.columns if name[0] != "_" and pool[name].count()]
            raise refuse(
                f"the fillers have no attribute {factor!r}.",
                "Give it in their manifest, --subjects or --filler-attributes. "
                f"{choose_from(factor, known)}",
            )
        labels[factor] = grouping.labels.get(factor) or labels_of(factor, pool, [], options)[0]
    for factor, wanted in recipe.where.items():
        pool = pool.filter(_meets(pool[factor], wanted, labels[factor]))
    if pool.is_empty():
        raise refuse("no filler meets its conditions.", "Widen its where table.")

    grouped = Grouping([], [], labels, []).apply(pool.unique("_lot", keep="first"))
    people = grouped.select(
        "_lot", *(group_of(term).alias(f"_{at}") for at, term in enumerate(terms))
    )
    strata: dict[tuple[str, ...], pl.DataFrame] = {(): people}
    if terms:
        strata = people.partition_by(people.columns[1:], as_dict=True)
    shares = _shares(recipe, terms, people)
    held = {cell: strata[cell].height if cell in strata else 0 for cell in shares}
    most = min(math.floor(held[cell] / share + 1e-9) for cell, share in shares.items())
    if most < (recipe.size or 1):
        scarce = min(shares, key=lambda cell: held[cell] / shares[cell])
        among = f" in {':'.join(scarce)}" if terms else ""
        raise refuse(
            f"there are only {count(held[scarce], 'filler')}{among}, which allows a size of "
            f"{most:,}.",
            "Lower its size, or change its shares.",
        )
    lots = [
        strata[cell]["_lot"].bottom_k(number)
        for cell, number in _apportion(shares, recipe.size or most).items()
    ]
    return pool.filter(pl.col("_lot").is_in(pl.concat(lots).implode()))[FILLER]


def _shares(recipe: Draw, terms: list[str], people: pl.DataFrame) -> dict[tuple[str, ...], float]:
    """Each stratum's share: the product of its groups' shares, equal where none are stated."""
    margins = []
    for at, term in enumerate(terms):
        present = {folded(group): group for group in sorted(people[f"_{at}"].unique())}
        present.pop(NOT_GIVEN, None)
        stated = recipe.shares.get(term) or dict.fromkeys(present, 1.0)
        if unknown := [
            group for group, share in stated.items() if share and folded(group) not in present
        ]:
            raise refuse(
                f"no filler has {term} {unknown[0]!r}.", choose_from(unknown[0], present.values())
            )
        if not (total := sum(stated.values())):
            raise refuse(f"no filler has a share of {term}.", "Give a group a share above 0.")
        margins.append(
            {present[folded(group)]: share / total for group, share in stated.items() if share}
        )
    return {
        cell: math.prod(margin[group] for margin, group in zip(margins, cell, strict=True))
        for cell in product(*margins)
    }


def _apportion(shares: dict[tuple[str, ...], float], size: int) -> dict[tuple[str, ...], int]:
    """Whole numbers that add up to ``size``, by the largest remainders."""
    numbers = {cell: math.floor(size * share + 1e-9) for cell, share in shares.items()}
    by_remainder = sorted(shares, key=lambda cell: numbers[cell] - size * shares[cell])
    for cell in by_remainder[: size - sum(numbers.values())]:
        numbers[cell] += 1
    return numbers


def _meets(values: pl.Series, wanted: list[str] | Span, labels: dict[str, str]) -> pl.Series:
    """Which values are among those ``wanted``, themselves or by their group, or in a span."""
    if isinstance(wanted, list):
        names = set(map(folded, wanted))
        kept = [value for value, group in labels.items() if names & {folded(value), folded(group)}]
        return values.is_in(kept)
    meets = values.is_not_null()
    if wanted.start is not None:
        meets &= _comparable(values, wanted.start) >= wanted.start
    if wanted.before is not None:
        meets &= _comparable(values, wanted.before) < wanted.before
    return meets


def _comparable(values: pl.Series, bound: float | date) -> pl.Series:
    """Text as dates or as numbers. Against a number, a date in any spelling is its year."""
    if isinstance(bound, date):
        problems = Problems()
        typed = split_stamps(values.str.to_lowercase())["day"]
        read = days_since_1970(typed, None, problems).cast(pl.Date)
        problems.raise_any()
        fix = "Write dates as 2016-01-31, or give the bound as a year."
    else:
        year = values.str.extract(r"\b((?:19|20)\d\d)\b")
        read = values.cast(pl.Float64, strict=False).fill_null(year.cast(pl.Float64))
        fix = "Write a number, or a date with a four-digit year."
    if len(unread := values.filter(values.is_not_null() & read.is_null())):
        raise refuse(
            f"a filler's {values.name} is {unread[0]!r}, which cannot be set against {bound}.", fix
        )
    return read
