"""Searches run through a system that keeps its own gallery and gives only candidate lists."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from faceaudit.core.metrics import SEARCHES
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN, Intake, SystemUsed
from faceaudit.core.sources.embeddings import PROBE, with_image_measures, with_quality
from faceaudit.core.sources.faces import wrong_scale
from faceaudit.core.sources.fillers import Fillers, digest, overlaps, read_fillers
from faceaudit.core.sources.galleries import among, filler_sets, pooled
from faceaudit.core.sources.sessions import Round
from faceaudit.core.transactions import (
    MATCHED,
    MATE_ENROLLED,
    PROBE_LOST,
    QUALITY,
    REFERENCE_LOST,
    Transactions,
)
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.images import NO_FACE, Pixels, UnreadableImage, count_pixels, read_image
from faceaudit.inputs.manifest import IS_FILLER, Manifest, read_cohort
from faceaudit.notes import Note, for_board
from faceaudit.progress import Progress
from faceaudit.studies.equity.candidate_lists import counted, of_gallery
from faceaudit.studies.equity.design import design_searches, nothing_to_search
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.equity.scores import CandidateList, read_candidate_lists
from faceaudit.systems.batches import UNREADABLE
from faceaudit.systems.protocol import (
    BATCH,
    Candidates,
    CheckedGallery,
    ListSystem,
    check_permitted,
    open_gallery,
    with_checkpoint,
)

NAME, ITEM = "_name", "_item"
"""The made-up name that the system knows a person by, and each image's number."""


@dataclass
class _Client:
    """Runs searches, and keeps why each ``ITEM`` that was tried was lost, or None."""

    system: ListSystem
    progress: Progress
    reasons: dict[int, str | None] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    def attempts(
        self, cohort: pl.DataFrame, rounds: list[Round], fillers: pl.DataFrame
    ) -> tuple[pl.DataFrame, list[Note]]:
        """Every round's searches among ``fillers``, each with its probe's ``ITEM``, and notes."""
        searches = [one for turn in rounds for one in self._round(cohort, turn, fillers)]
        if not searches:
            raise nothing_to_search()
        searches.sort(key=lambda search: not search[0].mated)
        outcomes, notes = read_candidate_lists(
            [one for one, _ in searches], self.system.lower_is_closer
        )
        schema = {ITEM: int, "reason": str, "gallery_size": int, MATE_ENROLLED: bool}
        facts = pl.DataFrame([known for _, known in searches], schema, orient="row")
        length = pl.col("list_length")
        uncut = (length >= pl.col("gallery_size")) & (~pl.col("mated") | pl.col("rank").gt(0))
        frame = outcomes.hstack(facts).with_columns(
            list_length=pl.when(uncut).then(None).otherwise(length)
        )
        return frame, notes

    def _round(
        self, cohort: pl.DataFrame, turn: Round, fillers: pl.DataFrame
    ) -> list[tuple[CandidateList, tuple[Any, ...]]]:
        """One round's lists, each with its probe's item, reason, gallery size and mate's state."""
        probes, references = cohort.filter(turn.probes), cohort.filter(turn.references)
        mated = probes.filter(pl.col(NAME).is_in(references[NAME].implode()))
        with open_gallery(self.system, self.notes) as gallery:
            # Fillers go first: until the references join them, no probe has a mate here.
            self._enrol(gallery, fillers)
            usable_fillers = len(gallery.names)
            if fillers.height and not usable_fillers:
                raise refuse("No filler of a gallery has a usable face.", "Check them.")
            apart = self._search(gallery, probes) if usable_fillers else {}
            self._enrol(gallery, references)
            together = self._search(gallery, mated if usable_fillers else probes)
        lost = {
            name: f"{REFERENCE_LOST}{self.reasons[item]}"
            for name, item in references.select(NAME, ITEM).iter_rows()
            if name not in gallery.names
        }
        most, size = self.system.list_length, len(gallery.names)
        searches: list[tuple[CandidateList, tuple[Any, ...]]] = []
        for name, item in mated.select(NAME, ITEM).iter_rows():
            reason = self._reason_lost(item, together[item]) or lost.get(name)
            found = None if reason else together[item]
            searches.append(
                (
                    CandidateList(name, True, found, min(most, size)),
                    (item, reason, size, name not in lost),
                )
            )
        for name, item in probes.select(NAME, ITEM).iter_rows():
            found, others, room = apart.get(item), usable_fillers, most
            if not usable_fillers:
                whole, others = together[item], size - (name in gallery.names)
                found = None if whole is None else [one for one in whole if one[0] != name]
                room -= len(whole or []) - len(found or [])
            if others:
                search = CandidateList(name, False, found, min(room, others))
                searches.append((search, (item, self._reason_lost(item, found), others, None)))
        return searches

    def _reason_lost(self, item: int, found: Candidates | None) -> str | None:
        return f"{PROBE_LOST}{self.reasons[item]}" if found is None else None

    def _enrol(self, gallery: CheckedGallery, rows: pl.DataFrame) -> None:
        for done, row in enumerate(rows.iter_rows(named=True), 1):
            image = self._read(row[ITEM], row["_file"])
            if image is not None and not gallery.enrol(row[NAME], image):
                self.reasons[row[ITEM]] = NO_FACE
            self.progress("Enrolling", done, rows.height)

    def _search(self, gallery: CheckedGallery, rows: pl.DataFrame) -> dict[int, Candidates | None]:
        lists: dict[int, Candidates | None] = {}
        for batch in rows.select(ITEM, "_file").iter_slices(BATCH):
            read = {item: self._read(item, file) for item, file in batch.iter_rows()}
            images = {item: image for item, image in read.items() if image is not None}
            found = dict(zip(images, gallery.search([*images.values()]), strict=True))
            self.reasons |= {item: NO_FACE for item in found if found[item] is None}
            lists |= dict.fromkeys(read) | found
            self.progress("Searching", len(lists), rows.height)
        return lists

    def _read(self, item: int, file: str) -> Pixels | None:
        self.reasons.setdefault(item, None)
        try:
            return read_image(Path(file))
        except UnreadableImage:
            self.reasons[item] = UNREADABLE
            return None


