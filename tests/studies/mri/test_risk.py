"""The MRI risk audit: its matching worked by hand, its inputs, and its verdict."""

import shutil
from collections import defaultdict
from contextlib import contextmanager

import nibabel
import numpy as np
import polars as pl
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import faceaudit
from faceaudit.core.result import analyse
from faceaudit.report.view import View
from faceaudit.simulate.head import simulate_head
from faceaudit.studies.mri.matching import Head, LoadedScan, draw_views, score_scans
from faceaudit.studies.mri.render import LIGHTS, POSES, cast, prepare
from faceaudit.studies.mri.report import PAGE
from faceaudit.studies.mri.scans.scan import find_scans
from faceaudit.studies.mri.verdict import EveryView


def points(*values):
    return np.array(values, np.float32)[:, None]


def test_a_probe_meets_each_scans_best_render_and_a_persons_probes_are_summed():
    scans = [points(0, 10), points(3, np.nan), points(np.nan)]
    # The first person is 1, 1.75 and 6 from their own scan, and 2, 1.25 and 13 from the second.
    probes = [points(1, 1.75, 16, np.nan), points(1.5), points(5)]
    scores = score_scans(probes, scans, "l2")

    assert scores.summed().select("score", "rank", "reason").rows() == [
        (-8.75, 1, None),
        (-1.5, 2, None),  # A tie counts against the mate.
        (None, None, "no render enrolled"),
    ]
    assert scores.singly()["rank"].to_list() == [1, 2, 1, None, 2, None]
    narrowed = scores.summed(["a", "b", "a"])
    assert narrowed.select("rank", "gallery_size").rows() == [(1, 2), (1, 1), (None, 2)]


@pytest.mark.parametrize("seed", range(5))
def test_probes_come_from_poses_that_are_not_enrolled(seed):
    views = draw_views(seed)
    assert (len(set(views.enrolled)), len(set(views.probes))) == (10, 5)
    assert not {pose for pose, _ in views.enrolled} & {pose for pose, _ in views.probes}


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    """Six simulated people as a BIDS data set, each with a tinted picture as their photograph."""
    root = tmp_path_factory.mktemp("heads")
    for at in range(6):
        volume, _ = simulate_head(np.random.default_rng(at), voxel=3.0)
        folder = root / "bids" / f"sub-0{at}" / "anat"
        folder.mkdir(parents=True)
        nibabel.save(
            nibabel.Nifti1Image(volume.values, volume.affine), folder / f"sub-0{at}_T1w.nii"
        )
        grey = cast(prepare(volume), POSES[4]).picture(LIGHTS[4])
        tinted = (grey[..., None] * [1.1, 1.0, 0.8]).clip(0, 255).astype(np.uint8)
        Image.fromarray(tinted).save(root / f"{at}.jpg", quality=95)
    sexes = "".join(f"sub-0{at}\t{'FM'[at % 2]}\n" for at in range(6))
    (root / "bids" / "participants.tsv").write_text(f"participant_id\tsex\n{sexes}")
    return root


def manifest(heads, *more, people=6):
    scans = [f"p{at},bids/sub-0{at}/anat/sub-0{at}_T1w.nii,scan," for at in range(people)]
    path = heads / "manifest.csv"
    path.write_text("\n".join(["subject,path,role,consent", *scans, *more]))
    return path


class Blind:
    name, metric, provenance = "blind", "l2", {}

    def embed(self, images):
        assert all((image == image[..., :1]).all() for image in images), "a picture has colour"
        return np.ones((len(images), 4), np.float32)


@pytest.mark.thorough
def test_photographs_are_the_probes_where_there_are_any(heads, models, pick):
    photos = (f"p{at},{at}.jpg,photo,Yes" for at in range(3))
    result = faceaudit.audit_mri(manifest(heads, *photos, people=4), system="dlib", models=models)
    assert result.record.scans.probes == {"photo": 3, "same scan": 1}
    assert result.transactions.filter(probe="photo")["rank"].to_list() == [1] * 3
    assert pick(result.estimates, "tpir", condition="single_probe", rank=1)["trials"] == 3 + 5


class Outline:
    """Knows a head by how much of each square of the picture it fills, and so by its pose too."""

    name, metric, provenance = "outline", "l2", {}

    def embed(self, images):
        squares = np.array([image[::2, ::2, 0] > 0 for image in images]).reshape(-1, 15, 10, 15, 10)
        return squares.mean(axis=(2, 4)).reshape(len(images), -1)


