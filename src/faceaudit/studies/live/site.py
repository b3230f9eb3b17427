"""Where and when things happened: a study's cameras and zones, its clock, and its conditions.

Every time, however it was written, becomes microseconds on one clock. Every camera and zone is
spelled as in the study file.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from faceaudit.errors import Problem, Problems, choose_from
from faceaudit.inputs.subjects import label_key, unknown_ids
from faceaudit.inputs.tables import ROW, Row, Table, without_missing
from faceaudit.inputs.values import DAY, EXAMPLE, SECOND, days_since_1970, split_stamps
from faceaudit.memory import Input
from faceaudit.studies.live.options import Camera, LiveOptions

MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
WINDOW = ("zone", "start", "end")
TIME, MIDDLE = pl.col("time"), (pl.col("start") + pl.col("end")) // 2

_UNIX, _LATEST = 1e9, 1e10
"""Between these, a number of seconds is a Unix time: no study runs for thirty years."""
_SERIAL_DATES = 36_526, 73_051
"""The years 2000 to 2100, as spreadsheets number days."""
_NUMBER = r"^[+-]?[\d.,]+(e[+-]?\d+)?$"
# A date such as 14.07.2022, and a Unix time that a spreadsheet has rounded to the hour or so.
_NO_NUMBER = r"\..*\.|^\d[.,]\d{1,5}e\+09$"
_UNIX_MILLISECONDS = r"^(\d{10})(\d{3})$"

_TimeKind = Literal["seconds", "local", "zoned"]
_KINDS = {"seconds": "no date", "local": "a date and no time zone", "zoned": "a time zone"}


@dataclass
class Clock:
    """Reads every time of one study, and refuses kinds that cannot be set against each other."""

    timezone: str | None = None
    start: int | None = None
    kinds: dict[_TimeKind, Input] = field(default_factory=dict)

    def read(
        self, table: Table, column: str, problems: Problems, *, to_the_second: bool = False
    ) -> pl.Series:
        """A column of times; null where ``problems`` says why."""
        text = table.frame[column].str.to_lowercase().str.replace(_UNIX_MILLISECONDS, "$1.$2")
        before = len(problems)
        is_number = text.str.contains(_NUMBER) & ~text.str.contains(_NO_NUMBER)
        counted = table.with_columns(text.set(~is_number, None))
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

    def moment(self, value: object, study: Input, problems: Problems) -> int:
        """A ``start`` from the study file; 0 if ``problems`` says why it is no time."""
        cell = pl.DataFrame({"start": [str(value)], ROW: pl.Series([None], dtype=pl.Int64)})
        return self.read(Table(study, cell), "start", problems)[0] or 0

    def written(self, times: pl.Series) -> pl.Series:
        """Times as text that reads back the same."""
        if self.kinds.keys() <= {"seconds"}:
            return times / SECOND
        stamps = times.cast(pl.Datetime("us"))
        if "zoned" in self.kinds:
            stamps = stamps.dt.replace_time_zone("UTC").dt.convert_time_zone(self.timezone or "UTC")
        return stamps.dt.to_string("%FT%T%.f%:z" if "zoned" in self.kinds else "%FT%T%.f")

    def check(self, problems: Problems) -> None:
        """Once all is read: add a problem if the times are of more than one kind."""
        if len(self.kinds) > 1:
            (one, here), (other, there) = list(self.kinds.items())[:2]
            fix = (
                "Give the study's start in its file, as start = 2022-07-07T10:00:00."
                if "seconds" in (one, other)
                else 'Name the time zone in the study file, as timezone = "Europe/London".'
            )
            what = f"Times here have {_KINDS[other]}, and some in {here.name} have {_KINDS[one]}."
            problems.append(Problem(what, fix, there))

    def _saw(self, kind: _TimeKind, where: pl.Series, path: Input) -> None:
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
        is_iso = typed.str.contains(r"^\d{4}-").all()
        if to_the_second and time.count() and not (has_seconds.any() or is_iso):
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


def _fault(row: Row, column: str) -> str:
    if row[column] is None:
        return f"This row has no {column}."
    what = f"The {column} {row[column]!r} is not a time"
    # A spreadsheet shows a time with a fraction of a second so, and saves what it shows.
    is_cut = re.fullmatch(r"\d\d:\d\d[.,]\d+", row[column])
    return f"{what}: a spreadsheet seems to have cut the date and hour." if is_cut else f"{what}."


# Cameras and zones


@dataclass(frozen=True)
class Site:
    """The cameras by name, and the clock that all times are put on."""

    cameras: Mapping[str, Camera]
    clock: Clock

    @property
    def zones(self) -> list[str]:
        return list(dict.fromkeys(camera.zone for camera in self.cameras.values()))

    def clock_of(self, camera: Camera) -> Clock:
        """The same clock, reading times in this camera's time zone."""
        return replace(self.clock, timezone=camera.timezone or self.clock.timezone)

    def logged(self, table: Table, problems: Problems) -> Table:
        """Rows about alerts, with ``_logged``: the time as its camera's own clock gave it."""
        frame = table.frame.with_columns(
            spelled(table, "camera", list(self.cameras), problems),
            pl.col("candidate").str.normalize("NFC"),
        )
        zones = {name: self.clock_of(camera).timezone for name, camera in self.cameras.items()}
        # A camera that is unknown is refused already. Its times are read as the first one's.
        first = next(iter(zones.values()))
        own = frame["camera"].replace_strict(zones, default=first, return_dtype=pl.String)
        times = pl.repeat(None, len(own), dtype=pl.Int64, eager=True)
        for zone in own.unique(maintain_order=True):
            rows = own.eq_missing(zone).arg_true()
            part, clock = table.with_frame(frame[rows]), replace(self.clock, timezone=zone)
            times.scatter(rows, clock.read(part, "time", problems, to_the_second=True))
        return table.with_frame(frame).with_columns(_logged=times)

    def placed(self, alerts: pl.DataFrame) -> pl.DataFrame:
        """Alerts with their ``zone``, and with ``time``: the ``_logged`` time put right."""
        zones = {name: camera.zone for name, camera in self.cameras.items()}
        ahead = {name: camera.ahead for name, camera in self.cameras.items()}
        return alerts.with_columns(
            zone=pl.col("camera").replace_strict(zones, return_dtype=pl.String),
            time=pl.col("_logged") - pl.col("camera").replace_strict(ahead, return_dtype=pl.Int64),
        )

    def windows(self, table: Table, problems: Problems, *, to_the_second: bool = False) -> Table:
        """Rows with their ``zone``, ``start`` and ``end`` read."""
        start = self.clock.read(table, "start", problems, to_the_second=to_the_second)
        end = self.clock.read(table, "end", problems, to_the_second=to_the_second)
        problems += ends_early(table, end < start)
        return table.with_columns(spelled(table, "zone", self.zones, problems), start, end)


