"""Drawing each person's probes and renders, and matching the one to the other.

After Schwarz and others (2019, appendix 1.3 and 1.4). A probe scores against each scan by its best
render, and a person's probes are summed.
"""

import zlib
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import Image
from scipy.linalg import polar
from scipy.spatial.transform import Rotation

from faceaudit.compute import map_on_all_cores
from faceaudit.core.record import MAIN
from faceaudit.errors import InputError, Problems, refuse
from faceaudit.inputs.images import NO_FACE, Pixels, UnreadableImage, read_image
from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import Note, Progress, for_board
from faceaudit.search import sign_of
from faceaudit.search.score import pair_scores
from faceaudit.studies.mri.head.examination import examine
from faceaudit.studies.mri.head.face import Placement
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.options import RiskOptions
from faceaudit.studies.mri.people import Person
from faceaudit.studies.mri.render import LIGHTS, POSES, SIDE, cast, prepare
from faceaudit.studies.mri.scans.scan import ScanFile, open_scan
from faceaudit.studies.mri.scans.volume import Affine, Floats, Mask, Volume
from faceaudit.studies.mri.verdict import (
    DEFACED,
    DEFACED_EVERY_VIEW,
    EVERY_VIEW,
    FEWEST_PEOPLE,
    Enrolment,
)
from faceaudit.systems.batches import map_with
from faceaudit.systems.pipeline import Box, Face, Pipeline
from faceaudit.systems.protocol import Candidates, ListSystem, System, embed_checked, open_gallery

NOT_ENROLLED = "no render enrolled"
ENROLLED, PROBES, POSES_KEPT_OUT = 10, 5, 3

P = TypeVar("P")
R = TypeVar("R")
Vectors = NDArray[np.float32]
"""An embedding for each picture. NaN marks a picture with no face."""
View = tuple[int, int]
"""A place in ``POSES``, and one in ``LIGHTS``."""

ALL_VIEWS: list[View] = list(product(range(len(POSES)), range(len(LIGHTS))))
NINE_VIEWS: list[View] = [(pose, (4 * pose + 6) % len(LIGHTS)) for pose in range(len(POSES))]
"""Each pose once, and each light once."""

CHIN_UP = Rotation.from_euler("x", 10, degrees=True)
"""MNI space has the head bowed by about this much, beside one that looks at a camera."""
HALF_STEP = Rotation.from_euler("xz", (2.5, 5), degrees=True)
"""Puts a probe midway between the cameras, so that it is never one of the enrolled renders."""


class Views(NamedTuple):
    """The views to enrol and to probe with. Every scan gets the same, so none gains by luck.

    The original scans go into one gallery, and the defaced scans into another.
    """

    enrolled: list[View]
    probes: list[View]
    original: str = MAIN
    defaced: str = DEFACED
    upright: bool = False


UPRIGHT_VIEWS = Views(ALL_VIEWS, NINE_VIEWS, EVERY_VIEW, DEFACED_EVERY_VIEW, upright=True)
"""Those of the verdict. A scan and its probes share a pose in the scanner, which alone can match
them. So each head is turned upright first, which leaves only anatomy to match by."""


def draw_views(seed: int) -> Views:
    """The paper's random choice of views. No pose is used both for a probe and for enrolment."""
    rng = np.random.default_rng(seed)
    poses = rng.permutation(len(POSES)).tolist()

    def draw(among: list[int], size: int) -> list[View]:
        views = list(product(among, range(len(LIGHTS))))
        return sorted(views[at] for at in rng.choice(len(views), size, replace=False))

    return Views(draw(poses[POSES_KEPT_OUT:], ENROLLED), draw(poses[:POSES_KEPT_OUT], PROBES))


@dataclass(frozen=True)
class Scores:
    """``of[i]`` has a row for each probe of person ``i`` and a column for each person's scan.

    Higher is closer. A probe with no face has NaN, and a scan with no render has minus infinity.
    """

    of: list[Floats]

    def means(self) -> Floats:
        """Each person's mean score for each scan, so that many probes weigh no more than one."""
        return np.array([_usable(own).mean(axis=0) for own in self.of])

    def summed(self, pools: Sequence[object] = ()) -> pl.DataFrame:
        """One attempt a person, among all scans or those with the same label in ``pools``."""
        labels = np.array([str(pool) for pool in pools or [None] * len(self.of)])
        return _frame(
            [
                _attempt(person, _usable(own).sum(axis=0), labels == labels[person])
                for person, own in enumerate(self.of)
            ]
        )

    def singly(self) -> pl.DataFrame:
        """One attempt a probe."""
        whole_pool = np.ones(len(self.of), bool)
        return _frame(
            [_attempt(person, row, whole_pool) for person, own in enumerate(self.of) for row in own]
        )


