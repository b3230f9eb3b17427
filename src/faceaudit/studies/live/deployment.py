"""A deployment without volunteers: one row an alert, with its outcome, and the crowd as counts.

Candidates are real people on a watchlist. Their ids serve to merge repeats, and go no further.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from faceaudit.core.grouping import Grouping, fit_grouping
from faceaudit.core.groups import factors_of
from faceaudit.core.slips import Slip, warnings_of
from faceaudit.core.transactions import Transactions
from faceaudit.errors import Problems, refuse
from faceaudit.inputs.tables import ROW, Table, about, without_missing
from faceaudit.notes import Note, for_board
from faceaudit.studies.live.clock import SECOND
from faceaudit.studies.live.counting import false_alerts, spread
from faceaudit.studies.live.deployment_records import COLUMNS, Records, as_one_place
from faceaudit.studies.live.logs import WINDOW
from faceaudit.studies.live.metrics import ALERTS, OUTCOME
from faceaudit.studies.live.options import LiveOptions
from faceaudit.studies.live.record import Deployment
from faceaudit.studies.live.slips import label_slips, record_slips
from faceaudit.studies.live.transactions import grouped
from faceaudit.studies.live.trial import (
    MIDDLE,
    check_conditions,
    site_of,
    split_crowd,
    with_conditions,
)
from faceaudit.studies.live.vendor import reportable

_MOST_SITES = 30
"""More are compared only when asked for: the pairs grow with the square of their number."""


@dataclass(frozen=True, eq=False)
class Evidence:
    transactions: Transactions
    grouping: Grouping
    deployment: Deployment
    notes: list[Note]
    slips: list[Slip]


def read_deployment(options: LiveOptions) -> Evidence:
    log, crowd, conditions, sites = _tables(options)
    tables = list(filter(None, (log, crowd, conditions)))
    notes = [note for table in tables for note in about(table.path.name, table.notes)]
    slips = record_slips(options, site_of(options), log, crowd)
    warnings_of(slips)  # Refuse now what the checks below would misname.
    thresholds, floor = _thresholds(options, log, notes)

    # A column of the crowd that has one value at a time, such as the weather, is a condition.
    of_periods = _of_periods(crowd) if crowd else None
    occasion = [
        name
        for table in filter(None, (conditions, of_periods))
        for name in table.other_columns(COLUMNS)
    ]
    attributes = [name for table in tables for name in table.other_columns(COLUMNS)]
    places = ["zone", "site"] if sites else []
    named = factors_of([*options.by, *options.environment])
    exploratory = [*(conditions.other_columns(COLUMNS) if conditions else []), *options.environment]
    if 1 < sites <= _MOST_SITES and not {*places} & {*named}:
        exploratory.append("site")
    factors = [name for name in factors_of([*named, *exploratory]) if name not in COLUMNS]

    def cleaned(table: Table, *kept: str) -> pl.DataFrame:
        given = [pl.col(name).str.normalize() for name in factors if name in table.frame.columns]
        return table.frame.select("zone", *kept, *map(without_missing, given))

    alerts = cleaned(log, "time", "score", "candidate", "outcome", "_timed", ROW)
    alerts = _merged(alerts, factors, options, scored=bool(thresholds))
    for table in (conditions, of_periods):
        alerts = with_conditions(alerts, pl.col("time"), table)
    seen = pl.DataFrame({"people": [0]})
    if crowd:
        seen = split_crowd(cleaned(crowd, "start", "end", "people"), conditions)
        seen = with_conditions(seen, MIDDLE, conditions)
    rows = pl.concat([alerts.with_columns(people=0), seen], how="diagonal_relaxed").select(
        *(pl.col(name) for name in ("zone", "score", "merged_at", OUTCOME)),
        *(pl.col(name) for name in factors if name != "site" and name in attributes),
        site="zone",
        crowd_passes="people",
        subject=pl.coalesce("candidate", pl.int_range(pl.len()).cast(pl.String)),
        mated=False,
        acquired=True,
        gallery_size=pl.lit(options.watchlist_size, pl.Int64),
    )
    # With candidates as its subjects, this refuses a column that holds their names.
    attributes = list(dict.fromkeys([*attributes, *places]))
    grouping = fit_grouping(rows, attributes, options, (), exploratory)
    grouping = replace(grouping, notes=[n for n in grouping.notes if n.kind != "missing_label"])
    occasion += [*places, *options.environment]
    main = Transactions(
        grouped(rows.drop("subject"), grouping),
        ALERTS,
        options.lower_is_closer,
        thresholds,
        ranked=False,
        personal=[factor for factor in grouping.factors if factor not in occasion],
    )
    slips += label_slips(options, main)
    deployment = Deployment(
        cameras=log.frame.select(log.text("camera").drop_nulls().n_unique()).item(),
        zones=sites,
        alerts=log.frame.height,
        logged_from=floor,
        crowd="counted" if crowd else None,
        conditions=[factor for factor in grouping.factors if factor in occasion],
    )
    return Evidence(main, grouping, deployment, [*notes, *_lacking(main, grouping)], slips)


def _tables(options: LiveOptions) -> tuple[Table, Table | None, Table | None, int]:
    """The alerts, the crowd and the conditions, and how many sites they name."""
    assert options.alerts is not None
    records = Records(site_of(options))
    log = records.alerts(options.alerts, {str(k): v for k, v in options.outcomes.items()})
    crowd = records.crowd(options.crowd) if options.crowd else None
    sited = records.sited and not (crowd and crowd.frame["zone"].has_nulls())
    if not sited:
        if crowd:  # Two sites' counts for one period are no repeat.
            typed = pl.concat_str("zone", pl.col("^_typed$"), ignore_nulls=True)
            crowd = replace(crowd, frame=crowd.frame.with_columns(_typed=typed))
        log, crowd = as_one_place(log), crowd and as_one_place(crowd)
    zones = pl.concat(table.frame["zone"] for table in filter(None, (log, crowd))).unique().sort()
    conditions = None
    if options.conditions:
        conditions = records.conditions(options.conditions, zones.to_list())
        conditions = conditions if sited else as_one_place(conditions)
    records.site.clock.check(records.problems)
    records.problems.raise_any()
    if conditions:
        check_conditions(conditions, records.problems)
        records.problems.raise_any()
    return log, crowd, conditions, len(zones) if sited else 0


def _of_periods(crowd: Table) -> Table:
    """The crowd's columns that do not split it."""
    kept = []
    for name in crowd.other_columns(COLUMNS):
        clashes = Problems()
        check_conditions(Table(crowd.path, crowd.frame.select(*WINDOW, ROW, name)), clashes)
        kept += [] if clashes else [name]
    return Table(crowd.path, crowd.frame.select(*WINDOW, ROW, *kept))


