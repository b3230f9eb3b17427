"""What every format of scan file has in common."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Literal

import numpy as np

from faceaudit.errors import InputError, refuse
from faceaudit.studies.mri.scans.files import levels
from faceaudit.studies.mri.scans.files.clearing import USUAL, Clearing
from faceaudit.studies.mri.scans.files.levels import Values
from faceaudit.studies.mri.scans.files.streams import drafts_of, identities
from faceaudit.studies.mri.scans.volume import Affine, Mask, Volume

Format = Literal["nifti", "mgz", "dicom"]

MAX_VOXELS = 200_000_000
MAX_VOXELS_OF_ALL_FRAMES = 8_000_000_000


@dataclass(frozen=True)
class ScanFile:
    """Where one scan is. ``path`` is the first of ``files``; ``name`` is for people."""

    path: Path
    files: tuple[Path, ...]
    format: Format
    name: str


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file into a refusal.

    Decoders' warnings and messages can quote header values, so neither is passed on.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if path.is_symlink() and not path.exists():
            fix = "Fetch the file that it points to (in DataLad: datalad get)."
            raise refuse("This link points to no file.", fix, path) from error
        if isinstance(error, OSError) and error.strerror:
            what = f"This scan cannot be read or copied ({error.strerror})."
            raise refuse(what, "Check the path, its permissions and the disk.", path) from error
        raise damaged(path) from error


def damaged(path: Path) -> InputError:
    return refuse(
        "This scan is damaged, cut short or not what its name says.",
        "Copy or convert it again from its source.",
        path,
    )


def unoriented(why: str, path: Path) -> InputError:
    return refuse(
        f"This scan has no usable orientation: {why}.",
        "Export or convert the whole series again, for example with dcm2niix.",
        path,
    )


def check_size(shape: Sequence[int], frames: int, path: Path) -> None:
    if min(*shape, frames) < 1:
        raise damaged(path)
    if prod(shape) > MAX_VOXELS or prod(shape) * frames > MAX_VOXELS_OF_ALL_FRAMES:
        raise refuse(
            f"This scan has {' x '.join(map(str, (*shape, frames)))} voxels. The limit is "
            f"{MAX_VOXELS:,} in a frame and {MAX_VOXELS_OF_ALL_FRAMES:,} in all.",
            "Crop it to the head, resample it, or split its frames.",
            path,
        )


def check_affine(affine: Affine, path: Path) -> None:
    axes = affine[:3, :3]
    if not np.isfinite(affine).all():
        raise unoriented("its affine is not finite", path)
    if abs(np.linalg.det(axes)) <= 1e-3 * np.linalg.norm(axes, axis=0).prod():
        raise unoriented("its affine is singular", path)


class Scan(ABC):
    """An opened scan: ``frames`` volumes on the grid ``shape``, placed in RAS mm by ``affine``."""

    file: ScanFile
    shape: tuple[int, int, int]
    affine: Affine
    frames: int
    clearing: Clearing = USUAL
    """The rules that ``identifiers`` and ``write`` follow."""
    _intercept = 0.0

    @abstractmethod
    def _frames(self) -> Iterator[Values]:
        """Each frame's scaled values, in an array that the caller may change."""

    @abstractmethod
    def _stated_modality(self) -> str | None: ...

    @abstractmethod
    def _identifiers(self) -> Iterator[str]: ...

    @abstractmethod
    def _copy(
        self, targets: Sequence[Path], drafts: Sequence[Path], removed: Mask | None, salt: bytes
    ) -> None:
        """Fill the drafts that will become ``targets``."""

    @cached_property
    def _sample(self) -> levels.VoxelSample:
        with reading(self.file.path):
            return levels.sample_of(next(self._frames()))

    @cached_property
    def modality(self) -> str:
        """``MR``, ``CT``, ``PET``, or another of DICOM's codes. MR where nothing says otherwise."""
        return self._stated_modality() or ("CT" if levels.is_hounsfield(self._sample) else "MR")

    @property
    def _air(self) -> float:
        return levels.air_of(self._sample, self.modality, self._intercept)

    def volume(self) -> Volume:
        """The values with air at zero. Of several frames, one volume with the tissue of each."""
        with reading(self.file.path):
            frames = self._frames()
            merged = next(frames)
            self._sample = levels.sample_of(merged)
            air = self._air
            merged = levels.above_air(merged, air, self.modality)
            for frame in frames:
                merged = levels.merge(merged, levels.above_air(frame, air, self.modality))
        return Volume(merged, self.affine)

    def identifiers(self) -> list[str]:
        """The header fields that hold a name, an id, an address, a real date or an age over 89."""
        with reading(self.file.path):
            return sorted(set(self._identifiers()))

    def personal_values(self) -> set[str]:
        """The names and ids that its header holds, to be sought in other text."""
        return set()

    def dropped(self) -> list[str]:
        """What a copy loses that is no identifier, in words."""
        return []

    def write(self, targets: Sequence[Path], removed: Mask | None, salt: bytes) -> None:
        """Copy each file to its target, with air under ``removed`` and no identifiers.

        No target appears until all are complete. New DICOM UIDs come from ``salt`` and the old UID.
        """
        if len(set(targets)) != len(self.file.files):
            raise ValueError("Each of the scan's files needs a target of its own.")
        if removed is not None and removed.shape != self.shape:
            raise ValueError(f"The mask is {removed.shape} and the scan is {self.shape}.")
        with reading(self.file.path):
            inputs = identities(self.file.files)
            for target in targets:
                if inputs & identities([target]):
                    raise refuse("This is the input itself.", "Name another output.", target)
            with drafts_of(targets) as drafts:
                self._copy(targets, drafts, removed, salt)
