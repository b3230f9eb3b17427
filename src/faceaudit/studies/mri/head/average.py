"""An average head: how it is made from many scans of one kind, and how it fills a cut.

Heads are averaged where they lie on the reference, each in thousandths of its brain's brightness.
"""

import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from faceaudit.studies.mri.formats import entities
from faceaudit.studies.mri.head.face import Placement
from faceaudit.studies.mri.head.template import (
    GRID,
    TO_GRID,
    X,
    Y,
    Z,
    ellipsoids,
    fsaverage,
    points_of,
)
from faceaudit.studies.mri.head.tissue import exceeds, resampled, sample, shrunk, transformed
from faceaudit.studies.mri.scans.volume import Affine, Field, Mask, Points, Volume, has_noisy_air

LEAST_PEOPLE = 20
BRAIN = 1000.0
"""The median of the brain, in an average and in each head that goes into one."""
SEAM_MM = 4.0
"""How far into the cut the fill is blended with what lies outside it."""

_STEP, _SHAPE = 2.0, (106, 141, 141)
_FINE_GRID = np.column_stack([_STEP * np.eye(4, 3), GRID[:, 3]])
_WHITE_MATTER = ((26, -15, 35), (7, 25, 7))
_SUFFIX = re.compile(
    r"(T1|T2|PD|T2star)w|FLAIR|CT|inplaneT[12]|PDT2|angio|UNIT1|MP2RAGE|MEGRE|MESE|VFA|IRT1|MPM|"
    r"MT[SR]|\w+map|magnitude[12]?|sbref|epi|m0scan"
)
_CHANGE_CONTRAST = ("ce", "echo", "flip", "inv", "mt")


def kind_by_name(path: Path) -> str | None:
    """The end of a BIDS name that says what contrast a scan has, such as ``echo-2_MEGRE``."""
    named = entities(path)
    if not _SUFFIX.fullmatch(suffix := named.get("suffix", "")):
        return None
    return "_".join([*(f"{key}-{named[key]}" for key in _CHANGE_CONTRAST if key in named), suffix])


def kind_of(path: Path, modality: str, volume: Volume, placement: Placement) -> str:
    """A scan's kind, by its name or else by how fluid and grey matter compare with white."""
    if kind := "CT" if modality == "CT" else kind_by_name(path):
        return kind
    if has_noisy_air(volume.values):
        return "UNIT1"
    white = np.median(_values_in(ellipsoids(*_WHITE_MATTER) < 0, volume, placement))
    slab = (placement.anatomy.skull < -6) & (Z > 15) & (Z < 48)
    centre = slab & (np.abs(X) < 30) & (np.abs(Y + 15) < 30)
    whole, inner = (_values_in(zone, volume, placement) for zone in (slab, centre))
    if np.percentile(inner, 3) > 0.75 * white:  # The ventricles are not dark.
        return "T2w" if np.percentile(inner, 97) > 1.6 * white else "PDw"
    # A coil can brighten the brain's rim or its centre, but bright cortex shows in both.
    is_cortex_bright = all(np.percentile(values, 90) > 1.15 * white for values in (whole, inner))
    return "FLAIR" if is_cortex_bright else "T1w"


def _values_in(zone: Mask, volume: Volume, placement: Placement) -> Points:
    """A scan's values where it has a zone of the reference in view, or one 0 if nowhere."""
    onto = np.linalg.inv(placement.to_template @ volume.affine).astype(np.float64)
    found = sample(volume.values, onto, points_of(zone))
    return found[0, found[4] > 0] if found[4].any() else np.zeros(1)


def _brightness(volume: Volume, placement: Placement) -> float:
    return float(np.median(_values_in(placement.anatomy.skull < -6, volume, placement)))


def on_reference(volume: Volume, placement: Placement) -> Volume | None:
    """A head in MNI millimetres, with its brain at ``BRAIN``. None if its brain is blank."""
    if (brightness := _brightness(volume, placement)) <= 0:
        return None
    values = np.ascontiguousarray(volume.values * np.float32(BRAIN / brightness))
    return Volume(values, placement.to_template @ volume.affine)


def share_of_average(head: Volume) -> Field:
    """A head from ``on_reference`` on the grid of averages. It is NaN where it is out of view."""
    values = resampled(shrunk(head, _STEP + 0.1), _FINE_GRID, np.ones(_SHAPE, bool), np.nan)
    values[(values == 0) & _deep_in_head()] = np.nan  # Padding, or an earlier cut.
    return values


