"""Pairs as rows that each belong to one person, which is what every count is made from.

A mated pair is one row. A non-mated pair is two, one for each of its people. Pairs that were too
many to list are one row for each person and each kind of partner, with their number in ``trials``.
"""

import polars as pl

from faceaudit.core.groups import ACROSS

MATCHED = "matched_"
"""Before a factor's name: the group of a pair's second side, or of a search's best candidate."""
OWN = "own_"
"""The same for the row's own side, where the factor's column holds the pair's group."""
EITHER = "(either)"
"""In place of a reference's group, for a factor that only probes have, such as their light."""

PAIR: dict[str, pl.DataType] = {
    "subject_b": pl.Categorical(),
    "fold": pl.Categorical(),
    "role": pl.Categorical(),  # only in the row of an image, from which unlisted pairs are counted
}
"""The columns that only pairs have."""


def sides(table: pl.DataFrame) -> pl.DataFrame:
    factors = [name.removeprefix(MATCHED) for name in table.columns if name.startswith(MATCHED)]
    rows = table.lazy().rename({factor: OWN + factor for factor in factors})
    has_images = "role" in table.columns and table["role"].count() > 0
    listed = rows.filter(pl.col("role").is_null()) if has_images else rows
    # With images to count from, a listed non-mated pair adds its score and no trial.
    listed = listed.with_columns(trials=(pl.col("mated") | (not has_images)).cast(pl.Int64))
    swapped = {"subject": "subject_b", "subject_b": "subject"}
    swapped |= {OWN + f: MATCHED + f for f in factors} | {MATCHED + f: OWN + f for f in factors}
    second = listed.filter(~pl.col("mated"), pl.col("subject_b").is_not_null()).rename(swapped)
    parts = [listed, second]
    if has_images:
        parts.append(_all_against_all(rows.filter(pl.col("role").is_not_null()), factors))
    kept = ["subject", "mated", "acquired", "score", "trials", "gallery_size"]
    return (
        pl.concat(parts, how="diagonal")
        .select(*kept, *(pl.col(OWN + f, MATCHED + f) for f in factors), *map(_shared, factors))
        .collect()
    )


def _shared(factor: str) -> pl.Expr:
    own, other = pl.col(OWN + factor), pl.col(MATCHED + factor)
    return (
        pl.when(own == EITHER)
        .then(other)
        .when((own == other) | (other == EITHER))
        .then(own)
        .when(own != other)
        .then(pl.lit(ACROSS, pl.Categorical))
        .alias(factor)
    )


def _all_against_all(images: pl.LazyFrame, factors: list[str]) -> pl.LazyFrame:
    """Each person's images, times those of everyone else whom they meet."""
    kind = [*(OWN + factor for factor in factors), "acquired", "role"]
    own = images.group_by("subject", *kind).agg(images=pl.len().cast(pl.Int64))
    names = {OWN + f: MATCHED + f for f in factors} | {"acquired": "_acquired", "role": "_role"}
    theirs = own.rename(names | {"images": "_own"})
    everyone = theirs.group_by(*names.values()).agg(_all=pl.sum("_own"))
    others = pl.col("_all") - pl.col("_own").fill_null(0)
    return (
        own.join(everyone, how="cross")
        .filter((pl.col("role") != pl.col("_role")) | (pl.col("role") == "any"))
        .join(theirs, on=["subject", *names.values()], how="left", nulls_equal=True)
        .with_columns(
            trials=pl.col("images") * others,
            acquired=pl.col("acquired") & pl.col("_acquired"),
            mated=False,
        )
        .filter(pl.col("trials") > 0)
    )
