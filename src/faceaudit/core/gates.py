"""Gates: limits on rates such as ``fnir<=0.05``, judged by the interval, and when a run fails."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from faceaudit.core.groups import ALL, NOT_GIVEN
from faceaudit.core.metrics import Measure, Metric, metrics_of
from faceaudit.core.option_groups import (
    RankOptions,
    RequirementOptions,
    ResultOptions,
    VerdictOptions,
)
from faceaudit.core.record import ACQUIRED_ONLY, MAIN, Analysis
from faceaudit.errors import Problem, choose_from, refuse
from faceaudit.text import count, listing

if TYPE_CHECKING:
    from faceaudit.core.result import Result

REQUIREMENTS = pl.Schema(
    {
        **dict.fromkeys(["requirement", "factor", "group"], pl.String()),
        **dict.fromkeys(["value", "low", "high"], pl.Float64()),
        "verdict": pl.String(),
    }
)

_HOLDS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}
_SPELLINGS = {"=<": "<=", "=>": ">="} | dict.fromkeys("≤≦⩽", "<=") | dict.fromkeys("≥≧⩾", ">=")
_FORM = re.compile(
    r"([a-z_]+)\s*([<>]\s*=?|=\s*[<>]|[≤≦⩽≥≧⩾])\s*"
    r"((?:\d{1,20}[.,]?\d{0,30}|[.,]\d{1,30})(?:e[-+]?\d\d?)?)\s*(%?)"
)


@dataclass(frozen=True)
class Requirement:
    rate: str
    sign: str
    limit: Decimal

    @classmethod
    def read(cls, text: str) -> Self:
        """From text as a person types it. Raises ValueError, with the fix."""
        plain = unicodedata.normalize("NFKC", text).lower().strip().strip("\"'“”").strip()
        if not (found := _FORM.fullmatch(plain)):
            raise ValueError(
                'Write one rate, then <=, <, >= or >, then a number, in quotes: "fnir<=0.05"'
            )
        rate, sign, number, per_cent = found.groups()
        sign = "".join(sign.split())
        limit = Decimal(number.replace(",", ".")).scaleb(-2 if per_cent else 0)
        return cls(rate, _SPELLINGS.get(sign, sign), limit.normalize())

    def __str__(self) -> str:
        return f"{self.rate}{self.sign}{self.limit:f}"

    def metric(self, metrics: Iterable[Metric]) -> Metric | None:
        """The one that it limits, or whose complement it limits."""
        found = (one for one in metrics if self.rate in (one.name, one.complement))
        return min(found, key=lambda one: one.name != self.rate, default=None)

    def verdict(self, low: float | None, high: float | None) -> str:
        if low is None or high is None:
            return "not_shown"
        ends = [_HOLDS[self.sign](end, float(self.limit)) for end in (low, high)]
        return "met" if all(ends) else "not_shown" if any(ends) else "not_met"


def requirements_of(estimates: pl.DataFrame, analysis: Analysis) -> pl.DataFrame:
    """Each requirement at the operating point, for everyone and each group of a primary term."""
    rows = [
        row
        for text in analysis.requirements
        for term in [ALL, *analysis.primary]
        for row in _judged(Requirement.read(text), estimates, analysis, term)
    ]
    return pl.DataFrame(rows, schema=REQUIREMENTS, orient="row")


def _judged(
    required: Requirement, estimates: pl.DataFrame, analysis: Analysis, term: str
) -> Iterator[tuple[Any, ...]]:
    metric = required.metric(metrics_of(analysis).values())
    if metric is None:
        raise ValueError(f"This analysis has no {required.rate}.")
    if metric.unit.once_a_person and term != ALL and not analysis.is_personal(term):
        return  # A rate of people has no value for an occasion, such as light.
    measure = metric.at_operating_point(analysis) if metric.by_threshold else Measure(metric.name)
    of_term = estimates.filter(pl.col("group") != NOT_GIVEN, factor=term)
    own = of_term.filter(pl.col(name).eq_missing(value) for name, value in vars(measure).items())
    rows = {row["group"]: row for row in own.filter(condition=MAIN).iter_rows(named=True)}
    # Searches that all failed show nothing of false matches.
    failed = own.filter(pl.lit(not metric.mated), condition=ACQUIRED_ONLY, trials=0)["group"]
    for group in rows or of_term["group"].unique(maintain_order=True).to_list() or [ALL]:
        row, value, low, high = rows.get(group), None, None, None
        if row and row["value"] is not None and group not in failed:
            value, low, high = row["value"], row["low"], row["high"]
            if required.rate == metric.complement:
                value = (row["trials"] - row["events"]) / row["trials"]
                low, high = 1 - high, 1 - low
        yield str(required), term, group, value, low, high, required.verdict(low, high)


class DifferenceFound(Exception):
    """``fail_on_difference`` was set, and a primary comparison differs.

    Attributes
    ----------
    result : Result
        The audit's result. It was saved first, if ``output`` was given.
    """

    def __init__(self, result: "Result") -> None:
        super().__init__("A primary comparison found a difference between groups.")
        self.result = result


class RequirementNotMet(Exception):
    """A limit given as ``require`` was not met, or not shown to be, for everyone or some group.

    Attributes
    ----------
    result : Result
        The audit's result, with the verdicts in ``requirements``. It was saved first, if ``output``
        was given.
    """

    def __init__(self, result: "Result") -> None:
        said = []
        for verdict in ("not_met", "not_shown"):
            rows = result.requirements.filter(verdict=verdict)
            for (limit,), own in rows.group_by("requirement", maintain_order=True):
                groups = ["everyone" if name == ALL else repr(name) for name in own["group"]]
                groups[3:] = [count(len(groups) - 3, "other")] * (len(groups) > 3)
                word = verdict.replace("_", " ").capitalize()
                said.append(f"{word}: {limit} for {listing(groups)}.")
        super().__init__(" ".join(said))
        self.result = result


def unjudgeable(metrics: Sequence[Metric], options: ResultOptions) -> Iterator[Problem]:
    """The requirements that no data could answer."""
    # Only an audit that can go by rank alone may be left with no threshold.
    chosen = getattr(options, "threshold", None) or options.part(RankOptions).target_fpir
    has_threshold = chosen or not isinstance(options, RankOptions)
    for text in options.part(RequirementOptions).require:
        required = Requirement.read(text)
        if (metric := required.metric(metrics)) is None:
            names = {name: None for one in metrics for name in (one.complement, one.name) if name}
            what = f"--require names {required.rate!r}, which this audit does not measure."
            yield Problem(what, choose_from(required.rate, names))
        elif not metric.events:
            yield Problem(f"--require cannot limit {required.rate}.", "Limit fnmr or fmr.")
        elif metric.is_share and required.limit > 1:
            fix = f"Give a fraction, or write {required.limit:f}% for per cent."
            yield Problem(f"--require has {text}, and {required.rate} is at most 1.", fix)
        elif metric.by_threshold and not metric.by_rank and not has_threshold:
            what = f"--require has {text}, and there is no {required.rate} without a threshold."
            yield Problem(what, "Add --threshold.")


def apply_gates(result: "Result", options: ResultOptions) -> None:
    """Raise unless the result passes every gate that the options set."""
    on_difference = options.part(VerdictOptions).fail_on_difference
    if on_difference and result.differs:
        raise DifferenceFound(result)
    if (result.requirements["verdict"] != "met").any():
        raise RequirementNotMet(result)
    if on_difference and not result.comparisons["primary"].any():
        saved = " The result was saved all the same." if options.output else ""
        raise refuse(
            "--fail-on-difference has nothing to judge: no primary comparison could be made."
            + saved,
            f"Name a factor with --by that has two groups of {options.min_group} people or more.",
        )
