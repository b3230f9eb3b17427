"""A system from what the user calls it: a built-in's name, a description's path, or a plug-in."""

import os
from pathlib import Path
from typing import cast

from faceaudit.errors import InputError, choose_from, refuse
from faceaudit.systems.protocol import ListSystem, System, check_system, is_list_system

PRESETS = ("arcface", "sface")
BUILT_IN = ("dlib", *PRESETS, "azure")


def is_description(name: object) -> bool:
    return isinstance(name, str) and name.lower().endswith(".toml")


def models_folder(models: Path | None) -> Path | None:
    folder = models or os.environ.get("FACEAUDIT_MODELS")
    return Path(folder).expanduser() if folder else None


def load_system(
    name: str | System | ListSystem,
    models: Path | None = None,
    detector: str | None = None,
    device: str = "cpu",
) -> System:
    """As ``load_any``, for work that needs embeddings."""
    # Before loading, which would ask for an extra and a key that could not help.
    if isinstance(name, str) and name.lower() == "azure":
        raise _gives_lists("azure")
    system = load_any(name, models, detector, device)
    if not isinstance(system, System):
        raise _gives_lists(system.name)
    return system


def _gives_lists(name: str) -> InputError:
    return refuse(
        f"The system {name!r} gives candidate lists, and this needs embeddings.",
        "Audit it with faceaudit equity or faceaudit mri risk, or name another system.",
    )


def load_any(
    name: str | System | ListSystem,
    models: Path | None = None,
    detector: str | None = None,
    device: str = "cpu",
) -> System | ListSystem:
    """Weights come from ``models``, or else from ``FACEAUDIT_MODELS``. An object is checked."""
    parts = (models_folder(models), detector, device)
    # Each system's libraries are imported only when it is asked for.
    if isinstance(name, str) and name.lower() == "dlib":
        from faceaudit.systems import dlib

        return dlib.load(*parts)
    if isinstance(name, str) and (is_description(name) or name.lower() in PRESETS):
        from faceaudit.systems import onnx

        if is_description(name):
            return onnx.load(Path(name).expanduser(), *parts)
        return onnx.load_preset(name.lower(), *parts)
    if detector:
        raise refuse("This system finds faces for itself.", "Drop --detector.")
    system = _named(name) if isinstance(name, str) else name
    if not is_list_system(system):
        check_system(cast(System, system))
    return system


def _named(name: str) -> System | ListSystem:
    if name.lower() == "azure":
        from faceaudit.systems import azure

        return azure.load()
    from faceaudit.systems.plugins import load_plugin

    if (system := load_plugin(name)) is None:
        fix = f"{choose_from(name, BUILT_IN)} See faceaudit systems."
        raise refuse(f"There is no system named {name!r}.", fix)
    return system
