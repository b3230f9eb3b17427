"""A made-up head, as a T1-weighted scan would show it. It is no one's, and comes from no data.

Shapes are approximate signed distances in millimetres, negative inside, placed as an adult's head
lies in MNI space. Tissues are painted over one another, from the skin inward.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceaudit.studies.mri.scans.volume import Mask, Volume

_LOW, _HIGH = (-104, -128, -160), (104, 124, 108)
_MUSCLE, _FAT, _BONE, _FLUID, _GREY, _WHITE, _EYE = 430, 800, 70, 130, 470, 720, 160
_NOISE = 8


Distance = NDArray[Any]
Triple = tuple[float, float, float]


def simulate_head(rng: np.random.Generator, voxel: float = 2.0) -> tuple[Volume, Mask]:
    """A head whose face is drawn from ``rng``, and its brain. ``voxel`` is in millimetres."""
    lines = (np.arange(*ends, voxel, dtype=np.float32) for ends in zip(_LOW, _HIGH, strict=True))
    x, y, z = np.meshgrid(*lines, indexing="ij", sparse=True)
    grid = Coordinates(np.abs(x), y, z)
    face = FaceShape(rng)
    brain = _brain(grid)
    skin = face.skin(grid, blend(brain - 13, grid.ellipsoid((0, -19, 2), (83, 101, 92)), 6))

    folds = np.sin(x / 4 + np.sin(y / 7)) * np.sin(y / 4 + np.sin(z / 7)) * np.sin(z / 4)
    layers = [
        (skin, _FAT),
        (skin + 6, _MUSCLE),
        (np.maximum(grid.ellipsoid((22, 44, -62), (14, 17, 15)), skin + 8), _BONE),
        (np.maximum(brain - 9, skin + 5), _BONE),
        (brain - 2.5, _FLUID),
        (brain, _GREY),
        (brain + 7 + 6 * folds, _WHITE),
        (grid.ellipsoid((11, -14, 16), (7, 30, 8)), _FLUID),
        (np.maximum(grid.ellipsoid((face.eye_x, 58, face.eye_z), (12, 12, 12)), skin + 3), _EYE),
    ]
    values = np.zeros(skin.shape, np.float32)
    for distance, brightness in layers:
        values += np.clip(0.5 - distance / voxel, 0, 1) * (brightness - values)
    values = np.abs(values + _NOISE * rng.standard_normal(values.shape, np.float32))

    affine = np.diag([voxel, voxel, voxel, 1.0])
    affine[:3, 3] = _LOW
    return Volume(values, affine), brain < 0


class Coordinates(NamedTuple):
    """Coordinates that broadcast together. ``x`` is unsigned, so every shape has its mirror."""

    x: Distance
    y: Distance
    z: Distance

    def ellipsoid(self, centre: Triple, radii: Triple) -> Distance:
        """The approximate signed distance from an ellipsoid's surface."""
        x, y, z = (((a - c) / r) ** 2 for a, c, r in zip(self, centre, radii, strict=True))
        size = np.sqrt(x + y + z + 1e-6)
        slope = np.sqrt(x / radii[0] ** 2 + y / radii[1] ** 2 + (z + 1e-6) / radii[2] ** 2)
        return np.asarray(size * (size - 1) / slope, np.float32)

    def bump(self, x: float, z: float | Distance, width: float, height: float) -> Distance:
        """A bell over the face's plane, 1 at its top."""
        return np.asarray(np.exp(-(((self.x - x) / width) ** 2) - ((self.z - z) / height) ** 2))


def blend(a: Distance, b: Distance, fillet: float) -> Distance:
    """The union of two shapes, with the crease between them rounded."""
    overlap = np.maximum(fillet - np.abs(a - b), 0)
    return np.asarray(np.minimum(a, b) - overlap**2 / (4 * fillet), np.float32)


