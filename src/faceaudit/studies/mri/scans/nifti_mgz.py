"""NIfTI and FreeSurfer's MGZ, which both store a header and then their frames as plain numbers."""

import json
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from io import BufferedIOBase
from itertools import chain
from math import isfinite, prod
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from numpy.typing import NDArray

from faceaudit.errors import InputError, refuse
from faceaudit.files import parse_json
from faceaudit.studies.mri.formats import (
    entities,
    format_by_name,
    is_as_long_as,
    nifti_header_size,
    stated_modality,
    unpacked,
    write_pieces,
)
from faceaudit.studies.mri.metadata import bulk, fields, free_text, sidecars
from faceaudit.studies.mri.scans.scan import (
    Scan,
    ScanFile,
    check_affine,
    check_size,
    damaged,
    reading,
    unoriented,
)
from faceaudit.studies.mri.scans.volume import Affine, Field, Mask, scaled, stored_as

MAX_HEADER_BYTES = 64 * 2**20


class RawArrayScan(Scan):
    """A scan whose copy is made by editing the stored bytes, so that nothing is rescaled."""

    _dtype: np.dtype[Any]
    _offset: int
    _slope = 1.0

    @property
    def _frame_bytes(self) -> int:
        return prod(self.shape) * self._dtype.itemsize

    @property
    def _end(self) -> int:
        return self._offset + self.frames * self._frame_bytes

    def _check(self) -> None:
        """Refuse a header whose size or affine is unusable, or whose file is too short for it."""
        check_size(self.shape, self.frames, self.file.path)
        check_affine(self.affine, self.file.path)
        if not is_as_long_as(self.file.files[-1], self._end):
            raise damaged(self.file.files[-1])

    def _check_name(self, target: Path) -> None:
        if format_by_name(target) not in (None, self.file.format):
            raise refuse(
                "A copy keeps the format of its scan, and this name is another format's.",
                f"End the name as {self.file.path.name} ends.",
                target,
            )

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

    def _text_identifies(self, field: str, text: str) -> bool:
        return (
            free_text.label_identifies(text)
            or free_text.holds_known(text, self.clearing.known)
            or (bool(text) and fields.is_among(field, self.clearing.clear))
        )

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

    @cached_property
    def _bulk(self) -> set[int]:
        """Where the extensions that hold bulk data start. One of JSON loses only its keys."""
        weights = {}
        for code, place in self._extensions():
            if (value := self._json(code, place)) is None:
                weights[place.start] = bulk.weigh_bytes(self._extra[place])
            else:
                kept = sidecars.scrub_json(value, sidecars.Changes(), self.clearing)
                weights[place.start] = bulk.weigh_json(kept)
        return bulk.heaviest(weights)

    def _clear_extension(self, code: int | None, place: slice) -> tuple[bool, bytes | None]:
        """Whether an extension identifies someone, and the bytes to write: None to blank it."""
        content = self._extra[place]
        if fields.is_among("extensions", self.clearing.keep) or not any(content):
            return False, content
        if code == _DICOM_EXTENSION or fields.is_among("extensions", self.clearing.clear):
            return True, None
        if place.start in self._bulk:
            return True, None
        if (value := self._json(code, place)) is not None:
            found = sidecars.Changes()
            kept = sidecars.scrub_json(value, found, self.clearing)
            text = json.dumps(kept, separators=(",", ":"), ensure_ascii=False)
            new = text.encode(errors="replace").ljust(len(content)) if found else content
            return bool(found), new if len(new) == len(content) else None
        if free_text.bytes_identify(content, self.clearing.known):
            return True, None
        return False, None if code in (_AFNI_EXTENSION, None) else content

    def _identifiers(self) -> Iterator[str]:
        yield from (field for field, text in self._texts() if self._text_identifies(field, text))
        if any(self._clear_extension(*extension)[0] for extension in self._extensions()):
            yield "extensions"

    def personal_values(self) -> set[str]:
        found = {v for one in self._extensions() for v in sidecars.values_in(self._json(*one))}
        for _, text in self._texts():
            found |= free_text.names_in(text)
        return found - {entities(self.file.path).get("sub", "")}

    def dropped(self) -> list[str]:
        lost = [
            f"the header's {field}"
            for field, text in self._texts()
            if not (self._text_identifies(field, text) or free_text.is_technical(text))
        ]
        return lost + [
            "the spare bytes after the header" if code is None else f"header extension {code}"
            for code, place in self._extensions()
            if self._clear_extension(code, place)[1] is None
        ]

    def _clean_header(self) -> bytes:
        """The header without identifiers. Its length is kept, so the values do not move."""
        header, extra = self._header.copy(), bytearray(self._extra)
        for field, text in self._texts():
            if self._text_identifies(field, text) or not free_text.is_technical(text):
                header[field] = b""
        for code, place in self._extensions():
            if (content := self._clear_extension(code, place)[1]) is None:
                start = place.start if code is None else place.start - 4  # Code 0 means "ignore".
                extra[start : place.stop] = bytes(len(extra[start : place.stop]))
            else:
                extra[place] = content
        return bytes(header.binaryblock + extra)

    def _copy(
        self,
        targets: Sequence[Path],
        drafts: Sequence[Path],
        removed: Mask | None,
        salt: bytes,
        fill: Field | None,
    ) -> None:
        self._check_name(targets[0])
        start = self._clean_header()
        if len(targets) == 2:
            write_pieces([start], drafts[0], targets[0], self.file.path)
            start = bytes(self._offset)
        pieces = chain[bytes | bytearray]([start], self._edited(removed, fill))
        write_pieces(pieces, drafts[-1], targets[-1], self.file.files[-1])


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

    def _identifies(self, tag: bytes) -> bool:
        if fields.is_among("tags", self.clearing.keep):
            return False
        is_unwanted = fields.is_among("tags", self.clearing.clear)
        is_unwanted = is_unwanted or tag in self._bulk
        return is_unwanted or free_text.bytes_identify(tag, self.clearing.known)

    @cached_property
    def _bulk(self) -> set[bytes]:
        """The tags that hold bulk data."""
        tags = [content for _, content in self._tags()]
        return {tags[n] for n in bulk.heaviest(dict(enumerate(map(bulk.weigh_bytes, tags))))}

    def _is_history(self, code: int) -> bool:
        """Whether a tag holds command lines or paths, which go unless ``tags`` is kept."""
        return code in _HISTORY and not fields.is_among("tags", self.clearing.keep)

    def _identifiers(self) -> Iterator[str]:
        if any(self._identifies(content) for _, content in self._tags()):
            yield "tags"

    def personal_values(self) -> set[str]:
        with reading(self.file.path):
            return free_text.names_in(free_text.text_among(self._footer))

    def dropped(self) -> list[str]:
        with reading(self.file.path):
            return sorted({_HISTORY[code] for code, _ in self._tags() if self._is_history(code)})

    def _copy(
        self,
        targets: Sequence[Path],
        drafts: Sequence[Path],
        removed: Mask | None,
        salt: bytes,
        fill: Field | None,
    ) -> None:
        self._check_name(targets[0])
        tags = [
            content
            for code, content in self._tags()
            if not (self._is_history(code) or self._identifies(content))
        ]
        footer = [self._footer[:_SCAN_PARAMETER_BYTES], *tags]
        pieces = chain[bytes | bytearray]([self._start], self._edited(removed, fill), footer)
        write_pieces(pieces, drafts[0], targets[0], self.file.path)
