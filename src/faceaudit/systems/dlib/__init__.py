"""dlib's recogniser (King, 2009): HOG detector, five-point alignment and a 29-layer ResNet."""

from functools import partial
from pathlib import Path

from faceaudit.extras import require_dlib
from faceaudit.systems.detectors import load_detector
from faceaudit.systems.dlib.alignment import LANDMARKS, align, landmarks_in
from faceaudit.systems.dlib.network import DIMENSION, NETWORK, describe
from faceaudit.systems.pipeline import Pipeline
from faceaudit.systems.weights import find_weights

__all__ = ["LANDMARKS", "NETWORK", "load"]

# Raise this with any change to reading, detection, alignment or the network that moves an
# embedding, so that no store mixes old ones with new.
REVISION = "1"


def load(models: Path | None, detector: str | None = None, device: str = "cpu") -> Pipeline:
    require_dlib("The system 'dlib'")
    landmarks, network = find_weights([LANDMARKS, NETWORK], models)
    detect = load_detector("hog" if detector is None else detector, models, device)
    return Pipeline(
        name="dlib",
        metric="l2",
        provenance={
            **detect.provenance,
            LANDMARKS.name: str(LANDMARKS.sha256),
            NETWORK.name: str(NETWORK.sha256),
            "revision": REVISION,
        },
        dimension=DIMENSION,
        detect=detect,
        align=partial(align, landmarks),
        describe=partial(describe, network, device),
        find_points=partial(landmarks_in, landmarks),
    )
