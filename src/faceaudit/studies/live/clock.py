"""Times as people write them, as microseconds on one line of time."""

import re
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from faceaudit.errors import Problem, Problems
from faceaudit.inputs.tables import ROW, Row, Table
from faceaudit.inputs.values import DAY, EXAMPLE, SECOND, days_since_1970, split_stamps
from faceaudit.memory import Input

__all__ = ["HOUR", "MINUTE", "SECOND", "Clock"]

MINUTE, HOUR = 60 * SECOND, 3600 * SECOND

_UNIX, _LATEST = 1e9, 1e10
"""Between these, a number of seconds is a Unix time: no study runs for thirty years."""
_SERIAL_DATES = 36_526, 73_051
"""The years 2000 to 2100, as spreadsheets number days."""
_NUMBER = r"^[+-]?[\d.,]+(e[+-]?\d+)?$"
# A date such as 14.07.2022, and a Unix time that a spreadsheet has rounded to the hour or so.
_NO_NUMBER = r"\..*\.|^\d[.,]\d{1,5}e\+09$"
_UNIX_MILLISECONDS = r"^(\d{10})(\d{3})$"

Kind = Literal["seconds", "local", "zoned"]
_KINDS = {"seconds": "no date", "local": "a date and no time zone", "zoned": "a time zone"}


@dataclass
class Clock:
    """Reads every time of one study, and refuses kinds that cannot be set against each other."""

    timezone: str | None = None
    start: int | None = None
    kinds: dict[Kind, Input] = field(default_factory=dict)

    def read(
        self, table: Table, column: str, problems: Problems, *, to_the_second: bool = False
    ) -> pl.Series:
        """A column of times; null where ``problems`` says why."""
        text = table.frame[column].str.to_lowercase().str.replace(_UNIX_MILLISECONDS, "$1.$2")
        before = len(problems)
        is_number = text.str.contains(_NUMBER) & ~text.str.contains(_NO_NUMBER)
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
            problems += table.problems(times.is_null(), lambda row: _fault(row, column), EXAMPLE)
        return times.alias(column)

    def moment(self, value: object, name: str, study: Input, problems: Problems) -> int | None:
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

    def _saw(self, kind: Kind, where: pl.Series, path: Input) -> None:
        if where.any():
            self.kinds.setdefault(kind, path)

    def _from_seconds(self, seconds: pl.Series, path: Input) -> pl.Series:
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
        typed, time, offset, has_seconds = split_stamps(text)
        if to_the_second and time.count() and not (has_seconds.any() or _are_iso(typed)):
            what = f"Every {text.name} is to the minute, as if a spreadsheet had cut the seconds."
            problems.append(Problem(what, f"Use the original file. {EXAMPLE}", table.path))
        undated = typed.is_null() & time.is_not_null()
        if self.start is None:
            self._saw("seconds", undated, table.path)
        days = days_since_1970(typed, table.path, problems).set(undated, self._first_day())
        wall = days * DAY + time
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

    As seconds they would all lie within minutes, and be finer than a log's milliseconds.
    """
    given = seconds.drop_nulls()
    if not (given.is_between(*_SERIAL_DATES).all() or given.is_between(0, 1).all()):
        return False
    is_fine = text.str.contains(r"[.,]\d{3}\d*[1-9]")
    is_brief = ((given - given.min()) <= 366).all() if len(given) else False
    return given.n_unique() > 1 and is_brief and 2 * is_fine.sum() >= len(given)


def _are_iso(days: pl.Series) -> bool:
    return days.str.contains(r"^\d{4}-").all()


def _fault(row: Row, column: str) -> str:
    if row[column] is None:
        return f"This row has no {column}."
    what = f"The {column} {row[column]!r} is not a time"
    # A spreadsheet shows a time with a fraction of a second so, and saves what it shows.
    is_cut = re.fullmatch(r"\d\d:\d\d[.,]\d+", row[column])
    return f"{what}: a spreadsheet seems to have cut the date and hour." if is_cut else f"{what}."
