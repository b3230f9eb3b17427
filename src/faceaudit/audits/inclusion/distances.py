"""How close a person's images lie to each other, and to other people's."""

import numpy as np
import polars as pl

from faceaudit.audits.faces import EMBEDDED
from faceaudit.audits.inclusion.needles import Haystack
from faceaudit.results.groups import ALL, group_of, groups_of
from faceaudit.results.record import Analysis, Distance
from faceaudit.stats import mean_of_people

_PAIRS = 100_000
"""About how many pairs of different people are drawn from one set of images."""


def strangers(haystack: Haystack, images: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """The ``score`` of each ``subject``'s images with random ones of other people among them."""
    draws = min(50, _PAIRS // max(images.height, 1) + 1)
    own = images.select("subject", "image")[np.tile(np.arange(images.height), draws)]
    other = images.select("subject", "image")[rng.integers(max(images.height, 1), size=own.height)]
    scored = own.with_columns(score=haystack.scores(own["image"], other["image"]))
    return scored.filter(own["subject"] != other["subject"])


def distances(haystack: Haystack, analysis: Analysis, rng: np.random.Generator) -> list[Distance]:
    """Each group's mean score within people and between its people. Each person counts once."""
    per_image = haystack.trials.group_by("image").agg(pl.mean("score"))
    images = haystack.images.frame.select("subject", "_vector", *analysis.groups).with_row_index(
        "image"
    )
    images = images.filter(EMBEDDED).join(per_image, on="image", maintain_order="left")
    found = []
    for term in [ALL, *analysis.terms]:
        for group in groups_of(images, term, analysis):
            members = images.filter(group_of(term) == group)
            for kind, scores in (
                ("within", members),
                ("between", strangers(haystack, members, rng)),
            ):
                means = scores.drop_nulls("score").group_by("subject").agg(pl.mean("score"))
                if means.height >= max(2, analysis.min_group):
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
