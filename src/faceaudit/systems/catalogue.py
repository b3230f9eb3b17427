"""A system from what the user calls it: a built-in's name, a description's path, or a plug-in."""

import os
from pathlib import Path

from faceaudit.errors import choose_from, refuse
from faceaudit.systems.protocol import ListSystem, System, check_either

PIPELINES = ("dlib", "arcface", "sface")
BUILT_IN = (*PIPELINES, "azure")


def is_description(name: object) -> bool:
    return isinstance(name, str) and name.lower().endswith(".toml")


def is_pipeline(name: str) -> bool:
    """Whether ``name`` stands for a ``Pipeline``, which embeds and takes any detector."""
    return is_description(name) or name.lower() in PIPELINES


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
    system = load_any(name, models, detector, device)
    if not isinstance(system, System):
        raise refuse(
            f"The system {system.name!r} gives candidate lists, and this needs embeddings.",
            "Audit it with faceaudit equity or faceaudit mri risk, or name another system.",
        )
    return system


def load_any(
    name: str | System | ListSystem,
    models: Path | None = None,
    detector: str | None = None,
    device: str = "cpu",
) -> System | ListSystem:
    """Weights come from ``models``, or else from ``FACEAUDIT_MODELS``. An object is checked.

    Each system's libraries are imported only when it is asked for.
    """
    if isinstance(name, str) and is_pipeline(name):
        return _pipeline(name, models_folder(models), detector, device)
    system = _named(name) if isinstance(name, str) else check_either(name)
    if detector:
        raise refuse(f"The system {system.name!r} finds faces for itself.", "Drop --detector.")
    return system


def _pipeline(name: str, models: Path | None, detector: str | None, device: str) -> System:
    if name.lower() == "dlib":
        from faceaudit.systems import dlib

        return dlib.load(models, detector, device)
    from faceaudit.systems import onnx

    if is_description(name):
        return onnx.load(Path(name).expanduser(), models, detector, device)
    return onnx.load_preset(name.lower(), models, detector, device)


def _named(name: str) -> System | ListSystem:
    if name.lower() == "azure":
        from faceaudit.systems import azure

        return azure.load()
    from faceaudit.systems.plugins import load_plugin

    if (system := load_plugin(name)) is None:
        fix = f"{choose_from(name, BUILT_IN)} See faceaudit systems."
        raise refuse(f"There is no system named {name!r}.", fix)
    return system
