"""The inclusion audit, against a literal Algorithm 1 and simulations with known answers."""

import json

import numpy as np
import polars as pl
import pytest

from faceaudit import InputError, audit_inclusion, load_result
from faceaudit.simulate.embeddings import InclusionDesign, at_cosine, save_inclusion_study, uniform
from faceaudit.studies.inclusion import trials as inclusion_trials


@pytest.fixture
def study(tmp_path, write):
    """Files for images of the given subjects; even-numbered subjects were trained on."""

    def save(subjects, images, fillers, **attributes):
        ids = sorted(set(subjects))
        pl.DataFrame({"subject": [f"s{s:03}" for s in subjects]}).write_csv(tmp_path / "m.csv")
        columns = {
            "subject": [f"s{s:03}" for s in ids],
            "in_training": [["yes", "no"][s % 2] for s in ids],
        }
        pl.DataFrame(columns | attributes).write_csv(tmp_path / "s.csv")
        return {
            "manifest": tmp_path / "m.csv",
            "subjects": tmp_path / "s.csv",
            "embeddings": write("e.npy", images),
            "fillers": write("f.npy", fillers),
            "metric": "l2",
        }

    return save


def faces(people, images, cosine, rng, dimensions=64):
    """Each person's images at about this cosine from their true face."""
    subjects = np.arange(people).repeat(images)
    cosines = np.broadcast_to(cosine, people)[subjects] + 0.02 * rng.standard_normal(len(subjects))
    true = uniform(people, dimensions, rng)
    return subjects.tolist(), at_cosine(
        true[subjects], cosines, uniform(len(subjects), dimensions, rng)
    )


def algorithm_1(subjects, images, fillers, metric):
    """The paper's loop: add the needle, rank the whole gallery, take the needle out."""
    fillers = fillers[~np.isnan(fillers).any(axis=1)]
    for needle in range(len(images)):
        gallery = np.vstack([fillers, images[needle]]).astype(float)
        for probe in range(len(images)):
            if probe == needle or subjects[probe] != subjects[needle]:
                continue
            far = (
                -gallery @ images[probe]
                if metric == "dot"
                else np.linalg.norm(gallery - images[probe], axis=1)
            )
            # A stable sort leaves the needle, which is last, behind whatever ties with it.
            place = 1 + np.argsort(far, kind="stable").tolist().index(len(fillers))
            yield subjects[probe], np.inf if np.isnan(far[-1]) else place


@pytest.mark.parametrize("metric", ["l2", "dot"])
@pytest.mark.parametrize("at_scale", [False, True])
def test_it_equals_a_literal_algorithm_1(study, pick, monkeypatch, metric, at_scale):
    if at_scale:
        monkeypatch.setattr(inclusion_trials, "RANK_EVERYTHING", 0)
        monkeypatch.setattr(inclusion_trials, "BATCH_PROBES", 7)
    rng = np.random.default_rng(0)
    subjects = rng.permutation(np.arange(14).repeat(rng.integers(1, 7, 14))).tolist()
    images, fillers = (rng.integers(1, 5, (n, 4)).astype(np.float32) for n in (len(subjects), 500))
    images[::7], fillers[::50] = np.nan, np.nan
    options = study(subjects, images, fillers) | {"metric": metric}
    result = audit_inclusion(**options, min_group=1)

    trials = list(algorithm_1(subjects, images, fillers, metric))
    for group, parity in (("yes", 0), ("no", 1)):
        places = np.array([place for subject, place in trials if subject % 2 == parity])
        for rank in (1, 5, 10, 20, 50, 100, 200):
            row = pick(result.estimates, "tpir", rank=rank, factor="in_training", group=group)
            assert (row["events"], row["trials"]) == ((places <= rank).sum(), len(places))
            assert row["gallery_size"] == 491
    assert pick(result.estimates, "fta")["events"] == sum(place == np.inf for _, place in trials)
    ranks = result.transactions["rank"].drop_nulls().sort().to_list()
    assert ranks == sorted(place for _, place in trials if place <= (200 if at_scale else 491))


