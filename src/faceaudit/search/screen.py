"""Rule out, with a fast matrix product, the pairs that cannot be close enough to matter.

Take vectors from a common centre c (under ``cosine``, after scaling them to length 1), so that a
probe is c + x and an entry c + y. Each metric is then x.y plus an offset for each vector:

    dot, cosine     score        = x.y + (c.x + c.c / 2) + (c.y + c.c / 2)
    l2              -score^2 / 2 = x.y - x.x / 2 - y.y / 2

Only x.y = |x| |y| cos(x, y) involves both, and only that cosine is computed in low precision. So
its error shrinks with the spread of the data, however far they lie from the origin, and no
magnitude can overflow it. Every rounding error is added to the estimate, which makes it an upper
bound. The bound on a sum of products, in any order, is that of Higham, Accuracy and Stability of
Numerical Algorithms (2002), section 3.1.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from faceaudit.search.arrays import Floats, Integers
from faceaudit.search.compiled import compiled
from faceaudit.search.score import Block

# More than a float64 sum of products can lose to underflow.
UNDERFLOW = 1e-290


@dataclass(frozen=True)
class Float32Directions:
    """Vectors no longer than 1, in the form whose product is fast.

    The true product of two of them is within the sum of their ``errors`` of the computed one.
    Nothing else in the search depends on the precision used here.
    """

    values: NDArray[np.float32]
    errors: Floats

    @classmethod
    def encode(cls, directions: Floats) -> "Float32Directions":
        count, dimensions = directions.shape
        # Two conversions and the sum lose about (dimensions + 2) eps / 2. Each side allows that.
        error = (dimensions + 2) * float(np.finfo(np.float32).eps) / 2
        return cls(directions.astype(np.float32), np.full(count, error))

    def products(self, other: "Float32Directions") -> NDArray[np.float32]:
        return self.values @ other.values.T


@dataclass(frozen=True)
class Sketch:
    """A block's vectors as the screen sees them: x = radius * direction, and the offset."""

    directions: Float32Directions
    radii: Floats
    offsets: Floats


class Screen:
    """Screens pairs about the centre of a sample. A poor centre costs time, never exactness."""

    def __init__(self, sample: Block) -> None:
        self.metric = sample.metric
        self.centre = np.median(self._points(sample), axis=0)
        # Covers float64's relative error in the exact score and in every step here, together
        # under 4 (dimensions + 4) eps.
        self.rounding = 8 * (len(self.centre) + 4) * float(np.finfo(np.float64).eps)

    def sketch(self, block: Block) -> Sketch:
        centred = self._points(block) - self.centre
        squares = np.vecdot(centred, centred)
        radii = np.sqrt(squares + UNDERFLOW)
        if self.metric == "l2":
            offsets = -squares / 2 + self.rounding * squares
        else:
            square = self.centre @ self.centre
            length = np.sqrt(square + UNDERFLOW)
            offsets = centred @ self.centre + square / 2 + self.rounding * length * (length + radii)
        centred *= 1 / radii[:, None]
        return Sketch(Float32Directions.encode(centred), radii, offsets + UNDERFLOW)

    def survivors(
        self, probes: Sketch, entries: Sketch, floors: Floats
    ) -> tuple[Integers, Integers]:
        """Pairs (probe, entry), in that order, among which are all whose closeness reaches the
        probe's floor."""
        with np.errstate(over="ignore"):
            bars = floors * np.abs(floors) / 2 if self.metric == "l2" else floors
            bars = bars - probes.offsets
        possible = _may_reach(
            probes.directions.products(entries.directions),
            probes.directions.errors + self.rounding,
            probes.radii,
            bars,
            entries.directions.errors,
            entries.radii,
            entries.offsets,
        )
        return np.divmod(np.flatnonzero(possible), len(entries.radii))

    def _points(self, block: Block) -> Floats:
        if self.metric == "cosine":
            return block.values * (1 / block.lengths[:, None])
        return block.values


@compiled
def _may_reach(
    products: NDArray[np.float32],
    probe_errors: Floats,
    probe_radii: Floats,
    bars: Floats,
    entry_errors: Floats,
    entry_radii: Floats,
    entry_offsets: Floats,
) -> NDArray[np.bool_]:
    possible = np.empty(products.shape, np.bool_)
    for i in range(products.shape[0]):
        error, radius, bar = probe_errors[i], probe_radii[i], bars[i]
        for j in range(products.shape[1]):
            cosine = products[i, j] + error + entry_errors[j]
            possible[i, j] = cosine * radius * entry_radii[j] + entry_offsets[j] >= bar
    return possible
