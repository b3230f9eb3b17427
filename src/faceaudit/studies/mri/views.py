"""Which views of each person are drawn as probes or enrolled, and their embeddings.

After Schwarz and others (2019, appendix 1.3 and 1.4).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.linalg import polar
from scipy.spatial.transform import Rotation

from faceaudit.core.record import MAIN
from faceaudit.errors import InputError, refuse
from faceaudit.inputs.images import Pixels, UnreadableImage, read_image
from faceaudit.studies.mri.head.examination import examine
from faceaudit.studies.mri.head.face import Placement
from faceaudit.studies.mri.head.template import load_template
from faceaudit.studies.mri.people import Person
from faceaudit.studies.mri.render import LIGHTS, POSES, cast
from faceaudit.studies.mri.scans.scan import ScanFile, open_scan
from faceaudit.studies.mri.scans.volume import Affine, Volume
from faceaudit.studies.mri.surface import prepare
from faceaudit.studies.mri.verdict import DEFACED, DEFACED_EVERY_VIEW, EVERY_VIEW
from faceaudit.systems import System
from faceaudit.systems.batches import embed_checked
from faceaudit.systems.pipeline import Box, Face, Pipeline

ENROLLED, PROBES, POSES_KEPT_OUT = 10, 5, 3

Vectors = NDArray[np.float32]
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
    """The views to enrol and to probe with. Every scan gets the same, so none gains by luck."""

    enrolled: list[View]
    probes: list[View]


def draw_views(seed: int) -> Views:
    """Choose the views at random. No pose is used both for a probe and for enrolment."""
    rng = np.random.default_rng(seed)
    poses = rng.permutation(len(POSES)).tolist()

    def draw(among: list[int], size: int) -> list[View]:
        views = list(product(among, range(len(LIGHTS))))
        return sorted(views[at] for at in rng.choice(len(views), size, replace=False))

    return Views(draw(poses[POSES_KEPT_OUT:], ENROLLED), draw(poses[:POSES_KEPT_OUT], PROBES))


class Enrolled(NamedTuple):
    """A scan's embedded renders. In ``by_geometry`` of them, the detector found no face."""

    vectors: Vectors
    by_geometry: int


@dataclass(frozen=True)
class Embedded:
    """One person's embeddings, by condition. NaN marks a picture with no face.

    ``repaired`` says that a wrapped nose was put back. ``unplaced`` counts their scans on which the
    reference head could not be placed.
    """

    probes: dict[str, Vectors]
    enrolled: dict[str, Enrolled]
    repaired: bool
    unplaced: int
    undrawn: set[ScanFile]
    """Those of their further scans that the recogniser could not be tried on."""


class Round(NamedTuple):
    """Probes, each with its file, and the ``heads`` whose ``views`` are enrolled to match them.

    A gallery may have several heads of one person. Each is made when needed, to save memory.
    """

    probes: list[tuple[Path, Pixels]]
    heads: dict[str, Iterator["Head"]]
    views: list[View]


class PersonViews:
    """All that is drawn of one person: the paper's draw, then every view if it is wanted.

    A scan and its probes share a pose in the scanner, which alone can match them. For every view,
    each head is therefore turned upright first, which leaves only anatomy to match by.
    """

    def __init__(
        self, person: Person, views: Views, template: Path | None, *, every_view: bool
    ) -> None:
        def load(file: ScanFile) -> LoadedScan:
            return LoadedScan(file, template, person.placed.get(file))

        def further(*, upright: bool) -> Iterator[Head]:
            for file in person.further:
                try:
                    scan = load(file)
                    head = Head(scan, scan.upright if upright else None)
                except InputError:
                    continue  # It is never enrolled, and so is counted as untried.
                self.unplaced += upright and scan.placement is None
                yield head

        def galleries(first: dict[str, Head], *, upright: bool) -> dict[str, Iterator[Head]]:
            more = dict.fromkeys((DEFACED, DEFACED_EVERY_VIEW), further(upright=upright))
            return {name: chain([head], more.get(name, ())) for name, head in first.items()}

        heads = {MAIN: load(person.scan)}
        if person.defaced:
            heads[DEFACED] = load(person.defaced)
        photos = [(file, _read_photo(file)) for file in person.photos]
        source = load(person.rescan) if person.rescan and not photos else heads[MAIN]

        as_lay = {name: Head(scan) for name, scan in heads.items()}
        own = as_lay[MAIN] if source is heads[MAIN] else Head(source)
        probes = photos or own.probes(views.probes)
        self.rounds = [Round(probes, galleries(as_lay, upright=False), views.enrolled)]
        self.repaired, self.unplaced = as_lay[MAIN].surface.repaired, 0
        if every_view:
            probes = photos or Head(source, HALF_STEP * source.upright).probes(NINE_VIEWS)
            names = {MAIN: EVERY_VIEW, DEFACED: DEFACED_EVERY_VIEW}
            upright = {names[name]: Head(scan, scan.upright) for name, scan in heads.items()}
            self.rounds.append(Round(probes, galleries(upright, upright=True), ALL_VIEWS))
            self.unplaced = sum(scan.placement is None for scan in {source, *heads.values()})


