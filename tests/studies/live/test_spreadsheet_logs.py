"""Logs that a spreadsheet has saved, and labels that must stay text."""

import csv
from xml.etree import ElementTree

import pytest

from faceaudit import InputError, audit_live

LOGS = {
    "passes": "a,north,10,20; b,north,100,110",
    "crowd": "north,0,1000,100",
    "alerts": "15,n1,a,.6; 50,n1,x,.7",
}


def counts(result):
    return result.estimates.select("events", "trials").rows()


@pytest.mark.parametrize(("day", "last"), [(44756, 44756), (44756, 44856), (0, 0)])
def test_times_that_lost_their_format_are_not_read_as_seconds(study, day, last):
    passes = f"a,north,{day}.41672,{day}.41696; b,north,{last}.41742,{last}.41765"
    with pytest.raises(InputError, match="count of days"):
        audit_live(study(passes=passes, alerts=f"{day}.41684,n1,a,.6"))


def test_seconds_from_midnight_are_not_taken_for_days(study):
    passes = "a,north,44756.5,44760.25; b,north,44770.125,44780"
    assert counts(audit_live(study(passes=passes, alerts="44757.03333,n1,a,.6")))[0] == (1, 2)


@pytest.mark.parametrize("row", ["Total,,,100", "TOTAL:,0,1000,100", ",,,100", "north,,Sum,100"])
def test_a_row_of_totals_is_named(study, row):
    with pytest.raises(InputError, match="row 3: This row looks like a total"):
        audit_live(study(**LOGS | {"crowd": f"north,0,1000,100; {row}"}))


@pytest.mark.parametrize(("people", "noted"), [(100, True), (90, False)])
def test_a_days_total_among_the_hours_is_noted(study, people, noted):
    crowd = f"north,0,500,40; north,500,1000,60; north,0,1000,{people}"
    notes = audit_live(study(**LOGS | {"crowd": crowd})).record.notes
    assert any("total others, from row 4" in note for note in notes) == noted


@pytest.mark.parametrize("name", ["passes", "alerts"])
def test_a_rounded_id_is_refused(study, name):
    rounded = LOGS[name].replace("a,", "1.23457E+15,")
    with pytest.raises(InputError, match=r"row 2: .* a spreadsheet has rounded"):
        audit_live(study(**LOGS | {name: rounded}))


def test_ids_that_lost_their_zeros_are_refused_though_longer_ones_kept_theirs(study):
    logs = {"passes": "007,north,10,20; 107,north,100,110", "alerts": "15,n1,7,.6; 105,n1,107,.7"}
    with pytest.raises(InputError, match="leading zeros"):
        audit_live(study(**logs))


@pytest.mark.parametrize(
    "logs",
    [
        {"passes": "1-2,north,10,20; 1-99,north,50,60", "alerts": "15,n1,02-Jan,.6; 55,n1,1-99,.7"},
        {"second": '[[camera]]\nname = "3-1"\nzone = "north"', "alerts": "15,03-Jan,a,.6"},
    ],
)
def test_an_id_that_became_a_date_is_named(study, logs):
    with pytest.raises(InputError, match=r"alerts.csv, row 2: .* made a date"):
        audit_live(study(**LOGS | logs))


def test_places_match_whatever_their_case_spaces_and_accents(study):
    second = '[[camera]]\nname = "Cam 3"\nzone = "Café Square"'
    passes = "a,cafe\u0301\u00a0square,10,20; b,CAFÉ  SQUARE,100,110"
    result = audit_live(study(second=second, passes=passes, alerts="15,cam3,a,.6"))
    assert counts(result)[0] == (1, 2)


def test_a_label_is_one_group_across_the_logs(study, pick):
    result = audit_live(
        study(
            'thresholds = [0.6]\nby = ["ethnicity", "light"]\nmin_group = 1',
            passes="subject,zone,start,end,ethnicity | a,north,10,20,South Asian;"
            "b,north,100,110,South Asian; c,north,600,610,White",
            crowd="zone,start,end,people,ethnicity | north,0,500,60,south  asian;"
            "north,0,500,40,SOUTH\u00a0ASIAN; north,500,1000,50,white",
            alerts="time,camera,candidate,score,ethnicity | 15,n1,a,.6,; 50,n1,x,.7,SouthAsian",
            conditions="zone,start,end,light | north,0,200,Low sun; north,150,500,low\u00a0sun;"
            "north,500,1000,dull",
        )
    )
    for factor, group in (("ethnicity", "South Asian"), ("light", "Low sun")):
        row = pick(result.estimates, "fpir", factor=factor, group=group, threshold=0.6)
        assert (row["events"], row["trials"]) == (1, 100)


def test_labels_stay_text(study, cli, tmp_path):
    labels = ["<script>x</script>", "=SUM(A1)", "../../up", "\x1b[31m[/red]$^$"]
    rows = [f"s{i},north,{50 * i},{50 * i + 9},{labels[i % 4]}" for i in range(20)]
    path = study(
        'thresholds = [0.6]\nby = ["../<i>kind"]\nname = "<script>\\u001b[2J"',
        passes="subject,zone,start,end,../<i>kind |" + ";".join(rows),
        crowd="north,0,1000,100",
        alerts="5,n1,s0,.6; 20,n1,=cmd(),.7; 70,n1,<script>,.7",
        corrections="70,n1,<script>,mated,@SUM(A1)<script>",
    )
    before, out = set(tmp_path.rglob("*")), tmp_path / "a" / "b" / "out"
    code, printed = cli("live", path, "-o", out)
    assert code == 0
    assert "\x1b" not in printed
    written = [file for file in set(tmp_path.rglob("*")) - before if file.is_file()]
    assert {file.parent for file in written} == {out, out / "figures", out / "alert-logs"}
    page = (out / "report.html").read_text()
    assert "&lt;script&gt;x" in page
    assert "<script>" not in page
    assert "<i>kind" not in page
    for chart in out.glob("figures/*.svg"):
        ElementTree.parse(chart)
    tables = (csv.reader(file.read_text().splitlines()) for file in out.rglob("*.csv"))
    cells = {cell for table in tables for row in table for cell in row}
    assert {"'=SUM(A1)", "'=cmd()", "'@SUM(A1)<script>"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]


def test_a_factors_name_is_no_formula_in_the_review_sheet(study, tmp_path):
    passes = "subject,zone,start,end,=f() | a,north,10,20,x; b,north,100,110,y"
    path = study('thresholds = [0.6]\nby = ["=f()"]', **LOGS | {"passes": passes})
    audit_live(path, no_report=True, output=tmp_path / "out")
    sheet = tmp_path / "out" / "alert-logs" / "review.csv"
    assert sheet.read_text().splitlines()[0].endswith(",'=f()")
    sheet = sheet.replace(tmp_path / "filled.csv")
    sheet.write_text(sheet.read_text().rstrip() + "x\n")
    assert audit_live(path, corrections=sheet).logs["review"]["=f()"].to_list() == ["x"]


def test_a_watchlists_name_cannot_be_a_path(study):
    settings = 'thresholds = [0.6]\n[watchlists."../up"]\nalerts = "alerts.csv"'
    with pytest.raises(InputError, match="watchlists"):
        audit_live(study(settings, **LOGS))
