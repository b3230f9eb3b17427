"""The tables that audits share."""

import math
from collections.abc import Callable, Sequence

import polars as pl

from faceaudit.core import curves
from faceaudit.core.chosen import at_rate
from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Measure
from faceaudit.core.record import MAIN, SYSTEM
from faceaudit.report.parts import TextTable
from faceaudit.report.phrases import NONE, about, between, number, p_value, percent, signed, whole
from faceaudit.report.view import Row, View

DIFFERENCE = ("difference", "low", "high")
MOST_COMPARISONS = 2000
"""In one table of a page. Sixty groups make tens of thousands."""
RATE_COLUMNS = ("People", "Count", "Rate (95% range)")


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
    count = NONE if row["events"] is None else f"{row['events']:,} of {whole(row['trials'])}"
    return [whole(row["subjects"]), count, with_range(row)]


def measure_name(row: Row) -> str:
    rank = [f"rank {row['rank']:,}"] if row["rank"] else []
    threshold = [] if row["threshold"] is None else [f"threshold {about(row['threshold'])}"]
    return ", ".join([row["metric"], *rank, *threshold])


def intake(view: View) -> TextTable | None:
    """Images, from listed to usable."""
    roles = view.record.intake
    reasons = sorted({reason for role in roles for reason in role.lost})
    rows = [
        [
            role.role.capitalize(),
            whole(role.listed),
            *(whole(role.lost.get(reason, 0)) for reason in reasons),
            whole(role.listed - sum(role.lost.values())),
        ]
        for role in roles
    ]
    columns = ["Role", "Listed", *map(str.capitalize, reasons), "Usable"]
    return TextTable("Images", columns, rows) if rows else None


def attempts(view: View) -> TextTable:
    """Attempts, from attempted to scored."""
    counts = view.attempts.group_by("mated").agg(pl.len(), pl.col("acquired").sum())
    rows = [
        ["Mated" if mated else "Non-mated", whole(tried), whole(tried - done), whole(done)]
        for mated, tried, done in counts.sort("mated", descending=True).iter_rows()
    ]
    return TextTable(
        view.miss.trials.capitalize(), ["Kind", "Attempted", "Not acquired", "Scored"], rows
    )


def losses(view: View) -> TextTable | None:
    """Mated searches lost before scoring, by group and reason."""
    reasons = list(curves.losses(view.mated, ALL, view.analysis).get(ALL, {}))
    rows = []
    for term in [ALL, *view.analysis.terms] if reasons else []:
        lost = curves.losses(view.mated, term, view.analysis)
        for row in view.estimates(Measure("fta"), term):
            own = lost.get(row["group"])
            counts = [NONE if own is None else whole(own.get(reason, 0)) for reason in reasons]
            rows.append(
                [view.title(term), view.label(row), with_range(row), whole(row["trials"]), *counts]
            )
    columns = ["Factor", "Group", "Lost (95% range)", "Attempted", *map(str.capitalize, reasons)]
    caption = f"Mated {view.miss.trials} lost, by group and reason"
    return TextTable(caption, columns, rows, 2) if rows else None


def at_fixed_rates(view: View, rates: Sequence[float] = ()) -> TextTable | None:
    """Each group's misses at fixed rates of false matches, with its threshold for each."""
    false_match, rows = view.false_match.metric, []
    for rate in rates or view.analysis.fixed_rates:
        found = view.result.estimates.filter(
            metric=view.miss.metric.name, condition=at_rate(false_match, rate)
        )
        rows += [
            [
                f"{false_match.name} {100 * rate:g}%",
                *labels(view, row),
                with_range(view.miss.shown(row)),
                NONE if None in (row["value"], row["threshold"]) else about(row["threshold"]),
            ]
            for row in found.to_dicts()
        ]
    columns = ["At", "Factor", "Group", f"{view.miss.name} (95% range)", "Own threshold"]
    caption = f"{view.miss.name} at a fixed {false_match.name}, each group at its own threshold"
    return TextTable(caption, columns, rows, 3) if rows else None


def estimates(view: View) -> TextTable:
    rows = [
        [
            measure_name(row),
            row["condition"],
            row["factor"],
            row["group"],
            row["method"],
            *[whole(row["gallery_size"])] * view.has_gallery,
            whole(row["subjects"]),
            f"{whole(row['events'])} of {whole(row['trials'])}",
            with_range(row, percent if view.is_share(row) else number),
        ]
        for row in view.result.estimates.iter_rows(named=True)
    ]
    columns = ["Measure", "Condition", "Factor", "Group", "Method"]
    columns += [*["Gallery"] * view.has_gallery, "People", "Count"]
    caption = f"All {len(rows):,} estimates, as in estimates.csv"
    return TextTable(caption, [*columns, "Value (95% interval)"], rows, 5, folded=True)


