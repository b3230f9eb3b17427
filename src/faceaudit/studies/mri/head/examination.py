"""Whether a scan holds a head, where it lies, and whether its face is still there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from faceaudit.studies.mri.head import face
from faceaudit.studies.mri.head.face import MARGIN_MM, SMALL_HEAD, Placement
from faceaudit.studies.mri.head.registration import Fit, register
from faceaudit.studies.mri.head.template import TO_GRID, Template
from faceaudit.studies.mri.head.tissue import (
    FINEST_MM,
    Tissue,
    exceeds,
    is_label_map,
    shrunk,
    tissue_of,
    tissue_of_ct,
    tissue_of_label_map,
    tissue_under_shading,
    without_noise,
)
from faceaudit.studies.mri.scans.volume import Mask, Points, Volume, has_noisy_air

ADULT_LITRES, SMALL_LITRES, LEAST_LITRES = 3.5, 2.0, 0.1
_CHANCE_SCORE = 0.4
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
    has_scalp: bool = False
    """Whether it was placed as a whole head, and not as a bare brain or a mask."""


def examine(volume: Volume, template: Template, modality: str = "MR") -> Examination:
    """Place the reference head on ``volume``, and look for tissue where its face falls.

    ``modality`` is ``MR``, ``CT`` or ``PET``. PET shows no skull, so it is never placed by itself.
    """
    if volume.values.max() <= max(volume.values.min(), 0):
        return Examination("no_head", "It is empty: every voxel has the same value.", 1.0)
    if is_label_map(volume) and not (modality == "CT" and volume.values.max() > 1000):
        return _examine_label_map(tissue_of_label_map(volume), template)
    if modality == "PET":
        return _unplaced("a PET scan shows no skull")
    attempts: list[_Attempt] = []
    for attempt in _attempts(volume, template, modality):
        attempts.append(attempt)
        if attempt.is_sure:
            break
    if placed := [attempt for attempt in attempts if not attempt.failure]:
        segmented, fits, _ = max(placed, key=lambda attempt: attempt.merit)
        best = fits[0]
        confidence = min(best.score / 0.7, 0.4 + 3 * _lead_over_rivals(fits), 0.2 + best.seen, 1)
        return replace(_look_for_face(segmented, best, template, confidence), has_scalp=True)
    first = attempts[0]
    # What seems empty once its noise is gone, or in the window of a CT, need not be.
    if (
        modality != "CT"
        and first.segmented.volume is volume
        and first.segmented.tissue.litres < 0.002
    ):
        return Examination("no_head", "It holds next to no tissue.", 1.0)
    return _examine_brain(first.segmented, template) or _unplaced(str(first.failure))


@dataclass(frozen=True, eq=False)
class Segmentation:
    """One way of telling tissue from air and bone in a scan.

    ``tissue`` is what a face is made of, and ``soft`` the same with dark bone. ``soft`` is ``zoom``
    times life size, so that an infant's head is fitted as an adult's is.
    """

    volume: Volume
    tissue: Tissue
    soft: Tissue
    zoom: float = 1.0
    is_retry: bool = False
    can_wrap: bool = True

    def fits(self, template: Template) -> Iterator[list[Fit]]:
        """For each reference that is tried, its best fit and then the rivals."""
        back = np.diag([1 / self.zoom] * 3 + [1])
        detail = self.soft.gaps() if self.is_retry else self.soft.without_open_air()
        least = 0.0
        for model in [template.head, template.thin_skulled] if self.is_retry else [template.head]:
            fits = register(self.soft, model, detail)
            # A thinner skull holds a larger brain. A smaller fit has taken sulci for the skull.
            if fits[0].size >= least:
                yield [replace(fit, to_world=back @ fit.to_world) for fit in fits]
            least = 0.99 * fits[0].size if fits[0].score > _CHANCE_SCORE else 0.0


def _segmentations(volume: Volume, modality: str) -> Iterator[Segmentation]:
    """The ways to segment a scan, the usual one first. Each is worked out only if it is needed."""
    is_ct = modality == "CT"
    if not is_ct and has_noisy_air(volume.values):
        volume = without_noise(volume)
    soft = tissue_of_ct(volume) if is_ct else tissue_of(volume)
    tissue = tissue_of_ct(volume, with_bone=True) if is_ct else soft
    first = Segmentation(volume, tissue, soft, can_wrap=not is_ct)
    yield first
    if not tissue.litres:
        return
    if not is_ct:
        tissue = soft = tissue_under_shading(volume)
    yield replace(first, tissue=tissue, soft=soft, is_retry=True)
    if LEAST_LITRES < tissue.litres < SMALL_LITRES:
        zoom = float(np.cbrt(ADULT_LITRES / tissue.litres))
        enlarged = Volume(volume.values, np.diag([zoom] * 3 + [1]) @ volume.affine)
        soft = tissue_of_ct(enlarged) if is_ct else tissue_under_shading(enlarged)
        yield replace(first, tissue=tissue, soft=soft, zoom=zoom, is_retry=True)


class _Attempt(NamedTuple):
    """The fits to one segmentation. ``scalp`` is the share of the reference's scalp on tissue."""

    segmented: Segmentation
    fits: list[Fit]
    scalp: float

    @property
    def failure(self) -> str | None:
        """Why this attempt does not place the head; None if it does."""
        bare = None if self.scalp > LEAST_SCALP else "no scalp was found round the brain"
        return _why_rejected(self.fits) or bare

    @property
    def is_sure(self) -> bool:
        return not self.failure and self.fits[0].score > SURE_SCORE

    @property
    def merit(self) -> float:
        """The figure by which attempts are ranked.

        The scalp counts, since a fit that takes the skin for the skull leaves the reference's scalp
        in the air. A near tie goes to the retry, so that the choice is the same before and after a
        cut.
        """
        favour = LEAST_LEAD if self.segmented.is_retry else 0.0
        return self.fits[0].merit + 0.2 * min(self.scalp, AMPLE_SCALP) + favour


