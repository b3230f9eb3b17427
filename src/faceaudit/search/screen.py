"""Rule out, with a fast matrix product, the pairs that cannot be close enough to matter.

Take vectors from a common centre c (under ``cosine``, after scaling them to length 1), so that a
probe is c + x and an entry c + y. Each metric is then x.y plus an offset for each vector:

    dot, cosine     score        = x.y + c.x + c.y + c.c
    l2              -score^2 / 2 = x.y - x.x / 2 - y.y / 2

Only x.y involves both, and only that is computed in low precision: in float32 or in 8 bits here,
and in float16 in ``card``. So its error shrinks with the spread of the data, however far they lie
from the origin. Every rounding error is added to the estimate, which makes it an upper bound. The
bound on a sum of products, in any order, is that of Higham, Accuracy and Stability of Numerical
Algorithms (2002), section 3.1.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from faceaudit.compute.compiled import compiled, compiled_in_any_order
from faceaudit.search import Floats, Gallery, Integers, Pairs, Stored
from faceaudit.search.kernels import DIMENSIONS_PER_STEP, QUAD, Int8Kernel, machine_code
from faceaudit.search.score import SHORTEST, Block, read_block

Matrix = NDArray[np.float32]

# More than a float64 sum of products can lose to underflow.
UNDERFLOW = 1e-290

ENTRIES_SAMPLED = 2048  # The axes are fitted to one such sample, and tried on another.
PROBES_SAMPLED = 256
LEAST_WORK = 2**39  # The multiply-adds of a search that can pay for making the choice.
WIDTHS_TRIED = 16

# Measured costs, in 8-bit multiply-adds: of one in float32, and of scoring one dimension exactly.
FLOAT32_COST, SCORING_COST = 4, 60
LEAST_GAIN = 0.1

CACHE_LINE = 64
MARKS_PER_WORD = 64
# Products of two lengths in this range are ordinary float32 numbers.
LEAST, MOST = 1e-15, 1e15
# The first term of the bound is at most 4 |x| |y|, and no term is rounded more than 7 times.
MARGIN = 32 * float(np.finfo(np.float32).eps)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sketch:
    """Vectors as the float32 screen sees them: x = radius * direction, and the offset.

    A direction is no longer than 1, so no magnitude can overflow a product of two.
    """

    directions: NDArray[np.float32]
    radii: Floats
    offsets: Floats

    def survivors(self, entries: "Sketch", bars: Floats) -> Pairs:
        """Pairs (probe, entry) whose bound reaches the probe's bar."""
        # Two conversions and the sum lose about (dimensions + 2) eps / 2. Twice that also covers
        # the float64 steps, and a processor that flushes values under 2**-126 to zero.
        error = (self.directions.shape[1] + 2) * float(np.finfo(np.float32).eps)
        cosines = self.directions @ entries.directions.T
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
        """If set, ``round`` rounds the short vectors that ``shorten`` gives."""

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


# The fast screen: x.y from vectors rounded to 8-bit whole numbers.
#
# Each centred vector is x = step * q + r, with q whole and r what the rounding left over. By the
# Cauchy-Schwarz inequality, and with e = |r| / |x|,
#
#     x.y <= step step' q.q' + |x| |y| (e + e' + e e')
#         <= step step' q.q' + slack |y| + |x| slack',    where slack = |x| (e + e^2 / 2).
#
# q.q' is exact, and |r| is measured for each vector, so this holds for any data.
#
# The kernel adds up this bound in float32, with lengths in the screen's unit and a margin for the
# rounding. A vector too long for float32 in that unit is never ruled out.


@cache
def can_build(kernel: Int8Kernel) -> bool:
    """Whether the kernel compiles. It reaches deep into numba and LLVM, which may change."""
    try:
        machine_code(kernel)
        _list_marked(np.ones((1, 1), np.uint64), *np.empty((2, 1), np.int64))
    except Exception as error:
        _log.warning(
            "The 8-bit search could not be built with this numba and llvmlite (%r), so float32 is "
            "used. Its answers are the same, but it is slower. Fix: upgrade faceaudit, or install "
            "an earlier numba.",
            error,
        )
        return False
    return True


@dataclass(frozen=True)
class Entries:
    """One row of ``codes`` an entry: q + levels, as the instructions want one side unsigned.

    The rows of ``terms`` are step, radius, slack and offset. Entries that only pad the last tile
    have NaN there, which reaches no bar.
    """

    codes: NDArray[np.uint8]
    terms: NDArray[np.float32]

    @classmethod
    def encode(cls, block: Block, screen: Screen, kernel: Int8Kernel) -> "Entries":
        codes, terms, _ = _encode(block, screen, kernel.levels, kernel.tile_entries)
        return cls(codes, terms)


