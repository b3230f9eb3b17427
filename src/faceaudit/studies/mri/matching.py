"""Matching probes to scans, as Schwarz and others (2019) did.

A probe scores against each scan by its best render, and a person's probes are summed.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.embedding_metrics import EmbeddingMetric, sign_of
from faceaudit.errors import InputError, refuse
from faceaudit.inputs.images import NO_FACE, Pixels
from faceaudit.notes import Note, for_board
from faceaudit.progress import Progress
from faceaudit.search import pair_scores
from faceaudit.studies.mri.people import Person, map_people
from faceaudit.studies.mri.render import SIDE
from faceaudit.studies.mri.scans.scan import ScanFile
from faceaudit.studies.mri.scans.volume import Floats
from faceaudit.studies.mri.views import Embedded, Enrolled, PersonViews, Vectors, as_rgb
from faceaudit.systems.lists import open_gallery
from faceaudit.systems.protocol import Candidates, ListSystem
from faceaudit.systems.workers import map_on_all_cores

NOT_ENROLLED = "no render enrolled"


@dataclass(frozen=True)
class Scores:
    """``of[i]`` has a row for each probe of person ``i`` and a column for each person's scan.

    Higher is closer. A probe with no face has NaN, and a scan with no render has minus infinity.
    """

    of: list[Floats]

    def means(self) -> Floats:
        """Each person's mean score for each scan, so that many probes weigh no more than one."""
        usable = (own[~np.isnan(own[:, 0])] for own in self.of)
        return np.array(
            [own.mean(axis=0) if len(own) else np.full(len(self.of), np.nan) for own in usable]
        )

    def summed(self, pools: Sequence[object]) -> pl.DataFrame:
        """One attempt a person, among the scans of those with the same label in ``pools``."""
        labels = np.unique([str(pool) for pool in pools], return_inverse=True)[1]
        rows = []
        for person, scores in enumerate(self.of):
            usable = scores[~np.isnan(scores[:, 0])]
            total = usable.sum(axis=0) if len(usable) else scores[0]
            rows.append(_attempt(person, total, labels == labels[person]))
        return _frame(rows)

    def singly(self) -> pl.DataFrame:
        """One attempt a probe."""
        whole_pool = np.ones(len(self.of), bool)
        return _frame(
            [_attempt(person, row, whole_pool) for person, own in enumerate(self.of) for row in own]
        )


def score_scans(
    probes: Sequence[Vectors], scans: Sequence[Vectors], metric: EmbeddingMetric
) -> Scores:
    """Score each person's probes against each scan, by the closest of its renders."""
    renders = np.concatenate(scans)
    owners = np.repeat(np.arange(len(scans)), [len(own) for own in scans])
    enrolled = np.flatnonzero(~np.isnan(renders[:, 0]))
    tables = []
    for own in probes:
        usable = np.flatnonzero(~np.isnan(own[:, 0]))
        left, right = np.repeat(usable, len(enrolled)), np.tile(enrolled, len(usable))
        best = np.full((len(own), len(scans)), np.nan)
        best[usable] = -np.inf
        if len(left):
            closeness = sign_of(metric) * pair_scores(own, renders, left, right, metric)
            np.maximum.at(best, (left, owners[right]), closeness)
        tables.append(best)
    return Scores(tables)


def _attempt(person: int, scores: Floats, pool: NDArray[np.bool_]) -> dict[str, object]:
    """The score and rank of a person's own scan within ``pool``. Ties count against it."""
    own = scores[person]
    row: dict[str, object] = {"_person": person, "gallery_size": int(pool.sum())}
    if not np.isfinite(own):
        return row | {"reason": NO_FACE if np.isnan(own) else NOT_ENROLLED}
    return row | {"score": float(own), "rank": int((scores[pool] >= own).sum())}


def _frame(rows: list[dict[str, object]]) -> pl.DataFrame:
    schema = {"_person": int, "gallery_size": int, "reason": str, "score": float, "rank": int}
    return pl.DataFrame(rows, schema).with_columns(mated=True, acquired=pl.col("reason").is_null())


# Matching with a system that gives only candidate lists, as Azure Face did for the study.


