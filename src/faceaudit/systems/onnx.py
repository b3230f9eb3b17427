"""Any recogniser in ONNX form, from a description of how to feed it.

A ``Description`` is read from a TOML file, or is built in for a well-known model. ``align`` cuts
out a face as it says, and ``Network`` checks the model against it and runs the model.
"""

import logging
import reprlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from scipy.ndimage import map_coordinates

from faceaudit.errors import InputError, Problem, Problems, choose_from, refuse
from faceaudit.files import read_study, reading, sha256_of
from faceaudit.inputs.images import Pixels
from faceaudit.memory import EmbeddingMetric
from faceaudit.search import METRICS
from faceaudit.systems.detectors import load_detector
from faceaudit.systems.dlib import LANDMARKS, landmarks_in
from faceaudit.systems.graph import PIXEL_SIZED, Traits, open_model, read_traits
from faceaudit.systems.pipeline import Box, Face, Pipeline
from faceaudit.systems.weights import Weights, find_recogniser, find_weights, provenance_of

# Raise this with any change to alignment or feeding that moves an embedding.
REVISION = "1"

ARCFACE = Weights(
    name="w600k_r50.onnx",
    sha256=None,
    source="https://github.com/deepinsight/insightface/releases/download/v0.7/buffalo_l.zip",
    licence="non-commercial research only",
)
SFACE = Weights(
    name="face_recognition_sface_2021dec.onnx",
    sha256="0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
    source="https://huggingface.co/opencv/face_recognition_sface",
    licence="Apache-2.0",
    hub="opencv/face_recognition_sface",
)
PRESETS = {"arcface": (ARCFACE, 127.5, 127.5, "scrfd"), "sface": (SFACE, 0.0, 1.0, "yunet")}
"""The weights, mean, std and detector of recognisers that take aligned RGB faces of 112 pixels."""

MAX_SIDE = 1024
_SCALE = (
    "The network gets (pixel - mean) / std, with pixels from 0 to 255: multiply values meant for "
    "0 to 1 by 255. Give one number, or three in the order of the channels."
)
_FIXES = {
    "file": 'Name the model, relative to this file, as in file = "model.onnx".',
    "size": f"Write size = 112, or size = [width, height], from 8 to {MAX_SIDE} pixels.",
    "channels": 'Write channels = "rgb", "bgr" or "grey", as the network was trained.',
    "mean": f"Write mean = 127.5, say, or 0 for none. {_SCALE}",
    "std": f"Write std = 127.5, say, or 1 for none. {_SCALE}",
    "alignment": 'Write alignment = "five-point", "box" or "none".',
    "metric": f"Use one of: {', '.join(METRICS)}.",
    "margin": f"Write margin = 32, say: a whole number of pixels, from 0 to {MAX_SIDE}.",
    **dict.fromkeys(["unit_length", "mirror", "standardise"], "Write true or false."),
}
_RAW = "Write mean = 0 and std = 1, and leave out standardise."
_EXPORT = "Export the recogniser alone: one batch of faces in, one embedding for each out."

_TYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(double)": "float64",
    "tensor(uint8)": "uint8",
}
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_GPU_BATCH = 16

_log = logging.getLogger(__name__)


def _repeated(times: int) -> BeforeValidator:
    return BeforeValidator(lambda v: tuple(v) if isinstance(v, list | tuple) else (v,) * times)


def _not_a_fraction(mean: float) -> float:
    if 0 < mean < 1:
        raise ValueError("meant for pixels from 0 to 1")
    return mean


_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Text = Annotated[str, Field(pattern=r"^[^\x00]+$")]
_Side = Annotated[int, Field(ge=8, le=MAX_SIDE)]
_Std = Annotated[float, Field(ge=1, le=256)]
_Mean = Annotated[float, Field(ge=0, le=255), AfterValidator(_not_a_fraction)]


