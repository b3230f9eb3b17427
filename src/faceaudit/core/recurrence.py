"""Verdicts on attempts whose people are not known, and so may recur.

Totals, and pairs without ids, do not say how often one person was tested. Their plain ranges take
every attempt as another person's, and are the narrowest that could be true. A verdict is given at
the other extreme: as if each person's attempts all went the same way, and each made as many as the
evidence allows. Where nothing limits that number, no verdict is given.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from faceaudit.core.comparisons import Pair, compared, families_of, judged
from faceaudit.core.counting import Cell
from faceaudit.core.record import Analysis
from faceaudit.core.requirements import Limit

AT_WORST = {
    "worst_low": pl.Float64(),
    "worst_high": pl.Float64(),
    "worst_verdict": pl.String(),
    "survives": pl.Boolean(),
    "independent_verdict": pl.String(),
    "stands_up_to": pl.Int64(),
}
"""The last columns of the comparisons and the requirements."""

OPEN = ("inconclusive", "not_shown")
_MOST_ATTEMPTS = 2**40


def most_attempts(cell: Cell, analysis: Analysis) -> float:
    """The most attempts by one person that the evidence allows: the largest design effect."""
    return max(filter(None, (cell.attempts_each, analysis.attempts_each)), default=math.inf)


def at_worst(cell: Cell, analysis: Analysis, attempts: float | None = None) -> Cell:
    """The cell as if each person had made so many ``attempts``, which all went one way."""
    if cell.status or not cell.metric.unit.may_recur:
        return cell
    effect = attempts or most_attempts(cell, analysis)
    if math.isfinite(effect):
        effect = min(effect, int(cell.trials.sum()))
    return cell.scaled(effect)


def beside(plain: pl.DataFrame, worst: pl.DataFrame, stands: Sequence[int | None]) -> pl.DataFrame:
    """The plain table with the verdicts of the worst. The same cells gave the same rows in both."""
    ends = [worst["low"], worst["high"]]
    if "ratio_high" in worst.columns:  # A rate that nothing bounds runs from 0 to 1.
        unbounded = (worst["ratio_low"] == 0) & worst["ratio_high"].is_infinite()
        unbounded &= (ends[1] - ends[0] >= 1) & (worst["p"] == 1)
        ends = [end.set(unbounded.fill_null(False), None) for end in ends]
    padded = [*stands, *[None] * (plain.height - len(stands))]
    return plain.with_columns(
        *worst.select(pl.col("verdict", "^p_adjusted$")),
        *(end.alias(f"worst_{end.name}") for end in ends),
        worst_verdict=worst["verdict"],
        survives=plain["verdict"] == worst["verdict"],
        independent_verdict=plain["verdict"],
        stands_up_to=pl.Series(padded, dtype=pl.Int64),
    )


def comparisons_stand(pairs: Sequence[Pair], analysis: Analysis) -> list[int | None]:
    """For each primary comparison, the most attempts a person at which its finding still holds."""

    def stand(family: list[Pair]) -> list[int | None]:
        primary = [pair for pair in family if pair.primary]

        def verdicts(rows: list[int], attempts: int) -> list[str]:
            worst = partial(at_worst, analysis=analysis, attempts=attempts)
            some = [compared(worst(primary[n].a), worst(primary[n].b), analysis) for n in rows]
            return [row["verdict"] for row in judged(some, size=len(family))]

        return _last_standing(len(primary), verdicts) if primary else []

    return [last for family in families_of(pairs).values() for last in stand(family)]


def requirements_stand(limits: Sequence[Limit], analysis: Analysis) -> list[int | None]:
    """The same for each row of the requirements."""

    def verdicts(rows: list[int], attempts: int) -> list[str]:
        worst = partial(at_worst, analysis=analysis, attempts=attempts)
        return [limits[row].changed(worst).judgement.verdict for row in rows]

    return _last_standing(len(limits), verdicts)


def _last_standing(rows: int, verdicts: Callable[[list[int], int], list[str]]) -> list[int | None]:
    """For each row, the most attempts at which its verdict is as at one. None if that is open.

    A finding that has fallen stays down, so the rows are bisected together.
    """
    plain = verdicts(list(range(rows)), 1)
    last: list[int | None] = [None] * rows

    def search(low: int, high: int, standing: list[int], falling: set[int]) -> None:
        """All of ``standing`` hold at ``low``. Of those, ``falling`` no longer do at ``high``."""
        if high - low == 1:
            for row in falling:
                last[row] = low
        elif falling:
            middle = max(math.isqrt(low * high), low + 1)
            found = zip(standing, verdicts(standing, middle), strict=True)
            left = [row for row, verdict in found if verdict == plain[row]]
            search(low, middle, standing, falling - set(left))
            search(middle, high, left, falling & set(left))

    decided = [row for row in range(rows) if plain[row] not in OPEN]
    search(1, _MOST_ATTEMPTS, decided, set(decided))
    return last
