"""Times as people write them, as microseconds on one line of time."""

from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Literal

import polars as pl

from faceaudit.errors import Problem, Problems
from faceaudit.inputs.tables import ROW, Table

SECOND = 1_000_000
_DAY = 86_400
_UNIX, _LATEST = 1e9, 1e10
"""Between these, a number of seconds is a Unix time: no study runs for thirty years."""
_SERIAL_DATES = 36_526, 73_051
"""The years 2000 to 2100, as spreadsheets number days."""

_STAMP = (
    r"^(?:(?<day>.*?)(?:[\s,]+|t))??(?<hour>\d{1,2}):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d(?:[.,]\d+)?))?\s*(?:(?<half>[ap])\.?m\.?)?"
    r"\s*(?<utc>z|utc|gmt)?(?:(?<sign>[+-])(?<hours>[01]\d):?(?<minutes>[0-5]\d)?)?$"
)
_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_ORDERS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"))
_EXAMPLE = "Write it as 2022-07-07T10:00:05, or as seconds from the start of the study."

Kind = Literal["seconds", "local", "zoned"]
_KINDS = {"seconds": "no date", "local": "a date and no time zone", "zoned": "a time zone"}


@dataclass
class Clock:
    """Reads every time of one study, and refuses kinds that cannot be set against each other."""

    timezone: str | None = None
    start: int | None = None
    kinds: dict[Kind, Path] = field(default_factory=dict)

    def read(
        self, table: Table, column: str, problems: Problems, *, to_the_second: bool = False
    ) -> pl.Series:
        """A column of times; null where ``problems`` says why."""
        text = table.frame[column].str.to_lowercase()
        before = len(problems)
        is_number = text.str.contains(r"^[+-]?[\d.,]+(e[+-]?\d+)?$") & ~text.str.contains(r"\..*\.")
        counted = Table(table.path, table.frame.select(ROW, text.set(~is_number, None)))
        seconds = counted.numbers(column, problems)
        if _are_days(counted.frame[column], seconds):
            what = f"Each {column} looks like a spreadsheet's count of days, not like seconds."
            fix = "Format the column as a date and time with seconds, and save it again."
            problems.append(Problem(what, fix, table.path))
        times = self._from_seconds(seconds, table.path)
        if (stamps := text.set(is_number, None)).count():
            times = times.fill_null(self._from_stamps(stamps, table, problems, to_the_second))
        if len(problems) == before:
            problems += table.problems(
                times.is_null(),
                lambda row: (
                    f"The {column} {row[column]!r} is not a time."
                    if row[column]
                    else f"This row has no {column}."
                ),
                _EXAMPLE,
            )
        return times.alias(column)

    def moment(self, value: object, name: str, study: Path, problems: Problems) -> int | None:
        """One time from the study file."""
        cell = pl.DataFrame({name: [str(value)], ROW: pl.Series([None], dtype=pl.Int64)})
        found: int | None = self.read(Table(study, cell), name, problems)[0]
        return found

    def written(self, times: pl.Series) -> pl.Series:
        """Times as text that reads back the same."""
        if self.kinds.keys() <= {"seconds"}:
            return times / SECOND
        stamps = times.cast(pl.Datetime("us"))
        if "zoned" in self.kinds:
            stamps = stamps.dt.replace_time_zone("UTC").dt.convert_time_zone(self.timezone or "UTC")
        return stamps.dt.to_string("%FT%T%.f%:z" if "zoned" in self.kinds else "%FT%T%.f")

    def check(self, problems: Problems) -> None:
        if len(self.kinds) > 1:
            (one, here), (other, there) = list(self.kinds.items())[:2]
            fix = (
                "Give the study's start in its file, as start = 2022-07-07T10:00:00."
                if "seconds" in (one, other)
                else 'Name the time zone in the study file, as timezone = "Europe/London".'
            )
            what = f"Times here have {_KINDS[other]}, and some in {here.name} have {_KINDS[one]}."
            problems.append(Problem(what, fix, there))

    def _saw(self, kind: Kind, where: pl.Series, path: Path) -> None:
        if where.any():
            self.kinds.setdefault(kind, path)

    def _from_seconds(self, seconds: pl.Series, path: Path) -> pl.Series:
        seconds = seconds.set(seconds.abs() > _LATEST, None)
        times, unix = (seconds * SECOND).round().cast(pl.Int64), seconds >= _UNIX
        self._saw("zoned", unix, path)
        if self.start is None:
            self._saw("seconds", ~unix, path)
            return times
        return times + (~unix).cast(pl.Int64) * self.start

    def _from_stamps(
        self, text: pl.Series, table: Table, problems: Problems, to_the_second: bool
    ) -> pl.Series:
        text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)", "$1-$2-${3}t$4:$5:$6")
        text = text.zip_with(text.str.contains(":").fill_null(True), text + " 0:00:00")
        parts = text.str.extract_groups(_STAMP).struct.unnest()
        # A spreadsheet keeps a time of day as one on the day before its calendar starts.
        typed = parts["day"].set(parts["day"].str.starts_with("1899-12-3"), None)
        is_iso = typed.str.contains(r"^\d{4}-").all()
        if to_the_second and not (is_iso or parts["second"].count()):
            what = f"Every {text.name} is to the minute, as if a spreadsheet had cut the seconds."
            problems.append(Problem(what, f"Use the original file. {_EXAMPLE}", table.path))
        days = _days(typed, table.path, problems)
        undated = typed.is_null() & parts["hour"].is_not_null()
        if self.start is None:
            self._saw("seconds", undated, table.path)
        days = days.set(undated, self._first_day())

        hour = pl.col("hour").cast(pl.Int64)
        hour = pl.coalesce(hour % 12 + 12 * (pl.col("half") == "p").cast(pl.Int64), hour)
        second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
        ahead = 60 * pl.col("hours").cast(pl.Int64) + pl.col("minutes").cast(pl.Int64).fill_null(0)
        ahead = pl.when(pl.col("sign") == "-").then(-ahead).otherwise(ahead)
        wall, offset = parts.select(
            wall=(days * _DAY + 3600 * hour + 60 * pl.col("minute").cast(pl.Int64)) * SECOND
            + (second * SECOND).round().cast(pl.Int64),
            offset=60 * SECOND * ahead.fill_null(pl.when(pl.col("utc").is_not_null()).then(0)),
        )
        local = wall.is_not_null() & offset.is_null() & (~undated | (self.start is not None))
        self._saw("zoned", offset.is_not_null(), table.path)
        self._saw("zoned" if self.timezone else "local", local, table.path)
        return (wall - offset.fill_null(0)).zip_with(
            ~local, self._in_zone(wall, local, table, problems)
        )

    def _first_day(self) -> int:
        if self.start is None:
            return 0
        start = pl.Series([self.start]).cast(pl.Datetime("us", "UTC"))
        return int(start.dt.convert_time_zone(self.timezone or "UTC").dt.date().to_physical()[0])

    def _in_zone(
        self, wall: pl.Series, local: pl.Series, table: Table, problems: Problems
    ) -> pl.Series:
        if self.timezone is None:
            return wall
        stamps = wall.cast(pl.Datetime("us")).dt
        times = stamps.replace_time_zone(self.timezone, ambiguous="null", non_existent="null")
        problems += table.problems(
            local & times.is_null(),
            f"The clocks changed, and this time came twice or never in {self.timezone}.",
            "Write it with its offset, as 2022-10-30T01:30:00+01:00.",
        )
        return times.to_physical()


