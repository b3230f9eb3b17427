"""The fast screen: x.y from vectors rounded to 8-bit whole numbers.

Each centred vector is x = step * q + r, with q whole and r what the rounding left over. By the
Cauchy-Schwarz inequality, and with e = |r| / |x|,

    x.y <= step step' q.q' + |x| |y| (e + e' + e e')
        <= step step' q.q' + slack |y| + |x| slack',    where slack = |x| (e + e^2 / 2).

q.q' is exact, and |r| is measured for each vector, so this holds for any data.

The kernel adds up this bound in float32, with lengths in the screen's unit and a margin for the
rounding. A vector too long for float32 in that unit is never ruled out.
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

from faceaudit.compute.compiled import compiled
from faceaudit.search.gallery import Floats, Integers, Pairs, Stored
from faceaudit.search.kernels import DIMENSIONS_PER_STEP, QUAD, Int8Kernel, machine_code
from faceaudit.search.score import Block
from faceaudit.search.screen import Screen

CACHE_LINE = 64
MARKS_PER_WORD = 64
# Products of two lengths in this range are ordinary float32 numbers.
LEAST, MOST = 1e-15, 1e15
# The first term of the bound is at most 4 |x| |y|, and no term is rounded more than 7 times.
MARGIN = 32 * float(np.finfo(np.float32).eps)

_log = logging.getLogger(__name__)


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
