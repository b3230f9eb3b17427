"""Searches that faceaudit asks of a system which gives only candidate lists."""

import math
from collections import Counter
from functools import partial
from pathlib import Path

import polars as pl

from faceaudit.audits.equity.asking import ITEM, NAME, Asking
from faceaudit.audits.equity.attempts import Searches
from faceaudit.audits.equity.galleries import among
from faceaudit.audits.equity.listing import filler_sets, lay_out
from faceaudit.audits.equity.options import EquityOptions
from faceaudit.audits.equity.returned import cut_short, transactions_of
from faceaudit.audits.fillers import Fillers, digest, overlaps, read_fillers
from faceaudit.audits.options import flag
from faceaudit.audits.sources import PROBE
from faceaudit.audits.thresholds import check_against_scores, thresholds_for, wrong_scale
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.cohort import Cohort, read_cohort
from faceaudit.inputs.images import count_pixels
from faceaudit.inputs.manifest import IS_FILLER
from faceaudit.progress import Progress
from faceaudit.results.record import Intake, SystemUsed
from faceaudit.results.transactions import MATCHED
from faceaudit.systems.lists import check_permitted
from faceaudit.systems.protocol import ListSystem

_DERIVED = (
    "With no fillers, a non-mated search is the probe's list without its own subject. That is "
    "exact only if a score does not depend on who else is enrolled."
)


def ask_system(system: ListSystem, options: EquityOptions, progress: Progress) -> Searches:
    cohort, extra = _read(system, options)
    extras = filler_sets(cohort, extra, options)
    layout = lay_out(cohort, extras, options)
    grouping, rounds = layout.grouping, layout.rounds
    listed = _numbered(cohort.frame.filter(~IS_FILLER), "subject", 0).with_columns(probe=PROBE)
    pool = _numbered(extras.pool, "_candidate", listed.height)
    if pool.is_empty() and system.list_length == 1:
        raise refuse("A list of one candidate cannot show a false match too.", "Add --fillers.")

    asking = Asking(system, progress)
    found, remarks = asking.attempts(listed, rounds, pool)
    notes = [*layout.notes, *remarks, *([_DERIVED] if pool.is_empty() else [])]
    tables = [found]
    for name, drawn in layout.drawn.items():
        table, more = asking.attempts(listed, rounds, pool.filter(among(drawn)))
        tables.append(table)
        notes += [f"Gallery {name}: {note}" for note in more if note not in remarks]

    check_against_scores(options.threshold, found)
    thresholds = thresholds_for(options, found, system.lower_is_closer)
    everyone = pl.concat([listed, pool], how="diagonal_relaxed").unique(NAME, keep="first")
    people = grouping.apply(everyone).select(
        pl.col(layout.personal).name.prefix(MATCHED), candidate=NAME
    )
    known = listed.select(ITEM, "subject", "probe", *grouping.factors)
    main, *variants = (
        transactions_of(
            table.join(known, on=ITEM, maintain_order="left"),
            grouping,
            people,
            thresholds,
            system.lower_is_closer,
        )
        for table in tables
    )
    hashes = {"manifest": cohort.manifest.sha256, "images": digest(cohort.frame["_sha256"])}
    if extra and extra.sha256:
        hashes["fillers"], notes = extra.sha256, [*extra.notes, *notes]
    roles = {role: listed.filter(role=role) for role in ("reference", "probe")} | {"filler": pool}
    return Searches(
        main,
        dict(zip(layout.drawn, variants, strict=True)),
        layout.conditions,
        grouping,
        layout.personal,
        thresholds,
        system.lower_is_closer,
        [*asking.notes, *cohort.notes, *notes, *cut_short(found, main)],
        system=SystemUsed(name=system.name, provenance=dict(system.provenance)),
        hashes=hashes,
        intake=[_intake(role, rows, asking) for role, rows in roles.items() if rows.height],
        rounds=len(rounds),
    )


def _read(system: ListSystem, options: EquityOptions) -> tuple[Cohort, Fillers | None]:
    """All that can be refused before an image is sent."""
    if options.manifest is None:
        raise refuse("There is nothing to audit.", "Give a MANIFEST. See --help.")
    check_permitted(system, options.allow_upload)
    problems = _unfit_options(system, options)
    read = partial(read_cohort, options.manifest, options.subjects)
    cohort = problems.attempt(lambda: read(need_images=True, need_roles=True))
    fillers = None
    if options.fillers:
        fillers = problems.attempt(partial(read_fillers, options.fillers, options, None))
    if fillers and fillers.embeddings:
        what = f"These fillers are embeddings, and {system.name} enrols only images."
        problems.append(Problem(what, "Give a folder or manifest of images.", options.fillers))
    elif cohort and fillers:
        problems += overlaps(cohort, fillers, options)
    problems.raise_any()
    assert cohort is not None
    for file in [*cohort.frame["_file"], *(fillers.frame["_file"] if fillers else [])]:
        problems.attempt(partial(count_pixels, Path(file)))
    problems.raise_any()
    return cohort, fillers


def _unfit_options(system: ListSystem, options: EquityOptions) -> Problems:
    problems = Problems(
        Problem(f"{system.name} gives candidate lists, not embeddings.", f"Drop {flag(name)}.")
        for name in ("store", "embeddings", "metric", "detector")
        if getattr(options, name)
    )
    if options.lower_is_closer and not system.lower_is_closer:
        problems.append(
            Problem(f"With {system.name}, higher is closer.", "Drop --lower-is-closer.")
        )
    if options.rank > system.list_length:
        what = f"Rank {options.rank} is past the end of {system.name}'s candidate lists."
        problems.append(Problem(what, f"Give --rank {system.list_length} or less."))
    low, high = getattr(system, "score_range", (-math.inf, math.inf))
    scale = f"{system.name} scores from {low:g} to {high:g}"
    problems += [wrong_scale(at, scale) for at in options.threshold if not low <= at <= high]
    return problems


def _numbered(rows: pl.DataFrame, person: str, start: int) -> pl.DataFrame:
    """``rows`` with ``ITEM`` and ``NAME``, so that no id of the study reaches the system."""
    rows = rows.with_columns(pl.int_range(start, start + pl.len()).alias(ITEM))
    return rows.with_columns(pl.format("person-{}", pl.col(ITEM).min().over(person)).alias(NAME))


def _intake(role: str, rows: pl.DataFrame, asking: Asking) -> Intake:
    reasons = (asking.reasons.get(item, "in no round of the day swap") for item in rows[ITEM])
    lost = Counter(filter(None, reasons))
    return Intake(role=role, listed=rows.height, lost=dict(sorted(lost.items())))
