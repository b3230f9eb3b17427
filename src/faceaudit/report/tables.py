"""The tables that audits share."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product

import polars as pl

from faceaudit.core import curves
from faceaudit.core.chosen import at_rate
from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Measure
from faceaudit.core.record import MAIN
from faceaudit.report.parts import TextTable
from faceaudit.report.phrases import (
    NONE,
    about,
    between,
    counted,
    number,
    p_value,
    percent,
    signed,
    whole,
)
from faceaudit.report.view import ErrorKind, Row, View

DIFFERENCE = ("difference", "low", "high")
MOST_COMPARISONS = 2000
"""In one table of a page. Sixty groups make tens of thousands."""
RATE_COLUMNS = ("People", "Count", "Rate (95% range)")

Listing = Callable[[View, Row], Row | None]
"""A saved estimate or test as a study's page lists it. None leaves it out."""


def labels(view: View, row: Row) -> list[str]:
    """The cells under "Factor" and "Group"."""
    return [view.title(row["factor"]), view.label(row)]


def with_range(
    row: Row,
    show: Callable[[float | None], str] = percent,
    columns: tuple[str, str, str] = ("value", "low", "high"),
) -> str:
    value, low, high = (row[column] for column in columns)
    if show is percent and None not in (value, low, high):
        return f"{percent(value)} ({between(low, high)})"
    return NONE if value is None else f"{show(value)} ({show(low)} to {show(high)})"


def rate_cells(row: Row) -> list[str]:
    """An estimate under ``RATE_COLUMNS``."""
    return [whole(row["subjects"]), rate_and_count(row)[1], with_range(row)]


def rate_and_count(row: Row | None) -> list[str]:
    """An estimate in a table that sets several errors side by side."""
    if row is None or row["events"] is None:
        return [NONE, NONE]
    return [with_range(row), counted(row) if row["trials"] else whole(row["events"])]


def rate_and_count_columns(errors: Iterable[ErrorKind]) -> list[str]:
    return [f"{error.name} {what}" for error in errors for what in ("(95% range)", "counted")]


def verdict(row: Row) -> str:
    return str(row["verdict"]).replace("_", " ")


def own_threshold(row: Row) -> str:
    """The threshold of an estimate that has one for each group."""
    return NONE if None in (row["value"], row["threshold"]) else about(row["threshold"])


def measure_name(row: Row) -> str:
    rank = [f"rank {row['rank']:,}"] if row["rank"] else []
    threshold = [] if row["threshold"] is None else [f"threshold {about(row['threshold'])}"]
    return ", ".join([row["metric"], *rank, *threshold])


def intake(view: View) -> TextTable:
    """Images, from listed to usable."""
    reasons, rows = sorted({reason for role in view.record.intake for reason in role.lost}), []
    for role in view.record.intake:
        lost = [role.lost.get(reason, 0) for reason in reasons]
        counts = role.listed, *lost, role.listed - sum(lost)
        rows.append([role.role.capitalize(), *map(whole, counts)])
    return TextTable("Images", ["Role", "Listed", *map(str.capitalize, reasons), "Usable"], rows)


def attempts(view: View, counts: Iterable[tuple[bool, int, int]] | None = None) -> TextTable:
    """Attempts, from attempted to scored.

    Where an attempt is not one row, ``counts`` gives whether mated, how many, and how many scored.
    """
    if counts is None:
        by_kind = view.attempts.group_by("mated").agg(pl.len(), pl.col("acquired").sum())
        counts = by_kind.sort("mated", descending=True).rows()
    rows = [
        ["Mated" if mated else "Non-mated", whole(tried), whole(tried - done), whole(done)]
        for mated, tried, done in counts
    ]
    columns = ["Kind", "Attempted", "Not acquired", "Scored"]
    return TextTable(view.miss.trials.capitalize(), columns, rows)


def losses(view: View) -> TextTable:
    """Mated searches lost before scoring, by group and reason."""
    reasons = list(curves.losses(view.mated, ALL, view.analysis).get(ALL, {}))
    rows = []
    for term in [ALL, *view.analysis.terms] if reasons else []:
        lost = curves.losses(view.mated, term, view.analysis)
        for row in view.estimates(Measure("fta"), term):
            own = lost.get(row["group"])
            counts = [NONE if own is None else whole(own.get(reason, 0)) for reason in reasons]
            rows.append([*labels(view, row), with_range(row), whole(row["trials"]), *counts])
    columns = ["Factor", "Group", "Lost (95% range)", "Attempted", *map(str.capitalize, reasons)]
    caption = f"Mated {view.miss.trials} lost, by group and reason"
    return TextTable(caption, columns, rows, 2)


