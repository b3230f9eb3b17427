"""Pairs that come as scores: each format, its faults, and the answers that others found."""

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit import InputError
from faceaudit.studies.pairs.options import PairsOptions
from faceaudit.studies.pairs.pair_lists import scored_pairs

TABLE = "subject_a,subject_b,score\na,a,0.9\na,b,0.2\nb,b,\nb,a,0.1\n"
ROWS = [
    ("a", "a", True, 0.9),
    ("a", "b", False, 0.2),
    ("b", "b", True, None),
    ("b", "a", False, 0.1),
]


def read(**given):
    return scored_pairs(PairsOptions.gather(given))


@pytest.fixture
def file(tmp_path):
    def write(text, name="scores.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (TABLE, {}),
        (TABLE.replace(",", ";").replace(".", ","), {}),
        ("a a p1 0.9\nb a p1 0.2\nb b p2 nan\na b p2 0.1\n", {"format": "bob"}),
        ("```\na a p1 0.9\nb a p1 0.2\nb b p2 nan\na b p2 0.1\n```\n", {"format": "bob"}),
        ("a m a p1 0.9\nb m a p1 0.2\nb m b p2 nan\na m b p2 0.1\n", {"format": "bob"}),
        (TABLE.replace("subject_a,subject_b", "probe_subject_id,bio_ref_subject_id"), {}),
        (",a,b\na,0.9,0.1\nb,0.2,\n", {"format": "matrix"}),
        (",a,b\na,0.9,0.2\nb,0.1,\n", {"format": "matrix", "probes_in_rows": True}),
    ],
)
def test_every_format_gives_the_same_pairs(file, text, options):
    frame = read(scores=file(text), **options).frame
    assert set(frame["subject", "subject_b", "mated", "score"].rows()) == set(ROWS)
    assert frame["acquired"].sum() == 3


@pytest.mark.parametrize(
    "text", ["0.9\n0.75\n", "0,9\n0,75\n", "x y 0.9\nz 0.75\n", "score\n0.9\n0.75", "x,0.9\ny,0.75"]
)
def test_a_list_has_its_scores_last(file, text):
    frame = read(genuine=file(text), impostor=np.array([0.1])).frame
    assert frame["mated", "score"].rows() == [(True, 0.9), (True, 0.75), (False, 0.1)]


def test_bfw_is_recognised_and_gives_ethnicity_and_gender(file):
    bfw = file(
        "fold,p1,p2,label,id1,id2,att1,att2,vgg16,senet50\n"
        "1,x/1.jpg,x/2.jpg,1,0,0,asian_females,asian_females,0.1,0.8\n"
        "2,x/1.jpg,y/1.jpg,0,0,1,asian_females,white_males,0.9,0.3\n"
        "2,y/1.jpg,x/1.jpg,0,1,0,white_males,asian_females,0.9,0.3\n"
    )
    pairs = read(scores=bfw, score_column="SENet50", by="ethnicity:gender")
    row = pairs.frame["score", "fold", "ethnicity", "matched_ethnicity", "matched_gender"].row(1)
    assert row == (0.3, "2", "asian", "white", "male")
    assert "1 pair repeats" in str(pairs.origin.notes[0])
    with pytest.raises(InputError, match=r"--score-column.*senet50"):
        read(scores=bfw)


@pytest.mark.parametrize("format", [None, "bob"])
def test_a_score_column_is_refused_for_bobs_format_and_not_ignored(file, format):
    scores = file("probe_subject_id,bio_ref_subject_id,score,fused\na,a,0.9,7\na,b,0.2,3\n")
    with pytest.raises(InputError, match="Drop --score-column"):
        read(scores=scores, format=format, score_column="fused")


def test_whole_batches_of_attacks_are_set_aside_and_added_up(file, monkeypatch):
    monkeypatch.setattr("faceaudit.inputs.grid.BATCH_CHARACTERS", 1)
    attacks = [("a", "attack", f"x{at}", 0.5) for at in range(900)]
    scores = file(bob([*attacks, ("a", "a", "p", 0.9), ("b", "a", "p", 0.2), *attacks]))
    pairs = read(scores=scores, format="bob")
    searches = faceaudit.audit_equity(scores=scores, format="bob")
    assert pairs.frame["mated", "score"].rows() == [(True, 0.9), (False, 0.2)]
    assert searches.transactions["rank", "score"].rows() == [(1, 0.9)]
    for notes in (pairs.origin.notes, searches.record.notes):
        assert sum("1,800 scores of presentation attacks" in str(note) for note in notes) == 1


