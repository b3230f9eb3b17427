import json
import pickle
import struct

import numpy as np
import pytest

from faceaudit.inputs.embeddings import marked_noise, read_embeddings, read_features
from faceaudit.inputs.manifest import list_paths, read_cohort, read_filler_images


def feature(values, dtype="<f4", shape=None, stride=4):
    rows, columns = shape or (len(values), 1)
    header = struct.pack("<4i", rows, columns, stride, {"<f4": 5, "<f8": 6}[dtype])
    return header + np.array(values, dtype).tobytes()


def cohort_of(path, subjects=None, need_roles=False):
    return read_cohort(path, subjects, need_images=False, need_roles=need_roles)


def test_a_list_is_a_manifest_whatever_its_ending(write):
    content = "\ufeff" + json.dumps({"id": [7, "007"], "path": ["a/1.jpg", "a/2.jpg"]}, indent=1)
    listed = write(content, "list.json_10_1")
    frame = cohort_of(listed, write("subject,gender\n7,f\n007,m\n")).frame
    assert frame.select("subject", "path", "gender").rows() == [
        ("7", "a/1.jpg", "f"),
        ("007", "a/2.jpg", "m"),
    ]
    assert list_paths(listed) == ["a/1.jpg", "a/2.jpg"]


def test_without_ids_folders_name_subjects_but_not_fillers(write, pictures):
    pictures("x/ann/1.png", "bo/1.png")
    listed = write(json.dumps({"path": ["x/ann/1.png", "bo\\1.png"]}), "list.json")
    assert cohort_of(listed).frame["subject"].to_list() == ["ann", "bo"]
    assert read_filler_images(listed).frame["subject"].to_list() == [None, None]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"path": ["a/1", "a/2"], "id": ["a"]}', '"id" has 1'),
        ('{"path": ["a/1", "a/1"], "id": ["a", "b"]}', "is the same image"),
        ('{"path": ["a/1", null]}', '"path", entry 2'),
        ('{"path": ["a/1", " "]}', "path is empty"),
        ('{"path": ["./1.jpg"]}', "no subject"),
        ('{"path": []}', "is empty"),
        ('{"cmc": []}', '"path", Field required'),
        ('{"path": ["a/1"', "Invalid JSON"),
        ('["a/1"]', "not a MegaFace list"),
    ],
)
def test_a_faulty_list_is_refused(write, problems_of, content, words):
    (problem,) = problems_of(cohort_of, write(content, "list.json"))
    assert words in problem.what


def test_a_list_has_no_roles_so_the_first_image_is_the_reference(write):
    cohort = cohort_of(write('{"path": ["a/2", "a/1"]}', "l.json"), need_roles=True)
    assert cohort.frame["role"].to_list() == ["reference", "probe"]
    assert any("no roles" in str(note) for note in cohort.notes)


def test_features_are_read_exactly_whatever_the_stride_type_or_orientation(write, tmp_path):
    write(feature([1, 2], stride=0), "a/1.jpg_net.bin")
    write(feature([0.1, 4], "<f8"), "a/2.jpg_net.bin")
    write(feature([5, 6], shape=(1, 2)), "b/1.jpg_net.bin")
    write(feature([np.nan, np.nan]), "b/2.jpg_net.bin")
    write('{"box": [1, 2, 3, 4], "more": 5}', "a/1.jpg.json")
    write("a picture", "a/1.jpg")
    paths = ["b\\1.jpg", "c/1.jpg", "a/1.jpg", "b/2.jpg", "a/2.jpg"]
    found, notes, _ = read_features(tmp_path, paths, None)
    assert isinstance(found.vectors, np.memmap)
    assert found.rows[[1, 3]].tolist() == [-1, -1]
    assert found.vectors[found.rows[[0, 2, 4]]].tolist() == [[5, 6], [1, 2], [0.1, 4]]
    assert found.reasons == {1: "no feature file", 3: "no face found"}
    assert list(map(str, notes)) == ["There is no feature file for 1 of 5 images."]
    everything, notes, _ = read_features(tmp_path, None, None)
    assert everything.vectors[:3].tolist() == [[1, 2], [0.1, 4], [5, 6]]
    assert notes == []


def test_the_hash_follows_contents_and_gaps(write, tmp_path):
    write(feature([1, 2]), "1.bin")
    write(feature([1, 2]), "10.bin")
    write(feature([1, 3]), "2.bin")
    lists = (["1"], ["10"], ["2"], ["1", "9"], ["9", "1"])
    one, copy, *others = (read_features(tmp_path, paths, None)[2] for paths in lists)
    assert one == copy
    assert len({one, *others}) == 4


@pytest.mark.parametrize("paths", [["a/1.jpg"], None])
def test_two_endings_need_a_choice(write, tmp_path, problems_of, paths):
    write(feature([1] * 5000), "a/1.jpg_one.bin")
    write(feature([2] * 5000), "a/1.jpg_two.bin")
    (problem,) = problems_of(read_features, tmp_path, paths, None)
    assert "'_one.bin' and '_two.bin'" in problem.what
    assert "--feature-ending" in problem.fix
    vectors = read_features(tmp_path, paths, "_two.bin")[0].vectors
    assert vectors.dtype == np.float32
    assert vectors.tolist() == [[2] * 5000]


@pytest.mark.parametrize("paths", [["a/1.jpg"], [None], None])
@pytest.mark.parametrize("ending", [".bin", None])
def test_finding_no_file_at_all_is_an_error(tmp_path, problems_of, paths, ending):
    (problem,) = problems_of(read_features, tmp_path, paths, ending)
    assert problem.file == tmp_path


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (feature([1, 2, 3]), "3 values, but '1.bin' has 2"),
        (feature([1, 2])[:-1], "truncated"),
        (b"", "truncated"),
        (feature([1, 2]) + b"1234", "too long"),
        (feature([1, 2, 3, 4], shape=(2, 2)), "2 x 2"),
        (feature([1], shape=(-1, -1)), "-1 x -1"),
        (feature([0, 0]), "all zeros"),
        (feature([1, np.inf]), "infinite"),
        (feature([1, np.nan]), "partly NaN"),
        (b"0.25 0.5 0.75 1.0 1.25", "not a MegaFace feature"),
        *((pickle.dumps(([b"jpeg"], [True]), protocol), "pickle") for protocol in range(6)),
    ],
)
def test_a_faulty_feature_is_named(write, tmp_path, problems_of, content, words):
    write(feature([1, 2]), "1.bin")
    faulty = write(content, "2.bin")
    (problem,) = problems_of(read_features, tmp_path, ["0", "1", "2"], None)
    assert problem.file == faulty
    assert words in problem.what


def test_640_values_are_no_pickle_though_their_header_starts_as_one(write, tmp_path):
    assert write(feature([1] * 640), "1.bin").read_bytes()[:2] == pickle.dumps(0, 2)[:2]
    assert read_features(tmp_path, None, None)[0].vectors.shape == (1, 640)


@pytest.mark.parametrize(("dimensions", "marked"), [(513, 2), (512, 0), (514, 0)])
def test_noise_is_marked_only_in_a_513th_value(tmp_path, dimensions, marked):
    vectors = np.ones((3, dimensions), np.float32)
    vectors[1:, 511:] = 100
    np.save(tmp_path / "e.npy", vectors)
    assert marked_noise(read_embeddings(tmp_path / "e.npy").vectors) == marked
