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
    RequirementOptions,
    ResultOptions,
    VerdictOptions,
)
from faceaudit.core.record import ACQUIRED_ONLY, AT_TARGET, MAIN, Analysis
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
    """A row for each of a term's groups, whether or not it has this rate."""
    metric = required.metric(metrics_of(analysis).values())
    if metric is None:
        raise ValueError(f"This analysis has no {required.rate}.")
    if metric.unit.once_a_person and term != ALL and not analysis.is_personal(term):
        return  # A rate of people has no value for an occasion, such as light.
    measure = metric.at_operating_point(analysis) if metric.by_threshold else Measure(metric.name)
    of_term = estimates.filter(factor=term)
    own = of_term.filter(pl.col(name).eq_missing(value) for name, value in vars(measure).items())
    rows = {(row["condition"], row["group"]): row for row in own.iter_rows(named=True)}

    def judged(condition: str, group: str) -> tuple[Any, ...]:
        row = rows.get((condition, group))
        if not row or row["value"] is None:
            return None, None, None, "not_shown"
        value, low, high = row["value"], row["low"], row["high"]
        if required.rate == metric.complement:
            value, low, high = (row["trials"] - row["events"]) / row["trials"], 1 - high, 1 - low
        return value, low, high, required.verdict(low, high)

    named = of_term["group"].unique(maintain_order=True).to_list() or [ALL]
    for group in (one for one in named if one != NOT_GIVEN or (MAIN, one) in rows):
        # A threshold that the data chose adds to the doubt in the misses.
        found = judged(AT_TARGET if (AT_TARGET, group) in rows else MAIN, group)
        # An attempt with no score cannot match, so a limit must hold among the others too.
        if not metric.mated and (ACQUIRED_ONLY, group) in rows:
            scored = judged(ACQUIRED_ONLY, group)
            found = scored if found[-1] == "met" != scored[-1] or scored[0] is None else found
        yield str(required), term, group, *found


def closing(requirements: pl.DataFrame, analysis: Analysis) -> pl.DataFrame:
    """The rows of the requirements that close the gate.

    A label that names no group does so only when ``not_met``, unless its factor has no other.
    """
    rows = requirements.select("factor", "group", "verdict").rows()
    with_groups = {term for term, group, _ in rows if analysis.compares(term, group)}
    closes = [
        verdict == "not_met"
        or term not in with_groups
        or (verdict != "met" and analysis.compares(term, group))
        for term, group, verdict in rows
    ]
    return requirements.filter(pl.Series(closes, dtype=pl.Boolean))


class DifferenceFound(Exception):
    """``fail_on_difference`` was set, and a primary comparison differs or could not be judged.

    Attributes
    ----------
    result : Result
        The audit's result. It was saved first, if ``output`` was given.
    """

    def __init__(self, result: "Result", message: str) -> None:
        super().__init__(message)
        self.result = result


class RequirementNotMet(Exception):
    """A limit given as ``require`` was not met, or not shown to be, for everyone or some group.

    Attributes
    ----------
    result : Result
        The audit's result, with the verdicts in ``requirements``. It was saved first, if ``output``
        was given.
    """

    def __init__(self, result: "Result", message: str) -> None:
        super().__init__(message)
        self.result = result


def unjudgeable(metrics: Sequence[Metric], options: ResultOptions) -> Iterator[Problem]:
    """The requirements that no data could answer."""
    # An audit that can set a threshold by a target has none in its data to fall back on.
    fields = type(options).model_fields
    ways = [name for name in ("threshold", "target_fpir", "target_fmr") if name in fields]
    has_threshold = len(ways) < 2 or "threshold" not in ways or options.given(*ways)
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
            yield Problem(what, f"Add --threshold or {options.spelling(ways[1])}.")


def apply_gates(result: "Result", options: ResultOptions) -> None:
    """Raise unless the result passes every gate that the options set.

    A gate opens only on evidence, so whatever it seems to cover and was not measured closes it.
    """
    record, on_difference = result.record, options.part(VerdictOptions).fail_on_difference
    unmeasured = [note.statement for note in record.remarks if note.closes_gates]
    if on_difference and result.differs:
        raise DifferenceFound(result, "A primary comparison found a difference between groups.")
    if record.analysis.requirements and (said := [*_unmet(result), *unmeasured]):
        raise RequirementNotMet(result, " ".join(said))
    if on_difference and not result.comparisons["primary"].any():
        saved = " The result was saved all the same." if options.output else ""
        raise refuse(
            "--fail-on-difference has nothing to judge: no primary comparison could be made."
            + saved,
            f"Name a factor with --by that has two groups of {options.min_group} people or more.",
        )
    if on_difference and (said := [*_unjudged(result), *unmeasured]):
        raise DifferenceFound(result, " ".join(said))


_SAY_HOW_OFTEN = "Nothing limits how often one person recurs: give --attempts-each, or people."


def _unmet(result: "Result") -> Iterator[str]:
    analysis = result.record.analysis
    rows = closing(result.requirements, analysis)
    every = result.requirements.select("factor", "group").rows()
    with_groups = {term for term, group in every if analysis.compares(term, group)}
    is_bare = ~pl.col("factor").is_in(list(with_groups)) & (pl.col("verdict") != "not_met")
    for limit, term in (
        rows.filter(is_bare)["requirement", "factor"].unique(maintain_order=True).rows()
    ):
        yield f"Not shown: {limit} by {term}, which names no group."
    rows = rows.filter(~is_bare)
    for (limit, verdict), own in rows.sort("verdict", maintain_order=True).group_by(
        "requirement", "verdict", maintain_order=True
    ):
        word = "Not met" if verdict == "not_met" else "Not shown"
        yield f"{word}: {limit} for {_some(own['group'])}."
    if _rests_on_recurrence(rows).height:
        yield _SAY_HOW_OFTEN


def _unjudged(result: "Result") -> Iterator[str]:
    lacking: dict[tuple[str, str], list[str]] = {}
    for one in result.record.uncovered:
        if one.group is None:
            yield f"Not judged: {one.metric} by {one.factor}, which has no two groups to compare."
        else:
            lacking.setdefault((one.metric, one.factor), []).append(one.group)
    for (metric, factor), groups in lacking.items():
        by = "" if factor == ALL else f" by {factor}"
        yield f"Not judged: {metric}{by}, for {_some(groups)}. It was not measured, or withheld."
    unjudged = _rests_on_recurrence(result.comparisons.filter("primary"))
    if unjudged.height and "differs" in unjudged["independent_verdict"]:
        yield f"Not judged: a gap that stands if attempts are independent. {_SAY_HOW_OFTEN}"


def _rests_on_recurrence(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that would have a verdict, if anything said how often people recur."""
    if "stands_up_to" not in rows.columns:
        return rows.clear()
    return rows.filter(pl.col("stands_up_to").is_not_null(), pl.col("worst_low").is_null())


def _some(groups: Iterable[str]) -> str:
    names = ["everyone" if name == ALL else repr(name) for name in groups]
    names[3:] = [count(len(names) - 3, "other")] * (len(names) > 3)
    return listing(names)
