"""The readers of other tools' score files, on cases worked by hand."""

import numpy as np
import polars as pl
import pytest

from faceaudit.errors import Problems
from faceaudit.inputs import grid
from faceaudit.inputs.score_files import SEARCH_FORMATS
from faceaudit.studies.equity import candidate_lists
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.equity.recorded import read_scores

# Ann's mate leads, Ben's ties for second place, and Cat is not enrolled.
SCORES = {
    "ann": {"ann": 0.9, "ben": 0.2, "007": 0.3},
    "ben": {"ann": 0.8, "ben": 0.5, "007": 0.5},
    "cat": {"ann": 0.1, "ben": 0.4, "007": 0.6},
}
PAIRS = [(probe, who, score) for probe, row in SCORES.items() for who, score in row.items()]
TRUTH = "probe,subject,mate\nann,ann,ann\nben,ben,ben\ncat,cat,\n"
FRVT = "searchId candidateRank searchRetCode isAssigned templateId score\n"
HEADER = "probe,candidate,score\n"
EXPECTED = [
    ("ann", True, 1, 0.9, None, None),
    ("ben", True, 3, 0.5, None, None),
    ("cat", False, None, 0.6, "007", [0.6, 0.4, 0.1]),
]


def lines(template):
    return "".join(template.format(p=p, c=c, s=s) + "\n" for p, c, s in PAIRS)


FILES = {
    "bob 4": lines("{c} {p} {p} {s}"),
    "bob 5": lines("{c} model_{c} {p} {p} {s}"),
    "bob csv": "probe_key,probe_subject_id,bio_ref_subject_id,score\n" + lines("{p},{p},{c},{s}"),
    "pyeer": lines("{p} {c} {s}"),
    "candidates": HEADER + lines("{p},{c},{s}"),
    "matrix": ",ann,ben,cat\nann,0.9,0.8,0.1\nben,0.2,0.5,0.4\n007,0.3,0.5,0.6\n",
    "frvt": FRVT
    + "".join(
        f"{probe} {rank} 0 1 {who} {row[who]}\n"
        for probe, row in SCORES.items()
        for rank, who in enumerate(sorted(row, key=row.get, reverse=True))
    ),
}


def separated(text, separator):
    return text.replace(",", separator).replace(" ", separator)


def quoted(text):
    return "".join(
        ",".join(f'"{cell}"' for cell in line.split(",")) + "\n"
        for line in separated(text, ",").splitlines()
    )


SAVED = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last line end": str.rstrip,
    "title": lambda text: "Results\nRun 4 of the trial, as sent by the vendor\n\n" + text,
    "tabs": lambda text: separated(text, "\t"),
    "decimal commas": lambda text: separated(text, ";").replace(".", ","),
    "padded": lambda text: text.replace(" ", "   ").replace(",", " , "),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0", 3),
    "quoted": quoted,
    "capitals": lambda text: text.replace("score", "Score").replace("probe", "PROBE"),
}


@pytest.fixture
def read(write):
    def attempts(text, format, truth=None, **options):
        texts = [text] if isinstance(text, str | bytes) else text
        paths = [write(one, f"scores{at}.txt") for at, one in enumerate(texts)]
        truth = truth and write(truth, "truth.csv")
        return read_scores(EquityOptions(scores=paths, format=format, truth=truth, **options))

    return attempts


def outcomes(attempts):
    return attempts.frame.select("probe", "mated", "rank", "score", "candidate", "scores").rows()


def test_the_formats():
    assert set(SEARCH_FORMATS) == {"bob", "frvt", "pyeer", "matrix", "candidates"}


@pytest.mark.parametrize("layout", FILES)
def test_every_layout(read, layout):
    format = layout.split()[0]
    truth = None if format in ("bob", "matrix") else TRUTH
    assert outcomes(read(FILES[layout], format, truth)) == EXPECTED


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("layout", FILES)
def test_every_layout_however_it_was_saved(write, layout, saved):
    [table] = SEARCH_FORMATS[layout.split()[0]](write(SAVED[saved](FILES[layout])))
    found = table.frame.select("probe", "candidate", table.numbers("score", Problems()))
    assert sorted(found.rows()) == sorted(PAIRS)


