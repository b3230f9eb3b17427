"""Searches run through a system that keeps its own gallery and gives only candidate lists."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from faceaudit.core.metrics import SEARCHES
from faceaudit.core.provenance import Origin, digest
from faceaudit.core.record import MAIN
from faceaudit.core.sources.faces import intake, wrong_scale
from faceaudit.core.sources.fillers import among, pooled
from faceaudit.core.sources.inputs import PROBE, Inputs, any_system_of
from faceaudit.core.sources.sessions import Round
from faceaudit.core.transactions import MATED, PROBE_LOST, QUALITY, REFERENCE_LOST, Transactions
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.images import NO_FACE, Pixels, UnreadableImage, count_pixels, read_image
from faceaudit.inputs.score_files import FAILED, POSITION
from faceaudit.inputs.tables import ROW, Table
from faceaudit.notes import Note, for_board
from faceaudit.studies.equity.candidate_lists import read_lists, searches_of
from faceaudit.studies.equity.design import ListSource, SearchDesign, nothing_to_search
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.systems.batches import UNREADABLE
from faceaudit.systems.protocol import (
    BATCH,
    Candidates,
    CheckedGallery,
    ListSystem,
    System,
    is_list_system,
    open_gallery,
)

NAME, ITEM = "_name", "_item"
"""The made-up name that the system knows a person by, and each image's number."""


class _Search(NamedTuple):
    """What is known of one search beside its list."""

    item: int
    subject: str
    mated: bool
    reason: str | None
    gallery_size: int
    mate_enrolled: bool | None


_Listed = tuple[_Search, Candidates | None, int]
"""A search, its candidates unless it failed, and how many it could have had."""


