"""Drawing the face in a scan: the 81 views of Schwarz and others (2019, appendix 1.3).

Rays are cast from nine camera poses, and each cast is lit in nine ways.
"""

from dataclasses import dataclass
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from faceaudit.errors import names_arguments, refuse
from faceaudit.extras import require_extra
from faceaudit.files import StrPath, private_folder, sole_writer, write_private
from faceaudit.progress import Progress, quietly
from faceaudit.studies.mri.scans.scan import only_scan, open_scan
from faceaudit.studies.mri.scans.volume import Floats, Mask
from faceaudit.studies.mri.surface import Surface, prepare, trace

MARK = "IDENTIFIABLE"
WARNING = f"{MARK}: a face rebuilt from a head scan. It may identify the person. Do not share it."


SIDE = 300
_SPAN = 2.8
_NARROWING = 0.95
_EYE = 2.0
_GREY, _AMBIENT, _EDGE = 200, 0.4, 0.3


class Pose(NamedTuple):
    """Where the camera is, in degrees. At an azimuth of 180 it faces the subject."""

    azimuth: int
    elevation: int

    @property
    def axes(self) -> Floats:
        """The picture's right, its up, and the way to the viewer, as rows in the world."""
        a, e = np.radians(self)
        toward = np.array([np.sin(a) * np.cos(e), -np.cos(a) * np.cos(e), np.sin(e)])
        right = np.array([np.cos(a), np.sin(a), 0])
        return np.array([right, np.cross(toward, right), toward])


class Light(NamedTuple):
    """Where the light is, in degrees to the right of the camera and above it."""

    azimuth: int
    elevation: int

    @property
    def direction(self) -> Floats:
        a, e = np.radians(self)
        return np.array([np.sin(a) * np.cos(e), np.sin(e), np.cos(a) * np.cos(e)])


POSES = tuple(Pose(*angles) for angles in product((170, 180, 190), (-5, 0, 5)))
LIGHTS = tuple(Light(*angles) for angles in product((-30, 0, 30), (30, 45, 60)))


@dataclass(frozen=True, eq=False)
class Cast:
    """What one camera sees. Each pixel hit has a tone, and a column of ``normals``."""

    hit: Mask
    normals: Floats
    tones: Floats
    centre: Floats
    to_pixels: Floats

    def picture(self, light: Light) -> NDArray[np.uint8]:
        lit = _AMBIENT + np.maximum(np.einsum("cn,c", self.normals, light.direction), 0)
        picture = np.zeros(self.hit.shape, np.uint8)
        picture[self.hit] = np.minimum(np.rint(self.tones * lit), 255)
        return picture

    def project(self, points: Floats) -> Floats:
        """The x and y of points in the world. The top left pixel's centre is (0, 0)."""
        return (points - self.centre) @ self.to_pixels.T + (SIDE - 1) / 2


@names_arguments
def render_scan(scan: StrPath, output: StrPath, *, progress: Progress = quietly) -> list[Path]:
    """Draw the face in a head scan, in the 81 views of Schwarz and others (2019).

    The pictures may identify the person, and their names and metadata say so. This needs the extra
    ``mri``.

    Parameters
    ----------
    scan : str or path-like
        A NIfTI or MGZ file, or a DICOM folder.
    output : str or path-like
        The folder for the pictures. Earlier renders in it are replaced.
    progress : callable, optional
        Called with the name of a step, the work done and the work in all.

    Returns
    -------
    list of pathlib.Path
        The PNG files, readable by their owner only.

    Raises
    ------
    InputError
        If ``scan`` is not one readable scan.

    Examples
    --------
    >>> import nibabel
    >>> import numpy as np
    >>> import faceaudit
    >>> from faceaudit.simulate.head import simulate_head
    >>> head, _ = simulate_head(np.random.default_rng(0), voxel=3.0)
    >>> nibabel.save(nibabel.Nifti1Image(head.values, head.affine), "head.nii")
    >>> len(faceaudit.render_scan("head.nii", "views"))
    81
    """
    require_extra("mri", "Reading head scans")
    file, output = only_scan(Path(scan)), Path(output)
    surface = prepare(open_scan(file).volume(), file.path)
    pictures: dict[Path, bytes] = {}
    for pose in POSES:
        seen = cast(surface, pose)
        pictures |= {output / _name(pose, light): _png(seen.picture(light)) for light in LIGHTS}
        progress("Rendering", len(pictures), len(POSES) * len(LIGHTS))
    _write(pictures, output)
    return list(pictures)


def cast(surface: Surface, pose: Pose) -> Cast:
    """Trace a ray to the surface from each pixel of a camera at this pose."""
    axes = pose.axes
    pixel = _SPAN * surface.radius / SIDE * np.array([1 / _NARROWING, -1])
    across, up = (np.arange(SIDE) - (SIDE - 1) / 2) * pixel[:, None]

    to_voxels = np.linalg.inv(surface.affine)
    steps = axes @ to_voxels[:3, :3].T
    middle = to_voxels[:3, :3] @ surface.centre + to_voxels[:3, 3]
    columns, rows = np.outer(across, steps[0]), middle + np.outer(up, steps[1])
    origins = (np.tile(rows, SIDE) + columns.ravel()).reshape(-1, 3)
    depths, gradients = trace(surface.field, surface.level, surface.clearance, origins, -steps[2])

    # Vectors are columns here: NumPy is far quicker along three long rows than across them.
    hit = ~np.isnan(depths)
    pixels = np.flatnonzero(hit)
    row, column = np.divmod(pixels, SIDE)
    normals = _unit(-np.einsum("cv,vn->cn", steps, gradients.T.take(pixels, axis=1)))
    views = _unit(np.array([-across[column], -up[row], _EYE * surface.radius + depths[pixels]]))
    facing = np.maximum(np.einsum("cn,cn->n", normals, views), 0)
    tones = _GREY * (1 - _EDGE * np.maximum(0.5 - facing, 0))
    return Cast(hit.reshape(SIDE, SIDE), normals, tones, surface.centre, axes[:2] / pixel[:, None])


def _unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("cn,cn->n", vectors, vectors))
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1), np.float64)


def _name(pose: Pose, light: Light) -> str:
    camera = f"camera{pose.azimuth}{pose.elevation:+d}"
    return f"{MARK}_{camera}_light{light.azimuth:+d}{light.elevation:+d}.png"


def _png(picture: NDArray[np.uint8]) -> bytes:
    notes, content = PngInfo(), BytesIO()
    notes.add_text("Warning", WARNING)
    Image.fromarray(picture).save(content, "PNG", pnginfo=notes)
    return content.getvalue()


def _write(pictures: dict[Path, bytes], output: Path) -> None:
    """Replace earlier renders. They go first, so that a killed run cannot mix two people's."""
    private_folder(output)
    try:
        with sole_writer(output):
            for path in pictures:
                path.unlink(missing_ok=True)
            for path, content in pictures.items():
                write_private(path, content)
    except OSError as error:
        raise refuse(
            f"The pictures cannot be written ({error.strerror}).",
            "Check the folder's permissions and the disk.",
            output,
        ) from error