def _are_days(text: pl.Series, seconds: pl.Series) -> bool:
    """Whether numbers are dates or times of day that lost their format, as 44756.41696 has.

    As seconds they would all lie within a minute, and be finer than a log's milliseconds.
    """
    given = seconds.drop_nulls()
    if not (given.is_between(*_SERIAL_DATES).all() or given.is_between(0, 1).all()):
        return False
    is_fine = text.str.contains(r"[.,]\d{3}\d*[1-9]")
    is_brief = ((given - given.min()) < 60).all() if len(given) else False
    return given.n_unique() > 1 and is_brief and 2 * is_fine.sum() >= len(given)


def _days(typed: pl.Series, path: Path, problems: Problems) -> pl.Series:
    """Dates as days since 1970. Day and month may come in either order, if the column shows it."""
    spellings = typed.drop_nulls().unique().sort().to_list()
    readings = [[_day(text, (*_PLAIN, *order)) for text in spellings] for order in _ORDERS]
    best, other = sorted(readings, key=lambda days: days.count(None))
    if best != other and best.count(None) == other.count(None):
        example = next(t for t, a, b in zip(spellings, best, other, strict=True) if a != b)
        what = f"The date {example!r} could have the day or the month first."
        problems.append(Problem(what, _EXAMPLE, path))
    return typed.replace_strict(spellings, best, default=None, return_dtype=pl.Int64)


def _day(text: str, formats: tuple[str, ...]) -> int | None:
    spaced = " ".join(text.translate(str.maketrans("-/.,", "    ")).split())
    for form in formats:
        try:
            return (datetime.strptime(spaced, form).date() - date(1970, 1, 1)).days
        except ValueError:
            continue
    return None
