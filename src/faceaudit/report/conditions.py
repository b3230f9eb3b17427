"""What a report says of groups within each condition, of degraded pictures, and of discarding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, product

from faceaudit.core.environment import DISCARD_RATE, NO_FACE
from faceaudit.core.groups import ALL, joined
from faceaudit.core.metrics import Measure
from faceaudit.core.record import DEGRADED, MAIN
from faceaudit.notes import listing
from faceaudit.report import drawing
from faceaudit.report.drawing import MOST_LINES, Scale
from faceaudit.report.findings import changes, headline_tests
from faceaudit.report.parts import Answer, Figure, Point, Section, TextTable
from faceaudit.report.phrases import NONE, counted, likely, percent, quoted
from faceaudit.report.tables import RATE_COLUMNS, labels, rate_cells, with_range
from faceaudit.report.view import Row, View

_NAMED = 6
_QUOTED = 0.2
"""The share discarded that the first page speaks of."""


def shown_within(view: View) -> list[Row]:
    """The gaps shown in any condition: the errors before lost faces, and the widest first."""
    if (gaps := view.result.tables.get("within_gaps")) is None:
        return []
    rows = gaps.filter(verdict="differs").to_dicts()
    return sorted(rows, key=lambda row: (row["metric"] == NO_FACE.metric, -abs(row["difference"])))


def in_words(view: View, gap: Row) -> str:
    """One of those gaps as a sentence."""
    error = next((one for one in view.every_error if one.metric.name == gap["metric"]), None)
    sides = []
    for group in gap["group"], gap["versus"]:
        term, name = joined(gap["factor"], group, gap["across"], gap["level"])
        rates = view.rates(error.measure if error else NO_FACE, term, table="within")
        rate = next(row for row in rates if row["group"] == name)
        said = f"{percent(rate['value'])} ({counted(rate)})"
        sides.append((rate["value"], view.named(gap["factor"], group), said))
    (_, rarer, low), (_, commoner, high) = sorted(sides)
    did = f"was {error.verb}" if error else "had no usable face"
    is_simulated = gap["level"] in view.analysis.of_kind(DEGRADED)
    where = "In the simulated condition" if is_simulated else f"With {view.name(gap['across'])}"
    where += f" {quoted(gap['level'])}"
    return f"{where}, group {commoner} {did} more often: {high}, against {low} for {rarer}."


def findings(view: View) -> list[Answer | None]:
    """For the first page: the gaps within conditions, and what discarding would do."""
    return [_worse_within(view), _discarding(view)]


def _worse_within(view: View) -> Answer | None:
    if (gaps := view.result.tables.get("within_gaps")) is None or gaps.is_empty():
        return None
    detail = "This allows for comparing every two groups in every condition."
    if shown := shown_within(view):
        answer = "Yes."
        detail += f" The widest {_NAMED} gaps shown are these." * (len(shown) > _NAMED)
    elif (gaps["verdict"] == "within_margin").all():
        answer = "Any gap is likely small, among the groups and conditions compared."
    else:
        answer = "This test cannot tell. It showed no gap, but may have overlooked one."
    points = [
        Point(f"{view.title(gap['factor'])}.", f"{in_words(view, gap)} The gap is {likely(gap)}.")
        for gap in shown[:_NAMED]
    ]
    return Answer("Does a group fare worse in some condition?", answer, detail, points)


def sections(view: View) -> Iterator[Section]:
    """For whoever checks. A result without conditions or a quality has neither."""
    if (within := view.result.tables.get("within")) is not None and within.height:
        rows = [
            [name, *labels(view, row), *rate_cells(row)]
            for name, measure in _errors_and(view, "No usable face", NO_FACE)
            for term in within["factor"].unique(maintain_order=True)
            for row in view.rates(measure, term, table="within")
        ]
        caption = "Each group in each condition. The gaps between them are in within_gaps.csv"
        table = TextTable(caption, ["Error", "Factor", "Group", *RATE_COLUMNS], rows, 3)
        tests = [
            changes(view, f"Does a gap change with {name}?", headline_tests(view, across), name)
            for across in dict.fromkeys(across for _, across in view.analysis.crossed)
            if across in view.analysis.groups and (name := view.name(across))
        ]
        yield Section("Groups within each condition", [table, *tests])
    if "discard" in view.result.tables:
        yield Section("Discarding poor pictures", [_discard_chart(view)])


def _errors_and(view: View, name: str, measure: Measure) -> list[tuple[str, Measure]]:
    return [*((error.name, error.measure) for error in view.errors), (name, measure)]


def _curves(view: View, rates: Iterable[Row], x: str) -> dict[str, tuple[list[float], list[float]]]:
    """Each group's rate against the column ``x``."""
    curves: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for row in rates:
        if row["value"] is not None:
            xs, ys = curves[view.label(row)]
            xs.append(row[x])
            ys.append(row["value"])
    return curves


