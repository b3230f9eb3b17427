"""Exploratory families too large to work out whole, against the same families worked out whole."""

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit.core import comparisons, environment
from faceaudit.stats.verdicts import clearest_and_widest

GROUPS = 20
KEY = ["metric", "rank", "threshold", "factor", "group", "versus", "level"]


def audit(names):
    """Groups of one size, of which the eighth is missed far more often in the dark."""
    rng = np.random.default_rng(0)
    rows = [
        (f"{g}-{i}", name, light, float(rng.random() > (0.8 if (g, light) == (7, "dark") else 0.1)))
        for g, name in enumerate(names)
        for i in range(25)
        for light in ["dark", "day", "dusk"] * 2
    ]
    frame = pl.DataFrame(rows, ["subject", "ethnicity", "light", "score"], orient="row")
    options = {"by": "ethnicity", "environment": "light", "threshold": 0.5}
    return faceaudit.audit_equity(transactions=frame.with_columns(mated=True), **options).tables


@pytest.fixture(scope="module")
def shortened():
    return audit([f"g{i:02}" for i in range(GROUPS)])


def test_the_rows_kept_are_corrected_for_every_pair(shortened, monkeypatch):
    for module in (comparisons, environment):
        monkeypatch.setattr(module, "LARGE_FAMILY", 10**9)
    whole = audit([f"g{i:02}" for i in range(GROUPS)])
    assert whole["comparisons"].equals(shortened["comparisons"])
    for name, key in (("interactions", [*KEY, "versus_level"]), ("within_gaps", KEY)):
        some, every = shortened[name], whole[name]
        both = some.join(every, on=key, nulls_equal=True)
        assert both.height == some.height < every.height / 4
        assert (both["p"] == both["p_right"]).all()
        assert (both["p_adjusted"] >= both["p_adjusted_right"]).all()
        assert some["p_adjusted"].min() == every["p_adjusted"].min() < 0.05
        assert some["difference"].abs().max() == every["difference"].abs().max()


def test_names_do_not_choose_the_rows(shortened):
    renamed = audit([f"g{GROUPS - i:02}" for i in range(GROUPS)])
    for name in ("interactions", "within_gaps"):
        first, second = (sorted(tables[name]["p_adjusted"]) for tables in (shortened, renamed))
        assert first == pytest.approx(second, rel=1e-6)


def test_a_gap_that_is_unclear_is_kept_if_it_could_be_wide():
    sure = [(value, value - 0.01, value + 0.01) for value in (0.1, 0.11, 0.13, 0.17, 0.25, 0.41)]
    kept = set(clearest_and_widest([*sure, (0.2, 0.0, 0.9)]))
    assert kept == {(i, last) for i in range(5) for last in (5, 6)}
