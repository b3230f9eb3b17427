"""Photographs, as cameras, phones and editors save them."""

import errno
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from faceaudit.errors import InputError, refuse
from faceaudit.extras import require_extra

Pixels = NDArray[np.uint8]
"""An upright image of shape (height, width, 3): red, green and blue, from 0 to 255."""

MAX_PIXELS = 150_000_000

# Pillow knows many more formats, and hands some of them (EPS) to other programs.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pnm"),
    "JPEG2000": (".jp2",),
    "AVIF": (".avif",),
}
_READS_AVIF = find_spec("PIL._avif") is not None
NO_FACE = "no face found"
IMAGE_SUFFIXES = frozenset({".heic", ".heif", ".hif"}.union(*_FORMATS.values()))

_IGNORE_DECODERS = ("ignore", None, Warning, re.compile(rf"PIL\.|pillow_heif|{__name__}"), 0)
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


class UnreadableImage(Exception):
    """No picture can be had from a file. The message is the reason."""


class InaccessibleImage(UnreadableImage):
    """The file could not be read this time, which says nothing about its content."""


def read_image(path: Path) -> Pixels:
    """The picture in a file as a viewer shows it: upright, and white where it is transparent.

    The content decides the format, not the name. Of several frames, the main one is read.
    """
    with _opened(path) as image:
        image.load()
        # The turn is made before the tags are rewritten, which fails on some cameras' EXIF.
        with suppress(Exception):
            ImageOps.exif_transpose(image, in_place=True)
        return np.array(_as_rgb(image))


def count_pixels(path: Path) -> int:
    """The size of a picture, from its header alone; 0 if the file is unreadable.

    Raises ``InputError`` where ``read_image`` would, so it serves as a quick check.
    """
    try:
        with _opened(path) as image:
            return image.width * image.height
    except UnreadableImage:
        return 0


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Open an image, and sort whatever goes wrong with it into this module's errors."""
    try:
        with _without_warnings(), path.open("rb") as file:
            image = _open_heif(file, path) if _is_heif(file) else _open(file, path)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise refuse(
            f"This image has more than {MAX_PIXELS // 10**6} megapixels, which is the limit.",
            "Save a smaller copy.",
            path,
        ) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a known format") from error
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Decoders raise errors of every type on damaged files.
        # A decoder's own OSError has no number, and a seek to a nonsensical place has EINVAL.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise InaccessibleImage(error.strerror) from error
        raise UnreadableImage(str(error)) from error


def _open(file: BinaryIO, path: Path) -> Image.Image:
    if _READS_AVIF:
        return Image.open(file, "r", [*_FORMATS])
    if file.read(12)[4:] in (b"ftypavif", b"ftypavis"):  # It must not count as a damaged file.
        raise refuse("This Pillow cannot read AVIF.", "Install Pillow 11.3 or later.", path)
    return Image.open(file, "r", [name for name in _FORMATS if name != "AVIF"])


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Pillow warns of damaged metadata, and of sizes that are within our limit.

    Images are read on several threads beside a user's model. There ``catch_warnings`` would hide
    the model's warnings, and could leave them hidden for good.
    """
    filters = cast(list[Any], warnings.filters)
    filters.insert(0, _IGNORE_DECODERS)
    try:
        yield
    finally:
        with suppress(ValueError):  # Another thread has reset the filters.
            filters.remove(_IGNORE_DECODERS)


def _is_heif(file: BinaryIO) -> bool:
    """Whether the opening ``ftyp`` box names HEIF. AVIF files may use its general brands too."""
    start = file.read(32)
    file.seek(0)
    return start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS and b"avif" not in start


def _open_heif(file: BinaryIO, path: Path) -> Image.Image:
    require_extra("heif", "A HEIC image", path)
    from pillow_heif import HeifImageFile

    return HeifImageFile(file)  # type: ignore[no-untyped-call]


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow's own conversion clips deep grey at 255, which leaves a white picture.
        white = 1.0 if image.mode == "F" else 65535.0
        grey = np.asarray(image, dtype=np.float32) * (255 / white)
        image = Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")
