"""What the neural detectors share: rows of findings, and thinning those that overlap.

A row holds left, top, right, bottom and a score, then the x and y of any five landmarks.
"""

import numpy as np
from numpy.typing import NDArray

from faceaudit.systems.pipeline import Box, Face

Rows = NDArray[np.float64]
SCORE = 4


def suppress(rows: Rows, limit: float, *, of_smaller: bool = False, edge: int = 0) -> Rows:
    """The surest rows first, less each that overlaps a surer one by more than ``limit``.

    Overlap is a share of the two boxes' union, or else of the smaller box. An ``edge`` of 1
    counts a box's last row and column as inside it.
    """
    rows = rows[np.isfinite(rows).all(axis=1) & (rows[:, 2:4] > rows[:, :2]).all(axis=1)]
    areas = (rows[:, 2:4] - rows[:, :2] + edge).prod(axis=1)
    waiting, kept = np.argsort(-rows[:, SCORE], kind="stable"), []
    while len(waiting):
        best, rest = waiting[0], waiting[1:]
        kept.append(best)
        starts = np.maximum(rows[best, :2], rows[rest, :2])
        ends = np.minimum(rows[best, 2:4], rows[rest, 2:4])
        shared = np.maximum(ends - starts + edge, 0).prod(axis=1)
        union = areas[best] + areas[rest] - shared
        whole = np.minimum(areas[best], areas[rest]) if of_smaller else union
        waiting = rest[shared <= limit * whole]
    return rows[kept]


def cells(indices: NDArray[np.intp], columns: int) -> Rows:
    """The x and y of a grid's cells, which are numbered row by row."""
    return np.column_stack([indices % columns, indices // columns]).astype(np.float64)


def as_rows(corners: Rows, scores: Rows, landmarks: Rows, scale: float | Rows) -> Rows:
    """Rows from points of shape (n, 2, 2) and (n, 5, 2), multiplied by ``scale``."""
    return np.column_stack(
        [(corners * scale).reshape(-1, 4), scores, (landmarks * scale).reshape(-1, 10)]
    )


def as_faces(rows: Rows) -> list[Face]:
    return [Face(Box(*map(round, row[:4].tolist())), row[5:].reshape(5, 2)) for row in rows]
