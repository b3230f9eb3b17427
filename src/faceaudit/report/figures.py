"""The figures that audits share, each with its caption and its table.

First come those of rates, and then those that ``Curves`` draws from scores. Searches, pairs and
passes all have them from here, each in its own words.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import polars as pl

from faceaudit.core import counting, curves
from faceaudit.core.curves import Floats, TradeOff
from faceaudit.core.groups import ALL, WITHHELD
from faceaudit.core.metrics import Measure
from faceaudit.core.record import MAIN
from faceaudit.core.transactions import COUNTED
from faceaudit.report import drawing, thresholds
from faceaudit.report.drawing import COLOURS, MOST_LINES, Dot, Lines, Panel, Scale
from faceaudit.report.parts import Figure, TextTable
from faceaudit.report.phrases import NONE, about, percent, score
from faceaudit.report.tables import RATE_COLUMNS, labels, rate_cells
from faceaudit.report.view import ErrorKind, Row, View

_OVERLAP = "The less that mated and non-mated scores overlap, the better the best trade."


class Placed(NamedTuple):
    """A rate of some error, and where it stands in a chart of dots."""

    error: ErrorKind
    panel: str
    heading: str
    label: str
    rate: Row


def dot_chart(
    view: View, rates: Iterable[Placed], caption: str, columns: Sequence[str], guide: bool = False
) -> tuple[list[Panel], TextTable]:
    """Rates as dots with their ranges, each error on its own axis and in its own colour.

    Their table has this ``caption``, and these ``columns`` for the panel, heading and label.
    """
    charts: dict[tuple[ErrorKind, str], dict[str, list[Placed]]] = defaultdict(dict)
    for one in rates:
        charts[one.error, one.panel].setdefault(one.heading, []).append(one)
    panels, rows = [], []
    for (error, panel), headed in charts.items():
        blocks: dict[str, list[Dot]] = defaultdict(list)
        for *_, heading, label, rate in chain(*headed.values()):
            why = "not estimated"
            if rate["method"] == str(counting.withheld(view.analysis)):
                why = "too few" if rate["subjects"] is None else "too few people"
            dot = Dot(label, rate["value"], rate["low"], rate["high"], why)
            blocks["" if heading == label == "Everyone" else heading].append(dot)
            rows.append([panel, heading, label, *rate_cells(rate)])
        axis = Scale(f"Share of {error.trials} {error.verb}", True, anchor=int(error.as_success))
        panels += drawing.dots(panel, axis, blocks, COLOURS[not error.is_miss], guide=guide)
    return panels, TextTable(caption, [*columns, *RATE_COLUMNS], rows, 3)


def by_group(view: View) -> Figure:
    """The first page's chart: each kind of error, for everyone and for each group.

    A page that says how often people were found charts only that, so that its axes run one way.
    """
    rates = []
    for error in [view.miss] if view.miss.as_success else view.errors:
        for term in [ALL, *view.analysis.terms]:
            rows = view.rates(error.measure, term)
            if not error.of_crowd or any(row["value"] is not None for row in rows):
                rates += [
                    Placed(error, error.name, view.title(term), view.label(r), r) for r in rows
                ]
    title, way, first = "Errors by group", "Further left is better.", "Error"
    if view.miss.as_success:
        title, way = "People found, by group", "Further right means found more often."
        first = "Measure"
    caption = f"{title}, at {operating_point(view)}"
    return Figure(
        "errors-by-group",
        title,
        f"{way} A dot is the rate in this test. Its bar is the 95% range, where the true rate is "
        "likely to lie: a long bar means little evidence. The dotted line is the rate for "
        "everyone.",
        *dot_chart(view, rates, caption, [first, "Factor", "Group"], guide=True),
    )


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
            panels.append(Lines(view.title(term), x, y, series, marked=marks, steps=True))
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


class Curves:
    """A result's errors at any threshold. Scores are held here with higher ones closer."""

    def __init__(self, view: View) -> None:
        self.view, self.main = view, view.result.conditions[MAIN]
        self.sign, self.terms = self.main.sign, [ALL, *view.analysis.terms]
        self._counted: dict[tuple[str, int | None], dict[str, TradeOff]] = {}

    def trade_off(self, name: str) -> Figure | None:
        """The DET plot."""
        view = self.view
        if not self._groups(ALL, view.miss, view.false_match):
            return None
        axes = "logarithmic" if view.has_gallery else "normal deviates, which leave out 100% too"
        marker = bool(view.analysis.thresholds) * (
            " The marker is the threshold in use: groups can share a curve and still sit at "
            "different places on it."
        )
        return Figure(
            name,
            "What does one kind of error cost in the other?",
            "A detection error trade-off (DET) curve follows one group as the threshold moves. "
            "Lower and further left is better, and a rate of zero is off the scale."
            f"{marker} The axes are {axes}.{self._unlisted()}{left_out(view)}",
            [panel for term in self.terms for panel in self._det(term)],
            thresholds.at_a_few(view) or by_group(view).table,
        )

    def against_threshold(self, name: str) -> Figure | None:
        """Both errors against the threshold, beside the scores or else each group's misses."""
        if self._range is None:
            return None
        view = self.view
        both = {
            error.name: (error, one)
            for error in (view.miss, view.false_match)
            for one in self._groups(ALL, error).values()
        }
        panels = self._by_threshold("Both errors", both)
        caption = f"A stricter threshold trades {view.false_match.name.lower()} for misses."
        caption += " The upright line is the threshold in use." * bool(view.analysis.thresholds)
        if view.kind.has_every_score:
            panels += self._histograms(ALL)
            caption += f" {_OVERLAP} A non-mated score is that of the best candidate."
        else:
            for term in view.analysis.primary:
                groups = {k: (view.miss, one) for k, one in self._groups(term, view.miss).items()}
                panels += self._by_threshold(view.by(view.miss, term), groups)
            panels += (det := self._det(ALL))
            marker = " So is the marker in the last panel, whose axes are logarithmic."
            caption += marker * bool(det) + self._unlisted()
        table = thresholds.table_of(view) or by_group(view).table
        return Figure(name, "Where could the threshold go?", caption, panels, table)

    def distributions(self) -> Figure | None:
        """Each group's scores, as shares of all its attempts of their kind."""
        if self._range is None:
            return None
        return Figure(
            "scores",
            "How far apart are the two kinds of score?",
            f"{_OVERLAP} A group whose non-mated scores lie nearer the mated ones has more false "
            "matches at any one threshold. The upright line is the threshold in use."
            f"{self._unlisted()}{left_out(self.view)}",
            [panel for term in self.terms for panel in self._histograms(term)],
            self.scores_reached(self.terms),
        )

    def scores_reached(self, terms: Sequence[str]) -> TextTable:
        """Three points of each group's distributions of scores, as a table."""
        view, rows = self.view, []
        for term, error in product(terms if self._range else [], (view.miss, view.false_match)):
            rated, groups = self._rated(error, term), self._trade_offs(term, None)
            for row in self._rates(error, term):
                reached = [NONE] * 3
                if row["group"] in rated:
                    one = groups[row["group"]]
                    scores = one.mates if error.is_miss else one.others
                    # Counted from the closest score, since the worst may not be listed.
                    places = [math.ceil(share * scores.total) for share in (0.99, 0.5, 0.01)]
                    reached = [
                        score(self.sign * scores.closest(n)) if n <= scores.scored else NONE
                        for n in places
                    ]
                rows.append([*labels(view, row), _kind(error), *reached])
        columns = ["Factor", "Group", "Kind", "99% reach", "Half reach", "1% reach"]
        return TextTable(
            f"The score that a share of the {view.miss.trials} reach", columns, rows, 3
        )

    def _groups(self, term: str, *errors: ErrorKind, ranked: bool = True) -> dict[str, TradeOff]:
        """By label, the groups that have a rate of each of these errors, unless they are too many.

        If ``ranked``, a mate beyond the headline rank is missed whatever its score.
        """
        if len(self._names(term)) > MOST_LINES:
            return {}
        view, rated = self.view, [self._rated(error, term) for error in errors]
        return {
            view.label({"factor": term, "group": name}): one
            for name, one in self._trade_offs(term, view.analysis.rank if ranked else None).items()
            if all(name in names for names in rated)
        }

    def _trade_offs(self, term: str, rank: int | None) -> dict[str, TradeOff]:
        if (term, rank) not in self._counted:
            self._counted[term, rank] = curves.trade_offs(self.main, rank, term, self._names(term))
        return self._counted[term, rank]

    def _names(self, term: str) -> list[str]:
        """The groups that have a rate of either error."""
        rated = (self._rated(error, term) for error in (self.view.miss, self.view.false_match))
        return list(dict.fromkeys(chain(*rated)))

    def _rated(self, error: ErrorKind, term: str) -> list[str]:
        """The groups whose rate is not withheld. Those that enter no comparison are drawn too."""
        rows = self._rates(error, term)
        if term == ALL and not rows and error.metric.is_known(self.main, "score"):
            return [ALL]  # The first release saved no sweep.
        return [r["group"] for r in rows if r["value"] is not None and WITHHELD not in r["group"]]

    def _rates(self, error: ErrorKind, term: str) -> list[Row]:
        """Each group's estimate. With no threshold in use, it is one from the sweep."""
        view = self.view
        rows = view.estimates(error.measure, term)
        if not rows and view.swept_thresholds:
            return view.swept(error, view.swept_thresholds[0], term)
        return rows

    @cached_property
    def _range(self) -> tuple[float, float] | None:
        """The weakest and the closest score to draw. None if they are too alike, or too large."""
        seen = [_grid(one) for one in self._groups(ALL, ranked=False).values()]
        scores = np.concatenate([[], *seen])
        if (logged_from := self.view.analysis.scored_from) is not None:
            known = self.sign * np.array([logged_from, *self.main.thresholds])
            scores = np.append(scores[scores >= known[0]], known)
        size = np.abs(scores).max(initial=0)
        if size < 1e-100 or not 1e-9 * size < np.ptp(scores / 2) < 1e100:
            return None
        return scores.min(), scores.max()

    def _det(self, term: str) -> list[Panel]:
        """One panel, or none if no point is on its scales."""
        view, operating = self.view, self.sign * np.array(self.main.thresholds[:1])
        log = view.has_gallery or view.false_match.of_crowd
        groups, series, marks = self._groups(term, view.miss, view.false_match), {}, {}
        for name, one in groups.items():
            grid = np.union1d(_grid(one), operating)
            grid = grid[(grid >= one.floor) | np.isin(grid, one.others.scores)]
            rates = np.array([one.false_matches(grid), one.misses(grid)])
            if (inside := ((rates > 0) & ((rates < 1) | log)).all(axis=0)).any():
                series[name] = rates[0, inside], rates[1, inside]
                marks[name] = np.flatnonzero(np.isin(grid[inside], operating)).tolist()
        x, y = (
            Scale(_axis(error), percent=True, log=log, deviate=not log)
            for error in (view.false_match, view.miss)
        )
        if not series:
            return []
        title = "One error against the other" if view.false_match.of_crowd else view.title(term)
        return [Lines(title, x, y, series, marked=marks, legend=len(groups) > 1)]

    def _by_threshold(
        self, title: str, lines: dict[str, tuple[ErrorKind, TradeOff]]
    ) -> list[Panel]:
        assert self._range is not None
        view, at = self.view, np.linspace(*self._range, 201)
        x = Scale(f"Threshold ({view.closer} is stricter)")
        y = Scale(f"Share of {view.miss.trials}", percent=True, anchor=0)
        series = {
            name: (self.sign * at, one.misses(at) if error.is_miss else one.false_matches(at))
            for name, (error, one) in lines.items()
        }
        guide = view.analysis.threshold
        return [Lines(title, x, y, series, guide=guide, legend=True)] if series else []

    def _histograms(self, term: str) -> list[Panel]:
        """Everyone's two kinds of score share a panel. A term's groups have one for each kind."""
        assert self._range is not None
        view, edges = self.view, np.linspace(*self._range, 41)
        drawn: dict[str, dict[str, tuple[Floats, Floats]]] = {}
        for error in view.miss, view.false_match:
            for name, one in self._groups(term, error, ranked=False).items():
                scores, floor = (one.mates, -math.inf) if error.is_miss else (one.others, one.floor)
                passing = scores.passing(np.append(edges[:-1], math.inf))
                shares, listed = np.append(-np.diff(passing), 0) / scores.total, edges >= floor
                title = f"{view.title(term)}: {_kind(error).lower()} {error.trials}"
                title, label = ("Everyone's scores", _kind(error)) if term == ALL else (title, name)
                drawn.setdefault(title, {})[label] = self.sign * edges[listed], shares[listed]
        x, guide = Scale(f"Score ({view.closer} is closer)"), view.analysis.threshold
        y = Scale(f"Share of {view.miss.trials}", percent=True, anchor=0)
        return [Lines(title, x, y, one, guide=guide, steps=True) for title, one in drawn.items()]

    def _unlisted(self) -> str:
        """The end of a caption, where weak scores were not kept."""
        if (logged_from := self.view.analysis.scored_from) is not None:
            return f" The logs say nothing of scores weaker than {about(logged_from)}."
        if (last := self.main.scored_from) is None:
            return ""
        weak = f" Non-mated pairs that score worse than {score(last)} were counted"
        if COUNTED not in self.main.table.columns:
            return f"{weak} but not listed, so their curves stop there."
        return (
            f"{weak} in steps, as far as the most lenient threshold. A score or threshold given "
            "there is one of those steps."
        )


def _axis(error: ErrorKind) -> str:
    """As in "Misses (FNIR)"."""
    metric = error.metric
    return f"{error.name} ({str(metric.complement if metric.is_success else metric.name).upper()})"


def _kind(error: ErrorKind) -> str:
    return "Mated" if error.is_miss else "Non-mated"


def _grid(errors: TradeOff) -> Floats:
    """A few hundred scores of each kind, closest together at the ends."""
    found = []
    for scores in errors.mates.scores, errors.others.scores:
        if len(scores):
            places = np.geomspace(1, len(scores), 120).round().astype(int)
            found += [scores[places - 1], scores[-places]]
    return np.concatenate([[], *found])
