"""Panels as SVG or as a matplotlib figure.

Colour never carries meaning alone: lines differ in dash and marker too.
"""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from faceaudit.report.drawing import COLOURS, WIDTH, Dots, HeatMap, Lines, Panel

_GAP = 0.24
_INK, _FAINT, _RULE = "#1c2430", "#5b6675", "#dfe3e8"
_PAPER = {"facecolor": "white", "linewidth": 0, "pad": 1}
_NOTE: dict[str, Any] = {"color": _FAINT, "style": "italic", "size": 8.5, "bbox": _PAPER}
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^DvPX*"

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
    match panel.plot:
        case Dots():
            _dots(axes, panel.plot)
        case Lines():
            _lines(axes, panel.plot)
        case HeatMap():
            _heat_map(axes, panel.plot)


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
    handles = []
    for i, curve in enumerate(plot.curves):
        handles += axes.plot(
            curve.x,
            curve.y,
            color=COLOURS[i],
            linestyle=_DASHES[i % len(_DASHES)],
            linewidth=1.6,
            marker="" if curve.marked is None else _MARKERS[i],
            markevery=curve.marked or [],
            drawstyle="steps-post" if plot.steps else "default",
        )
    if plot.y.anchor is not None:
        axes.axhline(plot.y.anchor, color=_RULE, linewidth=0.8, zorder=0)
    if plot.guide is not None:
        axes.axvline(plot.guide, color=_INK, linewidth=0.8)
    for axis, scale, set_scale in (
        (axes.xaxis, plot.x, axes.set_xscale),
        (axes.yaxis, plot.y, axes.set_yscale),
    ):
        if scale.deviate:
            _space_as_deviates(axes, plot, upright=axis is axes.yaxis)
        elif scale.log:
            least, most = axis.get_data_interval()
            if 0 < least <= most < 1.001 * least:  # A flat curve gives the axis no length.
                (axes.set_ylim if axis is axes.yaxis else axes.set_xlim)(least / 2, 2 * most)
            set_scale("log", nonpositive="mask")
            low, high = axis.get_view_interval()
            steps = (1, 2, 5) if high < 150 * low else (1,)
            is_narrow = high < 5 * low  # Too few of those steps would fall within it.
            axis.set_major_locator(
                MaxNLocator(4, steps=[1, 2, 5, 10])
                if is_narrow
                else mpl.ticker.LogLocator(subs=steps, numticks=9)
            )
            axis.set_minor_locator(NullLocator())
        else:
            if scale.percent and not any(axis.get_data_interval()):  # No rate is below nothing.
                (axes.set_ylim if axis is axes.yaxis else axes.set_xlim)(-0.002, 0.05)
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(_PERCENT if scale.percent else _PLAIN)
        axis.set_label_text(scale.label)
    axes.grid()
    if plot.legend_columns:
        axes.figure.legend(
            handles, [curve.label for curve in plot.curves], loc="lower center",
            ncols=plot.legend_columns, frameon=False, borderaxespad=0, labelspacing=0.45,
            handlelength=2.8, columnspacing=1.2,
        )  # fmt: skip


def _space_as_deviates(axes: Axes, plot: Lines, *, upright: bool) -> None:
    from scipy.special import ndtr, ndtri  # Slow to import, and only a DET curve needs it.

    axis = axes.yaxis if upright else axes.xaxis
    set_scale = axes.set_yscale if upright else axes.set_xscale
    set_scale("function", functions=(lambda p: ndtri(np.clip(p, 1e-15, 1 - 1e-15)), ndtr))
    low, high = ndtri(axis.get_data_interval()) + np.array([-0.15, 0.15])
    marks = [(one.y if upright else one.x)[at] for one in plot.curves for at in one.marked or []]
    # Past a half, one error is so common that the other is of no interest.
    high = min(high, max(low + 2, 0.3, *ndtri(marks) + 0.15))
    (axes.set_ylim if upright else axes.set_xlim)(ndtr(low), ndtr(high))
    ticks: list[float] = []  # Round rates, far enough apart to be read.
    for rate in (*(10.0**-n for n in range(2, 10)), 0.1, 0.5, 0.9, 0.99, 0.05, 0.2, 0.3, 0.02, 0.7):
        apart = all(abs(ndtri(rate) - ndtri(tick)) > (high - low) / 6 for tick in ticks)
        ticks += [rate] * bool(apart and low <= ndtri(rate) <= high)
    axis.set_major_locator(mpl.ticker.FixedLocator(sorted(ticks)))


def _heat_map(axes: Axes, plot: HeatMap) -> None:
    top = np.nanmax(plot.values) or 1.0
    axes.pcolormesh(plot.values, cmap="Oranges", vmin=0, vmax=1.15 * top, edgecolor="white")
    for (row, column), value in np.ndenumerate(plot.values):
        axes.text(
            column + 0.5,
            row + 0.5,
            plot.cells[row][column],
            ha="center",
            va="center",
            color="white" if value > 0.75 * top else _INK,
            size=8.5 if len(plot.columns) < 7 else 7,
        )
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if plot.slanted else {}
    )
    axes.set_xticks(np.arange(len(plot.columns)) + 0.5, plot.columns, color=_INK, **slant)
    axes.set_yticks(np.arange(len(plot.rows)) + 0.5, plot.rows, color=_INK)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.figure.supxlabel(plot.axes_are, y=0.01, color=_FAINT, size=9)
