"""Lists of cases against literal loops over the same embeddings, and the summary as JSON."""

import json
from contextlib import nullcontext
from itertools import combinations

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit.cli import main

PEOPLE, EACH, AT = 20, 3, 0.6
SUBJECTS = [f"s{n}" for n in range(PEOPLE) for _ in range(EACH)]
PATHS = [f"{who}/{n % EACH}.jpg" for n, who in enumerate(SUBJECTS)]
MANIFEST = pl.DataFrame({"subject": SUBJECTS, "path": PATHS})


def vectors(seed):
    centres = np.random.default_rng(0).normal(size=(PEOPLE, 8)).repeat(EACH, 0)
    found = centres + 0.6 * np.random.default_rng(seed).normal(size=centres.shape)
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def wrong_pairs(found):
    return {
        ("miss" if SUBJECTS[a] == SUBJECTS[b] else "false_match", frozenset([PATHS[a], PATHS[b]]))
        for a, b in combinations(range(len(PATHS)), 2)
        if (found[a] @ found[b] >= AT) != (SUBJECTS[a] == SUBJECTS[b])
    }


def listed(file, **where):
    rows = pl.read_csv(file).filter(True, **where).select("error", "path_a", "path_b").rows()
    assert len(rows) == len(set(rows))
    return {(error, frozenset(paths)) for error, *paths in rows}


def pairs(seed, order=slice(None), **options):
    embeddings = np.ascontiguousarray(vectors(seed)[order])
    return faceaudit.audit_pairs(
        MANIFEST[order], embeddings=embeddings, metric="cosine", threshold=AT, **options
    )


def test_the_cases_of_pairs_are_their_errors(tmp_path):
    pairs(1, cases=tmp_path / "cases.csv")
    assert listed(tmp_path / "cases.csv") == wrong_pairs(vectors(1))
    assert (tmp_path / "cases.csv").stat().st_mode & 0o077 == 0


def test_a_comparison_lists_what_broke_and_what_was_mended(tmp_path):
    pairs(1, output=tmp_path / "z", no_report=True)
    pairs(2, slice(None, None, -1), output=tmp_path / "a", no_report=True)
    file = tmp_path / "cases.csv"
    faceaudit.compare_results(tmp_path / "z", tmp_path / "a", own_thresholds=True, cases=file)
    old, new = wrong_pairs(vectors(1)), wrong_pairs(vectors(2))
    assert listed(file, change="broken") == new - old
    assert listed(file, change="mended") == old - new


def test_the_cases_of_searches_name_both_pictures_and_the_result_only_one(tmp_path):
    found, file = vectors(1), tmp_path / "cases.csv"
    found[1] = np.nan
    manifest = MANIFEST.with_columns(
        path="/photos/" + pl.col("path"), role=pl.Series(["reference", "probe", "probe"] * PEOPLE)
    )
    result = faceaudit.audit_equity(
        manifest, embeddings=found, metric="cosine", threshold=AT, cases=file
    )
    paths, expected = manifest["path"], {("no_face", frozenset(["/photos/s0/1.jpg", None]))}
    for probe in (n for n in range(2, len(PATHS)) if n % EACH):
        mate = probe - probe % EACH
        scores = {other: found[probe] @ found[other] for other in range(0, len(PATHS), EACH)}
        own, best = scores.pop(mate), max(scores, key=scores.get)
        if own < AT or scores[best] >= own:
            expected.add(("miss", frozenset([paths[probe], paths[mate]])))
        if scores[best] >= AT:
            expected.add(("false_match", frozenset([paths[probe], paths[best]])))
    assert listed(file) == expected
    assert "/photos" not in str(result.transactions.rows())


def test_attempts_with_no_names_are_not_paired_by_their_order(tmp_path):
    table = {"subject": list("aabb"), "mated": [True] * 4, "score": [0.9, 0.1, 0.8, 0.7]}
    results = [faceaudit.audit_equity(transactions=table, threshold=0.5) for _ in "ab"]
    with pytest.raises(faceaudit.InputError, match="does not name its pictures"):
        faceaudit.compare_results(results, cases=tmp_path / "cases.csv")


def test_the_cases_replace_only_earlier_cases(tmp_path):
    (notes := tmp_path / "notes.csv").write_text("mine")
    with pytest.raises(faceaudit.InputError, match="no earlier list"):
        pairs(1, cases=notes)
    assert notes.read_text() == "mine"
    for seed in (1, 2):
        pairs(seed, cases=tmp_path / "cases.csv")
    assert listed(tmp_path / "cases.csv") == wrong_pairs(vectors(2))


