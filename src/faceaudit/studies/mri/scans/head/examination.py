"""Whether a scan holds a head, where it lies, and whether its face is still there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from faceaudit.studies.mri.scans.head import face
from faceaudit.studies.mri.scans.head.anatomy import TO_GRID
from faceaudit.studies.mri.scans.head.placement import SMALL_HEAD, Placement
from faceaudit.studies.mri.scans.head.readings import Reading, readings
from faceaudit.studies.mri.scans.head.registration import Fit, register
from faceaudit.studies.mri.scans.head.sampling import exceeds
from faceaudit.studies.mri.scans.head.template import Template
from faceaudit.studies.mri.scans.head.tissue import Tissue, is_drawn, tissue_of_drawing
from faceaudit.studies.mri.scans.volume import Volume

LEAST_SCORE, LEAST_COARSE, LEAST_SEEN, LEAST_LEAD = 0.5, 0.8, 0.5, 0.03
SURE_SCORE, SURE_SEEN = 0.6, 0.75
LEAST_SCALP, AMPLE_SCALP = 0.15, 0.5
RIVAL_MM = 18.0
SIZES, MOST_UNEVEN = (0.35, 1.25), 1.45
THICK_MM = 4.0
LEAST_BRAIN_SCORE, LARGEST_BRAIN = 0.8, 1.12
LEAST_OUTLINE_SCORE, SURE_OUTLINE_SCORE = 0.85, 0.96

State = Literal["face", "no_face", "no_head", "unplaced"]


@dataclass(frozen=True)
class Examination:
    """``reason`` is a sentence for users. ``confidence`` orders scans; it is no probability.

    ``caution`` says why a person should look closely at this scan, and is empty if nothing does.
    """

    state: State
    reason: str
    confidence: float
    placement: Placement | None = None
    caution: str = ""

    @property
    def look_closely(self) -> bool:
        return bool(self.caution)


def examine(volume: Volume, template: Template, modality: str = "MR") -> Examination:
    """Place the reference head on ``volume``, and look for tissue where its face falls.

    ``modality`` is ``MR``, ``CT`` or ``PET``. PET shows no skull, so it is never placed by itself.
    """
    if volume.values.max() <= max(volume.values.min(), 0):
        return Examination("no_head", "It is empty: every voxel has the same value.", 1.0)
    if is_drawn(volume) and not (modality == "CT" and volume.values.max() > 1000):
        return _examine_drawing(tissue_of_drawing(volume), template)
    if modality == "PET":
        return _unplaced("a PET scan shows no skull")
    attempts: list[_Attempt] = []
    for attempt in _attempts(volume, template, modality):
        attempts.append(attempt)
        if attempt.is_sure:
            break
    if placed := [attempt for attempt in attempts if not attempt.doubt]:
        reading, fits, _ = max(placed, key=lambda attempt: attempt.merit)
        confidence = min(fits[0].score / 0.7, 0.4 + 3 * _lead(fits), 0.2 + fits[0].seen, 1)
        return _judge(reading, fits[0], template, confidence)
    first = attempts[0]
    # What seems empty once its noise is gone, or in the window of a CT, need not be.
    if modality != "CT" and first.reading.volume is volume and first.reading.tissue.litres < 0.002:
        return Examination("no_head", "It holds next to no tissue.", 1.0)
    return _examine_brain(first.reading, template) or _unplaced(str(first.doubt))


class _Attempt(NamedTuple):
    """``scalp`` is the share of the reference's scalp that falls on tissue."""

    reading: Reading
    fits: list[Fit]
    scalp: float

    @property
    def doubt(self) -> str | None:
        bare = None if self.scalp > LEAST_SCALP else "no scalp was found round the brain"
        return _doubt(self.fits) or bare

    @property
    def is_sure(self) -> bool:
        return not self.doubt and self.fits[0].score > SURE_SCORE

    @property
    def merit(self) -> float:
        """A fit that takes the skin for the skull leaves the reference's scalp in the air.

        A near tie goes to the retry, so that the choice is the same before and after a cut.
        """
        favour = LEAST_LEAD if self.reading.is_retry else 0.0
        return self.fits[0].merit + 0.2 * min(self.scalp, AMPLE_SCALP) + favour


def _attempts(volume: Volume, template: Template, modality: str) -> Iterator[_Attempt]:
    for reading in readings(volume, modality):
        for fits in reading.fits(template):
            scalp = face.share_of_scalp(reading.tissue, fits[0].to_world, template.anatomy)
            yield _Attempt(reading, fits, scalp)


def _unplaced(why: str) -> Examination:
    reason = f"The head could not be placed with confidence: {why}."
    return Examination("unplaced", reason, 0.0, caution="The head could not be placed.")


