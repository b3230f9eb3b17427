"""Notes for results whose data look like a case in which the figures mislead."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc

from faceaudit.core.comparisons import Pair, aligned
from faceaudit.core.counting import Cell
from faceaudit.core.environment import NO_STRATUM, has_adjusted_rate
from faceaudit.core.groups import factors_of, parts_of
from faceaudit.core.record import MAIN, Analysis
from faceaudit.core.tables import Workings
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.stats.intervals import GammaInterval
from faceaudit.stats.mover import SignedSum

ENTANGLED = 0.2
"""Cramer's V from which two factors go together, if it is also significant at 1%."""


def cautions_of(work: Workings) -> list[Note]:
    """The notes that follow from the attempts, and so are made again whenever the tables are."""
    analysis, main = work.analysis, work.conditions.get(MAIN)
    notes = [
        *(_entangled(main.table.drop_nulls("subject"), analysis) if main else ()),
        *(_not_adjusted(main.table, work.cells, analysis) if main and analysis.adjust_for else ()),
        *_fragile(work.pairs),
        *_heavy_tails(work.cells, analysis),
    ]
    return [replace(note, source="tables") for note in notes]


def _entangled(attempts: pl.DataFrame, analysis: Analysis) -> Iterator[Note]:
    """Each factor under test, against every other factor that was named."""
    tested = factors_of(analysis.primary)
    others = [name for name in analysis.groups if name not in (*tested, *analysis.implied)]
    for first, second in combinations([*tested, *others], 2):
        allowed_for = second in analysis.adjust_for or first in analysis.adjust_for
        if first in tested and (example := _association(attempts, first, second, analysis)):
            yield for_board(
                "entangled",
                "In these data {factor} and {other} are entangled: they tend to go together, so a "
                "gap by one may be due to the other. The {other} was “{level}” in {most:.0%} of "
                "attempts for “{group}”, and in {least:.0%} for “{versus}”.",
                "" if allowed_for else "To tell them apart, add --adjust-for {other}.",
                factor=first,
                other=second,
                level=example.level,
                group=example.group,
                versus=example.versus,
                most=example.most,
                least=example.least,
            )


class _Example(NamedTuple):
    """A level of one factor, and the groups of another that had it ``most`` and ``least``."""

    level: str
    group: str
    versus: str
    most: float
    least: float


def _association(
    attempts: pl.DataFrame, first: str, second: str, analysis: Analysis
) -> _Example | None:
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
    return _Example(levels[level], groups[most], groups[least], *shares[[most, least], level])


def _not_adjusted(table: pl.DataFrame, cells: Sequence[Cell], analysis: Analysis) -> Iterator[Note]:
    """What the adjusted rates leave out."""
    factors, attempts = analysis.adjust_for, table.drop_nulls("subject")
    entered = attempts.select(has_adjusted_rate(factors).sum()).item()
    if lacking := attempts.height - entered:
        yield for_board(
            "not_adjusted",
            "The adjusted rates leave out {attempts:attempt/attempts} with no {factors:or}. The "
            "raw rates include every attempt.",
            attempts=lacking,
            factors=factors,
        )
    if failed := entered - attempts.drop_nulls(factors).height:
        yield for_board(
            "adjusted_without_values",
            "There is no {factors:or} for {attempts:attempt/attempts} with no usable face. In the "
            "adjusted rates, each group keeps its own share of these.",
            attempts=failed,
            factors=factors,
        )
    empty = {
        (cell.factor, cell.group): cell.status.detail
        for cell in reversed(cells)
        if cell.status and cell.status.reason == NO_STRATUM
    }
    if empty:
        (factor, group), stratum = min(empty.items())
        yield for_board(
            "empty_stratum",
            "The group “{group}” has no attempts with {stratum}, so it has no adjusted rate."
            + (" The same goes for {others:other/others}." if len(empty) > 1 else ""),
            "Adjust for fewer columns, or merge their values in a study file.",
            factor=factor,
            group=group,
            stratum=stratum,
            others=len(empty) - 1,
        )


def _fragile(pairs: Sequence[Pair]) -> Iterator[Note]:
    """Paired gaps so small that a few people who were not tested could reverse them."""
    for a, b, primary, _ in pairs:
        if primary:
            estimates, paired = aligned([a, b])
            if paired and SignedSum(estimates, (+1, -1), paired).is_fragile():
                yield for_board(
                    "fragile_gap",
                    "The gap between “{group}” and “{versus}” is small for a test of "
                    "{people:person/people}, and its range may be too narrow. A few more people, "
                    "unlike those tested, could reverse it.",
                    group=", ".join(parts_of(a.factor, a.group)),
                    versus=", ".join(parts_of(b.factor, b.group)),
                    people=max(len(a.people), len(b.people)),
                )
                return


def _heavy_tails(cells: Sequence[Cell], analysis: Analysis) -> Iterator[Note]:
    """A mean count that a few people account for."""
    for cell in cells:
        shown = cell.condition == MAIN and cell.measure.threshold == analysis.threshold
        if shown and cell.comparable and not cell.metric.is_share:
            limits = cell.estimate.limits
            if isinstance(limits, GammaInterval) and limits.has_heavy_tail:
                yield for_referee(
                    "heavy_tail",
                    "A few people account for much of {metric}, the mean number of wrong "
                    "candidates. Its upper limits may be too low, so rely on fpir, the share of "
                    "searches that returned a wrong person.",
                    metric=cell.metric.name,
                )
                return
