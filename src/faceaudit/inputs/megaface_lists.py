"""MegaFace's lists of images: ``{"path": [...], "id": [...]}``."""

import codecs
from contextlib import suppress
from pathlib import Path
from typing import TypeGuard

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from faceaudit.errors import Problems, refuse, unreadable
from faceaudit.inputs.tables import A_TABLE, ROW, Table
from faceaudit.inputs.tables.grid import BLANKS, check_size
from faceaudit.memory import InMemory, Input
from faceaudit.notes import for_referee

LAYOUT = 'Write it in UTF-8 as {"path": ["a/1.jpg", ...], "id": ["a", ...]}; "id" may be left out.'
FOLDER_NAME = r"([^/\\]*[^/\\.][^/\\]*)[/\\]+[^/\\]+$"


class _List(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: list[str] = Field(fail_fast=True)
    id: list[str | None] | None = Field(None, fail_fast=True)


def is_list(path: Input) -> TypeGuard[Path]:
    """Told by content too, since the devkit's lists have endings such as ``.json_1000000_1``."""
    if isinstance(path, InMemory):
        return False
    with suppress(OSError), path.open("rb") as file:
        start = b"".join(file.read(1024).removeprefix(codecs.BOM_UTF8).split())
        return start.startswith(b'{"') or path.suffix.lower() == ".json"
    return False


def read_list(path: Path) -> Table:
    """A list's ``path`` and, if it has ids, ``subject``. Its entries count as rows from 1."""
    listed = _parse(path)
    check_size(path, rows=len(listed.path))
    if not listed.path:
        raise refuse("This list is empty.", LAYOUT, path)
    columns: dict[str, list[str] | list[str | None]] = {"path": listed.path}
    if listed.id:
        if len(listed.id) != len(listed.path):
            raise refuse(
                f'"path" has {len(listed.path):,} entries and "id" has {len(listed.id):,}.',
                "Give one id for each path.",
                path,
            )
        if any(listed.id):
            columns["subject"] = listed.id
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String)).select(
        pl.all().str.strip_chars(BLANKS).replace("", None),
        pl.int_range(1, pl.len() + 1).alias(ROW),
    )
    table = Table(path, frame)
    blank = table.problems(pl.col("path").is_null(), "This path is empty.", "Fill it in.")
    Problems(blank).raise_any()
    return table


def with_subjects(listing: Table) -> Table:
    """Where a list has no ids, an image's subject is the name of its folder."""
    if "subject" in listing.frame.columns:
        return listing
    frame = listing.frame.with_columns(subject=pl.col("path").str.extract(FOLDER_NAME))
    return Table(
        listing.path,
        frame,
        [
            for_referee(
                "folders_as_subjects",
                "{table} has no ids; each image's folder names its subject.",
                table=A_TABLE,
            )
        ],
    )


def list_paths(path: Path) -> list[str]:
    """The image paths of a list, in order."""
    return read_list(path).frame["path"].to_list()


def _parse(path: Path) -> _List:
    try:
        check_size(path, size=path.stat().st_size)
        return _List.model_validate_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except OSError as error:
        raise unreadable(path, error) from error
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = [f"entry {at + 1}" if isinstance(at, int) else f'"{at}"' for at in first["loc"]]
        fault = ", ".join([*where, first["msg"]])
        raise refuse(f"This is not a MegaFace list ({fault}).", LAYOUT, path) from error
