"""Whether the face in a scan is an average's, or is the one that other people's scans have too.

Real faces all resemble the average, so resemblance shows nothing. The two are lined up, and must
then agree at every place in the cut.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from faceaudit.studies.mri.head.average import BRAIN, SEAM_MM
from faceaudit.studies.mri.head.face import Placement, margin_on_reference
from faceaudit.studies.mri.head.registration import Fit, refine
from faceaudit.studies.mri.head.template import (
    SHAPE,
    STEP,
    TO_GRID,
    Level,
    face_and_ears,
    fsaverage,
    points_of,
)
from faceaudit.studies.mri.head.tissue import FINEST_MM, Tissue, sample, shrunk, transformed
from faceaudit.studies.mri.scans.volume import Mask, Points, Volume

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
