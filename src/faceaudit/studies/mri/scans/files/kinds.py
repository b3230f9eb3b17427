"""What kind of file this is, by its first bytes and, failing that, by its name."""

import re
import struct
import zlib
from pathlib import Path

from faceaudit.studies.mri.scans.files.scan import Format
from faceaudit.studies.mri.scans.files.streams import unpacked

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
    return unpacked_name(path).suffix in (".hdr", ".img")


def format_by_name(path: Path) -> Format | None:
    return _FORMAT_OF_SUFFIX.get(unpacked_name(path).suffix)


def nifti_header_size(start: bytes) -> int | None:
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
