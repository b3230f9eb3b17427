"""A DICOM series: classic slices, or enhanced multi-frame files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, dcmwrite, uid
from pydicom.pixels.decoders.base import get_decoder

from faceaudit.errors import refuse
from faceaudit.studies.mri.scans.files import dicom_tags, levels
from faceaudit.studies.mri.scans.files.bids import modality_named
from faceaudit.studies.mri.scans.files.dicom_grid import Plane, planes_of, stack
from faceaudit.studies.mri.scans.files.scan import (
    Scan,
    ScanFile,
    check_affine,
    check_size,
    damaged,
    reading,
)
from faceaudit.studies.mri.scans.files.streams import is_as_long_as, unpacked, write_pieces
from faceaudit.studies.mri.scans.volume import Mask

_CONVERT = "Convert the series to NIfTI, for example with dcm2niix."
_DECOMPRESS = "Export the series again without compression, or convert it with dcm2niix."
_SERIES_TAGS = ["SOPClassUID", "SeriesInstanceUID", "SeriesNumber", "Rows"]


def _read(path: Path, **options: Any) -> Dataset:
    with reading(path), unpacked(path) as stream:
        dataset = dcmread(cast(BinaryIO, stream), force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, _ = dataset.original_encoding
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def series_of(path: Path) -> tuple[str, str] | None:
    """The UID and number of an image's series; None for a directory, a report or the like."""
    header = _read(path, stop_before_pixels=True, specific_tags=_SERIES_TAGS)
    if "Rows" in header:
        return str(header.get("SeriesInstanceUID", "")), str(header.get("SeriesNumber") or "")
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    if not kind or "Image Storage" in kind.name:
        raise damaged(path)
    return None


def _check_pixels(header: Dataset, path: Path) -> None:
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise refuse("This series is a Siemens mosaic, which is not read.", _CONVERT, path)
    if header.get("SamplesPerPixel", 1) != 1 or header.BitsAllocated not in (8, 16, 32):
        raise refuse("This DICOM image is not grey, of 8, 16 or 32 bits.", _CONVERT, path)
    syntax = header.file_meta.TransferSyntaxUID
    if syntax in uid.MPEGTransferSyntaxes or not get_decoder(syntax).is_available:
        raise refuse(f"No decoder is installed for {syntax.name}.", _DECOMPRESS, path)


def _decoded(path: Path) -> NDArray[Any]:
    """Stored values by picture, row and column."""
    dataset = _read(path)
    with reading(path):
        try:
            return dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
        except RuntimeError as error:
            name = dataset.file_meta.TransferSyntaxUID.name
            what = f"No installed decoder reads this {name} file."
            raise refuse(what, _DECOMPRESS, path) from error


class DicomScan(Scan):
    """The grid's axes are column, row and slice."""

    def __init__(self, file: ScanFile) -> None:
        self.file = file
        planes: list[Plane] = []
        for path in file.files:
            header = _read(path, stop_before_pixels=True)
            _check_pixels(header, path)
            size = (int(header.Columns), int(header.Rows))
            count = int(header.get("NumberOfFrames") or 1)
            check_size((*size, count), 1, path)
            syntax = header.file_meta.TransferSyntaxUID
            length = prod(size) * count * header.BitsAllocated // 8
            if not (syntax.is_compressed or syntax.is_deflated or is_as_long_as(path, length)):
                raise damaged(path)
            planes.extend(planes_of(header, path))
        self._modality = modality_named(str(header.get("Modality") or ""))
        self._planes, self.affine = stack(planes, file.path, may_vary=self._modality == "CT")
        self.shape, self.frames = (*size, len(self._planes[0])), len(self._planes)
        check_size(self.shape, self.frames, file.path)
        check_affine(self.affine, file.path)

    def _stated_modality(self) -> str | None:
        return None if self._modality in ("", "OT") else self._modality

    def _frames(self) -> Iterator[levels.Values]:
        pictures = lru_cache(maxsize=1)(_decoded)
        for planes in self._planes:
            values = np.empty(self.shape, np.float32, order="F")
            for place, plane in enumerate(planes):
                stored = pictures(plane.path)[plane.index].T
                values[:, :, place] = levels.scaled(stored, plane.slope, plane.intercept)
                values[:, :, place][plane.is_padding(stored)] = levels.HOUNSFIELD_AIR
            yield values

    def _identifiers(self) -> Iterator[str]:
        for path in self.file.files:
            yield from dicom_tags.Header(_read(path), self.clearing).identifiers()

    def personal_values(self) -> set[str]:
        with reading(self.file.path):
            header = _read(self.file.path, stop_before_pixels=True)
            return dicom_tags.personal_values(header, self.clearing)

    def dropped(self) -> list[str]:
        with reading(self.file.path):
            dataset = _read(self.file.path)
            lost = sorted(set(dicom_tags.Header(dataset, self.clearing).dropped()))
        syntax = dataset.file_meta.TransferSyntaxUID
        if syntax.is_compressed and syntax != uid.RLELossless:
            lost.append("the compression of pixels that are cut")
        return lost

    def _copy(
        self, targets: Sequence[Path], drafts: Sequence[Path], removed: Mask | None, salt: bytes
    ) -> None:
        cuts: dict[Path, list[tuple[Plane, Mask]]] = defaultdict(list)
        is_defaced = removed is not None and bool(removed.any())
        if removed is not None:
            for planes in self._planes:
                for place, plane in enumerate(planes):
                    cuts[plane.path].append(
                        (plane, removed[:, :, place].T.astype(bool, copy=False))
                    )
        for path, target, draft in zip(self.file.files, targets, drafts, strict=True):
            dataset = _read(path)
            if cuts[path]:
                _cut(dataset, cuts[path], self._air)
            dicom_tags.Header(dataset, self.clearing).clean(salt, is_defaced=is_defaced)
            content = BytesIO()
            dcmwrite(content, dataset, enforce_file_format=True)
            write_pieces([content.getvalue()], draft, target, path)


def _cut(dataset: Dataset, cuts: list[tuple[Plane, Mask]], air: float) -> None:
    """Put air in the pixel data. Of the compressions only RLE is applied again."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_compressed:
        dataset.decompress(generate_instance_uid=False)
        for keyword in ("ExtendedOffsetTable", "ExtendedOffsetTableLengths"):
            dataset.pop(keyword, None)
    is_signed, bits = dataset.PixelRepresentation == 1, int(dataset.BitsStored)
    order = "<" if syntax.is_little_endian else ">"
    dtype = np.dtype(f"{order}{'i' if is_signed else 'u'}{dataset.BitsAllocated // 8}")
    content = bytearray(dataset.PixelData)
    shape = (int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns)
    pictures = np.frombuffer(content, dtype, prod(shape)).reshape(shape)
    lowest = -(2 ** (bits - 1)) if is_signed else 0
    for plane, mask in cuts:
        stored = int(levels.stored_as(air, dtype, plane.slope, plane.intercept))
        picture = pictures[plane.index]
        picture[mask & ~plane.is_padding(picture)] = min(max(stored, lowest), lowest + 2**bits - 1)
    for keyword, extreme in (
        ("SmallestImagePixelValue", np.min),
        ("LargestImagePixelValue", np.max),
    ):
        if keyword in dataset and dtype.itemsize <= 2:
            dataset.add_new(keyword, "SS" if is_signed else "US", int(extreme(pictures)))
    dataset.PixelData = bytes(content)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, generate_instance_uid=False)
