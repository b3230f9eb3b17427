"""Whether the numbers in a text are a digitised head shape, from which a face could be drawn.

The numbers are read in each way that points are commonly written. A head shape is told by its
geometry, so the file's name does not matter, nor does a surface's unit.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

Table = NDArray[np.float64]

MIN_POINTS = 500
"""More than the densest cap of electrodes has, with its landmarks."""
_SAMPLE, _NEIGHBOURS, _MAX_COLUMNS, _MAX_ROWS = 1500, 24, 16, 20_000
_NUMBER = re.compile(r"(?<![^\W_])(?<!\.)[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\d.])")
_DECIMAL_COMMA = re.compile(r"(?<![\d,.])(\d+),(\d+)(?![\d.]|,[-\d])")
_NOT_A_VERTEX = ("vn ", "vt ", "f ", "facet ")  # The normals and faces of OBJ and STL.


def holds_head_shape(text: str) -> bool:
    """Whether text has ``MIN_POINTS`` or more points on a curved surface, or filling a head."""
    if len(text) < 6 * MIN_POINTS:
        return False
    return any(
        _is_head(table[:, first : first + 3])
        for reading in {text, _DECIMAL_COMMA.sub(r"\1.\2", text)}
        for table in _tables(reading)
        for first in range(min(table.shape[1], _MAX_COLUMNS) - 2)
    )


def _tables(text: str) -> Iterator[Table]:
    """The numbers as a point to a line, as a list for each axis, and as one run of points."""
    lines = text.splitlines()
    alike: dict[tuple[int, bool], list[list[str]]] = defaultdict(list)
    for line in lines[:: 1 + len(lines) // _MAX_ROWS]:
        if not line.lstrip().startswith(_NOT_A_VERTEX):
            row = _NUMBER.findall(line)
            alike[len(row), "." in line].append(row)  # A mesh's faces are whole numbers.
    tables = [rows for rows in alike.values() if len(rows) >= MIN_POINTS and len(rows[0]) > 2]
    yield from (np.array(rows, float) for rows in tables)
    if tables and len(tables[0][0]) <= _MAX_COLUMNS and len(tables[0][0]) % 3:
        return
    for parts in (lines, re.split(r"[\[\]<>]", text)):
        lists = [_NUMBER.findall(part) for part in parts if len(part) > 2 * MIN_POINTS]
        for axes in zip(lists[:_MAX_COLUMNS], lists[1:], lists[2:], strict=False):
            if len(axes[0]) == len(axes[1]) == len(axes[2]):
                yield np.array(axes, float).T
    if not tables or len(tables[0][0]) > _MAX_COLUMNS:
        run = np.array(_NUMBER.findall(text), float)
        for width in (3, 4, 5, 6, 7):  # A point may have a number, a colour or a normal.
            if len(run) >= width * MIN_POINTS:
                yield np.lib.stride_tricks.sliding_window_view(run, width + 2)[::width]


def _is_head(points: Table) -> bool:
    """Whether points spread in three dimensions, as a shell or as a solid head.

    Recordings and motion parameters follow a line, or make a cloud with no edge.
    """
    points = points[(np.abs(points) < 1e12).all(axis=1)]
    if len(points) < MIN_POINTS:
        return False
    low, high = np.percentile(points, [2, 98], axis=0)
    if (high - low).min() <= 0.15 * (high - low).max():
        return False
    points = np.unique(points, axis=0)
    if len(points) < MIN_POINTS or _are_directions(points):
        return False
    points = np.random.default_rng(0).permutation(points)
    # A dense sample shows fine folds, and a sparse one sees past noise and a stylus's strokes.
    if not (any(_is_shell(points[:n]) for n in (_SAMPLE, MIN_POINTS)) or _fills_head(points)):
        return False
    # A column that follows from another, such as its square, also makes a surface.
    shadows = (np.unique(points[:_SAMPLE, pair], axis=0) for pair in combinations(range(3), 2))
    return all(len(xy) > 200 and np.median(_neighbourhoods(xy)[0][:, 0]) > 0.4 for xy in shadows)


def _is_shell(points: Table) -> bool:
    """Whether many neighbourhoods are broad and flat, and face away from one centre."""
    points = points - points.mean(axis=0)
    whole = np.linalg.svd(points, compute_uv=False)
    if whole[2] <= 0.1 * whole[1]:
        return False
    spreads, normals = _neighbourhoods(points)
    least, middle, _ = spreads.T
    # The centre of the sphere that fits best, which for a face alone lies behind it.
    terms = np.column_stack([2 * points, np.ones(len(points))])
    outward = points[: len(normals)] - np.linalg.lstsq(terms, (points**2).sum(axis=1))[0][:3]
    faces_out = np.abs((normals * outward).sum(axis=1)) > 0.7 * np.linalg.norm(outward, axis=1)
    return bool(np.mean((middle > 0.45) & (least < 0.45 * middle) & faces_out) > 0.4)


def _fills_head(points: Table) -> bool:
    """Whether points fill a body of a head's size with a sharp edge, as a mesh of all tissues does.

    Noise has no edge: its 99th percentile of distance from the centre is 2.2 times its median.
    """
    spans = np.ptp(np.percentile(points, [1, 99], axis=0), axis=0)
    is_sized = any(spans.min() * mm > 110 and spans.max() * mm < 300 for mm in (1, 10, 1000))
    distances = np.linalg.norm((points - points.mean(axis=0)) / points.std(axis=0), axis=1)
    middle, edge = np.percentile(distances, [50, 99])
    return bool(len(points) >= 4 * MIN_POINTS and is_sized and edge < 1.6 * middle)


def _neighbourhoods(points: Table) -> tuple[Table, Table]:
    """Around each of the first points, the principal spreads and the direction of the least.

    The spreads are shares of the greatest, with the least first.
    """
    near = points[KDTree(points).query(points[:300], _NEIGHBOURS)[1]]
    _, spreads, axes = np.linalg.svd(near - near.mean(axis=1, keepdims=True), full_matrices=False)
    return spreads[:, ::-1] / spreads[:, :1], axes[:, -1]


def _are_directions(points: Table) -> bool:
    """Whether these are diffusion gradients: vectors on a few shells, the outermost of radius 1."""
    lengths = np.linalg.norm(points, axis=1)
    return bool(0.9 < lengths.max() < 1.1 and len(np.unique(lengths.round(2))) <= 10)
