"""How a study's searches are arranged, whoever runs them: its groups, galleries and day swap.

A ``SearchSource`` runs them or reads them. ``identification`` has the one for embeddings. Those for
candidate lists, in ``list_systems`` and ``recorded``, are counted here in one way.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from faceaudit.core.grouping import Grouping, fit_grouping
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN, Condition
from faceaudit.core.sources.fillers import (
    condition_of,
    draw_galleries,
    filler_sets,
    nested_recipes,
    pooled,
    read_fillers,
)
from faceaudit.core.sources.sessions import rounds_for
from faceaudit.core.transactions import MATCHED, MATED, Transactions, in_layout, personal_factors
from faceaudit.errors import InputError, refuse
from faceaudit.inputs.manifest import Manifest, read_cohort
from faceaudit.memory import Input
from faceaudit.notes import Note, for_referee, if_any, listing
from faceaudit.studies.equity.options import EquityOptions


class SearchSource(ABC):
    """What runs the equity audit's searches, or reads those that were run elsewhere."""

    grouping: Grouping
    galleries: dict[str, Condition]
    """Those that can be searched beside the main one."""
    rounds = 1
    main: Transactions
    """The main gallery's non-mated searches at least, for a threshold to be set by. Every search's
    row means what these do."""

    @abstractmethod
    def search(self, gallery: str, thresholds: Sequence[float]) -> pl.DataFrame:
        """The mated and non-mated searches of one gallery, in the table's layout."""

    @abstractmethod
    def origin(self) -> Origin:
        """To be asked for last, since searching may add to its losses and notes."""


class ListSource(SearchSource):
    """A source whose searches end in candidate lists."""

    candidates: pl.DataFrame
    """Whoever may be returned: their id as ``candidate``, and their attributes."""
    notes: list[Note]

    def origin(self) -> Origin:
        return Origin(notes=self.notes)

    @abstractmethod
    def lists(self, gallery: str) -> tuple[pl.DataFrame, list[Note]]:
        """One gallery's attempts, with their probes' attributes; and notes."""

    def search(self, gallery: str, thresholds: Sequence[float]) -> pl.DataFrame:
        searches, notes = self.lists(gallery)
        self.notes += [_of_gallery(gallery, note) for note in notes if note not in self.notes]
        if missing := [name for name in self.grouping.factors if name not in searches.columns]:
            what = f"One gallery's searches have no {listing(missing)}."
            raise refuse(what, "Give every truth table the same columns.")
        searches = self.grouping.apply(searches).drop("condition", "passing", strict=False)
        if "candidate" in searches.columns:
            known = self.grouping.apply(self.candidates.unique("candidate", keep="first"))
            factors = [name for name in self.main.personal if name in known.columns]
            known = known.select("candidate", pl.col(factors).name.prefix(MATCHED))
            found = searches.join(known, on="candidate", how="left", maintain_order="left")
            searches = found.drop(name for name in known.columns if not found[name].count())
        if thresholds and "scores" in searches.columns:
            sign, scores = self.main.sign, pl.col("scores")
            passing = [scores.list.eval(sign * pl.element() >= sign * at) for at in thresholds]
            counts = pl.concat_list(one.list.sum().fill_null(0) for one in passing)
            searches = searches.with_columns(passing=pl.when(~MATED).then(counts))
        table = in_layout(searches, self.grouping.factors)
        if gallery == MAIN:
            full = (table["passing"].list.max() >= table["list_length"]).sum()
            wording = (
                "In {n:non-mated search/non-mated searches} the whole candidate list passes a "
                "threshold, so selectivity counts only as far as the lists go."
            )
            self.notes += if_any(for_referee("whole_list_passes", wording, n=full))
        return table


def _of_gallery(name: str, note: Note) -> Note:
    """A note about a gallery other than the main one."""
    facts = {**note.facts, "of_gallery": name}
    return replace(note, wording="Gallery {of_gallery}: " + note.wording, facts=facts)


def nothing_to_search(manifest: Input | None = None) -> InputError:
    return refuse(
        "There is nothing to search: no probe has a reference, and nobody else is enrolled.",
        "Give each subject an image with the role reference, or add --fillers.",
        manifest,
    )


class SearchDesign:
    """How a manifest's searches are arranged, whoever runs them.

    ``drawn`` has the fillers of each gallery beside the main one. With ``nested``, smaller
    galleries are added: for searches that cost next to nothing.
    """

    def __init__(
        self, cohort: Manifest, fillers: list[pl.DataFrame], options: EquityOptions, *, nested: bool
    ) -> None:
        probes, pool = cohort.frame.filter(role="probe"), pooled(fillers)
        groups = fit_grouping(probes, cohort.attributes, options, fillers, options.environment)
        self.grouping, occasion = groups, [*options.environment, *groups.measured]
        self.personal = personal_factors(groups.apply(probes), groups.factors, occasion)
        recipes = (nested_recipes(pool, options.galleries) if nested else {}) | options.galleries
        self.drawn = draw_galleries(recipes, pool, groups, options)
        self.conditions = {name: condition_of(recipe) for name, recipe in recipes.items()}
        self.rounds, self.notes = rounds_for(cohort.frame, swap=not options.no_day_swap)


def read_listing(
    options: EquityOptions, *, need_images: bool = False
) -> tuple[Manifest | None, list[pl.DataFrame]]:
    """The manifest and fillers of a study whose searches are run elsewhere."""
    cohort, manifest = None, options.manifest
    if manifest:
        cohort = read_cohort(manifest, options.subjects, need_images=need_images, need_roles=True)
    fillers = read_fillers(options.fillers, options, None) if options.fillers else None
    return cohort, filler_sets(cohort, fillers, options)
