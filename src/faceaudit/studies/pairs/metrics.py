"""How pairs become rates, and what only they have: crossings, folds, the matrix and inequity."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.chosen import GroupErrors, at_rate, group_errors, parts
from faceaudit.core.counting import Cell, NoEstimate, Tally, people_of, person_code
from faceaudit.core.groups import ACROSS, ALL, EITHER, group_of
from faceaudit.core.metrics import FMR, FNMR, FTA, INDEPENDENT, Measure, Metric, Unit, metrics_of
from faceaudit.core.privacy import name_of
from faceaudit.core.record import ACQUIRED_ONLY, MAIN, Analysis
from faceaudit.core.tables import JOINT_SUMMARIES, SavedTable, Workings
from faceaudit.core.transactions import ACQUIRED, COUNTED, MATCHED, MATED, Kind, Transactions
from faceaudit.stats import Estimate, Strata, standardised
from faceaudit.stats.estimates import Method, equal_error_rate, rate_of_sides, widened

Floats = NDArray[np.float64]

FIXED_FMRS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
EQUAL_FMR = "equal_fmr"

FMR_MATRIX = pl.Schema(
    {
        **dict.fromkeys(["factor", "group", "versus"], pl.String()),
        "threshold": pl.Float64(),
        **dict.fromkeys(["events", "trials"], pl.Int64()),
        **dict.fromkeys(["value", "low", "high"], pl.Float64()),
    }
)


OWN = "own_"
"""Before a factor's name: the group of a row's own side. The bare name has the pair's group."""

PAIR: dict[str, pl.DataType] = {
    "subject_b": pl.Categorical(),
    "probe_b": pl.Categorical(),
    "fold": pl.Categorical(),
    "fold_set": pl.Categorical(),  # the list that the fold is of, where there are several
    "role": pl.Categorical(),  # only in the row of an image, from which unlisted pairs are counted
    COUNTED: pl.Int64(),
}
"""The columns that only pairs have."""


def factors_in(table: pl.DataFrame) -> list[str]:
    """The factors of a table of pairs, each of which has a column for the second side."""
    return [name.removeprefix(MATCHED) for name in table.columns if name.startswith(MATCHED)]


def _sides(table: pl.DataFrame) -> pl.DataFrame:
    """Pairs as rows that each belong to one person, which is what every count is made from.

    A mated pair is one row. A non-mated pair is two, one for each of its people. Pairs that were
    too many to list are one row for each person and each kind of partner, with their ``trials``.
    Those of them that were counted on a ladder of scores are already in rows of one person.
    """
    factors = factors_in(table)
    rows = table.lazy().rename({factor: OWN + factor for factor in factors})
    has_images = "role" in table.columns and table["role"].count() > 0
    listed = rows.filter(pl.col("role").is_null()) if has_images else rows
    # With images to count from, a listed non-mated pair adds its score and no trial.
    listed = listed.with_columns(trials=(pl.col("mated") | (not has_images)).cast(pl.Int64))
    swapped = {"subject": "subject_b", "subject_b": "subject"}
    swapped |= {OWN + f: MATCHED + f for f in factors} | {MATCHED + f: OWN + f for f in factors}
    second = listed.filter(~pl.col("mated"), pl.col("subject_b").is_not_null()).rename(swapped)
    parts = [listed, second]
    if has_images:
        parts.append(_all_against_all(rows.filter(pl.col("role").is_not_null()), factors))
    kept = ["subject", "mated", "acquired", "score", "trials", "gallery_size"]
    kept += [COUNTED] if COUNTED in table.columns else []
    return (
        pl.concat(parts, how="diagonal")
        .select(*kept, *(pl.col(OWN + f, MATCHED + f) for f in factors), *map(_shared, factors))
        .collect()
    )


def _matches(transactions: Transactions, at: Measure) -> pl.Expr:
    """Each row's number of pairs that pass."""
    passing = transactions.accepts(at.threshold)
    if COUNTED not in transactions.table.columns:
        return passing
    return passing.cast(pl.Int64) * pl.col(COUNTED).fill_null(1)