class ListSearches(ListSource):
    """The searches of a manifest, enrolled and run through a ``ListSystem``."""

    def __init__(self, system: ListSystem, inputs: Inputs, options: EquityOptions) -> None:
        self._system, self._inputs, self._progress = system, inputs, inputs.progress
        problems = Problems()  # All that can be refused is, before an image is sent.
        for file in [*inputs.people["_file"], *pooled(inputs.fillers)["_file"]]:
            problems.attempt(partial(count_pixels, Path(file)))
        problems.raise_any()
        inputs.measure()
        inputs.hashes["images"] = digest(inputs.cohort.frame["_sha256"])
        self._design = design = SearchDesign(inputs.cohort, inputs.fillers, options, nested=False)
        self.grouping, self.galleries = design.grouping, design.conditions
        self.rounds = len(design.rounds)

        self._listed = _numbered(inputs.people, "subject", 0)
        self._pool = _numbered(pooled(inputs.fillers), "_candidate", self._listed.height)
        if self._pool.is_empty() and system.list_length == 1:
            raise refuse("A list of one candidate cannot show a false match too.", "Add --fillers.")
        enrolled = pl.concat([self._listed, self._pool], how="diagonal_relaxed")
        self.candidates = enrolled.with_columns(candidate=NAME)

        self._lost: dict[int, str | None] = {}  # Why each item that was tried was lost, if it was.
        self.notes = [*inputs.notes, *design.notes]
        main, notes = self._attempts(self._pool)
        self.main = Transactions(main, SEARCHES, system.lower_is_closer, personal=design.personal)
        self.notes += notes
        if self._pool.is_empty():
            wording = (
                "With no fillers, a non-mated search is the probe's list without its own subject. "
                "That is exact only if a score does not depend on who else is enrolled."
            )
            self.notes.append(for_board("derived_non_mated", wording))

    def lists(self, gallery: str) -> tuple[pl.DataFrame, list[Note]]:
        if gallery == MAIN:
            return self.main.table, []
        return self._attempts(self._pool.filter(among(self._design.drawn[gallery])))

    def origin(self) -> Origin:
        def with_reasons(rows: pl.DataFrame) -> pl.DataFrame:
            reasons = [self._lost.get(item, "in no round of the day swap") for item in rows[ITEM]]
            return rows.with_columns(_reason=pl.Series(reasons, dtype=pl.String))

        counted = intake(with_reasons(self._listed), [with_reasons(self._pool)], None)
        return replace(self._inputs.origin, intake=counted, notes=self.notes)

    def _attempts(self, fillers: pl.DataFrame) -> tuple[pl.DataFrame, list[Note]]:
        """Every round's searches among ``fillers``, the mated ones first; and notes."""
        searches = [one for turn in self._design.rounds for one in self._round(turn, fillers)]
        if not searches:
            raise nothing_to_search()
        searches.sort(key=lambda listed: not listed[0].mated)
        rows: list[tuple[object, ...]] = []
        for number, (_, found, room) in enumerate(searches):
            # Padded as FRVT's lists are, so that each says how long it might have been.
            padded = [*(found or []), *[(None, None)] * (max(room, 1) - len(found or []))]
            rows += [(str(number), *entry, at, found is None) for at, entry in enumerate(padded)]
        schema = {"probe": str, "candidate": str, "score": float, POSITION: int, FAILED: bool}
        table = Table(Path(), pl.DataFrame(rows, schema, orient="row").with_row_index(ROW, 1))
        lists = read_lists([Path()], lambda _: iter([table]), "frvt", self._system.lower_is_closer)
        known = pl.DataFrame([search for search, *_ in searches], infer_schema_length=None)
        probe = pl.int_range(pl.len()).cast(pl.String)
        truth = known.select("subject", probe=probe, mate=pl.when(MATED).then("subject"))
        attempts, notes = searches_of(lists, truth)

        rated, factors = f"^{QUALITY}$", self.grouping.factors
        probes = self._listed[known["item"]].select("subject", rated, *factors, probe=PROBE)
        length = pl.col("list_length")
        uncut = (length >= pl.col("gallery_size")) & (~MATED | pl.col("rank").gt(0))
        attempts = attempts.with_columns(*known).with_columns(*probes)
        return attempts.with_columns(pl.when(~uncut.fill_null(False)).then(length)), notes

    def _round(self, turn: Round, fillers: pl.DataFrame) -> Iterator[_Listed]:
        """One round's searches, in a gallery of its own."""
        probes, references = self._listed.filter(turn.probes), self._listed.filter(turn.references)
        mated = probes.filter(pl.col(NAME).is_in(references[NAME].implode()))
        with open_gallery(self._system, self.notes) as gallery:
            # Fillers go first: until the references join them, no probe has a mate here.
            self._enrol(gallery, fillers)
            usable_fillers = len(gallery.names)
            if fillers.height and not usable_fillers:
                raise refuse("No filler of a gallery has a usable face.", "Check them.")
            apart = self._search(gallery, probes) if usable_fillers else {}
            self._enrol(gallery, references)
            together = self._search(gallery, mated if usable_fillers else probes)

        def probe_lost(item: int, found: Candidates | None) -> str | None:
            return f"{PROBE_LOST}{self._lost[item]}" if found is None else None

        lost = {
            name: f"{REFERENCE_LOST}{self._lost[item]}"
            for name, item in references.select(NAME, ITEM).iter_rows()
            if name not in gallery.names
        }
        most, size = self._system.list_length, len(gallery.names)
        for name, item in mated.select(NAME, ITEM).iter_rows():
            reason = probe_lost(item, together[item]) or lost.get(name)
            found = None if reason else together[item]
            yield _Search(item, name, True, reason, size, name not in lost), found, min(most, size)
        for name, item in probes.select(NAME, ITEM).iter_rows():
            found, others, room = apart.get(item), usable_fillers, most
            if not usable_fillers:
                whole, others = together[item], size - (name in gallery.names)
                found = None if whole is None else [one for one in whole if one[0] != name]
                room -= len(whole or []) - len(found or [])
            if others:
                reason = probe_lost(item, found)
                yield _Search(item, name, False, reason, others, None), found, min(room, others)

    def _enrol(self, gallery: CheckedGallery, rows: pl.DataFrame) -> None:
        for done, (item, name, file) in enumerate(rows[ITEM, NAME, "_file"].iter_rows(), 1):
            image = self._image(item, file)
            if image is not None and not gallery.enrol(name, image):
                self._lost[item] = NO_FACE
            self._progress("Enrolling", done, rows.height)

    def _search(self, gallery: CheckedGallery, rows: pl.DataFrame) -> dict[int, Candidates | None]:
        lists: dict[int, Candidates | None] = {}
        for batch in rows.select(ITEM, "_file").iter_slices(BATCH):
            read = {item: self._image(item, file) for item, file in batch.iter_rows()}
            images = {item: image for item, image in read.items() if image is not None}
            found = dict(zip(images, gallery.search([*images.values()]), strict=True))
            self._lost |= {item: NO_FACE for item in found if found[item] is None}
            lists |= dict.fromkeys(read) | found
            self._progress("Searching", len(lists), rows.height)
        return lists

    def _image(self, item: int, file: str) -> Pixels | None:
        self._lost.setdefault(item, None)
        try:
            return read_image(Path(file))
        except UnreadableImage:
            self._lost[item] = UNREADABLE
            return None


def suitable_system(options: EquityOptions) -> System | ListSystem:
    """The system. If it gives only candidate lists, options that it cannot honour are refused."""
    system = any_system_of(options, options.allow_upload, options.checkpoint)
    if not is_list_system(system):
        return system
    problems = Problems(
        Problem(
            f"{system.name} gives candidate lists, not embeddings.",
            f"Drop {options.spelling(name)}.",
        )
        for name in ("store", "metric")
        if getattr(options, name)
    )
    if options.degrade:
        what = "--degrade needs a system that gives embeddings, and this one gives lists."
        problems.append(Problem(what, "Drop --degrade."))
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
    problems.raise_any()
    return system


def _numbered(rows: pl.DataFrame, person: str, start: int) -> pl.DataFrame:
    """``rows`` with ``ITEM`` and ``NAME``, so that no id of the study reaches the system."""
    rows = rows.with_columns(pl.int_range(start, start + pl.len()).alias(ITEM))
    return rows.with_columns(pl.format("person-{}", pl.col(ITEM).min().over(person)).alias(NAME))
