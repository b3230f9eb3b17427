"""Described recognisers, on generated models that give each colour's mean."""

import hashlib
import pickle

import numpy as np
import pytest

from faceaudit import InputError
from faceaudit.systems.onnx import load, load_preset


def plain(*colour):
    return np.full((50, 60, 3), colour, np.uint8)


ORANGE = plain(255, 51, 0)
NORMALISED = np.array([[1, -0.6, -1]])
INSIDE = [("Sub", 127.5), ("Mul", 1 / 127.5)]


def embeds(system, wanted, images=(ORANGE,)):
    np.testing.assert_allclose(system.embed(images), wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("shape", [("n", 3, 112, 112), ("n", 112, 112, 3), ("n", 3, "h", "w")])
def test_bgr_is_not_rgb(network, describe, shape):
    network(shape=shape)
    embeds(load(describe()), NORMALISED)
    embeds(load(describe(channels='"BGR"', mean=[10, 20, 30], std=1)), [[-10, 31, 225]])


@pytest.mark.parametrize(
    "steps",
    [
        INSIDE,
        [("Div", 127.5), ("Sub", 1)],
        [("BatchNormalization", *np.outer([1, 0, 127.5, 127.5**2], [1] * 3))],
    ],
)
def test_a_graph_that_normalises_inside_is_not_normalised_twice(network, describe, steps):
    network(steps=steps)
    for settings in ({}, {"mean": 0, "std": 255}):
        with pytest.raises(InputError, match=r"normalised twice.*mean = 0 and std = 1"):
            load(describe(**settings))
    embeds(load(describe(mean=0, std=1)), NORMALISED)


def test_normalising_may_be_shared_between_description_and_graph(network, describe):
    network(steps=[("Sub", 0.5), ("Div", 0.5)])
    embeds(load(describe(mean=0, std=255)), NORMALISED)
    network(steps=[("Div", 127.5)])
    embeds(load(describe(std=1)), NORMALISED)
    with pytest.raises(InputError, match="twice"):
        load(describe())


def test_an_embedding_of_zero_length_is_refused_in_both_senses(network, describe):
    network()
    with pytest.raises(InputError, match="all zeros"):
        load(describe(mean=0)).embed([ORANGE, plain(0, 0, 0)])
    network(keep=0)
    with pytest.raises(InputError, match=r"gives shape \(1, 0\)"):
        load(describe())


@pytest.mark.parametrize("batch", [1, 4])
def test_a_fixed_batch_takes_any_number_of_faces(network, describe, batch):
    network(shape=(batch, 3, 112, 112))
    colours = [(n, 2 * n, 7) for n in range(6)]
    embeds(load(describe(mean=0, std=1)), colours, [plain(*colour) for colour in colours])


def test_grey_and_unit_length(network, describe):
    network(shape=("n", 1, 112, 112), cell=56)
    embeds(load(describe(channels='"grey"', mean=0, std=1)), [[106] * 4])
    embeds(load(describe(channels='"grey"', unit_length="true")), [[-0.5] * 4])


def test_the_provenance_holds_what_decides_an_embedding_and_the_system_pickles(network, describe):
    model = network()
    system = pickle.loads(pickle.dumps(load(describe())))
    embeds(system, NORMALISED)
    assert system.provenance["acme.onnx"] == hashlib.sha256(model.read_bytes()).hexdigest()
    assert system.provenance["acme.onnx licence"] == "MIT"
    for change in ({"mean": 128}, {"std": 128}, {"channels": '"bgr"'}, {"alignment": '"box"'}):
        assert load(describe(**change)).provenance != system.provenance


def test_weights_kept_beside_the_model_are_hashed_too(network, describe, tmp_path):
    network(steps=[("Mul", 2)], save_as_external_data=True, location="w.bin", size_threshold=0)
    system = load(describe())
    embeds(system, 2 * NORMALISED)
    assert system.provenance["w.bin"] == hashlib.sha256(np.float32(2).tobytes()).hexdigest()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"channels": None, "chanels": '"rgb"'}, "Did you mean 'channels'?"),
        ({"metric": None}, "metric is not given"),
        ({"mean": 0.5, "std": 0.5}, "multiply values meant for 0 to 1 by 255"),
        ({"std": "nan"}, "std cannot be nan"),
        ({"size": [96, 112]}, "3 x 112 x 112, not rgb ones 96 wide"),
        ({"file": '"gone.onnx"'}, "'gone.onnx' is not there"),
        ({"file": '"acme.toml"'}, "not an ONNX model"),
        ({"output": '"fc1"'}, "no output 'fc1'"),
        ({"alignment": '"none"', "detector": '"hog"'}, "hog would go unused"),
    ],
)
def test_a_faulty_description_is_explained(network, describe, cli, changes, said):
    network()
    code, printed = cli("systems", "--check", describe(**changes))
    assert code == 2
    assert said in printed


@pytest.mark.parametrize("name", ["buffalo_l/w600k_r50.onnx", "glintr100.onnx"])
@pytest.mark.parametrize("steps", [[], INSIDE])
def test_arcface_is_found_in_its_pack_and_normalised_once(network, tmp_path, name, steps):
    network(name, steps)
    embeds(load_preset("arcface", tmp_path, "none"), NORMALISED)
