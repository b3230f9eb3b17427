"""Checking systems: whether the built-in ones are ready, and whether one keeps to its protocol.

Both serve ``faceaudit systems``.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from faceaudit.compute.devices import warn_of_mixed_builds
from faceaudit.errors import InputError, Problems, names_arguments, refuse
from faceaudit.files import StrPath
from faceaudit.inputs.embeddings import ROUNDING, alike
from faceaudit.inputs.images import Pixels, UnreadableImage, read_image
from faceaudit.memory import EmbeddingMetric
from faceaudit.systems import BUILT_IN, GivenSystem, load_system, models_folder
from faceaudit.systems.detectors import NAMES, load_detector
from faceaudit.systems.protocol import (
    Candidates,
    ListSystem,
    System,
    check_permitted,
    embed_checked,
    is_list_system,
    open_gallery,
)
from faceaudit.systems.weights import only_listing

_Checks = dict[str, Callable[[], str | None]]
"""For each rule, a check that gives what is wrong, or None."""

_BATCH, _MOST_PHOTOS = 16, 8
_NO_FACE = "It found no face in image {}. Try it on clear photographs, named with --photo."


def what_systems_lack(models: Path | None) -> dict[str, Problems]:
    """What each built-in system lacks on this machine. Nothing is downloaded."""

    def check(name: str, models: Path | None) -> None:
        if is_list_system(system := load_system(name, models)):
            check_permitted(system, allow_upload=True)

    warn_of_mixed_builds()
    return _lacks(BUILT_IN, check, models)


def what_detectors_lack(models: Path | None) -> dict[str, Problems]:
    """What each detector lacks on this machine. Nothing is downloaded."""
    return _lacks(NAMES, load_detector, models)


def _lacks(
    names: Iterable[str], load: Callable[[str, Path | None], object], models: Path | None
) -> dict[str, Problems]:
    lacks = {name: Problems() for name in names}
    with only_listing():
        for name, problems in lacks.items():
            problems.attempt(partial(load, name, models_folder(models)))
    return lacks


@dataclass(frozen=True)
class Conformance:
    """For each rule that was checked, how it was broken, or None. True if none was."""

    checks: dict[str, str | None]

    @property
    def failures(self) -> dict[str, str]:
        return {rule: fault for rule, fault in self.checks.items() if fault}

    def __bool__(self) -> bool:
        return not self.failures


@names_arguments
def check_conformance(
    system: GivenSystem,
    photos: Sequence[StrPath] = (),
    *,
    models: StrPath | None = None,
    detector: str | None = None,
    device: str = "cpu",
    allow_upload: bool = False,
    metric: EmbeddingMetric | None = None,
) -> Conformance:
    """Try a system on a few images, and say which rules of its protocol it breaks.

    Parameters
    ----------
    system : str, System, ListSystem or callable
        A name, a TOML description, ``module:object``, an object, or a function of a list of images.
    photos : sequence of paths, optional
        Two to eight photographs, each of another person. By default, three drawn faces.
    models : path, optional
        The folder of a built-in system's weights.
    detector : str, optional
        The detector for a built-in system.
    device : {"cpu", "cuda"}, optional
        Where a built-in system runs.
    allow_upload : bool, optional
        Whether a system may send the images off this machine.
    metric : {"cosine", "l2", "dot"}, optional
        How a plain function's embeddings are compared.

    Returns
    -------
    Conformance
        True if every rule was kept. Its ``failures`` map each broken rule to what went wrong.

    Raises
    ------
    InputError
        If the system cannot be loaded, or lacks a member of its protocol.

    Examples
    --------
    >>> import faceaudit
    >>> def mean_colour(images):
    ...     return [image.mean(axis=(0, 1)) for image in images]
    >>> bool(faceaudit.check_conformance(mean_colour, metric="l2"))
    True
    >>> faceaudit.check_conformance(lambda images: [[1, 2]] * len(images), metric="l2").failures
    {'tells different faces apart': 'Two images got the same embedding.'}
    """
    faces = _pictures(list(photos))
    loaded = load_system(system, Path(models) if models else None, detector, device, metric)
    if isinstance(loaded, System):
        checks = _embedding_checks(loaded, faces)
    else:
        check_permitted(loaded, allow_upload)
        checks = _list_checks(loaded, faces)
    steady = partial(_provenance, loaded, dict(loaded.provenance))
    checks["keeps its provenance steady and free of paths"] = steady
    outcomes: dict[str, str | None] = {}
    for rule, check in checks.items():
        outcomes[rule] = _outcome(check)
        if len(outcomes) == 1 and outcomes[rule]:  # The others build on the first.
            break
    return Conformance(outcomes)


def _provenance(system: System | ListSystem, before: dict[str, str]) -> str | None:
    if dict(system.provenance) != before:
        return "It changed during use, so no store could be reused."
    paths = [text for pair in before.items() for text in pair if Path(text).is_absolute()]
    return f"Reports would show {paths[0]}." if paths else None


def _outcome(check: Callable[[], str | None]) -> str | None:
    """Run a check, taking any exception as its failure."""
    try:
        return check()
    except InputError as error:  # What an audit would refuse.
        return " ".join(problem.fault for problem in error.problems)
    except Exception as error:  # Its author's code may raise anything.
        return f"{type(error).__name__}: {error}"


def _embedding_checks(system: System, faces: list[Pixels]) -> _Checks:
    """The checks of a system that gives embeddings."""

    def embed(images: Sequence[Pixels]) -> NDArray[np.float32]:
        names = [Path(f"image {at + 1}") for at in range(len(images))]
        return embed_checked(system, [image.copy() for image in images], names)

    @cache
    def alone() -> NDArray[np.float32]:
        return np.vstack([embed([face]) for face in faces])

    def usable() -> str | None:
        missed = np.flatnonzero(np.isnan(alone()[:, 0]))
        return _NO_FACE.format(missed[0] + 1) if missed.size else None

    def distinct() -> str | None:
        if len(np.unique(alone(), axis=0)) < len(faces):
            return "Two images got the same embedding."
        close = np.triu(alike(alone(), alone(), system.metric), 1).any()
        return "Two images got embeddings that differ only by rounding." if close else None

    def unmoved(order: list[int], after: Sequence[Pixels] = ()) -> str | None:
        """These faces, in one batch ``after`` other images, must embed as they did alone."""
        got, wanted = embed([*after, *(faces[at] for at in order)])[len(after) :], alone()[order]
        share = (np.linalg.norm(got - wanted, axis=1) / np.linalg.norm(wanted, axis=1)).max()
        if np.isnan(share):
            return "It lost a face that it had found before."
        return f"An embedding moved by {share:.1%} of its length." if share > ROUNDING else None

    def untouched() -> str | None:
        given = [face.copy() for face in faces]
        system.embed(given)
        return None if all(map(np.array_equal, given, faces)) else "It wrote over an image."

    backwards = [at % len(faces) for at in reversed(range(_BATCH))]
    return {
        "gives one usable row for each face": usable,
        "tells different faces apart": distinct,
        "gives the same embedding again": lambda: unmoved([0]),
        "gives the same embedding in any batch and order": lambda: unmoved(backwards),
        "keeps a row for an image with no face": lambda: unmoved([0], after=_blanks()),
        "leaves its images as they were": untouched,
    }


def _list_checks(system: ListSystem, faces: list[Pixels]) -> _Checks:
    """The checks of a system that gives candidate lists."""
    return {
        "lists enrolled people once each, best first": lambda: _searches(system, faces),
        "keeps an answer for an image with no face": lambda: _no_face(system, faces[0]),
        "starts each gallery empty": lambda: _starts_empty(system, faces),
        "lets a failure out of a gallery's block": lambda: _propagates_errors(system),
    }


def _searches(system: ListSystem, faces: list[Pixels]) -> str | None:
    """Each enrolled image must find its own person first."""
    names = [f"person-{at + 1}" for at in range(len(faces))]
    with open_gallery(system, []) as gallery:
        for at, (name, face) in enumerate(zip(names, faces, strict=True)):
            if not gallery.enrol(name, face.copy()):
                return _NO_FACE.format(at + 1)
            if at == 0:  # A second image of one person, and a search before the rest are enrolled.
                gallery.enrol(name, face[:, ::-1].copy())
                gallery.search([face.copy()])
        answers = gallery.search([face.copy() for face in faces])
    return next(filter(None, map(_not_first, names, answers)), None)


def _not_first(mate: str, answer: Candidates | None) -> str | None:
    if not answer:
        return "An enrolled image got no candidates."
    return None if answer[0][0] == mate else "An enrolled image did not find its own person first."


def _no_face(system: ListSystem, face: Pixels) -> str | None:
    """Images with no face must not shift the answers for the others."""
    with open_gallery(system, []) as gallery:
        gallery.enrol("person-1", face.copy())
        answers = gallery.search([*_blanks(), face.copy()])
        gallery.enrol("nobody", _blanks()[0])
    return _not_first("person-1", answers[-1])


def _starts_empty(system: ListSystem, faces: list[Pixels]) -> str | None:
    """A new gallery must hold nobody from an earlier one."""
    with system.gallery() as gallery:
        gallery.enrol("newcomer", faces[1].copy())
        (answer,) = gallery.search([faces[0].copy()])
    left = [name for name, _ in answer or () if name != "newcomer"]
    return f"{left[0]!r} was left from an earlier gallery." if left else None


class _Stopped(Exception):
    pass


def _propagates_errors(system: ListSystem) -> str | None:
    """An exception inside a gallery's ``with`` block must come out of it."""
    try:
        with system.gallery():
            raise _Stopped
    except _Stopped:
        return None
    return "It swallowed an exception, so a broken audit would look finished."


