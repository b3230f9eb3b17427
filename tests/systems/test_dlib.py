import csv
import shutil
from collections import Counter

import dlib
import numpy as np
import pytest
from PIL import Image

from faceaudit.errors import InputError
from faceaudit.files import sha256_of
from faceaudit.inputs.images import read_image
from faceaudit.systems import load_system
from faceaudit.systems.batches import Photo
from faceaudit.systems.detectors import hog
from faceaudit.systems.dlib import LANDMARKS, NETWORK, landmarks_in
from faceaudit.systems.pipeline import Box, Face
from faceaudit.systems.store import open_store


@pytest.fixture(scope="module")
def reference(models):
    return dlib.face_recognition_model_v1(str(models / NETWORK.name))


@pytest.fixture(scope="module")
def people(data):
    return [read_image(file) for file in sorted((data / "london/neutral_front").iterdir())[:2]]


@pytest.fixture(scope="module")
def embedded(london):
    """The manifest's rows, and their embeddings as made by two workers."""
    with london["manifest"].open() as file:
        rows = list(csv.DictReader(file))
    files = [london["manifest"].parent / row["path"] for row in rows]
    return rows, open_store(london["store"]).lookup([Photo(f, sha256_of(f), None) for f in files])


def resized(image, side):
    return np.asarray(Image.fromarray(image).resize((side, side)))


def scene(height, width, *placed):
    canvas = np.full((height, width, 3), 220, np.uint8)
    for image, top, left in placed:
        canvas[top : top + len(image), left : left + len(image)] = image
    return canvas


def distance(system, one, other):
    return np.linalg.norm(np.subtract(*system.embed([one, other])))


def test_the_network_agrees_with_dlib_on_any_input(system, reference):
    noise = list(np.random.default_rng(0).integers(0, 256, (3, 150, 150, 3), dtype=np.uint8))
    expected = [reference.compute_face_descriptor(face) for face in noise]
    np.testing.assert_allclose(system.describe(noise), expected, atol=2e-6, rtol=0)


def test_the_whole_pipeline_agrees_with_dlib(system, reference, models, people):
    detector = hog._detector()  # dlib's own object, which takes a second to make.
    predictor = dlib.shape_predictor(str(models / LANDMARKS.name))
    small = resized(people[0], 130)
    assert not detector(small, 0)
    for image in [*people, small, scene(400, 2048, (resized(people[1], 400), 0, 1600))]:
        (box,) = detector(image, 0) or detector(image, 1)
        expected = reference.compute_face_descriptor(image, predictor(image, box))
        np.testing.assert_allclose(system.embed([image])[0], expected, atol=2e-6, rtol=0)


def corners(rectangles):
    return [(one.left(), one.top(), one.right(), one.bottom()) for one in rectangles]


@pytest.mark.parametrize("upsample", [False, True])
@pytest.mark.parametrize(
    ("size", "part"),
    [
        ((301, 283), (0, 0, 450, 450)),
        ((84, 77), (120, 130, 330, 340)),
        ((112, 112), (150, 90, 420, 360)),
        ((32, 90), (0, 0, 99, 450)),
        ((31, 40), (120, 130, 330, 340)),
        ((1, 1), (0, 0, 9, 9)),
    ],
)
def test_the_scan_gives_dlibs_own_boxes_and_scores(people, size, part, upsample):
    """The threshold is low enough for many windows, at every scale and over the edges."""
    image = Image.fromarray(people[0]).resize(size, box=part)
    boxes, scores, _ = hog._detector().run(np.asarray(image), int(upsample), -3)
    found = hog.scan(image, -3, upsample)
    assert [box for box, _ in found] == corners(boxes)
    assert [score for _, score in found] == pytest.approx(scores, abs=1e-3)


def test_photographs_get_dlibs_own_boxes_at_the_first_try_or_the_second(data):
    files = [*sorted((data / "london").glob("*/*.jpg"))[::51], *(data / "images").iterdir()]
    detector, retried = hog._detector(), 0
    for whole in map(read_image, files):
        for image in (whole, resized(whole, 120)):
            first = detector(image, 0)
            expected = corners(first or detector(image, 1))
            assert [face.box for face in hog.detect(image)] == expected
            retried += bool(expected and not first)
    assert retried >= 10


def test_london_gives_the_known_answers(embedded):
    rows, embeddings = embedded
    vectors = {i: embeddings.vectors[row] for i, row in enumerate(embeddings.rows) if row >= 0}
    enrolled = [i for i, row in enumerate(rows) if row["role"] == "reference"]
    gallery = np.array([vectors.pop(i) for i in enrolled])
    subjects = np.array([rows[i]["subject"] for i in enrolled])
    found, first, false = Counter(), Counter(), Counter()
    for i, vector in vectors.items():
        distances = np.linalg.norm(gallery - vector, axis=1)
        mate, view = subjects == rows[i]["subject"], rows[i]["image_type"]
        found[view] += 1
        first[view] += int(mate[distances.argmin()])
        false[view] += int(distances[~mate].min() <= 0.6)
    known = {
        "smiling_front": (102, 102, 39),
        "neutral_left_3quarter": (102, 99, 42),
        "neutral_right_3quarter": (102, 99, 40),
        "neutral_left_profile": (2, 1, 0),
    }
    for view, counts in known.items():  # Another JPEG decoder may move a count by one or two.
        assert (found[view], first[view], false[view]) == pytest.approx(counts, abs=2)


