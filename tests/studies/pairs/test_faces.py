"""Pairs that come from faces: all against all, protocols and templates."""

import shutil
from itertools import combinations, product

import numpy as np
import polars as pl
import pytest

from faceaudit import InputError, audit_pairs, verify
from faceaudit.notes import quietly
from faceaudit.studies.pairs import all_pairs
from faceaudit.studies.pairs.faces import ComparedPairs
from faceaudit.studies.pairs.options import PairsOptions

PEOPLE = [f"P{n}" for n in range(12) for _ in range(3)]
PATHS = [f"lfw/{who}/{who}_{at % 3 + 1:04}.png" for at, who in enumerate(PEOPLE)]
ROLES = ["reference", "probe", "probe"] * 12
VECTORS = np.random.default_rng(0).choice([-2.0, -1.0, 1.0, 3.0], (36, 5))
VECTORS[4], VECTORS[9] = np.nan, VECTORS[20]


@pytest.fixture
def compare(tmp_path):
    def run(columns=None, vectors=VECTORS, metric="dot", pairs=None, **options):
        columns = {"subject": PEOPLE, "path": PATHS, "n": range(36)} | (columns or {})
        pl.DataFrame(columns).write_csv(tmp_path / "m.csv")
        np.save(tmp_path / "e.npy", vectors)
        if pairs is not None:
            options["pairs"] = tmp_path / "pairs.txt"
            options["pairs"].write_bytes(pairs.encode())
        files = {"manifest": tmp_path / "m.csv", "embeddings": tmp_path / "e.npy"}
        return ComparedPairs(PairsOptions(**files, metric=metric, by=["n"], **options), quietly)

    return run


def score(i, j, metric="dot"):
    x, y = VECTORS[i], VECTORS[j]
    lengths = np.sqrt(x @ x) * np.sqrt(y @ y)
    value = {"dot": x @ y, "l2": np.sqrt((x - y) @ (x - y)), "cosine": x @ y / lengths}[metric]
    return None if np.isnan(value) else value


def scores_of(frame):
    return {(int(a), int(b)): one for a, b, one in frame.select("n", "matched_n", "score").rows()}


@pytest.mark.parametrize("metric", ["cosine", "l2", "dot"])
@pytest.mark.parametrize("roles", [False, True])
def test_all_against_all_lists_the_mated_and_the_best_of_the_rest(compare, metric, roles):
    frame = compare({"role": ROLES} if roles else {}, metric=metric).frame
    every = combinations(range(36), 2)
    if roles:
        every = product([at for at in range(36) if at % 3], range(0, 36, 3))
    every = {pair: score(*pair, metric) for pair in every}
    mated = {(i, j): one for (i, j), one in every.items() if i // 3 == j // 3}
    assert scores_of(frame.filter("mated")) == mated
    assert frame.filter("mated", ~pl.col("acquired")).height == (1 if roles else 2)

    sign = -1 if metric == "l2" else 1
    listed = scores_of(frame.drop_nulls("subject_b").filter(mated=False))
    floor = min(sign * one for one in listed.values())
    rest = {pair: one for pair, one in every.items() if pair not in mated and one is not None}
    assert listed == {pair: one for pair, one in rest.items() if sign * one >= floor}
    assert 0.2 < len(listed) / len(rest) < 0.35
    images = frame.filter(pl.col("subject_b").is_null()).select("subject", "role", "acquired")
    expected = zip(PEOPLE, ROLES if roles else ["any"] * 36, np.arange(36) != 4, strict=True)
    assert images.rows() == list(expected)


def test_the_floor_gives_way_to_a_threshold(compare):
    frame = compare(threshold=[9, -4]).frame.filter(mated=False)
    assert frame["score"].min() == -4


@pytest.mark.parametrize("target", [0.3, 0.6, 0.99])
def test_a_target_is_reached_though_the_sample_misleads(compare, monkeypatch, target):
    monkeypatch.setattr(all_pairs, "sample_scores", lambda *_: np.arange(0.0, 45))
    listed = compare(target_fmr=target).frame.filter(mated=False)["score"].count()
    assert listed > 594 * target or listed == 594 - 33


@pytest.mark.parametrize("option", [{"threshold": [-5]}, {"target_fmr": 0.6}])
def test_too_long_a_list_is_refused(compare, monkeypatch, option):
    monkeypatch.setattr(all_pairs, "MOST", 300)
    with pytest.raises(InputError, match=r"needs about .* of the 561 non-mated pairs"):
        compare(**option)


def test_no_usable_face_leaves_every_pair_unacquired(compare):
    vectors = np.where(np.arange(36)[:, None] == 0, VECTORS, np.nan)
    frame = compare(vectors=vectors, target_fmr=0.1).frame
    assert (frame.height, frame["score"].count(), frame["acquired"].sum()) == (72, 0, 1)


LFW = "2\t1\nP0\t1\t3\nP0\t1\tP2\t2\nP1\t1\t2\nP2\t2\tP0\t1\n"


@pytest.mark.parametrize(
    "text",
    [
        LFW,
        "\ufeff" + LFW.replace("\n", "\r\n") + "\r\n",
        LFW.replace("\t", "  "),
        LFW.replace("\t", ","),
        "Path A,Path B,fold\n"
        + "".join(
            f"{PATHS[a]},{PATHS[b][4:]},{fold}\n"
            for a, b, fold in [(0, 2, 1), (0, 7, 1), (3, 4, 2), (7, 0, 2)]
        ),
    ],
)
def test_a_protocol_names_the_pairs(compare, text):
    found = compare(pairs=text)
    assert found.frame.select("subject", "subject_b", "mated", "score", "fold").rows() == [
        ("P0", "P0", True, score(0, 2), "1"),
        ("P0", "P2", False, score(0, 7), "1"),
        ("P1", "P1", True, None, "2"),
        ("P2", "P0", False, score(7, 0), "2"),
    ]
    assert found.frame["acquired"].to_list() == [True, True, False, True]
    assert any("1 row repeating a pair" in str(note) for note in found.origin.notes)


def test_rfw_has_ten_folds_in_row_order(compare):
    frame = compare(pairs="".join(f"P{n}\t1\t2\nP{n}\t1\tP11\t1\n" for n in range(10))).frame
    assert frame["fold"].to_list() == [str(n // 2 + 1) for n in range(20)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("P0\t1\t2\nP0\t1\t9\n", r"row 2.*no image 'P0/P0_0009\.jpg'"),
        ("P0\t1\t2\nP3\t2\t2\n", "row 2.*with itself"),
        ("P0\t1\t2\nP3\t2\n", "row 2.*not a pair"),
        ("10\t300\nP0\t1\t2\n", "promises 10 folds"),
        (f"{PATHS[0]} {PATHS[3]} 1\n", "row 1.*given as mated"),
        (f"path_a,path_b\n{PATHS[0]},\n", "row 2.*lacks"),
        ("", "empty|no pairs"),
    ],
)
def test_a_faulty_protocol_is_refused(compare, text, message):
    with pytest.raises(InputError, match=message):
        compare(pairs=text)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"role": ["probe"] * 36}, {}, "No row has the role reference"),
        ({"role": [None, *ROLES[1:]]}, {}, "row 2.*no role"),
        ({"path": [PATHS[1], *PATHS[1:]]}, {}, "row 3.*paired with itself"),
        ({"set": [1] * 4 + [2] * 32}, {"template": "set"}, "row 5.*'P1' here and 'P0' in row 2"),
        ({}, {"template": "set"}, "no column 'set'"),
    ],
)
def test_a_faulty_manifest_is_refused(compare, columns, options, message):
    with pytest.raises(InputError, match=message):
        compare(columns, **options)


