"""The oracle for a summary after an erasure is the audit run again without the person."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import faceaudit
from faceaudit.core.erasure import without


@pytest.fixture
def audit(write):
    """Ten people of three images, two of which have no face. The first has the most training."""
    rng = np.random.default_rng(3)
    vectors = rng.normal(size=(10, 1, 4)).repeat(3, 1).reshape(30, 4) + rng.normal(size=(30, 4)) / 2
    vectors[[1, 20]] = np.nan
    fillers = write("fillers.npy", rng.normal(size=(20, 4)))
    rows = [
        f"p{n // 3},{n}.png,{'yes' if n < 18 else 'no'},{[9, 1, 2, 3, 3, 2, 0, 0, 0, 0][n // 3]}"
        for n in range(30)
    ]

    def run(start, **options):
        header = "subject,path,in_training,training_images"
        return faceaudit.audit_inclusion(
            write("manifest.csv", "\n".join([header, *rows[start:]])),
            embeddings=write("vectors.npy", vectors[start:]),
            fillers=fillers,
            min_group=2,
            **options,
        )

    return run


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_an_inclusion_audits_summaries(audit, metric):
    before, again = audit(0, metric=metric), audit(3, metric=metric)
    left, (note,) = without(before, {"p0"}, "0")
    ours, theirs = left.record.inclusion, again.record.inclusion
    assert left.record.intake == again.record.intake != before.record.intake
    assert ours.sample == theirs.sample
    assert vars(ours.trend) == pytest.approx(vars(theirs.trend))
    within = [[own for own in study.distances if own.kind == "within"] for study in (ours, theirs)]
    for one, other in zip(*within, strict=True):
        assert vars(one) == pytest.approx(vars(other))
    assert "within people" not in str(note)
    assert "the mean scores between people" in str(note)
    assert note == left.record.remarks[-1]

    best_first = before.transactions.sort("score", descending=metric == "cosine", nulls_last=True)
    for (false, true), point in zip(before.record.inclusion.roc, ours.roc, strict=True):
        passed = best_first.head(round(true * 60)).filter(pl.col("subject") != "p0")
        assert point == pytest.approx((false, passed.height / 54))
    assert ours.roc != before.record.inclusion.roc


def test_what_the_attempts_cannot_give_stays_unless_its_group_became_too_small(audit):
    before = audit(0, metric="l2", bands={"training_images": [2.5]})
    left, (note,) = without(before, {"p0"}, "0")
    assert left.record.inclusion.trend == before.record.inclusion.trend is not None
    assert "the trend" in str(note)

    left, _ = without(before, {"p6", "p7", "p8"}, "0")
    groups = {own.group for own in left.record.inclusion.distances if own.factor == "in_training"}
    assert groups == {"yes"}


def test_the_counts_of_the_other_audits(saved):
    equity, mri, live = (faceaudit.load_result(saved / name) for name in ("equity", "mri", "live"))
    left, (note,) = without(equity, {"S000001"}, "0")
    assert [role.listed for role in left.record.intake] == [12, 33, 30]
    assert ("references read" in str(note), "probes read" in str(note)) == (True, False)
    assert without(mri, {"S000001"}, "0")[0].record.scans.probes == {"photo": 11}

    site = live.record.deployment.model_copy(update={"flagged": {"drift": 2}, "lost": 1})
    logs = {
        "review": pl.DataFrame({"candidate": ["a", "b", "a"], "flag": ["drift", "drift", None]}),
        "lost": pl.DataFrame({"subject": ["a"]}),
    }
    record = live.record.model_copy(update={"deployment": site})
    left, (note,) = without(replace(live, record=record, logs=logs), {"a"}, "0")
    assert (left.record.deployment.flagged, left.record.deployment.lost) == ({"drift": 1}, 0)
    assert "the count of logged alerts" in str(note)