@cache
def _deep_in_head() -> Mask:
    return ~exceeds(fsaverage().scalp, TO_GRID @ _FINE_GRID, _SHAPE, -10.0)


@dataclass
class RunningAverage:
    """The sum of some people's heads, and how many of them had each voxel in view."""

    total: NDArray[np.float64] = field(default_factory=lambda: np.zeros(_SHAPE))
    counts: NDArray[np.int32] = field(default_factory=lambda: np.zeros(_SHAPE, np.int32))
    heads: set[bytes] = field(default_factory=set)

    def add(self, share: Field) -> None:
        """Add one person's head. A second copy of a scan is no second person."""
        if (digest := hashlib.sha256(share.tobytes()).digest()) not in self.heads:
            self.heads.add(digest)
            in_view = ~np.isnan(share)
            np.add(self.total, share, out=self.total, where=in_view)
            self.counts += in_view

    def mean(self) -> Volume:
        """The average, which is 0 just where too few people were in view."""
        mean = np.maximum(self.total / np.maximum(self.counts, 1), 1)
        return Volume((mean * (self.counts >= LEAST_PEOPLE)).astype(np.float32), _FINE_GRID)


def fill_from(
    average: Volume, volume: Volume, placement: Placement, removed: Mask, salt: bytes
) -> Field:
    """The values above air that replace those ``removed``. They are 0 where the average is.

    The person's own face is blanked first, so brightness, seam and noise all come from what stays.
    """
    kept = Volume(np.where(removed, np.float32(0), volume.values), volume.affine)
    where = removed
    if placement.wrapped is not None:  # There, the average's neck would float in the air.
        where = removed & replace(placement, wrapped=None).removed(removed.shape, kept.affine)
    face = _as_scanned(average, where, placement.to_template @ volume.affine)
    where = face > 0
    brightness = _brightness(kept, placement)
    values = face[where] * np.float32(brightness / BRAIN)

    beside, weight = (
        ndimage.gaussian_filter(part, SEAM_MM / 2 / kept.voxel_size, truncate=2)[where]
        for part in (kept.values, (~removed).astype(np.float32))
    )
    values += np.minimum(2 * weight, 1) * (beside / np.maximum(weight, 1e-6) - values)

    # The same scan gets the same noise in every run, and no two scans get the same.
    seed = hashlib.sha256(salt + kept.values.tobytes()).digest()
    noise = np.random.default_rng(list(seed)).standard_normal(values.shape, np.float32)
    levels = _noise_levels(kept, placement, removed)
    fill = np.zeros(removed.shape, np.float32)
    fill[where] = np.abs(values + noise * np.interp(values, (0, brightness / 3), levels))
    return fill


def _as_scanned(average: Volume, where: Mask, to_mni: Affine) -> Field:
    """An average at some of a scan's voxels. A thick one takes the mean of all that it covers."""
    parts = np.ceil(np.linalg.norm(to_mni[:3, :3], axis=0) / 2.6).astype(int)
    total = np.zeros(where.shape, np.float32)
    for part in np.ndindex(*parts):
        moved = to_mni.copy()
        moved[:, 3] += to_mni[:, :3] @ ((np.array(part) + 0.5) / parts - 0.5)
        total += resampled(average, moved, where, 0.0)
    return total / np.float32(parts.prod())


def _noise_levels(kept: Volume, placement: Placement, removed: Mask) -> tuple[float, float]:
    """The standard deviation of the noise in the air that stays, and in the brain.

    It is read from the differences across squares of four voxels, which cancel smooth anatomy
    (Donoho and Johnstone 1994). The larger half of them is left out, as it holds the edges.
    """
    first, second = map(int, np.argsort(kept.voxel_size, kind="stable")[:2])
    values = np.where(removed, np.nan, kept.values)
    detail = np.abs(np.diff(np.diff(values, axis=first), axis=second)) / 2
    to_index = np.linalg.inv(placement.to_template @ kept.affine).astype(np.float64)
    anatomy, levels = placement.anatomy, []
    for zone in (anatomy.scalp > 10, anatomy.skull < -15):
        cells = np.rint(transformed(to_index, points_of(zone)[::5])).astype(np.intp)
        sizes = detail[tuple(cells[((cells >= 0) & (cells < detail.shape)).all(axis=1)].T)]
        sizes = sizes[np.isfinite(sizes)]
        # For normal noise, the smaller half of the sizes has a mean of 0.325 standard deviations.
        levels.append(
            float(np.sort(sizes)[: sizes.size // 2 + 1].mean()) / 0.325 if sizes.size else 0.0
        )
    return levels[0], levels[1]
