"""dlib's recogniser (King, 2009): HOG detector, five-point alignment and a 29-layer ResNet."""

from functools import partial
from pathlib import Path

from faceaudit.systems.detectors import load_detector
from faceaudit.systems.dlib.alignment import align
from faceaudit.systems.dlib.network import DIMENSION, describe
from faceaudit.systems.pipeline import Pipeline
from faceaudit.systems.weights import Weights, find_weights

# Raise this with any change to reading, detection, alignment or the network that moves an
# embedding, so that no store mixes old ones with new.
REVISION = "1"

LANDMARKS = Weights(
    name="shape_predictor_5_face_landmarks.dat",
    sha256="c4b1e9804792707d3a405c2c16a80a20269e6675021f64a41d30fffafbc41888",
    source="http://dlib.net/files/shape_predictor_5_face_landmarks.dat.bz2",
    licence="public domain",
)
NETWORK = Weights(
    name="dlib_face_recognition_resnet_model_v1.dat",
    sha256="55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30",
    source="http://dlib.net/files/dlib_face_recognition_resnet_model_v1.dat.bz2",
    licence="public domain",
)


def load(models: Path | None, detector: str | None = None, device: str = "cpu") -> Pipeline:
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
    )
