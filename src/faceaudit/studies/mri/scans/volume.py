"""A scan as numbers on a grid: how stored values become a volume, and which of them are air."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Field = NDArray[np.float32]
"""Values on a 3D grid."""
Floats = NDArray[np.float64]
Points = NDArray[np.float64]
Affine = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Volume:
    """Finite values on a 3D grid, in stored order, with air near zero and tissue above it.

    ``affine`` takes a voxel's index to world millimetres: x to the subject's right, y to the front
    and z up (RAS).
    """

    values: NDArray[np.float32]
    affine: Affine

    @property
    def voxel_size(self) -> NDArray[np.float64]:
        sizes: NDArray[np.float64] = np.linalg.norm(self.affine[:3, :3], axis=0)
        return sizes


# Telling tissue from air.

SHARE_OF_OTSU = 0.3
"""The skin's level (Schwarz and others 2019, appendix 1.3)."""

_BINS = 256
_SAMPLE = 1_000_000
# Noise that is spread evenly up to the brightest tissue gives a third.
_NOISY_STEP = 0.18


def otsu(values: NDArray[np.float32]) -> float:
    """The level that best splits the values in two (Otsu, 1979); 0 if none is above zero.

    The brightest thousandth is capped, so that a few wild voxels cannot take a class to themselves.
    A large scan is sampled on a coarser grid.
    """
    stride = max(round((values.size / _SAMPLE) ** (1 / 3)), 1)
    flat = values[::stride, ::stride, ::stride].ravel()
    bright = flat[flat > 0]
    if not bright.size:
        return 0.0
    top = float(np.quantile(bright, 0.999))
    counts = np.histogram(flat, _BINS, (0, top))[0].astype(np.float64)
    counts[0] += np.count_nonzero(flat < 0)
    counts[-1] += np.count_nonzero(bright > top)
    share, moment = np.cumsum(counts) / flat.size, np.cumsum(counts * np.arange(_BINS)) / flat.size
    sizes = (share * (1 - share))[:-1]
    between = (moment[-1] * share - moment)[:-1] ** 2 / np.where(sizes > 0, sizes, np.inf)
    best = np.flatnonzero(between == between.max())
    return float(best.mean() + 1) * top / _BINS


def is_noise(values: NDArray[np.float32]) -> bool:
    """Whether neighbours fall on the same side of the median no more often than by chance."""
    above = values > np.median(values)
    share = above.mean()
    if min(values.shape) < 2 or not share:
        return False
    scores = (above.astype(np.float32) - share) / np.sqrt(share * (1 - share))
    products = (rows[1:] * rows[:-1] for rows in (np.moveaxis(scores, a, 0) for a in range(3)))
    return all(abs(product.mean()) < 5 / np.sqrt(product.size) for product in products)


def has_noisy_air(values: NDArray[np.float32]) -> bool:
    """Whether neighbours on the grid's sides, which are mostly air, differ as much as tissues."""
    sides = (values.take([0, -1], axis).swapaxes(0, axis) for axis in range(3))
    steps = np.concatenate([np.abs(np.diff(side)).ravel() for side in sides])
    # A cut, or padding, may have blanked most of the sides.
    steps = steps[steps > 0] if np.count_nonzero(steps) > 0.25 * steps.size else steps
    return bool(steps.size and steps.mean() > _NOISY_STEP * np.percentile(values, 99.5))


def parts_of(mask: NDArray[np.bool_]) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """Label the connected components of a mask, and count each one's voxels. Label 0 counts 0."""
    labels = np.empty(mask.shape, np.int32)
    ndimage.label(mask, output=labels)
    return labels, np.bincount(labels[mask], minlength=1)


# From a file's stored numbers to one volume with air at zero.

HOUNSFIELD_AIR = -1000.0
_SAMPLED = 100_000
_LEAST_PADDING = 0.01
_MOST_LEVELS = 16  # Of a mask, whose zeros are air even if its ones fill the sides.


class VoxelSample(NamedTuple):
    """Finite values from the whole grid, and from its six sides, which are mostly air."""

    whole: Field
    sides: Field


