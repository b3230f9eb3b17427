"""Drawing the face in a scan: the 81 views of Schwarz and others (2019, appendix 1.3).

The skin is a level of the smoothed scan. Rays are cast at it from nine camera poses, and each cast
is lit in nine ways.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from scipy import ndimage

from faceaudit.compute.compiled import compiled, inlined
from faceaudit.errors import names_arguments, refuse
from faceaudit.extras import require_extra
from faceaudit.files import StrPath, private_folder, sole_writer, write_private, writing
from faceaudit.notes import Progress, quietly
from faceaudit.studies.mri.scans.scan import only_scan, open_scan
from faceaudit.studies.mri.scans.volume import (
    SHARE_OF_OTSU,
    Affine,
    Field,
    Floats,
    Mask,
    Volume,
    otsu,
    parts_of,
)

MARK = "IDENTIFIABLE"
WARNING = f"{MARK}: a face rebuilt from a head scan. It may identify the person. Do not share it."

SIDE = 300
"""A picture's width and height, in pixels."""
_SPAN, _EYE = 2.8, 2.0
"""A picture's height, and how far off the viewer is for its shading, in radii of the head."""
_NARROWING = 0.95
_GREY, _AMBIENT, _EDGE = 200, 0.4, 0.3


class Pose(NamedTuple):
    """Where the camera is, in degrees. At an azimuth of 180 it faces the subject."""

    azimuth: int
    elevation: int

    @property
    def axes(self) -> Floats:
        """The picture's right, its up, and the way to the viewer, as rows in the world."""
        a, e = np.radians(self)
        toward = np.array([np.sin(a) * np.cos(e), -np.cos(a) * np.cos(e), np.sin(e)])
        right = np.array([np.cos(a), np.sin(a), 0])
        return np.array([right, np.cross(toward, right), toward])


class Light(NamedTuple):
    """Where the light is, in degrees to the right of the camera and above it."""

    azimuth: int
    elevation: int

    @property
    def direction(self) -> Floats:
        a, e = np.radians(self)
        return np.array([np.sin(a) * np.cos(e), np.sin(e), np.cos(a) * np.cos(e)])


POSES = tuple(Pose(*angles) for angles in product((170, 180, 190), (-5, 0, 5)))
LIGHTS = tuple(Light(*angles) for angles in product((-30, 0, 30), (30, 45, 60)))


@dataclass(frozen=True, eq=False)
class Surface:
    """Where ``field``, placed by ``affine`` and bordered by air, crosses ``level``.

    ``centre`` and ``radius`` are the middle of its box in the world and half the longest side.
    ``clearance`` is how many blocks of voxels lie between each block and the surface.
    """

    field: NDArray[np.float32]
    affine: Affine
    level: float
    clearance: NDArray[np.int32]
    centre: NDArray[np.float64]
    radius: float
    repaired: bool


@dataclass(frozen=True, eq=False)
class Cast:
    """What one camera sees. Each pixel hit has a tone, and a column of ``normals``."""

    hit: Mask
    normals: Floats
    tones: Floats
    centre: Floats
    to_pixels: Floats

    def picture(self, light: Light) -> NDArray[np.uint8]:
        lit = _AMBIENT + np.maximum(np.einsum("cn,c", self.normals, light.direction), 0)
        picture = np.zeros(self.hit.shape, np.uint8)
        picture[self.hit] = np.minimum(np.rint(self.tones * lit), 255)
        return picture

    def project(self, points: Floats) -> Floats:
        """The x and y of points in the world. The top left pixel's centre is (0, 0)."""
        return (points - self.centre) @ self.to_pixels.T + (SIDE - 1) / 2


