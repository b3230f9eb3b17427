"""A file of one gallery's answers, from which a stopped run carries on.

Its first line names the person group. Each later line is one enrolment or one batch of searches,
and the last two say that the gallery is finished and its group deleted. It holds no images,
templates or subject ids, but it does hold hashes of images and people's scores.
"""

import hashlib
import re
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from faceaudit.errors import InputError, refuse, unreadable
from faceaudit.files import clear_drafts, write_private
from faceaudit.inputs.images import Pixels
from faceaudit.systems.protocol import Candidates
from faceaudit.text import listing

if TYPE_CHECKING:  # It imports Azure's SDK, which `forget` must not need.
    from faceaudit.systems.azure.group import PersonGroup

_FINISHED, _DELETED = b'"finished"', b'"deleted"'


class _Header(BaseModel):
    format: Literal[1] = 1
    group: str
    """Empty once ``forget`` has cleared a file whose group was deleted."""
    service: dict[str, str]


class _Step(BaseModel):
    asked: str
    """A hash of the images, and of the name that one was enrolled under."""
    name: str | None = None
    person: str | None = None
    face: str | None = None
    lists: list[list[tuple[str, float]] | None] = []


class Checkpoint:
    """One gallery's file. ``service`` is whatever must be the same for its answers to hold."""

    def __init__(self, path: Path, service: Mapping[str, str]) -> None:
        self.path, self._service = path, dict(service)
        self.group: str | None = None
        self.steps: deque[_Step] = deque()
        self.finished = self.deleted = False
        if path.exists():
            self._read()

    def start(self, group: str) -> None:
        """Begin the file anew, for a group that is about to be made."""
        self.group, self.finished = group, False
        self.steps.clear()
        header = _Header(group=group, service=self._service)
        write_private(self.path, header.model_dump_json().encode() + b"\n")

    def abandon(self) -> None:
        """Undo ``start``, for a group that was never made."""
        self.group = None
        self.path.unlink()

    def add(self, step: _Step) -> None:
        self._append(step.model_dump_json(exclude_defaults=True).encode())

    def finish(self) -> None:
        if not self.finished:
            self._append(_FINISHED)
            self.finished = True

    def note_deleted(self) -> None:
        self._append(_DELETED)

    def recall(self, asked: str) -> _Step | None:
        """The next recorded step, which must be this one; None if the service has to be asked."""
        if not (self.steps or self.finished):
            return None
        if not self.steps or self.steps[0].asked != asked:
            raise self._unfit("is of other images, or of another order or gallery")
        return self.steps.popleft()

    def _append(self, line: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(line + b"\n")

    def _read(self) -> None:
        try:
            # What follows the last newline was being written when the run stopped.
            *lines, torn = self.path.read_bytes().split(b"\n")
        except OSError as error:
            raise unreadable(self.path, error) from error
        self.deleted = lines[-2:] == [_FINISHED, _DELETED]
        self.finished = self.deleted or lines[-1:] == [_FINISHED]
        steps = lines[1 : len(lines) - self.finished - self.deleted]
        try:
            header = _Header.model_validate_json(lines[0] if lines else b"")
            self.group = header.group
            self.steps += map(_Step.model_validate_json, steps)
        except ValidationError as error:
            raise self._unfit("is damaged, or of a later release") from error
        if header.service != self._service:
            raise self._unfit("is of another Azure resource, or of other models")
        if torn:
            write_private(self.path, b"".join(line + b"\n" for line in lines))

    def _unfit(self, how: str) -> InputError:
        fix = "Run the command that made it, or name a new folder with --checkpoint."
        if self.group and not self.finished:
            fix += f" Its person group {self.group} may still hold face templates."
        return refuse(f"This checkpoint {how}.", fix, self.path)


class Resumed:
    """A gallery that gives a checkpoint's answers while they last, and then adds the service's."""

    def __init__(self, group: "PersonGroup", checkpoint: Checkpoint) -> None:
        self._group, self._checkpoint = group, checkpoint
        self.notes = group.notes
        for step in checkpoint.steps:
            if step.name and step.person:
                group.remember(step.name, step.person, step.face)
        if checkpoint.steps:
            self.notes.append("Some of Azure Face's answers come from an earlier run's checkpoint.")

    def enrol(self, name: str, image: Pixels) -> bool:
        asked = _digest(name, [image])
        if (step := self._checkpoint.recall(asked)) is None:
            enrolled = self._group.enrol(name, image)
            step = _Step(asked=asked)
            if person := self._group.people.get(name):
                face = person.faces[-1] if enrolled else None
                step = _Step(asked=asked, name=name, person=person.id, face=face)
            self._checkpoint.add(step)
        return step.face is not None

    def search(self, images: Sequence[Pixels]) -> Sequence[Candidates | None]:
        asked = _digest(None, images)
        if (step := self._checkpoint.recall(asked)) is None:
            lists = [None if found is None else [*found] for found in self._group.search(images)]
            self._checkpoint.add(step := _Step(asked=asked, lists=lists))
        return step.lists


def _digest(name: str | None, images: Sequence[Pixels]) -> str:
    digest = hashlib.sha256(repr((name, [image.shape for image in images])).encode())
    for image in images:
        digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()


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
            write_private(file, header.model_dump_json().encode() + b"\n")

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
    try:
        lines = file.read_bytes().splitlines() or [b""]
        header = _Header.model_validate_json(lines[0])
    except OSError as error:
        raise unreadable(file, error) from error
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
