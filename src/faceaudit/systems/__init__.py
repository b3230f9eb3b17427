"""Recognisers, and the store of what they have embedded.

This module loads a system from what the user gives: a built-in's name, a description of an ONNX
model, a plug-in, an object or a function. A plug-in is installed under an entry point, or named as
``module:object``. Each system's libraries are imported only when it is asked for.
"""

import os
import re
import sys
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from inspect import signature
from pathlib import Path
from typing import Any

from faceaudit.errors import InputError, choose_from, refuse
from faceaudit.files import expanded
from faceaudit.memory import EmbeddingMetric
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
    return expanded(folder) if folder else None


def installed_plugins() -> list[str]:
    """The names under which installed packages offer systems."""
    return sorted(entry_points(group=GROUP).names)


def load_system(
    given: GivenSystem,
    models: Path | None = None,
    detector: str | None = None,
    device: str = "cpu",
    metric: EmbeddingMetric | None = None,
    name: str | None = None,
) -> System | ListSystem:
    """Weights come from ``models``, or else from ``FACEAUDIT_MODELS``. An object is checked.

    ``metric`` and ``name`` are for a plain function, which has neither.
    """
    if not isinstance(given, str):
        system = as_system(given, metric, name)
    elif given.lower() == "dlib":
        from faceaudit.systems import dlib

        return dlib.load(models_folder(models), detector, device)
    elif is_pipeline(given):
        from faceaudit.systems import onnx

        if is_description(given):
            return onnx.load(expanded(given), models_folder(models), detector, device)
        return onnx.load_preset(given.lower(), models_folder(models), detector, device)
    elif given.lower() == "azure":
        from faceaudit.systems import azure

        system = azure.load()
    else:
        system = _load_plugin(given, metric, name)
    if detector:
        raise refuse(f"The system {system.name!r} finds faces for itself.", "Drop --detector.")
    return system


def _load_plugin(
    name: str, metric: EmbeddingMetric | None, label: str | None
) -> System | ListSystem:
    """Import a plug-in and check it. Whatever goes wrong is reported under its name."""
    point = _entry_point(name)
    try:
        return as_system(_made(point.load(), metric), metric, label)
    except InputError as error:
        named = (
            replace(one, what=f"In the plug-in {name!r}: {one.what}") for one in error.problems
        )
        raise InputError(*named) from error
    except (Exception, SystemExit) as error:  # Its author's code may raise anything, or exit.
        raise refuse(
            f"The plug-in {name!r} cannot be loaded ({type(error).__name__}: {error}).",
            f"Make {point.value} importable from the current folder, and a system, a class "
            "or function that gives one when called with no arguments, or a function of a list "
            "of images, given with --metric.",
        ) from error


def _entry_point(name: str) -> EntryPoint:
    """The installed plug-in of this name, or else the ``module:object`` that it spells."""
    points = [point for point in entry_points(group=GROUP) if point.name.lower() == name.lower()]
    if len(targets := sorted({point.value for point in points})) > 1:
        what = f"Several installed packages offer a system named {name!r}."
        raise refuse(what, f"Name the one that you mean: {' or '.join(targets)}.")
    if points:
        return points[0]
    if _REFERENCE.fullmatch(name):
        # Last, so that a stray file in the user's folder cannot stand in for a library.
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)
        return EntryPoint(name, name, GROUP)
    if name.lower().endswith(".onnx"):
        raise refuse(
            "An ONNX file does not say how faces are prepared for it, or how they are compared.",
            "Describe it in a TOML file, as docs/systems.md shows, and give --system "
            f"{Path(name).with_suffix('.toml').name}.",
            Path(name),
        )
    fix = f"{choose_from(name, BUILT_IN)} See faceaudit systems."
    raise refuse(f"There is no system named {name!r}.", fix)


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
