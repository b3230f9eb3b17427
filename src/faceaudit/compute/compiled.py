"""Compiling inner loops with numba, and helpers for writing loops directly in LLVM."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit

F = TypeVar("F", bound=Callable[..., Any])

# The wrapper that would let C call a function takes time to compile, and nothing uses it.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: F) -> F:
    """Compile on first call, without the GIL, and with no reordering of arithmetic.

    numba renews its cache only when a function's own file changes, so a compiled function must not
    call one from another file.
    """
    return _compile(function, fastmath=False)


def compiled_in_any_order(function: F) -> F:
    """The same, but sums may be reordered, which lets them vectorise. For finite values only."""
    return _compile(function, fastmath={"reassoc", "contract", "nnan", "nsz"})


def inlined(function: F) -> F:
    """As ``compiled``, for a small function that only compiled ones call."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True, "fastmath": False}
    return cast(F, njit(**_OPTIONS, **options)(function))


def call(code: Any, name: str, result: Any, *operands: Any) -> Any:
    """Write, with an LLVM builder, a call of one of LLVM's own functions."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    function = code.module.globals.get(name) or ir.Function(code.module, signature, name)
    return code.call(function, operands)


@contextmanager
def loop(code: Any, stop: Any, step: int = 1) -> Iterator[Any]:
    """Write a loop over ``range(0, stop, step)`` around what is written inside the ``with``."""
    before = code.block
    head, body, after = (code.append_basic_block() for _ in range(3))
    code.branch(head)
    code.position_at_end(head)
    index = code.phi(stop.type)
    index.add_incoming(stop.type(0), before)
    code.cbranch(code.icmp_signed("<", index, stop), body, after)
    code.position_at_end(body)
    yield index
    index.add_incoming(code.add(index, stop.type(step), flags=["nsw"]), code.block)
    code.branch(head)
    code.position_at_end(after)


def prefetch(code: Any, address: Any) -> None:
    """Write the hint that ``address`` will soon be read. It cannot fault."""
    reading, every_cache, data = (ir.IntType(32)(number) for number in (0, 3, 1))
    address = code.bitcast(address, ir.IntType(8).as_pointer())
    call(code, "llvm.prefetch.p0", ir.VoidType(), address, reading, every_cache, data)


class _ForgivingCache:
    """numba's cache, but a full disk or a damaged file only means compiling again."""

    _FAULTS = (OSError, EOFError, pickle.UnpicklingError)

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return self._cache.load_overload(sig, target_context)
        except self._FAULTS:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(*self._FAULTS):
            self._cache.save_overload(sig, data)


def _compile(function: F, fastmath: bool | set[str]) -> F:
    """Compile with a cache on disk, or without one where no folder can be written to."""
    options: dict[str, Any] = _OPTIONS | {"fastmath": fastmath}
    dispatcher: Any = njit(**options)(function)
    with suppress(RuntimeError, OSError, AttributeError):
        dispatcher.enable_caching()
        dispatcher._cache = _ForgivingCache(dispatcher._cache)  # numba has no public way to this.
    return cast(F, dispatcher)
