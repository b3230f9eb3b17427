"""The few kinds of drawing that reports use, as SVG or as a matplotlib figure.

Every panel is as wide as a phone, so that its text stays readable there; a wide screen sets two
side by side. Colour never carries meaning alone: lines differ in dash and marker too.
"""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from unicodedata import east_asian_width

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from faceaudit.report.phrases import percent, rounded
from faceaudit.text import printable

_WIDTH = 4.5  # inches, as are all lengths here
_ABOVE = 0.42
_GAP = 0.24
_LINE = 0.23
_LETTER = 0.071
_WIDEST_LABEL = 2.0
_VALUES = 0.62
_MOST_ROWS = 54
"""Of one line each, in a panel that is still legible on a printed page."""
_INK, _FAINT, _RULE = "#1c2430", "#5b6675", "#dfe3e8"
COLOURS = ("#0b62a4", "#c4500a", "#007f5f", "#9a4f87", "#1c2430", "#a87700", "#3a93c9", "#777777")
_PAPER = {"facecolor": "white", "linewidth": 0, "pad": 1}
_NOTE: dict[str, Any] = {"color": _FAINT, "style": "italic", "size": 8.5, "bbox": _PAPER}
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^DvPX*"
MOST_LINES = len(COLOURS)

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "faceaudit",
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "font.size": 9.5,
    "text.color": _INK,
    "axes.labelcolor": _FAINT,
    "axes.edgecolor": _FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _RULE,
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
}

_PERCENT = FuncFormatter(lambda value, _: f"{100 * value:.4g}%")
_PLAIN = FuncFormatter(lambda value, _: f"{value:,.10g}")


@dataclass(frozen=True)
class Dot:
    """A rate with its interval, or with ``note`` in their place."""

    label: str
    value: float | None
    low: float | None
    high: float | None
    note: str = ""


@dataclass(frozen=True)
class Scale:
    label: str
    percent: bool = False
    log: bool = False
    anchor: float | None = None
    """A value that the axis must reach, so that a small gap does not look large."""
    deviate: bool = False
    """Rates spaced as normal deviates, as on a DET curve."""


@dataclass(frozen=True)
class Panel:
    """One plot with its title. Nothing is drawn until ``svg`` or ``figure`` is called."""

    title: str
    paint: Callable[[Axes], None]
    plot_height: float
    left: float
    right: float
    below: float

    @property
    def height(self) -> float:
        return _ABOVE + self.plot_height + self.below

    def draw(self, canvas: FigureBase) -> None:
        """Fill a figure, or a part of one, that has this panel's size."""
        top = 1 - 0.08 / self.height
        canvas.suptitle(_short(self.title, 52), x=0.005, y=top, ha="left", weight="bold", size=10.5)
        across = self.left / _WIDTH, 1 - (self.left + self.right) / _WIDTH
        up = self.below / self.height, self.plot_height / self.height
        self.paint(canvas.add_axes((across[0], up[0], across[1], up[1])))


class NotebookFigure(Figure):
    """IPython shows a plain ``Figure`` as a picture only once pyplot has chosen a backend."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


@contextmanager
def _style() -> Iterator[None]:
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        yield


def figure(panels: Sequence[Panel]) -> Figure:
    """The panels in rows of two, as a wide screen shows them in the report."""
    rows = [panels[start : start + 2] for start in range(0, len(panels), 2)]
    heights = [max(panel.height for panel in row) + _GAP for row in rows]
    widths = [_GAP / 2, _WIDTH, _GAP / 2] * len(rows[0])
    with _style():
        whole = NotebookFigure((sum(widths), sum(heights)))
        for number, row in enumerate(rows):
            for column, panel in enumerate(row):
                # Panels differ in height, so each has a grid that sets it at the top of its row.
                above = sum(heights[:number]) + _GAP / 2
                spans = [above, panel.height, sum(heights) - above - panel.height]
                grid = whole.add_gridspec(3, len(widths), height_ratios=spans, width_ratios=widths)
                panel.draw(whole.add_subfigure(grid[1, 3 * column + 1]))
    return whole


def svg(panel: Panel) -> str:
    """One panel as an ``svg`` element that is the same on every run."""
    file = io.StringIO()
    with _style(), warnings.catch_warnings():
        # Text is kept as text, so the reader's fonts draw the scripts that ours lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|.*does not support .* natively")
        canvas = Figure((_WIDTH, panel.height))
        panel.draw(canvas)
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        canvas.savefig(file, format="svg", metadata=no_metadata)
    text = file.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :])


def _short(label: str, letters: int = 26) -> str:
    """``label`` cut in the middle if it is long: labels often differ only at their ends."""
    label = printable(label)
    half = letters // 2
    return label if len(label) <= letters else f"{label[: half - 1]}…{label[-half:]}"


def _length(label: str) -> float:
    """About how long ``label`` is on the page. Capitals and East Asian letters are wide."""
    return _LETTER * sum(
        1.9 if east_asian_width(c) in "WF" else 1.45 if c.isupper() or c in "mw@…" else 1
        for c in label
    )


def _wrapped(label: str) -> list[str]:
    """A group's label in up to three lines, each narrow enough to leave room for the plot."""
    label = printable(label)
    letters = max(8, int(_WIDEST_LABEL * len(label) / (_length(label) or 1)))
    lines = textwrap.wrap(label, letters) or [""]
    return lines if len(lines) <= 3 else [*lines[:2], f"…{label[1 - letters :]}"]


