"""How a long job says how far it has got."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of a step, the work done and the work in all."""


def quietly(step: str, done: int, total: int) -> None:
    """A ``Progress`` that shows nothing."""
