"""What each audit's report says. A page is a module with the three functions of ``Page``."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from rich.console import RenderableType

from faceaudit.core.record import Record
from faceaudit.core.result import Result
from faceaudit.errors import refuse
from faceaudit.report import explorer, headlines, markup, requirements, terminal
from faceaudit.report.parts import Figure, FirstPage, Section, figures_in
from faceaudit.report.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Plot


class Page(Protocol):
    def summary(self, view: View) -> FirstPage: ...
    def chart(self, view: View) -> Figure | None: ...
    def sections(self, view: View) -> Sequence[Section]: ...


def page_of(record: Record) -> Page:
    """The module of this package that the result's audit named."""
    name = record.page or record.audit
    if name not in ("equity", "pairs", "counts", "live", "inclusion", "mri", "compare"):
        raise refuse(f"This faceaudit has no report of the kind {name!r}.", "Install a newer one.")
    return cast(Page, import_module(f"faceaudit.studies.{name}.report"))


_TABLE_FORMATS = {"latex": markup.latex, "markdown": markup.markdown}


_EARLIER_METHODS = (
    "These figures were worked out by release 0.2.0, which could miss a gap where errors are rare. "
    "Run the audit again for today's verdicts."
)


_INSTRUCTION = re.compile(r"(?<!\S)--[a-z]|\bstudy file\b|^To override\b")


_TECHNICAL = re.compile(r"\bselectivity\b")
"""A note about a measure that the first page does not give."""


_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")


def _first_page(view: View) -> FirstPage:
    """The audit's own, led by the verdict on any requirements."""
    page, required = page_of(view.record).summary(view), requirements.finding(view)
    warnings = view.record.warnings
    page = replace(page, warnings=warnings, notes=[n for n in page.notes if n not in warnings])
    page = replace(page, lines=page.lines or headlines.four_lines(view))
    if view.analysis.methods == 1:
        page = replace(page, notes=[_EARLIER_METHODS, *page.notes])
    return replace(page, findings=[required, *page.findings]) if required else page


def _without_instructions(note: str) -> str:
    """A note's first sentence, and those of the rest that are not about how to run the audit."""
    if _TECHNICAL.search(note):
        return ""
    first, *rest = _SENTENCE_END.split(note)
    return " ".join([first, *(one for one in rest if not _INSTRUCTION.search(one))])


def report_files(result: Result) -> dict[str, bytes]:
    """The page and its figures as file contents, by name."""
    page, view = page_of(result.record), View(result)
    first = _first_page(view)
    sections = [*requirements.sections(view), *explorer.sections(view), *page.sections(view)]
    if instructions := [note for note in first.notes if _without_instructions(note) != note]:
        sections.append(Section("Notes for whoever checks", instructions))
    first = replace(first, notes=list(filter(None, map(_without_instructions, first.notes))))
    return markup.html_files(first, page.chart(view), sections, result)


def terminal_summary(result: Result) -> RenderableType:
    return terminal.summary(_first_page(View(result)))


def notebook_summary(result: Result) -> str:
    page, view = page_of(result.record), View(result)
    simulated = result.record.simulated
    return markup.html_fragment(_first_page(view), page.chart(view), simulated=simulated)


def plot(result: Result, name: str | None) -> "Plot":
    """The report's figure of this name, or else the chart of its first page."""
    from faceaudit.report.charts import painting

    page, view = page_of(result.record), View(result)
    chart = page.chart(view)
    if chart and name in (None, chart.name):
        return painting.figure(chart.panels)
    figures = figures_in(chart, page.sections(view)).values()
    panels = {figure.name: figure.panels for figure in figures if figure.panels}
    if not isinstance(name, str) or name not in panels:
        names = ", ".join(map(repr, panels))
        raise refuse(
            f"This result has no figure {'of errors by group' if name is None else repr(name)}.",
            f"Give `name` as one of: {names}." if panels else "It has no other. See `estimates`.",
        )
    return painting.figure(panels[name])


def table(result: Result, format: str) -> str:
    """The table that goes with the first page's chart."""
    if format not in list(_TABLE_FORMATS):
        raise refuse(
            f"There is no table format {format!r}.", "Give `format` as 'latex' or 'markdown'."
        )
    chart = page_of(result.record).chart(View(result))
    if chart is None:
        raise refuse("This result has no error rate to put in a table.", "See `estimates`.")
    return _TABLE_FORMATS[format](chart.table)