@pytest.mark.thorough
def test_planted_rates_and_their_interaction_are_found(tmp_path, pick):
    rates = {("no", "f"): 0.6, ("no", "m"): 0.8, ("yes", "f"): 0.8, ("yes", "m"): 0.8}
    design = InclusionDesign(600, 6, 3000, 64, rates)
    files = save_inclusion_study(design, tmp_path, np.random.default_rng(0))
    result = audit_inclusion(**files, metric="l2", also_metric="cosine", output=tmp_path / "out")
    for cell, rate in rates.items():
        row = pick(
            result.estimates, "tpir", rank=1, factor="in_training:gender", group=":".join(cell)
        )
        assert row["value"] == pytest.approx(rate, abs=0.06)
    assert result.comparisons.filter("primary").select("group", "versus", "verdict").rows() == [
        ("no", "yes", "differs")
    ]
    change = pick(result.interactions, "tpir", rank=1, factor="in_training", across="gender")
    assert (change["level"], change["versus_level"], change["verdict"]) == ("f", "m", "differs")
    assert change["low"] < -0.2 < change["high"]
    # These vectors have length 1, so cosine ranks them as l2 does.
    same = pick(result.comparisons, "tpir", rank=1, factor="condition", group="cosine")
    assert same["difference"] == pytest.approx(0, abs=1e-3)
    page = (tmp_path / "out" / "report.html").read_text()
    assert "is an association" in page
    assert page.index("The gap differs by gender.") < page.index("Not known:")
    assert load_result(tmp_path / "out").interactions.equals(result.interactions)

    megaface = json.loads((tmp_path / "out" / "megaface.json").read_text())
    assert megaface["cmc"][0][:2] == [0, 1]
    assert megaface["cmc"][1][9] == pick(result.estimates, "tpir", rank=10)["value"]


def test_the_roc_equals_a_count_over_all_pairs(study):
    rng = np.random.default_rng(1)
    subjects, images = faces(10, 3, 0.6, rng)
    fillers = uniform(600, 64, rng)
    result = audit_inclusion(**study(subjects, images, fillers) | {"metric": "dot"})
    others = np.sort((images.astype(float) @ fillers.T.astype(float)).ravel())[::-1]
    mates = result.transactions["score"].to_numpy()
    assert len(result.record.inclusion.roc) > 20
    for false, true in result.record.inclusion.roc:
        assert true == (mates >= others[round(false * len(others)) - 1]).mean()


@pytest.mark.parametrize(
    ("control_knows", "verdict"), [(True, "within_margin"), (False, "differs")]
)
def test_a_control_takes_out_what_the_photographs_explain(
    study, write, pick, tmp_path, control_knows, verdict
):
    rng = np.random.default_rng(2)
    subjects, images = faces(300, 5, np.tile([0.76, 0.68], 150), rng)
    fillers = uniform(1000, 64, rng)
    theirs = images[:, ::-1] if control_knows else faces(300, 5, 0.72, rng)[1]
    result = audit_inclusion(
        **study(subjects, images, fillers),
        control=write("c.npy", theirs),
        control_fillers=write("cf.npy", fillers[:, ::-1]),
        output=tmp_path / "out",
    )
    assert result.differs != control_knows
    net = pick(result.interactions, "tpir", rank=1, condition="control", factor="in_training")
    assert (net["verdict"], net["p_adjusted"]) == (verdict, net["p"])
    primary = result.comparisons.filter("primary")
    assert primary.select("condition", "verdict").rows() == [("net_of_control", verdict)]
    assert primary["difference"][0] == pytest.approx(-net["difference"], abs=1e-12)
    raw = pick(result.comparisons, "tpir", rank=1, factor="in_training")
    assert raw["verdict"] == "differs"
    assert (
        "Yes. Those trained on were" in (tmp_path / "out" / "report.html").read_text()
    ) != control_knows


@pytest.mark.parametrize(("cosine", "extreme"), [(0.9, "often"), (0.2, "seldom")])
def test_a_control_with_no_room_for_a_gap_does_not_vouch_for_it(
    study, write, tmp_path, cosine, extreme
):
    rng = np.random.default_rng(2)
    subjects, images = faces(30, 3, np.tile([0.9, 0.4], 15), rng)
    audit_inclusion(
        **study(subjects, images, uniform(200, 64, rng)),
        control=write("c.npy", faces(30, 3, cosine, rng)[1]),
        control_fillers=write("cf.npy", uniform(200, 64, rng)),
        output=tmp_path / "out",
    )
    report = (tmp_path / "out" / "report.html").read_text()
    assert f"it is right too {extreme}" in report
    assert ". Those trained on were" not in report
    assert "the control is much" in report


