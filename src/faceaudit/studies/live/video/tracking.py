"""Joining sightings into tracks, by where a face should be and what it looks like."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from faceaudit.inputs.images import Pixels
from faceaudit.studies.live.video.detection import Detection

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


def unlikeness(vector: NDArray[np.float32], others: Iterable[NDArray[np.float32]]) -> float:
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
        return unlikeness(sighting.vector, self.looks)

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
            or unlikeness(sighting.vector, [latest.vector]) > _NOVEL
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