def test_an_embedding_depends_on_neither_batch_nor_workers(embedded, system, data):
    rows, embeddings = embedded
    items = np.flatnonzero(embeddings.rows >= 0)[::80]
    images = [read_image(data / "london" / rows[i]["path"]) for i in items]
    from_workers = embeddings.vectors[embeddings.rows[items]]
    assert np.array_equal(system.embed(images), from_workers)
    assert np.array_equal([system.embed([image])[0] for image in images], from_workers)


def test_one_face_saved_thirteen_ways_embeds_alike(system, data):
    files = sorted((data / "images").iterdir())
    assert len(files) == 13
    vectors = system.embed([read_image(file) for file in files])
    clean = vectors[files.index(data / "images/clean.png")]
    for file, vector in zip(files, vectors, strict=True):
        assert np.linalg.norm(vector - clean) <= (0.16 if "grey" in file.name else 0.1)


def test_of_several_faces_the_largest_is_embedded(system, people):
    for large, small in (people[:2], people[1::-1]):
        group = scene(450, 800, (resized(small, 300), 0, 0), (large, 0, 320))
        assert len(system.detect(group)) == 2
        assert distance(system, group, large) < 0.2


@pytest.mark.parametrize(
    ("size", "side", "top", "left"),
    [
        pytest.param((4032, 3024), 3000, 500, 10, id="portrait from a phone"),
        pytest.param((400, 4200), 260, 100, 1920, id="face on the edge of a tile"),
        pytest.param((2200, 300), 130, 2050, 90, id="face that needs upsampling"),
    ],
)
def test_faces_in_large_photographs(system, people, size, side, top, left):
    photograph = scene(*size, (resized(people[0], side), top, left))
    assert distance(system, photograph, resized(people[0], min(side, 450))) < 0.2


def test_no_face_is_a_row_of_nan(system):
    blanks = [np.zeros((*size, 3), np.uint8) for size in [(1, 1), (5000, 1), (90, 90)]]
    vectors = system.embed(blanks)
    assert vectors.shape == (3, 128)
    assert np.isnan(vectors).all()


def test_the_folder_of_weights_may_come_from_the_environment(models, monkeypatch):
    monkeypatch.setenv("FACEAUDIT_MODELS", str(models))
    provenance = load_system("dlib", None).provenance
    assert provenance[NETWORK.name] == sha256_of(models / NETWORK.name)


@pytest.mark.parametrize("named", [True, False])
def test_each_missing_file_is_named_with_source_and_licence(tmp_path, monkeypatch, named):
    monkeypatch.delenv("FACEAUDIT_MODELS", raising=False)
    with pytest.raises(InputError) as caught:
        load_system("dlib", tmp_path if named else None)
    for problem, weights in zip(caught.value.problems, [LANDMARKS, NETWORK], strict=True):
        assert f"dlib.net/files/{weights.name}.bz2 (licence: public domain)" in str(problem)


def test_damaged_weights_are_refused(models, tmp_path):
    shutil.copy(models / LANDMARKS.name, tmp_path)
    content = bytearray((models / NETWORK.name).read_bytes())
    content[1_000_000] ^= 1
    (tmp_path / NETWORK.name).write_bytes(content)
    with pytest.raises(InputError, match="damaged") as caught:
        load_system("dlib", tmp_path)
    assert [problem.file.name for problem in caught.value.problems] == [NETWORK.name]


@pytest.mark.parametrize("weights", [LANDMARKS, NETWORK], ids=["landmarks", "network"])
def test_weights_changed_after_loading_reach_no_parser(models, tmp_path, monkeypatch, weights):
    """Weights are read on first use, and perhaps on another machine."""
    monkeypatch.setattr("faceaudit.systems.dlib._read_network", pytest.fail)
    monkeypatch.setattr(dlib, "shape_predictor", pytest.fail)
    for file in LANDMARKS, NETWORK:
        shutil.copy(models / file.name, tmp_path)
    system, face = load_system("dlib", tmp_path), np.zeros((150, 150, 3), np.uint8)
    with (tmp_path / weights.name).open("r+b") as file:
        file.write(b"?")
    steps = {
        LANDMARKS: lambda: system.align(face, Face(Box(0, 0, 149, 149))),
        NETWORK: lambda: system.describe([face]),
    }
    with pytest.raises(InputError, match="not the published ones"):
        steps[weights]()


def test_dlib_is_not_asked_to_open_a_path_that_it_could_not_on_windows(
    models, people, tmp_path, monkeypatch
):
    expected = dlib.shape_predictor(str(models / LANDMARKS.name))(
        people[0], dlib.rectangle(*(box := Box(120, 140, 330, 350)))
    )
    (folder := tmp_path / "José").mkdir()
    weights = shutil.copy(models / LANDMARKS.name, folder / LANDMARKS.name)
    monkeypatch.setattr(dlib.shape_predictor, "__init__", lambda *_: pytest.fail("given a path"))
    found = landmarks_in(weights, people[0], box)
    assert found.tolist() == [[point.x, point.y] for point in expected.parts()]


def test_an_unknown_name_gets_a_suggestion(models):
    with pytest.raises(InputError, match="Did you mean 'dlib'"):
        load_system("dlb", models)
