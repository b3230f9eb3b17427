"""What the inclusion audit reports beside its rates: mean scores, and the trend with training."""

import numpy as np
import polars as pl

from faceaudit.core.grouping import Grouping
from faceaudit.core.groups import ALL, group_of, groups_of
from faceaudit.core.record import IN_TRAINING
from faceaudit.core.sources.faces import EMBEDDED
from faceaudit.errors import refuse
from faceaudit.notes import Note, for_board
from faceaudit.stats import mean_of_people
from faceaudit.studies.inclusion.record import DOSE, Distance, Trend, trend_among
from faceaudit.studies.inclusion.trials import InclusionProtocol, Ranked

_PAIRS = 100_000
"""About how many pairs of different people are drawn from one set of images."""


def strangers(
    protocol: InclusionProtocol, images: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    """The ``score`` of each ``subject``'s images with random ones of other people among them."""
    draws = min(50, _PAIRS // max(images.height, 1) + 1)
    own = images.select("subject", "image")[np.tile(np.arange(images.height), draws)]
    other = images.select("subject", "image")[rng.integers(max(images.height, 1), size=own.height)]
    scored = own.with_columns(score=protocol.scores(own["image"], other["image"]))
    return scored.filter(own["subject"] != other["subject"])


def distances(
    protocol: InclusionProtocol, grouping: Grouping, min_group: int, rng: np.random.Generator
) -> list[Distance]:
    """Each group's mean score within people and between its people. Each person counts once."""
    per_image = protocol.pairs.group_by("image").agg(pl.mean("score"))
    images = protocol.images.frame.select("subject", "_vector", *grouping.factors).with_row_index(
        "image"
    )
    images = images.filter(EMBEDDED).join(per_image, on="image", maintain_order="left")
    found = []
    for term in [ALL, *grouping.primary, *grouping.exploratory]:
        for group in groups_of(images, term, grouping.groups):
            members = images.filter(group_of(term) == group)
            for kind, scores in (
                ("within", members),
                ("between", strangers(protocol, members, rng)),
            ):
                means = scores.drop_nulls("score").group_by("subject").agg(pl.mean("score"))
                if means.height >= max(2, min_group):
                    mean, low, high = mean_of_people(means.sort("subject")["score"].to_numpy())
                    if kind == "between":
                        # Each person is on the far side of pairs too, which doubles the error.
                        low, high = 2 * low - mean, 2 * high - mean
                    found.append(
                        Distance(
                            factor=term,
                            group=group,
                            kind=kind,
                            people=means.height,
                            mean=mean,
                            low=low,
                            high=high,
                        )
                    )
    return found


def with_dose(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[Note]]:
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
    note = for_board(
        "dose_contradicts",
        "For {n:,} of the people, {factor} contradicts in_training, which was followed.",
        n=at_odds,
        factor=DOSE,
    )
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
