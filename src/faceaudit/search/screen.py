"""Rule out, with a fast matrix product, the pairs that cannot be close enough to matter.

Take vectors from a common centre c (under ``cosine``, after scaling them to length 1), so that a
probe is c + x and an entry c + y. Each metric is then x.y plus an offset for each vector:

    dot, cosine     score        = x.y + c.x + c.y + c.c
    l2              -score^2 / 2 = x.y - x.x / 2 - y.y / 2

Only x.y involves both, and only that is computed in low precision: in float32 here, in 8 bits in
``quantised``. So its error shrinks with the spread of the data, however far they lie from the
origin. Every rounding error is added to the estimate, which makes it an upper bound. The bound on a
sum of products, in any order, is that of Higham, Accuracy and Stability of Numerical Algorithms
(2002), section 3.1.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from faceaudit.compute.compiled import compiled, compiled_in_any_order
from faceaudit.compute.devices import Matrix, Product
from faceaudit.search.arrays import Floats, Pairs, Stored
from faceaudit.search.principal import shorten
from faceaudit.search.score import SHORTEST, Block

# More than a float64 sum of products can lose to underflow.
UNDERFLOW = 1e-290


def product_here(a: Matrix, b: Matrix) -> Matrix:
    return a @ b.T


@dataclass(frozen=True)
class Sketch:
    """Vectors as the float32 screen sees them: x = radius * direction, and the offset.

    A direction is no longer than 1, so no magnitude can overflow a product of two.
    """

    directions: NDArray[np.float32]
    radii: Floats
    offsets: Floats

    def survivors(self, entries: "Sketch", bars: Floats, product: Product = product_here) -> Pairs:
        """Pairs (probe, entry) whose bound reaches the probe's bar."""
        # Two conversions and the sum lose about (dimensions + 2) eps / 2. Twice that also covers
        # the float64 steps, and a GPU that flushes values under 2**-126 to zero.
        error = (self.directions.shape[1] + 2) * float(np.finfo(np.float32).eps)
        cosines = product(self.directions, entries.directions)
        possible = self.may_reach(entries, bars, cosines, error)
        return np.divmod(np.flatnonzero(possible), len(entries.radii))

    def may_reach(
        self, entries: "Sketch", bars: Floats, cosines: Matrix, error: float
    ) -> NDArray[np.bool_]:
        """For each pair, whether its cosine, raised by ``error``, takes it to the probe's bar."""
        return _may_reach(
            cosines, error, self.radii, bars - self.offsets, entries.radii, entries.offsets
        )


