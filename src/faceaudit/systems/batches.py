"""Running a system on one batch of image files, and checking what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import refuse
from faceaudit.inputs.embeddings import NO_FACE
from faceaudit.inputs.images import InaccessibleImage, Pixels, UnreadableImage, read_image
from faceaudit.systems.protocol import System

UNREADABLE = "unreadable image"

_CONTRACT = "Make embed() return one row of numbers for each image, all NaN where it finds no face."


@dataclass(frozen=True)
class Batch:
    """What came of some files. Those without a reason have a row of ``vectors``, in order."""

    vectors: NDArray[np.float32]  # of width 0 if no file was readable
    reasons: dict[int, str]
    inaccessible: set[int]  # files that another run may be able to read


def embed_batch(system: System, files: Sequence[Path]) -> Batch:
    images: dict[int, Pixels] = {}
    reasons, inaccessible = {}, set()
    for index, file in enumerate(files):
        try:
            images[index] = read_image(file)
        except UnreadableImage as error:
            reasons[index] = UNREADABLE
            if isinstance(error, InaccessibleImage):
                inaccessible.add(index)
    if not images:
        return Batch(np.empty((0, 0), dtype=np.float32), reasons, inaccessible)

    vectors = _as_matrix(system.embed(list(images.values())), len(images), system.name)
    for index, vector in zip(images, vectors, strict=True):
        if np.isnan(vector).all():
            reasons[index] = NO_FACE
        elif not (vector.any() and np.isfinite(vector).all()):
            fault = "infinite or partly NaN" if vector.any() else "all zeros"
            what = f"The system {system.name!r} gave this image an embedding that is {fault}."
            raise refuse(what, _CONTRACT, files[index])
    return Batch(vectors[~np.isnan(vectors[:, 0])], reasons, inaccessible)


def _as_matrix(returned: object, count: int, name: str) -> NDArray[np.float32]:
    try:
        with np.errstate(over="ignore"):  # A value beyond float32 is refused as infinite.
            vectors = np.asarray(returned, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise refuse(f"The system {name!r} returned no array of numbers.", _CONTRACT) from error
    if vectors.ndim != 2 or len(vectors) != count or not vectors.size:
        what = f"The system {name!r} returned shape {vectors.shape}, not ({count}, dimension)."
        raise refuse(what, _CONTRACT)
    return vectors