def site_of(options: LiveOptions) -> Site:
    """The study file's cameras. Times in seconds run from its start, or the earliest camera's."""
    problems, study = Problems(), options.study
    cameras: dict[str, Camera] = {}
    zones: dict[str, str] = {}
    for camera in options.camera:
        zone = zones.setdefault(place_key(camera.zone), camera.zone)
        # A camera may be listed once for each of its video files.
        alike = camera.model_copy(update={"zone": zone, "video": None, "start": None})
        if dict(cameras.setdefault(place_key(camera.name), alike)) != dict(alike):
            what = f"The camera {camera.name!r} is listed twice, and not alike."
            problems.append(Problem(what, "Give each camera its own name.", study))
    site = Site({camera.name: camera for camera in cameras.values()}, Clock(options.timezone))
    if options.start is not None:
        site.clock.start = site.clock.moment(options.start, study, problems)
    elif dated := [one for one in options.camera if not isinstance(one.start, float | None)]:
        site.clock.start = min(site.clock_of(c).moment(c.start, study, problems) for c in dated)
    problems.raise_any()
    return site


def place_key(name: str) -> str:
    """Equal for names of a zone or camera that differ only in case, spaces or stored accents."""
    return "".join(unicodedata.normalize("NFKC", name).lower().split())


def spelled(table: Table, column: str, names: Sequence[str], problems: Problems) -> pl.Series:
    """A column of cameras or zones, spelled as in the study file. Unknown ones are problems."""
    usual = {place_key(name): name for name in names}
    typed = table.frame[column]
    meant = {name: usual.get(place_key(name)) for name in typed.drop_nulls().unique()}
    found = typed.replace_strict(meant, default=None, return_dtype=pl.String)
    problems += unknown_ids(
        table.with_frame(table.frame.filter(found.is_null())),
        column,
        pl.Series(names, dtype=pl.String),
        lambda row: f"The {column} {row[column]!r} is unknown: no [[camera]] in the study has it.",
        lambda row: choose_from(row[column], names),
    )
    return found


