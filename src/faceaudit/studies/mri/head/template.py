"""The reference head in MNI millimetres, and the models of it that are fitted to scans.

Its anatomy is fsaverage's scalp and inner skull. Its picture is drawn from those, or is the user's
own head in MNI space.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from pathlib import Path

import numpy as np
from scipy import ndimage

from faceaudit.errors import refuse
from faceaudit.extras import require_extra
from faceaudit.studies.mri.head.tissue import is_label_map, sample, tissue_of, transformed
from faceaudit.studies.mri.scans.scan import find_scans, open_scan
from faceaudit.studies.mri.scans.volume import Field, Mask, Points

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
        extras = (
            ((38, 44, -10), (22, 24, 19)),  # Over the orbits.
            ((0, -38, -66), (16, 18, 24)),  # The brainstem.
            ((32, -63, -49), (27, 27, 21)),  # Under the cerebellum.
        )
        kept = reduce(np.minimum, (ellipsoids(*extra) for extra in extras), self.skull)
        # The fit is at its surest at the forehead, and the brow lies close to the brain.
        return (kept + np.interp(Y, (60, 75), (0, 2))).astype(np.float32)


@cache
def fsaverage() -> Anatomy:
    """The anatomy of the fsaverage meshes that come with MNE."""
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
    """The MNI positions of a mask's cells on ``GRID``."""
    cells = np.unravel_index(np.flatnonzero(mask), SHAPE)  # Far quicker than ``argwhere``.
    return transformed(GRID, np.column_stack(cells).astype(np.float64))


def face_and_ears(*, neck: bool = True) -> Mask:
    """Everything in front of the head and beside its ears and jaw, out to any distance."""
    front = (Y > 15) & (Z < 10) | (Y > 45) & (Z < 21) | (Y > 96)
    # The outline of the jaw and neck gives a recogniser a faint likeness.
    jaw = ((Y > -10) | neck & (Y > -75) & (np.abs(X) > 45)) & (Z < -69)
    ears = (np.abs(X) > 69) & (Y > -57) & (Z < 0) & (Z > -87)
    region: Mask = front | jaw | ears
    return region


def rims_of_ears() -> Mask:
    """Behind the ears' roots, where their rims stand. Fits may use it, as few points lie there."""
    region: Mask = (np.abs(X) > 69) & (Y > -84) & (Y <= -57) & (Z < -9) & (Z > -87)
    return region


def _distance_outside(points: Points, normals: Points) -> Field:
    """The signed distance on ``GRID`` to a surface, given as points with their normals."""
    cells = np.rint(transformed(TO_GRID, points)).astype(np.intp).clip(0, np.array(SHAPE) - 1)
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


# What the reference head should look like in a scan, as values at sample points.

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
    """A model at one ``blur`` in millimetres: the values ``expected`` at some ``points``."""

    blur: float
    points: Points
    expected: Points

    @cached_property
    def arms(self) -> Points:
        """The points about the brain's centre, with a fourth column of ones."""
        return np.column_stack([transformed(TO_ARMS, self.points), np.ones(len(self.points))])


Model = tuple[Level, ...]


def _model_of(picture: Field, regions: Sequence[Mask]) -> Model:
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
    """The region that a fit may use. It omits the face, so defacing does not move a placement."""
    known: Mask = ~(face_and_ears(neck=neck) & (anatomy.skull > 7)) & (Z > -95)
    return known


def _solid_head(anatomy: Anatomy) -> Field:
    return _inside(anatomy.scalp + 1)


def _stripped_brain(anatomy: Anatomy) -> Field:
    return _inside(anatomy.skull + 2) * (1 - _air_cells())


def _scanned_head(anatomy: Anatomy) -> Field:
    """Bright brain and scalp, with dark bone between them."""
    soft = 1 - _inside(anatomy.skull + 2)
    # The floor under the temporal lobes and the backs of the orbits are thin bone.
    thick = 1 - 0.6 * _inside(np.maximum(Z + 20, np.maximum(-20 - Y, Y - 45)))
    bone = soft * thick * _inside(anatomy.skull - 5) * _inside(anatomy.scalp + 7)
    dark = np.maximum(0.75 * bone, 0.9 * _air_cells())
    return np.asarray(_solid_head(anatomy) * (1 - 0.2 * soft) * (1 - dark), np.float32)


