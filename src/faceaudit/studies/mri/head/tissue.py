"""A scan reduced to a coarse map of tissue, and reading such a map between its voxels.

The map keeps what every contrast shares: air and bone are dark, and the rest is not.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from faceaudit.compute.compiled import compiled
from faceaudit.studies.mri.scans.volume import Affine, Field, Mask, Points, Volume

FINEST_MM = 2.4
SHADING_MM = 25.0


@dataclass(frozen=True, eq=False)
class Tissue(Volume):
    """Values from 0 for air to 1 for tissue, on a coarse grid."""

    @cached_property
    def to_index(self) -> Affine:
        return np.linalg.inv(self.affine).astype(np.float64)

    @property
    def litres(self) -> float:
        return float(self.values.sum() * abs(np.linalg.det(self.affine)) / 1e6)

    def closed(self, width_mm: float) -> "Tissue":
        """With dark gaps narrower than this filled in."""
        size = np.rint(width_mm / self.voxel_size).astype(int) | 1
        return Tissue(ndimage.grey_closing(self.values, tuple(size), mode="nearest"), self.affine)

    def without_open_air(self) -> "Tissue":
        """Only enclosed darkness stays dark, so that the skin's edge cannot pass for the skull."""
        return Tissue(self.values + 0.7 * (1 - self.closed(26).values), self.affine)

    def gaps(self) -> "Tissue":
        """Only narrow gaps stay dark. All open air is bright, even at the edge of the view."""
        reach = int(13 / self.voxel_size.min()) + 1
        closed = Tissue(np.pad(self.values, reach), self.affine).closed(26).values
        return Tissue(self.values + 1 - closed[(slice(reach, -reach),) * 3], self.affine)

    def blurred(self, sigma_mm: float) -> "Tissue":
        small = shrunk(self, 1.2 * sigma_mm)
        values = ndimage.gaussian_filter(small.values, sigma_mm / small.voxel_size, mode="nearest")
        return Tissue(np.ascontiguousarray(values), small.affine)


def is_label_map(volume: Volume) -> bool:
    """Whether this is a mask or label map: most voxels that are not empty equal their neighbour."""
    values = volume.values[:, ::2, ::2]
    filled = (values[1:] != 0) & (values[:-1] != 0)
    same = (values[1:] == values[:-1]) & filled
    if np.count_nonzero(same) < 0.6 * np.count_nonzero(filled):
        return False
    # A flat background that is not quite zero does not make a scan a label map.
    bright = filled & (values[1:] > values.mean())
    return bool(np.count_nonzero(same & bright) >= 0.6 * np.count_nonzero(bright))


def tissue_of_label_map(volume: Volume) -> Tissue:
    small = shrunk(Volume((volume.values > 0).astype(np.float32), volume.affine), FINEST_MM)
    # A mask made with a threshold has a gap where the skull is.
    return Tissue(small.values, small.affine).closed(12)


def tissue_of(volume: Volume) -> Tissue:
    """The tissue of an MR scan, less the noise floor, the coil's shading and most contrast."""
    small = shrunk(volume, FINEST_MM)
    values = small.values.clip(0)
    some = values[::2, ::2, ::2]
    some = some[some > 0]
    if not some.size:
        return Tissue(np.zeros_like(values), small.affine)
    some = np.minimum(some, np.percentile(some, 98))
    split = some.mean()
    for _ in range(8):
        split = 0.4 * some[some >= split].mean()
    dark = some[some < split]
    bright = some[some >= split].mean()
    floor = float(np.median(dark)) if dark.size > 0.25 * some.size else 0.0
    level = _local_mean(np.minimum(values, 2 * bright), values >= split, bright, small)
    share = (values - floor) / (level - floor)
    return Tissue(np.ascontiguousarray(share.clip(0, 1), np.float32), small.affine)


def tissue_under_shading(volume: Volume) -> Tissue:
    """As ``tissue_of``, for a brain far darker than the scalp: shading is a geometric mean."""
    small = shrunk(volume, FINEST_MM)
    values = small.values.clip(0)
    level = np.full_like(values, np.median(values[values >= min(values.mean(), values.max())]))
    for share in (0.2, 0.35):
        among = values > np.maximum(share * level, 0.1 * np.median(level))
        logs = np.log(np.where(among, values, 1))
        level = np.exp(_local_mean(logs, among, float(logs[among].mean()), small))
    return Tissue(np.ascontiguousarray((values / level - 0.1).clip(0, 0.7) / 0.7), small.affine)


def tissue_of_ct(volume: Volume, with_bone: bool = False) -> Tissue:
    """The tissue of a CT, from Hounsfield units above air. Bone is dark unless ``with_bone``."""
    share = ((volume.values - 400) / 400).clip(0, 1)
    if not with_bone:
        share *= ((1300 - volume.values) / 180).clip(0, 1)
    small = shrunk(Volume(share, volume.affine), FINEST_MM)
    return Tissue(small.values, small.affine)


def without_noise(volume: Volume) -> Volume:
    """With bright noise made dark, as air and bone need in the uniform image of MP2RAGE.

    Noise is rough along every axis, and an edge between tissues is not. A filled region goes too.
    """
    values = volume.values
    roughness = np.minimum.reduce(
        [
            ndimage.uniform_filter(np.abs(np.diff(values, axis=axis, append=np.float32(0))), 3)
            for axis in range(3)
        ]
    )
    noise = np.percentile(roughness[::2, ::2, ::2], 85)
    smooth = ((0.65 - roughness / max(noise, 1e-30)) / 0.25).clip(0, 1) * (roughness > 1e-4 * noise)
    return Volume((values * smooth).astype(np.float32), volume.affine)


