"""The files of a data set: their compression, their format, and what BIDS says in their names."""

import bz2
import codecs
import gzip
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedIOBase, TextIOWrapper
from pathlib import Path
from typing import BinaryIO, Literal, cast
from zlib import compressobj

from faceaudit.errors import refuse
from faceaudit.files import read_json

# Files that may be compressed, read and written a piece at a time.

_GZIP, _BZIP2 = b"\x1f\x8b\x08", b"BZh"
_PACKING_OF_SUFFIX = {".gz": _GZIP, ".mgz": _GZIP, ".bz2": _BZIP2} | dict.fromkeys(
    (".nii", ".mgh", ".hdr", ".img", ".dcm"), b""
)
_PIECE, _OVERLAP = 2**22, 1024
_LATIN_OF_INVALID_BYTE = {0xDC00 + byte: byte for byte in range(128, 256)}


class NotText(Exception):
    """The file, or a part of it, is binary."""


def _packing(path: Path) -> bytes:
    """The magic bytes of gzip or bzip2 if the file starts with them, or else nothing."""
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
    """The Unicode encoding that a file's first bytes suggest."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"(?:[^\0]\0){4}", start):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(?:\0[^\0]){4}", start) else "utf-8-sig"


def text_pieces(path: Path) -> Iterator[str]:
    """The text of a file, compressed or not, in pieces that overlap.

    It may be in any Unicode encoding or Latin-1. Raises ``NotText`` on meeting binary data.
    """
    with unpacked(path) as stream:
        encoding = _encoding(stream.read(8))
        stream.seek(0)
        errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
        with TextIOWrapper(cast(BinaryIO, stream), encoding, errors) as reader:
            before = ""
            while piece := reader.read(_PIECE):
                piece += reader.readline(_PIECE)
                controls = re.subn("[\0-\x06\x0e-\x19\x1c-\x1f\ufffd]", "", piece)
                invalid = 0 if piece.isascii() else re.subn("[\udc80-\udcff]", "", piece)[1]
                if controls[1] > len(piece) / 100 or invalid > len(piece) / 4:
                    raise NotText
                piece = controls[0].translate(_LATIN_OF_INVALID_BYTE) if invalid else controls[0]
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
    """The gzip level for a copy: 1, which is several times faster than 6, unless it would grow.

    A gzip file's ninth byte is 4 if it was made at level 1. On noisy values level 9 is slower than
    6 and no smaller.
    """
    with source.open("rb") as file:
        start = file.read(9)
    return 6 if start.startswith(_GZIP) and start[8] != 4 else 1


def write_pieces(
    pieces: Iterable[bytes | bytearray], draft: Path, target: Path, source: Path
) -> None:
    """Fill ``draft``, compressed as ``target``'s name says, or else as ``source`` is."""
    packing = _PACKING_OF_SUFFIX.get(target.suffix.lower(), _packing(source))
    level = _gzip_level(source)
    packer = bz2.BZ2Compressor() if packing == _BZIP2 else compressobj(level, wbits=31)
    with draft.open("wb") as file:
        file.writelines(map(packer.compress, pieces) if packing else pieces)
        if packing:
            file.write(packer.flush())


def identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """The device and inode of each file that exists, which are the same by any name or link."""
    found = (path.stat() for path in paths if path.exists())
    return {(status.st_dev, status.st_ino) for status in found}


# What kind of file this is, by its first bytes and, failing that, by its name.

Format = Literal["nifti", "mgz", "dicom"]


_FORMAT_OF_SUFFIX: dict[str, Format] = {
    ".nii": "nifti",
    ".hdr": "nifti",
    ".img": "nifti",
    ".mgz": "mgz",
    ".mgh": "mgz",
    ".dcm": "dicom",
    ".ima": "dicom",
    ".dicom": "dicom",
}
_OTHER_IMAGE_SUFFIX = re.compile(
    r"\.(zip|tar|tgz|tbz2?|txz|xz|zst|7z|rar|lz4|z|iso|dmg|mnc|nrrd|nhdr|brik|head|par|rec|mha|mhd"
    r"|z?raw|mif|mih|v|vmr|v16|vtk|vti|h5|hdf5?|mat|np[yz]|[bj]nii|tiff?|stl|ply|obj)"
)
_OTHER_IMAGE_START = re.compile(
    rb"PK\x03\x04|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|CDF[\x01\x02]|\x89HDF|NRRD000|MATRIX7"
    rb"|mrtrix image|ObjectType = Image|\x93NUMPY|\x1f\x8b|.{257}ustar",
    re.DOTALL,
)
_PACKED = re.compile(r"(?<=.)\.(gz|bz2)\Z", re.IGNORECASE)
DOCUMENTS = (".xlsx", ".docx", ".pptx", ".ods", ".odt")
_APPLE_DOUBLE = b"\x00\x05\x16\x07"
_TRANSFORM = re.compile(r".*(?:xfm|affine|composite|transform)\w*\.(?:h5|mat)")
_CIFTI_INTENTS = range(3000, 3100)


