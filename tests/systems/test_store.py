import errno
import json
import os
import stat

import numpy as np
import pytest

from faceaudit.errors import InputError
from faceaudit.files import sole_writer
from faceaudit.systems.embed import embed_photos
from faceaudit.systems.store import is_store, open_store

FILES = ["entries.jsonl", "store.json", "vectors.f32"]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def contents(store):
    return [(store / name).read_bytes() for name in FILES]


def test_a_second_run_embeds_only_new_content(swatch, photo, reds, store, tmp_path):
    one, faceless = photo(1), photo(0)
    embed_photos(swatch, [one, faceless], store)
    moved = one._replace(file=one.file.rename(tmp_path / "moved.png"))
    again = embed_photos(swatch, [photo(2), faceless, moved], store)
    assert reds(again) == [2, "no face found", 1]
    assert (len(again.rows) - again.reused, again.reused, swatch.seen) == (1, 2, 3)


def test_the_files_are_as_documented(swatch, photo, store):
    photos = [photo(0, "007"), photo(9, 'Zoë\n"x"'), photo(4)]
    embed_photos(swatch, photos, store)
    lines = (store / "entries.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in lines] == [
        [photos[0].sha256, "007", "no face found"],
        [photos[1].sha256, 'Zoë\n"x"', 0],
        [photos[2].sha256, None, 1],
    ]
    assert np.fromfile(store / "vectors.f32", "<f4").tolist() == [9, 0, 0, 4, 0, 0]
    header = json.loads((store / "store.json").read_text())
    assert (header["format"], header["dimension"], header["vectors"]["size"]) == (1, 3, 24)
    assert not any(b"red-" in content for content in contents(store))


def test_only_the_owner_may_read(swatch, photo, store):
    embed_photos(swatch, [photo(1)], store)
    assert stat.S_IMODE(store.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in store.iterdir()} == {0o600}


def test_reading_back(swatch, photo, reds, store):
    photos = [photo(3, "a"), photo(0, "b"), photo(5)]
    embed_photos(swatch, photos, store)
    opened = open_store(store)
    assert (opened.name, opened.metric, opened.provenance) == ("swatch", "l2", {"revision": "1"})
    assert reds(opened.lookup(photos[::-1])) == [5, "no face found", 3]
    embeddings, subjects, hashes = opened.everything()
    assert isinstance(embeddings.vectors, np.memmap)
    assert reds(embeddings) == [3, "no face found", 5]
    assert (subjects, hashes) == (["a", "b", None], [each.sha256 for each in photos])


def test_lookup_names_each_image_that_is_absent(swatch, photo, store):
    embed_photos(swatch, [photo(1)], store)
    with pytest.raises(InputError, match="faceaudit embed") as caught:
        open_store(store).lookup([photo(1), photo(2), photo(3)])
    assert [problem.file.name for problem in caught.value.problems] == ["red-2.png", "red-3.png"]


def test_every_subject_of_an_image_is_recorded_and_the_last_one_counts(swatch, photo, store):
    for subject in (None, "a", "a", "b", None):
        embed_photos(swatch, [photo(1, subject)], store)
    lines = (store / "entries.jsonl").read_text().splitlines()
    assert [json.loads(line)[1] for line in lines] == [None, "a", "b"]
    assert open_store(store).everything()[1] == ["b"]
    assert swatch.seen == 1


def test_a_file_that_could_not_be_opened_is_tried_again(swatch, photo, reds, store):
    away = photo(1)
    away.file.unlink()
    assert reds(embed_photos(swatch, [away], store)) == ["unreadable image"]
    assert reds(embed_photos(swatch, [photo(1)], store)) == [1]


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("name", "other", "'swatch', not of 'other'"),
        ("metric", "dot", "differs in: metric"),
        ("provenance", {"revision": "2"}, "differs in: revision"),
    ],
)
def test_another_system_is_refused(swatch, photo, store, member, value, message):
    embed_photos(swatch, [photo(1)], store)
    before = contents(store)
    setattr(swatch, member, value)
    with pytest.raises(InputError, match=message):
        embed_photos(swatch, [photo(2)], store)
    assert contents(store) == before


def test_a_folder_of_other_files_is_left_alone(swatch, photo, tmp_path):
    one = photo(1)
    with pytest.raises(InputError, match="not a store"):
        embed_photos(swatch, [one], tmp_path)
    assert list(tmp_path.iterdir()) == [one.file]
    with pytest.raises(InputError, match="cannot be made"):
        embed_photos(swatch, [one], one.file)
    for path in (tmp_path, one.file, tmp_path / "absent"):
        assert not is_store(path)
        with pytest.raises(InputError, match="no store here"):
            open_store(path)


def test_one_writer_at_a_time_and_any_reader(swatch, photo, store):
    embed_photos(swatch, [photo(1)], store)
    with sole_writer(store):
        with pytest.raises(InputError, match="Another run"):
            embed_photos(swatch, [photo(2)], store)
        assert len(open_store(store).everything()[2]) == 1


def test_a_newer_format_is_refused(store):
    store.mkdir()
    (store / "store.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match=r"format 2.*newer faceaudit"):
        open_store(store)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "harm", [lambda b: b[:-5], lambda b: b"", lambda b: b[:9] + b"\xff" + b[10:]]
)
def test_damage_is_named(swatch, photo, store, name, harm):
    embed_photos(swatch, [photo(1), photo(2)], store)
    (store / name).write_bytes(harm((store / name).read_bytes()))
    with pytest.raises(InputError, match=f"{name}.*damaged"):
        open_store(store)
    with pytest.raises(InputError, match=f"{name}.*damaged"):
        embed_photos(swatch, [photo(3)], store)


def test_what_a_kill_leaves_is_ignored_and_overwritten(swatch, photo, reds, store):
    store.mkdir()
    (store / ".store.json.draft").write_text("{")
    embed_photos(swatch, [photo(1)], store)
    for name in ("entries.jsonl", "vectors.f32"):
        with (store / name).open("ab") as file:
            file.write(b'["half')
    assert reds(open_store(store).everything()[0]) == [1]
    embed_photos(swatch, [photo(2)], store)
    assert reds(open_store(store).everything()[0]) == [1, 2]


@pytest.mark.parametrize("writes", range(7))
def test_a_disk_that_fills_at_any_write_costs_one_batch(swatch, photo, tmp_path, store, writes):
    photos = [photo(red) for red in range(20)]
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(InputError, match="No space left"):
            embed_photos(swatch, photos, store, batch_size=16)
    # The empty header takes one write, and each batch three.
    assert embed_photos(swatch, photos, store).reused == (16 if writes >= 4 else 0)
    embed_photos(swatch, photos, tmp_path / "undisturbed")
    assert contents(store) == contents(tmp_path / "undisturbed")


def test_a_system_with_no_provenance_gets_no_store_but_an_old_one_is_read(
    swatch, photo, reds, tmp_path
):
    old = tmp_path / "old"
    embed_photos(swatch, [photo(1)], old)
    header = json.loads((old / "store.json").read_text())
    swatch.provenance = header["system"]["provenance"] = {}
    (old / "store.json").write_text(json.dumps(header))
    for folder in (old, tmp_path / "new"):
        with pytest.raises(InputError, match="'swatch' has no provenance"):
            embed_photos(swatch, [photo(1)], folder)
    assert not (tmp_path / "new").exists()
    assert reds(open_store(old).lookup([photo(1)])) == [1]
