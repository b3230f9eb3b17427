"""InsightFace's model packs: the files in each, and where they lie once it is unzipped."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple


class Pack(NamedTuple):
    recogniser: str
    detector: str


# In order of preference.
PACKS = {
    "buffalo_l": Pack("w600k_r50.onnx", "det_10g.onnx"),
    "buffalo_m": Pack("w600k_r50.onnx", "det_2.5g.onnx"),
    "antelopev2": Pack("glintr100.onnx", "scrfd_10g_bnkps.onnx"),
    "buffalo_s": Pack("w600k_mbf.onnx", "det_500m.onnx"),
    "buffalo_sc": Pack("w600k_mbf.onnx", "det_500m.onnx"),
}
# A store is tied to its detector's file, so a new name goes last, as does a new place to look.
DETECTORS = ("det_10g.onnx", "det_500m.onnx", "scrfd_10g_bnkps.onnx", "det_2.5g.onnx")


def find_recogniser(models: Path) -> Path | None:
    """A loose file, or else one in a pack's folder, or in the folder of that name within it.

    Some zips hold a folder of their own, which InsightFace unpacks into a second.
    """
    paths = (
        models.joinpath(*[name] * depth, pack.recogniser)
        for depth in range(3)
        for name, pack in PACKS.items()
    )
    return next((path for path in paths if path.exists()), None)


def find_detector(models: Path | None, recogniser: Path | None = None) -> Path | None:
    """The detector that came in ``recogniser``'s pack, or else the first in ``models``.

    If there is none, it gives the place where the pack's own belongs.
    """
    own = [
        recogniser.with_name(pack.detector)
        for pack in PACKS.values()
        if recogniser and recogniser.name == pack.recogniser
    ]
    paths = own.copy()
    if models:
        for name in DETECTORS:
            paths += [models / name, *sorted(models.glob(f"*/{name}"))]
        paths += [models / name / name / pack.detector for name, pack in PACKS.items()]
    return next(chain(filter(Path.exists, paths), own), None)
