"""Alignment and the presets, against InsightFace and OpenCV."""

from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from faceaudit.compute.devices import start_session
from faceaudit.inputs.images import read_image
from faceaudit.systems.onnx import FIVE_POINTS, PRESETS, SFACE, align, load, load_preset
from faceaudit.systems.pipeline import Face

pytestmark = pytest.mark.filterwarnings("ignore:`estimate` is deprecated")
with_opencv_5 = pytest.mark.skipif(
    int(cv2.__version__.split(".")[0]) < 5, reason="earlier oracles warp in coarser steps"
)


@pytest.fixture(params=[(0.3, 1.4, 60), (-0.5, 0.6, 90), (0, 2, -40)], ids=["big", "small", "edge"])
def scene(request):
    """A smooth random picture, and the landmarks of a turned face in it."""
    (angle, scale, shift), rng = request.param, np.random.default_rng(0)
    noise = gaussian_filter(rng.normal(size=(260, 300, 3)), (3, 3, 0))
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = (FIVE_POINTS + rng.normal(0, 3, (5, 2))) @ turn * scale + shift
    return (128 + 400 * noise).clip(0, 255).astype(np.uint8), points


@pytest.fixture
def norm_crop(need, monkeypatch):
    need(find_spec("insightface"), "insightface, which make test installs")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    from insightface.utils.face_align import norm_crop

    return norm_crop


@pytest.mark.parametrize("side", [112, 128, 224])
@with_opencv_5
def test_the_crop_is_insightfaces(scene, side, norm_crop):
    image, points = scene
    crop = align(
        SimpleNamespace(alignment="five-point", size=(side, side)), image, Face.around(points)
    )
    assert np.abs(crop.astype(int) - norm_crop(image, points, side)).max() <= 1


@with_opencv_5
def test_arcface_embeds_as_insightface_does(scene, network, tmp_path, norm_crop):
    image, points = scene
    model = network("w600k_r50.onnx", cell=8)
    ours = load_preset("arcface", tmp_path, "none").embed_faces([image], [Face.around(points)])

    from insightface.model_zoo.arcface_onnx import ArcFaceONNX

    oracle = ArcFaceONNX(str(model), start_session(model))
    np.testing.assert_allclose(
        ours, oracle.get_feat(norm_crop(image[..., ::-1], points)), atol=1e-3
    )


@with_opencv_5
def test_sface_embeds_as_opencv_does(scene, network, tmp_path, monkeypatch):
    image, points = scene
    unpublished = replace(SFACE, sha256=None, hub=None)
    monkeypatch.setitem(PRESETS, "sface", (unpublished, *PRESETS["sface"][1:]))
    steps = [("Sub", 127.5), ("Mul", 1 / 128)]
    model = network(SFACE.name, steps, (1, 3, 112, 112), 8, like="sface")
    oracle = cv2.FaceRecognizerSF.create(str(model), "")
    crop = oracle.alignCrop(image[..., ::-1].copy(), np.float32([[0] * 4 + [*points.flat, 1]]))
    ours = load_preset("sface", tmp_path, "none").embed_faces([image], [Face.around(points)])
    np.testing.assert_allclose(ours, oracle.feature(crop), atol=1e-3)


def test_behind_hog_the_crop_is_near_that_behind_yunet(data, models, network, describe):
    network()
    image = read_image(data / "london" / "smiling_front" / "002_08.jpg")
    yunet = load(describe(), data / "models", "yunet")
    (points,) = (face.landmarks for face in yunet.detect(image))
    wanted = yunet.align(image, Face.around(points)).astype(int)
    errors = []
    for folder in (models, None):
        system = load(describe(), folder, "hog")
        errors.append(np.abs(system.align(image, system.find(image)) - wanted).mean())
        assert (system.provenance["hog landmarks"] == "dlib") == (folder is not None)
    assert errors[0] < np.abs(np.roll(wanted, 3, axis=1) - wanted).mean()
    assert errors[1] < np.abs(np.roll(wanted, 8, axis=1) - wanted).mean()
