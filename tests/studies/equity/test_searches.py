"""The equity audit from embeddings, against a case worked by hand and a literal search."""

import numpy as np
import polars as pl
import pytest

from faceaudit import InputError, audit_equity

NAN = np.nan


@pytest.fixture
def on_a_line(write):
    """Faces on a line, so that l2 distances can be read off."""
    rows = [
        ("a", "reference", 10),
        ("a", "reference", 30),
        ("b", "reference", 20),
        ("c", "reference", NAN),
        ("a", "probe", 11),  # a 1, b 9: rank 1
        ("a", "probe", 25),  # a 5, b 5: a tie, so rank 2
        ("b", "probe", 28),  # a 2, b 8: rank 2, and a's second reference is no third candidate
        ("b", "probe", NAN),  # no face: a miss
        ("c", "probe", 21),  # not enrolled: a miss; b 1
        ("d", "probe", 50),  # no reference: only non-mated; a 20
    ]
    manifest = write("m.csv", "subject,role\n" + "".join(f"{s},{r}\n" for s, r, _ in rows))
    embeddings = write("e.npy", np.array([[x] for *_, x in rows], float))
    return {"manifest": manifest, "embeddings": embeddings, "metric": "l2"}


def counts(row):
    return row["events"], row["trials"]


def test_a_case_worked_by_hand(on_a_line, pick):
    result = audit_equity(**on_a_line, threshold=[5, 9])
    mated = result.transactions.filter("mated")
    assert mated["rank"].to_list() == [1, 2, 2, None, None]
    assert mated["reason"].to_list()[3:] == ["probe: no face found", "reference: no face found"]
    assert result.transactions.filter(mated=False)["score"].to_list() == [9, 5, 2, None, 1, 20]
    table = result.estimates
    assert counts(pick(table, "tpir", rank=1)) == (1, 5)
    assert counts(pick(table, "tpir", rank=1, condition="acquired_only")) == (1, 3)
    assert counts(pick(table, "fta")) == (2, 5)
    assert counts(pick(table, "fpir", threshold=5)) == (3, 6)  # a score at the threshold passes
    assert counts(pick(table, "fpir", threshold=5, condition="acquired_only")) == (3, 5)
    assert counts(pick(table, "selectivity", threshold=9)) == (5, 6)  # c's probe passes a and b
    assert table.filter(metric="tpir")["rank"].max() == 1  # two candidates reach no rank 5


def test_with_fillers_the_non_mated_search_meets_only_them(on_a_line, write, pick):
    fillers = write("f.npy", np.array([[12.0], [NAN], [100.0]]))
    result = audit_equity(**on_a_line, fillers=fillers, threshold=1)
    assert result.transactions.filter("mated")["rank"].to_list() == [2, 2, 2, None, None]
    assert counts(pick(result.estimates, "fpir", threshold=1)) == (1, 6)
    assert pick(result.estimates, "fpir", threshold=1)["gallery_size"] == 2
    assert pick(result.estimates, "fta")["gallery_size"] == 4
    assert result.record.intake[-1].lost == {"no face found": 1}


@pytest.mark.parametrize(("target", "threshold"), [(0.2, 1), (1 / 3, 2), (0.49, 2), (0.5, 5)])
def test_target_fpir_takes_the_most_lenient_score_within_it(on_a_line, target, threshold):
    result = audit_equity(**on_a_line, target_fpir=target, threshold=7)
    assert result.record.analysis.thresholds == [threshold, 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_fpir": 0.1}, "1 in 6"),
        ({"threshold": -1}, "wrong scale"),
        ({"threshold": 600}, "wrong scale"),
        ({"threshold": 1.5, "metric": "cosine"}, "wrong scale"),
        ({"rank": 3}, "`rank` 2 or less"),
        ({"metric": None}, "`metric`"),
        ({"system": "dlib"}, "Keep one"),
        ({"by": "role2"}, "no column 'role2'"),
        ({"margin": 4}, "`margin` cannot take 4"),
    ],
)
def test_refusals_write_nothing(on_a_line, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        audit_equity(**on_a_line | options, output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_fillers_of_another_length_are_refused(on_a_line, write):
    with pytest.raises(InputError, match="have 2 values each"):
        audit_equity(**on_a_line, fillers=write("f.npy", np.ones((3, 2))))


def test_nobody_enrolled_is_all_misses_and_no_false_match_rate(write, pick):
    manifest = write("m.csv", "subject,role\na,reference\na,probe\n")
    embeddings = write("e.npy", np.array([[NAN], [1.0]]))
    result = audit_equity(manifest, embeddings=embeddings, metric="l2", threshold=1)
    assert counts(pick(result.estimates, "fta")) == (1, 1)
    assert "fpir" not in result.estimates["metric"]


@pytest.mark.parametrize("metric", ["l2", "dot"])
@pytest.mark.parametrize("fillers", [0, 700])
def test_it_equals_a_literal_search(write, tmp_path, metric, fillers):
    """Small whole numbers give exact scores and many ties; deep mates go past any shortlist."""
    rng = np.random.default_rng(fillers)
    roles = ["reference"] * 500 + ["probe"] * 60 + ["filler"] * fillers
    ids = [f"{role == 'filler'}{rng.integers(300)}" for role in roles]
    vectors = rng.integers(1, 6, (len(roles), 4)).astype(np.float32)
    vectors[rng.random(len(roles)) < 0.1] = NAN
    pl.DataFrame({"subject": ids, "role": roles}).write_csv(tmp_path / "m.csv")
    sign, threshold = (-1, 3.0) if metric == "l2" else (1, 40.0)
    result = audit_equity(
        tmp_path / "m.csv", embeddings=write("e.npy", vectors), metric=metric, threshold=threshold
    )

    ranks, passing = [], []
    exact = vectors.astype(float)
    for probe in range(500, 560):
        scores = (
            exact @ exact[probe]
            if metric == "dot"
            else -np.linalg.norm(exact - exact[probe], axis=1)
        )
        best = {}
        for subject, role, score in zip(ids, roles, scores, strict=True):
            if role != "probe" and not np.isnan(score):
                best[subject] = max(score, best.get(subject, -np.inf))
        mate = best.pop(ids[probe], None)
        if ids[probe] in ids[:500]:
            ranks.append(None if mate is None else 1 + sum(s >= mate for s in best.values()))
        pool = [s for subject, s in best.items() if subject.startswith(str(bool(fillers)))]
        passing.append([sum(s >= sign * threshold for s in pool)])
    assert result.transactions.filter("mated")["rank"].to_list() == ranks
    assert result.transactions.filter(mated=False)["passing"].to_list() == passing
    assert max(filter(None, ranks)) > 150