def _without(table: pl.DataFrame, theirs: pl.Series) -> pl.DataFrame:
    """The other people's rows, less the counted pairs that they had with this person.

    The person's own rows say how many those are, for each kind of partner and each rung, and not
    with whom. They are taken from the people of that kind in proportion, which keeps totals right.
    """
    factors = factors_in(table)
    mirror = {f: MATCHED + f for f in factors} | {MATCHED + f: f for f in factors}
    keys, pairs = ["condition", "score", *mirror], pl.col(COUNTED)
    gone = table.filter(theirs).group_by(keys).agg(_gone=pairs.sum()).rename(mirror)
    rest = table.filter(~theirs).join(gone, keys, "left", nulls_equal=True, maintain_order="left")
    every, so_far = pairs.sum().over(keys), pairs.cum_sum().over(keys).cast(pl.Int128)
    share = pl.col("_gone").fill_null(0).clip(upper_bound=every)
    taken = so_far * share // every - (so_far - pairs) * share // every
    rest = rest.with_columns(pairs - taken.cast(pl.Int64))
    return rest.filter(pairs.ne_missing(0)).drop("_gone")


def _shared(factor: str) -> pl.Expr:
    own, other = pl.col(OWN + factor), pl.col(MATCHED + factor)
    return (
        pl.when(own == EITHER)
        .then(other)
        .when((own == other) | (other == EITHER))
        .then(own)
        .when(own != other)
        .then(pl.lit(ACROSS, pl.Categorical))
        .alias(factor)
    )


def _all_against_all(images: pl.LazyFrame, factors: list[str]) -> pl.LazyFrame:
    """Each person's images, times those of everyone else whom they meet."""
    kind = [*(OWN + factor for factor in factors), "acquired", "role"]
    own = images.group_by("subject", *kind).agg(images=pl.len().cast(pl.Int64))
    names = {OWN + f: MATCHED + f for f in factors} | {"acquired": "_acquired", "role": "_role"}
    theirs = own.rename(names | {"images": "_own"})
    everyone = theirs.group_by(*names.values()).agg(_all=pl.sum("_own"))
    others = pl.col("_all") - pl.col("_own").fill_null(0)
    return (
        own.join(everyone, how="cross")
        .filter((pl.col("role") != pl.col("_role")) | (pl.col("role") == "any"))
        .join(theirs, on=["subject", *names.values()], how="left", nulls_equal=True)
        .with_columns(
            trials=pl.col("images") * others,
            acquired=pl.col("acquired") & pl.col("_acquired"),
            mated=False,
        )
        .filter(pl.col("trials") > 0)
    )


def _own_threshold_cells(conditions: Mapping[str, Transactions], analysis: Analysis) -> list[Cell]:
    """``eer``; and for a single system ``fnmr`` at fixed and at equal ``fmr``, and ``accuracy``."""
    people, found = people_of(conditions), []
    for condition, transactions in conditions.items():
        common = None
        for group in group_errors(transactions, people, analysis.under(condition)):
            found.append(_eer(group, condition))
            if condition != MAIN:
                continue
            for fmr in FIXED_FMRS:
                found += group.at(fmr, at_rate(FMR, fmr))[:1]
            if group.term != ALL and common:
                found += group.at(common, EQUAL_FMR)
            elif group.errors.others.total and analysis.threshold is not None:
                common = group.errors.false_matches(transactions.sign * analysis.threshold)
        if condition == MAIN:
            if not transactions.by_person.table["acquired"].all():
                groups = group_errors(transactions, people, analysis, ACQUIRED)
                found += [_eer(group, ACQUIRED_ONLY) for group in groups]
            found += _accuracies(transactions, people, analysis)
    return found


def _eer(group: GroupErrors, condition: str) -> Cell:
    threshold, metrics = group.errors.crossing, metrics_of(group.analysis)
    misses, matches, cell = (
        group.cell(metrics[name], condition, threshold) for name in ("fnmr", "fmr", "eer")
    )
    if (why := misses.status or matches.status) or threshold is None:
        beyond = "not estimated: the rates do not cross among the pairs that were listed"
        return replace(cell, measure=cell.common, status=why or NoEstimate(beyond))
    return replace(cell, given=equal_error_rate(misses.estimate, matches.estimate))