def at_fixed_rates(view: View, rates: Sequence[float] = ()) -> TextTable:
    """Each group's misses at fixed rates of false matches, with its threshold for each."""
    miss, metric, rows = view.miss, view.false_match.metric, []
    every = [r for term in [ALL, *view.analysis.terms] for r in view.estimates(miss.measure, term)]
    for rate in rates or view.analysis.fixed_rates:
        found = at_own_thresholds(view, miss.metric.name, at_rate(metric, rate))
        for row in every if found else []:
            own = found.get((row["factor"], row["group"]))
            cells = [with_range(miss.shown(own)), own_threshold(own)] if own else [NONE] * 2
            rows.append([f"{metric.name} {100 * rate:g}%", *labels(view, row), *cells])
    columns = ["At", "Factor", "Group", f"{miss.name} (95% range)", "Own threshold"]
    caption = f"{miss.name} at a fixed {metric.name}, each group at its own threshold"
    return TextTable(f"{caption}, where its {miss.trials} reach it", columns, rows, 3)


def at_own_thresholds(view: View, metric: str, condition: str = MAIN) -> dict[tuple[str, str], Row]:
    """A metric's estimates by factor and group, whatever threshold each has."""
    rows = view.result.estimates.filter(metric=metric, condition=condition).to_dicts()
    return {(row["factor"], row["group"]): row for row in rows}


def by_condition(view: View, conditions: Mapping[str, str], caption: str) -> TextTable:
    """Everyone's errors under some conditions, each given with its words, at each threshold."""
    errors, rows = (view.miss, view.false_match), []
    thresholds = [view.analysis.threshold, *view.analysis.thresholds[1:]]  # The first may be None.
    for (name, words), at in product(conditions.items(), thresholds):
        found = [next(iter(view.rates(error.at(at), ALL, name)), None) for error in errors]
        size = next((row["gallery_size"] for row in found if row), None)
        cells = [cell for row in found for cell in rate_and_count(row)]
        rows.append([f"{name}: {words}", "none" if at is None else about(at), whole(size), *cells])
    columns = ["Condition", "Threshold", "Candidates", *rate_and_count_columns(errors)]
    return TextTable(caption, columns, rows, 2)


def estimates(view: View, listed: Listing) -> TextTable:
    rows = [
        [
            measure_name(row),
            *(row[name] for name in ("condition", "factor", "group", "method")),
            *[whole(row["gallery_size"])] * view.has_gallery,
            whole(row["subjects"]),
            counted(row),
            with_range(row, percent if view.is_share(row) else number),
        ]
        for saved in view.result.estimates.iter_rows(named=True)
        if (row := listed(view, saved))
    ]
    columns = ["Measure", "Condition", "Factor", "Group", "Method"]
    columns += [*["Gallery"] * view.has_gallery, "People", "Count"]
    caption = f"All {len(rows):,} estimates, as in estimates.csv"
    return TextTable(caption, [*columns, "Value (95% interval)"], rows, 5, folded=True)


def swapped(test: Row) -> Row:
    """A row of the comparisons or the interactions, with its two groups the other way round."""
    new = test | {"group": test["versus"], "versus": test["group"]}
    mirror = {"low": "high", "high": "low", "ratio_low": "ratio_high", "ratio_high": "ratio_low"}
    for name in test.keys() & {"difference", "gap", "versus_gap", "ratio", *mirror}:
        value = test[mirror.get(name, name)]
        if name.startswith("ratio"):
            new[name] = math.inf if value == 0 else value and 1 / value
        else:
            new[name] = value and -value
    return new


def _tests(
    view: View, listed: Listing, tests: pl.DataFrame, title: str, file: str, *, cited: bool = True
) -> tuple[list[Row], str]:
    """All the tests, or those with the lowest p if there are too many; and their caption."""
    is_cut = tests.height > MOST_COMPARISONS
    some = tests.sort("p_adjusted", "p", maintain_order=True) if is_cut else tests
    rows = [row for one in some.head(MOST_COMPARISONS).to_dicts() if (row := listed(view, one))]
    if not is_cut:
        return rows, f"{title} ({len(rows):,})" + f", as in {file}" * cited
    lowest = f"the {len(rows):,} with the lowest p"
    return rows, f"{title} ({tests.height:,}): {lowest}. All are in {file}"


