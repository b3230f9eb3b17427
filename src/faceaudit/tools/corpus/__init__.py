"""A corpus: a study's images and tables under pseudonyms, as a data set to hand over.

This module knows a corpus on disk: its files, its data sheet and its key, and how to take a person
out of it. ``export`` makes one, with copies of photographs from ``pictures``.
"""

import os
import re
from collections.abc import Set
from pathlib import Path

import polars as pl

from faceaudit import __version__
from faceaudit.core.folder import RECORD, read_sums, stale, sums_of, to_lines
from faceaudit.errors import refuse
from faceaudit.files import LOCK_NAME, REWRITE, write_private
from faceaudit.inputs.tables import from_csv, to_csv
from faceaudit.text import count, listing
from faceaudit.tools.corpus.pictures import is_stand_in

MANIFEST = "manifest.csv"
SUBJECTS = "subjects.csv"
SHEET = "README.md"
SUMS = "SHA256SUMS"
IMAGES = "images"
TITLE = "# A corpus for testing face recognition"

_UNREADABLE = "Images that could not be read: "
_SHEET = """\
{title}

{size} Made by faceaudit {version}.

These are biometric data. The ids are pseudonyms, but a face can be recognised without one.

## Files

| File | Content |
|---|---|
| `manifest.csv` | One row an image, in random order: `subject`, `path` and its attributes |
| `subjects.csv` | One row a person: `subject` and their attributes |
| `images/` | Upright 8-bit pictures with no metadata: the original JPEG data, or else PNG |
| `SHA256SUMS` | The checksum of every other file, as `sha256sum --check` reads it |

A `reference` is enrolled, a `probe` is searched for, and a `filler` is no probe's mate.

| Table | Column | Distinct values | Empty cells |
|---|---|---|---|
{columns}

## What was changed

- Ids and file names were drawn at random. The key to them is kept apart, by whoever made this.
- Columns left out because they could identify someone: {left_out}.
- {unreadable}. A line of text stands in for each, so that an audit
  still counts it as a failure to acquire.

## Use

    faceaudit verify .
    faceaudit equity manifest.csv --subjects subjects.csv --system NAME -o ../result

## To be stated by whoever hands this over

- Who collected the images, when, and how the people were chosen.
- What the people agreed to, and who may use the data for what.
- When the data must be destroyed, and whom a person asks to be removed.
"""


def is_corpus(folder: Path) -> bool:
    """By its data sheet or, since that is there to be rewritten, by its other files."""
    sheet = folder / SHEET
    if (folder / RECORD).exists():
        return False
    if sheet.is_file() and sheet.read_bytes().startswith(TITLE.encode()):
        return True
    return all((folder / name).exists() for name in (MANIFEST, SUMS, IMAGES))


def usual_key(corpus: Path) -> Path:
    """Where a corpus's key is written unless ``--key`` is given: beside its folder."""
    whole = corpus.resolve()
    return whole.parent / f"{whole.name}.key.csv"


def names_in(corpus: Path) -> list[str]:
    """Every file but the checksums, hidden ones too: all of them would be handed over."""
    names = (
        Path(parent, name).relative_to(corpus).as_posix()
        for parent, folders, files in os.walk(corpus)
        for name in (*files, *(name for name in folders if Path(parent, name).is_symlink()))
    )
    return sorted(name for name in names if name not in (SUMS, LOCK_NAME))


def read_tables(corpus: Path) -> dict[str, pl.DataFrame]:
    """The manifest and the table of subjects, by their file names."""
    return {
        MANIFEST: _read(corpus / MANIFEST, "subject", "path"),
        SUBJECTS: _read(corpus / SUBJECTS, "subject"),
    }


def read_key(file: Path) -> pl.DataFrame:
    """The table that links each old id to its pseudonym and its images in the corpus."""
    return _read(file, "subject", "corpus_subject", "corpus_path")


