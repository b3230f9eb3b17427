"""The equity audit: how often a system misses or falsely matches, and for whom.

It follows the still-image tests of the NPL equitability study (Mansfield 2022, 8.8 and 9.3).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from faceaudit.audits.faces import intake
from faceaudit.audits.grouping import fit_grouping
from faceaudit.audits.identify import Identification
from faceaudit.audits.options import SourceOptions, StrPath, flag
from faceaudit.audits.run import Progress, analysis_for, conduct, finish, provenance, quietly
from faceaudit.audits.sources import read_inputs
from faceaudit.audits.thresholds import (
    check_against_metric,
    check_against_scores,
    thresholds_for,
)
from faceaudit.errors import refuse
from faceaudit.inputs.transactions import read_transactions
from faceaudit.metrics import Metric, lower_is_closer
from faceaudit.results.record import Record, SystemUsed
from faceaudit.results.result import Result
from faceaudit.results.transactions import as_transactions
from faceaudit.systems import System

_OF_A_MANIFEST = ("manifest", "system", "store", "embeddings", "metric", "fillers")


class EquityOptions(SourceOptions):
    transactions: Path | None = None
    lower_is_closer: bool = False


def audit_equity(
    manifest: StrPath | None = None,
    *,
    system: str | System | None = None,
    models: StrPath | None = None,
    store: StrPath | None = None,
    embeddings: StrPath | None = None,
    metric: Metric | None = None,
    fillers: StrPath | None = None,
    filler_features: StrPath | None = None,
    feature_ending: str | None = None,
    transactions: StrPath | None = None,
    lower_is_closer: bool | None = None,
    name: str | None = None,
    subjects: StrPath | None = None,
    by: str | Sequence[str] | None = None,
    groups: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
    bands: Mapping[str, int | str | Sequence[float]] | None = None,
    threshold: float | Sequence[float] | None = None,
    target_fpir: float | None = None,
    rank: int | None = None,
    margin: float | None = None,
    fpir_margin: float | None = None,
    min_group: int | None = None,
    seed: int | None = None,
    fail_on_difference: bool | None = None,
    study: StrPath | None = None,
    output: StrPath | None = None,
) -> Result:
    """Measure how often a system misses or falsely matches, overall and by group.

    Each argument is the option of ``faceaudit equity`` of the same name; one left as None takes
    the study file's value, or else the default. ``system`` may also be a ``System`` of your own.
    Nothing is written unless ``output`` names a folder.

    Raises ``InputError`` for bad input and, with ``fail_on_difference``, ``DifferenceFound``
    once the result is saved.
    """
    options = EquityOptions.gather(locals())
    return conduct(options, lambda: equity(options))


def equity(options: EquityOptions, progress: Progress = quietly) -> Result:
    if options.transactions:
        record, attempts = _from_transactions(options, options.transactions)
    else:
        record, attempts = _from_manifest(options, progress)
    return finish(record, attempts)


def _from_manifest(options: EquityOptions, progress: Progress) -> tuple[Record, pl.DataFrame]:
    inputs = read_inputs(options, progress, need_roles=True)
    metric, listed = inputs.source.metric, inputs.cohort.frame
    lower = lower_is_closer(metric)
    if options.lower_is_closer and not lower:
        raise refuse(f"With {metric}, higher is closer.", "Drop --lower-is-closer.")
    check_against_metric(options.threshold, metric, [])
    others = [listed, *([inputs.fillers.frame] if inputs.fillers else [])]
    grouping = fit_grouping(listed.filter(role="probe"), inputs.cohort.attributes, options, others)

    found = inputs.embed()
    check_against_metric(options.threshold, metric, [found.cohort, *found.fillers])
    cohort, *extra = (
        replace(f, frame=grouping.apply(f.frame)) for f in (found.cohort, *found.fillers)
    )
    probes, references = cohort.where(role="probe"), cohort.where(role="reference")
    fillers = [cohort.where(role="filler"), *extra]

    search = Identification(probes, references, fillers, metric, progress)
    factors = grouping.factors
    # A candidate's group means something only for a factor of the person, not of the image.
    people = pl.concat([probes.frame, references.frame])
    personal = [f for f in factors if people.n_unique(["subject", f]) == people.n_unique("subject")]
    thresholds = thresholds_for(options, search.non_mated(factors, []), lower)
    attempts = pl.concat(
        [search.mated(factors), search.non_mated(factors, personal, thresholds)], how="diagonal"
    )
    if attempts.is_empty():
        raise refuse(
            "There is nothing to search: no probe has a reference, and nobody else is enrolled.",
            "Give each subject an image with the role reference, or add --fillers.",
            options.manifest,
        )
    record = Record(
        **provenance("equity", options, found.hashes),
        system=inputs.source.system,
        analysis=analysis_for(options, grouping, thresholds, lower),
        intake=[
            *intake("reference", [references]),
            *intake("probe", [probes]),
            *intake("filler", fillers),
        ],
        notes=[*found.notes, *grouping.notes],
    )
    return record, attempts


def _from_transactions(options: EquityOptions, path: Path) -> tuple[Record, pl.DataFrame]:
    if spare := [flag(name) for name in _OF_A_MANIFEST if getattr(options, name) is not None]:
        raise refuse(
            f"--transactions holds finished searches, so {', '.join(spare)} would go unused.",
            "Give one or the other.",
        )
    given = read_transactions(path, options.subjects)
    grouping = fit_grouping(given.frame, given.attributes, options)
    searches = grouping.apply(given.frame).drop("condition", "reason", "passing", strict=False)
    attempts = as_transactions(searches, grouping.factors)
    check_against_scores(options.threshold, attempts)
    thresholds = thresholds_for(options, attempts, options.lower_is_closer)
    analysis = analysis_for(options, grouping, thresholds, options.lower_is_closer)
    if not thresholds and not (given.ranked and attempts["mated"].any()):
        raise refuse(
            "These attempts have no ranks, so only a threshold can decide them.",
            "Add --threshold or --target-fpir, or mated attempts with a rank column.",
            path,
        )
    if not given.ranked:
        if options.rank > 1:
            raise refuse("--rank needs a rank column.", "Add one, or drop --rank.", path)
        analysis = analysis.model_copy(update={"rank": None})
    record = Record(
        **provenance("equity", options, {}),
        system=SystemUsed(),
        analysis=analysis,
        notes=[*given.notes, *grouping.notes],
    )
    return record, attempts