class Screen:
    """Takes vectors about the centre of a sample. A poor centre costs time, never exactness."""

    def __init__(self, sample: Block) -> None:
        self.metric = sample.metric
        points = sample.values * self._scales(sample)[:, None]
        self.centre = np.median(points, axis=0)
        # Any length within many powers of ten of the usual radius.
        self.unit = max(float(np.median(np.abs(points).max(axis=1))), SHORTEST)
        # Covers float64's relative error in the exact score and in every step here, together
        # under 4 (dimensions + 4) eps.
        self.rounding = 8 * (len(self.centre) + 4) * float(np.finfo(np.float64).eps)
        self.axes: Matrix | None = None
        """If set, ``round`` rounds the short vectors of ``principal``."""

    @property
    def width(self) -> int:
        """The number of values that ``round`` gives for each vector."""
        return len(self.centre) if self.axes is None else self.axes.shape[1]

    def bars(self, floors: Floats) -> Floats:
        """What x.y and the two offsets must add up to, for a closeness to reach each floor."""
        if self.metric != "l2":
            return floors - self.centre @ self.centre
        with np.errstate(over="ignore"):
            return floors * np.abs(floors) / 2

    def sketch(self, block: Block) -> Sketch:
        directions = np.empty(block.values.shape, np.float32)
        squares, along = _directions(block.values, self._scales(block), self.centre, directions)
        return Sketch(directions, *self._radii_and_offsets(squares, along))

    def round(
        self, block: Block, levels: int, codes: NDArray[np.uint8]
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Round each x to whole steps, at most ``levels``, and put those + ``levels`` in ``codes``.

        Gives the steps, the radii, the length left over as a share of the radius, and the offsets.
        """
        if self.axes is not None:
            sketch = self.sketch(block)
            short, error = shorten(sketch.directions, self.axes)
            short.flags.writeable = False  # As a block is, so that numba compiles one version.
            *_, steps, left = _round(
                short, np.ones(len(short)), np.zeros(self.width), levels, codes
            )
            return steps * sketch.radii, sketch.radii, np.sqrt(left) * steps + error, sketch.offsets
        scales = self._scales(block)
        squares, along, steps, left = _round(block.values, scales, self.centre, levels, codes)
        radii, offsets = self._radii_and_offsets(squares, along)
        return steps, radii, np.sqrt(left) * steps / radii, offsets

    def _scales(self, block: Block) -> Floats:
        return 1 / block.lengths if self.metric == "cosine" else np.ones(len(block.lengths))

    def _radii_and_offsets(self, squares: Floats, along: Floats) -> tuple[Floats, Floats]:
        radii = np.sqrt(squares + UNDERFLOW)
        if self.metric == "l2":
            return radii, -squares / 2 + self.rounding * squares + UNDERFLOW
        length = np.sqrt(self.centre @ self.centre + UNDERFLOW)
        return radii, along + self.rounding * length * (length + radii) + UNDERFLOW


@compiled_in_any_order
def _centre(vector: Stored, scale: float, centre: Floats, x: Floats) -> tuple[float, float]:
    """Fill in ``x``. Gives x.x and c.x."""
    square = along = 0.0
    for i in range(len(x)):
        x[i] = vector[i] * scale - centre[i]
    for i in range(len(x)):
        square += x[i] * x[i]
        along += x[i] * centre[i]
    return square, along


@compiled
def _directions(
    values: Stored, scales: Floats, centre: Floats, directions: NDArray[np.float32]
) -> tuple[Floats, Floats]:
    squares, along, x = np.empty(len(values)), np.empty(len(values)), np.empty(len(centre))
    for row in range(len(values)):
        squares[row], along[row] = _centre(values[row], scales[row], centre, x)
        shrink = 1 / np.sqrt(squares[row] + UNDERFLOW)
        for i in range(len(x)):
            directions[row, i] = x[i] * shrink
    return squares, along


@compiled_in_any_order
def _round(
    values: Stored, scales: Floats, centre: Floats, levels: int, codes: NDArray[np.uint8]
) -> tuple[Floats, Floats, Floats, Floats]:
    """Gives x.x, c.x, the step, and the sum of the squares left over, in steps."""
    count, x = len(values), np.empty(len(centre))
    squares, along, steps, left = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    # Floats with no sign are in the order of their bits, and a maximum of integers vectorises.
    bits, largest = x.view(np.int64), np.empty(1)
    largest_bits = largest.view(np.int64)
    for row in range(count):
        squares[row], along[row] = _centre(values[row], scales[row], centre, x)
        most = 0
        for i in range(len(x)):
            most = max(most, bits[i] & (2**63 - 1))
        largest_bits[0] = most
        steps[row] = max(largest[0], UNDERFLOW) / levels
        per_step, total = 1 / steps[row], 0.0
        for i in range(len(x)):
            whole = np.rint(x[i] * per_step)
            total += (x[i] * per_step - whole) ** 2
            codes[row, i] = np.int32(whole) + levels
        left[row] = total
    return squares, along, steps, left


@compiled
def _may_reach(
    cosines: NDArray[np.float32],
    error: float,
    probe_radii: Floats,
    bars: Floats,
    entry_radii: Floats,
    entry_offsets: Floats,
) -> NDArray[np.bool_]:
    possible = np.empty(cosines.shape, np.bool_)
    for i in range(cosines.shape[0]):
        radius, bar = probe_radii[i], bars[i]
        for j in range(cosines.shape[1]):
            bound = (cosines[i, j] + error) * radius * entry_radii[j] + entry_offsets[j]
            possible[i, j] = bound >= bar
    return possible
