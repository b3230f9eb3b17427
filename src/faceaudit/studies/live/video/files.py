"""Opening one recorded file, in such a way that it can lead to no other input."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from faceaudit.errors import InputError, Problem, refuse
from faceaudit.extras import require_extra

if TYPE_CHECKING:
    from av.container import InputContainer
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


@dataclass(frozen=True)
class Video:
    """A checked file. Its size is as stored; ``seconds`` is its declared length, if it has one."""

    path: Path
    width: int
    height: int
    seconds: float | None


def open_video(path: Path) -> Video:
    """Check a file from its header, without decoding it all."""
    require_extra("video", "Reading video", path)
    with opened(path) as (container, stream):
        return Video(path, stream.width, stream.height, _declared_seconds(container, stream))


@contextmanager
def opened(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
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
            check_size(stream.width, stream.height, path)
            yield container, stream


def check_size(width: int, height: int, path: Path) -> None:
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
