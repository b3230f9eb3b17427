"""Descriptions of well-known recognisers, and where their weights are."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from faceaudit.systems.onnx.description import Description
from faceaudit.systems.packs import find_recogniser
from faceaudit.systems.weights import Weights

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

Preset = tuple[Weights, Description]


def _arcface(models: Path | None) -> Preset:
    name = ARCFACE.name
    if models and (found := find_recogniser(models)):
        name = found.relative_to(models).as_posix()
    return _preset("arcface", replace(ARCFACE, name=name), 127.5, 127.5, "scrfd")


def _sface(models: Path | None) -> Preset:
    return _preset("sface", SFACE, 0, 1, "yunet")


def _preset(name: str, weights: Weights, mean: float, std: float, detector: str) -> Preset:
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
