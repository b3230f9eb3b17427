"""What the runner does for every audit: options checked first, metrics, saving and the gate."""

import numpy as np
import pytest

from faceaudit import InputError, audit_equity, load_result


@pytest.fixture
def table(write):
    rows = "".join(f"{i},yes,{i / 10},{'xy'[i % 2]}\n" for i in range(10))
    return write("t.csv", "subject,mated,score,site\n" + rows)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--fail-on-difference"], "Name a factor with --by"),
        (["--detector", "hog"], "--detector would go unused"),
        (["--probes-in-rows"], "--probes-in-rows would go unused"),
        (["--daily-searches", 5], "Add --deployed-size"),
    ],
)
def test_options_are_refused_before_any_file_is_read(cli, tmp_path, flags, named):
    absent, out = tmp_path / "absent.csv", tmp_path / "out"
    code, printed = cli("equity", "--transactions", absent, "--threshold", 1, *flags, "-o", out)
    assert (code, named in printed, "absent" in printed, out.exists()) == (2, True, False, False)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("equity m.csv --format bob", "--format needs --scores"),
        ("equity --scores s --deployed-size 9", "needs --threshold or --target-fpir"),
        ("equity m.csv --embeddings e --store s", "With --embeddings, --store would go unused"),
        ("pairs --genuine g", "--genuine needs --impostor"),
        ("pairs m.csv --scores s", "With --scores, MANIFEST would go unused"),
        ("inclusion m.csv --store s --balance age", "--balance needs --people"),
        ("compare a b --own-thresholds --target-fmr 0.1", "--target-fmr would go unused"),
        ("mri risk scans --system dlib --average a", "--average needs --defaced"),
        ("mri deface scans --date-key k", "--date-key needs --shift-dates"),
        ("live study.toml", "study.toml: filler_alerts needs alerts"),
        ("live study.toml", "the run with the cohort and the fillers"),
        ("live study.toml", "for a trial with volunteers"),
    ],
)
def test_options_that_do_not_fit_together_are_named(cli, tmp_path, monkeypatch, command, named):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text('filler_alerts = "f.csv"')
    code, printed = cli(*command.split(), "-o", "out")
    assert (code, named in printed) == (2, True), printed


def test_an_option_with_nothing_to_act_on_is_noted_and_not_recorded(table):
    record = audit_equity(transactions=table, threshold=0.5, workers=2, device="cuda").record
    assert (record.settings["workers"], record.settings["device"]) == (None, "cpu")
    assert record.command == "faceaudit equity --transactions t.csv --threshold 0.5"
    assert "nothing to act on in this run: device and workers." in record.notes[0]


def test_a_gate_that_could_judge_nothing_loses_no_work(table, tmp_path):
    with pytest.raises(InputError, match="saved all the same"):
        audit_equity(
            transactions=table,
            threshold=0.5,
            by="site",
            min_group=6,
            fail_on_difference=True,
            no_report=True,
            output=tmp_path / "out",
        )
    assert load_result(tmp_path / "out").transactions.height == 10


def test_python_is_told_of_arguments_and_its_users_text_is_left_alone(table):
    with pytest.raises(InputError) as refused:
        audit_equity(transactions=table, threshold=0.5, by="x --rank", target_fpir=0.1)
    assert "--" not in str(refused.value)
    with pytest.raises(InputError, match="`target_fpir` cannot take '--rank'"):
        audit_equity(transactions=table, target_fpir="--rank")


def test_a_result_with_no_report_leaves_no_older_one_and_can_be_drawn_later(cli, table, tmp_path):
    out = tmp_path / "out"
    command = ("equity", "--transactions", table, "--threshold", 0.5, "--no-report", "-o", out)
    code, printed = cli(*command)
    assert (code, "(5 of 10" in printed, "report.html" in printed) == (0, True, False)
    assert cli("report", out)[0] == 0
    assert (out / "report.html").exists()
    assert cli(*command)[0] == 0
    assert not (out / "report.html").exists()
    assert not (out / "figures").exists()


def test_fte_counts_people_and_fta_counts_searches(write, pick):
    # a has no usable reference, and one of b's two is usable. c's probes have no face.
    images = ["a,reference", "b,reference", "b,reference", "c,reference", "d,reference"]
    images += ["a,probe"] * 3 + ["b,probe", "c,probe", "c,probe", "d,probe"]
    vectors = np.random.default_rng(0).normal(size=(len(images), 4))
    vectors[[0, 1, 5, 9, 10]] = np.nan
    estimates = audit_equity(
        write("m.csv", "subject,role\n" + "\n".join(images)),
        subjects=write("s.csv", "subject,site\na,x\nb,x\nc,y\nd,y"),
        embeddings=write("e.npy", vectors),
        metric="l2",
        by="site",
        min_group=1,
    ).estimates
    fte = estimates.filter(metric="fte")["group", "events", "trials"].rows()
    assert fte == [("all", 1, 4), ("x", 1, 2), ("y", 0, 2)]
    assert (pick(estimates, "fta")["events"], pick(estimates, "fta")["trials"]) == (5, 7)
