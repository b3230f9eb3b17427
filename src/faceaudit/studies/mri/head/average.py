"""An average head: how it is made, how it fills a cut, and how its face is known again.

Heads are averaged where they lie on the reference, each in thousandths of its brain's brightness.
"""

import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from faceaudit.studies.mri.formats import entities
from faceaudit.studies.mri.head.face import Placement, margin_on_reference
from faceaudit.studies.mri.head.registration import Fit, refine
from faceaudit.studies.mri.head.template import (
    GRID,
    SHAPE,
    STEP,
    TO_GRID,
    Level,
    X,
    Y,
    Z,
    ellipsoids,
    face_and_ears,
    fsaverage,
    points_of,
)
from faceaudit.studies.mri.head.tissue import (
    FINEST_MM,
    Tissue,
    exceeds,
    resampled,
    sample,
    shrunk,
    transformed,
)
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


# Whether the face in a scan is an average's, or is the one that other people's scans have too.
#
# Real faces all resemble the average, so resemblance shows nothing. The two are lined up, and must
# then agree at every place in the cut.

MOST_DIFFERENCE = 0.12
"""At the worst place, as a share of the brightness of the face's tissue."""
LEAST_COMPARED = 0.9
"""The share of a face that others must have in view."""
WITNESSES = 2
"""How many other people must have a face before it counts as shared."""

_BLUR_MM, _PLACE_MM = 2.5, 4.0
_FEWEST_CELLS, _FITTED_CELLS = 300, 5000
_LEAST_SCORE = 0.98
"""Faces that correlate less on a few cells are unlike, which spares the full comparison."""
_OTHER_HEAD = 2.0
"""Two people's brains differ at least so many times as much as a face that they share."""


def smoothed(head: Volume, blur_mm: float) -> Tissue:
    """A head from ``on_reference``, with its brain at about 1, and blurred by this much in all."""
    # Voxels, and reading between them, have blurred it already.
    sigma = np.sqrt(np.maximum(blur_mm**2 - head.voxel_size**2 / 4, 0)) / head.voxel_size
    values = ndimage.gaussian_filter(head.values, sigma, mode="nearest", truncate=3)
    return Tissue(values / np.float32(BRAIN), head.affine)


