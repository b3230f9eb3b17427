"""Joining sightings into tracks, by where a face should be and what it looks like."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from statistics import median

import numpy as np
from scipy.optimize import linear_sum_assignment

from faceaudit.studies.live.video.finding import Detection
from faceaudit.studies.live.video.tracks import MOST_EMBEDDINGS, Sighting, Track, Trail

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
