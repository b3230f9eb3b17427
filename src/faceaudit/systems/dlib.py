"""dlib's recogniser (King, 2009): HOG detector, five-point alignment and a 29-layer ResNet.

dlib itself finds the landmarks and aligns the face. The network runs on onnxruntime, from the graph
that ``dlib_graph`` builds out of dlib's own file of weights.
"""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from faceaudit.compute.devices import start_session
from faceaudit.extras import require_dlib
from faceaudit.inputs.images import Pixels
from faceaudit.systems.detectors import load_detector
from faceaudit.systems.pipeline import Box, Face, Pipeline
from faceaudit.systems.weights import Weights, find_weights, read_published

# Raise this with any change to reading, detection, alignment or the network that moves an
# embedding, so that no store mixes old ones with new.
REVISION = "1"

LANDMARKS = Weights(
    name="shape_predictor_5_face_landmarks.dat",
    sha256="c4b1e9804792707d3a405c2c16a80a20269e6675021f64a41d30fffafbc41888",
    source="http://dlib.net/files/shape_predictor_5_face_landmarks.dat.bz2",
    licence="public domain",
)
_SIDE = 150

NETWORK = Weights(
    name="dlib_face_recognition_resnet_model_v1.dat",
    sha256="55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30",
    source="http://dlib.net/files/dlib_face_recognition_resnet_model_v1.dat.bz2",
    licence="public domain",
)
DIMENSION = 128


def load(models: Path | None, detector: str | None = None, device: str = "cpu") -> Pipeline:
    """The system ``dlib``. Its weights are checked now, and read on first use."""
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


def align(weights: Path, image: Pixels, face: Face) -> Pixels:
    """The face, 150 pixels square, placed by the corners of the eyes and the nose.

    The five landmarks come from the regression trees of Kazemi and Sullivan (2014).
    """
    import dlib  # Not at the top: the ONNX systems import this module, and work without dlib.

    if face.aligned:
        return np.asarray(Image.fromarray(image).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    image = np.ascontiguousarray(image)
    # The trees were trained in square boxes from brow to chin, and other detectors draw others.
    box = face.box if face.landmarks is None else Face.around(face.landmarks).box
    found = landmarks_in(weights, image, box) if face.dlib_points is None else face.dlib_points
    points = [dlib.point(int(x), int(y)) for x, y in found]
    landmarks = dlib.full_object_detection(dlib.rectangle(*box), points)
    chip: Pixels = dlib.get_face_chip(image, landmarks, size=_SIDE, padding=0.25)
    return chip


def landmarks_in(weights: Path, image: Pixels, box: Box) -> NDArray[np.float64]:
    """The x and y of dlib's own five points: the eyes' corners and the base of the nose."""
    import dlib

    found = _predictor(weights)(np.ascontiguousarray(image), dlib.rectangle(*box))
    return np.array([(point.x, point.y) for point in found.parts()], np.float64)


@cache
def _predictor(weights: Path) -> Any:
    """dlib's finder of landmarks, loaded once in each process."""
    import dlib

    content = read_published(weights, LANDMARKS.sha256, LANDMARKS.fix)
    # On Windows, dlib opens no file whose path is not ASCII. Its pickled state is the file's bytes.
    predictor = dlib.shape_predictor.__new__(dlib.shape_predictor)
    predictor.__setstate__((content,))
    return predictor


def describe(weights: Path, device: str, faces: Sequence[Pixels]) -> NDArray[np.float32]:
    """The embedding of each aligned face, as dlib's ``compute_face_descriptor`` gives it."""
    (vectors,) = _session(weights, device).run(None, {"faces": np.stack(faces)})
    return np.asarray(vectors)


@cache
def _session(weights: Path, device: str) -> Any:
    """The network as an onnxruntime session, built once in each process."""
    # onnx is slow to import, and a run that finds everything in its store never needs it.
    from faceaudit.systems.dlib_graph import build_model, read_network

    model = build_model(read_network(read_published(weights, NETWORK.sha256, NETWORK.fix)))
    return start_session(model.SerializeToString(), device)
