"""Reading a DICOM series, of classic slices or enhanced multi-frame files, and writing a copy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BytesIO
from math import ceil, prod, sqrt
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, dcmwrite, uid
from pydicom.pixels.decoders.base import get_decoder

from faceaudit.errors import refuse
from faceaudit.studies.mri.formats import is_as_long_as, modality_named, unpacked
from faceaudit.studies.mri.metadata import dicom_tags
from faceaudit.studies.mri.scans.scan import (
    Pieces,
    Scan,
    ScanFile,
    check_size,
    damaged,
    reading,
    unoriented,
)
from faceaudit.studies.mri.scans.volume import (
    HOUNSFIELD_AIR,
    Affine,
    Field,
    Mask,
    Points,
    scaled,
    stored_as,
)

_CONVERT = "Convert the series to NIfTI, for example with dcm2niix."
_DECOMPRESS = "Export the series again without compression, or convert it with dcm2niix."
_SERIES_TAGS = ["SOPClassUID", "SeriesInstanceUID", "SeriesNumber", "Rows"]
_PIXEL_TAGS = ["PixelData", "FloatPixelData", "DoubleFloatPixelData"]
_EXTREMES = {"SmallestImagePixelValue": np.min, "LargestImagePixelValue": np.max}

_SAME_PLACE_MM = 0.02
_THINNEST_MM, _THICKEST_MM = 0.5, 11.0
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Plane:
    """Picture ``index`` of a file. ``steps`` has the LPS mm to the next column and row."""

    path: Path
    index: int
    size: tuple[int, int]
    position: Points
    steps: Points
    slope: float
    intercept: float
    order: tuple[float, ...]
    padding: tuple[int, ...]
    """The limits of the stored values that fill a CT picture outside the scanned circle."""
    corner: tuple[int, int] = (0, 0)
    """The column and row at which it starts, if it is one tile of a mosaic."""

    def within(self, pictures: NDArray[Any]) -> NDArray[Any]:
        """A view of its rows and columns among a file's pictures."""
        (left, top), (width, height) = self.corner, self.size
        return pictures[self.index, top : top + height, left : left + width]

    def is_padding(self, stored: NDArray[Any]) -> Mask:
        if not self.padding:
            return np.zeros(stored.shape, bool)
        return (stored >= min(self.padding)) & (stored <= max(self.padding))


class DicomScan(Scan):
    """One series. The grid's axes are column, row and slice."""

    def __init__(self, file: ScanFile) -> None:
        self.file = file
        planes: list[Plane] = []
        for path in file.files:
            header = _read(path, stop_before_pixels=True)
            _check_pixels(header, path)
            planes.extend(_planes_of(header, path))
        self._modality = modality_named(str(header.get("Modality") or ""))
        self._planes, self.affine = _stack(planes, file.path, may_vary=self._modality == "CT")
        self.shape, self.frames = (*planes[0].size, len(self._planes[0])), len(self._planes)
        self._check_grid()

    def _stated_modality(self) -> str | None:
        return None if self._modality in ("", "OT") else self._modality

    def _frames(self) -> Iterator[Field]:
        pictures = lru_cache(maxsize=1)(_decoded)
        for planes in self._planes:
            values = np.empty(self.shape, np.float32, order="F")
            for place, plane in enumerate(planes):
                stored = plane.within(pictures(plane.path)).T
                values[:, :, place] = scaled(stored, plane.slope, plane.intercept)
                values[:, :, place][plane.is_padding(stored)] = HOUNSFIELD_AIR
            yield values

    def identifiers(self) -> list[str]:
        with reading(self.file.path):
            headers = (dicom_tags.Header(_read(path), self.clearing) for path in self.file.files)
            return sorted({name for header in headers for name in header.identifiers()})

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

    def _copies(self, removed: Mask | None, fill: Field | None, salt: bytes) -> Iterator[Pieces]:
        cuts: dict[Path, list[tuple[Plane, Mask, float | Field]]] = defaultdict(list)
        is_defaced = removed is not None and bool(removed.any())
        if removed is not None:
            for planes in self._planes:
                for place, plane in enumerate(planes):
                    mask = removed[:, :, place].T.astype(bool, copy=False)
                    values = self._air if fill is None else self._air + fill[:, :, place].T
                    cuts[plane.path].append((plane, mask, values))
        for path in self.file.files:
            dataset, content = _read(path), BytesIO()
            if cuts[path]:
                _cut(dataset, cuts[path])
            header = dicom_tags.Header(dataset, self.clearing)
            header.clean(salt, is_defaced=is_defaced, is_refaced=fill is not None)
            dcmwrite(content, dataset, enforce_file_format=True)
            yield [content.getvalue()]


