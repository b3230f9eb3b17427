"""NIfTI and FreeSurfer's MGZ, which both store a header and then their frames as plain numbers."""

import json
import re
import struct
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from io import BufferedIOBase
from itertools import chain
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np
from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from numpy.typing import NDArray

from faceaudit.errors import InputError, refuse
from faceaudit.files import parse_json
from faceaudit.studies.mri.formats import (
    entities,
    is_as_long_as,
    nifti_header_size,
    stated_modality,
    unpacked,
)
from faceaudit.studies.mri.metadata import bulk, fields, free_text, sidecars
from faceaudit.studies.mri.scans.scan import (
    Pieces,
    Scan,
    ScanFile,
    damaged,
    reading,
    unoriented,
)
from faceaudit.studies.mri.scans.volume import Affine, Field, Mask, scaled, stored_as

MAX_HEADER_BYTES = 64 * 2**20


class _Cleaned(NamedTuple):
    """What a copy holds before and after its values, and the names of what was taken out."""

    header: bytes
    footer: bytes
    identifiers: list[str]
    dropped: list[str]


class RawArrayScan(Scan):
    """A scan whose copy is made by editing the stored bytes, so that nothing is rescaled."""

    _dtype: np.dtype[Any]
    _offset: int
    _slope = 1.0

    @abstractmethod
    def _clean(self) -> _Cleaned: ...

    @cached_property
    def _cleaned(self) -> _Cleaned:
        with reading(self.file.path):
            return self._clean()

    def identifiers(self) -> list[str]:
        return self._cleaned.identifiers

    def dropped(self) -> list[str]:
        return self._cleaned.dropped

    @property
    def _frame_bytes(self) -> int:
        return prod(self.shape) * self._dtype.itemsize

    @property
    def _end(self) -> int:
        return self._offset + self.frames * self._frame_bytes

    def _check(self) -> None:
        """Refuse a header whose size or affine is unusable, or whose file is too short for it."""
        self._check_grid()
        if not is_as_long_as(self.file.files[-1], self._end):
            raise damaged(self.file.files[-1])

    def _stated_modality(self) -> str | None:
        return stated_modality(self.file.path)

    def _stored(self, stream: BufferedIOBase) -> Iterator[tuple[bytearray, NDArray[Any]]]:
        """Each frame's bytes, and an array that is a view of them."""
        stream.seek(self._offset)
        for _ in range(self.frames):
            content = bytearray(self._frame_bytes)
            if stream.readinto(content) != len(content):
                raise damaged(self.file.files[-1])
            yield content, np.frombuffer(content, self._dtype).reshape(self.shape, order="F")
        stream.read(MAX_HEADER_BYTES)  # Gzip tests its checksum only at the end.

    def _frames(self) -> Iterator[Field]:
        with unpacked(self.file.files[-1]) as stream:
            for _, stored in self._stored(stream):
                yield scaled(stored, self._slope, self._intercept)

    @property
    def takes_fill(self) -> bool:
        return self._dtype.kind in "iuf" and super().takes_fill

    def _edited(self, removed: Mask | None, fill: Field | None) -> Iterator[bytearray]:
        """Each frame's bytes, with air or the ``fill`` in the voxels that are ``removed``."""
        if removed is not None:
            values = self._air if fill is None else self._air + fill
            new = stored_as(values, self._dtype, self._slope, self._intercept)
            removed = np.asfortranarray(removed, dtype=bool)
        with unpacked(self.file.files[-1]) as stream:
            for content, stored in self._stored(stream):
                if removed is not None:
                    np.copyto(stored, new, where=removed)
                yield content

    def _copies(self, removed: Mask | None, fill: Field | None, salt: bytes) -> Iterator[Pieces]:
        start = self._cleaned.header
        if len(self.file.files) == 2:
            yield [start]
            start = bytes(self._offset)
        yield chain([start], self._edited(removed, fill), [self._cleaned.footer])


TEXT_FIELDS = ("descrip", "aux_file", "db_name", "intent_name", "data_type", "unused_str")
_DICOM_EXTENSION, _AFNI_EXTENSION = 2, 4
_SPECTROSCOPY = re.compile(rb"mrs_v\d+_\d+")
_COARSE_MM = 5
_METRES, _MICRONS = 1, 3