def _pictures(photos: Sequence[StrPath]) -> list[Pixels]:
    """The images to check on: the user's photographs, or else three drawn faces."""
    if not photos:
        return [_drawn(*face) for face in ((38, 60, 225), (44, 52, 150), (34, 68, 190))]
    if not 2 <= len(photos) <= _MOST_PHOTOS:
        what = f"The check takes 2 to {_MOST_PHOTOS} photographs, not {len(photos)}."
        raise refuse(what, "Name one for each of a few people.")
    images = []
    for photo in map(Path, photos):
        try:
            images.append(read_image(photo))
        except UnreadableImage as error:
            raise refuse("This image cannot be read.", "Name another.", photo) from error
    return images


def _blanks() -> list[Pixels]:
    """Images with no face, of ordinary and of awkward sizes."""
    return [np.full((*size, 3), 128, np.uint8) for size in ((240, 320), (1, 1), (9, 600))]


def _drawn(eyes: int, mouth: int, tone: int) -> Pixels:
    """A face of blurred ovals, which is face enough for the built-in detectors."""
    picture = Image.new("RGB", (300, 260 + mouth), (110, 125, 140))
    pen = ImageDraw.Draw(picture)

    def oval(x: int, y: int, across: int, down: int, shade: float) -> None:
        colour = tuple(round(tone * shade * part) for part in (1, 0.8, 0.68))
        pen.ellipse((150 + x - across, 160 + y - down, 150 + x + across, 160 + y + down), colour)

    oval(0, -30, 92, 100, 0.2)
    oval(0, 5, 82, 108, 1)
    for side in (-1, 1):
        oval(side * eyes, -18, 22, 13, 0.8)
        oval(side * eyes, -38, 22, 4, 0.3)
        oval(side * eyes, -18, 15, 6, 1.1)
        oval(side * eyes, -18, 7, 7, 0.15)
        oval(side * 12, 12, 4, 20, 0.88)
        oval(side * 10, 30, 8, 4, 0.45)
    oval(0, mouth, 29, 9, 0.7)
    oval(0, mouth, 29, 2, 0.3)
    return np.asarray(picture.filter(ImageFilter.GaussianBlur(2)))
