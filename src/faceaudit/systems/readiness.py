"""What each built-in system and detector lacks on this machine. Nothing is downloaded."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from faceaudit.compute.devices import warn_of_mixed_builds
from faceaudit.errors import Problems
from faceaudit.systems.catalogue import BUILT_IN, load_any, models_folder
from faceaudit.systems.detectors import NAMES, load_detector
from faceaudit.systems.lists import check_permitted
from faceaudit.systems.protocol import is_list_system
from faceaudit.systems.weights import without_downloads


def what_systems_lack(models: Path | None) -> dict[str, Problems]:
    warn_of_mixed_builds()
    return _lacks(BUILT_IN, _load_and_check, models)


def what_detectors_lack(models: Path | None) -> dict[str, Problems]:
    return _lacks(NAMES, load_detector, models)


def _load_and_check(name: str, models: Path | None) -> None:
    if is_list_system(system := load_any(name, models)):
        check_permitted(system, allow_upload=True)


def _lacks(
    names: Iterable[str], load: Callable[[str, Path | None], object], models: Path | None
) -> dict[str, Problems]:
    lacks = {name: Problems() for name in names}
    with without_downloads():
        for name, problems in lacks.items():
            problems.attempt(partial(load, name, models_folder(models)))
    return lacks