def test_too_few_people_show_nothing(heads, tmp_path, pick):
    bids = shutil.copytree(heads / "bids", tmp_path / "b", ignore=shutil.ignore_patterns("*[45]"))
    options = {"subjects": bids / "participants.tsv", "by": "sex", "output": tmp_path / "out"}
    result = faceaudit.audit_mri(bids, system=Blind(), defaced=bids, **options)
    assert pick(result.estimates, "tpir", condition="defaced", rank=1)["events"] == 0
    assert pick(result.estimates, "tpir", condition="within_sex", rank=1)["gallery_size"] == 2
    assert result.record.scans.verdict == "uninformative"
    page = (tmp_path / "out" / "report.html").read_text()
    assert "at least 5 people" in page
    assert "sub-0" not in page


@pytest.fixture(scope="module")
def drawn(heads):
    """A result of two people, from which those of any size are made up."""
    return faceaudit.audit_mri(manifest(heads, people=2), system=Blind(), defaced=heads / "bids")


def with_ranks(result, test, **ranks):
    """``result`` for 22 people, each with the given rank under each condition."""
    people = pl.DataFrame({"subject": [f"p{at}" for at in range(22)]}).cast(pl.Categorical)
    rows = result.transactions.head(1).drop("subject").join(people, how="cross")
    main, *variants = (
        rows.select(result.transactions.columns).with_columns(
            condition=pl.lit(name, pl.Categorical),
            rank=pl.lit(rank, pl.Int64),
            gallery_size=pl.lit(22, pl.Int64),
        )
        for name, rank in ranks.items()
    )
    record = result.record
    enrolled = dict.fromkeys(ranks, record.scans.enrolled["main"])
    update = {"every_view": test, "enrolled": enrolled, "whole_copy": None}
    scans = record.scans.model_copy(update=update)
    return analyse(record.model_copy(update={"scans": scans}), main, pl.concat(variants))


@pytest.mark.parametrize("draw", [1, 22])
@pytest.mark.parametrize(
    ("control", "p", "verdict"),
    [(1, 0.3, "not_shown"), (1, 0.01, "recognisable"), (9, 0.3, "uninformative")],
)
def test_the_draw_has_no_say_in_the_verdict(drawn, draw, control, p, verdict):
    ranks = {"main": draw, "defaced": draw, "every_view": control, "defaced_every_view": 9}
    result = with_ranks(drawn, EveryView(p=p), **ranks)
    assert result.record.scans.verdict == verdict
    assert (
        f"{'could well' if p > 0.05 else 'unlikely to'} be luck (a permutation test, p = {p}"
        in PAGE.first(View(result)).findings[1].detail
    )


def test_a_result_with_only_the_draw_is_judged_as_it_was(drawn):
    """Had everyone come second after defacing, none would be matched, and that is no safety."""
    second = with_ranks(drawn, None, main=1, defaced=2)
    assert second.record.scans.verdict == "recognisable"
    finding = PAGE.first(View(second)).findings[1]
    assert finding.answer.startswith("In part: 0 of 22 people")
    assert "was 2.0, and guessing would give 11.5" in finding.detail


def test_forgetting_someone_says_that_the_test_still_includes_them(drawn, tmp_path):
    ranks = {"main": 1, "defaced": 9, "every_view": 1, "defaced_every_view": 9}
    with_ranks(drawn, EveryView(p=0.01), **ranks).save(tmp_path, no_report=True)
    assert "permutation test" in " ".join(faceaudit.forget("p3", tmp_path).lines)
    assert faceaudit.verify(tmp_path).passed
    assert faceaudit.load_result(tmp_path).record.scans.verdict == "recognisable"


def test_an_upright_head_looks_the_same_however_it_lay(tmp_path):
    volume, _ = simulate_head(np.random.default_rng(0), voxel=3.0)
    outlines = []
    for pitch in (0, 25):
        turned(volume, pitch, tmp_path / "a.nii")
        scan = LoadedScan(find_scans(tmp_path).scans[0], None)
        heads = Head(scan), Head(scan, scan.upright())
        outlines.append([head.pictures([(4, 4)])[0] > 0 for head in heads])
    as_lay, upright = np.not_equal(*outlines).mean(axis=(1, 2, 3))
    assert upright < as_lay / 5


def test_a_ct_is_placed_as_a_ct_so_that_it_can_be_turned_upright(data):
    scan = LoadedScan(find_scans(data / "harder-heads" / "head_ct.nii.gz").scans[0], None)
    assert scan.upright().magnitude() > 0
    assert not scan.is_unplaced


def turned(volume, pitch, file):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("x", pitch, degrees=True).as_matrix()
    nibabel.save(nibabel.Nifti1Image(volume.values, turn @ volume.affine), file)


