"""Thresholds that the data chose, and people who recur: against literal loops and known cases."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from faceaudit import (
    InputError,
    RequirementNotMet,
    audit_equity,
    audit_live,
    audit_pairs,
    compare_results,
)


def searches(mates, others):
    subjects = [f"p{n}" for scores in (mates, others) for n in range(len(scores))]
    mated = [True] * len(mates) + [False] * len(others)
    return pl.DataFrame({"subject": subjects, "mated": mated, "score": [*mates, *others]})


@pytest.mark.parametrize("sign", [1, -1])
def test_the_misses_at_a_rate_are_those_of_a_literal_loop(pick, sign):
    rng = np.random.default_rng(0)
    mates, others = rng.normal(3, 1, 2000), rng.normal(0, 1, 2000)
    table = searches(sign * mates, sign * others)
    result = audit_equity(transactions=table, target_fpir=0.02, lower_is_closer=sign < 0)

    def found(rate, among):
        threshold = min(score for score in among if (others >= score).mean() <= rate)
        return (mates >= threshold).sum()

    rates = result.estimates.filter(metric="tpir")
    for rate in (0.01, 0.003, 0.001):
        row = rates.filter(condition=f"fpir_{rate}")
        assert row["events"].item() == found(rate, [*mates, *others])

    row = rates.filter(condition="at_target").row(0, named=True)
    assert row["events"] == found(0.02, others)
    plain = pick(result.estimates, "tpir", threshold=row["threshold"])
    exact = binomtest(40, 2000).proportion_ci()
    for end, limit in (("low", exact.high), ("high", exact.low)):
        move = found(0.02 * 0.02 / limit, [*mates, *others]) / 2000 - row["value"]
        reach = np.hypot(move, plain[end] - row["value"])
        assert abs(row[end] - row["value"]) == pytest.approx(reach, rel=0.05)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_matched_threshold_is_as_doubtful_as_mcnemars_test_says(sign):
    rng = np.random.default_rng(0)
    noise = 0.8 * rng.normal(size=(2, 3000)) + 0.6 * rng.normal(size=(2, 2, 3000))
    (old_mates, old_others), (mates, others) = noise + np.array([[3], [0]])
    old = audit_equity(transactions=searches(old_mates, old_others), threshold=2.3)
    new = {"transactions": searches(sign * mates, sign * others), "lower_is_closer": sign < 0}
    matched = np.sort(others)[-(old_others >= 2.3).sum()]
    new = audit_equity(**new, threshold=sign * matched)

    def alike(threshold):
        one, other = old_others >= 2.3, others >= threshold
        only, either = int((one & ~other).sum()), int((one != other).sum())
        return binomtest(only, either).pvalue >= 0.05

    thresholds = [score for score in np.sort(others)[-150:] if alike(score)]
    moves = [(mates >= matched).mean() - (mates >= thresholds[end]).mean() for end in (0, -1)]
    plain, wide = (
        compare_results(old, new, own_thresholds=own)
        .comparisons.filter("primary", metric="tpir")
        .row(0, named=True)
        for own in (True, False)
    )
    assert wide["difference"] == plain["difference"]
    for end, move in zip(("low", "high"), moves, strict=True):
        reach = np.hypot(move, plain[end] - plain["difference"])
        assert abs(wide[end] - wide["difference"]) == pytest.approx(reach, rel=0.2)


def test_a_gap_in_rates_is_never_more_than_everything():
    table = searches([0.9, 0.8, 0.7], [0.1, 0.2, 0.3])
    result = audit_equity(transactions=table, threshold=0.5)
    gaps = compare_results(result, result).comparisons.filter("primary", metric="tpir")
    assert gaps["high"].item() == 1


def recurring(seed, people, each=40):
    """Two equal groups, whose people differ much in how often they are missed."""
    rng = np.random.default_rng(seed)
    scores = (rng.normal(0.65, 0.12, (2 * people, 1)) + rng.normal(0, 0.04, each)).ravel()
    return {
        "mated": np.ones(len(scores), bool),
        "score": scores,
        "team": np.repeat(["A", "B"], people * each),
    }


def test_equal_groups_without_ids_do_not_differ():
    verdicts = pl.concat(
        audit_pairs(
            scores=recurring(seed, 30), threshold=0.5, by="team", attempts_each=40
        ).comparisons.filter("primary")
        for seed in range(20)
    )
    assert (verdicts["independent_verdict"] == "differs").sum() >= 10
    assert (verdicts["verdict"] == "differs").sum() <= 1


@pytest.mark.parametrize("each", [None, 200])
def test_five_people_a_group_do_not_meet_a_limit(each):
    scores = recurring(0, 5, 200) | {"score": np.linspace(0.6, 0.9, 2000)}
    options = {"scores": scores, "threshold": 0.5, "by": "team", "require": "fnmr<=0.05"}
    audit_pairs(**options, attempts_each=1)
    with pytest.raises(RequirementNotMet, match="Not shown"):
        audit_pairs(**options, attempts_each=each)


def test_a_limit_is_not_judged_at_a_threshold_of_our_own():
    with pytest.raises(InputError, match="without a threshold"):
        audit_pairs(scores=recurring(0, 5), require="fnmr<=0.5")


@pytest.mark.parametrize("more", [[], ["--attempts-each", "1"]])
@pytest.mark.parametrize(
    ("file", "options", "named"),
    [
        (
            "no-mates.csv",
            ["--by", "race", "--require", "fnmr<=0.05"],
            "Not shown: fnmr<=0.05 for '",
        ),
        ("unscored.csv", ["--require", "fmr<=0.02"], "fmr<=0.02 for everyone"),
    ],
)
def test_pairs_that_do_not_earn_a_gate(data, cli, tmp_path, file, options, named, more):
    scores = ["--scores", data / "cases" / "gates" / file, "--threshold", 0.5]
    code, said = cli("pairs", *scores, *options, *more, "--no-report", "-o", tmp_path / "out")
    assert code == 3
    assert named in said


def test_alerts_labelled_unknown_leave_a_gap_open(data):
    result = audit_live(data / "cases" / "unlabelled-alerts" / "study.toml")
    assert set(result.comparisons.filter("primary")["verdict"]) == {"inconclusive"}


def test_a_deployments_sweep_shows_its_false_alerts_fall(data):
    result = audit_live(data / "cases" / "scored-alerts" / "study.toml", threshold=0.6)
    sweep = result.thresholds.filter(pl.col("threshold") < 0.7, metric="fpir", factor="all")
    events = sweep.sort("threshold")["events"]
    assert (events[0], events[-1]) == (40, 0)
    assert events.n_unique() > 3
