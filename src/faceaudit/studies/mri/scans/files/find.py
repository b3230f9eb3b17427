"""Finding every scan in a tree, and accounting for every other file."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from faceaudit.errors import InputError, refuse
from faceaudit.extras import require_extra
from faceaudit.memory import Input
from faceaudit.studies.mri.scans.files.kinds import format_of, is_half_of_pair, unpacked_name
from faceaudit.studies.mri.scans.files.scan import ScanFile, reading


@dataclass(frozen=True)
class ScanListing:
    """Each file is in one of ``scans`` or in ``others``.

    ``hidden`` has the folders whose names start with a dot, which are not searched. Links to
    nothing and folders that cannot be listed are in ``others``, or in ``scans`` if named as one.
    """

    scans: list[ScanFile] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)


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
    files = [path]
    if format_of(path) == "dicom" or is_half_of_pair(path):
        files = sorted(file for file in path.parent.iterdir() if not file.is_dir())
    return [scan for scan in _scans_among(files, path.parent) if path in scan.files]


def _search(folder: Path, root: Path, above: tuple[Path, ...], found: ScanListing) -> None:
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
    if not files:  # pydicom is slow to import.
        return
    from faceaudit.studies.mri.scans.files.dicom import series_of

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