def _attempts(volume: Volume, template: Template, modality: str) -> Iterator[_Attempt]:
    for segmented in _segmentations(volume, modality):
        for fits in segmented.fits(template):
            scalp = face.share_of_scalp(segmented.tissue, fits[0].to_world, template.anatomy)
            yield _Attempt(segmented, fits, scalp)


def _unplaced(why: str) -> Examination:
    reason = f"The head could not be placed with confidence: {why}."
    return Examination("unplaced", reason, 0.0, caution="The head could not be placed.")


def _lead_over_rivals(fits: list[Fit]) -> float:
    """By how much the best fit beats the best of those in another place."""
    best = fits[0]
    return min((best.merit - f.merit for f in fits if f.distance_to(best) > RIVAL_MM), default=1.0)


def _why_rejected(fits: list[Fit]) -> str | None:
    """Why the best of these fits cannot be trusted; None if it can."""
    best = fits[0]
    if best.seen < LEAST_SEEN:
        return "too little of a head is in view"
    # A skull that fits well makes up a little for an odd outline, such as a thick neck's.
    credit = min(best.score - LEAST_SCORE, 0.05)
    if credit < 0 or best.coarse + credit < LEAST_COARSE:
        return "the reference head does not fit it"
    if not SIZES[0] < best.size < SIZES[1] or best.stretches[0] > MOST_UNEVEN * best.stretches[2]:
        return "its size or shape is not that of a head, so its voxel sizes may be wrong"
    if _lead_over_rivals(fits) < LEAST_LEAD:
        return "the reference head fits it equally well in two places"
    return None