class NiftiScan(RawArrayScan):
    """NIfTI-1 or NIfTI-2, as one file or as a ``.hdr`` and ``.img`` pair."""

    def __init__(self, file: ScanFile) -> None:
        self.file = file
        with unpacked(file.path) as stream:
            size = nifti_header_size(stream.read(4))
            if size is None:
                raise damaged(file.path)
            stream.seek(0)
            kind: Any = Nifti1Header if size == 348 else Nifti2Header
            self._header = header = kind(stream.read(size), check=False)
            self._offset = int(header["vox_offset"])
            if self._is_pair():
                self._extra = stream.read(MAX_HEADER_BYTES)
            else:
                self._offset = self._offset or size + 4
                if not size <= self._offset <= MAX_HEADER_BYTES:
                    raise damaged(file.path)
                self._extra = stream.read(self._offset - size)
        sizes = [*map(int, header.get_data_shape()), 1, 1]
        self.shape, self.frames = (sizes[0], sizes[1], sizes[2]), prod(sizes[3:])
        self._dtype = header.get_data_dtype()
        if not self._dtype.itemsize:
            raise damaged(file.path)
        slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
        if slope and isfinite(slope) and self._dtype.kind != "V":
            self._slope, self._intercept = slope, intercept if isfinite(intercept) else 0.0
        self.affine = self._affine()
        self._check()

    def _is_pair(self) -> bool:
        """Whether the values are in a second file. Refuses ANALYZE, and a header with no image."""
        magic = self._header["magic"].item()[:2]
        if magic not in (b"n+", b"ni"):
            raise unoriented("it is an ANALYZE file, which stores none", self.file.path)
        if magic == b"ni" and len(self.file.files) == 1:
            fix = "Put the .img file of the same name beside it."
            raise refuse("This header has no image file.", fix, self.file.path)
        return len(self.file.files) == 2

    def _affine(self) -> Affine:
        """The sform if it is set, or else the qform, in millimetres."""
        header = self._header.copy()
        if header["sform_code"] > 0:
            affine = np.array(header.get_sform(), float)
        elif header["qform_code"] > 0:
            header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
            affine = np.array(header.get_qform(), float)
        elif self._is_spectroscopy and max(self.shape) == 1:  # NIfTI-MRS allows no position.
            affine = np.eye(4)
        else:
            raise unoriented("its qform and sform codes are both 0", self.file.path)
        # Tools often state the wrong unit, so it counts only where millimetres make no sense.
        unit, voxel = header["xyzt_units"] & 7, np.abs(affine[:3, :3]).max()
        if unit == _METRES and voxel < 0.05:
            affine[:3] *= 1000
        elif unit == _MICRONS and voxel > 50:
            affine[:3] /= 1000
        return affine

    @property
    def _is_spectroscopy(self) -> bool:
        return bool(_SPECTROSCOPY.fullmatch(self._header["intent_name"].item()))

    @property
    def is_coarse_spectroscopy(self) -> bool:
        if not (self._is_spectroscopy and self._dtype.kind == "c"):
            return False
        voxel = np.linalg.norm(self.affine[:3, :3], axis=0)
        return max(self.shape) == 1 or bool(voxel.min() >= _COARSE_MM)

    def _texts(self) -> Iterator[tuple[str, str]]:
        """The name and text of each free-text field, apart from those that are always kept."""
        for field in TEXT_FIELDS:
            is_kept = field == "intent_name" and self._is_spectroscopy
            if field in self._header and not (
                is_kept or fields.is_among(field, self.clearing.keep)
            ):
                yield field, free_text.decoded(self._header[field].item())

    def _extensions(self) -> Iterator[tuple[int | None, slice]]:
        """Each extension's code and place in ``_extra``; then, with no code, what is left over."""
        start, extra = 4, self._extra
        while any(extra[:1]) and start + 8 <= len(extra):
            size, code = struct.unpack_from(f"{self._header.endianness}ii", extra, start)
            if not 8 <= size <= len(extra) - start:
                break
            yield code, slice(start + 8, start + size)
            start += size
        yield None, slice(start, len(extra))

    def _json(self, code: int | None, place: slice) -> dict[str, Any] | None:
        """An extension's content if it is a JSON object, as NIfTI-MRS's is."""
        try:
            value = parse_json(self._extra[place].rstrip(b"\0").decode(), self.file.path)
        except (ValueError, InputError):
            return None
        return value if code is not None and isinstance(value, dict) else None

    def personal_values(self) -> set[str]:
        found = {v for one in self._extensions() for v in sidecars.values_in(self._json(*one))}
        for _, text in self._texts():
            found |= free_text.names_in(text)
        return found - {entities(self.file.path).get("sub", "")}

    def _clean(self) -> _Cleaned:
        """The header keeps its length, so that the values do not move."""
        header, extra, found, lost = self._header.copy(), bytearray(self._extra), set(), []
        for field, text in self._texts():
            if (
                free_text.label_identifies(text)
                or free_text.holds_known(text, self.clearing.known)
                or (text and fields.is_among(field, self.clearing.clear))
            ):
                found.add(field)
                header[field] = b""
            elif not free_text.is_technical(text):
                lost.append(f"the header's {field}")
                header[field] = b""
        for code, place, identifies, content in self._cleared_extensions():
            if identifies:
                found.add("extensions")
            if content is None:
                spare = "the spare bytes after the header"
                lost.append(spare if code is None else f"header extension {code}")
                start = place.start if code is None else place.start - 4  # Code 0 means "ignore".
                extra[start : place.stop] = bytes(len(extra[start : place.stop]))
            else:
                extra[place] = content
        return _Cleaned(bytes(header.binaryblock + extra), b"", sorted(found), lost)

    def _cleared_extensions(self) -> Iterator[tuple[int | None, slice, bool, bytes | None]]:
        """Each extension, whether it identifies someone, and the bytes to write: None to blank it.

        One of JSON loses only the keys that must go, unless what is left is bulk data.
        """
        if fields.is_among("extensions", self.clearing.keep):
            return
        weights, scrubbed = {}, {}
        for code, place in self._extensions():
            if (value := self._json(code, place)) is None:
                weights[place.start] = bulk.weigh_bytes(self._extra[place])
            else:
                changes = sidecars.Changes()
                kept = sidecars.scrub_json(value, changes, self.clearing)
                weights[place.start], scrubbed[place.start] = bulk.weigh_json(kept), (kept, changes)
        all_go, heavy = fields.is_among("extensions", self.clearing.clear), bulk.heaviest(weights)
        for code, place in self._extensions():
            if not any(content := self._extra[place]):
                continue
            if all_go or code == _DICOM_EXTENSION or place.start in heavy:
                yield code, place, True, None
            elif place.start in scrubbed:
                kept, changes = scrubbed[place.start]
                text = json.dumps(kept, separators=(",", ":"), ensure_ascii=False)
                new = text.encode(errors="replace").ljust(len(content)) if changes else content
                yield code, place, bool(changes), new if len(new) == len(content) else None
            else:
                identifies = free_text.bytes_identify(content, self.clearing.known)
                goes = identifies or code in (_AFNI_EXTENSION, None)
                yield code, place, identifies, None if goes else content


