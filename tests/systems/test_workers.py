import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing import Pipe
from pathlib import Path
from types import SimpleNamespace

import loky
import pytest

from faceaudit import compute
from faceaudit.compute import map_on_all_cores
from faceaudit.systems.embed import embed_photos

# A user's script, with no `__main__` guard. Each worker leaves a file named after its process.
SCRIPT = """
import os, sys, time
from pathlib import Path
import loky, numpy as np, polars
from faceaudit.files import sha256_of
from faceaudit.systems.batches import Photo
from faceaudit.systems.embed import embed_photos
from faceaudit.systems.pipeline import Box, Face, Pipeline

def detect(image):
    os.getppid = lambda parent=os.getppid(): parent  # As on Windows.
    Path(f"{os.getpid()}.pid").touch()
    while len(list(Path().glob("*.pid"))) < 2 or image[0, 0, 0] > 32:
        time.sleep(0.01)
    return [Face(Box(0, 0, 1, 1))]

loky.cpu_count = lambda: 2
system = Pipeline(
    "swatch", "l2", {"revision": "1"}, 3, detect, lambda image, box: image[0, 0], np.array
)
photos = [Photo(file, sha256_of(file), None) for file in map(Path, sys.argv[1:])]
try:
    embed_photos(system, photos, Path("store"), lambda step, done, total: print(done, flush=True))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)


@pytest.mark.usefixtures("two_cores")
def test_results_come_in_order_from_other_processes():
    results = list(map_on_all_cores(lambda task: (task, os.getpid()), range(50)))
    assert [task for task, _ in results] == list(range(50))
    assert os.getpid() not in {process for _, process in results}


@pytest.mark.usefixtures("two_cores")
def test_little_work_starts_no_worker():
    assert list(map_on_all_cores(lambda _: os.getpid(), range(3))) == [os.getpid()] * 3


@pytest.mark.usefixtures("two_cores")
def test_a_worker_that_dies_is_reported_in_a_sentence():
    with pytest.raises(ChildProcessError, match="want of memory"):
        list(map_on_all_cores(os._exit, [1] * 4))


@pytest.mark.usefixtures("two_cores")
def test_no_thread_outlives_the_workers(monkeypatch):
    feed = loky.backend.queues.Queue._feed

    def slow_to_end(*arguments):
        feed(*arguments)
        time.sleep(0.3)

    monkeypatch.setattr(loky.backend.queues.Queue, "_feed", staticmethod(slow_to_end))
    earlier = set(threading.enumerate())
    assert list(map_on_all_cores(abs, [-1] * 4)) == [1] * 4
    assert set(threading.enumerate()) <= earlier


def test_a_worker_ends_with_its_parent_though_the_parents_id_stays(monkeypatch):
    ended, (lifeline, held) = threading.Event(), Pipe(duplex=False)
    monkeypatch.setattr(compute, "os", SimpleNamespace(_exit=lambda _: ended.set()))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    compute._serve(lifeline)
    assert not ended.wait(0.05)
    held.close()
    assert ended.wait(30)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="looks for the workers in /proc")
@pytest.mark.parametrize("stop", ["ctrl-c", "kill"])
def test_a_stopped_run_keeps_its_work_and_leaves_no_worker(swatch, photo, reds, tmp_path, stop):
    photos = [photo(red) for red in range(1, 101)]
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py", *(each.file for each in photos)],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell starts background jobs, which these tests may be, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            assert [run.stdout.readline() for _ in range(3)] == ["0\n", "16\n", "32\n"]
            if stop == "ctrl-c":
                time.sleep(0.2)  # until it is waiting for the workers, which never finish
                os.killpg(run.pid, signal.SIGINT)
                assert run.communicate(timeout=30)[0] == "interrupted\n"
        finally:
            run.kill()

    workers = [file.stem for file in tmp_path.glob("*.pid")]
    deadline = time.monotonic() + 30
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert [is_running(worker) for worker in workers] == [False, False]

    resumed = embed_photos(swatch, photos, tmp_path / "store")
    assert (resumed.reused, swatch.seen) == (32, 68)
    assert reds(resumed) == list(range(1, 101))
