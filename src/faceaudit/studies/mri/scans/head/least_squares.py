"""The compiled sums of one step of registration.

A step has 14 terms at each of a model's points: how the scan's value there changes with each of
an affine's 12 numbers, then that value, then the model's.
"""

import numpy as np

from faceaudit.compute.compiled import compiled_in_any_order
from faceaudit.studies.mri.scans.head.sampling import Points
from faceaudit.studies.mri.scans.volume import Affine

SCAN, MODEL = 12, 13
# So many points' terms stay in the processor's cache.
_BLOCK = 200


@compiled_in_any_order
def covariance(found: Points, to_index: Affine, arms: Points, expected: Points) -> Points:
    """Of the terms, with each point weighted by how far it is in view. ``found`` is a sample."""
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
    """To the lower triangle, over the first ``size`` columns."""
    for i in range(len(rows)):
        for j in range(i + 1):
            total = 0.0
            for at in range(size):
                total += rows[i, at] * rows[j, at]
            sums[i, j] += total


def standardised(terms: Points) -> Points:
    """The covariance once the scan and the model each have a spread of 1."""
    spreads = np.full(MODEL + 1, np.sqrt(terms[SCAN, SCAN]))
    spreads[MODEL] = np.sqrt(terms[MODEL, MODEL])
    return np.asarray(terms / np.outer(spreads, spreads), np.float64)
