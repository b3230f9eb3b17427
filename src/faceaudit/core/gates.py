"""Gates: when a run fails, and what it then says. A gate opens only on evidence."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import polars as pl

from faceaudit.core.groups import ALL
from faceaudit.core.metrics import Metric
from faceaudit.core.option_groups import (
    RequirementOptions,
    ResultOptions,
    VerdictOptions,
)
from faceaudit.core.requirements import BASELINE, OVERALL, Requirement, closing, terms_with_groups
from faceaudit.errors import Problem, choose_from, refuse
from faceaudit.notes import count, listing

if TYPE_CHECKING:
    from faceaudit.core.result import Result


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


def unjudgeable(
    metrics: Sequence[Metric], options: ResultOptions, *, has_baseline: bool = False
) -> Iterator[Problem]:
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
        elif required.against == OVERALL and not options.by:
            yield Problem(f"--require has {text}, and no groups were named.", "Add --by.")
        elif required.against == BASELINE and not has_baseline:
            fix = "Save two results, and give the limit to faceaudit compare."
            yield Problem(f"--require has {text}, and only a comparison has a baseline.", fix)
        elif metric.is_share and abs(required.limit) > 1:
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
    with_groups = terms_with_groups(result.requirements, analysis)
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
