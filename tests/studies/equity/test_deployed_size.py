"""False matches extrapolated to a gallery of another size."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

from faceaudit import InputError, audit_equity, load_result
from faceaudit.report.view import View
from faceaudit.stats.extrapolation import Extrapolation, Searches
from faceaudit.studies.equity.report import deployment, projected

SIMULATION = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "extrapolation.py"))


def searches(matched=19):
    """Three groups of 134 people, searched for 6 times. Only C's come near the threshold."""
    person = np.repeat(np.arange(402), 6)
    score = np.random.default_rng(0).uniform(0, 0.29, len(person)) + 0.3 * (person >= 268)
    score[len(score) - 6 * np.arange(1, matched + 1)] = 0.7
    return pl.DataFrame(
        {
            "subject": [f"p{number}" for number in person],
            "group": np.array(list("ABC"))[person // 134],
            "sex": np.where(person % 5, "f", "m"),
            "mated": False,
            "score": score,
            "gallery_size": 6000,
        }
    )


def audit(table, size, threshold=0.6, **more):
    return audit_equity(
        transactions=table, threshold=threshold, by=["group", "sex"], deployed_size=size, **more
    )


@pytest.mark.parametrize("size", [600, 6000, 120_000])
def test_everyone_is_the_mean_of_the_groups_and_no_group_is_given_zero(size):
    result = audit(searches(), size)
    everyone, *groups = result.record.projections
    for factor in ("group", "sex"):
        weights = dict(searches()[factor].value_counts().rows())
        parts = [(one.value or 0) * weights[one.group] for one in groups if one.factor == factor]
        assert sum(parts) / 2412 == pytest.approx(everyone.value)
    assert (groups[0].value, groups[0].low, groups[0].high > 0) == (None, 0, True)
    shown = projected(View(result)).rows[1]
    assert (shown[2], shown[3][:5], shown[4]) == ("0 of 804", "up to", "\N{EM DASH}")


def test_the_range_is_the_measured_one_at_the_tested_size_and_widens_from_there(pick):
    results = [audit(searches(), size) for size in (6000, 12_000, 120_000)]
    same, twice, far = (result.record.projections[0] for result in results)
    measured = pick(results[0].estimates, "fpir", threshold=0.6)
    assert (same.value, same.low, same.high) == pytest.approx(
        (19 / 2412, measured["low"], measured["high"]), rel=0.01
    )
    assert same.high / same.low < twice.high / twice.low < far.high / far.low


def test_distances_give_what_similarities_do():
    flipped = searches().with_columns(-pl.col("score"))
    found = audit(flipped, 60_000, -0.6, lower_is_closer=True).record.projections
    assert found == audit(searches(), 60_000).record.projections


def test_the_range_closes_on_the_truth_where_every_search_has_the_same_chance():
    matches = np.repeat(np.arange(5.0), (200_000 * binom.pmf(range(5), 10, 0.02)).astype(int))
    found = Extrapolation(Searches(10, np.arange(len(matches)), matches, matches))
    guess, low, high = found.at(50)
    assert low < 1 - 0.98**50 < high < 1.05 * low
    assert guess == pytest.approx(1 - 0.98**50, rel=0.02)


def test_a_stretch_past_the_fixed_limit_is_refused():
    with pytest.raises(InputError, match="1200000 or less"):
        audit(searches(), 19_000_000)


def test_a_stretch_past_what_the_counts_bear_keeps_the_audit_and_gives_no_figure():
    result = audit(searches(), 600_000, daily_searches=100)
    (found,) = result.record.projections
    assert (found.value, found.high, found.largest_size) == (None, None, 120_600)
    said = deployment(View(result))
    assert "up to 120,600" in said.detail
    assert "2,000 people" in said.detail
    assert "%" not in said.answer + said.detail
    assert audit(searches(), 120_600).record.projections[0].high


def test_with_no_false_match_there_is_only_an_upper_limit():
    said = deployment(View(audit(searches(0), 12_000, daily_searches=1000)))
    # Clopper-Pearson for none of 402 people, 1 - 0.025 ** (1 / 402), in each of two galleries.
    assert "up to 1.8% of searches" in said.answer
    assert "up to 18 of 1,000" in said.answer


def test_it_is_worked_out_again_after_a_person_is_erased(cli, tmp_path):
    before = audit(searches(), 60_000, output=tmp_path, no_report=True).record.projections[0]
    assert cli("forget", "p401", tmp_path)[0] == 0
    assert load_result(tmp_path).record.projections[0].value < before.value
    assert cli("verify", tmp_path)[0] == 0


def test_a_figure_by_the_first_edition_s_method_is_not_repeated():
    result = audit(searches(), 60_000)
    saved = json.loads(result.record.model_dump_json())
    saved["projections"] = [{"factor": "all", "group": "all", "value": 0.99, "low": 0.9, "high": 1}]
    view = View(replace(result, record=result.record.model_validate(saved)))
    assert deployment(view).answer == "No figure is given."
    assert not projected(view)


@pytest.mark.parametrize("runs", [15, pytest.param(400, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("model", SIMULATION["MODELS"])
def test_the_range_covers_the_rate_in_a_gallery_that_really_is_larger(model, runs):
    table = SIMULATION["summary"](SIMULATION["scored"](model, "unequal", 0.01, runs, (10, 100)))
    assert table["given"].to_list() == [runs, runs]
    assert table["everyone"].min() >= 0.935
    assert table["worst_group"].min() >= (0.935 if runs > 100 else 0.9)


@pytest.mark.thorough
def test_it_covers_the_rate_among_embeddings_too():
    table = SIMULATION["summary"](SIMULATION["embedded"](1, 0.02, 20))
    assert table["everyone"].min() >= 0.935