def _usable(scores: Floats) -> Floats:
    """The rows of the probes that have a face. If none has, the rows of NaN stay."""
    has_face = ~np.isnan(scores[:, 0])
    return scores[has_face] if has_face.any() else scores


def _attempt(person: int, scores: Floats, pool: Mask) -> dict[str, object]:
    """The score and rank of a person's own scan within ``pool``. Ties count against it."""
    own = scores[person]
    row: dict[str, object] = {"_person": person, "gallery_size": int(pool.sum())}
    if not np.isfinite(own):
        return row | {"reason": NO_FACE if np.isnan(own) else NOT_ENROLLED}
    return row | {"score": float(own), "rank": int((scores[pool] >= own).sum())}


def _frame(rows: list[dict[str, object]]) -> pl.DataFrame:
    schema = {"_person": int, "gallery_size": int, "reason": str, "score": float, "rank": int}
    return pl.DataFrame(rows, schema).with_columns(mated=True, acquired=pl.col("reason").is_null())


class Gallery(NamedTuple):
    """What came of searching one set of scans. All of a person's scans count as one entry."""

    scores: Scores
    enrolled: list[dict[ScanFile, Mask]]
    """For each scan of each person, which of its renders were enrolled."""
    by_geometry: int = 0

    @property
    def tried(self) -> set[ScanFile]:
        """The scans of which any render was enrolled."""
        return {file for own in self.enrolled for file, renders in own.items() if renders.any()}

    @property
    def enrolment(self) -> Enrolment:
        each = [np.concatenate([*own.values()]) for own in self.enrolled]
        return Enrolment(
            renders=sum(map(len, each)),
            by_geometry=self.by_geometry,
            lost=sum(np.count_nonzero(~own) for own in each),
            people_lost=sum(not own.any() for own in each),
        )


class Matched(NamedTuple):
    """Each gallery, and how many scans had a wrapped nose put back or could not be placed."""

    galleries: dict[str, Gallery]
    repaired: int
    unplaced: int


def match(
    system: System | ListSystem,
    people: Sequence[Person],
    options: RiskOptions,
    notes: list[Note],
    progress: Progress,
) -> Matched:
    """Draw everyone, and search each gallery. What a system has to tell is added to ``notes``."""
    rounds = [draw_views(options.seed), *[UPRIGHT_VIEWS] * (len(people) >= FEWEST_PEOPLE)]
    if isinstance(system, System):
        keep = partial(embed_checked, system), partial(enrol, system)
        embed, spread = partial(_draw, rounds, options.template, *keep), partial(map_with, system)
        embedded = _map_people(embed, people, spread, partial(progress, "Rendering and embedding"))
        return _searched(embedded, partial(_search_embeddings, system.metric))

    if system.lower_is_closer:
        raise _no_confidences(system)
    # Everything is drawn first, so that a bad file stops the run before any upload.
    draw = partial(_draw, rounds, options.template, lambda pictures, _: pictures, _compressed)
    drawn = _map_people(draw, people, map_on_all_cores, partial(progress, "Rendering"))
    matched = _searched(drawn, partial(_search_lists, system, notes, progress))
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
    return matched


class _Drawn(NamedTuple, Generic[P, R]):
    """One person's probes, and the renders of each of their scans, by gallery.

    They are embeddings or pictures, as the system needs.
    """

    probes: dict[str, P]
    renders: dict[str, dict[ScanFile, R]]
    repaired: bool
    unplaced: int


def _map_people(
    work: Callable[[Person], R],
    people: Sequence[Person],
    parallel_map: Callable[..., Generator[Any, None, None]],
    progress: Callable[[int, int], None],
) -> list[R]:
    """Run ``work`` for everyone, and refuse all faulty input together at the end."""

    def attempt(person: Person) -> tuple[R | None, Problems]:
        faults = Problems()
        return faults.attempt(partial(work, person)), faults

    results, problems = [], Problems()
    with closing(parallel_map(attempt, people)) as outcomes:
        for result, faults in outcomes:
            results.append(result)
            problems += faults
            progress(len(results), len(people))
    problems.raise_any()
    return results


