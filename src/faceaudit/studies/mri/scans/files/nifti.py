"""NIfTI-1 and NIfTI-2, as one file or as a .hdr and .img pair."""

import json
import re
import struct
from collections.abc import Iterator, Sequence
from itertools import chain
from math import isfinite, prod
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header

from faceaudit.errors import InputError, refuse
from faceaudit.files import parse_json
from faceaudit.studies.mri.scans.files import fields, free_text, sidecars
from faceaudit.studies.mri.scans.files.bids import entities
from faceaudit.studies.mri.scans.files.kinds import nifti_header_size
from faceaudit.studies.mri.scans.files.packed import MAX_HEADER_BYTES, PackedScan
from faceaudit.studies.mri.scans.files.scan import Scan, ScanFile, damaged, unoriented
from faceaudit.studies.mri.scans.files.streams import unpacked, write_pieces
from faceaudit.studies.mri.scans.volume import Affine, Mask

TEXT_FIELDS = ("descrip", "aux_file", "db_name", "intent_name", "data_type", "unused_str")
_DICOM_EXTENSION, _AFNI_EXTENSION = 2, 4
_SPECTROSCOPY = re.compile(rb"mrs_v\d+_\d+")
_COARSE_MM = 5
_METRES, _MICRONS = 1, 3


def is_coarse_spectroscopy(scan: Scan) -> bool:
    """Whether this is NIfTI-MRS of one voxel, or of voxels too large to show a face."""
    if not (isinstance(scan, NiftiScan) and scan._is_spectroscopy and scan._dtype.kind == "c"):
        return False
    voxel = np.linalg.norm(scan.affine[:3, :3], axis=0)
    return max(scan.shape) == 1 or bool(voxel.min() >= _COARSE_MM)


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

    def _texts(self) -> Iterator[tuple[str, str]]:
        """The fields of text that are not to be kept whatever they say."""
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
        try:
            value = parse_json(self._extra[place].rstrip(b"\0").decode(), self.file.path)
        except (ValueError, InputError):
            return None
        return value if code is not None and isinstance(value, dict) else None

    def _released(self, code: int | None, place: slice) -> tuple[bool, bytes | None]:
        """Whether an extension identifies someone, and what is written for it: None for nothing."""
        content = self._extra[place]
        if fields.is_among("extensions", self.clearing.keep) or not any(content):
            return False, content
        if code == _DICOM_EXTENSION or fields.is_among("extensions", self.clearing.clear):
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
        if any(self._released(*extension)[0] for extension in self._extensions()):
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
            if self._released(code, place)[1] is None
        ]

    def _clean_header(self) -> bytes:
        """The same length as before, so that the values stay at their offset."""
        header, extra = self._header.copy(), bytearray(self._extra)
        for field, text in self._texts():
            if self._text_identifies(field, text) or not free_text.is_technical(text):
                header[field] = b""
        for code, place in self._extensions():
            if (content := self._released(code, place)[1]) is None:
                start = place.start if code is None else place.start - 4  # Code 0 means "ignore".
                extra[start : place.stop] = bytes(len(extra[start : place.stop]))
            else:
                extra[place] = content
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
