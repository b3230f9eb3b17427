"""Panels as SVG or as a matplotlib figure.

Colour never carries meaning alone: lines differ in dash and marker too.
"""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import (
    FixedLocator,
    FuncFormatter,
    Locator,
    LogLocator,
    MaxNLocator,
    NullLocator,
)
from numpy.typing import NDArray

from faceaudit.report.drawing import COLOURS, WIDTH, Dots, HeatMap, Lines, Panel, Scale
from faceaudit.report.phrases import percent

_GAP = 0.24
_INK, _FAINT, _RULE = "#1c2430", "#5b6675", "#dfe3e8"
_PAPER = {"facecolor": "white", "linewidth": 0, "pad": 1}
_NOTE: dict[str, Any] = {"color": _FAINT, "style": "italic", "size": 8.5, "bbox": _PAPER}
_SLANT: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^DvPX*"
_ROUND_RATES = (*(10.0**-n for n in range(2, 10)), 0.1, 0.5, 0.9, 0.99, 0.05, 0.2, 0.3, 0.02, 0.7)
"""The ticks of a DET curve, in order of preference."""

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
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.labelspacing": 0.45,
    "legend.handlelength": 2.8,
    "legend.columnspacing": 1.2,
    "grid.color": _RULE,
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
}

_PERCENT = FuncFormatter(lambda value, _: f"{100 * value:.4g}%")
_PLAIN = FuncFormatter(lambda value, _: f"{value:,.10g}")

_Setter = Callable[..., object]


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
    widths = [_GAP / 2, WIDTH, _GAP / 2] * len(rows[0])
    with _style():
        whole = NotebookFigure((sum(widths), sum(heights)))
        for number, row in enumerate(rows):
            for column, panel in enumerate(row):
                # Panels differ in height, so each has a grid that sets it at the top of its row.
                above = sum(heights[:number]) + _GAP / 2
                spans = [above, panel.height, sum(heights) - above - panel.height]
                grid = whole.add_gridspec(3, len(widths), height_ratios=spans, width_ratios=widths)
                _draw(panel, whole.add_subfigure(grid[1, 3 * column + 1]))
    return whole


def svgs(panels: Sequence[Panel]) -> list[str]:
    """Each panel as an ``svg`` element that is the same on every run."""
    with _style(), warnings.catch_warnings():
        # Text is kept as text, so the reader's fonts draw the scripts that ours lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|.*does not support .* natively")
        return [_svg(panel) for panel in panels]


def _svg(panel: Panel) -> str:
    file, canvas = io.StringIO(), Figure((WIDTH, panel.height))
    _draw(panel, canvas)
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    canvas.savefig(file, format="svg", metadata=no_metadata)
    text = file.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :])


def _draw(panel: Panel, canvas: FigureBase) -> None:
    """Fill a figure, or a part of one, that has the panel's size."""
    top = 1 - 0.08 / panel.height
    canvas.suptitle(panel.title, x=0.005, y=top, ha="left", weight="bold", size=10.5)
    across = panel.left / WIDTH, 1 - (panel.left + panel.right) / WIDTH
    up = panel.below / panel.height, panel.plot_height / panel.height
    axes = canvas.add_axes((across[0], up[0], across[1], up[1]))
    match panel:
        case Dots():
            _dots(axes, panel)
        case Lines():
            _lines(axes, panel)
        case HeatMap():
            _heat_map(axes, panel)


def _dots(axes: Axes, plot: Dots) -> None:
    heights = np.array([row.height for row in plot.rows])
    axes.set_ylim(heights.sum(), 0)
    axes.set_xlim(*plot.limits)
    axes.set_xlabel(plot.x.label, x=plot.label_at)
    axes.xaxis.set_major_formatter(_PERCENT if plot.x.percent else _PLAIN)
    axes.xaxis.set_major_locator(MaxNLocator(plot.ticks, steps=[1, 2, 2.5, 5, 10]))
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    if plot.guide is not None:
        axes.axvline(plot.guide, color=_FAINT, linestyle=":", linewidth=1)
    across = mpl.transforms.blended_transform_factory(axes.figure.transSubfigure, axes.transData)
    rated = []
    for y, row in zip(heights.cumsum() - heights / 2, plot.rows, strict=True):
        write = partial(axes.text, y=y, transform=across, va="center")
        if row.value is None:
            write(row.indent, s=row.lines[0], weight="bold", bbox=_PAPER)
            continue
        write(row.indent, s="\n".join(row.lines))
        write(0.99, s=row.value, ha="right", **({} if row.dot else _NOTE))
        rated += [(y, *row.dot)] if row.dot else []
    if rated:
        ys, values, lows, highs = zip(*rated, strict=True)
        axes.hlines(ys, lows, highs, color=plot.colour, linewidth=2, alpha=0.55)
        axes.plot(values, ys, "o", color=plot.colour, markersize=5.5, clip_on=False)


