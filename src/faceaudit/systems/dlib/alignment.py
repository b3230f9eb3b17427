"""Turning and scaling a face to the pose that dlib's network was trained on."""

from functools import cache
from pathlib import Path
from typing import Any

import dlib
import numpy as np

from faceaudit.inputs.images import Pixels
from faceaudit.systems.pipeline import Box


def align(weights: Path, image: Pixels, box: Box) -> Pixels:
    """The face in ``box``, 150 pixels square, placed by the corners of the eyes and the nose.

    The five landmarks come from the regression trees of Kazemi and Sullivan (2014).
    """
    image = np.ascontiguousarray(image)
    landmarks = _predictor(weights)(image, dlib.rectangle(*box))
    face: Pixels = dlib.get_face_chip(image, landmarks, size=150, padding=0.25)
    return face


@cache
def _predictor(weights: Path) -> Any:
    return dlib.shape_predictor(str(weights))
