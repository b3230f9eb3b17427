"""Where the heavy work runs: on this machine or on Dask's workers, on the CPU or on a GPU.

An audit makes the choice once, with ``using``. Code that has work to do asks ``current``.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol, TypeVar

from faceaudit.compute.devices import check_device
from faceaudit.errors import refuse
from faceaudit.extras import require_extra

MAX_WORKERS = 256


Task = TypeVar("Task")
Result = TypeVar("Result")


class Cluster(Protocol):
    """Worker processes that take tasks."""

    def size(self) -> int: ...

    def map(
        self, work: Callable[[Task], Result], tasks: Iterable[Task], ahead: int
    ) -> Generator[Result, None, None]: ...


@dataclass(frozen=True)
class Place:
    """The device, cluster and number of threads that work should use."""

    device: str = "cpu"  # of this process
    cluster: Cluster | None = None
    threads: int | None = None  # None for one a core


_PLACE: ContextVar[Place | None] = ContextVar("place", default=None)


def current() -> Place:
    """The place that is in force: this machine's CPU, unless a ``with`` block has set another."""
    return _PLACE.get() or Place()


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
        if scheduler is not None:
            require_extra("cluster", "--scheduler")
            from faceaudit.compute.cluster import connect

            # The GPUs are the workers'. This machine need not have one.
            place = Place(cluster=stack.enter_context(connect(scheduler, device)))
        elif workers is not None:
            require_extra("cluster", "--workers")
            check_device(device)
            from faceaudit.compute.cluster import start_here

            place = Place(device, stack.enter_context(start_here(workers, device)))
        else:
            check_device(device)
            place = Place(device)
        stack.enter_context(working_at(place))
        yield