def test_every_view_gives_one_verdict_for_every_seed_and_serves_lists_too(heads, tmp_path):
    class Listed:
        name, provenance, uploads, lower_is_closer = "listed", {}, False, False
        list_length, searched = 3, 0

        @contextmanager
        def gallery(self):
            self.people = defaultdict(list)
            yield self

        def enrol(self, name, image):
            self.people[name].append(Outline().embed([image])[0])
            return True

        def search(self, images):
            self.searched += len(images)
            return [self.nearest(probe) for probe in Outline().embed(images)]

        def nearest(self, probe):
            apart = {n: np.linalg.norm(own - probe, axis=1).min() for n, own in self.people.items()}
            assert min(apart.values()) > 0, "a probe is one of the renders"
            return [(name, 1 / (1 + apart[name])) for name in sorted(apart, key=apart.get)[:3]]

    given, listed = {"input": manifest(heads, people=5), "defaced": heads / "bids"}, Listed()
    first, second = (faceaudit.audit_mri(**given, system=Outline(), seed=seed) for seed in (0, 1))
    lists = faceaudit.audit_mri(**given, system=listed, output=tmp_path)
    every_view = pl.col("condition").cast(pl.String).str.ends_with("every_view")
    assert first.variants.filter(every_view).rows() == second.variants.filter(every_view).rows()
    assert first.transactions["score"].to_list() != second.transactions["score"].to_list()
    assert first.record.scans.every_view == second.record.scans.every_view
    assert first.record.scans.verdict == second.record.scans.verdict
    for result in (first, lists):
        assert 2 / 120 <= result.record.scans.every_view.p <= 1
        assert result.record.scans.enrolled["defaced_every_view"].renders == 5 * 81
    assert listed.searched == 5 * 2 * (5 + 9)
    assert faceaudit.verify(tmp_path).passed


def test_every_bad_file_is_told_at_once_and_photographs_are_matched_in_grey(heads, save_scan):
    save_scan(heads / "flat.nii", np.zeros((9, 9, 9), np.int16))
    (heads / "cut.jpg").write_bytes(b"\xff\xd8")
    listed = manifest(
        heads, "p0,0.jpg,photo,yes", "p1,flat.nii,rescan,", "p2,cut.jpg,photo,yes", people=3
    )
    with pytest.raises(faceaudit.InputError) as raised:
        faceaudit.audit_mri(listed, system=Blind())
    assert [problem.file.name for problem in raised.value.problems] == ["flat.nii", "cut.jpg"]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("p0,0.jpg,photo,", "no consent"),
        ("p0,0.jpg,photo,no", "no consent"),
        ("stranger,0.jpg,photo,yes", "does not look up unknown faces"),
        ("p0,0.jpg,selfie,yes", "is not a role"),
        ("p0,absent.nii,rescan,", "no file 'absent.nii'"),
        ("p9,bids/sub-00/anat/sub-00_T1w.nii,scan,", "listed twice"),
    ],
)
def test_a_bad_manifest_is_refused(heads, row, said):
    with pytest.raises(faceaudit.InputError, match=said):
        faceaudit.audit_mri(manifest(heads, row), system=Blind())


def test_a_scan_missing_from_the_defaced_set_is_refused(heads, tmp_path):
    shutil.copytree(heads / "bids", tmp_path / "cut", ignore=shutil.ignore_patterns("sub-03"))
    with pytest.raises(faceaudit.InputError, match="sub-03"):
        faceaudit.audit_mri(heads / "bids", system=Blind(), defaced=tmp_path / "cut")


@pytest.mark.thorough
def test_labels_stay_text(heads, write, tmp_path):
    labels = ["<script>x</script>\x1b[2J", "=SUM(../A1)"]
    rows = "".join(f"sub-0{at}\t{labels[at % 2]}\n" for at in (0, 1))
    for at in (0, 1):
        shutil.copytree(heads / "bids" / f"sub-0{at}", tmp_path / "two" / f"sub-0{at}")
    subjects, out = write("p.tsv", f"participant_id\t../<i>site\n{rows}"), tmp_path / "a" / "out"
    options = {"subjects": subjects, "by": "../<i>site", "name": labels[0], "min_group": 1}
    faceaudit.audit_mri(tmp_path / "two", system=Blind(), output=out, **options)
    page = (out / "report.html").read_text()
    assert "&lt;script&gt;x" in page
    assert "<script>" not in page
    assert "<i>site" not in page
    assert ",'=SUM(../A1)," in (out / "estimates.csv").read_text()
    assert {file.parent for file in out.parent.rglob("*.*")} <= {out, out / "figures"}
