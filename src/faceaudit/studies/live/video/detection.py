"""Finding the faces in a frame: where to search and how finely, then the search itself."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from faceaudit.errors import refuse
from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import Detector, hog, load_detector
from faceaudit.systems.pipeline import Box, Face, Pipeline
from faceaudit.systems.protocol import System

# On the scale of HOG's scores, where dlib accepts 0. Less only keeps a known face's track going.
_WEAK, _FAIR, _SURE = -0.3, 0.3, 0.8
# A face whose size is known is looked for at this size, a little above HOG's window of 80.
_CLOSE_SIZE = 96


class Detection(NamedTuple):
    face: Face
    score: float

    @property
    def centre(self) -> NDArray[np.float64]:
        left, top, right, bottom = self.face.box
        return np.array([(left + right) / 2, (top + bottom) / 2])

    @property
    def size(self) -> float:
        return float(np.sqrt(self.face.box.area))


class Finder:
    """A pipeline's own detector, or else HOG.

    HOG is run here, since its use on photographs stops at the scale that shows the largest face.
    A second detector is left out: it would search all the footage that shows nobody.
    """

    def __init__(self, system: System) -> None:
        self._detect: Callable[[Pixels], Sequence[Face]] | None = None
        self._lock: AbstractContextManager[object] = threading.Lock()
        if isinstance(system, Pipeline):
            self._detect = system.detect
        if isinstance(detector := self._detect, Detector):
            if detector.names[0] == "none":
                raise refuse("Video is not made of aligned crops.", "Name another --detector.")
            if detector.names[0] == "hog":
                self._detect = None
            else:  # Threads may share a network.
                self._detect, self._lock = detector.first, nullcontext()
        if self._detect is None:
            load_detector("hog")  # It refuses if what it needs is not installed.

    def search(self, image: Pixels, search: "Search") -> list[Detection]:
        return [f for region in search.regions for f in self._scan(image, region, search.zoom)]

    def near(self, image: Pixels, centre: NDArray[np.float64], size: float) -> list[Detection]:
        """The faces of about ``size`` that are within half of it from ``centre``."""
        return self._scan(image, square(centre, 2.2 * size), _CLOSE_SIZE / size)

    def is_sure(self, image: Pixels, found: Detection) -> bool:
        """Whether one sighting is enough: a face is still one in a mirror, and few flukes are."""
        if found.score >= _SURE:
            return True
        x, y = found.centre
        again = self.near(image[:, ::-1], np.array([image.shape[1] - 1 - x, y]), found.size)
        return any(other.score >= _FAIR for other in again)

    def _scan(self, image: Pixels, region: Box, zoom: float) -> list[Detection]:
        part = cut(image, region)
        if self._detect:
            zoom = min(zoom, 1)  # It enlarges for itself, if it needs to.
        width, height = round(part.shape[1] * zoom), round(part.shape[0] * zoom)
        if min(width, height) < 32:
            return []
        scaled = Image.fromarray(part).resize((width, height), Image.Resampling.BILINEAR)
        corner = np.maximum(region[:2], 0)
        moved = []
        for (box, landmarks, *_), score in self._faces(scaled):
            edges = np.reshape(box, (2, 2)) / zoom + corner
            points = None if landmarks is None else landmarks / zoom + corner
            moved.append(Detection(Face(Box(*map(round, edges.ravel().tolist())), points), score))
        return moved

    def _faces(self, image: Image.Image) -> list[Detection]:
        if self._detect:
            with self._lock:
                return [Detection(face, _FAIR) for face in self._detect(np.asarray(image))]
        return [Detection(Face(box), score) for box, score in hog.scan(image, _WEAK)]


def distinct(found: list[Detection]) -> list[Detection]:
    """The surest finding of each face."""
    kept: list[Detection] = []
    for one in sorted(found, key=lambda one: -one.score):
        if all(np.abs(one.centre - k.centre).max() > max(one.size, k.size) / 2 for k in kept):
            kept.append(one)
    return kept


def square(centre: NDArray[np.float64], side: float) -> Box:
    return Box(*(round(edge) for edge in (*centre - side / 2, *centre + side / 2)))


def cut(image: Pixels, box: Box) -> Pixels:
    """A copy of as much of ``box`` as lies in the image."""
    left, top, right, bottom = np.maximum(np.add(box, (0, 0, 1, 1)), 0)
    return image[top:bottom, left:right].copy()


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
