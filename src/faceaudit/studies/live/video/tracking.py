"""Finding the faces in a video, and following each from frame to frame.

``Planner`` says where to search a frame and how finely, and ``Finder`` searches it. ``Tracker``
joins the faces into tracks, by where each should be and what it looks like. `watch` is the one pass
over a video that does all this.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import loky
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from faceaudit.errors import refuse
from faceaudit.inputs.images import Pixels
from faceaudit.notes import Progress, quietly
from faceaudit.studies.live.video.reading import SampledFrame, Video
from faceaudit.systems.detectors import Detector, hog, load_detector
from faceaudit.systems.pipeline import Box, Face, Pipeline
from faceaudit.systems.protocol import System, embed_checked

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

    def search(self, image: Pixels, regions: list[Box], zoom: float) -> list[Detection]:
        return [found for region in regions for found in self._scan(image, region, zoom)]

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
        part = _cut(image, region)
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


def _distinct(found: list[Detection]) -> list[Detection]:
    """The surest finding of each face."""
    kept: list[Detection] = []
    for one in sorted(found, key=lambda one: -one.score):
        if all(np.abs(one.centre - k.centre).max() > max(one.size, k.size) / 2 for k in kept):
            kept.append(one)
    return kept


def square(centre: NDArray[np.float64], side: float) -> Box:
    return Box(*(round(edge) for edge in (*centre - side / 2, *centre + side / 2)))


def _cut(image: Pixels, box: Box) -> Pixels:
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


class Planner:
    """Plans each sample's search from the pictures alone, so that searches can run ahead."""

    def __init__(self) -> None:
        self._count = -1
        # Each cell as it was when last searched, so that slow changes add up.
        self._quick = self._fine = np.empty((0, 0, 3), dtype=np.int16)

    def plan(self, image: Pixels) -> tuple[list[Box], float]:
        """The regions to search, and the zoom."""
        height, width = image.shape[:2]
        quick = min(math.sqrt(_QUICK / (width * height)), _MOST_ZOOM)
        fine = min(max(math.sqrt(_FINE / (width * height)), 1), _MOST_ZOOM)
        whole = [Box(0, 0, width - 1, height - 1)]
        cells = np.asarray(Image.fromarray(image).reduce(_CELL), dtype=np.int16)
        self._count += 1
        if cells.shape != self._fine.shape:
            self._quick, self._fine = cells, cells.copy()
            return whole, fine

        # A face that is uncovered bit by bit never lies within one change.
        if self._count % _WHOLE_EVERY == _WHOLE_EVERY - 2:
            self._quick = cells
            return whole, quick
        regions = _changed(cells, self._fine)
        cost = sum(region.area for region in regions) * fine**2
        if self._count % 2 and cost > _SLIGHT:  # Known faces are still followed in this sample.
            return [], quick
        if cost <= _QUICK or self._count % _FINE_EVERY == 0:
            _remember(cells, regions, self._fine, self._quick)
            return regions, fine
        regions = _changed(cells, self._quick)
        _remember(cells, regions, self._quick)
        return regions, quick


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


# Just under half a second, since frames seldom fall on the half seconds.
_KEEP_EVERY = 0.4
# A sighting this far from the last one kept may be of somebody else, so it is kept too.
_NOVEL = 0.25
MOST_EMBEDDINGS = 600


@dataclass(frozen=True)
class Track:
    """One walker, with times in seconds from the first frame.

    A face that stays for minutes comes in pieces, and all but the first have ``continues`` set.
    """

    start: float
    end: float
    times: NDArray[np.float64]
    vectors: NDArray[np.float32]
    crops: list[Pixels]
    continues: bool = False


class Sighting(NamedTuple):
    time: float
    found: Detection
    vector: NDArray[np.float32] | None  # None if the system saw no face there
    crop: Pixels | None


def _unlikeness(vector: NDArray[np.float32], others: Iterable[NDArray[np.float32]]) -> float:
    """The distance to the nearest of ``others`` at unit length, whatever the system's own scale."""
    rows = np.array([vector, *others])
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return float(np.linalg.norm(rows[1:] - rows[0], axis=1).min())


