"""Finding the scans in a tree, and opening one whatever its format."""

import warnings
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np

from faceaudit.errors import InputError, refuse
from faceaudit.extras import require_extra
from faceaudit.files import drafts_of
from faceaudit.memory import Input
from faceaudit.studies.mri.formats import (
    Format,
    check_fetched,
    format_by_name,
    format_of,
    identities,
    is_half_of_pair,
    unpacked_name,
    write_pieces,
)
from faceaudit.studies.mri.metadata.fields import USUAL, Clearing
from faceaudit.studies.mri.scans.volume import (
    Affine,
    Field,
    Mask,
    Volume,
    VoxelSample,
    above_air,
    air_of,
    is_hounsfield,
    merge,
    sample_of,
)

MAX_VOXELS = 200_000_000
MAX_VOXELS_OF_ALL_FRAMES = 8_000_000_000

Pieces = Iterable[bytes | bytearray]
"""A file's content, which need not all be in memory at once."""


@dataclass(frozen=True)
class ScanFile:
    """Where one scan is. ``path`` is the first of ``files``; ``name`` is for people."""

    path: Path
    files: tuple[Path, ...]
    format: Format
    name: str


@dataclass(frozen=True)
class ScanListing:
    """Each file is in one of ``scans`` or in ``others``.

    ``hidden`` has the folders whose names start with a dot, which are not searched. Links to
    nothing and folders that cannot be listed are in ``others``, or in ``scans`` if named as one.
    """

    scans: list[ScanFile] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)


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
    def _frames(self) -> Iterator[Field]:
        """Each frame's scaled values, in an array that the caller may change."""

    @abstractmethod
    def _stated_modality(self) -> str | None: ...

    @abstractmethod
    def identifiers(self) -> list[str]:
        """The header fields that hold a name, an id, an address, a real date or an age over 89."""

    @abstractmethod
    def personal_values(self) -> set[str]:
        """The names and ids that its header holds, to be sought in other text."""

    @abstractmethod
    def dropped(self) -> list[str]:
        """Describe what a copy loses besides identifiers."""

    @abstractmethod
    def _copies(self, removed: Mask | None, fill: Field | None, salt: bytes) -> Iterator[Pieces]:
        """What the copy of each of its files holds, in order."""

    def _check_grid(self) -> None:
        """Refuse a grid that is too large, or that is not placed in three dimensions."""
        check_size(self.shape, self.frames, self.file.path)
        axes = self.affine[:3, :3]
        if not np.isfinite(self.affine).all():
            raise unoriented("its affine is not finite", self.file.path)
        if abs(np.linalg.det(axes)) <= 1e-3 * np.linalg.norm(axes, axis=0).prod():
            raise unoriented("its affine is singular", self.file.path)

    @cached_property
    def _sample(self) -> VoxelSample:
        with reading(self.file.path):
            return sample_of(next(self._frames()))

    @cached_property
    def modality(self) -> str:
        """``MR``, ``CT``, ``PET``, or another of DICOM's codes. MR where nothing says otherwise."""
        return self._stated_modality() or ("CT" if is_hounsfield(self._sample) else "MR")

    @property
    def is_coarse_spectroscopy(self) -> bool:
        """Whether this is NIfTI-MRS of one voxel, or of voxels too large to show a face."""
        return False

    @property
    def takes_fill(self) -> bool:
        """Whether this is one frame of plain values, in which tissue is brighter than air."""
        low, high = np.percentile(self._sample.whole, [1, 99]) - self._air
        return self.frames == 1 and (self.modality == "CT" or -low < high / 2)

    @property
    def _air(self) -> float:
        return air_of(self._sample, self.modality, self._intercept)

    def volume(self) -> Volume:
        """Decode the values, with air at zero. Several frames are merged into one volume."""
        with reading(self.file.path):
            frames = self._frames()
            merged = next(frames)
            self._sample = sample_of(merged)
            air = self._air
            merged = above_air(merged, air, self.modality)
            for frame in frames:
                merged = merge(merged, above_air(frame, air, self.modality))
        return Volume(merged, self.affine)

    def write(
        self, targets: Sequence[Path], removed: Mask | None, salt: bytes, fill: Field | None = None
    ) -> None:
        """Copy each file to its target, with air under ``removed`` and no identifiers.

        ``fill`` has values above air to put there instead, on the scan's grid.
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
            kind = self.file.format
            if kind != "dicom" and format_by_name(targets[0]) not in (None, kind):
                what = "A copy keeps the format of its scan, and this name is another format's."
                raise refuse(what, f"End the name as {self.file.path.name} ends.", targets[0])
            with drafts_of(targets) as drafts:
                copies = self._copies(removed, fill, salt)
                for each in zip(copies, drafts, targets, self.file.files, strict=True):
                    write_pieces(*each)


def open_scan(file: ScanFile, clearing: Clearing = USUAL) -> Scan:
    """Read and check the headers. Values are decoded only when they are asked for."""
    require_extra("mri", "Reading a head scan", file.path)
    from faceaudit.studies.mri.scans.nifti_mgz import MgzScan, NiftiScan

    scan: Scan
    with reading(file.path):
        for path in file.files:
            check_fetched(path)
        if file.format == "dicom":
            from faceaudit.studies.mri.scans.dicom import DicomScan

            scan = DicomScan(file)
        else:
            scan = NiftiScan(file) if file.format == "nifti" else MgzScan(file)
    scan.clearing = clearing
    return scan


def find_scans(path: Path) -> ScanListing:
    """Search a tree. One file gives its scan: for a DICOM slice, the series in its folder."""
    require_extra("mri", "Reading a head scan", path)
    found = ScanListing()
    if path.is_dir():
        _search(path, path, (), found)
    elif path.exists() or path.is_symlink():
        found.scans.extend(_scan_with(path))
        found.others.extend([] if found.scans else [path])
    else:
        raise refuse("There is no such file or folder.", "Check the path.", path)
    found.scans.sort(key=lambda scan: scan.path)
    found.others.sort()
    return found


def only_scan(path: Path, manifest: Input | None = None, row: int | None = None) -> ScanFile:
    """The one scan that ``path`` names. A refusal points to the manifest's row, if it has one."""
    scans = find_scans(path).scans
    if len(scans) != 1:
        place = f"in {path.name!r}" if manifest else "here"
        raise refuse(
            f"There are {len(scans)} scans {place}." if scans else f"There is no scan {place}.",
            "Name one NIfTI or MGZ file, or one DICOM series by its folder or one of its files.",
            manifest or path,
            row,
        )
    return scans[0]


