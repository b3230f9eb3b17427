"""The screen on a graphics card: the whole bound of ``screen`` from one float16 product.

In a block of entries, move the median of their offsets to the probes' side. Let R be the longest
radius and O the largest size of an offset. For a probe x of radius r and direction u, and an entry
y of radius r', direction v and offset o, put

    s = r R + O,    w = r R / s,    z = O / s,    t = r' / R,
    P = (w u, w, z),    Q = (t v, E t, (o + E |o|) / O).

Then P.Q = (x.y + o) / s + E A, where A = w t + z |o| / O is at most 1. By the Cauchy-Schwarz
inequality, the sizes of the product's terms add up to at most (1 + E) A. The card errs in 3 ways:

1. Each value is rounded to float16 by way of float32, which changes it by a share under 2^-11 +
   2^-21. The product of two float16 values is exact in float32, where ``Card`` has the n products
   summed. Tensor cores may cut a sum short and not round it (Fasi, Higham, Mikaitis and Pranesh,
   Numerical Behavior of NVIDIA Tensor Cores, 2021), so allow 2^-22 for each addition. Together
   these change each term by a share under g = exp(2^-10 + (n + 4) 2^-22) - 1, and the sum by under
   g (1 + E) A. With E = g / (1 - g) that is E A, which was added above.
2. P and Q are each multiplied by 2^7, so no sum overflows. A value under 2^-14 may still be lost.
   The sizes of either's values add up to at most 2^7 (sqrt(n) + 2), so such losses come to under
   2^-5 (sqrt(n) + 2). The bar is lowered by that. Taking the offsets from the bar in float64 can
   lose more where they dwarf s, and the half of ``Screen.rounding`` that is spare covers that.
3. The sum is rounded to float16. The bar is rounded down to float16, so a sum that reached it
   still does.

So no pair that reaches its floor is lost, whatever the data. One very long entry makes the bound
loose for its block, which costs only time. Survivors are scored on the CPU, as any others are.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import expm1, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.compute.devices import Card
from faceaudit.search import Floats, Integers, Pairs
from faceaudit.search.screen import UNDERFLOW, Sketch

# A product of two blocks, and the marks of its survivors, take 400 MB of the card.
PROBES_PER_BLOCK = 4096
ENTRIES_PER_BLOCK = 2**15
VALUES_PER_BLOCK = 2**24
MOST_DIMENSIONS = 2**20  # Up to here g is under 0.3, as the bound needs.
WORDS_FETCHED = 2**17  # At once, so that memory stays small even where every pair survives.

SCALE = 2.0**7
BEYOND_ANY_SUM = 60_000.0
# Tensor cores want every side to be a multiple of this. It is also the marks in a 64-bit word.
MULTIPLE = 8

OnCard = Any  # An array of the card's array module.


@dataclass(frozen=True)
class CardEntries:
    """A block of entries: their Q on the card, and the block's R, O and median offset."""

    values: OnCard
    count: int
    radius: float
    offset: float
    median: float

    @classmethod
    def encode(cls, sketch: Sketch, card: Card) -> "CardEntries":
        count, dimensions = sketch.directions.shape
        radius = float(sketch.radii.max())
        median = float(np.median(sketch.offsets))
        offsets = sketch.offsets - median
        offset = max(float(np.abs(offsets).max()), UNDERFLOW)
        g = expm1(2**-10 + (_padded(dimensions + 2) + 4) * 2**-22)
        error, t, o = g / (1 - g), sketch.radii / radius, offsets / offset
        values = card.run(_extend, sketch.directions, t, error * t, o + error * np.abs(o))
        return cls(values, count, radius, offset, median)


@dataclass(frozen=True)
class CardProbes:
    """A block of probes. Only their directions stay on the card, since P depends on the entries."""

    card: Card
    directions: OnCard
    radii: Floats
    offsets: Floats

    @classmethod
    def encode(cls, sketch: Sketch, card: Card) -> "CardProbes":
        directions = card.run(lambda xp: xp.asarray(sketch.directions))
        return cls(card, directions, sketch.radii, sketch.offsets)

    def survivors(self, entries: CardEntries, bars: Floats) -> Iterator[Pairs]:
        """Pairs (probe, entry) whose bound reaches the probe's bar, in runs of entries."""
        lengths = self.radii * entries.radius
        s = lengths + entries.offset
        values = self.card.run(
            _extend, self.directions, lengths / s, lengths / s, entries.offset / s
        )
        own_bars = np.full(len(values), BEYOND_ANY_SUM)  # No probe that only pads survives.
        with np.errstate(over="ignore"):
            own_bars[: len(bars)] = (bars - self.offsets - entries.median) / s * SCALE**2
        own_bars -= 2**-5 * (sqrt(values.shape[1]) + 2)
        half_bars = _rounded_down(np.clip(own_bars, -BEYOND_ANY_SUM, BEYOND_ANY_SUM))

        start, size = 0, len(entries.values)
        while start < entries.count:
            found = self.card.run(_marked_words, entries.values, start, size, values, half_bars)
            if found is None:
                size = _padded(size // 2)
                continue
            places, words = found
            word, byte = np.divmod(np.flatnonzero(words.view(np.bool_)), MULTIPLE)
            j, i = np.divmod(places[word] * MULTIPLE + byte, len(values))
            real = start + j < entries.count
            yield i[real], start + j[real]
            start += size


def _padded(count: int) -> int:
    return count + -count % MULTIPLE


def _rounded_down(values: Floats) -> NDArray[np.float16]:
    nearest = values.astype(np.float16)
    return np.where(nearest > values, np.nextafter(nearest, np.float16(-np.inf)), nearest)


def _extend(xp: Any, directions: OnCard, weights: Floats, *columns: Floats) -> OnCard:
    """P or Q in float16: each direction times its weight, then the ``columns``, then zeros."""
    count, dimensions = directions.shape
    terms = xp.asarray((SCALE * np.column_stack([weights, *columns])).astype(np.float32))
    values = xp.zeros((_padded(count), _padded(dimensions + len(columns))), np.float16)
    values[:count, :dimensions] = xp.asarray(directions) * terms[:, :1]
    values[:count, dimensions : dimensions + len(columns)] = terms[:, 1:]
    return values


def _marked_words(
    xp: Any, entries: OnCard, start: int, size: int, probes: OnCard, bars: NDArray[np.float16]
) -> tuple[Integers, NDArray[np.uint64]] | None:
    """Mark survivors with a byte a pair. Gives the places and bytes of the words that hold a mark,
    which are far quicker to find than single marks. None if there are too many to fetch."""
    marks = entries[start : start + size] @ probes.T >= xp.asarray(bars)
    words = marks.ravel().view(np.uint64)
    places = xp.flatnonzero(words)
    if len(places) > WORDS_FETCHED and size > MULTIPLE:
        return None
    return xp.asnumpy(places), xp.asnumpy(words[places])