def test_a_symmetric_matrix_counts_each_pair_once(file):
    matrix = file(",a,a,b\na,1,0.8,0.1\na,0.8,1,0.2\nb,0.1,0.2,1\n")
    frame = read(scores=matrix, format="matrix").frame
    assert frame["mated", "score"].rows() == [(True, 0.8), (False, 0.1), (False, 0.2)]


@pytest.mark.parametrize(
    ("text", "options", "message", "row"),
    [
        ("mated,image_a,image_b,score\n0,x,y,0\n1,x,x,1\n", {}, "paired with itself", 3),
        ("subject_a,subject_b,mated,score\na,a,yes,1\na,b,yes,0\n", {}, "marked as mated", 3),
        ("subject_a,subject_b,mated,score\na,a,yes,1\n,,no,0\n", {}, "no subject ids", 3),
        (TABLE + "c,,0.3\n", {}, "only one subject id", 6),
        (TABLE + "a,b,high\n", {}, "not a number", 6),
        ("mated,score\nyes,1\nperhaps,0\n", {}, "Write yes or no", 3),
        (TABLE, {"subjects": {"subject": ["a"]}}, "'b' is not in", 3),
        ("mated,score\nyes,1\n", {"target_fmr": 0.1}, "Every pair is mated", None),
    ],
)
def test_bad_input_is_refused_with_its_row(file, text, options, message, row):
    with pytest.raises(InputError, match=f"(?s){message}") as caught:
        read(scores=file(text), **options)
    assert caught.value.problems[0].row == row


def test_rows_pasted_twice_are_noted_and_chance_ties_are_not():
    scores = np.random.default_rng(0).normal(size=500).round(3)
    assert not read(genuine=scores + 3, impostor=scores).origin.notes
    (note,) = read(genuine=scores + 3, impostor=np.r_[scores, scores[:40]]).origin.notes
    assert "40 pairs repeat" in str(note)


def test_scores_are_not_held_to_the_limit_on_a_whole_table(file, monkeypatch):
    monkeypatch.setattr("faceaudit.inputs.grid.MAX_ROWS", 150)
    monkeypatch.setattr("faceaudit.inputs.grid.BATCH_CHARACTERS", 1)
    monkeypatch.setattr("faceaudit.inputs.grid.BATCH_ROWS", 10)
    rows = "".join(f"a,{'ab'[at % 2]},{at}\n" for at in range(400))
    assert read(scores=file("subject_a,subject_b,score\n" + rows)).frame.height == 400


def test_a_large_file_reads_the_same_tidy_or_not(file):
    people = np.random.default_rng(0).integers(0, 30, (2, 45_000))
    score = np.linspace(0, 1, 45_000) + (people[0] == people[1])
    table = pl.DataFrame({"subject_a": people[0], "subject_b": people[1], "score": score})
    text = table.with_columns(light_a=pl.lit("dim"), light_b=pl.lit("good")).write_csv()
    tidy, untidy = (
        read(scores=file(t), by="light").frame for t in (text, text.replace(",dim", ", dim"))
    )
    assert tidy.equals(untidy)
    assert tidy["score"].to_list() == score.tolist()
    with pytest.raises(InputError, match="only one subject") as caught:
        read(scores=file(text + "1,,0.5,dim,dim\n"))
    assert caught.value.problems[0].row == 45_002


def bob(rows):
    return "".join(f"{claimed} {real} {probe} {score}\n" for claimed, real, probe, score in rows)


@pytest.mark.parametrize("mated", [600, 300])
@pytest.mark.parametrize("probes_recur", [True, False])
def test_equity_refuses_chosen_pairs(file, mated, probes_recur):
    rng = np.random.default_rng(0)
    people, images = rng.integers(0, 300, (2, 1200)), rng.integers(0, 3, 1200)
    people[1, :mated] = people[0, :mated]
    probes = people[0] * 3 + images if probes_recur else range(1200)
    scores = rng.normal(0.1, 0.1, 1200) + 0.5 * (people[0] == people[1])
    chosen = file(bob(zip(people[1], people[0], probes, scores, strict=True)))
    table = file(TABLE, "table.csv")
    for given in ({"scores": chosen, "format": "bob"}, {"scores": table}, {"transactions": table}):
        with pytest.raises(InputError, match="faceaudit pairs"):
            faceaudit.audit_equity(**given, threshold=0.4)


