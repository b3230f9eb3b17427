"""Reading a recorded file: opening it, decoding it by timestamps, and noting what was damaged.

A file is opened in such a way that it can lead to no other input.

FFmpeg's Matroska and FLV readers skip what they cannot parse, and raise no error. The packets'
sizes do not show it, since laced sound, padding and indexes also lie between frames. So ``Skips``
follows the file's own structure from each video packet to the next.
"""

import errno
import math
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from faceaudit.errors import InputError, Problem, refuse
from faceaudit.extras import require_extra
from faceaudit.inputs.images import Pixels

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.packet import Packet
    from av.video.frame import VideoFrame
    from av.video.stream import VideoStream

MAX_PIXELS = 4096 * 4096

# Each of these formats holds its own frames and their times. No protocol is called "none".
_ONLY_THIS_FILE = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,gif",
    "protocol_whitelist": "none",
}
# How those formats start, which tells a broken recording from a file of another kind.
_SIGNATURE = re.compile(
    rb"....(ftyp|moov|mdat|wide|free)|\x1aE\xdf\xa3|RIFF....AVI |G.{187}G.{187}G|\0\0\x01\xba"
    rb"|FLV\x01|0&\xb2u|OggS|\x06\x0e\+4|GIF8|\0*\Z",
    re.DOTALL,
)
# A Path keeps only one of an address's two slashes.
_ADDRESS = re.compile(r"(^|/)[a-z][a-z0-9+]+:/", re.IGNORECASE)
_RECORD_IT = "Record the footage to one file, such as MP4, MKV, AVI or MPEG-TS, and name that file."


class DamagedVideo(InputError):
    """A recording that is too broken to open, so that all of its footage is lost."""