@names_arguments
def render_scan(scan: StrPath, output: StrPath, *, progress: Progress = quietly) -> list[Path]:
    """Draw the face in a head scan, in the 81 views of Schwarz and others (2019).

    The pictures may identify the person, and their names and metadata say so. This needs the extra
    ``mri``.

    Parameters
    ----------
    scan : str or path-like
        A NIfTI or MGZ file, or a DICOM folder.
    output : str or path-like
        The folder for the pictures. Earlier renders in it are replaced.
    progress : callable, optional
        Called with the name of a step, the work done and the work in all.

    Returns
    -------
    list of pathlib.Path
        The PNG files, readable by their owner only.

    Raises
    ------
    InputError
        If ``scan`` is not one readable scan.

    Examples
    --------
    >>> import nibabel
    >>> import numpy as np
    >>> import faceaudit
    >>> from faceaudit.simulate.head import simulate_head
    >>> head, _ = simulate_head(np.random.default_rng(0), voxel=3.0)
    >>> nibabel.save(nibabel.Nifti1Image(head.values, head.affine), "head.nii")
    >>> len(faceaudit.render_scan("head.nii", "views"))
    81
    """
    require_extra("mri", "Reading head scans")
    file, output = only_scan(Path(scan)), Path(output)
    surface = prepare(open_scan(file).volume(), file.path)
    pictures: dict[Path, bytes] = {}
    for pose in POSES:
        seen = cast(surface, pose)
        for light in LIGHTS:
            name = "{}_camera{}{:+d}_light{:+d}{:+d}.png".format(MARK, *pose, *light)
            pictures[output / name] = _png(seen.picture(light))
        progress("Rendering", len(pictures), len(POSES) * len(LIGHTS))
    _write(pictures, output)
    return list(pictures)


def cast(surface: Surface, pose: Pose) -> Cast:
    """Trace a ray to the surface from each pixel of a camera at this pose."""
    axes = pose.axes
    pixel = _SPAN * surface.radius / SIDE * np.array([1 / _NARROWING, -1])
    across, up = (np.arange(SIDE) - (SIDE - 1) / 2) * pixel[:, None]

    to_voxels = np.linalg.inv(surface.affine)
    steps = axes @ to_voxels[:3, :3].T
    middle = to_voxels[:3, :3] @ surface.centre + to_voxels[:3, 3]
    columns, rows = np.outer(across, steps[0]), middle + np.outer(up, steps[1])
    origins = (np.tile(rows, SIDE) + columns.ravel()).reshape(-1, 3)
    depths, gradients = trace(surface.field, surface.level, surface.clearance, origins, -steps[2])

    # Vectors are columns here: NumPy is far quicker along three long rows than across them.
    hit = ~np.isnan(depths)
    pixels = np.flatnonzero(hit)
    row, column = np.divmod(pixels, SIDE)
    normals = _unit(-np.einsum("cv,vn->cn", steps, gradients.T.take(pixels, axis=1)))
    views = _unit(np.array([-across[column], -up[row], _EYE * surface.radius + depths[pixels]]))
    facing = np.maximum(np.einsum("cn,cn->n", normals, views), 0)
    tones = _GREY * (1 - _EDGE * np.maximum(0.5 - facing, 0))
    return Cast(hit.reshape(SIDE, SIDE), normals, tones, surface.centre, axes[:2] / pixel[:, None])


def _unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("cn,cn->n", vectors, vectors))
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1), np.float64)


def _png(picture: NDArray[np.uint8]) -> bytes:
    notes, content = PngInfo(), BytesIO()
    notes.add_text("Warning", WARNING)
    Image.fromarray(picture).save(content, "PNG", pnginfo=notes)
    return content.getvalue()


def _write(pictures: dict[Path, bytes], output: Path) -> None:
    """Replace earlier renders. They go first, so that a killed run cannot mix two people's."""
    private_folder(output)
    with writing(output), sole_writer(output):
        for path in pictures:
            path.unlink(missing_ok=True)
        for path, content in pictures.items():
            write_private(path, content)


# Finding the skin.

_SIGMA, _RADIUS = 1.0835, 2
"""Of the Gaussian kernel that smooths a scan, in voxels."""


