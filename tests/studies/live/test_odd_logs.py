"""Logs as labs keep them: columns with awkward names, and crowd tables with rows to spare."""

import pytest

from faceaudit import InputError, audit_live

LOGS = {
    "passes": "a,north,10,20; b,north,100,110",
    "crowd": "north,0,1000,100",
    "alerts": "15,n1,a,.6; 50,n1,x,.7",
}


@pytest.mark.parametrize("name", ["time", "camera", "candidate", "people", "flag", "outcome"])
def test_a_factor_named_as_a_column_of_the_logs_is_refused(study, name):
    passes = f"subject,zone,start,end,{name} | a,north,10,20,x"
    with pytest.raises(InputError, match=f"'{name}' cannot be a factor"):
        audit_live(study(f'thresholds = [0.6]\nby = ["{name}"]', **LOGS | {"passes": passes}))
    with pytest.raises(InputError, match=f"'{name}' cannot be a factor"):
        audit_live(study(**LOGS, conditions=f"zone,start,end,{name} | north,0,1000,x"))


def test_columns_named_as_the_results_own_change_nothing(study):
    passes = (
        "subject,zone,start,end,rank,crowd_passes,merged_at,passing,list_length,score |"
        "a,north,10,20,Sergeant,70,1,yes,long,9; b,north,100,110,Constable,70,1,yes,long,9"
    )
    result = audit_live(study(**LOGS | {"passes": passes}))
    assert result.estimates.select("events", "trials").rows() == [(1, 2), (1, 100)]


@pytest.mark.parametrize(
    ("rows", "noted"),
    [
        ("north,0,500,40,F; north,0,500,40,F", True),
        ("north,0,500,40,F; north,0,500,40,M", False),
        ("north,0,500,40,F; north,500,900,40,all", False),
        ("north,0,500,1,F; north,0,500,1,F", False),
    ],
)
def test_crowd_rows_that_may_count_people_twice_are_noted(study, rows, noted):
    result = audit_live(study(**LOGS | {"crowd": f"zone,start,end,people,gender | {rows}"}))
    assert any("total others, from row 3" in note for note in result.record.notes) == noted


def test_the_advice_fits_what_was_given(study, tmp_path):
    logs = LOGS | {"crowd": "north,0,1000,0", "alerts": "15,n1,a,.6"}
    audit_live(study(**logs), output=tmp_path / "out")
    assert "counts too few people" in (tmp_path / "out/report.html").read_text()
    with pytest.raises(InputError, match="given with `subjects`"):
        audit_live(study(**LOGS), by="gender")


def test_a_log_with_no_alerts_is_noted(study):
    result = audit_live(study(**LOGS | {"alerts": ""}))
    assert any("alerts.csv holds no alerts" in note for note in result.record.notes)


@pytest.mark.parametrize(("b", "noted"), [("V-b", True), ("b", False)])
def test_volunteers_whom_the_log_never_names_are_noted(study, b, noted):
    result = audit_live(study(**LOGS | {"alerts": f"15,n1,a,.6; 500,n1,{b},.7"}))
    assert any("never names 1 of 2 volunteers" in note for note in result.record.notes) == noted


@pytest.mark.parametrize(
    ("unlogged", "said"),
    [
        (range(40, 60), "'north' during 20 passes in a row, from row 42"),
        (range(10, 22), "'north' during 12 passes in a row, from row 12"),
        (range(60, 80), "'south' during 20 passes in a row, from row 62"),
        (range(0, 80, 2), None),
        (range(5, 7), None),
    ],
)
def test_a_silence_too_long_for_chance_is_noted(study, unlogged, said):
    walks = [(i, f"s{i % 20}", "north" if i < 60 else "south", 10 * i) for i in range(80)]
    passes = ";".join(f"{who},{zone},{at},{at + 5}" for _, who, zone, at in walks)
    alerts = ";".join(
        f"{at},{zone[0]}1,{who},.6" for i, who, zone, at in walks if i not in unlogged
    )
    notes = audit_live(study(passes=passes, alerts=alerts)).record.notes
    assert [said in note for note in notes if "no alert at all" in note] == [True] * bool(said)


@pytest.mark.parametrize(
    ("cameras", "walks", "noted"), [(1, 20, True), (2, 20, False), (1, 5, False)]
)
def test_a_camera_that_is_absent_from_a_busy_zones_log_is_noted(study, cameras, walks, noted):
    passes = ";".join(f"s{i},north,{10 * i},{10 * i + 5}" for i in range(walks))
    alerts = ";".join(f"{10 * i},n{i % cameras + 1},s{i},.6" for i in range(walks))
    notes = audit_live(study(passes=passes, alerts=alerts)).record.notes
    assert any("no alert from the camera 'n2' while" in note for note in notes) == noted
