"""IJB-B and IJB-C (Maze and others 2018), from the two lists that InsightFace gives them in.

``face_tid_mid.txt`` has an image, its template and its media on each line, and
``template_pair_label.txt`` two templates and whether they are mated. Neither names people, so the
templates that mated pairs join are taken as one person.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from faceaudit.errors import InputError, Problems, refuse
from faceaudit.inputs.grid import Layout, names_in
from faceaudit.inputs.tables import ROW, Table, read_batches, table_of
from faceaudit.memory import Input
from faceaudit.notes import for_referee
from faceaudit.studies.pairs.protocols import ALIASES, SIDES, Protocol, repeated_pairs

TEMPLATE = "template"
_IMAGES = ("path", TEMPLATE, "media")
_PAIRS = (*SIDES, "mated")


@dataclass(frozen=True)
class Ijb:
    """A manifest, and the pairs of its templates, which are numbered as they first appear."""

    images: Table
    protocol: Protocol


def read_ijb(manifest: Input, pairs: Sequence[Input]) -> Ijb | None:
    """The benchmark, or None if ``manifest`` is not its list of images."""
    if not _is_image_list(manifest):
        return None
    if not pairs:
        what = "This is an IJB list of images, whose people are known only from its pairs."
        raise refuse(what, "Add --pairs with its template_pair_label.txt.", manifest)
    images = pl.concat(table.frame for table in _batches(manifest, _IMAGES, {}))
    if (manifest.parent / "../loose_crop").is_dir():  # As the benchmark is unpacked.
        images = images.with_columns(path="../loose_crop/" + pl.col("path"))
    templates = images[TEMPLATE].unique(maintain_order=True)
    lists = [_read_pairs(path, templates, manifest) for path in pairs]
    listed = pl.concat(one.frame for one in lists)
    people = _people(templates, listed.filter("mated"))
    for one in lists:
        _check_non_mated(one, templates, people)

    note = for_referee(
        "people_from_pairs",
        "The lists name no people, so mated pairs joined {templates:template/templates} into "
        "{n:person/people}.",
        templates=len(templates),
        n=people.n_unique(),
    )
    subject = pl.col(TEMPLATE).replace_strict(templates, people)
    return Ijb(
        Table(manifest, images.with_columns(subject=subject)),
        Protocol(listed.select("a", "b"), [note, *repeated_pairs(listed)], central=True),
    )


def _is_image_list(path: Input) -> bool:
    """Whether a table has no header, and starts with a name and two whole numbers."""
    layout = Layout({"subject", "path"}, needs_header=False, spaces=True)
    with suppress(InputError):  # The reader of manifests says what is wrong with any other.
        for grid in read_batches(path, layout):
            if names_in(grid.header):
                break
            for row in grid.cells.drop(ROW).iter_rows():
                if cells := [cell.strip() for cell in row if cell and cell.strip()]:
                    return len(cells) == 3 and all(cell.isdecimal() for cell in cells[1:])
    return False


def _batches(path: Input, columns: Sequence[str], aliases: Mapping[str, str]) -> Iterator[Table]:
    """A list with these ``columns``, a part at a time, since as text it would fill gigabytes."""
    layout = Layout({*columns, *aliases}, needs_header=False, spaces=True)
    for grid in read_batches(path, layout):
        if grid.cells.is_empty():
            continue
        if not names_in(grid.header):
            absent = range(grid.cells.width - 1, len(columns))
            empty = (pl.lit(None, pl.String).alias(str(at)) for at in absent)
            cells = grid.cells.select(pl.exclude(ROW), *empty, ROW)
            grid = replace(grid, header=columns, cells=cells)
        frame = table_of(path, grid, columns, aliases=aliases, may_be_empty=True).frame
        table = Table(path, frame.select(*columns, ROW))
        line = "image template media" if columns == _IMAGES else "template template 1-or-0"
        lacking = pl.any_horizontal(pl.col(columns).is_null())
        fix = f"Write '{line}' on each line."
        Problems(table.problems(lacking, "This row lacks a value.", fix)).raise_any()
        yield table


def _read_pairs(path: Input, templates: pl.Series, manifest: Input) -> Table:
    """``a`` and ``b``, which are places among the ``templates``, and ``mated``."""
    places, parts = pl.Enum(templates), []
    for table in _batches(path, _PAIRS, ALIASES):
        problems = Problems()
        mated = table.by_value("mated", Table.yes_no, problems)
        if mated.has_nulls() and not problems:  # Such as NA, which is read as no value.
            problems += table.problems(mated.is_null(), "This row has no label.", "Write 1 or 0.")
        a, b = (table.frame[side].cast(places, strict=False).to_physical() for side in SIDES)
        for side, found in zip(SIDES, (a, b), strict=True):
            problems += Table(path, table.frame.select(ROW, name=side)).problems(
                found.is_null(),
                lambda row: f"{manifest.name} has no template {row['name']!r}.",
                "Give both lists of the same benchmark, or correct this row.",
            )
        problems += table.problems(
            a == b,
            lambda row: f"This row pairs the template {row['path_a']!r} with itself.",
            "Correct the row, or remove it.",
        )
        problems.raise_any()
        part = pl.DataFrame({"a": a, "b": b, ROW: table.frame[ROW]}).cast(pl.UInt32)
        parts.append(part.with_columns(mated=mated))
    if not sum(map(len, parts)):
        raise refuse("This file lists no pairs.", "Give template_pair_label.txt.", path)
    return Table(path, pl.concat(parts, rechunk=True))


def _people(templates: pl.Series, mated: pl.DataFrame) -> pl.Series:
    """Each template's person, who takes the lowest id among the templates that are joined."""
    ends = mated["a"].to_numpy(), mated["b"].to_numpy()
    links = coo_array((mated["mated"].to_numpy(), ends), shape=(len(templates),) * 2)
    person = connected_components(links, directed=False)[1]
    name = pl.col(TEMPLATE)
    lowest = name.sort_by(name.str.len_chars(), name).first().over("person")
    return pl.DataFrame({TEMPLATE: templates, "person": person}).select(lowest).to_series()


def _check_non_mated(pairs: Table, templates: pl.Series, people: pl.Series) -> None:
    """Refuse a non-mated pair of templates that the mated pairs make one person."""
    person, frame = people.rank("dense"), pairs.frame
    problems = pairs.problems(
        ~frame["mated"] & (person.gather(frame["a"]) == person.gather(frame["b"])),
        lambda row: (
            f"This pair is given as non-mated, but mated pairs join the templates "
            f"{templates[row['a']]!r} and {templates[row['b']]!r} into one person."
        ),
        "Correct this row, or the mated pair that is wrong.",
    )
    Problems(problems).raise_any()
