"""What the gallery's make-up and size do to the rates."""

from collections.abc import Callable

import numpy as np

from faceaudit.core.comparisons import SPREAD_CHANGE
from faceaudit.core.groups import ALL
from faceaudit.core.record import DEGRADED, MAIN
from faceaudit.report import drawing, figures
from faceaudit.report.drawing import Scale
from faceaudit.report.parts import Answer, Block, Figure, Point, TextTable
from faceaudit.report.phrases import NONE, amount, p_value, percent, quoted, rounded, signed, whole
from faceaudit.report.tables import with_range
from faceaudit.report.view import Row, View
from faceaudit.stats.extrapolation import MOST_TIMES, PEOPLE_A_TIME, Floats
from faceaudit.studies.equity.projection import EquityRecord, Projection, extrapolation_of
from faceaudit.text import count


def blocks(view: View) -> list[Block | None]:
    return [
        _recipes(view),
        _spread_finding(view),
        _by_gallery(view),
        _spread_changes(view),
        _by_size(view),
        _projected(view),
    ]


def deployment(view: View) -> Answer | None:
    """The first page's line on a gallery of another size."""
    size, daily = view.analysis.deployed_size, view.record.settings.get("daily_searches")
    if size is None:
        return None
    question = f"How many false matches would a gallery of {size:,} give?"
    if view.own(EquityRecord).projections and not _everyone(view):
        return Answer(
            question,
            "No figure is given.",
            "This result was saved by an earlier version, whose way of working that out was "
            "unsound. Run the audit again for a figure.",
        )
    found, tested = _everyone(view), view.overall(view.false_match.measure)
    if found is None or tested is None:
        return None
    seen = (
        f"The test had {count(tested['events'], 'false match', 'false matches')} from "
        f"{count(tested['subjects'], 'person', 'people')}, in a gallery of "
        f"{tested['gallery_size']:,}."
    )
    if found.low is None or found.high is None:
        people = -(-PEOPLE_A_TIME * size // tested["gallery_size"])
        enough = min(max(tested["subjects"], PEOPLE_A_TIME), PEOPLE_A_TIME * MOST_TIMES)
        gallery = -(-size * PEOPLE_A_TIME // enough)
        return Answer(
            question,
            "This test is too small to say.",
            f"{seen} That supports a figure for a gallery of up to {whole(found.largest_size)}. "
            f"Beyond that, the range is too wide to be of use. To reach "
            f"{size:,}, test with {people:,} people, or with a gallery of {gallery:,}.",
        )
    answer = (
        f"Extrapolated, not measured: {_span(found.low, found.high, percent)} of searches for "
        "someone who is not in the gallery would return a wrong person."
    )
    if daily:
        a_day = _span(daily * found.low, daily * found.high, amount)
        answer += f" That is {a_day} of {daily:,} such searches a day."
    guess = (
        f"This is a 95% range, and the best guess within it is {percent(found.value)}."
        if found.value
        else "So only an upper limit can be given, at 95% confidence."
    )
    detail = f"{guess} {seen}" if found.value else f"{seen} {guess}"
    return Answer(
        question,
        answer,
        f"{detail} It assumes a gallery of the same kinds of people and photographs.",
    )


def _everyone(view: View) -> Projection | None:
    """Everyone's extrapolation, if it says how far the data can be stretched, as sound ones do."""
    found = view.own(EquityRecord).projections
    return next((one for one in found if one.factor == ALL and one.largest_size is not None), None)


def _span(low: float, high: float, show: Callable[[float], str]) -> str:
    return f"{show(low)} to {show(high)}" if low else f"up to {show(high)}"


def _names(view: View) -> list[str]:
    recipes = view.analysis.of_kind("gallery")
    return [MAIN, *recipes] if recipes else []


def _recipes(view: View) -> TextTable | None:
    rows = []
    for name in _names(view):
        found = [view.overall(error.measure, name) for error in view.errors]
        sizes = [row["gallery_size"] for row in found if row]
        recipe = "all the fillers" if name == MAIN else view.analysis.conditions[name].description
        rates = [
            with_range(error.of(row)) if row else NONE
            for error, row in zip(view.errors, found, strict=True)
        ]
        rows.append([name, recipe, whole(sizes[0] if sizes else None), *rates])
    columns = ["Gallery", "Recipe", "Candidates", *(error.name for error in view.errors)]
    return TextTable("The galleries, with everyone's rates", columns, rows, 2) if rows else None


def _changes_of_spread(view: View) -> list[Row]:
    rows = view.result.summaries.filter(summary=SPREAD_CHANGE).to_dicts()
    return [row for row in rows if row["condition"] not in view.analysis.of_kind(DEGRADED)]


def _spread_finding(view: View) -> Answer | None:
    rows = _changes_of_spread(view)
    if not rows:
        return None
    question = "Does the gallery's make-up change the spread between groups?"
    detail = (
        "The spread is the worst group's rate minus the best group's. A larger gallery gives more "
        "errors whoever is in it, so compare galleries of the same size."
    )
    moved = [row for row in rows if row["verdict"] == "differs"]
    if not moved:
        settled = all(row["verdict"] == "within_margin" for row in rows)
        return Answer(
            question,
            "Any change is likely small."
            if settled
            else "No change was shown, and one cannot be ruled out.",
            detail,
        )
    details = [
        Point(
            f"{'Misses' if row['metric'] == 'tpir' else 'False matches'} by "
            f"{view.name(row['factor'])}:",
            f"the spread is {rounded(100 * abs(row['value']))} points "
            f"{'wider' if row['value'] > 0 else 'narrower'} in {quoted(row['condition'])} than in "
            f"{quoted(row['versus'])}.",
        )
        for row in moved
    ]
    return Answer(question, "Yes.", detail, details)


def _by_gallery(view: View) -> Figure | None:
    panels, rows = [], []
    terms = [term for term in view.analysis.primary if ":" not in term]
    for error in view.errors if _names(view) else []:
        for term in terms:
            dots = {}
            for name in _names(view):
                found = [error.of(row) for row in view.estimates(error.measure, term, name)]
                if found:
                    dots[name] = [figures.dot(view, row) for row in found]
                if summary := view.summaries(error.measure, term, name):
                    worst = with_range(
                        summary["worst_over_best"], lambda v: NONE if v is None else rounded(v)
                    )
                    rows.append(
                        [
                            f"{error.name} by {view.name(term)}",
                            name,
                            with_range(summary["spread"]),
                            worst,
                        ]
                    )
            panels += figures.error_panels(error, f"{error.name} by {view.name(term)}", dots)
    if not panels:
        return None
    return Figure(
        "by-gallery",
        "Each group's errors in each gallery",
        "Look for a group whose false matches rise with its share of the gallery. The same "
        "searches are repeated in each, so a change can be sure even where the bars overlap.",
        panels,
        TextTable(
            "The spread under each gallery",
            ["Measure", "Gallery", "Worst minus best", "Worst over best"],
            rows,
            2,
        ),
    )


def _spread_changes(view: View) -> TextTable | None:
    rows = [
        [
            f"{row['metric']} by {view.name(row['factor'])}",
            row["condition"],
            row["versus"],
            row["verdict"].replace("_", " "),
            with_range(row, signed),
            p_value(row["p_adjusted"]),
        ]
        for row in _changes_of_spread(view)
    ]
    columns = ["Measure", "Gallery", "Versus", "Verdict", "Change, in points (95%)", "Adjusted p"]
    return (
        TextTable("Changes in the spread of errors (the study's Table 19)", columns, rows, 4)
        if rows
        else None
    )


def _by_size(view: View) -> Figure | None:
    names = [*view.analysis.of_kind("size"), MAIN]
    panels, rows = [], []
    for error in view.errors if len(names) > 1 else []:
        found = [
            error.of(row)
            for name in names
            if (row := view.overall(error.measure, name)) and row["gallery_size"]
        ]
        found.sort(key=lambda row: row["gallery_size"])
        rows += [[error.name, whole(row["gallery_size"]), with_range(row)] for row in found]
        if len(found) < 2:
            continue
        sizes = [row["gallery_size"] for row in found]
        series = {"Measured": (np.array(sizes), np.array([row["value"] for row in found]))}
        if not error.is_miss:
            series |= _extrapolated(view, sizes)
        x, y = (
            Scale("Candidates in the gallery", log=True),
            Scale(f"Share {error.verb}", percent=True, anchor=0),
        )
        panels.append(
            drawing.lines(error.name, x, y, series, marked={"Measured": range(len(sizes))})
        )
    if not panels:
        return None
    return Figure(
        "by-size",
        "How do errors grow with the gallery?",
        "Everyone's rates as more faces are added to the same gallery. Where broken lines are "
        "drawn, they are the 95% range for other sizes, worked out from the largest gallery "
        "tested. They stop where the data can say no more.",
        panels,
        TextTable("Errors by gallery size", ["Error", "Candidates", "Rate (95% range)"], rows, 2),
    )


def _extrapolated(view: View, sizes: list[int]) -> dict[str, tuple[Floats, Floats]]:
    """The ends of everyone's range, out to the deployed size or as far as the data bear."""
    found, deployed = _everyone(view), view.analysis.deployed_size
    if not (found and found.largest_size and deployed):
        return {}
    furthest = max(sizes[-1], min(deployed, found.largest_size))
    along = np.union1d(np.geomspace(min(sizes[0], deployed), furthest, 30), sizes[-1:])
    low, high = extrapolation_of(view.result.conditions[MAIN], view.analysis.terms)[0].bounds(along)
    return {"At most": (along, high), "At least": (along, low)}


def _projected(view: View) -> TextTable | None:
    rows = []
    for one in view.own(EquityRecord).projections if _everyone(view) else []:
        if one.low is None or one.high is None:
            continue
        tested = view.estimates(view.false_match.measure, one.factor)
        seen = next(row for row in tested if row["group"] == one.group)
        rows.append(
            [
                view.title(one.factor),
                view.label(seen),
                f"{seen['events']:,} of {seen['trials']:,}",
                _span(one.low, one.high, percent),
                percent(one.value),
            ]
        )
    if not rows:
        return None
    caption = (
        f"False matches in a gallery of {whole(view.analysis.deployed_size)}: extrapolated, not "
        "measured"
    )
    columns = ["Factor", "Group", "Seen in the test", "95% range", "Best guess"]
    return TextTable(caption, columns, rows, 2)
