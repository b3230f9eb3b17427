"""A file of one gallery's answers, from which a stopped run carries on.

Its first line names the person group. Each later line is one enrolment or one batch of searches,
and the last two say that the gallery is finished and its group deleted. It holds no images,
templates or subject ids.
"""

import hashlib
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from faceaudit.errors import InputError, refuse, unreadable
from faceaudit.files import write_private
from faceaudit.inputs.images import Pixels
from faceaudit.systems.azure.group import PersonGroup
from faceaudit.systems.protocol import Candidates

_FINISHED, _DELETED = b'"finished"', b'"deleted"'


class _Header(BaseModel):
    format: Literal[1] = 1
    group: str
    service: dict[str, str]


class _Step(BaseModel):
    asked: str
    """A hash of the images, and of the name that one was enrolled under."""
    name: str | None = None
    person: str | None = None
    face: str | None = None
    lists: list[list[tuple[str, float]] | None] = []


class Checkpoint:
    """``service`` is whatever must be the same for the answers in ``path`` to hold."""

    def __init__(self, path: Path, service: Mapping[str, str]) -> None:
        self.path, self._service = path, dict(service)
        self.group: str | None = None
        self.steps: deque[_Step] = deque()
        self.finished = self.deleted = False
        if path.exists():
            self._read()

    def start(self, group: str) -> None:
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

    def __init__(self, group: PersonGroup, checkpoint: Checkpoint) -> None:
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
