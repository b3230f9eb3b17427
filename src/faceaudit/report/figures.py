"""The figures that audits share, each with its caption and its table."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from faceaudit.core import counting, curves
from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Measure
from faceaudit.core.sweep import round_thresholds
from faceaudit.core.transactions import MATED
from faceaudit.report import drawing
from faceaudit.report.drawing import COLOURS, MOST_LINES, Dot, Panel, Scale
from faceaudit.report.parts import Figure, TextTable
from faceaudit.report.phrases import about, percent, score, whole
from faceaudit.report.tables import RATE_COLUMNS, labels, rate_cells
from faceaudit.report.view import Error, Row, View

_FPIR = Scale("Strangers falsely matched (FPIR)", percent=True, log=True)
_FNIR = Scale("Right person missed (FNIR)", percent=True, log=True)


def by_group(view: View) -> Figure:
    """The first page's chart: each kind of error, for everyone and for each group.

    A page that says how often people were found charts only that, so that its axes run one way.
    """
    panels, cells = [], []
    for error in [view.miss] if view.miss.as_success else view.errors:
        blocks = {}
        for term in [ALL, *view.analysis.terms]:
            rows = view.rates(error.measure, term)
            if error.of_crowd and all(row["value"] is None for row in rows):
                continue
            blocks["" if term == ALL else view.title(term)] = [dot(view, row) for row in rows]
            cells += [[error.name, *labels(view, row), *rate_cells(row)] for row in rows]
        panels += error_panels(error, error.name, blocks, guide=True)
    title, way = "Errors by group", "Further left is better."
    if view.miss.as_success:
        title, way = "People found, by group", "Further right means found more often."
    columns = ["Measure" if view.miss.as_success else "Error", "Factor", "Group", *RATE_COLUMNS]
    return Figure(
        "errors-by-group",
        title,
        f"{way} A dot is the rate in this test. Its bar is the 95% range, where the true rate is "
        "likely to lie: a long bar means little evidence. The dotted line is the rate for "
        "everyone.",
        panels,
        TextTable(f"{title}, at {operating_point(view)}", columns, cells, labels=3),
    )


def dot(view: View, row: Row, label: str | None = None) -> Dot:
    """An estimate as a dot with its range, or with the reason why it has none."""
    why = "not estimated"
    if row["method"] == str(counting.withheld(view.analysis)):
        why = "too few" if row["subjects"] is None else "too few people"
    return Dot(label or view.label(row), row["value"], row["low"], row["high"], why)


def error_panels(
    error: Error, title: str, blocks: Mapping[str, Sequence[Dot]], *, guide: bool = False
) -> list[Panel]:
    """Dots of one kind of error, on its own axis and in its own colour."""
    label = f"Share of {error.trials} {error.verb}"
    axis = Scale(label, percent=True, anchor=int(error.as_success))
    return drawing.dots(title, axis, blocks, COLOURS[not error.is_miss], guide=guide)


def operating_point(view: View) -> str:
    rank, threshold = view.analysis.rank, view.analysis.threshold
    point = [f"rank {rank:,}"] if rank else []
    point += ["no threshold" if threshold is None else f"threshold {about(threshold)}"]
    return " and ".join(point)


def rank_curves(view: View) -> Figure | None:
    """The cumulative match characteristic (CMC) of each group."""
    if len(ranks := view.ranks) < 2 or view.mated.is_empty():
        return None
    steps = np.arange(1, (deepest := min(ranks[-1], 10_000)) + 1)
    x, y = Scale("Rank", log=True), Scale("Found by this rank", percent=True, anchor=1)
    panels, rows = [], []
    for term in [ALL, *view.analysis.terms]:
        parts = curves.split(view.mated, term, view.analysis, "rank", "acquired")
        if 0 < len(parts) <= MOST_LINES:
            series, marks = {}, {}
            for place, (group, part) in enumerate(parts.items(), 1):
                name = view.label({"factor": term, "group": group})
                series[name] = steps, curves.rank_curve(part, deepest)
                marks[name] = [round(deepest ** (place / (len(parts) + 1))) - 1]
            panels.append(drawing.Lines(view.title(term), x, y, series, marked=marks, steps=True))
        by_rank = (view.estimates(Measure("tpir", rank), term) for rank in ranks)
        for own in zip(*filter(None, by_rank), strict=True):
            rows.append([*labels(view, own[0]), *(percent(row["value"]) for row in own)])
    columns = ["Factor", "Group", *(f"Rank {rank:,}" for rank in ranks)]
    return Figure(
        "rank-curves",
        "How far down the list is the right person?",
        "How often the right person is found by each place on the list, or rank, with no "
        "threshold. Higher is better. A curve that levels off below 100% shows searches that a "
        "longer list does not recover, such as those with no face found. Each panel has its own "
        "scale." + left_out(view),
        panels,
        TextTable("tpir by rank alone, with no threshold", columns, rows, 2),
    )


def trade_off(view: View) -> Figure | None:
    """The DET plot of searches: FNIR against FPIR as the threshold moves, both logarithmic."""
    analysis, best = view.analysis, view.attempts.filter(~MATED)["score"].drop_nulls()
    if view.mated.is_empty() or best.n_unique() < 2:
        return None
    best, operating = best.sort(descending=not analysis.lower_is_closer), analysis.thresholds[:1]
    places = np.unique(np.geomspace(1, len(best), 160).round().astype(int)) - 1
    grid = np.unique([*best.gather(places), *operating])
    # The table's thresholds are those at which everyone's fpir comes nearest to round figures.
    overall = curves.error_curves(view.attempts, grid, analysis)[1]
    near = [float(score(grid[np.abs(overall - rate).argmin()])) for rate in (0.001, 0.01, 0.1)]
    grid = np.unique([*grid, *near])
    panels, rows = [], []
    for term in [ALL, *analysis.terms]:
        parts = curves.split(view.attempts, term, analysis, "mated", "acquired", "rank", "score")
        series = {}
        for group, part in parts.items():
            missed, false = curves.error_curves(part, grid, analysis)
            series[view.group(term, group)] = false, missed, np.isin(grid, operating)
            whose = labels(view, {"factor": term, "group": group})
            for at in np.flatnonzero(np.isin(grid, [*operating, *near])):
                rates = percent(missed[at]), percent(false[at])
                rows.append([*whose, about(float(grid[at])), *rates])
        if len(parts) <= MOST_LINES:
            panels += drawing.det(view.title(term), _FPIR, _FNIR, series)
    columns = ["Factor", "Group", "Threshold", "Missed", "Falsely matched"]
    return Figure(
        "trade-off",
        "What does one kind of error cost in the other?",
        "Detection error trade-off (DET) curves, on logarithmic axes. Each follows one group as "
        "the threshold moves. Lower and further left is better. The marker is the threshold in "
        "use: groups can share a curve and still sit at different places on it. A rate of zero is "
        "off the scale, so a group with no misses or no false matches is in the table only."
        + left_out(view),
        panels,
        TextTable("Both errors at a few thresholds", columns, rows, 2),
    )


def has_spread(scores: curves.Floats) -> bool:
    """Scores that are all but equal, or of no drawable size, have no picture."""
    size = np.abs(scores).max(initial=0)
    return bool(size >= 1e-100 and 1e-9 * size < np.ptp(scores / 2) < 1e100)


def against_threshold(view: View) -> Figure | None:
    """Both errors against the threshold, beside the scores that give rise to them."""
    scored = view.attempts.select("mated", "score").drop_nulls()
    if not has_spread(values := scored["score"].to_numpy()):
        return None

    def rates_at(thresholds: curves.Floats) -> dict[str, curves.Floats]:
        both = curves.error_curves(view.attempts, thresholds, view.analysis)
        named = zip(("Missed", "Falsely matched"), both, strict=True)
        return {name: curve for name, curve in named if not np.isnan(curve).all()}

    edges, fine = (np.linspace(values.min(), values.max(), steps) for steps in (41, 201))
    shown = np.array(round_thresholds(edges[0], edges[-1]))
    cells = {"Threshold": [about(float(at)) for at in shown]}
    cells |= {name: list(map(percent, curve)) for name, curve in rates_at(shown).items()}
    shares, guide = {}, view.analysis.threshold
    for name, mated in ("The mate", True), ("Best non-mate", False):
        if len(scores := scored.filter(mated=mated)["score"].to_numpy()):
            shares[name] = edges, np.append(np.histogram(scores, edges)[0], 0) / len(scores)
            cells[f"{name}: scores below it"] = [whole(int((scores < at).sum())) for at in shown]
    x = Scale(f"Threshold ({view.closer} is stricter)")
    y = Scale(f"Share of {view.miss.trials}", percent=True)
    errors = {name: (fine, curve) for name, curve in rates_at(fine).items()}
    panels = [drawing.Lines("Both errors", x, y, errors, guide=guide)]
    x, y = Scale(f"Score ({view.closer} is closer)"), Scale("Share of scores", percent=True)
    panels.append(drawing.Lines("Scores", x, y, shares, guide=guide, steps=True))
    rows = list(zip(*cells.values(), strict=True))
    return Figure(
        "thresholds",
        "Where could the threshold go?",
        "A stricter threshold trades false matches for misses. The less the two kinds of score "
        "overlap, the better the best trade."
        + " The upright line is the threshold in use."
        * (guide is not None),
        panels,
        TextTable("Errors and scores by threshold", list(cells), rows),
    )


def false_match_map(view: View) -> Figure:
    """For searches: how often each group was mistaken for someone of each other."""
    panels, rows = [], []
    for term in view.analysis.terms:
        found = curves.false_matches(view.attempts, term, view.analysis)
        if not any(matches for _, matches in found.values()):
            continue
        # Candidates of groups that are too small to have a row of their own are pooled.
        pooled = any(set(matches) - set(found) for _, matches in found.values())
        columns = [*found, *["other or not given"] * pooled]
        grid = []
        for group, (searches, matches) in found.items():
            counts = [matches.get(name, 0) for name in found]
            counts += [sum(matches.values()) - sum(counts)] * pooled
            grid.append([n / searches for n in counts])
            rows += [
                [view.title(term), group, name, f"{n:,} of {searches:,}", percent(n / searches)]
                for name, n in zip(columns, counts, strict=True)
            ]
        if len(found) <= MOST_LINES:
            axes = "Rows: who was searched. Columns: who was returned."
            panels.append(drawing.HeatMap(view.title(term), list(found), columns, grid, axes))
    columns = ["Factor", "Searched", "Returned", "Count", "Rate"]
    return Figure(
        "false-match-map",
        "Who is mistaken for whom?",
        "Each row is a group of people who were searched for, and were not in the gallery. Each "
        "cell shows how often they were mistaken for someone of the column's group. A column can "
        "be high just because its group fills more of the gallery." + left_out(view),
        panels,
        TextTable("False matches by pair of groups", columns, rows, 3),
    )


def left_out(view: View) -> str:
    """The end of a caption, where a term has too many groups to draw."""
    counts = view.result.estimates.drop_nulls("value").group_by("factor").agg(pl.n_unique("group"))
    crowded = (counts["group"] > MOST_LINES).any()
    return f" A factor with more than {MOST_LINES} groups is in the table only." if crowded else ""
