"""The reference head in MNI millimetres: fsaverage's scalp and inner skull, and the face on it."""

from dataclasses import dataclass
from functools import cache, cached_property, reduce
from pathlib import Path

import numpy as np
from scipy import ndimage

from faceaudit.extras import require_extra
from faceaudit.studies.mri.scans.head.sampling import Field, Points, moved
from faceaudit.studies.mri.scans.volume import Mask

Triple = tuple[float, float, float]

STEP = 3.0
SHAPE = (71, 94, 94)
GRID = np.array([[STEP, 0, 0, -105], [0, STEP, 0, -162], [0, 0, STEP, -159], [0, 0, 0, 1]])
TO_GRID = np.linalg.inv(GRID)
X, Y, Z = np.meshgrid(
    *(GRID[axis, 3] + STEP * np.arange(SHAPE[axis]) for axis in range(3)),
    indexing="ij",
    sparse=True,
)
BRAIN_CENTRE = np.array([0.0, -20.0, 10.0])

LANDMARKS = np.array(
    [[33, 70, -36], [-33, 70, -36], [0, 96, -72], [26, 66, -107], [-26, 66, -107]], np.float64
)
"""The right eye, left eye, nose tip, and right and left corners of the mouth."""


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Millimetres outside each surface, negative inside it, on ``GRID``."""

    scalp: Field
    skull: Field

    @cached_property
    def kept(self) -> Field:
        """What the cut stays clear of: the inner skull, widened where a brain often passes it."""
        extras = (((38, 44, -10), (22, 24, 19)), ((0, -38, -66), (16, 18, 24)))
        kept = reduce(np.minimum, (ellipsoids(*extra) for extra in extras), self.skull)
        # The fit is at its surest at the forehead, and the brow lies close to the brain.
        return (kept + np.interp(Y, (60, 75), (0, 2))).astype(np.float32)


@cache
def fsaverage() -> Anatomy:
    require_extra("mri", "Placing a head")
    import mne

    folder = Path(mne.__file__).parent / "data" / "fsaverage"
    fields = []
    for name, divisions in (("head", 10), ("inner_skull-bem", 3)):
        (mesh,) = mne.read_bem_surfaces(folder / f"fsaverage-{name}.fif", verbose="error")
        shares = [
            (a, b, divisions - a - b)
            for a in range(divisions + 1)
            for b in range(divisions + 1 - a)
        ]
        points, normals = (
            (np.array(shares) / divisions @ mesh[part][mesh["tris"]]).reshape(-1, 3)
            for part in ("rr", "nn")
        )
        fields.append(_distance_outside(1000 * points, normals))
    scalp, skull = fields
    # The mesh is smoothed, and so falls short of the tips of the temporal lobes.
    return Anatomy(scalp, np.minimum(skull, ellipsoids((38, 8, -33), (23, 22, 19))))


@cache
def ellipsoids(centre: Triple, radii: Triple) -> Field:
    """Roughly the millimetres outside an ellipsoid and its mirror image across the midline."""
    axes = zip((np.abs(X), Y, Z), centre, radii, strict=True)
    reach = np.sqrt(sum(((along - middle) / radius) ** 2 for along, middle, radius in axes))
    return np.asarray(min(radii) * (reach - 1), np.float32)


def points_of(mask: Mask) -> Points:
    cells = np.unravel_index(np.flatnonzero(mask), SHAPE)  # Far quicker than ``argwhere``.
    return moved(GRID, np.column_stack(cells).astype(np.float64))


def face_and_ears(*, neck: bool = True) -> Mask:
    """Everything in front of the head and beside its ears and jaw, out to any distance."""
    front = (Y > 15) & (Z < 10) | (Y > 45) & (Z < 21) | (Y > 96)
    # The outline of the jaw and neck gives a recogniser a faint likeness.
    jaw = ((Y > -10) | neck & (Y > -75) & (np.abs(X) > 45)) & (Z < -69)
    ears = (np.abs(X) > 69) & (Y > -57) & (Z < 0) & (Z > -87)
    region: Mask = front | jaw | ears
    return region


def _distance_outside(points: Points, normals: Points) -> Field:
    cells = np.rint(moved(TO_GRID, points)).astype(np.intp).clip(0, np.array(SHAPE) - 1)
    owner = np.full(SHAPE, -1)
    owner[tuple(cells.T)] = np.arange(len(points))
    near = ndimage.distance_transform_edt(owner < 0, return_distances=False, return_indices=True)
    nearest = owner[tuple(near)]
    offsets = [along - points[:, axis][nearest] for axis, along in enumerate((X, Y, Z))]
    height = sum(offset * normals[:, axis][nearest] for axis, offset in enumerate(offsets))
    distance = np.sqrt(sum(offset**2 for offset in offsets))
    close = distance < STEP
    parts, _ = ndimage.label(~close & (owner < 0))
    far = np.where((parts == parts[0, 0, -1]) | (owner >= 0), distance, -distance)
    # Close to the surface, the tangent plane is a better guide than the nearest stored point.
    return np.where(close, height, far).astype(np.float32)