def _accuracies(transactions: Transactions, people: pl.Enum, analysis: Analysis) -> Iterator[Cell]:
    """As LFW defines it: the mean over folds, each at the threshold that is best on the others.

    Where there are several lists of pairs, as in RFW, the others are those of the same list.
    """
    table, metric = transactions.table, metrics_of(analysis)["accuracy"]
    if "fold" not in table.columns or table["fold"].n_unique() < 2:
        return
    rows = table.drop_nulls("fold").with_columns(
        *(pl.when(pl.col(f) == pl.col(MATCHED + f)).then(f) for f in analysis.groups),
        _person=person_code(people),
        _other=person_code(people, "subject_b"),
        _list=pl.col("fold_set") if "fold_set" in table.columns else 1,
    )
    for term in [ALL, *analysis.terms]:
        for name, part in parts(rows, term, analysis):
            lists = part.partition_by("_list")
            if lists and all(one["fold"].n_unique() > 1 for one in lists):
                judged = pl.concat(
                    one.with_columns(_right=_right(one, transactions.sign)) for one in lists
                )
                folds = judged.group_by("_list", "fold").agg(pl.mean("_right"))["_right"]
                right, mean = judged["_right"].to_numpy(), math.fsum(folds) / len(folds)
                person = np.concatenate(
                    [judged[side] for side in ("_person", "_other")[: metric.unit.sides]]
                )
                tally = Tally.of(person, np.tile(right, metric.unit.sides), np.ones(len(person)))
                cell = Cell.of(analysis, metric, Measure(metric.name), term, name, tally)
                method = Method.FOLDS.after(cell.estimate.method, len(folds))
                yield replace(cell, given=widened(cell.estimate, 0, 0, method, mean))


def _right(rows: pl.DataFrame, sign: float) -> NDArray[np.bool_]:
    """Whether each pair is judged rightly, at the most lenient best score of the other folds."""
    scores, mated = (sign * rows["score"]).fill_null(-np.inf).to_numpy(), rows["mated"].to_numpy()
    fold = np.unique(rows["fold"].to_physical().to_numpy(), return_inverse=True)[1]
    order = np.argsort(scores, kind="stable")
    right = np.zeros(len(scores), bool)
    for left_out in range(fold.max() + 1):
        rest = order[(fold[order] != left_out) & np.isfinite(scores[order])]
        values, starts = np.unique(scores[rest], return_index=True)
        # Raising the threshold past a pair gains one if it is not mated, and loses one if it is.
        gains = np.append(0, np.cumsum(np.where(mated[rest], -1, 1)))[[*starts, len(rest)]]
        threshold, own = np.append(values, np.inf)[gains.argmax()], fold == left_out
        right[own] = (scores[own] >= threshold) == mated[own]
    return right


def _fmr_matrix(work: Workings) -> pl.DataFrame:
    """False matches for every pair of groups of each term, once, at each requested threshold."""
    main, analysis = work.conditions.get(MAIN), work.analysis
    rows = [
        row | {side: name_of(term, row[side], work.hidden) for side in ("group", "versus")}
        for term in (analysis.terms if main else ())
        for row in _matrix(work.conditions[MAIN], term, analysis)
    ]
    return pl.DataFrame(rows, schema=FMR_MATRIX)


def _matrix(main: Transactions, term: str, analysis: Analysis) -> Iterator[dict[str, Any]]:
    metric, counted = metrics_of(analysis)["fmr"], main.by_person
    keys = [side + factor for side in (OWN, MATCHED) for factor in term.split(":")]
    events = {
        f"_{i}": _matches(counted, Measure(metric.name, threshold=at)).sum()
        for i, at in enumerate(analysis.thresholds)
    }
    sums = (
        counted.table.lazy()
        .filter(~MATED)
        .group_by("subject", *keys)
        .agg(pl.sum("trials"), **events)
    )
    own, other = _side_group(term, OWN, MATCHED), _side_group(term, MATCHED, OWN)
    parts = (
        sums.group_by("subject", _own=own, _other=other)
        .agg(pl.col("trials", *events).sum().cast(pl.Int64))
        .with_columns(
            group=pl.min_horizontal("_own", "_other"), versus=pl.max_horizontal("_own", "_other")
        )
        .sort(pl.col("subject").cast(pl.String), "_own")
        .collect()
        .partition_by("group", "versus", as_dict=True)
    )
    names = sorted({name for both in parts for name in both})
    for key in combinations_with_replacement(names, 2):
        part = parts.get(key)
        for i, threshold in enumerate(analysis.thresholds):
            row = {"factor": term, "group": key[0], "versus": key[1], "threshold": threshold}
            yield row | (
                {"trials": 0} if part is None else _entry(part, f"_{i}", metric, term, analysis)
            )


