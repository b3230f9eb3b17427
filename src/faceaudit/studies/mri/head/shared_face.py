"""Whether the face in a scan is an average's, or is the one that other people's scans have too.

Real faces all resemble the average, so resemblance shows nothing. The two are lined up, and must
then agree at every place in the cut.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from faceaudit.studies.mri.head.average import SEAM_MM
from faceaudit.studies.mri.head.face import Placement, margin_on_reference
from faceaudit.studies.mri.head.registration import refine
from faceaudit.studies.mri.head.template import (
    SHAPE,
    STEP,
    Level,
    face_and_ears,
    fsaverage,
    points_of,
)
from faceaudit.studies.mri.head.tissue import FINEST_MM, Tissue, sample, shrunk
from faceaudit.studies.mri.scans.volume import Mask, Points, Volume

MOST_DIFFERENCE = 0.12
"""At the worst place, as a share of the brightness of the face's tissue."""
LEAST_COMPARED = 0.9
"""The share of a face that others must have in view."""
WITNESSES = 2
"""How many other people must have a face before it counts as shared."""

_BLUR_MM, _PLACE_MM = 2.5, 4.0
_DEPTH_MM = SEAM_MM + 2 * _BLUR_MM
_FEWEST_CELLS, _FITTED_CELLS = 300, 5000
_OTHER_HEAD = 2.0
"""Two people's brains differ at least so many times as much as a face that they share."""


def smoothed(head: Volume) -> Tissue:
    """A head from ``on_reference``, with its noise smoothed away and its brain at about 1."""
    small = shrunk(head, FINEST_MM)
    # Large voxels have blurred it already.
    sigma = np.sqrt(np.maximum(_BLUR_MM**2 - small.voxel_size**2 / 6, 0)) / small.voxel_size
    values = ndimage.gaussian_filter(small.values, sigma, mode="nearest", truncate=3)
    return Tissue(values / np.float32(1000), small.affine)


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

    def difference(self, other: Tissue) -> tuple[float, Mask]:
        """How much another head differs at the worst place, and which values could be compared."""
        points = points_of(self.cells)
        some = slice(None, None, 1 + len(points) // _FITTED_CELLS)
        if len(points) < _FEWEST_CELLS or not self.level:
            return np.inf, np.zeros(len(points), bool)
        fit = refine(other, Level(1.0, points[some], self.values[some]), np.eye(4), 20, 0.02)
        theirs, is_seen = _read(other, fit.to_world, points)
        if np.count_nonzero(theirs[is_seen]) < _FEWEST_CELLS:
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
    cells, rim = points @ onto[:3, :3].T + onto[:3, 3], 1.5 * _BLUR_MM / head.voxel_size
    is_seen = ((cells >= rim) & (cells <= np.array(head.values.shape) - 1 - rim)).all(axis=1)
    return sample(head.values, onto, points)[0], is_seen


class Face:
    """The face in one scan, and how much of it has been found in other heads."""

    def __init__(self, head: Volume, placement: Placement) -> None:
        self.head = smoothed(head)
        margin = margin_on_reference(float(1 / np.cbrt(np.linalg.det(placement.to_template))))
        cut = face_and_ears() & (placement.anatomy.kept > margin)
        depth = ndimage.distance_transform_edt(cut, STEP)
        self.patch = Patch.of(self.head, depth > _DEPTH_MM + STEP / 2)
        self.witnesses: set[str] = set()
        self._compared = np.zeros(len(self.patch.values), bool)

    def _is_mostly(self, compared: Mask) -> bool:
        values = self.patch.values
        return bool(values[compared].sum() >= LEAST_COMPARED * values.sum())

    def is_that_of(self, average: Volume) -> bool:
        """Whether this is an average's face. Beyond an average's view, a fill is air."""
        rim = int(4 * _BLUR_MM / average.voxel_size.min()) + 1
        affine = average.affine.copy()
        affine[:, 3] -= rim * affine[:, :3].sum(axis=1)
        worst, compared = self.patch.difference(
            smoothed(Volume(np.pad(average.values, rim), affine))
        )
        is_air = self.patch.values < MOST_DIFFERENCE * self.patch.level
        return worst < MOST_DIFFERENCE and bool((compared | is_air).all())

    def compare(self, person: str, other: "Face") -> None:
        """Count another person as a witness, if they have this face on another brain.

        Copies and rescans of one head agree as well in the brain as in the face.
        """
        worst, compared = self.patch.difference(other.head)
        if worst < MOST_DIFFERENCE:
            brain = Patch.of(self.head, fsaverage().skull < 0)
            least = max(_OTHER_HEAD * worst, MOST_DIFFERENCE)
            if least < brain.difference(other.head)[0] < np.inf:
                self.witnesses.add(person)
                self._compared |= compared

    @property
    def is_shared(self) -> bool:
        return len(self.witnesses) >= WITNESSES and self._is_mostly(self._compared)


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
