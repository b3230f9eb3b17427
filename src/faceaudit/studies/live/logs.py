"""Reading each log, with its times on the study's clock and its zones spelled as the cameras'."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from faceaudit.errors import Problems, choose_from, refuse
from faceaudit.inputs.subjects import subject_ids, with_near, write_alike
from faceaudit.inputs.tables import A_TABLE, Row, Table, read_table, row_problems
from faceaudit.inputs.values import TOTAL, are_totals
from faceaudit.memory import Input
from faceaudit.notes import for_board
from faceaudit.studies.live.clock import SECOND, Clock

WINDOW = ("zone", "start", "end")
ALERT = ("time", "camera", "candidate", "score")
DEPLOYMENT_COLUMNS = ("date", *ALERT, "outcome", "people", *WINDOW)
"""Any other column of a deployment's tables is a factor."""
OUTCOMES = ("hit", "mated", "false")


def place_key(name: str) -> str:
    """Equal for names of a zone or camera that differ only in case, spaces or stored accents."""
    return "".join(unicodedata.normalize("NFKC", name).lower().split())


@dataclass(frozen=True)
class Post:
    """Where a camera stands, and how its clock runs: ``ahead`` is in microseconds."""

    zone: str
    ahead: int
    timezone: str | None


@dataclass(frozen=True)
class Site:
    """The cameras by name, and the clock that all times are put on."""

    cameras: Mapping[str, Post]
    clock: Clock

    @property
    def zones(self) -> list[str]:
        return list(dict.fromkeys(post.zone for post in self.cameras.values()))

    def placed(self, alerts: pl.DataFrame) -> pl.DataFrame:
        """Alerts with their ``zone``, and with ``time``: the ``_logged`` time put right."""
        camera = pl.col("camera")
        zones = {name: post.zone for name, post in self.cameras.items()}
        ahead = {name: post.ahead for name, post in self.cameras.items()}
        return alerts.with_columns(
            zone=camera.replace_strict(zones, return_dtype=pl.String),
            time=pl.col("_logged") - camera.replace_strict(ahead, return_dtype=pl.Int64),
        )

    def logged_times(self, table: Table, problems: Problems) -> pl.Series:
        """The column ``time``, each row in its own camera's time zone."""
        zones = {name: post.timezone or self.clock.timezone for name, post in self.cameras.items()}
        # A camera that is unknown is refused already. Its times are read as the first one's.
        first = next(iter(zones.values()))
        own = table.frame["camera"].replace_strict(zones, default=first, return_dtype=pl.String)
        times = pl.repeat(None, len(own), dtype=pl.Int64, eager=True)
        for zone in own.unique(maintain_order=True):
            rows = own.eq_missing(zone).arg_true()
            part, clock = Table(table.path, table.frame[rows]), replace(self.clock, timezone=zone)
            times.scatter(rows, clock.read(part, "time", problems, to_the_second=True))
        return times


def read_passes(path: Input, site: Site, seconds: float | None = None) -> Table:
    """A pass with no end lasts ``seconds``."""
    problems = Problems()
    table = read_table(path, ("subject", "zone", "start"), ["end"])
    endless = table.given("end").is_null()
    if seconds is None:
        fix = "Give its end, or say how long a pass lasts in the study file, as pass_seconds = 20."
        if "end" not in table.frame.columns:
            raise refuse("There is no column 'end', for the time at which a pass ends.", fix, path)
        Problems(table.problems(endless, "This row has no end.", fix)).raise_any()
    elif endless.any():
        note = for_board(
            "passes_without_end",
            "{table} has {n:pass/passes} with no end, taken to last {seconds:g} s. If that is too "
            "short, a hit counts as a miss and a false alert.",
            table=A_TABLE,
            n=int(endless.sum()),
            seconds=seconds,
        )
        ends = pl.when(endless).then("start").otherwise(table.text("end"))
        table = Table(path, table.frame.with_columns(end=ends), [*table.notes, note])
    require(table, ["subject", "zone"], problems)
    frame = _windows(table, site, problems, to_the_second=True).with_columns(subject_ids(table))
    length = round((seconds or 0) * SECOND)
    frame = frame.with_columns(pl.col("end") + endless.cast(pl.Int64) * length)
    problems += table.problems(
        ~frame.select(pl.struct("subject", *WINDOW).is_first_distinct()).to_series()
        & frame["start"].is_not_null(),
        lambda row: f"This pass of {row['subject']!r} is listed twice.",
        "Keep one row for each pass.",
    )
    problems.raise_any()
    return replace(table, frame=frame)


def read_crowd(path: Input, site: Site) -> Table:
    problems = Problems()
    table = read_table(path, (*WINDOW, "people"))
    refuse_totals(table, site)
    require(table, ["zone"], problems)
    people = people_in(table, problems)
    frame = _windows(table, site, problems).with_columns(people)
    problems.raise_any()
    return replace(table, frame=frame)


