"""The settings that say how an ONNX recogniser is fed and read, and those of well-known ones."""

import reprlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from faceaudit.embedding_metrics import METRICS, EmbeddingMetric
from faceaudit.errors import InputError, Problem, choose_from, refuse
from faceaudit.files import read_study
from faceaudit.systems.weights import Weights, find_recogniser

MAX_SIDE = 1024

_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Text = Annotated[str, Field(pattern=r"^[^\x00]+$")]
_Side = Annotated[int, Field(ge=8, le=MAX_SIDE)]
_Std = Annotated[float, Field(ge=1, le=256)]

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


def _repeated(times: int) -> BeforeValidator:
    return BeforeValidator(lambda v: tuple(v) if isinstance(v, list | tuple) else (v,) * times)


def _not_a_fraction(mean: float) -> float:
    if 0 < mean < 1:
        raise ValueError("meant for pixels from 0 to 1")
    return mean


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
        faults = {str(fault["loc"][0]): fault for fault in error.errors()}
        raise InputError(*(_problem(*pair, settings, path) for pair in faults.items())) from None
    if description.standardise and description.rescales:
        what = "With standardise = true, each face is scaled by its own mean and std."
        raise refuse(what, "Remove mean and std, or standardise.", path)
    if description.margin is not None and description.alignment != "box":
        what = f'With alignment = "{description.alignment}", margin would go unused.'
        raise refuse(what, 'Remove margin, or write alignment = "box".', path)
    return description


def _problem(key: str, fault: ErrorDetails, settings: dict[str, Any], path: Path) -> Problem:
    if fault["type"] == "extra_forbidden":
        what = f"{key!r} is not a setting of a recogniser."
        return Problem(what, choose_from(key, Description.model_fields), path)
    state = f"cannot be {reprlib.repr(settings[key])}" if key in settings else "is not given"
    return Problem(f"{key} {state}.", _FIXES.get(key, "Give it as text, in quotes."), path)


Preset = tuple[Weights, Description]


def _arcface(models: Path | None) -> Preset:
    """InsightFace's recogniser, from whichever of its packs ``models`` holds."""
    name = ARCFACE.name
    if models and (found := find_recogniser(models)):
        name = found.relative_to(models).as_posix()
    return _preset("arcface", replace(ARCFACE, name=name), 127.5, 127.5, "scrfd")


def _sface(models: Path | None) -> Preset:
    return _preset("sface", SFACE, 0, 1, "yunet")


def _preset(name: str, weights: Weights, mean: float, std: float, detector: str) -> Preset:
    """A recogniser that takes 112 by 112 RGB faces, aligned by five points."""
    return weights, Description(
        name=name,
        file=weights.name,
        licence=weights.licence,
        size=(112, 112),
        channels="rgb",
        mean=(mean,) * 3,
        std=(std,) * 3,
        alignment="five-point",
        metric="cosine",
        detector=detector,
    )


PRESETS: dict[str, Callable[[Path | None], Preset]] = {"arcface": _arcface, "sface": _sface}