@contextmanager
def _opened(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """The file and its first video stream. FFmpeg gets the bytes, and never the name."""
    import av

    with _regular_file(path) as file:
        known = _SIGNATURE.match(file.read(512))
        file.seek(0)
        try:
            container = av.open(
                file, "r", container_options=_ONLY_THIS_FILE, metadata_errors="replace"
            )
        except (av.FFmpegError, OSError) as error:
            if known:
                raise _damaged(path) from error
            what = (
                "This is not a recording in a format that faceaudit reads. Playlists and other "
                "files that name further inputs are refused."
            )
            raise refuse(what, _RECORD_IT, path) from error
        with container:
            cover = av.stream.Disposition.attached_pic
            stream = next((s for s in container.streams.video if not s.disposition & cover), None)
            if stream is None:
                if not container.streams:
                    raise _damaged(path)
                raise refuse("This file has no video stream.", "Name the camera's recording.", path)
            if stream.codec_context is None:
                raise refuse("This video's codec cannot be decoded.", "Export it as H.264.", path)
            if not stream.width or not stream.height:
                raise _damaged(path)
            _check_size(stream.width, stream.height, path)
            yield container, stream


def _check_size(width: int, height: int, path: Path) -> None:
    if width * height > MAX_PIXELS:
        what = f"Frames of {width} x {height} are past the limit of {MAX_PIXELS:,} pixels."
        raise refuse(what, "Export the video at a smaller size.", path)


def _regular_file(path: Path) -> BinaryIO:
    try:
        # Merely opening a camera can switch it on, and opening a pipe waits for its writer.
        if stat.S_ISREG(path.stat().st_mode):
            return os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb")
    except (OSError, ValueError) as error:
        if _ADDRESS.search(path.as_posix()):
            what = "This is a stream's address. faceaudit reads only recorded files."
            raise refuse(what, _RECORD_IT, path) from error
        what = f"This video cannot be read: {getattr(error, 'strerror', error)}."
        raise refuse(what, "Check its path and permissions.", path) from error
    what = "This is a folder, a device or a pipe. faceaudit reads only recorded files."
    raise refuse(what, _RECORD_IT, path)


def _damaged(path: Path) -> DamagedVideo:
    what = "This video is too damaged to open: its header or index is missing or broken."
    return DamagedVideo(Problem(what, "Copy or export it from the recorder again.", path))


def _declared_seconds(container: "InputContainer", stream: "VideoStream") -> float | None:
    """The length in the header. For the other formats FFmpeg gives the length of what is left."""
    kind, tick = container.format.name.split(",")[0], float(stream.time_base or 0)
    if kind == "avi":
        return stream.frames * tick or None
    if kind in ("mov", "mxf") and stream.duration:
        return stream.duration * tick
    start = (stream.start_time or 0) * tick
    if tag := re.fullmatch(r"(\d+):(\d\d):(\d\d(\.\d+)?)", stream.metadata.get("DURATION", "")):
        end = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
        return end - start if kind == "matroska" else None
    if kind in ("matroska", "flv", "asf") and container.duration:
        return container.duration / 1e6 - start
    return None


Span = tuple[float, float]

# A frame that stays on screen is sampled again for at most this many seconds.
_LONGEST_HOLD = 60
# Declared lengths are rounded, and may or may not count the last frame.
_SLACK = 0.25
# The most frames that a decoder holds back to put them in order.
_REORDERING = 17


class SampledFrame(NamedTuple):
    time: float
    image: Pixels


class Video:
    """A recorded file, checked from its header, to be read once.

    When `samples` has ended, ``covered`` has the footage that decoded well and ``damaged`` what was
    lost, in seconds. The last of those ends at infinity if the length is unknown.
    """

    def __init__(self, path: Path) -> None:
        require_extra("video", "Reading video", path)
        with _opened(path) as (container, stream):
            self.path, self.seconds = path, _declared_seconds(container, stream)
        self.covered: list[Span] = []
        self.damaged: list[Span] = []
        self._broken_at: float | None = None  # Until a later key frame, nothing is trusted.
        self._suspect_for = 0  # frames in which a jump in time means that footage was skipped
        self._reached = 0.0  # the end of the latest packet of any stream
        self._origin = 0.0
        self._aspect = 1.0  # the width of a pixel over its height

    def samples(self, step: float) -> Iterator[SampledFrame]:
        """What is on screen every ``step`` seconds, upright and with square pixels."""
        with _opened(self.path) as (container, stream):
            self._aspect = float(stream.sample_aspect_ratio or 1)
            due, held = 0.0, None
            for frame, time, follows in self._sound_frames(container, stream):
                if held and follows:
                    yield from self._repeats(*held, due, time, step)
                held = frame, time
                if time >= due or not follows:
                    yield SampledFrame(time, self._pixels(frame))
                    due = (math.floor(time / step + 1e-6) + 1) * step - 1e-9
            if held:
                yield from self._repeats(*held, due, self.covered[-1][1], step)

    def _repeats(
        self, frame: "VideoFrame", shown: float, due: float, end: float, step: float
    ) -> Iterator[SampledFrame]:
        """A frame again, at each sample that falls due while it stays on screen."""
        if len(times := np.arange(due, min(end - step / 2, shown + _LONGEST_HOLD), step)):
            image = self._pixels(frame)
            yield from (SampledFrame(round(float(time), 6), image) for time in times)

    def _sound_frames(
        self, container: "InputContainer", stream: "VideoStream"
    ) -> Iterator[tuple["VideoFrame", float, bool]]:
        """Each good frame, its time, and whether it follows the one before without a loss."""
        tick = float(stream.time_base or 0)
        usual = 1 / float(stream.guessed_rate or 25)
        self._origin = (stream.start_time or 0) * tick
        last, end, lost = -math.inf, 0.0, False
        for frame in self._decoded(container, stream):
            stamp = frame.best_effort_timestamp
            time = end if stamp is None else stamp * tick - self._origin
            length = frame.duration * tick or usual
            skipped = self._suspect_for > 0 and time > end + length / 2
            self._suspect_for -= 1
            if frame.is_corrupt or (skipped and not frame.key_frame):
                self._broken_at = time
            elif frame.key_frame and self._broken_at is not None and time > self._broken_at:
                self._broken_at, lost = None, True
            if self._broken_at is not None:
                continue
            if time < last - 1:  # The clock was reset, so what follows cannot be placed.
                self.damaged.append((end, math.inf))
                return
            if time <= last or time < 0:
                continue
            follows = bool(self.covered) and not (lost or skipped)
            if not follows and time > end + (0 if lost or skipped else _SLACK):
                self.damaged.append((end, time))
            start = self.covered.pop()[0] if follows else time
            last, end, lost = time, time + length, False
            self.covered.append((start, end))
            yield frame, time, follows
        self._account_for_the_end(last, end, container.format.name == "gif")

    def _account_for_the_end(self, last: float, end: float, gif: bool) -> None:
        declared = self.seconds
        broken = self._broken_at is not None or not self.covered
        if declared and declared > (end if broken else max(end, self._reached) + _SLACK):
            self.damaged.append((end, declared))
        elif broken:
            self.damaged.append((end, math.inf))
        elif gif and self._last_byte() != b";":  # Half a frame decodes without an error.
            self.covered[-1] = (self.covered[-1][0], last)
            self.damaged.append((last, math.inf))

    def _last_byte(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read()

    def _decoded(
        self, container: "InputContainer", stream: "VideoStream"
    ) -> Iterator["VideoFrame"]:
        from av import FFmpegError

        decoder = stream.codec_context
        decoder.thread_count = 1  # With threads, errors are reported late or not at all.
        if decoder.name != "h264":  # That one marks the frames that it has patched up.
            decoder.options = {"err_detect": "crccheck+explode"}
        for packet, time in chain(self._packets(container, stream), [(None, math.inf)]):
            if packet is not None and packet.is_corrupt:
                self._broken_at = time
            try:
                yield from decoder.decode(packet)
            except FFmpegError:
                self._broken_at = time

    def _packets(
        self, container: "InputContainer", stream: "VideoStream"
    ) -> Iterator[tuple["Packet[Any]", float]]:
        """The video's packets and their times. The other streams show how far the file goes."""
        from av import FFmpegError

        time = 0.0
        try:
            with self.path.open("rb") as file:
                skips = Skips(file, container.format.name)
                for packet in container.demux():
                    if not packet.size:
                        continue
                    shown = packet.stream_index == stream.index
                    if packet.pos and skips.before(packet.pos, packet.stream_index, shown):
                        self._suspect_for = _REORDERING
                    if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                        time = float(stamp * packet.time_base) - self._origin
                        length = float((packet.duration or 0) * packet.time_base)
                        if time <= (self.seconds or math.inf) + _SLACK:  # Or it is garbled.
                            self._reached = max(self._reached, time + length)
                    if shown:
                        yield packet, time
        except (FFmpegError, OSError):
            self._broken_at = math.inf
        except IndexError:  # After the last packet, PyAV trips over a stream that began late.
            pass

    def _pixels(self, frame: "VideoFrame") -> Pixels:
        width = max(round(frame.width * max(self._aspect, 1)), 1)
        height = max(round(frame.height / min(self._aspect, 1)), 1)
        _check_size(width, height, self.path)
        image = _as_rgb(frame, self.path, width=width, height=height)
        # Not frame.rotation, which is 0 for a vertical flip and 180 for a horizontal one.
        if (display := frame.side_data.get("DISPLAYMATRIX")) is not None:
            matrix = np.frombuffer(bytes(display), dtype=np.int32)
            across, down = matrix[0], matrix[4]
            if abs(matrix[1]) > abs(across):
                image, across, down = image.swapaxes(0, 1), matrix[3], matrix[1]
            image = image[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
        return np.ascontiguousarray(image, dtype=np.uint8)


_YCGCO, _BT2020_CONSTANT_LUMINANCE = 8, 10
"""Matrices of ITU-T H.273 that FFmpeg's scaler does not convert."""


def _as_rgb(frame: "VideoFrame", path: Path, **size: Any) -> Any:
    if frame.colorspace == _YCGCO:
        unconverted: dict[str, Any] = {"src_colorspace": "ITU709", "dst_colorspace": "ITU709"}
        planes = frame.to_ndarray(format="yuv444p", dst_color_range="JPEG", **unconverted, **size)
        luma, green, orange = planes.astype(np.int16) - np.reshape([0, 128, 128], (3, 1, 1))
        colours = [luma - green + orange, luma + green, luma - green - orange]
        return np.stack(colours, axis=-1).clip(0, 255)
    # The usual form of BT.2020 gives the same greys, and differs most in vivid colours.
    nearest = "BT2020" if frame.colorspace == _BT2020_CONSTANT_LUMINANCE else None
    try:
        return frame.to_ndarray(format="rgb24", src_colorspace=nearest, **size)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        what = f"This video's colours cannot be converted (matrix {frame.colorspace} of H.273)."
        raise refuse(what, "Export it again in BT.709.", path) from error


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
