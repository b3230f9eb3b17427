"""Galleries by recipe, their sizes, and the same study run on a black box."""

import tomllib
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from faceaudit import InputError, audit_equity, load_result
from faceaudit.simulate.embeddings import StudyDesign, simulate_study

RECIPES = """
[galleries.balanced]
balance = ["ethnicity", "gender"]
size = 120

[galleries.tripled]
shares.ethnicity = { A = 3, B = 1, C = 1 }
size = 100
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("galleries")
    files = simulate_study(StudyDesign(60, 3, 300, 32), np.random.default_rng(3)).save(folder)
    (folder / "study.toml").write_text(
        'manifest = "manifest.csv"\nsubjects = "subjects.csv"\nby = ["ethnicity"]\n'
        "thresholds = [0.5, 0.55]\n" + RECIPES
    )
    return files | {"study": folder / "study.toml", "metric": "cosine"}


def members(folder, name, study):
    fillers = pl.read_csv(folder / f"{name}.csv").filter(role="filler")
    return fillers.join(pl.read_csv(study["subjects"]), left_on="candidate", right_on="subject")


def test_each_list_has_its_recipe_s_make_up(cli, study, tmp_path):
    assert cli("galleries", "--study", study["study"], "-o", tmp_path)[0] == 0
    balanced = members(tmp_path, "balanced", study).group_by("ethnicity", "gender").len()
    assert balanced["len"].to_list() == [20] * 6
    tripled = members(tmp_path, "tripled", study).group_by("ethnicity").len()
    assert dict(tripled.rows()) == {"A": 60, "B": 20, "C": 20}

    code, printed = cli("galleries", "--study", study["study"], "--seed", 1, "-o", tmp_path)
    assert (code, "may be enrolled already" in printed) == (2, True)


def test_lists_that_cannot_measure_false_matches_say_so(cli, write, tmp_path):
    rows = "subject,path,role\na,1.jpg,reference\na,2.jpg,probe\n"
    for name, more in (("alone", ""), ("filled", ",3.jpg,filler\n")):
        code, printed = cli("galleries", write(f"{name}.csv", rows + more), "-o", tmp_path / name)
        assert (code, "Every search is mated" in printed) == (0, not more)


def as_frvt(file):
    pl.read_csv(file).select(
        searchId="probe",
        candidateRank=pl.int_range(pl.len()).over("probe"),
        searchRetCode=0,
        isAssigned=1,
        templateId="candidate",
        score="score",
    ).write_csv(file, separator=" ")


@pytest.mark.thorough
def test_a_black_box_gives_the_estimates_of_its_embeddings(cli, study, black_box, tmp_path):
    cli("galleries", "--study", study["study"], "-o", tmp_path / "lists")
    for gallery in ("main", "balanced", "tripled"):
        black_box(study, tmp_path / "lists", gallery, 50).write_csv(tmp_path / f"{gallery}.txt")
    returned = {name: {"scores": tmp_path / f"{name}.txt"} for name in ("balanced", "tripled")}
    sealed = audit_equity(
        subjects=study["subjects"],
        by="ethnicity",
        threshold=[0.5, 0.55],
        scores=tmp_path / "main.txt",
        format="candidates",
        truth=tmp_path / "lists" / "truth.csv",
        galleries=returned,
    )
    opened = audit_equity(**study).estimates.filter(
        pl.col("rank").fill_null(0) <= 50,
        ~pl.col("condition").str.starts_with("fillers"),
        pl.col("metric") != "fte",
    )
    assert opened.filter(metric="fpir")["events"].min() > 0
    assert_frame_equal(sealed.estimates.drop("gallery_size"), opened.drop("gallery_size"))

    # With the study's own lists at hand, sizes are known and a swapped file is noticed.
    for gallery in ("main", "balanced"):
        as_frvt(tmp_path / f"{gallery}.txt")
    listed = {"study": study["study"], "format": "frvt", "truth": tmp_path / "lists" / "truth.csv"}
    recipes = tomllib.loads(study["study"].read_text())["galleries"]
    recipes["balanced"]["scores"] = tmp_path / "balanced.txt"
    sized = audit_equity(**listed, scores=tmp_path / "main.txt", galleries=recipes).estimates
    both = pl.col("condition").is_in(["main", "balanced"])
    assert_frame_equal(sized.filter(both), opened.filter(both))
    recipes["balanced"]["scores"] = tmp_path / "main.txt"
    with pytest.raises(InputError, match="not on this gallery's list"):
        audit_equity(**listed, scores=tmp_path / "main.txt", galleries=recipes)


@pytest.mark.thorough
def test_tripling_a_group_s_share_shifts_its_false_matches_and_equal_shares_do_not(tmp_path):
    files = simulate_study(StudyDesign(600, 4, 9000, 64), np.random.default_rng(0)).save(tmp_path)
    shares = {"equal": (1, 1, 1), "tripled": (3, 1, 1)}
    galleries = {
        name: {"shares": {"ethnicity": dict(zip("ABC", of, strict=True))}, "size": 3000}
        for name, of in shares.items()
    }
    galleries["drawn"] = {"where": {"gender": "female"}, "balance": "ethnicity", "size": 3000}
    result = audit_equity(
        **files, metric="cosine", threshold=0.48, by="ethnicity", galleries=galleries
    )
    tests = result.interactions.filter(metric="fpir", threshold=0.48, across="condition")
    shifted = tests.filter(level="tripled", versus_level="equal", verdict="differs")
    assert shifted.select("group", "versus", pl.col("difference") > 0).rows() == [
        ("A", "B", True),
        ("A", "C", True),
    ]
    alike = tests.filter(level="drawn", versus_level="equal")["verdict"]
    assert (len(alike), "differs" in alike) == (3, False)
    spread = result.summaries.filter(metric="fpir", summary="spread_change", versus="equal")
    assert dict(spread.select("condition", pl.col("verdict") == "differs").rows()) == {
        "tripled": True,
        "drawn": False,
    }


@pytest.fixture
def dated(write):
    """One probe at 0, its reference at 9, and fillers at 1 to 4, photographed in later years."""
    manifest = write("m.csv", "subject,role\na,reference\na,probe\n")
    return {
        "manifest": manifest,
        "embeddings": write("e.npy", np.array([[9.0], [0.5]])),
        "fillers": write("f.npy", np.array([[1.0], [2.0], [3.0], [4.0]])),
        "filler_attributes": write("f.csv", "taken\n2014-05-01\n2015-12-31\n2016-01-01\n2020\n"),
        "metric": "l2",
    }


def test_a_filter_keeps_the_fillers_of_its_years(dated):
    galleries = {
        "old": {"where": {"taken": {"before": 2016}}},
        "new": {"where": {"Taken": {"from": 2016}}},
    }
    found = audit_equity(**dated, threshold=2, galleries=galleries).variants
    assert found.filter(mated=False)["condition", "score", "gallery_size"].rows() == [
        ("old", 0.5, 2),
        ("new", 2.5, 2),
    ]


def test_a_date_is_a_bound_for_dates_in_any_plain_spelling(dated, write):
    galleries = {"new": {"where": {"taken": {"from": date(2016, 1, 2)}}}}
    write("f.csv", "taken\n31/12/2015\n1 Jan 2016\n02/01/2016\n2020:03:01 10:00:00\n")
    found = audit_equity(**dated, threshold=2, galleries=galleries).variants
    assert found.filter(mated=False)["score", "gallery_size"].rows() == [(2.5, 2)]
    write("f.csv", "taken\n" + "02/01/2016\n" * 4)
    with pytest.raises(InputError, match="day or the month first"):
        audit_equity(**dated, galleries=galleries)


@pytest.mark.parametrize(
    ("recipe", "said"),
    [
        ({"size": 5}, "only 4 fillers"),
        ({"balance": "sex"}, "no attribute 'sex'"),
        ({"where": {"taken": {"from": 2030}}}, "no filler meets"),
        ({"sise": 2}, "no such key"),
    ],
)
def test_a_recipe_that_cannot_be_met_is_refused(dated, recipe, said):
    with pytest.raises(InputError, match=said):
        audit_equity(**dated, galleries={"mine": recipe})


@pytest.mark.thorough
def test_nested_galleries_only_ever_add_errors_and_scale_to_a_larger_one(study, pick, tmp_path):
    audit_equity(**study, deployed_size=900, daily_searches=50, output=tmp_path)
    result = load_result(tmp_path)
    every = pl.concat([result.variants, result.transactions]).filter("acquired", mated=False)
    small, larger, whole = (
        every.filter(condition=name)["score"] for name in ("fillers_10", "fillers_100", "main")
    )
    assert (small <= larger).all()
    assert (larger <= whole).all()
    assert (small < whole).any()

    tested, found = pick(result.estimates, "fpir", threshold=0.5), result.record.projections[0]
    assert tested["low"] < found.low < found.value < found.high <= 1 - (1 - tested["high"]) ** 3
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Extrapolated, not measured" in page
    assert "At most" in page
    places = [page.rindex(f">({letter}) ") for letter in "abcdef"]
    assert places == sorted(places)
    assert "These data cannot answer this." in page[places[4] : places[5]]
    assert "These data cannot answer this." not in page[places[5] :]
