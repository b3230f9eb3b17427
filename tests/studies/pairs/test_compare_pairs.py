"""Results of pairs side by side, and with a person erased, against counts made with numpy."""

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit import InputError

WHO = np.repeat(np.arange(24), 3)
FIRST, SECOND = np.triu_indices(len(WHO), 1)
MATED = WHO[FIRST] == WHO[SECOND]


def vectors(noise, who=WHO):
    rng = np.random.default_rng(0)
    found = rng.normal(size=(who.max() + 1, 12))[who] + noise * rng.normal(size=(len(who), 12))
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def scores(noise):
    return (vectors(noise) @ vectors(noise).T)[FIRST, SECOND]


def all_pairs(noise, without=-1, who=WHO, **options):
    kept = who != without
    manifest = {"subject": who[kept], "site": np.array(["A", "B"])[who[kept] % 2]}
    options = {"threshold": 0.5, "by": "site", "no_report": True} | options
    embeddings = vectors(noise, who)[kept]
    return faceaudit.audit_pairs(manifest, embeddings=embeddings, metric="cosine", **options)


def listed(noise, ids=True, sign=1):
    people = {"subject_a": WHO[FIRST], "subject_b": WHO[SECOND]} if ids else {"mated": MATED}
    table = people | {"score": sign * scores(noise)}
    return faceaudit.audit_pairs(scores=table, threshold=sign * 0.5, lower_is_closer=sign < 0)


def counts(result, metric):
    return result.estimates.filter(metric=metric, factor="system")["events", "trials"].rows()


@pytest.fixture(scope="module")
def good():
    return all_pairs(0.5)


def test_thresholds_are_matched_on_the_people_of_both(good):
    both = faceaudit.compare_results(good, all_pairs(1.2, without=23, threshold=0.3))
    kept = WHO[SECOND] != 23
    others, mates = kept & ~MATED, kept & MATED
    false = int((scores(0.5)[others] >= 0.5).sum())
    matched = np.sort(scores(1.2)[others])[-false]
    assert counts(both, "fmr") == [(false, others.sum())] * 2
    assert counts(both, "fnmr") == [
        ((scores(0.5)[mates] < 0.5).sum(), 69),
        ((scores(1.2)[mates] < matched).sum(), 69),
    ]
    verdicts = dict(both.comparisons.filter(factor="system")["metric", "verdict"].rows())
    assert verdicts["fnmr"] == verdicts["eer"] == "differs" != verdicts["fmr"]
    page = both._repr_html_()
    assert "same 23 people" in page
    assert f"{kept.sum():,} pairs" in page
    assert "searches" not in page


def test_distances_meet_similarities_at_a_stated_rate(good):
    both = faceaudit.compare_results(good, listed(0.5, sign=-1), target_fmr=0.01)
    assert counts(both, "fmr") == [(24, 2484)] * 2
    assert both.comparisons["difference"].abs().max() == 0


def test_pairs_without_ids_are_independent(good):
    unnamed = listed(1.2, ids=False)
    for first in (good, listed(0.5, ids=False)):
        both = faceaudit.compare_results(first, unnamed, own_thresholds=True)
        assert counts(both, "fmr")[1] == ((scores(1.2)[~MATED] >= 0.5).sum(), 2484)
        assert "compared as independent" in " ".join(both.record.notes)
        assert "The same" not in both._repr_html_()


def test_what_cannot_be_compared_is_refused(good):
    table = {"subject": list("0123"), "mated": [True] * 4, "score": [1, 2, 3, 4]}
    searches = faceaudit.audit_equity(transactions=table, threshold=2)
    for results, options, said in [
        ((good, searches), {}, "is a result of pairs"),
        ((good, good), {"target_fpir": 0.1}, "no fpir"),
        ((searches, searches), {"target_fmr": 0.1}, "Only results of pairs"),
        ((good, good), {"target_fmr": 1e-6}, "No observed score"),
    ]:
        with pytest.raises(InputError, match=said):
            faceaudit.compare_results(*results, **options)


@pytest.mark.thorough
def test_a_rate_past_the_listed_pairs_is_refused():
    large = all_pairs(0.5, who=np.repeat(np.arange(1000), 2), threshold=0.9, by=[])
    with pytest.raises(InputError, match="of 1,998,000 non-mated pairs have a score"):
        faceaudit.compare_results(large, large, target_fmr=0.9)


def test_forgetting_leaves_the_counts_of_an_audit_without_them(good, tmp_path):
    good.save(tmp_path / "r", no_report=True)
    faceaudit.forget("7", tmp_path / "r")
    left, never = faceaudit.load_result(tmp_path / "r"), all_pairs(0.5, without=7)
    columns = ["metric", "condition", "group", "events", "trials"]
    assert left.estimates[columns].equals(never.estimates[columns])
    assert left.fmr_matrix.equals(never.fmr_matrix)


def test_someone_only_ever_on_the_second_side_is_forgotten(tmp_path):
    pairs = {"subject_a": list("aabbab"), "subject_b": list("abbazz"), "score": [9, 6, 8, 2, 7, 1]}
    faceaudit.audit_pairs(scores=pairs, threshold=5, output=tmp_path / "r", no_report=True)
    faceaudit.forget("z", tmp_path / "r")
    left = faceaudit.load_result(tmp_path / "r")
    assert left.transactions.filter(pl.col("subject_b") == "z").is_empty()
    assert left.estimates.filter(metric="fmr", condition="main")["events", "trials"].row(0) == (
        1,
        2,
    )