def _look_for_face(
    segmented: Segmentation, fit: Fit, template: Template, confidence: float
) -> Examination:
    """Examine a head that has been placed."""
    wrapped = None
    if segmented.can_wrap:
        wrapped = face.wrapped_nose(segmented.tissue, fit.to_world, template.anatomy)
    to_template = np.linalg.inv(fit.to_world).astype(np.float64)
    placement = Placement(to_template, template.anatomy, wrapped)
    left = face.parts_left(segmented.tissue, fit.to_world, template.anatomy)
    faint = face.faint_parts(segmented.volume, fit.to_world, template.anatomy)
    parts = [f"{name} ({share:.0%} left)" for name, share in left.items()]
    parts += [f"{name} ({share:.0%}, faint)" for name, share in faint.items() if name not in left]
    if wrapped is not None:
        parts.append("nose wrapped round to the back")
    ears = face.millilitres_of_ears(segmented.tissue, fit.to_world, template.anatomy)
    aside = f" About {ears:.0f} ml of the ears is left." if ears >= 1 else ""
    caution = _caution(segmented, fit, confidence)
    if parts:
        reason = f"There is tissue where a face would be: {', '.join(parts)}.{aside}"
        return Examination("face", reason, confidence, placement, caution)
    reason = f"The eyes, nose and mouth are gone, but for what lies next to the brain.{aside}"
    return Examination("no_face", reason, confidence, placement, caution)


def _caution(segmented: Segmentation, fit: Fit, confidence: float) -> str:
    """The reasons why a person should look closely at this placement, if there are any."""
    signs = {
        "The reference head fits it loosely.": fit.score < SURE_SCORE or confidence < 0.6,
        "Much of the skull is out of view.": fit.seen < SURE_SEEN,
        "The head is a child's size, and the reference is an adult.": fit.size < SMALL_HEAD,
        "Its skull was hard to find.": segmented.is_retry,
        "Its slices are thick.": segmented.volume.voxel_size.max() > THICK_MM,
    }
    return " ".join(sentence for sentence, holds in signs.items() if holds)


def _examine_brain(segmented: Segmentation, template: Template) -> Examination | None:
    """Examine a scan that shows no scalp, being skull-stripped or functional. None if it is not."""
    tissue = segmented.tissue
    fits = register(tissue, template.brain)
    best = fits[0]
    if best.score < LEAST_BRAIN_SCORE or best.size > LARGEST_BRAIN or best.seen < 0.25:
        return None
    if not _why_rejected(fits):
        return _look_for_face(segmented, best, template, best.score)
    # Which way a slab of brain faces does not matter if there is nothing else in it.
    onto = TO_GRID @ np.linalg.inv(best.to_world) @ tissue.affine
    x, y, z = tissue.values.shape
    outside = exceeds(template.anatomy.skull, onto, (x, y, z), 10.0)
    held = tissue.values > face.PRESENT
    if best.score > 0.88 and np.count_nonzero(held & outside) < 0.002 * np.count_nonzero(held):
        return Examination("no_face", "It holds a brain and nothing round it.", 0.5)
    return None


def _examine_label_map(tissue: Tissue, template: Template) -> Examination:
    """Examine a mask or label map, which matters only if it has the outline of a face."""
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
        return _look_for_face(Segmentation(tissue, tissue, tissue), fit, template, 0.5)
    return harmless


# Ruling out a face in a scan that cannot be placed, from its voxels and geometry alone.
#
# Each rule finds a shape that no face has. Whatever fits none of them is left to a person.

LEAST_LITRES_IN_VIEW = 0.6
WIDEST_CLUSTER_MM = 50.0
"""The largest ball that fits in a map's clusters. A newborn's head holds a larger one."""
LEAST_MASK_SCORE = 0.88
THICKEST_SLAB_MM, MOST_TILT = 80.0, np.radians(35)
LEAST_SECTION_MM2 = 12_000
DEEPEST_HOLLOW_MM, DEEPEST_BRIGHT_HOLLOW_MM = 3.0, 8.0
_SKIN_LEVELS, _BRIGHT_LEVEL = (0.03, 0.06, 0.1), 0.25
"""Shares of the brightest tissue's value. Skin can be very dim, as it is in EPI."""


def why_faceless(volume: Volume, template: Template, near: Sequence[Placement]) -> str | None:
    """How a face is ruled out, as a sentence; None if it is not.

    ``near`` has the placements of the session's other scans.
    """
    if _is_slab_of_cranium(volume):
        return "It is a slab with a smooth oval outline, as a head has above the eyes."
    held = volume.values != 0
    if not 0 < held.mean() < 0.6:  # The other rules are for scans that have been masked.
        return None
    in_standard_space = Placement(np.eye(4), template.anatomy)
    is_within = any(_is_within_brain(held, volume, one) for one in (in_standard_space, *near))
    if is_within and _is_thin(held, volume):
        return "It is blank but for clusters within the brain."
    if _is_masked_to_brain(held, volume, template):
        return "It is blank outside the outline of a brain."
    return None


