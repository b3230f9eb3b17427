"""The measures of a photograph, on images whose blur, clipping and rotation are known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageFilter
from skimage.measure import blur_effect

from faceaudit import InputError
from faceaudit.inputs.images import read_image
from faceaudit.systems.embed import embed_photos
from faceaudit.systems.pipeline import Box, Face
from faceaudit.systems.quality import measure_face, measure_image
from faceaudit.systems.store import open_store

WHOLE = Face(Box(0, 0, 71, 71))  # Its middle is 48 pixels square, from 12 to 59.


@pytest.fixture(scope="module")
def portrait(data, system):
    image = read_image(data / "london/neutral_front/001_03.jpg")
    return image, system.find(image)


# A mean over five leaves the four steps of the third edge with 3, 4, 4 and 3 fifths: 30% is gone.
@pytest.mark.parametrize(("width", "sharpness"), [(1, 80), (2, 60), (4, 30), (5, 24)])
@pytest.mark.parametrize("height", [20, 200])
def test_an_edge_is_as_sharp_as_it_is_narrow(width, sharpness, height):
    edge = 20 + height * np.clip(np.arange(72) - 35, 0, width) // width
    image = np.broadcast_to(edge.astype(np.uint8)[None, :, None], (72, 72, 3))
    for turned in (image, image.swapaxes(0, 1)):
        assert measure_face(turned, WHOLE)["sharpness"] == sharpness


def test_clipped_and_dark_pixels_are_counted_in_the_face_only():
    image = np.zeros((72, 72, 3), np.uint8)
    image[12:24, 12:60] = 250, 90, 90
    image[24:30, 12:60] = 10, 10, 10
    image[30:45, 12:60] = 11, 0, 0
    image[45:60, 12:60] = 249
    found = measure_face(image, WHOLE)
    assert (found["face_size"], found["clipped"], found["dark"]) == (72, 25, 12.5)
    assert "yaw" not in found
    assert measure_image(image)["dark"] == round(100 * (72**2 - 42 * 48) / 72**2, 1)
    assert measure_face(image, Face(Box(-90, -90, 9, 9))) == {"face_size": 100}


def test_sharpness_follows_blur_and_neither_size_nor_contrast(portrait):
    image, face = portrait
    picture = Image.fromarray(image)
    blurred = [np.asarray(picture.filter(ImageFilter.GaussianBlur(r))) for r in (0, 1, 2, 4)]
    ours = [measure_face(one, face)["sharpness"] for one in blurred]
    left, top, right, bottom = face.box
    theirs = [blur_effect(one[top:bottom, left:right, 1]) for one in blurred]
    assert np.corrcoef(ours, theirs)[0, 1] < -0.95
    assert np.diff(ours).max() <= -5
    half = Face(Box(*(edge // 2 for edge in face.box)))
    for other in (
        measure_face(np.asarray(picture.reduce(2)), half),
        measure_face(image // 3, face),
    ):
        assert other["sharpness"] == pytest.approx(ours[0], abs=3)


@pytest.mark.parametrize(("yaw", "roll"), [(0, 0), (30, 0), (-50, 20), (0, -35)])
def test_the_pose_of_a_model_head(yaw, roll):
    across, down, depth = np.array(
        [(-0.5, 0, 0), (0.5, 0, 0), (0, 0.6, 0.45), (-0.4, 1.1, 0), (0.4, 1.1, 0)]
    ).T
    turned = across * np.cos(np.radians(yaw)) + depth * np.sin(np.radians(yaw))
    points = 36 + 36j + 20 * (turned + 1j * down) * np.exp(1j * np.radians(roll))
    found = measure_face(np.zeros((72, 72, 3), np.uint8), Face.around(points[:, None].view(float)))
    assert (found["yaw"], found["roll"]) == (abs(yaw), abs(roll))


def test_dlibs_points_follow_a_known_rotation(portrait, system):
    turned = [np.asarray(Image.fromarray(portrait[0]).rotate(angle)) for angle in (-15, 15)]
    rolls = [
        measure_face(*pair)["roll"] for pair in zip(turned, map(system.find, turned), strict=True)
    ]
    assert np.mean(rolls) == pytest.approx(15, abs=2)  # The head's own tilt cancels out.


def test_a_store_gains_measures_without_embedding_again(swatch, photo, tmp_path):
    store, photos = tmp_path / "store", [photo(255, "a"), photo(0, "b")]
    embed_photos(swatch, photos, store)
    with pytest.raises(InputError, match=r"(?s)no measures.*--system"):
        open_store(store).lookup(photos, "all")
    for _ in range(2):
        embed_photos(swatch, photos, store, measure="all")
    assert swatch.seen == 2
    lines = [json.loads(line) for line in (store / "entries.jsonl").read_text().splitlines()]
    assert [line[1:] for line in lines[2:]] == [
        ["a", "measures: sharpness=0 clipped=100 dark=0"],
        ["a", 0],
        ["b", "measures: sharpness=0 clipped=0 dark=100"],
        ["b", "no face found"],
    ]
    assert open_store(store).lookup(photos, "all").reasons == {1: "no face found"}


def test_forget_erases_one_persons_measures(swatch, photo, tmp_path, cli):
    store, photos = tmp_path / "store", [photo(255, "a"), photo(5, "b")]
    embed_photos(swatch, photos, store, measure="new")
    assert cli("forget", "a", store)[0] == 0
    assert "clipped=100" not in (store / "entries.jsonl").read_text()
    assert list(open_store(store).measures) == [photos[1].sha256]


def test_points_found_once_give_the_same_embedding(portrait, system):
    alone = replace(system, find_points=None)
    assert np.array_equal(system.embed([portrait[0]]), alone.embed([portrait[0]]))
