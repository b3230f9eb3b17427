"""A deployment without volunteers: one row an alert, with its outcome, and the crowd as counts.

Its records are looser than a trial's logs. A day may stand for a time, and sites need not be
listed. Candidates are real people on a watchlist: their ids serve to merge repeats, and go no
further.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from faceaudit.core.grouping import check_names, fit_grouping
from faceaudit.core.groups import factors_of
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN
from faceaudit.core.study import Findings
from faceaudit.core.transactions import Transactions
from faceaudit.errors import Problems, refuse
from faceaudit.inputs.tables import MISSING, ROW, Table, read_table
from faceaudit.inputs.values import DAY
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, if_any
from faceaudit.studies.live.alert_counts import false_alerts, grouped, spread
from faceaudit.studies.live.alert_rates import ALERTS, OUTCOME, Deployment
from faceaudit.studies.live.logs import (
    DEPLOYMENT_COLUMNS,
    checked_conditions,
    notes_of,
    refuse_totals,
    reportable,
    with_factors,
    with_people,
)
from faceaudit.studies.live.options import LiveOptions
from faceaudit.studies.live.site import (
    TIME,
    WINDOW,
    Site,
    clashes,
    crowd_by_conditions,
    ends_early,
    in_every_zone,
    place_key,
    site_of,
    with_conditions,
)
from faceaudit.studies.live.slips import deployment_slips, label_notes, label_slips

_MOST_SITES = 30
"""More are compared only when asked for: the pairs grow with the square of their number."""


def deployment_findings(options: LiveOptions) -> Findings:
    """The recipe of a live study that has no passes."""
    log, crowd, conditions, sites = _tables(options)
    notes = notes_of(log, crowd, conditions)
    slips = deployment_slips(options, log, crowd)  # First, since later checks would misname them.
    thresholds, floor = _thresholds(options, log, notes)

    places = ["zone", "site"] if sites else []
    named = factors_of([*options.by, *options.environment])
    exploratory = [*_attributes(conditions), *options.environment]
    if 1 < sites <= _MOST_SITES and not {*places} & {*named}:
        exploratory.append("site")
    factors = [f for f in factors_of([*named, *exploratory]) if f not in DEPLOYMENT_COLUMNS]
    attributes = _attributes(log, crowd, conditions)
    check_names([*dict.fromkeys(attributes + places)], options, exploratory)

    alerts = _merged(log.frame, factors, options, scored=bool(thresholds))
    alerts = with_conditions(alerts, TIME, conditions)
    seen, steady = pl.DataFrame({"people": [0]}), []
    if crowd:
        # A column of the crowd that has one value at a time, such as the weather, is a condition.
        steady = [name for name in _attributes(crowd) if not clashes(crowd, name)]
        periods = crowd.with_frame(crowd.frame.select(*WINDOW, ROW, *steady))
        alerts = with_conditions(alerts, TIME, periods)
        seen = with_factors(crowd.frame, factors, "start", "end", "people")
        seen = crowd_by_conditions(seen, conditions)
    rows = pl.concat([alerts.with_columns(people=0), seen], how="diagonal_relaxed").select(
        *("zone", "score", "merged_at", OUTCOME),
        *(name for name in factors if name != "site" and name in attributes),
        site="zone",
        crowd_passes="people",
        subject=pl.coalesce("candidate", pl.int_range(pl.len()).cast(pl.String)),
        mated=False,
        acquired=True,
        gallery_size=pl.lit(options.watchlist_size, pl.Int64),
    )
    # With candidates as its subjects, this refuses a column that holds their names.
    grouping = fit_grouping(rows, [*dict.fromkeys(attributes + places)], options, (), exploratory)
    grouping = replace(grouping, notes=[n for n in grouping.notes if n.kind != "missing_label"])
    occasion = [*_attributes(conditions), *steady, *places, *options.environment]
    main = Transactions(
        grouped(rows.drop("subject"), grouping),
        ALERTS,
        options.lower_is_closer,
        thresholds,
        ranked=False,
        personal=[factor for factor in grouping.factors if factor not in occasion],
    )
    deployment = Deployment(
        cameras=log.cells("camera").drop_nulls().n_unique(),
        zones=sites,
        alerts=log.frame.height,
        logged_from=floor,
        crowd="counted" if crowd else None,
        conditions=[factor for factor in grouping.factors if factor in occasion],
    )
    return Findings(
        {MAIN: main},
        grouping,
        Origin(),
        notes=[*notes, *label_notes(main, grouping.factors)],
        analysis={"scored_from": floor},
        details={"deployment": deployment},
        slips=[*slips, *label_slips(options, main)],
    )


def _attributes(*tables: Table | None) -> list[str]:
    return [name for one in filter(None, tables) for name in one.other_columns(DEPLOYMENT_COLUMNS)]


def _thresholds(options: LiveOptions, log: Table, notes: list[Note]) -> tuple[list[float], float]:
    """Those to report, and the most lenient score logged. With none given, every alert counts."""
    scores, name = log.frame["score"], log.path.name
    if scores.count() and options.threshold:
        fix = "Fill it in, or give no threshold, so that every alert counts."
        log.check(scores.is_null(), "This alert has no score.", fix)
        weaker = int((options.sign * scores < options.sign * options.threshold[0]).sum())
        if weaker == len(scores):
            what = f"No alert's score passes the threshold {options.threshold[0]:g}."
            fix = "Check lower_is_closer, and give it on the scale of the scores, or give none."
            raise refuse(what, fix, options.study)
        what = "{table} has {n:row/rows} whose score does not pass the threshold, not counted."
        fix = "If officers acted on them, give no threshold."
        notes += if_any(for_board("weak_alerts", what, fix, table=name, n=weaker))
        return reportable(options, [log], notes)
    if scores.has_nulls() or scores.is_empty():
        if scores.count() or options.threshold:
            what = "{table} lacks scores, so no threshold applies and every alert counts."
            notes.append(for_board("no_scores", what, table=name))
        return [], 0.0
    weakest = float(scores.sort(descending=options.lower_is_closer)[0])
    what = "No threshold was given, so every alert counts. The weakest scored {score:g}."
    notes.append(for_board("no_threshold", what, score=weakest))
    return [weakest], weakest


def _merged(
    alerts: pl.DataFrame, factors: list[str], options: LiveOptions, *, scored: bool
) -> pl.DataFrame:
    """Repeats count once. Alerts with opposite outcomes were for two people, and stay apart."""
    gap, sign = options.merge_gap, options.sign
    score = pl.col("score") if scored else pl.lit(0.0)
    who = pl.when("_timed").then("id " + pl.col("candidate")).fill_null(pl.format("row {}", ROW))
    alerts = with_factors(alerts, factors, "time", "score", "candidate", "outcome", "_timed", ROW)
    alerts = alerts.with_columns(
        score=score, _closeness=sign * score, _own=False, _id="candidate", candidate=who
    )
    alerts = spread(alerts, ["outcome"], gap, -float("inf"))
    outcome = pl.col("outcome").fill_null("unknown")
    alerts = alerts.with_columns(outcome.alias(OUTCOME), candidate=outcome + pl.col("candidate"))
    alerts = spread(alerts, [f for f in factors if f in alerts.columns], gap, -float("inf"))
    return false_alerts(alerts, gap).with_columns(
        candidate="_id", score=pl.when(scored).then("score")
    )


# Reading the records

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


def _tables(options: LiveOptions) -> tuple[Table, Table | None, Table | None, int]:
    """The alerts, the crowd and the conditions, and how many sites they name.

    If the alerts or the crowd name none, all is taken as one place, and only times are matched.
    """
    site, problems = site_of(options), Problems()
    usual = {place_key(name): camera.zone for name, camera in site.cameras.items()}
    usual |= {place_key(zone): zone for zone in site.zones}

    def with_zones(table: Table) -> Table:
        """A site that the study file does not list keeps its first spelling."""
        names = table.frame["zone"].drop_nulls().unique(maintain_order=True)
        meant = {name: usual.setdefault(place_key(name), name) for name in names}
        return table.with_columns(pl.col("zone").replace(meant))

    log, is_sited = _read_alerts(options, site, problems)
    log, crowd, conditions = with_zones(log), None, None
    by_day = not log.frame["_timed"].all()
    if options.crowd:
        crowd, has_sites = _with_sites(_read(options.crowd, "people"), problems)
        crowd = with_people(crowd, problems)
        crowd, is_sited = with_zones(_periods(crowd, site, by_day, problems)), is_sited & has_sites
    zones = pl.concat(table.frame["zone"] for table in filter(None, (log, crowd))).unique().sort()
    if options.conditions:
        conditions, _ = _with_sites(_read(options.conditions), Problems())  # A site may be empty.
        conditions = with_zones(_periods(conditions, site, by_day, problems))
        conditions = in_every_zone(conditions, zones.to_list())
    site.clock.check(problems)
    problems.raise_any()
    if not is_sited:
        everywhere = pl.lit("everywhere").alias("zone")
        log = log.with_columns(everywhere)
        conditions = conditions and conditions.with_columns(everywhere)
        # Two sites' counts for one period are no repeat.
        typed = pl.concat_str("zone", "_typed", ignore_nulls=True).alias("_typed")
        crowd = crowd and crowd.with_columns(everywhere, typed)
    return log, crowd, conditions and checked_conditions(conditions), len(zones) * is_sited


def _read_alerts(options: LiveOptions, site: Site, problems: Problems) -> tuple[Table, bool]:
    """As `_with_sites` gives them. ``_timed`` says whether an alert has more than a day."""
    assert options.alerts is not None
    table = _read(options.alerts, "outcome", may_be_empty=True)
    if not {"date", "time"} & {*table.frame.columns}:
        what = "These alerts have no column 'time' or 'date'."
        raise refuse(what, "Add one, or name yours under [columns.alerts].", table.path)
    when = _dated(table, "time")
    if when.str.contains(_MIDNIGHT).all():  # So a spreadsheet saves days.
        when = when.str.replace(_MIDNIGHT, "")
    is_day = when.str.contains(_DAY).fill_null(False)
    table = table.with_columns(
        table.text("candidate").str.normalize("NFC"),
        table.finite_numbers("score", problems),
        _outcomes(table, options.outcomes, problems),
        time=when.zip_with(~is_day, when + " 00:00:00"),
        _timed=~is_day,
    )
    if not (site.cameras and "camera" in table.frame.columns):
        return _with_sites(table.with_columns(site.clock.read(table, "time", problems)), problems)
    problems += table.empty("camera")
    logged = site.logged(table, problems)
    problems.raise_any()
    time = pl.when("_timed").then("time").otherwise("_logged")
    return table.with_frame(site.placed(logged.frame)).with_columns(time=time), True


def _with_sites(table: Table, problems: Problems) -> tuple[Table, bool]:
    """With each row's ``zone``, which may be its camera; and whether the table has either."""
    place = "zone" if "zone" in table.frame.columns else "camera"
    problems += table.empty(place)
    return table.with_columns(zone=table.text(place)), place in table.frame.columns


