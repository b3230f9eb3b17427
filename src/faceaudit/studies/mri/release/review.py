"""The review sheet: each head before and after, for a person to look through."""

import base64
import io
import re
from dataclasses import replace
from os.path import realpath
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from faceaudit.compute import map_with_progress
from faceaudit.errors import InputError, refuse
from faceaudit.files import private_folder, write_private
from faceaudit.notes import Progress, printable
from faceaudit.studies.mri.head.template import BRAIN_CENTRE, TO_GRID, fsaverage
from faceaudit.studies.mri.release.decisions import Outcome
from faceaudit.studies.mri.release.destination import CopyPlan, digest_of, is_within
from faceaudit.studies.mri.render import SIDE, Light, Pose, cast, prepare
from faceaudit.studies.mri.scans.scan import ScanFile, open_scan
from faceaudit.studies.mri.scans.volume import Affine, Volume

_POSES = {"front": Pose(180, 0), "side": Pose(90, 0)}
_LIGHT = Light(0, 30)
_SURE = 0.7
_OUTLINE = (60, 220, 255)
_RIGHT, _FORWARD, _UP = np.eye(3)
_SLICES = {
    "Midline": ((0, -5, -25), _FORWARD, _UP),
    "Through the left eye": ((-33, -5, -25), _FORWARD, _UP),
    "Through the right eye": ((33, -5, -25), _FORWARD, _UP),
    "Level with the eyes": ((0, -5, -36), _RIGHT, _FORWARD),
    "Behind the eyes": ((0, 45, -25), _RIGHT, _UP),
    "Through the ears": ((0, -25, -25), _RIGHT, _UP),
}
"""Each one's centre, right and up, in MNI millimetres."""
_SPAN_MM = 240


def check_sheet_path(path: Path, input: Path, output: Path) -> None:
    """Refuse a sheet inside the input or output, since it shows faces, or over another file."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise refuse("The review sheet is an HTML file.", "Name a file ending in .html.", path)
    for tree, role in ((output, "output"), (input, "input")):
        if is_within(path.parent, tree) or is_within(path, tree):
            what = f"The review sheet shows faces, and would lie in the {role}."
            raise refuse(what, "Name a place outside the input and the output.", path)
    if path.exists():
        with path.open("rb") as file:
            start = file.read(1000).decode(errors="replace")
        of_input = re.findall(r'name="input" content="(\w+)"', start)
        if "IDENTIFIABLE: review of" not in start or of_input not in ([], [_input_id(input)]):
            what = "This file would be replaced, and is not the review sheet of this input."
            raise refuse(what, "Name another file, or move this one away.", path)
    private_folder(path.parent)


def _input_id(input: Path) -> str:
    """A hash of the input's path, by which a sheet is known as this input's."""
    return digest_of(realpath(input))


def write_sheet(
    path: Path,
    plan: CopyPlan,
    outcomes: dict[ScanFile, Outcome],
    progress: Progress,
) -> None:
    """Draw every scan and write the page, with the least certain first."""
    from faceaudit.report.parts import environment  # The workers need no report.

    scans = sorted(outcomes, key=lambda scan: _certainty(outcomes[scan]))
    tasks = [(scan, plan.targets(scan), outcomes[scan]) for scan in scans]
    drawn = zip(scans, map_with_progress(_pictures, tasks, progress, "Drawing"), strict=True)
    heads = [(outcomes[scan], _advice(outcomes[scan]), pictures) for scan, pictures in drawn]
    templates = environment()
    templates.filters["printable"] = printable
    page = templates.get_template("review.html").render(heads=heads, input=_input_id(plan.input))
    write_private(path, page.encode())


def _advice(outcome: Outcome) -> str:
    """Why to look closely, if there is a reason."""
    if not outcome.is_written:
        return ""
    if not outcome.confidence:
        is_cut = outcome.status == "defaced"
        return "The cut was not fitted to this scan." if is_cut else "A face was not ruled out."
    loose = "The reference head fits less well than usual." if outcome.confidence < _SURE else ""
    return outcome.caution or loose


def _certainty(outcome: Outcome) -> tuple[bool, bool, float]:
    """A sort key that puts first the scans that most need a look."""
    return outcome.is_written, not outcome.caution, outcome.confidence or 0.0


def _pictures(task: tuple[ScanFile, tuple[Path, ...], Outcome]) -> dict[str, str]:
    """One scan's pictures by caption. Those of the copy are drawn from the file as written."""
    scan, copies, outcome = task
    copies = copies if outcome.status == "defaced" else ()
    try:
        before = open_scan(scan).volume()
        after = open_scan(replace(scan, path=copies[0], files=copies)).volume() if copies else None
    except InputError:
        return {}
    pictures = _renders(before, "Before" if after else "As given")
    if after:
        pictures |= _renders(after, "After")
    pictures |= _slices(before, after or before, outcome.to_template)
    return {caption: _jpeg(picture) for caption, picture in pictures.items()}


def _renders(volume: Volume, when: str) -> dict[str, NDArray[np.uint8]]:
    try:
        surface = prepare(volume)
    except InputError:
        return {}
    return {f"{when}, {at}": cast(surface, pose).picture(_LIGHT) for at, pose in _POSES.items()}


def _slices(
    before: Volume, after: Volume, to_template: list[list[float]] | None
) -> dict[str, NDArray[np.uint8]]:
    """Slices by caption, with what was removed in red, and a placed head's brain outlined."""
    placed = np.array(to_template) if to_template else _centred(before)
    to_voxels = np.linalg.inv(placed @ before.affine)
    down, across = (np.indices((SIDE, SIDE))[..., None] / SIDE - 0.5) * _SPAN_MM

    def sampled(values: NDArray[np.float32], onto: Affine, points: Affine) -> NDArray[np.float32]:
        cells = np.moveaxis(points @ onto[:3, :3].T + onto[:3, 3], -1, 0)
        return np.asarray(ndimage.map_coordinates(values, cells, order=1))

    pictures = {}
    for caption, (centre, right, up) in _SLICES.items():
        points = centre + across * right - down * up
        old, new = (sampled(volume.values, to_voxels, points) for volume in (before, after))
        colours = np.stack([old, new, new], axis=-1) / (np.percentile(old, 99.5) or 1.0)
        picture = np.asarray(255 * np.clip(colours, 0, 1) ** 0.7, np.uint8)
        if to_template:
            brain = sampled(fsaverage().skull, TO_GRID, points) < 0
            picture[ndimage.binary_dilation(brain) & ~brain] = _OUTLINE
        pictures[caption if to_template else f"{caption}, roughly"] = picture
    return pictures


def _centred(volume: Volume) -> Affine:
    """A rough placement, which puts the middle of the tissue just below the brain's centre."""
    tissue = volume.values > volume.values.mean()
    middle = ndimage.center_of_mass(tissue) if tissue.any() else np.divide(tissue.shape, 2)
    shift = np.eye(4)
    shift[:3, 3] = BRAIN_CENTRE - 25 * _UP - (volume.affine @ [*middle, 1])[:3]
    return shift


def _jpeg(picture: NDArray[np.uint8]) -> str:
    content = io.BytesIO()
    Image.fromarray(picture).save(content, "JPEG", quality=80, subsampling=0)
    return base64.b64encode(content.getvalue()).decode()
