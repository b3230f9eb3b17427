"""The skin of a head as a level of its smoothed scan (Schwarz and others 2019, appendix 1.3)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from faceaudit.errors import refuse
from faceaudit.studies.mri.scans import rays
from faceaudit.studies.mri.scans.tissue import SHARE_OF_OTSU, otsu, parts_of
from faceaudit.studies.mri.scans.volume import Affine, Volume
from faceaudit.studies.mri.scans.wrap import unwrap

SIGMA, RADIUS = 1.0835, 2


@dataclass(frozen=True, eq=False)
class Surface:
    """Where ``field``, placed by ``affine`` and bordered by air, crosses ``level``.

    ``centre`` and ``radius`` are the middle of its box in the world and half the longest side.
    ``clearance`` is how many blocks of voxels lie between each block and the surface.
    """

    field: NDArray[np.float32]
    affine: Affine
    level: float
    clearance: NDArray[np.int32]
    centre: NDArray[np.float64]
    radius: float
    repaired: bool


def prepare(volume: Volume, file: Path | None = None) -> Surface:
    """Repair a wrapped nose, smooth, and keep the largest part. A refusal names ``file``."""
    if volume.values.flags.f_contiguous:  # Every step is quickest along memory.
        volume = Volume(volume.values.T, volume.affine[:, [2, 1, 0, 3]])
    split = otsu(volume.values)
    level = SHARE_OF_OTSU * split
    repaired = unwrap(volume, split)
    volume = repaired or volume

    field = rays.smooth(np.ascontiguousarray(volume.values), _kernel())
    labels, sizes = parts_of(field > level)
    if not split or sizes.sum() in (0, volume.values.size):
        raise refuse(
            "This scan has no surface to draw: nothing in it stands out from the air.",
            "Give a scan of a head, with some air around it.",
            file,
        )
    field[(labels > 0) & (labels != sizes.argmax())] = 0

    affine = volume.affine.astype(np.float64, order="C")
    affine[:3, 3] -= affine[:3, :3].sum(axis=1) * rays.BORDER
    (low, high), crossed = rays.survey(field, level, affine)
    clearance = np.asarray(ndimage.distance_transform_cdt(~crossed), np.int32)
    radius = float((high - low).max() / 2)
    return Surface(field, affine, level, clearance, (low + high) / 2, radius, bool(repaired))


def _kernel() -> NDArray[np.float32]:
    weights = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / SIGMA) ** 2)
    return np.asarray(weights / weights.sum(), np.float32)