def _discarding(view: View) -> Answer | None:
    def at(measure: Measure, term: str = ALL, share: float = _QUOTED) -> list[Row]:
        rows = view.rates(measure, term, table="discard")
        return [row for row in rows if row["discarded"] == share and row["value"] is not None]

    miss = view.miss
    if "discard" not in view.result.tables or not (kept := at(miss.measure)):
        return None
    question = f"What if the pictures with the worst {view.analysis.quality} were discarded?"
    (whole,), (lost,) = at(miss.measure, share=0), at(DISCARD_RATE)
    if not lost["events"]:
        why = f"More than {percent(_QUOTED)} share the lowest quality, or have none."
        return Answer(question, "This quality cannot pick out the worst.", why)
    points = [
        Point(f"Discarded, by {view.name(term)}:", f"{listing(map(view.rate_for, rows))}.")
        for term in view.analysis.terms
        if (rows := sorted(at(DISCARD_RATE, term), key=lambda row: -row["value"]))
    ]
    return Answer(
        question,
        f"Discarding {percent(lost['value'])} of {miss.among} takes {miss.name.lower()} from "
        f"{percent(whole['value'])} to {percent(kept[0]['value'])}.",
        "Someone whose picture is discarded is not recognised either, and has to try again.",
        points,
    )


def _discard_chart(view: View) -> Figure:
    panels, cells, x = [], [], Scale("Share discarded, at most", percent=True)
    for term in [ALL, *view.analysis.terms]:
        for name, measure in _errors_and(view, "Discarded", DISCARD_RATE):
            rates = view.rates(measure, term, table="discard")
            cells += [
                [name, *labels(view, row), percent(row["discarded"]), *rate_cells(row)]
                for row in rates
                if row["discarded"] in (0, 0.1, _QUOTED, 0.5)
            ]
            curves = _curves(view, rates, "discarded")
            if 0 < len(curves) <= MOST_LINES and (measure, term) != (DISCARD_RATE, ALL):
                y = Scale(name, percent=True, anchor=0)
                panels.append(drawing.Lines(f"{name}: {view.name(term)}", x, y, curves))
    columns = ["Measure", "Factor", "Group", "Step", *RATE_COLUMNS]
    return Figure(
        "discard",
        "Do errors fall as poor pictures are discarded, and whose are they?",
        f"The {view.miss.trials} with the worst {view.analysis.quality} go first, by one cut for "
        "everyone, and the threshold stays. A useful quality makes misses fall steeply. Pictures "
        "with no quality count as the worst, and those of equal quality go or stay together.",
        panels,
        TextTable("Some steps. All are in discard.csv", columns, cells, 4),
    )


def degraded(view: View) -> Section:
    """Each group's errors against the level of each kind of ``--degrade``."""
    kinds = groupby(view.analysis.of_kind(DEGRADED), lambda name: name.rpartition("_")[0])
    found = [_against_level(view, kind, list(names)) for kind, names in kinds]
    return Section("Degraded photographs (simulated)", found)


def _against_level(view: View, kind: str, names: list[str]) -> Figure:
    panels, rows, levels = [], [], [MAIN, *names]
    terms = [term for term in view.analysis.primary if ":" not in term]
    for error, term in product(view.errors, [ALL, *terms]):
        rates = [
            row | {"level": level}
            for level, name in enumerate(levels)
            for row in view.rates(error.measure, term, name)
        ]
        curves = _curves(view, rates, "level")
        cells = {(view.label(row), row["condition"]): with_range(row) for row in rates}
        title = error.name if term == ALL else view.by(error, term)
        rows += [[title, one, *(cells.get((one, at), NONE) for at in levels)] for one in curves]
        x, y = Scale("Level (0 is unaltered)"), Scale(f"Share {error.verb}", percent=True, anchor=0)
        drawn = [] if term == ALL and terms else list(curves)
        for start in range(0, len(drawn), MOST_LINES):
            some = {group: curves[group] for group in drawn[start : start + MOST_LINES]}
            marked = {group: range(len(xs)) for group, (xs, _) in some.items()}
            panels.append(drawing.Lines(title, x, y, some, marked=marked, legend=True))
    defined = (f"{name} is {view.analysis.conditions[name].description}." for name in names)
    return Figure(
        f"degraded-{kind}",
        f"Errors at each level of {kind} (simulated)",
        "Look for a group whose line climbs sooner than the others. The threshold and the "
        "references stay the same. A face that is not found is a miss and cannot match falsely, "
        f"so false matches may fall. {' '.join(defined)}",
        panels,
        TextTable("Rates, with 95% ranges", ["Error", "Group", "Unaltered", *names], rows, 2),
    )
