"""What the reference head should look like in a scan, as values at sample points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import ndimage

from faceaudit.studies.mri.scans.head.anatomy import (
    BRAIN_CENTRE,
    STEP,
    TO_GRID,
    Anatomy,
    Y,
    Z,
    ellipsoids,
    face_and_ears,
    points_of,
)
from faceaudit.studies.mri.scans.head.sampling import Field, Points, moved, sample
from faceaudit.studies.mri.scans.volume import Mask

BLURS_MM = (7.0, 3.0, 1.5)
ARM_MM = 100.0
TO_ARMS = np.block([[np.eye(3) / ARM_MM, -BRAIN_CENTRE[:, None] / ARM_MM], [0, 0, 0, 1]])
"""About the brain's centre and in this unit, each of an affine's 12 numbers moves a head alike."""
_COUNTS = (1200, 3000, 9000)
_AIR_CELLS = (
    ((46, -31, -43), (28, 11, 12)),  # The petrous bones.
    ((58, -42, -49), (13, 17, 17)),  # The mastoids.
    ((0, 12, -40), (15, 24, 15)),  # The sphenoid sinus.
    ((0, 45, -42), (13, 28, 14)),  # The ethmoid cells.
)


@dataclass(frozen=True, eq=False)
class Level:
    blur: float
    points: Points
    expected: Points

    @cached_property
    def arms(self) -> Points:
        return np.column_stack([moved(TO_ARMS, self.points), np.ones(len(self.points))])


Model = tuple[Level, ...]


def model_of(picture: Field, regions: Sequence[Mask]) -> Model:
    """Sample ``picture`` from coarse to fine, in each level's region."""
    rng = np.random.default_rng(0)
    levels = []
    for blur, count, region in zip(BLURS_MM, _COUNTS, regions, strict=True):
        points = rng.permutation(points_of(region))[:count]
        points += rng.uniform(-STEP / 2, STEP / 2, points.shape)
        points = points[np.lexsort(np.rint(points.T / 16))]  # Neighbours share the cache.
        blurred = ndimage.gaussian_filter(picture, blur / STEP, truncate=2.5)
        levels.append(Level(blur, points, sample(blurred, TO_GRID, points)[0]))
    return tuple(levels)


def without_face(anatomy: Anatomy, *, neck: bool = True) -> Mask:
    """The face plays no part in a fit, so that a head is placed alike before and after defacing."""
    known: Mask = ~(face_and_ears(neck=neck) & (anatomy.skull > 7)) & (Z > -95)
    return known


def solid_head(anatomy: Anatomy) -> Field:
    return _inside(anatomy.scalp + 1)


def brain(anatomy: Anatomy) -> Field:
    return _inside(anatomy.skull + 2) * (1 - _air_cells())


def scanned_head(anatomy: Anatomy) -> Field:
    """Bright brain and scalp, with dark bone between them."""
    soft = 1 - _inside(anatomy.skull + 2)
    # The floor under the temporal lobes and the backs of the orbits are thin bone.
    thick = 1 - 0.6 * _inside(np.maximum(Z + 20, np.maximum(-20 - Y, Y - 45)))
    bone = soft * thick * _inside(anatomy.skull - 5) * _inside(anatomy.scalp + 7)
    dark = np.maximum(0.75 * bone, 0.9 * _air_cells())
    return np.asarray(solid_head(anatomy) * (1 - 0.2 * soft) * (1 - dark), np.float32)


def thin_skulled_head(anatomy: Anatomy) -> Field:
    """A child's skull, or one full of bright marrow, is a thin dark line but for its floor."""
    thickness = np.interp(Z, (-16.5, -13.5), (5, 2)).astype(np.float32)
    bone = (1 - _inside(anatomy.skull + 2)) * _inside(anatomy.skull - thickness)
    dark = np.maximum(0.6 * bone * _inside(anatomy.scalp + 7), 0.9 * _air_cells())
    return np.asarray(solid_head(anatomy) * (1 - dark), np.float32)


@cache
def _air_cells() -> Field:
    return _inside(np.min([ellipsoids(*cell) for cell in _AIR_CELLS], axis=0) / 2)


def _inside(distance: Field) -> Field:
    return (0.5 - distance / STEP).clip(0, 1).astype(np.float32)
