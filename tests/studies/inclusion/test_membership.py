"""Whether an outsider could tell who was trained on: on real faces, and against a literal loop."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

from faceaudit import audit_inclusion, forget, load_result, verify


def figures(result):
    rows = result.estimates.filter(pl.col("metric").str.starts_with("membership")).to_dicts()
    return {row["condition"]: row for row in rows}


def simulated(spread=0.5, people=40, trained=20):
    """People with two to four images, which lie ``spread`` times as far apart if trained on."""
    rng = np.random.default_rng(0)
    person = np.arange(people).repeat(2 + np.arange(people) % 3)
    centres = rng.normal(size=(people, 16))[person]
    noise = 0.4 * rng.normal(size=(2, len(person), 16))
    fillers = rng.normal(size=(50, 16))
    return {
        "manifest": pl.DataFrame(
            {"subject": [f"s{n}" for n in person], "in_training": person < trained}
        ),
        "embeddings": centres + noise[0] * np.where(person < trained, spread, 1)[:, None],
        "control": centres + noise[1],
        "fillers": fillers,
        "control_fillers": fillers,
        "metric": "l2",
    }


def literal(manifest, vectors, without=None):
    """The area, and how many of those trained on are closer than all but a tenth of the others."""
    means = {True: [], False: []}
    for (name, trained), own in manifest.with_row_index().group_by("subject", "in_training"):
        pairs = combinations(vectors[own["index"]], 2)
        if name != without:
            means[trained].append(np.mean([np.linalg.norm(a - b) for a, b in pairs]))
    bar = sorted(means[False])[len(means[False]) // 10]
    area = np.mean([a < b for a in means[True] for b in means[False]])
    return area, sum(a < bar for a in means[True])


def test_the_effect_of_training_on_real_faces_is_found(data):
    folder = data / "inclusion"
    result = audit_inclusion(
        folder / "manifest.csv",
        subjects=folder / "subjects.csv",
        embeddings=folder / "model.npy",
        fillers=folder / "model-fillers.npy",
        control=folder / "control.npy",
        control_fillers=folder / "control-fillers.npy",
        metric="cosine",
    )
    found = result.estimates.filter(metric="tpir", condition="main", rank=1, factor="in_training")
    assert found["group", "events", "trials"].rows() == [("no", 14, 68), ("yes", 29, 68)]
    assert result.differs
    assert figures(result)["main"]["value"] == pytest.approx(0.5614, abs=5e-5)
    assert figures(result)["net_of_control"]["low"] > 0
    assert figures(result)["fpr_0.01"]["method"] == "needs 100 people not trained on"
    assert "did not show that they could" in result._repr_html_()


def test_the_figures_are_a_loops_before_and_after_someone_is_forgotten(tmp_path):
    given = simulated(0.85)
    audit_inclusion(**given, output=tmp_path / "out", no_report=True)
    for gone in (None, "s3"):
        if gone:
            forget(gone, tmp_path / "out")
        found = figures(load_result(tmp_path / "out"))
        (area, picked), (control, _) = (
            literal(given["manifest"], given[name], gone) for name in ("embeddings", "control")
        )
        values = [found[name]["value"] for name in ("main", "control", "net_of_control")]
        assert values == pytest.approx([area, control, area - control])
        assert (found["fpr_0.1"]["events"], found["main"]["subjects"]) == (picked, 40 - bool(gone))
        assert all(row["threshold"] is None for row in found.values())
        assert verify(tmp_path / "out").passed


@pytest.mark.parametrize(
    ("design", "said"),
    [
        ({"spread": 0.5}, "better than with the control"),
        ({"spread": 2}, "differ the other way"),
        ({"trained": 2}, "too few people have two usable images"),
    ],
)
def test_the_page_answers(design, said):
    assert said in audit_inclusion(**simulated(**design))._repr_html_()


def test_someone_without_two_faces_is_said_to_be_left_out():
    given = simulated()
    given["embeddings"][0] = np.nan
    result = audit_inclusion(**given)
    assert [figures(result)[name]["subjects"] for name in ("control", "net_of_control")] == [40, 39]
    assert "leaves out 1 person" in result._repr_html_()
