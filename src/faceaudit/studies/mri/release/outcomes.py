"""What becomes of each file in defacing, and which files other than scans can be shared."""

import re
import shutil
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from faceaudit.errors import InputError, Problem
from faceaudit.studies.mri.scans.files import holds_images
from faceaudit.studies.mri.scans.files.clearing import USUAL, Clearing
from faceaudit.studies.mri.scans.files.kinds import format_of
from faceaudit.studies.mri.scans.files.sidecars import (
    OfSubject,
    is_sidecar,
    scrub,
    sidecar_identifiers,
)
from faceaudit.studies.mri.scans.files.strays import why_personal
from faceaudit.studies.mri.scans.files.streams import NotText, drafts_of
from faceaudit.text import count, listing, printable

Status = Literal["defaced", "uncut", "copied", "scrubbed", "left_out", "refused"]

_WAY_ON = "If you have looked and it is safe, say so with --decisions."
_PICTURE = re.compile(
    r"\.(jpe?g|jp2|png|gif|bmp|webp|hei[cf]|avif|p[gp]m|mp4|avi|mov|mkv|webm|mpe?g)"
)
_UID_OR_DATE = re.compile(r"\d+(\.\d+){4}|(?<!\d)(19|20)\d\d[-_.]?(0[1-9]|1[0-2])[-_.]?[0-3]\d")
_PAGE = re.compile(r"\.(svg|html?|ipynb|pdf)")
_PICTURE_IN_PAGE = re.compile(rb'data:image/|"image/(png|jpeg)"|/Subtype\s*/Image')
_SCALP = re.compile(
    r"[lr]h\.(sm)?seghead|.*outer_skin(\.surf|_surface)|.*-head(-\w+)?\.fif|.*(scalp|skin).*\.gii"
)


@dataclass(frozen=True)
class Outcome:
    """``name`` is relative to the input. ``confidence`` is that of the head's placement."""

    name: str
    status: Status
    reason: str = ""
    confidence: float | None = None
    fix: str = ""
    to_template: list[list[float]] | None = None
    """The placement that was used, from the scan's world to MNI millimetres."""
    dropped: str = ""
    """What the copy lost that is no identifier."""
    caution: str = ""
    """Why its placement calls for a close look, if it does."""

    @property
    def is_written(self) -> bool:
        return self.status not in ("left_out", "refused")


def refusal(name: str, problem: Problem) -> Outcome:
    return Outcome(name, "refused", problem.what, fix=problem.fix)


@dataclass(frozen=True)
class Defaced:
    """Every scan and every other file of the input is in ``scans`` or ``others``."""

    output: Path
    scans: list[Outcome]
    others: list[Outcome]
    resumed: int
    notes: list[str]

    def having(self, status: Status) -> list[Outcome]:
        return [outcome for outcome in (*self.scans, *self.others) if outcome.status == status]


class NotDefaced(Exception):
    """Some scan, or a file that may hold one, was not written. The rest is in ``result``."""

    def __init__(self, result: Defaced) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        refused = self.result.having("refused")
        lines = [printable(f"{outcome.name}: {outcome.reason}") for outcome in refused]
        return "\n".join([f"{count(len(refused), 'file')} could not be defaced.", *lines])


def obstacle(path: Path, name: str, clearing: Clearing = USUAL) -> Outcome | None:
    """Why this file cannot be shared as it is; None if no face or name is seen in it.

    What may be a scan is refused, which fails the run. What only goes with scans is left out.
    """
    try:
        if not path.is_file():
            what = "This is a link to nothing, a folder that cannot be listed, or a device."
            return Outcome(name, "refused", what, fix="Fetch it, or check its permissions.")
        path.open("rb").close()
        if _shows_head(path, name):
            what = "A picture, film or scalp surface may show a face."
        elif format_of(path) == "dicom":
            what = "DICOM with no image may hold names and old UIDs."
        elif holds_images(path):
            what = "This archive or image format is not read, and may hold a face."
            fix = f"Unpack it, convert it to NIfTI, or remove it. {_WAY_ON}"
            return Outcome(name, "refused", what, fix=fix)
        elif is_sidecar(path):
            return None
        else:
            what = why_personal(path, clearing, is_stimulus=_is_exempt(path, name)) or ""
    except NotText:
        what = "This binary file is of no known kind, and may hold a face or a name."
        return Outcome(name, "refused", what, fix=f"Remove it. {_WAY_ON}")
    except (OSError, EOFError, zlib.error) as error:
        what = f"This file cannot be read ({getattr(error, 'strerror', None) or 'it is damaged'})."
        return Outcome(name, "refused", what, fix="Check its permissions, or copy it again.")
    return Outcome(name, "left_out", f"{what} {_WAY_ON}") if what else None


def judge_other(
    path: Path, name: str, clearing: Clearing = USUAL
) -> tuple[Literal["fail", "unreadable"], str] | None:
    """A check's verdict and reason for a file that is no scan; None if it passes."""
    if stopped := obstacle(path, name, clearing):
        is_seen = stopped.reason.startswith(("This text", "This table"))
        return "fail" if is_seen else "unreadable", f"{stopped.reason} {stopped.fix}".strip()
    try:
        fields = sidecar_identifiers(path, clearing) if is_sidecar(path) else []
    except InputError as error:
        return "unreadable", f"{error.problems[0].what} {error.problems[0].fix} {_WAY_ON}"
    if not fields:
        return None
    return "fail", f"A name, date, id, address or age over 89 may be in {listing(fields)}."


def _is_exempt(path: Path, name: str) -> bool:
    return name.startswith("stimuli/") or path.name.startswith("._")


def dated_names(names: Iterable[str]) -> list[str]:
    """A warning, if these paths seem to hold a date or a UID."""
    if not (dated := [name for name in names if _UID_OR_DATE.search(name)]):
        return []
    return [
        f"File names are kept, and a date or UID seems to be in {len(dated):,} of them, "
        f"such as {dated[0]}. Rename before sharing."
    ]


def _shows_head(path: Path, name: str) -> bool:
    if _is_exempt(path, name):
        return False
    suffix = path.suffix.lower()
    if _PAGE.fullmatch(suffix):
        return bool(_PICTURE_IN_PAGE.search(path.read_bytes()))
    return bool(_PICTURE.fullmatch(suffix) or _SCALP.fullmatch(path.name.lower()))


def copy_other(
    path: Path,
    name: str,
    target: Path,
    clearing: Clearing = USUAL,
    of_subject: OfSubject | None = None,
) -> Outcome:
    """Copy a file that is no scan. ``of_subject`` gives the rules for each row of a table."""
    if stopped := obstacle(path, name, clearing):
        return stopped
    try:
        changes, content = scrub(path, clearing, of_subject) if is_sidecar(path) else ({}, b"")
    except InputError as error:
        problem = error.problems[0]
        return Outcome(name, "refused", problem.what, fix=f"{problem.fix} {_WAY_ON}")
    with drafts_of([target]) as (draft,):
        if changes:
            draft.write_bytes(content)
        else:
            shutil.copyfile(path, draft)
    said = [
        f"{done}: {listing(sorted(key for key in changes if done in changes[key]))}."
        for done in sorted(set().union(*changes.values()))
    ]
    return Outcome(name, "scrubbed" if changes else "copied", " ".join(said))