def _lines(axes: Axes, plot: Lines) -> None:
    handles, marks = [], np.empty((2, 0))
    for i, curve in enumerate(plot.curves):
        marked = plot.marked[i] if plot.marked else []
        marks = np.hstack([marks, curve[:, marked]])
        handles += axes.plot(
            *curve,
            color=COLOURS[i],
            linestyle=_DASHES[i % len(_DASHES)],
            linewidth=1.6,
            marker=_MARKERS[i] if plot.marked else "",
            markevery=marked,
            drawstyle="steps-post" if plot.steps else "default",
        )
    if plot.y.anchor is not None:
        axes.axhline(plot.y.anchor, color=_RULE, linewidth=0.8, zorder=0)
    if plot.guide is not None:
        axes.axvline(plot.guide, color=_INK, linewidth=0.8)
    _scale(axes.xaxis, plot.x, marks[0], axes.set_xscale, axes.set_xlim)
    _scale(axes.yaxis, plot.y, marks[1], axes.set_yscale, axes.set_ylim)
    axes.grid()
    if plot.legend_rows:
        axes.figure.legend(handles, plot.labels, loc="lower center", ncols=plot.columns)


def _scale(
    axis: Axis, scale: Scale, marks: NDArray[Any], set_scale: _Setter, set_limits: _Setter
) -> None:
    """Space one axis of some curves, and choose its ticks. ``marks`` must stay in view."""
    least, most = axis.get_data_interval()
    ticks: Locator = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10])
    if scale.deviate:
        from scipy.special import ndtr, ndtri  # Slow to import, and only a DET curve needs it.

        set_scale("function", functions=(lambda p: ndtri(np.clip(p, 1e-15, 1 - 1e-15)), ndtr))
        low, high = float(ndtri(least)) - 0.15, float(ndtri(most)) + 0.15
        # Past a half, one error is so common that the other is of no interest.
        high = min(high, max(low + 2, 0.3, *ndtri(marks) + 0.15))
        set_limits(ndtr(low), ndtr(high))
        rates: list[float] = []  # Those that are far enough apart to be read.
        for rate in _ROUND_RATES:
            apart = all(abs(ndtri(rate) - ndtri(other)) > (high - low) / 6 for other in rates)
            rates += [rate] * bool(apart and low <= ndtri(rate) <= high)
        ticks = FixedLocator(sorted(rates))
    elif scale.log:
        if 0 < least <= most < 1.001 * least:  # A flat curve gives the axis no length.
            set_limits(least / 2, 2 * most)
        set_scale("log", nonpositive="mask")
        low, high = axis.get_view_interval()
        ticks = LogLocator(subs=(1, 2, 5) if high < 150 * low else (1,), numticks=9)
        if high < 5 * low:  # Too few of those steps would fall within it.
            ticks = MaxNLocator(4, steps=[1, 2, 5, 10])
        axis.set_minor_locator(NullLocator())
    elif scale.percent and least == most == 0:  # No rate is below nothing.
        set_limits(-0.002, 0.05)
    axis.set_major_locator(ticks)
    axis.set_major_formatter(_PERCENT if scale.percent else _PLAIN)
    axis.set_label_text(scale.label)


def _heat_map(axes: Axes, plot: HeatMap) -> None:
    top = np.nanmax(plot.rates) or 1.0
    axes.pcolormesh(plot.rates, cmap="Oranges", vmin=0, vmax=1.15 * top, edgecolor="white")
    write = partial(axes.text, ha="center", va="center", size=8.5 if len(plot.columns) < 7 else 7)
    for (row, column), rate in np.ndenumerate(plot.rates):
        write(column + 0.5, row + 0.5, percent(rate), color="white" if rate > 0.75 * top else _INK)
    slant = _SLANT if plot.slanted else {}
    axes.set_xticks(np.arange(len(plot.columns)) + 0.5, plot.columns, color=_INK, **slant)
    axes.set_yticks(np.arange(len(plot.rows)) + 0.5, plot.rows, color=_INK)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.figure.supxlabel(plot.axes_are, y=0.01, color=_FAINT, size=9)
