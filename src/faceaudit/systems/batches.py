"""Running a system on one batch of image files, and checking what it returns."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceaudit.compute import Result, Task
from faceaudit.errors import refuse
from faceaudit.inputs.images import NO_FACE, InaccessibleImage, Pixels, UnreadableImage, read_image
from faceaudit.memory import unmasked
from faceaudit.systems.pipeline import Face, Pipeline, distinct, most_central
from faceaudit.systems.protocol import System
from faceaudit.systems.quality import as_text, measure_face, measure_image
from faceaudit.systems.workers import map_ahead, map_on_all_cores

UNREADABLE = "unreadable image"

Outcome = int | str
"""The row of an image's embedding, or the reason why it has none."""

# The most that is held for a user's model, about 100 MB, unless one batch is more.
_PIXELS_AHEAD = 32_000_000

_CONTRACT = "Make it return one row of numbers for each image, all NaN where it finds no face."


class ImageResult(NamedTuple):
    """What came of one image."""

    outcome: Outcome
    second: bool = False
    """Whether a second detector found its face."""
    measures: str | None = None
    faces: int | None = None
    """How many faces it shows, if the system says."""
    central: "ImageResult | None" = None
    """What came of its central face, where that is not the largest."""


Embedded = tuple[NDArray[np.float32], dict[int, ImageResult]]


class Prepared(NamedTuple):
    """A batch that is ready for the model. The last four lists have an item for each embedding."""

    files: Sequence[Path]
    unreadable: list[int]
    counts: dict[int, int]
    places: list[int]
    """The position of each image's file, by which ``unreadable`` and ``counts`` go too."""
    pixels: list[Pixels]
    faces: list[Face | None]
    measures: list[str | None]


def embed_batches(
    system: System, files: Sequence[Sequence[Path]], pixels: list[int], measure: bool, stored: bool
) -> Generator[Embedded, None, None]:
    """``embed_batch`` of each list of ``files``, whose images hold so many ``pixels``.

    A built-in system runs on all cores. Any other is called from this thread, in order, while
    other threads prepare the next batches.
    """
    if isinstance(system, Pipeline):
        work = partial(embed_batch, system, measure=measure, stored=stored)
        yield from map_on_all_cores(work, files)
        return
    prepare = partial(prepare_batch, system, measure=measure, stored=stored)
    with closing(map_ahead(prepare, files, pixels, _PIXELS_AHEAD)) as batches:
        yield from map(partial(embed_prepared, system), batches)


def embed_batch(
    system: System, files: Sequence[Path], measure: bool = False, stored: bool = False
) -> Embedded:
    """The embeddings of the faces in some files, of width 0 if none could be read.

    Then what came of each file, by its position. A file that could not be opened is left out,
    since another run may be able to read it. If the files are ``stored`` already, their faces are
    counted, and only a central one that is not the largest is embedded.
    """
    return embed_prepared(system, prepare_batch(system, files, measure, stored))


def prepare_batch(system: System, files: Sequence[Path], measure: bool, stored: bool) -> Prepared:
    """All that comes before the model. It calls nothing of a user's, so any thread may do it."""
    images: dict[int, Pixels] = {}
    unreadable = []
    for at, file in enumerate(files):
        try:
            images[at] = read_image(file)
        except InaccessibleImage:
            continue
        except UnreadableImage:
            unreadable.append(at)
    places, faces, counts = _faces_to_embed(system, images, stored)
    pixels = [images[at] for at in places]
    measures: list[str | None] = [None] * len(pixels)
    if measure:  # Now, since a user's system may change the images that it is given.
        measures = [_measured(system, *pair) for pair in zip(pixels, faces, strict=True)]
    return Prepared(files, unreadable, counts, places, pixels, faces, measures)