def _local_mean(values: Field, among: np.ndarray, overall: float, grid: Volume) -> Field:
    """A smooth mean of the values ``among`` a mask, which tends to ``overall`` far from them."""
    total, weight = (
        shrunk(Volume(part.astype(np.float32), grid.affine), SHADING_MM / 3)
        for part in (values * among, among)
    )
    sigma = SHADING_MM / total.voxel_size
    above, below = (ndimage.gaussian_filter(part.values, sigma) for part in (total, weight))
    level: Field = (above + 0.01 * overall) / (below + 0.01)
    for axis, size in enumerate(values.shape):
        level = level.take(np.arange(size) * level.shape[axis] // size, axis)
    return level


def shrunk(volume: Volume, largest_mm: float) -> Volume:
    """Average whole blocks of voxels, none longer than ``largest_mm``."""
    values, affine = volume.values, volume.affine.copy()
    for axis, size in enumerate(volume.voxel_size):
        factor = min(int(largest_mm / size), values.shape[axis])
        if factor > 1:
            rows = np.moveaxis(values, axis, 0)
            end = len(rows) // factor * factor
            total = sum((rows[at:end:factor] for at in range(1, factor)), rows[:end:factor])
            values = np.moveaxis(total / np.float32(factor), 0, axis)
            affine[:, 3] += affine[:, axis] * (factor - 1) / 2
            affine[:, axis] *= factor
    return Volume(np.ascontiguousarray(values, np.float32), affine)


# Reading a grid between its voxels. The compiled functions call each other, so they share a file.

# An index with no sign spares numba the test for one that counts from the end.
_index = np.uint32


def transformed(affine: Affine, points: Points) -> Points:
    """Apply an affine to points, one to a row."""
    return points @ affine[:3, :3].T + affine[:3, 3]


@compiled
def _between(field: Field, x: float, y: float, z: float) -> tuple[float, float, float, float]:
    """The trilinear value and its three slopes. The outermost voxels go on for ever."""
    nx, ny, nz = field.shape
    x, y, z = min(max(x, 0.0), nx - 1.0), min(max(y, 0.0), ny - 1.0), min(max(z, 0.0), nz - 1.0)
    i, j, k = _index(x), _index(y), _index(z)
    p, q, r = _index(min(i + 1, nx - 1)), _index(min(j + 1, ny - 1)), _index(min(k + 1, nz - 1))
    x, y, z = x - i, y - j, z - k
    a, b, c, d = field[i, j, k], field[i, q, k], field[p, j, k], field[p, q, k]
    da, db, dc, dd = field[i, j, r] - a, field[i, q, r] - b, field[p, j, r] - c, field[p, q, r] - d
    e, f, g, h = a + z * da, b + z * db, c + z * dc, d + z * dd
    low, high = e + y * (f - e), g + y * (h - g)
    return (
        low + x * (high - low),
        high - low,
        (1 - x) * (f - e) + x * (h - g),
        (1 - x) * (da + y * (db - da)) + x * (dc + y * (dd - dc)),
    )


@compiled
def sample(field: Field, to_index: Affine, points: Points) -> Points:
    """Read ``field`` at points. Gives five rows, with a column for each point.

    They are the value, its three slopes by index, and a weight that is 1 in view and fades to 0 at
    the edge.
    """
    found = np.zeros((5, len(points)))
    m = to_index
    nx, ny, nz = field.shape
    for n in range(len(points)):
        a, b, c = points[n, 0], points[n, 1], points[n, 2]
        x = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3]
        y = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3]
        z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3]
        depth = min(x, y, z, nx - 1 - x, ny - 1 - y, nz - 1 - z) + 0.5
        if depth > 0:
            found[0, n], found[1, n], found[2, n], found[3, n] = _between(field, x, y, z)
            found[4, n] = min(depth, 1.0)
    return found


@compiled
def exceeds(field: Field, to_index: Affine, shape: tuple[int, int, int], level: float) -> Mask:
    """Where, on another grid, ``field`` is above ``level``."""
    above = np.empty(shape, np.bool_)
    m = to_index
    for i in range(shape[0]):
        for j in range(shape[1]):
            x = m[0, 0] * i + m[0, 1] * j + m[0, 3]
            y = m[1, 0] * i + m[1, 1] * j + m[1, 3]
            z = m[2, 0] * i + m[2, 1] * j + m[2, 3]
            for k in range(shape[2]):
                value = _between(field, x + m[0, 2] * k, y + m[1, 2] * k, z + m[2, 2] * k)[0]
                above[i, j, k] = value > level
    return above


@compiled
def _between_each(field: Field, to_index: Affine, where: Mask) -> Field:
    values = np.zeros(where.shape, np.float32)
    m = to_index
    for i in range(where.shape[0]):
        for j in range(where.shape[1]):
            x = m[0, 0] * i + m[0, 1] * j + m[0, 3]
            y = m[1, 0] * i + m[1, 1] * j + m[1, 3]
            z = m[2, 0] * i + m[2, 1] * j + m[2, 3]
            for k in range(where.shape[2]):
                if where[i, j, k]:
                    found = _between(field, x + m[0, 2] * k, y + m[1, 2] * k, z + m[2, 2] * k)
                    values[i, j, k] = found[0]
    return values


def resampled(volume: Volume, affine: Affine, where: Mask, outside: float) -> Field:
    """A volume's values at some voxels of another grid, and 0 at the rest.

    This is several times as quick as ``scipy.ndimage``. Beyond the volume, all is ``outside``.
    """
    onto = np.linalg.inv(volume.affine) @ affine
    onto[:3, 3] += 1
    padded = np.ascontiguousarray(np.pad(volume.values, 1, constant_values=outside))
    return _between_each(padded, onto, np.ascontiguousarray(where))