def _read(file: Path, *columns: str) -> pl.DataFrame:
    """Read a table cell for cell as it was written, so that it can be written again."""
    try:
        table = from_csv(file.read_bytes())
        table.select(columns)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise refuse(
            "This file is missing, or is not as faceaudit corpus wrote it.",
            f"Restore it, as CSV in UTF-8 with commas and the columns {', '.join(columns)}.",
            file,
        ) from error
    return table


def data_sheet(tables: dict[str, pl.DataFrame], left_out: int, unreadable: int) -> bytes:
    """The corpus's README: its size, files and columns, and what was left out."""
    size, *columns = _counts(tables)
    return _SHEET.format(
        title=TITLE,
        size=size,
        version=__version__,
        columns="\n".join(columns),
        left_out=left_out,
        unreadable=f"{_UNREADABLE}{unreadable}",
    ).encode()


def recounted(
    sheet: bytes, before: dict[str, pl.DataFrame], after: dict[str, pl.DataFrame], unreadable: int
) -> bytes:
    """``sheet`` with new counts. Whatever its maker added to it stays."""
    for old, new in zip(_counts(before), _counts(after), strict=True):
        sheet = sheet.replace(old.encode(), new.encode())
    return re.sub(rf"{_UNREADABLE}\d+".encode(), f"{_UNREADABLE}{unreadable}".encode(), sheet)


def _counts(tables: dict[str, pl.DataFrame]) -> list[str]:
    """The size in words, then a row for each column."""
    manifest = tables[MANIFEST]
    roles = manifest.select(pl.coalesce(pl.col("^role$"), pl.repeat("image", pl.len()))).to_series()
    held = listing(count(number, role) for role, number in sorted(roles.value_counts().iter_rows()))
    return [
        f"{count(tables[SUBJECTS].height, 'subject')} in {count(manifest.height, 'row')}: {held}.",
        *(
            f"| `{name}` | `{_plain(column.name)}` | {column.drop_nulls().n_unique():,} "
            f"| {column.null_count():,} |"
            for name, table in tables.items()
            for column in table
        ),
    ]


def _plain(heading: str) -> str:
    """A heading without the characters that would break a Markdown table."""
    return re.sub(r"[`|\s]", "_", heading)


class Corpus:
    """A corpus as it was when opened. Whoever erases from it holds the writer's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tables = read_tables(folder)
        self.sums = read_sums(folder / SUMS)
        self.paths: set[str] = set(self.tables[MANIFEST]["path"].drop_nulls())
        self.people: set[str] = {
            person for table in self.tables.values() for person in table["subject"].drop_nulls()
        }

    def images_of(self, ids: Set[str]) -> set[str]:
        """Those that are theirs alone: several people's empty files share one stand-in."""
        return self.paths - set(self._without(ids)[MANIFEST]["path"])

    def erase(self, ids: Set[str]) -> None:
        """The images go first, so that until the end the manifest tells a rerun which they are."""
        theirs, left = self.images_of(ids), self._without(ids)
        # A manifest that was handed over may name any path.
        held = set(names_in(self.folder))
        for name in sorted(theirs & held):
            (self.folder / name).unlink()
        files = {name: to_csv(table) for name, table in left.items()}
        if SHEET in held:
            unreadable = sum(
                name in held and is_stand_in(self.folder / name) for name in left[MANIFEST]["path"]
            )
            files[SHEET] = recounted(
                (self.folder / SHEET).read_bytes(), self.tables, left, unreadable
            )
        sums = self.sums | sums_of(files) | stale(self.folder, self.sums, list(files))
        files[SUMS] = to_lines({name: sums[name] for name in self.sums if name not in theirs})
        with REWRITE.writing(self.folder) as draft:
            for name, content in files.items():
                write_private(draft / name, content)

    def _without(self, ids: Set[str]) -> dict[str, pl.DataFrame]:
        theirs = pl.col("subject").is_in(list(ids))
        return {name: table.remove(theirs) for name, table in self.tables.items()}
