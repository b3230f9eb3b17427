"""The three kinds of panel, laid out and with their words chosen. Lengths are in inches.

Every panel is as wide as a phone, so that its text stays readable there; a wide screen sets two
side by side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WIDTH = 4.5
COLOURS = ("#0b62a4", "#c4500a", "#007f5f", "#9a4f87", "#1c2430", "#a87700", "#3a93c9", "#777777")
_ABOVE = 0.42

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Scale:
    label: str
    percent: bool = False
    log: bool = False
    anchor: float | None = None
    """A value that the axis must reach, so that a small gap does not look large."""
    deviate: bool = False
    """Rates spaced as normal deviates, as on a DET curve."""


class Row(NamedTuple):
    """A heading, or a label with its rate or a note in the rate's place."""

    lines: list[str]
    indent: float = 0.005
    value: str | None = None
    """As it is printed. A heading has none."""
    dot: tuple[float, float, float] | None = None
    """The rate and its limits."""

    @property
    def height(self) -> float:
        """In rows of one line."""
        return 0.3 + 0.7 * len(self.lines)


@dataclass(frozen=True)
class Dots:
    rows: Sequence[Row]
    x: Scale
    limits: tuple[float, float]
    label_at: float
    """The middle of the axis's label, as a share of the axis."""
    ticks: int
    colour: str
    guide: float | None


class Curve(NamedTuple):
    label: str
    x: Floats
    y: Floats
    marked: list[int] | None


@dataclass(frozen=True)
class Lines:
    curves: Sequence[Curve]
    x: Scale
    y: Scale
    guide: float | None
    steps: bool
    legend_columns: int
    """0 for no legend."""


@dataclass(frozen=True)
class HeatMap:
    values: Floats
    cells: Sequence[Sequence[str]]
    rows: Sequence[str]
    columns: Sequence[str]
    slanted: bool
    axes_are: str


@dataclass(frozen=True)
class Panel:
    """One plot with its title, and the room around it."""

    title: str
    plot: Dots | Lines | HeatMap
    plot_height: float
    left: float
    right: float
    below: float

    @property
    def height(self) -> float:
        return _ABOVE + self.plot_height + self.below
