"""The table of attempts that every audit builds, and what can be read straight off it."""

import numpy as np
import polars as pl

from faceaudit.errors import refuse
from faceaudit.results.record import MAIN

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
"""Only in a live audit, where a row that is not mated is a count of crowd or a false alert.

A false alert is one of its own while its score passes the threshold and ``merged_at`` does not:
from there on, weaker alerts join it to a stronger one.
"""

MATCHED = "matched_"
"""Before a factor's name: the group of a non-mated search's best candidate, never its id."""

MATED = pl.col("mated")
ACQUIRED = pl.col("acquired")


def as_transactions(frame: pl.DataFrame, factors: list[str]) -> pl.DataFrame:
    """``frame`` in the table's layout. Attributes that the audit does not use are not kept."""
    absent = {name: pl.lit(None) for name in SCHEMA} | {"condition": pl.lit(MAIN)}
    fixed = [
        (pl.col(name) if name in frame.columns else absent[name]).cast(kind).alias(name)
        for name, kind in SCHEMA.items()
    ]
    matched = [MATCHED + factor for factor in factors if MATCHED + factor in frame.columns]
    crowd = [pl.col(name).cast(kind) for name, kind in CROWD.items() if name in frame.columns]
    return frame.select(
        *fixed, *crowd, *(pl.col(name).cast(pl.Categorical) for name in [*factors, *matched])
    )


def passes(threshold: float, lower_is_closer: bool, column: str = "score") -> pl.Expr:
    """Whether an attempt's score is accepted. A score at the threshold is."""
    score = pl.col(column)
    return (score <= threshold if lower_is_closer else score >= threshold).fill_null(False)


def alerts_at(threshold: float, lower_is_closer: bool) -> pl.Expr:
    """Whether a live audit's row counts: its score passes, and it has not merged into another."""
    return passes(threshold, lower_is_closer) & ~passes(threshold, lower_is_closer, "merged_at")


def reach(transactions: pl.DataFrame) -> int | None:
    """The deepest rank at which every mated attempt's outcome is known; None if unbounded.

    A mate that is not on its list has an unknown rank beyond it. Where that list's length was
    not given, it is at least the deepest rank seen.
    """
    length, rank = pl.col("list_length"), pl.col("rank")
    unlisted = ACQUIRED & rank.is_null()
    shown = length.fill_null(rank.max()).fill_null(1)
    limits = transactions.lazy().filter(MATED)
    deepest: int | None = (
        limits.select(
            pl.min_horizontal(
                pl.col("gallery_size").max(), length.max(), shown.filter(unlisted).min()
            )
        )
        .collect()
        .item()
    )
    return None if deepest is None else max(deepest, 1)


def threshold_for(transactions: pl.DataFrame, target_fpir: float, lower_is_closer: bool) -> float:
    """The most lenient observed non-mated score whose ``fpir`` does not exceed the target."""
    best = transactions.filter(~MATED)["score"]
    scores, counts = np.unique(best.drop_nulls().to_numpy(), return_counts=True)
    if not scores.size:
        raise refuse(
            "--target-fpir needs non-mated searches with a score, and there are none.",
            "Add non-mated searches, or give --threshold.",
        )
    if not lower_is_closer:
        scores, counts = scores[::-1], counts[::-1]
    allowed = scores[np.cumsum(counts) / len(best) <= target_fpir]
    if not allowed.size:
        raise refuse(
            f"No observed score gives an fpir of {target_fpir:g} or less: the lowest that "
            f"{len(best):,} non-mated searches can show here is {counts[0]} in {len(best):,}.",
            "Raise --target-fpir, add searches, or give --threshold.",
        )
    return float(allowed[-1])
