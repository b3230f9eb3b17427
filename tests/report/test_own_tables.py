"""Figures that pages once worked out for themselves, as tables of a result of any release."""

from pathlib import Path

import pytest

from faceaudit import load_result
from faceaudit.core.result import completed

FROZEN = Path(__file__).parents[1] / "frozen"


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_a_crowd_that_is_a_tenth_off_widens_the_saved_range(release):
    result = completed(load_result(FROZEN / f"release-{release}" / "live"))
    saved = result.estimates.filter(metric="fpir", condition="main", factor="all").row(
        0, named=True
    )
    wider = result.tables["crowd_ranges"].row(0, named=True)
    assert wider["low"] == pytest.approx(saved["low"] / 1.1)
    assert wider["high"] == pytest.approx(saved["high"] / 0.9)


def test_a_deployments_false_outcomes_are_its_false_alerts():
    result = completed(load_result(FROZEN / "release-0.3.0" / "deployment"))
    at = result.record.analysis.threshold
    saved = result.estimates.filter(metric="false_alert_share", factor="all").row(0, named=True)
    (row,) = (one for one in result.tables["outcomes"].to_dicts() if one["threshold"] == at)
    assert (row["false"], row["false"] + row["mated"]) == (saved["events"], saved["trials"])


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_guessing_matches_one_scan_in_the_pool(release):
    result = completed(load_result(FROZEN / f"release-{release}" / "mri"))
    pool = result.transactions["gallery_size"].unique().item()
    row = result.tables["chance"].filter(condition="main", rank=1).row(0, named=True)
    assert (row["chance"], row["chance_mean_rank"]) == pytest.approx((1 / pool, (pool + 1) / 2))
