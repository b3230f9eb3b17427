"""A result's headline rates, verdicts and gate as one JSON object, for a program to read."""

from pydantic_core import to_json

from faceaudit.core.metrics import headline
from faceaudit.core.record import MAIN, SYSTEM
from faceaudit.core.result import Result
from faceaudit.report.view import View


def summary(result: Result, closed: str | None) -> str:
    """``closed`` says why a gate did not pass, if one did not."""
    view, record = View(result), result.record
    analysis = record.analysis
    rates = [
        row
        for name in analysis.primary_conditions
        for measure in headline(analysis.under(name))
        for row in result.estimates.filter(metric=measure.metric, condition=MAIN).to_dicts()
        if (row["rank"], row["threshold"]) == (measure.rank, measure.threshold)
        and (analysis.axis != SYSTEM or view.result_in(row["group"]) == name)
    ]
    has_gate = bool(analysis.requirements or record.settings.get("fail_on_difference"))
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
