"""Rates at a common mix, and the notes on data that could mislead."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from faceaudit import InputError, audit_equity, compare_results, forget, load_result, verify
from faceaudit.stats import Strata, contrast, rate, standardised


def attempts(cells, each=1):
    """From (group, light, people, misses): the first people miss every attempt."""
    rows = [
        (f"{group}-{light}-{person}", True, 0.9 - 0.5 * (person < misses), group, light)
        for group, light, people, misses in cells
        for person in range(people)
        for _ in range(each)
    ]
    return pl.DataFrame(rows, ["subject", "mated", "score", "group", "light"], orient="row")


def audit(table, **options):
    return audit_equity(transactions=table, threshold=0.6, **{"by": "group"} | options)


def test_light_explains_a_gap_that_stays_the_headline(data, cli, pick, tmp_path):
    options = [
        "--by",
        "group",
        "--threshold",
        "0.6",
        "--adjust-for",
        "light",
        "--fail-on-difference",
    ]
    file = data / "cases" / "confounded.csv"
    code, said = cli("equity", "--transactions", file, *options, "-o", tmp_path)
    assert code == 3
    assert "The light may explain it." in said
    assert "13 percentage points as measured, " in said
    assert "after allowing for light" in said
    table = load_result(tmp_path).comparisons
    raw, adjusted = (
        pick(table, "tpir", factor="group", condition=name, threshold=0.6)
        for name in ("main", "adjusted")
    )
    assert (round(100 * abs(raw["difference"])), raw["primary"]) == (13, True)
    assert abs(adjusted["difference"]) < 0.01
    assert (adjusted["verdict"] != "differs", adjusted["primary"]) == (True, False)


def test_one_attempt_each_agrees_with_statsmodels(pick):
    cells = [
        ("A", "day", 1500, 90),
        ("A", "dim", 2500, 600),
        ("B", "day", 3000, 120),
        ("B", "dim", 1000, 170),
    ]
    result = audit(attempts(cells), adjust_for="light")
    counts = [(people - misses, misses) for *_, people, misses in cells]
    family = sm.families.Binomial(sm.families.links.Identity())
    with pytest.warns(Warning):  # noqa: PT030 - A saturated model on the identity link.
        fit = sm.GLM(counts, np.eye(4), family).fit()
    mix = np.array([4500, 3500]) / 8000
    key = {"factor": "group", "condition": "adjusted", "threshold": 0.6}
    for row, name, weights in [
        (pick(result.estimates, "tpir", **key, group="A"), "value", [*mix, 0, 0]),
        (pick(result.comparisons, "tpir", **key), "difference", [*mix, *-mix]),
    ]:
        expected = fit.t_test(weights)
        assert row[name] == pytest.approx(expected.effect[0])
        assert [row["low"], row["high"]] == pytest.approx(expected.conf_int()[0], abs=1e-3)


def test_attempts_with_no_stratum_keep_their_share_and_its_uncertainty():
    """As when no face was found: with one known stratum, nothing is left to adjust."""
    lost = 1 * (np.arange(4000) < 800)
    hits = (1 - lost) * (np.arange(4000) % 50 > 0)
    found = standardised(Strata(np.arange(4000), lost, hits, np.ones(4000, int), np.ones(1)))
    plain = rate(hits, np.ones(4000))
    assert (found.value, found.low, found.high) == pytest.approx(
        (plain.value, plain.low, plain.high), abs=1e-4
    )


def test_a_numeric_column_is_banded_as_finely_as_every_group_allows(pick):
    """Risk depends on age alone. Thirds would leave two points of the gap."""
    rng = np.random.default_rng(0)
    age = np.round(rng.normal([30, 45], 12, (1000, 2))).ravel().repeat(6)
    missed = rng.random(len(age)) < 1 / (1 + np.exp((70 - age) / 14))
    person = np.arange(2000).repeat(6)
    table = {"subject": person, "mated": [True] * len(age), "score": 0.9 - 0.5 * missed}
    result = audit(table | {"group": np.where(person % 2, "B", "A"), "age": age}, adjust_for="age")
    assert len(result.record.analysis.groups["age"]) > 5
    gap = pick(result.comparisons, "tpir", factor="group", condition="adjusted", threshold=0.6)
    assert gap["low"] < 0 < gap["high"]


def test_the_direct_gap_is_covered():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        sides = []
        for night, extra in ((0.8, 0.05), (0.2, 0)):
            dark = 1 * (rng.random(100) < night)
            mean = 0.05 + 0.15 * dark + extra
            events = rng.binomial(6, rng.beta(4 * mean, 4 * (1 - mean)))
            sides.append(
                standardised(Strata(np.arange(100), dark, events, np.full(100, 6), np.ones(2)))
            )
        gap = contrast(*sides)
        covered.append(gap.low <= 0.05 <= gap.high)
    assert 0.935 <= np.mean(covered) < 1


def test_nothing_is_extrapolated_and_nothing_drops_out_unsaid(pick, tmp_path):
    cells = [("A", "day", 20, 2), ("A", "dim", 20, 8), ("B", "day", 40, 4), ("A", None, 3, 3)]
    result = audit(attempts(cells), adjust_for="light", output=tmp_path, no_report=True)
    key = {"factor": "group", "condition": "adjusted", "threshold": 0.6}
    a, b = (pick(result.estimates, "tpir", **key, group=group) for group in "AB")
    assert (a["value"], a["trials"]) == (pytest.approx(0.75 * 0.9 + 0.25 * 0.6), 40)
    assert (b["value"], b["method"]) == (None, "not estimated: no attempts with light “dim”")
    assert result.comparisons.filter(condition="adjusted").is_empty()
    assert "“B” has no attempts with light “dim”" in " ".join(result.record.notes)
    forget("A-None-0", tmp_path)
    unknown = [note for note in load_result(tmp_path).record.notes if "leave out" in note]
    assert [note.split("out ")[1][:10] for note in unknown] == ["2 attempts"]
    assert verify(tmp_path).passed


@pytest.mark.parametrize("options", [{"by": "group,light"}, {"environment": "light"}])
@pytest.mark.parametrize(("usual", "warned"), [(45, True), (32, False)])
def test_entangled_factors_are_warned_of_unasked(options, usual, warned):
    rest = 60 - usual
    cells = [
        ("A", "day", usual, 2),
        ("A", "dim", rest, 2),
        ("B", "day", rest, 2),
        ("B", "dim", usual, 2),
    ]
    notes = " ".join(audit(attempts(cells, each=10), **options).record.notes)
    assert ("group and light are entangled" in notes) == warned
    assert ("“day” in 75% of attempts for “A”, and in 25% for “B”" in notes) == warned


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adjust_for": "ligth"}, "Did you mean 'light'"),
        ({"adjust_for": "group"}, "for itself"),
        ({"adjust_for": "light", "by": None}, "no groups were named"),
    ],
)
def test_what_cannot_be_adjusted_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        audit(attempts([("A", "day", 5, 1), ("B", "day", 5, 1)]), **options)


def test_a_small_paired_gap_is_said_to_be_fragile():
    def system(misses):
        rows = [
            (f"s{s}", f"{s}-{n}", True, 0.9 - 0.5 * (n < misses + s % 2))
            for s in range(40)
            for n in range(100)
        ]
        return audit(
            pl.DataFrame(rows, ["subject", "probe", "mated", "score"], orient="row"), by=None
        )

    base, near, far = map(system, (2, 4, 30))
    for other, warned in ((near, True), (far, False)):
        result = compare_results(base, other)
        assert result.differs
        assert any("range may be too narrow" in note for note in result.record.notes) == warned


@pytest.mark.parametrize("name", ["rare-0", "rare-2"])
def test_rare_false_matches_that_one_group_bears_differ(data, name):
    found = audit(data / "cases" / f"{name}.csv").comparisons.filter("primary", metric="fpir")
    assert found["verdict"].to_list() == ["differs"]
