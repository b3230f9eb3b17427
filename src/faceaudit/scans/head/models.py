"""What the reference head should look like in a scan, as values at sample points."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from faceaudit.scans.head.anatomy import STEP, TO_GRID, Anatomy, X, Y, Z, face_and_ears, points_of
from faceaudit.scans.head.sampling import Field, Points, sample
from faceaudit.scans.volume import Mask

LEVELS = ((7.0, 9.0, 1200), (3.5, 0.0, 5000), (1.5, 0.0, 12000))
"""From coarse to fine: the blur in mm, how much further into the air to look, and the points."""


@dataclass(frozen=True, eq=False)
class Level:
    blur: float
    points: Points
    expected: Points


Model = tuple[Level, ...]


def model_of(picture: Field, among: Mask, outside: Field) -> Model:
    """Sample ``picture`` at each level, within ``among`` and not far ``outside`` its surface."""
    rng = np.random.default_rng(0)
    levels = []
    for blur, further, count in LEVELS:
        points = rng.choice(points_of(among & (outside < 14 + further)), count, replace=False)
        points += rng.uniform(-STEP / 2, STEP / 2, points.shape)
        blurred = ndimage.gaussian_filter(picture, blur / STEP, truncate=2.5)
        levels.append(Level(blur, points, sample(blurred, TO_GRID, points)[0]))
    return tuple(levels)


def without_face(anatomy: Anatomy) -> Mask:
    """The face plays no part in a fit, so that a head is placed alike before and after defacing."""
    return ~(face_and_ears() & (anatomy.skull > 5)) & (Z > -95)


def solid_head(anatomy: Anatomy) -> Field:
    return _inside(anatomy.scalp + 1)


def brain(anatomy: Anatomy) -> Field:
    return _inside(anatomy.skull + 2)


def scanned_head(anatomy: Anatomy) -> Field:
    """Bright brain and scalp, with dark bone between them and round the ears' air cells."""
    bone = _inside(anatomy.skull - 5) * _inside(anatomy.scalp + 7)
    for (x, y, z), radii in (((48, -30, -44), (26, 13, 14)), ((0, 12, -38), (14, 18, 12))):
        offsets = (np.abs(X) - x, Y - y, Z - z)
        reach = np.sqrt(sum((d / radius) ** 2 for d, radius in zip(offsets, radii, strict=True)))
        bone = np.maximum(bone, _inside(12 * (reach - 1)))
    hollow = _inside(anatomy.skull + 2)
    cells = bone * (1 - hollow * (1 - (Z < -30) * bone * _inside(-anatomy.skull - 8)))
    return (solid_head(anatomy) * (0.85 + 0.15 * hollow) * (1 - 0.8 * cells)).astype(np.float32)


def _inside(distance: Field) -> Field:
    return (0.5 - distance / STEP).clip(0, 1).astype(np.float32)
