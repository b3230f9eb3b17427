"""Rates over every rank and threshold, and the breakdowns that the report draws.

Groups that are too small for a rate of their own are left out here too.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.groups import ALL, NOT_GIVEN, factors_of, group_of, groups_of
from faceaudit.core.metrics import METRICS, Metric
from faceaudit.core.record import Analysis
from faceaudit.core.transactions import ACQUIRED, MATCHED, MATED, Transactions, passes

Floats = NDArray[np.float64]


def split(
    attempts: pl.DataFrame, term: str, analysis: Analysis, *columns: str
) -> dict[str, pl.DataFrame]:
    """Some columns of the attempts, for each group of ``term`` that is large enough to be shown."""
    if term == ALL:
        return {ALL: attempts} if attempts.height else {}
    # A group may have enough people for one kind of search and too few for the other.
    enough = pl.col("subject").n_unique().over("_group", "mated") >= analysis.min_group
    labelled = attempts.lazy().with_columns(_group=group_of(term)).filter(enough)
    parts = labelled.select("_group", *columns).collect().partition_by("_group", as_dict=True)
    return {
        group: parts[group,]
        for group in groups_of(attempts, term, analysis.groups)
        if (group,) in parts
    }


def rank_curve(mated: pl.DataFrame, deepest: int) -> Floats:
    """``tpir`` with no threshold at each rank from 1 to ``deepest``."""
    ranks = mated.select("rank", "acquired").filter(ACQUIRED, pl.col("rank") <= deepest)["rank"]
    found = np.bincount(ranks.to_numpy(), minlength=deepest + 1)[1:]
    return np.cumsum(found) / mated.height


def error_curves(attempts: pl.DataFrame, thresholds: Floats, analysis: Analysis) -> list[Floats]:
    """The rate of each headline error at each threshold. NaN where there are no trials."""
    transactions = Transactions.saved(attempts, analysis)
    sign = transactions.sign

    def passing(values: pl.Series) -> Floats:
        scores = np.sort(sign * values.drop_nulls().to_numpy())
        return len(scores) - np.searchsorted(scores, sign * thresholds).astype(np.float64)

    def curve(metric: Metric) -> Floats:
        rows = attempts.filter(metric.rows)
        any_score = replace(metric.at_operating_point(analysis), threshold=None)
        eligible = (
            rows
            if metric.counts_rejections
            else rows.filter(metric.events(transactions, any_score))
        )
        events = passing(eligible["score"])
        if "merged_at" in eligible.columns:
            events -= passing(eligible["merged_at"])
        share = events / (float(rows.select(metric.trials.sum()).item()) or np.nan)
        return 1 - share if metric.mated else share

    return [curve(metric) for metric in METRICS[analysis.kind] if metric.error]


def losses(mated: pl.DataFrame, term: str, analysis: Analysis) -> dict[str, dict[str, int]]:
    """For each group, how many mated attempts were lost for each reason."""
    reason = pl.col("reason").cast(pl.String).fill_null("not acquired")
    return {
        group: dict(part.filter(~ACQUIRED).group_by(reason).len().sort("reason").iter_rows())
        for group, part in split(mated, term, analysis, "acquired", "reason").items()
    }


def false_matches(
    attempts: pl.DataFrame, term: str, analysis: Analysis
) -> dict[str, tuple[int, dict[str, int]]]:
    """For each group: its non-mated searches, and its false matches by the candidate's group.

    Only the best candidate counts. Empty where the candidates' groups are not known.
    """
    matched = [MATCHED + factor for factor in factors_of([term])]
    if analysis.threshold is None or not set(matched) <= set(attempts.columns):
        return {}
    false = passes(analysis.threshold, analysis.lower_is_closer)
    candidate = group_of(term, MATCHED).alias("_candidate")
    return {
        group: (part.height, dict(part.filter(false).group_by(candidate).len().iter_rows()))
        for group, part in split(attempts.filter(~MATED), term, analysis, "score", *matched).items()
        if group != NOT_GIVEN
    }
