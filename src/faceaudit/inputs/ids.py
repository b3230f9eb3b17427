"""Ids that may be one id, changed by a typist or a spreadsheet. They are named, never joined."""

import re
from collections import defaultdict
from itertools import combinations

import polars as pl

HOW = "letter case, zeros or a spreadsheet's date format"
"""The ways in which such ids differ, to end a sentence."""

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_PART = f"(?:(?:19|20)?[0-9]{{1,2}}|{_MONTH})"
_MIDNIGHT = "(?:[ t]0?0:00(?::00)?)?$"
# What a spreadsheet takes for a date: 1-2, 3/4/5, MAR1.
_TAKEN = f"^(?:{_PART}(?:[-/. ]{{1,2}}{_PART}){{1,2}}|{_MONTH}[0-9]+|[0-9]+{_MONTH}){_MIDNIGHT}"
# What it then writes: 02-Jan, Mar-01, 03/04/2005, 2024-01-02.
_WRITTEN = (
    f"^(?:[0-9]{{1,2}}[-/. ]+{_MONTH}(?:[-/. ][0-9]+)?|{_MONTH}[-/. ]+[0-9]+"
    f"|[0-9]{{4}}(?:[-/.][0-9]+){{2}}|(?:[0-9]+[-/.]){{2}}[0-9]{{4}}){_MIDNIGHT}"
)


def loose(ids: pl.Series) -> pl.Series:
    """Equal for ids that differ only in case, in leading zeros, or as 7.0 does from 7."""
    return ids.str.to_lowercase().str.replace(r"^0+(.)", "$1").str.replace(r"^(\d+)\.0$", "$1")


def with_near(rows: pl.DataFrame, column: str, others: pl.Series) -> pl.DataFrame:
    """``rows`` with ``near``: one of ``others`` that their id may once have been, if any is."""
    ids, others = rows[column], others.drop_nulls().unique().sort()
    firsts = loose(others).arg_unique()
    near = loose(ids).replace_strict(
        loose(others[firsts]), others[firsts], default=None, return_dtype=pl.String
    )
    dates = ids.replace_strict(_as_dates(ids, others), default=None, return_dtype=pl.String)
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


def _as_dates(ids: pl.Series, others: pl.Series) -> dict[str, str]:
    """For each of ``ids``, the first of ``others`` that it was made from, or that was made from it.

    The numbers must agree in any order, since the spreadsheet's country is not known. It may have
    added this year, or the first of the month.
    """
    ours, theirs = (
        side.filter(side.str.to_lowercase().str.contains(_TAKEN)) for side in (ids.unique(), others)
    )
    if ours.is_empty():
        return {}
    # In a set of ids that are all written as dates in one way, none was made from another.
    found: dict[tuple[int, ...], dict[str, str]] = defaultdict(dict)
    for other in theirs:
        for key in _keys(other):
            found[key].setdefault(_shape(other), other)
    pairs = (
        (one, other)
        for one in ours
        for key in _keys(one)
        for shape, other in found[key].items()
        if shape != _shape(one) and key in (_numbers(one), _numbers(other))
    )
    dated = [pair for pair in pairs if any(re.match(_WRITTEN, side.lower()) for side in pair)]
    return dict(sorted(dated, reverse=True))


def _numbers(text: str) -> tuple[int, ...]:
    """Its numbers in rising order, with months as numbers and years without their century."""
    parts = re.findall(f"[0-9]+|{_MONTH}", text.lower())[:3]
    numbers = (int(part[-2:]) if part.isdigit() else _MONTHS.index(part[:3]) + 1 for part in parts)
    return tuple(sorted(numbers))


def _keys(text: str) -> set[tuple[int, ...]]:
    return {_numbers(text), *combinations(_numbers(text), 2)}


def _shape(text: str) -> str:
    return re.sub("[a-z]+", "a", re.sub("[0-9]+", "0", text.lower()))