def dots(
    title: str, x: Scale, blocks: Mapping[str, Sequence[Dot]], colour: str, *, guide: bool = True
) -> list[Panel]:
    """Rates with intervals, in blocks under headings. The first dot can set a ``guide`` line.

    More than would fit a printed page go into several panels, on one scale.
    """
    every = [dot for block in blocks.values() for dot in block]
    ends = [end for dot in every for end in (dot.low, dot.high) if end is not None] or [0.0, 1.0]
    ends += [] if x.anchor is None else [x.anchor]
    low, high = min(ends), max(ends)
    margin = 0.03 * (high - low) or 0.5
    left = min(0.25 + max(_length(line) for dot in every for line in _wrapped(dot.label)), 2.9)
    plot_width = _WIDTH - left - _VALUES

    def paint(rows: list[_Row], axes: Axes) -> None:
        heights = np.array([row.height for row in rows])
        middles = heights.cumsum() - heights / 2
        axes.set_ylim(heights.sum(), 0)
        axes.set_xlim(low - margin, high + margin)
        # Under a narrow plot, a centred label would run off the panel.
        axes.set_xlabel(x.label, x=min(0.5, (_WIDTH - left - _length(x.label) / 2) / plot_width))
        axes.xaxis.set_major_formatter(_PERCENT if x.percent else _PLAIN)
        ticks = 4 if plot_width > 2.2 else 2
        axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10]))
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x")
        if guide and every[0].value is not None:
            axes.axvline(every[0].value, color=_FAINT, linestyle=":", linewidth=1)
        across = mpl.transforms.blended_transform_factory(
            axes.figure.transSubfigure, axes.transData
        )
        rated = []
        for y, (lines, dot, indent) in zip(middles, rows, strict=True):
            write = partial(axes.text, y=y, transform=across, va="center")
            if dot is None:
                write(indent, s=lines[0], weight="bold", bbox=_PAPER)
                continue
            write(indent, s="\n".join(lines))
            if dot.value is None or dot.low is None or dot.high is None:
                write(0.99, s=dot.note, ha="right", **_NOTE)
                continue
            write(0.99, s=percent(dot.value) if x.percent else rounded(dot.value, 4), ha="right")
            rated.append((y, dot.value, dot.low, dot.high))
        if rated:
            ys, values, lows, highs = zip(*rated, strict=True)
            axes.hlines(ys, lows, highs, color=colour, linewidth=2, alpha=0.55)
            axes.plot(values, ys, "o", color=colour, markersize=5.5, clip_on=False)

    pages = _pages(blocks)
    return [
        Panel(
            title + f" ({number} of {len(pages)})" * (len(pages) > 1),
            partial(paint, rows),
            _LINE * sum(row.height for row in rows),
            left,
            _VALUES,
            0.55,
        )
        for number, rows in enumerate(pages, 1)
    ]


class _Row(NamedTuple):
    """A dot, or a heading."""

    lines: list[str]
    dot: Dot | None = None
    indent: float = 0.005

    @property
    def height(self) -> float:
        return 0.3 + 0.7 * len(self.lines)


def _pages(blocks: Mapping[str, Sequence[Dot]]) -> list[list[_Row]]:
    """The rows of each panel. A block that runs on has its heading again."""
    pages: list[list[_Row]] = [[]]
    for heading, block in blocks.items():
        above = [_Row([_short(heading, 44)])] if heading else []
        for place, dot in enumerate(block):
            row = _Row(_wrapped(dot.label), dot, 0.03 if heading else 0.005)
            if sum(one.height for one in (*pages[-1], *above, row)) > _MOST_ROWS:
                pages.append([])
            pages[-1] += [*above, row] if not place or not pages[-1] else [row]
    return pages


