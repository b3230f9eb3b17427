"""The inclusion audit: does a model recognise the people that it was trained on better?

It follows Dulhanty and Wong (2020), and takes up the questions that their paper leaves open: a
second metric, the trend with the number of training images, mean scores, and a control model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from faceaudit.core.curves import thresholds_for
from faceaudit.core.grouping import Grouping, fit_grouping
from faceaudit.core.groups import ALL, factors_of, group_of, groups_of
from faceaudit.core.metrics import RANKS, SEARCHES
from faceaudit.core.provenance import Origin
from faceaudit.core.record import CONTROL, IN_TRAINING, MAIN, Condition
from faceaudit.core.result import Result
from faceaudit.core.runner import run
from faceaudit.core.sources.faces import about_control, usable
from faceaudit.core.sources.fillers import Fillers
from faceaudit.core.sources.inputs import Inputs
from faceaudit.core.study import Findings, Study
from faceaudit.core.transactions import MATED, Transactions, personal_factors
from faceaudit.errors import InputError, Problem, names_arguments, refuse
from faceaudit.files import StrPath, check_list_file
from faceaudit.inputs.manifest import IS_FILLER
from faceaudit.memory import ArrayLike, EmbeddingMetric, Input, TableLike
from faceaudit.notes import Progress
from faceaudit.search import lower_is_closer
from faceaudit.studies.inclusion.checks import Suspects, control_warnings, model_warnings
from faceaudit.studies.inclusion.membership import WITH_MEMBERSHIP
from faceaudit.studies.inclusion.options import InclusionOptions
from faceaudit.studies.inclusion.record import (
    DOSE,
    REVIEW_COLUMNS,
    WITHOUT_SUSPECTS,
    Distance,
    Inclusion,
    InclusionRecord,
    mean_score,
    trend_of,
)
from faceaudit.studies.inclusion.report import PAGE
from faceaudit.studies.inclusion.trials import InclusionProtocol, draw_sample, with_dose
from faceaudit.systems import load_system
from faceaudit.systems.protocol import EmbedFunction, System, with_embeddings
from faceaudit.systems.store import is_store


@names_arguments
def audit_inclusion(
    manifest: TableLike | None = None,
    *,
    system: StrPath | System | EmbedFunction | None = None,
    models: StrPath | None = None,
    detector: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    store: StrPath | None = None,
    embeddings: ArrayLike | None = None,
    metric: EmbeddingMetric | None = None,
    fillers: ArrayLike | TableLike | None = None,
    filler_features: StrPath | None = None,
    feature_ending: str | None = None,
    people: int | None = None,
    images: int | None = None,
    balance: str | None = None,
    also_metric: EmbeddingMetric | None = None,
    control: ArrayLike | System | EmbedFunction | None = None,
    control_fillers: ArrayLike | TableLike | None = None,
    control_metric: EmbeddingMetric | None = None,
    review: StrPath | None = None,
    name: str | None = None,
    subjects: TableLike | None = None,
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
    adjust_for: str | Sequence[str] | None = None,
    require: str | Sequence[str] | None = None,
    set_aside: Mapping[str, str | Sequence[str]] | None = None,
    columns: Mapping[str, Mapping[str, str]] | None = None,
    encoding: str | None = None,
    cover: Mapping[str, object] | None = None,
    no_report: bool | None = None,
    study: StrPath | None = None,
    output: StrPath | None = None,
) -> Result:
    """Measure whether a model recognises people in its training data better than others.

    Each argument is the option of ``faceaudit inclusion`` of the same name.

    Parameters
    ----------
    manifest : table or path
        One row an image, with ``subject`` and ``path``; or a folder with one subfolder a subject.
    subjects : table
        ``subject`` and ``in_training`` (yes, no or unsure), then each person's other attributes.
    fillers : array, table or path
        The distractors that each person is sought among.
    people, images : int, optional
        Draw so many people from each of yes and no, and so many images of each person.
    balance : str, default "gender"
        The column that ``people`` is balanced by, or ``"none"``.
    also_metric : {"cosine", "l2", "dot"}, optional
        Repeat the search under a second metric.
    control : optional
        A model that was trained on neither group: whatever ``system``, ``store`` or
        ``embeddings`` takes.
    control_fillers, control_metric : optional
        The control's embeddings of the fillers, and its metric, where it cannot give them itself.
    review : path, optional
        A CSV file in which to list the suspect fillers and images.
    system, models, detector, device, batch_size, workers, scheduler, store, embeddings, metric
        As in `audit_equity`.
    filler_features, feature_ending, name, by, groups, bands, threshold, target_fpir, rank
        As in `audit_equity`.
    margin, fpir_margin, min_group, seed, fail_on_difference, adjust_for, require
        As in `audit_equity`.
    set_aside, columns, encoding
        As in `audit_equity`.
    cover, no_report, study, output
        As in `audit_equity`.

    Returns
    -------
    Result
        Its tables compare the groups ``yes`` and ``no`` of the factor ``in_training``.

    Examples
    --------
    Twelve people have three images each, which make six trials a person.

    >>> import faceaudit, numpy as np, polars as pl
    >>> rng = np.random.default_rng(0)
    >>> person = np.arange(12).repeat(3)
    >>> manifest = pl.DataFrame({"subject": person, "in_training": person < 6})
    >>> vectors = rng.normal(size=(12, 32))[person] + 0.3 * rng.normal(size=(36, 32))
    >>> result = faceaudit.audit_inclusion(
    ...     manifest, embeddings=vectors, metric="cosine", fillers=rng.normal(size=(500, 32))
    ... )
    >>> rates = result.estimates.filter(metric="tpir", condition="main", rank=1)
    >>> rates["group", "events", "trials"].rows()
    [('all', 72, 72), ('no', 36, 36), ('yes', 36, 36)]
    """
    return run(INCLUSION, locals())


def inclusion(options: InclusionOptions, progress: Progress) -> Findings:
    # 4.2.1: draw the people, and the images of each.
    rng = np.random.default_rng(options.seed)
    inputs, control = _read(options, progress)
    rows, sample = draw_sample(inputs.cohort, options, rng)
    primary, exploratory, across = _terms(options.by, inputs.cohort.attributes)
    named = options.model_copy(update={"by": primary})
    rows, dose_notes = with_dose(rows)
    inputs.keep(rows)
    inputs.measure()
    grouping = fit_grouping(inputs.people, inputs.cohort.attributes, named, exploratory=exploratory)
    factors = grouping.factors

    protocol = _embed(inputs, grouping, options.also_metric)
    notes = list(model_warnings(protocol, two_metrics=bool(options.also_metric)))
    notes += [*inputs.notes, *dose_notes, *inputs.bystanders(grouping)]
    hashes = inputs.hashes
    variants: dict[str, InclusionProtocol] = {}
    if options.also_metric:
        variants[options.also_metric] = replace(protocol, metric=options.also_metric)
    if control:
        control.keep(inputs.people)
        variants[CONTROL] = _embed(control, grouping)
        notes += [*control_warnings(protocol, variants[CONTROL]), *about_control(control.notes)]
        renamed = {"embeddings": CONTROL, "store": CONTROL, "fillers": "control_fillers"}
        hashes = {renamed.get(name, name): own for name, own in control.hashes.items()} | hashes
    suspects = Suspects(protocol, rng)
    flagged = suspects.report(options.review)

    # Algorithm 1. The list is longer by as many fillers as may be taken off it again.
    depth = max(RANKS[-1], options.rank)
    ranked = protocol.rank(depth, progress, spare=suspects.most_fillers)
    table = mated = protocol.mated(ranked, factors)
    if options.threshold or options.target_fpir:
        table = pl.concat([mated, protocol.non_mated(ranked, factors)])
    personal = personal_factors(protocol.images.frame, factors, grouping.measured)
    main = Transactions(table, SEARCHES, lower_is_closer(inputs.metric), personal=personal)
    main = replace(main, thresholds=thresholds_for(main, options.threshold, options.target_fpir))

    # The same trials without the suspect labels, under another metric, and for the control.
    transactions, conditions = {MAIN: main}, {}
    if suspects:
        cleaned = replace(ranked, trials=suspects.without(ranked.trials))
        transactions[WITHOUT_SUSPECTS] = main.with_table(protocol.mated(cleaned, factors))
        conditions[WITHOUT_SUSPECTS] = Condition(description="without the suspect labels")
    for name, variant in variants.items():
        # A threshold is in one system's unit, and means nothing in another's.
        table = variant.mated(variant.rank(depth, progress), factors)
        own = Transactions(table, SEARCHES, lower_is_closer(variant.metric), personal=personal)
        is_netted = name == CONTROL and main.thresholds
        transactions[name] = _as_strict(own, main, options.rank) if is_netted else own
        description = "the control model" if name == CONTROL else f"{name} as the metric"
        conditions[name] = Condition(description=description)

    if DOSE in rows.columns:  # The trend needs each person's own number, and not its band.
        mated = mated.with_columns(rows[DOSE].cast(pl.Categorical).gather(ranked.trials["image"]))
    details = Inclusion(
        sample=sample,
        suspects=flagged,
        control=control.system if control else None,
        distances=list(_distances(protocol, grouping, options.min_group, rng)),
        trend=trend_of(mated, options.rank, options.min_group),
        roc=protocol.roc(ranked),
    )
    return Findings(
        transactions,
        grouping,
        Origin(inputs.system, hashes, inputs.intake, notes),
        conditions,
        analysis={
            "crossed": [(IN_TRAINING, other) for other in [*across, "condition"]],
            "controlled": IN_TRAINING if control else None,
            "implied": [DOSE],
        },
        details={"inclusion": details},
    )


INCLUSION = Study(
    "inclusion",
    InclusionOptions,
    inclusion,
    [SEARCHES],
    PAGE,
    InclusionRecord,
    tables=[WITH_MEMBERSHIP],
    omits=["selectivity", "fte"],
)


def _read(options: InclusionOptions, progress: Progress) -> tuple[Inputs, Inputs | None]:
    """The inputs of the model under audit, and those of the control."""
    if options.review:
        check_list_file(options.review, ",".join(REVIEW_COLUMNS), "--review")
    inputs = Inputs(options, progress)
    if inputs.extra is None and inputs.cohort.frame.filter(IS_FILLER).is_empty():
        raise refuse("There are no fillers to seek the people among.", "Add --fillers.")
    if options.also_metric == inputs.metric:
        raise refuse(f"The audit already uses {options.also_metric}.", "Change --also-metric.")
    return inputs, None if options.control is None else _read_control(inputs, options)


def _read_control(main: Inputs, options: InclusionOptions) -> Inputs:
    """Unless ``control_fillers`` are given, a system embeds the fillers and a store holds them."""
    source: dict[str, Any] = {
        **dict.fromkeys(["system", "detector", "store", "embeddings"]),
        "metric": options.control_metric,
        "threshold": [],  # It is in the audited model's unit.
        "fillers": options.control_fillers,
        # Never the audited model's feature files: a list of fillers is sought beside the control's.
        "filler_features": None,
    } | _source_of(options, main.metric)
    control = Inputs(options.model_copy(update=source), main.progress)
    if options.control_fillers or main.extra is None:
        return control
    frame = main.extra.frame
    if source["embeddings"] or ("_sha256" if source["store"] else "_file") not in frame.columns:
        raise refuse(
            "The control model needs its own embeddings of the fillers.",
            "Add --control-fillers, as an array or a store from the control model.",
        )
    if "_file" not in frame.columns:  # They came from a store, which keeps no paths.
        frame = frame.with_columns(_file=pl.lit(str(options.fillers)))
    control.extra = Fillers(frame)
    return control


def _source_of(options: InclusionOptions, usual: EmbeddingMetric) -> dict[str, Any]:
    """The control as the option that it stands for: ``system``, ``store`` or ``embeddings``."""
    control, metric = options.control, options.control_metric
    if isinstance(control, Path) and not control.exists():
        what = "There is no such store or file, and no system of this name."
        raise refuse(what, "Check --control. See faceaudit systems.", control)
    if isinstance(control, Path) and is_store(control):
        return {"store": control}
    if isinstance(control, Input):
        return {"embeddings": control, "metric": metric or usual}
    try:
        system = load_system(control, options.models, None, options.device, metric)
        return {"system": with_embeddings(system)}
    except InputError as error:
        raise InputError(*map(_about_control, error.problems)) from error


def _about_control(problem: Problem) -> Problem:
    fix = problem.fix.replace("--metric", "--control-metric").replace("--system", "--control")
    return replace(problem, what=f"For --control: {problem.what}", fix=fix)


def _embed(
    inputs: Inputs, grouping: Grouping, also_metric: EmbeddingMetric | None = None
) -> InclusionProtocol:
    """Embed the sample's images and the fillers."""
    images, fillers = inputs.embed("probe", also_metric)
    for what, sets in {"filler": fillers, "image": [images]}.items():
        if not usable(sets):
            raise refuse(f"No {what} has a usable face.", "Check them.", inputs.cohort.path)
    return InclusionProtocol(images.grouped(grouping), fillers, inputs.metric)


