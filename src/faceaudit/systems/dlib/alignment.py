"""Turning and scaling a face to the pose that dlib's network was trained on."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from faceaudit.inputs.images import Pixels
from faceaudit.systems.pipeline import Box, Face
from faceaudit.systems.weights import Weights, read_published

LANDMARKS = Weights(
    name="shape_predictor_5_face_landmarks.dat",
    sha256="c4b1e9804792707d3a405c2c16a80a20269e6675021f64a41d30fffafbc41888",
    source="http://dlib.net/files/shape_predictor_5_face_landmarks.dat.bz2",
    licence="public domain",
)
_SIDE = 150


def align(weights: Path, image: Pixels, face: Face) -> Pixels:
    """The face, 150 pixels square, placed by the corners of the eyes and the nose.

    The five landmarks come from the regression trees of Kazemi and Sullivan (2014).
    """
    import dlib  # Not at the top: the ONNX systems import this module, and work without dlib.

    if face.aligned:
        return np.asarray(Image.fromarray(image).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    image = np.ascontiguousarray(image)
    # The trees were trained in square boxes from brow to chin, and other detectors draw others.
    box = face.box if face.landmarks is None else Face.around(face.landmarks).box
    found = landmarks_in(weights, image, box) if face.dlib_points is None else face.dlib_points
    points = [dlib.point(int(x), int(y)) for x, y in found]
    landmarks = dlib.full_object_detection(dlib.rectangle(*box), points)
    chip: Pixels = dlib.get_face_chip(image, landmarks, size=_SIDE, padding=0.25)
    return chip


@cache
def _predictor(weights: Path) -> Any:
    import dlib

    content = read_published(weights, LANDMARKS.sha256, LANDMARKS.fix)
    # On Windows, dlib opens no file whose path is not ASCII. Its pickled state is the file's bytes.
    predictor = dlib.shape_predictor.__new__(dlib.shape_predictor)
    predictor.__setstate__((content,))
    return predictor


def landmarks_in(weights: Path, image: Pixels, box: Box) -> NDArray[np.float64]:
    """The x and y of dlib's own five points: the eyes' corners and the base of the nose."""
    import dlib

    found = _predictor(weights)(np.ascontiguousarray(image), dlib.rectangle(*box))
    return np.array([(point.x, point.y) for point in found.parts()], np.float64)
