"""Checks that a system keeps to its protocol, for its author to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from faceaudit.errors import InputError
from faceaudit.files import StrPath
from faceaudit.systems.catalogue import load_any
from faceaudit.systems.conformance.embedding import embedding_checks
from faceaudit.systems.conformance.lists import list_checks
from faceaudit.systems.conformance.pictures import pictures
from faceaudit.systems.lists import check_permitted
from faceaudit.systems.protocol import ListSystem, System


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
        check_permitted(loaded, allow_upload)
        checks = list_checks(loaded, faces)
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
    try:
        return check()
    except InputError as error:  # What an audit would refuse.
        return " ".join(problem.fault for problem in error.problems)
    except Exception as error:  # Its author's code may raise anything.
        return f"{type(error).__name__}: {error}"
