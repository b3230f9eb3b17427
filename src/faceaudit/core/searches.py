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
    error=Words(
        "Misses",
        "missed",
        "searches",
        trial="search",
        does="miss",
        among="searches for someone on its list",
        question="How often does it miss someone who is enrolled (on its list)?",
        did="missed the right person",
        never="missed nobody",
    ),
)
FPIR = Metric(
    "fpir",
    "False positive identification rate (the study's false alert rate): non-mated searches in "
    "which any candidate passes the threshold, over all attempted.",
    mated=False,
    events=_matched,
    by_threshold=True,
    margin="ratio",
    error=Words(
        "False matches",
        "falsely matched",
        "searches",
        trial="search",
        does="falsely match",
        among="searches for someone not on its list",
        question="How often does it match someone who is not enrolled?",
        did="matched a wrong person",
        never="made no false match",
    ),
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
    error=Words(
        "Misses",
        "missed",
        "pairs",
        trial="pair",
        does="miss",
        among="image pairs of one person",
        question="How often does it fail to match two images of one person?",
        did="missed the match",
        never="missed nothing",
    ),
)
FMR = Metric(
    "fmr",
    "False match rate: pairs of two people's images that pass the threshold, over all such pairs. "
    "A group's is over the pairs with both people in it.",
    mated=False,
    events=accepted,
    by_threshold=True,
    margin="ratio",
    error=Words(
        "False matches",
        "falsely matched",
        "pairs",
        trial="pair",
        does="falsely match",
        among="image pairs of two people",
        question="How often does it take two people for one?",
        did="made a false match",
        never="made no false match",
    ),
)


class Searches(Kind):
    """A row is one probe's search. Its score is the mate's, or else the best candidate's."""

    has_gallery = True
    glossary = {
        "Gallery": "The enrolled people whom a search compares the probe image with. Fillers are "
        "gallery "
        "entries who are never searched for.",
        "Mated search": "A search for someone who is in the gallery. That entry is the mate.",
        "Non-mated search": "A search for someone who is not in the gallery, so that any match is "
        "false.",
        "Rank": "The mate's place on the list. A tie counts against the mate, and a person with "
        "several "
        "references is one candidate.",
    }


SEARCHES = Searches("searches", [TPIR, FPIR, SELECTIVITY, FTA, FTE])