def _periods(table: Table, site: Site, by_day: bool, problems: Problems) -> Table:
    """With ``start`` and ``end``. A period that ends on a day includes that day.

    If some alerts are known only ``by_day``, every period is widened to whole days.
    """
    given = {*table.frame.columns}
    if "date" not in given and not {"start", "end"} <= given:
        what = "This table has no column 'date', nor 'start' and 'end'."
        raise refuse(what, "Say which day or period each row is for.", table.path)
    table = table.with_columns(_dated(table, "start"), _dated(table, "end"))
    refuse_totals(table, site)
    ends = pl.col("start", "end")
    table = table.with_columns(_typed=pl.when(by_day).then(pl.concat_str(ends)))
    if by_day:
        table = table.with_columns(ends.str.replace(r"[Tt ]\d{1,2}:\d\d.*$", ""))
    for name, time in (("start", " 00:00:00"), ("end", " 23:59:59.999")):
        is_day = pl.col(name).str.contains(_DAY)
        table = table.with_columns(pl.when(is_day).then(pl.col(name) + time).otherwise(name))
    start, end = (site.clock.read(table, name, problems) for name in ("start", "end"))
    if "date" in given:  # An evening may run past midnight.
        end = end + DAY * (end < start).cast(pl.Int64)
    problems += ends_early(table, end < start)
    kept = table.frame.drop("date", "time", "camera", strict=False)
    return table.with_frame(kept).with_columns(start, end)


