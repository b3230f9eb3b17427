"""Lost answers and stopped runs, with Microsoft's SDK against the stand-in for Azure Face."""

import signal
from contextlib import suppress

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import faceaudit
from faceaudit.systems import azure
from faceaudit.systems.azure import service as connection

FACES = [("a", 10), ("b", 0), ("a", 20), ("c", 74)]
EXPECTED = [True, False, True, True, [[("a", 1), ("c", 0.75)], None]]
QUOTA = (403, "QuotaExceeded", {})


def picture(face):
    return np.full((40, 40, 3), face, np.uint8)


def audit(folder=None, faces=FACES, after=lambda: None):
    system = azure.load().resuming(folder) if folder else azure.load()
    with system.gallery() as gallery:
        answers = [gallery.enrol(name, picture(face)) for name, face in faces]
        answers.append(gallery.search([picture(10), picture(0)]))
        after()
    return answers


def trained(service):
    (people,) = service.trained.values()
    return sorted(map(sorted, people.values()))


def stop(service, folder, call="persistedfaces", after=2):
    service.faults = {call: [None] * after + [QUOTA]}
    with pytest.raises(faceaudit.InputError, match="QuotaExceeded"):
        audit(folder)
    (kept,) = service.groups
    return kept


@pytest.mark.parametrize("how", ["drop", "cut", 408, 502, 503])
@pytest.mark.parametrize("when", ["never", "now"])
def test_a_lost_answer_to_every_call_changes_nothing(service, when, how):
    calls = ["PUT", "persons", "detect", "persistedfaces", "identify", "GET training", "DELETE"]
    calls += ["GET largepersongroups", "GET persons", "GET person"]
    calls += ["GET face", "DELETE person"] * (when == "now") + ["train"]
    service.faults = {call: [(when, how)] for call in calls}
    assert audit() == EXPECTED
    assert not any(service.faults.values())
    assert service.added == [10, 20, 74]
    assert trained(service) == [[10, 20], [74]]
    assert not service.groups


def test_a_copy_that_arrives_late_is_neither_trained_on_nor_taken_for_the_next_face(
    service, monkeypatch
):
    monkeypatch.setattr(connection, "PAGE", 1)
    lost = [("late", 504), None, ("never", "drop")]
    service.faults = {"persons": lost[:1], "persistedfaces": lost}
    assert audit() == EXPECTED
    assert service.added == [10, 10, 20, 74]
    assert trained(service) == [[10, 20], [74]]


@pytest.mark.parametrize(("how", "said"), [("drop", "did not answer"), (502, "502: Bad Gateway")])
@pytest.mark.parametrize("call", ["detect", "persistedfaces"])
def test_retries_end(service, call, how, said):
    service.faults = {call: [("never", how)] * 50}
    with pytest.raises(ConnectionError, match=said):
        audit()
    assert (service.calls(call), service.groups) == (connection.RETRIES + 1, {})


def test_probes_that_expired_in_an_outage_are_sent_again(service):
    service.faults = {"identify": [(400, "FaceNotFound", {})]}
    assert audit() == EXPECTED


@pytest.mark.parametrize(
    "said", ["Argument targetFace out of range.", "Invalid argument targetFace."]
)
def test_only_a_rejected_box_is_a_failure_to_acquire(service, said):
    service.faults = {"persistedfaces": [None, None, (400, "BadArgument", {}, said)]}
    assert audit() == [True, False, True, False, [[("a", 1)], None]]
    service.faults = {"persistedfaces": [(400, "BadArgument", {}, "'detectionModel' is invalid.")]}
    with pytest.raises(ConnectionError, match="detectionModel"):
        audit()


@pytest.mark.parametrize("call", ["persons", "persistedfaces", "train", "GET training", "identify"])
def test_a_stopped_run_names_its_group_and_carries_on(service, tmp_path, caplog, call):
    kept = stop(service, tmp_path, call, after=int(call.startswith("per")))
    assert f"{kept} was kept" in caplog.text
    with (tmp_path / "gallery-1.jsonl").open("a") as file:
        file.write('{"asked": "cut sh')
    assert audit(tmp_path) == EXPECTED
    assert (service.added, service.groups) == ([10, 20, 74], {})
    service.seen.clear()
    assert audit(tmp_path) == EXPECTED
    assert not service.seen


def test_only_a_group_that_may_exist_is_warned_of(service, tmp_path, caplog):
    service.faults = {"PUT": [QUOTA]}
    with pytest.raises(faceaudit.InputError, match="QuotaExceeded"):
        audit(tmp_path)
    assert "face templates" not in caplog.text
    service.faults = {"DELETE": [QUOTA]}
    assert audit(tmp_path) == EXPECTED
    assert (len(service.groups), "could not be deleted" in caplog.text) == (1, True)
    assert audit(tmp_path) == EXPECTED
    assert not service.groups


