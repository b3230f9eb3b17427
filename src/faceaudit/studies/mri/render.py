"""The study's 81 views of one scan, as picture files."""

from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from faceaudit.errors import names_arguments, refuse
from faceaudit.extras import require_extra
from faceaudit.files import StrPath, private_folder, sole_writer, write_private
from faceaudit.progress import Progress, quietly
from faceaudit.studies.mri.scans.files import only_scan, open_scan
from faceaudit.studies.mri.scans.render import LIGHTS, POSES, Light, Pose, cast
from faceaudit.studies.mri.scans.surface import prepare

MARK = "IDENTIFIABLE"
WARNING = f"{MARK}: a face rebuilt from a head scan. It may identify the person. Do not share it."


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


def _name(pose: Pose, light: Light) -> str:
    camera = f"camera{pose.azimuth}{pose.elevation:+d}"
    return f"{MARK}_{camera}_light{light.azimuth:+d}{light.elevation:+d}.png"


def _png(picture: NDArray[np.uint8]) -> bytes:
    notes, content = PngInfo(), BytesIO()
    notes.add_text("Warning", WARNING)
    Image.fromarray(picture).save(content, "PNG", pnginfo=notes)
    return content.getvalue()


def _write(pictures: dict[Path, bytes], output: Path) -> None:
    """Earlier renders go first, so that a run cut short cannot leave two people in one set."""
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
