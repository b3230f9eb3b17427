"""A small study in one file, to show that the core needs no case for it."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import polars as pl
import pytest

import faceaudit
from faceaudit.core.grouping import fit_grouping
from faceaudit.core.metrics import FMR, SEARCHES, Metric, Words, accepted
from faceaudit.core.option_groups import (
    GroupOptions,
    RequirementOptions,
    ResultOptions,
    VerdictOptions,
)
from faceaudit.core.options import Flag
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN, Record
from faceaudit.core.runner import run
from faceaudit.core.study import Findings, Study
from faceaudit.core.tables import SavedTable
from faceaudit.core.transactions import Kind, Transactions, in_layout
from faceaudit.report.page import Page


class DoorOptions(GroupOptions, VerdictOptions, RequirementOptions, ResultOptions):
    log: Annotated[Path, Flag("Who tried which door.", "TABLE")]


class DoorRecord(Record):
    doors: dict[str, int]

    def recounted(self, recount):
        def tries(result):
            return dict(Counter(result.transactions["probe"]))

        return {"doors": recount.renewed("the tries at each door", self.doors, tries)}


REFUSED = Metric(
    "refused",
    "Staff who were kept out, over their tries.",
    mated=True,
    events=lambda tries, at: ~accepted(tries, at),
    by_threshold=True,
    error=Words("Refusals", "refused", "tries"),
)
TRIES = Kind("tries", [REFUSED, FMR])
BUSIEST = SavedTable(
    "busiest",
    "The tries at each door.",
    {"probe": pl.String(), "len": pl.Int64()},
    lambda work: (
        work.conditions[MAIN].table.group_by(pl.col("probe").cast(pl.String)).len().sort("probe")
    ),
)


def doors(options, progress):
    log = pl.read_csv(options.log).with_columns(mated=True, acquired=True, probe="door")
    grouping = fit_grouping(log, ["shift"], options)
    table = in_layout(grouping.apply(log), grouping.factors)
    tries = Transactions(table, TRIES, thresholds=[0.5], ranked=False, personal=["shift"])
    return Findings({MAIN: tries}, grouping, Origin(), details={"doors": Counter(log["door"])})


PAGE = Page("Whom do the doors keep out?")
DOORS = Study("doors", DoorOptions, doors, [TRIES], PAGE, DoorRecord, [BUSIEST])


@pytest.fixture
def given(tmp_path):
    """Of 40 people a shift, the doors refuse 2 by day and 20 at night."""
    log = {
        "subject": [f"p{n}" for n in range(80)],
        "shift": ["day"] * 40 + ["night"] * 40,
        "door": ["front", "back"] * 40,
        "score": [0.1] * 2 + [0.9] * 38 + [0.1] * 20 + [0.9] * 20,
    }
    pl.DataFrame(log).write_csv(tmp_path / "log.csv")
    return {"log": tmp_path / "log.csv", "by": "shift", "output": tmp_path / "out"}


def test_it_gets_estimates_comparisons_a_gate_and_a_report(given):
    with pytest.raises(faceaudit.RequirementNotMet, match="'night'"):
        run(DOORS, given | {"require": "refused<=0.3"})
    result = faceaudit.load_result(given["output"])
    rates = result.estimates.filter(condition="main")["group", "events", "trials"].rows()
    assert rates == [("all", 22, 80), ("day", 2, 40), ("night", 20, 40)]
    assert result.comparisons.filter("primary")["difference", "verdict"].row(0) == (
        -0.45,
        "differs",
    )
    assert result.requirements["verdict"].to_list() == ["not_shown", "met", "not_met"]
    assert result.tables["busiest"].rows() == [("back", 40), ("front", 40)]
    page = (given["output"] / "report.html").read_text()
    for words in (
        "Whom do the doors keep out?",
        "Refusals:</strong> <span>27.5% of tries",
        "It refused someone in 27.5% of tries (22 of 80).",
        "Group “night” was refused most: 50.0%, against 5.0% for “day”.",
        "80 people, 80 tries",
        "From files to scored tries",
        "Try another threshold",
        "The primary comparisons were of refused for every pair of groups by shift.",
        "busiest.csv",
        REFUSED.definition,
    ):
        assert words in page


def test_it_gets_verify_and_forget(given):
    out = given["output"]
    run(DOORS, given)
    assert faceaudit.verify(out).passed
    faceaudit.forget("p0", out)
    result = faceaudit.load_result(out)
    assert result.estimates["events", "trials"].row(0) == (21, 79)
    assert result.record.doors == dict(result.tables["busiest"].rows()) == {"front": 39, "back": 40}
    assert "26.6% of tries" in (out / "report.html").read_text()
    assert faceaudit.verify(out).passed
    (out / "busiest.csv").write_text("probe,len\nback,41\nfront,39\n")
    assert [check.name for check in faceaudit.verify(out).failures] == ["busiest.csv"]


def test_a_log_that_forget_would_miss_is_never_saved(given):
    def logging(options, progress):
        return replace(doors(options, progress), logs={"door": pl.read_csv(options.log)})

    with pytest.raises(ValueError, match="'door'"):
        run(replace(DOORS, recipe=logging), given)
    assert not given["output"].exists()


def test_a_kind_is_told_that_it_needs_both_errors():
    with pytest.raises(ValueError, match="a mated and a non-mated metric"):
        Kind("refusals", [REFUSED])


def test_a_new_metric_is_one_entry_and_reaches_compare(monkeypatch, pick, tmp_path):
    weak = Metric("weak", "Mates that score under 0.3.", True, lambda *_: pl.col("score") < 0.3)
    monkeypatch.setattr(SEARCHES, "metrics", [*SEARCHES.metrics, weak])

    def audit(name, shift):
        table = {"subject": list("abcdefghij"), "score": [n / 10 + shift for n in range(10)]}
        searches = pl.DataFrame(table).with_columns(mated=True)
        return faceaudit.audit_equity(transactions=searches, threshold=0.5, name=name)

    old, new = audit("old", 0), audit("new", 0.15)
    assert pick(old.estimates, "weak")["events"] == 3
    both = faceaudit.compare_results(old, new, output=tmp_path)
    assert both.estimates.filter(metric="weak")["group", "events"].rows() == [
        ("old", 3),
        ("new", 2),
    ]
    assert "Mates that score under 0.3." in (tmp_path / "report.html").read_text()
