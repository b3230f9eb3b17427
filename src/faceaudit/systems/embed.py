"""Embedding a list of photographs, each distinct image once."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import Problems, refuse
from faceaudit.inputs.embeddings import Embeddings
from faceaudit.inputs.images import NO_FACE, Pixels, UnreadableImage, count_pixels, read_image
from faceaudit.progress import Progress, quietly
from faceaudit.systems.batches import (
    ImageResult,
    embed_batches,
    embed_checked,
    map_with,
    measure_batch,
)
from faceaudit.systems.degrade import Level, eyes_of
from faceaudit.systems.pipeline import Face, Pipeline, distinct, most_central
from faceaudit.systems.protocol import System, check_system
from faceaudit.systems.store import (
    CENTRAL,
    Entry,
    Index,
    Measuring,
    Photo,
    WritableStore,
    measured,
    writing_store,
)

# A batch ends at this many pixels, so that a model gets many small crops or one large photograph.
_BATCH_PIXELS = 4_000_000
# It also ends at a number of images. A built-in system's batches are shared among the cores.
_MOST_IMAGES, _MOST_FOR_A_WORKER = 256, 16


class _Memory(Index):
    """Takes the place of a store when nothing is to be written."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0
        self.dimension = 0
        self._numbers = bytearray()

    def add(self, entries: Sequence[Entry], vectors: NDArray[np.float32]) -> None:
        self._note(entries)
        self.count += len(vectors)
        self.dimension = self.dimension or vectors.shape[1]
        self._numbers += vectors.tobytes()

    def vectors(self) -> NDArray[np.float32]:
        return np.frombuffer(self._numbers, dtype=np.float32).reshape(self.count, self.dimension)


def embed_photos(
    system: System,
    photos: Sequence[Photo],
    store: Path | None = None,
    progress: Progress = quietly,
    measure: Measuring = "none",
    central: bool = False,
    batch_size: int | None = None,
) -> Embeddings:
    """Embed the photos that ``store`` lacks, adding to it batch by batch.

    With no store, nothing is written. ``progress`` counts the distinct images that need
    embedding. A built-in system runs on all cores, any other in this process. With ``central``,
    a photo stands for its central face and not its largest, if the system says where faces are.
    ``batch_size`` is a number of images, in place of the limit on a batch's pixels.
    """
    check_system(system)
    with writing_store(store, system) if store else nullcontext(_Memory()) as kept:
        if isinstance(kept, WritableStore) and measure == "all":
            _add_measures(kept, system, photos, progress)
        if isinstance(system, Pipeline) and (central or measure == "all"):
            earlier = [photo for photo in photos if kept.uncounted(photo.sha256)]
            _add(kept, system, earlier, progress, batch_size, measure=True, stored=True)
        new = [photo for photo in photos if photo.sha256 not in kept.outcomes]
        _add(kept, system, new, progress, batch_size, measure=measure != "none")
        if isinstance(kept, WritableStore):
            kept.refile(photos)
        found = kept.embeddings([photo.sha256 for photo in photos], central)
        return replace(found, reused=len(photos) - len(new))


def _add(
    kept: WritableStore | _Memory,
    system: System,
    photos: Sequence[Photo],
    progress: Progress,
    batch_size: int | None,
    *,
    measure: bool,
    stored: bool = False,
) -> None:
    """Embed photos into ``kept``. ``stored`` ones gain only their count and their central face."""
    unique = {photo.sha256: photo for photo in photos}
    groups, pixels = _in_batches(system, unique.values(), batch_size)
    files = [[photo.file for photo in group] for group in groups]
    batches = embed_batches(system, files, pixels, measure, stored)

    def entry_of(key: str, subject: str | None, result: ImageResult) -> Entry:
        placed = result.outcome if isinstance(result.outcome, str) else kept.count + result.outcome
        return Entry(key, subject, placed, result.second)

    done, step = 0, "Counting faces" if stored else "Embedding"
    with closing(batches):
        if groups:
            progress(step, done, len(unique))
        for group, (vectors, results) in zip(groups, batches, strict=True):
            _refuse_change_of_dimension(system, kept.dimension, vectors.shape[1])
            entries = []
            for at, result in results.items():
                _, sha256, subject = group[at]
                entry = entry_of(sha256, subject, result)
                if stored:
                    second = sha256 in kept.second
                    entry = Entry(sha256, kept.subjects[sha256], kept.outcomes[sha256], second)
                entries += measured(entry, result.measures, result.faces)
                if other := result.central:
                    entries += measured(entry_of(sha256 + CENTRAL, subject, other), other.measures)
            kept.add(entries, vectors)
            done += len(group)
            progress(step, done, len(unique))