class _Pictures(NamedTuple):
    """One person's pictures, by condition. Renders are compressed, since everyone's are held."""

    probes: dict[str, list[Pixels]]
    renders: dict[str, list[tuple[ScanFile, bytes]]]
    repaired: bool
    unplaced: int


def match_by_lists(
    system: ListSystem,
    people: Sequence[Person],
    views_of: Callable[[Person], PersonViews],
    notes: list[Note],
    progress: Progress,
) -> tuple[list[Embedded], dict[str, Scores]]:
    """Enrol and search with a system that gives candidate lists, and return each gallery's scores.

    Such a system has no embeddings, so those that are returned say only which pictures were usable.
    """
    if system.lower_is_closer:
        raise _no_confidences(system)
    # Everything is drawn first, so that a bad file stops the run before any upload.
    pictures = map_people(partial(_draw, views_of), people, map_on_all_cores, "Rendering", progress)
    names = [f"person-{at}" for at in range(len(people))]
    scores, enrolled = {}, {}
    tried: set[ScanFile] = set()
    for condition in pictures[0].renders:
        with open_gallery(system, notes) as gallery:
            usable, lists = [], []
            for name, own in zip(names, pictures, strict=True):
                renders = own.renders[condition]
                usable.append([gallery.enrol(name, _unpacked(image)) for _, image in renders])
                tried.update(file for file, _ in compress(renders, usable[-1]))
                progress("Enrolling", len(usable), len(people))
            for own in pictures:
                lists.append(gallery.search(own.probes[condition]))
                progress("Searching", len(lists), len(people))
        if any(score < 0 for own in lists for found in own for _, score in found or []):
            raise _no_confidences(system)
        enrolled[condition] = [Enrolled(_usable_as_vectors(own), 0) for own in usable]
        unlisted = {name: 0.0 if name in gallery.names else -np.inf for name in names}
        scores[condition] = Scores(
            [np.array([_scores_of_list(f, unlisted) for f in own]) for own in lists]
        )
    notes.append(
        for_board(
            "cut_lists",
            "{system} gives up to {n} candidates a probe; a scan that is not among them scores 0, "
            "and narrower searches are cut from the same lists. Renders in which it found no face "
            "were not enrolled, which does not show that they are safe.",
            system=system.name,
            n=system.list_length,
        )
    )
    embedded = [
        Embedded(
            {
                name: _usable_as_vectors(~np.isnan(found.of[at][:, 0]))
                for name, found in scores.items()
            },
            {name: everyone[at] for name, everyone in enrolled.items()},
            own.repaired,
            own.unplaced,
            set(people[at].further) - tried,
        )
        for at, own in enumerate(pictures)
    ]
    return embedded, scores


def _no_confidences(system: ListSystem) -> InputError:
    return refuse(
        f"The scores of {system.name} cannot be summed over lists that leave people out.",
        "Use a system whose scores are confidences: 0 or more, and higher when closer.",
    )


def _scores_of_list(found: Candidates | None, unlisted: dict[str, float]) -> list[float]:
    """A probe's score for every scan. One that is not on its list scores as in ``unlisted``."""
    return [np.nan] * len(unlisted) if found is None else [*(unlisted | dict(found)).values()]


def _usable_as_vectors(usable: Sequence[bool] | np.ndarray) -> Vectors:
    return np.where(usable, 0, np.nan).astype(np.float32)[:, None]


def _draw(views_of: Callable[[Person], PersonViews], person: Person) -> _Pictures:
    drawn, renders = views_of(person), {}
    probes: dict[str, list[Pixels]] = {}
    for pictures, heads, views in drawn.rounds:
        probes |= {name: [picture for _, picture in pictures] for name in heads}
        for name, own in heads.items():
            renders[name] = [
                (head.file, zlib.compress(one[..., 0].tobytes()))
                for head in own
                for one in head.pictures(views)
            ]
    return _Pictures(probes, renders, drawn.repaired, drawn.unplaced)


def _unpacked(render: bytes) -> Pixels:
    return as_rgb(np.frombuffer(zlib.decompress(render), np.uint8).reshape(SIDE, SIDE))
