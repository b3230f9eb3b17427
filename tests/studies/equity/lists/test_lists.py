"""Systems that give candidate lists: by hand, against the exact search, and on a mock of Azure."""

import signal

import nibabel
import numpy as np
import pytest
from polars.testing import assert_frame_equal

import faceaudit
from faceaudit.simulate.head import simulate_head
from faceaudit.systems import azure
from faceaudit.systems.azure.service import encode

PEOPLE = [
    *[("secret1", "reference", 10), ("secret1", "probe", 12), ("secret1", "probe", 45)],
    *[("secret2", "reference", 50), ("secret2", "probe", 30), ("secret2", "probe", 0)],
    *[("secret3", "reference", 0), ("secret3", "probe", 100), ("secret4", "probe", 200)],
    *[("secret5", "reference", 60), ("secret5", "probe", None), ("secret5", "reference", 90)],
    *[("secret5", "probe", face) for face in range(80, 86)],
]
FILLERS = [("other1", "filler", 15), ("other2", "filler", 190), ("other3", "filler", 0)]
AZURE = {"system": "azure", "allow_upload": True}


class Embedding:
    name, metric, provenance = "toy", "l2", {}

    def embed(self, images):
        return np.array([[image[0, 0, 0] or np.nan] for image in images])


@pytest.mark.parametrize("fillers", [[], FILLERS])
def test_whole_lists_give_the_transactions_of_the_exact_search(study, toy, service, fillers):
    manifest = study(PEOPLE + fillers)
    exact = faceaudit.audit_equity(manifest, system=Embedding(), threshold=32, by="team")
    expected = exact.transactions.with_columns(score=1 - exact.transactions["score"] / 256)
    for source in ({"system": toy}, AZURE):
        result = faceaudit.audit_equity(manifest, threshold=1 - 32 / 256, by="team", **source)
        assert_frame_equal(result.transactions, expected, categorical_as_str=True)
        assert result.record.intake == exact.record.intake
    assert not service.groups
    assert not any(b"secret" in sent or b"other" in sent for _, sent in service.seen)


def test_a_mate_past_the_end_of_a_list_is_a_miss_and_no_failure(study, toy):
    toy.list_length = 2
    result = faceaudit.audit_equity(study(PEOPLE + FILLERS), system=toy)
    found = result.transactions.filter(mated=True, subject="secret1")
    assert found.select("acquired", "rank", "list_length", "gallery_size").rows() == [
        (True, 1, 2, 5),
        (True, None, 2, 5),
    ]


def test_a_named_gallery_is_enrolled_apart(study, toy):
    galleries = {"x": {"where": {"team": ["x"]}}}
    result = faceaudit.audit_equity(study(PEOPLE + FILLERS), system=toy, galleries=galleries)
    found = result.variants.filter(condition="x", mated=False, subject="secret1")
    assert found["score"].to_list() == [1 - 178 / 256, 1 - 145 / 256]


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda found: found[::-1], "not best first"),
        (lambda found: found[:1] * 2, "twice"),
        (lambda found: [("stranger", 1)], "not enrolled"),
        (lambda found: [(found[0][0], np.nan)], "NaN"),
    ],
)
def test_a_faulty_list_is_refused(study, toy, spoil, said):
    search = toy.search
    toy.search = lambda images: [found and spoil(found) for found in search(images)]
    with pytest.raises(faceaudit.InputError, match=said):
        faceaudit.audit_equity(study(PEOPLE), system=toy)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["equity"], "add --allow-upload"),
        (["equity", "--allow-upload", "--threshold", 50], "wrong scale"),
        (["equity", "--allow-upload", "--rank", 51], "--rank 50 or less"),
        (["embed"], "gives candidate lists"),
    ],
)
def test_nothing_is_sent_for_a_run_that_is_refused(study, service, cli, tmp_path, words, said):
    code, printed = cli(*words, study(PEOPLE), "--system", "azure", "-o", tmp_path / "out")
    assert (code, service.seen) == (2, [])
    assert said in printed


def test_throttling_is_waited_out_and_a_group_left_behind_is_named(study, service, cli, tmp_path):
    service.faults = {
        "identify": [(429, "429", {"Retry-After": "0.01"})] * 5,
        "persons": [(429, "429", {})],
        "DELETE": [(409, "LargePersonGroupTrainingNotFinished", {}), (400, "BadArgument", {})],
    }
    out = tmp_path / "out"
    code, printed = cli("equity", study(PEOPLE), "--system", "azure", "--allow-upload", "-o", out)
    (left,) = service.groups
    assert code == 0
    assert not any(service.faults.values())
    assert f"{left} could not be deleted" in printed
    saved = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert left.encode() in saved
    assert b"made-up-key" not in saved
    assert b"127.0.0.1" not in saved