def people_in(table: Table, problems: Problems) -> pl.Series:
    require(table, ["people"], problems)
    people = table.whole_numbers("people", problems)
    problems += table.problems(
        ~people.is_between(0, 10**10), "This is no count of people.", "Write 0 or more."
    )
    return people


def read_conditions(path: Input, site: Site) -> Table:
    """A row with no zone holds for every zone."""
    problems = Problems()
    table = read_table(path, WINDOW)
    frame = _windows(table, site, problems)
    problems.raise_any()
    return replace(table, frame=in_every_zone(frame, site.zones))


def in_every_zone(rows: pl.DataFrame, zones: list[str]) -> pl.DataFrame:
    """Repeat each row that has no zone, once for every zone."""
    each = pl.when(pl.col("zone").is_null()).then(zones).otherwise(pl.concat_list("zone"))
    return rows.with_columns(zone=each).explode("zone")


def read_alerts(path: Input, site: Site) -> Table:
    problems = Problems()
    table = read_table(path, ALERT, may_be_empty=True)
    require(table, ["camera", "candidate", "score"], problems)
    scores = scores_in(table, problems)
    frame = _alerts_named(table, site, problems).with_columns(scores)
    problems.raise_any()
    return replace(table, frame=site.placed(frame))


def scores_in(table: Table, problems: Problems) -> pl.Series:
    scores = table.numbers("score", problems)
    problems += table.problems(scores.is_infinite(), "This score is infinite.", "Correct it.")
    return scores


def read_corrections(path: Input, site: Site) -> Table:
    problems = Problems()
    table = read_table(path, (*ALERT[:3], "outcome", "reason"), may_be_empty=True)
    require(table, ["camera", "candidate"], problems)
    outcome = pl.col("outcome").str.to_lowercase()
    problems += table.problems(
        ~outcome.is_in(OUTCOMES),
        lambda row: f"{row['outcome']!r} is not an outcome.",
        lambda row: choose_from(row["outcome"].lower(), OUTCOMES),
    )
    problems += table.problems(
        outcome.is_not_null() & pl.col("reason").is_null(),
        "This correction has no reason.",
        "Say what review found: every correction is reported.",
    )
    frame = _alerts_named(table, site, problems).with_columns(outcome)
    problems.raise_any()
    return replace(table, frame=frame)


def refuse_totals(crowd: Table, site: Site) -> None:
    """A row of totals has the word in place of its zone or times, or has neither."""
    zones = [zone.lower() for zone in site.zones]
    cells = pl.col(WINDOW)
    zone, times = pl.col("zone"), pl.col("start", "end")
    named = zone.str.contains(TOTAL) | (are_totals(zone) & pl.col("start").is_null())
    says_so = named & ~zone.str.to_lowercase().is_in(zones)
    totals = crowd.problems(
        pl.any_horizontal(says_so, are_totals(times)) | pl.all_horizontal(cells.is_null()),
        "This row looks like a total, not a count in one zone and period.",
        "Remove it: the rows are added up.",
    )
    Problems(totals).raise_any()


def require(table: Table, columns: Sequence[str], problems: Problems) -> None:
    for name in columns:
        cells = table.given(name) if name in ("score", "people") else table.frame[name]
        problems += table.problems(cells.is_null(), f"This row has no {name}.", "Fill it in.")


def spelled(table: Table, column: str, names: Sequence[str], problems: Problems) -> pl.Series:
    """A column of cameras or zones, spelled as in the study file. Unknown ones are problems."""
    usual = {place_key(name): name for name in names}
    typed = table.frame[column]
    meant = {name: usual.get(place_key(name)) for name in typed.drop_nulls().unique()}
    found = typed.replace_strict(meant, default=None, return_dtype=pl.String)
    if None not in meant.values():
        return found

    def fix(row: Row) -> str:
        if row["near"] is None:
            return choose_from(row[column], names)
        return f"The study has {row['near']!r}: {write_alike(row[column], row['near'])}"

    unknown = table.frame.filter(typed.is_not_null() & found.is_null() & typed.is_first_distinct())
    problems += row_problems(
        table.path,
        with_near(unknown, column, pl.Series(names)),
        lambda row: f"The {column} {row[column]!r} is unknown: no [[camera]] in the study has it.",
        fix,
    )
    return found


def _windows(
    table: Table, site: Site, problems: Problems, *, to_the_second: bool = False
) -> pl.DataFrame:
    start, end = (
        site.clock.read(table, name, problems, to_the_second=to_the_second) for name in WINDOW[1:]
    )
    problems += table.problems(
        end < start,
        lambda row: f"This ends ({row['end']}) before it starts ({row['start']}).",
        "Swap or correct the times.",
    )
    return table.frame.with_columns(spelled(table, "zone", site.zones, problems), start, end)


def _alerts_named(table: Table, site: Site, problems: Problems) -> pl.DataFrame:
    """The three columns that say which alert a row is about."""
    frame = table.frame.with_columns(
        spelled(table, "camera", list(site.cameras), problems),
        pl.col("candidate").str.normalize("NFC"),
    )
    return frame.with_columns(_logged=site.logged_times(Table(table.path, frame), problems))
