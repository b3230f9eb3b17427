"""The threshold explorer: each group's errors at every threshold of the sweep."""

from dataclasses import replace

from faceaudit.core.groups import ALL
from faceaudit.report.parts import Explorer, Section, TextTable
from faceaudit.report.phrases import NONE, exactly, rounded, term_title, whole
from faceaudit.report.tables import group_name, with_range
from faceaudit.report.view import Error, Row, View


def sections(view: View) -> list[Section]:
    """One section, or none if the result has no sweep."""
    swept = view.result.thresholds["threshold"].drop_nulls().unique()
    thresholds = swept.sort(descending=view.analysis.lower_is_closer).to_list()
    if len(thresholds) < 2:
        return []
    errors = [
        error
        for error in dict.fromkeys([view.miss, view.false_match, *view.errors])
        if any(_groups(view, error, at, ALL) for at in thresholds)
    ]
    if not errors:
        return []
    settings, operating = view.record.settings, view.analysis.threshold
    has_day = view.false_match.of_crowd and view.false_match in errors
    footfall = settings.get("daily_footfall") if has_day else None
    text = (
        "The threshold is the score at which the system calls two faces a match. A stricter one "
        "gives fewer false matches, and fewer correct ones. A dash means that a group has no "
        "rate, as when it has too few people. Confirm any threshold chosen here on new data."
    )
    if footfall:
        text += f" False alerts a day assume that {footfall:,} people pass, mixed as in this crowd."
        text += " That number is a setting (daily_footfall), not a count."
    tables = [_table(view, errors, at, footfall) for at in thresholds]
    start = thresholds.index(operating) if operating in thresholds else len(thresholds) // 2
    return [Section("Try another threshold", [text, Explorer(tables, start)])]


def _groups(view: View, error: Error, threshold: float, term: str) -> dict[str, Row]:
    rows = view.swept(replace(error.measure, threshold=threshold), term)
    return {group_name(row): error.shown(row) for row in rows}


def _table(view: View, errors: list[Error], threshold: float, footfall: int | None) -> TextTable:
    columns = ["Factor", "Group"]
    for error in errors:
        columns += [f"{error.name} (95% range)", f"{error.name} counted"]
    everyone = next(iter(_groups(view, view.false_match, threshold, ALL).values()), None)
    rows = []
    for term in [ALL, *view.analysis.terms]:
        found = {error: _groups(view, error, threshold, term) for error in errors}
        for group in dict.fromkeys(group for groups in found.values() for group in groups):
            cells = [cell for groups in found.values() for cell in _cells(groups.get(group))]
            if footfall:
                cells.append(_a_day(found[view.false_match].get(group), everyone, footfall))
            rows.append([term_title(term), group, *cells])
    if footfall:
        columns.append("False alerts a day (95% range)")
    used = ", the one audited" if threshold == view.analysis.threshold else ""
    return TextTable(f"Threshold {exactly(threshold)}{used}", columns, rows, labels=2)


def _cells(row: Row | None) -> list[str]:
    if row is None or row["events"] is None:
        return [NONE, NONE]
    of = f" of {whole(row['trials'])}" if row["trials"] else ""
    return [with_range(row), whole(row["events"]) + of]


def _a_day(row: Row | None, everyone: Row | None, footfall: int) -> str:
    """A group's false alerts among the day's passers-by, of whom it has its share of the crowd."""
    if not row or not everyone or everyone["value"] is None or not row["trials"]:
        return NONE
    passing = footfall * row["trials"] / everyone["trials"]
    return with_range(row, lambda rate: rounded((rate or 0) * passing).removesuffix(".0"))
