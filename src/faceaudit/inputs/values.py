"""Values as people write them: numbers, dates and times, and the labels of totals.

A number may have a decimal point or comma, and thousands marks. Dates and times are read from
lower-case text, before any time zone is applied.
"""

import re
from datetime import date, datetime

import polars as pl

from faceaudit.errors import Problem, Problems
from faceaudit.memory import Input

# 1,234 or 1.234: a thousand and more in one country, one and a bit in another.
_TWO_READINGS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACED = r"^[+-]?[1-9]\d{0,2}([\s'\u2019]\d{3})+([.,]\d+)?$"
_OTHER = {",": ".", ".": ","}


def plain_numbers(text: pl.Series, whole_in: pl.DataFrame | None = None) -> pl.Series:
    """A column with decimal points and no thousands marks; what is no number stays none.

    A cell with two readings is settled by the rest of the column, and is null if that cannot. For
    whole numbers, the table that they are in, ``whole_in``, may settle it too.
    """
    whole = whole_in is not None
    if not text.str.contains(r"[.,\s'\u2019\u2212]" if whole else r"[,\s'\u2019\u2212]").any():
        return text
    text = text.str.replace("\u2212", "-")
    text = text.str.replace_all(r"[\s'\u2019]", "").zip_with(_has(text, _SPACED), text)
    doubtful = _has(text, _TWO_READINGS)
    grouped = {mark: _has(text, _grouped_by(mark)) & ~doubtful for mark in _OTHER}
    plain = text
    for mark, where in grouped.items():
        plain = plain.str.replace_all(mark, "", literal=True).zip_with(where, plain)
    is_number = _with_points(plain).cast(pl.Float64, strict=False).is_not_null()
    sure = plain.filter(is_number & ~doubtful)
    decimal = {mark: _has(sure, f"[{mark}]").any() for mark in _OTHER}
    for mark, other in _OTHER.items():
        cells = doubtful & _has(text, f"[{mark}]")
        if not cells.any():
            continue
        as_thousands = grouped[mark].any() or (
            whole_in is not None
            and (_are_thousands(text.filter(cells), sure) or _decimal_marks(whole_in) == [other])
        )
        as_decimal = (decimal[mark] or mark == ".") and not (decimal[other] or whole)
        if as_thousands and not decimal[mark]:
            plain = plain.str.replace(mark, "", literal=True).zip_with(cells, plain)
        elif as_thousands or not as_decimal:
            plain = plain.set(cells, None)
    return _with_points(plain)


def _grouped_by(mark: str) -> str:
    """1,234,567.5, or 12,34,567.5 as in India."""
    return rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{2,3}})*[{mark}]\d{{3}}([{_OTHER[mark]}]\d+)?$"


def _are_thousands(doubtful: pl.Series, sure: pl.Series) -> bool:
    """Whether 7,000 is no 7 shown to three decimals: beside 850 or 1,200 it cannot be."""
    round_ones = doubtful.str.ends_with("000").sum()
    return _has(sure, r"^\d+$").any() or 2 * round_ones <= len(doubtful)


def _decimal_marks(table: pl.DataFrame) -> list[str]:
    """The marks that some cell of a table can only have as its decimal mark."""
    cells = pl.concat(table.select(pl.col(pl.String)).get_columns())
    sure = cells.filter(~_has(cells, _TWO_READINGS))
    return [mark for mark in _OTHER if _has(sure, rf"^[+-]?\d*[{mark}]\d+$").any()]


def _has(text: pl.Series, pattern: str) -> pl.Series:
    """Whether each cell matches. An empty one does not."""
    return text.str.contains(pattern).fill_null(False)


def _with_points(text: pl.Series) -> pl.Series:
    return text.str.replace(",", ".", literal=True)


SECOND = 1_000_000
DAY = 86_400 * SECOND
EXAMPLE = "Write it as 2022-07-07T10:00:05, or as seconds from the start of the study."

_STAMP = (
    r"^(?:(?<day>.*?)(?:[\s,]+|t))??(?<hour>[0-9]{1,2}):(?<minute>[0-5][0-9])"
    r"(?::(?<second>[0-5][0-9](?:[.,][0-9]+)?))?\s*(?:(?<half>[ap])\.?m\.?)?\s*(?<utc>z|utc|gmt)?"
    r"(?:(?<sign>[+-])(?<hours>[01][0-9])(?::?(?<minutes>[0-5][0-9]))?)?$"
)
_WEEKDAY = re.compile("^(mon|tue|wed|thu|fri|sat|sun)[a-z]* ")
_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_ORDERS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"))