def _terms(by: list[str], attributes: list[str]) -> tuple[list[str], list[str], list[str]]:
    """The primary terms, the exploratory ones, and the factors that the gap may differ by."""
    gender, dose = ([name] if name in attributes else [] for name in ("gender", DOSE))
    across = [factor for factor in factors_of([*by, *gender]) if factor not in (IN_TRAINING, DOSE)]
    others = [*across, *(f"{IN_TRAINING}:{factor}" for factor in across), *dose]
    return list(dict.fromkeys([IN_TRAINING, *by])), others, across


def _as_strict(control: Transactions, model: Transactions, rank: int) -> Transactions:
    """The control at the threshold at which it finds as many mates as the model, or all it can."""
    hit = MATED & model.within_rank(rank) & model.accepts(model.thresholds[0])
    found = model.table.select(hit.sum()).item()
    scores = control.table.select(pl.col("score").filter(control.within_rank(rank))).to_series()
    best_first = scores.drop_nulls().sort(descending=not control.lower_is_closer)
    if best_first.is_empty():
        return replace(control, thresholds=[0.0])
    return replace(control, thresholds=[best_first[min(max(found, 1), len(best_first)) - 1]])


def _distances(
    protocol: InclusionProtocol, grouping: Grouping, min_group: int, rng: np.random.Generator
) -> Iterator[Distance]:
    """Each group's mean score within people, and between its people."""
    means = protocol.pairs.group_by("image").agg(pl.mean("score"))
    images = protocol.embedded.select("image", "subject", *grouping.factors)
    images = images.join(means, on="image", maintain_order="left")
    for term in [ALL, *grouping.primary, *grouping.exploratory]:
        for group in groups_of(images, term, grouping.groups):
            within = images.filter(group_of(term) == group)
            for kind, scores in (("within", within), ("between", protocol.strangers(within, rng))):
                if distance := mean_score(scores, term, group, kind, min_group):
                    yield distance