def _searched(
    drawn: list[_Drawn[P, R]], search: Callable[[list[P], list[dict[ScanFile, R]]], Gallery]
) -> Matched:
    """Search each gallery that has scans in it with everyone's probes."""
    galleries = {
        name: search([own.probes[name] for own in drawn], [own.renders[name] for own in drawn])
        for name, scans in drawn[0].renders.items()
        if scans
    }
    repaired, unplaced = sum(own.repaired for own in drawn), sum(own.unplaced for own in drawn)
    return Matched(galleries, repaired, unplaced)


# Drawing one person.


class LoadedScan:
    """A scan's volume, on which the reference head is placed only if that is needed.

    ``to_template`` is its placement, if that is known already.
    """

    def __init__(
        self, file: ScanFile, template: Path | None, to_template: Affine | None = None
    ) -> None:
        self.file, self._template, self._to_template = file, template, to_template
        opened = open_scan(file)
        self.volume, self._modality = opened.volume(), opened.modality
        self.is_unplaced = False
        """Whether it was to be turned upright, and could not be."""

    @cached_property
    def placement(self) -> Placement | None:
        template = load_template(self._template)
        if self._to_template is not None:
            return Placement(self._to_template, template.anatomy)
        return examine(self.volume, template, self._modality).placement

    def upright(self) -> Rotation:
        """The turn that makes the head face the camera; none if it cannot be placed."""
        if self.placement is None:
            self.is_unplaced = True
            return Rotation.identity()
        return CHIN_UP * Rotation.from_matrix(polar(self.placement.to_template[:3, :3])[0])


