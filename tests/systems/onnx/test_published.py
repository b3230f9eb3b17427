"""Stand-ins that are named, laid out and declared as InsightFace's and OpenCV's files are."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

from faceaudit import InputError
from faceaudit.compute.devices import start_session
from faceaudit.files import sha256_of
from faceaudit.systems.detectors import load_detector
from faceaudit.systems.graph import open_model
from faceaudit.systems.onnx import PRESETS, SFACE, load, load_preset
from faceaudit.systems.store import writing_store

COLOURS = np.random.default_rng(1).integers(0, 256, (4, 8, 3), dtype=np.uint8)
IMAGE = COLOURS.repeat(20, axis=0).repeat(20, axis=1)
FACES = np.random.default_rng(2).uniform(0, 255, (2, 3, 112, 112)).astype("f4")
STEPS = [("Sub", 127.5), ("Mul", 1 / 128)]


def files_of(system):
    return {name for name in system.provenance if name.endswith(".onnx")}


@pytest.mark.parametrize(
    ("folder", "recogniser", "detector"),
    [
        ("buffalo_l", "w600k_r50.onnx", "det_10g.onnx"),
        ("buffalo_m", "w600k_r50.onnx", "det_2.5g.onnx"),
        ("buffalo_m/buffalo_m", "w600k_r50.onnx", "det_2.5g.onnx"),
        ("antelopev2", "glintr100.onnx", "scrfd_10g_bnkps.onnx"),
        ("antelopev2/antelopev2", "glintr100.onnx", "scrfd_10g_bnkps.onnx"),
        ("buffalo_sc", "w600k_mbf.onnx", "det_500m.onnx"),
        (".", "w600k_mbf.onnx", "det_500m.onnx"),
    ],
)
def test_each_pack_brings_its_own_detector(
    network, describe, write_scrfd, tmp_path, folder, recogniser, detector
):
    network(f"{folder}/{recogniser}", like="arcface")
    write_scrfd(tmp_path / folder / detector)
    assert files_of(load_detector("scrfd", tmp_path)) == {detector}
    write_scrfd(tmp_path / "another" / "det_10g.onnx", (32, 32))
    described = describe(file=f'"{folder}/{recogniser}"', detector='"scrfd"')
    for system in load_preset("arcface", tmp_path), load(described, tmp_path):
        assert files_of(system) == {recogniser, detector}
        assert system.provenance[detector] == sha256_of(tmp_path / folder / detector)


def test_a_stores_pair_of_files_keeps_its_provenance(network, write_scrfd, tmp_path):
    network("glintr100.onnx", like="arcface")
    detector = write_scrfd(tmp_path / "det_500m.onnx")
    write_scrfd(tmp_path / "det_2.5g.onnx")
    released = {
        "detector": "scrfd",
        "det_500m.onnx": sha256_of(detector),
        "det_500m.onnx licence": "non-commercial research only",
        "scrfd revision": "1",
    }
    assert load_detector("scrfd", tmp_path).provenance == released
    assert load_preset("arcface", tmp_path).provenance.items() > released.items()


def test_a_store_of_another_pair_of_files_says_how_to_add_to_it(network, write_scrfd, tmp_path):
    network("antelopev2/glintr100.onnx", like="arcface")
    with pytest.raises(InputError, match=r"antelopev2.scrfd_10g_bnkps\.onnx"):
        load_preset("arcface", tmp_path)
    write_scrfd(tmp_path / "det_500m.onnx")
    with writing_store(tmp_path / "store", load_preset("arcface", tmp_path)):
        write_scrfd(tmp_path / "antelopev2" / "scrfd_10g_bnkps.onnx")
    with pytest.raises(InputError, match="a folder with only") as refusal:
        writing_store(tmp_path / "store", load_preset("arcface", tmp_path)).__enter__()
    named = re.findall(r"\S+\.onnx", str(refusal.value).partition("with only")[2])
    assert sorted(named) == ["det_500m.onnx", "glintr100.onnx"]


def test_scrfd_prints_nothing_at_either_size(write_scrfd, tmp_path, capfd):
    model = write_scrfd(tmp_path / "det_10g.onnx")
    start_session(model).run(None, {"input": np.zeros((1, 3, 128, 128), "f4")})
    assert capfd.readouterr().err.count("does not match actual shape") == 9
    assert load_detector("scrfd", tmp_path)(IMAGE)
    assert capfd.readouterr() == ("", "")


def test_sface_prints_nothing(network, tmp_path, monkeypatch, capfd):
    unpublished = replace(SFACE, sha256=None, hub=None)
    monkeypatch.setitem(PRESETS, "sface", (unpublished, *PRESETS["sface"][1:]))
    model = network(SFACE.name, STEPS, (1, 3, 112, 112), 8, like="sface")
    (as_published,) = start_session(model).run(None, {"x0": FACES[:1].round()})
    assert capfd.readouterr().err.count("appears in graph inputs") >= len(STEPS)
    face = FACES[0].round().astype("u1").transpose(1, 2, 0)
    ours = load_preset("sface", tmp_path, "none").embed([face])
    assert capfd.readouterr() == ("", "")
    np.testing.assert_allclose(ours, as_published, atol=1e-6)


def test_arcface_prints_nothing_for_a_batch_as_on_a_gpu(network, tmp_path, capfd):
    model = network("w600k_r50.onnx", like="arcface")
    (as_published,) = start_session(model).run(None, {"x0": FACES})
    assert "does not match actual shape" in capfd.readouterr().err
    batched = load_preset("arcface", tmp_path, "none").describe
    batched.batch = 2
    ours = batched([*(FACES * 127.5 + 127.5).transpose(0, 2, 3, 1)])
    assert capfd.readouterr() == ("", "")
    np.testing.assert_allclose(ours, as_published, rtol=1e-5)


def test_a_mended_models_real_faults_are_still_reported(network, describe, capfd):
    path = network(like="sface")
    model = onnx.load(path)
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 512
    onnx.save(model, path)
    open_model(path, "cpu", "").run(None, {"x0": FACES})
    assert "512" in capfd.readouterr().err
    model.graph.node[0].op_type = "Unheard"
    onnx.save(model, path)
    with pytest.raises(InputError, match=r"(?s)acme.onnx.*onnxruntime can run.*Unheard"):
        load(describe())