def test_a_face_that_was_on_its_way_at_the_stop_is_not_held_twice(service, tmp_path):
    service.faults = {"persistedfaces": [None, ("now", "drop")], "GET person": [QUOTA]}
    with pytest.raises(faceaudit.InputError):
        audit(tmp_path)
    assert audit(tmp_path) == EXPECTED
    assert trained(service) == [[10, 20], [74]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_every_later_run_names_a_group_that_was_left(
    service, tmp_path, caplog, monkeypatch, number
):
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        audit(tmp_path, after=lambda: signal.getsignal(number)(number, None))
    (kept,) = service.groups
    assert f"{kept} was kept" in caplog.text
    caplog.clear()
    service.groups |= {"faceaudit-0": {}, "staff": {}}
    monkeypatch.setattr(connection, "PAGE", 1)
    audit()
    assert f"face templates: faceaudit-0, {kept}." in caplog.text
    assert service.groups.keys() == {kept, "faceaudit-0", "staff"}


def test_a_checkpoint_that_does_not_fit_is_refused_with_its_group(service, tmp_path, monkeypatch):
    kept = stop(service, tmp_path)
    for faces in [("a", 11)], [("z", 10)], FACES[:1]:
        with pytest.raises(faceaudit.InputError, match=f"other images.*{kept}"):
            audit(tmp_path, faces)
    with monkeypatch.context() as patch:
        patch.setenv(azure.ENDPOINT, f"http://127.0.0.1:{service.server_port}/other")
        with pytest.raises(faceaudit.InputError, match=f"another Azure resource.*{kept}"):
            audit(tmp_path)
    for faces in service.groups[kept].values():
        faces.clear()
    with pytest.raises(faceaudit.InputError, match=f"{kept} has lost 2 of its faces"):
        audit(tmp_path)
    assert service.added == [10, 20]
    del service.groups[kept]
    assert audit(tmp_path) == EXPECTED
    (tmp_path / "gallery-1.jsonl").write_text("other\n")
    with pytest.raises(faceaudit.InputError, match="damaged"):
        audit(tmp_path)


def test_an_audit_of_two_galleries_resumes_to_the_same_result(study, toy, service, tmp_path):
    rows = [("secret1", "reference", 10), ("secret1", "probe", 12)]
    manifest = study([*rows, ("other1", "filler", 15), ("other2", "filler", 90)])
    options = {"galleries": {"x": {"where": {"team": ["x"]}}}, "no_report": True}
    folder, out = tmp_path / "progress", tmp_path / "out"
    cloud = options | {"system": "azure", "allow_upload": True, "checkpoint": folder, "output": out}
    service.faults = {"identify": [None] * 3 + [QUOTA]}
    with pytest.raises(faceaudit.InputError, match="QuotaExceeded"):
        faceaudit.audit_equity(manifest, **cloud)
    result = faceaudit.audit_equity(manifest, **cloud)
    assert (service.added, service.calls("identify"), service.groups) == (
        [15, 90, 10, 90, 10],
        5,
        {},
    )
    whole = faceaudit.audit_equity(manifest, system=toy, **options)
    assert_frame_equal(result.transactions, whole.transactions, categorical_as_str=True)
    assert_frame_equal(result.variants, whole.variants, categorical_as_str=True)
    assert sum("earlier run's checkpoint" in note for note in result.record.notes) == 1
    assert "checkpoint" not in {file.option for file in result.record.inputs}
    for file in folder.glob("*.jsonl"):
        assert not file.stat().st_mode & 0o077
        assert not any(word in file.read_text() for word in ("secret", "made-up", "127.0.0.1"))
    with pytest.raises(faceaudit.InputError, match="keeps no checkpoint"):
        faceaudit.audit_equity(manifest, system=toy, checkpoint=folder)
    with pytest.raises(faceaudit.InputError, match="Only a cloud system"):
        faceaudit.audit_equity(manifest, system="dlib", checkpoint=folder)


@pytest.mark.parametrize("call", ["persistedfaces", "DELETE"])
def test_forget_empties_a_checkpoint_but_keeps_the_name_of_a_group_in_the_cloud(
    service, tmp_path, call
):
    service.faults = {call: [None] * 2 * (call != "DELETE") + [QUOTA]}
    with suppress(faceaudit.InputError):
        audit(tmp_path)
    (kept,), file = service.groups, tmp_path / "gallery-1.jsonl"
    header, *answers = file.read_text().splitlines(keepends=True)
    (draft := tmp_path / ".gallery-1.jsonl.0123abcd").write_text("".join(answers))
    assert answers
    calls = len(service.seen)
    for _ in range(2):
        (line,) = faceaudit.forget("a", tmp_path).lines
        assert f"may still hold their face templates, in {kept}" in line
        assert (file.read_text(), draft.exists()) == (header, False)
    assert len(service.seen) == calls
    assert audit(tmp_path, [("c", 74)]) == [True, [[("c", 0.75)], None]]
    assert (trained(service), service.groups) == ([[74]], {})


def test_forget_names_a_checkpoint_that_it_was_not_given(study, service, tmp_path):
    rows = [(f"p{n}", role, 40 * n) for n in (1, 2, 3, 4) for role in ("reference", "probe")]
    folder, out = tmp_path / "progress", tmp_path / "out"
    cloud = {"system": "azure", "allow_upload": True, "checkpoint": folder, "no_report": True}
    faceaudit.audit_equity(study(rows), output=out, **cloud)
    file = folder / "gallery-1.jsonl"
    before = file.read_text()
    assert "also used the checkpoint 'progress'" in faceaudit.forget("p1", out).lines[-1]
    with pytest.raises(faceaudit.InputError, match="None of these folders"):
        faceaudit.forget("mistyped", [out, folder])
    (damaged := folder / "gallery-2.jsonl").write_text("")
    with pytest.raises(faceaudit.InputError, match=r"gallery-2.*damaged"):
        faceaudit.forget("p2", [out, folder])
    assert file.read_text() == before

    damaged.unlink()
    said = " ".join(faceaudit.forget("p2", [out, folder]).lines)
    assert "erased everyone's answers" in said
    assert not any(words in said for words in ("also used", "Azure may", "look through"))
    assert "asked" in before
    assert "asked" not in file.read_text()
    again = faceaudit.audit_equity(study(rows[4:]), **cloud)
    assert (again.transactions["subject"].n_unique(), service.groups) == (2, {})
