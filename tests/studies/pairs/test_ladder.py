"""Pairs that are counted and not listed, against a loop over every pair and against a full list."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit.studies.pairs import all_pairs

WHO = np.arange(150) // 3
SITE = np.array(["A", "B"])[WHO % 2]
LIGHT = np.random.default_rng(2).choice(["dim", "lit"], 150)
ROLE = np.array(["reference", "probe", "probe"] * 50)
_rng = np.random.default_rng(0)
VECTORS = (2 * _rng.normal(size=(50, 6))[WHO] + 2 * _rng.normal(size=(150, 6))).round()
VECTORS[7] = np.nan
FMR = (pl.col("metric") == "fmr") & (pl.col("factor") == "system")
COUNTS = ["metric", "factor", "group", "threshold", "events", "trials"]


@pytest.fixture(autouse=True)
def short_list(monkeypatch):
    monkeypatch.setattr(all_pairs, "USUAL_MOST", 100)
    monkeypatch.setattr(all_pairs, "TILE", 64)


def audit(roles=False, without=-1, **options):
    kept = without != WHO
    columns = {"subject": WHO, "site": SITE, "light": LIGHT} | ({"role": ROLE} if roles else {})
    usual = {"metric": "dot", "threshold": [8, 4.5, 70], "by": ["site", "light"], "no_report": True}
    manifest = {name: column[kept] for name, column in columns.items()}
    return faceaudit.audit_pairs(manifest, embeddings=VECTORS[kept], **usual | options)


def main(result):
    return result.estimates.filter(pl.col("metric") != "eer", condition="main")


@pytest.mark.parametrize(
    "options",
    [{"adjust_for": "light", "by": "site"}, {"roles": True, "metric": "l2", "threshold": [8, 9]}],
)
def test_counting_gives_what_listing_does(options, monkeypatch):
    counted = audit(**options)
    monkeypatch.setattr(all_pairs, "USUAL_MOST", 10**6)
    listed = audit(**options)
    assert "pairs_counted" in set(counted.transactions.columns) - set(listed.transactions.columns)
    assert main(counted).equals(main(listed))
    assert counted.fmr_matrix.equals(listed.fmr_matrix)
    adjusted = pl.col("condition").str.contains("adjusted")
    assert counted.estimates.filter(adjusted).equals(listed.estimates.filter(adjusted))


def test_rates_at_rungs_are_those_of_a_loop():
    result = audit(by="site")
    for group in ("all", "A", "B"):
        mates, others = [], []
        for i, j in combinations(range(150), 2):
            if group == "all" or SITE[i] == SITE[j] == group:
                (mates if WHO[i] == WHO[j] else others).append(VECTORS[i] @ VECTORS[j])
        mates, others = np.array(mates), np.array(others)
        rows = result.estimates.filter(group=group)
        for at, events in rows.filter(metric="fmr", condition="main")["threshold", "events"].rows():
            assert events == (others >= at).sum()
        fixed = rows.filter(condition="fmr_0.1").row(0, named=True)
        assert fixed["events"] == (~(mates >= fixed["threshold"])).sum()
        assert 0.09 < (others >= fixed["threshold"]).mean() <= 0.1
        at, eer = rows.filter(metric="eer", condition="main")["threshold", "value"].row(0)
        misses, matches = 1 - (mates >= at).mean(), (others >= at).mean()
        assert at < result.conditions["main"].scored_from
        assert eer == pytest.approx((misses + matches) / 2)
        assert abs(misses - matches) < 0.03


@pytest.mark.parametrize("threshold", [8, -60])
def test_forgetting_takes_their_pairs_from_the_counts(tmp_path, threshold):
    audit(threshold=threshold, output=tmp_path / "r", no_report=threshold < 0, allow_slips=True)
    assert faceaudit.verify(tmp_path / "r").passed
    faceaudit.forget("9", tmp_path / "r")
    assert faceaudit.verify(tmp_path / "r").passed
    left = faceaudit.load_result(tmp_path / "r")
    never = audit(threshold=threshold, without=9, allow_slips=True)
    assert "counted and not listed" in str(left.record.remarks)
    assert main(left)[COUNTS].drop("events").equals(main(never)[COUNTS].drop("events"))
    if threshold > 0:
        assert main(left)[COUNTS].equals(main(never)[COUNTS])
        assert left.fmr_matrix["events"].equals(never.fmr_matrix["events"])


def test_a_group_of_one_is_forgotten_with_them(tmp_path):
    manifest = {"subject": WHO, "site": np.where(WHO == 9, "Zanzibar", SITE)}
    options = {"metric": "dot", "threshold": 8, "by": "site", "no_report": True}
    faceaudit.audit_pairs(manifest, embeddings=VECTORS, output=tmp_path / "r", **options)
    faceaudit.forget("9", tmp_path / "r")
    left = faceaudit.load_result(tmp_path / "r")
    assert "Zanzibar" not in left.record.model_dump_json()
    assert "Zanzibar" not in set(left.transactions["matched_site"])


def test_a_comparison_is_exact_at_its_thresholds_or_refused(tmp_path):
    first, second = audit(), audit(metric="l2", threshold=10)
    both = faceaudit.compare_results(first, second, no_report=True)
    i, j = np.nonzero(WHO[:, None] < WHO)
    rows = both.estimates.filter(FMR)["threshold", "events"].rows()
    assert rows[0][1] == ((VECTORS[i] * VECTORS[j]).sum(axis=1) >= 8).sum()
    assert rows[1][1] == (np.linalg.norm(VECTORS[i] - VECTORS[j], axis=1) <= rows[1][0]).sum()
    assert 0.9 * rows[0][1] < rows[1][1] <= rows[0][1]
    with pytest.raises(faceaudit.InputError, match="cannot be counted again"):
        faceaudit.compare_results(first, audit(without=9))
    with pytest.raises(faceaudit.InputError, match="did not list them all"):
        faceaudit.compare_results(first, second, cases=tmp_path / "c.csv", no_report=True)


def test_cases_has_every_false_match_listed(tmp_path):
    result = audit(cases=tmp_path / "c.csv")
    events = main(result).filter(metric="fmr", factor="all", threshold=8)["events"].item()
    assert pl.read_csv(tmp_path / "c.csv").filter(error="false_match").height == events


def test_a_comparison_with_a_listed_result_is_saved_and_forgets(tmp_path, monkeypatch):
    counted = audit()
    monkeypatch.setattr(all_pairs, "USUAL_MOST", 10**6)
    faceaudit.compare_results(counted, audit(), output=tmp_path / "c", no_report=True)
    faceaudit.forget("9", tmp_path / "c")
    assert faceaudit.verify(tmp_path / "c").passed
    rows = faceaudit.load_result(tmp_path / "c").estimates.filter(FMR)
    assert (rows.height, rows.n_unique(["events", "trials"])) == (2, 1)
