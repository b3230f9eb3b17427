"""Reading the records of a real deployment: alerts with their outcomes, and the faces seen.

They are looser than a trial's logs. A day may stand for a time, and sites need not be listed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from faceaudit.errors import Problems, refuse
from faceaudit.inputs.tables import MISSING, Table, read_table
from faceaudit.inputs.values import DAY
from faceaudit.memory import Input
from faceaudit.studies.live import logs
from faceaudit.studies.live.logs import WINDOW, Site, place_key

COLUMNS = ("date", "time", "camera", "candidate", "score", "outcome", "people", *WINDOW)
"""Any other column is a factor."""

_NOUN = "( (alert|alarm|match|positive|identification|id))?"
_WORDS = {
    "mated": f"(confirmed )?(mated|true|correct|genuine){_NOUN}|(confirmed|verified){_NOUN}|tp"
    "|same person",
    "false": f"(confirmed )?(false|incorrect|wrong){_NOUN}|fp|non ?mated|not? (a )?match"
    "|mismatch|misidentified|misidentification|(wrong|different) person",
    "unknown": "|unknown|unconfirmed|unverified|unresolved|pending|no outcome|lost( in crowd)?"
    "|not (known|stated|recorded|confirmed|verified|checked|stopped|engaged|located)",
}
"""Not yes, no, match or positive, which are written for opposite things."""

_DAY = r"(?i)^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|[^:]*[a-z]{3}[^:]*\d)$"
_HOUR = r"^\d{1,2}:\d\d"
_MIDNIGHT = r"[Tt ]0?0:00(:00(\.0+)?)?$"
_EVERYWHERE = "everywhere"


@dataclass
class Records:
    """Reads one deployment's tables, the alerts first, and spells each site one way in all."""

    site: Site
    problems: Problems = field(default_factory=Problems)
    by_day: bool = False
    """Whether some alerts have only a day. Every period is then widened to whole days."""
    sited: bool = True
    """Whether the alerts say where they were raised."""
    _spellings: dict[str, str] = field(default_factory=dict)

    def alerts(self, path: Input, words: Mapping[str, Sequence[str]]) -> Table:
        """With ``zone``, ``time``, ``score``, ``outcome``, and ``_timed``: not by day alone."""
        table = _read(path, "outcome", may_be_empty=True)
        problems, frame = self.problems, table.frame
        if not {"date", "time"} & {*frame.columns}:
            what = "These alerts have no column 'time' or 'date'."
            raise refuse(what, "Add one, or name yours under [columns.alerts].", path)
        when = _dated(table, "time")
        if when.str.contains(_MIDNIGHT).all():  # So a spreadsheet saves days.
            when = when.str.replace(_MIDNIGHT, "")
        is_day = when.str.contains(_DAY).fill_null(False)
        self.by_day = is_day.any()
        self.sited = bool({"zone", "camera"} & {*frame.columns})
        frame = frame.with_columns(
            table.text("candidate").str.normalize("NFC"),
            table.numbers("score", problems),
            _outcomes(table, words, problems),
            time=when.zip_with(~is_day, when + " 00:00:00"),
            _timed=~is_day,
        )
        problems += table.problems(
            frame["score"].is_infinite(), "This score is infinite.", "Correct it."
        )
        table = replace(table, frame=frame)
        if self.site.cameras and "camera" in frame.columns:
            logs.require(table, ["camera"], problems)
            frame = frame.with_columns(
                logs.spelled(table, "camera", [*self.site.cameras], problems)
            )
            logged = self.site.logged_times(Table(path, frame), problems)
            problems.raise_any()
            frame = self.site.placed(frame.with_columns(_logged=logged))
            time = pl.when("_timed").then("time").otherwise("_logged")
            return replace(table, frame=frame.with_columns(time=time))
        place = "zone" if "zone" in frame.columns else "camera"
        logs.require(table, [place] if self.sited else [], problems)
        times = self.site.clock.read(table, "time", problems)
        return replace(table, frame=frame.with_columns(times, zone=self._zones(table, place)))

    def crowd(self, path: Input) -> Table:
        table = _read(path, "people")
        place = "zone" if "zone" in table.frame.columns else "camera"
        logs.require(
            table, [name for name in [place] if name in table.frame.columns], self.problems
        )
        people = logs.people_in(table, self.problems)
        periods = self._periods(table, place)
        return replace(table, frame=periods.with_columns(people))

    def conditions(self, path: Input, zones: Sequence[str]) -> Table:
        """A row with no site holds for every one."""
        table = _read(path)
        zone = pl.col("zone")
        every = pl.when(zone.is_null()).then(list(zones)).otherwise(pl.concat_list(zone))
        periods = self._periods(table, "zone").with_columns(zone=every).explode("zone")
        return replace(table, frame=periods)

    def _periods(self, table: Table, place: str) -> pl.DataFrame:
        """A period that ends on a day includes that day."""
        given = {*table.frame.columns}
        if "date" not in given and not {"start", "end"} <= given:
            what = "This table has no column 'date', nor 'start' and 'end'."
            raise refuse(what, "Say which day or period each row is for.", table.path)
        frame = table.frame.with_columns(_dated(table, "start"), _dated(table, "end"))
        ends = pl.col("start", "end")
        logs.refuse_totals(Table(table.path, frame.with_columns(zone=table.text(place))), self.site)
        if self.by_day:
            frame = frame.with_columns(_typed=pl.concat_str(ends))
            frame = frame.with_columns(ends.str.replace(r"[Tt ]\d{1,2}:\d\d.*$", ""))
        frame = frame.with_columns(
            pl.when(pl.col(name).str.contains(_DAY)).then(pl.col(name) + time).otherwise(name)
            for name, time in (("start", " 00:00:00"), ("end", " 23:59:59.999"))
        )
        start, end = (
            self.site.clock.read(Table(table.path, frame), name, self.problems)
            for name in WINDOW[1:]
        )
        if "date" in given:  # An evening may run past midnight.
            end = end + DAY * (end < start).cast(pl.Int64)
        self.problems += table.problems(
            end < start, "This ends before it starts.", "Swap or correct the times."
        )
        kept = frame.drop("date", "time", "camera", strict=False)
        return kept.with_columns(start, end, zone=self._zones(table, place))

    def _zones(self, table: Table, column: str) -> pl.Series:
        typed = table.frame.select(table.text(column)).to_series()
        known = {place_key(name): post.zone for name, post in self.site.cameras.items()}
        known |= {place_key(zone): zone for zone in self.site.zones}
        meant = {
            name: known.get(key := place_key(name)) or self._spellings.setdefault(key, name)
            for name in typed.drop_nulls().unique(maintain_order=True)
        }
        return typed.replace_strict(meant, default=None, return_dtype=pl.String)


