"""The table of attempts that every audit builds, together with what its rows mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from faceaudit.core.record import MAIN, SEARCHES, Analysis
from faceaudit.errors import refuse
from faceaudit.studies.pairs.sides import MATCHED as MATCHED
from faceaudit.studies.pairs.sides import PAIR, sides

# Text is held as categories, since millions of trials repeat a few thousand ids.
SCHEMA: dict[str, pl.DataType] = {
    "condition": pl.Categorical(),
    "subject": pl.Categorical(),
    "probe": pl.Categorical(),
    "mated": pl.Boolean(),
    "acquired": pl.Boolean(),
    "reason": pl.Categorical(),  # why it was not acquired
    "rank": pl.Int64(),  # the mate's; null when it is not on the list
    "score": pl.Float64(),  # the mate's, or the best candidate's when not mated
    "passing": pl.List(pl.Int64()),  # non-mates at or past each of the analysis's thresholds
    "list_length": pl.Int64(),  # null when the list was not cut
    "gallery_size": pl.Int64(),
}
"""The fixed columns. One column for each factor follows them, then the ``MATCHED`` ones."""

CROWD: dict[str, pl.DataType] = {"crowd_passes": pl.Int64(), "merged_at": pl.Float64()}
"""Only among passes, where a row that is not mated is a count of crowd or a false alert.

A false alert is one of its own while its score passes the threshold and ``merged_at`` does not:
from there on, weaker alerts join it to a stronger one.
"""

OUTCOME = "alert_outcome"
"""Only in a deployment without volunteers: ``mated``, ``false`` or ``unknown`` for each alert.

No row is ``mated`` there, since nobody was known to be passing.
"""

MATE_ENROLLED = "mate_enrolled"
"""Only where faceaudit did the enrolling: whether the person had a usable reference."""

MATED = pl.col("mated")
ACQUIRED = pl.col("acquired")


@dataclass(frozen=True, eq=False)
class Transactions:
    """One condition's attempts, and what they mean, so that no later step has to guess it."""

    table: pl.DataFrame
    kind: str = SEARCHES
    """What a row is. It decides which metrics there are."""
    lower_is_closer: bool = False
    thresholds: Sequence[float] = ()
    """In the scores' own unit, the operating one first."""
    ranked: bool = True
    """If so, a mate with no rank was not on its list. If not, a missing rank says nothing."""
    personal: Sequence[str] = ()
    """The factors that belong to a person. The others belong to an image or an occasion."""

    @classmethod
    def saved(cls, table: pl.DataFrame, analysis: Analysis) -> Self:
        """A result's table for one condition, with the analysis as it applies ``under`` that."""
        return cls(
            table,
            analysis.kind,
            analysis.lower_is_closer,
            analysis.thresholds,
            analysis.rank is not None,
            analysis.personal or (),
        )

    def with_table(self, table: pl.DataFrame) -> Self:
        """Other rows that mean the same."""
        return replace(self, table=table)

    @cached_property
    def counted(self) -> "Transactions":
        """The same attempts in rows that each belong to one person, as pairs do not."""
        return self.with_table(sides(self.table)) if "subject_b" in self.table.columns else self

    @property
    def sign(self) -> float:
        """What a score is multiplied by, so that higher is closer."""
        return -1.0 if self.lower_is_closer else 1.0

    @cached_property
    def scored_from(self) -> float | None:
        """Where only the best non-mated pairs are listed, the most lenient score among them."""
        if "role" not in self.table.columns or not self.table["role"].count():
            return None
        least = self.table.select((self.sign * pl.col("score")).filter(~MATED).min()).item()
        return self.sign * (np.inf if least is None else float(least))

    @cached_property
    def max_known_rank(self) -> int | None:
        """The deepest rank at which every mated attempt's outcome is known; None if unbounded.

        A mate that is not on its list has an unknown rank beyond it. Where that list's length was
        not given, it is at least the deepest rank seen.
        """
        if not self.ranked:
            return 0
        length, rank = pl.col("list_length"), pl.col("rank")
        unlisted = length.fill_null(rank.max()).fill_null(1).filter(ACQUIRED & rank.is_null())
        limit = pl.min_horizontal(pl.col("gallery_size").max(), length.max(), unlisted.min())
        deepest: int | None = self.table.lazy().filter(MATED).select(limit).collect().item()
        return None if deepest is None else max(deepest, 1)

    def within_rank(self, rank: int | None) -> pl.Expr:
        """Whether a row's mate is at ``rank`` or better. With no rank asked for, any is."""
        if rank is None:
            return pl.lit(True)
        if not self.ranked:
            raise ValueError("These attempts have no ranks.")
        return (pl.col("rank") <= rank).fill_null(False)

    def accepts(self, threshold: float | None) -> pl.Expr:
        """Whether a row counts at ``threshold``: it passes, and has not merged into another."""
        if threshold is None:
            return pl.lit(True)
        passing = passes(threshold, self.lower_is_closer)
        if "merged_at" in self.table.columns:
            return passing & ~passes(threshold, self.lower_is_closer, "merged_at")
        return passing

    def threshold_for(self, target_fpir: float) -> float:
        """The most lenient observed non-mated score whose ``fpir`` does not exceed the target."""
        best = self.table.filter(~MATED)["score"]
        scores, counts = np.unique(best.drop_nulls().to_numpy(), return_counts=True)
        if not scores.size:
            raise refuse(
                "--target-fpir needs non-mated searches with a score, and there are none.",
                "Add non-mated searches, or give --threshold.",
            )
        if not self.lower_is_closer:
            scores, counts = scores[::-1], counts[::-1]
        allowed = scores[np.cumsum(counts) / len(best) <= target_fpir]
        if not allowed.size:
            raise refuse(
                f"No observed score gives an fpir of {target_fpir:g} or less: the lowest that "
                f"{len(best):,} non-mated searches can show here is {counts[0]} in {len(best):,}.",
                "Raise --target-fpir, add searches, or give --threshold.",
            )
        return float(allowed[-1])


