"""What the commands print beside their results: problems and progress."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from time import monotonic

from rich.console import Console, RenderableType

from faceaudit.errors import Problem
from faceaudit.notes import Progress, count, printable

_SECONDS_BETWEEN_LINES = 30


def allow_any_text() -> None:
    """Write UTF-8 to files and pipes, and let no character be too much for a terminal.

    Windows gives a pipe an old code page, which lacks the minus sign and most of the world's names.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper) and stream.encoding.lower() != "utf-8":
            is_chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")


def _console(*, stderr: bool = False) -> Console:
    """A console that takes no text for markup: labels and file names come from users."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(line: str, style: str | None = None, *, stderr: bool = False) -> None:
    """Print one line unwrapped, so that a path or a command in it can be copied."""
    _console(stderr=stderr).print(printable(line), style=style, soft_wrap=True)


def draw(summary: RenderableType) -> None:
    """Print tables and paragraphs, no wider than is easy to read."""
    screen = _console()
    screen.print(summary, width=min(screen.width, 100))


class Warnings(logging.Handler):
    """Prints what an audit has to say while it is still running."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow", stderr=True)


def print_problems(problems: Sequence[Problem]) -> None:
    for problem in problems:
        say(problem.fault, "red", stderr=True)
        say(f"  Fix: {problem.fix}", stderr=True)
    if len(problems) > 1:
        say(f"{count(len(problems), 'problem')} listed above.", "bold", stderr=True)


def _in_lines() -> Progress:
    last = monotonic()

    def show(step: str, done: int, total: int) -> None:
        nonlocal last
        if monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = monotonic()
            say(f"{step}: {done / max(total, 1):.0%}", stderr=True)

    return show


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """One bar that follows whichever step is running; or, in a log, a line now and then."""
    screen = _console(stderr=True)
    if not screen.is_terminal:
        yield _in_lines()
        return
    from rich import progress as bars

    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=screen, transient=True) as bar:
        task = bar.add_task("Reading", total=None)

        def show(step: str, done: int, total: int) -> None:
            if step != bar.tasks[0].description or done < bar.tasks[0].completed:
                bar.reset(task, description=step, total=total)
            bar.update(task, completed=done, total=total)
            if done >= total:
                bar.reset(task, description="Working")

        yield show