class Description(BaseModel):
    """Nothing that could silently spoil the embeddings has a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    file: _Text
    size: Annotated[tuple[_Side, _Side], _repeated(2)]
    channels: Annotated[Literal["rgb", "bgr", "grey"], _Lower]
    mean: Annotated[tuple[_Mean, _Mean, _Mean], _repeated(3)]
    std: Annotated[tuple[_Std, _Std, _Std], _repeated(3)]
    alignment: Annotated[Literal["five-point", "box", "none"], _Lower]
    metric: Annotated[EmbeddingMetric, _Lower]
    detector: _Text = "yunet"
    name: _Text | None = None
    licence: _Text = "not stated"
    output: _Text | None = None
    unit_length: bool = False
    mirror: bool = False
    standardise: bool = False
    margin: Annotated[int, Field(ge=0, le=MAX_SIDE)] | None = None

    @property
    def rescales(self) -> bool:
        """Whether ``mean`` and ``std`` change a pixel."""
        return any(self.mean) or max(self.std) != 1

    def settings(self) -> dict[str, str]:
        """What decides an embedding, beside the weights and the detector.

        These make a store's fingerprint, so an optional step is named only where it is taken.
        """
        return {
            "size": "{} x {}".format(*self.size),
            "channels": self.channels,
            "mean": ", ".join(map(str, self.mean)),
            "std": ", ".join(map(str, self.std)),
            "alignment": self.alignment,
            "metric": self.metric,
            "unit_length": "yes" if self.unit_length else "no",
            **({"mirror": "yes"} if self.mirror else {}),
            **({"standardise": "yes"} if self.standardise else {}),
            **({} if self.margin is None else {"margin": str(self.margin)}),
        }


def read_description(path: Path) -> Description:
    settings = read_study(path)
    for american, ours in (("license", "licence"), ("standardize", "standardise")):
        if american in settings and ours not in settings:
            settings[ours] = settings.pop(american)
    unscaled = {"mean": 0, "std": 1} if settings.get("standardise") else {}
    try:
        description = Description.model_validate({"name": path.stem} | unscaled | settings)
    except ValidationError as error:
        keys = dict.fromkeys(str(fault["loc"][0]) for fault in error.errors())
        raise InputError(*(_problem(key, settings, path) for key in keys)) from None
    if description.standardise and description.rescales:
        what = "With standardise = true, each face is scaled by its own mean and std."
        raise refuse(what, "Remove mean and std, or standardise.", path)
    if description.margin is not None and description.alignment != "box":
        what = f'With alignment = "{description.alignment}", margin would go unused.'
        raise refuse(what, 'Remove margin, or write alignment = "box".', path)
    return description


def _problem(key: str, settings: dict[str, Any], path: Path) -> Problem:
    if key not in Description.model_fields:
        what = f"{key!r} is not a setting of a recogniser."
        return Problem(what, choose_from(key, Description.model_fields), path)
    state = f"cannot be {reprlib.repr(settings[key])}" if key in settings else "is not given"
    return Problem(f"{key} {state}.", _FIXES.get(key, "Give it as text, in quotes."), path)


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
    """A well-known recogniser. ``arcface`` is from whichever of its packs ``models`` holds."""
    weights, mean, std, own_detector = PRESETS[name]
    if weights is ARCFACE and models and (found := find_recogniser(models)):
        weights = replace(weights, name=found.relative_to(models).as_posix())
    problems = Problems()
    if not (paths := problems.attempt(lambda: find_weights([weights], models))):
        problems.attempt(lambda: load_detector(detector or own_detector, models, device))
        raise InputError(*problems)
    traits = read_traits(path := paths[0])
    if traits.centres:  # As do InsightFace's exports from MXNet.
        mean, std = 0.0, 1.0
    description = Description(
        name=name,
        file=weights.name,
        licence=weights.licence,
        size=(112, 112),
        channels="rgb",
        mean=(mean,) * 3,
        std=(std,) * 3,
        alignment="five-point",
        metric="cosine",
        detector=own_detector,
    )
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
    hashes = {}
    for file in path, *map(path.parent.joinpath, traits.external_files):
        with reading(file):
            hashes[file.name] = sha256_of(file)
    network = Network(path, " ".join(hashes.values()), description, device)
    detect = load_detector(_detector(description, detector), models, device, path)
    predictor, placing = None, dict[str, str]()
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
        align=partial(align, description),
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


Points = NDArray[np.float64]

# Where ArcFace (Deng and others, 2019) puts the eyes, nose and mouth in a crop of 112 pixels.
FIVE_POINTS = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
# dlib's own template of the eyes' corners and the nose, placed so that its eyes fall on ArcFace's.
_DLIB_SHAPE = np.array(
    [(0.8596, 0.2135), (0.6461, 0.2290), (0.1206, 0.2137), (0.3341, 0.2291), (0.4901, 0.6278)]
)
_DLIB_SCALE = np.ptp(FIVE_POINTS[:2, 0]) / (_DLIB_SHAPE[:2, 0].mean() - _DLIB_SHAPE[2:4, 0].mean())
_DLIB_POINTS = FIVE_POINTS[:2].mean(0) + _DLIB_SCALE * (_DLIB_SHAPE - _DLIB_SHAPE[:4].mean(0))
_HOG_CORNERS = np.reshape(Face.around(FIVE_POINTS).box, (2, 2)).astype(np.float64)


def align(description: Description, image: Pixels, face: Face) -> Pixels:
    """Cut a face out of an image, in the pose that the network was trained on."""
    if face.aligned or description.alignment != "five-point":
        return _boxed(image, face.box, description.size, description.margin)
    if face.landmarks is not None:
        points, places = face.landmarks, FIVE_POINTS
    elif face.dlib_points is not None:
        points, places = face.dlib_points, _DLIB_POINTS
    else:
        points, places = np.reshape(face.box, (2, 2)).astype(np.float64), _HOG_CORNERS
    # Scaled to the height and centred. For a multiple of 128, InsightFace adds a margin.
    width, height = description.size
    side = 128 if height % 128 == 0 and height % 112 else 112
    places = places * height / side + (width / 2 - 56 * height / side, 0)
    return _warped(image, points, places, description.size)


def _warped(image: Pixels, points: Points, places: Points, size: tuple[int, int]) -> Pixels:
    """Turned, scaled and moved so that ``points`` come nearest to ``places``; black outside."""
    # Among complex numbers, a similarity is a straight line, and least squares fits it.
    source, target = points @ (1, 1j), places @ (1, 1j)
    spread = source - source.mean()
    agreement = np.vdot(spread, target - target.mean())
    back = np.vdot(spread, spread) / agreement if agreement else 0
    y, x = np.mgrid[: size[1], : size[0]]
    at = (x + 1j * y - target.mean()) * back + source.mean()
    planes = [
        map_coordinates(plane, [at.imag, at.real], order=1, mode="grid-constant")
        for plane in np.moveaxis(image, 2, 0)
    ]
    return np.stack(planes, axis=2).astype(np.uint8)


def _boxed(image: Pixels, box: Box, size: tuple[int, int], margin: int | None) -> Pixels:
    """The box, resized. ``margin`` is the pixels that it first gains in width and in height."""
    edges = (box.left, box.top, box.right + 1, box.bottom + 1)
    if margin is not None:
        # As in FaceNet's align_dataset_mtcnn.py: half on each side, rounded down, within the image.
        grown = np.add(edges, np.array([-1, -1, 1, 1]) * margin / 2)
        left, top, right, bottom = map(int, grown.clip(0, image.shape[1::-1] * 2))
        edges = (left, top, right, bottom)
    return np.asarray(Image.fromarray(image).crop(edges).resize(size, Image.Resampling.BILINEAR))


class Network:
    """A model, refused unless it takes and gives what ``description`` says.

    Every run is padded to ``batch`` faces. It holds no session, so it can be sent to a worker.
    """

    def __init__(self, path: Path, sha256: str, description: Description, device: str) -> None:
        self.path, self.sha256, self.description, self.device = path, sha256, description, device
        session = _session(path, sha256, "cpu")
        inputs = session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _TYPES:
            takes = "; ".join(f"{put.name}, {put.type} of shape {put.shape}" for put in inputs)
            raise refuse(f"This model takes {takes or 'nothing'}.", _EXPORT, path)
        (put,) = inputs
        self.input, self.dtype = put.name, _TYPES[put.type]
        if self.dtype == "uint8" and (description.rescales or description.standardise):
            raise refuse("This model takes raw bytes.", _RAW, path)
        fixed, *shape = (n if isinstance(n, int) and n > 0 else None for n in put.shape)
        self.output = _output([out.name for out in session.get_outputs()], description.output, path)
        self.channels_first = _channels_first(shape, description, path)
        self.batch = fixed or (1 if device == "cpu" else _GPU_BATCH)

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
