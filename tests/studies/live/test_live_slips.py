"""Slips in a live trial: each is named, and the advice gives the clean trial's figures back."""

import re

import pytest

from faceaudit import InputError, audit_live

STARTS = [(f"v{i % 10}", 170 * i + i * i) for i in range(30)]
PASSES = ";".join(f"{who},north,{at},{at + 20}" for who, at in STARTS)
CROWD = "north,0,3000,500; north,3000,6000,700"
CLEAN = [(27, 30), (30, 1200)]


def log(shift=0, score=lambda value: value):
    hits = (f"{at + 9 + shift},n2,{who},{score(0.8)}" for who, at in STARTS[3:])
    false = (f"{at + 60},n1,f{at},{score(0.6)}" for _, at in STARTS)
    return ";".join([*hits, *false])


def counted(study, settings="", second="", **tables):
    tables = {"passes": PASSES, "crowd": CROWD, "alerts": log()} | tables
    result = audit_live(study(f"threshold = 0.6\n{settings}", second, **tables), no_report=True)
    return result.estimates.select("events", "trials").rows(), result.record.warnings


@pytest.mark.parametrize("shift", [-3600, pytest.param(19_800, marks=pytest.mark.thorough)])
def test_the_advice_for_a_clock_mends_it(study, shift):
    with pytest.raises(InputError, match=r"hours? (early|late)") as refusal:
        counted(study, alerts=log(shift))
    advice = re.search(r"clock_offset = -?\d+", str(refusal.value))[0]
    assert counted(study, second=advice, alerts=log(shift)) == (CLEAN, [])


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"alerts": log(score=lambda value: 1.2 - value)}, "lower_is_closer = true"),
        ({"alerts": log(score=lambda value: 100 * value) + ";5,n1,x,0"}, "wrong scale"),
        ({"crowd": f"{CROWD}; north,86400,92400,9000"}, "9,000 of the crowd were counted"),
        ({"crowd": "north,0,3000,500"}, "crowd was not counted"),
        ({"crowd": f"{CROWD}; {CROWD}"}, "repeat or total others, from row 4"),
    ],
)
def test_an_overwhelming_slip_is_refused_with_its_cause(study, tables, cause):
    with pytest.raises(InputError, match=cause):
        counted(study, **tables)


def test_what_is_confirmed_is_only_warned_of(study):
    rows, warnings = counted(study, 'confirmed = ["totals"]', crowd=f"{CROWD}; {CROWD}")
    assert (rows[1], len(warnings)) == ((30, 2400), 1)


def test_a_mistyped_camera_is_the_only_complaint(study):
    passes = "a,north,2022-07-14T10:00:00,2022-07-14T10:00:20"
    settings = 'threshold = 0.6\ntimezone = "Europe/London"'
    with pytest.raises(InputError, match="'n9' is unknown") as refusal:
        audit_live(study(settings, passes=passes, alerts="2022-07-14T10:00:05,n9,a,.6"))
    assert "time zone" not in str(refusal.value)


@pytest.mark.parametrize(("lost", "warned"), [(range(10, 25), True), (range(0, 30, 2), False)])
def test_one_cameras_gap_is_warned_of_and_scattered_misses_are_not(study, lost, warned):
    """Fifteen misses in a row would come by chance 16 times in C(30, 15), or 1 in 10 million."""
    alerts = ";".join(
        f"{at},{camera},v{i},0.6"
        for i, (_, at) in enumerate(STARTS)
        for camera in (["n1"] if i in lost else ["n1", "n2"])
    )
    passes = ";".join(f"v{i},north,{at},{at + 20}" for i, (_, at) in enumerate(STARTS))
    _, warnings = counted(study, passes=passes, alerts=alerts)
    gap = "no alert from the camera 'n2' while other cameras or runs raised 15 in a row"
    assert [gap in warning for warning in warnings] == [True] * warned


def test_a_crowd_in_two_breakdowns_is_refused(study):
    rows = "; ".join(f"north,0,6000,{row}" for row in ("A,,500", "B,,700", ",F,650", ",M,550"))
    with pytest.raises(InputError, match="same people twice"):
        counted(study, crowd=f"zone,start,end,ethnicity,gender,people|{rows}")


def test_an_unlabelled_total_in_every_period_is_refused(study):
    periods = [(0, 50, 40), (2000, 40, 30), (4000, 50, 20)]
    rows = "; ".join(
        f"north,{at},{at + 2000},{group},{people}"
        for at, a, b in periods
        for group, people in (("A", a), ("B", b), ("", a + b))
    )
    with pytest.raises(InputError, match="total others, from row 4"):
        counted(study, crowd=f"zone,start,end,ethnicity,people|{rows}")


def test_a_refusal_leaves_the_faces_that_are_under_review(study, tmp_path):
    (folder := tmp_path / "review").mkdir()
    (folder / "ERASE-AFTER-REVIEW.txt").touch()
    (face := folder / "false-alert-1.jpg").touch()
    (sheet := folder / "review.csv").write_text("time,camera,candidate,outcome,reason\n")
    with pytest.raises(InputError, match="same people twice"):
        audit_live(study(passes=PASSES, crowd=f"{CROWD}; {CROWD}", alerts=log()), corrections=sheet)
    assert face.exists()
    audit_live(study(passes=PASSES, crowd=CROWD, alerts=log()), corrections=sheet)
    assert not face.exists()
