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
    try:
        return cast(F, njit(cache=True, nogil=True, error_model="numpy")(function))
    except RuntimeError:  # Neither the install nor the user's cache folder can be written to.
        return cast(F, njit(nogil=True, error_model="numpy")(function))
