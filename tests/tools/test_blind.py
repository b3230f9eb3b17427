"""A blind trial against the open one, with a toy vendor that compares pixels."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image
from scipy.stats import mannwhitneyu

import faceaudit
from faceaudit import InputError
from faceaudit.core.folder import check_destination, save_files
from faceaudit.core.option_groups import Recipe
from faceaudit.inputs.images import read_image
from faceaudit.studies.equity.black_box import export_blind, export_galleries
from faceaudit.studies.equity.options import EquityOptions
from faceaudit.studies.equity.recorded import read_scores

LENGTH = 30


def search(root, probes, gallery):
    """Each probe's best candidates, by the distance between pixels."""
    faces = np.array([read_image(root / path).ravel() for path in gallery["path"]], float)
    for probe, path in probes.select("probe", "path").iter_rows():
        scores = -np.linalg.norm(faces - read_image(root / path).ravel(), axis=1)
        for at in np.argsort(-scores)[:LENGTH]:
            yield probe, gallery["candidate"][int(at)], scores[at]


def save(rows, file):
    pl.DataFrame(rows, ["probe", "candidate", "score"], orient="row").write_csv(file)


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """12 people on two days, of whom 2 are never enrolled, and 60 fillers in another format."""
    root, rng, rows = tmp_path_factory.mktemp("blind"), np.random.default_rng(0), []
    exif = Image.Exif()
    exif[0x010E], exif[0x0112] = "secret", 6
    for person in range(72):
        face = rng.normal(128, 25, (4, 4, 3))
        shots = [(role, day) for role in ("probe", "reference")[: 1 + (person > 1)] for day in "12"]
        for role, day in shots if person < 12 else [("filler", None)]:
            path = f"{role}{person}-{day}.{'png' if day else 'jpg'}"
            pixels = (face + rng.normal(0, 30, face.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / path, exif=exif)
            rows.append((f"person{person}", role, day, path))
    columns = ["subject", "role", "session", "path"]
    pl.DataFrame(rows, columns, orient="row").write_csv(root / "manifest.csv")
    options = EquityOptions(manifest=root / "manifest.csv", galleries={"half": Recipe(size=30)})
    lists, _ = export_blind(options, root / "blind")
    found = []
    for (name,), probes in lists["vendor/searches"].group_by("gallery"):
        found += search(root / "blind/vendor", probes, lists[f"vendor/{name}"])
    save(found, root / "returned.csv")
    return root, options


def read(root, scores="returned.csv", folder="blind", recipe=None, **more):
    truth = root / folder / "truth.csv"
    options = EquityOptions(scores=[root / scores], format="candidates", truth=truth, **more)
    return read_scores(options, recipe).frame


def test_a_blind_trial_gives_the_outcomes_of_the_open_one(trial):
    root, options = trial
    tables, _ = export_galleries(options, root / "open")
    for name, recipe in (("main", None), ("half", "half")):
        found = []
        for (turn,), probes in tables["truth"].group_by("round"):
            met = pl.col("round").is_null() | pl.col("round").eq_missing(turn)
            found += search(root, probes, tables[name].filter(met))
        save(found, root / "open.csv")
        top = pl.when(pl.col("rank").le(10) | ~pl.col("mated"))
        outcome = ("probe", "mated", "acquired", top.then(pl.struct("score", "rank", "candidate")))
        expected = read(root, "open.csv", "open")
        assert (expected["mated"].sum(), expected.height) == (20, 44)
        assert expected["rank"].max() > 1
        assert read(root, recipe=recipe).select(outcome).equals(expected.select(outcome))


def test_nothing_in_the_vendors_folder_tells_the_answers(trial):
    root, _ = trial
    vendor, key = root / "blind/vendor", pl.read_csv(root / "blind/blind-key.csv")
    files = [path for path in vendor.rglob("*") if path.is_file()]
    assert len({path.stat().st_mtime_ns for path in files}) == 1
    for word in (b"secret", b"person", b"filler", b"JFIF"):
        assert not any(word in path.read_bytes() for path in files)
    assert (root / "blind/blind-key.csv").stat().st_mode & 0o077 == 0

    def listed(name):
        return (
            pl.read_csv(vendor / f"{name}.csv").with_row_index("order").with_columns(id=pl.nth(1))
        )

    facts = key.select("id", "subject", "round", source="path").unique("id")
    enrolled = pl.concat(
        listed(name).with_columns(gallery=pl.lit(name)) for name in ("gallery-a", "gallery-b")
    )
    enrolled = enrolled.join(facts, "id").with_columns(answer=pl.col("round").is_null())
    homes = enrolled.select("subject", "gallery", answer=True).unique()
    searches = listed("searches").join(facts, "id").join(homes, ["subject", "gallery"], "left")
    searches = searches.with_columns(pl.col("answer").fill_null(False))
    assert searches.group_by("gallery").agg(pl.col("answer").sum())["answer"].to_list() == [10, 10]
    assert set(searches["path"].unique_counts()) == {2}
    assert len({(vendor / path).read_bytes() for path in enrolled["path"]}) == 40 // 2 + 60
    for copy, source in enrolled.select("path", "source").iter_rows():
        assert np.array_equal(Image.open(vendor / copy), read_image(root / source))

    # The best cut on any one feature. The lots cannot be seeded, hence the small level.
    for rows in (enrolled, searches):
        stats = [(vendor / path).stat() for path in rows["path"]]
        features = [rows[name].rank() for name in ("order", "id", "path", "gallery")]
        features += [
            [getattr(one, f"st_{what}") for one in stats] for what in ("ino", "ctime", "size")
        ]
        answer = rows["answer"].to_numpy()
        for values in map(np.array, features):
            assert not mannwhitneyu(values[answer], values[~answer]).pvalue < 1e-6


def test_a_vendor_that_lowers_the_rest_when_it_finds_the_mate_is_noted(tmp_path):
    for shade in range(120):
        Image.new("L", (2, 2), shade).save(tmp_path / f"{shade}.png")
    rows = [(f"s{n // 2}", ("reference", "probe")[n % 2], f"{n}.png") for n in range(80)]
    rows += [(f"f{n}", "filler", f"{n}.png") for n in range(80, 120)]
    manifest = tmp_path / "manifest.csv"
    pl.DataFrame(rows, ["subject", "role", "path"], orient="row").write_csv(manifest)
    export_blind(EquityOptions(manifest=manifest), tmp_path)
    key = pl.read_csv(tmp_path / "blind-key.csv", infer_schema=False)
    pairs = key.drop_nulls("probe").unique("id").join(key.drop_nulls("candidate"), "gallery")
    mate = pl.col("subject") == pl.col("subject_right")
    pairs = pairs.sort("id", "id_right")
    for penalty in (0, 1):
        score = 2 * mate + pl.Series(np.random.default_rng(0).random(pairs.height))
        score -= penalty * mate.any().over("id")
        pairs.select(probe="id", candidate="id_right", score=score).write_csv(tmp_path / "s.csv")
        files = {"scores": [tmp_path / "s.csv"], "truth": tmp_path / "truth.csv"}
        notes = read_scores(EquityOptions(**files, format="candidates")).notes
        assert any("matched worse" in str(note) for note in notes) == bool(penalty)


def test_a_key_is_never_replaced_and_no_seed_repeats_it(trial):
    root, options = trial
    before = (root / "blind/blind-key.csv").read_bytes()
    with pytest.raises(InputError, match="earlier blind trial"):
        export_blind(options, root / "blind")
    assert (root / "blind/blind-key.csv").read_bytes() == before
    export_blind(options, root / "again")
    with pytest.raises(InputError, match=r"is not in blind-key\.csv"):
        read(root, folder="again")
    with pytest.raises(InputError, match="blind trial"):
        faceaudit.forget("person3", root / "blind")


def test_lists_that_cannot_give_the_right_counts_are_refused(trial):
    root, _ = trial
    returned = pl.read_csv(root / "returned.csv")
    in_b = pl.read_csv(root / "blind/vendor/gallery-b.csv")["candidate"]
    # The toy vendor is so weak that its scores' direction shows only after some deals.
    whose = dict(pl.read_csv(root / "blind/blind-key.csv")["id", "subject"].rows())
    is_mate = pl.col("probe").replace_strict(whose) == pl.col("candidate").replace_strict(whose)
    sharp = returned.with_columns(pl.col("score") + 1000 * is_mate.fill_null(False))
    sharp.write_csv(root / "sharp.csv")
    for rows, cause in (
        (returned.group_by("probe").head(1), "longer lists"),
        (returned.filter(pl.col("candidate").is_in(in_b.implode())), "both galleries"),
        (returned.with_columns(candidate=pl.lit(in_b[0])), "not in its gallery"),
        (sharp.with_columns(-pl.col("score")), "lower-is-closer"),
    ):
        rows.write_csv(root / "slip.csv")
        with pytest.raises(InputError, match=cause):
            read(root, "slip.csv")
    reversed_ranks = read(root, "slip.csv", lower_is_closer=True)["rank"]
    assert reversed_ranks.equals(read(root, "sharp.csv")["rank"])


@pytest.mark.parametrize("part", ["figures", "alert-logs", "report.html", ".ready"])
def test_a_result_with_a_link_to_a_folder_is_left_alone(tmp_path, part):
    out, mine = tmp_path / "out", tmp_path / "mine"
    save_files(out, {"result.json": b'{"format_version": 1}'})
    mine.mkdir()
    (mine / "thesis.txt").write_text("mine")
    (out / part).symlink_to(mine)
    before = sorted(map(Path, tmp_path.rglob("*")))
    for change in (
        lambda: save_files(out, {"report.html": b"new"}),
        lambda: check_destination(out),
        lambda: faceaudit.forget("ann", out),
    ):
        with pytest.raises(InputError, match="link to a folder"):
            change()
    assert sorted(tmp_path.rglob("*")) == before