class Head:
    """A scan that is ready to draw, as it lay or after a ``turn``. Each pose is cast once."""

    def __init__(self, scan: LoadedScan, turn: Rotation | None = None) -> None:
        self.scan, self._turn = scan, np.eye(3) if turn is None else turn.as_matrix()
        affine = np.vstack([self._turn @ scan.volume.affine[:3], scan.volume.affine[3]])
        self.surface = prepare(Volume(scan.volume.values, affine), scan.file.path)
        self._cast = cache(partial(cast, self.surface))

    def pictures(self, views: Sequence[View]) -> list[Pixels]:
        return [_as_rgb(self._cast(POSES[pose]).picture(LIGHTS[light])) for pose, light in views]

    def face(self, view: View) -> Face:
        """Where the face is in a picture, by the head's placement. With none, it is the middle."""
        if placement := self.scan.placement:
            landmarks = placement.landmarks() @ self._turn.T
            return Face.around(self._cast(POSES[view[0]]).project(landmarks))
        return Face(Box(SIDE // 4, SIDE // 3, 3 * SIDE // 4, 5 * SIDE // 6))


def _draw(
    rounds: Sequence[Views],
    template: Path | None,
    keep_probes: Callable[[list[Pixels], Sequence[Path]], P],
    keep_renders: Callable[[Head, Sequence[View]], R],
    person: Person,
) -> _Drawn[P, R]:
    """Draw a person in each round's views.

    To save memory, only what ``keep_probes`` and ``keep_renders`` make of the pictures is held.
    """

    def load(file: ScanFile) -> LoadedScan:
        return LoadedScan(file, template, person.placed.get(file))

    def heads_of(scan: LoadedScan) -> list[Head]:
        return [Head(scan, scan.upright() if views.upright else None) for views in rounds]

    photos, scan = list(map(_read_photo, person.photos)), load(person.scan)
    source = load(person.rescan) if person.rescan and not photos else scan
    probes: dict[str, P] = {}
    renders: dict[str, dict[ScanFile, R]] = {}
    heads = heads_of(scan)
    repaired = heads[0].surface.repaired
    for views, head in zip(rounds, heads, strict=True):
        renders[views.original] = {scan.file: keep_renders(head, views.enrolled)}
        renders[views.defaced] = {}
        if photos:
            kept = keep_probes(photos, person.photos)
        else:
            if views.upright or source is not scan:
                head = Head(source, HALF_STEP * source.upright() if views.upright else None)
            kept = keep_probes(head.pictures(views.probes), [source.file.path] * len(views.probes))
        probes[views.original] = probes[views.defaced] = kept
    unplaced = sum(one.is_unplaced for one in {scan, source})

    for file in filter(None, (person.defaced, *person.further)):
        try:
            heads = heads_of(copy := load(file))
        except InputError:
            if file == person.defaced:
                raise
            continue  # It is never enrolled, and so is counted as untried.
        unplaced += copy.is_unplaced
        for views, head in zip(rounds, heads, strict=True):
            renders[views.defaced][file] = keep_renders(head, views.enrolled)
    return _Drawn(probes, renders, repaired, unplaced)


def _read_photo(file: Path) -> Pixels:
    """A photograph in grey, as the renders are."""
    try:
        return _as_rgb(np.asarray(Image.fromarray(read_image(file)).convert("L")))
    except UnreadableImage as error:
        raise refuse("This photograph cannot be read.", "Replace or remove it.", file) from error


def _as_rgb(grey: Pixels) -> Pixels:
    return np.repeat(grey[..., None], 3, axis=2)


# Matching with a system that gives embeddings.


class Embedded(NamedTuple):
    """A scan's renders. In ``by_geometry`` of them, the detector found no face."""

    vectors: Vectors
    by_geometry: int


def enrol(system: System, head: Head, views: Sequence[View]) -> Embedded:
    """Embed these views. Where the detector finds no face, the head's placement locates it.

    Without that, a detector's failure would read as safety.
    """
    pictures = head.pictures(views)
    vectors = embed_checked(system, pictures, [head.scan.file.path] * len(views))
    missed = np.flatnonzero(np.isnan(vectors[:, 0])).tolist()
    if not missed or not isinstance(system, Pipeline):
        return Embedded(vectors, 0)
    faces = [head.face(views[at]) for at in missed]
    vectors[missed] = system.embed_faces([pictures[at] for at in missed], faces)
    return Embedded(vectors, len(missed))


def _search_embeddings(
    metric: EmbeddingMetric, probes: list[Vectors], renders: list[dict[ScanFile, Embedded]]
) -> Gallery:
    scans = [np.concatenate([one.vectors for one in own.values()]) for own in renders]
    return Gallery(
        score_scans(probes, scans, metric),
        [{file: ~np.isnan(one.vectors[:, 0]) for file, one in own.items()} for own in renders],
        sum(one.by_geometry for own in renders for one in own.values()),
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


# Matching with a system that gives only candidate lists, as Azure Face did for the study.


def _compressed(head: Head, views: Sequence[View]) -> list[bytes]:
    """A head's renders in little room, since everyone's are held until the search."""
    return [zlib.compress(picture[..., 0].tobytes()) for picture in head.pictures(views)]


def _unpacked(render: bytes) -> Pixels:
    return _as_rgb(np.frombuffer(zlib.decompress(render), np.uint8).reshape(SIDE, SIDE))


def _search_lists(
    system: ListSystem,
    notes: list[Note],
    progress: Progress,
    probes: list[list[Pixels]],
    renders: list[dict[ScanFile, list[bytes]]],
) -> Gallery:
    """Enrol everyone in a new gallery, and search it. A scan that is not on a list scores 0."""
    names = [f"person-{at}" for at in range(len(renders))]
    enrolled, lists = [], []
    with open_gallery(system, notes) as gallery:
        for name, own in zip(names, renders, strict=True):
            enrolled.append(
                {
                    file: np.array([gallery.enrol(name, _unpacked(one)) for one in pictures])
                    for file, pictures in own.items()
                }
            )
            progress("Enrolling", len(enrolled), len(names))
        for pictures in probes:
            lists.append(gallery.search(pictures))
            progress("Searching", len(lists), len(names))
    unlisted = {name: 0.0 if name in gallery.names else -np.inf for name in names}

    def row(found: Candidates | None) -> list[float]:
        if any(score < 0 for _, score in found or []):
            raise _no_confidences(system)
        return [np.nan] * len(names) if found is None else [*(unlisted | dict(found)).values()]

    return Gallery(Scores([np.array([row(found) for found in own]) for own in lists]), enrolled)


def _no_confidences(system: ListSystem) -> InputError:
    return refuse(
        f"The scores of {system.name} cannot be summed over lists that leave people out.",
        "Use a system whose scores are confidences: 0 or more, and higher when closer.",
    )
