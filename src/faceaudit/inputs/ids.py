"""Ids that may be one id, changed by a typist or a spreadsheet. They are named, never joined."""

import polars as pl

HOW = "letter case, zeros or a spreadsheet's date format"
"""The ways in which two ids may differ and yet be one, to end a sentence."""

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# What a spreadsheet writes for an id such as 1-2 or MAR1: 02-Jan, Mar-01, 2024-03-01.
_DATE = r"^(?:\d\d?-[a-z]{3}|[a-z]{3}-\d\d|\d{4}-\d\d-\d\d(?: 00:00:00)?|\d\d?/\d\d?/\d{4})$"


def loose(ids: pl.Series) -> pl.Series:
    """Equal for ids that differ only in case, in leading zeros, or as 7.0 does from 7."""
    return ids.str.to_lowercase().str.replace(r"^0+(.)", "$1").str.replace(r"^(\d+)\.0$", "$1")


def with_near(rows: pl.DataFrame, column: str, others: pl.Series) -> pl.DataFrame:
    """``rows`` with ``near``: one of ``others`` that their id may once have been, if any is."""
    ids, others = rows[column], others.drop_nulls().unique().sort()

    def first_with(keys: pl.Series, their_keys: pl.Series) -> pl.Series:
        firsts = their_keys.arg_unique()
        found = keys.replace_strict(
            their_keys[firsts], others[firsts], default=None, return_dtype=pl.String
        )
        return found.set(keys.is_null(), None)

    near = first_with(loose(ids), loose(others))
    dates = first_with(_day_and_month(ids, as_date=True), _day_and_month(others, as_date=False))
    return rows.with_columns(near=near.fill_null(dates))


def write_alike(one: str, near: str) -> str:
    """What became of one of two such ids, and the fix."""
    if one.lower() == near.lower():
        return "use the same letter case in both files."
    damage = (
        "made a date of one of them"
        if is_date_of(one, near)
        else "dropped leading zeros or made numbers of the ids"
    )
    return (
        f"a spreadsheet seems to have {damage}. Format the column as text, and write the ids "
        "alike in both files."
    )


def is_date_of(one: str, near: str) -> bool:
    """Whether two ids that ``with_near`` paired differ by more than case and zeros."""
    return loose(pl.Series([one, near])).n_unique() > 1


def _day_and_month(ids: pl.Series, *, as_date: bool) -> pl.Series:
    """For an id of a day and a month: the two in rising order, and whether it is written as a date.

    That last is turned round unless ``as_date``, so that 1-2 meets 02-Jan, and 01-Feb does not.
    """
    text = pl.col(ids.name).str.to_lowercase()
    months = [f"-{number}-" for number in range(1, 13)]
    numbers = text.str.replace("sept", "sep").str.replace_many(_MONTHS, months)
    no_year = numbers.str.replace(r"^\d{4}-|/\d{4}$", "")
    both = r"^-*(\d\d?)[-/]+(\d\d?)-*(?: 00:00:00)?$"
    pair = [no_year.str.extract(both, at).cast(pl.Int64, strict=False) for at in (1, 2)]
    key = pl.min_horizontal(pair), pl.max_horizontal(pair), text.str.contains(_DATE) == as_date
    return ids.to_frame().select(pl.concat_str(key, separator=" ")).to_series()
