"""Groups within each condition, and errors against the share of pictures discarded."""

import io
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from rich.console import Console

import faceaudit
from faceaudit.core.record import Condition
from faceaudit.core.result import analyse, page_of


def london(small=0):
    """No face in the dark for 13 of 13 and 19 of 69, and enough daylight to hide the gap."""
    rows = [
        (f"{group}{i}", group, light, light == "day" or i >= lost)
        for group, people, lost in (("black", 13, 13), ("white", 69, 19), ("few", small, small))
        for i in range(people)
        for light in ["dark", *["day"] * 10]
    ]
    frame = pl.DataFrame(rows, ["subject", "ethnicity", "light", "acquired"], orient="row")
    is_missed = pl.col("subject").is_in(["white0", "white1", "white2"])
    score = pl.when("acquired").then(pl.when(is_missed).then(0.1).otherwise(0.9))
    return frame.with_columns(mated=True, score=score)


def audit(study, frame, **options):
    options |= {"by": "ethnicity", "environment": "light", "threshold": 0.5}
    if study == "equity":
        return faceaudit.audit_equity(transactions=frame, **options)
    pairs = frame.rename({"subject": "subject_a"}).with_columns(subject_b="subject_a")
    return faceaudit.audit_pairs(scores=pairs, **options)


def terminal(result):
    console = Console(file=io.StringIO(), width=1000)
    console.print(page_of(result).terminal(result))
    return console.file.getvalue()


@pytest.mark.parametrize("study", ["equity", "pairs"])
def test_a_gap_in_the_dark_leads_the_first_page(study, tmp_path):
    result = audit(study, london(small=3), output=tmp_path / "out")
    assert not result.differs
    rates = result.tables["within"].filter(metric="fta", factor="ethnicity:light")
    counts = {group: rest for group, *rest in rates["group", "events", "trials"].rows()}
    assert (counts["black:dark"], counts["white:dark"]) == ([13, 13], [19, 69])
    assert not result.tables["within"]["group"].str.contains("few").any()
    assert set(result.tables["within_gaps"].filter(verdict="differs")["level"]) == {"dark"}
    assert "light" in result.interactions["across"]
    said = "“dark”, group “black” was {} more often: 100% (13 of 13), against 27.5% (19 of 69)"
    said = said.format(page_of(result).read(result)[1].miss.verb)
    lines = terminal(result).splitlines()
    assert said in next(line for line in lines if line.startswith("Who fares worst"))
    assert "ethnicity" not in next(line for line in lines if line.startswith("Not known"))
    assert said in (tmp_path / "out/report.html").read_text()


def test_gaps_within_conditions_allow_for_how_many_were_tried():
    result = audit("equity", london())
    gaps = result.tables["within_gaps"]
    tried = gaps.height + result.comparisons["primary"].sum()
    assert gaps["p_adjusted"].min() == pytest.approx(gaps["p"].min() * tried, abs=0)


def test_a_gap_among_degraded_probes_leads_the_first_page():
    day, dark = (
        faceaudit.audit_equity(transactions=london().filter(light=x), by="ethnicity", threshold=0.5)
        for x in ("day", "dark")
    )
    conditions = {"dark_3": Condition(description="Darkened", kind="degraded")}
    analysis = day.record.analysis.model_copy(update={"conditions": conditions})
    variants = dark.transactions.with_columns(condition=pl.lit("dark_3", pl.Categorical))
    record = day.record.model_copy(update={"analysis": analysis})
    said = "In the simulated condition “dark_3”, group “black” was missed more often: 100% (13 of"
    assert said in terminal(analyse(record, day.transactions, variants)).split("Not known")[0]


