"""How a study's searches are arranged, whoever runs them: its groups, galleries and day swap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from faceaudit.core.grouping import Grouping, fit_grouping
from faceaudit.core.provenance import Origin
from faceaudit.core.record import Condition
from faceaudit.core.sources.fillers import read_fillers
from faceaudit.core.sources.galleries import (
    condition_of,
    draw_galleries,
    filler_sets,
    nested_recipes,
    pooled,
)
from faceaudit.core.sources.sessions import Round, rounds_for
from faceaudit.core.transactions import Transactions, personal_factors
from faceaudit.errors import InputError, refuse
from faceaudit.inputs.manifest import Manifest, read_cohort
from faceaudit.memory import Input
from faceaudit.notes import Note
from faceaudit.studies.equity.options import EquityOptions


class SearchSource(Protocol):
    """What runs the equity audit's searches, or reads those that were run elsewhere."""

    grouping: Grouping
    galleries: dict[str, Condition]
    """Those that can be searched beside the main one."""
    rounds: int

    def non_mated_scores(self) -> Transactions:
        """The main gallery's non-mated searches at least, for a threshold to be set by."""

    def search(self, gallery: str, thresholds: Sequence[float]) -> Transactions:
        """The mated and non-mated searches of one gallery."""

    def origin(self) -> Origin:
        """To be asked for last, since searching may add to its losses and notes."""


def nothing_to_search(manifest: Input | None = None) -> InputError:
    return refuse(
        "There is nothing to search: no probe has a reference, and nobody else is enrolled.",
        "Give each subject an image with the role reference, or add --fillers.",
        manifest,
    )


@dataclass(frozen=True, eq=False)
class SearchDesign:
    """How a manifest's searches are arranged, whoever runs them."""

    grouping: Grouping
    personal: list[str]
    drawn: dict[str, pl.Series]
    """The fillers of each gallery beside the main one."""
    conditions: dict[str, Condition]
    rounds: list[Round]
    notes: list[Note]


def design_searches(
    cohort: Manifest, fillers: list[pl.DataFrame], options: EquityOptions, *, nested: bool = False
) -> SearchDesign:
    """With ``nested``, smaller galleries are added: for searches that cost next to nothing."""
    probes, pool = cohort.frame.filter(role="probe"), pooled(fillers)
    grouping = fit_grouping(probes, cohort.attributes, options, fillers, options.environment)
    recipes = (nested_recipes(pool, options.galleries) if nested else {}) | options.galleries
    occasion = [*options.environment, *grouping.measured]
    return SearchDesign(
        grouping,
        personal_factors(grouping.apply(probes), grouping.factors, occasion),
        draw_galleries(recipes, pool, grouping, options),
        {name: condition_of(recipe) for name, recipe in recipes.items()},
        *rounds_for(cohort.frame, swap=not options.no_day_swap),
    )


def read_listing(
    options: EquityOptions, *, need_images: bool = False
) -> tuple[Manifest | None, list[pl.DataFrame]]:
    """The manifest and fillers of a study whose searches are run elsewhere."""
    cohort = None
    if options.manifest:
        cohort = read_cohort(
            options.manifest, options.subjects, need_images=need_images, need_roles=True
        )
    fillers = read_fillers(options.fillers, options, None) if options.fillers else None
    return cohort, filler_sets(cohort, fillers, options)
