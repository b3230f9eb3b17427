"""Choosing where in a frame to search for new faces, and how finely."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from faceaudit.inputs.images import Pixels
from faceaudit.systems.pipeline import Box

# Frames are compared by the mean colours of cells, which evens out the sensor's noise.
_CELL = 8
_CHANGE = 5
_MARGIN_CELLS = 3
# The pixels that a quick search and a fine search of a whole frame scan.
_QUICK, _FINE = 1280 * 720, 1920 * 1080
_SLIGHT = _QUICK / 4
_MOST_ZOOM = 2
# In samples.
_FINE_EVERY, _WHOLE_EVERY = 8, 16


class Search(NamedTuple):
    regions: list[Box]
    zoom: float


class Planner:
    """Plans each sample's search from the pictures alone, so that searches can run ahead."""

    def __init__(self) -> None:
        self._count = -1
        # Each cell as it was when last searched, so that slow changes add up.
        self._quick = self._fine = np.empty((0, 0, 3), dtype=np.int16)

    def plan(self, image: Pixels) -> Search:
        height, width = image.shape[:2]
        quick = min(math.sqrt(_QUICK / (width * height)), _MOST_ZOOM)
        fine = min(max(math.sqrt(_FINE / (width * height)), 1), _MOST_ZOOM)
        whole = [Box(0, 0, width - 1, height - 1)]
        cells = np.asarray(Image.fromarray(image).reduce(_CELL), dtype=np.int16)
        self._count += 1
        if cells.shape != self._fine.shape:
            self._quick, self._fine = cells, cells.copy()
            return Search(whole, fine)

        # A face that is uncovered bit by bit never lies within one change.
        if self._count % _WHOLE_EVERY == _WHOLE_EVERY - 2:
            self._quick = cells
            return Search(whole, quick)
        regions = _changed(cells, self._fine)
        cost = sum(region.area for region in regions) * fine**2
        if self._count % 2 and cost > _SLIGHT:  # Known faces are still followed in this sample.
            return Search([], quick)
        if cost <= _QUICK or self._count % _FINE_EVERY == 0:
            _remember(cells, regions, self._fine, self._quick)
            return Search(regions, fine)
        regions = _changed(cells, self._quick)
        _remember(cells, regions, self._quick)
        return Search(regions, quick)


def _changed(cells: NDArray[np.int16], before: NDArray[np.int16]) -> list[Box]:
    """Separate rectangles that hold every change, with a margin."""
    mask = (np.abs(cells - before) > _CHANGE).any(axis=2)
    mask = ndimage.maximum_filter(mask, size=2 * _MARGIN_CELLS + 1)
    while True:
        parts = ndimage.find_objects(ndimage.label(mask)[0])
        if all(mask[part].all() for part in parts):
            return [
                Box(x.start * _CELL, y.start * _CELL, x.stop * _CELL - 1, y.stop * _CELL - 1)
                for y, x in parts
            ]
        for part in parts:
            mask[part] = True


def _remember(cells: NDArray[np.int16], regions: list[Box], *records: NDArray[np.int16]) -> None:
    for region in regions:
        left, top, right, bottom = (edge // _CELL for edge in region)
        part = np.s_[top : bottom + 1, left : right + 1]
        for record in records:
            record[part] = cells[part]
