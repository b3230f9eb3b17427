"""Embedding a list of photographs, each distinct image once."""

import math
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from faceaudit.errors import Problems
from faceaudit.inputs.embeddings import Embeddings
from faceaudit.inputs.images import NO_FACE, count_pixels
from faceaudit.notes import Progress, quietly
from faceaudit.systems.batches import Photo, at_levels, embed_batches, map_with
from faceaudit.systems.degrade import Level
from faceaudit.systems.pipeline import Pipeline
from faceaudit.systems.protocol import System, check_system
from faceaudit.systems.store import Measuring, MemoryStore, writing_store

# A batch ends at this many pixels, so that a model gets many small crops or one large photograph.
_BATCH_PIXELS = 4_000_000
# It also ends at a number of images. A built-in system's batches are shared among the cores.
_MOST_IMAGES, _MOST_FOR_A_WORKER = 256, 16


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
    is_built_in = isinstance(system, Pipeline)

    def is_incomplete(sha256: str) -> bool:
        """Whether a stored photo lacks its count of faces or its measures, and they are needed."""
        if is_built_in and (central or measure == "all") and kept.uncounted(sha256):
            return True
        outcome = kept.outcomes.get(sha256)
        measurable = isinstance(outcome, int) or (outcome == NO_FACE and not is_built_in)
        return measure == "all" and measurable and sha256 not in kept.measures

    def add(step: str, some: list[Photo], *, stored: bool) -> None:
        unique = _distinct(some)
        batches, pixels = _in_batches(system, unique, batch_size)
        found = embed_batches(system, batches, pixels, stored or measure != "none", stored)
        progress(step, done := 0, len(unique))
        with closing(found):
            for batch, findings in zip(batches, found, strict=True):
                kept.add(findings)
                progress(step, done := done + len(batch), len(unique))

    with writing_store(store, system) if store else nullcontext(MemoryStore(system.name)) as kept:
        if earlier := [photo for photo in photos if is_incomplete(photo.sha256)]:
            add("Measuring", earlier, stored=True)
        if new := [photo for photo in photos if photo.sha256 not in kept.outcomes]:
            add("Embedding", new, stored=False)
        kept.refile(photos)
        found = kept.embeddings([photo.sha256 for photo in photos], central)
        return replace(found, reused=len(photos) - len(new))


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
        system = replace(system, central=True)
    unique, kept = _distinct(photos), [MemoryStore(system.name) for _ in levels]
    with closing(map_with(system, partial(at_levels, system, levels, seed), unique)) as found:
        for done, findings in enumerate(found, 1):
            for memory, finding in zip(kept, findings, strict=True):
                memory.add([finding])
            progress("Degrading", done, len(unique))
    return [memory.embeddings([photo.sha256 for photo in photos]) for memory in kept]


def _distinct(photos: Sequence[Photo]) -> list[Photo]:
    return list({photo.sha256: photo for photo in photos}.values())


def _in_batches(
    system: System, photos: list[Photo], batch_size: int | None
) -> tuple[list[list[Photo]], list[int]]:
    """Batches, and the pixels in each. Reading sizes finds every refusal before work starts."""
    most = batch_size or (_MOST_FOR_A_WORKER if isinstance(system, Pipeline) else _MOST_IMAGES)
    room = math.inf if batch_size else _BATCH_PIXELS
    problems = Problems()
    batches: list[list[Photo]] = []
    pixels: list[int] = []
    for photo in photos:
        size = problems.attempt(partial(count_pixels, photo.file)) or 0
        if not batches or len(batches[-1]) == most or pixels[-1] + size > room:
            batches.append([])
            pixels.append(0)
        batches[-1].append(photo)
        pixels[-1] += size
    problems.raise_any()
    return batches, pixels
