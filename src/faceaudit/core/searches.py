"""The field's standard rates, and searches of a gallery as a kind of transactions.

Equity, inclusion and head scans all count searches. Other kinds adapt these rates to their rows.
"""

import polars as pl

from faceaudit.core.metrics import PERSON, Measure, Metric, Words, accepted
from faceaudit.core.transactions import ACQUIRED, MATE_ENROLLED, Kind, Transactions


def _matched(transactions: Transactions, at: Measure) -> pl.Expr:
    return ACQUIRED & transactions.within_rank(at.rank) & transactions.accepts(at.threshold)


def _candidates_passing(transactions: Transactions, at: Measure) -> pl.Expr:
    return pl.col("passing").list.get(transactions.thresholds.index(at.threshold))


TPIR = Metric(
    "tpir",
    "True positive identification rate (the NPL study's true recognition rate): mated searches "
    "whose mate is within the rank and passes the threshold, over all attempted. The rest are "
    "misses.",
    mated=True,
    events=_matched,
    by_rank=True,
    by_threshold=True,
    is_success=True,
    complement="fnir",
    error=Words("Misses", "missed", "searches"),
)
FPIR = Metric(
    "fpir",
    "False positive identification rate (the study's false alert rate): non-mated searches in "
    "which any candidate passes the threshold, over all attempted.",
    mated=False,
    events=_matched,
    by_threshold=True,
    margin="ratio",
    error=Words("False matches", "falsely matched", "searches"),
)
SELECTIVITY = Metric(
    "selectivity",
    "The mean number of candidates that pass the threshold in a non-mated search.",
    mated=False,
    events=_candidates_passing,
    needs="passing",
    by_threshold=True,
    is_share=False,
    margin="ratio",
)
FTA = Metric(
    "fta",
    "Failure to acquire: mated searches lost because the probe, or every reference of that person, "
    "gave no usable face.",
    mated=True,
    events=lambda *_: ~ACQUIRED,
    needs="acquired",
)
FTE = Metric(
    "fte",
    "Failure to enrol: people who had no usable reference, over the people who were sought.",
    mated=True,
    events=lambda *_: ~pl.col(MATE_ENROLLED),
    unit=PERSON,
    needs=MATE_ENROLLED,
)
FNMR = Metric(
    "fnmr",
    "False non-match rate: pairs of one person's images that do not pass the threshold, over all "
    "such pairs. A pair with an image that gave no usable face does not pass.",
    mated=True,
    events=lambda transactions, at: ~accepted(transactions, at),
    by_threshold=True,
    complement="tmr",
    error=Words("Misses", "missed", "pairs"),
)
FMR = Metric(
    "fmr",
    "False match rate: pairs of two people's images that pass the threshold, over all such pairs. "
    "A group's is over the pairs with both people in it.",
    mated=False,
    events=accepted,
    by_threshold=True,
    margin="ratio",
    error=Words("False matches", "falsely matched", "pairs"),
)


class Searches(Kind):
    """A row is one probe's search. Its score is the mate's, or else the best candidate's."""

    has_gallery = True


SEARCHES = Searches("searches", [TPIR, FPIR, SELECTIVITY, FTA, FTE])
