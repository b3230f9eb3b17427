"""One pass over a video: sample, search, follow and embed."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import loky
import numpy as np
from PIL import Image

from faceaudit.errors import refuse
from faceaudit.inputs.images import Pixels
from faceaudit.progress import Progress, quietly
from faceaudit.studies.live.video.detection import Detection, Finder, Planner, cut, distinct, square
from faceaudit.studies.live.video.reading import Footage, SampledFrame, Span, Video
from faceaudit.studies.live.video.tracking import Sighting, Track, Tracker
from faceaudit.systems.pipeline import Pipeline
from faceaudit.systems.protocol import System, embed_checked

SAMPLES_A_SECOND = 4
# The side of a crop in face widths, and the most pixels that a kept one has along a side.
_CROP, _KEPT_SIDE = 2.0, 256
# Beyond this, the threads that decode and embed cannot keep the others busy.
_MOST_THREADS = 4
_READ_AHEAD = 8  # samples


class Watch:
    """A video's tracks as they end, to be iterated once. The spans are complete after that."""

    def __init__(self, video: Video, system: System, keep_crops: bool, progress: Progress) -> None:
        self._video, self._system, self._keep_crops = video, system, keep_crops
        self._footage, self._finder = Footage(video), Finder(system)
        self._dimension = system.dimension if isinstance(system, Pipeline) else 0
        self._tracks = map(self._shaped, self._run(progress))

    def __iter__(self) -> Iterator[Track]:
        return self._tracks

    @property
    def covered(self) -> list[Span]:
        """The footage that decoded well, in seconds."""
        return self._footage.covered

    @property
    def damaged(self) -> list[Span]:
        """The footage that was lost. The last span ends at infinity if its length is unknown."""
        return self._footage.damaged

    def _shaped(self, track: Track) -> Track:
        """Even a track with no embeddings has the system's width, once that is known."""
        return replace(track, vectors=track.vectors.reshape(len(track.times), self._dimension))

    def _run(self, progress: Progress) -> Iterator[Track]:
        step = f"Watching {self._video.path.name}"
        tracker, total = Tracker(), math.ceil(self._video.seconds or 1)
        for (time, image), found in self._frames_with_faces():
            yield from tracker.expire(time)
            yield from self._follow(tracker, SampledFrame(time, image), found)
            total = max(total, int(time) + 1)
            progress(step, int(time), total)
        yield from tracker.expire(math.inf)
        progress(step, total, total)

    def _frames_with_faces(self) -> Iterator[tuple[SampledFrame, list[Detection]]]:
        """Each sample and its faces, in order. One thread decodes ahead, and others search."""
        planner, threads = Planner(), min(loky.cpu_count(), _MOST_THREADS)
        reader, pool = ThreadPoolExecutor(1), ThreadPoolExecutor(threads)
        searches = (
            (sample, pool.submit(self._finder.search, sample.image, planner.plan(sample.image)))
            for sample in self._footage.samples(1 / SAMPLES_A_SECOND)
        )

        def read() -> tuple[SampledFrame, Future[list[Detection]]] | None:
            return next(searches, None)

        try:
            pending = deque(reader.submit(read) for _ in range(_READ_AHEAD))
            while begun := pending.popleft().result():
                pending.append(reader.submit(read))
                sample, search = begun
                yield sample, search.result()
        finally:
            reader.shutdown(cancel_futures=True)
            pool.shutdown(cancel_futures=True)

    def _follow(
        self, tracker: Tracker, sample: SampledFrame, found: list[Detection]
    ) -> Iterator[Track]:
        """Look again where a known face should be and the search found none, then embed."""
        time, image = sample
        for trail in tracker.trails:
            centre, size = trail.expected_at(time), trail.last.found.size
            if all(f.score < 0 or np.abs(f.centre - centre).max() > size / 2 for f in found):
                found = found + self._finder.near(image, centre, size)
        faces = [face for face in distinct(found) if face.score >= 0 or tracker.trails]
        sightings = self._embed(sample, faces) if faces else []
        return tracker.update(sightings, lambda face: self._finder.is_sure(image, face))

    def _embed(self, sample: SampledFrame, faces: list[Detection]) -> list[Sighting]:
        crops = [cut(sample.image, square(face.centre, _CROP * face.size)) for face in faces]
        if isinstance(self._system, Pipeline):
            vectors = self._system.embed_faces([sample.image] * len(faces), [f.face for f in faces])
        else:
            vectors = embed_checked(self._system, crops, [self._video.path] * len(crops))
            if self._dimension not in (0, vectors.shape[1]):
                what = f"The system {self._system.name!r} gave embeddings of different lengths."
                raise refuse(what, "Make embed() return rows of one length.")
            self._dimension = vectors.shape[1]
        return [
            Sighting(
                sample.time,
                face,
                vector.copy() if np.isfinite(vector).all() else None,
                _small(crop) if self._keep_crops else None,
            )
            for face, vector, crop in zip(faces, vectors, crops, strict=True)
        ]


def watch(
    video: Video, system: System, *, keep_crops: bool = False, progress: Progress = quietly
) -> Watch:
    """Track the faces in ``video``. ``progress`` gets the seconds of footage done and in all."""
    return Watch(video, system, keep_crops, progress)


def _small(crop: Pixels) -> Pixels:
    image = Image.fromarray(crop)
    image.thumbnail((_KEPT_SIDE, _KEPT_SIDE))
    return np.array(image)
