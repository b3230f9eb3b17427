"""Intervals and comparisons from one count per person: people are the sample, not attempts."""

from faceaudit.stats.comparisons import Comparison, compare, contrast
from faceaudit.stats.estimates import Estimate, mean_count, rate
from faceaudit.stats.study_size import people_to_settle
from faceaudit.stats.verdicts import Verdict, holm, verdict

__all__ = [
    "Comparison",
    "Estimate",
    "Verdict",
    "compare",
    "contrast",
    "holm",
    "mean_count",
    "people_to_settle",
    "rate",
    "verdict",
]