def embed_prepared(system: System, batch: Prepared) -> Embedded:
    """The rest of ``embed_batch``: run the model, and check what it returns."""
    files, unreadable, counts, places, pixels, faces, measures = batch
    outcomes = dict.fromkeys(unreadable, ImageResult(UNREADABLE))
    if not pixels:
        return np.empty((0, 0), dtype=np.float32), outcomes
    output = (
        system.embed_faces(pixels, faces) if isinstance(system, Pipeline) else system.embed(pixels)
    )
    vectors = _checked(system, output, [files[at] for at in places])
    has_face, rows = ~np.isnan(vectors[:, 0]), count()
    for at, found, face, text in zip(places, has_face, faces, measures, strict=True):
        second = bool(found and face and face.second)
        result = ImageResult(next(rows) if found else NO_FACE, second, text, counts.get(at))
        outcomes[at] = outcomes[at]._replace(central=result) if at in outcomes else result
    return vectors[has_face], dict(sorted(outcomes.items()))


def _faces_to_embed(
    system: System, images: dict[int, Pixels], stored: bool
) -> tuple[list[int], list[Face | None], dict[int, int]]:
    """Each image's position and largest face, then any other central faces; and counts of faces."""
    places = list(images)
    faces: list[Face | None] = [None] * len(places)
    counts: dict[int, int] = {}
    if isinstance(system, Pipeline):
        for item, (at, image) in enumerate(images.items()):
            if seen := distinct(system.detect(image)):
                counts[at] = len(seen)
                faces[item] = None if stored else system.with_points(image, seen[0])
                if (middle := most_central(seen, image)) is not seen[0]:
                    places.append(at)
                    faces.append(system.with_points(image, middle))
    return places, faces, counts


def measure_batch(system: System, files: Sequence[Path]) -> list[str | None]:
    """The measures of files that are embedded already; None for one that cannot be read now."""
    texts: list[str | None] = []
    for file in files:
        try:
            image = read_image(file)
        except UnreadableImage:
            texts.append(None)
            continue
        (face,) = system.find([image]) if isinstance(system, Pipeline) else [None]
        texts.append(_measured(system, image, face) or as_text({}))
    return texts


def _measured(system: System, image: Pixels, face: Face | None) -> str | None:
    """An image's quality measures, as text for the store.

    A user's system does not say where the face is, so its images are measured whole.
    """
    if not isinstance(system, Pipeline):
        return as_text(measure_image(image))
    return as_text(measure_face(image, face)) if face else None


def embed_checked(
    system: System, images: Sequence[Pixels], files: Sequence[Path]
) -> NDArray[np.float32]:
    """``system.embed``, refused unless each row is usable or all NaN. Errors name ``files``."""
    return _checked(system, system.embed(images), files)


def _checked(system: System, output: object, files: Sequence[Path]) -> NDArray[np.float32]:
    """A system's output as a matrix. A row that is all zeros, infinite or partly NaN is refused."""
    vectors = _as_matrix(output, len(files), system.name)
    usable = vectors.any(axis=1) & np.isfinite(vectors).all(axis=1)
    if (faulty := np.flatnonzero(~usable & ~np.isnan(vectors).all(axis=1))).size:
        fault = "infinite or partly NaN" if vectors[faulty[0]].any() else "all zeros"
        what = f"The system {system.name!r} gave this image an embedding that is {fault}."
        raise refuse(what, _CONTRACT, files[faulty[0]])
    return vectors


def map_with(
    system: System, work: Callable[[Task], Result], tasks: Sequence[Task]
) -> Generator[Result, None, None]:
    """``map(work, tasks)``, for work that runs ``system``: on all cores if it is a built-in one.

    A user's own system may hold what cannot be sent to another process, such as a GPU.
    """
    if isinstance(system, Pipeline):
        return map_on_all_cores(work, tasks)
    return (work(task) for task in tasks)


def _as_matrix(output: object, images: int, name: str) -> NDArray[np.float32]:
    """A system's output as float32, refused unless it has one row for each image."""
    try:
        with np.errstate(over="ignore"):  # A value beyond float32 is refused as infinite.
            vectors = np.asarray(unmasked(output), dtype=np.float32)
    except (TypeError, ValueError, RuntimeError) as error:  # The last is a torch tensor's.
        what = f"The system {name!r} returned no array of numbers ({str(error).rstrip('.')})."
        raise refuse(what, _CONTRACT) from error
    if vectors.ndim != 2 or len(vectors) != images or not vectors.size:
        what = f"The system {name!r} returned shape {vectors.shape}, not ({images}, dimension)."
        raise refuse(what, _CONTRACT)
    return vectors
