"""A made-up head, as a T1-weighted scan would show it. It is no one's, and comes from no data.

Shapes are approximate signed distances in millimetres, negative inside, placed as an adult's head
lies in MNI space.
"""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from faceaudit.simulate.face import Coordinates, FaceShape, blend
from faceaudit.studies.mri.scans.volume import Mask, Volume

_LOW, _HIGH = (-104, -128, -160), (104, 124, 108)
_MUSCLE, _FAT, _BONE, _FLUID, _GREY, _WHITE, _EYE = 430, 800, 70, 130, 470, 720, 160
_NOISE = 8


def simulate_head(rng: np.random.Generator, voxel: float = 2.0) -> tuple[Volume, Mask]:
    """A head whose face is drawn from ``rng``, and its brain. ``voxel`` is in millimetres."""
    lines = (np.arange(*ends, voxel, dtype=np.float32) for ends in zip(_LOW, _HIGH, strict=True))
    x, y, z = np.meshgrid(*lines, indexing="ij", sparse=True)
    grid = Coordinates(np.abs(x), y, z)
    face = FaceShape.draw(rng)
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


def _brain(grid: Coordinates) -> NDArray[np.float32]:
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
