"""Shorter vectors for the 8-bit screen, where most of the variance lies along a few directions.

Take orthonormal principal axes. A direction u has coordinates h along them, and a rest of length t
across them. By the Cauchy-Schwarz inequality

    u.u' <= h.h' + t t',

which is the dot product of the short vectors (h, t) and (h', t'). So these can stand in for the
directions, and the bound holds for any data. Poor axes leave long rests, which cost only time.

Computed in float32, h is within d of the truth. Then t^2 = 1 - (|h| - d)^2 is no less than the
truth, the short vector is no longer than 1 + d, and d simply adds to the share e of ``quantised``.
"""

import numpy as np
from numpy.typing import NDArray

from faceaudit.compute.compiled import compiled_in_any_order
from faceaudit.compute.devices import Matrix


def principal_axes(directions: Matrix) -> NDArray[np.float64]:
    """As columns, from the most variance to the least."""
    return np.linalg.eigh((directions.T @ directions).astype(np.float64))[1][:, ::-1]


def evened(axes: NDArray[np.float64]) -> Matrix:
    """Axes of the same space with about equal variance along each, so that rounding loses least.

    A column of zeros follows them, which keeps a place for the rest.
    """
    count = axes.shape[1]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(count, count)))[0]
    return np.pad(axes @ turn, ((0, 0), (0, 1))).astype(np.float32)


def shorten(directions: Matrix, axes: Matrix) -> tuple[Matrix, float]:
    """The short vectors, and d."""
    dimensions, count = axes.shape
    # A coordinate loses (dimensions + 2) eps / 2 to two conversions and the sum. Twice that also
    # covers the axes' own error, the rounding of t, and values that underflow.
    error = count**0.5 * (dimensions + 2) * float(np.finfo(np.float32).eps)
    short = directions @ axes
    _set_rests(short, error)
    return short, error


@compiled_in_any_order
def _set_rests(short: Matrix, error: float) -> None:
    for row in range(len(short)):
        square = 0.0
        for i in range(short.shape[1]):
            square += np.float64(short[row, i]) ** 2
        least = max(np.sqrt(square) - error, 0.0)
        short[row, -1] = np.sqrt(max(1 - least**2, 0.0))