def _scan_with(path: Path) -> list[ScanFile]:
    """The scan that this file is part of, as a list of one; an empty list if there is none."""
    files = [path]
    if format_of(path) == "dicom" or is_half_of_pair(path):
        files = sorted(file for file in path.parent.iterdir() if not file.is_dir())
    return [scan for scan in _scans_among(files, path.parent) if path in scan.files]


def _search(folder: Path, root: Path, above: tuple[Path, ...], found: ScanListing) -> None:
    """Add a folder's files to ``found``. ``above`` has the real folders that lead to it."""
    if folder.resolve() in above:  # A link back up the tree, whose files are listed already.
        return
    try:
        entries = sorted(folder.iterdir())
        folders = [entry for entry in entries if entry.is_dir()]
    except OSError:
        found.others.append(folder)
        return
    files = sorted(set(entries) - set(folders))
    scans = list(_scans_among(files, root))
    found.scans.extend(scans)
    found.others.extend(set(files).difference(*(scan.files for scan in scans)))
    for inner in folders:
        if inner.name.startswith("."):
            found.hidden.append(inner)
        else:
            _search(inner, root, (*above, folder.resolve()), found)


def _scans_among(files: list[Path], root: Path) -> Iterator[ScanFile]:
    """The scans that the files of one folder make up."""
    formats = {file: format_of(file) for file in files}
    images = {unpacked_name(f): f for f in files if formats[f] and is_half_of_pair(f)}
    paired = set()
    for file in sorted(files, key=lambda f: unpacked_name(f).suffix != ".hdr"):
        kind, name = formats[file], unpacked_name(file)
        if kind and kind != "dicom" and file not in paired:
            image = images.get(name.with_suffix(".img")) if name.suffix == ".hdr" else None
            paired.add(image)
            parts = (file, image) if image else (file,)
            yield ScanFile(file, parts, kind, file.relative_to(root).as_posix())
    yield from _series_among([f for f in files if formats[f] == "dicom" and f not in paired], root)


def _series_among(files: list[Path], root: Path) -> Iterator[ScanFile]:
    """Group one folder's DICOM files by series. A damaged file counts as a scan by itself."""
    if not files:  # pydicom is slow to import.
        return
    from faceaudit.studies.mri.scans.dicom import series_of

    series: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for file in files:
        try:
            with reading(file):
                key = series_of(file)
        except InputError:
            yield ScanFile(file, (file,), "dicom", file.relative_to(root).as_posix())
            continue
        if key:
            series[key].append(file)
    numbers = Counter(number for _, number in series)
    for (_, number), parts in series.items():
        folder = parts[0].parent
        name = root.absolute().name if folder == root else folder.relative_to(root).as_posix()
        if len(series) > 1:
            label = number if number and numbers[number] == 1 else f"of {parts[0].name}"
            name = f"{name} (series {label})"
        yield ScanFile(parts[0], tuple(parts), "dicom", name)


# Refusals that the formats share.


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
    """Refuse a scan with no voxels, or with too many to hold in memory."""
    if min(*shape, frames) < 1:
        raise damaged(path)
    if prod(shape) > MAX_VOXELS or prod(shape) * frames > MAX_VOXELS_OF_ALL_FRAMES:
        raise refuse(
            f"This scan has {' x '.join(map(str, (*shape, frames)))} voxels. The limit is "
            f"{MAX_VOXELS:,} in a frame and {MAX_VOXELS_OF_ALL_FRAMES:,} in all.",
            "Crop it to the head, resample it, or split its frames.",
            path,
        )
