"""The fast screen: x.y from vectors rounded to 8-bit whole numbers.

Each centred vector is x = step * q + r, with q whole and r what the rounding left over. By the
Cauchy-Schwarz inequality, and with e = |r| / |x|,

    x.y <= step step' q.q' + |x| |y| (e + e' + e e')
        <= step step' q.q' + slack |y| + |x| slack',    where slack = |x| (e + e^2 / 2).

q.q' is exact, and |r| is measured for each vector, so this holds for any data.
"""

from dataclasses import dataclass

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from faceaudit.search.arrays import Floats, Integers, Pairs, Stored
from faceaudit.search.compiled import compiled
from faceaudit.search.kernels import Int8Kernel
from faceaudit.search.machine_code import DIMENSIONS_PER_STEP, QUAD, machine_code
from faceaudit.search.score import Block
from faceaudit.search.screen import Screen

CACHE_LINE = 64
MARKS_PER_WORD = 64


@dataclass(frozen=True)
class Entries:
    """One row of ``codes`` an entry: q + levels, as the instructions want one side unsigned.

    The rows of ``terms`` are step, radius, slack and offset. Entries that only pad the last tile
    have NaN there, which reaches no bar.
    """

    codes: NDArray[np.uint8]
    terms: Floats

    @classmethod
    def encode(cls, block: Block, screen: Screen, kernel: Int8Kernel) -> "Entries":
        return cls(*_encode(block, screen, kernel.levels, kernel.tile_entries))


@dataclass(frozen=True)
class Probes:
    """The probes' q in the order that the kernel reads it: by panel, quad, then probe.

    A product's sum begins at ``starts``, which cancels what the entries' shift adds to it.
    """

    kernel: Int8Kernel
    panels: NDArray[np.int32]
    starts: NDArray[np.int32]
    terms: Floats

    @classmethod
    def encode(cls, block: Block, screen: Screen, kernel: Int8Kernel) -> "Probes":
        codes, terms = _encode(block, screen, kernel.levels, MARKS_PER_WORD)
        signed = (codes - np.uint8(kernel.levels)).view(np.int8)
        quads = signed.view(np.int32).reshape(-1, kernel.panel_probes, codes.shape[1] // QUAD)
        starts = -kernel.levels * signed.sum(axis=1, dtype=np.int32)
        return cls(kernel, _aligned(quads.transpose(0, 2, 1)), starts, terms)

    def survivors(self, entries: Entries, bars: Floats, limit: int) -> Pairs | None:
        """Pairs (probe, entry) whose bound reaches the probe's bar; None if over ``limit``."""
        own_bars = np.full(len(self.starts), np.nan)
        own_bars[: len(bars)] = bars - self.terms[3, : len(bars)]
        marks = np.empty((len(entries.codes), len(own_bars) // MARKS_PER_WORD), np.uint64)
        arrays = self.panels, self.starts, self.terms, own_bars, entries.codes, entries.terms, marks
        addresses = [array.ctypes.data for array in arrays]
        machine_code(self.kernel)(*addresses, len(own_bars), *entries.codes.shape)
        i, j = np.empty((2, limit + 1), np.int64)
        count = _list_marked(marks, i, j)
        return (i[:count], j[:count]) if count <= limit else None


def _encode(
    block: Block, screen: Screen, levels: int, multiple: int
) -> tuple[NDArray[np.uint8], Floats]:
    """Codes and terms, padded to a ``multiple`` of vectors and to whole steps of dimensions."""
    count, dimensions = block.values.shape
    shape = count + -count % multiple, dimensions + -dimensions % DIMENSIONS_PER_STEP
    codes = np.full(shape, levels, np.uint8)
    steps, radii, errors, offsets = screen.round(block, levels, codes)
    terms = np.full((4, len(codes)), np.nan)
    terms[:, :count] = steps, radii, radii * (errors + errors**2 / 2 + screen.rounding), offsets
    return codes, terms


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
    count = 0
    for entry in range(marks.shape[0]):
        for column in range(marks.shape[1]):
            word = marks[entry, column]
            while word and count < len(probes):
                probes[count] = MARKS_PER_WORD * column + np.int64(trailing_zeros(word))
                entries[count] = entry
                count += 1
                word &= word - np.uint64(1)
    return count