@pytest.mark.parametrize("trained", [True, False])
def test_at_a_threshold_the_control_is_made_as_strict(study, pick, trained):
    """Everyone comes first, so only the threshold shows a gap: of training, or of photographs."""
    rng = np.random.default_rng(3)
    subjects, images = faces(60, 4, np.tile([0.9, 0.86], 30), rng)
    control = 3 * faces(60, 4, 0.88 if trained else np.tile([0.9, 0.86], 30), rng)[1]
    options = study(subjects, images, uniform(50, 64, rng))
    result = audit_inclusion(
        **options, threshold=0.68, control=control, control_fillers=3 * uniform(50, 64, rng)
    )
    at_threshold = result.estimates.filter(pl.col("threshold") > 0, metric="tpir", factor="all")
    assert at_threshold["events"].n_unique() == 1
    raw = pick(result.comparisons, "tpir", rank=1, factor="in_training", threshold=0.68)
    assert (raw["verdict"], result.differs) == ("differs", trained)


@pytest.mark.parametrize(
    ("slip", "note"),
    [
        (None, None),
        ("order", "For the model, one person's images are hardly closer"),
        ("control's order", "For the control, one person's images are hardly closer"),
        ("scale", "usual length of 1.4 and the fillers' 1,"),
        ("copy", "1 among those trained on, and 0 among the others"),
        ("control", "The control's embeddings look like the model's own"),
        ("control's fillers", "The control's fillers look like the model's own"),
    ],
)
def test_a_slip_in_the_embeddings_is_noted(study, write, slip, note):
    rng = np.random.default_rng(8)
    (subjects, images), (_, control) = (faces(20, 4, 0.7, rng) for _ in range(2))
    fillers, theirs = (uniform(30, 64, rng) for _ in range(2))
    slips = {
        "order": rng.permutation(images),
        "scale": 1.4 * images,
        "copy": images[[1, *range(1, 80)]],
    }
    control = {"control": images, "control's order": rng.permutation(control)}.get(slip, control)
    notes = audit_inclusion(
        **study(subjects, slips.get(slip, images), fillers),
        control=write("c.npy", control),
        control_fillers=write("cf.npy", fillers if slip == "control's fillers" else theirs),
    ).record.notes
    assert [note in said for said in notes] == [True] * bool(slip)


def test_suspect_labels_are_found_listed_and_set_aside(study, pick, tmp_path, caplog):
    rng = np.random.default_rng(3)
    subjects, images = faces(41, 7, 0.9, rng)
    kept = [row for row in range(280) if row % 7]  # six images each of the first forty people
    subjects, spare, images = [subjects[row] for row in kept], images[::7], images[kept]
    fillers = uniform(800, 64, rng)
    clean = audit_inclusion(**study(subjects, images, fillers))
    assert clean.variants.is_empty()

    fillers[[5, 9]] = spare[[2, 3]]  # two people are among the fillers
    images[60] = spare[40]  # and one of person 10's images shows somebody else
    result = audit_inclusion(**study(subjects, images, fillers), review=tmp_path / "review.csv")
    assert pl.read_csv(tmp_path / "review.csv").select("subject", "image").rows() == [
        ("s010", "row 62"),
        ("s002", "filler index 5"),
        ("s003", "filler index 9"),
    ]
    assert "2 fillers may show one of the people tested" in caplog.text
    assert pick(result.estimates, "tpir", rank=1)["events"] < 1190
    without = pick(result.estimates, "tpir", rank=1, condition="without_suspects")
    assert (without["events"], without["trials"]) == (1190, 1190)
    with pytest.raises(InputError, match="would be replaced"):
        audit_inclusion(**study(subjects, images, fillers), review=tmp_path / "m.csv")
    with pytest.raises(InputError, match="cannot be written"):
        audit_inclusion(**study(subjects, images, fillers), review=tmp_path / "m.csv" / "r.csv")


def test_hard_people_are_not_called_misfiled_and_copies_are_always_found(study):
    rng = np.random.default_rng(6)
    subjects, images = faces(40, 5, np.tile([0.9, 0.9, 0.9, 0.3], 10), rng)
    fillers = uniform(300, 64, rng)
    assert audit_inclusion(**study(subjects, images, fillers)).record.inclusion.suspects.images == 0
    copied = audit_inclusion(**study(subjects, images, np.vstack([fillers, images])))
    assert copied.record.inclusion.suspects.people == 40


