"""Ruling out a face in a scan that cannot be placed, from its voxels and geometry alone.

Each rule finds a shape that no face has. Whatever fits none of them is left to a person.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from faceaudit.studies.mri.head.examination import LARGEST_BRAIN
from faceaudit.studies.mri.head.face import MARGIN_MM, SMALL_HEAD, Placement
from faceaudit.studies.mri.head.registration import register
from faceaudit.studies.mri.head.template import TO_GRID, Template
from faceaudit.studies.mri.head.tissue import (
    FINEST_MM,
    exceeds,
    shrunk,
    tissue_of_label_map,
)
from faceaudit.studies.mri.scans.volume import Mask, Points, Volume, has_noisy_air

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