@pytest.mark.parametrize("call", ["persons", "detect", "persistedfaces", "train", "identify"])
def test_the_group_is_deleted_after_a_failure(study, service, call):
    service.faults = {call: [(403, "QuotaExceeded", {})]}
    with pytest.raises(faceaudit.InputError, match="QuotaExceeded"):
        faceaudit.audit_equity(study(PEOPLE), **AZURE)
    assert not service.groups


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_group_is_deleted_after_an_interruption(service, number):
    with pytest.raises((KeyboardInterrupt, SystemExit)), azure.load().gallery():
        signal.getsignal(number)(number, None)
    assert [call for call, _ in service.seen] == ["GET largepersongroups", "PUT", "DELETE"]


def test_a_wrong_key_and_a_missing_endpoint_are_explained(study, service, monkeypatch):
    monkeypatch.setenv("AZURE_FACE_KEY", "wrong")
    with pytest.raises(faceaudit.InputError, match=r"401.*AZURE_FACE_KEY"):
        faceaudit.audit_equity(study(PEOPLE), **AZURE)
    assert len(service.seen) == 1
    monkeypatch.delenv("AZURE_FACE_ENDPOINT")
    with pytest.raises(faceaudit.InputError, match="AZURE_FACE_ENDPOINT is not set"):
        azure.load().gallery()


def test_a_first_try_hears_of_the_flag_and_both_variables(study, cli, monkeypatch, tmp_path):
    for name in azure.ENDPOINT, azure.KEY:
        monkeypatch.delenv(name, raising=False)
    code, said = cli("equity", study(PEOPLE), "--system", "azure", "-o", tmp_path / "out")
    assert code == 2
    for part in "add --allow-upload", f"{azure.ENDPOINT} is not set", f"{azure.KEY} is not set":
        assert part in said


def test_pictures_fit_the_services_limits():
    noise = np.random.default_rng(0).integers(0, 256, (1500, 1500, 3), np.uint8)
    assert len(encode(noise)) <= 6 * 2**20 < noise.size
    assert encode(noise[:35]) is None


def test_mri_risk_sums_confidences_and_counts_the_unlisted_as_nought(toy, tmp_path):
    for at in range(2):
        volume, _ = simulate_head(np.random.default_rng(at), voxel=4.0)
        (folder := tmp_path / f"sub-{at}" / "anat").mkdir(parents=True)
        image = nibabel.Nifti1Image(volume.values, volume.affine)
        nibabel.save(image, folder / f"sub-{at}_T1w.nii")
    toy.face = lambda image: 1
    first, second = ("person-0", 0.5), ("person-1", 0.75)
    toy.search = lambda images: [[first], [first], [second, first], [], None]
    found = faceaudit.audit_mri(tmp_path, system=toy).transactions.filter(condition="main")
    assert found.select("score", "rank").rows() == [(1.5, 1), (0.75, 2)]
    toy.uploads = True
    with pytest.raises(faceaudit.InputError, match="`allow_upload`"):
        faceaudit.audit_mri(tmp_path, system=toy)
    with pytest.raises(faceaudit.InputError, match="keeps no checkpoint"):
        faceaudit.audit_mri(tmp_path, system=toy, allow_upload=True, checkpoint=tmp_path / "kept")


def test_work_that_needs_embeddings_says_so_before_asking_for_a_key(study, cli, monkeypatch):
    monkeypatch.delenv("AZURE_FACE_KEY", raising=False)
    manifest = study(PEOPLE)
    code, said = cli("embed", manifest, "--system", "azure", "-o", manifest.parent / "store")
    assert code == 2
    assert "gives candidate lists" in said
    assert "AZURE_FACE_KEY" not in said


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ConnectionError("Azure Face answered 500"), "Stopped: Azure Face answered 500"),
        (OSError(28, "Disk full"), "Stopped by the operating system: [Errno 28] Disk full"),
    ],
)
def test_only_the_operating_systems_failures_are_blamed_on_it(
    study, cli, monkeypatch, tmp_path, error, expected
):
    def fail():
        raise error

    monkeypatch.setattr(azure, "load", fail)
    code, said = cli("equity", study(PEOPLE), "--system", "azure", "-o", tmp_path / "out")
    assert (code, said) == (1, expected)
