"""Searches that faceaudit runs itself, from a manifest and a source of embeddings."""

from dataclasses import replace

import polars as pl

from faceaudit.audits.equity.attempts import Searches, personal_factors
from faceaudit.audits.equity.galleries import FILLER, condition_of, draw_galleries, nested_recipes
from faceaudit.audits.equity.identify import Identification
from faceaudit.audits.equity.listing import filler_sets
from faceaudit.audits.equity.options import EquityOptions
from faceaudit.audits.equity.sessions import rounds_for
from faceaudit.audits.faces import EMBEDDED, Faces, intake
from faceaudit.audits.grouping import fit_grouping
from faceaudit.audits.sources import read_inputs
from faceaudit.audits.thresholds import check_against_metric, thresholds_for
from faceaudit.errors import refuse
from faceaudit.inputs.manifest import IS_FILLER
from faceaudit.metrics import lower_is_closer
from faceaudit.progress import Progress


def search_manifest(options: EquityOptions, progress: Progress) -> Searches:
    inputs = read_inputs(options, progress, need_roles=True)
    metric, listed = inputs.source.metric, inputs.cohort.frame
    if options.lower_is_closer and not lower_is_closer(metric):
        raise refuse(f"With {metric}, higher is closer.", "Drop --lower-is-closer.")
    check_against_metric(options.threshold, metric, [])
    extras = filler_sets(inputs.cohort, inputs.fillers, options)
    pool, attributes = extras.pool, inputs.cohort.attributes
    grouping = fit_grouping(
        listed.filter(role="probe"), attributes, options, extras.sets, options.environment
    )
    recipes = nested_recipes(pool, options.galleries) | options.galleries
    drawn = draw_galleries(recipes, pool, grouping, options)
    rounds, session_notes = rounds_for(listed, swap=not options.no_day_swap)

    found = inputs.embed()
    check_against_metric(options.threshold, metric, [found.cohort, *found.fillers])
    cohort = replace(found.cohort, frame=grouping.apply(found.cohort.frame))
    fillers = [
        replace(faces, frame=grouping.apply(frame).with_columns(*faces.frame["_vector", "_reason"]))
        for faces, frame in zip(
            [found.cohort.where(IS_FILLER), *found.fillers], extras.sets, strict=True
        )
    ]
    factors = grouping.factors
    personal = personal_factors(cohort.frame.filter(role="probe"), factors, options.environment)

    def search(among: list[Faces]) -> list[Identification]:
        return [
            Identification(
                cohort.where(turn.probes), cohort.where(turn.references), among, metric, progress
            )
            for turn in rounds
        ]

    def attempts(searches: list[Identification]) -> pl.DataFrame:
        mated = [one.mated(factors) for one in searches]
        non_mated = [one.non_mated(factors, personal, thresholds) for one in searches]
        return pl.concat([*mated, *non_mated], how="diagonal")

    searches = search(fillers)
    best = pl.concat([one.non_mated(factors, []) for one in searches])
    thresholds = thresholds_for(options, best, lower_is_closer(metric))
    main = attempts(searches)
    if main.is_empty():
        raise refuse(
            "There is nothing to search: no probe has a reference, and nobody else is enrolled.",
            "Give each subject an image with the role reference, or add --fillers.",
            options.manifest,
        )
    variants = {}
    for name, numbers in drawn.items():
        among = [
            faces.where(pl.col(FILLER).is_in(numbers.implode()), EMBEDDED) for faces in fillers
        ]
        if any(map(len, among)):
            variants[name] = attempts(search(among))
        elif name in options.galleries:
            raise refuse(
                f"No filler of the gallery {name!r} has a usable face.", "Widen it.", options.study
            )
    return Searches(
        main,
        variants,
        {name: condition_of(recipes[name]) for name in variants},
        grouping,
        personal,
        thresholds,
        lower_is_closer(metric),
        [*found.notes, *session_notes],
        system=inputs.source.system,
        hashes=found.hashes,
        intake=[
            *intake("reference", [cohort.where(role="reference")]),
            *intake("probe", [cohort.where(role="probe")]),
            *intake("filler", fillers),
        ],
        rounds=len(rounds),
    )