@pytest.mark.parametrize("writer", ["write_parquet", "write_excel"])
def test_parquet_and_workbooks(write, tmp_path, writer):
    table = pl.DataFrame(PAIRS, ["probe", "candidate", "score"], orient="row")
    getattr(table, writer)(path := tmp_path / "scores.xlsx")
    attempts = read_scores(EquityOptions(scores=[path], format="candidates", truth=write(TRUTH)))
    assert outcomes(attempts) == EXPECTED


@pytest.mark.parametrize("prefix", ["g", "g, the "])
def test_shuffled_distances_in_many_batches_against_numpy(read, monkeypatch, prefix):
    monkeypatch.setattr(grid, "BATCH_CHARACTERS", 1)
    monkeypatch.setattr(grid, "BATCH_CELLS", 1)
    monkeypatch.setattr(candidate_lists, "FEW_ROWS", 1)
    rng = np.random.default_rng(0)
    distances = rng.integers(0, 20, (40, 40))
    cells = [f'p{p},"{prefix}{c}",{distance}\n' for (p, c), distance in np.ndenumerate(distances)]
    truth = "probe,subject,mate\n" + "".join(f'p{p},s{p},"{prefix}{p}"\n' for p in range(40))
    found = read(
        HEADER + "".join(rng.permutation(cells)), "candidates", truth, lower_is_closer=True
    )
    mates = distances.diagonal()
    assert found.frame["score"].to_list() == mates.tolist()
    assert found.frame["rank"].to_list() == (distances <= mates[:, None]).sum(axis=1).tolist()


def test_a_matrix_with_probes_in_rows(read):
    text = "id,ann,ben,007\nann,0.9,0.2,0.3\nben,0.8,0.5,0.5\ncat,0.1,0.4,0.6\n"
    assert outcomes(read(text, "matrix", probes_in_rows=True)) == EXPECTED


def test_a_column_of_one_value_is_a_failed_probe(read):
    found = read(",a,b\na,0.9,-1\nb,0.2,-1\n", "matrix").frame
    assert found.select("acquired", "rank").rows() == [(True, 1), (False, None)]


def test_bob_ids_are_text_and_attributes_travel(read):
    text = "probe_template_id,probe_subject_id,probe_race,bio_ref_subject_id,score\n"
    found = read(text + "x,7,A,007,0.9\ny,007,B,007,0.8\n", "bob")
    assert found.frame.select("mated", "race").rows() == [(False, "A"), (True, "B")]
    assert any("only in letter case, zeros" in str(note) for note in found.notes)


def test_a_pyeer_query_with_two_mates_is_one_search(read):
    found = read("q t1 0.5\nq t2 0.7\nq other 0.6\n", "pyeer", "q t1\nq t2\n").frame
    assert found.select("rank", "score").rows() == [(1, 0.7)]


def test_frvt_workers_failures_padding_and_absent_searches(read):
    first = FRVT.replace("\n", " decision\n") + "ann 0 0 1 ann 0.9 1\nann 1 0 0 NA -1 0\n"
    second = FRVT + "ben 0 3 0 NA -1\nben 1 3 0 NA -1\n"
    found = read([first, second, FRVT], "frvt", TRUTH)
    assert found.frame.select("probe", "acquired", "rank", "list_length", "reason").rows() == [
        ("ann", True, 1, 2, None),
        ("ben", False, None, None, "search failed"),
        ("cat", False, None, None, "not in the score file"),
    ]
    assert "Counted as failed, 1 search: not in the score file." in map(str, found.notes)


def test_a_mate_past_the_cut_has_no_rank(read):
    text = HEADER + "ann,ann,0.9\nann,x,0.2\nben,x,0.8\nben,y,0.7\ncat,x,0.1\ncat,y,0.1\n"
    found = read(text, "candidates", TRUTH).frame
    assert found.select("acquired", "rank", "list_length").row(1) == (True, None, 2)


