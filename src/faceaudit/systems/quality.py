"""Measures of a photograph that may explain a miss. None is a trait of the person in it.

There is no mean brightness or colour, since those would estimate skin tone.
"""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from faceaudit.inputs.images import Pixels
from faceaudit.systems.pipeline import Box, Face

MEASURES = {
    "face_size": "the side of the face's box, in pixels",
    "sharpness": "from 0 for no edges to 100, whatever the contrast",
    "clipped": "the per cent of pixels with a colour at its limit",
    "dark": "the per cent of pixels that are nearly black",
    "yaw": "roughly how many degrees the head is turned, to either side",
    "roll": "how many degrees the head is tilted, to either side",
}
"""Each measure's name and meaning."""

HIGHER_IS_BETTER = ("face_size", "sharpness")
"""Of the others, a good picture has less."""
SHARES = ("clipped", "dark")
"""These are kept to one decimal, and the others as whole numbers."""
POSE = ("yaw", "roll")
NEED_A_FACE = ("face_size", *POSE)

RECORDED = "measures:"
"""What starts the text of an image's measures. Change it with any change that moves a value."""

CLIPPED_FROM, DARK_UP_TO = 250, 10

# Sharpness is judged at a fixed size, about that at which recognisers see the middle of a face.
_FACE_SIDE, _IMAGE_SIDE = 48, 128
_SMEAR = 5
_MOST_COUNTED = 512
"""Along a side: of a larger region, evenly spaced pixels are counted."""

# How far the nose stands before the eyes, in distances between them. It is chosen so that the
# three-quarter views of the Face Research Lab London Set come to about 45 degrees.
_NOSE_DEPTH = 0.45


def measure_face(image: Pixels, face: Face) -> dict[str, float]:
    """The measures of a face. Pose is left out where no landmarks are to be had."""
    measures = {"face_size": float(f"{math.sqrt(face.box.area):.2g}")}
    if (middle := _middle(image, face.box)).size:
        measures |= _of_pixels(middle, _FACE_SIDE)
    if (points := face.eyes_and_nose) is not None:
        measures |= _pose(points)
    return measures


def measure_image(image: Pixels) -> dict[str, float]:
    """What can be measured without knowing where the face is."""
    return _of_pixels(image, _IMAGE_SIDE)


def as_text(measures: dict[str, float]) -> str:
    return " ".join([RECORDED, *(f"{name}={value:g}" for name, value in measures.items())])


def _middle(image: Pixels, box: Box) -> Pixels:
    """The middle two thirds of the box each way, which leaves out most hair and background."""

    def span(first: int, last: int) -> slice:
        margin = (last + 1 - first) // 6
        return slice(max(first + margin, 0), max(last + 1 - margin, 0))

    return image[span(box.top, box.bottom), span(box.left, box.right)]


def _of_pixels(region: Pixels, side: int) -> dict[str, float]:
    rows, columns = (math.ceil(length / _MOST_COUNTED) for length in region.shape[:2])
    # NumPy compares a copy of each colour far quicker than every third byte.
    red, green, blue = region[::rows, ::columns].transpose(2, 0, 1).copy()
    brightest = np.maximum(np.maximum(red, green), blue)
    grey = Image.fromarray(region).convert("F")
    small = grey.resize((side, side), Image.Resampling.LANCZOS, reducing_gap=3)
    return {
        "sharpness": float(round(100 * _sharpness(np.asarray(small)))),
        "clipped": _per_cent(brightest >= CLIPPED_FROM),
        "dark": _per_cent(brightest <= DARK_UP_TO),
    }


def _per_cent(marked: NDArray[np.bool_]) -> float:
    return round(100 * (int(np.count_nonzero(marked)) / marked.size), 1)


def _sharpness(grey: NDArray[np.float32]) -> float:
    """The share of the steps between neighbouring pixels that a further blur would remove.

    It is that of the worse direction, so that motion counts. An edge one pixel wide gives 0.8
    and one of five 0.24, whatever its height.
    """
    shares, reach = [], _SMEAR // 2
    for lines in (grey, grey.T):
        steps = np.abs(np.diff(lines, axis=0))[reach:-reach]
        smeared = np.abs(lines[_SMEAR:] - lines[:-_SMEAR]) / _SMEAR
        if steps.max() > 0.01:  # Less is the rounding of a flat image.
            shares.append(float(np.maximum(steps - smeared, 0).sum() / steps.sum()))
    return min(shares, default=0.0)


def _pose(points: NDArray[np.float64]) -> dict[str, float]:
    """A turn moves the nose along the line of the eyes by its depth times the turn's tangent."""
    left, right, nose = points
    eyes = right - left
    aside = abs(float((nose - (left + right) / 2) @ eyes))
    yaw = math.atan2(aside, _NOSE_DEPTH * float(eyes @ eyes))
    roll = math.atan2(abs(eyes[1]), eyes[0])
    return {"yaw": float(round(math.degrees(yaw))), "roll": float(round(math.degrees(roll)))}
