"""Images that are listed without a table, read as a manifest's rows.

They are in a folder with one subfolder for each subject, or in one of MegaFace's lists:
``{"path": [...], "id": [...]}``.
"""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeGuard

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from faceaudit.errors import Problems, refuse, unreadable
from faceaudit.inputs.grid import BLANKS, check_size
from faceaudit.inputs.images import IMAGE_SUFFIXES
from faceaudit.inputs.tables import A_TABLE, ROW, Table
from faceaudit.memory import InMemory, Input
from faceaudit.notes import for_board, for_referee
from faceaudit.text import natural

SYSTEM_NAMES = {
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "icon\r",
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
}
# In the part of a path below the subject's folder: ref.jpg, Reference 2.png, refs/a.jpg.
NAMED_REFERENCE = r"(?i)/ref(erence)?s?(\P{L}|$)"
ROLE_FOLDER = r"(?i)^(reference|probe|filler)s?$"

Parts = tuple[str, ...]

LAYOUT = 'Write it in UTF-8 as {"path": ["a/1.jpg", ...], "id": ["a", ...]}; "id" may be left out.'
FOLDER_NAME = r"([^/\\]*[^/\\.][^/\\]*)[/\\]+[^/\\]+$"


def list_folder(folder: Path) -> Table:
    """The images below a folder in natural order: ``subject`` (null if loose) and ``path``."""
    files = sorted(walk(folder), key=lambda parts: [_natural_order(Path(part)) for part in parts])
    images = [parts for parts in files if Path(parts[-1]).suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise refuse(
            "This folder holds no images.",
            f"Name a folder with files that end in {', '.join(sorted(IMAGE_SUFFIXES))}.",
            folder,
        )
    frame = pl.DataFrame(
        {
            "subject": [parts[0].strip() if len(parts) > 1 else None for parts in images],
            "path": ["/".join(parts) for parts in images],
            ROW: range(1, len(images) + 1),
        },
        schema={"subject": pl.String, "path": pl.String, ROW: pl.Int64},
    )
    others = len(files) - len(images)
    note = for_board(
        "not_images",
        "{table} has {n:file/files} left out for not being named as an image.",
        table=A_TABLE,
        n=others,
    )
    return Table(folder, frame, [note] if others else [])


def check_layout(listing: Table, problems: Problems) -> None:
    """Add a problem wherever the subfolders are not one per subject."""
    problems += listing.problems(
        pl.col("subject").is_null(),
        lambda row: f"The image {row['path']!r} is in no subject's folder.",
        "Move it into a subfolder named for its subject. A folder of fillers needs none: give it "
        "as --fillers, or to embed with --as-fillers.",
    )
    problems += listing.problems(
        pl.col("subject").str.contains(ROLE_FOLDER) & pl.col("subject").is_first_distinct(),
        lambda row: f"The subfolder {row['subject']!r} is named for a role, not for a subject.",
        "Give each subject a subfolder, or list the images in a manifest.",
    )


def with_roles(listing: Table) -> Table:
    """An image is a reference if it is named as one; failing any, a subject's first image is."""
    named = pl.col("path").str.contains(NAMED_REFERENCE)
    by_default = ~named.any().over("subject") & pl.col("subject").is_first_distinct()
    role = pl.when(named | by_default).then(pl.lit("reference")).otherwise(pl.lit("probe"))
    defaults = listing.frame.select(by_default.sum()).item()
    note = for_board(
        "first_as_reference",
        "{table} has {n:subject/subjects} with no image named as a reference; the first image by "
        "name is the reference and the rest are probes.",
        table=A_TABLE,
        n=defaults,
    )
    notes = [*listing.notes, note] if defaults else listing.notes
    return Table(listing.path, listing.frame.with_columns(role=role), notes)


def walk(
    folder: Path, above: Parts = (), entered: tuple[tuple[int, int], ...] = ()
) -> Iterator[Parts]:
    """The files below a folder, in no order. Links are followed, except back along the way here."""
    try:
        status = folder.stat()
        if (here := (status.st_dev, status.st_ino)) in entered:
            return
        for entry in list(os.scandir(folder)):
            if entry.name.startswith((".", "~$")) or entry.name.lower() in SYSTEM_NAMES:
                continue
            if re.search("[\ud800-\udfff]", entry.name):
                raise refuse(f"The name {entry.name!a} is not UTF-8.", "Rename it.", folder)
            if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
                yield from walk(folder / entry.name, (*above, entry.name), (*entered, here))
            else:
                yield (*above, entry.name)
    except OSError as error:
        raise unreadable(folder, error) from error


def _natural_order(entry: Path) -> tuple[list[str], str]:
    """Sorts 2.jpg before 10.jpg, and a.jpg before "a (2).jpg", on every system alike."""
    stem = entry.stem if entry.suffix.lower() in IMAGE_SUFFIXES else entry.name
    return natural(stem)[0], entry.name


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
    """The list's JSON, checked against its model."""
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
