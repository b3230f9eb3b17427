"""The one builder of reports: a study's words and figures as a page, summary, plot or table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from faceaudit.core.record import METHODS
from faceaudit.core.result import Result, completed
from faceaudit.errors import refuse
from faceaudit.report import explorer, headlines, markup, requirements
from faceaudit.report.parts import Figure, FirstPage, Section, figures_in
from faceaudit.report.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Plot
    from rich.console import RenderableType

_TABLE_FORMATS = {"latex": markup.latex, "markdown": markup.markdown}
_EARLIER_METHODS = (
    "These ranges and verdicts were worked out by an earlier release's methods, which have since "
    "been corrected. Run the audit again for today's."
)


@dataclass(frozen=True)
class Page:
    """One study's report."""

    summary: Callable[[View], FirstPage]
    chart: Callable[[View], Figure | None]
    sections: Callable[[View], Sequence[Section]]
    as_success: bool = False
    """Whether it says how often people were found, and not how often they were missed."""
    has_explorer: bool = True

    def view(self, result: Result) -> View:
        return View(completed(result), as_success=self.as_success)

    def first(self, view: View) -> FirstPage:
        """The study's own, led by the verdict on any requirements."""
        page, required = self.summary(view), requirements.finding(view)
        notes = [note for note in view.record.remarks if note.source != "slip"]
        said = [_EARLIER_METHODS] * (view.analysis.methods < METHODS)
        said += [note.statement for note in notes if note.audience == "board"]
        return replace(
            page,
            warnings=view.record.warnings,
            notes=[*said, *page.notes],
            lines=page.lines or headlines.four_lines(view),
            findings=[*filter(None, [required]), *page.findings],
        )

    def files(self, result: Result) -> dict[str, bytes]:
        """The page and its figures as file contents, by name."""
        view = self.view(result)
        sections = [*requirements.sections(view)]
        sections += explorer.sections(view) if self.has_explorer else []
        sections += self.sections(view)
        notes = (note for note in view.record.remarks if note.source != "slip")
        others = [str(note) for note in notes if note.audience != "board" or note.advice]
        sections.append(Section("Notes for whoever checks", others))
        return markup.html_files(self.first(view), self.chart(view), sections, result)

    def terminal(self, result: Result) -> "RenderableType":
        """The first page. Its reader is the operator, who gets every note with its advice."""
        from faceaudit.report import terminal  # It loads rich.

        view = self.view(result)
        first, notes = self.first(view), view.record.remarks
        own = [one for one in first.notes if one not in {note.statement for note in notes}]
        whole = [str(note) for note in notes if note.source != "slip"]
        return terminal.summary(replace(first, notes=[*own, *whole]))

    def notebook(self, result: Result) -> str:
        view, simulated = self.view(result), result.record.simulated
        return markup.html_fragment(self.first(view), self.chart(view), simulated=simulated)

    def plot(self, result: Result, name: str | None) -> "Plot":
        """The report's figure of this name, or else the chart of its first page."""
        from faceaudit.report.charts import painting

        view = self.view(result)
        chart = self.chart(view)
        if chart and name in (None, chart.name):
            return painting.figure(chart.panels)
        figures = figures_in(chart, self.sections(view)).values()
        panels = {figure.name: figure.panels for figure in figures if figure.panels}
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
        if (chart := self.chart(self.view(result))) is None:
            raise refuse("This result has no error rate to put in a table.", "See `estimates`.")
        return _TABLE_FORMATS[format](chart.table)