def _add_measures(
    kept: WritableStore, system: System, photos: Sequence[Photo], progress: Progress
) -> None:
    """Measure the stored photos that have no measures. Faces are found again, but not embedded."""

    def is_lacking(sha256: str) -> bool:
        outcome = kept.outcomes.get(sha256)
        whole = outcome == NO_FACE and not isinstance(system, Pipeline)
        return sha256 not in kept.measures and (whole or isinstance(outcome, int))

    lacking = {photo.sha256: photo for photo in photos if is_lacking(photo.sha256)}
    groups, _ = _in_batches(system, lacking.values())
    files = [[photo.file for photo in group] for group in groups]
    done = 0
    with closing(map_with(system, partial(measure_batch, system), files)) as batches:
        for group, texts in zip(groups, batches, strict=True):
            entries = []
            for (_, sha256, _), text in zip(group, texts, strict=True):
                subject, outcome = kept.subjects[sha256], kept.outcomes[sha256]
                entry = Entry(sha256, subject, outcome, sha256 in kept.second)
                entries += measured(entry, text) if text else []
            kept.add(entries, np.empty((0, 0), dtype=np.float32))
            done += len(group)
            progress("Measuring", done, len(lacking))


def embed_degraded(
    system: System,
    photos: Sequence[Photo],
    levels: Sequence[Level],
    seed: int,
    central: bool,
    progress: Progress,
) -> list[Embeddings]:
    """The photos' embeddings at each level. No picture is written, and no store is touched."""
    if central and isinstance(system, Pipeline):
        system = replace(system, detect=partial(_central_only, system.detect))
    unique = list({photo.sha256: photo for photo in photos}.values())
    kept = [_Memory() for _ in levels]
    with closing(map_with(system, partial(_at_levels, system, levels, seed), unique)) as found:
        for done, (photo, vectors) in enumerate(zip(unique, found, strict=True), 1):
            for memory, vector in zip(kept, vectors, strict=False):
                _refuse_change_of_dimension(system, memory.dimension, vector.shape[1])
                usable = vector[~np.isnan(vector[:, 0])]
                outcome = memory.count if len(usable) else NO_FACE
                memory.add([Entry(photo.sha256, photo.subject, outcome)], usable)
            progress("Degrading", done, len(unique))
    return [memory.embeddings([photo.sha256 for photo in photos]) for memory in kept]


def _at_levels(
    system: System, levels: Sequence[Level], seed: int, photo: Photo
) -> list[NDArray[np.float32]]:
    """A one-row matrix for each level, or none if the file is unreadable.

    The eyes are found in the unaltered picture. The system must then find the face again.
    """
    try:
        image = read_image(photo.file)
    except UnreadableImage:
        return []
    (face,) = system.find([image]) if isinstance(system, Pipeline) else [None]
    # The noise follows the picture's content, so that the order of the manifest does not matter.
    eyes, seeds = eyes_of(image, face), [seed, int(photo.sha256, 16)]
    return [embed_checked(system, [one.apply(image, eyes, seeds)], [photo.file]) for one in levels]


def _central_only(detect: Callable[[Pixels], Sequence[Face]], image: Pixels) -> list[Face]:
    return [most_central(seen, image)] if (seen := distinct(detect(image))) else []


def _in_batches(
    system: System, photos: Iterable[Photo], batch_size: int | None = None
) -> tuple[list[list[Photo]], list[int]]:
    """Batches, and the pixels in each. Reading sizes finds every refusal before work starts."""
    most = batch_size or (_MOST_FOR_A_WORKER if isinstance(system, Pipeline) else _MOST_IMAGES)
    room = math.inf if batch_size else _BATCH_PIXELS
    problems = Problems()
    groups: list[list[Photo]] = []
    pixels: list[int] = []
    for photo in photos:
        size = problems.attempt(partial(count_pixels, photo.file)) or 0
        if not groups or len(groups[-1]) == most or pixels[-1] + size > room:
            groups.append([])
            pixels.append(0)
        groups[-1].append(photo)
        pixels[-1] += size
    problems.raise_any()
    return groups, pixels


def _refuse_change_of_dimension(system: System, before: int, now: int) -> None:
    if before and now and before != now:
        raise refuse(
            f"The system {system.name!r} gave embeddings of length {before}, and now of {now}.",
            "Make every row of embed() the same length, rows of NaN too.",
        )