_DERIVED = for_board(
    "derived_non_mated",
    "With no fillers, a non-mated search is the probe's list without its own subject. That is "
    "exact only if a score does not depend on who else is enrolled.",
)


class ListSearches:
    """A ``SearchSource`` that enrols and searches through a ``ListSystem``."""

    def __init__(self, system: ListSystem, options: EquityOptions, progress: Progress) -> None:
        cohort, extra = _read(system, options)
        system = with_checkpoint(system, options.checkpoint)
        fillers = filler_sets(cohort, extra, options)
        cohort = with_image_measures(cohort, options, system.name, progress)
        cohort = replace(cohort, frame=with_quality(cohort, cohort.frame, options))
        self._design = design = design_searches(cohort, fillers, options)
        self.grouping, self.galleries = design.grouping, design.conditions
        self.rounds = len(design.rounds)

        self._listed = _numbered(cohort.frame.filter(~IS_FILLER), "subject", 0).with_columns(
            probe=PROBE
        )
        self._pool = _numbered(pooled(fillers), "_candidate", self._listed.height)
        if self._pool.is_empty() and system.list_length == 1:
            raise refuse("A list of one candidate cannot show a false match too.", "Add --fillers.")
        self._hashes = {
            "manifest": cohort.sha256,
            "images": digest(cohort.frame["_sha256"]),
        }
        self._notes = [*cohort.notes, *(extra.notes if extra else []), *design.notes]
        if extra and extra.sha256:
            self._hashes["fillers"] = extra.sha256

        self._system, self._client = system, _Client(system, progress)
        self._main, notes = self._client.attempts(self._listed, design.rounds, self._pool)
        self._notes += [*notes, *([_DERIVED] if self._pool.is_empty() else [])]

    def non_mated_scores(self) -> Transactions:
        return Transactions(self._main, SEARCHES, lower_is_closer=self._system.lower_is_closer)

    def search(self, gallery: str, thresholds: Sequence[float]) -> Transactions:
        design, lists = self._design, self._main
        if gallery != MAIN:
            fillers = self._pool.filter(among(design.drawn[gallery]))
            lists, notes = self._client.attempts(self._listed, design.rounds, fillers)
            self._notes += [of_gallery(gallery, note) for note in notes if note not in self._notes]

        enrolled = pl.concat([self._listed, self._pool], how="diagonal_relaxed")
        candidates = self.grouping.apply(enrolled.unique(NAME, keep="first")).select(
            pl.col(design.personal).name.prefix(MATCHED), candidate=NAME
        )
        probes = self._listed.select(
            ITEM, "subject", "probe", f"^{QUALITY}$", *self.grouping.factors
        )
        searches = Transactions(
            lists.join(probes, on=ITEM, maintain_order="left"),
            SEARCHES,
            lower_is_closer=self._system.lower_is_closer,
            thresholds=thresholds,
            personal=design.personal,
        )
        return counted(searches, self.grouping, candidates, self._notes if gallery == MAIN else [])

    def origin(self) -> Origin:
        roles = {role: self._listed.filter(role=role) for role in ("reference", "probe")}
        roles["filler"] = self._pool
        return Origin(
            SystemUsed(name=self._system.name, provenance=dict(self._system.provenance)),
            self._hashes,
            [_intake(role, rows, self._client) for role, rows in roles.items() if rows.height],
            [*self._client.notes, *self._notes],
        )


def _read(system: ListSystem, options: EquityOptions) -> tuple[Manifest, Fillers | None]:
    """All that can be refused before an image is sent."""
    assert options.manifest is not None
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
    """The options that a system which gives only candidate lists cannot honour."""
    problems = Problems(
        Problem(
            f"{system.name} gives candidate lists, not embeddings.",
            f"Drop {options.spelling(name)}.",
        )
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


def _intake(role: str, rows: pl.DataFrame, client: _Client) -> Intake:
    reasons = (client.reasons.get(item, "in no round of the day swap") for item in rows[ITEM])
    lost = Counter(filter(None, reasons))
    return Intake(role=role, listed=rows.height, lost=dict(sorted(lost.items())))
