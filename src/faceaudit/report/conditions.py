"""What a report says of groups within each condition, and of discarding poor pictures."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from faceaudit.core.environment import DISCARD_RATE, NO_FACE
from faceaudit.core.groups import ALL, joined
from faceaudit.core.metrics import Measure
from faceaudit.core.record import DEGRADED
from faceaudit.report import drawing, tables
from faceaudit.report.drawing import MOST_LINES, Scale
from faceaudit.report.findings import changes, headline_tests
from faceaudit.report.parts import Answer, Figure, Point, Section, TextTable
from faceaudit.report.phrases import likely, percent, quoted
from faceaudit.report.view import Error, Row, View
from faceaudit.text import listing

_NAMED = 6
_QUOTED = 0.2
"""The share discarded that the first page speaks of."""


@dataclass(frozen=True)
class GapWithin:
    """A gap that was shown between two groups in one condition."""

    view: View
    error: Error | None
    """None for faces that were not found."""
    row: Row

    @property
    def term(self) -> str:
        return str(self.row["factor"])

    def _rate(self, group: str) -> Row:
        row = self.row
        term, name = joined(self.term, group, row["across"], row["level"])
        measure = self.error.measure if self.error else NO_FACE
        rate = next(one for one in self.view.within(measure, term) if one["group"] == name)
        return self.error.of(rate) if self.error else rate

    def __str__(self) -> str:
        view, row = self.view, self.row
        groups = sorted((row["group"], row["versus"]), key=lambda one: self._rate(one)["value"])
        (better, low), (worse, high) = (
            (view.named(self.term, one), self._rate(one)) for one in groups
        )
        did = f"was {self.error.verb}" if self.error else "had no usable face"
        where = f"With {view.name(row['across'])} {quoted(row['level'])}"
        if row["level"] in view.analysis.of_kind(DEGRADED):
            where = f"In the simulated condition {quoted(row['level'])}"
        return (
            f"{where}, group {worse} {did} more often: {_counted(high)}, against {_counted(low)} "
            f"for {better}."
        )


def _counted(rate: Row) -> str:
    return f"{percent(rate['value'])} ({rate['events']:,} of {rate['trials']:,})"


def shown_within(view: View) -> list[GapWithin]:
    """The gaps shown in any condition: the errors before lost faces, and the widest first."""
    if (gaps := view.result.tables.get("within_gaps")) is None:
        return []
    errors = {error.measure.metric: error for error in (view.miss, view.false_match)}
    found = [
        GapWithin(view, errors.get(row["metric"]), row)
        for row in gaps.filter(verdict="differs").to_dicts()
    ]
    return sorted(found, key=lambda gap: (gap.error is None, -abs(gap.row["difference"])))


def findings(view: View) -> Iterator[Answer]:
    """For the first page: the gaps within conditions, and what discarding would do."""
    if (gaps := view.result.tables.get("within_gaps")) is not None and gaps.height:
        question, shown = "Does a group fare worse in some condition?", shown_within(view)
        detail = "This allows for comparing every two groups in every condition."
        if shown:
            answer = "Yes."
            detail += f" The widest {_NAMED} gaps shown are these." * (len(shown) > _NAMED)
        elif (gaps["verdict"] == "within_margin").all():
            answer = "Any gap is likely small, among the groups and conditions compared."
        else:
            answer = "This test cannot tell. It showed no gap, but may have overlooked one."
        points = [
            Point(f"{view.title(gap.term)}.", f"{gap} The gap is {likely(gap.row)}.")
            for gap in shown[:_NAMED]
        ]
        yield Answer(question, answer, detail, points)
    if answer_of_discard := _discarding(view):
        yield answer_of_discard


def sections(view: View) -> list[Section]:
    """For whoever checks. A result without conditions or a quality has neither."""
    found = []
    if (rates := view.result.tables.get("within")) is not None and rates.height:
        found.append(Section("Groups within each condition", _within(view, rates)))
    if "discard" in view.result.tables:
        found.append(Section("Discarding poor pictures", [_discard_chart(view)]))
    return found


def _within(view: View, rates: pl.DataFrame) -> list[TextTable | Answer]:
    rows = [
        [name, *tables.labels(view, row), *tables.rate_cells(error.of(row) if error else row)]
        for name, error, measure in [
            *((error.name, error, error.measure) for error in view.errors),
            ("No usable face", None, NO_FACE),
        ]
        for term in rates["factor"].unique(maintain_order=True)
        for row in view.within(measure, term)
    ]
    columns = ["Error", "Factor", "Group", *tables.RATE_COLUMNS]
    caption = "Each group in each condition. The gaps between them are in within_gaps.csv"
    crossed = dict.fromkeys(across for _, across in view.analysis.crossed)
    return [
        TextTable(caption, columns, rows, 3),
        *(
            changes(view, f"Does a gap change with {name}?", headline_tests(view, across), name)
            for across in crossed
            if across in view.analysis.groups and (name := view.name(across))
        ),
    ]


def _at(view: View, measure: Measure, term: str, share: float) -> list[Row]:
    rows = view.discard(measure, term)
    return [row for row in rows if row["discarded"] == share and row["value"] is not None]


def _discarding(view: View) -> Answer | None:
    miss = view.miss
    if "discard" not in view.result.tables or not (kept := _at(view, miss.measure, ALL, _QUOTED)):
        return None
    question = f"What if the pictures with the worst {view.analysis.quality} were discarded?"
    (whole,), (lost,) = _at(view, miss.measure, ALL, 0), _at(view, DISCARD_RATE, ALL, _QUOTED)
    if not lost["events"]:
        why = f"More than {percent(_QUOTED)} share the lowest quality, or have none."
        return Answer(question, "This quality cannot pick out the worst.", why)
    points = [
        Point(
            f"Discarded, by {view.name(term)}:",
            listing(f"{percent(r['value'])} for {view.named(term, r['group'])}" for r in rows)
            + ".",
        )
        for term in view.analysis.terms
        if (rows := sorted(_at(view, DISCARD_RATE, term, _QUOTED), key=lambda r: -r["value"]))
    ]
    return Answer(
        question,
        f"Discarding {percent(lost['value'])} of {miss.among} takes {miss.name.lower()} from "
        f"{percent(miss.of(whole)['value'])} to {percent(miss.of(kept[0])['value'])}.",
        "Someone whose picture is discarded is not recognised either, and has to try again.",
        points,
    )


def _discard_chart(view: View) -> Figure:
    panels, cells = [], []
    charted = [(error.name, error, error.measure) for error in view.errors]
    for term in [ALL, *view.analysis.terms]:
        for name, error, measure in [*charted, ("Discarded", None, DISCARD_RATE)]:
            series: dict[str, tuple[list[float], list[float]]] = {}
            for saved in view.discard(measure, term):
                row = error.of(saved) if error else saved
                if row["value"] is not None:
                    xs, ys = series.setdefault(view.label(row), ([], []))
                    xs.append(row["discarded"])
                    ys.append(row["value"])
                if row["discarded"] in (0, 0.1, _QUOTED, 0.5):
                    about = [name, *tables.labels(view, row), percent(row["discarded"])]
                    cells.append([*about, *tables.rate_cells(row)])
            if 0 < len(series) <= MOST_LINES and (error or term != ALL):
                x = Scale("Share discarded, at most", percent=True)
                y = Scale(name, percent=True, anchor=0)
                panels.append(drawing.lines(f"{name}: {view.name(term)}", x, y, series))
    columns = ["Measure", "Factor", "Group", "Step", *tables.RATE_COLUMNS]
    return Figure(
        "discard",
        "Do errors fall as poor pictures are discarded, and whose are they?",
        f"The {view.miss.trials} with the worst {view.analysis.quality} go first, by one cut for "
        "everyone, and the threshold stays. A useful quality makes misses fall steeply. Pictures "
        "with no quality count as the worst, and those of equal quality go or stay together.",
        panels,
        TextTable("Some steps. All are in discard.csv", columns, cells, 4),
    )
