"""Any recogniser in ONNX form, from a description of how to feed it.

``description`` reads the settings and ``alignment`` cuts out the face. This module checks the model
against its description, and runs it.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import InputError, Problems, choose_from, refuse, unreadable
from faceaudit.files import sha256_of
from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import load_detector
from faceaudit.systems.dlib import LANDMARKS, landmarks_in
from faceaudit.systems.graph import PIXEL_SIZED, Traits, open_model, read_traits
from faceaudit.systems.onnx.alignment import Aligner
from faceaudit.systems.onnx.description import PRESETS, Description, read_description
from faceaudit.systems.pipeline import Pipeline
from faceaudit.systems.weights import find_weights, provenance_of

# Raise this with any change to alignment or feeding that moves an embedding.
REVISION = "1"

_log = logging.getLogger(__name__)

_TYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(double)": "float64",
    "tensor(uint8)": "uint8",
}
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_GPU_BATCH = 16
_RAW = "Write mean = 0 and std = 1, and leave out standardise."
_EXPORT = "Export the recogniser alone: one batch of faces in, one embedding for each out."


def load(
    file: Path, models: Path | None = None, detector: str | None = None, device: str = "cpu"
) -> Pipeline:
    """The recogniser that a TOML file describes. Its model is beside that file or in ``models``."""
    description = read_description(file)
    folders = [file.parent, *([models] if models else [])]
    path = next((f / description.file for f in folders if (f / description.file).is_file()), None)
    if path is None:
        fix = "Give its path relative to this file, or put it in the folder named by --models."
        raise refuse(f"The model {description.file!r} is not there.", fix, file)
    traits = read_traits(path)
    shrunk = max(description.std) >= PIXEL_SIZED
    twice = f"{path.name} normalises its own input, so each face would be normalised twice."
    if description.standardise and (traits.centres or traits.shrinks):
        raise refuse(twice, _RAW, file)
    if (traits.centres and description.rescales) or (traits.shrinks and shrunk):
        fix = "Write mean = 0 and std = 1." if traits.centres else "Write std = 1."
        raise refuse(twice, fix, file)
    return _assemble(description, path.absolute(), traits, models, detector, device)


def load_preset(
    name: str, models: Path | None = None, detector: str | None = None, device: str = "cpu"
) -> Pipeline:
    """A well-known recogniser, ``arcface`` or ``sface``, whose description is built in."""
    weights, description = PRESETS[name](models)
    problems = Problems()
    paths = problems.attempt(lambda: find_weights([weights], models))
    if not paths:
        problems.attempt(lambda: load_detector(detector or description.detector, models, device))
        raise InputError(*problems)
    (path,) = paths
    traits = read_traits(path)
    if traits.centres:  # As do InsightFace's exports from MXNet.
        description = description.model_copy(update={"mean": (0.0,) * 3, "std": (1.0,) * 3})
    return _assemble(description, path, traits, models, detector, device)


def _assemble(
    description: Description,
    path: Path,
    traits: Traits,
    models: Path | None,
    detector: str | None,
    device: str,
) -> Pipeline:
    """Join the detector, the alignment and the network, and record where each came from."""
    hashes = {
        file.name: _hash(file) for file in [path, *map(path.parent.joinpath, traits.external_files)]
    }
    network = Network.fitting(path, " ".join(hashes.values()), description, device)
    detect = load_detector(_detector(description, detector), models, device, path)
    predictor = None
    placing: dict[str, str] = {}
    if description.alignment == "five-point" and "hog" in detect.names:
        predictor, placing = _landmarks_for_hog(models)
    return Pipeline(
        name=description.name or path.stem,
        metric=description.metric,
        provenance={
            **detect.provenance,
            **placing,
            **hashes,
            f"{path.name} licence": description.licence,
            **description.settings(),
            "output": network.output,
            "revision": REVISION,
        },
        dimension=network.dimension(),
        detect=detect,
        align=Aligner(description.alignment, description.size, predictor, description.margin),
        describe=network,
        find_points=partial(landmarks_in, predictor) if predictor else None,
    )


def _detector(description: Description, chosen: str | None) -> str:
    """The detector's name: the user's choice, or else the description's."""
    if description.alignment != "none":
        return chosen or description.detector
    named = chosen or (
        description.detector if "detector" in description.model_fields_set else "none"
    )
    if named.strip().lower() != "none":
        what = f'With alignment = "none" images are taken whole, so {named} would go unused.'
        raise refuse(what, 'Name no detector, or write alignment = "box" or "five-point".')
    return "none"


def _landmarks_for_hog(models: Path | None) -> tuple[Path | None, dict[str, str]]:
    """dlib's file of landmarks if ``models`` has it, and the provenance of the alignment."""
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