def _is_within_brain(held: Mask, volume: Volume, placement: Placement) -> bool:
    """Whether much of the brain is in view, and nothing is held beyond what a cut would spare."""
    x, y, z = held.shape
    onto = TO_GRID @ placement.to_template @ volume.affine
    if (held & exceeds(placement.anatomy.kept, onto, (x, y, z), MARGIN_MM)).any():
        return False
    voxels = np.count_nonzero(placement.brain(held.shape, volume.affine))
    return bool(voxels * abs(np.linalg.det(volume.affine)) / 1e6 > LEAST_LITRES_IN_VIEW)


def _is_thin(held: Mask, volume: Volume) -> bool:
    """Whether no part is solid enough to be a small head that lies where a brain would."""
    small = shrunk(Volume(held.astype(np.float32), volume.affine), FINEST_MM)
    solid = ndimage.binary_fill_holes(small.values > 0)
    depth = ndimage.distance_transform_edt(solid, sampling=small.voxel_size)
    return bool(2 * np.max(depth) < WIDEST_CLUSTER_MM)


def _is_masked_to_brain(held: Mask, volume: Volume, template: Template) -> bool:
    """Whether all that is not blank has the outline of a whole adult brain, whatever its values."""
    if any(held.take([0, -1], axis).mean() > 0.01 for axis in range(3)):
        return False  # A head runs out of view at the neck.
    fit = register(tissue_of_label_map(volume), template.brain)[0]
    return fit.score > LEAST_MASK_SCORE and SMALL_HEAD < fit.size < LARGEST_BRAIN


def _is_slab_of_cranium(volume: Volume) -> bool:
    """Whether this is an axial slab whose whole outline is in view, and has no hollow.

    Above the brow a head is convex. The eyes' sockets, the nose and the ears all make hollows.
    """
    extents = volume.voxel_size * volume.values.shape
    axis = int(extents.argmin())
    is_axial = abs(volume.affine[2, axis]) > np.cos(MOST_TILT) * volume.voxel_size[axis]
    if extents[axis] > THICKEST_SLAB_MM or not is_axial or has_noisy_air(volume.values):
        return False
    small = shrunk(volume, FINEST_MM)
    slices, sizes = np.moveaxis(small.values, axis, 0), np.delete(small.voxel_size, axis)
    slices = ndimage.gaussian_filter(slices, (0, *(1.5 / sizes)))
    if sizes.max() > 5:
        return False
    brightest = np.percentile(slices, 98)

    def is_oval(level: float, hollow_mm: float) -> bool:
        above = slices > level * brightest
        if above[:, [0, -1]].any() or above[:, :, [0, -1]].any():
            return False
        width = np.rint(6 / sizes).astype(int) | 1  # A dim scalp has gaps.
        sections = [ndimage.binary_fill_holes(ndimage.grey_closing(one, width)) for one in above]
        is_wide = max(map(np.sum, sections)) * sizes.prod() > LEAST_SECTION_MM2
        return is_wide and all(_deepest_hollow(one, sizes) <= hollow_mm for one in sections)

    # The bright outline counts too, since an oval mask on noisy air can pass for the skin.
    return is_oval(_BRIGHT_LEVEL, DEEPEST_BRIGHT_HOLLOW_MM) and any(
        is_oval(level, DEEPEST_HOLLOW_MM) for level in _SKIN_LEVELS
    )


def _deepest_hollow(section: Mask, sizes: Points) -> float:
    """How far the section's edge falls inside its convex hull, in millimetres."""
    edge = np.argwhere(section & ~ndimage.binary_erosion(section)) * sizes
    if len(edge) < 3:
        return 0.0
    sides = ConvexHull(edge, qhull_options="QJ").equations
    return float(-(edge @ sides[:, :2].T + sides[:, 2]).max(axis=1).min())