def test_real_people_among_the_fillers_are_found(london, tmp_path):
    listed = pl.read_csv(london["manifest"], infer_schema=False)
    listed = listed.with_columns(
        path=f"{london['manifest'].parent}/" + pl.col("path"), in_training=pl.lit("no")
    )
    ids = listed["subject"].unique().sort().to_list()
    moved = pl.col("subject").is_in(ids[:12]) & (pl.col("image_type") == "smiling_front")
    tested = pl.col("subject").is_in(ids[:40]) & ~moved
    listed.filter(tested).write_csv(tmp_path / "m.csv")
    listed.filter(~tested).select("path").write_csv(tmp_path / "f.csv")
    audit_inclusion(
        tmp_path / "m.csv",
        store=london["store"],
        fillers=tmp_path / "f.csv",
        review=tmp_path / "r.csv",
    )
    cases = pl.read_csv(tmp_path / "r.csv", infer_schema=False).filter(
        suspicion="filler is this subject"
    )
    right = sum(
        f"/{subject}_" in image for subject, image in cases.select("subject", "image").rows()
    )
    assert right >= 9
    assert cases.height - right <= 3


def test_megaface_features_give_the_same_result_and_a_control_needs_its_own(study, tmp_path):
    rng = np.random.default_rng(7)
    subjects, images = faces(12, 3, 0.6, rng)
    fillers = uniform(40, 64, rng)
    options = study(subjects, images, fillers)
    for folder, vectors in (("probes", images), ("others", fillers)):
        (tmp_path / folder).mkdir()
        for row, vector in enumerate(vectors):
            header = np.array([64, 1, 4, 5], "<i4").tobytes()
            (tmp_path / folder / f"{folder}{row}.jpg_net.bin").write_bytes(
                header + vector.tobytes()
            )
    lists = {
        "probes.json": {
            "path": [f"probes{row}.jpg" for row in range(36)],
            "id": [f"s{s:03}" for s in subjects],
        },
        "others.json_40_1": {"path": [f"others{row}.jpg" for row in range(40)]},
    }
    for name, content in lists.items():
        (tmp_path / name).write_text(json.dumps(content))
    features = options | {
        "manifest": tmp_path / "probes.json",
        "embeddings": tmp_path / "probes",
        "fillers": tmp_path / "others.json_40_1",
        "filler_features": tmp_path / "others",
    }
    assert audit_inclusion(**features).estimates.equals(audit_inclusion(**options).estimates)
    with pytest.raises(InputError, match="feature file"):
        audit_inclusion(
            **features, control=options["embeddings"], control_fillers=features["fillers"]
        )
    np.save(tmp_path / "few.npy", fillers[:3])
    with pytest.raises(InputError, match="control has 3 fillers"):
        audit_inclusion(
            **options, control=options["embeddings"], control_fillers=tmp_path / "few.npy"
        )


def test_the_sample_is_balanced_seeded_and_counted(study):
    rng = np.random.default_rng(4)
    subjects, images = faces(42, 5, 0.8, rng)
    status = ["TRUE", "no"] * 20 + ["unsure", "no"]
    gender = ["f", "f", "m", "m", "m", "m"] * 7
    options = study(
        subjects[:-3], images[:-3], uniform(50, 64, rng), in_training=status, gender=gender
    )
    first, again, other = (
        audit_inclusion(**options, people=10, images=3, seed=seed) for seed in (1, 1, 2)
    )
    trials = first.transactions
    assert trials.group_by("in_training", "gender").len()["len"].to_list() == [5 * 3 * 2] * 4
    assert first.transactions.equals(again.transactions)
    assert set(trials["probe"]) != set(other.transactions["probe"])
    sample = first.record.inclusion.sample
    assert (sample.listed, sample.unsure, sample.too_few_images, sample.not_drawn) == (42, 1, 1, 20)
    with pytest.raises(InputError, match="needs 8 people with in_training no and gender f, and 7"):
        audit_inclusion(**options, people=16)


