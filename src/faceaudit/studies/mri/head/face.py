"""Where the face lies once the head is placed: the region to cut, and what tissue is left in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from faceaudit.studies.mri.head.template import (
    GRID,
    LANDMARKS,
    SHAPE,
    STEP,
    TO_GRID,
    Anatomy,
    X,
    Y,
    Z,
    ellipsoids,
    face_and_ears,
    points_of,
    rims_of_ears,
)
from faceaudit.studies.mri.head.tissue import (
    FINEST_MM,
    Tissue,
    exceeds,
    sample,
    shrunk,
    transformed,
)
from faceaudit.studies.mri.scans.volume import Affine, Mask, Points, Volume

MARGIN_MM = 13.0
"""Kept round the reference's inner skull, which a real brain can pass by a few millimetres."""
SMALL_HEAD = 0.8
"""Below this size, against the reference's, the margin shrinks with the head."""
SAME_PLACE_MM = 4.0

_LANDMARKS_AND_POLES = np.vstack([LANDMARKS[:2], [[0, -105, 0], [0, -20, 80], [0, -35, -65]]])


def margin_on_reference(size: float) -> float:
    """The margin in the reference's millimetres, for a head of this size against the reference."""
    return MARGIN_MM / max(size, SMALL_HEAD)


@dataclass(frozen=True, eq=False)
class Placement:
    """Where the reference head lies on a scan.

    ``to_template`` takes world to MNI millimetres. ``wrapped`` is the region behind the head, on
    the reference's grid, that is also cut because the nose has wrapped round to it.
    """

    to_template: Affine
    anatomy: Anatomy
    wrapped: Mask | None = None

    def removed(
        self,
        shape: Sequence[int],
        affine: Affine,
        aliased: Mask | None = None,
        *,
        rims: bool = True,
    ) -> Mask:
        """The voxels to clear, on any grid in the same world.

        ``aliased`` marks further voxels of that grid, which go too unless they are near the brain.
        Without ``rims``, the backs of the ears are left out, which no check asks for.
        """
        region = face_and_ears() | (rims and rims_of_ears())
        region = region if self.wrapped is None else region | self.wrapped
        cut = self._clear_of_brain(region, shape, affine)
        if aliased is not None and aliased.any():
            cut |= aliased & self._clear_of_brain(np.ones(SHAPE, bool), shape, affine)
        return cut

    def _clear_of_brain(self, region: Mask, shape: Sequence[int], affine: Affine) -> Mask:
        """A region of the reference on another grid, less the brain and its margin."""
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

    def brain(self, shape: Sequence[int], affine: Affine, within_mm: float = 0.0) -> Mask:
        """The inside of the reference's skull on any grid, which may be one slice thick.

        ``within_mm`` widens it by so much, or narrows it if negative.
        """
        x, y, z = map(int, shape)
        onto = TO_GRID @ self.to_template @ affine
        return ~exceeds(self.anatomy.skull, onto, (x, y, z), within_mm)

    def agrees_with(self, other: "Placement", within_mm: float = SAME_PLACE_MM) -> bool:
        """Whether one cut serves both placements. Both or neither must have a wrapped nose."""
        apart = self._in_world(_LANDMARKS_AND_POLES) - other._in_world(_LANDMARKS_AND_POLES)
        alike = (self.wrapped is None) == (other.wrapped is None)
        return alike and bool(np.linalg.norm(apart, axis=1).max() <= within_mm)

    def _in_world(self, points: Points) -> Points:
        return transformed(np.linalg.inv(self.to_template).astype(np.float64), points)


# The tissue that lies where a face would be.

PRESENT = 0.2
"""The least value that counts as tissue. Eyes are dark in most contrasts."""
LEAST_SHARE = 0.1
LEAST_FAINT_SHARE = 0.35
LIKENESS = (0.25, 0.97)
"""How anatomy correlates with itself 4 mm away: more than noise, and less than a smooth field."""
LEAST_SKIN, SKIN_OVER_AIR = 0.01, 3.0
"""Dim skin has an outline if it has this share of the brightest tissue, and so many times air."""
LEAST_WRAPPED_CELLS = 12

