"""A black box's searches, held against the gallery that the study told the lab to enrol."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from faceaudit.audits.equity.galleries import among
from faceaudit.errors import refuse
from faceaudit.inputs.transactions import Attempts
from faceaudit.results.transactions import MATED


def as_enrolled(
    attempts: Attempts, pool: pl.DataFrame, drawn: pl.Series, people: int, file: Path
) -> Attempts:
    """``attempts`` with the sizes of the gallery that they met, if its ids show it to be this one.

    The gallery is the ``drawn`` fillers of the ``pool``; mated searches met ``people`` as well.
    """
    inside = pool.filter(among(drawn))["_candidate"].unique()
    returned = attempts.frame["candidate"].drop_nulls().unique().sort()
    others = returned.filter(~returned.is_in(inside.implode()))
    strays = others.filter(others.is_in(pool["_candidate"].implode()))
    if len(strays):
        raise refuse(
            f"The filler {strays[0]!r} was returned, and is not on this gallery's list.",
            "Give each gallery its own scores, with the seed and fillers that made the lists.",
            file,
        )
    if len(others) or returned.is_empty():
        return attempts
    size = pl.col("gallery_size")
    sizes = pl.when(MATED).then(size.fill_null(len(inside) + people)).otherwise(len(inside))
    return replace(attempts, frame=attempts.frame.with_columns(gallery_size=sizes))
