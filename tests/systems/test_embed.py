import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest

import faceaudit
from faceaudit.compute import map_ahead
from faceaudit.errors import InputError
from faceaudit.files import sha256_of
from faceaudit.inputs import images
from faceaudit.notes import quietly
from faceaudit.systems import batches
from faceaudit.systems.batches import Photo
from faceaudit.systems.degrade import levels_of
from faceaudit.systems.embed import embed_degraded, embed_photos
from faceaudit.systems.protocol import System


@pytest.fixture(params=["in memory", "in a store"])
def store(request, tmp_path):
    return tmp_path / "store" if request.param == "in a store" else None


def test_every_photo_is_an_item_in_order(swatch, photo, reds, store, tmp_path):
    text = tmp_path / "text.jpg"
    text.write_text("not a picture")
    photos = [photo(7), photo(0), Photo(text, sha256_of(text), None), photo(5), photo(7)]
    embedded = embed_photos(swatch, photos, store)
    assert reds(embedded) == [7, "no face found", "unreadable image", 5, 7]
    assert (len(embedded.rows) - embedded.reused, embedded.reused, swatch.seen) == (5, 0, 3)


def test_no_photos_and_no_faces(swatch, photo, store):
    assert len(embed_photos(swatch, [], store).rows) == 0
    assert embed_photos(swatch, [photo(0)], store).vectors.shape == (0, 3)


def test_without_a_store_nothing_is_written(swatch, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one = photo(1)
    embed_photos(swatch, [one])
    assert list(tmp_path.iterdir()) == [one.file]


def test_progress_runs_from_none_to_all(swatch, photo, reds, store):
    calls = []
    photos = [photo(red) for red in range(1, 41)]
    embedded = embed_photos(swatch, photos, store, lambda *call: calls.append(call), batch_size=16)
    assert calls == [("Embedding", done, 40) for done in (0, 16, 32, 40)]
    assert reds(embedded) == list(range(1, 41))


def test_large_photographs_are_held_one_at_a_time(swatch, photo):
    done = []
    photos = [photo(1, size=(2000, 1500)), photo(2, size=(2000, 1500)), photo(3)]
    embed_photos(swatch, photos, progress=lambda step, count, _: done.append(count))
    assert done == [0, 1, 3]


@pytest.mark.parametrize(
    ("side", "batch_size", "expected"),
    [(4, None, [40]), (400, None, [25, 15]), (400, 30, [30, 10])],
)
def test_a_function_is_called_in_order_from_this_thread(
    photo, tmp_path, side, batch_size, expected
):
    calls, threads = [], set()

    def model(images):
        calls.append([image[0, 0, 0] for image in images])
        threads.add(threading.current_thread())
        return np.ones((len(images), 2))

    files = [str(photo(red, size=(side, side)).file) for red in range(1, 41)]
    how = {"metric": "l2", "revision": "1", "batch_size": batch_size}
    faceaudit.embed(
        {"subject": ["a"] * 40, "path": files}, system=model, output=tmp_path / "s", **how
    )
    assert [len(call) for call in calls] == expected
    assert np.concatenate(calls).tolist() == list(range(1, 41))
    assert threads == {threading.current_thread()}
    assert images._IGNORE_DECODERS not in warnings.filters


def test_the_next_batch_is_read_while_the_model_works(swatch, photo, monkeypatch):
    photos, working, read = [photo(1), photo(2)], threading.Event(), threading.Event()
    threads = threading.active_count()

    def read_image(file):
        if file == photos[1].file and working.wait(30):
            read.set()
        return images.read_image(file)

    def embed(_):
        working.set()
        assert read.wait(30)
        raise KeyboardInterrupt

    monkeypatch.setattr(batches, "read_image", read_image)
    swatch.embed = embed
    with pytest.raises(KeyboardInterrupt):
        embed_photos(swatch, photos, batch_size=1)
    assert threading.active_count() <= threads


def test_no_more_is_taken_ahead_than_there_is_room_for():
    sizes, started = [4, 4, 4, 50, 4, 4], []
    for at in map_ahead(lambda at: started.append(at) or at, range(6), sizes, room=10):
        assert max(started) <= [1, 2, 2, 3, 5, 5][at]
    assert sorted(started) == list(range(6))


def test_refused_images_are_all_named_before_any_work(swatch, photo, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 50)
    photos = [photo(red) for red in range(1, 20)] + [photo(n, size=(9, 9)) for n in (20, 21)]
    with pytest.raises(InputError) as caught:
        embed_photos(swatch, photos)
    assert [problem.file.name for problem in caught.value.problems] == ["red-20.png", "red-21.png"]
    assert swatch.seen == 0


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (np.ones(2), r"shape \(2,\), not \(2, dimension\)"),
        (np.ones((1, 3)), r"shape \(1, 3\)"),
        (np.ones((2, 0)), r"shape \(2, 0\)"),
        (None, r"shape \(\)"),
        ([[1, 2], None], "no array of numbers"),
        ([[1, 2], [0, 0]], r"red-2\.png.*all zeros"),
        ([[1, np.inf], [1, 2]], r"red-1\.png.*infinite"),
        ([[1, 1e300], [1, 2]], r"red-1\.png.*infinite"),
        ([[1, 2], [0, np.nan]], r"red-2\.png.*partly NaN"),
    ],
)
def test_a_faulty_system_is_refused(swatch, photo, returned, message):
    swatch.embed = lambda images: returned
    with pytest.raises(InputError, match=message):
        embed_photos(swatch, [photo(1), photo(2)])


def test_a_model_may_write_each_answer_over_its_last(swatch, photo):
    answer = np.empty((1, 3), np.float32)
    swatch.embed = lambda images: np.mean(images, axis=(1, 2), out=answer)
    levels = embed_degraded(swatch, [photo(200)], levels_of(["dark"]), 0, False, quietly)
    assert len({level.vectors[0, 0] for level in levels}) == 3


def test_a_change_of_length_is_refused(swatch, photo, store):
    swatch.embed = lambda images: np.ones((len(images), len(images)))
    with pytest.raises(InputError, match="length 16, and now of 4"):
        embed_photos(swatch, [photo(red) for red in range(20)], store, batch_size=16)


@pytest.mark.parametrize(
    ("member", "value"), [("name", None), ("metric", "euclidean"), ("provenance", {"version": 2})]
)
def test_a_system_that_misdescribes_itself_is_refused(swatch, member, value):
    setattr(swatch, member, value)
    with pytest.raises(InputError, match=member):
        embed_photos(swatch, [])


def test_the_protocol_is_checked_at_run_time(swatch, system):
    assert isinstance(swatch, System)
    assert isinstance(system, System)
    del swatch.provenance
    assert not isinstance(swatch, System)
    with pytest.raises(InputError, match="no provenance"):
        embed_photos(swatch, [])


def test_a_worker_imports_no_recogniser_and_no_table_library():
    heavy = {"dlib", "onnx", "onnxruntime", "polars", "pydantic"}
    code = f"import sys, faceaudit.systems.batches; print({heavy} & {{*sys.modules}})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
