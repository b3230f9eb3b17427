"""A real scheduler and two worker processes on loopback, against one process.

Dask takes a second to import, so only the pytest worker that runs these tests imports it.
"""

import os
import signal
import socket
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from faceaudit import InputError, compute
from faceaudit.compute import map_on_all_cores
from faceaudit.notes import quietly
from faceaudit.search import Gallery, shards
from faceaudit.search.ranking import shortlist
from faceaudit.systems.batches import Photo
from faceaudit.systems.embed import embed_photos
from faceaudit.systems.pipeline import Box, Face, Pipeline


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """The workers' working folder is not that of any test."""
    from distributed import Client, LocalCluster

    from faceaudit.compute.cluster import start_worker

    log = tmp_path_factory.mktemp("workers") / "log"
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=quiet) as scheduler:
        workers = [start_worker(scheduler.scheduler_address, log) for _ in range(2)]
        try:
            with Client(scheduler.scheduler_address, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=60)
                yield client
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture
def on_cluster(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shards, "SMALLEST_GALLERY", 100)
    monkeypatch.setattr(shards, "VALUES_PER_TASK", 600)
    monkeypatch.setattr(shards, "ENTRIES_PER_SHARD", 200)
    return partial(compute.using, scheduler=client.scheduler.address)


@pytest.fixture
def stored(on_cluster):
    """900 rows of 40 different vectors, so that every list is cut in the middle of a tie."""
    rng = np.random.default_rng(0)
    np.save("gallery.npy", rng.normal(size=(40, 24)).astype("f")[rng.integers(40, size=900)])
    return np.load("gallery.npy", mmap_mode="r")


def answers(vectors, metric, k=30, progress=quietly):
    rng = np.random.default_rng(1)
    probes = rng.normal(size=(25, vectors.shape[1])).astype("f")
    gallery = Gallery(vectors, rng.permutation(len(vectors))[:700], rng.integers(300, size=700))
    cutoffs = shortlist(probes, Gallery(np.array(vectors)), metric, 900).scores[:, [0, 200, 600]]
    cutoffs[3], cutoffs[4, 1] = np.nan, np.nan
    found = shortlist(probes, gallery, metric, k, progress)
    return found.scores, found.entries, found.count_passing(cutoffs)


@pytest.mark.parametrize(("metric", "k"), [("cosine", 30), ("l2", 1), ("dot", 250)])
def test_search_equals_that_of_one_process(on_cluster, stored, metric, k):
    view, told = stored[:50:-1, 2:], []
    with on_cluster():
        shared = answers(view, metric, k, lambda step, *pairs: told.append(pairs))
    np.testing.assert_equal(shared, answers(view, metric, k))
    assert told[-1] == (25 * 700, 25 * 700)


def test_workers_read_the_file_and_notice_another_in_its_place(on_cluster, stored):
    np.save("other.npy", stored[::-1])
    Path("other.npy").replace("gallery.npy")
    with on_cluster():
        shortlist(stored[:2], Gallery(np.array(stored)), "l2")
        with pytest.raises(InputError, match=r"gallery\.npy: A worker finds other vectors"):
            shortlist(stored[:2], Gallery(stored), "l2")


def test_bad_vectors_are_named_by_their_own_rows(on_cluster, stored):
    bad = np.array(stored)
    bad[777] = np.nan
    np.save("bad.npy", bad)
    with on_cluster():
        with pytest.raises(InputError, match="index 777 of the gallery"):
            shortlist(stored[:2], Gallery(np.load("bad.npy", mmap_mode="r")), "l2")
        with pytest.raises(InputError, match="index 777 of the probes"):
            shortlist(bad, Gallery(stored), "l2")


def test_embedding_takes_relative_paths(on_cluster):
    system = Pipeline(
        "mean colour",
        "l2",
        {},
        3,
        lambda image: [Face(Box(0, 0, 7, 7))],
        lambda image, face: image,
        lambda images: np.mean(images, axis=(1, 2)),
    )
    photos = [Photo(Path(f"{n}.png"), str(n), None) for n in range(20)]
    for n, photo in enumerate(photos):
        Image.new("RGB", (32, 32), (n, 1, 2)).save(photo.file)
    with on_cluster():
        found = embed_photos(system, photos, batch_size=1)
        assert os.getpid() not in set(map_on_all_cores(lambda _: os.getpid(), [0]))
    assert found.vectors.tolist() == [[n, 1, 2] for n in range(20)]


def test_a_later_run_does_not_get_an_earlier_ones_weights(on_cluster):
    def cached(_):
        from functools import cache

        from faceaudit.systems import weights

        return vars(weights).setdefault("read", cache(Path.read_text))(Path("weights"))

    for content in "old", "new":
        Path("weights").write_text(content)
        with on_cluster():
            assert set(map_on_all_cores(cached, range(6))) == {content}


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": "0"}, "has faceaudit"), ({"folder": Path("absent")}, "cannot enter")],
)
def test_a_worker_unlike_the_client_refuses(on_cluster, monkeypatch, change, message):
    from faceaudit.compute.cluster import Run

    monkeypatch.setattr("faceaudit.compute.cluster.Run", lambda *run: replace(Run(*run), **change))
    with on_cluster(), pytest.raises(InputError, match=message):
        list(map_on_all_cores(abs, [1]))


def test_killing_a_worker_changes_nothing(client, on_cluster, stored):
    victims = list(client.run(os.getpid).values())[:1]

    def kill(step, done, total):
        if victims:
            assert done < total
            os.kill(victims.pop(), signal.SIGKILL)

    with on_cluster():
        shared = answers(stored, "cosine", progress=kill)
    assert len(client.nthreads()) == 1
    np.testing.assert_equal(shared, answers(stored, "cosine"))


def test_own_workers_listen_on_loopback_and_their_end_is_reported():
    with compute.using(workers=1):
        (pid,) = map_on_all_cores(lambda _: os.getpid(), [0])
        worker = psutil.Process(pid)
        sockets = worker.net_connections() + psutil.Process().net_connections()
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
        assert worker.environ()["ORT_DISABLE_TELEMETRY"] == "1"
        with pytest.raises(InputError, match="Every worker has ended"):
            list(map_on_all_cores(os._exit, [1]))


def test_an_unreachable_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr("faceaudit.compute.cluster.SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot be reached"), compute.using(None, address):
            pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "from 1 to"),
        ({"workers": 2, "scheduler": ""}, "cannot go together"),
        ({"scheduler": ""}, "not a host and a port"),
        ({"device": "cude"}, "Did you mean 'cuda'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message), compute.using(**options):
        pass
