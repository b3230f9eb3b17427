"""Running tasks on Dask: joining or starting a cluster, sending it tasks, and serving them."""

import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import cloudpickle
import dask.config
import distributed
from distributed import KilledWorker, get_worker

from faceaudit.compute import Place, Result, Task, working_at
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


SECONDS_WITHOUT_WORKERS = 120

VERSION = version("faceaudit")

# A process has one working folder and one copy of each detector, so its tasks take turns.
_TURN = threading.Lock()
_last_run = ""


@contextmanager
def connect(address: str, device: str) -> Iterator["Cluster"]:
    """The cluster of a running scheduler. TLS is set up by Dask's own configuration."""
    fix = (
        "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786, and check "
        "that it is running. A tls:// address needs certificates: see docs/speed.md."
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
def start_here(count: int, device: str) -> Iterator["Cluster"]:
    """A scheduler and ``count`` workers that listen on loopback only, with no dashboard."""
    with ExitStack() as stack:
        # On Windows, a worker that is still ending keeps its log and folder from being deleted.
        scratch = TemporaryDirectory(prefix="faceaudit-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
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


class Cluster:
    """Dask gives a lost worker's tasks to another, so a task must bear being run twice.

    ``watch`` is called while there is no worker, and may raise if none will come.
    """

    def __init__(
        self, client: Any, device: str, expected: int = 1, watch: Callable[[], None] = lambda: None
    ) -> None:
        self._client = client
        self._address = client.scheduler.address
        self._run = Run(uuid4().hex, Path.cwd(), device, VERSION)
        self._expected = expected
        self._watch = watch
        self._size = 0

    def size(self) -> int:
        """The number of workers, counting those that are starting. Waits for the first."""
        deadline = time.monotonic() + SECONDS_WITHOUT_WORKERS
        while True:
            with self._in_touch():
                count = len(self._client.nthreads())
            if count:
                self._size = max(count, self._expected)
                return self._size
            self._watch()
            if time.monotonic() > deadline:
                raise refuse(
                    f"The scheduler {self._address} has had no worker for "
                    f"{SECONDS_WITHOUT_WORKERS} seconds.",
                    f"Start some with: dask worker {self._address}",
                )
            time.sleep(0.1)

    def map(
        self, work: Callable[[Task], Result], tasks: Iterable[Task], ahead: int
    ) -> Generator[Result, None, None]:
        """``map(work, tasks)``, with no more than ``ahead`` tasks for each worker under way."""
        self.size()
        packed = cloudpickle.dumps(work)
        pending: deque[Any] = deque()
        try:
            for task in tasks:
                arguments = self._run, packed, cloudpickle.dumps(task)
                with self._in_touch():
                    pending.append(self._client.submit(serve, *arguments, pure=False))
                if len(pending) >= ahead * self._size:
                    yield self._result_of(pending.popleft())
            while pending:
                yield self._result_of(pending.popleft())
        finally:
            for future in pending:
                future.release()

    def _result_of(self, future: Any) -> Any:
        # Short waits let Ctrl-C through, and show when the last worker or the scheduler has gone.
        checked = time.monotonic()
        while not future.done():
            time.sleep(0.005)
            if time.monotonic() > checked + 0.5:
                self.size()
                checked = time.monotonic()
        try:
            return future.result()
        except KilledWorker as error:
            raise refuse(
                "Several workers in turn died on the same task.",
                "Give each worker more memory, and look at the workers' logs.",
            ) from error
        except CancelledError as error:
            raise self._lost() from error
        finally:
            future.release()

    @contextmanager
    def _in_touch(self) -> Iterator[None]:
        if self._client.status != "running":
            raise self._lost()
        try:
            yield
        except (OSError, CancelledError) as error:
            raise self._lost() from error

    def _lost(self) -> Exception:
        what = f"The connection to the scheduler {self._address} was lost."
        return refuse(what, "Start the scheduler again, and repeat the command.")


@dataclass(frozen=True)
class Run:
    """What a worker must know of its client."""

    token: str
    folder: Path
    device: str
    version: str


def serve(run: Run, work: bytes, task: bytes) -> Any:
    """``work(task)``. They come pickled, or Dask would look inside them for keys and tasks."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    worker = get_worker()
    if run.version != VERSION:
        raise refuse(
            f"The worker {worker.address} has faceaudit {VERSION}, not {run.version}.",
            "Install the same version on every machine.",
        )
    with _TURN, ExitStack() as stack:
        try:
            stack.enter_context(chdir(run.folder))
        except OSError as error:
            raise refuse(
                f"The worker {worker.address} cannot enter this folder ({error.strerror}).",
                "Run from a folder that every worker sees under the same path.",
                run.folder,
            ) from error
        _forget_other_runs(run.token)
        stack.enter_context(working_at(Place(run.device, threads=worker.state.nthreads)))
        return pickle.loads(work)(pickle.loads(task))


def _forget_other_runs(token: str) -> None:
    """Weights and templates are cached by path, and a later run may mean another file by it."""
    global _last_run
    if token == _last_run:
        return
    _last_run = token
    for name, module in list(sys.modules.items()):
        if name.startswith(("faceaudit.systems.", "faceaudit.studies.")):
            for value in list(vars(module).values()):
                if hasattr(value, "cache_clear"):
                    value.cache_clear()
