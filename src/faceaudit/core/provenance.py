"""What a record says of how it was made: the command, settings, inputs and versions.

The hashes of inputs are defined here, so that an audit and ``verify`` take them alike.
"""

import hashlib
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from faceaudit.core.folder import to_lines
from faceaudit.core.option_groups import ResultOptions
from faceaudit.core.record import InputFile, Intake, SystemUsed
from faceaudit.core.result import Result, sha256_of_transactions, to_parquet
from faceaudit.extras import builds_of
from faceaudit.files import sha256_of, walk
from faceaudit.memory import InMemory
from faceaudit.notes import Note, listing
from faceaudit.systems import is_description
from faceaudit.systems.protocol import name_of

if TYPE_CHECKING:
    from faceaudit.inputs.embeddings import Embeddings

LISTED = ("images", "scans")
"""The inputs that have no name of their own: a manifest lists them."""

RESULTS = ("first", "second", "more")
"""The options that name saved results, each of which is known by its transactions."""

# Weights are in the system's provenance, and fillers' features in the fillers' hash. Only what
# was taken from a store counts, since it may rightly grow.
_HASHED_ELSEWHERE = ("models", "filler_features", "store")
_SYSTEMS = ("system", "control")
_PACKAGES = ("faceaudit", "numpy", "scipy", "polars", "numba", "pillow")


@dataclass(frozen=True)
class Origin:
    """Where a source's transactions came from."""

    system: SystemUsed = field(default_factory=SystemUsed)
    hashes: Mapping[str, str] = field(default_factory=dict)
    """Each input's hash, by option, as taken while reading it. It may also hold ``images`` or
    ``scans``, for what a manifest lists, and ``rows``, for the manifest's rows that were read."""
    intake: Sequence[Intake] = ()
    notes: Sequence[Note] = ()


def provenance(command: str, options: ResultOptions, origin: Origin) -> dict[str, Any]:
    """The fields of a record that say how it was made."""
    settings = {name: _plain(value) for name, value in options}
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": _command(command, options, settings),
        "settings": settings,
        "seed": options.seed,
        "system": origin.system,
        "inputs": list(_inputs(options, origin.hashes)),
        "intake": origin.intake,
        "rows_read": origin.hashes.get("rows"),
        "checksums": True,
        "versions": installed_versions(),
    }


def _inputs(options: ResultOptions, hashes: Mapping[str, str]) -> Iterator[InputFile]:
    """Each input's name and hash. ``hashes`` are those that were taken in reading."""
    described = [
        (name, Path(value)) for name, value in options if name in _SYSTEMS and is_description(value)
    ]
    for option, path in [*options.paths(), *described]:
        if isinstance(path, InMemory):
            if sha256 := hashes.get(option) or path.sha256:
                yield InputFile(option=option, name=_plain(path), sha256=sha256, in_memory=True)
        elif option in RESULTS:
            yield InputFile(option=option, name=_plain(path), sha256=sha256_of_transactions(path))
        elif option in hashes or (option not in _HASHED_ELSEWHERE and path.exists()):
            sha256 = hashes.get(option) or sha256_of_all(path)
            yield InputFile(option=option, name=_plain(path), sha256=sha256)
    for option, result in _results_in_memory(options):
        sha256 = hashlib.sha256(to_parquet(result.transactions)).hexdigest()
        yield InputFile(option=option, name=_plain(result), sha256=sha256, in_memory=True)
    for option in LISTED:
        if option in hashes:
            yield InputFile(option=option, name="in manifest order", sha256=hashes[option])


def _results_in_memory(options: ResultOptions) -> list[tuple[str, Result]]:
    return [
        (name, one)
        for name, value in options
        for one in (value if isinstance(value, list) else [value])
        if isinstance(one, Result)
    ]


def sha256_of_all(path: Path) -> str:
    """The hash of a file, or of the list of the checksums of every file below a folder."""
    if not path.is_dir():
        return sha256_of(path)
    sums = {"/".join(parts): sha256_of(path.joinpath(*parts)) for parts in walk(path)}
    return hashlib.sha256(to_lines(sums)).hexdigest()


def digest(hashes: pl.Series) -> str:
    """One hash for a list of them."""
    return hashlib.sha256(hashes.str.join("\n").item().encode()).hexdigest()


def digest_rows(*sets: "Embeddings") -> str:
    """The hash of the vectors that were used: a store may hold others, and may grow."""
    sha256 = hashlib.sha256()
    for embeddings in sets:
        rows = embeddings.rows[embeddings.rows >= 0]
        for start in range(0, len(rows), 8192):
            sha256.update(embeddings.vectors[rows[start : start + 8192]].tobytes())
    return sha256.hexdigest()


def as_ranges(rows: pl.Series) -> str:
    """Rising row numbers in short, such as ``2-5,9``."""
    numbers = rows.cast(pl.Int64).to_numpy()
    first = numbers[np.diff(numbers, prepend=-2) != 1].tolist()
    last = numbers[np.diff(numbers, append=-2) != 1].tolist()
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(first, last, strict=True))


def in_ranges(rows: pl.Series, ranges: str) -> pl.Series:
    """Which of the ``rows`` are in ranges that ``as_ranges`` wrote."""
    bounds = [part.split("-") for part in ranges.split(",") if part]
    edges = [edge for ends in bounds for edge in (int(ends[0]), int(ends[-1]) + 1)]
    return pl.Series(np.searchsorted(edges, rows.to_numpy(), side="right") % 2 == 1)


@cache
def installed_versions() -> dict[str, str]:
    """The versions of Python and of the packages that can change a figure."""
    always = {"python": python_version()} | {name: version(name) for name in _PACKAGES}
    return always | builds_of("onnxruntime") | builds_of("dlib")


def _plain(value: Any) -> Any:
    """An option's value for ``result.json``: a path without its folders, a system by its name."""
    if isinstance(value, Path) or is_description(value):
        return Path(value).resolve().name
    if isinstance(value, Result | InMemory):
        return "(in memory)"
    if isinstance(value, BaseModel):
        return _plain(value.model_dump(exclude_defaults=True))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return name_of(value) if _is_system(value) else to_jsonable_python(value)


def _is_system(value: Any) -> bool:
    return callable(value) or hasattr(value, "embed") or hasattr(value, "gallery")


def _command(command: str, options: ResultOptions, settings: dict[str, Any]) -> str:
    """The command that repeats the run, in a folder that holds all its files."""
    held = [name for name, path in options.paths() if isinstance(path, InMemory)]
    held += [name for name, value in options if _is_system(value)]
    held += [name for name, _ in _results_in_memory(options)]
    if held:
        return f"# No command repeats this: Python held {listing(dict.fromkeys(held))} in memory."
    stated = {
        name: flag for name, flag in options.flags().items() if name in options.model_fields_set
    }
    words = ["faceaudit", *command.split()]
    for name in sorted(stated, key=lambda name: (not stated[name].positional, name == "output")):
        value = settings[name]
        if stated[name].takes == "commas":
            value = [",".join(value)] if value else []
        for item in value if isinstance(value, list) else [value]:
            spelled = [] if stated[name].positional else [options.spelling(name)]
            words += spelled if item is True else [] if item is False else [*spelled, str(item)]
    tables = [name for name, value in settings.items() if isinstance(value, dict) and value]
    unfiled = (
        f"  # with {listing(tables)} as in result.json" if tables and not options.study else ""
    )
    return shlex.join(words) + unfiled