def split_stamps(text: pl.Series) -> pl.DataFrame:
    """The ``day`` as typed, the ``time`` since midnight and the ``offset`` from UTC.

    Each is null where a cell has none, and the last two are in microseconds. ``has_seconds`` says
    whether the seconds were written.
    """
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)", "$1-$2-${3}t$4:$5:$6")
    text = text.str.replace(r"^(\d{4}):(\d\d):(\d\d)\b", "$1-$2-$3")  # As a camera writes it.
    text = text.zip_with(text.str.contains(":").fill_null(True), text + " 0:00:00")
    parts = text.str.extract_groups(_STAMP).struct.unnest()
    parts = parts.with_columns(
        pl.col("hour", "minute", "hours", "minutes").cast(pl.Int64),
        pl.col("second").str.replace(",", ".").cast(pl.Float64),
    )
    day, hour, half, second = map(pl.col, ("day", "hour", "half", "second"))
    # A spreadsheet keeps a time of day as one on the day before its calendar starts.
    day = pl.when(~day.str.starts_with("1899-12-3")).then(day)
    hour = (
        pl.when(half == "p", hour < 12)
        .then(hour + 12)
        .when(half == "a")
        .then(pl.when(hour <= 12).then(hour % 12))
        .otherwise(hour)
    )
    minutes = 60 * hour + pl.col("minute")
    time = 60 * SECOND * minutes + (second.fill_null(0) * SECOND).round().cast(pl.Int64)
    ahead = 60 * pl.col("hours") + pl.col("minutes").fill_null(0)
    ahead = pl.when(pl.col("sign") == "-").then(-ahead).otherwise(ahead)
    return parts.select(
        day=day,
        # With no date it may be the time that a study has run, which can be more than a day.
        time=pl.when(day.is_null() | (time <= DAY)).then(time),
        offset=60 * SECOND * ahead.fill_null(pl.when(pl.col("utc").is_not_null()).then(0)),
        has_seconds=second.is_not_null(),
    )


def day_readings(typed: pl.Series) -> list[pl.Series]:
    """Dates as days since 1970: one reading, or two if the day or the month could be first."""
    spellings = typed.drop_nulls().unique().to_list()
    readings = [[_day(text, (*_PLAIN, *order)) for text in spellings] for order in _ORDERS]
    best, other = sorted(readings, key=lambda days: days.count(None))
    in_doubt = best != other and best.count(None) == other.count(None)
    return [
        typed.replace_strict(spellings, days, default=None, return_dtype=pl.Int64)
        for days in ([best, other] if in_doubt else [best])
    ]


def days_since_1970(typed: pl.Series, path: Input | None, problems: Problems) -> pl.Series:
    """Day and month may come in either order, if the column shows which."""
    days, *others = day_readings(typed)
    for other in others:
        example = typed.filter(days.ne_missing(other)).min()
        what = f"The date {example!r} could have the day or the month first."
        problems.append(Problem(what, "Put the year first, as in 2022-07-31.", path))
    return days


def _day(text: str, formats: tuple[str, ...]) -> int | None:
    """Days since 1970 under the first format that fits, if any does."""
    spaced = _WEEKDAY.sub("", " ".join(re.sub("[-/.,]", " ", text).split()))
    for form in formats:
        try:
            return (datetime.strptime(spaced, form).date() - date(1970, 1, 1)).days
        except ValueError:
            continue
    return None


TOTAL = r"(?i)^(?:(?:grand|sub)[ _-]?)?totals?(?:$|[ :(])|\s\(?(?:sub-?)?totals?[:)]?$"
"""Strict enough for an id or a place, where All or Sum may be a name."""
_LABEL = TOTAL + r"|^(?:all|overall)(?:$|[ :(])|^(?:everyone|both|any|combined|sum|\*|\(all\))\W*$"
_REST = r"(?i)^all (?:other|remaining|saints|souls|hallows)"


def is_total(label: str) -> bool:
    """Whether a group's label stands for all the groups."""
    return bool(re.search(_LABEL, label)) and not re.search(_REST, label)


def are_totals(labels: pl.Expr) -> pl.Expr:
    """`is_total` for a column."""
    return labels.str.contains(_LABEL) & ~labels.str.contains(_REST)


def natural(label: str) -> tuple[list[str], str]:
    """A key that sorts ``type 2`` before ``type 10``."""
    parts = re.split(r"(\d+)", label.casefold())
    return [part.zfill(20) if part.isdigit() else part for part in parts], label
