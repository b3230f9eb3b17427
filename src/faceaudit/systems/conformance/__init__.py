"""Checks that a system keeps to its protocol, for its author to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from faceaudit.errors import refuse
from faceaudit.files import StrPath
from faceaudit.systems.catalogue import load_any
from faceaudit.systems.conformance.embedding import embedding_checks
from faceaudit.systems.conformance.lists import list_checks
from faceaudit.systems.conformance.pictures import pictures
from faceaudit.systems.protocol import ListSystem, System, check_list_system


@dataclass(frozen=True)
class Conformance:
    """For each rule that was checked, how it was broken, or None. True if none was."""

    checks: dict[str, str | None]

    @property
    def failures(self) -> dict[str, str]:
        return {rule: fault for rule, fault in self.checks.items() if fault}

    def __bool__(self) -> bool:
        return not self.failures


def check_conformance(
    system: str | System | ListSystem,
    photos: Sequence[StrPath] = (),
    *,
    models: StrPath | None = None,
    detector: str | None = None,
    device: str = "cpu",
    allow_upload: bool = False,
) -> Conformance:
    """Try a system on ``photos`` of different people, one each, or else on drawn faces.

    A system that cannot be loaded, or lacks a member of its protocol, raises ``InputError``.
    """
    faces = pictures([Path(photo) for photo in photos])
    loaded = load_any(system, Path(models) if models else None, detector, device)
    if isinstance(loaded, System):
        checks = embedding_checks(loaded, faces)
    else:
        check_list_system(loaded)
        if loaded.uploads and not allow_upload:
            what = f"The system {loaded.name!r} sends images off this machine."
            raise refuse(what, "Add --allow-upload if it may.")
        checks = list_checks(loaded, faces)
    provenance = dict(loaded.provenance)
    checks["keeps its provenance steady and free of paths"] = lambda: _provenance(
        loaded, provenance
    )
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
    try:
        return check()
    except Exception as error:  # Its author's code may raise anything.
        return f"{type(error).__name__}: {error}"
