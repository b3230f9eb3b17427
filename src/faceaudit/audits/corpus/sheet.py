"""The data sheet that goes with a corpus. It holds counts and headings, and no one's values."""

import re

import polars as pl

from faceaudit import __version__
from faceaudit.text import count, listing

_SHEET = """\
# A corpus for testing face recognition

{people} in {rows}: {roles}. Made by faceaudit {version}.

These are biometric data. The ids are pseudonyms, but a face can be recognised without one.

## Files

| File | Content |
|---|---|
| `manifest.csv` | One row an image, in random order: `subject`, `path` and its attributes |
| `subjects.csv` | One row a person: `subject` and their attributes |
| `images/` | Upright 8-bit RGB pixels as PNG, with no metadata |
| `SHA256SUMS` | The checksum of every other file |

A `reference` is enrolled, a `probe` is searched for, and a `filler` is no probe's mate.

| Table | Column | Distinct values | Empty cells |
|---|---|---|---|
{columns}

## What was changed

- Ids and file names were drawn at random. The key to them is kept apart, by whoever made this.
- Columns left out because they could identify someone: {left_out}.
- Images that could not be read: {unreadable}. A line of text stands in for each, so that an audit
  still counts it as a failure to acquire.

## Use

    sha256sum --check SHA256SUMS
    faceaudit equity manifest.csv --subjects subjects.csv --system NAME -o ../result

## To be stated by whoever hands this over

- Who collected the images, when, and how the people were chosen.
- What the people agreed to, and who may use the data for what.
- When the data must be destroyed, and whom a person asks to be removed.
"""


def data_sheet(tables: dict[str, pl.DataFrame], left_out: int, unreadable: int) -> bytes:
    manifest = tables["manifest.csv"]
    roles = manifest.select(pl.coalesce(pl.col("^role$"), pl.repeat("image", pl.len()))).to_series()
    held = sorted(roles.value_counts().iter_rows())
    columns = [
        f"| `{name}` | `{_plain(column.name)}` | {column.drop_nulls().n_unique():,} "
        f"| {column.null_count():,} |"
        for name, table in tables.items()
        for column in table
    ]
    return _SHEET.format(
        people=count(tables["subjects.csv"].height, "subject"),
        rows=count(manifest.height, "row"),
        roles=listing(count(number, role) for role, number in held),
        version=__version__,
        columns="\n".join(columns),
        left_out=left_out,
        unreadable=unreadable,
    ).encode()


def _plain(heading: str) -> str:
    return re.sub(r"[`|\s]", "_", heading)
