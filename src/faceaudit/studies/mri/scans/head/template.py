"""The reference head: fsaverage, or the user's own head in MNI space."""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from faceaudit.errors import refuse
from faceaudit.studies.mri.scans.files import find_scans, open_scan
from faceaudit.studies.mri.scans.head import models
from faceaudit.studies.mri.scans.head.anatomy import SHAPE, Anatomy, fsaverage, points_of
from faceaudit.studies.mri.scans.head.models import Model
from faceaudit.studies.mri.scans.head.sampling import Field, sample
from faceaudit.studies.mri.scans.head.tissue import is_drawn, tissue_of
from faceaudit.studies.mri.scans.volume import Mask

LEAST_LIKENESS = 0.75
_FIX = "Give one whole head, with its scalp, in MNI space; or leave out --template."


@dataclass(frozen=True, eq=False)
class Template:
    """``picture`` is how a scanned head looks, where that is ``known``."""

    anatomy: Anatomy
    picture: Field
    known: Mask

    @cached_property
    def digest(self) -> str:
        """Tells one reference from another, for the record of a run."""
        return hashlib.sha256(np.rint(self.picture * 15).astype(np.uint8).tobytes()).hexdigest()

    @cached_property
    def head(self) -> Model:
        return self._head_like(self.picture)

    @cached_property
    def thin_skulled(self) -> Model:
        return self._head_like(models.thin_skulled_head(self.anatomy))

    def _head_like(self, picture: Field) -> Model:
        """The outline finds the head. Scalps vary, so only the skull settles where the brain is."""
        skull = self.anatomy.skull
        round_skull = self.known & (skull > -14) & (skull < 8) & (self.anatomy.scalp < -5)
        whole = self.known & (self.anatomy.scalp < 22)
        return models.model_of(picture, [whole, round_skull, round_skull])

    @cached_property
    def outline(self) -> Model:
        """For a mask of a whole head. With no skull to go by, it needs the sides of the neck."""
        scalp = self.anatomy.scalp
        known = models.without_face(self.anatomy, neck=False)
        regions = [known & (np.abs(scalp) < reach) for reach in (30, 15, 12)]
        return models.model_of(models.solid_head(self.anatomy), regions)

    @cached_property
    def brain(self) -> Model:
        """For a skull-stripped scan."""
        regions = [np.abs(self.anatomy.skull) < reach for reach in (30, 15, 12)]
        return models.model_of(models.brain(self.anatomy), regions)


@cache
def load_template(path: Path | None) -> Template:
    """``path`` is a head in MNI space, or a folder with one. Masks beside it are not used."""
    if path is None:
        anatomy = fsaverage()
        return Template(anatomy, models.scanned_head(anatomy), models.without_face(anatomy))
    volumes = (open_scan(file).volume() for file in find_scans(path).scans)
    heads = (volume for volume in volumes if not is_drawn(volume))
    head = next(heads, None)
    if head is None or next(heads, None) is not None:
        raise refuse(f"This template holds {'several heads' if head else 'no head'}.", _FIX, path)
    default, tissue = load_template(None), tissue_of(head)
    found = sample(tissue.values, tissue.to_index, points_of(np.ones(SHAPE, bool)))
    picture, seen = found[0].reshape(SHAPE).astype(np.float32), found[4].reshape(SHAPE) > 0
    known = default.known & seen
    near = known & (default.anatomy.scalp < 14)
    if (
        seen[default.anatomy.skull < 0].mean() < 0.98
        or picture[near & (default.anatomy.skull > 8) & (default.anatomy.scalp < 0)].mean() < 0.3
        or not picture[near].std()
        or np.corrcoef(picture[near], default.picture[near])[0, 1] < LEAST_LIKENESS
    ):
        raise refuse("This template is not a whole head in MNI space.", _FIX, path)
    return Template(default.anatomy, picture, known)
