"""Running a system that gives candidate lists, and checking what it returns."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from faceaudit.errors import InputError, Problem, Problems, refuse
from faceaudit.inputs.images import Pixels
from faceaudit.memory import as_decimal
from faceaudit.notes import Note, for_board
from faceaudit.systems.protocol import Candidates, ListGallery, ListSystem, check_system

BATCH = 10


def check_permitted(system: ListSystem, allow_upload: bool) -> None:
    """Refuse, with every reason at once, a system that may not or cannot run."""
    check_system(system)
    problems = Problems()
    if system.uploads and not allow_upload:
        what = f"The system {system.name!r} would send face images off this machine."
        fix = "If the people in them have agreed to that, add --allow-upload."
        problems.append(Problem(f"{what} Nothing was sent.", fix))
    if check_ready := getattr(system, "check_ready", None):
        problems.attempt(check_ready)
    problems.raise_any()


def with_checkpoint(system: ListSystem, folder: Path | None) -> ListSystem:
    """``system`` for one run, which keeps its progress in ``folder`` and carries on from it."""
    if folder is None:
        return system
    if not (resuming := getattr(system, "resuming", None)):
        raise refuse(f"The system {system.name!r} keeps no checkpoint.", "Drop --checkpoint.")
    resumable: ListSystem = resuming(folder)
    return resumable


class CheckedGallery:
    """A system's gallery, whose answers are refused unless they keep to the protocol."""

    def __init__(self, system: ListSystem, gallery: ListGallery) -> None:
        self._system, self._gallery = system, gallery
        self.names: set[str] = set()

    def enrol(self, name: str, image: Pixels) -> bool:
        done = self._gallery.enrol(name, image)
        if not isinstance(done, bool | np.bool_):
            raise self._fault(f"{done!r} from enrol(), not True or False")
        if done:
            self.names.add(name)
        return bool(done)

    def search(self, images: Sequence[Pixels]) -> list[Candidates | None]:
        answers = self._gallery.search(images) if images else []
        try:
            lists = [
                None
                if answer is None
                else [(name, float(as_decimal(score))) for name, score in answer]
                for answer in answers
            ]
        except (TypeError, ValueError) as error:
            raise self._fault("something other than lists of (name, score)") from error
        if len(lists) != len(images):
            raise self._fault(f"{len(lists)} lists for {len(images)} images")
        for found in filter(None, lists):
            self._check(found)
        return [*lists]

    def _check(self, found: Candidates) -> None:
        names, scores = zip(*found, strict=True)
        if not all(isinstance(name, str) and name in self.names for name in names):
            raise self._fault("a candidate who was not enrolled in this gallery")
        if len(set(names)) < len(names):
            raise self._fault("one candidate twice in a list")
        if len(names) > self._system.list_length:
            raise self._fault("more candidates than its list_length")
        if not all(map(math.isfinite, scores)):
            raise self._fault("a score that is infinite or NaN")
        if list(scores) != sorted(scores, reverse=not self._system.lower_is_closer):
            raise self._fault("a list that is not best first, going by its lower_is_closer")

    def _fault(self, what: str) -> InputError:
        return refuse(
            f"The system {self._system.name!r} returned {what}.",
            "Make it keep to faceaudit.ListSystem.",
        )


@contextmanager
def open_gallery(system: ListSystem, notes: list[Note]) -> Iterator[CheckedGallery]:
    """A new gallery. Once it is closed, whatever it has to report is added to ``notes``."""
    with system.gallery() as gallery:
        yield CheckedGallery(system, gallery)
    # A plug-in gives plain sentences, and may be telling of faces that it lost or still holds.
    said = [for_board("from_system", "{text}", text=text) for text in getattr(gallery, "notes", [])]
    notes += [note for note in said if note not in notes]
