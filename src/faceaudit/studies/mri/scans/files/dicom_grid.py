"""Stacking DICOM slices into a grid, and refusing those that make none."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from faceaudit.errors import refuse
from faceaudit.studies.mri.scans.files.scan import unoriented
from faceaudit.studies.mri.scans.volume import Affine, Mask

_SAME_PLACE_MM = 0.02
_THINNEST_MM, _THICKEST_MM = 0.5, 11.0
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Plane:
    """Picture ``index`` of a file. ``steps`` has the LPS mm to the next column and row."""

    path: Path
    index: int
    size: tuple[int, int]
    position: NDArray[np.float64]
    steps: NDArray[np.float64]
    slope: float
    intercept: float
    order: tuple[float, ...]
    padding: tuple[int, ...]
    """The limits of the stored values that fill a CT picture outside the scanned circle."""

    def is_padding(self, stored: NDArray[Any]) -> Mask:
        if not self.padding:
            return np.zeros(stored.shape, bool)
        return (stored >= min(self.padding)) & (stored <= max(self.padding))


def _padding(header: Dataset) -> tuple[int, ...]:
    keywords = ("PixelPaddingValue", "PixelPaddingRangeLimit")
    limits = [header[k].value for k in keywords if _one(header, k)]
    if header.get("Modality") != "CT" or not all(isinstance(limit, int) for limit in limits):
        return ()
    # Scanners often write these with the wrong one of the signed and unsigned types.
    half = 2**15 if header.get("PixelRepresentation") == 1 else 0
    return tuple((limit + half) % 2**16 - half for limit in limits)


def _value(header: Dataset, index: int, group: str, keyword: str) -> Any:
    """An attribute of one picture, from wherever a classic or an enhanced file keeps it."""
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    for groups in (*own[index : index + 1], *(header.get("SharedFunctionalGroupsSequence") or [])):
        for item in groups.get(group) or []:
            if keyword in item:
                return item.get(keyword)
    return header.get(keyword)


def planes_of(header: Dataset, path: Path) -> Iterator[Plane]:
    count = int(header.get("NumberOfFrames") or 1)
    if count > 1 and len(header.get("PerFrameFunctionalGroupsSequence") or []) != count:
        raise unoriented("its multi-frame file does not give each frame's position", path)
    order = [
        float(header.get(k) or 0) for k in ("EchoNumbers", "InstanceNumber") if _one(header, k)
    ]
    for index in range(count):
        position, cosines, spacing = (
            np.array(_value(header, index, group, keyword) or [], float).ravel()
            for group, keyword in (
                ("PlanePositionSequence", "ImagePositionPatient"),
                ("PlaneOrientationSequence", "ImageOrientationPatient"),
                ("PixelMeasuresSequence", "PixelSpacing"),
            )
        )
        if (position.size, cosines.size, spacing.size) != (3, 6, 2):
            raise unoriented("a slice lacks its position, orientation or pixel spacing", path)
        steps = cosines.reshape(2, 3) * spacing[::-1, None]
        if not (np.isfinite(position).all() and np.linalg.norm(np.cross(*steps)) > 0):
            raise unoriented("a slice's position or orientation is void", path)
        slope, intercept = (
            _value(header, index, "PixelValueTransformationSequence", keyword)
            for keyword in ("RescaleSlope", "RescaleIntercept")
        )
        size = (int(header.Columns), int(header.Rows))
        scaling = float(slope or 1), float(intercept or 0)
        yield Plane(path, index, size, position, steps, *scaling, (*order, index), _padding(header))


def _one(header: Dataset, keyword: str) -> bool:
    return keyword in header and header[keyword].VM == 1


def _evened(positions: NDArray[np.float64]) -> tuple[NDArray[np.intp], NDArray[np.float64]] | None:
    """An even grid along slices whose spacing varies: the nearest to each place, and the places."""
    span = positions[-1] - positions[0]
    length = float(np.linalg.norm(span))
    along = (positions - positions[0]) @ span / length
    gaps = np.diff(along)
    aside = np.abs(positions - positions[0] - np.outer(along / length, span)).max()
    if np.ptp(gaps) < 0.1 * gaps.min() or gaps.max() > _THICKEST_MM or aside > _THINNEST_MM:
        return None
    even = np.linspace(0, length, 1 + int(np.ceil(length / max(gaps.min(), _THINNEST_MM) - 1e-3)))
    nearest = np.abs(even[:, None] - along).argmin(axis=1)
    if len(set(nearest)) < len(positions):  # A slice that is not on the grid would not be cut.
        return None
    return nearest, positions[0] + np.outer(even / length, span)


def stack(planes: list[Plane], path: Path, *, may_vary: bool) -> tuple[list[list[Plane]], Affine]:
    """The planes of each frame in the order of the grid's third axis, and the grid's affine.

    Head CT is often thinner through the skull's base. If spacing ``may_vary``, thick planes repeat.
    """
    first = planes[0]
    if any(p.size != first.size or np.abs(p.steps - first.steps).max() > 1e-3 for p in planes):
        raise unoriented("its slices differ in size or direction, as a localiser's do", path)
    normal = np.cross(first.steps[0], first.steps[1])
    normal /= np.linalg.norm(normal)
    places: list[list[Plane]] = []
    for plane in sorted(planes, key=lambda p: float(p.position @ normal)):
        if not places or np.linalg.norm(plane.position - places[-1][0].position) > _SAME_PLACE_MM:
            places.append([])
        places[-1].append(plane)
    if len(places) == 1:
        fix = "Put all the slices of the series in one folder."
        raise refuse("This series has one slice, which is no volume.", fix, path)
    if len({len(place) for place in places}) > 1:
        raise unoriented("some of its slices are missing or repeated", path)
    positions = np.array([place[0].position for place in places])
    if may_vary and (evened := _evened(positions)):
        places, positions = [places[index] for index in evened[0]], evened[1]
    step = (positions[-1] - positions[0]) / (len(places) - 1)
    if np.linalg.norm(np.diff(positions, axis=0) - step, axis=1).max() > 0.1 * np.linalg.norm(step):
        raise unoriented("its slices are unevenly spaced, or some are missing", path)
    even = positions[0] + np.arange(len(places))[:, None] * step
    if np.linalg.norm(positions - even, axis=1).max() > 0.25 * np.linalg.norm(step):
        raise unoriented("its slices are unevenly spaced", path)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*first.steps, step, positions[0]])
    frames = zip(*(sorted(place, key=lambda p: p.order) for place in places), strict=True)
    return [list(frame) for frame in frames], _LPS_TO_RAS @ affine
