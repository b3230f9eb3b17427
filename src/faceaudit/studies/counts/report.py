"""The report on published totals: what they show, and how much rests on independence."""

from dataclasses import replace

import polars as pl

from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Measure
from faceaudit.core.record import ADJUSTED, MAIN
from faceaudit.report import adjustment, common, figures, headlines, tables
from faceaudit.report.findings import gaps, how_often, some_of
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, FirstPage, Point, Section, TextTable
from faceaudit.report.phrases import NONE, exactly, named, percent, rounded, term_name, term_title
from faceaudit.report.view import Error, Row, View
from faceaudit.text import count, listing

chart = figures.by_group

_RARE = 1e-4
"""A rate below this is given in a million."""
_WORST = (
    "At worst, each person got the same result every time, so that their repeated attempts add no "
    "evidence. Each finding was checked against that case, assuming that everyone made equally "
    "many attempts."
)


def summary(view: View) -> FirstPage:
    findings = [_how_often(view, error) for error in view.errors]
    for error in view.errors:
        does = "miss" if error.is_miss else "falsely match"
        split = [term for term in view.analysis.terms if view.estimates(error.measure, term)]
        if split:
            question = f"Does it {does} some groups more than others{_which(view, error)}?"
            findings.append(_qualified(view, error, gaps(view, error, question, split)))
    findings += filter(None, [adjustment.finding(view)])
    facts = [
        Point("System", common.system(view)),
        Point("Data", "Published totals, treated as if nobody was tested twice"),
    ]
    if (threshold := view.analysis.threshold) is not None:
        facts.append(Point("Threshold", f"{common.CUT_OFF}: {exactly(threshold)}"))
    limits = [
        "Whether the totals are right, or which attempts their publisher left out.",
        *common.limits(view),
    ]
    title = "What do these totals show of how often the system is wrong, and for whom?"
    lines = headlines.four_lines(view)
    if any(row["survives"] is not True for row in _firm(view)):
        doubt = "whether these findings hold if the same people were tested many times"
        lines[-1] = headlines.unknown_line(view, doubt)
    findings.append(_independence(view))
    return FirstPage(title, facts, findings, limits, [], lines=lines)


def sections(view: View) -> list[Section]:
    method = (
        f"Published totals of {listing(view.analysis.metrics)} were analysed, each threshold "
        "apart. Each row of totals was checked against its parts, and no attempt was counted twice."
        " With a column named people, each verdict is also checked for repeated attempts."
    )
    return [
        Section("The rates, as they were named", [_rates(view)]),
        *_clustering(view),
        common.every_number(view),
        *common.method(view, method, common.definitions(view, [])),
    ]


def _qualified(view: View, error: Error, found: Answer) -> Answer:
    """A gap that recurring people could explain says so where it is claimed."""
    pairs = view.result.comparisons.filter("primary", metric=error.metric.name, verdict="differs")
    if "survives" not in pairs.columns or pairs["survives"].any() or not pairs["survives"].count():
        return found
    return replace(
        found, detail="If the same people were tested many times, the gap shown could be chance."
    )


def _which(view: View, error: Error) -> str:
    """The metric's name, where two of them are of one kind of error."""
    alike = sum(other.is_miss == error.is_miss for other in view.errors)
    return f" ({error.metric.name})" if alike > 1 else ""


def _is_rare(row: Row) -> bool:
    return row["value"] is not None and (row["value"] or row["high"]) < _RARE


def _millionths(rate: float | None) -> str:
    return rounded(1e6 * rate).removesuffix(".0") if rate else "0"


def _how_often(view: View, error: Error) -> Answer:
    given = view.overall(error.measure)
    assert given is not None
    found, name = error.of(given), error.metric.name
    does, did, never = (
        ("miss the right person", "missed the right person", "missed nobody")
        if error.is_miss
        else ("match the wrong person", "made a false match", "made no false match")
    )
    answer, detail = how_often(found, did, never, error.trials)
    if _is_rare(found):
        value, low, high = (_millionths(found[end]) for end in ("value", "low", "high"))
        detail = f"The 95% range is {low} to {high} in a million."
        if found["events"]:
            counted = f"{found['events']:,} of {found['trials']:,}, or {value} in a million"
            answer = f"It {did} in {percent(found['value'])} of {error.trials} ({counted})."
    if error.metric.is_success:
        detail += f" As it was given, {name} is {tables.with_range(given)}."
        name = f"1 \N{MINUS SIGN} {name}"
    if view.analysis.thresholds and error.measure.threshold is None:
        detail += " The table gives no threshold for it."
    return Answer(f"How often does it {does} ({name})?", answer, detail)