@dataclass(frozen=True, eq=False)
class Patch:
    """A head's ``values`` in those ``cells`` of a zone of the reference that it has in view."""

    cells: Mask
    values: Points

    @classmethod
    def of(cls, head: Tissue, zone: Mask) -> "Patch":
        values, is_seen = _read(head, np.eye(4), points_of(zone))
        cells = np.zeros(SHAPE, bool)
        cells[zone] = is_seen
        return cls(cells, values[is_seen])

    @cached_property
    def level(self) -> float:
        """The brightness of its tissue: the mean of its values, each weighted by itself."""
        return float(self.values @ self.values / max(self.values.sum(), 1e-9))

    @cached_property
    def points(self) -> Points:
        return points_of(self.cells)

    def fit(self, other: Tissue, cells: int) -> Fit:
        """Line another head up with this patch, by about so many of its cells."""
        if len(self.values) < _FEWEST_CELLS or not self.level:
            return Fit(np.eye(4), 0.0, 0.0)
        some = slice(None, None, 1 + len(self.values) // cells)
        level = Level(1.0, self.points[some].copy(), self.values[some].copy())
        return refine(other, level, np.eye(4), 20, 0.02)

    def difference(self, other: Tissue, zone: Mask | None = None) -> tuple[float, Mask]:
        """How much another head differs at the worst place, and which values could be compared.

        Only the other's ``zone`` is used. With none, all that it has out of view counts as air.
        """
        points, fit = self.points, self.fit(other, _FITTED_CELLS)
        theirs, is_seen = _read(other, fit.to_world, points)
        if zone is None:
            is_seen[:] = True
        else:
            cells = transformed(TO_GRID @ fit.to_world, points).T
            is_seen &= ndimage.map_coordinates(zone, cells, order=0)
        if not self.level or np.count_nonzero(theirs[is_seen]) < _FEWEST_CELLS:
            return np.inf, is_seen
        theirs *= (self.values * theirs)[is_seen].sum() / (theirs**2)[is_seen].sum()
        sums = np.zeros((2, *SHAPE), np.float32)
        sums[:, self.cells] = np.abs(self.values - theirs) * is_seen, is_seen
        box = ndimage.find_objects(self.cells.view(np.uint8))[0]
        total, weight = (ndimage.gaussian_filter(part[box], _PLACE_MM / STEP) for part in sums)
        return float((total / np.maximum(weight, 0.5)).max()) / self.level, is_seen


def _read(head: Tissue, to_world: Points, points: Points) -> tuple[Points, Mask]:
    """A head's values at points, and which are so far inside its view that no edge blurs them."""
    onto = head.to_index @ to_world
    cells, rim = transformed(onto, points), np.maximum(1.5 * _BLUR_MM / head.voxel_size, 1)
    is_seen = ((cells >= rim) & (cells <= np.array(head.values.shape) - 1 - rim)).all(axis=1)
    return sample(head.values, onto, points)[0], is_seen


class Face:
    """The face in one scan, and how much of it has been found in other heads."""

    def __init__(self, head: Volume, placement: Placement) -> None:
        small = shrunk(head, FINEST_MM)
        # What is finer than a thick slice cannot be compared.
        self.blur = max(_BLUR_MM, float(np.rint(0.8 * small.voxel_size.max())))
        self.head = smoothed(small, self.blur)
        margin = margin_on_reference(float(1 / np.cbrt(np.linalg.det(placement.to_template))))
        cut = face_and_ears() & (placement.anatomy.kept > margin)
        depth = ndimage.distance_transform_edt(cut, STEP)
        self.patch = Patch.of(self.head, depth > SEAM_MM + 2 * self.blur + STEP / 2)
        self.witnesses: set[str] = set()
        self._compared = np.zeros(len(self.patch.values), bool)

    def is_that_of(self, average: Volume) -> bool:
        """Whether this is an average's face. Beyond an average's view, a fill is air."""
        average = shrunk(average, FINEST_MM)
        rim, affine = int(4 * self.blur / average.voxel_size.min()) + 1, average.affine.copy()
        affine[:, 3] -= rim * affine[:, :3].sum(axis=1)
        padded = smoothed(Volume(np.pad(average.values, rim), affine), self.blur)
        return self.patch.difference(padded)[0] < MOST_DIFFERENCE

    def compare(self, person: str, other: "Face") -> None:
        """Count another person as a witness, if they have this face on another brain.

        Copies and rescans of one head agree as well in the brain as in the face.
        """
        if self.patch.fit(other.head, 2 * _FEWEST_CELLS).score < _LEAST_SCORE:
            return
        worst, compared = self.patch.difference(other.head, other.patch.cells)
        if worst < MOST_DIFFERENCE:
            inside = fsaverage().skull < 0
            least = max(_OTHER_HEAD * worst, MOST_DIFFERENCE)
            if least < Patch.of(self.head, inside).difference(other.head, inside)[0] < np.inf:
                self.witnesses.add(person)
                self._compared |= compared

    @property
    def is_shared(self) -> bool:
        values = self.patch.values
        is_covered = values[self._compared].sum() >= LEAST_COMPARED * values.sum()
        return len(self.witnesses) >= WITNESSES and bool(is_covered)


_PANEL = 8


class Panel:
    """Compares the faces of one kind of scan as they come, and holds only a few at a time."""

    def __init__(self) -> None:
        self.shared: set[str] = set()
        """The names of the scans whose face is shared."""
        self._held: list[tuple[str, str, Face]] = []

    def add(self, name: str, person: str, face: Face) -> None:
        for other_name, other_person, other in self._held:
            if other_person != person:
                if not face.is_shared:
                    face.compare(other_person, other)
                # If the two are unlike, the reverse comparison is saved.
                if not other.is_shared and (face.is_shared or other_person in face.witnesses):
                    other.compare(person, face)
                self.shared |= {other_name} if other.is_shared else set()
        self.shared |= {name} if face.is_shared else set()
        # The fullest of the shared faces stay, and the latest of the rest.
        self._held.append((name, person, face))
        proven = [one for one in self._held if one[2].is_shared]
        proven.sort(key=lambda one: -len(one[2].patch.values))
        by_person = {one[1]: one for one in reversed(proven)}
        proven = [one for one in proven if by_person[one[1]] is one]
        waiting = [one for one in self._held if not one[2].is_shared]
        self._held = proven[:_PANEL] + waiting[-2 * _PANEL :]