def _later_first(view: View, row: Row) -> Row:
    """A comparison of two results as the later one against the earlier, whatever their names."""
    if view.analysis.axis != SYSTEM:
        return row
    place, versus = (
        list(view.analysis.conditions).index(view.result_in(row[end]))
        for end in ("group", "versus")
    )
    if place > versus:
        return row
    turned = {"group": row["versus"], "versus": row["group"]}
    for name, source in zip(DIFFERENCE, ("difference", "high", "low"), strict=True):
        turned[name] = row[source] and -row[source]
    for name, source in (("ratio",) * 2, ("ratio_low", "ratio_high"), ("ratio_high", "ratio_low")):
        turned[name] = None if row[source] is None else 1 / row[source] if row[source] else math.inf
    own = view.analysis.under(view.result_in(row["versus"]))
    if row["threshold"] is not None and (row["rank"] in (None, own.rank)):
        turned["threshold"] = own.threshold
    return row | turned


def _for_a_page(tests: pl.DataFrame) -> pl.DataFrame:
    """All the tests, or those with the lowest p if there are too many."""
    if tests.height <= MOST_COMPARISONS:
        return tests
    return tests.sort("p_adjusted", "p", maintain_order=True).head(MOST_COMPARISONS)


def comparisons(view: View, *, primary: bool) -> TextTable | None:
    listed = _for_a_page(every := view.result.comparisons.filter(primary=primary))
    rows = [
        [
            measure_name(row),
            *([] if primary else [row["condition"]]),
            row["factor"],
            row["group"],
            row["versus"],
            row["verdict"].replace("_", " "),
            with_range(
                row,
                signed if view.is_share(row) else number,
                DIFFERENCE,
            ),
            with_range(row, number, ("ratio", "ratio_low", "ratio_high")),
            p_value(row["p_adjusted"]),
        ]
        for row in (_later_first(view, one) for one in listed.iter_rows(named=True))
    ]
    words = [
        "Measure",
        *([] if primary else ["Condition"]),
        "Factor",
        "Group",
        "Versus",
        "Verdict",
    ]
    caption = f"{'Primary' if primary else 'Exploratory'} comparisons ({every.height:,})"
    if listed is not every:
        caption += f": the {len(rows):,} with the lowest p. All are in comparisons.csv"
    elif not primary:
        caption += ", as in comparisons.csv"
    columns = [*words, "Difference (95%)", "Ratio (95%)", "Adjusted p"]
    return TextTable(caption, columns, rows, len(words), folded=not primary) if rows else None


def interactions(view: View) -> TextTable | None:
    listed = _for_a_page(every := view.result.interactions)
    rows = [
        [
            f"{measure_name(row)}: {row['factor']} across {row['across']}",
            *(row[name] for name in ("group", "versus", "level", "versus_level")),
            row["verdict"].replace("_", " "),
            signed(row["gap"]),
            signed(row["versus_gap"]),
            with_range(row, signed, DIFFERENCE),
            p_value(row["p_adjusted"]),
        ]
        for row in listed.iter_rows(named=True)
    ]
    words = ["Measure", "Group", "Versus", "At", "Versus at", "Verdict"]
    columns = [*words, "Gap", "Other gap", "Change (95%)", "Adjusted p"]
    caption = f"Tests of whether a gap changes ({every.height:,})"
    if listed is every:
        caption += ", as in interactions.csv"
    else:
        caption += f": the {len(rows):,} with the lowest p. All are in interactions.csv"
    return TextTable(caption, columns, rows, len(words), folded=True) if rows else None


def summaries(view: View) -> TextTable | None:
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
    return TextTable(caption, columns, rows, 3, folded=True) if rows else None


def planted(view: View) -> TextTable | None:
    """A simulated study's true rates beside those that the audit found."""
    rows, miss = [], view.miss
    for truth in view.record.planted:
        for row in map(miss.shown, view.estimates(miss.measure, truth.factor)):
            if (value := truth.values.get(row["group"])) is not None:
                rate = 1 - value if miss.metric.is_success and not miss.as_success else value
                inside = "yes" if row["low"] <= rate <= row["high"] else "no"
                rows.append([*labels(view, row), percent(rate), with_range(row), inside])
    columns = ["Factor", "Group", "True rate", "Measured (95% range)", "In range"]
    rates = "shares found" if miss.as_success else "miss rates"
    caption = f"These data are simulated, so the true {rates} are known. Did the audit find them?"
    return TextTable(caption, columns, rows, 2) if rows else None


JOINT = {
    "inequity_rate": "The square root of (highest fmr over lowest) times (highest fnmr over "
    "lowest). It is 1 for equal groups, and grows with the gaps.",
    "garbe": "The mean of the Gini coefficients of the groups' fmr and fnmr (Howard and others "
    "2022). It is 0 for equal groups, and at most 1.",
    "fdr": "Fairness discrepancy rate: 1 minus the mean of the widest gaps in fmr and in fnmr (de "
    "Freitas Pereira and Marcel 2021). It is 1 for equal groups, and near 1 whenever errors are "
    "rare.",
}


def inequity(view: View) -> TextTable | None:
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
    return TextTable(caption, ["Factor", "Summary", "Value (95% range)"], rows, 2) if rows else None
