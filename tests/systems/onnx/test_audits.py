"""A recogniser described in ten lines, through every audit."""

from pathlib import Path

import nibabel
import numpy as np
import polars as pl
import pytest
from footage import Walk, draw_frames, write_video

import faceaudit
from faceaudit.inputs.images import read_image
from faceaudit.simulate.head import simulate_head


@pytest.fixture
def acme(network, describe, models):
    """It compares thumbnails of aligned faces, which is enough for one studio's photographs."""
    network(cell=8)
    path = describe(detector='"hog"')
    assert len(path.read_text().splitlines()) == 10
    return {"system": str(path), "models": models}


@pytest.fixture
def photos(data):
    table = pl.read_csv(data / "london" / "manifest.csv", infer_schema=False)
    fronts = table.filter(pl.col("image_type").str.ends_with("front"))
    people = fronts["subject"].unique().sort().gather_every(10).to_list()
    kept = fronts.filter(pl.col("subject").is_in(people)).sort("subject", "image_type")
    return kept.select("subject", "role", path=f"{data}/london/" + pl.col("path"))


def test_equity_and_inclusion(acme, photos, tmp_path, pick):
    photos.head(8).write_csv(tmp_path / "manifest.csv")
    photos.tail(2).head(1).with_columns(role=pl.lit("filler")).write_csv(tmp_path / "fillers.csv")
    acme |= {"store": tmp_path / "store", "fillers": tmp_path / "fillers.csv"}
    acme["min_group"] = 2
    equity = faceaudit.audit_equity(tmp_path / "manifest.csv", **acme)
    found = pick(equity.estimates, "tpir", rank=1)
    assert (found["events"], found["trials"]) == (4, 4)

    people = photos.head(8).gather_every(2)
    people.select("subject", in_training=pl.Series(["yes", "no"] * 2)).write_csv(tmp_path / "s.csv")
    result = faceaudit.audit_inclusion(
        tmp_path / "manifest.csv", subjects=tmp_path / "s.csv", **acme
    )
    found = pick(result.estimates, "tpir", rank=1)
    assert (found["events"], found["trials"]) == (8, 8)


def test_live(acme, photos, write, tmp_path):
    watchlist = photos.filter(role="reference").head(2).with_columns(subject=pl.Series(["a", "b"]))
    watchlist.write_csv(tmp_path / "watchlist.csv")
    pictures = {"a": read_image(Path(watchlist["path"][0]))}
    frames = draw_frames(pictures, [Walk("a", 0, 2)], 4, (480, 270), 5)
    write_video(tmp_path / "gate.mkv", frames, 5)
    write("passes.csv", "subject,zone,start,end\na,gate,0,2\nb,gate,2.5,3.5\n")
    study = """
        system = "acme.toml"
        watchlist = "watchlist.csv"
        passes = "passes.csv"
        thresholds = [0.8]
        camera = [{name = "cam", zone = "gate", start = 0, video = "gate.mkv"}]
    """
    result = faceaudit.audit_live(write("study.toml", study), models=acme["models"])
    rows = result.estimates.filter(metric="tpir", condition="main", factor="all")
    assert rows.select("events", "trials").row(0) == (1, 2)


@pytest.mark.thorough
def test_mri(acme, write, tmp_path):
    for at in range(2):
        volume, _ = simulate_head(np.random.default_rng(at), voxel=4.0)
        nibabel.save(nibabel.Nifti1Image(volume.values, volume.affine), tmp_path / f"{at}.nii")
    manifest = write("scans.csv", "subject,path,role\na,0.nii,scan\nb,1.nii,scan\n")
    result = faceaudit.audit_mri(manifest, **acme)
    assert result.transactions.filter(condition="main")["rank"].to_list() == [1, 1]