_HEADER_BYTES, _SCAN_PARAMETER_BYTES = 90, 20
_COMMAND_LINE, _OLD_TRANSFORM_PATH, _TRANSFORM_PATH = 3, 30, 31
_HISTORY = {_COMMAND_LINE: "the header's command lines"} | dict.fromkeys(
    (_OLD_TRANSFORM_PATH, _TRANSFORM_PATH), "the path of the Talairach transform"
)
_TAGS_WITHOUT_LENGTH = (1, 2, 20)


class MgzScan(RawArrayScan):
    """FreeSurfer's MGH format, or MGZ, which is the same gzipped. Tags follow the values."""

    _offset = DATA_OFFSET

    def __init__(self, file: ScanFile) -> None:
        self.file = file
        with unpacked(file.path) as stream:
            self._start = stream.read(DATA_OFFSET)
        version, x, y, z, self.frames, _, _, has_ras = struct.unpack_from(">7ih", self._start)
        if version & 0xFF != 1:  # FreeSurfer 7.4 keeps an intent code in the higher bytes.
            raise damaged(file.path)
        if has_ras <= 0:
            raise unoriented("its goodRASFlag is not set", file.path)
        kind: Any = MGHHeader
        header = kind(self._start[:_HEADER_BYTES], check=False)
        self.shape, self._dtype = (x, y, z), header.get_data_dtype()
        self.affine = np.array(header.get_affine(), float)
        self._check()

    @cached_property
    def _footer(self) -> bytes:
        with unpacked(self.file.path) as stream:
            stream.seek(self._end)
            return stream.read(MAX_HEADER_BYTES)

    def _tags(self) -> Iterator[tuple[int, bytes]]:
        """Each tag's code and bytes. One that states no length runs to the end."""
        start, footer = _SCAN_PARAMETER_BYTES, self._footer
        while start < len(footer):
            code = int.from_bytes(footer[start : start + 4])
            body = start + (8 if code == _OLD_TRANSFORM_PATH else 12)
            end = body + int.from_bytes(footer[start + 4 : body])
            end = len(footer) if code in _TAGS_WITHOUT_LENGTH else end
            yield code, footer[start:end]
            start = end

    def personal_values(self) -> set[str]:
        with reading(self.file.path):
            return free_text.names_in(free_text.text_among(self._footer))

    def _clean(self) -> _Cleaned:
        """Tags go if they identify someone, or hold bulk data, command lines or paths."""
        if fields.is_among("tags", self.clearing.keep):
            return _Cleaned(self._start, self._footer, [], [])
        tags = list(self._tags())
        heavy = bulk.heaviest({at: bulk.weigh_bytes(tag) for at, (_, tag) in enumerate(tags)})
        all_go = fields.is_among("tags", self.clearing.clear)
        found = {
            tag
            for at, (_, tag) in enumerate(tags)
            if all_go or at in heavy or free_text.bytes_identify(tag, self.clearing.known)
        }
        kept = [tag for code, tag in tags if code not in _HISTORY and tag not in found]
        footer = b"".join([self._footer[:_SCAN_PARAMETER_BYTES], *kept])
        lost = sorted({_HISTORY[code] for code, _ in tags if code in _HISTORY})
        return _Cleaned(self._start, footer, ["tags"] if found else [], lost)
