"""The shape of every built-in system: find the face, align it, run a network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceaudit.inputs.images import Pixels
from faceaudit.metrics import Metric


class Box(NamedTuple):
    """Where a face is, in pixels, edges included. It may reach outside the image."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def area(self) -> int:
        return (self.right - self.left + 1) * (self.bottom - self.top + 1)


@dataclass(frozen=True)
class Pipeline:
    """A ``System`` of three exchangeable steps, which embeds the largest face of each image.

    Each step loads its weights on first use, once a process, and holds only their path. A
    pipeline is therefore cheap to make and to send to a worker.
    """

    name: str
    metric: Metric
    provenance: Mapping[str, str]
    dimension: int
    detect: Callable[[Pixels], Sequence[Box]]
    align: Callable[[Pixels, Box], Pixels]
    describe: Callable[[Sequence[Pixels]], NDArray[np.float32]]

    def embed(self, images: Sequence[Pixels]) -> NDArray[np.float32]:
        faces = {
            index: self.align(image, max(boxes, key=lambda box: box.area))
            for index, image in enumerate(images)
            if (boxes := self.detect(image))
        }
        vectors = np.full((len(images), self.dimension), np.nan, dtype=np.float32)
        if faces:
            vectors[list(faces)] = self.describe(list(faces.values()))
        return vectors
