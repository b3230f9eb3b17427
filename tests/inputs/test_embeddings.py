import io
import pickle

import numpy as np
import pytest

from faceaudit.inputs import embeddings
from faceaudit.inputs.embeddings import read_embeddings
from faceaudit.inputs.manifest import read_manifest


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(embeddings, "BLOCK_VALUES", 4)


@pytest.fixture
def manifest(write):
    path = write("Title\n\nsubject\na\nb\nc\nd\ne\n", "m.csv")
    return read_manifest(path, need_images=False, need_roles=False)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"])
def test_floats_stay_mapped(write, dtype, order):
    limits = np.finfo(dtype)
    rows = [[1, 0], [np.nan, -np.nan], [0, -limits.smallest_subnormal], [limits.min, 2], [3, 4]]
    array = np.array(rows, dtype, order=order)
    found = read_embeddings(write(saved(array), "e.npy"))
    assert isinstance(found.vectors, np.memmap)
    np.testing.assert_array_equal(found.vectors, array, strict=True)
    assert found.rows.tolist() == [0, -1, 2, 3, 4]
    assert found.reasons == {1: "no face found"}


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i2", "i4"])
def test_integers_become_the_same_floats(write, dtype):
    array = np.array([[np.iinfo(dtype).max, 1], [np.iinfo(dtype).min, 2], [3, 0]], dtype, order="F")
    vectors = read_embeddings(write(saved(array), "e.npy")).vectors
    assert vectors.dtype.kind == "f"
    assert vectors.tolist() == array.tolist()


@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8"])
def test_bad_rows_are_named_in_both_files(write, manifest, problems_of, dtype):
    array = np.array([[1, 2], [0, -0.0], [1, -np.inf], [np.nan, np.nan], [np.nan, 0]], dtype)
    found = problems_of(read_embeddings, write(saved(array), "e.npy"), manifest=manifest)
    assert [problem.what for problem in found] == [
        "Array row 1 (counting from 0), for row 5 of m.csv, is all zeros.",
        "Array row 2 (counting from 0), for row 6 of m.csv, holds an infinite value.",
        "Array row 4 (counting from 0), for row 8 of m.csv, is partly NaN.",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(np.ones((4, 2))), "4 rows, but m.csv has 5"),
        (saved(np.ones(5)), "shape (5,)"),
        (saved(np.ones((5, 0))), "shape (5, 0)"),
        (saved(np.ones((5, 2)))[:-1], "truncated"),
        (saved(np.ones((5, 2)))[:20], "truncated"),
        (saved(np.ones((5, 2)), np.savez), ".npz"),
        (saved(np.ones((5, 2), complex)), "complex128"),
        (saved(np.array([None, 1])), "never unpickled"),
        (pickle.dumps([[1.0]]), "is a pickle"),
        (b"", "not a .npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_arrays(write, manifest, problems_of, content, cause):
    [problem] = problems_of(read_embeddings, write(content, "e.npy"), manifest=manifest)
    assert cause in problem.what


def test_a_short_array_is_not_blamed_on_memory_on_windows(write, problems_of, monkeypatch):
    def mmap(*_, **__):
        error = OSError("Not enough memory")
        error.winerror = 8
        raise error

    monkeypatch.setattr("mmap.mmap", mmap)
    [problem] = problems_of(read_embeddings, write(saved(np.ones((5, 2)))[:-1], "e.npy"))
    assert "truncated" in problem.what