def embed_person(
    system: System, views_of: Callable[[Person], PersonViews], person: Person
) -> Embedded:
    """Draw and embed one person's probes and renders."""
    drawn = views_of(person)
    probes: dict[str, Vectors] = {}
    enrolled: dict[str, Enrolled] = {}
    undrawn = set(person.further)
    for pictures, heads, views in drawn.rounds:
        files, images = zip(*pictures, strict=True)
        probes |= dict.fromkeys(heads, embed_checked(system, list(images), files))
        for name, own in heads.items():
            each = {head.file: head.enrol(system, views) for head in own}
            undrawn -= {file for file, one in each.items() if not np.isnan(one.vectors).all()}
            vectors, by_geometry = zip(*each.values(), strict=True)
            enrolled[name] = Enrolled(np.concatenate(vectors), sum(by_geometry))
    return Embedded(probes, enrolled, drawn.repaired, drawn.unplaced, undrawn)


def _read_photo(file: Path) -> Pixels:
    try:
        grey = np.asarray(Image.fromarray(read_image(file)).convert("L"))
    except UnreadableImage as error:
        raise refuse("This photograph cannot be read.", "Replace or remove it.", file) from error
    return as_rgb(grey)


def as_rgb(grey: Pixels) -> Pixels:
    return np.repeat(grey[..., None], 3, axis=2)


class LoadedScan:
    """A scan's volume, on which the reference head is placed only if that is needed.

    ``to_template`` is its placement, if that is known already.
    """

    def __init__(
        self, file: ScanFile, template: Path | None, to_template: Affine | None = None
    ) -> None:
        self.file, self._template, self._to_template = file, template, to_template
        self.volume = open_scan(file).volume()

    @cached_property
    def placement(self) -> Placement | None:
        template = load_template(self._template)
        if self._to_template is not None:
            return Placement(self._to_template, template.anatomy)
        return examine(self.volume, template).placement

    @property
    def upright(self) -> Rotation:
        """The turn that makes the head face the camera; none if it cannot be placed."""
        if self.placement is None:
            return Rotation.identity()
        return CHIN_UP * Rotation.from_matrix(polar(self.placement.to_template[:3, :3])[0])


class Head:
    """A scan that is ready to draw, as it lay or after a ``turn``. Each pose is cast once."""

    def __init__(self, scan: LoadedScan, turn: Rotation | None = None) -> None:
        self.file, self.path, self._scan = scan.file, scan.file.path, scan
        self._turn = np.eye(3) if turn is None else turn.as_matrix()
        affine = np.vstack([self._turn @ scan.volume.affine[:3], scan.volume.affine[3]])
        self.surface = prepare(Volume(scan.volume.values, affine), self.path)
        self._cast = cache(partial(cast, self.surface))

    def probes(self, views: Sequence[View]) -> list[tuple[Path, Pixels]]:
        return [(self.path, picture) for picture in self.pictures(views)]

    def enrol(self, system: System, views: Sequence[View]) -> Enrolled:
        """Embed these views. Where the detector finds no face, the head's placement locates it.

        Without that, a detector's failure would read as safety.
        """
        pictures = self.pictures(views)
        vectors = embed_checked(system, pictures, [self.path] * len(views))
        missed = np.flatnonzero(np.isnan(vectors[:, 0]))
        if not missed.size or not isinstance(system, Pipeline):
            return Enrolled(vectors, 0)
        again = [views[at] for at in missed.tolist()]
        pictures = [pictures[at] for at in missed.tolist()]
        if placement := self._scan.placement:
            points = placement.landmarks() @ self._turn.T
            faces = [Face.around(self._cast(POSES[pose]).project(points)) for pose, _ in again]
        else:
            side = len(pictures[0])
            faces = [Face(Box(side // 4, side // 3, 3 * side // 4, 5 * side // 6))] * len(again)
        vectors[missed] = system.embed_faces(pictures, faces)
        return Enrolled(vectors, len(again))

    def pictures(self, views: Sequence[View]) -> list[Pixels]:
        return [as_rgb(self._cast(POSES[pose]).picture(LIGHTS[light])) for pose, light in views]
