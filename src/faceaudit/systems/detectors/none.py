"""No detector, for images that are aligned crops already."""

from pathlib import Path

from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import Detect
from faceaudit.systems.pipeline import Box, Face


def load(models: Path | None, device: str) -> tuple[Detect, dict[str, str]]:
    return detect, {}


def detect(image: Pixels) -> list[Face]:
    height, width = image.shape[:2]
    return [Face(Box(0, 0, width - 1, height - 1), aligned=True)]