def test_a_template_is_the_mean_of_its_media(compare):
    vectors = VECTORS.copy()
    vectors[:6] = 0
    vectors[:6, :2] = [[5, 0], [2, 0], [0, 7], [0, 3], [np.nan, np.nan], [0, 1]]
    vectors[4] = np.nan
    options = {"vectors": vectors, "metric": "cosine", "template": "set", "pairs": "0 1 0\n"}
    sets = {"set": [at // 3 for at in range(36)]}
    assert compare(sets, **options).frame["score"].item() == pytest.approx(1 / 5**0.5)
    by_media = compare(sets | {"media": ["film", "film", None] * 12}, **options)
    assert by_media.frame["score"].item() == pytest.approx(1 / 2**0.5)


def test_probes_and_references_make_separate_templates(compare):
    frame = compare({"role": ROLES}, template="subject").frame.filter("mated")
    assert frame.height == 12
    assert frame["score"][0] == (score(0, 1) + score(0, 2)) / 2


def test_a_target_gives_the_threshold_that_all_the_scores_would():
    rng = np.random.default_rng(1)
    who = np.arange(120) // 3
    vectors = rng.normal(size=(40, 8))[who] + rng.normal(size=(120, 8))
    vectors[7] = np.nan
    i, j = np.triu_indices(120, 1)
    others = (vectors[i] * vectors[j]).sum(axis=1)[who[i] != who[j]]
    passing = int(0.4 * len(others))
    options = {"embeddings": vectors, "metric": "dot", "target_fmr": 0.4, "no_report": True}
    estimates = audit_pairs({"subject": who}, **options).estimates
    (fmr,) = estimates.filter(metric="fmr", condition="main").to_dicts()
    assert (fmr["events"], fmr["trials"]) == (passing, len(others))
    assert fmr["threshold"] == pytest.approx(-np.sort(-others)[passing - 1])


def test_london_all_against_all(london, pick):
    """With dlib's own code, 39 smiling and 42 left three-quarter probes falsely match someone."""
    result = audit_pairs(**london, threshold=0.6, by="image_type", no_report=True)
    assert pick(result.estimates, "fnmr", threshold=0.6)["trials"] == 408
    assert pick(result.estimates, "fmr", threshold=0.6)["trials"] == 408 * 101
    false = result.transactions.filter(pl.col("score") <= 0.6, mated=False)
    assert pick(result.estimates, "fmr", threshold=0.6)["events"] == false.height
    probes = dict(false.group_by("image_type").agg(pl.col("subject").n_unique()).rows())
    assert probes["smiling_front"] == pytest.approx(39, abs=2)
    assert probes["neutral_left_3quarter"] == pytest.approx(42, abs=2)


def test_verify_checks_the_protocol_and_the_images_that_it_names(london, models, tmp_path):
    inputs, out = tmp_path / "inputs", tmp_path / "out"
    for who in "001", "002":
        (inputs / "lfw" / who).mkdir(parents=True)
        for n, file in enumerate(sorted(london["manifest"].parent.glob(f"*/{who}_*.jpg")), 1):
            shutil.copyfile(file, inputs / "lfw" / who / f"{who}_{n:04}.jpg")
    (pairs := inputs / "pairs.txt").write_text("001\t1\t5\n001\t1\t002\t1\n")
    options = {"store": london["store"], "threshold": 0.6, "no_report": True}
    audit_pairs(inputs / "lfw", pairs=pairs, output=out, **options)

    def faults():
        checks = verify(out, inputs=[inputs, london["store"], models]).checks
        return [check.name for check in checks if check.state != "same"]

    assert faults() == []
    pairs.write_text("001\t1\t2\n001\t1\t002\t1\n")
    assert faults() == [str(pairs)]