_PARTS = {
    "eyes": ((33, 65, -42), (15, 12, 11)),
    "nose": ((0, 80, -66), (14, 14, 14)),
    "mouth": ((0, 60, -104), (28, 14, 14)),
}
_EARS = ((90, -28, -42), (14, 24, 34))
_SLACK_MM = 2.5
_RIPPLE = 1e-3  # Of the mean: what interpolation leaves in a blanked region.


def parts_left(tissue: Tissue, to_world: Affine, anatomy: Anatomy) -> dict[str, float]:
    """For the eyes, nose and mouth, if tissue is left on either side: the share that is left.

    What is out of view counts as empty.
    """
    beyond = _beyond_margin(tissue, to_world, anatomy)
    left = {}
    for name, part in _PARTS.items():
        zone = (ellipsoids(*part) < 0) & beyond
        halves = [_holds(tissue, to_world, zone & side) for side in (X <= 0, X >= 0)]
        if any(half.sum() > LEAST_SHARE * half.size for half in halves):
            left[name] = float(np.concatenate(halves).mean())
    return left


def faint_parts(volume: Volume, to_world: Affine, anatomy: Anatomy) -> dict[str, float]:
    """As ``parts_left``, for parts too dim to count as tissue that show structure or outline."""
    small = shrunk(volume, FINEST_MM)
    beyond = _beyond_margin(small, to_world, anatomy)
    to_index = np.linalg.inv(small.affine) @ to_world
    finest = np.argsort(small.voxel_size)[:2]
    steps = np.eye(3)[finest] * np.maximum(np.rint(4 / small.voxel_size), 2)
    in_front = points_of((anatomy.scalp > 12) & (anatomy.scalp < 40) & (Y > 15) & (Z < 10))
    air, *_, seen = sample(small.values, to_index, in_front)
    skin = max(
        SKIN_OVER_AIR * np.median(air[seen > 0]) if seen.any() else np.inf,
        LEAST_SKIN * np.percentile(small.values[::2, ::2, ::2], 99),
    )
    left = {}
    for name, part in _PARTS.items():
        cells = transformed(to_index, points_of((ellipsoids(*part) < 0) & beyond))
        here, *near = (
            ndimage.map_coordinates(small.values, (cells + step).T, order=0)
            for step in (0, *steps, *-steps)
        )
        if not here.any():
            continue
        # Coarse voxels hide a face's structure, but not its outline against the air.
        if (share := float(np.mean(here > skin))) > 0.5:
            left[name] = share
            continue
        low, high = np.percentile(here, [5, 95])
        if high - low < _RIPPLE * small.values.mean():
            continue
        share = float(np.mean(here > low + PRESENT * (high - low)))
        pairs = np.array([np.tile(here, len(near)), np.concatenate(near)], np.float64)
        # The edge of a blanked region is no structure, nor is the bright tissue beside the part.
        pairs = pairs[:, ((pairs > 0) & (pairs <= here.max())).all(axis=0)]
        enough = share > LEAST_FAINT_SHARE and pairs.shape[1] > 200 and pairs.std(axis=1).all()
        if enough and LIKENESS[0] < np.corrcoef(pairs[0], pairs[1])[0, 1] < LIKENESS[1]:
            left[name] = share
    return left


def millilitres_of_ears(tissue: Tissue, to_world: Affine, anatomy: Anatomy) -> float:
    """The tissue of both ears that a cut could take."""
    zone = (ellipsoids(*_EARS) < 0) & _beyond_margin(tissue, to_world, anatomy)
    return float(_holds(tissue, to_world, zone).sum() * STEP**3 * np.linalg.det(to_world) / 1000)


def _beyond_margin(grid: Volume, to_world: Affine, anatomy: Anatomy) -> Mask:
    """The region that a cut would surely have cleared, being far enough from the brain."""
    size = float(np.cbrt(np.linalg.det(to_world)))
    # On thick slices the cut stays further off, and the fit before and after it differs more.
    slack = _SLACK_MM + 0.8 * max(grid.voxel_size.max() - 2, 0)
    beyond: Mask = anatomy.kept > margin_on_reference(size) + slack / size
    return beyond


