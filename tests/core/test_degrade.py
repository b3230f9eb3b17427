"""``--degrade``: each level is what it says, and each condition is an audit of altered files."""

import hashlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import faceaudit
from faceaudit.inputs.images import read_image
from faceaudit.systems.degrade import MASK_COLOUR, Level, eyes_of, levels_of
from faceaudit.systems.pipeline import Box, Face

EYES = np.array([[60.0, 50.0], [140.0, 50.0]])
KINDS = ["dark", "blur", "jpeg", "small", "covered"]


def grey(values):
    return np.broadcast_to(np.asarray(values, np.uint8)[..., None], (240, 200, 3)).copy()


@pytest.mark.parametrize(("level", "coded"), [(1, 137), (2, 71), (3, 34)])
def test_a_stop_halves_the_light(level, coded):
    """In sRGB, a quarter, a sixteenth and a sixty-fourth of white are 137, 71 and 34."""
    assert np.median(Level("dark", level).apply(grey(255), EYES, [0])) == coded


def test_noise_follows_the_seed():
    first, again, other = (Level("dark", 3).apply(grey(128), EYES, [s]) for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("level", "sigma"), [(1, 3.2), (2, 6.4), (3, 12.8)])
def test_blur_is_a_share_of_the_distance_between_the_eyes(level, sigma):
    edge = Level("blur", level).apply(grey(255 * (np.arange(200) >= 100)), EYES, [0])
    spread = np.diff(edge[120, :, 0].astype(float)) / 255
    assert np.sqrt(spread @ (np.arange(199) - 99) ** 2) == pytest.approx(sigma, rel=0.05)


@pytest.mark.parametrize(("cycles", "survives"), [(2, True), (8, False)])
def test_ten_pixels_between_the_eyes_hold_at_most_five_stripes(cycles, survives):
    stripes = grey(128 + 100 * np.sin(2 * np.pi * cycles * np.arange(200) / 80))
    kept = Level("small", 2).apply(stripes, EYES, [0])[:, 40:160].std() / stripes.std()
    assert kept > 0.8 if survives else kept < 0.1


@pytest.mark.parametrize(("level", "top"), [(1, 118), (2, 90), (3, 70)])
def test_the_cover_starts_below_the_eyes_and_leaves_the_original(level, top):
    image = grey(0)
    covered = (Level("covered", level).apply(image, EYES, [0]) == MASK_COLOUR).all(axis=2)
    assert covered[:, 100].argmax() == top
    assert not image.any()


def test_each_level_of_compression_loses_more():
    image = grey(np.random.default_rng(0).integers(0, 256, (240, 200)))
    lost = [
        np.abs(one.apply(image, EYES / 2, [0]) - 1.0 * image).mean() for one in levels_of(["jpeg"])
    ]
    assert 0 < lost[0] < lost[1] < lost[2]


def test_the_eyes_are_between_dlibs_corners():
    points = np.array([[150.0, 50], [130, 50], [50, 50], [70, 50], [100, 100]])
    assert np.array_equal(eyes_of(grey(0), Face(Box(0, 0, 9, 9), dlib_points=points)), EYES)


def thumbnails(images):
    """A system that finds no face in a very dark picture."""
    rows = np.array([np.asarray(Image.fromarray(one).resize((4, 4))).ravel() for one in images])
    return np.where(rows.max(axis=1, keepdims=True) < 45, np.nan, rows - 128.0)


SYSTEM = {"system": thumbnails, "metric": "cosine", "by": "team"}


