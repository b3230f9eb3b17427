"""Cutting a face out of an image, in the pose that a network was trained on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import map_coordinates

from faceaudit.inputs.images import Pixels
from faceaudit.systems.dlib import landmarks_in
from faceaudit.systems.pipeline import Box, Face

Points = NDArray[np.float64]

# Where ArcFace (Deng and others, 2019) puts the eyes, nose and mouth in a crop of 112 pixels.
FIVE_POINTS = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
# dlib's own template of the eyes' corners and the nose, placed so that its eyes fall on ArcFace's.
_DLIB_SHAPE = np.array(
    [(0.8596, 0.2135), (0.6461, 0.2290), (0.1206, 0.2137), (0.3341, 0.2291), (0.4901, 0.6278)]
)
_DLIB_SCALE = np.ptp(FIVE_POINTS[:2, 0]) / (_DLIB_SHAPE[:2, 0].mean() - _DLIB_SHAPE[2:4, 0].mean())
_DLIB_POINTS = FIVE_POINTS[:2].mean(0) + _DLIB_SCALE * (_DLIB_SHAPE - _DLIB_SHAPE[:4].mean(0))
_HOG_CORNERS = np.reshape(Face.around(FIVE_POINTS).box, (2, 2)).astype(np.float64)


@dataclass(frozen=True)
class Aligner:
    """``predictor`` is dlib's file of landmark weights, for faces that come with none.

    ``margin`` is the pixels that a box gains in width and in height.
    """

    method: str
    size: tuple[int, int]
    predictor: Path | None = None
    margin: int | None = None

    def __call__(self, image: Pixels, face: Face) -> Pixels:
        if face.aligned or self.method != "five-point":
            return _boxed(image, face.box, self.size, self.margin)
        if face.landmarks is not None:
            points, places = face.landmarks, FIVE_POINTS
        elif face.dlib_points is not None:
            points, places = face.dlib_points, _DLIB_POINTS
        elif self.predictor:
            points, places = landmarks_in(self.predictor, image, face.box), _DLIB_POINTS
        else:
            points, places = np.reshape(face.box, (2, 2)).astype(np.float64), _HOG_CORNERS
        return _warped(image, points, _for_size(places, *self.size), self.size)


def _for_size(places: Points, width: int, height: int) -> Points:
    """Scaled to the height and centred. For a multiple of 128, InsightFace adds a margin."""
    side = 128 if height % 128 == 0 and height % 112 else 112
    return places * height / side + (width / 2 - 56 * height / side, 0)


def _warped(image: Pixels, points: Points, places: Points, size: tuple[int, int]) -> Pixels:
    """Turned, scaled and moved so that ``points`` come nearest to ``places``; black outside."""
    # Among complex numbers, a similarity is a straight line, and least squares fits it.
    source, target = points @ (1, 1j), places @ (1, 1j)
    spread = source - source.mean()
    agreement = np.vdot(spread, target - target.mean())
    back = np.vdot(spread, spread) / agreement if agreement else 0
    y, x = np.mgrid[: size[1], : size[0]]
    at = (x + 1j * y - target.mean()) * back + source.mean()
    planes = [
        map_coordinates(plane, [at.imag, at.real], order=1, mode="grid-constant")
        for plane in np.moveaxis(image, 2, 0)
    ]
    return np.stack(planes, axis=2).astype(np.uint8)


def _boxed(image: Pixels, box: Box, size: tuple[int, int], margin: int | None) -> Pixels:
    edges = (box.left, box.top, box.right + 1, box.bottom + 1)
    if margin is not None:
        # As in FaceNet's align_dataset_mtcnn.py: half on each side, rounded down, within the image.
        grown = np.add(edges, np.array([-1, -1, 1, 1]) * margin / 2)
        left, top, right, bottom = map(int, grown.clip(0, image.shape[1::-1] * 2))
        edges = (left, top, right, bottom)
    return np.asarray(Image.fromarray(image).crop(edges).resize(size, Image.Resampling.BILINEAR))
