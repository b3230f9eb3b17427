"""How an option is declared, and how flags, arguments and a study file become one set of them.

Each is declared once, for its flag, its function and its key in a study file. ``option_groups``
holds those that commands share. No module of options imports a numerical library, since ``--help``
is made from them.
"""

import os
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from faceaudit.errors import InputError, Problem, choose_from, refuse
from faceaudit.files import expanded, read_study
from faceaudit.memory import InMemory, Input, as_input, column_name
from faceaudit.notes import listing

GroupT = TypeVar("GroupT", bound="Options")

_SYNONYMS = {"thresholds": "threshold", "out": "output", "cameras": "camera"}
_WRITTEN = {"output", "review", "checkpoint", "cases"}
"""The options whose paths a run writes to."""
_OTHER_FILES = {"study", "store", "models", "embeddings", "filler_features", "video", "template"}
_NO_TABLES = _WRITTEN | _OTHER_FILES

_EXPECTED = {
    "greater_than": "greater than {gt:g}",
    "greater_than_equal": "at least {ge:.15g}",
    "less_than": "less than {lt:g}",
    "less_than_equal": "at most {le:.15g}",
    "literal": "{expected}",
    "finite": "a finite number",
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "string": "text",
    "path": "the path of a file or folder",
    "list": "a list",
    "dict": "a table",
    "model": "a table",
}
"""What a value should have been, by the type of pydantic's error or the first word of that type."""


@dataclass(frozen=True)
class Flag:
    """How an option looks on the command line. One with no ``Flag`` is for study files alone."""

    help: str
    metavar: str | None = None
    """None for a switch."""
    takes: Literal["one", "two", "many", "commas"] = "one"
    """``many`` may be repeated, and so may ``commas``, whose values are also listed as ``a,b``."""
    positional: bool = False
    names: tuple[str, ...] = ()
    """Its spellings, where they are not just its name with dashes."""
    required: bool = False

    def spellings(self, name: str) -> tuple[str, ...]:
        return self.names or ("--" + name.replace("_", "-"),)


def listed(value: Any) -> Any:
    """A single value as a list of one."""
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def by_column(value: Any) -> Any:
    """A table whose keys are columns' names, with those in plain form."""
    if isinstance(value, Mapping):
        return {column_name(str(key)): item for key, item in value.items()}
    return value


