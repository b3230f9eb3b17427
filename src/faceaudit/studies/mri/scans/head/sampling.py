"""Reading a grid between its voxels."""

import numpy as np
from numpy.typing import NDArray

from faceaudit.compute.compiled import compiled
from faceaudit.studies.mri.scans.volume import Affine, Mask

Field = NDArray[np.float32]
Points = NDArray[np.float64]

# An index with no sign spares numba the test for one that counts from the end.
_index = np.uint32


def moved(affine: Affine, points: Points) -> Points:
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
    """Five rows: the value, its three slopes by index, and 1 in view fading to 0 at the edge."""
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
