"""Tasks sent to Dask's workers, and their results in order."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import cloudpickle
from distributed import KilledWorker

from faceaudit.compute.serving import VERSION, Run, serve
from faceaudit.errors import refuse

Task = TypeVar("Task")
Result = TypeVar("Result")

SECONDS_WITHOUT_WORKERS = 120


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
