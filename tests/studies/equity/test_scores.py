"""The equity audit from score files: published answers, and agreement with score-analysis."""

import numpy as np
import polars as pl
import pytest
from score_analysis.one_to_n_scores import OneToNScores

from faceaudit import audit_equity

WRONG_WAY = "wrong way round"


@pytest.fixture
def hits(pick):
    def at_ranks(result, ranks):
        rows = [pick(result.estimates, "tpir", rank=rank) for rank in ranks]
        return [row["events"] for row in rows], {row["trials"] for row in rows}

    return at_ranks


def test_nist_bssr1(data, hits):
    result = audit_equity(scores=data / "scores/bssr1/face-C.csv", format="matrix")
    assert hits(result, [1, 5, 10, 100]) == ([461, 484, 490, 512], {517})


def test_pyeers_example(data, hits):
    folder = data / "scores/pyeer"
    result = audit_equity(
        scores=folder / "exp1_scores.txt", format="pyeer", truth=folder / "exp1_tp.txt"
    )
    assert hits(result, [1, 5, 10, 20]) == ([21, 29, 34, 40], {85})


@pytest.mark.parametrize(("columns", "rank", "expected"), [(4, 2, 89), (4, 3, 96), (5, 4, 98)])
def test_bobs_closed_set(data, hits, columns, rank, expected):
    file = data / f"scores/bob/scores-cmc-{columns}col.txt"
    result = audit_equity(scores=file, format="bob", rank=rank)
    assert hits(result, [1, rank, 5]) == ([76, expected, 100], {100})


@pytest.mark.parametrize(
    ("ending", "tpir", "fpir"), [("", 1, 0), ("-one-error", 6 / 7, 0), ("-two-errors", 6 / 7, 0.5)]
)
def test_bobs_open_set(data, pick, ending, tpir, fpir):
    file = data / f"scores/bob/scores-cmc-4col-open-set{ending}.txt"
    found = audit_equity(scores=file, format="bob", threshold=0.5, min_group=1).estimates
    assert pick(found, "tpir", rank=1, threshold=0.5)["value"] == pytest.approx(tpir)
    assert pick(found, "fpir", threshold=0.5)["value"] == fpir


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.skipif(not hasattr(np, "concat"), reason="the oracle needs numpy 2")
def test_agreement_with_score_analysis(data, pick, tmp_path, sign):
    """Real scores with 217 people taken out of the gallery, and without the probe that failed."""
    table = pl.read_csv(data / "scores/bssr1/face-C.csv", infer_schema_length=None).head(300)
    ids = table.to_series(0)
    scores = pl.DataFrame(sign * column for column in table.drop(ids.name) if column.n_unique() > 1)
    pl.DataFrame([ids, *scores]).write_csv(tmp_path / "open.csv")
    mated, others = (
        scores.select(pl.col(c) for c in ids if c in scores),
        scores.drop(*ids, strict=False),
    )
    mate = np.array([column[ids.index_of(column.name)] for column in mated])
    best = np.max if sign == 1 else np.min
    oracle = OneToNScores(
        neg_rank1=best(others.to_numpy(), axis=0),
        pos_rank1=best(mated.to_numpy(), axis=0),
        pos_mate=mate,
        pos_mate_rank=(sign * mated.to_numpy() >= sign * mate).sum(axis=0),
        score_class="pos" if sign == 1 else "neg",
    )
    thresholds = [sign * 0.6, sign * 0.65, float(mate[0])]
    found = audit_equity(
        scores=tmp_path / "open.csv",
        format="matrix",
        threshold=thresholds,
        lower_is_closer=sign < 0,
    ).estimates
    for at in thresholds:
        assert pick(found, "fpir", threshold=at)["value"] == pytest.approx(oracle.fpir(at))
        passing = (sign * others.to_numpy() >= sign * at).sum(axis=0).mean()
        assert pick(found, "selectivity", threshold=at)["value"] == pytest.approx(passing)
    for at, rank in [(None, 1), (None, 10), *((at, 1) for at in thresholds)]:
        ours = pick(found, "tpir", rank=rank, threshold=at)["value"]
        assert ours == pytest.approx(oracle.tpir(at, rank))


@pytest.fixture
def lists(write):
    """Ten mated searches with lists of five: six mates lead, two are cut off, two were not run."""
    rows = [
        f"p{p},{f'g{p}' if p < 6 and at == 0 else f'filler{at}'},{0.9 - at / 10:.1f}\n"
        for p in range(8)
        for at in range(5)
    ]
    truth = "probe,subject,mate\n" + "".join(f"p{p},s{p},g{p}\n" for p in range(10))
    return {
        "scores": write("lists.csv", "probe,candidate,score\n" + "".join(rows)),
        "truth": write("truth.csv", truth),
        "format": "candidates",
    }


def test_a_cut_list_gives_no_rate_past_its_length(lists):
    assert audit_equity(**lists).estimates["rank"].max() == 5


def test_a_search_that_is_only_in_the_truth_is_a_counted_failure(lists, hits, pick):
    result = audit_equity(**lists)
    assert hits(result, [1, 5]) == ([6, 6], {10})
    assert pick(result.estimates, "fta")["events"] == 2


def test_a_wrong_direction_is_named(cli, lists, tmp_path):
    flags = [part for name, value in lists.items() for part in (f"--{name}", value)]
    code, right = cli("equity", *flags, "--no-report", "-o", tmp_path / "right")
    assert code == 0
    assert WRONG_WAY not in right
    assert (
        WRONG_WAY
        in cli("equity", *flags, "--lower-is-closer", "--no-report", "-o", tmp_path / "wrong")[1]
    )


def test_a_wrong_direction_is_named_once_in_an_open_set(cli, data, tmp_path):
    file = data / "scores/bob/scores-cmc-4col-open-set.txt"
    flags = [
        "--scores",
        file,
        "--format",
        "bob",
        "--lower-is-closer",
        "--no-report",
        "-o",
        tmp_path / "out",
    ]
    assert cli("equity", *flags)[1].count(WRONG_WAY) == 1


def test_a_missing_file_is_a_clear_error(cli, tmp_path):
    code, said = cli(
        "equity", "--scores", "absent.txt", "--format", "bob", "--no-report", "-o", tmp_path / "out"
    )
    assert code == 2
    assert "absent.txt" in said
