"""Telling tissue from air, and finding its largest piece."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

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
    """Labels for the parts that share no face, and each label's size. Air is 0, of size 0."""
    labels = np.empty(mask.shape, np.int32)
    ndimage.label(mask, output=labels)
    return labels, np.bincount(labels[mask], minlength=1)
