"""Noticing the bytes that FFmpeg passed over.

Its Matroska and FLV readers skip what they cannot parse, and raise no error. The packets' sizes
do not show it, since laced sound, padding and indexes also lie between frames. So the file's own
structure is followed from each video packet to the next.
"""

from collections.abc import Callable
from typing import BinaryIO

# Matroska's elements, by their ids. Those of four bytes are the file's main parts.
_CLUSTER, _GROUP, _BLOCK, _SIMPLE_BLOCK = 0x1F43B675, 0xA0, 0xA1, 0xA3
_ANYWHERE = {0xEC, 0xBF}  # Void, CRC-32
_IN_CLUSTERS = {0xE7, 0x5854, 0xA7, 0xAB, _GROUP, _SIMPLE_BLOCK}
_IN_GROUPS = {0x75A1, 0x9B, 0xFA, 0xFB, 0xA4, 0x75A2, 0x8E, _BLOCK}

_FLV_HEADER = 11
_FLV_TAGS = {8, 9, 18}  # sound, video, script


class Skips:
    """Follows the packets of one file, of which ``kind`` is FFmpeg's name for the format."""

    def __init__(self, file: BinaryIO, kind: str) -> None:
        self._file = file
        walks = {"matroska": self._blocks_lead, "flv": self._tags_lead}
        self._leads: Callable[[int, int], bool] | None = walks.get(kind.split(",")[0])
        self._last: int | None = None
        self._tracks: dict[int, int] = {}  # Matroska's number for each stream that is no video

    def before(self, position: int, stream: int, video: bool) -> bool:
        """Whether some of the video may have been skipped before this packet."""
        if self._leads is None:
            return False
        if not video:
            if stream not in self._tracks:
                self._tracks[stream] = self._number(position)[0]
            return False
        last, self._last = self._last, position
        return last is not None and last < position and not self._leads(last, position)

    def _blocks_lead(self, start: int, end: int) -> bool:
        """A packet's position is just after its block's id and size, which take 2 to 9 bytes."""
        for at in range(start - 2, start - 10, -1):
            name, content, size = self._element(at)
            block = name in (_BLOCK, _SIMPLE_BLOCK) and content == start
            if block and self._walk(start + size, end, grouped=name == _BLOCK):
                return True
        return False

    def _walk(self, at: int, end: int, grouped: bool) -> bool:
        """Whether only known elements and other streams' blocks precede the block at ``end``."""
        while at < end:
            name, content, size = self._element(at)
            if name in _IN_CLUSTERS or name >> 28 == 1:
                grouped = name == _GROUP
            elif name not in _ANYWHERE and not (grouped and name in _IN_GROUPS):
                return False
            if name in (_BLOCK, _SIMPLE_BLOCK):
                if content == end:
                    return True
                if self._number(content)[0] not in self._tracks.values():
                    return False
            at = content if name in (_CLUSTER, _GROUP) else content + size
        return False

    def _element(self, at: int) -> tuple[int, int, int]:
        """An element's id, where its content starts, and the size of that."""
        name, after = self._number(at)
        size, content = self._number(after)
        return name | 1 << 7 * (after - at), content, size

    def _number(self, at: int) -> tuple[int, int]:
        """An EBML integer, whose leading zeros give its length, and where it ends."""
        raw = self._read(at, 9)
        length = 9 - raw[0].bit_length()
        return int.from_bytes(raw[:length]) & ((1 << 7 * length) - 1), at + length

    def _tags_lead(self, at: int, end: int) -> bool:
        """Each tag is followed by its own length. FFmpeg forgives two miscounts of that."""
        first = at
        while at < end:
            header = self._read(at, 4)
            size = int.from_bytes(header[1:])
            after = at + _FLV_HEADER + size
            spare = int.from_bytes(self._read(after, 4)) - size
            if at != first and (header[0] & 0x1F not in _FLV_TAGS or spare not in (11, 10, 0)):
                return False
            at = after + 4
        return at == end

    def _read(self, at: int, count: int) -> bytes:
        self._file.seek(at)
        return self._file.read(count).ljust(count, b"\0")
