import csv
import io
from contextlib import suppress
from datetime import date

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from faceaudit.errors import InputError, Problems
from faceaudit.inputs import grid
from faceaudit.inputs.tables import ROW, SHOWN, Table, read_table

NAMES = ("subject", "image_type")


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
            if name == "hidden":
                sheet.hide()
    return path


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('subject,image_type\n007,"a, b"\n7,\n', [2, 3]),
        ("\ufeffSubject;Image Type\r\n007;a, b\r\n7;", [2, 3]),
        ("SUBJECT*\timage-type\r007\ta, b\r7\t\r", [2, 3]),
        ("sep=|\nsubject|image_type\n007|a, b\n7|\n", [3, 4]),
        ('"Subject list, 2024\n\n;subject;image_type;\n;;;\n;007;a, b;\n\n;7;;\n', [5, 7]),
        ('subject , image_type\n 007\u00a0, "a, b" \n7 ,  \n', [2, 3]),
        ('subject,image_type\n="007","a, b"\nsubject,image_type\n7\n', [2, 4]),
        ('subject,image_type\n007,"a, b\n"\n7,\n', [2, 4]),
        ("```csv\r\nsubject;image_type\r\n007;a, b\r\n7;\r\n```\r\n", [3, 4]),
        ('Here it is:\n```\nsubject,image_type\n007,"a, b"\n7,\n```', [4, 5]),
    ],
)
def test_text_as_people_save_it(write, text, rows):
    assert read_table(write(text), NAMES).frame.to_dict(as_series=False) == {
        "subject": ["007", "7"],
        "image_type": ["a, b", None],
        ROW: rows,
    }


