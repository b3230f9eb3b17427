"""Notes for results whose data look like a case in which the figures mislead."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
import polars as pl
from scipy.special import chdtrc

from faceaudit.core.adjusted import NO_ATTEMPTS, has_adjusted_rate
from faceaudit.core.comparisons import Pair, aligned, is_primary
from faceaudit.core.counting import Cell
from faceaudit.core.groups import factors_of
from faceaudit.core.record import ADJUSTED, DOSE, MAIN, Analysis
from faceaudit.core.transactions import Transactions
from faceaudit.stats.intervals import GammaInterval
from faceaudit.stats.mover import SignedSum
from faceaudit.text import count, listing

ENTANGLED = 0.2
"""Cramer's V from which two factors go together, if it is also significant at 1%."""


def cautions_of(
    conditions: Mapping[str, Transactions],
    cells: Sequence[Cell],
    pairs: Sequence[Pair],
    analysis: Analysis,
) -> list[str]:
    if analysis.methods == 1:
        return []
    main = conditions.get(MAIN)
    return [
        *(_entangled(main.table.drop_nulls("subject"), analysis) if main else ()),
        *(_not_adjusted(main.table, cells, analysis) if main and analysis.adjust_for else ()),
        *_fragile(pairs, analysis),
        *_heavy_tails(cells, analysis),
    ]


def _entangled(attempts: pl.DataFrame, analysis: Analysis) -> Iterator[str]:
    """Each factor under test, against every other factor that was named."""
    tested = factors_of(analysis.primary)
    # Training images go with being in training by definition.
    others = [name for name in analysis.groups if name not in (*tested, DOSE)]
    for first, second in combinations([*tested, *others], 2):
        allowed_for = second in analysis.adjust_for or first in analysis.adjust_for
        if first in tested and (example := _association(attempts, first, second, analysis)):
            advice = "" if allowed_for else f" To tell them apart, add --adjust-for {second}."
            yield (
                f"In these data {first} and {second} are entangled: they tend to go together, so a "
                f"gap by one may be due to the other. {example}{advice}"
            )


def _association(attempts: pl.DataFrame, first: str, second: str, analysis: Analysis) -> str | None:
    """The plainest sign that two factors go together, if they do. Each person weighs one."""
    cases = attempts.lazy().drop_nulls([first, second]).group_by("subject", first, second).len()
    weights = (
        cases.with_columns(weight=pl.col("len") / pl.sum("len").over("subject"))
        .filter(
            pl.n_unique("subject").over(factor) >= analysis.min_group for factor in (first, second)
        )
        .group_by(a=pl.col(first).cast(pl.String), b=pl.col(second).cast(pl.String))
        .agg(pl.sum("weight", "len"))
        .collect()
    )
    (groups, row), (levels, column) = (
        np.unique(weights[side].to_numpy(), return_inverse=True) for side in "ab"
    )
    if min(len(groups), len(levels)) < 2:
        return None
    seen, tried = np.zeros((2, len(groups), len(levels)))
    seen[row, column], tried[row, column] = weights["weight"], weights["len"]
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / seen.sum()
    chi_square, freedom = ((seen - expected) ** 2 / expected).sum(), np.prod(np.add(seen.shape, -1))
    strong = chi_square - freedom >= ENTANGLED**2 * seen.sum() * (min(seen.shape) - 1)
    if not strong or chdtrc(freedom, chi_square) >= 0.01:
        return None
    shares = tried / tried.sum(axis=1, keepdims=True)
    level = np.ptp(shares, axis=0).round(9).argmax()
    most, least = shares[:, level].argmax(), shares[:, level].argmin()
    return (
        f"The {second} was “{levels[level]}” in {shares[most, level]:.0%} of attempts for "
        f"“{groups[most]}”, and in {shares[least, level]:.0%} for “{groups[least]}”."
    )


def _not_adjusted(table: pl.DataFrame, cells: Sequence[Cell], analysis: Analysis) -> Iterator[str]:
    factors, attempts = analysis.adjust_for, table.drop_nulls("subject")
    entered = attempts.select(has_adjusted_rate(factors).sum()).item()
    if lacking := attempts.height - entered:
        yield (
            f"The adjusted rates leave out {count(lacking, 'attempt')} with no "
            f"{listing(factors, 'or')}. The raw rates include every attempt."
        )
    if failed := entered - attempts.drop_nulls(factors).height:
        yield (
            f"There is no {listing(factors, 'or')} for {count(failed, 'attempt')} with no usable "
            "face. In the adjusted rates, each group keeps its own share of these."
        )
    empty = {
        (cell.factor, cell.group): cell.withheld.removeprefix(NO_ATTEMPTS)
        for cell in reversed(cells)
        if cell.condition == ADJUSTED and cell.withheld and cell.withheld.startswith(NO_ATTEMPTS)
    }
    if empty:
        (_, group), stratum = min(empty.items())
        more = f" The same goes for {count(len(empty) - 1, 'other')}." if len(empty) > 1 else ""
        yield (
            f"The group “{group}” has no attempts with {stratum}, so it has no adjusted rate."
            f"{more} Adjust for fewer columns, or merge their values in a study file."
        )


def _fragile(pairs: Sequence[Pair], analysis: Analysis) -> Iterator[str]:
    """Paired gaps so small that a few people who were not tested could reverse them."""
    for a, b in pairs:
        if is_primary(a, b, analysis):
            estimates, paired = aligned([a, b])
            if paired and SignedSum(estimates, (+1, -1), paired).is_fragile():
                people = max(len(a.people), len(b.people))
                one, other = (re.sub(r":(?=\S)", ", ", cell.group) for cell in (a, b))
                yield (
                    f"The gap between “{one}” and “{other}” is small for a test of "
                    f"{count(people, 'person', 'people')}, and its range may be too narrow. A few "
                    "more people, unlike those tested, could reverse it."
                )
                return


def _heavy_tails(cells: Sequence[Cell], analysis: Analysis) -> Iterator[str]:
    for cell in cells:
        shown = cell.condition == MAIN and cell.measure.threshold == analysis.threshold
        if shown and cell.comparable and not cell.metric.is_share:
            limits = cell.estimate.limits
            if isinstance(limits, GammaInterval) and limits.has_heavy_tail:
                yield (
                    f"A few people account for much of {cell.metric.name}, the mean number of "
                    "wrong candidates. Its upper limits may be too low, so rely on fpir, the share "
                    "of searches that returned a wrong person."
                )
                return