def test_the_files_own_ranks_show_a_wrong_direction(read):
    notes = read(FILES["frvt"], "frvt", TRUTH, lower_is_closer=True).notes
    assert any("own ranks put the worse scores first" in str(note) for note in notes)
    assert not any("direction" in str(note) for note in read(FILES["frvt"], "frvt", TRUTH).notes)


@pytest.mark.parametrize(
    ("text", "format", "truth", "words", "row"),
    [
        (FILES["frvt"], "frvt", None, "Add --truth", None),
        (FILES["frvt"], "frtv", TRUTH, "Did you mean 'frvt'", None),
        ("", "bob", None, "This file is empty", None),
        (HEADER, "candidates", TRUTH, "no searches", None),
        (b"\xff\xfe\x00a", "bob", None, "not UTF-8", None),
        (b"PAR1 cut short", "candidates", TRUTH, "damaged", None),
        (HEADER + "ann,ann,0.9\n\nann,x,high\n", "candidates", TRUTH, "'high' is not a number", 4),
        ("probe,run,candidate,score\nann,ann,0.9\n", "candidates", TRUTH, "Every row ends", 1),
        (HEADER + "ann,ann,inf\n", "candidates", TRUTH, "infinite", 2),
        (HEADER + "ann,,0.9\n", "candidates", TRUTH, "no candidate", 2),
        (HEADER + "ann,ann,0.9\ndan,ann,0.1\n", "candidates", TRUTH, "'dan' is not in truth", 3),
        (HEADER + "ANN,ann,0.9\n", "candidates", TRUTH, "The other file has 'ann'", 2),
        (HEADER + "ann,ANN,0.9\n", "candidates", TRUTH, "The other file has 'ANN'", 2),
        (FILES["candidates"], "candidates", TRUTH + "ann,ben,x\n", "has the subject 'ben'", 5),
        ([FILES["bob 4"]] * 2, "bob", None, "is also in", 1),
        (FILES["bob 4"] + "ann cat 0.3\n", "bob", None, "fewer than 4 values", 10),
        (FILES["frvt"] + "cat 3 0 1", "frvt", TRUTH, "incomplete", 11),
        (FILES["frvt"] * 2, "frvt", TRUTH, "two candidates at one rank", 2),
        ("0.9,0.1\n0.2,0.8\n", "matrix", None, "scores, not ids", 1),
        ("a,b\n0.9,0.1\n0.2,0.8\n", "matrix", None, "first column holds scores", 2),
        (FILES["matrix"] + "Total,1.4,1.8,1.1\n", "matrix", None, "summary", 5),
        (FILES["matrix"] + "Made by Matcher 4\n", "matrix", None, "remark", 5),
        (FILES["matrix"] + "-----\n", "matrix", None, "remark", 5),
        (FILES["matrix"] + "-----,,,\n", "matrix", None, "remark", 5),
        (FILES["matrix"] + "Made by Matcher 4,,,\n", "matrix", None, "remark", 5),
        (FILES["matrix"].replace("0.4", "#DIV/0!"), "matrix", None, "not a number", 3),
        ("dan ann 0.3\n" + FILES["bob 4"], "bob", None, "fewer than 4 values", 1),
    ],
)
def test_refusals(read, problems_of, text, format, truth, words, row):
    first, *_ = problems_of(read, text, format, truth)
    assert words in str(first)
    assert first.row == row


def test_a_list_longer_than_was_stated_is_refused(read, problems_of):
    (problem,) = problems_of(read, FILES["candidates"], "candidates", TRUTH, list_length=2)
    assert "Correct --list-length" in problem.fix


def test_a_file_in_another_format_is_told_which(read, problems_of):
    assert "use --format frvt" in str(problems_of(read, FILES["frvt"], "candidates", TRUTH)[-1])


@pytest.mark.parametrize(("ben", "noted"), [("ben.jpg", True), ("ben", False)])
def test_people_on_no_list_are_noted(read, ben, noted):
    scores = f"{HEADER}p1,ann,0.9\np1,{ben},0.2\np2,x,0.8\np2,y,0.1\n"
    notes = read(scores, "candidates", "probe,subject,mate\np1,ann,ann\np2,ben,ben\n").notes
    assert any("names 1 of the 2 enrolled people" in str(note) for note in notes) == noted