def _independence(view: View) -> Answer:
    question = "What if the same people were tested many times?"
    taken = "Each attempt was counted as separate evidence."
    narrow = "If people were tested more than once, the ranges are too narrow"
    if not view.result.estimates["subjects"].count():
        detail = f"{narrow}, and a gap may be chance."
        return Answer(
            question, f"{taken} The table does not say how many people made them.", detail
        )
    rows = _firm(view)
    if not rows:
        return Answer(question, f"{taken} No finding above rests on that.", f"{narrow}.")
    points, said = [], []
    for survives, lead, words in (
        (False, "Might not hold:", "might not hold"),
        (True, "Would hold:", "would still hold"),
        (None, "Not checked:", "could not be checked, as the table does not count its people"),
    ):
        if own := [_about(view, row) for row in rows if row["survives"] is survives]:
            said.append(f"{count(len(own), 'finding')} {words}.")
            points.append(Point(lead, f"{some_of(own, rest='other finding')}."))
    return Answer(question, " ".join(said), f"{taken} {_WORST}", points)


def _firm(view: View) -> list[Row]:
    """The verdicts on the first page that settle something."""
    at_point = {error.measure for error in view.errors}
    return [
        row
        for row in _verdicts(view)
        if row["verdict"] not in ("inconclusive", "not_shown")
        and (
            "requirement" in row
            or row["primary"]
            or (
                row["condition"] == ADJUSTED
                and Measure(row["metric"], None, row["threshold"]) in at_point
            )
        )
    ]


def _about(view: View, row: Row) -> str:
    """A verdict as a phrase."""
    group = "everyone" if row["factor"] == ALL else named(row["factor"], row["group"])
    if "requirement" in row:
        return f"that {row['requirement']} is {row['verdict'].replace('_', ' ')} for {group}"
    name = next(error.name for error in view.errors if error.metric.name == row["metric"])
    gap = f"the {'adjusted ' * (row['condition'] == ADJUSTED)}gap in {name.lower()}"
    size = "real" if row["verdict"] == "differs" else "small"
    return f"that {gap} between {group} and {named(row['factor'], row['versus'])} is {size}"


def _rates(view: View) -> TextTable:
    rows = []
    for row in view.result.estimates.filter(pl.col("condition") != ADJUSTED).to_dicts():
        people, counted, rate = tables.rate_cells(row)
        if _is_rare(row):
            rate = f"{tables.with_range(row, _millionths)} in a million"
        labels = tables.measure_name(row), term_title(row["factor"]), tables.group_name(row)
        rows.append([*labels, people, counted, rate])
    columns = ["Measure", "Factor", "Group", *tables.RATE_COLUMNS]
    return TextTable("Each metric at each threshold", columns, rows, 3)


def _verdicts(view: View) -> list[Row]:
    return [*view.result.comparisons.to_dicts(), *view.result.requirements.to_dicts()]


def _clustering(view: View) -> list[Section]:
    every = _verdicts(view)
    if all(row["survives"] is None for row in every):
        return []
    rows = [
        [
            row.get("requirement") or tables.measure_name(row),
            row.get("condition", MAIN),
            term_name(row["factor"]),
            tables.group_name(row),
            row.get("versus", NONE),
            *((row[name] or NONE).replace("_", " ") for name in ("verdict", "worst_verdict")),
            {True: "yes", False: "no", None: "people not given"}[row["survives"]],
        ]
        for row in every[: tables.MOST_COMPARISONS]
    ]
    columns = ["Measure", "Condition", "Factor", "Group", "Versus", "Verdict", "At worst"]
    caption = f"{len(rows):,} of {count(len(every), 'verdict')}, as in the saved tables"
    table = TextTable(caption, [*columns, "Survives"], rows, 8)
    return [Section("If the same people recur (the worst clustering)", [_WORST, table])]


PAGE = Page(summary, chart, sections)
