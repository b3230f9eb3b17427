"""Each group's errors against the level of each simulated degradation."""

from itertools import groupby

from faceaudit.core.groups import ALL
from faceaudit.core.record import DEGRADED, MAIN
from faceaudit.report import drawing
from faceaudit.report.drawing import MOST_LINES, Scale
from faceaudit.report.parts import Figure, Section, TextTable
from faceaudit.report.phrases import NONE
from faceaudit.report.tables import with_range
from faceaudit.report.view import View


def sections(view: View) -> list[Section]:
    """The section on ``--degrade``, if it was given."""
    kinds = groupby(view.analysis.of_kind(DEGRADED), lambda name: name.rpartition("_")[0])
    found = [_against_level(view, kind, [MAIN, *names]) for kind, names in kinds]
    return [Section("Degraded photographs (simulated)", found)] if found else []


def _against_level(view: View, kind: str, names: list[str]) -> Figure:
    """``names`` are the conditions from level 0, which is the main one."""
    panels, rows = [], []
    terms = [term for term in view.analysis.primary if ":" not in term]
    for error in view.errors:
        for term in [ALL, *terms]:
            groups: dict[str, dict[int, str]] = {}
            series: dict[str, tuple[list[int], list[float]]] = {}
            for level, name in enumerate(names):
                for row in map(error.of, view.estimates(error.measure, term, name)):
                    if row["value"] is not None:
                        groups.setdefault(view.label(row), {})[level] = with_range(row)
                        levels, rates = series.setdefault(view.label(row), ([], []))
                        levels.append(level)
                        rates.append(row["value"])
            title = error.name if term == ALL else f"{error.name} by {view.name(term)}"
            rows += [
                [title, group, *(cells.get(level, NONE) for level in range(len(names)))]
                for group, cells in groups.items()
            ]
            x = Scale("Level (0 is unaltered)")
            y = Scale(f"Share {error.verb}", percent=True, anchor=0)
            drawn = [] if term == ALL and terms else list(series)
            for start in range(0, len(drawn), MOST_LINES):
                some = {group: series[group] for group in drawn[start : start + MOST_LINES]}
                marked = {group: range(len(levels)) for group, (levels, _) in some.items()}
                panels.append(drawing.lines(title, x, y, some, marked=marked, legend=True))
    defined = (f"{name} is {view.analysis.conditions[name].description}." for name in names[1:])
    return Figure(
        f"degraded-{kind}",
        f"Errors at each level of {kind} (simulated)",
        "Look for a group whose line climbs sooner than the others. The threshold and the "
        "references stay the same. A face that is not found is a miss and cannot match falsely, "
        f"so false matches may fall. {' '.join(defined)}",
        panels,
        TextTable("Rates, with 95% ranges", ["Error", "Group", "Unaltered", *names[1:]], rows, 2),
    )
