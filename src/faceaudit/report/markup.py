"""A report's parts as HTML, LaTeX and Markdown. Users' text is escaped here, and only here."""

import base64
import hashlib
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import groupby
from typing import TYPE_CHECKING

from faceaudit.core.folder import FIGURES, LOGS, RECORD, REPORT
from faceaudit.core.option_groups import COVER
from faceaudit.core.result import Result
from faceaudit.core.tables import tables_of
from faceaudit.report.background import start_svgs
from faceaudit.report.parts import Figure, FirstPage, Section, TextTable, figures_in
from faceaudit.report.phrases import NONE
from faceaudit.text import printable

if TYPE_CHECKING:
    from jinja2 import Environment

_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "#$%&_{}"},
        # After the end of a row, a bare [ or * would be read as an argument.
        **{sign: f"{{{sign}}}" for sign in "[*"},
        "-": "-{}",
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        NONE: "---",
        "\N{MINUS SIGN}": "$-$",
        "\N{LESS-THAN OR EQUAL TO}": r"$\leq$",
        "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
    }
)


@cache
def environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # The terminal needs none.

    templates = Environment(
        loader=PackageLoader("faceaudit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    return templates


def html_files(
    summary: FirstPage, chart: Figure | None, sections: Sequence[Section], result: Result
) -> dict[str, bytes]:
    """The report as one page that needs no network and no scripts, and each of its drawings."""
    filled = [
        Section(section.title, blocks)
        for section in sections
        if (blocks := [block for block in section.blocks if block])
    ]
    figures = figures_in(chart, filled)
    finish = start_svgs([panel for figure in figures.values() for panel in figure.panels])
    template, _ = map(environment().get_template, ("report.html", "parts.html"))  # Meanwhile.
    svgs = iter(finish())
    drawn = {name: [next(svgs) for _ in figure.panels] for name, figure in figures.items()}
    script = files("faceaudit.report").joinpath("templates/explorer.js").read_text("utf-8")
    cover = result.record.settings.get("cover") or {}
    page = template.render(
        summary=summary,
        chart=chart,
        sections=filled,
        drawn=drawn,
        simulated=result.record.simulated,
        cover={title: printable(cover[key]) for key, title in COVER.items() if key in cover},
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
    return {REPORT: page.encode(errors="replace"), **drawings}


def _files_beside(result: Result) -> dict[str, str]:
    """The files that are saved with the report and have something in them, and what each holds."""
    saved = [
        one for one in tables_of(result.record).values() if f"{one.name}.csv" in result.record.files
    ]
    tables = [one for one in saved if result.tables[one.name].height]
    return {
        **{f"{table.name}.csv": table.holds for table in tables},
        RECORD: "The settings, the versions and the inputs' checksums.",
        "transactions.parquet": "What the rates were counted from. It may hold people's ids.",
        **{
            f"{LOGS}/{name}.csv": "A log of the trial. It may hold people's ids."
            for name, log in sorted(result.logs.items())
            if log.height
        },
    }


def html_fragment(summary: FirstPage, chart: Figure | None, *, simulated: bool) -> str:
    """The first page with no style sheet, to sit in a page that is not ours."""
    template = environment().get_template("notebook.html")
    return template.render(summary=summary, chart=chart, simulated=simulated)


def latex(table: TextTable) -> str:
    """A ``tabular`` that needs no package. All labels but the last are headings, to save width."""

    def escaped(text: str) -> str:
        return printable(text).translate(_LATEX)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    first = table.labels - 1
    width = len(table.columns) - first
    lines = [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", r"\hline", line(table.columns[first:])]
    for labels, run in groupby(table.rows, lambda row: row[:first]):
        rows = [row[first:] for row in run]
        lines.append(r"\hline")
        if heading := ", ".join(label for label in labels if label != rows[0][0]):
            lines.append(rf"\multicolumn{{{width}}}{{l}}{{\textbf{{{escaped(heading)}}}}} \\")
        lines += map(line, rows)
    caption = rf"\multicolumn{{{width}}}{{l}}{{{escaped(table.caption)}.}} \\"
    return "\n".join([*lines, r"\hline", caption, r"\end{tabular}"])


def markdown(table: TextTable) -> str:
    """A table in GitHub's Markdown, padded so that it also reads as plain text."""

    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))

    rows = [list(map(escaped, row)) for row in (table.columns, *table.rows)]
    columns = []
    for place, (name, *cells) in enumerate(zip(*rows, strict=True)):
        width = max(map(len, [name, *cells]))
        pad, rule = (str.ljust, "-") if place < table.labels else (str.rjust, ":")
        columns.append([pad(cell, width) for cell in (name, rule.rjust(width, "-"), *cells)])
    lines = [f"| {' | '.join(row)} |" for row in zip(*columns, strict=True)]
    return "\n".join([*lines, "", f"{escaped(table.caption)}."])
