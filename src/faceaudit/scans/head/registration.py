"""Affine registration of a model to a scan: Gauss-Newton from many starts, coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from faceaudit.scans.head.anatomy import BRAIN_CENTRE
from faceaudit.scans.head.models import LEVELS, Level, Model
from faceaudit.scans.head.sampling import Points, moved, sample
from faceaudit.scans.head.tissue import Tissue
from faceaudit.scans.volume import Affine

USUAL_SIZE = 0.93
"""MNI space is larger than most heads."""
FINALISTS = 5
SAME_FIT_MM = 12.0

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


@dataclass(frozen=True, eq=False)
class Fit:
    """``score`` is the correlation with the model, over the share of it that is ``seen``."""

    to_world: Affine
    score: float
    seen: float

    @property
    def stretches(self) -> Points:
        return np.linalg.svdvals(self.to_world[:3, :3]).astype(np.float64)

    @property
    def merit(self) -> float:
        """A fit gains nothing by sliding out of view or by taking an unlikely shape."""
        return self.score - 0.1 * (1 - self.seen) - 2 * float(np.log(self.stretches).var())

    def distance_to(self, other: "Fit") -> float:
        apart = moved(self.to_world - other.to_world, _CORNERS)
        return float(np.linalg.norm(apart, axis=1).max())


def pyramid_of(tissue: Tissue) -> list[Tissue]:
    return [tissue.blurred(blur) for blur, _, _ in LEVELS]


def register(pyramid: Sequence[Tissue], model: Model) -> list[Fit]:
    """The best fit, and then its best rival in another place if there is one."""
    fits = [_refine(pyramid[0], model[0], start, 14, 1.0) for start in _starts(pyramid[0])]
    fits = [
        _refine(pyramid[1], model[1], fit.to_world, 12, 0.3) for fit in _distinct(fits)[:FINALISTS]
    ]
    return _distinct(
        [_refine(pyramid[2], model[2], fit.to_world, 15, 0.15) for fit in _distinct(fits)[:2]]
    )


def _distinct(fits: list[Fit]) -> list[Fit]:
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.merit):
        if len(kept) < FINALISTS and all(fit.distance_to(other) > SAME_FIT_MM for other in kept):
            kept.append(fit)
    return kept


def _starts(tissue: Tissue) -> list[Affine]:
    """For each turn, the brain is put in the top of the tissue, clear of neck and shoulders."""
    points = moved(tissue.affine, np.argwhere(tissue.values >= 0.5 * tissue.values.max()) * 1.0)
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
    to_index = tissue.to_index
    arms = np.vstack([(level.points - BRAIN_CENTRE).T / 100, np.ones(len(level.points))])
    for step in range(steps + 1):
        onto = to_index @ to_world
        found = sample(tissue.values, onto, level.points)
        weight, total = found[4], found[4].sum()
        if total < 0.1 * len(weight):
            return Fit(to_world, 0.0, 0.0)
        scan, model = (v - v @ weight / total for v in (found[0], level.expected))
        spreads = np.sqrt([scan**2 @ weight / total, model**2 @ weight / total])
        if spreads.min() < 0.02:
            return Fit(to_world, 0.0, 0.0)
        scan, model = scan / spreads[0], model / spreads[1]
        fit = Fit(to_world, float(scan * model @ weight / total), float(total / len(weight)))
        if step == steps:
            break
        slopes = onto[:3, :3].T @ found[1:4] / spreads[0]
        rows = np.vstack([(slopes[:, None] * arms).reshape(12, -1), scan, arms[3]])
        weighted = rows * (weight / total)
        pull, strain = _strain(to_world, stiffness)
        normal = weighted @ rows.T + pull.T @ pull + 1e-5 * np.eye(14)
        target = model / max(fit.score, 0.5) - scan
        change = np.linalg.solve(normal, weighted @ target - pull.T @ strain)[:12].reshape(3, 4)
        largest = np.abs(change).max()
        if largest < 0.03 * level.blur:
            break
        change *= min(1.5, 8 / largest)
        update = np.eye(4)
        update[:3, :3] += change[:, :3] / 100
        update[:3, 3] = change[:, 3] - change[:, :3] @ BRAIN_CENTRE / 100
        to_world = to_world @ update
    return fit


def _strain_rows() -> Points:
    """How a step changes the nine terms of the uneven stretch, and then the size."""
    rows = np.zeros((10, 14))
    for i, j in np.ndindex(3, 3):
        for a, b in ((i, j), (j, i)):
            rows[3 * i + j, 4 * a + b] += 0.5
    rows[9, [0, 5, 10]] = 1 / 3
    rows[[0, 4, 8]] -= rows[9]
    return rows / 100


_STRAIN_ROWS = _strain_rows()
_STRAIN_WEIGHTS = np.array([1, 3, 3, 3, 1, 2, 3, 2, 1, 0.4])
"""Heads differ most in size, then in proportion, and are seldom lopsided."""


def _strain(to_world: Affine, stiffness: float) -> tuple[Points, Points]:
    metric = to_world[:3, :3].T @ to_world[:3, :3]
    square = np.trace(metric) / 3
    strain = np.append(metric / square - np.eye(3), np.log(square / USUAL_SIZE**2)) / 2
    weights = np.sqrt(2 * stiffness) * _STRAIN_WEIGHTS
    return _STRAIN_ROWS * weights[:, None], strain * weights
