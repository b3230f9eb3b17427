"""The one builder of reports: a study's words and figures as a page, summary, plot or table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from faceaudit.core.record import METHODS
from faceaudit.core.result import Result, completed
from faceaudit.errors import refuse
from faceaudit.notes import Note, for_board
from faceaudit.report import (
    conditions,
    defaults,
    figures,
    headlines,
    markup,
    recurrence,
    requirements,
    tables,
    thresholds,
)
from faceaudit.report.findings import larger_test
from faceaudit.report.objectives import Answers
from faceaudit.report.parts import Answer, Figure, FirstPage, Point, Section, figures_in
from faceaudit.report.view import Factor, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Plot
    from rich.console import RenderableType

_TABLE_FORMATS = {"latex": markup.latex, "markdown": markup.markdown}
_EARLIER_METHODS: Note = for_board(
    "earlier_methods",
    "These ranges and verdicts were worked out by an earlier release's methods, which have since "
    "been corrected. Run the audit again for today's.",
)


@dataclass(frozen=True)
class Page:
    """One study's report. A title is enough: every other part has a default.

    A part is a function of a ``View``. A study gives its own by name, as in
    ``Page(title, limits=limits)``, and may call the default inside it.
    """

    title: str | Callable[[View], str]
    rates: Callable[[View], Sequence[Point]] = headlines.rate_lines
    """The first two of the four lines. Each is about twenty words at most, to fit a phone."""
    worst: Callable[[View], Point] = headlines.worst_line
    """The third line."""
    unknown: str | Callable[[View], str] = headlines.unknown
    """The fourth line, after "Not known:"."""
    facts: Callable[[View], Sequence[Point]] = defaults.facts
    notes: Callable[[View], Sequence[Note]] = lambda _: ()
    """Any beside those of the record."""
    findings: Callable[[View], Sequence[Answer | None]] = defaults.findings
    chart: Callable[[View], Figure | None] = figures.by_group
    limits: Callable[[View], Sequence[str]] = defaults.limits
    evidence: Callable[[View], Sequence[Section]] = defaults.evidence
    objectives: Callable[[View], Answers] = lambda _: {}
    """What a dossier takes from it for the NPL study's objectives."""
    numbers: Callable[[View], Section] = defaults.every_number
    definitions: Callable[[View], Sequence[Point]] = defaults.definitions
    method: Callable[[View], str] = defaults.design
    """The start of the methods paragraph. The statistics follow it."""
    factors: Mapping[str, Factor] = field(default_factory=dict)
    """Names for the factors that the study itself makes."""
    as_success: bool = False
    """Whether it says how often people were found, and not how often they were missed."""
    has_explorer: bool = True
    for_kinds: Mapping[str, "Page"] = field(default_factory=dict)
    """The pages that take its place for some of the study's kinds of transactions, by name."""

    def read(self, result: Result) -> tuple["Page", View]:
        """The page for this result, and the view of it that the page's parts take."""
        page = self.for_kinds.get(result.record.analysis.kind, self)
        return page, View(completed(result), as_success=page.as_success, factors=page.factors)

    def first(self, view: View, *, for_operator: bool = False) -> FirstPage:
        """The first page. It has the board's notes; the operator gets them all, with advice."""
        title, unknown = (
            part if isinstance(part, str) else part(view) for part in (self.title, self.unknown)
        )
        notes = [
            str(note) if for_operator else note.statement
            for note in self._notes(view)
            if for_operator or note.audience == "board"
        ]
        findings = requirements.answer_of(view), *self.findings(view), *conditions.findings(view)
        return FirstPage(
            title,
            self.facts(view),
            [finding for finding in findings if finding],
            self.limits(view),
            notes,
            tables.planted(view),
            [*self.rates(view), self.worst(view), Point("Not known:", unknown)],
            view.record.warnings,
        )

    def chapter(self, view: View) -> list[Section]:
        """The sections that hold this result's evidence, without its long tables or its method."""
        explorer = thresholds.explorer(view) if self.has_explorer else []
        return [
            *requirements.section_of(view),
            *explorer,
            *self.evidence(view),
            *conditions.sections(view),
        ]

    def sections(self, view: View) -> list[Section]:
        """All that follows the first page."""
        notes = [str(one) for one in self._notes(view) if one.audience != "board" or one.advice]
        return [
            *self.chapter(view),
            larger_test(view),
            self.numbers(view),
            *defaults.method(view, self.method(view), self.definitions(view)),
            Section("Notes for whoever checks", notes),
        ]

    def _notes(self, view: View) -> list[Note]:
        """Every note but the slips, which stand apart as warnings."""
        earlier = [_EARLIER_METHODS] if view.analysis.methods < METHODS else []
        remarks = [note for note in view.record.remarks if note.source != "slip"]
        return [*earlier, *remarks, *recurrence.notes(view), *self.notes(view)]

    def files(self, result: Result) -> dict[str, bytes]:
        """The page and its figures as file contents, by name."""
        page, view = self.read(result)
        return markup.html_files(page.first(view), page.chart(view), page.sections(view), result)

    def terminal(self, result: Result) -> "RenderableType":
        from faceaudit.report import terminal  # It loads rich.

        page, view = self.read(result)
        return terminal.summary(page.first(view, for_operator=True))

    def notebook(self, result: Result) -> str:
        page, view = self.read(result)
        simulated = result.record.simulated
        return markup.html_fragment(page.first(view), page.chart(view), simulated=simulated)

    def plot(self, result: Result, name: str | None) -> "Plot":
        """The report's figure of this name, or else the chart of its first page."""
        from faceaudit.report import painting

        page, view = self.read(result)
        chart = page.chart(view)
        if chart and name in (None, chart.name):
            return painting.figure(chart.panels)
        every = figures_in(chart, [*page.evidence(view), *conditions.sections(view)]).values()
        panels = {figure.name: figure.panels for figure in every if figure.panels}
        if not isinstance(name, str) or name not in panels:
            names = ", ".join(map(repr, panels))
            wanted = "of errors by group" if name is None else repr(name)
            raise refuse(
                f"This result has no figure {wanted}.",
                f"Give `name` as one of: {names}."
                if panels
                else "It has no other. See `estimates`.",
            )
        return painting.figure(panels[name])

    def table(self, result: Result, format: str) -> str:
        """The table that goes with the first page's chart."""
        if format not in list(_TABLE_FORMATS):
            fix = "Give `format` as 'latex' or 'markdown'."
            raise refuse(f"There is no table format {format!r}.", fix)
        page, view = self.read(result)
        if (chart := page.chart(view)) is None:
            raise refuse("This result has no error rate to put in a table.", "See `estimates`.")
        return _TABLE_FORMATS[format](chart.table)