def as_one_place(table: Table) -> Table:
    """For records of which one names no sites, so that only times can be matched."""
    return replace(table, frame=table.frame.with_columns(zone=pl.lit(_EVERYWHERE)))


def _read(path: Input, *required: str, may_be_empty: bool = False) -> Table:
    aliases = {"site": "zone", "location": "zone", "day": "date", "faces": "people"}
    optional = [name for name in COLUMNS if name not in required]
    table = read_table(path, required, optional, aliases=aliases, may_be_empty=may_be_empty)
    numbered = table.problems(
        table.text("date").str.contains(r"^\d+([.,]\d+)?$"),
        lambda row: f"The date {row['date']!r} is a number: a spreadsheet may have changed it.",
        "Write it as 2022-07-31.",
    )
    Problems(numbered).raise_any()
    return table


def _dated(table: Table, column: str) -> pl.Series:
    """A column of times. The row's ``date`` completes a time of day, or stands in for none."""
    day, time = table.text("date").str.replace(_MIDNIGHT, ""), table.text(column)
    both = pl.when(time.str.contains(_HOUR) & day.is_not_null()).then(day + " " + time)
    return table.frame.select(pl.coalesce(both, time, day).alias(column)).to_series()


def _outcomes(table: Table, words: Mapping[str, Sequence[str]], problems: Problems) -> pl.Series:
    """``mated``, ``false``, or null where nobody found out."""

    def plain(text: pl.Expr) -> pl.Expr:
        return text.str.to_lowercase().str.replace_all(r"[\s_.()-]+", " ").str.strip_chars()

    own = {pl.select(plain(pl.lit(word))).item(): kind for kind in words for word in words[kind]}
    text = plain(pl.col("outcome")).fill_null("")
    found = table.frame.select(
        outcome=pl.coalesce(
            text.replace_strict(own, default=None, return_dtype=pl.String),
            *(pl.when(text.str.contains(f"^({w})$")).then(pl.lit(k)) for k, w in _WORDS.items()),
            pl.when(text.is_in(MISSING)).then(pl.lit("unknown")),
        )
    ).to_series()
    problems += table.problems(
        found.is_null() & table.frame["outcome"].is_first_distinct(),
        lambda row: f"The outcome {row['outcome']!r} does not say if it was the right person.",
        "Write mated or false, or leave it empty. Or list the word as mated, false or unknown "
        "under [outcomes] in the study file.",
    )
    return found.replace("unknown", None)
