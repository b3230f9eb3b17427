"""The rules for a system that gives candidate lists. Each check gives its fault, or None.

The form of each answer is checked by ``open_gallery``, as it is in an audit.
"""

from collections.abc import Callable

from faceaudit.inputs.images import Pixels
from faceaudit.systems.conformance.pictures import NO_FACE, blanks
from faceaudit.systems.lists import open_gallery
from faceaudit.systems.protocol import Candidates, ListSystem


def list_checks(system: ListSystem, faces: list[Pixels]) -> dict[str, Callable[[], str | None]]:
    return {
        "lists enrolled people once each, best first": lambda: _searches(system, faces),
        "keeps an answer for an image with no face": lambda: _no_face(system, faces[0]),
        "starts each gallery empty": lambda: _fresh(system, faces),
        "lets a failure out of a gallery's block": lambda: _lets_out(system),
    }


def _searches(system: ListSystem, faces: list[Pixels]) -> str | None:
    names = [f"person-{at + 1}" for at in range(len(faces))]
    with open_gallery(system, []) as gallery:
        for at, (name, face) in enumerate(zip(names, faces, strict=True)):
            if not gallery.enrol(name, face.copy()):
                return NO_FACE.format(at + 1)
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
    with open_gallery(system, []) as gallery:
        gallery.enrol("person-1", face.copy())
        answers = gallery.search([*blanks(), face.copy()])
        gallery.enrol("nobody", blanks()[0])
    return _not_first("person-1", answers[-1])


def _fresh(system: ListSystem, faces: list[Pixels]) -> str | None:
    with system.gallery() as gallery:
        gallery.enrol("newcomer", faces[1].copy())
        (answer,) = gallery.search([faces[0].copy()])
    left = [name for name, _ in answer or () if name != "newcomer"]
    return f"{left[0]!r} was left from an earlier gallery." if left else None


class _Stopped(Exception):
    pass


def _lets_out(system: ListSystem) -> str | None:
    try:
        with system.gallery():
            raise _Stopped
    except _Stopped:
        return None
    return "It swallowed an exception, so a broken audit would look finished."
