"""Formats that keep their frames one after another as plain numbers: NIfTI and MGZ."""

from collections.abc import Iterator
from io import BufferedIOBase
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import refuse
from faceaudit.studies.mri.scans.files import levels
from faceaudit.studies.mri.scans.files.bids import stated_modality
from faceaudit.studies.mri.scans.files.kinds import format_by_name
from faceaudit.studies.mri.scans.files.scan import Scan, check_affine, check_size, damaged
from faceaudit.studies.mri.scans.files.streams import is_as_long_as, unpacked
from faceaudit.studies.mri.scans.volume import Mask

MAX_HEADER_BYTES = 64 * 2**20


class PackedScan(Scan):
    """Edits the stored bytes themselves, so that nothing is rescaled or converted."""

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

    def _frames(self) -> Iterator[levels.Values]:
        with unpacked(self.file.files[-1]) as stream:
            for _, stored in self._stored(stream):
                yield levels.scaled(stored, self._slope, self._intercept)

    def _edited(self, removed: Mask | None) -> Iterator[bytearray]:
        if removed is not None:
            air = levels.stored_as(self._air, self._dtype, self._slope, self._intercept)
            removed = np.asfortranarray(removed, dtype=bool)
        with unpacked(self.file.files[-1]) as stream:
            for content, stored in self._stored(stream):
                if removed is not None:
                    np.copyto(stored, air, where=removed)
                yield content