def sample_of(values: Field) -> VoxelSample:
    """Take about 100,000 voxels from a frame, on an even grid."""
    step = max(1, round((values.size / _SAMPLED) ** (1 / 3)))
    coarse = values[::step, ::step, ::step]
    sides = np.concatenate([coarse.take([0, -1], axis).ravel() for axis in range(3)])
    return VoxelSample(_finite(coarse), _finite(sides))


def _finite(values: Field) -> Field:
    kept: Field = values[np.isfinite(values)]
    return kept if kept.size else np.zeros(1, np.float32)


def is_hounsfield(sample: VoxelSample) -> bool:
    """Whether the values are a CT's: one peak at air, another at water, and little between."""
    air, between, water = (
        np.mean((sample.whole >= low) & (sample.whole < high))
        for low, high in ((-1100, -900), (-700, -300), (-150, 150))
    )
    return bool(min(air, water) > max(0.03, 2 * between))


def air_of(sample: VoxelSample, modality: str, intercept: float) -> float:
    """The value of air: zero, unless the background is shifted, as by an intercept or z-scores."""
    low, high = np.percentile(sample.whole, [1, 99.5])
    if modality == "CT" and low < HOUNSFIELD_AIR / 2:
        return HOUNSFIELD_AIR
    if modality == "PET":
        return 0.0
    background = np.median(sample.sides)
    if high - background < 0.05 * (high - low) and len(np.unique(sample.whole)) > _MOST_LEVELS:
        return float(background)  # A negative: the air is brightest.
    is_darkest = background - low < 0.15 * (high - low)
    is_shifted = low > 0.03 * high or (low < 0 and np.mean(sample.whole < 0) > 0.25)
    if not (is_darkest and is_shifted):
        return 0.0
    return intercept if 0 <= low - intercept < 0.03 * (high - low) else float(low)


def above_air(values: Field, air: float, modality: str = "MR") -> Field:
    """Change ``values`` in place to their distance from air, so that a negated face still shows.

    Padding, values that are not finite, and in CT all that is darker than air, become zero.
    """
    values[~np.isfinite(values)] = air
    lowest = values.min()
    if lowest < air and np.mean(padding := values == lowest) > _LEAST_PADDING:
        values[padding] = air
    if air:
        values -= air
    if lowest >= air or modality == "CT":
        return np.maximum(values, 0, out=values)
    # Noise that is spread evenly about zero, as in MP2RAGE's ratio, has the darkest tissue below.
    if has_noisy_air(raised := np.where(values == 0, values, values - values.min())):
        return raised
    return np.abs(values, out=values)


def merge(first: Field, second: Field) -> Field:
    """The brighter of two frames at each voxel, in place.

    The dimmer frame is first raised towards the other, as far as its noise stays dark.
    """
    (dim, level, noise), (bright, target, _) = sorted(
        ((values, *_level_and_noise(values)) for values in (first, second)), key=lambda f: f[1]
    )
    if 0 < 2 * level < target:
        dim *= max(1.0, target / max(level, 20 * noise))
    return np.maximum(bright, dim, out=bright)


def _level_and_noise(values: Field) -> tuple[float, float]:
    sample = sample_of(values)
    return float(np.percentile(sample.whole, 99)), float(np.median(sample.sides))


def scaled(stored: NDArray[Any], slope: float, intercept: float) -> Field:
    """Stored numbers as real values: a colour's brightest channel, a complex number's modulus."""
    if stored.dtype.names:
        stored = np.maximum.reduce([stored[name] for name in stored.dtype.names[:3]])
    values = (np.abs(stored) if stored.dtype.kind == "c" else stored).astype(np.float32)
    if (slope, intercept) != (1, 0):
        values *= slope
        values += intercept
    return values


def stored_as(
    value: float | Field, dtype: np.dtype[Any], slope: float, intercept: float
) -> NDArray[Any]:
    """The number or numbers of this type that read nearest to ``value``."""
    number = (np.asarray(value, np.float64) - intercept) / slope + 0.0
    if dtype.kind in "iu":
        return np.array(np.clip(np.rint(number), np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
    return np.array(number, dtype) if dtype.kind == "f" else np.zeros((), dtype)
