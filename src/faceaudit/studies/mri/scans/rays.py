"""The compiled loops of rendering. Positions are in voxels of a field with a border of air."""

import numpy as np
from numpy.typing import NDArray

from faceaudit.compute.compiled import compiled, inlined

Field = NDArray[np.float32]
Floats = NDArray[np.float64]

# Wide enough that a gradient taken anywhere on the surface reads inside the field.
BORDER = 3
_BLOCK = 4
_STEP = 0.5
_HALVINGS = 8
# An index with no sign spares numba the test for one that counts from the end.
_index = np.uint32


def smooth(values: Field, kernel: Field) -> Field:
    """Filter along each axis, repeating the edge's values, and add the border."""
    field = np.zeros(np.add(values.shape, 2 * BORDER), np.float32)
    plane = np.zeros(values.shape[1:], np.float32)
    _smooth(values, kernel, field, plane, np.zeros(values.shape[2] + len(kernel) - 1, np.float32))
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


def survey(field: Field, level: float, affine: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """The two corners of the surface's box in the world, and the blocks that it may cross."""
    box = np.array([[np.inf] * 3, [-np.inf] * 3])
    crossed = np.zeros([size // _BLOCK + 1 for size in field.shape], np.bool_)
    _survey(field, level, affine, box, crossed)
    return box, crossed


@compiled
def _survey(
    field: Field, level: float, affine: Floats, box: Floats, crossed: NDArray[np.bool_]
) -> None:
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
