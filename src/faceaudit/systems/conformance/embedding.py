"""The rules for a system that gives embeddings. Each check gives its fault, or None."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from faceaudit.inputs.images import Pixels
from faceaudit.systems.batches import embed_checked
from faceaudit.systems.conformance.pictures import NO_FACE, blanks
from faceaudit.systems.protocol import System

_BATCH = 16
# Of an embedding's length: room for a GPU's rounding, and far below what tells people apart.
_TOLERANCE = 1e-3


def embedding_checks(system: System, faces: list[Pixels]) -> dict[str, Callable[[], str | None]]:
    def embed(images: Sequence[Pixels]) -> NDArray[np.float32]:
        names = [Path(f"image {at + 1}") for at in range(len(images))]
        return embed_checked(system, [image.copy() for image in images], names).copy()

    @cache
    def alone() -> NDArray[np.float32]:
        return np.vstack([embed([face]) for face in faces])

    def usable() -> str | None:
        missed = np.flatnonzero(np.isnan(alone()[:, 0]))
        return NO_FACE.format(missed[0] + 1) if missed.size else None

    def distinct() -> str | None:
        alike = len(np.unique(alone(), axis=0)) < len(faces)
        return "Two images got the same embedding." if alike else None

    def batched() -> str | None:
        order = np.arange(_BATCH)[::-1] % len(faces)
        return _moved(embed([faces[at] for at in order]), alone()[order])

    def untouched() -> str | None:
        lent = [face.copy() for face in faces]
        system.embed(lent)
        return None if all(map(np.array_equal, lent, faces)) else "It wrote over an image."

    return {
        "gives one usable row for each face": usable,
        "tells different faces apart": distinct,
        "gives the same embedding again": lambda: _moved(embed(faces[:1]), alone()[:1]),
        "gives the same embedding in any batch and order": batched,
        "keeps a row for an image with no face": (
            lambda: _moved(embed([*blanks(), faces[0]])[-1:], alone()[:1])
        ),
        "leaves its images as they were": untouched,
    }


def _moved(got: NDArray[np.float32], wanted: NDArray[np.float32]) -> str | None:
    share = (np.linalg.norm(got - wanted, axis=1) / np.linalg.norm(wanted, axis=1)).max()
    if np.isnan(share):
        return "It lost a face that it had found before."
    return f"An embedding moved by {share:.1%} of its length." if share > _TOLERANCE else None
