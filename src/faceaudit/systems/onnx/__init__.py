"""Any recogniser in ONNX form, from a description of how to feed it."""

import logging
from functools import partial
from pathlib import Path

from faceaudit.errors import InputError, Problems, refuse, unreadable
from faceaudit.files import sha256_of
from faceaudit.systems.detectors import load_detector
from faceaudit.systems.dlib import LANDMARKS
from faceaudit.systems.dlib.alignment import landmarks_in
from faceaudit.systems.onnx.alignment import Aligner
from faceaudit.systems.onnx.description import Description, read_description
from faceaudit.systems.onnx.network import Network
from faceaudit.systems.onnx.presets import PRESETS
from faceaudit.systems.onnx.traits import PIXEL_SIZED, Traits, read_traits
from faceaudit.systems.pipeline import Pipeline
from faceaudit.systems.weights import find_weights, provenance_of

__all__ = ["load", "load_preset"]

# Raise this with any change to alignment or feeding that moves an embedding.
REVISION = "1"

_log = logging.getLogger(__name__)


def load(
    description: Path, models: Path | None = None, detector: str | None = None, device: str = "cpu"
) -> Pipeline:
    """The recogniser that a TOML file describes. Its model is beside that file or in ``models``."""
    told = read_description(description)
    folders = [description.parent, *([models] if models else [])]
    path = next((f / told.file for f in folders if (f / told.file).is_file()), None)
    if path is None:
        fix = "Give its path relative to this file, or put it in the folder named by --models."
        raise refuse(f"The model {told.file!r} is not there.", fix, description)
    traits = read_traits(path)
    shrunk = max(told.std) >= PIXEL_SIZED
    if (traits.centres and (any(told.mean) or max(told.std) != 1)) or (traits.shrinks and shrunk):
        raise refuse(
            f"{path.name} normalises its own input, so each face would be normalised twice.",
            "Write mean = 0 and std = 1." if traits.centres else "Write std = 1.",
            description,
        )
    return _assemble(told, path.absolute(), traits, models, detector, device)


def load_preset(
    name: str, models: Path | None = None, detector: str | None = None, device: str = "cpu"
) -> Pipeline:
    weights, told = PRESETS[name](models)
    problems = Problems()
    paths = problems.attempt(lambda: find_weights([weights], models))
    if not paths:
        problems.attempt(lambda: load_detector(detector or told.detector, models, device))
        raise InputError(*problems)
    (path,) = paths
    traits = read_traits(path)
    if traits.centres:  # As do InsightFace's exports from MXNet.
        told = told.model_copy(update={"mean": (0.0,) * 3, "std": (1.0,) * 3})
    return _assemble(told, path, traits, models, detector, device)


def _assemble(
    told: Description,
    path: Path,
    traits: Traits,
    models: Path | None,
    detector: str | None,
    device: str,
) -> Pipeline:
    hashes = {
        file.name: _hash(file) for file in [path, *map(path.parent.joinpath, traits.companions)]
    }
    network = Network.fitting(path, " ".join(hashes.values()), told, device)
    detect = load_detector(_detector(told, detector), models, device, path)
    predictor = None
    placing: dict[str, str] = {}
    if told.alignment == "five-point" and "hog" in detect.names:
        predictor, placing = _landmarks_for_hog(models)
    return Pipeline(
        name=told.name or path.stem,
        metric=told.metric,
        provenance={
            **detect.provenance,
            **placing,
            **hashes,
            f"{path.name} licence": told.licence,
            **told.settings(),
            "output": network.output,
            "revision": REVISION,
        },
        dimension=network.dimension(),
        detect=detect,
        align=Aligner(told.alignment, told.size, predictor),
        describe=network,
        find_points=partial(landmarks_in, predictor) if predictor else None,
    )


def _detector(told: Description, chosen: str | None) -> str:
    if told.alignment != "none":
        return chosen or told.detector
    named = chosen or (told.detector if "detector" in told.model_fields_set else "none")
    if named.strip().lower() != "none":
        what = f'With alignment = "none" images are taken whole, so {named} would go unused.'
        raise refuse(what, 'Name no detector, or write alignment = "box" or "five-point".')
    return "none"


def _landmarks_for_hog(models: Path | None) -> tuple[Path | None, dict[str, str]]:
    if models and (models / LANDMARKS.name).exists():
        (path,) = find_weights([LANDMARKS], models)
        return path, {"hog landmarks": "dlib", **provenance_of(LANDMARKS, path)}
    _log.warning(
        "hog finds no landmarks, so its faces are placed by their boxes, which is rough. "
        "For true alignment, put %s in the folder named by --models.",
        LANDMARKS.name,
    )
    return None, {"hog landmarks": "estimated from the box"}


def _hash(path: Path) -> str:
    try:
        return sha256_of(path)
    except OSError as error:
        raise unreadable(path, error) from error
