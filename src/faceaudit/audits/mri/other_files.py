"""Files that are not read as scans: which may show a face, and how the rest are copied."""

import re
import shutil
from pathlib import Path

from faceaudit.audits.mri.outcomes import Outcome, refusal
from faceaudit.errors import InputError
from faceaudit.scans.files import holds_images
from faceaudit.scans.files.kinds import format_of
from faceaudit.scans.files.sidecars import is_sidecar, scrubbed, sidecar_identifiers
from faceaudit.scans.files.streams import drafts_of
from faceaudit.text import listing

_PICTURE = re.compile(
    r"\.(jpe?g|jp2|png|gif|bmp|webp|hei[cf]|avif|p[gp]m|mp4|avi|mov|mkv|webm|mpe?g)"
)
_PAGE = re.compile(r"\.(svg|html?|ipynb|pdf)")
_PICTURE_IN_PAGE = re.compile(rb'data:image/|"image/(png|jpeg)"|/Subtype\s*/Image')
_SCALP = re.compile(
    r"[lr]h\.(sm)?seghead|.*outer_skin(\.surf|_surface)|.*-head(-\w+)?\.fif|.*(scalp|skin).*\.gii"
)


def obstacle(path: Path, name: str) -> Outcome | None:
    """Why this file cannot be shared as it is; None if it shows no face.

    What may be a scan is refused, which fails the run. What only goes with scans is left out.
    """
    try:
        if not path.is_file():
            what = "This is a link to nothing, a folder that cannot be listed, or a device."
            return Outcome(name, "refused", what, fix="Fetch it, or check its permissions.")
        path.open("rb").close()
        if _shows_head(path, name):
            return Outcome(name, "left_out", "A picture, film or scalp surface may show a face.")
    except OSError as error:
        what = f"This file cannot be read ({error.strerror})."
        return Outcome(name, "refused", what, fix="Check its permissions.")
    if format_of(path) == "dicom":
        return Outcome(name, "left_out", "DICOM with no image may hold names and old UIDs.")
    if holds_images(path):
        what = "This archive or image format is not read, and may hold a face."
        return Outcome(name, "refused", what, fix="Unpack it, convert it to NIfTI, or remove it.")
    return None


def _shows_head(path: Path, name: str) -> bool:
    if name.startswith("stimuli/") or path.name.startswith("._"):
        return False
    suffix = path.suffix.lower()
    if _PAGE.fullmatch(suffix):
        return bool(_PICTURE_IN_PAGE.search(path.read_bytes()))
    return bool(_PICTURE.fullmatch(suffix) or _SCALP.fullmatch(path.name.lower()))


def copy_other(path: Path, name: str, target: Path) -> Outcome:
    if stopped := obstacle(path, name):
        return stopped
    try:
        fields = sidecar_identifiers(path) if is_sidecar(path) else []
    except InputError as error:
        return refusal(name, error.problems[0])
    with drafts_of([target]) as (draft,):
        if fields:
            draft.write_bytes(scrubbed(path))
        else:
            shutil.copyfile(path, draft)
    if fields:
        return Outcome(name, "scrubbed", f"Cleared: {listing(fields)}.")
    return Outcome(name, "copied")
