"""Mirroring, standardising and margins, on a generated model that gives back what it is fed."""

import numpy as np
import pytest
from PIL import Image

from faceaudit import InputError
from faceaudit.systems.onnx import load
from faceaudit.systems.pipeline import Box, Face

RNG = np.random.default_rng(0)
FACES = [RNG.integers(0, top, (8, 8, 3), np.uint8) for top in (256, 40, 130, 9, 200)]
OWN_SCALE = {"size": 8, "standardise": "true", "mean": None, "std": None}


@pytest.mark.parametrize("batch", ["n", None, -1, 1, 3])
def test_each_face_is_standardised_alone_and_added_to_its_mirror(network, describe, batch):
    network(shape=(batch, 3, 8, 8), cell=1)
    faint = np.full((8, 8, 3), 7, np.uint8)
    faint[0, 0, 0] = 8  # Its deviation is just under the floor.
    faces = [*FACES, faint]
    fed = np.array([(f - f.mean()) / max(f.std(), 192**-0.5) for f in faces]).transpose(0, 3, 1, 2)
    both = (fed + fed[..., ::-1]).reshape(6, -1)
    for settings, wanted in (
        ({}, fed.reshape(6, -1)),
        ({"mirror": "true"}, both),
        ({"mirror": "true", "unit_length": "true"}, both / np.linalg.norm(both, axis=1)[:, None]),
    ):
        found = load(describe(**OWN_SCALE, **settings)).embed(faces)
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("box", "margin", "rows", "columns"),
    [
        ((20, 10, 39, 29), 8, (6, 34), (16, 44)),
        ((20, 10, 39, 29), 5, (7, 32), (17, 42)),
        ((3, 30, 39, 47), 32, (14, 50), (0, 56)),
        ((-4, -2, 70, 20), 0, (0, 21), (0, 60)),
    ],
)
def test_a_margin_is_in_the_images_pixels_and_stops_at_its_edge(
    network, describe, box, margin, rows, columns
):
    network()
    image = np.random.default_rng(1).integers(0, 256, (50, 60, 3), np.uint8)
    crop = Image.fromarray(image[slice(*rows), slice(*columns)])
    system = load(describe(alignment='"box"', margin=margin))
    wanted = crop.resize((112, 112), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(system.align(image, Face(Box(*box))), wanted)


def test_only_a_step_that_is_taken_enters_the_provenance(network, describe):
    network()
    plain = {"alignment": '"box"', "mean": 0, "std": 1}
    before = load(describe(**plain, mirror="false", standardize="false")).provenance
    assert not {"mirror", "standardise", "margin"} & before.keys()
    for name, value in {"mirror": "true", "standardise": "true", "margin": 0}.items():
        assert load(describe(**plain, **{name: value})).provenance.keys() - before.keys() == {name}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"standardise": "true"}, "Remove mean and std"),
        ({"margin": 32}, "margin would go unused"),
        ({"margin": 0.2, "alignment": '"box"'}, "whole number of pixels"),
        ({"margin": -2, "alignment": '"box"'}, "whole number of pixels"),
        ({"mirror": '"yes"'}, "true or false"),
        (OWN_SCALE, "normalised twice"),
    ],
)
def test_steps_that_cannot_be_taken_are_refused(network, describe, settings, said):
    network(steps=[("Div", 255)])
    with pytest.raises(InputError, match=said):
        load(describe(**settings))
