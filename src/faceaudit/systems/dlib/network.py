"""dlib's network, run on onnxruntime."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.compute.devices import start_session
from faceaudit.inputs.images import Pixels
from faceaudit.systems.weights import Weights, read_published

NETWORK = Weights(
    name="dlib_face_recognition_resnet_model_v1.dat",
    sha256="55533b28a95800a551ba546ba62fe69625c7e95a7061c338adffead08719da30",
    source="http://dlib.net/files/dlib_face_recognition_resnet_model_v1.dat.bz2",
    licence="public domain",
)
DIMENSION = 128


def describe(weights: Path, device: str, faces: Sequence[Pixels]) -> NDArray[np.float32]:
    """The embedding of each aligned face, as dlib's ``compute_face_descriptor`` gives it."""
    (vectors,) = _session(weights, device).run(None, {"faces": np.stack(faces)})
    return np.asarray(vectors)


@cache
def _session(weights: Path, device: str) -> Any:
    # onnx is slow to import, and a run that finds everything in its store never needs it.
    from faceaudit.systems.dlib.graph import build_model
    from faceaudit.systems.dlib.serialised import read_network

    model = build_model(read_network(read_published(weights, NETWORK.sha256, NETWORK.fix)))
    return start_session(model.SerializeToString(), device)