@dataclass(frozen=True)
class Probes:
    """The probes' q in the order that the kernel reads it: by panel, quad, then probe.

    A product's sum begins at ``starts``, which cancels what the entries' shift adds to it.
    """

    multiply: Callable[..., None]
    panels: NDArray[np.int32]
    starts: NDArray[np.int32]
    terms: NDArray[np.float32]
    offsets: Floats
    unit: float

    @classmethod
    def encode(cls, block: Block, screen: Screen, kernel: Int8Kernel) -> "Probes":
        codes, terms, offsets = _encode(block, screen, kernel.levels, MARKS_PER_WORD)
        signed = (codes - np.uint8(kernel.levels)).view(np.int8)
        quads = signed.view(np.int32).reshape(-1, kernel.panel_probes, codes.shape[1] // QUAD)
        starts = -kernel.levels * signed.sum(axis=1, dtype=np.int32)
        panels = _aligned(quads.transpose(0, 2, 1))
        return cls(machine_code(kernel), panels, starts, _aligned(terms), offsets, screen.unit)

    def survivors(self, entries: Entries, bars: Floats, limit: int) -> Pairs | None:
        """Pairs (probe, entry) whose bound reaches the probe's bar; None if over ``limit``."""
        own_bars = np.full(len(self.starts), np.nan, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            # Rounding keeps order, so it cannot lift a bar above a float32 bound that reached it.
            own_bars[: len(bars)] = (bars - self.offsets) / self.unit**2
        own_bars[: len(bars)][self.offsets == np.inf] = -np.inf  # Even where the bar is infinite.
        marks = np.empty((len(entries.codes), len(own_bars) // MARKS_PER_WORD), np.uint64)
        arrays = self.panels, self.starts, self.terms, own_bars, entries.codes, entries.terms, marks
        addresses = [array.ctypes.data for array in arrays]
        self.multiply(*addresses, len(own_bars), *entries.codes.shape)
        i, j = np.empty((2, limit + 1), np.int64)
        count = _list_marked(marks, i, j)
        return (i[:count], j[:count]) if count <= limit else None


def _encode(
    block: Block, screen: Screen, levels: int, multiple: int
) -> tuple[NDArray[np.uint8], NDArray[np.float32], Floats]:
    """Codes and terms, padded to a ``multiple`` of vectors, and the offsets in full precision."""
    count, dimensions = len(block.values), screen.width
    shape = count + -count % multiple, dimensions + -dimensions % DIMENSIONS_PER_STEP
    codes, terms = np.full(shape, levels, np.uint8), np.full((4, shape[0]), np.nan, np.float32)
    steps, radii, errors, offsets = screen.round(block, levels, codes)
    slacks = radii * (errors + errors**2 / 2 + MARGIN)
    lengths = np.array([steps, radii, slacks]) / screen.unit
    lengths[1:] += LEAST  # Covers the whole product of a vector whose step underflows.
    too_long = lengths[1] > MOST
    lengths[:, too_long], offsets[too_long] = 0, np.inf
    terms[:3, :count] = lengths
    with np.errstate(over="ignore"):
        raised = (offsets + MARGIN * np.abs(offsets)) / screen.unit**2
        terms[3, :count] = np.maximum(raised, -(MOST**2))
    return codes, terms, offsets


def _aligned(values: Stored) -> Stored:
    """A copy that starts on a cache line, so that no load straddles two."""
    space = np.empty(values.nbytes + CACHE_LINE, np.uint8)
    start = -space.ctypes.data % CACHE_LINE
    copy = space[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


@compiled
def _list_marked(marks: NDArray[np.uint64], probes: Integers, entries: Integers) -> int:
    """Fill ``probes`` and ``entries`` with the places of the set bits, as far as there is room."""
    count, words = 0, marks.reshape(-1)
    for place in range(len(words)):
        word = words[place]
        while word:
            if count == len(probes):
                return count
            entries[count], column = divmod(place, marks.shape[1])
            probes[count] = MARKS_PER_WORD * column + np.int64(_trailing_zeros(word))
            count += 1
            word &= word - np.uint64(1)
    return count


def _type_trailing_zeros(_: Any, word: Any) -> Any:
    def write(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return code.cttz(arguments[0], ir.IntType(1)(0))

    return word(word), write


_trailing_zeros: Any = intrinsic(_type_trailing_zeros)


# Shorter vectors for the 8-bit screen, where most of the variance lies along a few directions.
#
# Take orthonormal principal axes. A direction u has coordinates h along them, and a rest of length
# t across them. By the Cauchy-Schwarz inequality
#
#     u.u' <= h.h' + t t',
#
# which is the dot product of the short vectors (h, t) and (h', t'). So these can stand in for the
# directions, and the bound holds for any data. Poor axes leave long rests, which cost only time.
#
# Computed in float32, h is within d of the truth. Then t^2 = 1 - (|h| - d)^2 is no less than the
# truth, the short vector is no longer than 1 + d, and d simply adds to the share e above.


def quickest_axes(
    probes: Stored,
    batch: Integers,
    floors: Callable[[Integers], Floats],
    gallery: Gallery,
    screen: Screen,
    kernel: Int8Kernel,
) -> Matrix | None:
    """Principal axes for a pass with the ``batch`` of probes, or None if they would not save time.

    Fewer axes make the screen quicker, and let more pairs through to be scored.
    """
    dimensions: int = probes.shape[1]
    # Each entry is shortened once a pass, which is a cost that the batch's probes share.
    shortening = FLOAT32_COST * dimensions / len(batch)
    work = len(batch) * len(gallery.rows) * dimensions
    if shortening > 1 or dimensions < WIDTHS_TRIED or work < LEAST_WORK:
        return None
    rng = np.random.default_rng(0)

    def sample(rows: Integers, size: int) -> Integers:
        return np.sort(rng.choice(rows, min(size, len(rows)), replace=False))

    def sketch(vectors: Stored, rows: Integers, name: str) -> Sketch:
        return screen.sketch(read_block(vectors, rows, screen.metric, name))

    tried = sample(batch, PROBES_SAMPLED)
    ours, bars = sketch(probes, tried, "probes"), screen.bars(floors(tried))
    fitted, theirs = (
        sketch(gallery.vectors, sample(gallery.rows, ENTRIES_SAMPLED), "gallery") for _ in range(2)
    )

    def scoring(cosines: Matrix, width: int = 0, rests: float = 0) -> float:
        # About e + e': for values with a normal distribution, or where a long rest sets the step.
        rounding = max(2, rests * (width / 12) ** 0.5) / kernel.levels
        passing = ours.may_reach(theirs, bars, cosines, rounding)
        return SCORING_COST * dimensions * float(passing.mean())

    axes = principal_axes(fitted.directions)
    a, b = (side.directions @ axes.astype(np.float32) for side in (ours, theirs))
    rests = [np.sqrt(np.cumsum(side[:, ::-1] ** 2, axis=1)[:, ::-1]) for side in (a, b)]
    widths = {max(2, dimensions * step // WIDTHS_TRIED) for step in range(1, WIDTHS_TRIED)}
    costs, cosines, done = {}, np.zeros((len(a), len(b)), np.float32), 0
    for width in sorted(widths):
        cosines += a[:, done : width - 1] @ b[:, done : width - 1].T
        done = width - 1
        t, u = (side[:, done] for side in rests)
        usual = float(np.median(t) + np.median(u))
        costs[width] = width * (1 + shortening) + scoring(cosines + np.outer(t, u), width, usual)
    width = min(costs, key=costs.__getitem__)
    if costs[width] > (1 - LEAST_GAIN) * (dimensions + scoring(a @ b.T)):
        return None
    return balanced_axes(axes[:, : width - 1])


def principal_axes(directions: Matrix) -> NDArray[np.float64]:
    """The principal axes of the directions, as columns, from the most variance to the least."""
    return np.linalg.eigh((directions.T @ directions).astype(np.float64))[1][:, ::-1]


def balanced_axes(axes: NDArray[np.float64]) -> Matrix:
    """Axes of the same space with about equal variance along each, so that rounding loses least.

    A column of zeros follows them, which keeps a place for the rest.
    """
    count = axes.shape[1]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(count, count)))[0]
    return np.pad(axes @ turn, ((0, 0), (0, 1))).astype(np.float32)


def shorten(directions: Matrix, axes: Matrix) -> tuple[Matrix, float]:
    """The short vectors (h, t) of the directions, and the bound d on their error."""
    dimensions, count = axes.shape
    # A coordinate loses (dimensions + 2) eps / 2 to two conversions and the sum. Twice that also
    # covers the axes' own error, the rounding of t, and values that underflow.
    error = count**0.5 * (dimensions + 2) * float(np.finfo(np.float32).eps)
    short = directions @ axes
    _set_rests(short, error)
    return short, error


@compiled_in_any_order
def _set_rests(short: Matrix, error: float) -> None:
    """Fill the last column with t, the most that the rest of each direction can measure."""
    for row in range(len(short)):
        square = 0.0
        for i in range(short.shape[1]):
            square += np.float64(short[row, i]) ** 2
        least = max(np.sqrt(square) - error, 0.0)
        short[row, -1] = np.sqrt(max(1 - least**2, 0.0))
