"""The shape of every built-in system: find the face, align it, run a network."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from faceaudit.inputs.images import Pixels
from faceaudit.memory import EmbeddingMetric


class Box(NamedTuple):
    """Where a face is, in pixels, edges included. It may reach outside the image."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def area(self) -> int:
        return (self.right - self.left + 1) * (self.bottom - self.top + 1)

    @property
    def middle(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2


class Face(NamedTuple):
    """A face in an image. ``landmarks`` are the x and y of five points, if they are known.

    They are the eyes' centres, the nose's tip and the mouth's corners, the image's left first.
    """

    box: Box
    landmarks: NDArray[np.float64] | None = None
    aligned: bool = False
    """Whether the whole image is an aligned crop, which a recogniser must only resize."""
    second: bool = False
    """Whether a second detector found it, in an image where the first found none."""
    dlib_points: NDArray[np.float64] | None = None
    """In place of ``landmarks``: each eye's corners, the image's right first; the nose's base."""

    @property
    def eyes_and_nose(self) -> NDArray[np.float64] | None:
        """The eyes' centres, the image's left first, and the nose; from either kind of points."""
        if self.landmarks is not None:
            return self.landmarks[:3]
        if (points := self.dlib_points) is None:
            return None
        return np.array([points[2:4].mean(axis=0), points[:2].mean(axis=0), points[4]])

    @classmethod
    def around(cls, landmarks: NDArray[np.float64]) -> Self:
        """A face known by its landmarks, in a square from the brow to the chin."""
        eyes, mouth = landmarks[:2], landmarks[3:]
        across = np.linalg.norm(eyes[1] - eyes[0])
        down = np.linalg.norm(mouth.mean(axis=0) - eyes.mean(axis=0))
        centre, half = landmarks.mean(axis=0), 1.15 * max(across, 0.95 * down)
        return cls(Box(*(round(edge) for edge in (*centre - half, *centre + half))), landmarks)


def distinct(faces: Sequence[Face]) -> list[Face]:
    """The faces, largest first, but for any whose middle is in a larger one: it was found twice."""
    kept: list[Face] = []
    for face in sorted(faces, key=lambda face: -face.box.area):
        x, y = face.box.middle
        boxes = (one.box for one in kept)
        if not any(box.left <= x <= box.right and box.top <= y <= box.bottom for box in boxes):
            kept.append(face)
    return kept


def most_central(faces: Sequence[Face], image: Pixels) -> Face:
    """The face that LFW and RFW label."""
    middle = (image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2
    return min(faces, key=lambda face: math.dist(face.box.middle, middle))


@dataclass(frozen=True)
class Pipeline:
    """A ``System`` of three exchangeable steps, which embeds the largest face of each image.

    Each step loads its weights on first use, once a process, and holds only their path. A
    pipeline is therefore cheap to make and to send to a worker.
    """

    name: str
    metric: EmbeddingMetric
    provenance: Mapping[str, str]
    dimension: int
    detect: Callable[[Pixels], Sequence[Face]]
    align: Callable[[Pixels, Face], Pixels]
    describe: Callable[[Sequence[Pixels]], NDArray[np.float32]]
    find_points: Callable[[Pixels, Box], NDArray[np.float64]] | None = None
    """Gives ``dlib_points`` to a face with no landmarks, once for its alignment and its pose."""
    central: bool = False
    """Whether an image stands for its central face, and not its largest."""

    def embed(self, images: Sequence[Pixels]) -> NDArray[np.float32]:
        return self.embed_faces(images, [self.find(image) for image in images])

    def find(self, image: Pixels) -> Face | None:
        """The face that an image stands for, if it shows any."""
        if not (faces := distinct(self.detect(image))):
            return None
        return self.with_points(image, most_central(faces, image) if self.central else faces[0])

    def with_points(self, image: Pixels, face: Face) -> Face:
        """A detected face, ready to be aligned and measured."""
        is_placed = face.aligned or face.landmarks is not None or face.dlib_points is not None
        if is_placed or not self.find_points:
            return face
        return face._replace(dlib_points=self.find_points(image, face.box))

    def embed_faces(
        self, images: Sequence[Pixels], faces: Sequence[Face | None]
    ) -> NDArray[np.float32]:
        """The embedding of one given face in each image; NaN for None."""
        aligned = {
            index: self.align(image, self.with_points(image, face))
            for index, (image, face) in enumerate(zip(images, faces, strict=True))
            if face
        }
        vectors = np.full((len(images), self.dimension), np.nan, dtype=np.float32)
        if aligned:
            vectors[list(aligned)] = self.describe(list(aligned.values()))
        return vectors
