"""The one runner of all audits: options checked, recipe run, result analysed, saved and gated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import polars as pl

from faceaudit.compute import using
from faceaudit.core.folder import check_destination
from faceaudit.core.grouping import Grouping
from faceaudit.core.groups import ALL
from faceaudit.core.metrics import METRICS
from faceaudit.core.option_groups import (
    RankOptions,
    RequirementOptions,
    ResultOptions,
    SystemOptions,
    VerdictOptions,
    with_exports,
)
from faceaudit.core.provenance import Origin, provenance
from faceaudit.core.record import MAIN, METHODS, SYSTEM, Analysis, Condition, Record
from faceaudit.core.requirements import Requirement
from faceaudit.core.result import Result, analyse
from faceaudit.core.slips import Slip, slips_in, warnings_of
from faceaudit.core.transactions import Transactions
from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.notes import Note, for_operator
from faceaudit.progress import Progress, quietly
from faceaudit.text import count, listing

OptionsT = TypeVar("OptionsT", bound=ResultOptions)


@dataclass(frozen=True, eq=False)
class Findings:
    """All that an audit's recipe returns."""

    transactions: Mapping[str, Transactions]
    """The attempts under each condition. The first is the baseline, which is usually ``main``."""
    grouping: Grouping
    origin: Origin
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    """Each condition but ``main``, in words. What its rows mean comes from its transactions."""
    notes: Sequence[Note] = ()
    analysis: Mapping[str, Any] = field(default_factory=dict)
    """The fields of the ``Analysis`` that the recipe decides, in place of the options."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """The fields of the ``Record`` that only this audit fills."""
    logs: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    slips: Sequence[Slip] = ()
    """Those that only the source's own tables show. The runner seeks others in the transactions."""


@dataclass(frozen=True)
class Audit(Generic[OptionsT]):
    name: str
    command: str
    options: type[OptionsT]
    recipe: Callable[[OptionsT, Progress], Findings]
    metrics: Sequence[str]
    """The names of those that it reports, where its transactions allow."""
    page: str
    """The module of ``report.pages`` that words its report."""


class DifferenceFound(Exception):
    """``fail_on_difference`` was set, and a primary comparison differs.

    Attributes
    ----------
    result : Result
        The audit's result. It was saved first, if ``output`` was given.
    """

    def __init__(self, result: Result) -> None:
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

    def __init__(self, result: Result) -> None:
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


def run(
    audit: Audit[OptionsT], given: OptionsT | Mapping[str, Any], progress: Progress = quietly
) -> Result:
    """Run an audit, save its result if the options name a folder, and apply the gate."""
    options = audit.options.gather(given) if isinstance(given, Mapping) else given
    Problems([*options.conflicts(), *_unjudgeable(audit, options)]).raise_any()
    if options.output:
        files = (path for _, path in options.paths() if isinstance(path, Path))
        check_destination(options.output, files)
    options, notes = _without_unused(options)

    place = options.part(SystemOptions)
    with using(place.workers, place.scheduler, place.device):
        findings = audit.recipe(with_exports(options), progress)

    analysis = _analysis(audit, options, findings)
    # Systems are compared as equals. Any other condition is a variant of the main one.
    primary = analysis.of_kind(SYSTEM) or [MAIN]
    for name in primary:
        _check_rank(findings.transactions[name], analysis.under(name).rank, findings.origin)
    warnings = warnings_for(options, findings)
    record = Record(
        audit=audit.name,
        page=audit.page,
        **provenance(audit.command, options, findings.origin),
        analysis=analysis,
        warnings=list(map(str, warnings)),
        notes=list(
            map(
                str,
                [
                    *warnings,
                    *notes,
                    *findings.origin.notes,
                    *findings.notes,
                    *findings.grouping.notes,
                ],
            )
        ),
        **findings.details,
    )
    tables = {
        name: one.table.with_columns(condition=pl.lit(name, pl.Categorical))
        for name, one in findings.transactions.items()
    }
    transactions = pl.concat([tables.pop(name) for name in primary], how="diagonal")
    variants = pl.concat([transactions.clear(), *tables.values()], how="diagonal")
    result = analyse(record, transactions, variants, findings.logs)

    if options.output:
        result.save(options.output, no_report=options.no_report)
    _gate(result, options)
    return result


