"""The built-in systems, by name."""

import os
from importlib import import_module
from pathlib import Path

from faceaudit.errors import choose_from, refuse
from faceaudit.systems.protocol import System, check_system

# Each module has `load(models)`, and is imported only when its system is asked for.
_MODULES = {"dlib": "faceaudit.systems.dlib"}


def load_system(name: str | System, models: Path | None = None) -> System:
    """A built-in system, with weights from ``models`` or else from ``FACEAUDIT_MODELS``.

    A user's own is checked and given back.
    """
    if not isinstance(name, str):
        check_system(name)
        return name
    module = _MODULES.get(name.lower())
    if module is None:
        raise refuse(f"There is no system named {name!r}.", choose_from(name, _MODULES))
    folder = models or os.environ.get("FACEAUDIT_MODELS")
    system: System = import_module(module).load(Path(folder).expanduser() if folder else None)
    return system
