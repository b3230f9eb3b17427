"""Finding and putting back a nose that aliasing has wrapped round to behind the head.

After Schwarz and others (2019, appendix 1.3), who take the largest piece behind the head for the
nose. Here a piece and the head must also meet opposite edges of the scan, as the two sides of a
wrap do, so that a marker or a ghost is not stuck on the face. Every such piece moves, lips and chin
too, and it moves whole, since a shift for each row would tear it at the nostrils.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from faceaudit.studies.mri.scans.tissue import SHARE_OF_OTSU, otsu, parts_of
from faceaudit.studies.mri.scans.volume import Mask, Volume

_EDGE_MM = 4.0
_SMALLEST_CUT_MM2 = 30.0
_RIM_VOXELS = 2
_NEAR_MM = 12.0

Shifted = tuple[Mask, int]


def unwrap(volume: Volume, split: float) -> Volume | None:
    """The scan with its nose in front, on a longer grid; None if no nose is wrapped."""
    volume = _facing_along_last_axis(volume)
    pieces = _pieces(volume, split)
    return Volume(_moved(volume.values, pieces), volume.affine) if pieces else None


def wrapped_voxels(volume: Volume) -> Mask:
    """What ``unwrap`` would put back on the face, and all else near it that is behind the head."""
    split, facing = otsu(volume.values), _facing_along_last_axis(volume)
    marks = np.zeros_like(volume.values)
    if pieces := [piece for piece, _ in _pieces(facing, split)]:
        width = 2 * (_NEAR_MM // facing.voxel_size).astype(int) + 1
        near = ndimage.maximum_filter(np.any(pieces, axis=0), tuple(width))
        labels, sizes = parts_of(facing.values > split)
        from_the_skin_on = np.logical_or.accumulate(labels == sizes.argmax(), axis=2)
        turned = _facing_along_last_axis(Volume(marks, volume.affine))  # A view of ``marks``.
        turned.values[near & ~ndimage.binary_dilation(from_the_skin_on)] = 1
    return marks > 0


def _pieces(volume: Volume, split: float) -> list[Shifted]:
    """Sought at the skin's level and at Otsu's, ``split``.

    The low one keeps a dim nose whole, and the high one frees a nose from noise or from the back
    of the head.
    """
    levels = (SHARE_OF_OTSU * split, split) if split else ()
    return [piece for level in levels for piece in _wrapped(volume, level)]


def _wrapped(volume: Volume, level: float) -> Iterator[Shifted]:
    """Each wrapped piece with its dim rim, and how many voxels forward it belongs."""
    tissue, size = volume.values > level, volume.voxel_size
    reach = int(_EDGE_MM / size[2]) + 1
    filled = np.flatnonzero(volume.values.any(axis=(0, 1)))
    rear = slice(filled[0], filled[0] + reach)
    front = slice(max(filled[-1] + 1 - reach, 0), filled[-1] + 1)
    smallest = _SMALLEST_CUT_MM2 / size[:2].prod()
    across = np.asarray(tissue[..., rear].any(axis=2) & tissue[..., front].any(axis=2))
    if parts_of(across)[1].max() < smallest:
        return

    labels, sizes = parts_of(np.ascontiguousarray(tissue))
    head = labels == sizes.argmax()
    across &= head[..., front].any(axis=2)
    back, face = head.argmax(axis=2), _last(head)
    found, voxels = np.unique(labels[..., rear][across], return_counts=True)
    for label in np.setdiff1d(found[voxels >= smallest], [0, sizes.argmax()]):
        piece = labels == label
        cut = across & piece[..., rear].any(axis=2) & (_last(piece) < back)
        if cut.sum() >= max(smallest, piece.any(axis=2).sum() / 2):
            shift = int(np.median((face + 1 - piece.argmax(axis=2))[cut]))
            rimmed = ndimage.maximum_filter(piece, size=2 * _RIM_VOXELS + 1)
            yield rimmed & ~head, shift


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


def _moved(values: NDArray[np.float32], pieces: Sequence[Shifted]) -> NDArray[np.float32]:
    end = max(np.nonzero(piece)[2].max() + shift for piece, shift in pieces)
    longer = max(end + 1 + _RIM_VOXELS - values.shape[2], 0)
    moved = np.pad(values, ((0, 0), (0, 0), (0, longer)))
    waiting = np.ones(values.shape, np.bool_)
    for piece, shift in pieces:
        i, j, k = np.nonzero(piece & waiting)
        waiting[i, j, k] = False
        moved[i, j, k] = 0
        moved[i, j, k + shift] = np.maximum(moved[i, j, k + shift], values[i, j, k])
    return moved