def warnings_for(options: ResultOptions, findings: Findings) -> list[Note]:
    """The slips in the evidence: refused where they are certain, and otherwise put in words."""
    slips = list(findings.slips)
    if main := findings.transactions.get(MAIN):
        stated = getattr(options, "threshold", ())
        slips += slips_in(main, findings.origin, stated, findings.grouping.factors)
    return warnings_of(slips, allowed=getattr(options, "allow_slips", None))


def _unjudgeable(audit: Audit[OptionsT], options: OptionsT) -> Iterator[Problem]:
    """The requirements that no data could answer."""
    metrics = [one for kind in METRICS.values() for one in kind if one.name in audit.metrics]
    # Only an audit that can go by rank alone may be left with no threshold.
    chosen = getattr(options, "threshold", None) or options.part(RankOptions).target_fpir
    has_threshold = chosen or not isinstance(options, RankOptions)
    for text in options.part(RequirementOptions).require:
        required = Requirement.read(text)
        if (metric := required.metric(metrics)) is None:
            names = {name: None for one in metrics for name in (one.complement, one.name) if name}
            what = f"--require names {required.rate!r}, which this audit does not measure."
            yield Problem(what, choose_from(required.rate, names))
        elif not metric.is_tallied:
            yield Problem(f"--require cannot limit {required.rate}.", "Limit fnmr or fmr.")
        elif metric.is_share and required.limit > 1:
            fix = f"Give a fraction, or write {required.limit:f}% for per cent."
            yield Problem(f"--require has {text}, and {required.rate} is at most 1.", fix)
        elif metric.by_threshold and not metric.by_rank and not has_threshold:
            what = f"--require has {text}, and there is no {required.rate} without a threshold."
            yield Problem(what, "Add --threshold.")


def _without_unused(options: OptionsT) -> tuple[OptionsT, list[Note]]:
    """The options that bear on this run, so that no other is recorded; and a note of the rest."""
    if not (unused := options.unused()):
        return options, []
    defaults = {name: type(options).model_fields[name].default for name in unused}
    kept = options.model_copy(update=defaults)
    kept.model_fields_set.difference_update(unused)
    return kept, [
        for_operator(
            "unused_options",
            "Not used, for having nothing to act on in this run: {options}.",
            options=unused,
        )
    ]


def _analysis(audit: Audit[OptionsT], options: OptionsT, findings: Findings) -> Analysis:
    every = list(findings.transactions.values())
    baseline, verdicts = every[0], options.part(VerdictOptions)
    conditions = {}
    for name, described in findings.conditions.items():
        own = findings.transactions[name]
        meaning = {
            "rows": own.kind,
            "thresholds": list(own.thresholds),
            "lower_is_closer": own.lower_is_closer,
            "ranked": own.ranked,
        }
        conditions[name] = described.model_copy(update=meaning)
    usual = {
        "methods": METHODS,
        "kind": baseline.kind,
        "metrics": audit.metrics,
        "primary": findings.grouping.primary,
        "exploratory": findings.grouping.exploratory,
        "groups": findings.grouping.groups,
        "set_aside": findings.grouping.set_aside,
        "personal": baseline.personal,
        "rank": options.part(RankOptions).rank if baseline.ranked else None,
        "thresholds": next((one.thresholds for one in every if one.thresholds), []),
        "lower_is_closer": baseline.lower_is_closer,
        "margin": verdicts.margin,
        "fpir_margin": verdicts.fpir_margin,
        "min_group": options.min_group,
        "adjust_for": findings.grouping.adjust_for,
        "requirements": options.part(RequirementOptions).require,
        "conditions": conditions,
        "baseline": next(iter(findings.transactions)),
    }
    return Analysis.model_validate({**usual, **findings.analysis})


def _check_rank(transactions: Transactions, rank: int | None, origin: Origin) -> None:
    if rank and (deepest := transactions.max_known_rank) and rank > deepest:
        longer = (
            "" if origin.intake else " If the lists were longer, say so in a list_length column."
        )
        raise refuse(
            f"Rank {rank} is past the end of the gallery or the candidate lists.",
            f"Give --rank {deepest} or less.{longer}",
        )


def _gate(result: Result, options: ResultOptions) -> None:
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
