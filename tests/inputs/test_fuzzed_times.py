"""Seeded times in every spelling against ``datetime``. A column holds many cases at once."""

import random
import re
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from faceaudit.errors import Problems
from faceaudit.inputs.tables import ROW, Table
from faceaudit.studies.live.site import Clock

SEED = 0
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ZONES = ["Europe/London", "America/St_Johns", "Asia/Kathmandu", "Australia/Lord_Howe"]
SPELLINGS = [
    "%Y-%m-%dT%H:%M:%S.%f",
    "%Y-%m-%d %H:%M:%S,%f%z",
    "%Y%m%dT%H%M%S",
    "%Y%m%dT%H%M%S.%f%z",
    "%Y/%m/%d %H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%y, %I:%M:%S %p",
    "%d.%m.%Y %H:%M:%S",
    "%d-%b-%y %H:%M:%S",
    "%B %d, %Y %I:%M:%S%p",
    "%a, %d %b %Y %H:%M:%S %z",
    "%A, %B %d, %Y %I:%M:%S %p",
]
ISO = re.compile(r"\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:[\d.]+[+-]\d\d:\d\d$", re.ASCII)
PIECES = [*"0123456789:-+.,/ TZ", "", "24", "60", "99", "pm", "am", "\u0663", "\uff11", "\n"]


def read(cells, zone):
    frame = pl.DataFrame({"time": cells}).with_row_index(ROW, 1)
    clock, problems = Clock(zone), Problems()
    return clock.read(Table(Path("log.csv"), frame), "time", problems), problems, clock


def microseconds(moment):
    return (moment - EPOCH) // timedelta(microseconds=1)


def moments(rng, zone, count):
    """In the years 2002 to 2030, but for the hours that came twice."""
    drawn = (EPOCH + timedelta(seconds=rng.uniform(1.01e9, 1.9e9)) for _ in range(count))
    local = (moment.astimezone(zone) for moment in drawn)
    return [t for t in local if t.replace(fold=0).utcoffset() == t.replace(fold=1).utcoffset()]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_what_datetime_wrote_reads_back(spelling):
    rng = random.Random(f"{spelling}{SEED}")
    zone = rng.choice(ZONES)
    times = moments(rng, ZoneInfo(zone), 60)
    times = times if "%f" in spelling else [time.replace(microsecond=0) for time in times]
    found, problems, clock = read([time.strftime(spelling) for time in times], zone)
    assert (found.to_list(), problems) == (list(map(microseconds, times)), [])
    assert [datetime.fromisoformat(text) for text in clock.written(found)] == times


@pytest.mark.parametrize(
    "written", ["{seconds}.{milli:03}", "{seconds},{milli:03}", "{seconds}{milli:03}"]
)
def test_unix_times_read_back(written):
    times = [microseconds(time) // 1000 for time in moments(random.Random(SEED), UTC, 60)]
    cells = [written.format(seconds=time // 1000, milli=time % 1000) for time in times]
    assert read(cells, None)[0].to_list() == [1000 * time for time in times]


def mutated(text, rng):
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(PIECES) + text[at + rng.randint(0, 2) :]
    return text


def test_a_damaged_time_is_refused_or_read_as_datetime_reads_it():
    rng = random.Random(SEED)
    zone = timezone(timedelta(minutes=rng.choice([-210, 0, 345])))
    cells = [
        mutated(time.isoformat(timespec="milliseconds"), rng) for time in moments(rng, zone, 600)
    ]
    found, problems, _ = read(cells, "UTC")
    agreed = 0
    for cell, time in zip(cells, found, strict=True):
        # Ours knows more spellings, so it is checked only on those laid out as ISO 8601.
        if time is not None and ISO.match(cell):
            assert abs(time - microseconds(datetime.fromisoformat(cell))) <= 1, cell
            agreed += 1
    assert (agreed > 20, found.null_count() > 20, bool(problems)) == (True, True, True)


def test_any_damaged_spelling_is_read_or_named():
    rng = random.Random(SEED)
    zone = rng.choice(ZONES)
    forms = [*SPELLINGS, "%H:%M:%S", "%I:%M %p", "%j%H.%f"]
    cells = [mutated(t.strftime(rng.choice(forms)), rng) for t in moments(rng, UTC, 200)]
    found, problems, clock = read(cells, zone)
    assert problems
    assert len(clock.written(found.drop_nulls())) > 10


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("2022-07-14 25:00:00", "is not a time"),
        ("2022-07-14 24:30:00", "is not a time"),
        ("2022-07-14 13:00:00 am", "is not a time"),
        ("2022-07-14 1\u0663:00:00", "is not a time"),
        ("00:05.5", "cut the date and hour"),
        ("1.65779E+09", "is not a time"),
    ],
)
def test_what_is_no_time(cell, said):
    found, [problem], _ = read([cell], "UTC")
    assert (found[0], said in problem.what) == (None, True)


def test_hours_go_past_a_day_where_there_is_no_date():
    assert read(["25:00:00", "1970-01-01T24:00:00"], None)[0].to_list() == [9e10, 864e8]