def _lead(fits: list[Fit]) -> float:
    best = fits[0]
    return min((best.merit - f.merit for f in fits if f.distance_to(best) > RIVAL_MM), default=1.0)


def _doubt(fits: list[Fit]) -> str | None:
    best = fits[0]
    if best.seen < LEAST_SEEN:
        return "too little of a head is in view"
    # A skull that fits well makes up a little for an odd outline, such as a thick neck's.
    credit = min(best.score - LEAST_SCORE, 0.05)
    if credit < 0 or best.coarse + credit < LEAST_COARSE:
        return "the reference head does not fit it"
    if not SIZES[0] < best.size < SIZES[1] or best.stretches[0] > MOST_UNEVEN * best.stretches[2]:
        return "its size or shape is not that of a head, so its voxel sizes may be wrong"
    if _lead(fits) < LEAST_LEAD:
        return "the reference head fits it equally well in two places"
    return None


def _judge(reading: Reading, fit: Fit, template: Template, confidence: float) -> Examination:
    wrapped = None
    if reading.can_wrap:
        wrapped = face.wrapped_nose(reading.tissue, fit.to_world, template.anatomy)
    to_template = np.linalg.inv(fit.to_world).astype(np.float64)
    placement = Placement(to_template, template.anatomy, wrapped)
    left = face.parts_left(reading.tissue, fit.to_world, template.anatomy)
    faint = face.faint_parts(reading.volume, fit.to_world, template.anatomy)
    parts = [f"{name} ({share:.0%} left)" for name, share in left.items()]
    parts += [f"{name} ({share:.0%}, faint)" for name, share in faint.items() if name not in left]
    if wrapped is not None:
        parts.append("nose wrapped round to the back")
    ears = face.millilitres_of_ears(reading.tissue, fit.to_world, template.anatomy)
    aside = f" About {ears:.0f} ml of the ears is left." if ears >= 1 else ""
    caution = _caution(reading, fit, confidence)
    if parts:
        reason = f"There is tissue where a face would be: {', '.join(parts)}.{aside}"
        return Examination("face", reason, confidence, placement, caution)
    reason = f"The eyes, nose and mouth are gone, but for what lies next to the brain.{aside}"
    return Examination("no_face", reason, confidence, placement, caution)


def _caution(reading: Reading, fit: Fit, confidence: float) -> str:
    signs = {
        "The reference head fits it loosely.": fit.score < SURE_SCORE or confidence < 0.6,
        "Much of the skull is out of view.": fit.seen < SURE_SEEN,
        "The head is a child's size, and the reference is an adult.": fit.size < SMALL_HEAD,
        "Its skull was hard to find.": reading.is_retry,
        "Its slices are thick.": reading.volume.voxel_size.max() > THICK_MM,
    }
    return " ".join(sentence for sentence, holds in signs.items() if holds)


def _examine_brain(reading: Reading, template: Template) -> Examination | None:
    """A scan that shows no scalp: skull-stripped, or functional with little but brain and eyes."""
    tissue = reading.tissue
    fits = register(tissue, template.brain)
    best = fits[0]
    if best.score < LEAST_BRAIN_SCORE or best.size > LARGEST_BRAIN or best.seen < 0.25:
        return None
    if not _doubt(fits):
        return _judge(reading, best, template, best.score)
    # Which way a slab of brain faces does not matter if there is nothing else in it.
    onto = TO_GRID @ np.linalg.inv(best.to_world) @ tissue.affine
    x, y, z = tissue.values.shape
    outside = exceeds(template.anatomy.skull, onto, (x, y, z), 10.0)
    held = tissue.values > face.PRESENT
    if best.score > 0.88 and np.count_nonzero(held & outside) < 0.002 * np.count_nonzero(held):
        return Examination("no_face", "It holds a brain and nothing round it.", 0.5)
    return None


def _examine_drawing(tissue: Tissue, template: Template) -> Examination:
    """A mask or label map matters only if it has the outline of a head with its face."""
    harmless = Examination("no_head", "It is a mask or label map with no face in it.", 1.0)
    if tissue.litres < 0.5:
        return harmless
    brain = register(tissue, template.brain)[0]
    if brain.score > 0.88 and brain.size < LARGEST_BRAIN:
        return harmless
    fit = register(tissue, template.outline)[0]
    parts = face.parts_left(tissue, fit.to_world, template.anatomy)
    whole = fit.score > SURE_OUTLINE_SCORE and {"eyes", "mouth"} <= set(parts)
    # The frontal lobes of a wide brain mask stick out like a nose, but over no mouth.
    nosed = face.has_nose(tissue, fit.to_world) and ("mouth" in parts or fit.seen < 0.95)
    if whole or (nosed and fit.score > LEAST_OUTLINE_SCORE):
        return _judge(Reading(tissue, tissue, tissue), fit, template, 0.5)
    return harmless