class Trail:
    """A track in the making. ``rival`` was in this place when it began, but looked different."""

    def __init__(self, first: Sighting, sure: bool, rival: "Trail | None") -> None:
        self.start, self.last = first.time, first
        self.sure, self.rival = sure, rival
        self.count = 1
        self.velocity = np.zeros(2)
        self.looks: deque[NDArray[np.float32]] = deque(maxlen=8)
        self.kept: list[Sighting] = []
        self._best: Sighting | None = None
        self._continues = False
        self._keep(first)

    def expected_at(self, time: float) -> NDArray[np.float64]:
        return self.last.found.centre + self.velocity * (time - self.last.time)

    def unlike(self, sighting: Sighting) -> float | None:
        if sighting.vector is None or not self.looks:
            return None
        return _unlikeness(sighting.vector, self.looks)

    def add(self, sighting: Sighting) -> None:
        elapsed = max(sighting.time - self.last.time, 0.1)
        velocity = (sighting.found.centre - self.last.found.centre) / elapsed
        self.velocity = velocity if self.count == 1 else (self.velocity + velocity) / 2
        self.sure |= sighting.found.score >= 0 or self.count >= 2
        self.count += 1
        self.last = sighting
        self._keep(sighting)

    def views(self) -> list[Sighting]:
        """Those spread in time, the largest and the last."""
        views = [*self.kept, self._best, self.last]
        once = {id(view): view for view in views if view and view.vector is not None}
        return sorted(once.values(), key=lambda view: view.time)

    def hand_over(self) -> Track:
        """The track so far. What is seen after this goes into another piece."""
        views = self.views()
        vectors = [view.vector for view in views]
        track = Track(
            self.start,
            self.last.time,
            np.array([view.time for view in views], dtype=np.float64),
            np.array(vectors, dtype=np.float32),
            [view.crop for view in views if view.crop is not None],
            self._continues,
        )
        self.start, self.kept, self._best, self._continues = self.last.time, [], None, True
        return track

    def _keep(self, sighting: Sighting) -> None:
        if sighting.vector is None:
            return
        self.looks.append(sighting.vector)
        if self._best is None or sighting.found.size > self._best.found.size:
            self._best = sighting
        latest = self.kept[-1] if self.kept else None
        if (
            latest is None
            or latest.vector is None
            or sighting.time - latest.time >= _KEEP_EVERY
            or _unlikeness(sighting.vector, [latest.vector]) > _NOVEL
        ):
            self.kept.append(sighting)


# The seconds for which a hidden face is waited for.
_PATIENCE = 1.5
# In face widths: how far from its expected place a face may be, and how that grows each second.
_REACH, _DRIFT, _DRIFT_AT_FIRST = 0.7, 2.0, 8.0
# Somebody else is this unlike a track, and this many times what one face changes between samples.
_STRANGER, _TIMES_USUAL = 0.36, 2.5
# A face that looks different for no more sightings than this was partly covered or turned.
_GLITCH = 3
_NEVER = 1e6


class Tracker:
    def __init__(self) -> None:
        self.trails: list[Trail] = []
        self._changes: deque[float] = deque(maxlen=200)

    def update(
        self, sightings: Sequence[Sighting], is_sure: Callable[[Detection], bool]
    ) -> Iterator[Track]:
        """Take in one frame's sightings; gives the pieces of any tracks that are full."""
        costs = np.array([[self._cost(t, s) for s in sightings] for t in self.trails])
        costs = costs.reshape(len(self.trails), len(sightings))
        pairs = zip(*linear_sum_assignment(costs), strict=True)
        owners = {int(s): self.trails[t] for t, s in pairs if costs[t, s] < _NEVER}
        unseen = [trail for trail in self.trails if trail not in owners.values()]
        for index, sighting in enumerate(sightings):
            if trail := owners.get(index):
                if len(trail.kept) >= MOST_EMBEDDINGS - 2:
                    yield trail.hand_over()
                if (change := trail.unlike(sighting)) is not None:
                    self._changes.append(change)
                trail.add(sighting)
                if trail.count > _GLITCH:
                    trail.rival = None
            elif sighting.found.score >= 0:
                rival = next((t for t in unseen if _offset(t, sighting) < _REACH), None)
                self.trails.append(Trail(sighting, is_sure(sighting.found), rival))

    def expire(self, time: float) -> Iterator[Track]:
        """The tracks that have ended by ``time``."""
        ended = [trail for trail in self.trails if time - trail.last.time > _PATIENCE]
        self.trails = [trail for trail in self.trails if trail not in ended]
        for trail in sorted(ended, key=lambda trail: trail.last.time):
            rival, trail.rival = trail.rival, None
            if rival and rival.sure and rival.last.time > trail.last.time:
                rival.kept[:0] = trail.views()
            elif trail.sure:
                yield trail.hand_over()

    def _cost(self, trail: Trail, sighting: Sighting) -> float:
        elapsed = sighting.time - trail.last.time
        reach = _REACH + elapsed * (_DRIFT if trail.count > 1 else _DRIFT_AT_FIRST)
        offset = _offset(trail, sighting)
        growth = abs(math.log2(sighting.found.size / trail.last.found.size))
        unlike = trail.unlike(sighting)
        usual = median(self._changes) if self._changes else 0
        stranger = max(_STRANGER, _TIMES_USUAL * usual)
        if unlike is not None and unlike < stranger / 2:
            reach += elapsed * _DRIFT_AT_FIRST  # Plainly the same face, so it may have swerved.
        if offset > reach or growth > 1:
            return _NEVER
        # Until a face has been followed once, nothing says how much this system's embeddings vary.
        if unlike is not None and unlike > stranger and (self._changes or offset > _REACH):
            return _NEVER
        looks = 0.5 if unlike is None else unlike / stranger
        return offset / reach + 2 * looks + elapsed / _PATIENCE