def _thresholds(options: LiveOptions, log: Table, notes: list[Note]) -> tuple[list[float], float]:
    """Those to report, and the most lenient score logged. With none given, every alert counts."""
    scores, name = log.frame["score"], log.path.name
    if scores.count() and options.threshold:
        fix = "Fill it in, or give no threshold, so that every alert counts."
        Problems(log.problems(scores.is_null(), "This alert has no score.", fix)).raise_any()
        sign = -1 if options.lower_is_closer else 1
        weaker = int((sign * scores < sign * options.threshold[0]).sum())
        if weaker == len(scores):
            what = f"No alert's score passes the threshold {options.threshold[0]:g}."
            fix = "Check lower_is_closer, and give it on the scale of the scores, or give none."
            raise refuse(what, fix, options.study)
        if weaker:
            notes.append(
                for_board(
                    "weak_alerts",
                    "{table} has {n:row/rows} with a score that does not pass the threshold. They "
                    "are not counted.",
                    "If officers acted on them, give no threshold.",
                    table=name,
                    n=weaker,
                )
            )
        return reportable(options, [log], notes)
    if scores.has_nulls() or scores.is_empty():
        if scores.count() or options.threshold:
            notes.append(
                for_board(
                    "no_scores",
                    "{table} lacks scores, so no threshold applies and every alert counts.",
                    table=name,
                )
            )
        return [], 0.0
    weakest = float(scores.sort(descending=options.lower_is_closer)[0])
    notes.append(
        for_board(
            "no_threshold",
            "No threshold was given, so every alert counts. The weakest scored {score:g}.",
            score=weakest,
        )
    )
    return [weakest], weakest


def _merged(
    alerts: pl.DataFrame, factors: list[str], options: LiveOptions, *, scored: bool
) -> pl.DataFrame:
    """Repeats count once. Alerts with opposite outcomes were for two people, and stay apart."""
    gap, sign = round(options.merge_seconds * SECOND), -1 if options.lower_is_closer else 1
    score = pl.col("score") if scored else pl.lit(0.0)
    who = pl.when("_timed").then("id " + pl.col("candidate")).fill_null(pl.format("row {}", ROW))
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


def _lacking(main: Transactions, grouping: Grouping) -> Iterator[Note]:
    raised = main.accepts(main.thresholds[0] if main.thresholds else None)
    alerts = main.table.filter(raised, pl.col(OUTCOME).is_in(["false", "unknown"]))
    crowd = main.table.filter(pl.col("crowd_passes") > 0)
    for factor in grouping.factors:
        if lacking := alerts[factor].null_count():
            yield (
                for_board(
                    "unlabelled_alerts",
                    "There is no {factor} for {n:alert/alerts} that may have been false. Each "
                    "group's range allows for all of them being its own.",
                    factor=factor,
                    n=lacking,
                )
            )
        if 0 < crowd[factor].count() < crowd.height:
            yield for_board(
                "unlabelled_crowd",
                "Part of the crowd has no {factor}, which can overstate a group's rate.",
                factor=factor,
            )