def pictures():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(40), 3)
    quality = rng.integers(1, 12, 120) + 3.0 * (person % 2)
    vectors = rng.normal(size=(40, 8))[person] + rng.normal(size=(120, 8)) * 3 / quality[:, None]
    quality[[4, 50]] = np.nan
    columns = {
        "subject": [f"p{i}" for i in person],
        "group": ["ab"[i % 2] for i in person],
        "q": pl.Series(quality, nan_to_null=True),
    }
    return pl.DataFrame(columns), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def assert_as_a_loop(table, attempts, miss, false_match):
    """``attempts`` are each the two groups, whether mated, the score and the quality."""
    mated = [one for one in attempts if one[2]]
    assert table["discarded"].unique().sort().to_list() == [step / 20 for step in range(11)]
    for step in range(11):
        cuts = {one[4] for one in mated}
        cut = max(c for c in cuts if 20 * sum(one[4] < c for one in mated) <= step * len(mated))
        for group in ("all", "a", "b"):
            own = [one for one in attempts if group == "all" or one[0] == one[1] == group]
            passed = [one[3] >= 0.7 for one in own if one[2] and one[4] >= cut]
            events = {
                miss: passed if miss == "tpir" else [not one for one in passed],
                false_match: [one[3] >= 0.7 for one in own if not one[2] and one[4] >= cut],
                "discard_rate": [one[4] < cut for one in own if one[2]],
            }
            for metric, each in events.items():
                row = table.filter(metric=metric, group=group, discarded=step / 20)
                if row["value"][0] is not None or step < 5:
                    assert row["events", "trials"].rows() == [(sum(each), len(each))]


@pytest.mark.parametrize("source", ["embeddings", "scores"])
def test_a_pair_is_discarded_for_its_worse_picture(source):
    manifest, vectors = pictures()
    rows, options = manifest.rows(), {"by": "group", "quality": "Q", "threshold": 0.7}
    pairs = [(*rows[i], *rows[j], vectors[i] @ vectors[j]) for i, j in combinations(range(120), 2)]
    if source == "scores":
        names = [*(name + side for side in ("_a", "_b") for name in manifest.columns), "score"]
        result = faceaudit.audit_pairs(scores=pl.DataFrame(pairs, names, orient="row"), **options)
    else:
        result = faceaudit.audit_pairs(manifest, embeddings=vectors, metric="cosine", **options)
    attempts = [(g, h, a == b, s, min(q or -1, r or -1)) for a, g, q, b, h, r, s in pairs]
    assert_as_a_loop(result.tables["discard"], attempts, "fnmr", "fmr")


def test_searches_are_discarded_and_can_be_verified_and_forgotten(tmp_path):
    manifest, vectors = pictures()
    frame = manifest.with_columns(mated=pl.int_range(120) % 3 > 0, score=abs(vectors[:, 0]) + 0.4)
    out = tmp_path / "out"
    faceaudit.audit_equity(transactions=frame, by="group", quality="q", threshold=0.7, output=out)
    assert "Discarded, by group" in (out / "report.html").read_text()
    for gone in (None, "p7"):
        if gone:
            faceaudit.forget(gone, out)
        attempts = [(g, g, m, s, q or -1) for who, g, q, m, s in frame.rows() if who != gone]
        assert_as_a_loop(faceaudit.load_result(out).tables["discard"], attempts, "tpir", "fpir")
        assert faceaudit.verify(out).passed


def test_a_search_of_embeddings_takes_its_probes_quality():
    manifest, vectors = pictures()
    manifest = manifest.with_columns(role=pl.Series(["reference", "probe", "probe"] * 40))
    result = faceaudit.audit_equity(manifest, embeddings=vectors, metric="cosine", quality="q")
    found = result.transactions.filter("mated")["picture_quality"]
    assert found.sort().to_list() == manifest.filter(role="probe")["q"].sort().to_list()


@pytest.mark.parametrize("audit", [faceaudit.audit_equity, faceaudit.audit_pairs])
@pytest.mark.parametrize(("column", "said"), [("group", "a number"), ("absent", "no column")])
def test_a_quality_that_is_no_number_is_refused(audit, column, said):
    manifest, vectors = pictures()
    with pytest.raises(faceaudit.InputError, match=said):
        audit(manifest, embeddings=vectors, metric="cosine", quality=column)
