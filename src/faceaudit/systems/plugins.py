"""Other people's systems: installed under an entry point, or named as ``module:object``."""

import re
import sys
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from faceaudit.errors import InputError, refuse
from faceaudit.systems.protocol import ListSystem, System, check_either, is_list_system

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
    try:
        return check_either(_made(points[0].load()))
    except InputError as error:
        named = (
            replace(one, what=f"In the plug-in {name!r}: {one.what}") for one in error.problems
        )
        raise InputError(*named) from error
    except (Exception, SystemExit) as error:  # Its author's code may raise anything, or exit.
        raise refuse(
            f"The plug-in {name!r} cannot be loaded ({type(error).__name__}: {error}).",
            f"Make {points[0].value} importable from the current folder, and a system, or a class "
            "or function that gives one when called with no arguments.",
        ) from error


def _made(found: Any) -> Any:
    """A system as it is, or what a class or a function gives."""
    is_system = not isinstance(found, type) and (hasattr(found, "embed") or is_list_system(found))
    return found() if callable(found) and not is_system else found
