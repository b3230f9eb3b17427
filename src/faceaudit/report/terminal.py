"""What a command prints of a result: the first page's words, or one JSON object for a program."""

from itertools import pairwise

from pydantic_core import to_json
from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from faceaudit.core.record import MAIN, SYSTEM
from faceaudit.core.result import Result
from faceaudit.notes import printable
from faceaudit.report.parts import Answer, FirstPage, TextTable
from faceaudit.report.view import View


def summary(page: FirstPage) -> RenderableType:
    facts = Grid.grid(padding=(0, 2))
    for fact in page.facts:
        facts.add_row(_text(fact.lead, "dim"), _text(fact.text))
    parts: list[RenderableType] = [_text(page.title, "bold"), ""]
    for warning in page.warnings:
        parts += [_text(f"Warning: {warning}", "bold red"), ""]
    parts += [Text.assemble(_text(one.lead, "bold"), " ", _text(one.text)) for one in page.lines]
    parts += ["", facts, ""]
    for finding in page.findings:
        parts += [
            _text(finding.question, "cyan"),
            Padding(_finding(finding), (0, 0, 1, 2), expand=False),
        ]
    if page.planted:
        parts += [_text(page.planted.caption, "cyan"), _table(page.planted)]
    parts += [_text(f"Note: {note}", "yellow") for note in page.notes]
    return Group(*parts)


def _finding(finding: Answer) -> RenderableType:
    points = Grid.grid(padding=(0, 1))
    for point in finding.points:
        points.add_row("-", _text(f"{point.lead} {point.text}"))
    detail = [_text(finding.detail)] if finding.detail else []
    return Group(_text(finding.answer, "bold"), *detail, *([points] if finding.points else []))


def _table(table: TextTable) -> RenderableType:
    grid = Grid(box=box.SIMPLE_HEAD)
    for place, name in enumerate(table.columns):
        grid.add_column(
            _text(name), justify="left" if place < table.labels else "right", no_wrap=place > 0
        )
    for before, row in pairwise([[""], *table.rows]):
        grid.add_row(_text("" if row[0] == before[0] else row[0]), *map(_text, row[1:]))
    return grid


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def as_json(result: Result, closed: str | None) -> str:
    """The headline rates, the verdicts and the gate. ``closed`` says why a gate did not pass."""
    view, record = View(result), result.record
    main = result.estimates.filter(condition=MAIN)
    errors = (metric for metric in view.kind.metrics if metric.error)
    rates = [row for metric in errors for row in view.at_operating_point(main, metric)]
    if names := view.analysis.of_kind(SYSTEM):
        rates.sort(key=lambda row: names.index(view.result_in(row["group"])))
    has_gate = bool(view.analysis.requirements or record.settings.get("fail_on_difference"))
    content = {
        "audit": record.audit,
        "gate": {"passed": closed is None if has_gate else None, "reason": closed},
        "differs": result.differs,
        **record.verdicts(),
        "rates": rates,
        "comparisons": result.comparisons.filter("primary").to_dicts(),
        "requirements": result.requirements.to_dicts(),
        "warnings": record.warnings,
        "notes": [note for note in record.notes if note not in record.warnings],
    }
    return to_json(content, indent=2, inf_nan_mode="null").decode()
