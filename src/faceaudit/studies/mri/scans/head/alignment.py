"""Whether two scans of one session are seen to lie in the same place."""

import numpy as np
from scipy import optimize, special
from scipy.spatial.transform import Rotation

from faceaudit.studies.mri.scans.head.anatomy import points_of
from faceaudit.studies.mri.scans.head.models import without_face
from faceaudit.studies.mri.scans.head.placement import SMALL_HEAD, Placement
from faceaudit.studies.mri.scans.head.sampling import Points, moved, sample
from faceaudit.studies.mri.scans.head.tissue import Tissue
from faceaudit.studies.mri.scans.volume import Volume

MOST_MEAN_MM, MOST_MM = 3.5, 5.0
LEAST_INFORMATION = 0.1
"""In nats. Scans that have nothing to do with each other share less."""
FAR_MM, LEAST_DROP = 12.0, 0.08
"""The scans must agree less, by this share, when one is moved so far in any direction."""

_BLUR_MM, _BINS, _ARM_MM = 2.0, 16, 70.0
_FEWEST_POINTS, _MOST_POINTS = 1500, 8000


def lines_up(volume: Volume, other: Volume, placement: Placement) -> bool:
    """Whether ``volume`` lies so near ``other``, placed by ``placement``, that one cut serves.

    The rigid move that gives the most mutual information round the brain must shift no part of it
    by more than 5 mm, and must be a clear peak. Contrasts may differ, and either may be defaced.
    """
    moving, fixed = (Tissue(v.values, v.affine).blurred(_BLUR_MM) for v in (volume, other))
    rng, anatomy = np.random.default_rng(0), placement.anatomy
    points = rng.permutation(points_of((anatomy.skull < 12) & without_face(anatomy)))
    to_world = np.linalg.inv(placement.to_template).astype(np.float64)
    points = moved(to_world, points + rng.uniform(-1, 1, points.shape))
    for scan in (moving, fixed):
        points = points[sample(scan.values, scan.to_index, points)[4] == 1]
    points = points[:_MOST_POINTS]
    if len(points) < _FEWEST_POINTS:
        return False
    here, there = (sample(scan.values, scan.to_index, points)[0] for scan in (moving, fixed))
    span, fixed_span = np.percentile(here, [0, 99]), np.percentile(there, [0, 99])
    if span[0] == span[1] or fixed_span[0] == fixed_span[1]:
        return False
    rows = np.interp(there, fixed_span, (0, _BINS - 1)).round().astype(np.intp) * _BINS
    centre = points.mean(axis=0)

    def shifted(move: Points) -> Points:
        turn = Rotation.from_rotvec(move[3:] / _ARM_MM).as_matrix()
        return np.asarray((points - centre) @ turn.T + centre + move[:3])

    def loss(move: Points) -> float:
        found = sample(moving.values, moving.to_index, shifted(move))
        return -_information(rows, np.interp(found[0], span, (0, _BINS - 1.001)), found[4])

    best = optimize.minimize(loss, np.zeros(6), method="Powell", tol=3e-3, options={"maxfev": 600})
    apart = np.linalg.norm(shifted(best.x) - points, axis=1)
    # A small head has a smaller margin.
    apart /= min(np.linalg.det(placement.to_template) ** (-1 / 3) / SMALL_HEAD, 1)
    if apart.mean() > MOST_MEAN_MM or apart.max() > MOST_MM or -best.fun < LEAST_INFORMATION:
        return False
    rivals = FAR_MM * np.concatenate([np.eye(6), -np.eye(6)])
    return all(loss(best.x + move) > (1 - LEAST_DROP) * best.fun for move in rivals)


def _information(rows: np.ndarray, columns: Points, weights: Points) -> float:
    """Mutual information. Each point is shared between two columns, so that it changes smoothly."""
    cells, rest = rows + columns.astype(np.intp), columns % 1
    joint = np.bincount(cells, weights * (1 - rest), _BINS**2)
    joint += np.bincount(cells + 1, weights * rest, _BINS**2)
    shares = joint.reshape(_BINS, _BINS) / max(joint.sum(), 1)
    return float(special.rel_entr(shares, np.outer(shares.sum(axis=1), shares.sum(axis=0))).sum())
