"""Who and what a study lists, and how they are grouped: all that is known before any search."""

from dataclasses import dataclass

import polars as pl

from faceaudit.audits.equity.attempts import personal_factors
from faceaudit.audits.equity.galleries import condition_of, draw_galleries, nested_recipes, numbered
from faceaudit.audits.equity.options import EquityOptions, GalleryOptions
from faceaudit.audits.equity.sessions import Round, rounds_for
from faceaudit.audits.fillers import Fillers, read_fillers
from faceaudit.audits.grouping import Grouping, fit_grouping
from faceaudit.errors import Problems, refuse
from faceaudit.inputs.cohort import Cohort, read_cohort
from faceaudit.inputs.manifest import COLUMNS, IS_FILLER
from faceaudit.inputs.subjects import join_attributes, read_subjects, subject_ids
from faceaudit.inputs.tables import ROW, Table, read_table
from faceaudit.results.record import Condition


@dataclass(frozen=True, eq=False)
class FillerSets:
    """The manifest's fillers, then those of ``--fillers``, each numbered and with attributes."""

    sets: list[pl.DataFrame]

    @property
    def pool(self) -> pl.DataFrame:
        return pl.concat(self.sets, how="diagonal_relaxed")


def filler_sets(
    cohort: Cohort | None, fillers: Fillers | None, options: GalleryOptions
) -> FillerSets:
    nobody = pl.DataFrame(schema={"subject": pl.String})
    sets = [cohort.frame.filter(IS_FILLER) if cohort else nobody]
    if fillers:
        sets.append(_with_attributes(fillers.frame, options))
    elif options.filler_attributes:
        raise refuse("--filler-attributes describes the rows of --fillers.", "Add --fillers.")
    return FillerSets(numbered(sets))


@dataclass(frozen=True, eq=False)
class Layout:
    """How a manifest's searches are arranged, whoever runs them."""

    grouping: Grouping
    personal: list[str]
    drawn: dict[str, pl.Series]
    """The fillers of each gallery beside the main one."""
    conditions: dict[str, Condition]
    rounds: list[Round]
    notes: list[str]


def lay_out(
    cohort: Cohort, fillers: FillerSets, options: EquityOptions, *, nested: bool = False
) -> Layout:
    """With ``nested``, smaller galleries are added: for searches that cost next to nothing."""
    probes, pool = cohort.frame.filter(role="probe"), fillers.pool
    grouping = fit_grouping(probes, cohort.attributes, options, fillers.sets, options.environment)
    recipes = (nested_recipes(pool, options.galleries) if nested else {}) | options.galleries
    return Layout(
        grouping,
        personal_factors(grouping.apply(probes), grouping.factors, options.environment),
        draw_galleries(recipes, pool, grouping, options),
        {name: condition_of(recipe) for name, recipe in recipes.items()},
        *rounds_for(cohort.frame, swap=not options.no_day_swap),
    )


def read_listing(options: EquityOptions) -> tuple[Cohort | None, FillerSets]:
    """The manifest and fillers of a study whose searches are run elsewhere."""
    cohort = None
    if options.manifest:
        cohort = read_cohort(options.manifest, options.subjects, need_images=False, need_roles=True)
    fillers = read_fillers(options.fillers, options, None) if options.fillers else None
    return cohort, filler_sets(cohort, fillers, options)


def _with_attributes(frame: pl.DataFrame, options: GalleryOptions) -> pl.DataFrame:
    """Fillers with the attributes of their own table, and of the subjects table by id."""
    path = options.filler_attributes or options.fillers
    assert path is not None
    if options.filler_attributes:
        table = read_table(path, optional=("subject", *options.by))
        if table.frame.height != frame.height:
            raise refuse(
                f"This table has {table.frame.height:,} rows, for {frame.height:,} fillers.",
                "Give one row for each filler, in the same order.",
                path,
            )
        subject = frame["subject"].fill_null(table.frame.select(subject_ids(table)).to_series())
        frame = frame.with_columns(*table.frame).with_columns(subject=subject)
    if not frame["subject"].count() and not Table(path, frame).other_columns(COLUMNS):
        return frame
    problems = Problems()
    rows = Table(path, frame if ROW in frame.columns else frame.with_row_index(ROW, 1))
    joined = join_attributes(rows, read_subjects(options.subjects, problems), COLUMNS, problems)
    problems.raise_any()
    return joined.frame
