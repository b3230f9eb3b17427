import polars as pl
import pytest

from faceaudit.studies.inclusion.overlap import read_names

BOTH = [("m.01", "Ann Lee"), ("m.02", "Bo, Earl of Ray"), ("m.03", "李雾岚")]


@pytest.mark.parametrize(
    "content",
    [
        'Class_ID, Name, Flag\nm.01, "Ann Lee", 1\nm.02, "Bo, Earl of Ray", 0\nm.03, "李雾岚", 1',
        'm.01\t"Ann Lee"@en\r\nm.02\t"Bo, Earl of Ray"@en-GB\r\n\r\nm.03\t"李雾岚"@zh-Hant\r\n',
        'MID\tName\nm.01\t"Ann Lee"@en\nm.02\t"Bo, Earl of Ray"@en\nm.03\t"李雾岚"@zh\n',
        'People\n\nm.01;"""Ann Lee""@en"\nm.02;Bo, Earl of Ray@en\nm.03;李雾岚\n',
        "m.01 Ann Lee\nm.02 Bo, Earl of Ray\nm.03 李雾岚\n",
        'm.01,Ann Lee,f\nm.02,"Bo, Earl of Ray",m\nm.03,李雾岚,f\n',
        'id,First name,Surname\nm.01,Ann,Lee\nm.02,"Bo,",Earl of Ray\nm.03,李雾岚,\n',
    ],
)
def test_layouts_of_ids_and_names(write, content):
    assert read_names(write(content)).frame.select("id", "name").rows() == BOTH


def test_a_workbook_or_parquet_file_needs_no_header(tmp_path):
    frame = pl.DataFrame(BOTH, orient="row")
    frame.write_excel(tmp_path / "a.xlsx", include_header=False)
    frame.write_parquet(tmp_path / "a.parquet")
    for name in ("a.xlsx", "a.parquet"):
        assert read_names(tmp_path / name).frame.select("id", "name").rows() == BOTH


def test_an_escaped_quote_swallows_no_row(write):
    content = 'm.01\t"Al \\"Ace\\""@en\nm.02\t"Bo"@en\n'
    assert read_names(write(content)).frame["id"].to_list() == ["m.01", "m.02"]


def test_bare_lists(write):
    names, ids = [name for _, name in BOTH], [key for key, _ in BOTH]
    frame = read_names(write("\n".join(names))).frame
    assert frame.select("subject", "id", "name").rows() == [(name, None, name) for name in names]
    frame = read_names(write("\n".join(ids))).frame
    assert frame.select("subject", "id", "name").rows() == [(key, key, None) for key in ids]
    assert read_names(write("subject\nAnn_Lee\n")).frame["name"].to_list() == ["Ann_Lee"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        ("who,sex\nAnn Lee,f\nBo Ray,m\n", "not known"),
        ("code,who\np1,Ann Lee\np2,Bo Ray\n", "neither a known header"),
        ("p1,Ann Lee\np2,Bo, Earl of Ray\np3,Cy\n", "past the header"),
        ("id,name\n,Ann Lee\n", "has no id"),
        ("name,surname\nAnn,Lee\n", "first name or the whole"),
        ("surname\nLee\n", "none of whole names"),
        ("id,name\n1," + "a" * 1001, "limit"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(write, problems_of, content, words):
    (problem,) = problems_of(read_names, write(content))
    assert words in problem.what
