import math
import os
import sys
from fractions import Fraction
from importlib import import_module
from pathlib import Path

import av
import numpy as np
import pytest
from footage import write_video
from PIL import Image

from faceaudit.errors import InputError
from faceaudit.studies.live.video import reading
from faceaudit.studies.live.video.reading import DamagedVideo, Video

INDEX_FIRST = {"movflags": "faststart"}


def noise(count=100):
    return np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), dtype=np.uint8)


def read(path):
    footage = Video(path)
    return list(footage.samples(0.25)), footage.covered, footage.damaged


def encode(path, images, stamps, prepare=lambda stream: None, options=None):
    """``stamps`` are in twenty-fifths of a second."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", 25, {"g": "25", "sc_threshold": "0"})
        stream.height, stream.width = images[0].shape[:2]
        prepare(stream)
        for image, stamp in zip(images, stamps, strict=True):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def place_of(path, seconds):
    """The offset of the frame that is decoded at this time."""
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux()][round(25 * seconds)]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "flv"])
def test_a_sound_file_is_covered_from_end_to_end(tmp_path, suffix):
    samples, covered, damaged = read(write_video(tmp_path / f"a %d #1.{suffix}", noise()))
    assert (covered, damaged) == ([pytest.approx((0, 4), abs=0.09)], [])
    assert [sample.time for sample in samples][1:16] == pytest.approx(
        np.arange(1, 16) / 4, abs=0.04
    )


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "flv"])
def test_a_file_cut_short_loses_the_rest_of_its_declared_length(tmp_path, suffix):
    path = encode(tmp_path / f"a.{suffix}", noise(), range(100), options=INDEX_FIRST)
    os.truncate(path, place_of(path, 2.5) + 100)
    _, ((_, end),), damaged = read(path)
    assert end == pytest.approx(2.5, abs=0.25)
    assert damaged == [(end, pytest.approx(4, abs=0.09))]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv"])
def test_overwritten_bytes_lose_the_footage_up_to_the_next_key_frame(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", noise())
    start, end = place_of(path, 1.4) + 100, place_of(path, 1.6)
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(end - start))
    samples, covered, ((lost, found),) = read(path)
    assert (lost, found) == (pytest.approx(1.35, abs=0.2), pytest.approx(2))
    assert covered == [(0, lost), (found, pytest.approx(4))]
    assert not [sample for sample in samples if lost < sample.time < found]


def test_a_clock_that_starts_again_loses_the_rest(tmp_path):
    path = write_video(tmp_path / "a.ts", noise())
    path.write_bytes(path.read_bytes() * 2)
    assert read(path)[2] == [(pytest.approx(4, abs=0.25), math.inf)]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_variable_frame_rate_is_not_damage(tmp_path, suffix):
    stamps = [*range(25), *range(25, 75, 10), *range(150, 175)]
    samples, covered, damaged = read(encode(tmp_path / f"a.{suffix}", noise(55), stamps))
    assert (covered, damaged) == ([pytest.approx((0, 7), abs=0.05)], [])
    assert np.diff([sample.time for sample in samples]).max() < 0.5


def element(name, content):
    return bytes.fromhex(name) + (1 << 28 | len(content)).to_bytes(4) + content


def with_pauses(path, filling, block=lambda content: element("A3", content)):
    """Matroska with sound, and a pause after each half second. ``filling`` follows each frame."""
    stamps = [stamp for stamp in range(50) if stamp % 25 not in (12, 13, 14)]
    with av.open(str(path), "w", options={"live": "1"}) as container:
        video = container.add_stream("libvpx", 25, {"g": "22", "keyint_min": "22"})
        video.height = video.width = 16
        container.add_stream("pcm_s16le", 8000, layout="mono")
        packets = []
        for stamp in stamps:
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), format="rgb24")
            frame.pts = stamp
            packets += video.encode(frame)
        frames = [bytes(packet) for packet in packets]
        container.mux(packets)
    content = path.read_bytes().partition(bytes.fromhex("1F43B675"))[0]
    for stamp, frame in zip(stamps, frames, strict=True):
        blocks = block(b"\x81\0\0\0" + frame) + filling
        content += element("1F43B675", element("E7", (40 * stamp).to_bytes(2)) + blocks)
    path.write_bytes(content)
    return path


# A block of sound: track 2, its time, the kind of lacing, four frames, their sizes and 640 bytes.
LACED = element("A3", b"\x82\0\0\x84\x03" + bytes(640))
FILLINGS = {
    "fixed lacing": LACED,
    "Xiph lacing": element("A3", b"\x82\0\0\x82\x03" + bytes([160] * 3) + bytes(640)),
    "EBML lacing": element("A3", b"\x82\0\0\x86\x03\x40\xa0\xbf\xbf" + bytes(640)),
    "padding": element("EC", bytes(500)),
}


@pytest.mark.parametrize("filling", FILLINGS)
def test_what_matroska_holds_between_frames_is_not_damage(tmp_path, filling):
    path = with_pauses(tmp_path / "a.mkv", FILLINGS[filling])
    assert read(path)[1:] == ([pytest.approx((0, 2))], [])


def test_a_frames_transparency_is_not_damage(tmp_path):
    def group(content):
        alpha = element("75A1", element("A6", element("A5", bytes(500))))
        return element("A0", element("A1", content) + alpha)

    assert read(with_pauses(tmp_path / "a.mkv", b"", group))[1:] == ([pytest.approx((0, 2))], [])


@pytest.mark.parametrize(("back", "byte"), [(5, b"\0"), (5, b"\xfb"), (0, b"\x87")])
def test_one_frame_skipped_among_laced_sound_is_damage(tmp_path, back, byte):
    """The block's id is made invalid or out of place, or its track is one that does not exist."""
    path = with_pauses(tmp_path / "a.mkv", LACED)
    with av.open(str(path)) as container, path.open("r+b") as file:
        file.seek([packet.pos for packet in container.demux(video=0)][5] - back)
        file.write(byte)
    assert read(path)[2] == [pytest.approx((0.2, 1))]


