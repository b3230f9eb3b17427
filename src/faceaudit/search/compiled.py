"""How the search's inner loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile on first call, without the GIL, and with no reordering of arithmetic.

    numba renews its cache only when a function's own file changes, so a compiled function must not
    call one from another file.
    """
    return _compile(function, fastmath=False)


def compiled_in_any_order(function: F) -> F:
    """The same, but sums may be reordered, which lets them vectorise. For finite values only."""
    return _compile(function, fastmath={"reassoc", "contract", "nnan", "nsz"})


def _compile(function: F, fastmath: bool | set[str]) -> F:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the install nor the user's cache folder can be written to.
        return cast(F, njit(**options)(function))
