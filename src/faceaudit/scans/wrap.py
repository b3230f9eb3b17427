"""Putting back a nose that aliasing has wrapped round to behind the head.

The method is that of Schwarz and others (2019, appendix 1.3). They take any piece behind the head
for a nose. Here the piece and the head must also meet opposite edges of the scan, as the two sides
of a wrap do, so that a marker or a ghost is not stuck on the face.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from faceaudit.scans.tissue import parts_of
from faceaudit.scans.volume import Mask, Volume

_EDGE_MM = 6.0
_SMALLEST_NOSE_MM3 = 100.0
_RIM_VOXELS = 2


def unwrap(volume: Volume, level: float) -> Volume | None:
    """The scan with its nose in front, on a longer grid; None if no nose is wrapped."""
    volume = _facing_along_last_axis(volume)
    values, size = volume.values, volume.voxel_size
    reach = int(_EDGE_MM / size[2]) + 1
    filled = np.flatnonzero(values.any(axis=(0, 1)))
    rear = slice(filled[0], filled[0] + reach)
    front = slice(max(filled[-1] + 1 - reach, 0), filled[-1] + 1)
    across = (values[..., rear] > level).any(axis=2) & (values[..., front] > level).any(axis=2)
    if not across.any():
        return None

    labels, sizes = parts_of(np.ascontiguousarray(values > level))
    head = labels == sizes.argmax()
    at_rear = np.setdiff1d(labels[..., rear][across], [0, sizes.argmax()])
    if not at_rear.size or sizes[at_rear].max() * size.prod() < _SMALLEST_NOSE_MM3:
        return None
    nose = labels == at_rear[sizes[at_rear].argmax()]
    lines = nose.any(axis=2)
    cut = lines & across & head[..., front].any(axis=2) & (_last(nose) < head.argmax(axis=2))
    if 2 * cut.sum() < lines.sum():
        return None

    # Where the scanner has corrected its distortion the cut is curved, so each line has a shift.
    shifts = _last(head) + 1 - nose.argmax(axis=2)
    shifts[~cut] = np.median(shifts[cut])
    return Volume(_moved(values, _with_rim(nose) & ~head, shifts), volume.affine)


def _facing_along_last_axis(volume: Volume) -> Volume:
    forward = volume.affine[1, :3] / volume.voxel_size
    axis = int(np.abs(forward).argmax())
    order = [*(other for other in range(3) if other != axis), axis]
    values, affine = volume.values.transpose(order), volume.affine[:, [*order, 3]]
    if forward[axis] < 0:
        values = values[..., ::-1]
        affine[:, 3] += affine[:, 2] * (values.shape[2] - 1)
        affine[:, 2] *= -1
    return Volume(values, affine)


def _last(mask: Mask) -> NDArray[np.intp]:
    last: NDArray[np.intp] = mask.shape[2] - 1 - mask[..., ::-1].argmax(axis=2)
    return last


def _with_rim(nose: Mask) -> Mask:
    """The surface lies below the level that found the nose, so its dim rim must move too."""
    return np.asarray(ndimage.maximum_filter(nose, size=2 * _RIM_VOXELS + 1), np.bool_)


def _moved(
    values: NDArray[np.float32], piece: Mask, shifts: NDArray[np.intp]
) -> NDArray[np.float32]:
    i, j, k = np.nonzero(piece)
    to = k + shifts[i, j]
    longer = max(to.max() + 1 + _RIM_VOXELS - values.shape[2], 0)
    moved = np.pad(values, ((0, 0), (0, 0), (0, longer)))
    moved[i, j, k] = 0
    moved[i, j, to] = np.maximum(moved[i, j, to], values[i, j, k])
    return moved