def _side_group(term: str, side: str, other: str) -> pl.Expr:
    """One side's group. A reference takes its probe's value of a factor that only probes have."""

    def column(factor: str) -> pl.Expr:
        own = pl.col(side + factor)
        return pl.when(own == EITHER).then(pl.col(other + factor)).otherwise(own)

    return group_of(term, column=column)


def _entry(
    part: pl.DataFrame, events: str, metric: Metric, term: str, analysis: Analysis
) -> dict[str, Any]:
    """One place in the matrix. It is withheld if either of its two groups is too small."""
    people = part.group_by("subject", maintain_order=True).agg(pl.sum(events, "trials"))
    tally = Tally(np.arange(people.height), people[events].to_numpy(), people["trials"].to_numpy())
    fewest = int(part.group_by("_own").len()["len"].to_numpy().min())
    stated = {"subjects": fewest} if metric.unit.has_people else {}
    cell = Cell.of(analysis, metric, Measure(metric.name), term, "", tally, **stated)
    if cell.status:
        return {"trials": metric.unit.counts(cell)["trials"]}
    return {
        name: getattr(cell.estimate, name) for name in ("events", "trials", "value", "low", "high")
    }


class Pair(Unit):
    """A pair of two people, which counts for each of them. A row holds ``trials``."""

    sides = 2

    def trials(self, transactions: Transactions, at: Measure) -> pl.Expr:
        return pl.col("trials")

    def estimate(self, cell: Cell) -> Estimate:
        # After an erasure, a person's share of the counted pairs may be a little too large.
        return rate_of_sides(np.minimum(cell.events, cell.trials), cell.trials)

    def standardised(self, strata: Strata) -> Estimate:
        return standardised(strata, "pair")


_PAIR = Pair()
_METRICS = [
    FNMR,
    replace(FMR, unit=_PAIR, events=_matches),
    replace(
        FTA, definition="Failure to acquire: mated pairs in which an image gave no usable face."
    ),
    Metric(
        "eer",
        "Equal error rate: the mean of fnmr and fmr at the score where they meet.",
        mated=True,
        events=None,
    ),
    Metric(
        "accuracy",
        "The share of pairs judged rightly, as LFW defines it: the mean over folds, each at the "
        "threshold that is best on the others.",
        mated=True,
        events=None,
        unit=_PAIR,
        is_success=True,
    ),
]


class Pairs(Kind):
    """A row is a pair of images; or one image, where its non-mated pairs were too many to list."""

    columns = PAIR
    glossary = {
        "Mated pair": "Two images of one person. If they do not match, that is a miss.",
        "Non-mated pair": "Images of two people. If they match, that is a false match.",
        "Match": "A score at the threshold, or closer than it.",
    }
    people = {"subject": "", "subject_b": MATCHED}
    tables = (
        JOINT_SUMMARIES,
        SavedTable(
            "fmr_matrix", "False matches between every two groups.", FMR_MATRIX, _fmr_matrix
        ),
    )

    def by_person(self, table: pl.DataFrame) -> pl.DataFrame:
        return _sides(table)

    def without(self, table: pl.DataFrame, theirs: pl.Series) -> pl.DataFrame:
        return (_without if COUNTED in table.columns else super().without)(table, theirs)

    def scored_from(self, transactions: Transactions) -> float | None:
        table, sign = transactions.table, transactions.sign
        if "role" not in table.columns or not table["role"].count():
            return None
        listed = ~MATED & pl.col("subject_b").is_not_null()
        least = table.select((sign * pl.col("score")).filter(listed).min()).item()
        return sign * (np.inf if least is None else float(least))

    def cells(self, conditions: Mapping[str, Transactions], analysis: Analysis) -> list[Cell]:
        return [*super().cells(conditions, analysis), *_own_threshold_cells(conditions, analysis)]


PAIRS = Pairs("pairs", _METRICS)
UNNAMED_PAIRS = Pairs("unnamed_pairs", [replace(one, unit=INDEPENDENT) for one in _METRICS])
