"""What a worker does with image files: read them, find and measure faces, and embed them.

Each worker imports this module, so it must not import the store, polars or pydantic.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceaudit.compute import Result, Task, map_ahead, map_on_all_cores
from faceaudit.inputs.images import InaccessibleImage, Pixels, UnreadableImage, read_image
from faceaudit.systems.degrade import Level, eyes_of
from faceaudit.systems.pipeline import Face, Pipeline, distinct, most_central
from faceaudit.systems.protocol import System, as_embeddings, embed_checked
from faceaudit.systems.quality import as_text, measure_face, measure_image

UNREADABLE = "unreadable image"
CENTRAL = ":central"
"""After an image's SHA-256, it names the central face, where that is not the largest."""

# The most that is held for a user's model, about 100 MB, unless one batch is more.
_PIXELS_AHEAD = 32_000_000


class Photo(NamedTuple):
    """An image to embed or look up, and whom it is filed under."""

    file: Path
    sha256: str
    subject: str | None


@dataclass
class Finding:
    """What is learnt of an image's largest face, or its central one if the key has ``CENTRAL``."""

    key: str
    subject: str | None
    vector: NDArray[np.float32] | None = None
    """All NaN if there is no face. None if the image is unreadable, or was embedded before."""
    second: bool = False
    """Whether a second detector found the face."""
    faces: int = 0
    """How many faces the image shows, if the system says."""
    measures: str | None = None


_Queue = list[tuple[Finding, Path, Pixels, Face | None]]
"""The findings that wait for the model, each with its file, its image and any known face."""


def map_with(
    system: System, work: Callable[[Task], Result], tasks: Sequence[Task]
) -> Generator[Result, None, None]:
    """``map(work, tasks)``, for work that runs ``system``: on all cores if it is a built-in one.

    A user's own system may hold what cannot be sent to another process, such as a GPU.
    """
    if isinstance(system, Pipeline):
        return map_on_all_cores(work, tasks)
    return (work(task) for task in tasks)


def embed_batches(
    system: System, batches: list[list[Photo]], pixels: list[int], measure: bool, stored: bool
) -> Generator[list[Finding], None, None]:
    """The findings of each batch, whose images hold so many ``pixels``.

    A built-in system runs on all cores. Any other is called from this thread, in order, while
    other threads prepare the next batches. Photos that are ``stored`` already are measured and
    their faces counted, and only a central face that is not the largest is embedded.
    """
    prepare = partial(_prepare, system, measure, stored)
    if isinstance(system, Pipeline):
        yield from map_on_all_cores(lambda batch: _embed(system, *prepare(batch)), batches)
        return
    with closing(map_ahead(prepare, batches, pixels, _PIXELS_AHEAD)) as prepared:
        yield from (_embed(system, *batch) for batch in prepared)


def _prepare(
    system: System, measure: bool, stored: bool, photos: list[Photo]
) -> tuple[list[Finding], _Queue]:
    """All that comes before the model. It calls nothing of a user's, so any thread may do it."""
    findings: list[Finding] = []
    queue: _Queue = []
    for file, sha256, subject in photos:
        try:
            image = read_image(file)
        except UnreadableImage as error:
            if not isinstance(error, InaccessibleImage):  # Another run may be able to open that.
                findings.append(Finding(sha256, subject))
            continue
        count, faces = _faces_in(system, image)
        for suffix, face in faces.items():
            finding = Finding(sha256 + suffix, subject, faces=0 if suffix else count)
            finding.second = bool(face and face.second)
            # Measured now, since a user's system may change the images that it is given.
            if measure and not isinstance(system, Pipeline):
                finding.measures = as_text(measure_image(image))
            elif measure and (face or stored):
                finding.measures = as_text(measure_face(image, face) if face else {})
            findings.append(finding)
            if suffix or not stored:
                queue.append((finding, file, image, face))
    return findings, queue


def _faces_in(system: System, image: Pixels) -> tuple[int, dict[str, Face | None]]:
    """How many faces there are; and the largest and any other central one, by their key's suffix.

    A user's system does not say where the faces are.
    """
    if not isinstance(system, Pipeline) or not (seen := distinct(system.detect(image))):
        return 0, {"": None}
    central = most_central(seen, image)
    wanted = {"": seen[0]} | ({} if central is seen[0] else {CENTRAL: central})
    return len(seen), {suffix: system.with_points(image, face) for suffix, face in wanted.items()}


def _embed(system: System, findings: list[Finding], queue: _Queue) -> list[Finding]:
    """Run the model on the ``queue``, which completes the ``findings``."""
    if queue:
        waiting, files, images, faces = map(list, zip(*queue, strict=True))
        if isinstance(system, Pipeline):
            output: object = system.embed_faces(images, faces)
        else:
            output = system.embed(images)
        for finding, vector in zip(waiting, as_embeddings(output, system.name, files), strict=True):
            finding.vector = vector
    return findings


def at_levels(system: System, levels: Sequence[Level], seed: int, photo: Photo) -> list[Finding]:
    """A finding for each level of degradation.

    The eyes are found in the unaltered picture. The system must then find the face again.
    """
    file, sha256, subject = photo
    try:
        image = read_image(file)
    except UnreadableImage:
        return [Finding(sha256, subject) for _ in levels]
    face = system.find(image) if isinstance(system, Pipeline) else None
    # The noise follows the picture's content, so that the order of the manifest does not matter.
    eyes, seeds = eyes_of(image, face), [seed, int(sha256, 16)]
    degraded = (level.apply(image, eyes, seeds) for level in levels)
    return [Finding(sha256, subject, embed_checked(system, [one], [file])[0]) for one in degraded]
