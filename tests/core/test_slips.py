"""Slips in the evidence are refused or warned of, and clean evidence is not."""

import numpy as np
import polars as pl
import pytest

from faceaudit import InputError, audit_equity, check_inputs, overlap

SCORE = pl.col("score")
IDS = [f"s{at}" for at in range(30)]
SEARCHES = pl.DataFrame(
    {
        "subject": IDS * 2,
        "mated": [True] * 30 + [False] * 30,
        "score": np.r_[np.linspace(0.9, 0.55, 30), np.linspace(0.2, 0.5, 30)],
        "rank": [1] * 15 + [50] * 15 + [None] * 30,
    }
)
PAIRS = SEARCHES.select("mated", "score")
TOTAL = SEARCHES.head(1).with_columns(subject=pl.lit("Grand Total"))
PER_CENT = SEARCHES.with_columns(score=pl.when(SCORE > 0.2).then(SCORE * 100).otherwise(0))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"transactions": SEARCHES, "lower_is_closer": True}, "drop"),
        ({"transactions": SEARCHES.drop("rank").with_columns(score=1.2 - SCORE)}, "distances"),
        ({"transactions": SEARCHES.filter("mated"), "lower_is_closer": True}, "better a mate's"),
        ({"transactions": PER_CENT}, "wrong scale"),
        ({"transactions": pl.concat([SEARCHES, TOTAL])}, "total"),
        ({"scores": PAIRS, "lower_is_closer": True}, "wrong way round"),
        ({"scores": PAIRS, "threshold": 60}, "wrong scale.*target.fmr"),
    ],
)
def test_an_overwhelming_slip_is_refused(given, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        check_inputs(**{"threshold": 0.6} | given)


def test_copies_and_lost_people_are_warned_of_and_coarse_scores_are_not():
    def warned(table, **more):
        return " ".join(check_inputs(transactions=table, threshold=0.6, **more).warnings)

    assert "pasted twice" in warned(pl.concat([SEARCHES] * 2))
    assert not warned(pl.concat([SEARCHES.with_columns(SCORE.round())] * 2))
    assert "5 have no attempt" in warned(SEARCHES, subjects={"subject": [*IDS, *"abcde"]})


@pytest.mark.thorough
def test_an_allowed_slip_stands_once_above_the_figures():
    result = audit_equity(transactions=PER_CENT, threshold=0.6, allow_slips=True)
    page = result._repr_html_()
    assert page.count("wrong scale") == 1
    assert page.index("wrong scale") < page.index("<details>")


def test_overlap_reads_ids_as_ids_and_refuses_two_schemes():
    people = {"subject": ["n1", "n2"], "name": ["m.0aaa01", "m.0aaa02"]}
    training = {"mid": ["m.0aaa01"], "name": ["Ann Example"]}
    assert overlap(people, training).table["in_training"].to_list() == ["yes", "no"]
    with pytest.raises(InputError, match="share no id"):
        overlap({"subject": ["n1", "n2"]}, training, match="id")
