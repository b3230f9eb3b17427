"""Tables and arrays in memory read as their files do."""

import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from faceaudit.inputs.embeddings import read_embeddings
from faceaudit.inputs.manifest import read_manifest
from faceaudit.inputs.tables import ROW, read_table
from faceaudit.memory import InMemory
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.equity.recorded import read_scores
from faceaudit.studies.inclusion.overlap import read_names


class Stream:
    """A table known only by the Arrow interface, which can be read once."""

    def __init__(self, frame):
        self.frames = [frame]

    def __arrow_c_stream__(self, requested_schema=None):
        return self.frames.pop().__arrow_c_stream__(requested_schema)


class Tensor:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        if self.array is None:
            raise RuntimeError("Use tensor.detach().numpy() instead.")
        return self.array


def cells(data):
    return read_table(InMemory("subjects", data)).frame.drop(ROW).to_dict(as_series=False)


@pytest.mark.parametrize(
    ("column", "text"),
    [
        ([7, 8, 2**60 + 1], ["7", "8", "1152921504606846977"]),
        ([7, np.nan, 1234567890123456], ["7", None, "1234567890123456"]),
        (pd.array([2**60 + 1, None, 3], "Int64"), ["1152921504606846977", None, "3"]),
        (np.float32([0.1, 2, np.nan]), ["0.1", "2", None]),
        (np.float16([0.5, 2, np.nan]), ["0.5", "2", None]),
        ([0.1 + 0.2, -1.5, 3], ["0.30000000000000004", "-1.5", "3"]),
        (pd.Categorical(["b", None, "a"]), ["b", None, "a"]),
        (pd.Categorical([2, None, 1]), ["2", None, "1"]),
        (pd.cut([20, 40, 99], [18, 30, 60]), ["(18, 30]", "(30, 60]", None]),
        ([True, False, True], ["true", "false", "true"]),
        (pd.array([True, None, False], "boolean"), ["true", None, "false"]),
        (pd.array([" 007", None, "NA"], "string"), ["007", None, "NA"]),
        ([Path("a/1.jpg"), pd.NA, b"b.jpg"], ["a/1.jpg", None, "b.jpg"]),
        (["007", 7.0, np.int64(8)], ["007", "7", "8"]),
        ([True, pd.NaT, Decimal("1.50")], ["true", None, "1.50"]),
        ([UUID(int=1), None, date(2022, 7, 7)], [str(UUID(int=1)), None, "2022-07-07"]),
        (pd.to_datetime(["2022-07-07", None, "2022-07-08"]), ["2022-07-07", None, "2022-07-08"]),
        (
            [datetime(2022, 7, 7), datetime(2022, 7, 7, 10, 0, 5, 250000), None],
            ["2022-07-07 00:00:00", "2022-07-07 10:00:05.250", None],
        ),
        (
            pd.to_datetime(["2022-07-07 10:00", None, None]).tz_localize("Europe/London"),
            ["2022-07-07 10:00:00+01:00", None, None],
        ),
        ([None] * 3, [None] * 3),
    ],
)
def test_a_pandas_column_reads_as_a_person_would_type_it(column, text):
    frame = pd.DataFrame({"key": list("abc"), "x": column}, index=[9, 9, 4])
    before = frame.copy(deep=True)
    assert cells(frame) == {"key": list("abc"), "x": text}
    pd.testing.assert_frame_equal(frame, before)


def test_every_library_gives_the_files_cells_and_one_hash(write):
    columns = {
        "subject": [1, 2, 3],
        "Skin Tone": [4, None, 6],
        "seen": [True, False, True],
        "day": [date(2022, 7, 7)] * 3,
    }
    file = write(pl.DataFrame(columns).write_csv())
    pandas = pd.read_csv(file, parse_dates=["day"])
    polars = pl.read_csv(file, try_parse_dates=True)
    given = [pandas, pandas.set_index("day"), pandas.set_index("subject", drop=False), polars]
    hashes = set()
    for data in (*given, polars.lazy(), Stream(polars), columns):
        source = InMemory("subjects", data)
        for _ in range(2):
            frame = read_table(source, ["subject"]).frame
            assert dict(frame.drop(ROW).to_dict(as_series=False)) == dict(
                read_table(file).frame.drop(ROW).to_dict(as_series=False)
            )
        hashes.add(source.sha256)
    read_table(other := InMemory("subjects", pandas[::-1]))
    assert (len(hashes), other.sha256 in hashes) == (1, False)


