"""Affine registration of a model to a scan: Gauss-Newton from many starts, coarse to fine."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from faceaudit.studies.mri.scans.head.anatomy import BRAIN_CENTRE
from faceaudit.studies.mri.scans.head.least_squares import MODEL, SCAN, covariance, standardised
from faceaudit.studies.mri.scans.head.models import ARM_MM, BLURS_MM, TO_ARMS, Level, Model
from faceaudit.studies.mri.scans.head.sampling import Points, moved, sample
from faceaudit.studies.mri.scans.head.tissue import Tissue
from faceaudit.studies.mri.scans.volume import Affine

USUAL_SIZE = 0.93
"""MNI space is larger than most heads."""
FINALISTS = 5
SAME_FIT_MM, FAR_MM = 12.0, 50.0

_LEAST_SPREAD = 0.02
_RIDGE = 1e-5 * np.eye(MODEL)
_CORNERS = BRAIN_CENTRE + 75 * np.concatenate([np.eye(3), -np.eye(3)])
_TILTS = [(pitch, 0, 0) for pitch in (-45, -22, 22, 45)] + [
    (pitch, roll, yaw) for pitch in (-25, 25) for roll in (-25, 25) for yaw in (-25, 25)
]
# Every quarter turn is tried, so that a head with a wrong header is not fitted back to front.
_TURNS = np.concatenate(
    [
        Rotation.from_euler("xyz", _TILTS, degrees=True).as_matrix(),
        Rotation.create_group("O").as_matrix(),
    ]
)


def _nudge(pitch: float, size: float) -> Affine:
    nudge = np.eye(4)
    nudge[:3, :3] = size * Rotation.from_euler("x", pitch, degrees=True).as_matrix()
    nudge[:3, 3] = BRAIN_CENTRE - nudge[:3, :3] @ BRAIN_CENTRE
    return nudge


# An outline says little about pitch, and a thick scalp makes the brain seem larger than it is.
_NUDGES = [_nudge(0, 1), _nudge(0, 0.95), _nudge(0, 0.9), _nudge(-14, 0.96), _nudge(14, 0.96)]


@dataclass(frozen=True, eq=False)
class Fit:
    """``score`` is the correlation with the model, over the share of it that is ``seen``.

    ``coarse`` is that with the model's coarsest level, which alone knows the outline and the neck.
    """

    to_world: Affine
    score: float
    seen: float
    coarse: float = 0.0

    @cached_property
    def stretches(self) -> Points:
        return np.linalg.svdvals(self.to_world[:3, :3]).astype(np.float64)

    @property
    def size(self) -> float:
        return float(np.cbrt(self.stretches.prod()))

    @property
    def merit(self) -> float:
        """A fit gains nothing by sliding out of view or by taking an unlikely shape."""
        uneven = float(np.log(self.stretches).var())
        return self.score + self.coarse - 0.1 * (1 - self.seen) - 2 * uneven

    def distance_to(self, other: "Fit") -> float:
        apart = moved(self.to_world - other.to_world, _CORNERS)
        return float(np.linalg.norm(apart, axis=1).max())


def register(tissue: Tissue, model: Model, detail: Tissue | None = None) -> list[Fit]:
    """The best fit, then its rivals in other places. The finer levels use ``detail`` if given."""
    scans = (tissue, detail or tissue, detail or tissue)
    pyramid = [scan.blurred(blur) for scan, blur in zip(scans, BLURS_MM, strict=True)]
    fits = [_refine(pyramid[0], model[0], start, 10, 1.0) for start in _starts(pyramid[0])]
    best, *others = (fit.to_world for fit in _distinct(fits))
    starts = [best @ nudge for nudge in _NUDGES] + [other @ _NUDGES[1] for other in others]

    def refined(level: int, start: Affine, steps: int, stiffness: float) -> Fit:
        fit = _refine(pyramid[level], model[level], start, steps, stiffness)
        return replace(fit, coarse=_refine(pyramid[0], model[0], fit.to_world, 0, 0).score)

    fits = _distinct([refined(1, start, 20, 0.3) for start in starts])
    far = [fit for fit in fits[1:] if fit.distance_to(fits[0]) > FAR_MM]
    finalists = dict.fromkeys(fits[:2] + far[:1])
    return _distinct([refined(2, fit.to_world, 15, 0.15) for fit in finalists])


def _distinct(fits: list[Fit]) -> list[Fit]:
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.merit):
        if len(kept) < FINALISTS and all(fit.distance_to(other) > SAME_FIT_MM for other in kept):
            kept.append(fit)
    return kept


def _starts(tissue: Tissue) -> list[Affine]:
    """For each turn, the brain is put in the top of the tissue, clear of neck and shoulders."""
    cells = np.argwhere(tissue.values >= 0.5 * tissue.values.max())
    points = moved(tissue.affine, cells.astype(np.float64))
    points = points[:: 1 + len(points) // 5000]
    starts = []
    for turn in _TURNS:
        height = points @ turn[:, 2]
        centre = points[height >= np.percentile(height, 99) - 125].mean(axis=0)
        start = np.eye(4)
        start[:3, :3] = USUAL_SIZE * turn
        start[:3, 3] = centre - start[:3, :3] @ BRAIN_CENTRE
        starts.append(start)
    return starts


def _refine(tissue: Tissue, level: Level, to_world: Affine, steps: int, stiffness: float) -> Fit:
    """Least squares of ``expected - gain * scan - offset``, with a pull toward an even shape."""
    for step in range(steps + 1):
        onto = tissue.to_index @ to_world
        found = sample(tissue.values, onto, level.points)
        seen = float(found[4].sum()) / len(level.points)
        if seen < 0.1:
            return Fit(to_world, 0.0, 0.0)
        terms = covariance(found, onto, level.arms, level.expected)
        if min(terms[SCAN, SCAN], terms[MODEL, MODEL]) < _LEAST_SPREAD**2:
            return Fit(to_world, 0.0, 0.0)
        terms = standardised(terms)
        fit = Fit(to_world, float(terms[SCAN, MODEL]), seen)
        if step == steps:
            break
        pull, strain = _strain(to_world, stiffness)
        normal = terms[:MODEL, :MODEL] + pull.T @ pull + _RIDGE
        target = terms[:MODEL, MODEL] / max(fit.score, 0.5) - terms[:MODEL, SCAN] - strain @ pull
        change = np.linalg.solve(normal, target)[:SCAN].reshape(3, 4)
        largest = np.abs(change).max()
        if largest < 0.03 * level.blur:
            break
        change *= min(1.5, 8 / largest)
        to_world = to_world + to_world[:, :3] @ change @ TO_ARMS
    return fit


def _strain_rows() -> Points:
    """How a step changes the nine terms of the uneven stretch, and then the size."""
    rows = np.zeros((10, MODEL))
    for i, j in np.ndindex(3, 3):
        for a, b in ((i, j), (j, i)):
            rows[3 * i + j, 4 * a + b] += 0.5
    rows[9, [0, 5, 10]] = 1 / 3
    rows[[0, 4, 8]] -= rows[9]
    return rows / ARM_MM


_IDENTITY = np.eye(3)
_STRAIN_ROWS = _strain_rows()
_STRAIN_WEIGHTS = np.array([1, 3, 3, 3, 1, 2, 3, 2, 1, 0.4])
"""Heads differ most in size, then in proportion, and are seldom lopsided."""


def _strain(to_world: Affine, stiffness: float) -> tuple[Points, Points]:
    metric = to_world[:3, :3].T @ to_world[:3, :3]
    square = (metric[0, 0] + metric[1, 1] + metric[2, 2]) / 3
    strain = np.array([*(metric / square - _IDENTITY).flat, np.log(square / USUAL_SIZE**2)]) / 2
    weights = np.sqrt(2 * stiffness) * _STRAIN_WEIGHTS
    return _STRAIN_ROWS * weights[:, None], strain * weights
