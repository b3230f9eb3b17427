"""Time the tracking of faces in 720p footage, against detecting and embedding every frame.

python benchmarks/video.py LONDON --models DIR

LONDON is the Face Research Lab London Set, with the folders neutral_front and smiling_front.
Exits 1 if a target is missed or the hits or tracks differ.
"""

import argparse
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import av
import numpy as np
from footage import Walk, draw_frames, write_video
from measuring import alone, peak_bytes

from faceaudit.inputs.images import read_image
from faceaudit.studies.live.video.reading import Video
from faceaudit.studies.live.video.tracking import watch
from faceaudit.systems import load_system

REAL_TIME_TARGET = 2
RATIO_TARGET = 3
GROWTH_LIMIT = 1.1
THRESHOLD = 0.45
PEOPLE, LISTED = 12, 8
SHORT, LONG = 5, 15


def script(names, seconds):
    """Three lanes with a walker always in each, who takes 2.5 s. Faces are about 95 px wide."""
    return [
        Walk(
            names[(3 * turn + lane) * 5 % len(names)],
            2.5 * turn,
            2.5 * (turn + 1),
            lane / 2,
            route=(0.9, 0.1) if lane == 1 else (0.1, 0.9),
        )
        for turn in range(round(seconds / 2.5))
        for lane in range(3)
    ]


def film(path, photographs, seconds):
    frames = draw_frames(photographs, script(list(photographs), seconds), seconds, (1280, 720))
    return write_video(path, frames)


def tracked(system, path):
    for track in watch(Video(path), system):
        yield zip(track.times, track.vectors, strict=True)


def every_frame(system, path):
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            image = frame.to_ndarray(format="rgb24")
            faces = system.detect(image)
            yield [(frame.time, v) for v in system.embed_faces([image] * len(faces), faces)]


def measure(method, path, models, watchlist):
    """Seconds, alerts, tracks or frames, and peak megabytes. Loading the models is not timed."""
    system = load_system("dlib", models)
    references = system.embed([read_image(file) for file in watchlist.values()])
    start, alerts = time.perf_counter(), []
    groups = list(method(system, path))
    for when, vector in chain.from_iterable(groups):
        distances = np.linalg.norm(references - vector, axis=1)
        if distances.min() <= THRESHOLD:
            alerts.append((when, list(watchlist)[distances.argmin()]))
    seconds = time.perf_counter() - start
    return seconds, alerts, len(groups), peak_bytes() / 2**20


def hits(alerts, walks):
    return {w for w in walks if any(who == w.who and w.start <= t < w.end for t, who in alerts)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("london", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    given = parser.parse_args()

    def view(name, count):
        return {f.name[:3]: f for f in sorted((given.london / name).iterdir())[:count]}

    watchlist = view("neutral_front", LISTED)
    walkers = {who: read_image(file) for who, file in view("smiling_front", PEOPLE).items()}
    with tempfile.TemporaryDirectory() as folder:
        short, long = (alone(film, Path(folder, f"{s}.mp4"), walkers, s) for s in (SHORT, LONG))
        ours, alerts, _, peak = alone(measure, tracked, short, given.models, watchlist)
        longer, long_alerts, tracks, long_peak = alone(
            measure, tracked, long, given.models, watchlist
        )
        theirs, expected, _, _ = alone(measure, every_frame, short, given.models, watchlist)

    walks, long_walks = (script(list(walkers), seconds) for seconds in (SHORT, LONG))
    same = hits(alerts, walks) == hits(expected, walks)
    found, listed = hits(long_alerts, long_walks), {w for w in long_walks if w.who in watchlist}
    print("Simulated 720p at 25 frames a second, three faces in view")
    print(f"  {LONG} s took {longer:.2f} s")
    print(f"  {LONG / longer:.1f} times as fast as it plays (target {REAL_TIME_TARGET})")
    print(f"  {tracks} tracks for {len(long_walks)} passes")
    print(f"  {len(found)} hits in the {len(listed)} passes of people on the watchlist")
    print(f"  {SHORT} s took {ours:.2f} s, and {theirs:.1f} s by every frame on one core")
    print(f"  {theirs / ours:.1f} times as fast (target {RATIO_TARGET})")
    print(f"  the {len(hits(expected, walks))} hits {'agree' if same else 'DIFFER'}")
    print(f"  peak memory {peak:.0f} MB for {SHORT} s, {long_peak:.0f} MB for {LONG} s")
    right = same and found == listed and tracks == len(long_walks)
    fast = LONG / longer >= REAL_TIME_TARGET and theirs / ours >= RATIO_TARGET
    return 0 if fast and right and long_peak <= GROWTH_LIMIT * peak else 1


if __name__ == "__main__":
    sys.exit(main())