def _thin_skulled_head(anatomy: Anatomy) -> Field:
    """A child's skull, or one full of bright marrow, is a thin dark line but for its floor."""
    thickness = np.interp(Z, (-16.5, -13.5), (5, 2)).astype(np.float32)
    bone = (1 - _inside(anatomy.skull + 2)) * _inside(anatomy.skull - thickness)
    dark = np.maximum(0.6 * bone * _inside(anatomy.scalp + 7), 0.9 * _air_cells())
    return np.asarray(_solid_head(anatomy) * (1 - dark), np.float32)


@cache
def _air_cells() -> Field:
    return _inside(np.min([ellipsoids(*cell) for cell in _AIR_CELLS], axis=0) / 2)


def _inside(distance: Field) -> Field:
    return (0.5 - distance / STEP).clip(0, 1).astype(np.float32)


# The template: the anatomy with a picture of it, which is built in or is the user's own.

LEAST_LIKENESS = 0.75
_FIX = "Give one whole head, with its scalp, in MNI space; or leave out --template."


@dataclass(frozen=True, eq=False)
class Template:
    """A reference head. ``picture`` is how it looks in a scan, in the region that is ``known``."""

    anatomy: Anatomy
    picture: Field
    known: Mask

    @cached_property
    def digest(self) -> str:
        """A hash that tells one reference from another, for the record of a run."""
        return hashlib.sha256(np.rint(self.picture * 15).astype(np.uint8).tobytes()).hexdigest()

    @cached_property
    def head(self) -> Model:
        return self._head_like(self.picture)

    @cached_property
    def thin_skulled(self) -> Model:
        return self._head_like(_thin_skulled_head(self.anatomy))

    def _head_like(self, picture: Field) -> Model:
        """A model whose coarse level has the outline, and whose finer levels have only the skull.

        The outline finds the head. Scalps vary, so only the skull settles where the brain is.
        """
        skull = self.anatomy.skull
        round_skull = self.known & (skull > -14) & (skull < 8) & (self.anatomy.scalp < -5)
        whole = self.known & (self.anatomy.scalp < 22)
        return _model_of(picture, [whole, round_skull, round_skull])

    @cached_property
    def outline(self) -> Model:
        """A model for a mask of a whole head. With no skull to go by, it needs the neck's sides."""
        scalp = self.anatomy.scalp
        known = without_face(self.anatomy, neck=False)
        regions = [known & (np.abs(scalp) < reach) for reach in (30, 15, 12)]
        return _model_of(_solid_head(self.anatomy), regions)

    @cached_property
    def brain(self) -> Model:
        """A model for a skull-stripped scan."""
        regions = [np.abs(self.anatomy.skull) < reach for reach in (30, 15, 12)]
        return _model_of(_stripped_brain(self.anatomy), regions)


@cache
def load_template(path: Path | None) -> Template:
    """The built-in head, or the one in MNI space at ``path``. Masks beside it are not used."""
    if path is None:
        anatomy = fsaverage()
        return Template(anatomy, _scanned_head(anatomy), without_face(anatomy))
    volumes = (open_scan(file).volume() for file in find_scans(path).scans)
    heads = (volume for volume in volumes if not is_label_map(volume))
    head = next(heads, None)
    if head is None or next(heads, None) is not None:
        raise refuse(f"This template holds {'several heads' if head else 'no head'}.", _FIX, path)
    default, tissue = load_template(None), tissue_of(head)
    found = sample(tissue.values, tissue.to_index, points_of(np.ones(SHAPE, bool)))
    picture, seen = found[0].reshape(SHAPE).astype(np.float32), found[4].reshape(SHAPE) > 0
    known = default.known & seen
    near = known & (default.anatomy.scalp < 14)
    if (
        seen[default.anatomy.skull < 0].mean() < 0.98
        or picture[near & (default.anatomy.skull > 8) & (default.anatomy.scalp < 0)].mean() < 0.3
        or not picture[near].std()
        or np.corrcoef(picture[near], default.picture[near])[0, 1] < LEAST_LIKENESS
    ):
        raise refuse("This template is not a whole head in MNI space.", _FIX, path)
    return Template(default.anatomy, picture, known)
