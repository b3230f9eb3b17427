"""Copies of photographs that hold their pixels and nothing else."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from faceaudit.files import write_private
from faceaudit.inputs.images import UnreadableImage, read_image


class Copy(NamedTuple):
    sha256: str
    fault: str | None


def copy_pictures(pairs: Sequence[tuple[Path, Path]]) -> list[Copy]:
    return [_copy(source, target) for source, target in pairs]


def _copy(source: Path, target: Path) -> Copy:
    """A new PNG is made from the bare array, so no kind of metadata has a way into it."""
    try:
        buffer = io.BytesIO()
        Image.fromarray(read_image(source)).save(buffer, "PNG", compress_level=3)
        content, fault = buffer.getvalue(), None
    except UnreadableImage as error:
        # A damaged file's bytes may hold anything. Its stand-in fails to be acquired, as it did.
        content, fault = f"{target.name}: the original was unreadable.\n".encode(), str(error)
    write_private(target, content)
    return Copy(hashlib.sha256(content).hexdigest(), fault)
