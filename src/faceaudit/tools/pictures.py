"""Copies of photographs that hold their pixels and nothing else."""

import hashlib
import io
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from faceaudit.compute import map_with_progress
from faceaudit.files import write_private
from faceaudit.inputs.images import Pixels, UnreadableImage, read_image
from faceaudit.notes import Progress, quietly

_START, _END = b"\xff\xd8", b"\xff\xd9"
_PLAIN_HEADER = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_SCAN = 0xDA
# The frame (baseline, extended or progressive), its two kinds of table, and the restart interval.
_NEEDED = {0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, _SCAN}
# Within a scan, FF 00 is a byte of data and FF D0 to D7 are restarts.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")


class Copy(NamedTuple):
    """What was written for one photograph. ``fault`` says why it could not be read, if so."""

    suffix: str
    sha256: str
    pixels: str | None
    """Their SHA-256, which is the same in either format."""
    fault: str | None


def copy_pictures(
    pairs: Sequence[tuple[Path, Path]],
    *,
    keep_jpeg: bool = True,
    per_task: int = 16,
    progress: Progress = quietly,
) -> list[Copy]:
    """Copy each (source, target) pair, on all cores; a target is given without its suffix.

    Without ``keep_jpeg``, all become PNG.
    """
    tasks = [pairs[at : at + per_task] for at in range(0, len(pairs), per_task)]
    work = partial(_copy_some, keep_jpeg=keep_jpeg)
    return list(chain(*map_with_progress(work, tasks, progress, "Copying images", len)))


def _copy_some(pairs: Sequence[tuple[Path, Path]], keep_jpeg: bool) -> list[Copy]:
    return [_copy(source, target, keep_jpeg) for source, target in pairs]


def is_stand_in(file: Path) -> bool:
    """Whether this file was written in the place of a photograph that could not be read."""
    text = _stand_in(file)
    return file.is_file() and file.stat().st_size == len(text) and file.read_bytes() == text


def _stand_in(file: Path) -> bytes:
    return f"{file.name}: the original was unreadable.\n".encode()


def _copy(source: Path, target: Path, keep_jpeg: bool) -> Copy:
    fingerprint = fault = None
    try:
        pixels = read_image(source)
        suffix, content = _encoded(source, pixels, keep_jpeg)
        fingerprint = f"{pixels.shape} {hashlib.sha256(pixels.data).hexdigest()}"
    except UnreadableImage as error:
        # A damaged file's bytes may hold anything. Its stand-in fails to be acquired, as it did.
        suffix, content, fault = ".png", _stand_in(target.with_suffix(".png")), str(error)
    write_private(target.with_suffix(suffix), content)
    return Copy(suffix, hashlib.sha256(content).hexdigest(), fingerprint, fault)


def _encoded(source: Path, pixels: Pixels, keep_jpeg: bool) -> tuple[str, bytes]:
    """The suffix and bytes of a copy: the bare JPEG if it gives the same pixels, or else a PNG.

    A PNG is made from the array alone, so no kind of metadata has a way into it.
    """
    if keep_jpeg and (jpeg := _bare_jpeg(source.read_bytes())) and _decodes_to(jpeg, pixels):
        return ".jpg", jpeg
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)
    return ".png", buffer.getvalue()


def _decodes_to(jpeg: bytes, pixels: Pixels) -> bool:
    """Whether a JPEG still gives these pixels without its metadata.

    It does not if the metadata turned the picture, or said how to read its colours.
    """
    with suppress(OSError), warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
        return image.mode in ("RGB", "L") and np.array_equal(
            np.asarray(image.convert("RGB")), pixels
        )
    return False


def _bare_jpeg(content: bytes) -> bytes | None:
    """A JPEG without its metadata, or None unless ``content`` is laid out as a whole JPEG.

    Only the segments in ``_NEEDED`` are kept, so it does not matter what the others were. Whatever
    follows the picture, such as a phone's second frame or video, goes too. The caller checks how it
    decodes.
    """
    if not content.startswith(_START):
        return None
    kept, at, in_scan = [_START, _PLAIN_HEADER], len(_START), False
    while marker := _MARKER.search(content, at):
        if in_scan:
            kept.append(content[at : marker.start()])
        if marker[0] == _END:
            return b"".join([*kept, _END])
        at = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        if (kind := marker[0][1]) in _NEEDED:
            kept.append(content[marker.start() : at])
        in_scan = kind == _SCAN
    return None
