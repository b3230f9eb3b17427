"""Whether people's rates rise with their numbers of training images."""

import polars as pl

from faceaudit.core.record import Trend
from faceaudit.stats import rank_correlation


def trend_among(people: pl.DataFrame, min_group: int) -> Trend | None:
    """From each person's ``dose`` and ``rate``; None where it cannot or may not be shown."""
    if people.height < min_group:
        return None
    found = rank_correlation(people["dose"].to_numpy(), people["rate"].to_numpy())
    return Trend(people=people.height, **vars(found)) if found else None