def unpacked_name(path: Path) -> Path:
    """The file's name in lower case, less the suffix of gzip or bzip2."""
    return Path(_PACKED.sub("", path.name).lower())


def stem_of(path: Path) -> str:
    """The name less its ending: ``.json``, ``.nii`` or ``.nii.gz`` alike."""
    return Path(_PACKED.sub("", path.name)).stem


def is_half_of_pair(path: Path) -> bool:
    """Whether this is the ``.hdr`` or the ``.img`` of a scan that is kept in two files."""
    return unpacked_name(path).suffix in (".hdr", ".img")


def format_by_name(path: Path) -> Format | None:
    return _FORMAT_OF_SUFFIX.get(unpacked_name(path).suffix)


def nifti_header_size(start: bytes) -> int | None:
    """348 for NIfTI-1 and 540 for NIfTI-2, in either byte order; None for anything else."""
    sizes = {int.from_bytes(start[:4], "little"), int.from_bytes(start[:4], "big")}
    return min(sizes & {348, 540}, default=None)


def _start_of(path: Path) -> bytes | None:
    """The first bytes, unpacked; None if they cannot be read."""
    try:
        if path.is_file():
            with unpacked(path) as stream:
                return stream.read(544)
    except (OSError, EOFError, zlib.error):
        pass
    return None


def check_fetched(path: Path) -> None:
    """Refuse a link or a pointer that stands for a file which has not been fetched."""
    start = _start_of(path) or b""
    annex = "Fetch the file that it points to, with datalad get or git annex get."
    if path.is_symlink() and not path.exists():
        raise refuse("This link points to no file.", annex, path)
    # Where links cannot be made, git writes the link's target as the file's text.
    if re.match(rb"(/|(\.\./)*\.git/)annex/objects/\S", start):
        raise refuse("This is a git-annex pointer, and not the file itself.", annex, path)
    if re.match(rb"version https://\S+/spec/v1\s+(ext-.*\s+)*oid ", start):
        fix = "Fetch the file that it points to, with git lfs pull."
        raise refuse("This is a Git LFS pointer, and not the file itself.", fix, path)


def _is_cifti(start: bytes) -> bool:
    """CIFTI borrows NIfTI-2's header for a table of values on the cortex, which is no volume."""
    intent = int.from_bytes(start[504:508], "big" if start[0] == 0 else "little")
    return nifti_header_size(start) == 540 and intent in _CIFTI_INTENTS


def _is_mgh(start: bytes) -> bool:
    version, *sizes, kind = struct.unpack_from(">6i", start.ljust(24))
    return version == 1 and kind in (0, 1, 3, 4, 10) and all(0 < size < 2**16 for size in sizes)


def format_of(path: Path) -> Format | None:
    """The format of a scan file, even a damaged one; None for any other file."""
    start = _start_of(path)
    if not start:
        return format_by_name(path)
    if start.startswith(_APPLE_DOUBLE) or _is_cifti(start):
        return None
    # Old DICOM files have no preamble, and start with an element of group 2 or 8.
    if start[128:132] == b"DICM" or re.match(
        rb"[\x02\x08]\0[\0-\x18]\0(UL|CS|UI|OB|.\0\0\0)", start, re.DOTALL
    ):
        return "dicom"
    if nifti_header_size(start) and re.match(rb"(.{4}|.{344})n[+i][12]\0", start, re.DOTALL):
        return "nifti"
    return "mgz" if _is_mgh(start) else format_by_name(path)


