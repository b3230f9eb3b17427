"""A system from what the user gives: a built-in's name, a description, a plug-in or a function.

A plug-in is installed under an entry point, or named as ``module:object``.
"""

import os
import re
import sys
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from inspect import signature
from pathlib import Path
from typing import Any

from faceaudit.embedding_metrics import EmbeddingMetric
from faceaudit.errors import InputError, choose_from, refuse
from faceaudit.systems.protocol import EmbedFunction, ListSystem, System, as_system, is_function

GivenSystem = str | System | ListSystem | EmbedFunction

PIPELINES = ("dlib", "arcface", "sface")
BUILT_IN = (*PIPELINES, "azure")
GROUP = "faceaudit.systems"
_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def is_description(name: object) -> bool:
    """Whether ``name`` is that of a TOML file, which describes an ONNX recogniser."""
    return isinstance(name, str) and name.lower().endswith(".toml")


def is_pipeline(name: str) -> bool:
    """Whether ``name`` stands for a ``Pipeline``, which embeds and takes any detector."""
    return is_description(name) or name.lower() in PIPELINES


def names_system(text: str) -> bool:
    """Whether ``text`` has the form of a system's name, rather than of a store's or a file's."""
    known = [name.lower() for name in (*BUILT_IN, *installed_plugins())]
    by_form = is_description(text) or text.lower().endswith(".onnx") or _REFERENCE.fullmatch(text)
    return bool(by_form) or text.lower() in known


def models_folder(models: Path | None) -> Path | None:
    """The folder of weights: the one given, or else that in ``FACEAUDIT_MODELS``."""
    folder = models or os.environ.get("FACEAUDIT_MODELS")
    return Path(folder).expanduser() if folder else None


def load_system(
    given: GivenSystem,
    models: Path | None = None,
    detector: str | None = None,
    device: str = "cpu",
    metric: EmbeddingMetric | None = None,
    name: str | None = None,
) -> System:
    """As ``load_any``, for work that needs embeddings."""
    system = load_any(given, models, detector, device, metric, name)
    if not isinstance(system, System):
        raise refuse(
            f"The system {system.name!r} gives candidate lists, and this needs embeddings.",
            "Audit it with faceaudit equity or faceaudit mri risk, or name another system.",
        )
    return system


def load_any(
    given: GivenSystem,
    models: Path | None = None,
    detector: str | None = None,
    device: str = "cpu",
    metric: EmbeddingMetric | None = None,
    name: str | None = None,
) -> System | ListSystem:
    """Weights come from ``models``, or else from ``FACEAUDIT_MODELS``. An object is checked.

    ``metric`` and ``name`` are for a plain function, which has neither. Each system's libraries
    are imported only when it is asked for.
    """
    if not isinstance(given, str):
        system = as_system(given, metric, name)
    elif is_pipeline(given):
        return _pipeline(given, models_folder(models), detector, device)
    else:
        system = _named(given, metric, name)
    if detector:
        raise refuse(f"The system {system.name!r} finds faces for itself.", "Drop --detector.")
    return system


def _pipeline(name: str, models: Path | None, detector: str | None, device: str) -> System:
    """Load a built-in or described recogniser. Its libraries are imported only now."""
    if name.lower() == "dlib":
        from faceaudit.systems import dlib

        return dlib.load(models, detector, device)
    from faceaudit.systems import onnx

    if is_description(name):
        return onnx.load(Path(name).expanduser(), models, detector, device)
    return onnx.load_preset(name.lower(), models, detector, device)


def _named(given: str, metric: EmbeddingMetric | None, name: str | None) -> System | ListSystem:
    """Load the cloud service or the plug-in of this name."""
    if given.lower() == "azure":
        from faceaudit.systems import azure

        return azure.load()
    if (system := load_plugin(given, metric, name)) is not None:
        return system
    if given.lower().endswith(".onnx"):
        description = Path(given).with_suffix(".toml").name
        raise refuse(
            "An ONNX file does not say how faces are prepared for it, or how they are compared.",
            f"Describe it in a TOML file, as docs/systems.md shows, and give --system "
            f"{description}.",
            Path(given),
        )
    fix = f"{choose_from(given, BUILT_IN)} See faceaudit systems."
    raise refuse(f"There is no system named {given!r}.", fix)


def installed_plugins() -> list[str]:
    """The names under which installed packages offer systems."""
    return sorted(entry_points(group=GROUP).names)


def load_plugin(
    name: str, metric: EmbeddingMetric | None = None, label: str | None = None
) -> System | ListSystem | None:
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
        return as_system(_made(points[0].load(), metric), metric, label)
    except InputError as error:
        named = (
            replace(one, what=f"In the plug-in {name!r}: {one.what}") for one in error.problems
        )
        raise InputError(*named) from error
    except (Exception, SystemExit) as error:  # Its author's code may raise anything, or exit.
        raise refuse(
            f"The plug-in {name!r} cannot be loaded ({type(error).__name__}: {error}).",
            f"Make {points[0].value} importable from the current folder, and a system, a class "
            "or function that gives one when called with no arguments, or a function of a list "
            "of images, given with --metric.",
        ) from error


def _made(found: Any, metric: EmbeddingMetric | None) -> Any:
    """What a class or a factory gives. A system, or a function of images, stays as it is."""
    if isinstance(found, type):
        return found()
    if not is_function(found):
        return found
    takes_images = any(
        # A network such as torch's takes *args, so only the metric tells it from a factory.
        metric is not None if one.kind is one.VAR_POSITIONAL else one.default is one.empty
        for one in signature(found).parameters.values()
        if one.kind is not one.VAR_KEYWORD
    )
    return found if takes_images else found()
