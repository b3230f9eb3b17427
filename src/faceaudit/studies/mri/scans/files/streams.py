"""Files that may be compressed, read and written a piece at a time."""

import bz2
import codecs
import gzip
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase, TextIOWrapper
from pathlib import Path
from typing import BinaryIO, cast
from zlib import compressobj

from faceaudit.errors import refuse
from faceaudit.files import private_draft

_GZIP, _BZIP2 = b"\x1f\x8b\x08", b"BZh"
_PACKING_OF_SUFFIX = {".gz": _GZIP, ".mgz": _GZIP, ".bz2": _BZIP2} | dict.fromkeys(
    (".nii", ".mgh", ".hdr", ".img", ".dcm"), b""
)
_PIECE, _OVERLAP = 2**22, 1024
_LATIN_OF_STRAY_BYTE = {0xDC00 + byte: byte for byte in range(128, 256)}


class NotText(Exception):
    """The file, or a part of it, is binary."""


def _packing(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(3)
    return start if start in (_GZIP, _BZIP2) else b""


def unpacked(path: Path) -> BufferedIOBase:
    """Open a file for reading, through gzip or bzip2 if its first bytes say so."""
    packing = _packing(path)
    if packing == _GZIP:
        return gzip.GzipFile(path)
    return bz2.BZ2File(path) if packing else path.open("rb")


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"(?:[^\0]\0){4}", start):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(?:\0[^\0]){4}", start) else "utf-8-sig"


def text_pieces(path: Path) -> Iterator[str]:
    """All of a text file, packed or not, in any Unicode encoding or Latin-1. Pieces overlap."""
    with unpacked(path) as stream:
        encoding = _encoding(stream.read(8))
        stream.seek(0)
        errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
        with TextIOWrapper(cast(BinaryIO, stream), encoding, errors) as reader:
            before = ""
            while piece := reader.read(_PIECE):
                piece += reader.readline(_PIECE)
                controls = re.subn("[\0-\x06\x0e-\x19\x1c-\x1f\ufffd]", "", piece)
                strays = 0 if piece.isascii() else re.subn("[\udc80-\udcff]", "", piece)[1]
                if controls[1] > len(piece) / 100 or strays > len(piece) / 4:
                    raise NotText
                piece = controls[0].translate(_LATIN_OF_STRAY_BYTE) if strays else controls[0]
                yield before + piece
                before = piece[-_OVERLAP:]
                before = before.partition("\n")[2] if "\n" in before else before


def is_as_long_as(path: Path, length: int) -> bool:
    """Whether the file unpacks to ``length`` bytes or more. A gzip trailer saves unpacking it."""
    if _packing(path) == _GZIP:
        with path.open("rb") as file:
            file.seek(-4, os.SEEK_END)
            if int.from_bytes(file.read(), "little") == length % 2**32:
                return True
    with unpacked(path) as stream:
        stream.seek(length - 1)
        return bool(stream.read(1))


def _gzip_level(source: Path) -> int:
    """Level 1 is several times faster than 6, but only a source packed that way would not grow.

    A gzip file's ninth byte is 4 if it was. On noisy values level 9 is slower and no smaller.
    """
    with source.open("rb") as file:
        start = file.read(9)
    return 6 if start.startswith(_GZIP) and start[8] != 4 else 1


def write_pieces(
    pieces: Iterable[bytes | bytearray], draft: Path, target: Path, source: Path
) -> None:
    """Fill ``draft``, packed as ``target``'s name says, or else as ``source`` is."""
    packing = _PACKING_OF_SUFFIX.get(target.suffix.lower(), _packing(source))
    level = _gzip_level(source)
    packer = bz2.BZ2Compressor() if packing == _BZIP2 else compressobj(level, wbits=31)
    with draft.open("wb") as file:
        file.writelines(map(packer.compress, pieces) if packing else pieces)
        if packing:
            file.write(packer.flush())


def identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """The same for one file by any name or link. A path to nothing has none."""
    found = (path.stat() for path in paths if path.exists())
    return {(status.st_dev, status.st_ino) for status in found}


@contextmanager
def drafts_of(targets: Sequence[Path]) -> Iterator[list[Path]]:
    """Private files to fill, which take the targets' names only once all of them are complete."""
    with ExitStack() as stack:
        drafts = [_draft_of(target, stack) for target in targets]
        yield drafts
        for draft in drafts:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)


def _draft_of(target: Path, stack: ExitStack) -> Path:
    if target.is_dir():
        raise refuse("This is a folder.", "Name a file to write.", target)
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return stack.enter_context(private_draft(target))
    except OSError as error:
        what = f"This file cannot be written ({error.strerror})."
        raise refuse(what, "Name a folder that you may write to.", target) from error