def lines(
    title: str,
    x: Scale,
    y: Scale,
    series: Mapping[str, tuple[ArrayLike, ArrayLike]],
    *,
    marked: Mapping[str, Sequence[int]] | None = None,
    guide: float | None = None,
    steps: bool = False,
) -> Panel:
    """Curves. ``marked`` picks each one's points to mark; ``guide`` is a vertical line's place."""
    labels = [_short(label) for label in series]
    columns = 3 if max(map(len, labels)) <= 9 else 2 if max(map(len, labels)) <= 19 else 1
    legend_rows = -(-len(labels) // columns) if len(labels) > 1 else 0

    def paint(axes: Axes) -> None:
        handles = []
        for i, (label, (xs, ys)) in enumerate(series.items()):
            chosen = list((marked or {}).get(label, []))
            handles += axes.plot(
                xs,
                ys,
                color=COLOURS[i],
                linestyle=_DASHES[i % len(_DASHES)],
                linewidth=1.6,
                marker=_MARKERS[i] if marked else "",
                markevery=chosen,
                drawstyle="steps-post" if steps else "default",
            )
        if y.anchor is not None:
            axes.axhline(y.anchor, color=_RULE, linewidth=0.8, zorder=0)
        if guide is not None:
            axes.axvline(guide, color=_INK, linewidth=0.8)
        for axis, scale, set_scale in (
            (axes.xaxis, x, axes.set_xscale),
            (axes.yaxis, y, axes.set_yscale),
        ):
            if scale.deviate:
                set_scale(
                    "function", functions=(lambda p: ndtri(np.clip(p, 1e-15, 1 - 1e-15)), ndtr)
                )
                low, high = ndtri(axis.get_data_interval()) + np.array([-0.15, 0.15])
                # Past a half, one error is so common that the other is of no interest.
                high = min(
                    high, max(low + 2, 0.3, *ndtri(_marked(axes, axis is axes.yaxis)) + 0.15)
                )
                (axes.set_ylim if axis is axes.yaxis else axes.set_xlim)(ndtr(low), ndtr(high))
                axis.set_major_locator(mpl.ticker.FixedLocator(_deviate_ticks(low, high)))
            elif scale.log:
                set_scale("log", nonpositive="mask")
                low, high = axis.get_view_interval()
                axis.set_major_locator(
                    mpl.ticker.LogLocator(subs=(1, 2, 5) if high < 150 * low else (1,), numticks=9)
                )
                axis.set_minor_locator(NullLocator())
            else:
                axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(_PERCENT if scale.percent else _PLAIN)
            axis.set_label_text(scale.label)
        axes.grid()
        if legend_rows:
            axes.figure.legend(
                handles, labels, loc="lower center", ncols=columns, frameon=False, borderaxespad=0,
                labelspacing=0.45, handlelength=2.8, columnspacing=1.2,
            )  # fmt: skip

    return Panel(title, paint, 2.2, 0.8, 0.2, 0.58 + 0.21 * legend_rows)


def _marked(axes: Axes, upright: bool) -> list[float]:
    """Where the curves' markers are along one axis."""
    return [
        float(place)
        for line in axes.lines
        for place in np.asarray(line.get_xydata())[
            np.array(line.get_markevery(), int), int(upright)
        ]
    ]


def _deviate_ticks(low: float, high: float) -> list[float]:
    """Round rates between two normal deviates, far enough apart to be read."""
    ticks: list[float] = []
    for rate in (*(10.0**-n for n in range(2, 10)), 0.1, 0.5, 0.9, 0.99, 0.05, 0.2, 0.3, 0.02, 0.7):
        apart = all(abs(ndtri(rate) - ndtri(tick)) > (high - low) / 6 for tick in ticks)
        ticks += [rate] * bool(apart and low <= ndtri(rate) <= high)
    return sorted(ticks)


def heat_map(
    title: str, rows: Sequence[str], columns: Sequence[str], rates: ArrayLike, axes_are: str
) -> Panel:
    """A grid of rates, each printed in its cell."""
    values = np.asarray(rates, float)
    row_labels, column_labels = ([_short(name, 18) for name in names] for names in (rows, columns))
    left = 0.2 + _LETTER * max(map(len, row_labels))
    crowded = _LETTER * max(map(len, column_labels)) > (_WIDTH - left) / len(columns) - 0.08
    below = 0.6 + (0.7 * _LETTER * max(map(len, column_labels)) if crowded else 0)

    def paint(axes: Axes) -> None:
        top = np.nanmax(values) or 1.0
        axes.pcolormesh(values, cmap="Oranges", vmin=0, vmax=1.15 * top, edgecolor="white")
        for (row, column), value in np.ndenumerate(values):
            ink = "white" if value > 0.75 * top else _INK
            axes.text(
                column + 0.5,
                row + 0.5,
                percent(value),
                ha="center",
                va="center",
                color=ink,
                size=8.5 if len(columns) < 7 else 7,
            )
        slant: dict[str, Any] = (
            {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        )
        axes.set_xticks(np.arange(len(columns)) + 0.5, column_labels, color=_INK, **slant)
        axes.set_yticks(np.arange(len(rows)) + 0.5, row_labels, color=_INK)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.figure.supxlabel(textwrap.fill(axes_are, 64), y=0.01, color=_FAINT, size=9)

    return Panel(title, paint, 0.36 * len(rows), left, 0.05, below)
