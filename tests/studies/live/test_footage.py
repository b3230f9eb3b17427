"""The live audit from video in which photographs walk to a script."""

import re

import polars as pl
import pytest
from footage import Walk, draw_frames, write_video

from faceaudit import InputError, audit_live, load_result
from faceaudit.inputs.images import read_image
from faceaudit.systems.store import open_store

# Three volunteers, of whom the last never appears; a filler who walks by; and a stranger.
WALKERS = ["a", "filler", "stranger", "b"]
SCRIPT = [Walk(who, 1.25 * at, 1.25 * at + 1, route=(0.2, 0.8)) for at, who in enumerate(WALKERS)]
PASSES = "subject,zone,start,end\na,gate,100,101\nc,gate,102.5,103.5\nb,gate,103.75,104.75\n"
STUDY = """
passes = "passes.csv"
thresholds = [0.45, 0.5]
{source}
[[camera]]
name = "cam"
zone = "gate"
clock_offset = 5
start = 105
video = "{video}"
"""
OWN = """system = "dlib"
store = "../walkers"
watchlist = "watchlist.csv"
watchlists.small.size = 2"""


@pytest.fixture(scope="module")
def site(data, tmp_path_factory):
    folder, london = tmp_path_factory.mktemp("site"), data / "london"
    photos = pl.read_csv(london / "manifest.csv", infer_schema=False)
    fronts = photos.filter(role="reference").sort("subject").gather_every(12)
    ids = dict(zip(["stranger", "a", "b", "c", "filler", *"wxyz"], fronts["subject"], strict=True))
    smiling = dict(photos.filter(image_type="smiling_front").select("subject", "path").rows())
    pictures = {walk.who: read_image(london / smiling[ids[walk.who]]) for walk in SCRIPT}
    write_video(folder / "whole.mkv", draw_frames(pictures, SCRIPT, 5, (480, 270), 10), 10)
    fronts.select(
        subject=pl.Series(list(ids)),
        path=f"{london}/" + pl.col("path"),
        role=pl.Series(["probe", *["reference"] * 3, *["filler"] * 5]),
    ).write_csv(folder / "watchlist.csv")
    (folder / "passes.csv").write_text(PASSES)
    return folder


def study(site, video="whole.mkv", source=OWN):
    (site / "study.toml").write_text(STUDY.format(video=video, source=source))
    return site / "study.toml"


def counts(result, metric, condition="main"):
    rows = result.estimates.filter(metric=metric, condition=condition, factor="all")
    return rows.select("events", "trials").row(0)


def test_the_counts_are_the_scripts_and_nothing_of_the_crowd_is_written(site, models, tmp_path):
    study(site)
    before = set(site.rglob("*"))
    result = audit_live(site / "study.toml", models=models, output=tmp_path / "out")
    assert counts(result, "tpir") == counts(result, "tpir", "small") == (2, 3)
    assert counts(result, "fpir") == counts(result, "fpir", "fillers_only") == (1, 2)
    assert counts(result, "fta") == (1, 3)

    assert set(site.rglob("*")) == before
    assert len(open_store(site.parent / "walkers").outcomes) == 8  # The watchlist.
    for file in (file for file in (tmp_path / "out").rglob("*.*") if file.name != ".lock"):
        if file.suffix == ".parquet":
            held = pl.read_parquet(file).drop("passing")
            assert not any(kind.is_nested() or kind == pl.Binary for kind in held.dtypes)
            assert held.width < 16
        else:
            text = file.read_text()
            assert not re.search(r"base64|<image|<img|(-?0\.\d{4,},\s*){16}", text), file.name

    written = tmp_path / "out" / "alert-logs" / "alerts.csv"
    log = f'alerts = "{written}"\nlower_is_closer = true\nlogged_from = 0.5'
    again = audit_live(study(site, source=log))
    assert (counts(again, "tpir"), counts(again, "fpir")[0]) == ((2, 3), 1)


@pytest.mark.parametrize("run", ["alerts", "filler_alerts"])
def test_a_watchlists_log_is_refused_beside_video(site, models, run):
    (site / "other.csv").write_text("time,camera,candidate,score\n")
    with pytest.raises(InputError, match="'small' has a log"):
        audit_live(
            study(site, source=f'{OWN}\nwatchlists.small.{run} = "other.csv"'), models=models
        )


def test_faces_kept_for_review_go_when_the_corrections_come_in(site, models, tmp_path):
    review = tmp_path / "review"
    audit_live(study(site), models=models, review=review)
    sheet = pl.read_csv(review / "review.csv", infer_schema=False)
    assert sheet["candidate"].to_list() == ["filler"]
    assert [file.name for file in review.glob("*.jpg")] == sheet["picture"].to_list()
    with pytest.raises(InputError, match="under way"):
        audit_live(study(site), models=models, review=review)

    fixes = tmp_path / "fixes.csv"
    sheet.with_columns(outcome=pl.lit("mated"), reason=pl.lit("same person")).write_csv(fixes)
    result = audit_live(study(site), models=models, review=review, corrections=fixes)
    assert (counts(result, "fpir")[0], counts(result, "fpir", "uncorrected")[0]) == (0, 1)
    assert not review.exists()


def test_a_video_cut_short_loses_its_passes_openly(site, models, cli, tmp_path):
    whole = (site / "whole.mkv").read_bytes()
    (site / "cut.mkv").write_bytes(whole[: len(whole) * 2 // 5])
    code, printed = cli(
        "live", study(site, "cut.mkv"), "--models", models, "--no-report", "-o", tmp_path
    )
    result = load_result(tmp_path)
    assert (code, "cut.mkv is damaged or cut short" in printed) == (0, True)
    assert (counts(result, "tpir"), counts(result, "tpir", "with_lost")) == ((1, 1), (1, 3))
    assert result.logs["lost"]["subject"].to_list() == ["c", "b"]
