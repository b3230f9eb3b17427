"""The inclusion gap against how many of a person's images the model was trained on."""

import polars as pl

from faceaudit.audits.inclusion.needles import Ranked
from faceaudit.errors import refuse
from faceaudit.results.record import DOSE, IN_TRAINING, Trend
from faceaudit.results.trend import trend_among


def with_dose(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Those who were not trained on form one group, beside the bands of those who were."""
    if DOSE not in rows.columns:
        return rows, []
    trained, number = pl.col(IN_TRAINING) == "yes", pl.col(DOSE).cast(pl.Float64, strict=False)
    wrong = rows.filter(trained, pl.col(DOSE).is_not_null(), ~(number >= 0).fill_null(False))
    if wrong.height:
        raise refuse(
            f"Subject {wrong['subject'][0]!r} has {DOSE} {wrong[DOSE][0]!r}.",
            "Write a count of images, or leave it empty.",
        )
    at_odds = rows.filter(trained != (number > 0))["subject"].n_unique()
    note = f"For {at_odds:,} of the people, {DOSE} contradicts in_training, which was followed."
    dosed = rows.with_columns(pl.when(trained).then(DOSE).otherwise(pl.lit("none")).alias(DOSE))
    return dosed, [note] if at_odds else []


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
    return trend_among(people, min_group)