def test_odd_names_are_text_and_columns_of_objects_are_left_out():
    frame = pd.DataFrame({0: ["a"], "vector": [np.ones(3)], "face": [Image.new("L", (1, 1))]})
    assert cells(frame) == {"0": ["a"]}
    assert cells(pl.DataFrame({"path": [Path("a.jpg")], "v": [[1, 2]]})) == {"path": ["a.jpg"]}


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (pd.DataFrame({"subject": ["a", None], "x": 1}, [5, 3]), ", row 1 (counting from 0): This"),
        (pd.DataFrame({"subject": [1, 2**60 + 1, np.nan]}), ", row 1 (counting from 0): The sub"),
        (pd.DataFrame([["a", "b"]], columns=["subject"] * 2), ": 2 columns are named 'subject'"),
        (pd.DataFrame({"subject": [["a"]]}), ": The column 'subject' holds lists"),
        (pd.DataFrame({"subjects": ["a"]}), ": There is no column 'subject'"),
        (pd.DataFrame({"subject": []}), ": No rows follow"),
        (pd.DataFrame(), ": This table is empty"),
        (pl.DataFrame({"subject": [b"\xff"]}), ": This table cannot be read"),
        ({"subject": ["a", "b"], "x": [1]}, ": The columns differ in length"),
        ({"subject": "ab"}, ": This table cannot be read ('subject' is one value"),
        ({"subject": ["a"], "set": ["Probe"]}, ": There is no column 'role', and 'set' seems"),
        (np.ones((2, 2)), ": This ndarray is not a table"),
        (["a", "b"], ": This list is not a table"),
    ],
)
def test_a_bad_frame_is_named_with_its_row(problems_of, data, said):
    source = InMemory("manifest", data)
    found = problems_of(read_manifest, source, need_images=False, need_roles=True)
    assert str(found[0]).startswith("manifest" + said)


@pytest.mark.parametrize("in_memory", [True, False])
def test_without_roles_the_first_image_is_the_reference(
    write, pictures, tmp_path, monkeypatch, in_memory
):
    columns = {"subject": ["b", "\u00e9", "b", "e\u0301"], "path": [f"{n}.png" for n in "9876"]}
    pictures(*columns["path"])
    monkeypatch.chdir(tmp_path if in_memory else tmp_path.parent)
    source = InMemory("m", columns) if in_memory else write(pl.DataFrame(columns).write_csv())
    manifest = read_manifest(source, need_images=True, need_roles=True)
    assert manifest.frame["role"].to_list() == ["reference", "reference", "probe", "probe"]
    assert manifest.frame["_file"][0] == str(tmp_path / "9.png")
    assert "first image is the reference" in str(manifest.notes[0])


def test_a_matrix_of_scores_and_a_list_of_names():
    matrix = pd.DataFrame({"a": [0.9, 0.1], "b": [0.8, 0.7]}, index=["a", "b"])
    searches = read_scores(EquityOptions.gather({"scores": matrix, "format": "matrix"})).frame
    assert searches.select("subject", "rank").rows() == [("a", 1), ("b", 2)]
    names = ["Ann Lee", "Bo Wu"]
    for data in (names, pd.Series(names), pl.Series("name", names)):
        assert read_names(InMemory("people", data)).frame["name"].to_list() == names


def test_every_kind_of_array_gives_the_same_values_and_hash(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/no such folder")
    array = np.arange(1, 13).reshape(4, 3)
    kinds = [array, array.tolist(), array.astype("f2"), array.astype(">f8"), Tensor(array)]
    kinds += [np.asfortranarray(array, "f4"), np.repeat(array * 1.0, 2, axis=1)[:, ::2]]
    kinds += [pd.DataFrame(array, dtype="Float32"), pl.DataFrame(array), pl.Series(array)]
    kinds += [pd.Series(list(array)), pl.Series(array.tolist())]
    sources = [InMemory("embeddings", data) for data in (*kinds, array.reshape(3, 4))]
    *alike, _ = (read_embeddings(source).vectors for source in sources)
    assert all(np.array_equal(vectors, array) and not vectors.flags.writeable for vectors in alike)
    assert kinds[2].flags.writeable
    assert len({source.sha256 for source in sources}) == 2


def test_a_masked_row_has_no_face():
    masked = np.ma.masked_equal([[1, 2], [9, 9]], 9)
    assert read_embeddings(InMemory("embeddings", masked)).rows.tolist() == [0, -1]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ([[1, 2], None], "NaN, not None"),
        ([[1, 2], [0, 0]], "Array row 1 (counting from 0) is all zeros"),
        (np.ones(3), "the shape (3,)"),
        ([["a", "b"]], "not floats or integers"),
        (Tensor(None), "tensor.detach()"),
        (pd.DataFrame({"subject": [1], "x": [0.5]}), "'subject' would be read as part"),
        ({"a": [1, 2]}, "This dict cannot be read as an array"),
    ],
)
def test_a_bad_array_is_named(problems_of, data, said):
    (problem,) = problems_of(read_embeddings, InMemory("embeddings", data))
    assert str(problem).startswith("embeddings: ")
    assert said in str(problem)


def test_no_library_of_tables_is_needed_to_name_an_input():
    code = "import sys, faceaudit.memory; print({'numpy', 'polars', 'pandas'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