def by_term(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {",".join(_terms(key)): item for key, item in value.items()}
    return value


def _terms(value: Any) -> list[str]:
    """``"Ethnicity, gender:age"`` as ``["ethnicity", "gender:age"]``, each term once."""
    terms: dict[frozenset[str], str] = {}
    for term in ",".join(map(str, listed(value))).split(","):
        factors = list(dict.fromkeys(filter(None, map(column_name, term.split(":")))))
        if factors:
            terms.setdefault(frozenset(factors), ":".join(factors))
    return list(terms.values())


Terms = Annotated[list[str], BeforeValidator(_terms)]
Inputs = Annotated[list[Input], BeforeValidator(listed)]
Codes = Annotated[list[str], BeforeValidator(listed)]


class StudyTable(BaseModel):
    """One table of a study file: a gallery, a camera, or the top level with all the options."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        arbitrary_types_allowed=True,
    )


class Options(StudyTable):
    """A group of options. A command's options are several groups, and some of its own."""

    study: Annotated[
        Path | None, Flag("A TOML file with any of these options. Flags win.", "FILE")
    ] = None

    @classmethod
    def flags(cls, *only: str) -> dict[str, Flag]:
        """The flags of ``only`` these options, or of all: the command's own, then each group's."""
        names = (name for group in cls.__mro__ for name in vars(group).get("__annotations__", ()))
        return {name: flag for name in only or names if (flag := _flag_of(cls, name))}

    @classmethod
    def spelling(cls, name: str) -> str:
        """An option as a message calls it: ``--target-fpir``, ``-o`` or ``MANIFEST``."""
        if (flag := _flag_of(cls, name)) is None:
            return name
        return flag.metavar if flag.positional and flag.metavar else flag.spellings(name)[0]

    @classmethod
    def gather(cls, given: Mapping[str, Any]) -> Self:
        """The options in force: those ``given`` (None means not given) over the study file's."""
        stated = {name: value for name, value in given.items() if value is not None}
        study = stated.get("study")
        study = Path(study) if isinstance(study, str | os.PathLike) else None
        filed = _read_options(study, cls) if study else {}
        if "threshold" in stated:
            filed.pop("target_fpir", None)  # Both set the operating threshold, and the flag wins.
        values = filed | _with_inputs(stated, cls, InMemory, _named)
        source = {name: study for name in filed if name not in stated}
        try:
            return cls.model_validate(values, context=source)
        except ValidationError as error:
            # A union reports one fault for each of its members: the first is enough.
            faults = {fault["loc"][0]: fault for fault in reversed(error.errors())}
            problems = [cls._problem(one, source.get(str(name))) for name, one in faults.items()]
            raise InputError(*reversed(problems)) from None

    @classmethod
    def _problem(cls, fault: ErrorDetails, study: Path | None) -> Problem:
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
            what = f"{name!r} is not an option of this command."
            return Problem(what, choose_from(name, cls.model_fields), study)
        where = name if study else cls.spelling(name)
        if _entry_of(cls, name) or name == "columns":
            parts = [part + 1 if isinstance(part, int) else part for part in fault["loc"][:3]]
            where = ".".join(str(part) for part in parts if part != "[key]")
        if fault["type"] == "missing":
            return Problem(f"{where} is not given.", "Add it to the study file.", study)
        if fault["type"] == "list_type" and len(fault["loc"]) == 1 and _entry_of(cls, name):
            return Problem(f"{name} is no list of tables.", f"Head each with [[{name}]].", study)
        value = fault["input"]
        shown = f"a {type(value).__name__}" if hasattr(value, "shape") else reprlib.repr(value)
        if isinstance(value, str) and re.fullmatch(r"[-+.\de]{1,20}|nan|inf", value):
            shown = value  # A flag's number arrives as text.
        return Problem(f"{where} cannot take {shown}.", _fix(fault), study)

    def part(self, group: type[GroupT], **changes: Any) -> GroupT:
        """One group's options, with its defaults for any that this command does not take."""
        shared = {name: value for name, value in self if name in group.model_fields}
        return cast(GroupT, group.model_construct(**shared | changes))

    def given(self, *names: str) -> list[str]:
        """Those of ``names`` that are set to something other than their defaults."""
        fields = type(self).model_fields
        values = ((name, getattr(self, name), fields[name].default) for name in names)
        return [
            name
            for name, value, default in values
            if value is not default and (default is None or value != default)
        ]

    def conflicts(self) -> Iterator[Problem]:
        """The faults that show in the options alone, before any file is read."""
        return iter(())

    def needs(self, names: Iterable[str], *any_of: str, fix: str = "") -> Iterator[Problem]:
        """A fault for each of ``names`` that is given, unless ``any_of`` these is given too.

        The ``fix`` is for where their names alone do not tell a user what to add.
        """
        needed = listing(map(self.spelling, any_of), "or")
        for name in () if self.given(*any_of) else self.given(*names):
            flag, file = self.spelling(name), self._file_of(name, *any_of)
            yield Problem(f"{flag} needs {needed}.", fix or f"Add {needed}, or drop {flag}.", file)

    def excludes(self, name: str, *others: str, fix: str = "") -> Iterator[Problem]:
        """A fault if ``name`` is given with any of the ``others``, whose place it takes."""
        if self.given(name) and (spare := self.given(*others)):
            flags = listing(map(self.spelling, spare))
            what = f"With {self.spelling(name)}, {flags} would go unused."
            yield Problem(what, fix or "Keep one of them.", self._file_of(name, *spare))

    def _file_of(self, *names: str) -> Path | None:
        """The study file, if one of these options can be given nowhere else."""
        return self.study if {*names} - self.flags().keys() else None

    def unused(self) -> list[str]:
        """The options that were given and have nothing to act on, but do no harm."""
        return []

    def tables(self) -> list[tuple[str, Input]]:
        """The inputs that may be tables, each with its option, or its key in a gallery or list."""
        return [(keys[-1], path) for keys, path in _inputs(self) if keys[-1] not in _NO_TABLES]

    @classmethod
    def table_names(cls) -> list[str]:
        """The options and keys that may name a table."""
        models = [cls, *filter(None, (_entry_of(cls, name) for name in cls.model_fields))]
        return [
            name
            for model in models
            for name, field in model.model_fields.items()
            if _holds(field.annotation, Path) and name not in _NO_TABLES
        ]

    def paths(self) -> list[tuple[str, Input]]:
        """The files, folders and data in memory that the run reads, each with its option.

        Those of a named gallery or watchlist come last, under a name such as ``galleries.local``.
        """
        return [
            (".".join(keys[:2]) if len(keys) > 2 else keys[-1], path)
            for keys, path in sorted(_inputs(self), key=lambda found: len(found[0]))
            if keys[-1] not in _WRITTEN
        ]


def _flag_of(model: type[Options], name: str) -> Flag | None:
    """An option's flag, with what its field adds: a default to show, or that it is required."""
    field = model.model_fields.get(name)
    marks = [mark for mark in field.metadata if isinstance(mark, Flag)] if field else []
    if not (field and marks):
        return None
    shown = f" [default: {field.default}]" if type(field.default) in (int, float, str) else ""
    return replace(marks[-1], help=marks[-1].help + shown, required=field.is_required())


def _fix(fault: ErrorDetails) -> str:
    """What to do about a value that pydantic refused."""
    kind, facts = fault["type"], fault.get("ctx", {})
    if kind == "extra_forbidden":
        return "Remove it: there is no such key."
    if expected := _EXPECTED.get(kind) or _EXPECTED.get(kind.partition("_")[0]):
        return f"It should be {expected.format(**facts)}."
    advice = str(facts["error"]) if kind == "value_error" else fault["msg"]
    return advice if advice.endswith((".", "?")) else f"{advice}."


def _inputs(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Input]]:
    """Every input within the options, with the keys that lead to it."""
    if isinstance(value, Input):
        yield keys, value
    elif isinstance(value, list):
        for one in value:
            yield from _inputs(one, keys)
    elif isinstance(value, StudyTable | dict):
        for key, one in dict(value).items():
            yield from _inputs(one, (*keys, key))


