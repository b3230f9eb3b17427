"""Running a described network on aligned faces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import choose_from, refuse
from faceaudit.inputs.images import Pixels
from faceaudit.systems.graph import open_mended
from faceaudit.systems.onnx.description import Description

_TYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(double)": "float64",
    "tensor(uint8)": "uint8",
}
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_GPU_BATCH = 16
_EXPORT = "Export the recogniser alone: one batch of faces in, one embedding for each out."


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
        if dtype == "uint8" and (any(description.mean) or max(description.std) != 1):
            raise refuse("This model takes raw bytes.", "Write mean = 0 and std = 1.", path)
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
        starts = range(0, len(faces), self.batch)
        vectors = np.vstack([self._run(faces[at : at + self.batch], self.device) for at in starts])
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

    def _run(self, faces: Sequence[Pixels], device: str) -> NDArray[np.float32]:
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
        told = self.description
        pixels: NDArray[Any] = np.stack(faces).astype(np.float32)
        if told.channels == "bgr":
            pixels = pixels[..., ::-1]
        elif told.channels == "grey":
            pixels = np.rint(pixels @ _LUMA)
        mean, std = np.array([told.mean, told.std], np.float32)[:, : pixels.shape[-1]]
        pixels = (pixels - mean) / std
        laid = pixels.transpose(0, 3, 1, 2) if self.channels_first else pixels
        return np.ascontiguousarray(laid, self.dtype)


def _output(names: list[str], chosen: str | None, path: Path) -> str:
    if chosen is None and len(names) != 1:
        fix = f"Name the embedding with output in the description: one of {', '.join(names)}."
        raise refuse(f"This model has {len(names)} outputs.", fix, path)
    if chosen and chosen not in names:
        raise refuse(f"This model has no output {chosen!r}.", choose_from(chosen, names), path)
    return chosen or names[0]


def _channels_first(shape: list[int | None], told: Description, path: Path) -> bool:
    (width, height), depth = told.size, 1 if told.channels == "grey" else 3
    for first, wanted in ((True, (depth, height, width)), (False, (height, width, depth))):
        if all(has in (None, wants) for has, wants in zip(shape, wanted, strict=True)):
            return first
    raise refuse(
        f"This model takes faces of shape {' x '.join(str(n or 'any') for n in shape)}, "
        f"not {told.channels} ones {width} wide and {height} high.",
        "Correct size or channels in its description.",
        path,
    )


@cache
def _session(path: Path, sha256: str, device: str) -> Any:
    """``sha256`` keeps a model that was exported again from meeting its old session."""
    return open_mended(path, device, "Export the model again, with standard operators.")
