"""Affine registration of a model to a scan, and a test of whether two scans line up.

Registration is Gauss-Newton from many starts, coarse to fine.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, special
from scipy.spatial.transform import Rotation

from faceaudit.compute.compiled import compiled_in_any_order
from faceaudit.studies.mri.head.face import SMALL_HEAD, Placement
from faceaudit.studies.mri.head.template import (
    ARM_MM,
    BLURS_MM,
    BRAIN_CENTRE,
    TO_ARMS,
    TO_GRID,
    Level,
    Model,
    points_of,
    without_face,
)
from faceaudit.studies.mri.head.tissue import Tissue, sample, transformed
from faceaudit.studies.mri.scans.volume import Affine, Points, Volume

USUAL_SIZE = 0.93
"""MNI space is larger than most heads."""
FINALISTS = 5
SAME_FIT_MM, FAR_MM = 12.0, 50.0

# A step has 14 terms at each of a model's points: how the scan's value there changes with each of
# an affine's 12 numbers, then that value, then the model's.
SCAN, MODEL = 12, 13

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
    """A tilt and a scaling about the brain's centre."""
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
        return np.linalg.svd(self.to_world[:3, :3], compute_uv=False).astype(np.float64)

    @property
    def size(self) -> float:
        return float(np.cbrt(self.stretches.prod()))

    @property
    def merit(self) -> float:
        """The figure by which fits are ranked. Sliding out of view or an odd shape lowers it."""
        uneven = float(np.log(self.stretches).var())
        return self.score + self.coarse - 0.1 * (1 - self.seen) - 2 * uneven

    def distance_to(self, other: "Fit") -> float:
        """How far apart two fits put the brain, at most, in millimetres."""
        apart = transformed(self.to_world - other.to_world, _CORNERS)
        return float(np.linalg.norm(apart, axis=1).max())


def register(tissue: Tissue, model: Model, detail: Tissue | None = None) -> list[Fit]:
    """The best fit, then its rivals in other places. The finer levels use ``detail`` if given."""
    scans = (tissue, detail or tissue, detail or tissue)
    pyramid = [scan.blurred(blur) for scan, blur in zip(scans, BLURS_MM, strict=True)]
    fits = [refine(pyramid[0], model[0], start, 10, 1.0) for start in _starts(pyramid[0])]
    best, *others = (fit.to_world for fit in _distinct(fits))
    starts = [best @ nudge for nudge in _NUDGES] + [other @ _NUDGES[1] for other in others]

    def refined(level: int, start: Affine, steps: int, stiffness: float) -> Fit:
        fit = refine(pyramid[level], model[level], start, steps, stiffness)
        return replace(fit, coarse=refine(pyramid[0], model[0], fit.to_world, 0, 0).score)

    fits = _distinct([refined(1, start, 20, 0.3) for start in starts])
    far = [fit for fit in fits[1:] if fit.distance_to(fits[0]) > FAR_MM]
    finalists = dict.fromkeys(fits[:2] + far[:1])
    return _distinct([refined(2, fit.to_world, 15, 0.15) for fit in finalists])


def _distinct(fits: list[Fit]) -> list[Fit]:
    """The best few fits, best first, leaving out any that is close to a better one."""
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.merit):
        if len(kept) < FINALISTS and all(fit.distance_to(other) > SAME_FIT_MM for other in kept):
            kept.append(fit)
    return kept


def _starts(tissue: Tissue) -> list[Affine]:
    """A first guess for each turn, with the brain at the top of the tissue, clear of the neck."""
    cells = np.argwhere(tissue.values >= 0.5 * tissue.values.max())
    points = transformed(tissue.affine, cells.astype(np.float64))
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