def _is_transform(path: Path) -> bool:
    """Whether ITK or ANTs saved a registration here, as HDF5 or in MATLAB's old format."""
    if not _TRANSFORM.fullmatch(path.name.lower()):
        return False
    with unpacked(path) as stream:
        return bool(
            re.search(rb"TransformGroup|Transform\w*_(?:double|float)_", stream.read(2**16))
        )


def is_derived_data(path: Path) -> bool:
    """Whether a binary file is a cortical surface, values on one, a tractogram or a transform."""
    start = _start_of(path) or b""
    count = int.from_bytes(start[:4])
    is_annotation = path.suffix == ".annot" and 0 < count < 2**24 and start[4:8] == bytes(4)
    is_morph = path.suffix == ".m3z" and start.startswith(struct.pack(">f", 1))
    return bool(
        re.match(rb"\xff\xff\xfe[\x20-\x7e]|\xff\xff[\xfd\xff]\0|TRACK\0|mrtrix tracks", start)
        or is_annotation
        or is_morph
        or (len(start) > 540 and _is_cifti(start))
        or _is_transform(path)
    )


def holds_images(path: Path) -> bool:
    """Whether a file that is not read as a scan could hold one, or is DICOM with no image."""
    start = _start_of(path)
    if start is None:
        return True
    if start.startswith(_APPLE_DOUBLE) or path.suffix.lower() in DOCUMENTS:
        return False
    is_text = re.fullmatch(rb"[\t-\r -~]*", start)  # FSL saves matrices and motion so.
    if _is_transform(path) or (is_text and path.suffix.lower() in (".mat", ".par")):
        return False
    return bool(
        _OTHER_IMAGE_SUFFIX.fullmatch(unpacked_name(path).suffix)
        or _OTHER_IMAGE_START.match(start)
        or path.name == "2dseq"
        or format_of(path)
    )


# What BIDS says in a file's name, and in the sidecar beside it.

BESIDE_A_SCAN = (".json", ".bval", ".bvec")


_MODALITY_OF_SUFFIX = {"ct": "CT", "pet": "PET"}


def is_bids(root: Path) -> bool:
    """Whether this folder describes itself as a data set, or is laid out as one."""
    return (root / "dataset_description.json").exists() or any(
        next(root.glob(pattern), None) for pattern in ("sub-*/anat/sub-*", "sub-*/ses-*/anat/sub-*")
    )


def entities(path: Path) -> dict[str, str]:
    """The name's ``key-value`` parts and its ``suffix``; ``sub`` and ``ses`` from folders too."""
    found = {}
    for folder in path.parent.parts[-4:]:
        if match := re.fullmatch(r"(sub|ses)-([a-zA-Z0-9+]+)", folder):
            found[match[1]] = match[2]
    parts = stem_of(path).split("_")
    for part in parts:
        if match := re.fullmatch(r"([a-z]+)-(.+)", part):
            found[match[1]] = match[2]
    if (suffix := parts[-1].partition(".")[0]).isalnum():
        found["suffix"] = suffix
    return found


def inherits(path: Path, sidecar: Path) -> bool:
    """Whether a file's name has every part of a sidecar's, as the inheritance principle asks."""
    return set(sidecar.stem.split("_")) <= set(stem_of(path).split("_"))


def modality_named(code: str) -> str:
    """DICOM's code for a modality, except that PET is spelled out."""
    code = code.strip().upper()
    return {"PT": "PET", "MRI": "MR"}.get(code, code)


def stated_modality(path: Path) -> str | None:
    """A scan's modality by its sidecar's ``Modality``, or else by its BIDS suffix."""
    try:
        code = read_json(path.with_name(f"{stem_of(path)}.json"))["Modality"]
    except (OSError, ValueError, KeyError, TypeError):
        code = None
    if isinstance(code, str) and re.fullmatch(r"[A-Za-z]{2,8}", code):
        return modality_named(code)
    return _MODALITY_OF_SUFFIX.get(entities(path).get("suffix", "").lower())


def subject_of(path: Path, root: Path) -> str | None:
    """The BIDS subject label in a path below ``root``, without ``sub-``."""
    return entities(path.relative_to(root)).get("sub")


def place_of(path: Path) -> tuple[Path, str]:
    """A file's folder and stem, which a scan shares with its sidecars."""
    return path.parent, stem_of(path)
