"""Decoding by timestamps, and keeping account of which footage was sound."""

import math
import os
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from faceaudit.inputs.images import Pixels
from faceaudit.studies.live.video.files import Video, check_size, opened
from faceaudit.studies.live.video.skips import Skips

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.packet import Packet
    from av.video.frame import VideoFrame
    from av.video.stream import VideoStream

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


class Footage:
    """One reading of a video. ``covered`` and ``damaged`` are complete when it has ended."""

    def __init__(self, video: Video) -> None:
        self.video = video
        self.covered: list[Span] = []
        self.damaged: list[Span] = []
        self._broken_at: float | None = None  # Until a later key frame, nothing is trusted.
        self._suspect_for = 0  # frames in which a jump in time means that footage was skipped
        self._reached = 0.0  # the end of the latest packet of any stream
        self._origin = 0.0

    def samples(self, step: float) -> Iterator[SampledFrame]:
        """What is on screen every ``step`` seconds, upright and with square pixels."""
        with opened(self.video.path) as (container, stream):
            aspect = float(stream.sample_aspect_ratio or 1)
            due, held = 0.0, None
            for frame, time, follows in self._sound_frames(container, stream):
                if held and follows:
                    yield from self._repeats(*held, due, time - step / 2, step, aspect)
                held = frame, time
                if time >= due or not follows:
                    yield SampledFrame(time, self._pixels(frame, aspect))
                    due = (math.floor(time / step + 1e-6) + 1) * step - 1e-9
            if held:
                yield from self._repeats(*held, due, self.covered[-1][1] - step / 2, step, aspect)

    def _repeats(
        self, frame: "VideoFrame", shown: float, due: float, end: float, step: float, aspect: float
    ) -> Iterator[SampledFrame]:
        times = np.arange(due, min(end, shown + _LONGEST_HOLD), step) if due < end else ()
        if len(times):
            image = self._pixels(frame, aspect)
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
        declared = self.video.seconds
        broken = self._broken_at is not None or not self.covered
        if declared and declared > (end if broken else max(end, self._reached) + _SLACK):
            self.damaged.append((end, declared))
        elif broken:
            self.damaged.append((end, math.inf))
        elif gif and self._last_byte() != b";":  # Half a frame decodes without an error.
            self.covered[-1] = (self.covered[-1][0], last)
            self.damaged.append((last, math.inf))

    def _last_byte(self) -> bytes:
        with self.video.path.open("rb") as file:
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
            with self.video.path.open("rb") as file:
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
                        if time <= (self.video.seconds or math.inf) + _SLACK:  # Or it is garbled.
                            self._reached = max(self._reached, time + length)
                    if shown:
                        yield packet, time
        except (FFmpegError, OSError):
            self._broken_at = math.inf
        except IndexError:  # After the last packet, PyAV trips over a stream that began late.
            pass

    def _pixels(self, frame: "VideoFrame", aspect: float) -> Pixels:
        width = max(round(frame.width * max(aspect, 1)), 1)
        height = max(round(frame.height / min(aspect, 1)), 1)
        check_size(width, height, self.video.path)
        image = frame.to_ndarray(width=width, height=height, format="rgb24")
        # Not frame.rotation, which is 0 for a vertical flip and 180 for a horizontal one.
        if (display := frame.side_data.get("DISPLAYMATRIX")) is not None:
            matrix = np.frombuffer(bytes(display), dtype=np.int32)
            across, down = matrix[0], matrix[4]
            if abs(matrix[1]) > abs(across):
                image, across, down = image.swapaxes(0, 1), matrix[3], matrix[1]
            image = image[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
        return np.ascontiguousarray(image, dtype=np.uint8)