def refine(tissue: Tissue, level: Level, to_world: Affine, steps: int, stiffness: float) -> Fit:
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
        terms = _standardised(terms)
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
    """The penalty on an uneven shape or odd size: its slopes by a step's terms, and its values."""
    metric = to_world[:3, :3].T @ to_world[:3, :3]
    square = (metric[0, 0] + metric[1, 1] + metric[2, 2]) / 3
    strain = np.array([*(metric / square - _IDENTITY).flat, np.log(square / USUAL_SIZE**2)]) / 2
    weights = np.sqrt(2 * stiffness) * _STRAIN_WEIGHTS
    return _STRAIN_ROWS * weights[:, None], strain * weights


# So many points' terms stay in the processor's cache.
_BLOCK = 200


@compiled_in_any_order
def covariance(found: Points, to_index: Affine, arms: Points, expected: Points) -> Points:
    """The covariance of a step's terms. ``found`` is from ``sample``, and gives the weights."""
    one = MODEL + 1
    sums, rows = np.zeros((one + 1, one + 1)), np.empty((one + 1, _BLOCK))
    for start in range(0, len(expected), _BLOCK):
        size = min(_BLOCK, len(expected) - start)
        for at in range(size):
            n = start + at
            root = np.sqrt(found[4, n])
            for axis in range(3):
                slope = 0.0
                for along in range(3):
                    slope += root * found[1 + along, n] * to_index[along, axis]
                for arm in range(4):
                    rows[4 * axis + arm, at] = slope * arms[n, arm]
            rows[SCAN, at], rows[MODEL, at] = root * found[0, n], root * expected[n]
            rows[one, at] = root
        _add_products(sums, rows, size)
    terms, weight = np.empty((one, one)), sums[one, one]
    for i in range(one):
        for j in range(i + 1):
            terms[i, j] = terms[j, i] = (sums[i, j] - sums[one, i] * sums[one, j] / weight) / weight
    return terms


@compiled_in_any_order
def _add_products(sums: Points, rows: Points, size: int) -> None:
    """Add ``rows @ rows.T`` over the first ``size`` columns to the lower triangle of ``sums``."""
    for i in range(len(rows)):
        for j in range(i + 1):
            total = 0.0
            for at in range(size):
                total += rows[i, at] * rows[j, at]
            sums[i, j] += total


def _standardised(terms: Points) -> Points:
    """The covariance once the scan and the model each have a spread of 1."""
    spreads = np.full(MODEL + 1, np.sqrt(terms[SCAN, SCAN]))
    spreads[MODEL] = np.sqrt(terms[MODEL, MODEL])
    return np.asarray(terms / np.outer(spreads, spreads), np.float64)


# Whether two scans of one session lie in the same place.

MOST_MEAN_MM, MOST_MM = 3.5, 5.0
LEAST_INFORMATION = 0.1
"""In nats. Scans that have nothing to do with each other share less."""
PEAK_MM, LEAST_DROP = 12.0, 0.08
"""The scans must agree less, by this share, when one is moved so far in any direction."""

FURTHEST_MOVE_MM = 30.0
FOLD_MM, LEAST_SHARPNESS = 4.0, 0.28
"""A move is followed only if the brain's folds match, as two people's do not: within the brain,
the scans must agree less, by this share, when one is shifted so far."""

_BLUR_MM, _BINS, _TURN_ARM_MM = 2.0, 16, 70.0
_FEWEST_POINTS, _MOST_POINTS = 1500, 8000


def lines_up(volume: Volume, other: Volume, placement: Placement) -> bool:
    """Whether ``volume`` lies so near ``other``, placed by ``placement``, that one cut serves.

    The move that best aligns them must shift no part of the brain by more than 5 mm.
    """
    found = _alignment(volume, other, placement)
    return bool(found and found.apart.mean() <= MOST_MEAN_MM and found.apart.max() <= MOST_MM)


def after_movement(volume: Volume, other: Volume, placement: Placement) -> Placement | None:
    """The placement of ``other``, carried to where the head lies in ``volume``; None if unsure."""
    found = _alignment(volume, other, placement)
    if not found or found.sharpness < LEAST_SHARPNESS or found.apart.max() > FURTHEST_MOVE_MM:
        return None
    back = np.linalg.inv(found.move)
    # A second search, from the end of the first, must stay there.
    if not lines_up(Volume(volume.values, back @ volume.affine), other, placement):
        return None
    return replace(placement, to_template=placement.to_template @ back)