def prepare(volume: Volume, file: Path | None = None) -> Surface:
    """Find the skin: put back a wrapped nose, smooth, and keep the largest part.

    ``file`` is named in the refusal of a scan that has no surface.
    """
    if volume.values.flags.f_contiguous:  # Every step is quickest along memory.
        volume = Volume(volume.values.T, volume.affine[:, [2, 1, 0, 3]])
    split = otsu(volume.values)
    level = SHARE_OF_OTSU * split
    facing = _facing_along_last_axis(volume)
    if pieces := _pieces(facing, split):
        volume = Volume(_moved(facing.values, pieces), facing.affine)

    field = _smoothed(np.ascontiguousarray(volume.values))
    labels, sizes = parts_of(field > level)
    if not split or sizes.sum() in (0, volume.values.size):
        raise refuse(
            "This scan has no surface to draw: nothing in it stands out from the air.",
            "Give a scan of a head, with some air around it.",
            file,
        )
    field[(labels > 0) & (labels != sizes.argmax())] = 0

    affine = volume.affine.astype(np.float64, order="C")
    affine[:3, 3] -= affine[:3, :3].sum(axis=1) * BORDER
    box = np.array([[np.inf] * 3, [-np.inf] * 3])
    crossed = np.zeros([size // _BLOCK + 1 for size in field.shape], np.bool_)
    _find_extent(field, level, affine, box, crossed)
    clearance = np.asarray(ndimage.distance_transform_cdt(~crossed), np.int32)
    radius = float(np.ptp(box, axis=0).max() / 2)
    return Surface(field, affine, level, clearance, box.mean(axis=0), radius, bool(pieces))


# Putting back a nose that aliasing has wrapped round to behind the head.
#
# Schwarz and others take the largest piece behind the head for the nose. Here a piece and the head
# must also meet opposite edges of the scan, as the two sides of a wrap do, so that a marker or a
# ghost is not stuck on the face. Every such piece moves, lips and chin too, and it moves whole,
# since a shift for each row would tear it at the nostrils.

_EDGE_MM = 4.0
_SMALLEST_CUT_MM2 = 30.0
_RIM_VOXELS = 2
_NEAR_MM = 12.0

Shifted = tuple[Mask, int]


def wrapped_voxels(volume: Volume) -> Mask:
    """The voxels of a wrapped nose, and all else near it that is behind the head."""
    split, facing = otsu(volume.values), _facing_along_last_axis(volume)
    marks = np.zeros_like(volume.values)
    if pieces := [piece for piece, _ in _pieces(facing, split)]:
        width = 2 * (_NEAR_MM // facing.voxel_size).astype(int) + 1
        near = ndimage.maximum_filter(np.any(pieces, axis=0), tuple(width))
        labels, sizes = parts_of(facing.values > split)
        from_the_skin_on = np.logical_or.accumulate(labels == sizes.argmax(), axis=2)
        turned = _facing_along_last_axis(Volume(marks, volume.affine))  # A view of ``marks``.
        turned.values[near & ~ndimage.binary_dilation(from_the_skin_on)] = 1
    return marks > 0


def _pieces(volume: Volume, split: float) -> list[Shifted]:
    """The wrapped pieces, sought both at the skin's level and at Otsu's, ``split``.

    The low level keeps a dim nose whole, and the high one frees a nose from noise or from the back
    of the head.
    """
    levels = (SHARE_OF_OTSU * split, split) if split else ()
    return [piece for level in levels for piece in _wrapped(volume, level)]


def _wrapped(volume: Volume, level: float) -> Iterator[Shifted]:
    """Each wrapped piece with its dim rim, and how many voxels forward it belongs."""
    tissue, size = volume.values > level, volume.voxel_size
    reach = int(_EDGE_MM / size[2]) + 1
    filled = np.flatnonzero(volume.values.any(axis=(0, 1)))
    rear = slice(filled[0], filled[0] + reach)
    front = slice(max(filled[-1] + 1 - reach, 0), filled[-1] + 1)
    smallest = _SMALLEST_CUT_MM2 / size[:2].prod()
    across = np.asarray(tissue[..., rear].any(axis=2) & tissue[..., front].any(axis=2))
    if parts_of(across)[1].max() < smallest:
        return

    labels, sizes = parts_of(np.ascontiguousarray(tissue))
    head = labels == sizes.argmax()
    across &= head[..., front].any(axis=2)
    back, face = head.argmax(axis=2), _last(head)
    found, voxels = np.unique(labels[..., rear][across], return_counts=True)
    for label in np.setdiff1d(found[voxels >= smallest], [0, sizes.argmax()]):
        piece = labels == label
        cut = across & piece[..., rear].any(axis=2) & (_last(piece) < back)
        if cut.sum() >= max(smallest, piece.any(axis=2).sum() / 2):
            shift = int(np.median((face + 1 - piece.argmax(axis=2))[cut]))
            rimmed = ndimage.maximum_filter(piece, size=2 * _RIM_VOXELS + 1)
            yield rimmed & ~head, shift


def _facing_along_last_axis(volume: Volume) -> Volume:
    """A view of the volume whose last axis runs from the back of the head to the face."""
    forward = volume.affine[1, :3] / volume.voxel_size
    axis = int(np.abs(forward).argmax())
    order = [*(other for other in range(3) if other != axis), axis]
    values, affine = volume.values.transpose(order), volume.affine[:, [*order, 3]]
    if forward[axis] < 0:
        values = values[..., ::-1]
        affine[:, 3] += affine[:, 2] * (values.shape[2] - 1)
        affine[:, 2] *= -1
    return Volume(values, affine)


def _last(mask: Mask) -> NDArray[np.intp]:
    last: NDArray[np.intp] = mask.shape[2] - 1 - mask[..., ::-1].argmax(axis=2)
    return last


def _moved(values: NDArray[np.float32], pieces: Sequence[Shifted]) -> NDArray[np.float32]:
    """A copy of the values, lengthened as needed, with each piece shifted forward."""
    end = max(np.nonzero(piece)[2].max() + shift for piece, shift in pieces)
    longer = max(end + 1 + _RIM_VOXELS - values.shape[2], 0)
    moved = np.pad(values, ((0, 0), (0, 0), (0, longer)))
    waiting = np.ones(values.shape, np.bool_)
    for piece, shift in pieces:
        i, j, k = np.nonzero(piece & waiting)
        waiting[i, j, k] = False
        moved[i, j, k] = 0
        moved[i, j, k + shift] = np.maximum(moved[i, j, k + shift], values[i, j, k])
    return moved


# The compiled loops. Positions are in voxels of a field with a border of air.

# Wide enough that a gradient taken anywhere on the surface reads inside the field.
BORDER = 3
_BLOCK = 4
_STEP = 0.5
_HALVINGS = 8
# An index with no sign spares numba the test for one that counts from the end.
_index = np.uint32


def _smoothed(values: Field) -> Field:
    """Filter along each axis, repeating the edge's values, and add the border."""
    weights = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / _SIGMA) ** 2)
    kernel = np.asarray(weights / weights.sum(), np.float32)
    field = np.zeros(np.add(values.shape, 2 * BORDER), np.float32)
    plane = np.zeros(values.shape[1:], np.float32)
    _smooth(values, kernel, field, plane, np.zeros(values.shape[2] + 2 * _RADIUS, np.float32))
    return field


# These loops are handed their arrays, since numba is slow to compile the making of one.
@compiled
def _smooth(values: Field, kernel: Field, field: Field, plane: Field, line: Field) -> None:
    ni, nj, nk = values.shape
    radius = len(kernel) // 2
    for i in range(ni):
        for j in range(nj):
            for k in range(nk):
                plane[j, k] = 0
            for tap, weight in enumerate(kernel):
                _add(plane[j], weight, values[min(max(i + tap - radius, 0), ni - 1), j])
        for j in range(nj):
            for k in range(len(line)):
                line[k] = 0
            for tap, weight in enumerate(kernel):
                _add(line[radius:], weight, plane[min(max(j + tap - radius, 0), nj - 1)])
            for k in range(radius):
                line[k], line[nk + radius + k] = line[radius], line[nk + radius - 1]
            for tap, weight in enumerate(kernel):
                _add(field[i + BORDER, j + BORDER, BORDER:], weight, line[tap : tap + nk])


@inlined
def _add(total: Field, weight: float, terms: Field) -> None:
    for at in range(len(terms)):
        total[at] += weight * terms[at]


@compiled
def _find_extent(field: Field, level: float, affine: Floats, box: Floats, crossed: Mask) -> None:
    """Fill in the corners of the surface's box in the world, and the blocks that it may cross."""
    ni, nj, nk = field.shape
    for i in range(1, ni - 1):
        for j in range(1, nj - 1):
            for k in range(1, nk - 1):
                here = field[i, j, k]
                onward = (field[i + 1, j, k], field[i, j + 1, k], field[i, j, k + 1])
                if (min(onward) > level) if here > level else (max(onward) <= level):
                    continue
                for axis, there in enumerate(onward):
                    if (here > level) == (there > level):
                        continue
                    part = (level - here) / (there - here)
                    for row in range(3):
                        at = affine[row, 0] * i + affine[row, 1] * j + affine[row, 2] * k
                        at += affine[row, 3] + part * affine[row, axis]
                        box[0, row], box[1, row] = min(box[0, row], at), max(box[1, row], at)
                crossed[_blocks_at(i), _blocks_at(j), _blocks_at(k)] = True


@inlined
def _blocks_at(index: int) -> slice:
    """The blocks of the cells on either side of a voxel."""
    return slice((index - 1) // _BLOCK, index // _BLOCK + 1)


def trace(
    field: Field, level: float, clearance: NDArray[np.int32], origins: Floats, heading: Floats
) -> tuple[Floats, Floats]:
    """How many headings from its origin each line first meets the surface, and the gradient there.

    A line runs both ways from its origin. One that misses has a distance of NaN.
    """
    distances, gradients = np.full(len(origins), np.nan), np.zeros((len(origins), 3))
    _trace(field, level, clearance, origins, heading, distances, gradients)
    return distances, gradients


@compiled
def _trace(
    field: Field,
    level: float,
    clearance: NDArray[np.int32],
    origins: Floats,
    heading: Floats,
    distances: Floats,
    gradients: Floats,
) -> None:
    u, v, w = heading[0], heading[1], heading[2]
    voxel = 1 / max(abs(u), abs(v), abs(w))
    for ray in range(len(origins)):
        x, y, z = origins[ray, 0], origins[ray, 1], origins[ray, 2]
        t, end = -np.inf, np.inf
        for start, pace, size in zip((x, y, z), (u, v, w), field.shape):  # noqa: B905
            low, high = BORDER - 1.25 - start, size - BORDER + 0.25 - start
            if pace != 0:
                t, end = (
                    max(t, min(low / pace, high / pace)),
                    min(end, max(low / pace, high / pace)),
                )
            elif low > 0 or high < 0:
                end = -np.inf
        outside = t
        while t < end:
            i, j, k = x + t * u, y + t * v, z + t * w
            clear = clearance[_index(i / _BLOCK), _index(j / _BLOCK), _index(k / _BLOCK)]
            if clear > 1:
                t += (clear - 1) * _BLOCK * voxel
                outside = t
            elif clear == 1 or _at(field, i, j, k) <= level:
                outside = t
                t += _STEP * voxel
            else:
                for _ in range(_HALVINGS):
                    middle = (outside + t) / 2
                    if _at(field, x + middle * u, y + middle * v, z + middle * w) > level:
                        t = middle
                    else:
                        outside = middle
                i, j, k = x + t * u, y + t * v, z + t * w
                distances[ray] = t
                gradients[ray, 0] = _at(field, i + 1, j, k) - _at(field, i - 1, j, k)
                gradients[ray, 1] = _at(field, i, j + 1, k) - _at(field, i, j - 1, k)
                gradients[ray, 2] = _at(field, i, j, k + 1) - _at(field, i, j, k - 1)
                break


@inlined
def _at(field: Field, x: float, y: float, z: float) -> float:
    """The field between its voxels, by trilinear interpolation."""
    i, j, k, one = _index(x), _index(y), _index(z), _index(1)
    p, q, r = i + one, j + one, k + one
    x, y, z = x - i, y - j, z - k
    a = field[i, j, k] * (1 - z) + field[i, j, r] * z
    b = field[i, q, k] * (1 - z) + field[i, q, r] * z
    c = field[p, j, k] * (1 - z) + field[p, j, r] * z
    d = field[p, q, k] * (1 - z) + field[p, q, r] * z
    value: float = (1 - x) * (a * (1 - y) + b * y) + x * (c * (1 - y) + d * y)
    return value
