"""A page claims no more, and no less, than the tables and the gates do."""

import html
import re

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit import audit_counts, audit_equity, audit_live, audit_pairs
from faceaudit.core.result import page_of
from faceaudit.report import drawing, headlines, requirements, tables, thresholds
from faceaudit.report.view import View

pytestmark = pytest.mark.usefixtures("undrawn")


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def first(result):
    return words(result._repr_html_())


def whole(result):
    return page_of(result).files(result)["report.html"].decode()


def searches(groups, seed=0):
    """One mated and one non-mated search a person. A group is its size and each kind's shift."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"{name}{n}", name, mated, rng.normal(0.7 + hit if mated else 0.4 + false, 0.07))
        for name, (people, hit, false) in groups.items()
        for n in range(people)
        for mated in (True, False)
    ]
    return pl.DataFrame(rows, schema=["subject", "group", "mated", "score"], orient="row")


def totals(missed=(400, 100), **options):
    table = pl.DataFrame({"group": ["A", "B"], "metric": "fnir", "events": missed, "trials": 2400})
    return audit_counts(table, by="group", **options)


def test_a_gap_in_totals_is_given_with_the_point_at_which_it_falls():
    unbounded = totals()
    (last,) = unbounded.comparisons.filter("primary")["stands_up_to"]
    falls = f"The gap stands unless each person made more than {last} attempts."
    page = first(unbounded)
    assert falls in page
    assert "a gap was seen, but nobody said how often the same people recur" in page
    assert "narrowest that could be true" in page
    assert not re.search("(?i)no gap was|too little evidence|--attempts-each", page)
    assert "--attempts-each" in whole(unbounded)
    standing, fallen = (first(totals(attempts_each=n)) for n in (last, last + 1))
    assert falls in standing
    assert "Yes, by group" in standing
    assert falls in fallen
    assert "Yes, by group" not in fallen


@pytest.mark.parametrize(
    ("each", "unlabelled", "answer"),
    [(None, 0, "Not shown: nobody said"), (1, 0, "Yes"), (1, 4, "Yes"), (1, 20, "No.")],
)
def test_the_answer_on_a_requirement_is_the_gates(each, unlabelled, answer):
    table = pl.DataFrame(
        {
            "group": ["A", "B", "Unknown"],
            "metric": "fnir",
            "events": [10, 10, unlabelled],
            "trials": [2400, 2400, 40],
        }
    )
    try:
        result = audit_counts(table, by="group", require="fnir<=0.1", attempts_each=each)
    except faceaudit.RequirementNotMet as closed:
        result = closed.result
        assert answer != "Yes"
    else:
        assert answer == "Yes"
    assert requirements.answer_of(View(result)).answer.startswith(answer)


def test_equal_rates_put_no_burden_on_the_larger_group():
    sides = [("A", "A", 900, 18), ("B", "B", 100, 2), ("A", "B", 2000, 0)]
    rows = [(a, b, False, float(n < wrong)) for a, b, pairs, wrong in sides for n in range(pairs)]
    scores = pl.DataFrame(rows, schema=["race_a", "race_b", "mated", "score"], orient="row")
    result = audit_pairs(scores=scores, by="race", threshold=0.5, attempts_each=1)
    assert not re.search("bore|fall on one|would take", first(result))


def test_not_known_names_each_error_with_its_own_factors():
    table = searches({"A": (300, -0.1, 0), "B": (300, 0, 0)}).with_columns(
        site=pl.when(pl.int_range(pl.len()) % 4 < 2).then(pl.lit("N")).otherwise(pl.lit("S"))
    )
    result = audit_equity(transactions=table, by="group,site", threshold=0.58)
    assert headlines.unknown(View(result)).startswith(
        "Whether misses differ by site, whether false matches differ by group or site"
    )
    assert "it would take" not in first(result)
    assert "it would take" in whole(result)


def test_a_band_is_named_with_what_it_is_a_band_of():
    table = searches({"A": (100, -0.2, 0), "B": (100, 0, 0)})
    table = table.with_columns(sharpness=pl.int_range(pl.len()) / 10).drop("group")
    result = audit_equity(transactions=table, by="sharpness", threshold=0.6)
    assert "“sharpness " in headlines.worst_line(View(result)).text


def test_no_gap_is_not_said_of_a_threshold_at_which_an_audit_shows_one():
    options = {"transactions": searches({"A": (300, 0, 0.04), "B": (300, 0, 0)}), "by": "group"}
    view = View(audit_equity(**options, threshold=0.45))
    said = thresholds.blocks(view)[0].answer
    start = float(re.search(r"No gap in false matches by group is shown at ([\d.]+\d)", said)[1])
    swept = view.result.tables["threshold_gaps"].filter(metric="fpir", verdict="differs")
    assert any(swept["threshold"].max() < at < start for at in view.swept_thresholds)
    alone = audit_equity(**options, threshold=start).comparisons.filter("primary", metric="fpir")
    assert "differs" not in alone["verdict"]
    saved = view.result.tables["threshold_gaps"].filter(metric="fpir")
    assert swept["threshold"].max() < saved.filter("may_differ")["threshold"].max() < start
    assert not saved.filter(threshold=0.45)["may_differ"].item()


def test_a_chosen_threshold_is_short_and_has_both_ranges():
    table = searches({"A": (400, 0, 0), "B": (400, 0, 0)})
    result = audit_equity(transactions=table, by="group", target_fpir=0.02)
    page = first(result)
    assert not re.search(r"\d\.\d{8}", page)
    (row,) = result.estimates.filter(condition="at_target", factor="all").to_dicts()
    assert re.search(
        rf"At the target rate[^.]* it is [\d.]+% to {100 - 100 * row['low']:.1f}%", page
    )
    own = result.estimates.filter(condition="fpir_0.01", group="B")["threshold"].item()
    rows = tables.at_fixed_rates(View(result)).rows
    assert ["fpir 1%", "B", f"about {own:.6g}"] in [[row[0], row[2], row[4]] for row in rows]
    assert re.search(r'class="onward"><a href="#section-1">Try another', whole(result))


def test_no_gap_is_not_said_over_a_group_that_was_not_judged():
    table = searches({"A": (2000, 0.2, 0), "B": (2000, 0.2, 0), "C": (50, 0, 0)})
    table = table.filter(pl.col("mated") != (pl.col("group") == "C"))
    page = first(audit_equity(transactions=table, by="group", threshold=0.6))
    assert "not every group could be judged" in page
    assert "No gap was shown." not in page


def test_a_lone_group_is_not_named():
    table = searches({"A": (30, 0, 0), "B": (30, 0, 0), "Zed": (1, -0.4, 0.4)})
    one, two = (audit_equity(transactions=table, by="group", threshold=at) for at in (0.5, 0.6))
    for page in map(whole, (one, faceaudit.compare_results(one, two, names="one,two"))):
        assert "Zed" not in page
        assert "are not named" in page
        assert "subtraction" not in page


def test_a_deployments_sweep_shows_where_false_alerts_fall(data):
    view = View(audit_live(data / "cases/scored-alerts/study.toml", threshold=0.6))
    shown = {
        at: int(step.rows[0][3].split()[0])
        for at, step in zip(
            view.swept_thresholds, thresholds.explorer(view)[0].blocks[1].tables, strict=True
        )
    }
    assert shown[0.6] == 40
    assert min(at for at, alerts in shown.items() if not alerts) <= 0.69
    assert len({alerts for at, alerts in shown.items() if 0.6 < at < 0.68}) > 2


def test_a_heat_map_keeps_long_names_whole():
    names = ["Black or Black British: Caribbean", "Black or Black British: African"]
    plot = drawing.HeatMap("", names, names, np.eye(2), "")
    assert [" ".join(row.split()) for row in plot.rows] == [f"1. {names[0]}", f"2. {names[1]}"]
    assert plot.columns == ["1", "2"]
