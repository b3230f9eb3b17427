"""Where the heavy work runs: on this machine's cores or on Dask's workers, on the CPU or a GPU.

An audit makes the choice once, with ``using``. Code that has work to do gives it to
``map_on_all_cores``, or asks ``current``. loky and Dask are imported only when they are needed.
"""

import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from faceaudit.compute.devices import check_device
from faceaudit.errors import refuse
from faceaudit.extras import require_extra
from faceaudit.notes import Progress

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from faceaudit.compute.cluster import Cluster

MAX_WORKERS = 256
# A worker takes about as long to start as to do two tasks.
_TASKS_TO_PAY_FOR_A_WORKER = 2
_TASKS_AHEAD_PER_WORKER = 8
# Each process holds its own copy of the networks in the GPU's memory.
_WORKERS_PER_GPU = 4
# Part of reading an image holds Python's lock, so more threads would only wait for each other.
_READING_THREADS = 4

Task = TypeVar("Task")
Result = TypeVar("Result")


class Place(NamedTuple):
    """The device, cluster and number of threads that work should use."""

    device: str = "cpu"  # of this process
    cluster: "Cluster | None" = None
    threads: int | None = None  # None for one a core


_PLACE: ContextVar[Place] = ContextVar("place")


def current() -> Place:
    """The place that is in force: this machine's CPU, unless a ``with`` block has set another."""
    return _PLACE.get(Place())


@contextmanager
def working_at(place: Place) -> Iterator[None]:
    """Make ``place`` the current one within the block."""
    token = _PLACE.set(place)
    try:
        yield
    finally:
        _PLACE.reset(token)


@contextmanager
def using(
    workers: int | None = None, scheduler: str | None = None, device: str = "cpu"
) -> Iterator[None]:
    """Within the block, work goes to ``workers`` new processes or to those of ``scheduler``."""
    if workers is not None and scheduler is not None:
        fix = "Give --workers to start workers here, or --scheduler to use those that are running."
        raise refuse("--workers and --scheduler cannot go together.", fix)
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise refuse(f"--workers is {workers}.", f"Give a number from 1 to {MAX_WORKERS}.")

    with ExitStack() as stack:
        if workers or scheduler is not None:
            require_extra("cluster", "--workers" if workers else "--scheduler")
            from faceaudit.compute.cluster import connect, start_here
        if scheduler is not None:  # The GPUs are the workers'. This machine need not have one.
            place = Place(cluster=stack.enter_context(connect(scheduler, device)))
        else:
            check_device(device)
            cluster = stack.enter_context(start_here(workers, device)) if workers else None
            place = Place(device, cluster)
        stack.enter_context(working_at(place))
        yield


def map_on_all_cores(
    work: Callable[[Task], Result], tasks: Sequence[Task]
) -> Generator[Result, None, None]:
    """``map(work, tasks)``, in order. The workers end when the generator ends or is closed."""
    from multiprocessing import Pipe

    import loky  # Unlike multiprocessing's, its workers do not run the user's script again.

    place = current()
    if place.cluster and tasks:
        yield from place.cluster.map(work, tasks, _TASKS_AHEAD_PER_WORKER)
        return
    count = min(loky.cpu_count(), len(tasks) // _TASKS_TO_PAY_FOR_A_WORKER)
    if place.device != "cpu":
        count = min(count, _WORKERS_PER_GPU)
    if count < 2:
        yield from map(work, tasks)
        return

    earlier = set(threading.enumerate())
    # Only this process holds the writing end, so the pipe closes when it dies. Watching getppid
    # would not do: on Windows it goes on giving the id of a parent that has died.
    lifeline, held = Pipe(duplex=False)
    pool = loky.ProcessPoolExecutor(
        count, initializer=_serve, initargs=(lifeline,), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) >= count * _TASKS_AHEAD_PER_WORKER:
                yield _result_of(pending.popleft())
        while pending:
            yield _result_of(pending.popleft())
    except loky.process_executor.TerminatedWorkerError as error:
        raise ChildProcessError(
            "A worker process died, perhaps for want of memory. To use fewer, set "
            "LOKY_MAX_CPU_COUNT."
        ) from error
    finally:
        # With neither pgrep nor psutil, loky warns that it cannot find a worker's own children.
        with warnings.catch_warnings(action="ignore"):
            pool.shutdown(kill_workers=True)
        held.close()
        lifeline.close()
        # loky leaves this thread to free the queue's locks, and warns of a leak if we exit first.
        for thread in set(threading.enumerate()) - earlier:
            if thread.name == "QueueFeederThread":
                thread.join(timeout=1)


def map_with_progress(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    progress: Progress,
    step: str,
    size: Callable[[Task], int] = lambda task: 1,
) -> Iterator[Result]:
    """``map_on_all_cores``, which tells ``progress`` the ``size`` of the tasks that are done."""
    done, total = 0, sum(map(size, tasks))
    progress(step, done, total)
    with closing(map_on_all_cores(work, tasks)) as results:
        for task, result in zip(tasks, results, strict=True):
            progress(step, done := done + size(task), total)
            yield result


def map_ahead(
    work: Callable[[Task], Result], tasks: Iterable[Task], sizes: Iterable[int], room: int
) -> Generator[Result, None, None]:
    """``map(work, tasks)``, in order, on other threads while the caller uses earlier results.

    The ``sizes`` of the tasks in hand, with the one that the caller has, add up to ``room`` at
    most. A task that is larger than that is done alone.
    """
    import loky

    threads = min(loky.cpu_count(), _READING_THREADS)
    pool = ThreadPoolExecutor(threads)
    pending: deque[tuple[Future[Result], int]] = deque()
    try:
        for task, size in zip(tasks, sizes, strict=True):
            while pending and (
                len(pending) > 2 * threads or size + sum(held for _, held in pending) > room
            ):
                yield _result_of(pending.popleft()[0])
            pending.append((pool.submit(work, task), size))
        while pending:
            yield _result_of(pending.popleft()[0])
    finally:
        pool.shutdown(cancel_futures=True)


def _result_of(future: Future[Result]) -> Result:
    # Once polars is imported, its signal handler keeps Ctrl-C from ending a wait with no timeout.
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


def _serve(lifeline: "Connection") -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