def ends_early(table: Table, where: pl.Series) -> list[Problem]:
    what = "This ends ({end}) before it starts ({start})."
    return table.problems(where, what.format_map, "Swap or correct the times.")


# Conditions, such as light: each row of their table holds in one zone from ``start`` to ``end``


def in_every_zone(conditions: Table, zones: list[str]) -> Table:
    """Repeat each row that has no zone, once for every zone."""
    each = pl.when(pl.col("zone").is_null()).then(zones).otherwise(pl.concat_list("zone"))
    return conditions.with_frame(conditions.frame.with_columns(zone=each).explode("zone"))


def clashes(conditions: Table, name: str) -> list[Problem]:
    """The rows that give a condition a second value at one time and place."""
    value, end = label_key(pl.col(name)), pl.col("end")
    latest = end.cum_max()
    holding = pl.when(end == latest).then(value).forward_fill()
    return conditions.with_frame(_stating(conditions.frame, name)).problems(
        ((pl.col("start") < latest.shift()) & (value != holding.shift())).over("zone"),
        f"Another row gives this zone a different {name} for part of this time.",
        "Keep one value for each moment.",
    )


def value_at(rows: pl.DataFrame, moment: pl.Expr, periods: pl.DataFrame, name: str) -> pl.Series:
    """For each row, a column of the period in its zone that holds ``moment``. Null if none does."""
    moments = rows.select("zone", _moment=moment).with_row_index("_at").sort("_moment")
    begun = _stating(periods, name).with_columns(pl.col("end").cum_max().over("zone"))
    found = moments.join_asof(
        begun, left_on="_moment", right_on="start", by="zone", check_sortedness=False
    )
    return found.sort("_at").select(pl.when(pl.col("_moment") <= pl.col("end")).then(name))[name]


def with_conditions(rows: pl.DataFrame, moment: pl.Expr, conditions: Table | None) -> pl.DataFrame:
    """``rows`` with the conditions at ``moment``, where they have none of their own."""
    if conditions is None:
        return rows
    for name in conditions.other_columns(WINDOW):
        value = value_at(rows, moment, conditions.frame, name)
        rows = rows.with_columns(rows[name].fill_null(value) if name in rows.columns else value)
    return rows


def crowd_by_conditions(crowd: pl.DataFrame, conditions: Table | None) -> pl.DataFrame:
    """Counts with their conditions. One that spans a change is shared out by time."""
    if conditions is None:
        return crowd
    changes = {
        zone: np.unique(periods.select("start", "end").to_numpy())
        for (zone,), periods in conditions.frame.group_by("zone")
    }
    pieces = []
    for at, (zone, start, end, people) in enumerate(crowd.select(*WINDOW, "people").iter_rows()):
        times = changes.get(zone, np.empty(0, np.int64))
        inside = times[np.searchsorted(times, start, "right") : np.searchsorted(times, end)]
        edges = [start, *inside.tolist(), end]
        passed = [0, *(round(people * (t - start) / (end - start)) for t in edges[1:-1]), people]
        pieces += [(at, edges[i], edges[i + 1], n) for i, n in enumerate(np.diff(passed).tolist())]
    cut = pl.DataFrame(pieces, dict.fromkeys(["_at", "start", "end", "people"], int), orient="row")
    return with_conditions(crowd[cut["_at"]].with_columns(*cut.drop("_at")), MIDDLE, conditions)


def _stating(periods: pl.DataFrame, name: str) -> pl.DataFrame:
    """The periods that give this column a value, in order of time."""
    given = periods.select(*WINDOW, ROW, without_missing(pl.col(name)))
    return given.drop_nulls(name).sort("start", "end")
