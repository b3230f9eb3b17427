import math
import threading
from dataclasses import replace

import numpy as np
import pytest
from footage import Walk, draw_frames, write_video

from faceaudit.errors import InputError
from faceaudit.inputs.images import read_image
from faceaudit.studies.live.video import reading
from faceaudit.studies.live.video.reading import Video
from faceaudit.studies.live.video.tracking import (
    MOST_EMBEDDINGS,
    Detection,
    Sighting,
    Tracker,
    square,
    watch,
)
from faceaudit.systems import load_system
from faceaudit.systems.pipeline import Face


@pytest.fixture(scope="module")
def dlib(models):
    return load_system("dlib", models)


@pytest.fixture(scope="module")
def photographs(data):
    files = sorted((data / "london" / "smiling_front").iterdir())
    return {who: read_image(file) for who, file in zip("abc", files, strict=False)}


def film(folder, photographs, script, seconds):
    frames = draw_frames(photographs, script, seconds, (320, 128), rate=12)
    return Video(write_video(folder / "walk.mp4", frames, rate=12))


@pytest.mark.parametrize(
    ("clip", "people"), [("face-demographics-walking-and-pause.gif", 3), ("book.mkv", 1)]
)
@pytest.mark.thorough
def test_real_clips_give_one_track_a_person(data, dlib, clip, people):
    video = Video(data / "video" / clip)
    tracks = list(watch(video, dlib))
    assert len(tracks) == people
    assert video.damaged == []
    assert all(np.diff(t.times).max() < 0.6 and t.crops == [] for t in tracks)


def test_a_refusal_while_reading_ahead_reaches_the_caller(tmp_path, photographs, dlib, monkeypatch):
    video, threads = film(tmp_path, photographs, [], 1), threading.active_count()
    monkeypatch.setattr(reading, "MAX_PIXELS", 1)
    with pytest.raises(InputError, match="past the limit"):
        list(watch(video, dlib))
    assert threading.active_count() <= threads


def test_small_faces_that_cross_or_take_each_others_place_stay_apart(tmp_path, photographs, dlib):
    script = [
        Walk("a", 0, 2, size=110),
        Walk("b", 0, 2, size=110, route=(1, 0)),
        Walk("c", 2, 2.5, size=110, route=(1, 1)),
    ]
    references = dlib.embed(list(photographs.values()))
    seen = {}
    for track in watch(film(tmp_path, photographs, script, 2.5), dlib, keep_crops=True):
        nearest = np.linalg.norm(track.vectors[:, None] - references, axis=2).argmin(axis=1)
        seen.setdefault("".join({"abc"[n] for n in nearest}), []).append((track.start, track.end))
        assert len(track.crops) == len(track.vectors) == len(track.times)
    assert seen == {"a": [(0, 1.75)], "b": [(0, 1.75)], "c": [(2, 2.25)]}


def test_a_users_system_gets_crops_on_the_callers_thread(tmp_path, photographs):
    calls = []

    class Blind:
        name, metric, provenance = "blind", "cosine", {}

        def embed(self, images):
            calls.extend((threading.current_thread(), image.shape[1]) for image in images)
            return np.full((len(images), 3), np.nan)

    video = film(tmp_path, photographs, [Walk("a", 0.2, 0.4, size=128, route=(0.5, 0.5))], 0.6)
    (track,) = watch(video, Blind())
    assert len(track.vectors) == 0
    ((thread, width),) = calls
    assert thread is threading.current_thread()
    assert 80 < width < 160


def test_a_pipelines_own_landmarks_are_placed_in_the_frame(tmp_path, dlib):
    def detect(image):
        points = np.argwhere(image.min(axis=2) > 230)[:, ::-1]
        if len(points) < 100:
            return []
        return [Face(square(points.mean(axis=0), 40), np.tile(points.mean(axis=0), (5, 1)))]

    system = replace(
        dlib,
        dimension=3,
        detect=detect,
        align=lambda image, face: [*face.landmarks[0], 1e4],
        describe=np.array,
    )
    white = {"a": np.full((40, 40, 3), 255, dtype=np.uint8)}
    (track,) = watch(film(tmp_path, white, [Walk("a", 0.5, 2.5, size=40)], 2.5), system)
    assert track.vectors[:, 0] == pytest.approx(20 + 140 * (track.times - 0.5), abs=2)
    assert track.vectors[:, 1] == pytest.approx(64, abs=2)


def follow(looks, sure=True):
    """The tracks of a face in one place, with a letter for its look each quarter second."""
    tracker, tracks = Tracker(), []
    found = Detection(Face(square(np.array([100, 100]), 80)), 0.1)
    for index, look in enumerate(looks):
        seen = [Sighting(index / 4, found, np.eye(2)["ab".index(c)], None) for c in look.strip()]
        tracks += [*tracker.expire(index / 4), *tracker.update(seen, lambda found: sure)]
    return [*tracks, *tracker.expire(math.inf)]


@pytest.mark.parametrize(
    ("looks", "sure", "spans"),
    [
        ("aaa    aa", True, [(0, 2)]),
        ("aa       aa", True, [(0, 0.25), (2.25, 2.5)]),
        ("aaabbb", True, [(0, 0.5), (0.75, 1.25)]),
        ("a", True, [(0, 0)]),
        ("a", False, []),
        ("aa", False, [(0, 0.25)]),
    ],
)
def test_where_tracks_begin_and_end(looks, sure, spans):
    assert [(track.start, track.end) for track in follow(looks, sure)] == spans


def test_a_brief_change_of_look_stays_in_the_track():
    (track,) = follow("aaabaaaa")
    assert track.times[track.vectors[:, 1] == 1].tolist() == [0.75]


def test_a_long_stay_comes_in_pieces_that_leave_no_second_out():
    tracks = follow("a" * 2500)
    assert [track.continues for track in tracks] == [False, True, True]
    assert max(len(track.times) for track in tracks) <= MOST_EMBEDDINGS
    times = np.concatenate([track.times for track in tracks])
    assert (times[0], times[-1], np.diff(times).max()) == (0, 2499 / 4, 0.5)
