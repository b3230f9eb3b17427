"""The inclusion gap against how many of a person's images the model was trained on."""

import polars as pl

from faceaudit.audits.needles import Ranked
from faceaudit.results.record import DOSE, IN_TRAINING, Trend
from faceaudit.stats import rank_correlation


def with_dose(rows: pl.DataFrame) -> pl.DataFrame:
    """Those who were not trained on form one group, beside the bands of those who were."""
    if DOSE not in rows.columns:
        return rows
    trained = pl.col(IN_TRAINING) == "yes"
    return rows.with_columns(pl.when(trained).then(DOSE).otherwise(pl.lit("none")).alias(DOSE))


def trend(rows: pl.DataFrame, ranked: Ranked, rank: int, min_group: int) -> Trend | None:
    """Among those trained on: does a person's rate rise with their number of training images?"""
    if DOSE not in rows.columns:
        return None
    hit = (pl.col("rank") <= rank).fill_null(False)
    people = (
        rows.select("subject", IN_TRAINING, dose=pl.col(DOSE).cast(pl.Float64, strict=False))
        .with_row_index("image")
        .filter(pl.col(IN_TRAINING) == "yes", pl.col("dose").is_finite())
        .join(ranked.trials.group_by("image").agg(hits=hit.sum(), trials=pl.len()), on="image")
        .group_by("subject")
        .agg(pl.first("dose"), rate=pl.sum("hits") / pl.sum("trials"))
        .sort("subject")
    )
    found = rank_correlation(people["dose"].to_numpy(), people["rate"].to_numpy())
    return (
        Trend(people=people.height, **vars(found)) if found and people.height >= min_group else None
    )
