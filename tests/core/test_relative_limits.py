"""Limits against everyone's rate or an earlier result's, and what would show a limit."""

import re

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

import faceaudit
from faceaudit.core.requirements import Requirement


def searches(missed, people=1000, score=0.1):
    """In each group the first so many people are missed."""
    rows = [
        (f"{group}{n}", True, score if n < count else 0.9, group)
        for group, count in missed.items()
        for n in range(people)
    ]
    return pl.DataFrame(rows, ["subject", "mated", "score", "group"], orient="row")


def audit(missed, **options):
    options = {"transactions": searches(missed), "threshold": 0.5, "by": "group"} | options
    return gated(faceaudit.audit_equity, **options)


def gated(function, *given, **options):
    try:
        return function(*given, **options), True
    except faceaudit.RequirementNotMet as gate:
        return gate.result, False


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("FNMR ≤ 1,25 × overall", "fnmr<=1.25*overall"),  # noqa: RUF001
        ("fnmr<=overall*1.25", "fnmr<=1.25*overall"),
        ("fnmr <= baseline + 2%", "fnmr<=baseline+0.02"),
        ("tpir>=baseline-0.02", "tpir>=baseline-0.02"),
        ("fmr<1.5*baseline+1e-4", "fmr<1.5*baseline+0.0001"),
        ("fnmr<=baseline", "fnmr<=baseline"),
        ("fnir<=10", "fnir<=10"),
    ],
)
def test_a_limit_is_read_as_people_type_it(typed, read):
    assert str(Requirement.read(typed)) == read == str(Requirement.read(read))


@pytest.mark.parametrize("typed", ["fnmr<=", "fnmr<=baseline0.02", "fnmr<=2*overall*2", "f<=1 2"])
def test_anything_else_is_refused(typed):
    with pytest.raises(ValueError, match="Write one rate"):
        Requirement.read(typed)


def test_a_group_against_everyone_is_mover_on_the_group_and_the_rest():
    result, passed = audit({"a": 50, "b": 50, "c": 140}, require="fnir<=1.25*overall")
    assert not passed
    assert result.requirements["group", "verdict"].rows() == [
        ("a", "met"),
        ("b", "met"),
        ("c", "not_met"),
    ]
    own, rest = binomtest(140, 1000).proportion_ci(), binomtest(100, 2000).proportion_ci()
    weights, value = np.array([1 - 1.25 / 3, 1.25 * 2 / 3]), 0.14 - 1.25 * 0.08
    low = value - np.hypot(*weights * [0.14 - own.low, rest.high - 0.05])
    high = value + np.hypot(*weights * [own.high - 0.14, 0.05 - rest.low])
    assert result.requirements["value", "low", "high"].row(2) == pytest.approx((value, low, high))


def test_a_group_exactly_at_the_limit_is_seldom_passed_or_failed():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(60):  # 0.125 is 1.25 times the mean of 0.075 and 0.125.
        missed = dict(zip("ab", rng.binomial(1000, [0.075, 0.125]), strict=True))
        verdicts.append(audit(missed, require="fnir<=1.25*overall")[0].requirements["verdict"][1])
    assert verdicts.count("not_shown") >= 55


@pytest.mark.parametrize("names", ["old,new", "z,a"])
def test_a_later_result_passes_unless_it_harms_a_group(names):
    old = audit({"a": 100, "b": 100})[0]
    limit = {"names": names, "require": "fnir<=baseline+0.02"}
    better, passed = gated(faceaudit.compare_results, old, audit({"a": 10, "b": 100})[0], **limit)
    assert passed
    assert better.requirements["value"].to_list() == pytest.approx([-0.045, -0.09, 0])
    harmful, passed = gated(faceaudit.compare_results, old, audit({"a": 10, "b": 160})[0], **limit)
    assert not passed
    assert harmful.requirements["verdict"].to_list() == ["met", "met", "not_met"]


def test_a_limit_that_needs_groups_or_a_baseline_is_refused_without():
    for limit, fix in (("fnir<=1.25*overall", "`by`"), ("fnir<=baseline", "compare")):
        with pytest.raises(faceaudit.InputError, match=fix):
            audit({"a": 1}, by=None, require=limit)


def test_the_attempts_that_would_show_a_limit_do_so():
    result, _ = audit({"a": 40}, by=None, require="fnir<=0.05")
    needed = result.tables["remedies"]["trials_needed"].item()

    def high(trials):
        return binomtest(round(0.04 * trials), trials).proportion_ci().high

    assert high(round(1.05 * needed)) < 0.05 < high(round(0.9 * needed))


def test_the_threshold_that_would_show_a_limit_does_so():
    rng = np.random.default_rng(0)
    table = searches({"a": 0, "b": 0}).with_columns(
        score=rng.normal([0.7] * 1000 + [0.65] * 1000, 0.1)
    )
    result, _ = audit({}, transactions=table, require="fnir<=0.05")
    at = result.tables["remedies"]["threshold_for_all"].unique().item()
    assert at < 0.5
    assert audit({}, transactions=table, require="fnir<=0.05", threshold=at)[1]


def page_of(scores, tmp_path, **options):
    table = pl.DataFrame({"score": scores}).with_row_index("subject").with_columns(mated=True)
    table = table.with_columns(group=pl.col("subject") % 2)
    with pytest.raises(faceaudit.RequirementNotMet):
        faceaudit.audit_equity(transactions=table, threshold=0.6, output=tmp_path, **options)
    return (tmp_path / "report.html").read_text()


def test_the_page_says_how_many_attempts_would_show_a_limit(tmp_path):
    # With no misses, 1 - 0.025 ** (1 / n) falls to 1% at n = 368.
    page = page_of([0.9] * 100, tmp_path, require="fnir<=0.01")
    assert re.search(r"about 3[78]0 for everyone together \(there were 100\)", page)


def test_the_page_says_at_which_threshold_a_limit_is_shown(tmp_path):
    scores = [0.52] * 40 + [0.2] * 2 + [0.7, 0.8, 0.9] * 100
    page = page_of(scores, tmp_path, require="fnir<=0.05", by="group")
    assert "would show it for all at a threshold of 0.5" in page
    # 2 and 42 of 342.
    assert re.search(r"misses are 0\.58% \(.*?\), against 12\.3% at the threshold in use", page)


def test_the_page_words_a_limit_against_everyone(tmp_path):
    page = page_of([0.1, 0.9] * 50, tmp_path, require="fnir<=1.25*overall", by="group")
    # Group 0 misses all, and everyone half: 100 - 1.25 * 50 points.
    assert "at most 1.25 times everyone&#39;s rate" in page
    assert "Not met for group “0” at +37.5" in page


def test_a_colon_in_a_label_does_not_set_its_group_aside_in_a_comparison():
    few = searches({"Unknown": 1, "Unknown: mixed": 1}, people=6)
    table = pl.concat([searches({"a": 10}), few])
    both = [faceaudit.audit_equity(transactions=table, threshold=0.5, by="group")] * 2
    with pytest.raises(faceaudit.RequirementNotMet, match="Unknown: mixed") as closed:
        faceaudit.compare_results(*both, names=["v1", "v1: b"], require="fnir<=0.05")
    assert "'Unknown:v1" not in str(closed.value)
