"""The one builder of reports: a study's words and figures as a page, summary, plot or table."""

import base64
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import TYPE_CHECKING

from faceaudit.core.folder import FIGURES, LOGS, RECORD, REPORT
from faceaudit.core.result import Result, completed, page_of
from faceaudit.core.tables import tables_of
from faceaudit.errors import refuse
from faceaudit.notes import Note
from faceaudit.report import (
    conditions,
    defaults,
    figures,
    headlines,
    parts,
    requirements,
    thresholds,
)
from faceaudit.report.findings import larger_test
from faceaudit.report.objectives import Answers
from faceaudit.report.parts import Answer, Code, Figure, FirstPage, Glossary, Point, Section
from faceaudit.report.tables import Listing, planted
from faceaudit.report.view import Factor, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Plot
    from rich.console import RenderableType

_TABLE_FORMATS = {"latex": parts.latex, "markdown": parts.markdown}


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
    listed: Listing = lambda _, row: row
    """A saved estimate or test as the long tables give it. None leaves it out."""
    definitions: Callable[[View], Sequence[Point]] = defaults.definitions
    method: Callable[[View], str] = defaults.design
    """The start of the methods paragraph. The statistics follow it."""
    factors: Mapping[str, Factor] = field(default_factory=dict)
    """Names for the factors that the study itself makes."""
    as_success: bool = False
    """Whether it says how often people were found, and not how often they were missed."""
    tests_a_use: bool = True
    """False where it measures a risk to privacy, and not a system in the use that it is for.
    There is then no threshold to explore, and no evidence for a dossier's annex."""
    for_kinds: Mapping[str, "Page"] = field(default_factory=dict)
    """The pages that take its place for some of the study's kinds of transactions, by name."""

    @staticmethod
    def of(result: Result) -> "Page":
        """The page of the result's study."""
        page = page_of(result)
        assert isinstance(page, Page)
        return page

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
            planted(view),
            [*self.rates(view), self.worst(view), Point("Not known:", unknown)],
            view.record.warnings,
        )

    def chapter(self, view: View) -> list[Section]:
        """The sections that hold this result's evidence, without its long tables or its method."""
        explorer = thresholds.explorer(view) if self.tests_a_use else []
        limits = Section("Requirements", [requirements.table_of(view)])
        return parts.filled([limits, *explorer, *self.evidence(view), *conditions.sections(view)])

    def sections(self, view: View) -> list[Section]:
        """All that follows the first page."""
        notes = [str(one) for one in self._notes(view) if one.audience != "board" or one.advice]
        command = "The command, with files by name alone:", Code(view.record.command)
        closing = [
            larger_test(view),
            defaults.every_number(view, self.listed),
            Section("Definitions", [Glossary(self.glossary(view))]),
            Section("Method", [" ".join([self.method(view), *defaults.statistics(view)])]),
            Section("Provenance", [*command, Glossary(defaults.provenance(view))]),
            Section("Notes for whoever checks", notes),
        ]
        return self.chapter(view) + parts.filled(closing)

    def glossary(self, view: View) -> list[Point]:
        return [*self.definitions(view), *defaults.verdicts(view)]

    def _notes(self, view: View) -> list[Note]:
        return [*defaults.notes(view), *self.notes(view)]

    def files(self, result: Result) -> dict[str, bytes]:
        """One page that needs no network and no scripts, and each of its drawings, by name."""
        page, view = self.read(result)
        chart, sections = page.chart(view), page.sections(view)
        finish = parts.start_painting([*filter(None, [chart]), *parts.figures_in(sections)])
        # While the painter works, the templates are compiled.
        template, _ = map(parts.environment().get_template, ("report.html", "parts.html"))
        first, drawn = page.first(view), finish()
        script = files("faceaudit.report").joinpath("templates/explorer.js").read_text("utf-8")
        html = template.render(
            summary=first,
            chart=chart,
            sections=sections,
            drawn=drawn,
            simulated=result.record.simulated,
            cover=defaults.cover([view]),
            beside=_files_beside(result),
            script=script,
            # The page's security policy lets this script run, and no other.
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        drawings = {
            f"{FIGURES}/{name}-{number}.svg": svg.encode()
            for name, panels in drawn.items()
            for number, svg in enumerate(panels, 1)
        }
        return {REPORT: html.encode(errors="replace"), **drawings}

    def terminal(self, result: Result) -> "RenderableType":
        from faceaudit.report import terminal  # It loads rich.

        page, view = self.read(result)
        return terminal.summary(page.first(view, for_operator=True))

    def notebook(self, result: Result) -> str:
        """The first page with no style sheet, to sit in a page that is not ours."""
        page, view = self.read(result)
        template = parts.environment().get_template("notebook.html")
        simulated = result.record.simulated
        return template.render(
            summary=page.first(view), chart=page.chart(view), simulated=simulated
        )

    def plot(self, result: Result, name: str | None) -> "Plot":
        """The report's figure of this name, or else the chart of its first page."""
        from faceaudit.report import painting

        page, view = self.read(result)
        chart = page.chart(view)
        if chart and name in (None, chart.name):
            return painting.figure(chart.panels)
        every = [chart, *parts.figures_in([*page.evidence(view), *conditions.sections(view)])]
        panels = {figure.name: figure.panels for figure in every if figure and figure.panels}
        if not isinstance(name, str) or name not in panels:
            names = ", ".join(map(repr, panels))
            wanted = "of errors by group" if name is None else repr(name)
            fix = (
                f"Give `name` as one of: {names}." if names else "It has no other. See `estimates`."
            )
            raise refuse(f"This result has no figure {wanted}.", fix)
        return painting.figure(panels[name])

    def table(self, result: Result, format: str) -> str:
        """The table that goes with the first page's chart."""
        if format not in list(_TABLE_FORMATS):
            fix = "Give `format` as 'latex' or 'markdown'."
            raise refuse(f"There is no table format {format!r}.", fix)
        page, view = self.read(result)
        if not (chart := page.chart(view)):
            raise refuse("This result has no error rate to put in a table.", "See `estimates`.")
        return _TABLE_FORMATS[format](chart.table)


def _files_beside(result: Result) -> dict[str, str]:
    """The files that are saved with the report and have something in them, and what each holds."""
    return {
        **{
            f"{name}.csv": table.holds
            for name, table in tables_of(result.record).items()
            if f"{name}.csv" in result.record.files and result.tables[name].height
        },
        RECORD: "The settings, the versions and the inputs' checksums.",
        "transactions.parquet": "What the rates were counted from. It may hold people's ids.",
        **{
            f"{LOGS}/{name}.csv": "A log of the trial. It may hold people's ids."
            for name, log in sorted(result.logs.items())
            if log.height
        },
    }