@settings(max_examples=50)
@given(
    cells=st.lists(
        st.text(" a7é,;|\t\"'\n", max_size=6).filter(
            lambda cell: not cell.strip().startswith("''")
        ),
        min_size=1,
        max_size=5,
    ),
    separator=st.sampled_from(",;\t|"),
)
def test_reads_back_what_a_csv_writer_wrote(tmp_path_factory, cells, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([NAMES, *(("s", cell) for cell in cells)])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_table(path, NAMES).frame["image_type"].to_list() == [
        cell.strip() or None for cell in cells
    ]


@settings(max_examples=50)
@given(st.lists(st.sampled_from(["subject", "sep=", "PAR1", *',;"\n\r\t\0 a*_']), max_size=14))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_bytes("".join(pieces).encode())
    with suppress(InputError):
        assert read_table(path, ["subject"]).frame.height > 0


def test_workbook_keeps_ids_digits_and_row_numbers(tmp_path):
    rows = [[], ["Cohort"], [None, "Subject", "score", "day"], []]
    rows += [[None, "007", 0.123456789012345, date(2024, 2, 1)], [None, 7.0, 1e-12, True]]
    path = workbook(tmp_path / "t.xlsx", notes=[["Read me"]], empty=[], data=rows, hidden=rows)
    assert read_table(path, ["subject"]).frame.rows() == [
        ("007", "0.123456789012345", "2024-02-01", 5),
        ("7", "1e-12", "true", 6),
    ]


def test_two_sheets_that_fit_are_refused(tmp_path, problems_of):
    rows = [["subject"], ["a"]]
    [problem] = problems_of(read_table, workbook(tmp_path / "t.xlsx", a=rows, b=rows), ["subject"])
    assert "'a' and 'b'" in problem.what


def test_workbook_errors_are_noted(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["subject", "a"])
        sheet.write(0, 1, "rank")
        sheet.write_formula(1, 1, "=1/0", None, "#DIV/0!")
    table = read_table(tmp_path / "t.xlsx", ["subject"])
    assert table.frame.rows() == [("a", None, 2)]
    assert "1 error" in str(table.notes[0])


@pytest.mark.parametrize("cell", ["1", '"1" '])
def test_rows_keep_their_cells_across_batches(write, monkeypatch, cell):
    monkeypatch.setattr(grid, "BATCH_CHARACTERS", 1)
    monkeypatch.setattr(grid, "BATCH_CELLS", 2)
    monkeypatch.setattr(grid, "BATCH_ROWS", 1)
    table = read_table(
        write(f"subject,x\n\n\na\nb,{cell},,\n" + "\r\n" * 30 + "c,2\n"), ["subject"]
    )
    assert table.frame.rows() == [("a", None, 4), ("b", "1", 5), ("c", "2", 36)]


def test_parquet_becomes_text_without_its_lists(tmp_path):
    path = tmp_path / "t[1].parquet"
    columns = {"Subject": [7.0, 0.1, float("nan")], "top": [[1], [2], []], "n": [2**60, None, 1]}
    pl.DataFrame(columns).write_parquet(path)
    assert read_table(path, ["subject"]).frame.rows() == [
        ("7", "1152921504606846976", 1),
        ("0.1", None, 2),
        (None, "1", 3),
    ]


def test_a_whole_decimal_in_parquet_is_a_plain_id(tmp_path):
    pl.Series("subject", [70]).cast(pl.Decimal(5, 2)).to_frame().write_parquet(tmp_path / "t")
    assert read_table(tmp_path / "t").frame.rows() == [("70", 1)]


def test_header_and_row_problems_come_together(write, problems_of):
    path = write("Title\nSubject ID,age,Age,image_type\na,1,1,x\nb,1,1,x,y\nc,1,1,x\n")
    twice, missing, ragged = problems_of(read_table, path, NAMES)
    assert (twice.row, missing.row, ragged.row) == (2, 2, 4)
    assert "'age'" in twice.what
    assert missing.fix == "Rename 'subject_id' to 'subject'."


def test_problems_of_one_kind_are_capped(write, problems_of):
    found = problems_of(read_table, write("subject\n" + "a,b\n" * 1020), ["subject"])
    assert len(found) == SHOWN + 1
    assert "1,000 more" in found[-1].what


@pytest.mark.parametrize(
    ("content", "cause", "row"),
    [
        (b"", "empty", None),
        (b"subject\n\n", "No rows", 1),
        ("subject\nZoë".encode("cp1252"), "not UTF-8", None),
        ("subject\na".encode("utf-16-le"), "not UTF-8", None),
        (b'subject,x\na,1\n"b,2\nc,3\n', "quotation mark", 3),
        (b'subject,x\n"a,1\nb,"2"\nc,3\n', "quotation mark", 2),
        pytest.param(b"subject\n" + b"a" * 131_073, "131,072 characters", 2, id="long cell"),
        (b'subject,x\n"a,1', "quotation mark", 2),
        (b"PK\x03\x04cut short", "xlsx", None),
        (b"PAR1cut short", "Parquet", None),
    ],
)
def test_unusable_files_name_their_cause(write, problems_of, content, cause, row):
    [problem] = problems_of(read_table, write(content), ["subject"])
    assert cause in problem.what
    assert problem.row == row


def test_missing_file(tmp_path, problems_of):
    [problem] = problems_of(read_table, tmp_path / "absent.csv")
    assert "cannot be opened" in problem.what


def test_limit(write, problems_of, monkeypatch):
    monkeypatch.setattr(grid, "MAX_ROWS", 10)
    [problem] = problems_of(read_table, write("subject\n" + "a\n" * 11))
    assert "limit of 10 rows" in problem.what


def test_notes_on_short_rows_and_near_names(write):
    table = read_table(write("subject,aquired\na\n\nb,\n"), ["subject"], ["acquired"])
    assert "1 row with fewer cells" in str(table.notes[0])
    assert "'aquired', which was not read as 'acquired'" in str(table.notes[1])


@pytest.mark.parametrize(
    ("parser", "cells", "values", "bad_rows"),
    [
        (Table.numbers, ["0.5", "\u22121e-3", "NA", "1.234"], [0.5, -0.001, None, 1.234], []),
        (Table.numbers, ["0,5", "1,234", "2"], [0.5, 1.234, 2], []),
        (Table.numbers, ["1,234", "2"], [None, 2], [2]),
        (Table.numbers, ["0,5", "1.234"], [0.5, None], [3]),
        (Table.numbers, ["1.23,5", "95 kg", "1", "1 2"], [None, None, 1, None], [2, 3, 5]),
        (Table.numbers, ["1.234,5", "2.000", "0,5", "1,234"], [1234.5, 2000, 0.5, 1.234], []),
        (
            Table.numbers,
            ["1,234.5", "2,000", "1.234", "1 234.5"],
            [1234.5, 2000, 1.234, 1234.5],
            [],
        ),
        (Table.numbers, ["0.5", "1,234"], [0.5, None], [3]),
        (Table.whole_numbers, ["1,200", "2,000"], [1200, 2000], []),
        (Table.whole_numbers, ["850", "2.000"], [850, 2000], []),
        (Table.whole_numbers, ["1\u202f200", "1'200", "1,200.00"], [1200] * 3, []),
        (Table.whole_numbers, ["1,80,000", "1,200,000", "2,000"], [180000, 1200000, 2000], []),
        (Table.whole_numbers, ["1.000", "1.500", "2.000"], [None] * 3, [2, 3, 4]),
        (Table.whole_numbers, ["7,0", "1,200"], [7, None], [3]),
        (Table.whole_numbers, ["7", "7.0", "7,0", "1.8e5", "1 000"], [7, 7, 7, 180000, 1000], []),
        (Table.whole_numbers, ["1.5", "180.000", "inf"], [None] * 3, [3, 2, 4]),
        (Table.whole_numbers, ["180,000"], [None], [2]),
        (Table.yes_no, ["Yes", "n", "TRUE", "0", "?"], [True, False, True, False, None], [6]),
    ],
)
def test_parsers(write, parser, cells, values, bad_rows):
    table = read_table(write("x;y\n" + "".join(f"{cell};a\n" for cell in cells)), ["x"])
    problems = Problems()
    assert parser(table, "x", problems).to_list() == values
    assert [problem.row for problem in problems] == bad_rows
