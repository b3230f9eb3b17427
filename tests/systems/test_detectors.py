import pickle
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from faceaudit import audit_equity
from faceaudit.errors import InputError
from faceaudit.files import sha256_of
from faceaudit.inputs.images import read_image
from faceaudit.studies.live.video.reading import Video
from faceaudit.studies.live.video.tracking import watch
from faceaudit.systems import detectors, load_system
from faceaudit.systems.batches import Photo
from faceaudit.systems.detectors import load_detector, mtcnn
from faceaudit.systems.detectors.single_shot import YUNET, YUNET_OVERLAP, YUNET_SCORE
from faceaudit.systems.embed import embed_photos
from faceaudit.systems.pipeline import distinct
from faceaudit.systems.store import open_store

FRONT, PROFILE = "neutral_front", "neutral_left_profile"


@pytest.fixture(scope="module")
def weights(data, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    for file in [*models.iterdir(), *(data / "models").iterdir()]:
        (folder / file.name).symlink_to(file)
    return folder


@pytest.fixture(scope="module")
def view(data):
    return lambda name, person=0: sorted((data / "london" / name).iterdir())[person]


@pytest.fixture(scope="module")
def pair(view):
    """A wide image with a small face on the left and a larger one on the right."""
    canvas = Image.new("RGB", (470, 300), "white")
    canvas.paste(Image.open(view(FRONT)).resize((170, 170)), (0, 90))
    canvas.paste(Image.open(view(FRONT, 1)).resize((300, 300)), (170, 0))
    return np.asarray(canvas)


def opencv_faces(weights, image):
    model = str(weights / YUNET.name)
    oracle = cv2.FaceDetectorYN.create(model, "", image.shape[1::-1], YUNET_SCORE, YUNET_OVERLAP)
    return oracle.detect(image[:, :, ::-1].copy())[1]


def test_yunet_decodes_as_opencv_does(weights, view, pair):
    detect = pickle.loads(pickle.dumps(load_detector("yunet", weights)))
    for image in (pair, read_image(view(PROFILE))):
        for face, row in zip(detect(image), opencv_faces(weights, image), strict=True):
            np.testing.assert_allclose(face.box, [*row[:2], *row[:2] + row[2:4]], atol=0.51)
            np.testing.assert_allclose(face.landmarks.ravel(), row[4:14], atol=0.01)


def test_mtcnn_puts_landmarks_where_opencvs_yunet_does(weights, pair):
    faces = sorted(load_detector("mtcnn")(pair), key=lambda face: face.box.left)
    for face, row in zip(faces, sorted(opencv_faces(weights, pair).tolist()), strict=True):
        np.testing.assert_allclose(face.landmarks.ravel(), row[4:14], atol=0.07 * row[2])


@pytest.mark.parametrize("name", ["yunet", "mtcnn"])
def test_the_largest_face_is_taken_and_empty_images_have_none(weights, pair, name):
    detect = load_detector(name, weights)
    assert distinct(detect(pair))[0].box.left > 170
    for shape in [(1, 1, 3), (2, 3000, 3), (64, 64, 3)]:
        assert detect(np.full(shape, 128, dtype=np.uint8)) == []


def test_yunet_finds_a_face_that_fills_a_large_photograph(weights, view):
    close = Image.open(view(FRONT)).crop((125, 110, 325, 350))
    detect = load_detector("yunet", weights)
    (small,), (large,) = (detect(np.asarray(close.resize((200 * n, 240 * n)))) for n in (1, 8))
    np.testing.assert_allclose(large.landmarks / 8, small.landmarks, atol=14)  # Of 140 across.


def test_mtcnn_imports_neither_its_package_nor_tensorflow(monkeypatch):
    for name in "mtcnn", "tensorflow":
        monkeypatch.delitem(sys.modules, name, raising=False)
    detectors._kept_session.cache_clear()
    load_detector("mtcnn")(np.zeros((40, 40, 3), "u1"))
    assert not {"mtcnn", "tensorflow"} & set(sys.modules)


def test_on_a_gpu_each_session_meets_one_shape_and_few_are_kept(data, monkeypatch):
    """The CPU stands in for the card."""
    start, shapes = mtcnn._start, []

    def watched(network, device):
        session, seen = start(network, "cpu"), set()
        shapes.append(seen)

        def run(names, feed):
            seen.add(feed["images"].shape)
            return session.run(names, feed)

        return SimpleNamespace(run=run)

    image = np.asarray(Image.open(data / "images/clean.png").convert("RGB").resize((120, 120)))
    (expected,) = mtcnn.detect("cpu", image)
    monkeypatch.setattr(mtcnn, "_start", watched)
    (found,) = mtcnn.detect("cuda", image)
    np.testing.assert_allclose(found.landmarks, expected.landmarks, atol=1e-3)
    started = len(shapes)
    mtcnn.detect("cuda", image)
    assert len(shapes) == started > 3
    assert all(len(seen) == 1 for seen in shapes)

    def fresh(network, device):
        return object()

    first, *_ = [detectors.session_for(fresh, "net", "cuda", (side,)) for side in range(100)]
    assert detectors.session_for(fresh, "net", "cuda", (0,)) is not first


def test_mtcnn_refuses_other_weights_than_the_known_ones(monkeypatch):
    monkeypatch.setitem(mtcnn.WEIGHTS, "rnet", "0" * 64)
    with pytest.raises(InputError, match="not the published ones"):
        load_detector("mtcnn")


@pytest.mark.parametrize(("sides", "block"), [((96, 128), 32), (("?", "?"), 80)])
def test_scrfd_decodes_as_insightface_does(write_scrfd, tmp_path, need, monkeypatch, sides, block):
    need(find_spec("insightface"), "insightface, which make test installs")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    from insightface.model_zoo import scrfd as oracle

    model = write_scrfd(tmp_path / "buffalo_s" / "det_500m.onnx", sides)
    colours = np.random.default_rng(1).integers(0, 256, (4, 8, 3), dtype=np.uint8)
    image = colours.repeat(block, axis=0).repeat(block, axis=1)
    detect = load_detector("retinaface", tmp_path)
    faces = detect(image)

    sizes = [(128, 96)] if block == 32 else oracle.DEFAULT_DET_SIZES
    boxes, points = oracle.SCRFD(str(model)).detect(image[:, :, ::-1].copy(), input_size=sizes)
    assert len(faces) == len(boxes) > 3
    np.testing.assert_allclose([face.box for face in faces], boxes[:, :4], atol=0.51)
    np.testing.assert_allclose([face.landmarks for face in faces], points, atol=0.01)
    assert detect.provenance["detector"] == "scrfd"
    assert detect.provenance["det_500m.onnx"] == sha256_of(model)


def test_scrfd_refuses_a_missing_or_wrong_file(tmp_path, weights):
    with pytest.raises(InputError, match=r"(?s)det_10g.onnx.*insightface.*non-commercial"):
        load_detector("scrfd", tmp_path)
    (tmp_path / "det_10g.onnx").write_text("<html>")
    with pytest.raises(InputError, match="not an ONNX model"):
        load_detector("scrfd", tmp_path)
    (tmp_path / "det_10g.onnx").write_bytes((weights / YUNET.name).read_bytes())
    with pytest.raises(InputError, match="not an SCRFD detector"):
        load_detector("scrfd", tmp_path)


@pytest.mark.parametrize(
    "names", ["", "yolo", "hog,", "scrfd,retinaface", "none,hog", "hog,mtcnn,none"]
)
def test_bad_names_are_refused(names):
    with pytest.raises(InputError, match="detector"):
        load_detector(names)


def test_dlib_only_resizes_an_aligned_crop(models):
    crop = np.random.default_rng(0).integers(0, 256, (150, 150, 3), dtype=np.uint8)
    system = load_system("dlib", models, "none")
    np.testing.assert_array_equal(system.embed([crop]), system.describe([crop]))
    assert np.isfinite(system.embed([crop[:112, :112]])).all()


@pytest.fixture
def small_view(view, tmp_path):
    """As ``view``, cut down to the head, which hog searches in a quarter of the time."""

    def to_file(name, person=0):
        file = tmp_path / f"{name}-{person}.png"
        Image.open(view(name, person)).crop((60, 60, 390, 390)).resize((220, 220)).save(file)
        return file

    return to_file


def test_a_store_remembers_the_second_detectors_images(tmp_path, weights, small_view):
    photos = [Photo(file, sha256_of(file), "a") for file in map(small_view, (FRONT, PROFILE))]
    store = tmp_path / "store"
    system = load_system("dlib", weights, "hog,yunet")
    found = embed_photos(system, photos, store)
    assert (found.by_second_detector, found.reasons) == (1, {})
    assert embed_photos(system, photos).by_second_detector == 1
    embed_photos(system, [photo._replace(subject="b") for photo in photos], store)
    assert [open_store(store).lookup([photo]).by_second_detector for photo in photos] == [0, 1]


def test_profiles_that_hog_loses_are_found_and_counted(tmp_path, weights, small_view, write, pick):
    rows = [
        f"{person},{small_view(name, person)},{role}"
        for person in range(2)
        for name, role in [(FRONT, "reference"), (PROFILE, "probe")]
    ]
    manifest = write("manifest.csv", "\n".join(["subject,path,role", *rows]))
    alone = audit_equity(manifest, system="dlib", models=weights)
    store = tmp_path / "store"
    audit_equity(manifest, system="dlib", models=weights, detector="hog,yunet", store=store)
    both = audit_equity(manifest, store=store)
    assert [pick(result.estimates, "fta")["events"] for result in (alone, both)] == [2, 0]
    said = "The second detector found the face in 2 of the 4 images in the manifest"
    assert any(said in note for note in both.record.notes)


@pytest.mark.parametrize(
    ("clip", "people"), [("face-demographics-walking-and-pause.gif", 3), ("book.mkv", 1)]
)
@pytest.mark.thorough
def test_yunet_gives_one_track_a_person(data, weights, clip, people):
    system = load_system("dlib", weights, "yunet")
    assert len(list(watch(Video(data / "video" / clip), system))) == people


def test_video_needs_a_detector(data, models):
    with pytest.raises(InputError, match="aligned crops"):
        list(watch(Video(data / "video" / "book.mkv"), load_system("dlib", models, "none")))