def _offset(trail: Trail, sighting: Sighting) -> float:
    """How many face widths a sighting is from where the trail leads."""
    distance = np.linalg.norm(sighting.found.centre - trail.expected_at(sighting.time))
    return float(distance) / trail.last.found.size


SAMPLES_A_SECOND = 4
# The side of a crop in face widths, and the most pixels that a kept one has along a side.
_CROP, _KEPT_SIDE = 2.0, 256
# Beyond this, the threads that decode and embed cannot keep the others busy.
_MOST_THREADS = 4
_READ_AHEAD = 8  # samples


def watch(
    video: Video, system: System, *, keep_crops: bool = False, progress: Progress = quietly
) -> Iterator[Track]:
    """A video's tracks as they end. ``progress`` gets the seconds of footage done and in all."""
    finder, tracker, widths = Finder(system), Tracker(), set[int]()
    step, total = f"Watching {video.path.name}", math.ceil(video.seconds or 1)
    for (time, image), found in _frames_with_faces(video, finder):
        yield from tracker.expire(time)
        # Look again where a known face should be and the search found none.
        for trail in tracker.trails:
            centre, size = trail.expected_at(time), trail.last.found.size
            if all(f.score < 0 or np.abs(f.centre - centre).max() > size / 2 for f in found):
                found.extend(finder.near(image, centre, size))
        faces = [face for face in _distinct(found) if face.score >= 0 or tracker.trails]
        sightings = []
        for face, vector, crop in _embedded(system, video.path, image, faces):
            widths.add(len(vector))
            usable = vector.copy() if np.isfinite(vector).all() else None
            sightings.append(Sighting(time, face, usable, _small(crop) if keep_crops else None))
        if len(widths) > 1:
            what = f"The system {system.name!r} gave embeddings of different lengths."
            raise refuse(what, "Make embed() return rows of one length.")
        yield from tracker.update(sightings, partial(finder.is_sure, image))
        total = max(total, int(time) + 1)
        progress(step, int(time), total)
    yield from tracker.expire(math.inf)
    progress(step, total, total)


def _frames_with_faces(
    video: Video, finder: Finder
) -> Iterator[tuple[SampledFrame, list[Detection]]]:
    """Each sample and its faces, in order. One thread decodes ahead, and others search."""
    planner, threads = Planner(), min(loky.cpu_count(), _MOST_THREADS)
    reader, pool = ThreadPoolExecutor(1), ThreadPoolExecutor(threads)
    searches = (
        (sample, pool.submit(finder.search, sample.image, *planner.plan(sample.image)))
        for sample in video.samples(1 / SAMPLES_A_SECOND)
    )
    try:
        pending = deque(reader.submit(lambda: next(searches, None)) for _ in range(_READ_AHEAD))
        while begun := pending.popleft().result():
            pending.append(reader.submit(lambda: next(searches, None)))
            sample, search = begun
            yield sample, search.result()
    finally:
        reader.shutdown(cancel_futures=True)
        pool.shutdown(cancel_futures=True)


def _embedded(
    system: System, path: Path, image: Pixels, faces: list[Detection]
) -> Iterable[tuple[Detection, NDArray[np.float32], Pixels]]:
    """Each face, its embedding and its crop. Any system but a pipeline is shown only the crop."""
    if not faces:
        return []
    crops = [_cut(image, square(face.centre, _CROP * face.size)) for face in faces]
    if isinstance(system, Pipeline):
        vectors = system.embed_faces([image] * len(faces), [one.face for one in faces])
    else:
        vectors = embed_checked(system, crops, [path] * len(crops))
    return zip(faces, vectors, crops, strict=True)


def _small(crop: Pixels) -> Pixels:
    image = Image.fromarray(crop)
    image.thumbnail((_KEPT_SIDE, _KEPT_SIDE))
    return np.array(image)