def _read_options(study: Path, model: type[Options]) -> dict[str, Any]:
    """A study file's settings, with its paths taken from its own folder."""
    filed = read_study(study)
    for synonym in _SYNONYMS.keys() & filed:
        if (name := _SYNONYMS[synonym]) in filed:
            raise refuse(f"Both {name} and {synonym} are given.", "Keep one.", study)
        filed[name] = filed.pop(synonym)
    return _with_inputs(filed, model, Path, lambda _, value: _beside(study, value))


def _with_inputs(
    values: Mapping[str, Any],
    model: type[StudyTable],
    kind: type,
    change: Callable[[str, Any], Any],
    within: str = "",
) -> dict[str, Any]:
    """Unchecked values, with ``change(name, value)`` in place of each that may be of ``kind``.

    This reaches into galleries, watchlists and cameras, whose keys are put in plain form.
    """

    def entry(table: Any, inner: type[StudyTable], name: str) -> Any:
        if not isinstance(table, Mapping):
            return table  # It is left for the model to refuse.
        return _with_inputs(by_column(table), inner, kind, change, f"{name}.")

    changed = dict(values)
    for name in values.keys() & model.model_fields.keys():
        value, annotation = values[name], model.model_fields[name].annotation
        if annotation == list[Input] and isinstance(value, list | tuple):
            changed[name] = [change(f"{within}{name}[{at}]", one) for at, one in enumerate(value)]
        elif _holds(annotation, kind):
            changed[name] = change(within + name, value)
        elif (inner := _entry_of(model, name)) and isinstance(value, Mapping):
            changed[name] = {key: entry(one, inner, f"{name}.{key}") for key, one in value.items()}
        elif inner and isinstance(value, list):
            changed[name] = [entry(one, inner, name) for one in value]
    return changed


def _named(name: str, value: Any) -> Any:
    """A table or array that stands for a path, as an ``InMemory``."""
    return None if value is None else as_input(name, value)


def _entry_of(model: type[BaseModel], name: str) -> type[StudyTable] | None:
    """What each entry is, for an option that holds tables: a gallery, watchlist or camera."""
    field = model.model_fields.get(name)
    held = get_args(field.annotation) if field else ()
    return next((t for t in held if isinstance(t, type) and issubclass(t, StudyTable)), None)


def _holds(annotation: Any, kind: type) -> bool:
    """Whether a field's type is ``kind``, or a union or list with it."""
    return annotation is kind or any(_holds(part, kind) for part in get_args(annotation))


def _beside(study: Path, value: Any) -> Any:
    """A path in a study file, which starts from that file's folder."""
    if isinstance(value, list):
        return [_beside(study, item) for item in value]
    return study.parent / expanded(value.replace("\\", "/")) if isinstance(value, str) else value


def as_located(value: str | os.PathLike[str], info: ValidationInfo) -> Path:
    """Where a value points, for the validator of an option that takes a name or a path."""
    study = (info.context or {}).get(info.field_name)
    return Path(_beside(study, value) if study else value)
