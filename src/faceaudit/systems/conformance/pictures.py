"""The images that a system is tried on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from faceaudit.errors import refuse
from faceaudit.inputs.images import Pixels, UnreadableImage, read_image

MAX_PHOTOS = 8
NO_FACE = "It found no face in image {}. Try it on clear photographs, named with --photo."


def pictures(photos: Sequence[Path]) -> list[Pixels]:
    if not photos:
        return [_drawn(*face) for face in ((38, 60, 225), (44, 52, 150), (34, 68, 190))]
    if not 2 <= len(photos) <= MAX_PHOTOS:
        what = f"The check takes 2 to {MAX_PHOTOS} photographs, not {len(photos)}."
        raise refuse(what, "Name one for each of a few people.")
    return [_read(photo) for photo in photos]


def blanks() -> list[Pixels]:
    """Images with no face, of ordinary and of awkward sizes."""
    return [np.full((*size, 3), 128, np.uint8) for size in ((240, 320), (1, 1), (9, 600))]


def _read(photo: Path) -> Pixels:
    try:
        return read_image(photo)
    except UnreadableImage as error:
        raise refuse("This image cannot be read.", "Name another.", photo) from error


def _drawn(eyes: int, mouth: int, tone: int) -> Pixels:
    """A face of blurred ovals, which is face enough for the built-in detectors."""
    picture = Image.new("RGB", (300, 260 + mouth), (110, 125, 140))
    pen = ImageDraw.Draw(picture)

    def oval(x: int, y: int, across: int, down: int, shade: float) -> None:
        colour = tuple(round(tone * shade * part) for part in (1, 0.8, 0.68))
        pen.ellipse((150 + x - across, 160 + y - down, 150 + x + across, 160 + y + down), colour)

    oval(0, -30, 92, 100, 0.2)
    oval(0, 5, 82, 108, 1)
    for side in (-1, 1):
        oval(side * eyes, -18, 22, 13, 0.8)
        oval(side * eyes, -38, 22, 4, 0.3)
        oval(side * eyes, -18, 15, 6, 1.1)
        oval(side * eyes, -18, 7, 7, 0.15)
        oval(side * 12, 12, 4, 20, 0.88)
        oval(side * 10, 30, 8, 4, 0.45)
    oval(0, mouth, 29, 9, 0.7)
    oval(0, mouth, 29, 2, 0.3)
    return np.asarray(picture.filter(ImageFilter.GaussianBlur(2)))
