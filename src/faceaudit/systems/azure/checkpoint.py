"""A file of one gallery's answers, from which a stopped run carries on.

Its first line names the person group. Each later line is one enrolment or one batch of searches,
and the last two say that the gallery is finished and its group deleted. It holds no images,
templates or subject ids, but it does hold hashes of images and people's scores.

``forget`` uses this module, so it must not need Azure's SDK.
"""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from faceaudit.errors import InputError, refuse
from faceaudit.files import clear_drafts, reading, write_private
from faceaudit.inputs.images import Pixels
from faceaudit.notes import listing
from faceaudit.systems.protocol import Candidates

_FINISHED, _DELETED = b'"finished"', b'"deleted"'


class _Header(BaseModel):
    format: Literal[1] = 1
    group: str
    """Empty once ``forget`` has cleared a file whose group was deleted."""
    service: dict[str, str]

    def write(self, file: Path) -> None:
        """Make this the file's only line."""
        write_private(file, self.model_dump_json().encode() + b"\n")


class Step(BaseModel):
    """The service's answer to one enrolment, or to one batch of searches."""

    asked: str = ""
    """A hash of the images, and of the name that one was enrolled under."""
    name: str | None = None
    person: str | None = None
    face: str | None = None
    lists: list[Candidates | None] = []


class Checkpoint:
    """One gallery's progress. With no ``path`` it is not saved, so the run cannot be resumed.

    ``service`` is whatever must be the same for saved answers to hold.
    """

    def __init__(self, path: Path | None, service: Mapping[str, str]) -> None:
        self.path, self._service = path, dict(service)
        self.group: str | None = None
        self.steps: deque[Step] = deque()
        self.finished = self.deleted = False
        if path and path.exists():
            self._read(path)

    def start(self, group: str) -> None:
        """Begin anew, for a group that is about to be made."""
        self.group = group
        self.steps.clear()
        if self.path:
            _Header(group=group, service=self._service).write(self.path)

    def abandon(self) -> None:
        """Undo ``start``, for a group that was never made."""
        self.group = None
        if self.path:
            self.path.unlink()

    def answer(self, name: str | None, images: Sequence[Pixels], ask: Callable[[], Step]) -> Step:
        """The next saved step, which must be of these images; or what ``ask`` gives after them."""
        digest = hashlib.sha256(repr((name, [image.shape for image in images])).encode())
        for image in images:
            digest.update(np.ascontiguousarray(image).data)
        if self.steps and self.steps[0].asked == digest.hexdigest():
            return self.steps.popleft()
        if self.steps or self.finished:
            raise self._unfit("is of other images, or of another order or gallery")
        step = ask()
        step.asked = digest.hexdigest()
        self._append(step.model_dump_json(exclude_defaults=True).encode())
        return step

    def finish(self) -> None:
        if not self.finished:
            self._append(_FINISHED)
            self.finished = True

    def note_deleted(self) -> None:
        self.deleted = True
        self._append(_DELETED)

    def _append(self, line: bytes) -> None:
        if self.path:
            with self.path.open("ab") as file:
                file.write(line + b"\n")

    def _read(self, path: Path) -> None:
        # What follows the last newline was being written when the run stopped.
        *lines, torn = _content(path).split(b"\n")
        self.deleted = lines[-2:] == [_FINISHED, _DELETED]
        self.finished = self.deleted or lines[-1:] == [_FINISHED]
        steps = lines[1 : len(lines) - self.finished - self.deleted]
        try:
            header = _Header.model_validate_json(lines[0] if lines else b"")
            self.group = header.group
            self.steps += map(Step.model_validate_json, steps)
        except ValidationError as error:
            raise self._unfit("is damaged, or of a later release") from error
        if header.service != self._service:
            raise self._unfit("is of another Azure resource, or of other models")
        if torn:
            write_private(path, b"".join(line + b"\n" for line in lines))

    def _unfit(self, how: str) -> InputError:
        fix = "Run the command that made it, or name a new folder with --checkpoint."
        if self.group and not self.finished:
            fix += f" Its person group {self.group} may still hold face templates."
        return refuse(f"This checkpoint {how}.", fix, self.path)


def checkpoint_files(folder: Path) -> list[Path]:
    """The files that ``--checkpoint`` wrote in ``folder``, one for each gallery."""
    files = folder.glob("gallery-*.jsonl")
    return sorted(file for file in files if re.fullmatch(r"gallery-\d+", file.stem))


class CheckpointFolder:
    """A checkpoint as ``forget`` sees it. Hold the folder's lock while using it.

    Nothing in it says which answers are whose, so all are erased. Each file keeps its first line,
    which may be the only record of a group that is still in the cloud. A run that resumes from that
    line empties the group, enrols afresh, and deletes the group at its end.
    """

    def __init__(self, folder: Path) -> None:
        self.headers = {file: _header_to_keep(file) for file in checkpoint_files(folder)}

    def erase(self) -> None:
        for file, header in self.headers.items():
            clear_drafts(file)
            header.write(file)

    @property
    def erased(self) -> str:
        """What to say after ``erase``."""
        said = (
            "erased everyone's answers from this checkpoint, since it does not say whose they are. "
            "The next run will ask the service again."
        )
        if groups := [header.group for header in self.headers.values() if header.group]:
            said += (
                f" Azure may still hold their face templates, in {listing(groups)}. Delete each "
                "such large person group yourself, or finish the audit without this person and "
                "with this checkpoint, which keeps only the groups' names."
            )
        return said


def _header_to_keep(file: Path) -> _Header:
    """A file's first line, without the group's name if the file says that it was deleted."""
    lines = _content(file).splitlines() or [b""]
    try:
        header = _Header.model_validate_json(lines[0])
    except ValidationError as error:
        raise refuse(
            "This checkpoint is damaged, or of a later release, so its person group is not known.",
            "Delete the file, and any group in Azure whose name starts with faceaudit- and that no "
            "run is to finish. Nothing was changed.",
            file,
        ) from error
    if lines[-2:] == [_FINISHED, _DELETED]:
        header.group = ""
    return header


def _content(file: Path) -> bytes:
    with reading(file):
        return file.read_bytes()
