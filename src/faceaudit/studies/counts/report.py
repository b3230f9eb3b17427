"""The report on published totals: what they show, and how much rests on independence."""

from dataclasses import replace

import polars as pl

from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Measure
from faceaudit.core.record import ADJUSTED, MAIN
from faceaudit.report import defaults, headlines, tables
from faceaudit.report.findings import adjusted_gap, gaps, some_of
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Point, Section, TextTable
from faceaudit.report.phrases import NONE, exactly, rounded
from faceaudit.report.view import Error, Row, View
from faceaudit.text import count, listing

_RARE = 1e-4
"""A rate below this is given in a million."""
_WORST = (
    "At worst, each person got the same result every time, so that their repeated attempts add no "
    "evidence. Each finding was checked against that case, assuming that everyone made equally "
    "many attempts."
)


def _findings(view: View) -> list[Answer | None]:
    findings = [_rate(view, error) for error in view.errors]
    for error in view.errors:
        split = [term for term in view.analysis.terms if view.estimates(error.measure, term)]
        if split:
            does = error.words.does
            question = f"Does it {does} some groups more than others{_which(view, error)}?"
            findings.append(_qualified(view, error, gaps(view, error, question, split)))
    return [*findings, adjusted_gap(view), _independence(view)]


def _facts(view: View) -> list[Point]:
    facts = [
        Point("System", defaults.system(view)),
        Point("Data", "Published totals, treated as if nobody was tested twice"),
    ]
    if (threshold := view.analysis.threshold) is not None:
        facts.append(Point("Threshold", f"{defaults.CUT_OFF}: {exactly(threshold)}"))
    return facts


def _limits(view: View) -> list[str]:
    own = "Whether the totals are right, or which attempts their publisher left out."
    return [own, *defaults.limits(view)]


def _unknown(view: View) -> str:
    if all(row["survives"] for row in _firm(view)):
        return headlines.unknown(view)
    recurring = "whether these findings hold if the same people were tested many times"
    return headlines.unknown(view, recurring)


def _method(view: View) -> str:
    return (
        f"Published totals of {listing(view.analysis.metrics)} were analysed, each threshold "
        "apart. Each row of totals was checked against its parts, and no attempt was counted twice."
        " With a column named people, each verdict is also checked for repeated attempts."
    )


def _evidence(view: View) -> list[Section]:
    return [Section("The rates, as they were named", [_rates(view)]), *_clustering(view)]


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


def _rate(view: View, error: Error) -> Answer:
    """How often an error was made, with the name and the form in which it was published."""
    given = view.overall(error.measure)
    assert given is not None
    found, name, also = error.of(given), error.metric.name, []
    if _is_rare(found):
        value, low, high = (_millionths(found[end]) for end in ("value", "low", "high"))
        also.append(
            f"The rate is {value} in a million, and its range {low} to {high} in a million."
        )
    if error.metric.is_success:
        also.append(f"As it was given, {name} is {tables.with_range(given)}.")
        name = f"1 \N{MINUS SIGN} {name}"
    if view.analysis.thresholds and error.measure.threshold is None:
        also.append("The table gives no threshold for it.")
    does = "miss the right person" if error.is_miss else "match the wrong person"
    answer = headlines.how_often(view, error, " ".join(also))
    return replace(answer, question=f"How often does it {does} ({name})?")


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
    group = "everyone" if row["factor"] == ALL else view.named(row["factor"], row["group"])
    if "requirement" in row:
        return f"that {row['requirement']} is {row['verdict'].replace('_', ' ')} for {group}"
    name = next(error.name for error in view.errors if error.metric.name == row["metric"])
    gap = f"the {'adjusted ' * (row['condition'] == ADJUSTED)}gap in {name.lower()}"
    size = "real" if row["verdict"] == "differs" else "small"
    return f"that {gap} between {group} and {view.named(row['factor'], row['versus'])} is {size}"


def _rates(view: View) -> TextTable:
    rows = []
    for row in view.result.estimates.filter(pl.col("condition") != ADJUSTED).to_dicts():
        people, counted, rate = tables.rate_cells(row)
        if _is_rare(row):
            rate = f"{tables.with_range(row, _millionths)} in a million"
        labels = tables.measure_name(row), view.title(row["factor"]), view.label(row)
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
            view.name(row["factor"]),
            view.label(row),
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


PAGE = Page(
    "What do these totals show of how often the system is wrong, and for whom?",
    unknown=_unknown,
    facts=_facts,
    findings=_findings,
    limits=_limits,
    evidence=_evidence,
    method=_method,
)
