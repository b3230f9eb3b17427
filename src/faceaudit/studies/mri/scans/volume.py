"""A head scan as numbers on a grid that is placed in the world."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Affine = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Volume:
    """Finite values on a 3D grid, in stored order, with air near zero and tissue above it.

    ``affine`` takes a voxel's index to world millimetres: x to the subject's right, y to the front
    and z up (RAS).
    """

    values: NDArray[np.float32]
    affine: Affine

    @property
    def voxel_size(self) -> NDArray[np.float64]:
        sizes: NDArray[np.float64] = np.linalg.norm(self.affine[:3, :3], axis=0)
        return sizes