def _read(path: Input, *required: str, may_be_empty: bool = False) -> Table:
    aliases = {"site": "zone", "location": "zone", "day": "date", "faces": "people"}
    optional = [name for name in DEPLOYMENT_COLUMNS if name not in required]
    table = read_table(path, required, optional, aliases=aliases, may_be_empty=may_be_empty)
    table.check(
        table.text("date").str.contains(r"^\d+([.,]\d+)?$"),
        "The date {date!r} is a number: a spreadsheet may have changed it.".format_map,
        "Write it as 2022-07-31.",
    )
    return table


def _dated(table: Table, column: str) -> pl.Series:
    """A column of times. The row's ``date`` completes a time of day, or stands in for none."""
    day, time = table.text("date").str.replace(_MIDNIGHT, ""), table.text(column)
    both = pl.when(time.str.contains(_HOUR) & day.is_not_null()).then(day + " " + time)
    return table.frame.select(pl.coalesce(both, time, day).alias(column)).to_series()


def _outcomes(table: Table, words: Mapping[Any, Sequence[str]], problems: Problems) -> pl.Series:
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
        "The outcome {outcome!r} does not say if it was the right person.".format_map,
        "Write mated or false, or leave it empty. Or list the word as mated, false or unknown "
        "under [outcomes] in the study file.",
    )
    return found.replace("unknown", None)