class FaceShape:
    """A random face: the positions and sizes of its features, each within an adult's range."""

    def __init__(self, rng: np.random.Generator) -> None:
        def within(low: float, high: float) -> float:
            """Favour the ends of the range, so that few faces are alike."""
            return low + (high - low) * rng.beta(0.5, 0.5)

        self.nose_z = within(-79, -68)
        self.mouth_z = self.nose_z - within(23, 30)
        self.eye_x = within(29, 36)
        self.eye_z = within(-37, -32)
        self.eye_depth = within(8, 14)
        self.eye_slant = within(-0.15, 0.15)
        self.brow = within(1, 6)
        self.brow_z = within(14, 22)
        self.cheek = within(0, 8)
        self.fold = within(0, 3)
        self.nose_width = within(10, 17)
        self.nose_height = within(16, 25)
        self.bridge = within(6, 10)
        self.mouth_width = within(19, 29)
        self.smile = within(-4, 4)
        self.lips = within(3, 6.5)
        self.jaw = within(52, 68)
        self.chin_z = self.mouth_z - within(32, 43)
        self.chin = within(2, 8)

    def skin(self, grid: Coordinates, scalp: Distance) -> Distance:
        """The whole head: this face, ears and a neck, joined to ``scalp``."""
        forward = np.clip((grid.y - 20) / 40, 0, 1)
        carved = grid._replace(y=grid.y - forward * self._relief(grid))
        middle = carved.ellipsoid((0, 14, -34), (76, 70, 80))
        jaw = carved.ellipsoid((0, 22, self.chin_z + 52), (self.jaw - 2, 52, 52))
        chin = carved.ellipsoid((0, 49, self.chin_z + 20), (self.jaw - 32, 20, 19))
        head = blend(blend(blend(middle, jaw, 10), chin, 10), scalp, 6)
        head = blend(head, grid.ellipsoid((0, -37, -90), (67, 70, 130)), 14)
        ear = grid._replace(x=grid.x + 0.4 * (grid.y + 22)).ellipsoid((82, -22, -44), (6, 16, 29))
        return blend(head, ear, 5)

    def _relief(self, grid: Coordinates) -> Distance:
        """How far the features stand forward of a blank face."""
        x, z, bump = grid.x, grid.z, grid.bump
        eye = self.eye_z + self.eye_slant * (x - self.eye_x)
        lid = eye + 4 - 5 * ((x - self.eye_x) / 15) ** 2
        brow = eye + self.brow_z - 4 * ((x - self.eye_x) / 22) ** 2
        eyes = (
            self.brow * bump(self.eye_x - 3, brow, 25, 7)
            - self.eye_depth * bump(self.eye_x - 4, eye + 2, 19, 12)
            + 6 * bump(self.eye_x, eye - 1, 12, 7)
            - 4 * bump(self.eye_x, lid - 3, 14, 3)
        )

        down = np.clip((self.eye_z + 8 - z) / (self.eye_z + 8 - self.nose_z), 0, 1)
        ridge = np.exp(-((x / (self.bridge + 3 * down)) ** 2))
        under = np.exp(-((np.minimum(z - self.nose_z, 0) / 7) ** 2))
        wings = 10 * bump(self.nose_width, self.nose_z - 1, 6, 6)
        nose = np.maximum(self.nose_height * down * ridge * under, wings)

        line = self.mouth_z + self.smile * np.minimum(x / self.mouth_width, 1.3) ** 2
        mouth = (
            self.lips * bump(0, line + 5, self.mouth_width * 0.9, 5)
            + self.lips * bump(0, line - 6, self.mouth_width * 0.8, 5)
            - 5 * np.exp(-((x / self.mouth_width) ** 6) - ((z - line) / 2.5) ** 2)
        )
        crease = self.nose_z + 4 - 1.5 * (x - self.nose_width - 6)
        cheeks = self.cheek * bump(44, self.eye_z - 27, 18, 16)
        cheeks -= self.fold * bump(self.nose_width + 16, crease, 12, 6)
        chin = self.chin * bump(0, self.chin_z + 15, 18, 10)
        return np.asarray(eyes + nose + mouth + cheeks + chin, np.float32)


def _brain(grid: Coordinates) -> NDArray[np.float32]:
    """The signed distance from the brain: its lobes, less the bones of the skull's base."""
    above = -blend(-grid.ellipsoid((0, -18, 8), (69, 87, 71)), grid.z + 28, 12)
    lobes = [
        above,
        grid.ellipsoid((12, 33, 6), (36, 33, 33)),
        grid.ellipsoid((38, -14, -22), (26, 36, 25)),
        grid.ellipsoid((0, -58, -34), (54, 33, 29)),
        grid.ellipsoid((0, -28, -36), (18, 20, 34)),
    ]
    orbit = grid.ellipsoid((28, 50, -38), (28, 34, 25))
    petrous = grid.ellipsoid((48, -31, -44), (26, 9, 11))
    sphenoid = grid.ellipsoid((0, 12, -42), (13, 22, 14))
    bones = reduce(np.minimum, (orbit, petrous, sphenoid))
    return -blend(-reduce(lambda a, b: blend(a, b, 6), lobes), bones, 6)
