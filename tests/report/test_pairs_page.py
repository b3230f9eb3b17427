import re

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtri

from faceaudit import audit_pairs
from faceaudit.core.result import page_of
from faceaudit.simulate.scores import simulate_pairs


@pytest.fixture(scope="module")
def study():
    scores, subjects = simulate_pairs(np.random.default_rng(0), people=240, others=90)
    few = pl.when(pl.int_range(pl.len()) < 3).then(pl.lit("Few")).otherwise("ethnicity")
    return scores, subjects.with_columns(ethnicity=few)


def audit(scores, subjects, **options):
    return audit_pairs(scores=scores, subjects=subjects, by="ethnicity", **options)


@pytest.fixture(scope="module")
def result(study):
    return audit(*study, threshold=0.5)


def test_the_first_page_names_who_fares_worse(result):
    assert re.findall("“(.)” fares worse than", result._repr_html_()) == ["C", "B"]


@pytest.mark.thorough
def test_the_report_speaks_only_of_pairs(result):
    page = page_of(result).files(result)["report.html"].decode()
    words = re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.S)
    assert not re.findall(r"(?i)\b(?:search|galler|rank|tpir)\w*", words)


@pytest.mark.parametrize("sign", [1, pytest.param(-1, marks=pytest.mark.thorough)])
def test_det_curves_mark_the_operating_point_and_leave_out_a_small_group(study, result, sign):
    if sign < 0:
        distances = study[0].with_columns(-pl.col("score"))
        result = audit(distances, study[1], threshold=-0.5, lower_is_closer=True)
    everyone, groups = result.plot("det").axes
    assert len(groups.lines) == 3
    mated = pl.col("subject_a") == pl.col("subject_b")
    passed = [(study[0].filter(kind)["score"] >= 0.5).mean() for kind in (~mated, mated)]
    (line,) = everyone.lines
    assert line.get_xydata()[line.get_markevery()[0]] == pytest.approx([passed[0], 1 - passed[1]])
    assert everyone.xaxis.get_transform().transform([0.01]) == pytest.approx(ndtri(0.01))


def test_without_ids_the_page_first_says_that_ranges_are_too_narrow():
    page = audit_pairs(genuine=[3, 5, 8], impostor=[1, 2, 6], threshold=4)._repr_html_()
    assert page.index("too narrow") < page.index("1 of 3")


@pytest.mark.thorough
@pytest.mark.parametrize("mated", [True, False])
def test_one_kind_of_pair_is_enough(study, mated):
    scores = study[0].filter((pl.col("subject_a") == pl.col("subject_b")) == mated)
    result = audit(scores, study[1], threshold=0.5)
    page = page_of(result).files(result)["report.html"].decode()
    assert f"there were no image pairs of {'two people' if mated else 'one person'}" in page


@pytest.mark.thorough
def test_forty_groups_are_in_the_tables_only():
    scores, subjects = simulate_pairs(np.random.default_rng(0), people=800)
    subjects = subjects.with_columns(ethnicity=pl.format("g{}", pl.int_range(pl.len()) // 20))
    result = audit(scores, subjects, threshold=0.5)
    page = page_of(result).files(result)["report.html"].decode()
    assert "is in the table only" in page
    assert "g39" in page[page.index('id="scores"') :].partition("</table>")[0]
    assert len(result.plot("det").axes) == 1
    assert "g39" in result.table("markdown")
