import io
import struct
import sys
import zlib
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import ExifTags, Image

from faceaudit.errors import InputError
from faceaudit.inputs.images import (
    IMAGE_SUFFIXES,
    InaccessibleImage,
    UnreadableImage,
    count_pixels,
    read_image,
)

# Four blocks of colour, wider than tall, so that every turn and flip gives another picture.
CORNERS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [120, 120, 120]]], np.uint8)
PICTURE = CORNERS.repeat(32, axis=0).repeat(48, axis=1)

# What a camera stores for each value of the EXIF tag Orientation, if PICTURE is to be shown.
STORED = {
    1: PICTURE,
    2: PICTURE[:, ::-1],
    3: PICTURE[::-1, ::-1],
    4: PICTURE[::-1],
    5: PICTURE.transpose(1, 0, 2),
    6: np.rot90(PICTURE),
    7: PICTURE[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(PICTURE, -1),
}


def with_pillow_11(value):
    is_old = tuple(map(int, Image.__version__.split(".")[:2])) < (11, 3)
    return pytest.param(value, marks=pytest.mark.skipif(is_old, reason="needs Pillow 11.3"))


def assert_shows_the_picture(path):
    pixels = read_image(path)
    assert (pixels.dtype, pixels.shape) == (np.uint8, PICTURE.shape)
    assert np.abs(pixels.astype(int) - PICTURE).mean() < 4


def orientation(value):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = value
    return exif.tobytes()


def encoded(format):
    buffer = io.BytesIO()
    Image.fromarray(PICTURE).save(buffer, format)
    return buffer.getvalue()


@pytest.fixture
def save_heic(need):
    need(find_spec("pillow_heif"), "the heif extra")
    from pillow_heif import from_pillow

    def save(path, pixels=PICTURE, **options):
        from_pillow(Image.fromarray(pixels)).save(path, quality=95, **options)

    return save


@pytest.mark.parametrize("suffix", sorted(IMAGE_SUFFIXES - {".heic", ".heif", ".hif"}))
def test_every_format_is_read_whatever_the_file_is_called(tmp_path, suffix):
    if suffix == ".avif":
        pytest.importorskip("PIL", "11.3")
    Image.fromarray(PICTURE).save(tmp_path / f"a{suffix}")
    assert_shows_the_picture((tmp_path / f"a{suffix}").rename(tmp_path / "a.JPG"))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", with_pillow_11(".avif")])
@pytest.mark.parametrize("value", STORED)
def test_the_picture_is_turned_upright(tmp_path, suffix, value):
    Image.fromarray(STORED[value]).save(tmp_path / f"a{suffix}", exif=orientation(value))
    assert_shows_the_picture(tmp_path / f"a{suffix}")


@pytest.mark.parametrize("value", [1, 3, 6])
def test_heic_is_turned_once(tmp_path, save_heic, value):
    save_heic(tmp_path / "a.heic", STORED[value], exif=orientation(value))
    assert_shows_the_picture(tmp_path / "a.heic")


def test_heic_without_its_extra_prints_the_install_command(tmp_path, save_heic, monkeypatch):
    save_heic(tmp_path / "a.jpg")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    for read in (read_image, count_pixels):
        with pytest.raises(InputError, match=r'a\.jpg.*pip install "\.\[heif\]"'):
            read(tmp_path / "a.jpg")


def test_exif_that_cannot_be_rewritten_still_turns_the_picture(tmp_path):
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)  # text as XResolution
    Image.fromarray(STORED[6]).save(tmp_path / "a.jpg", exif=exif)
    assert_shows_the_picture(tmp_path / "a.jpg")


@pytest.mark.parametrize("format", ["MPO", "TIFF", "GIF"])
def test_of_several_frames_the_first_is_read(tmp_path, format):
    second = Image.new("RGB", (96, 64))
    Image.fromarray(PICTURE).save(tmp_path / "a", format, save_all=True, append_images=[second])
    assert_shows_the_picture(tmp_path / "a")


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.jpg"), ("P", "a.png"), ("RGBA", "a.png")])
def test_other_colour_modes(tmp_path, mode, name):
    Image.fromarray(PICTURE).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    assert_shows_the_picture(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("a.png", np.array([[0, 100 * 257, 65535]], "<u2")),
        ("a.pgm", np.array([[0, 100 * 257, 65535]], "<u2")),
        ("a.tif", np.array([[0, 100 * 257, 65535]], ">u2")),
        ("a.tif", np.array([[0, 100 / 255, 1]], "f4")),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, name, levels):
    if name.endswith(".pgm"):
        pytest.importorskip("PIL", "11.3")  # To write it.
    Image.fromarray(levels).save(tmp_path / name)
    assert read_image(tmp_path / name).tolist() == [[[0] * 3, [100] * 3, [255] * 3]]


def test_what_is_transparent_is_white(tmp_path):
    Image.fromarray(np.array([[[9, 8, 7, 255], [9, 8, 7, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").tolist() == [[[9, 8, 7], [255, 255, 255]]]


@pytest.mark.parametrize(
    "format", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", with_pillow_11("AVIF")]
)
@pytest.mark.parametrize("share", [0, 0.05, 0.85])
def test_a_file_cut_short_is_unreadable_for_good(tmp_path, format, share):
    content = encoded(format)
    (tmp_path / "a").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(UnreadableImage) as caught:
        read_image(tmp_path / "a")
    assert not isinstance(caught.value, InaccessibleImage)


def test_postscript_is_not_run(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded("EPS"))
    with pytest.raises(UnreadableImage, match="known format"):
        read_image(tmp_path / "a.jpg")
    assert count_pixels(tmp_path / "a.jpg") == 0


def test_a_file_that_cannot_be_opened_is_told_apart(tmp_path):
    with pytest.raises(InaccessibleImage):
        read_image(tmp_path / "gone.jpg")


def png_claiming(path, width, height):
    content = encoded("PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    return path


@pytest.mark.parametrize("height", [10_001, 1_000_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, height):
    with pytest.raises(InputError, match=r"a\.png.*150 megapixels"):
        read_image(png_claiming(tmp_path / "a.png", 15_000, height))


@pytest.mark.filterwarnings("error")
def test_the_limit_itself_passes_without_a_warning(tmp_path):
    assert count_pixels(png_claiming(tmp_path / "a.png", 15_000, 10_000)) == 150_000_000


def test_avif_is_refused_where_pillow_cannot_read_it(tmp_path, monkeypatch):
    monkeypatch.setattr("faceaudit.inputs.images._READS_AVIF", False)
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x20ftypavif" + bytes(40))
    with pytest.raises(InputError, match="cannot read AVIF"):
        read_image(tmp_path / "a.jpg")
    Image.fromarray(PICTURE).save(tmp_path / "b.png")
    assert_shows_the_picture(tmp_path / "b.png")