def series_of(path: Path) -> tuple[str, str] | None:
    """The UID and number of an image's series; None for a directory, a report or the like.

    Raw data and spectra have ``Rows`` too, and may share an image's series. They have no pixels.
    """
    header = _read(path, specific_tags=_SERIES_TAGS + _PIXEL_TAGS, defer_size=1024)
    if "Rows" in header and any(keyword in header for keyword in _PIXEL_TAGS):
        return str(header.get("SeriesInstanceUID", "")), str(header.get("SeriesNumber") or "")
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    if not kind or "Image Storage" in kind.name:
        raise damaged(path)
    return None


def header_values(path: Path, keywords: Sequence[str]) -> dict[str, str]:
    """Those of these elements that a file has and that are not empty, as text."""
    with reading(path):
        header = _read(path, stop_before_pixels=True)
        return {key: str(header.get(key)) for key in keywords if header.get(key)}


def _read(path: Path, **options: Any) -> Dataset:
    """Read a file, which may be compressed or lack a preamble. ``options`` go to ``dcmread``."""
    with reading(path), unpacked(path) as stream:
        dataset = dcmread(cast(BinaryIO, stream), force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, _ = dataset.original_encoding
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _check_pixels(header: Dataset, path: Path) -> None:
    """Refuse pixel data that cannot be decoded as grey slices, or that is cut short."""
    if header.get("SamplesPerPixel", 1) != 1 or header.BitsAllocated not in (8, 16, 32):
        raise refuse("This DICOM image is not grey, of 8, 16 or 32 bits.", _CONVERT, path)
    syntax = header.file_meta.TransferSyntaxUID
    if syntax in uid.MPEGTransferSyntaxes or not get_decoder(syntax).is_available:
        raise refuse(f"No decoder is installed for {syntax.name}.", _DECOMPRESS, path)
    shape = _shape_of(header)
    check_size(shape[::-1], 1, path)
    length = prod(shape) * header.BitsAllocated // 8
    if not (syntax.is_compressed or syntax.is_deflated or is_as_long_as(path, length)):
        raise damaged(path)


def _shape_of(header: Dataset) -> tuple[int, int, int]:
    """How many pictures, rows and columns a file has."""
    return int(header.get("NumberOfFrames") or 1), int(header.Rows), int(header.Columns)


def _decoded(path: Path) -> NDArray[Any]:
    """Stored values by picture, row and column."""
    dataset = _read(path)
    with reading(path):
        try:
            pictures = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
        except RuntimeError as error:
            name = dataset.file_meta.TransferSyntaxUID.name
            what = f"No installed decoder reads this {name} file."
            raise refuse(what, _DECOMPRESS, path) from error
    if _is_mosaic(dataset):
        # What lies in the spare tiles would be copied without being judged or cut.
        spare = np.ones(pictures.shape, bool)
        for plane in _planes_of(dataset, path):
            plane.within(spare)[:] = False
        if len(np.unique(pictures[spare])) > 1:
            raise refuse("This mosaic has more slices than its header says.", _CONVERT, path)
    return pictures


def _cut(dataset: Dataset, cuts: list[tuple[Plane, Mask, float | Field]]) -> None:
    """Put new values under each mask. Of the compressions only RLE is applied again."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_compressed:
        dataset.decompress(generate_instance_uid=False)
        for keyword in ("ExtendedOffsetTable", "ExtendedOffsetTableLengths"):
            dataset.pop(keyword, None)
    is_signed, bits = dataset.PixelRepresentation == 1, int(dataset.BitsStored)
    order = "<" if syntax.is_little_endian else ">"
    dtype = np.dtype(f"{order}{'i' if is_signed else 'u'}{dataset.BitsAllocated // 8}")
    content, shape = bytearray(dataset.PixelData), _shape_of(dataset)
    pictures = np.frombuffer(content, dtype, prod(shape)).reshape(shape)
    lowest = -(2 ** (bits - 1)) if is_signed else 0
    for plane, mask, values in cuts:
        stored = stored_as(values, dtype, plane.slope, plane.intercept)
        picture = plane.within(pictures)
        stored = stored.clip(lowest, lowest + 2**bits - 1)
        np.copyto(picture, stored, where=mask & ~plane.is_padding(picture))
    for keyword, extreme in _EXTREMES.items():
        if keyword in dataset and dtype.itemsize <= 2:
            dataset.add_new(keyword, "SS" if is_signed else "US", int(extreme(pictures)))
    dataset.PixelData = bytes(content)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, generate_instance_uid=False)


# Stacking slices into a grid, and refusing those that make none.


def _planes_of(header: Dataset, path: Path) -> Iterator[Plane]:
    """The position, orientation and scaling of each picture in a file."""
    count, rows, columns = _shape_of(header)
    if count > 1 and len(header.get("PerFrameFunctionalGroupsSequence") or []) != count:
        raise unoriented("its multi-frame file does not give each frame's position", path)
    order = [float(one or 0) for one in _single_values(header, "EchoNumbers", "InstanceNumber")]
    size, padding = (columns, rows), _padding(header)
    for index in range(count):
        position, cosines, spacing = (
            np.array(_value(header, index, group, keyword) or [], float).ravel()
            for group, keyword in (
                ("PlanePositionSequence", "ImagePositionPatient"),
                ("PlaneOrientationSequence", "ImageOrientationPatient"),
                ("PixelMeasuresSequence", "PixelSpacing"),
            )
        )
        if (position.size, cosines.size, spacing.size) != (3, 6, 2):
            raise unoriented("a slice lacks its position, orientation or pixel spacing", path)
        steps = cosines.reshape(2, 3) * spacing[::-1, None]
        if not (np.isfinite(position).all() and np.linalg.norm(np.cross(*steps)) > 0):
            raise unoriented("a slice's position or orientation is void", path)
        slope, intercept = (
            _value(header, index, "PixelValueTransformationSequence", keyword)
            for keyword in ("RescaleSlope", "RescaleIntercept")
        )
        scaling = float(slope or 1), float(intercept or 0)
        plane = Plane(path, index, size, position, steps, *scaling, (*order, index), padding)
        yield from _tiles_of(plane, header) if _is_mosaic(header) else [plane]


def _is_mosaic(header: Dataset) -> bool:
    return "MOSAIC" in (header.get("ImageType") or ())


def _tiles_of(mosaic: Plane, header: Dataset) -> Iterator[Plane]:
    """The slices of a Siemens mosaic, which fill a square of tiles row by row.

    The header's position is that of a picture as large as the whole mosaic, centred on the first
    slice. Only the CSA header says how many slices there are and which way they run. See
    "Siemens mosaic format" in nibabel's manual.
    """
    from nibabel.nicom import csareader  # It warns when imported, so only while ``reading``.

    reader: Any = csareader
    csa = reader.get_csa_header(header)
    count, normal = (reader.get_n_mosaic(csa), reader.get_slice_normal(csa)) if csa else (0, None)
    gap = abs(float(header.get("SpacingBetweenSlices") or header.get("SliceThickness") or 0))
    across = ceil(sqrt(count or 1))
    if not (count and gap) or normal is None or any(side % across for side in mosaic.size):
        what = "This Siemens mosaic does not say how its slices are laid out."
        raise refuse(what, "Export it again, with its private CSA header.", mosaic.path)
    width, height = size = mosaic.size[0] // across, mosaic.size[1] // across
    check_size((*size, count), 1, mosaic.path)
    first = mosaic.position + np.subtract(mosaic.size, size) / 2 @ mosaic.steps
    for tile in range(count):
        corner = tile % across * width, tile // across * height
        yield replace(mosaic, size=size, position=first + tile * gap * normal, corner=corner)


def _padding(header: Dataset) -> tuple[int, ...]:
    """The limits of a CT's padding values; nothing for another modality."""
    limits = _single_values(header, "PixelPaddingValue", "PixelPaddingRangeLimit")
    if header.get("Modality") != "CT" or not all(isinstance(limit, int) for limit in limits):
        return ()
    # Scanners often write these with the wrong one of the signed and unsigned types.
    half = 2**15 if header.get("PixelRepresentation") == 1 else 0
    return tuple((limit + half) % 2**16 - half for limit in limits)


def _value(header: Dataset, index: int, group: str, keyword: str) -> Any:
    """An attribute of one picture, from wherever a classic or an enhanced file keeps it."""
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    for groups in (*own[index : index + 1], *(header.get("SharedFunctionalGroupsSequence") or [])):
        for item in groups.get(group) or []:
            if keyword in item:
                return item.get(keyword)
    return header.get(keyword)


def _single_values(header: Dataset, *keywords: str) -> list[Any]:
    """The values of those of these elements that have just one."""
    return [header[key].value for key in keywords if key in header and header[key].VM == 1]


def _stack(planes: list[Plane], path: Path, *, may_vary: bool) -> tuple[list[list[Plane]], Affine]:
    """The planes of each frame in the order of the grid's third axis, and the grid's affine.

    Head CT is often thinner through the skull's base. If spacing ``may_vary``, thick planes repeat.
    """
    first = planes[0]
    if any(p.size != first.size or np.abs(p.steps - first.steps).max() > 1e-3 for p in planes):
        raise unoriented("its slices differ in size or direction, as a localiser's do", path)
    normal = np.cross(first.steps[0], first.steps[1])
    normal /= np.linalg.norm(normal)
    places: list[list[Plane]] = []
    for plane in sorted(planes, key=lambda p: float(p.position @ normal)):
        if not places or np.linalg.norm(plane.position - places[-1][0].position) > _SAME_PLACE_MM:
            places.append([])
        places[-1].append(plane)
    if len(places) == 1:
        fix = "Put all the slices of the series in one folder."
        raise refuse("This series has one slice, which is no volume.", fix, path)
    if len({len(place) for place in places}) > 1:
        raise unoriented("some of its slices are missing or repeated", path)
    positions = np.array([place[0].position for place in places])
    if may_vary and (even_grid := _even_grid(positions)):
        places, positions = [places[index] for index in even_grid[0]], even_grid[1]
    step = (positions[-1] - positions[0]) / (len(places) - 1)
    if np.linalg.norm(np.diff(positions, axis=0) - step, axis=1).max() > 0.1 * np.linalg.norm(step):
        raise unoriented("its slices are unevenly spaced, or some are missing", path)
    even = positions[0] + np.arange(len(places))[:, None] * step
    if np.linalg.norm(positions - even, axis=1).max() > 0.25 * np.linalg.norm(step):
        raise unoriented("its slices are unevenly spaced", path)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*first.steps, step, positions[0]])
    frames = zip(*(sorted(place, key=lambda p: p.order) for place in places), strict=True)
    return [list(frame) for frame in frames], _LPS_TO_RAS @ affine


def _even_grid(positions: Points) -> tuple[NDArray[np.intp], Points] | None:
    """For slices of varying spacing: the slice nearest each place on an even grid, and the places.

    None if they are even already, or no such grid holds them all.
    """
    span = positions[-1] - positions[0]
    length = float(np.linalg.norm(span))
    along = (positions - positions[0]) @ span / length
    gaps = np.diff(along)
    aside = np.abs(positions - positions[0] - np.outer(along / length, span)).max()
    if np.ptp(gaps) < 0.1 * gaps.min() or gaps.max() > _THICKEST_MM or aside > _THINNEST_MM:
        return None
    even = np.linspace(0, length, 1 + int(np.ceil(length / max(gaps.min(), _THINNEST_MM) - 1e-3)))
    nearest = np.abs(even[:, None] - along).argmin(axis=1)
    if len(set(nearest)) < len(positions):  # A slice that is not on the grid would not be cut.
        return None
    return nearest, positions[0] + np.outer(even / length, span)
