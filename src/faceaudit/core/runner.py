"""The one runner of all audits: options checked, recipe run, result analysed, saved and gated."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from faceaudit.compute import using
from faceaudit.core import cases
from faceaudit.core.folder import LOGS, OUR_FILES, check_destination
from faceaudit.core.gates import apply_gates, unjudgeable
from faceaudit.core.option_groups import (
    CaseOptions,
    QualityOptions,
    RankOptions,
    RecurrenceOptions,
    RequirementOptions,
    ResultOptions,
    SystemOptions,
    VerdictOptions,
)
from faceaudit.core.provenance import Origin, provenance
from faceaudit.core.record import MAIN, Analysis
from faceaudit.core.result import Result, analyse
from faceaudit.core.slips import slips_in, warnings_of
from faceaudit.core.study import Findings, OptionsT, Study, command_of
from faceaudit.core.tables import OF_CONDITIONS, OF_QUALITY, STANDARD, workings_of
from faceaudit.core.transactions import AS_TYPED, QUALITY, Transactions
from faceaudit.errors import Problems, refuse
from faceaudit.notes import Note, Progress, for_operator, quietly


def run(
    study: Study[OptionsT], given: OptionsT | Mapping[str, Any], progress: Progress = quietly
) -> Result:
    """Run an audit, save its result if the options name a folder, and apply the gate."""
    options = study.options.gather(given) if isinstance(given, Mapping) else given
    # A study that takes its kinds from its inputs checks the limits once it has read them.
    unanswerable = unjudgeable(study.metrics(study.kinds), options) if study.kinds else ()
    Problems([*options.conflicts(), *unanswerable]).raise_any()
    if options.output:
        files = (path for _, path in options.paths() if isinstance(path, Path))
        tables = [*STANDARD.values(), *study.tables, *(t for k in study.kinds for t in k.tables)]
        tables += [*OF_CONDITIONS, *[OF_QUALITY] * bool(options.part(QualityOptions).quality)]
        check_destination(options.output, [f"{table.name}.csv" for table in tables], files)
    if cases_file := options.part(CaseOptions).cases:
        cases.check_destination(cases_file)
    options, notes = _without_unused(options)

    place = options.part(SystemOptions)
    with using(place.workers, place.scheduler, place.device):
        findings = study.recipe(options, progress)
    for name in findings.logs:
        if not OUR_FILES[LOGS].fullmatch(f"{name}.csv"):
            raise ValueError(f"Add the log {name!r} to OUR_FILES, or `forget` will not reach it.")

    analysis = _analysis(study, options, findings)
    primary = analysis.primary_conditions
    for name in primary:
        _check_rank(findings.transactions[name], analysis.under(name).rank, findings.origin)
    if analysis.quality:
        _check_quality(findings.transactions[MAIN], analysis.quality)
    notes = [*warnings_for(options, findings), *notes, *findings.origin.notes]
    record = study.record(
        audit=study.name,
        **provenance(command_of(study.name), options, findings.origin),
        analysis=analysis,
        remarks=[*notes, *findings.notes, *findings.grouping.notes],
        **findings.details,
    )
    listed = workings_of(record, findings.transactions).cases() if cases_file else None
    attempts = {
        name: one.table.drop(f"^{AS_TYPED}.*$").with_columns(condition=pl.lit(name, pl.Categorical))
        for name, one in findings.transactions.items()
    }
    transactions = pl.concat([attempts.pop(name) for name in primary], how="diagonal")
    variants = pl.concat([transactions.clear(), *attempts.values()], how="diagonal")
    result = analyse(record, transactions, variants, findings.logs)

    if options.output:
        result.save(options.output, no_report=options.no_report)
    if cases_file and listed is not None:
        cases.write(listed, cases_file)
    apply_gates(result, options)
    return result


def warnings_for(options: ResultOptions, findings: Findings) -> list[Note]:
    """The slips in the evidence: refused where they are certain, and otherwise put in words."""
    slips = list(findings.slips)
    if main := findings.transactions.get(MAIN):
        stated = getattr(options, "threshold", ())
        slips += slips_in(main, findings.origin, stated, findings.grouping.factors)
    return warnings_of(slips, allowed=getattr(options, "allow_slips", None))


def _without_unused(options: OptionsT) -> tuple[OptionsT, list[Note]]:
    """The options that bear on this run, so that no other is recorded; and a note of the rest."""
    if not (unused := options.unused()):
        return options, []
    defaults = {name: type(options).model_fields[name].default for name in unused}
    kept = options.model_copy(update=defaults)
    kept.model_fields_set.difference_update(unused)
    wording = "Not used, for having nothing to act on in this run: {options}."
    return kept, [for_operator("unused_options", wording, options=unused)]


def _analysis(study: Study[OptionsT], options: OptionsT, findings: Findings) -> Analysis:
    every = list(findings.transactions.values())
    baseline, verdicts = every[0], options.part(VerdictOptions)
    conditions = {}
    for name, described in findings.conditions.items():
        own = findings.transactions[name]
        meaning = {
            "rows": own.kind.name,
            "thresholds": list(own.thresholds),
            "lower_is_closer": own.lower_is_closer,
            "ranked": own.ranked,
        }
        conditions[name] = described.model_copy(update=meaning)
    usual = {
        "kind": baseline.kind.name,
        "metrics": list(dict.fromkeys(m.name for m in study.metrics(t.kind for t in every))),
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
        "matched_fpir": options.part(RankOptions).target_fpir,
        "may_recur": any(one.kind.false_match.unit.may_recur for one in every),
        "attempts_each": options.part(RecurrenceOptions).attempts_each,
        "quality": options.part(QualityOptions).quality,
        "conditions": conditions,
        "baseline": next(iter(findings.transactions)),
    }
    return Analysis.model_validate({**usual, **findings.analysis})


def _check_quality(transactions: Transactions, name: str) -> None:
    table = transactions.table
    if QUALITY not in table.columns or not table[QUALITY].count():
        fix = "Give the probes, or both pictures of the pairs, a number there. Or drop --quality."
        raise refuse(f"No attempt has a value of {name!r} to take as its quality.", fix)


def _check_rank(transactions: Transactions, rank: int | None, origin: Origin) -> None:
    if rank and (deepest := transactions.max_known_rank) and rank > deepest:
        longer = (
            "" if origin.intake else " If the lists were longer, say so in a list_length column."
        )
        raise refuse(
            f"Rank {rank} is past the end of the gallery or the candidate lists.",
            f"Give --rank {deepest} or less.{longer}",
        )
