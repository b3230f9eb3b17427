"""The quality of each picture, from the column or the measure that ``--quality`` names."""

from collections.abc import Sequence

import polars as pl

from faceaudit.core.transactions import QUALITY
from faceaudit.errors import Problems, choose_from, refuse
from faceaudit.inputs.tables import Table
from faceaudit.systems.quality import HIGHER_IS_BETTER, MEASURES
from faceaudit.text import listing


def quality_of(table: Table, name: str, attributes: Sequence[str]) -> pl.Series:
    """Each row's quality, higher being better, and null where it has none."""
    if name not in attributes:
        fix = choose_from(name, attributes) if attributes else "Add a column of numbers."
        fix += f" From photographs, faceaudit can measure {listing(list(MEASURES))}."
        raise refuse(f"There is no column {name!r} to take the quality from.", fix, table.path)
    if table.frame[name].dtype.is_float():  # It was measured: a user's own columns are text.
        return (table.frame[name] * (1 if name in HIGHER_IS_BETTER else -1)).alias(QUALITY)
    problems = Problems()
    values = table.numbers(name, problems)
    problems.raise_any()
    return values.alias(QUALITY)


def worse_of(first: pl.Series, second: pl.Series) -> pl.Series:
    """The quality of pairs: that of the worse picture, and none if either has none."""
    return first.zip_with(first.is_null() | (first <= second).fill_null(False), second)
