"""A study file's settings as an audit's options, with its paths taken from its own folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

from faceaudit.errors import refuse
from faceaudit.inputs.study import read_study
from faceaudit.inputs.tables import column_name
from faceaudit.systems.catalogue import is_description

_SYNONYMS = {"thresholds": "threshold", "out": "output", "cameras": "camera"}


def read_options(study: Path, model: type[BaseModel]) -> dict[str, Any]:
    """The file's settings, ready for ``model`` to check."""
    filed = read_study(study)
    for synonym in _SYNONYMS.keys() & filed:
        if (name := _SYNONYMS[synonym]) in filed:
            raise refuse(f"Both {name} and {synonym} are given.", "Keep one.", study)
        filed[name] = filed.pop(synonym)
    if is_description(filed.get("system")):
        filed["system"] = _beside(study, filed["system"])
    _place_paths(filed, model, study)
    return filed


def subtable_of(model: type[BaseModel], name: str) -> type[BaseModel] | None:
    """What each entry is, for an option that holds tables: a gallery, watchlist or camera."""
    field = model.model_fields.get(name)
    held = get_args(field.annotation) if field else ()
    return next((t for t in held if isinstance(t, type) and issubclass(t, BaseModel)), None)


def _place_paths(table: dict[str, Any], model: type[BaseModel], study: Path) -> None:
    for name in table.keys() & model.model_fields.keys():
        if model.model_fields[name].annotation in (Path, Path | None, list[Path]):
            table[name] = _beside(study, table[name])
        elif inner := subtable_of(model, name):
            for entry in _entries(table[name]):
                entry.update({column_name(key): entry.pop(key) for key in list(entry)})
                _place_paths(entry, inner, study)


def _entries(value: Any) -> Iterator[dict[str, Any]]:
    """The tables in a list or a table of them. Anything else is left for the model to refuse."""
    held = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return (entry for entry in held if isinstance(entry, dict))


def _beside(study: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_beside(study, item) for item in value]
    if isinstance(value, str):
        return study.parent / Path(value.replace("\\", "/")).expanduser()
    return value