def test_the_file_with_laced_sound_is_read_to_its_end(data):
    assert read(data / "cases" / "laced-audio.mkv")[1:] == ([pytest.approx((0, 20.4))], [])


def flv_tag(tag, milliseconds):
    """``tag`` is a byte for its kind, then its content."""
    whole = tag[:1] + (len(tag) - 1).to_bytes(3) + milliseconds.to_bytes(3) + bytes(4) + tag[1:]
    return whole + len(whole).to_bytes(4)


@pytest.mark.parametrize(
    "tag",
    [b"\x12\x02\0\x0aonCuePoint" + bytes(200), b"\x08\x3e" + bytes(200)],
    ids=["cue", "sound"],
)
def test_what_flv_holds_between_frames_is_not_damage(tmp_path, tag):
    path = encode(tmp_path / "a.flv", noise(160), [*range(150), *range(160, 170)])
    content, at = path.read_bytes(), place_of(path, 5.9)
    path.write_bytes(content[:at] + flv_tag(tag, 5900) + content[at:])
    assert read(path)[2] == []


def test_a_garbled_time_does_not_hide_that_a_file_was_cut_short(tmp_path):
    path = encode(tmp_path / "a.flv", noise(50), range(50))
    sound = flv_tag(b"\x08\x3e" + bytes(200), milliseconds=10**7)
    path.write_bytes(path.read_bytes()[: place_of(path, 1)] + sound)
    assert read(path)[2] == [pytest.approx((1, 2), abs=0.09)]