@pytest.mark.parametrize(("limit", "code"), [("fnir<=baseline+0.02", 0), ("fnir<=0.001", 3)])
def test_standard_output_is_one_json_object(limit, code, tmp_path, capsys):
    for name, misses in (("old", 30), ("new", 2)):
        table = pl.DataFrame({"score": [0.1] * misses + [0.9] * (100 - misses), "mated": True})
        table = table.with_row_index("subject")
        faceaudit.audit_equity(transactions=table, threshold=0.5, output=tmp_path / name)
    old, new, both = (str(tmp_path / name) for name in ("old", "new", "both"))
    with pytest.raises(SystemExit) as end:
        main(["compare", old, new, "--require", limit, "--json", "-o", both])
    found = json.loads(capsys.readouterr().out)
    assert (end.value.code, found["gate"]["passed"]) == (code, not code)
    assert [(row["group"], row["events"]) for row in found["rates"]] == [("old", 70), ("new", 98)]


@pytest.mark.parametrize("names", ["a,z", "z,a"])
def test_a_page_gives_the_later_result_against_the_first(names, tmp_path):
    def audit(misses):
        table = pl.DataFrame({"score": [0.1] * misses + [0.9] * (100 - misses), "mated": True})
        return faceaudit.audit_equity(transactions=table.with_row_index("subject"), threshold=0.5)

    faceaudit.compare_results(audit(30), audit(2), names=names, output=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert f"2.0% for “{names[2]}” against 30.0% for “{names[0]}”" in page
    assert "+28.0 (" in page
    assert "\N{MINUS SIGN}28.0 (" not in page


def test_leaving_out_hard_pictures_does_not_beat_the_baseline(tmp_path, capsys):
    for name, scores in (("old", [0.9, 0.1]), ("new", [0.9])):
        rows = [(f"s{n}", score, True) for n in range(100) for score in scores]
        table = pl.DataFrame(rows, ["subject", "score", "mated"], orient="row")
        faceaudit.audit_equity(
            transactions=table, threshold=0.5, output=tmp_path / name, no_report=True
        )
    old, new, both = (str(tmp_path / name) for name in ("old", "new", "both"))
    with pytest.raises(SystemExit) as end:
        main(["compare", old, new, "--require", "fnir<=baseline+0.02", "--json", "-o", both])
    assert end.value.code == 3
    assert "same pictures" in json.loads(capsys.readouterr().out)["gate"]["reason"]


def searched(probes, strangers=1):
    """A hundred people, who are found in every picture and match nobody else."""
    rows = [(f"s{n % 100}", probe, True, 0.9) for n, probe in enumerate(probes)]
    rows += [(f"s{n}", None, False, 0.1) for n in range(100)] * strangers
    table = pl.DataFrame(rows, ["subject", "probe", "mated", "score"], orient="row")
    return faceaudit.audit_equity(transactions=table, threshold=0.5)


PICTURES = [f"{n}.jpg" for n in range(400)]


@pytest.mark.parametrize(
    ("probes", "strangers", "is_same"),
    [
        (PICTURES, 2, True),
        ([f"aligned/{name}" for name in PICTURES], 2, True),
        ([f"{n + 1}.jpg" for n in range(400)], 2, True),
        (["easier.jpg", *PICTURES[1:]], 2, False),
        (PICTURES, 1, False),
    ],
    ids=["same", "moved", "renumbered", "exchanged", "fewer-non-mated"],
)
def test_only_the_same_test_can_meet_the_baseline(probes, strangers, is_same):
    old, new = searched(PICTURES, 2), searched(probes, strangers)
    closed = pytest.raises(faceaudit.RequirementNotMet, match="same pictures")
    with nullcontext() if is_same else closed:
        both = faceaudit.compare_results(
            old, new, own_thresholds=True, require="fnir<=baseline+0.1"
        )
        assert both.requirements["verdict"].to_list() == ["met"]


def test_an_exchanged_picture_of_a_pair_closes_the_gate():
    old, limit = pairs(1), "fnmr<=baseline+0.5"
    faceaudit.compare_results(old, pairs(1, slice(None, None, -1)), require=limit)
    exchanged = MANIFEST.with_columns(path=pl.Series([*PATHS[:-1], "easier.jpg"]))
    new = faceaudit.audit_pairs(exchanged, embeddings=vectors(1), metric="cosine", threshold=AT)
    with pytest.raises(faceaudit.RequirementNotMet, match="same pictures"):
        faceaudit.compare_results(old, new, require=limit)


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ([f"/photos/{path}" for path in PATHS], "name no attempt alike"),
        ([f"/photos/{path}/face.jpg" for path in PATHS], "under one name"),
    ],
)
def test_pictures_that_cannot_be_paired_give_no_list(paths, cause, tmp_path):
    moved = MANIFEST.with_columns(path=pl.Series(paths))
    new = faceaudit.audit_pairs(moved, embeddings=vectors(2), metric="cosine", threshold=AT)
    with pytest.raises(faceaudit.InputError, match=cause):
        faceaudit.compare_results(pairs(1), new, cases=tmp_path / "cases.csv")