def has_nose(tissue: Tissue, to_world: Affine) -> bool:
    """Whether the midline stands out from both cheeks, as it does on no ball or brain mask."""
    lines = np.meshgrid(
        [-27.0, 0, 27], np.arange(40.0, 120), np.arange(-90.0, -45, 3), indexing="ij"
    )
    points = np.stack(lines, axis=-1).reshape(-1, 3)
    held = sample(tissue.values, tissue.to_index @ to_world, points)[0] > 0.5
    left, middle, right = (lines[1] * held.reshape(lines[1].shape)).max(axis=1)
    cheeks = np.minimum(left, right) > 52
    return int(np.count_nonzero(cheeks & (middle > np.maximum(left, right) + 10))) >= 3


def share_of_scalp(tissue: Tissue, to_world: Affine, anatomy: Anatomy) -> float:
    """How much of the scalp that is in view holds tissue."""
    zone = (anatomy.skull > 5) & (anatomy.scalp < 3) & (Y < 40) & (Z > -20)
    found = sample(tissue.values, tissue.to_index @ to_world, points_of(zone))
    return float((found[0] > PRESENT) @ found[4] / max(found[4].sum(), 1))


def wrapped_nose(tissue: Tissue, to_world: Affine, anatomy: Anatomy) -> Mask | None:
    """The air behind the head, if a face that left the front of the view came back in there."""
    sides = np.linalg.inv(to_world)[:3, :3] @ tissue.affine[:3, :3] * tissue.values.shape
    side = sides[:, np.abs(sides[1] / np.linalg.norm(sides, axis=0)).argmax()]
    shift = np.eye(4)
    shift[:3, 3] = -side * np.sign(side[1])
    # A wrapped nose is one view's length behind its proper place, and starts at the view's edge.
    nose = (np.abs(X) < 25) & (Y > 30) & (Z > -100) & (Z < -20)
    found, seen = _on_grid(tissue, to_world @ shift, nose)
    solid, edge = found > 2 * PRESENT, ~np.roll(seen, 2, axis=1)
    if np.count_nonzero(solid & edge) < LEAST_WRAPPED_CELLS:
        return None

    up = shift[2, 3]
    back = (Y < -70) & (Z > -144) & (Z - up < 45) & (anatomy.skull > 9)
    values, _ = _on_grid(tissue, to_world, back)
    # Going backward, whatever comes after the first air is not part of the head.
    air = back & (values < PRESENT / 2) & (anatomy.scalp > -2)
    behind = np.logical_or.accumulate(air[:, ::-1], axis=1)[:, ::-1]
    stray = exceeds(behind.astype(np.float32), TO_GRID @ shift @ GRID, SHAPE, 0.5)
    stray = ndimage.binary_opening(stray & solid, np.ones((2, 1, 2), bool))
    if np.count_nonzero(stray & edge) < LEAST_WRAPPED_CELLS:
        return None
    # A little air is left next to the skin, so that the cut does not graze it.
    head = (values > PRESENT) & ~behind | (anatomy.scalp < 0)
    return behind & ~ndimage.binary_dilation(head, iterations=2)


def _on_grid(tissue: Tissue, to_world: Affine, zone: Mask) -> tuple[Points, Mask]:
    """The scan's values in a zone of the reference's grid, and where it is in view."""
    values, seen = np.zeros(SHAPE), np.zeros(SHAPE, bool)
    found = sample(tissue.values, tissue.to_index @ to_world, points_of(zone))
    values[zone], seen[zone] = found[0], found[4] > 0
    return values, seen


def _holds(tissue: Tissue, to_world: Affine, zone: Mask) -> Mask:
    """For each cell of a zone of the reference, whether the scan has tissue there."""
    found = sample(tissue.values, tissue.to_index @ to_world, points_of(zone))
    held: Mask = found[0] > PRESENT
    return held