def test_a_still_gif_frame_is_not_damage_but_a_missing_end_is(tmp_path):
    path = tmp_path / "a.gif"
    first, *rest = map(Image.fromarray, noise(3))
    first.save(path, save_all=True, append_images=rest, duration=[100, 3000, 500])
    assert read(path)[1:] == ([pytest.approx((0, 3.6))], [])
    os.truncate(path, path.stat().st_size - 500)
    assert read(path)[2] == [(pytest.approx(3.1), math.inf)]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_turned_as_a_player_turns_them(tmp_path, turns, flipped, suffix):
    """PyAV's angle is anticlockwise, and the flip comes after it. ffmpeg 5.1 shows the same."""
    image = np.zeros((48, 64, 3), dtype=np.uint8)
    image[:16, :16] = 255

    def orient(stream):
        stream.set_display_rotation(90 * turns, vflip=flipped)

    shown = read(encode(tmp_path / f"a.{suffix}", [image], [0], orient))[0][0].image
    assert np.array_equal(shown > 128, np.rot90(image, turns)[:: -1 if flipped else 1] > 128)


def test_wide_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert read(encode(tmp_path / "a.mp4", noise(1), [0], widen))[0][0].image.shape == (48, 96, 3)


def test_an_mp4_without_its_index_is_damaged(tmp_path):
    path = write_video(tmp_path / "a.mp4", noise(10))
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(DamagedVideo):
        Video(path)


def refusal(path):
    with pytest.raises(InputError) as refused:
        Video(path)
    assert not isinstance(refused.value, DamagedVideo)
    return str(refused.value)


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4"])
@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{folder}/a.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile a.ts\n",
    ],
)
def test_a_file_that_names_another_is_refused(tmp_path, monkeypatch, write, name, text):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "a.ts", noise(10))
    assert "Playlists" in refusal(write(name, text.format(folder=tmp_path)))


def test_only_a_regular_file_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    Image.fromarray(noise(1)[0]).save(tmp_path / "1.png")
    assert "a pipe" in refusal(tmp_path / "pipe.mp4")
    assert "a folder" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "%d.png")
    assert "not a recording" in refusal(tmp_path / "1.png")
    assert "address" in refusal(Path(write_video(tmp_path / "a.mp4", noise(1)).as_uri()))


def test_sound_alone_is_refused(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), dtype=np.int16), layout="mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))
    assert "no video stream" in refusal(tmp_path / "a.mkv")


def test_frames_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_PIXELS", 64 * 48 - 1)
    assert "64 x 48" in refusal(write_video(tmp_path / "a.mp4", noise(1)))


def test_the_package_imports_without_av(monkeypatch):
    monkeypatch.setattr(
        "faceaudit.studies.live.video", sys.modules["faceaudit.studies.live.video"]
    )  # To be put back.
    for name in [
        name for name in sys.modules if name.startswith(("av.", "faceaudit.studies.live.video"))
    ]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "av", None)
    assert import_module("faceaudit.studies.live.video.reading").Video is not Video


def tagged(path, matrix, *planes):
    """A lossless video of one colour, given as its three stored values at full range."""
    frame = np.stack([np.full((32, 32), value, np.uint8) for value in planes])
    with av.open(path, "w") as file:
        stream = file.add_stream("ffv1", rate=5, width=32, height=32, pix_fmt="yuv444p")
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 2
        for _ in range(5):
            one = av.VideoFrame.from_ndarray(frame, format="yuv444p")
            one.colorspace, one.color_range = matrix, 2
            file.mux(stream.encode(one))
        file.mux(stream.encode())
    return Video(path).samples(0.2)


@pytest.mark.parametrize(
    ("matrix", "stored", "colour"),
    [
        # YCgCo: (R + 2G + B) / 4, (2G - R - B) / 4 and (R - B) / 2.
        (8, (140, 128 - 20, 128 + 40), (200, 120, 120)),
        (10, (90, 128, 128), (90, 90, 90)),
    ],
)
def test_colours_that_ffmpeg_does_not_convert_are_read(tmp_path, matrix, stored, colour):
    _, image = next(tagged(tmp_path / "clip.mkv", matrix, *stored))
    assert image[16, 16] == pytest.approx(colour, abs=1)


def test_any_other_such_colours_are_refused(tmp_path):
    with pytest.raises(InputError, match="colours cannot be converted"):
        next(tagged(tmp_path / "clip.mkv", 14, 90, 128, 128))
