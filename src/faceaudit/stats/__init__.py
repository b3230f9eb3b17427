"""Intervals and comparisons from one count per person: people are the sample, not attempts."""

from faceaudit.stats.comparisons import (
    Comparison,
    Interaction,
    compare,
    contrast,
    interaction,
    net_gap,
)
from faceaudit.stats.estimates import (
    Estimate,
    Strata,
    crowd_rate,
    mean_count,
    pair_rate,
    rate,
    standardised,
)
from faceaudit.stats.inequality import MOST_GROUPS, Summary, spread_change, summaries
from faceaudit.stats.people import Correlation, mean_of_people, rank_correlation
from faceaudit.stats.power import people_to_settle
from faceaudit.stats.verdicts import Verdict, holm, verdict

__all__ = [
    "MOST_GROUPS",
    "Comparison",
    "Correlation",
    "Estimate",
    "Interaction",
    "Strata",
    "Summary",
    "Verdict",
    "compare",
    "contrast",
    "crowd_rate",
    "holm",
    "interaction",
    "mean_count",
    "mean_of_people",
    "net_gap",
    "pair_rate",
    "people_to_settle",
    "rank_correlation",
    "rate",
    "spread_change",
    "standardised",
    "summaries",
    "verdict",
]
