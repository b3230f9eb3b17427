"""Windows ignores a file's mode, so what is written there has to be private by other means."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import faceaudit
from faceaudit import files


@pytest.fixture
def exposed(windows, tmp_path, monkeypatch):
    """Gives the files with content that others could read, if ``tmp_path`` were a shared folder.

    A folder made with mode 0o700 is private, and so is whatever is made in a private folder. A
    move changes nothing, and nor does chmod.
    """
    monkeypatch.setattr(files, "WINDOWS", True)
    private, mkdir, open_ = set(), os.mkdir, os.open

    def identity(path):
        return Path(path).stat().st_ino

    def made(path, asked=False):
        is_private = asked or identity(Path(path).parent) in private
        (private.add if is_private else private.discard)(identity(path))

    def make_folder(path, mode=0o777):
        mkdir(path, mode)
        made(path, mode == 0o700)

    def open_file(path, flags, *given, **named):
        is_new = flags & os.O_CREAT and not os.path.lexists(path)
        handle = open_(path, flags, *given, **named)
        if is_new:
            made(path)
        return handle

    monkeypatch.setattr(os, "mkdir", make_folder)
    monkeypatch.setattr(os, "open", open_file)
    return lambda: {
        path.relative_to(tmp_path).as_posix()
        for path in tmp_path.rglob("*")
        if path.is_file() and path.stat().st_size and identity(path) not in private
    }


@pytest.fixture
def study(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "ann.png")
    (tmp_path / "list.csv").write_text("subject,path\nann,ann.png\n")
    (tmp_path / "empty").mkdir()
    return tmp_path / "list.csv"


class Ones:
    name, metric, provenance = "ones", "l2", {"revision": "1"}

    def embed(self, images):
        return np.ones((len(images), 3))


def test_a_corpus_and_its_key_are_private_in_a_shared_folder(study, exposed, tmp_path):
    faceaudit.export_corpus(study, tmp_path / "empty")
    assert (tmp_path / "empty.key.csv").is_file()
    assert exposed() == {"ann.png", "list.csv"}
    assert not list(tmp_path.glob(".*"))


def test_a_store_is_private_in_a_folder_that_was_already_there(study, exposed, tmp_path):
    faceaudit.embed(study, system=Ones(), output=tmp_path / "empty")
    assert (tmp_path / "empty" / "vectors.f32").stat().st_size == 12
    assert exposed() == {"ann.png", "list.csv"}


def test_a_lone_scan_is_private_and_a_failed_one_leaves_nothing(exposed, tmp_path):
    with files.drafts_of([tmp_path / "head.nii"]) as (draft,):
        draft.write_bytes(b"voxels")
    with pytest.raises(KeyError), files.drafts_of([tmp_path / "failed.nii"]):
        raise KeyError
    assert [path.name for path in tmp_path.iterdir()] == ["head.nii"]
    assert not exposed()


def test_a_killed_run_s_draft_is_cleared_but_no_folder_of_the_user_s(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "WINDOWS", True)
    unfinished = files.private_draft(tmp_path / "key.csv")
    unfinished.__enter__().write_text("ann")
    (theirs := tmp_path / ".key.csv.backup01").mkdir()
    (theirs / "key.csv").touch()
    files.clear_drafts(tmp_path / "key.csv")
    assert sorted(tmp_path.rglob("*")) == [theirs, theirs / "key.csv"]
