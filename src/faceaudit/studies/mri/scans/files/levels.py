"""Which value is air, and how the frames of a 4D scan become one volume."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceaudit.studies.mri.scans.tissue import has_noisy_air

Values = NDArray[np.float32]

HOUNSFIELD_AIR = -1000.0
_SAMPLED = 100_000
_LEAST_PADDING = 0.01
_MOST_LEVELS = 16  # Of a mask, whose zeros are air even if its ones fill the sides.


class VoxelSample(NamedTuple):
    """Finite values from the whole grid, and from its six sides, which are mostly air."""

    whole: Values
    sides: Values


def sample_of(values: Values) -> VoxelSample:
    step = max(1, round((values.size / _SAMPLED) ** (1 / 3)))
    coarse = values[::step, ::step, ::step]
    sides = np.concatenate([coarse.take([0, -1], axis).ravel() for axis in range(3)])
    return VoxelSample(_finite(coarse), _finite(sides))


def _finite(values: Values) -> Values:
    kept: Values = values[np.isfinite(values)]
    return kept if kept.size else np.zeros(1, np.float32)


def is_hounsfield(sample: VoxelSample) -> bool:
    """CT has one peak at air and another at water, with little between them."""
    air, between, water = (
        np.mean((sample.whole >= low) & (sample.whole < high))
        for low, high in ((-1100, -900), (-700, -300), (-150, 150))
    )
    return bool(min(air, water) > max(0.03, 2 * between))


def air_of(sample: VoxelSample, modality: str, intercept: float) -> float:
    """Zero, unless the whole background is shifted, as by an intercept or by z-scores."""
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


def above_air(values: Values, air: float, modality: str = "MR") -> Values:
    """``values``, changed in place to their distance from air, so that a negated face still shows.

    Padding, what is not finite, and in CT all that is darker than air, become zero.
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


def merge(first: Values, second: Values) -> Values:
    """The brighter of two frames at each voxel, in place.

    The dimmer frame is first raised towards the other, as far as its noise stays dark.
    """
    (dim, level, noise), (bright, target, _) = sorted(
        ((values, *_level_and_noise(values)) for values in (first, second)), key=lambda f: f[1]
    )
    if 0 < 2 * level < target:
        dim *= max(1.0, target / max(level, 20 * noise))
    return np.maximum(bright, dim, out=bright)


def _level_and_noise(values: Values) -> tuple[float, float]:
    sample = sample_of(values)
    return float(np.percentile(sample.whole, 99)), float(np.median(sample.sides))


def scaled(stored: NDArray[Any], slope: float, intercept: float) -> Values:
    """Stored numbers as values: of a colour its brightest channel, of a complex number its size."""
    if stored.dtype.names:
        stored = np.maximum.reduce([stored[name] for name in stored.dtype.names[:3]])
    values = (np.abs(stored) if stored.dtype.kind == "c" else stored).astype(np.float32)
    if (slope, intercept) != (1, 0):
        values *= slope
        values += intercept
    return values


def stored_as(value: float, dtype: np.dtype[Any], slope: float, intercept: float) -> NDArray[Any]:
    """The number of this type that reads nearest to ``value``."""
    number = (value - intercept) / slope + 0.0
    if dtype.kind in "iu":
        return np.array(min(max(round(number), np.iinfo(dtype).min), np.iinfo(dtype).max), dtype)
    return np.array(number, dtype) if dtype.kind == "f" else np.zeros((), dtype)
