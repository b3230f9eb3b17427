"""Enrolling and searching with a system that keeps its own gallery (NPL, Tables 16 and 17)."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from faceaudit.audits.equity.attempts import nothing_to_search
from faceaudit.audits.equity.sessions import Round
from faceaudit.errors import refuse
from faceaudit.inputs.embeddings import NO_FACE
from faceaudit.inputs.images import Pixels, UnreadableImage, read_image
from faceaudit.inputs.scores.returned import Returned, read_returned
from faceaudit.progress import Progress
from faceaudit.systems.batches import UNREADABLE
from faceaudit.systems.lists import BATCH, CheckedGallery, open_gallery
from faceaudit.systems.protocol import Candidates, ListSystem

NAME, ITEM = "_name", "_item"
"""The made-up name that the system knows a person by, and each image's number."""


@dataclass
class Asking:
    """Runs searches, and keeps why each ``ITEM`` that was tried was lost, or None."""

    system: ListSystem
    progress: Progress
    reasons: dict[int, str | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def attempts(
        self, cohort: pl.DataFrame, rounds: list[Round], fillers: pl.DataFrame
    ) -> tuple[pl.DataFrame, list[str]]:
        """Every round's searches among ``fillers``, each with its probe's ``ITEM``, and notes."""
        searches = [one for turn in rounds for one in self._round(cohort, turn, fillers)]
        if not searches:
            raise nothing_to_search()
        searches.sort(key=lambda search: not search[0].mated)
        outcomes, notes = read_returned([one for one, _ in searches], self.system.lower_is_closer)
        schema = {ITEM: int, "reason": str, "gallery_size": int}
        facts = pl.DataFrame([known for _, known in searches], schema, orient="row")
        length = pl.col("list_length")
        uncut = (length >= pl.col("gallery_size")) & (~pl.col("mated") | pl.col("rank").gt(0))
        frame = outcomes.hstack(facts).with_columns(
            list_length=pl.when(uncut).then(None).otherwise(length)
        )
        return frame, notes

    def _round(
        self, cohort: pl.DataFrame, turn: Round, fillers: pl.DataFrame
    ) -> list[tuple[Returned, tuple[Any, ...]]]:
        probes, references = cohort.filter(turn.probes), cohort.filter(turn.references)
        mated = probes.filter(pl.col(NAME).is_in(references[NAME].implode()))
        with open_gallery(self.system, self.notes) as gallery:
            # Fillers go first: until the references join them, no probe has a mate here.
            self._enrol(gallery, fillers)
            strangers = len(gallery.names)
            if fillers.height and not strangers:
                raise refuse("No filler of a gallery has a usable face.", "Check them.")
            apart = self._search(gallery, probes) if strangers else {}
            self._enrol(gallery, references)
            together = self._search(gallery, mated if strangers else probes)
        lost = {
            name: f"reference: {self.reasons[item]}"
            for name, item in references.select(NAME, ITEM).iter_rows()
            if name not in gallery.names
        }
        most, size = self.system.list_length, len(gallery.names)
        searches: list[tuple[Returned, tuple[Any, ...]]] = []
        for name, item in mated.select(NAME, ITEM).iter_rows():
            reason = self._why(item, together[item]) or lost.get(name)
            found = None if reason else together[item]
            searches.append((Returned(name, True, found, min(most, size)), (item, reason, size)))
        for name, item in probes.select(NAME, ITEM).iter_rows():
            found, others, room = apart.get(item), strangers, most
            if not strangers:
                whole, others = together[item], size - (name in gallery.names)
                found = None if whole is None else [one for one in whole if one[0] != name]
                room -= len(whole or []) - len(found or [])
            if others:
                search = Returned(name, False, found, min(room, others))
                searches.append((search, (item, self._why(item, found), others)))
        return searches

    def _why(self, item: int, found: Candidates | None) -> str | None:
        return f"probe: {self.reasons[item]}" if found is None else None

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
