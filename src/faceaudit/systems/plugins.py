"""Other people's systems: installed under an entry point, or named as ``module:object``."""

import re
import sys
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from faceaudit.errors import InputError, refuse
from faceaudit.systems.protocol import (
    ListSystem,
    System,
    check_list_system,
    check_system,
    is_list_system,
)

GROUP = "faceaudit.systems"
_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def installed_plugins() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def load_plugin(name: str) -> System | ListSystem | None:
    """The system, or None if ``name`` is neither an entry point nor like ``module:object``."""
    points = [point for point in entry_points(group=GROUP) if point.name.lower() == name.lower()]
    if len(targets := sorted({point.value for point in points})) > 1:
        what = f"Several installed packages offer a system named {name!r}."
        raise refuse(what, f"Name the one that you mean: {' or '.join(targets)}.")
    if not points:
        if not _REFERENCE.fullmatch(name):
            return None
        # Last, so that a stray file in the user's folder cannot stand in for a library.
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)
        points = [EntryPoint(name, name, GROUP)]
    system = _made(name, points[0])
    if is_list_system(system):
        check_list_system(system)
        return system
    embedding: System = system
    check_system(embedding)
    return embedding


def _made(name: str, point: EntryPoint) -> Any:
    try:
        found = point.load()
        is_ready = not isinstance(found, type) and (
            hasattr(found, "embed") or is_list_system(found)
        )
        return found() if callable(found) and not is_ready else found
    except InputError:
        raise
    except Exception as error:  # Its author's code may raise anything.
        raise refuse(
            f"The plug-in {name!r} cannot be loaded ({type(error).__name__}: {error}).",
            f"Make {point.value} importable from the current folder, and a system, or a class or "
            "function that gives one when called with no arguments.",
        ) from error
