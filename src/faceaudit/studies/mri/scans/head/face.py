"""The tissue that lies where a face would be."""

import numpy as np
from scipy import ndimage

from faceaudit.studies.mri.scans.head.anatomy import (
    GRID,
    SHAPE,
    STEP,
    TO_GRID,
    Anatomy,
    X,
    Y,
    Z,
    ellipsoids,
    points_of,
)
from faceaudit.studies.mri.scans.head.placement import margin_on_reference
from faceaudit.studies.mri.scans.head.sampling import Points, exceeds, moved, sample
from faceaudit.studies.mri.scans.head.tissue import FINEST_MM, Tissue, shrunk
from faceaudit.studies.mri.scans.volume import Affine, Mask, Volume

PRESENT = 0.2
"""The least value that counts as tissue. Eyes are dark in most contrasts."""
LEAST_SHARE = 0.1
LEAST_FAINT_SHARE = 0.35
LIKENESS = (0.25, 0.97)
"""How anatomy correlates with itself 4 mm away: more than noise, and less than a smooth field."""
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
    """The share left of each part that holds tissue on either side. Out of view counts as empty."""
    beyond = _beyond_margin(tissue, to_world, anatomy)
    left = {}
    for name, part in _PARTS.items():
        zone = (ellipsoids(*part) < 0) & beyond
        halves = [_holds(tissue, to_world, zone & side) for side in (X <= 0, X >= 0)]
        if any(half.sum() > LEAST_SHARE * half.size for half in halves):
            left[name] = float(np.concatenate(halves).mean())
    return left


def faint_parts(volume: Volume, to_world: Affine, anatomy: Anatomy) -> dict[str, float]:
    """The share left of each part that shows structure, judged at the part's own brightness."""
    small = shrunk(volume, FINEST_MM)
    beyond = _beyond_margin(small, to_world, anatomy)
    to_index = np.linalg.inv(small.affine) @ to_world
    finest = np.argsort(small.voxel_size)[:2]
    steps = np.eye(3)[finest] * np.maximum(np.rint(4 / small.voxel_size), 2)
    left = {}
    for name, part in _PARTS.items():
        cells = moved(to_index, points_of((ellipsoids(*part) < 0) & beyond))
        here, *near = (
            ndimage.map_coordinates(small.values, (cells + step).T, order=0)
            for step in (0, *steps, *-steps)
        )
        if not here.any():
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
    found = sample(tissue.values, tissue.to_index @ to_world, points_of(zone))
    held: Mask = found[0] > PRESENT
    return held
