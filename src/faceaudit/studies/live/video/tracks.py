"""One face's path through the footage, and the embeddings that are kept of it."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceaudit.inputs.images import Pixels
from faceaudit.studies.live.video.finding import Detection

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
