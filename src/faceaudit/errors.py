"""Bad input, described so that the user can mend it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from faceaudit.memory import InMemory, Input

T = TypeVar("T")
P = ParamSpec("P")

# A flag with its placeholder, unless it lies in a user's quoted text or in a whole command.
_FLAG = re.compile(
    r"""(?<!\w)'[^']*'(?!\w)|"[^"]*"|faceaudit (?:mri )?[a-z]+ --.*"""
    r"|(?<![\w-])(?:--(?P<long>[a-z][a-z-]*[a-z])|(?P<short>-o)|(?P<first>MANIFEST|INPUT))"
    r"(?![\w-])(?: (?:DIR|FILE|TABLE|STORE|NAME|N)\b)?"
)


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong, where it is, and how to mend it.

    ``row`` counts from 1 as an editor or spreadsheet shows it, header and blank rows included.
    In a table in memory it counts from 0, by position.
    """

    what: str
    fix: str
    file: Input | None = None
    row: int | None = None

    @property
    def fault(self) -> str:
        """What is wrong, after where."""
        has_rows = self.row is not None and not (self.file and self.file.is_dir())
        place = f"{self.file}, row {self.row}" if has_rows else f"{self.file}"
        if has_rows and isinstance(self.file, InMemory):
            place += " (counting from 0)"
        return self.what if self.file is None else f"{place}: {self.what}"

    def __str__(self) -> str:
        return f"{self.fault} Fix: {self.fix}"


class InputError(ValueError):
    """The input cannot be used. It is a ``ValueError``, raised where a command exits with 2.

    Attributes
    ----------
    problems : tuple of Problem
        Every fault that was found. Each has ``what`` and ``fix``, and the ``file`` and ``row``
        where there are any.

    Examples
    --------
    >>> import faceaudit
    >>> try:
    ...     faceaudit.load_result("nowhere")
    ... except faceaudit.InputError as error:
    ...     print(error.problems[0].what)
    There is no result.json here.
    """

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems
        self.with_flags = problems
        """The problems as the command line words them, whoever else has reworded ``problems``."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def refuse(what: str, fix: str, file: Input | None = None, row: int | None = None) -> InputError:
    """The error for a single problem, ready to raise."""
    return InputError(Problem(what, fix, file, row))


def names_arguments(function: Callable[P, T]) -> Callable[P, T]:
    """Make a public function's errors name its arguments. Messages are written with flags."""

    def argument(found: re.Match[str]) -> str:
        name = "output" if found["short"] else found["long"] or found["first"]
        return f"`{name.lower().replace('-', '_')}`" if name else found[0]

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except InputError as error:
            error.args = error.problems = tuple(
                replace(one, what=_FLAG.sub(argument, one.what), fix=_FLAG.sub(argument, one.fix))
                for one in error.with_flags
            )
            raise

    return call


def unreadable(path: Path, error: OSError) -> InputError:
    """The error for a file that the system would not let us read."""
    what = f"This cannot be opened ({error.strerror or error})."
    return refuse(what, "Check its name, and that you may read it.", path)


class Problems(list[Problem]):
    """Collects problems from several checks, so that the user hears of them all at once."""

    def attempt(self, step: Callable[[], T]) -> T | None:
        """Run ``step``; if it refuses its input, keep its problems and return None."""
        try:
            return step()
        except InputError as error:
            self.extend(error.problems)
            return None

    def raise_any(self) -> None:
        if self:
            raise InputError(*self)


def choose_from(given: str, choices: Iterable[str]) -> str:
    """A fix for a name that is not among ``choices``: the nearest one, or all of them."""
    names = list(choices)
    near = get_close_matches(given, names, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Use one of: {', '.join(names)}."
