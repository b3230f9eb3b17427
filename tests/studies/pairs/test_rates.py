"""Crossings, folds, the sweep and adjusted rates of pairs, against literal loops and a peer."""

import numpy as np
import polars as pl
import pytest
from score_analysis import Scores

from faceaudit import InputError, audit_equity, audit_pairs


@pytest.fixture(scope="module", params=[1, -1], ids=["similarities", "distances"])
def study(request):
    """Scores with many ties, as higher is closer; and the audit of them either way round."""
    rng, sign = np.random.default_rng(0), request.param
    mated = np.arange(3000) % 2 == 0
    score = np.round(rng.normal(2.5 * mated, 1), 2)
    table = pl.DataFrame({"mated": mated, "score": score, "fold": np.arange(3000) // 300})
    given = table.with_columns(pl.col("score") * sign)
    return table, sign, audit_pairs(scores=given, lower_is_closer=sign < 0, target_fmr=0.05)


def rates(table, threshold):
    mated, passes = table["mated"].to_numpy(), table["score"].to_numpy() >= threshold
    return 1 - passes[mated].mean(), passes[~mated].mean()


def test_the_crossing(study):
    table, sign, result = study
    (row,) = result.estimates.filter(metric="eer").to_dicts()
    best = min(np.unique(table["score"]), key=lambda at: abs(np.subtract(*rates(table, at))))
    assert (sign * row["threshold"], row["value"]) == pytest.approx(
        (best, np.mean(rates(table, best)))
    )
    peer = Scores(*(table.filter(mated=kind)["score"].to_numpy() for kind in (True, False)))
    assert row["low"] < row["value"] == pytest.approx(peer.eer()[1], abs=0.002)


def test_fixed_and_target_rates_take_the_most_lenient_score_that_keeps_to_them(study):
    table, sign, result = study
    others = np.unique(table.filter(mated=False)["score"])

    def threshold(fmr, among=others):
        return min(at for at in among if rates(table, at)[1] <= fmr)

    assert sign * result.record.analysis.threshold == threshold(0.05)
    rows = result.estimates.filter(pl.col("condition").str.starts_with("fmr_"))
    assert rows["condition"].to_list() == ["fmr_0.1", "fmr_0.01", "fmr_0.001"]
    expected = [
        rates(table, threshold(fmr, np.unique(table["score"])))[0] for fmr in (0.1, 0.01, 0.001)
    ]
    assert rows["value"].to_list() == pytest.approx(expected)
    assert rows["high"][-1] == 1  # One false match cannot say how strict the threshold must be.


def test_ten_fold_accuracy(study):
    table, _, result = study

    def accuracy(rows, at):
        return ((rows["score"].to_numpy() >= at) == rows["mated"].to_numpy()).mean()

    folds = []
    for fold in range(10):
        rest = table.remove(fold=fold)
        best = max(np.unique(rest["score"]), key=lambda at, rest=rest: accuracy(rest, at))
        folds.append(accuracy(table.filter(fold=fold), best))
    assert result.estimates.filter(metric="accuracy")["value"].item() == pytest.approx(
        np.mean(folds)
    )


def test_accuracy_does_not_depend_on_which_side_a_person_is():
    people = [f"p{n}" for n in range(100)]
    pairs = {"score": [0.9] * 100 + [0.95] * 20 + [0.1] * 80, "fold": [*range(10)] * 20}
    sides = people * 2, people + ["hub"] * 100
    one, other = (
        audit_pairs(scores=pairs | {"subject_a": a, "subject_b": b}, threshold=0.5)
        for a, b in (sides, sides[::-1])
    )
    assert one.estimates.filter(metric="accuracy")["events", "trials"].row(0) == (180, 200)
    assert one.estimates.equals(other.estimates)


def test_the_sweep(study):
    table, sign, result = study
    assert result.thresholds.height > 20
    for metric, threshold, value in result.thresholds["metric", "threshold", "value"].rows():
        assert value == pytest.approx(rates(table, sign * threshold)[metric == "fmr"])


def test_a_target_that_the_pairs_cannot_reach_is_refused():
    with pytest.raises(InputError, match="can show here is 1 in 2"):
        audit_pairs(genuine=[5, 6], impostor=[1, 2], target_fmr=0.1)


@pytest.mark.parametrize("ids", [True, False])
def test_false_matches_at_a_common_mix(ids, pick):
    """At night 20% match and by day 5%, in both groups. A is mostly tested at night."""
    rows = [
        (
            f"{group}{n % 50}",
            f"{group}{50 + n % 47}",
            False,
            1.0 * (n < pairs * share),
            group,
            light,
        )
        for group, sizes in (("A", (200, 800)), ("B", (800, 200)))
        for light, share, pairs in zip(("day", "night"), (0.05, 0.2), sizes, strict=True)
        for n in range(pairs)
    ]
    table = pl.DataFrame(
        rows, ["subject_a", "subject_b", "mated", "score", "g", "light"], orient="row"
    )
    table = table if ids else table.drop("subject_a", "subject_b")
    result = audit_pairs(scores=table, threshold=0.5, by="g", adjust_for="light", attempts_each=1)
    for condition, value in (("main", 0.17), ("adjusted", 0.125)):
        row = pick(
            result.estimates, "fmr", factor="g", group="A", condition=condition, threshold=0.5
        )
        assert (row["events"], row["trials"]) == (170, 1000)
        assert row["low"] < row["value"] == pytest.approx(value)
    assert result.differs


def test_a_result_of_pairs_is_not_taken_for_searches():
    pairs = {"subject_a": list("aab"), "subject_b": list("abb"), "score": [9, 6, 8]}
    with pytest.raises(InputError, match="faceaudit pairs"):
        audit_equity(transactions=audit_pairs(scores=pairs, threshold=5).transactions, threshold=5)
