"""Where the reference head lies on a scan, and the cut that follows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from faceaudit.studies.mri.scans.head.anatomy import (
    LANDMARKS,
    SHAPE,
    TO_GRID,
    Anatomy,
    face_and_ears,
)
from faceaudit.studies.mri.scans.head.sampling import Points, exceeds, moved
from faceaudit.studies.mri.scans.volume import Affine, Mask

MARGIN_MM = 13.0
"""Kept round the reference's inner skull, which a real brain can pass by a few millimetres."""
SMALL_HEAD = 0.8
"""Below this size, against the reference's, the margin shrinks with the head."""
SAME_PLACE_MM = 4.0

_EYES = np.array([[33.0, 60, -36], [-33, 60, -36]])
_EARS = np.array([[84.0, -26, -42], [-84, -26, -42]])
_LANDMARKS_AND_POLES = np.vstack([LANDMARKS[:2], [[0, -105, 0], [0, -20, 80], [0, -35, -65]]])


def margin_on_reference(size: float) -> float:
    """The margin in the reference's millimetres, for a head of this size against the reference."""
    return MARGIN_MM / max(size, SMALL_HEAD)


@dataclass(frozen=True, eq=False)
class Placement:
    """``to_template`` takes world to MNI millimetres. ``wrapped`` is a nose behind the head."""

    to_template: Affine
    anatomy: Anatomy
    wrapped: Mask | None = None

    def removed(self, shape: Sequence[int], affine: Affine, strays: Mask | None = None) -> Mask:
        """The voxels to clear, on any grid in the same world, with any ``strays`` on that grid."""
        region = face_and_ears() if self.wrapped is None else face_and_ears() | self.wrapped
        cut = self._clear_of_brain(region, shape, affine)
        if strays is not None and strays.any():
            cut |= strays & self._clear_of_brain(np.ones(SHAPE, bool), shape, affine)
        return cut

    def _clear_of_brain(self, region: Mask, shape: Sequence[int], affine: Affine) -> Mask:
        clearance = np.where(region, self.anatomy.kept, np.float32(0))
        margin = margin_on_reference(float(1 / np.cbrt(np.linalg.det(self.to_template))))
        x, y, z = map(int, shape)
        onto = TO_GRID @ self.to_template @ affine
        cut = exceeds(clearance, onto, (x, y, z), margin)
        # A thick slice reaches further than its centre, but only across its own plane.
        for axis, size in enumerate(np.linalg.norm(affine[:3, :3], axis=0)):
            for side in (-1, 1) if size > 2.1 else ():
                end = onto.copy()
                end[:, 3] += side * (0.5 - 1 / size) * onto[:, axis]
                cut &= exceeds(self.anatomy.kept, end, (x, y, z), margin)
        return cut

    def landmarks(self) -> Points:
        """The subject's right eye, left eye, nose tip, and right and left mouth corners."""
        return self._in_world(LANDMARKS)

    def eyes(self) -> Points:
        """The centres of the subject's right and left eyes, in world millimetres."""
        return self._in_world(_EYES)

    def ears(self) -> Points:
        """The centres of the subject's right and left outer ears, in world millimetres."""
        return self._in_world(_EARS)

    def brain(self, shape: Sequence[int], affine: Affine) -> Mask:
        """The inside of the reference's skull on any grid, which may be one slice thick."""
        x, y, z = map(int, shape)
        return ~exceeds(self.anatomy.skull, TO_GRID @ self.to_template @ affine, (x, y, z), 0.0)

    def agrees_with(self, other: "Placement") -> bool:
        """Whether one cut serves both. A wrapped nose belongs to its own scan."""
        apart = self._in_world(_LANDMARKS_AND_POLES) - other._in_world(_LANDMARKS_AND_POLES)
        alike = (self.wrapped is None) == (other.wrapped is None)
        return alike and bool(np.linalg.norm(apart, axis=1).max() <= SAME_PLACE_MM)

    def _in_world(self, points: Points) -> Points:
        return moved(np.linalg.inv(self.to_template).astype(np.float64), points)
