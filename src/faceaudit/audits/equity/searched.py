"""Searches that faceaudit runs itself, from a manifest and a source of embeddings."""

from dataclasses import replace

import polars as pl

from faceaudit.audits.equity.attempts import Searches, nothing_to_search
from faceaudit.audits.equity.galleries import (
    among,
)
from faceaudit.audits.equity.identify import Identification
from faceaudit.audits.equity.listing import filler_sets, lay_out
from faceaudit.audits.equity.options import EquityOptions
from faceaudit.audits.faces import EMBEDDED, Faces, intake
from faceaudit.audits.sources import read_inputs
from faceaudit.audits.thresholds import check_against_metric, thresholds_for
from faceaudit.errors import refuse
from faceaudit.inputs.manifest import IS_FILLER
from faceaudit.metrics import lower_is_closer
from faceaudit.progress import Progress


def search_manifest(options: EquityOptions, progress: Progress) -> Searches:
    inputs = read_inputs(options, progress, need_roles=True)
    metric = inputs.source.metric
    if options.lower_is_closer and not lower_is_closer(metric):
        raise refuse(f"With {metric}, higher is closer.", "Drop --lower-is-closer.")
    check_against_metric(options.threshold, metric, [])
    extras = filler_sets(inputs.cohort, inputs.fillers, options)
    layout = lay_out(inputs.cohort, extras, options, nested=True)
    grouping, factors = layout.grouping, layout.grouping.factors

    found = inputs.embed()
    check_against_metric(options.threshold, metric, [found.cohort, *found.fillers])
    cohort = replace(found.cohort, frame=grouping.apply(found.cohort.frame))
    fillers = [
        replace(faces, frame=grouping.apply(frame).with_columns(*faces.frame["_vector", "_reason"]))
        for faces, frame in zip(
            [found.cohort.where(IS_FILLER), *found.fillers], extras.sets, strict=True
        )
    ]

    def search(enrolled: list[Faces]) -> list[Identification]:
        return [
            Identification(
                cohort.where(turn.probes), cohort.where(turn.references), enrolled, metric, progress
            )
            for turn in layout.rounds
        ]

    def attempts(searches: list[Identification]) -> pl.DataFrame:
        mated = [one.mated(factors) for one in searches]
        non_mated = [one.non_mated(factors, layout.personal, thresholds) for one in searches]
        return pl.concat([*mated, *non_mated], how="diagonal")

    searches = search(fillers)
    best = pl.concat([one.non_mated(factors, []) for one in searches])
    thresholds = thresholds_for(options, best, lower_is_closer(metric))
    main = attempts(searches)
    if main.is_empty():
        raise nothing_to_search(options.manifest)
    variants = {}
    for name, drawn in layout.drawn.items():
        usable = [faces.where(among(drawn), EMBEDDED) for faces in fillers]
        if any(map(len, usable)):
            variants[name] = attempts(search(usable))
        elif name in options.galleries:
            raise refuse(
                f"No filler of the gallery {name!r} has a usable face.", "Widen it.", options.study
            )
    return Searches(
        main,
        variants,
        {name: layout.conditions[name] for name in variants},
        grouping,
        layout.personal,
        thresholds,
        lower_is_closer(metric),
        [*found.notes, *layout.notes],
        system=inputs.source.system,
        hashes=found.hashes,
        intake=[
            *intake("reference", [cohort.where(role="reference")]),
            *intake("probe", [cohort.where(role="probe")]),
            *intake("filler", fillers),
        ],
        rounds=len(layout.rounds),
    )
