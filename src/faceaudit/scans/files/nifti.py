"""NIfTI-1 and NIfTI-2, as one file or as a .hdr and .img pair."""

import struct
from collections.abc import Iterator, Sequence
from itertools import chain
from math import isfinite, prod
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header

from faceaudit.errors import refuse
from faceaudit.scans.files import free_text
from faceaudit.scans.files.kinds import nifti_header_size
from faceaudit.scans.files.packed import MAX_HEADER_BYTES, PackedScan
from faceaudit.scans.files.scan import ScanFile, damaged, unoriented
from faceaudit.scans.files.streams import unpacked, write_pieces
from faceaudit.scans.volume import Affine, Mask

TEXT_FIELDS = ("descrip", "aux_file", "db_name", "intent_name", "data_type", "unused_str")
_DICOM_EXTENSION, _AFNI_EXTENSION = 2, 4
_METRES, _MICRONS = 1, 3


class NiftiScan(PackedScan):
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
        magic = self._header["magic"].item()[:2]
        if magic not in (b"n+", b"ni"):
            raise unoriented("it is an ANALYZE file, which stores none", self.file.path)
        if magic == b"ni" and len(self.file.files) == 1:
            fix = "Put the .img file of the same name beside it."
            raise refuse("This header has no image file.", fix, self.file.path)
        return len(self.file.files) == 2

    def _affine(self) -> Affine:
        header = self._header.copy()
        if header["sform_code"] > 0:
            affine = np.array(header.get_sform(), float)
        elif header["qform_code"] > 0:
            header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
            affine = np.array(header.get_qform(), float)
        else:
            raise unoriented("its qform and sform codes are both 0", self.file.path)
        # Tools often state the wrong unit, so it counts only where millimetres make no sense.
        unit, voxel = header["xyzt_units"] & 7, np.abs(affine[:3, :3]).max()
        if unit == _METRES and voxel < 0.05:
            affine[:3] *= 1000
        elif unit == _MICRONS and voxel > 50:
            affine[:3] /= 1000
        return affine

    def _texts(self) -> Iterator[tuple[str, str]]:
        for field in TEXT_FIELDS:
            if field in self._header:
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

    def _extension_identifies(self, code: int | None, place: slice) -> bool:
        content = self._extra[place]
        if code == _DICOM_EXTENSION and any(content):
            return True
        return free_text.bytes_identify(content)

    def _identifiers(self) -> Iterator[str]:
        yield from (field for field, text in self._texts() if free_text.label_identifies(text))
        if any(self._extension_identifies(*extension) for extension in self._extensions()):
            yield "extensions"

    def _clean_header(self) -> bytes:
        """The same length as before, so that the values stay at their offset."""
        header, extra = self._header.copy(), bytearray(self._extra)
        for field, text in self._texts():
            if not free_text.is_technical(text):
                header[field] = b""
        for code, place in self._extensions():
            if code in (_AFNI_EXTENSION, None) or self._extension_identifies(code, place):
                start = place.start if code is None else place.start - 4  # Code 0 means "ignore".
                extra[start : place.stop] = bytes(len(extra[start : place.stop]))
        return bytes(header.binaryblock + extra)

    def _copy(
        self, targets: Sequence[Path], drafts: Sequence[Path], removed: Mask | None, salt: bytes
    ) -> None:
        self._check_name(targets[0])
        start = self._clean_header()
        if len(targets) == 2:
            write_pieces([start], drafts[0], targets[0], self.file.path)
            start = bytes(self._offset)
        pieces = chain[bytes | bytearray]([start], self._edited(removed))
        write_pieces(pieces, drafts[-1], targets[-1], self.file.files[-1])