@pytest.fixture
def manifest(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for person in range(12):
        face = rng.integers(30, 220 if person % 2 else 130, (4, 4, 3))
        for role in ("reference", "probe"):
            path = tmp_path / f"{person}-{role}.png"
            pixels = (face + rng.integers(-25, 25, face.shape)).astype(np.uint8)
            Image.fromarray(pixels).resize((64, 64)).save(path)
            rows.append({"subject": f"p{person}", "path": str(path), "role": role})
            rows[-1]["team"] = "ab"[person % 2]
    return pl.DataFrame(rows)


def altered(manifest, level, seed):
    """The manifest with degraded files for its probes."""
    paths = []
    for path, role in manifest.select("path", "role").iter_rows():
        if role == "probe":
            file = Path(path)
            image, digest = read_image(file), hashlib.sha256(file.read_bytes()).hexdigest()
            pixels = level.apply(image, eyes_of(image, None), [seed, int(digest, 16)])
            path = f"{path}.{level.name}.png"
            Image.fromarray(pixels).save(path)
        paths.append(path)
    return manifest.with_columns(path=pl.Series(paths))


def counts(result, condition):
    rows = result.estimates.filter(
        pl.col("metric").is_in(["tpir", "fpir", "fnmr", "fmr", "fta"]),
        pl.col("threshold").is_null() | (pl.col("threshold") == result.record.analysis.threshold),
        condition=condition,
    )
    return set(rows.select("metric", "rank", "threshold", "group", "events", "trials").rows())


def listed(manifest):
    first, second = (manifest.filter(role=role).select("path") for role in ("reference", "probe"))
    pairs = first.join(second, how="cross").rename({"path": "path_a", "path_right": "path_b"})
    return {"pairs": pairs}


@pytest.mark.parametrize(
    ("audit", "more"),
    [
        (faceaudit.audit_equity, lambda _: {}),
        (faceaudit.audit_pairs, lambda _: {}),
        (faceaudit.audit_pairs, lambda _: {"template": "subject"}),
        (faceaudit.audit_pairs, listed),
    ],
)
def test_a_condition_is_the_audit_of_altered_files(manifest, audit, more):
    common = SYSTEM | {"threshold": 0.6, "seed": 3, "allow_slips": True}
    result = audit(manifest, degrade="dark,covered", **common, **more(manifest))
    assert counts(result, "main") == counts(audit(manifest, **common, **more(manifest)), "main")
    for level in (Level("dark", 2), Level("covered", 3)):
        files = altered(manifest, level, 3)
        expected = counts(audit(files, **common, **more(files)), "main")
        assert counts(result, level.name) == expected != counts(result, "main")


@pytest.mark.parametrize(
    ("audit", "target"),
    [(faceaudit.audit_equity, "target_fpir"), (faceaudit.audit_pairs, "target_fmr")],
)
def test_the_page_and_a_level_that_loses_every_face(manifest, tmp_path, audit, target):
    audit(manifest, degrade="dark", output=tmp_path / "out", **SYSTEM, **{target: 0.2})
    result = faceaudit.load_result(tmp_path / "out")
    analysis = result.record.analysis
    assert analysis.conditions["dark_3"].thresholds == analysis.thresholds
    lost = result.estimates.filter(condition="dark_3", metric="fta", factor="all")
    assert lost["value"].to_list() == [1]
    page = (tmp_path / "out/report.html").read_text("utf-8")
    for words in ("conditions are simulated", "6 stops less exposure", "each level of dark"):
        assert words in page
    assert "make-up" not in page
    assert "(with the gallery)" not in page
    assert "dark_1" in {*result.interactions["level"], *result.interactions["versus_level"]}


def test_references_are_embedded_once_and_the_store_holds_only_real_pictures(manifest, tmp_path):
    seen = []

    class Counting:
        name, metric, provenance = "counting", "cosine", {"revision": "1"}

        def embed(self, images):
            seen.extend(images)
            return thumbnails(images)

    def stored():
        return {file.name: file.read_bytes() for file in (tmp_path / "store").iterdir()}

    faceaudit.audit_equity(manifest, system=Counting(), store=tmp_path / "store")
    before = stored()
    faceaudit.audit_equity(manifest, system=Counting(), store=tmp_path / "store", degrade=KINDS)
    assert len(seen) == 24 + 12 * 15
    assert stored() == before
    with pytest.raises(faceaudit.InputError, match="a store alone"):
        faceaudit.audit_equity(manifest, store=tmp_path / "store", degrade="dark")


@pytest.mark.parametrize("audit", [faceaudit.audit_equity, faceaudit.audit_pairs])
def test_refused_with_no_photographs_or_an_unknown_kind(manifest, audit):
    with pytest.raises(faceaudit.InputError, match="alters photographs"):
        audit(manifest, embeddings=np.eye(24), metric="cosine", degrade="dark")
    with pytest.raises(faceaudit.InputError, match="alters photographs"):
        audit(scores={"score": [1, 0], "mated": [True, False]}, degrade="dark")
    with pytest.raises(faceaudit.InputError, match="'blurred' is no degradation"):
        audit(manifest, degrade="blurred", **SYSTEM)


def test_refused_with_no_probes_or_a_gallery_of_the_same_name(manifest):
    with pytest.raises(faceaudit.InputError, match="Add a role column"):
        faceaudit.audit_pairs(manifest.drop("role"), degrade="dark", **SYSTEM)
    with pytest.raises(faceaudit.InputError, match="Rename that gallery"):
        faceaudit.audit_equity(
            manifest, degrade="dark", galleries={"dark_1": {"size": 2}}, **SYSTEM
        )


def test_refused_with_a_system_that_gives_lists(manifest):
    class Lists:
        name, provenance, uploads, list_length, lower_is_closer = "lists", {}, False, 5, False

        def gallery(self, *_):
            raise AssertionError("Nothing should be enrolled.")

    with pytest.raises(faceaudit.InputError, match="this one gives lists"):
        faceaudit.audit_equity(manifest, system=Lists(), degrade="dark")
