"""Whether a scan holds a head, where it lies, and whether its face is still there."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from faceaudit.scans.head.anatomy import LANDMARKS
from faceaudit.scans.head.placement import Placement
from faceaudit.scans.head.registration import pyramid_of, register
from faceaudit.scans.head.sampling import sample
from faceaudit.scans.head.template import Template
from faceaudit.scans.head.tissue import is_drawn, tissue_of
from faceaudit.scans.volume import Volume

State = Literal["face", "no_face", "no_head", "unplaced"]


@dataclass(frozen=True)
class Examination:
    state: State
    reason: str
    confidence: float
    placement: Placement | None = None


def examine(volume: Volume, template: Template) -> Examination:
    tissue = tissue_of(volume)
    if is_drawn(volume) or tissue.litres < 0.01:
        return Examination("no_head", "It is empty, a mask or a label map.", 1.0)
    fit = register(pyramid_of(tissue), template.head)[0]
    if fit.score < 0.6:
        return Examination("unplaced", "The reference head does not fit it.", 0.0)
    placement = Placement(np.linalg.inv(fit.to_world), template.anatomy)
    eyes = sample(tissue.values, tissue.to_index @ fit.to_world, LANDMARKS - [0, 8, 0])[0]
    if eyes.max() > 0.15:
        return Examination("face", "There is tissue where a face would be.", fit.score, placement)
    return Examination("no_face", "No tissue is left where a face would be.", fit.score, placement)