class _Alignment(NamedTuple):
    """A rigid move, how far it takes each point of the brain, and how sharp the match is."""

    move: Affine
    apart: Points
    sharpness: float


def _alignment(volume: Volume, other: Volume, placement: Placement) -> _Alignment | None:
    """The move from ``other`` to ``volume`` that gives the most mutual information round the brain.

    None unless it is a clear peak. Contrasts may differ, and either scan may be defaced.
    """
    moving, fixed = (Tissue(v.values, v.affine).blurred(_BLUR_MM) for v in (volume, other))
    rng, anatomy = np.random.default_rng(0), placement.anatomy
    points = rng.permutation(points_of((anatomy.skull < 12) & without_face(anatomy)))
    to_world = np.linalg.inv(placement.to_template).astype(np.float64)
    to_grid = TO_GRID @ placement.to_template
    points = transformed(to_world, points + rng.uniform(-1, 1, points.shape))
    for scan in (moving, fixed):
        points = points[sample(scan.values, scan.to_index, points)[4] == 1]
    points = points[:_MOST_POINTS]
    if len(points) < _FEWEST_POINTS:
        return None
    here, there = (sample(scan.values, scan.to_index, points)[0] for scan in (moving, fixed))
    span, fixed_span = np.percentile(here, [0, 99]), np.percentile(there, [0, 99])
    if span[0] == span[1] or fixed_span[0] == fixed_span[1]:
        return None
    rows = np.interp(there, fixed_span, (0, _BINS - 1)).round().astype(np.intp) * _BINS
    centre = points.mean(axis=0)

    def matrix(move: Points) -> Affine:
        rigid = np.eye(4)
        rigid[:3, :3] = Rotation.from_rotvec(move[3:] / _TURN_ARM_MM).as_matrix()
        rigid[:3, 3] = centre + move[:3] - rigid[:3, :3] @ centre
        return rigid

    def loss(move: Points, among: Points | float = 1.0) -> float:
        found = sample(moving.values, moving.to_index @ matrix(move), points)
        columns = np.interp(found[0], span, (0, _BINS - 1.001))
        return -_information(rows, columns, found[4] * among)

    best = optimize.minimize(loss, np.zeros(6), method="Powell", tol=3e-3, options={"maxfev": 600})
    apart = np.linalg.norm(transformed(matrix(best.x), points) - points, axis=1)
    # A small head has a smaller margin.
    apart /= min(np.linalg.det(placement.to_template) ** (-1 / 3) / SMALL_HEAD, 1)
    rivals = PEAK_MM * np.concatenate([np.eye(6), -np.eye(6)])
    is_peak = all(loss(best.x + move) > (1 - LEAST_DROP) * best.fun for move in rivals)
    if not is_peak or -best.fun < LEAST_INFORMATION:
        return None
    deep = sample(anatomy.skull, to_grid, points)[0] < -8
    shifts = FOLD_MM * np.concatenate([np.zeros((1, 6)), np.eye(3, 6), -np.eye(3, 6)])
    peak, *beside = (-loss(best.x + shift, 1.0 * deep) for shift in shifts)
    sharpness = 1 - float(np.mean(beside)) / peak if peak > LEAST_INFORMATION else 0.0
    return _Alignment(matrix(best.x), apart, sharpness)


def _information(rows: np.ndarray, columns: Points, weights: Points) -> float:
    """Mutual information. Each point is shared between two columns, so that it changes smoothly."""
    cells, rest = rows + columns.astype(np.intp), columns % 1
    joint = np.bincount(cells, weights * (1 - rest), _BINS**2)
    joint += np.bincount(cells + 1, weights * rest, _BINS**2)
    shares = joint.reshape(_BINS, _BINS) / max(joint.sum(), 1)
    return float(special.rel_entr(shares, np.outer(shares.sum(axis=1), shares.sum(axis=0))).sum())