def in_layout(frame: pl.DataFrame, factors: list[str]) -> pl.DataFrame:
    """``frame`` in the table's layout. Attributes that the audit does not use are not kept."""
    absent = {name: pl.lit(None) for name in SCHEMA} | {"condition": pl.lit(MAIN)}
    fixed = [
        (pl.col(name) if name in frame.columns else absent[name]).cast(kind).alias(name)
        for name, kind in SCHEMA.items()
    ]
    matched = [MATCHED + factor for factor in factors if MATCHED + factor in frame.columns]
    optional = CROWD | PAIR | {MATE_ENROLLED: pl.Boolean(), OUTCOME: pl.Categorical()}
    others = [pl.col(name).cast(kind) for name, kind in optional.items() if name in frame.columns]
    return frame.select(
        *fixed, *others, *(pl.col(name).cast(pl.Categorical) for name in [*factors, *matched])
    )


def passes(threshold: float, lower_is_closer: bool, column: str = "score") -> pl.Expr:
    """Whether an attempt's score is accepted. A score at the threshold is."""
    score = pl.col(column)
    return (score <= threshold if lower_is_closer else score >= threshold).fill_null(False)


def personal_factors(rows: pl.DataFrame, factors: list[str], occasion: list[str]) -> list[str]:
    """The factors that no person has two values of, but for those known to be of the ``occasion``.

    A source decides this once. From then on it travels with the transactions.
    """
    people = rows.n_unique("subject")
    candidates = [name for name in factors if name not in ("image_type", "session", *occasion)]
    return [name for name in candidates if rows.n_unique(["subject", name]) == people]


def crossed(
    transactions: Transactions, factors: list[str], *, galleries: bool
) -> list[tuple[str, str]]:
    """Each factor of the person, against all that its gaps may change with (objectives d to f)."""
    across = [factor for factor in factors if factor not in transactions.personal]
    if len(transactions.thresholds) > 1:
        across.append("threshold")
    if galleries:
        across.append("condition")
    return [(factor, other) for factor in transactions.personal for other in across]