@dataclass(frozen=True)
class Network:
    """A model, and how to feed it. Every run is padded to ``batch`` faces."""

    path: Path
    sha256: str
    description: Description
    device: str
    input: str
    output: str
    dtype: str
    channels_first: bool
    batch: int

    @classmethod
    def fitting(cls, path: Path, sha256: str, description: Description, device: str) -> Self:
        """Refuses a model that does not take and give what ``description`` says."""
        session = _session(path, sha256, "cpu")
        inputs = session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _TYPES:
            takes = "; ".join(f"{put.name}, {put.type} of shape {put.shape}" for put in inputs)
            raise refuse(f"This model takes {takes or 'nothing'}.", _EXPORT, path)
        (put,) = inputs
        dtype = _TYPES[put.type]
        if dtype == "uint8" and (description.rescales or description.standardise):
            raise refuse("This model takes raw bytes.", _RAW, path)
        fixed, *shape = (n if isinstance(n, int) and n > 0 else None for n in put.shape)
        output = _output([out.name for out in session.get_outputs()], description.output, path)
        first = _channels_first(shape, description, path)
        batch = fixed or (1 if device == "cpu" else _GPU_BATCH)
        return cls(path, sha256, description, device, put.name, output, dtype, first, batch)

    def dimension(self) -> int:
        """The length of an embedding, from a trial run: a declared shape may be vague or wrong."""
        width, height = self.description.size
        return self._run([np.full((height, width, 3), 100, np.uint8)], "cpu").size

    def __call__(self, faces: Sequence[Pixels]) -> NDArray[np.float32]:
        vectors = self._in_batches(faces)
        if self.description.mirror:
            vectors += self._in_batches([face[:, ::-1] for face in faces])
        # Passed on, NaN would count as no face found, and zeros would tie with everyone.
        if not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
            raise refuse(
                "This model gave a face an embedding that is all zeros, infinite or NaN.",
                "Check mean, std and output in its description, and the model's export.",
                self.path,
            )
        if self.description.unit_length:
            vectors /= np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
        return vectors

    def _in_batches(self, faces: Sequence[Pixels]) -> NDArray[np.float32]:
        starts = range(0, len(faces), self.batch)
        return np.vstack([self._run(faces[at : at + self.batch], self.device) for at in starts])

    def _run(self, faces: Sequence[Pixels], device: str) -> NDArray[np.float32]:
        """The embeddings of at most one batch of faces."""
        session = _session(self.path, self.sha256, device)
        feed = self._feed([*faces, *[faces[-1]] * (self.batch - len(faces))])
        try:
            (given,) = session.run([self.output], {self.input: feed})
        except Exception as error:  # onnxruntime's errors have no closer base class.
            what = f"This model fails on input of shape {feed.shape}: {error}"
            raise refuse(what, f"Check size in its description. {_EXPORT}", self.path) from error
        vectors = np.asarray(given, np.float32)
        lengths = [n for n in vectors.shape if n != 1]
        rows = self.batch == 1 or (vectors.ndim > 1 and len(vectors) == self.batch)
        if not vectors.size or not rows or len(lengths) != (1 if self.batch == 1 else 2):
            what = f"For a batch of {self.batch}, this model gives shape {vectors.shape}."
            raise refuse(what, _EXPORT, self.path)
        return vectors.reshape(self.batch, -1)[: len(faces)]

    def _feed(self, faces: Sequence[Pixels]) -> NDArray[Any]:
        """The faces as the model takes them: its colours, normalisation, layout and type."""
        description = self.description
        pixels: NDArray[Any] = np.stack(faces).astype(np.float32)
        if description.channels == "bgr":
            pixels = pixels[..., ::-1]
        elif description.channels == "grey":
            pixels = np.rint(pixels @ _LUMA)
        mean, std = np.array([description.mean, description.std], np.float32)[:, : pixels.shape[-1]]
        if description.standardise:
            # FaceNet's prewhiten: over all of a face's channels, with a floor for a blank one.
            mean = pixels.mean((1, 2, 3), np.float64, keepdims=True)
            std = pixels.std((1, 2, 3), np.float64, keepdims=True).clip(pixels[0].size ** -0.5)
        pixels = (pixels - mean) / std
        laid = pixels.transpose(0, 3, 1, 2) if self.channels_first else pixels
        return np.ascontiguousarray(laid, self.dtype)


def _output(names: list[str], chosen: str | None, path: Path) -> str:
    """The name of the output that holds the embedding."""
    if chosen is None and len(names) != 1:
        fix = f"Name the embedding with output in the description: one of {', '.join(names)}."
        raise refuse(f"This model has {len(names)} outputs.", fix, path)
    if chosen and chosen not in names:
        raise refuse(f"This model has no output {chosen!r}.", choose_from(chosen, names), path)
    return chosen or names[0]


def _channels_first(shape: list[int | None], description: Description, path: Path) -> bool:
    """Whether the model takes channels first or last. Any other shape is refused."""
    (width, height), depth = description.size, 1 if description.channels == "grey" else 3
    for first, wanted in ((True, (depth, height, width)), (False, (height, width, depth))):
        if all(has in (None, wants) for has, wants in zip(shape, wanted, strict=True)):
            return first
    raise refuse(
        f"This model takes faces of shape {' x '.join(str(n or 'any') for n in shape)}, "
        f"not {description.channels} ones {width} wide and {height} high.",
        "Correct size or channels in its description.",
        path,
    )


@cache
def _session(path: Path, sha256: str, device: str) -> Any:
    """``sha256`` keeps a model that was exported again from meeting its old session."""
    return open_model(path, device, "Export the model again, with standard operators.")
