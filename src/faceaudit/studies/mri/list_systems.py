"""The study's matching with a system that gives candidate lists, as Azure Face did for it."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from faceaudit.errors import InputError, refuse
from faceaudit.inputs.images import Pixels
from faceaudit.notes import Note, for_board
from faceaudit.progress import Progress
from faceaudit.studies.mri.matching import Scores
from faceaudit.studies.mri.people import Person, map_people
from faceaudit.studies.mri.portraits import Enrolled, Portraits, Sitting, Vectors, as_rgb
from faceaudit.studies.mri.render import SIDE
from faceaudit.systems.lists import open_gallery
from faceaudit.systems.protocol import Candidates, ListSystem
from faceaudit.systems.workers import map_on_all_cores


class _Pictures(NamedTuple):
    """By condition. Everyone's renders are held at once, so they are compressed."""

    probes: dict[str, list[Pixels]]
    renders: dict[str, list[bytes]]
    repaired: bool
    unplaced: int


def match_by_lists(
    system: ListSystem,
    people: Sequence[Person],
    sit: Callable[[Person], Sitting],
    notes: list[Note],
    progress: Progress,
) -> tuple[list[Portraits], dict[str, Scores]]:
    """Each gallery's scores, and portraits whose vectors say only which pictures were usable."""
    if system.lower_is_closer:
        raise _no_confidences(system)
    # Everything is drawn first, so that a bad file stops the run before any upload.
    pictures = map_people(partial(_draw, sit), people, map_on_all_cores, "Rendering", progress)
    names = [f"person-{at}" for at in range(len(people))]
    scores, enrolled = {}, {}
    for condition in pictures[0].renders:
        with open_gallery(system, notes) as gallery:
            usable, lists = [], []
            for name, own in zip(names, pictures, strict=True):
                renders = map(_unpacked, own.renders[condition])
                usable.append([gallery.enrol(name, image) for image in renders])
                progress("Enrolling", len(usable), len(people))
            for own in pictures:
                lists.append(gallery.search(own.probes[condition]))
                progress("Searching", len(lists), len(people))
        if any(score < 0 for own in lists for found in own for _, score in found or []):
            raise _no_confidences(system)
        enrolled[condition] = [Enrolled(_marks(own), 0) for own in usable]
        unlisted = {name: 0.0 if name in gallery.names else -np.inf for name in names}
        scores[condition] = Scores([np.array([_row(f, unlisted) for f in own]) for own in lists])
    notes.append(
        for_board(
            "cut_lists",
            "{system} gives up to {n} candidates a probe; a scan that is not among them scores 0, "
            "and narrower searches are cut from the same lists. Renders in which it found no face "
            "were not enrolled, which does not show that they are safe.",
            system=system.name,
            n=system.list_length,
        )
    )
    portraits = [
        Portraits(
            {name: _marks(~np.isnan(found.of[at][:, 0])) for name, found in scores.items()},
            {name: everyone[at] for name, everyone in enrolled.items()},
            own.repaired,
            own.unplaced,
        )
        for at, own in enumerate(pictures)
    ]
    return portraits, scores


def _no_confidences(system: ListSystem) -> InputError:
    return refuse(
        f"The scores of {system.name} cannot be summed over lists that leave people out.",
        "Use a system whose scores are confidences: 0 or more, and higher when closer.",
    )


def _row(found: Candidates | None, unlisted: dict[str, float]) -> list[float]:
    return [np.nan] * len(unlisted) if found is None else [*(unlisted | dict(found)).values()]


def _marks(usable: Sequence[bool] | np.ndarray) -> Vectors:
    return np.where(usable, 0, np.nan).astype(np.float32)[:, None]


def _draw(sit: Callable[[Person], Sitting], person: Person) -> _Pictures:
    sitting, renders = sit(person), {}
    probes: dict[str, list[Pixels]] = {}
    for pictures, heads, views in sitting.rounds:
        probes |= {name: [picture for _, picture in pictures] for name in heads}
        for name, head in heads.items():
            renders[name] = [zlib.compress(one[..., 0].tobytes()) for one in head.pictures(views)]
    return _Pictures(probes, renders, sitting.repaired, sitting.unplaced)


def _unpacked(render: bytes) -> Pixels:
    return as_rgb(np.frombuffer(zlib.decompress(render), np.uint8).reshape(SIDE, SIDE))