@pytest.mark.parametrize("cut", ["best 1", "best 3", "threshold"])
def test_equity_still_reads_a_poor_systems_short_lists(file, cut):
    scores = np.random.default_rng(0).normal(size=(200, 200)) + 2 * np.eye(200)
    floor = 2.2 if cut == "threshold" else np.sort(scores)[:, [-int(cut[-1])]]
    rows = [(c, p, p, scores[p, c]) for p, c in np.argwhere(scores >= floor)]
    result = faceaudit.audit_equity(scores=file(bob(rows)), format="bob")
    assert result.transactions.height == len({row[1] for row in rows})


def counts(result, metric, **where):
    rows = result.estimates.filter(metric=metric, condition="main", **where)
    return {
        group: (events, trials)
        for group, events, trials in rows["group", "events", "trials"].rows()
    }


def test_leave_one_out_on_a_full_matrix(file):
    # The best other scores are 0.6, 0.2 and 0.7; d failed.
    matrix = file(",a,b,c,d\na,0.9,0.1,0.7,0\nb,0.6,0.8,0.3,0\nc,0.1,0.2,0.4,0\nd,0,0,0,0\n")
    given = {"scores": matrix, "format": "matrix", "threshold": 0.5, "min_group": 1}
    plain, left = (faceaudit.audit_equity(**given, leave_one_out=flag) for flag in (False, True))
    others = left.transactions.filter(~pl.col("mated"))
    assert others["score"].to_list() == [0.6, 0.2, 0.7, None]
    assert others["gallery_size"].to_list() == [3] * 4
    assert list(counts(left, "fpir").values()) == [(2, 4)]
    assert counts(left, "tpir", rank=1, threshold=0.5) == counts(
        plain, "tpir", rank=1, threshold=0.5
    )
    with pytest.raises(InputError, match=r"leave.one.out"):
        faceaudit.audit_equity(scores=matrix, format="matrix", target_fpir=0.5)


def test_rfw_gives_its_papers_table(data):
    scores = data / "pairs/rfw-balanced34.csv"
    result = faceaudit.audit_pairs(scores=scores, by="race", threshold=0.36582)
    races = ("African", "Asian", "Caucasian", "Indian")
    for metric, errors in (("fmr", (254, 91, 51, 190)), ("fnmr", (197, 349, 238, 192))):
        found = counts(result, metric, factor="race", threshold=0.36582)
        assert found == {race: (n, 3000) for race, n in zip(races, errors, strict=True)}
    summaries = dict(result.summaries.filter(condition="main")["summary", "value"].rows())
    assert summaries["inequity_rate"] == pytest.approx(3.0088, abs=5e-5)
    assert summaries["garbe"] == pytest.approx(0.2888, abs=5e-5)


def test_bfw_sample(data):
    files = {"scores": data / "pairs/bfw-sample.csv", "subjects": data / "pairs/bfw-subjects.csv"}
    result = faceaudit.audit_pairs(**files, by="ethnicity", threshold=0.5)
    assert counts(result, "fnmr", threshold=0.5)["all"] == (78, 1297)
    assert counts(result, "fmr", threshold=0.5) == {
        "all": (170, 3703),
        "asian": (69, 461),
        "black": (49, 448),
        "indian": (43, 446),
        "white": (9, 503),
    }


@pytest.mark.thorough
def test_bssr1_as_pairs(data):
    matrix = data / "scores/bssr1/face-C.csv"
    result = faceaudit.audit_pairs(scores=matrix, format="matrix", threshold=0.65)
    assert counts(result, "fnmr", threshold=0.65) == {"all": (91, 517)}
    assert counts(result, "fmr", threshold=0.65) == {"all": (165, 266_772)}


@pytest.mark.parametrize("text", ["a;0.9\n  \nb;0.8\n", "```text\n0.9\n0.8\n```\n"])
def test_a_line_of_blanks_or_a_fence_in_a_list_is_no_failed_pair(file, text):
    pairs = read(genuine=file(text), impostor=file("0.1\n", "others.txt"))
    assert pairs.frame["score"].to_list() == [0.9, 0.8, 0.1]
