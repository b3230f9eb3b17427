"""The report as one HTML file that needs no network and no scripts."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from faceaudit.report.parts import Figure, Section, Summary
from faceaudit.results.folder import FIGURES, REPORT


def environment() -> Environment:
    return Environment(
        loader=PackageLoader("faceaudit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def files(
    summary: Summary, chart: Figure | None, sections: Sequence[Section], *, simulated: bool
) -> dict[str, bytes]:
    filled = [
        Section(section.title, blocks)
        for section in sections
        if (blocks := [block for block in section.blocks if block])
    ]
    templates = environment()
    templates.filters["kind"] = lambda block: type(block).__name__
    page = templates.get_template("report.html").render(
        summary=summary, chart=chart, sections=filled, simulated=simulated
    )
    shown = [chart, *(block for section in filled for block in section.blocks)]
    drawings = {
        f"{FIGURES}/{figure.name}-{number}.svg": panel.svg.encode()
        for figure in shown
        if isinstance(figure, Figure)
        for number, panel in enumerate(figure.panels, 1)
    }
    return {REPORT: page.encode(errors="replace"), **drawings}
