"""Photographs made worse in memory, at levels that are defined in physical terms.

Lengths are in distances between the eyes, so that a level means the same at any resolution. Every
picture keeps its size, since a system may take only one.
"""

import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from faceaudit.inputs.images import Pixels
from faceaudit.systems.pipeline import Face

Eyes = NDArray[np.float64]
"""The x and y of each eye, the image's left first."""

READ_NOISE = 2.0**-11
"""As a share of white, in linear light: that of a sensor with a range of 11 stops."""
JPEG_EYES = 60
"""The most pixels between the eyes when a picture is compressed. Its blocks are 8 pixels wide."""
MASK_COLOUR = (150, 190, 220)
_EYES_IN_A_CROP = np.array([[38.3, 51.6], [73.5, 51.6]]) / 112  # ArcFace's alignment


def eyes_of(image: Pixels, face: Face | None) -> Eyes:
    """Where the eyes are. With no landmarks, the box or the picture is taken as an aligned crop."""
    if face and (points := face.eyes_and_nose) is not None:
        return points[:2]
    left, top, right, bottom = face.box if face else (0, 0, image.shape[1] - 1, image.shape[0] - 1)
    return np.asarray([left, top] + _EYES_IN_A_CROP * [right + 1 - left, bottom + 1 - top])


def _apart(eyes: Eyes) -> float:
    return max(float(np.linalg.norm(eyes[1] - eyes[0])), 1.0)


def _dark(image: Image.Image, eyes: Eyes, stops: float, rng: np.random.Generator) -> Image.Image:
    """Each stop halves the light, so the sRGB curve (IEC 61966-2-1) is undone first."""
    coded = np.arange(256, dtype=np.float32) / 255
    linear = np.where(coded <= 0.04045, coded / 12.92, ((coded + 0.055) / 1.055) ** 2.4)
    light = (linear / 2**stops)[np.asarray(image)]
    light = (light + READ_NOISE * rng.standard_normal(light.shape, np.float32)).clip(0, 1)
    coded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray((255 * coded).round().astype(np.uint8))


def _blur(image: Image.Image, eyes: Eyes, share: float, _: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(share * _apart(eyes)))


def _small(image: Image.Image, eyes: Eyes, pixels: float, _: np.random.Generator) -> Image.Image:
    return _reduced(image, eyes, pixels).resize(image.size, Image.Resampling.BICUBIC)


def _jpeg(image: Image.Image, eyes: Eyes, quality: float, _: np.random.Generator) -> Image.Image:
    saved = io.BytesIO()
    _reduced(image, eyes, JPEG_EYES).save(saved, "JPEG", quality=int(quality))
    return Image.open(saved).resize(image.size, Image.Resampling.BICUBIC)


def _reduced(image: Image.Image, eyes: Eyes, pixels: float) -> Image.Image:
    """The picture with at most so many pixels between the eyes."""
    scale = min(pixels / _apart(eyes), 1)
    width, height = (max(round(side * scale), 1) for side in image.size)
    return image.resize((width, height), Image.Resampling.LANCZOS)


def _covered(image: Image.Image, eyes: Eyes, below: float, _: np.random.Generator) -> Image.Image:
    """A plain patch that tilts with the eyes, as wide as the cheeks and down to the chin."""
    across = eyes[1] - eyes[0]
    down = np.array([-across[1], across[0]])
    outline = [(-1.1, below), (1.1, below), (1, 1.4), (0.5, 2), (-0.5, 2), (-1, 1.4)]
    corners = eyes.mean(axis=0) + np.array(outline) @ np.array([across, down])
    ImageDraw.Draw(image).polygon(corners.ravel().tolist(), MASK_COLOUR)
    return image


class Degradation(NamedTuple):
    """One way to make a picture worse, with its amounts from mild to severe."""

    change: Callable[[Image.Image, Eyes, float, np.random.Generator], Image.Image]
    amounts: tuple[float, float, float]
    wording: str


DEGRADATIONS = {
    "dark": Degradation(_dark, (2, 4, 6), "{} stops less exposure, with sensor noise"),
    "blur": Degradation(
        _blur, (0.04, 0.08, 0.16), "Gaussian blur, sigma {:.0%} of the distance between the eyes"
    ),
    "jpeg": Degradation(
        _jpeg, (30, 10, 3), f"JPEG quality {{}}, at up to {JPEG_EYES} pixels between the eyes"
    ),
    "small": Degradation(_small, (20, 10, 5), "at most {} pixels between the eyes"),
    "covered": Degradation(
        _covered,
        (0.85, 0.5, 0.25),
        "covered from {:.0%} of the distance between the eyes below them",
    ),
}


class Level(NamedTuple):
    """A degradation at level 1, 2 or 3."""

    kind: str
    level: int

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.level}"

    @property
    def description(self) -> str:
        _, amounts, wording = DEGRADATIONS[self.kind]
        return wording.format(amounts[self.level - 1])

    def apply(self, image: Pixels, eyes: Eyes, seed: Sequence[int]) -> Pixels:
        """A degraded copy of the image."""
        change, amounts, _ = DEGRADATIONS[self.kind]
        rng = np.random.default_rng(seed)
        return np.array(change(Image.fromarray(image).copy(), eyes, amounts[self.level - 1], rng))


def levels_of(kinds: Sequence[str]) -> list[Level]:
    return [Level(kind, level) for kind in kinds for level in (1, 2, 3)]
