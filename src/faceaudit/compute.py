"""Where the heavy work runs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def using(
    workers: int | None = None, scheduler: str | None = None, device: str = "cpu"
) -> Iterator[None]:
    yield
