"""Spreading work over this machine's cores, or over a cluster's."""

import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

# Unlike multiprocessing's, loky's workers do not run the user's script again.
import loky
from loky.process_executor import TerminatedWorkerError

from faceaudit.compute import Result, Task, current

# A worker takes about as long to start as to do two tasks.
_TASKS_TO_PAY_FOR_A_WORKER = 2
_TASKS_AHEAD_PER_WORKER = 8
# Each process holds its own copy of the networks in the GPU's memory.
_WORKERS_PER_GPU = 4
# Part of reading an image holds Python's lock, so more threads would only wait for each other.
_READING_THREADS = 4


def map_on_all_cores(
    work: Callable[[Task], Result], tasks: Sequence[Task]
) -> Generator[Result, None, None]:
    """``map(work, tasks)``, in order. The workers end when the generator ends or is closed."""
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
    except TerminatedWorkerError as error:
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


def map_ahead(
    work: Callable[[Task], Result], tasks: Iterable[Task], sizes: Iterable[int], room: int
) -> Generator[Result, None, None]:
    """``map(work, tasks)``, in order, on other threads while the caller uses earlier results.

    The ``sizes`` of the tasks in hand, with the one that the caller has, add up to ``room`` at
    most. A task that is larger than that is done alone.
    """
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


def _serve(lifeline: Connection) -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
