"""Joining a running Dask cluster, or starting one on this machine."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask.config
import distributed

from faceaudit.compute.cluster import Cluster
from faceaudit.compute.devices import check_device
from faceaudit.errors import refuse

SECONDS_TO_CONNECT = 5
LOOPBACK = "127.0.0.1"

_dask: Any = distributed  # Only some of it is typed.
# A block of probes is sent with each task, and is larger than Dask expects.
_CLIENT_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1GB"}
_WORKER_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
}


@contextmanager
def connect(address: str, device: str) -> Iterator[Cluster]:
    """The cluster of a running scheduler. TLS is set up by Dask's own configuration."""
    fix = (
        "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786, and check "
        "that it is running. A tls:// address needs certificates: see docs/scale.md."
    )
    # Dask takes a missing host to mean this machine's public address.
    host, _, port = address.split("://")[-1].rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise refuse(f"--scheduler is {address!r}, which is not a host and a port.", fix)
    with dask.config.set(_CLIENT_SETTINGS), _quiet():
        try:
            client = _dask.Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise refuse(f"The scheduler {address} cannot be reached ({error}).", fix) from error
        try:
            cluster = Cluster(client, device)
            if device != "cpu":
                list(cluster.map(check_device, [device], ahead=1))
            yield cluster
        finally:
            client.close()


@contextmanager
def start_here(count: int, device: str) -> Iterator[Cluster]:
    """A scheduler and ``count`` workers that listen on loopback only, with no dashboard."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="faceaudit-")))
        settings = {"distributed.scheduler.http.routes": [], "temporary-directory": str(folder)}
        stack.enter_context(dask.config.set(_CLIENT_SETTINGS | settings))
        stack.enter_context(_quiet())
        scheduler = _dask.LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            silence_logs=False,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
        )
        stack.enter_context(scheduler)
        log, workers = folder / "workers.log", []
        for _ in range(count):
            workers.append(start_worker(scheduler.scheduler_address, log))
            stack.callback(workers[-1].wait)
            stack.callback(workers[-1].kill)

        def watch() -> None:
            if all(worker.poll() is not None for worker in workers):
                last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                fix = "If memory ran out, ask for fewer workers."
                raise refuse(f"Every worker has ended. The last line of their log: {last}", fix)

        client = _dask.Client(scheduler.scheduler_address, set_as_default=False)
        stack.callback(client.close)
        yield Cluster(client, device, count, watch)


def start_worker(scheduler: str, log: Path) -> subprocess.Popen[bytes]:
    """A worker that ends when its scheduler does, and leaves Ctrl-C to this process.

    Dask's own local workers would run the user's script again. Its memory limit is off because it
    counts the pages of a mapped gallery, which the system takes back when it needs them.
    """
    command = [
        *(sys.executable, "-P", "-m", "distributed.cli.dask_worker", scheduler),
        *("--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"),
        *("--no-nanny", "--nthreads", "1", "--memory-limit", "0", "--death-timeout", "60"),
        *("--local-directory", str(log.parent)),
    ]
    environment = os.environ | _WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=log.parent,
            start_new_session=True,
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs a traceback for faults that are reported here in a sentence."""
    with ExitStack() as stack:
        for name in "distributed", "distributed.client":  # Dask gives each a level of its own.
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
