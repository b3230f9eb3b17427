"""Records with one row a deployment, against sums worked by hand and exact intervals."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

import faceaudit
from faceaudit import InputError, audit_counts

HEAD = "Place,Date,Threshold setting,Watchlist size,All alerts,False alerts,Faces seen"
ROWS = [
    'Market,01/03/25,0.64,"15,001",10,0,"16,358"',
    'Station,02/03/25,0.64,"15,230",9,1,"22,728"',
    'Market,04/03/25,0.64,"14,900",15,2,"8,928"',
]
FPIR = {"metric": "fpir", "events": "False alerts", "trials": "Faces seen"}
SHARE = {"metric": "false_alert_share", "events": "False alerts", "trials": "All alerts"}
SUMS = [("fpir", 0.64, 3, 48_014), ("false_alert_share", 0.64, 3, 34)]


@pytest.fixture
def audit(tmp_path):
    def run(*rows, head=HEAD, rate=(FPIR, SHARE), **options):
        (path := tmp_path / "record.csv").write_text("\n".join([head, *rows]) + "\n")
        return audit_counts(path, rate=list(rate), **options)

    return run


def overall(result):
    return result.estimates.filter(factor="all")["metric", "threshold", "events", "trials"].rows()


def notes(result):
    return {note.kind: note for note in result.record.remarks}


@pytest.mark.parametrize(
    "total",
    [
        "",
        'Total,,,,34,3,"48,014"',
        "TOTAL,,0.64,45131,34,3,48014",
        "Total,,1.92,,34,3,48014",
        ",,0.64,,34,3,48014",
        ",,Total,,34,3,48014",
    ],
)
def test_a_title_and_a_total_change_nothing(audit, total):
    found = audit(*ROWS, total, head=f"Deployments in 2025\n\n{HEAD}")
    assert overall(found) == SUMS
    exact = tuple(binomtest(3, 34).proportion_ci())
    share = found.estimates.filter(factor="all", metric="false_alert_share")
    assert share["low", "high"].row(0) == pytest.approx(exact, rel=1e-4)
    assert notes(found)["columns_ignored"].facts["columns"] == ["watchlist_size"]


def test_a_total_may_span_thresholds_which_stay_apart(audit):
    found = audit(*ROWS, "Bridge,05/03/25,0.6,1,7,4,1000", "Total,,,,41,7,49014", rate=[FPIR])
    assert overall(found) == [SUMS[0], ("fpir", 0.6, 4, 1000)]


def test_passers_by_are_independent_unless_the_user_says_not(audit):
    limit = {"require": "fpir<=0.001"}
    assert audit(*ROWS, **limit).requirements["verdict"].to_list() == ["met"]
    with pytest.raises(faceaudit.RequirementNotMet):
        audit(*ROWS, attempts_each=1000, **limit)


@pytest.mark.parametrize("cell", ["N/A", "", "-"])
def test_a_row_with_no_count_is_reported_and_closes_the_gate(audit, cell):
    rows = *ROWS, f"Bridge,05/03/25,0.64,1,7,4,{cell}", "Total,,,,41,7,48014"
    found = audit(*rows)
    assert overall(found) == [SUMS[0], ("false_alert_share", 0.64, 7, 41)]
    assert "(row 5), and with them 4 known events" in notes(found)["no_count"].statement
    with pytest.raises(faceaudit.RequirementNotMet):
        audit(*rows, require="fpir<=0.001")


@pytest.mark.parametrize("head", ["Place", "Threshold"])
def test_a_record_with_no_count_filled_in_is_refused(audit, head):
    with pytest.raises(InputError, match="No row has a count in 'False alerts'"):
        audit("tbc,,", "tbc,-,N/A", head=f"{head},False alerts,Faces seen", rate=[FPIR])


@pytest.mark.parametrize(
    ("row", "rate", "message"),
    [
        ("", [FPIR | {"trials": "Faces"}], "names the column 'Faces'"),
        ("Bridge,05/03/25,0.64,1,3,4,900", [SHARE], "(?s)5.*more events than trials"),
        ("Total,,,,34,4,48014", [FPIR], "is 4, but its rows give 3"),
        ("Bridge,05/03/25,0.64,1,3,1,lots", [FPIR], "'lots' is not"),
        ('Market,04/03/25,0.64,500,3,1,"8,928"', [FPIR], "same attempts again"),
        ("", [FPIR, FPIR], "Two of"),
    ],
)
def test_bad_records_are_refused(audit, row, rate, message):
    with pytest.raises(InputError, match=message):
        audit(*ROWS, row, rate=rate)


def test_a_long_record_of_small_counts_raises_no_alarm(audit):
    rng = np.random.default_rng(0)
    counts = rng.integers([3, 0, 5000], [15, 2, 40_000], (200, 3))
    rows = [f"P{i % 40},day {i},0.64,{i},{a},{f},{n}" for i, (a, f, n) in enumerate(counts)]
    found = audit(*rows, require="fpir<=0.001")
    assert overall(found)[0][2:] == tuple(counts.sum(axis=0)[1:])
    assert not found.record.warnings


def test_counts_by_group_with_no_denominators_stay_counts(audit, tmp_path):
    groups = [
        {"metric": "fpir", "events": g, "group": {"ethnicity": g}} for g in ("Black", "White")
    ]
    rows = [f"{row},{cells}" for row, cells in zip(ROWS, ["0,0", "1,0", "1,1"], strict=True)]
    out = tmp_path / "out"
    wide = audit(
        *rows, head=f"{HEAD},Black,White", rate=[FPIR, *groups], by="ethnicity", output=out
    )
    long = {
        "metric": ["fpir"] * 3,
        "ethnicity": ["all", "Black", "White"],
        "events": [3, 2, 1],
        "trials": [48_014, None, None],
    }
    for found in (wide, audit_counts(long)):
        assert found.tables["group_counts"]["group", "events"].rows() == [
            ("Black", 2),
            ("White", 1),
        ]
        assert found.estimates.filter(factor="ethnicity").is_empty()
        assert overall(found)[0][2:] == (3, 48_014)
    assert notes(wide)["no_denominators"].closes_gates
    assert "counts, not rates" in (out / "report.html").read_text()


@pytest.mark.parametrize(("miss", "events"), [("fnir", [10, 30]), ("tpir", [90, 70])])
def test_both_errors_give_the_joint_summaries(miss, events):
    table = {
        "metric": [miss, miss, "fpir", "fpir"],
        "gender": ["F", "M"] * 2,
        "events": [*events, 10, 40],
        "trials": [100, 100, 1000, 1000],
    }
    found = audit_counts(table, by="gender").summaries.filter(pl.col("metric") == "fpir,fnir")
    # The Gini coefficient of two rates is their difference over their sum.
    by_hand = {"inequity_rate": 12**0.5, "garbe": (0.6 + 0.5) / 2, "fdr": 1 - (0.03 + 0.2) / 2}
    assert dict(found["summary", "value"].rows()) == pytest.approx(by_hand)


def test_a_place_called_all_saints_is_no_total(audit):
    assert overall(audit(ROWS[0].replace("Market", "All Saints Road"), *ROWS[1:])) == SUMS


def test_counts_with_no_rate_beside_them_are_shown_and_open_no_gate():
    table = {"metric": ["fpir"] * 2, "events": [8, 2], "trials": ["", ""], "gender": ["f", "m"]}
    with pytest.raises(faceaudit.RequirementNotMet) as gate:
        audit_counts(table, require="fpir<=0.5")
    result = gate.value.result
    assert result.tables["group_counts"]["group", "events"].rows() == [("f", 8), ("m", 2)]
    assert not result.estimates["value"].count()
    assert "counts_differ" not in notes(result)
