"""Face detectors, which pair with any recogniser."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

from faceaudit.errors import Problems, choose_from, refuse
from faceaudit.inputs.images import Pixels
from faceaudit.systems.pipeline import Face

NAMES = ("hog", "yunet", "mtcnn", "scrfd", "none")
# InsightFace's packs hold SCRFD networks, which its own code has called RetinaFace.
_SAME = {"retinaface": "scrfd"}

Detect = Callable[[Pixels], list[Face]]


@dataclass(frozen=True)
class Detector:
    """A detector, and perhaps a second for the images in which it finds no face."""

    names: tuple[str, ...]
    provenance: dict[str, str]
    first: Detect
    second: Detect | None = None

    def __call__(self, image: Pixels) -> list[Face]:
        faces = self.first(image)
        if faces or self.second is None:
            return faces
        return [face._replace(second=True) for face in self.second(image)]


def load_detector(
    names: str, models: Path | None = None, device: str = "cpu", recogniser: Path | None = None
) -> Detector:
    """The detector for ``NAME`` or ``NAME,NAME``. It reads its weights on first use.

    ``recogniser`` is the model that it will feed, whose pack may have its own ``scrfd``.
    """
    chosen, problems = _parse(names), Problems()
    provenance, steps = {"detector": ",".join(chosen)}, []
    for name in chosen:
        # Each module has `load(models, device)`, which gives its function and its provenance.
        load = import_module(f"{__name__}.{name}").load
        if name == "scrfd":
            load = partial(load, recogniser=recogniser)
        if loaded := problems.attempt(partial(load, models, device)):
            steps.append(loaded[0])
            provenance |= loaded[1]
    problems.raise_any()
    return Detector(chosen, provenance, *steps)


def _parse(names: str) -> tuple[str, ...]:
    typed = (name.strip().lower() for name in names.split(","))
    chosen = tuple(_SAME.get(name, name) for name in typed)
    for name in chosen:
        if name not in NAMES:
            fix = choose_from(name, [*NAMES, *_SAME])
            raise refuse(f"There is no detector named {name!r}.", fix)
    if len(chosen) > 2 or len(set(chosen)) < len(chosen):
        raise refuse(
            f"{names!r} is neither one detector nor two different ones.",
            "Name one, or a first and a second as in --detector mtcnn,yunet.",
        )
    if chosen[0] == "none" and chosen[1:]:
        raise refuse(
            "The detector 'none' misses no image, so a second would never run.",
            "Name it alone, or second.",
        )
    return chosen
