"""FreeSurfer's MGH format, and MGZ, which is the same gzipped."""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader

from faceaudit.studies.mri.scans.files import fields, free_text
from faceaudit.studies.mri.scans.files.packed import MAX_HEADER_BYTES, PackedScan
from faceaudit.studies.mri.scans.files.scan import ScanFile, damaged, reading, unoriented
from faceaudit.studies.mri.scans.files.streams import unpacked, write_pieces
from faceaudit.studies.mri.scans.volume import Mask

_HEADER_BYTES, _SCAN_PARAMETER_BYTES = 90, 20
_COMMAND_LINE, _OLD_TRANSFORM_PATH, _TRANSFORM_PATH = 3, 30, 31
_HISTORY = {_COMMAND_LINE: "the header's command lines"} | dict.fromkeys(
    (_OLD_TRANSFORM_PATH, _TRANSFORM_PATH), "the path of the Talairach transform"
)
_TAGS_WITHOUT_LENGTH = (1, 2, 20)


class MgzScan(PackedScan):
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
        return is_unwanted or free_text.bytes_identify(tag, self.clearing.known)

    def _is_history(self, code: int) -> bool:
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
        self, targets: Sequence[Path], drafts: Sequence[Path], removed: Mask | None, salt: bytes
    ) -> None:
        self._check_name(targets[0])
        tags = [
            content
            for code, content in self._tags()
            if not (self._is_history(code) or self._identifies(content))
        ]
        footer = [self._footer[:_SCAN_PARAMETER_BYTES], *tags]
        pieces = chain[bytes | bytearray]([self._start], self._edited(removed), footer)
        write_pieces(pieces, drafts[0], targets[0], self.file.path)
