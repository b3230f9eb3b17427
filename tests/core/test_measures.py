"""Grouping by what is measured from the photographs."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from PIL import Image

from faceaudit import InputError, audit_equity, audit_inclusion, embed, verify
from faceaudit.systems.pipeline import Box, Face, Pipeline

# Of twelve probes of 10 by 10 pixels, so many pixels are white. The last has no face.
WHITE = [0, 0, 0, 0, 0, 0, 0, 3, 7, 37, 61, 0]


def corner(images):
    return np.array([[image[-1, -1, 0] or np.nan] for image in images], float)


OWN = {"system": corner, "metric": "l2"}
BOXED = Pipeline(
    "boxed",
    "l2",
    {"revision": "1"},
    1,
    lambda image: [Face(Box(-2, -2, 11, 11))] if image.any() else [],
    lambda image, _: image,
    corner,
)


class Lists:
    name, uploads, list_length, lower_is_closer = "lists", False, 2, True

    def __init__(self):
        self.provenance, self.names = {}, []

    def gallery(self):
        return nullcontext(self)

    def enrol(self, name, image):
        self.names.append(name)
        return True

    def search(self, images):
        return [[(self.names[0], 1.0)] for _ in images]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("measures"), []
    for person, white in enumerate(WHITE):
        for role, shade in (("reference", 20 + 10 * person), ("probe", 21 + 10 * person)):
            pixels = np.full(100, 0 if (person, role) == (11, "probe") else shade, np.uint8)
            pixels[: white if role == "probe" else 0] = 255
            Image.fromarray(pixels.reshape(10, 10)).save(folder / f"{person}-{role}.png")
            rows.append({"subject": person, "role": role, "path": f"{person}-{role}.png"})
    pl.DataFrame(rows).write_csv(folder / "manifest.csv")
    return folder / "manifest.csv"


def trials(result, factor):
    rows = result.estimates.filter(metric="tpir", condition="main", rank=1, factor=factor)
    return dict(rows["group", "trials"].rows())


def test_a_measure_that_is_mostly_zero_from_a_store_alone(manifest, tmp_path):
    store, out = embed(manifest, system=BOXED, output=tmp_path / "store").store, tmp_path / "out"
    result = audit_equity(
        manifest, store=store, by="clipped", min_group=1, output=out, no_report=True
    )
    expected = {"under 2": 7, "2 to under 20": 2, "20 and over": 2, "(not given)": 1}
    assert trials(result, "clipped") == expected
    assert result.record.analysis.personal == []  # Though everyone has one probe.
    assert "1 probe of 12 could not be measured" in (out / "result.json").read_text()
    assert verify(out, inputs=[manifest.parent, tmp_path]).passed


@pytest.mark.parametrize("source", [OWN, {"system": Lists()}])
def test_with_no_box_the_whole_image_is_measured_and_bands_apply(manifest, source):
    result = audit_equity(manifest, **source, environment="dark", bands={"dark": [50]}, min_group=1)
    assert trials(result, "dark") == {"under 50": 11, "50 and over": 1}


def test_whole_numbers_get_whole_cuts(manifest):
    def detect(image):
        last = 7 + int(image[9, 9, 0]) // 10  # The probes' faces are 10 to 20 pixels wide.
        return [Face(Box(0, 0, last, last))] if image.any() else []

    result = audit_equity(manifest, system=replace(BOXED, detect=detect), by="face_size")
    assert result.record.analysis.groups["face_size"] == ["under 14", "14 to 16", "17 and over"]


def test_probes_with_no_face_at_all_still_count(manifest):
    blind = replace(
        BOXED, detect=lambda image: [Face(Box(0, 0, 9, 9))] * int(image[9, 9, 0] % 10 == 0)
    )
    listed = pl.read_csv(manifest).head(8)
    listed = listed.with_columns(path=f"{manifest.parent}/" + pl.col("path"))
    assert trials(audit_equity(listed, system=blind, by="dark"), "dark") == {"(not given)": 4}


def test_a_column_of_ones_own_wins(manifest):
    subjects = pl.DataFrame({"subject": range(12), "dark": [0.5, 1.5] * 6})
    result = audit_equity(manifest, **OWN, subjects=subjects, by="dark")
    assert trials(result, "dark") == {"0.5": 6, "1.5": 6}
    assert result.record.analysis.personal == ["dark"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (OWN | {"by": "face_size"}, "face_size cannot be measured, since corner"),
        ({"system": Lists(), "by": "roll"}, "roll cannot be measured"),
        ({"system": BOXED, "by": "yaw"}, "yaw is measured from landmarks"),
        ({"embeddings": np.eye(24), "metric": "l2", "by": "dark"}, "needs photographs"),
        (OWN | {"by": "dark", "bands": {"dark": "none"}}, "can only be banded"),
        (OWN | {"by": "blur"}, "can measure face_size, sharpness"),
    ],
)
def test_what_cannot_be_measured_is_refused_by_name(manifest, options, message):
    with pytest.raises(InputError, match=message):
        audit_equity(manifest, **options)


def test_yaw_tells_londons_frontal_views_from_its_three_quarter_ones(london):
    result = audit_equity(**london, by="yaw", bands={"yaw": [20]})
    searches = result.transactions.filter("mated")
    view = pl.col("image_type").cast(pl.String).str.extract("(front|3quarter|profile)")
    counts = {(v, band): n for v, band, n in searches.group_by(view, "yaw").len().rows()}
    assert counts["front", "under 20"] == 102
    assert counts["3quarter", "20 and over"] >= 200
    assert trials(result, "yaw")["(not given)"] == searches.filter(~pl.col("acquired")).height


def test_an_inclusion_trial_has_the_measures_of_its_probe(manifest):
    subjects = pl.DataFrame({"subject": range(12), "in_training": ["yes", "no"] * 6})
    seen = []
    counting = replace(BOXED, describe=lambda images: seen.extend(images) or corner(images))
    result = audit_inclusion(
        manifest,
        subjects=subjects,
        system=counting,
        fillers=np.array([[200.0], [220.0]]),
        by="clipped",
        bands={"clipped": [5]},
        min_group=1,
    )
    assert trials(result, "clipped") == {"under 5": 20, "5 and over": 3, "(not given)": 1}
    assert result.record.analysis.personal == ["in_training"]
    assert len(seen) == 23  # Each face is embedded once.