def comparisons(view: View, listed: Listing, *, primary: bool) -> TextTable:
    title = "Primary comparisons" if primary else "Exploratory comparisons"
    tests = view.result.comparisons.filter(primary=primary)
    shown, caption = _tests(view, listed, tests, title, "comparisons.csv", cited=not primary)
    about = ["condition"] * (not primary) + ["factor", "group", "versus"]
    rows = [
        [
            measure_name(row),
            *(row[name] for name in about),
            verdict(row),
            with_range(row, signed if view.is_share(row) else number, DIFFERENCE),
            with_range(row, number, ("ratio", "ratio_low", "ratio_high")),
            p_value(row["p_adjusted"]),
        ]
        for row in shown
    ]
    words = ["Measure", *map(str.capitalize, about), "Verdict"]
    columns = [*words, "Difference (95%)", "Ratio (95%)", "Adjusted p"]
    return TextTable(caption, columns, rows, len(words), folded=not primary)


def interactions(view: View, listed: Listing) -> TextTable:
    title = "Tests of whether a gap changes"
    shown, caption = _tests(view, listed, view.result.interactions, title, "interactions.csv")
    rows = [
        [
            f"{measure_name(row)}: {row['factor']} across {row['across']}",
            *(row[name] for name in ("group", "versus", "level", "versus_level")),
            verdict(row),
            signed(row["gap"]),
            signed(row["versus_gap"]),
            with_range(row, signed, DIFFERENCE),
            p_value(row["p_adjusted"]),
        ]
        for row in shown
    ]
    words = ["Measure", "Group", "Versus", "At", "Versus at", "Verdict"]
    columns = [*words, "Gap", "Other gap", "Change (95%)", "Adjusted p"]
    return TextTable(caption, columns, rows, len(words), folded=True)


def summaries(view: View) -> TextTable:
    rows = [
        [
            f"{measure_name(row)}, {row['condition']}",
            row["factor"],
            row["summary"].replace("_", " "),
            with_range(row, percent if row["summary"] == "spread" else number),
        ]
        for row in view.result.summaries.filter(pl.col("versus").is_null()).iter_rows(named=True)
    ]
    caption = f"Summaries of the groups' error rates ({len(rows):,}), as in summaries.csv"
    columns = ["Measure", "Factor", "Summary", "Value (95% interval)"]
    return TextTable(caption, columns, rows, 3, folded=True)


def planted(view: View) -> TextTable:
    """A simulated study's true rates beside those that the audit found."""
    rows, miss = [], view.miss
    for truth in view.record.planted:
        for row in view.rates(miss.measure, truth.factor):
            if (value := truth.values.get(row["group"])) is not None:
                rate = 1 - value if miss.metric.is_success and not miss.as_success else value
                inside = "yes" if row["low"] <= rate <= row["high"] else "no"
                rows.append([*labels(view, row), percent(rate), with_range(row), inside])
    columns = ["Factor", "Group", "True rate", "Measured (95% range)", "In range"]
    rates = "shares found" if miss.as_success else "miss rates"
    caption = f"These data are simulated, so the true {rates} are known. Did the audit find them?"
    return TextTable(caption, columns, rows, 2)


JOINT = {
    "inequity_rate": "The square root of (highest fmr over lowest) times (highest fnmr over "
    "lowest). It is 1 for equal groups, and grows with the gaps.",
    "garbe": "The mean of the Gini coefficients of the groups' fmr and fnmr (Howard and others "
    "2022). It is 0 for equal groups, and at most 1.",
    "fdr": "Fairness discrepancy rate: 1 minus the mean of the widest gaps in fmr and in fnmr (de "
    "Freitas Pereira and Marcel 2021). It is 1 for equal groups, and near 1 whenever errors are "
    "rare.",
}


def inequity(view: View) -> TextTable:
    """The summaries that join both errors, for a result that has them."""
    found = view.result.summaries.filter(pl.col("summary").is_in(list(JOINT)), condition=MAIN)
    several = found["metric"].n_unique() > 1
    rows = [
        [
            view.title(row["factor"]),
            row["summary"] + f" ({row['metric']})" * several,
            with_range(row, number),
        ]
        for row in found.sort("factor", maintain_order=True).to_dicts()
    ]
    caption = "Both errors together. Equal groups have an inequity_rate of 1, garbe 0 and fdr 1"
    return TextTable(caption, ["Factor", "Summary", "Value (95% range)"], rows, 2)