def test_training_images_and_distances(study):
    rng = np.random.default_rng(5)
    dose = np.where(np.arange(120) % 2, 0, np.arange(120) + 1)
    subjects, images = faces(120, 5, 0.62 + dose / 700, rng)
    result = audit_inclusion(**study(subjects, images, uniform(500, 64, rng), training_images=dose))
    assert result.record.analysis.groups["training_images"] == [
        "under 50",
        "50 to 99",
        "100 and over",
        "none",
    ]
    assert result.record.inclusion.trend.low > 0.4
    means = {(d.group, d.kind): d.mean for d in result.record.inclusion.distances}
    sets = images.reshape(120, 5, -1)[1::2]
    within = np.linalg.norm(sets[:, :, None] - sets[:, None], axis=-1).sum() / (60 * 20)
    assert means["no", "within"] == pytest.approx(within, rel=1e-5)
    assert means["no", "between"] == pytest.approx(np.sqrt(2), abs=0.01)


def test_a_threshold_is_not_held_against_the_scale_of_the_control(study, pick):
    """No cosine reaches 2, which is a distance of the model's."""
    rng = np.random.default_rng(0)
    subjects, images = faces(10, 2, 0.9, rng)
    control = {"control": faces(10, 2, 0.9, rng)[1], "control_fillers": uniform(20, 64, rng)}
    options = study(subjects, images, uniform(20, 64, rng)) | control
    result = audit_inclusion(**options, control_metric="cosine", threshold=2)
    assert pick(result.estimates, "tpir", rank=1, threshold=2, condition="main")["events"] == 20
    with pytest.raises(InputError, match="wrong scale"):
        audit_inclusion(**options | {"metric": "cosine"}, threshold=2)


def test_a_threshold_adds_false_matches(study, pick):
    line = np.array([[1.0], [2.0], [10.0], [13.0]])
    result = audit_inclusion(**study([0, 0, 1, 1], line, np.array([[4.0], [30.0]])), threshold=2)
    assert pick(result.estimates, "tpir", rank=1, threshold=2)["events"] == 2
    assert pick(result.estimates, "fpir", threshold=2)["events"] == 1


@pytest.mark.parametrize(
    ("attributes", "options", "message"),
    [
        ({"in_training": ["yes", "maybe"]}, {}, "has in_training 'maybe'"),
        ({"training_images": ["many", "0"]}, {}, "has training_images 'many'"),
        ({}, {"subjects": None}, "no column in_training"),
        ({}, {"fillers": None}, "no fillers"),
        ({}, {"images": 3}, "3 images or more"),
        ({}, {"control_metric": "l2"}, "needs `control`"),
    ],
)
def test_refusals(study, attributes, options, message):
    files = study([0, 0, 1, 1], np.eye(4), np.ones((3, 4)), **attributes)
    with pytest.raises(InputError, match=message):
        audit_inclusion(**files | options)


@pytest.mark.thorough
def test_london_with_dlib(london, models, tmp_path, cli, pick):
    listed = pl.read_csv(london["manifest"], infer_schema=False).with_columns(
        path=f"{london['manifest'].parent}/" + pl.col("path")
    )
    tested = pl.col("subject") < "100"
    trained = pl.col("subject").cast(int) % 2 == 0
    listed.filter(tested).with_columns(in_training=trained).write_csv(tmp_path / "m.csv")
    listed.filter(~tested).write_csv(tmp_path / "f.csv")
    code, _ = cli(
        *(
            "inclusion",
            tmp_path / "m.csv",
            "--subjects",
            london["subjects"],
            "--fillers",
            tmp_path / "f.csv",
        ),
        *("--system", "dlib", "--models", models, "--store", london["store"]),
        *("--control", london["store"], "-o", tmp_path / "out"),
    )
    assert code == 0
    result = load_result(tmp_path / "out")
    people = listed.filter(tested)["subject"].n_unique()
    assert pick(result.estimates, "fta")["trials"] == people * 5 * 4
    # Nearly every profile has no face: 8 of each person's 20 trials.
    assert pick(result.estimates, "fta")["value"] == pytest.approx(0.4, abs=0.02)
    assert pick(result.estimates, "tpir", rank=1, condition="acquired_only")["value"] > 0.9
    assert not result.differs
    net = pick(result.interactions, "tpir", rank=1, condition="control", factor="in_training")
    assert net["difference"] == pytest.approx(0)
