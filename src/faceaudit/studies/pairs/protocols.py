"""A protocol says which pairs to compare: LFW's or RFW's ``pairs.txt``, a table, or IJB's lists.

IJB-B and IJB-C (Maze and others 2018) are read from the two lists that InsightFace gives them in.
``face_tid_mid.txt`` has an image, its template and its media on each line, and
``template_pair_label.txt`` two templates and whether they are mated. Neither names people, so the
templates that mated pairs join are taken as one person.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from posixpath import normpath, splitext

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from faceaudit.errors import InputError, Problems, refuse
from faceaudit.inputs.grid import TRIMMED, Grid, Layout, names_in
from faceaudit.inputs.tables import (
    A_TABLE,
    ROW,
    Row,
    Table,
    Wording,
    about,
    read_batches,
    read_grid,
    table_of,
)
from faceaudit.memory import Input, or_map_columns
from faceaudit.notes import Note, count, for_board, for_referee, if_any

SIDES = ("path_a", "path_b")
TEMPLATE = "template"
FOLDS = 10
"""Those of a ``pairs.txt`` that does not say, as in RFW."""

ALIASES = {"label": "mated", "p1": "path_a", "p2": "path_b"} | {
    f"{stem}{ending}": side
    for stem in ("path", "image", "template")
    for side, endings in zip(SIDES, [("_a", "1", "_1"), ("_b", "2", "_2")], strict=True)
    for ending in endings
}
# BFW's columns p1 and p2 show no header, since people are so named too.
_HEADER = {*SIDES, *ALIASES, "mated", "fold"} - {"p1", "p2"}
_LAYOUT = "Write 'name 1 2' or 'name 1 other 2' on each line, or give a table of path_a and path_b."

Finder = Callable[[pl.Series], pl.Series]
"""Gives the place of each name, null for a null one, or one of these two marks."""
_ABSENT, _SEVERAL = -1, -2


@dataclass(frozen=True)
class Protocol:
    """``frame`` has ``a`` and ``b``, which are places among the images, and perhaps ``fold``.

    Where several files have folds, ``fold_set`` says which file a pair's fold is of.
    """

    frame: pl.DataFrame
    notes: list[Note]
    central: bool = False
    """Whether it is laid out as LFW's and RFW's are, which label each picture's central face."""


def read_protocol(
    paths: Sequence[Input], names: pl.Series, subjects: pl.Series, templates: bool
) -> Protocol:
    """The pairs of all the files, among images with these paths or templates with these ids."""
    files = [_read_file(path, names, subjects, templates) for path in paths]
    if len({one.central for one in files}) > 1:
        raise refuse(
            "This file is laid out as LFW's, which labels each picture's central face, and another "
            "is not.",
            "Audit them separately, or give them all in one layout.",
            next(path for path, one in zip(paths, files, strict=True) if one.central),
        )
    frames = [one.frame for one in files]
    notes = list({str(note): note for one in files for note in one.notes}.values())
    folded = ["fold" in frame.columns and frame["fold"].n_unique() > 1 for frame in frames]
    if len(files) > 1 and all(folded):
        frames = [one.with_columns(fold_set=pl.lit(str(at))) for at, one in enumerate(frames, 1)]
    elif len(files) > 1:
        if any("fold" in frame.columns for frame in frames):
            wording = "No accuracy is given: not every list of pairs has two folds or more."
            fix = "Give each list its own folds, or audit them separately."
            notes.append(for_board("lists_without_folds", wording, fix))
        frames = [frame.select("a", "b") for frame in frames]
    frame = pl.concat(frames)
    return Protocol(frame, [*notes, *_repeats(frame)], files[0].central)


def _repeats(pairs: pl.DataFrame) -> list[Note]:
    """A note on the rows that repeat a pair, in either order, if there are any."""
    low, high = pl.min_horizontal("a", "b"), pl.max_horizontal("a", "b")
    keys = pairs.select(low.cast(pl.Int64) * 2**32 + high).to_series().to_numpy(writable=True)
    keys.sort()
    repeats = int(np.count_nonzero(keys[1:] == keys[:-1]))
    wording = "The list of pairs has {n:row/rows} repeating a pair; each row is counted."
    return if_any(for_board("repeated_pairs", wording, n=repeats))


def _read_file(path: Input, names: pl.Series, subjects: pl.Series, templates: bool) -> Protocol:
    grid = read_grid(path, Layout(_HEADER, needs_header=False))
    central, problems = False, Problems()
    if names_in(grid.header):
        table = table_of(path, grid, SIDES, ("mated", "fold"), aliases=ALIASES)
    else:
        table, central = _without_header(path, grid, templates)
    stated = table.yes_no("mated", problems)
    if not names.count():
        what = "The manifest has no paths to find these pairs by."
        raise refuse(what, "Add a path column.", path)

    def fix(row: Row) -> str:
        may_be_header = not grid.header and row[ROW] == table.frame[ROW][0]  # An unknown one.
        hint = or_map_columns(path, "path_a") if may_be_header else ""
        return f"Add it to the manifest, or correct this row.{hint}"

    find = _by_id(names) if templates else _by_path(names)
    frame = _places(table, find, TEMPLATE if templates else "image", fix, problems)
    if table.has("fold"):
        problems += table.empty("fold")
        frame = frame.with_columns(table.frame["fold"])
    problems.raise_any()

    mated = subjects.gather(frame["a"]) == subjects.gather(frame["b"])
    table.with_columns(_same=mated).check(
        stated != mated,
        lambda row: (
            f"This pair is given as {'non-mated' if row['_same'] else 'mated'}, but the manifest "
            f"has {row['path_a']!r} and {row['path_b']!r} under "
            f"{'one subject' if row['_same'] else 'two subjects'}."
        ),
        "Correct the row or the manifest.",
    )
    return Protocol(frame, about("The list of pairs", table.notes), central)


def _places(
    table: Table, find: Finder, noun: str, fix: Wording, problems: Problems
) -> pl.DataFrame:
    """``a`` and ``b`` for the two names in each row. The ``fix`` is for one that is not known."""
    a, b = (find(table.frame[side]) for side in SIDES)
    lacking = f"This row lacks {'a' if noun == TEMPLATE else 'an'} {noun}."
    problems += table.problems(a.is_null() | b.is_null(), lacking, "Add it.")
    absent = f"The manifest has no {noun} {{name!r}}."
    for side, found in zip(SIDES, (a, b), strict=True):
        named = table.with_columns(name=side)
        problems += named.problems(found == _ABSENT, absent.format_map, fix)
        problems += named.problems(
            found == _SEVERAL,
            lambda row: f"Several of the manifest's images could be {row['name']!r}.",
            "Keep one of them in the manifest, or give a table of whole paths.",
        )
    problems += table.problems(
        (a == b) & (a >= 0),
        lambda row: f"This row pairs the {noun} {row['path_a']!r} with itself.",
        "Correct the row, or remove it.",
    )
    return pl.DataFrame({"a": a, "b": b})


def _without_header(path: Input, grid: Grid, templates: bool) -> tuple[Table, bool]:
    """Two names a line and perhaps whether they are mated, or LFW's layout, which gives True."""
    cells = pl.concat_list(TRIMMED, pl.lit(None, pl.String)).list.drop_nulls()
    words = cells.list.first().str.extract_all(r"\S+")
    fields = pl.when(cells.list.len() == 1).then(words).otherwise(cells)
    lines = grid.cells.select(ROW, fields=fields).filter(pl.col("fields").list.len() > 0)
    lines = lines.select(
        ROW,
        *(pl.col("fields").list.get(at, null_on_oob=True).alias(f"f{at}") for at in range(4)),
        size=pl.col("fields").list.len(),
    )
    if lines.is_empty():
        raise refuse("This file lists no pairs.", _LAYOUT, path)
    if not templates and lines["f1"].str.contains(r"^\d+$").any():
        return _lfw(path, lines), True
    fix = "Write two templates on each line." if templates else _LAYOUT
    fix += or_map_columns(path, "path_a")
    Table(path, lines).check(~pl.col("size").is_in([2, 3]), "This row is not a pair.", fix)
    return Table(path, lines.select(ROW, path_a="f0", path_b="f1", mated="f2")), False


def _lfw(path: Input, lines: pl.DataFrame) -> Table:
    """LFW's lines as pairs of paths, in folds. A first line of counts must agree with the rest."""
    top = lines.row(0, named=True)
    stated = [top["f0"], top["f1"]][: top["size"]]
    has_top = top["size"] <= 2 and all(word.isdecimal() for word in stated)
    lines = lines[1:] if has_top else lines
    short = pl.col("size") == 3
    other, number = (pl.when(short).then(a).otherwise(b) for a, b in [("f0", "f2"), ("f2", "f3")])
    numbered = pl.col("f1").str.contains(r"^\d+$") & number.str.contains(r"^\d+$")
    faulty = ~(pl.col("size").is_in([3, 4]) & numbered)
    Table(path, lines).check(faulty, "This row is not a pair.", _LAYOUT)

    def image(name: pl.Expr, number: pl.Expr) -> pl.Expr:
        return pl.format("{}/{}_{}.jpg", name, name, number.str.zfill(4))

    frame = lines.select(
        ROW,
        path_a=image(pl.col("f0"), pl.col("f1")),
        path_b=image(other, number),
        mated=(other == pl.col("f0")).cast(pl.String),
    )
    folds, notes = FOLDS if frame.height >= FOLDS else 1, []
    if has_top:
        folds, each = (1, *map(int, stated))[-2:]
        # LFW's count is of each kind of pair. A file cut in half must not pass for a count of both.
        of_both = frame.height == folds * each and frame["mated"].head(each).n_unique() == 2
        if not frame.height or (frame.height != 2 * folds * each and not of_both):
            raise refuse(
                f"The first line promises {count(folds, 'fold')} of {each:,} mated and {each:,} "
                f"non-mated pairs, but the file has {count(frame.height, 'pair')}.",
                "Use the whole file, or correct its first line.",
                path,
                top[ROW],
            )
    elif folds > 1:
        wording = "{table} names no folds, so its rows were cut, in order, into {n}."
        notes = [for_referee("folds_in_order", wording, table=A_TABLE, n=folds)]
    if folds > 1:
        fold = pl.int_range(pl.len()) * folds // pl.len() + 1
        frame = frame.with_columns(fold=fold.cast(pl.String))
        if frame.n_unique(["fold", "mated"]) < 2 * folds:
            wording = (
                "No accuracy is given: cut in order into {n} folds, the pairs leave a fold without "
                "both mated and non-mated ones."
            )
            advice = "Put both kinds in each fold, or give a table with a fold column."
            frame = frame.drop("fold")
            notes = [for_board("folds_of_one_kind", wording, advice, n=folds)]
    return Table(path, frame, notes)


def _by_id(templates: pl.Series) -> Finder:
    """Finds a template by its id."""
    known = pl.Enum(templates)

    def find(typed: pl.Series) -> pl.Series:
        places = typed.cast(known, strict=False).to_physical().cast(pl.Int64)
        return places.fill_null(_ABSENT).zip_with(typed.is_not_null(), places)

    return find


def _by_path(paths: pl.Series) -> Finder:
    """Finds an image by the longest end of its path that is known.

    So either list may have folders in front that the other lacks, or another type of image file.
    """

    def plain(name: str) -> str:
        return normpath(name.replace("\\", "/"))

    def ends(name: str) -> list[str]:
        parts = splitext(name)[0].split("/")
        return ["/".join(parts[at:]) for at in range(len(parts))]

    exact = {plain(name): place for place, name in enumerate(paths) if name}
    whole, ending = defaultdict(list), defaultdict(list)
    for name, place in exact.items():
        whole[ends(name)[0]].append(place)
        for end in ends(name):
            ending[end].append(place)

    def place_of(name: str) -> int:
        if (name := plain(name)) in exact:
            return exact[name]
        own = ends(name)
        options = (whole.get(own[0]), ending.get(own[0]), *map(whole.get, own[1:]))
        found = next(filter(None, options), [_ABSENT])
        return found[0] if len(found) == 1 else _SEVERAL

    def find(typed: pl.Series) -> pl.Series:
        places = {name: place_of(name) for name in typed.drop_nulls().unique()}
        return typed.replace_strict(places, default=None, return_dtype=pl.Int64)

    return find


def read_ijb(manifest: Input, pairs: Sequence[Input]) -> tuple[Table, Protocol] | tuple[None, None]:
    """The benchmark's manifest and pairs, if ``manifest`` is its list of images.

    The templates are numbered as they first appear.
    """
    if not _is_image_list(manifest):
        return None, None
    if not pairs:
        what = "This is an IJB list of images, whose people are known only from its pairs."
        raise refuse(what, "Add --pairs with its template_pair_label.txt.", manifest)
    batches = _ijb_batches(manifest, ("path", TEMPLATE, "media"), "image template media", {})
    images = pl.concat(table.frame for table in batches)
    if (manifest.parent / "../loose_crop").is_dir():  # As the benchmark is unpacked.
        images = images.with_columns(path="../loose_crop/" + pl.col("path"))
    templates = images[TEMPLATE].unique(maintain_order=True)
    lists = [_ijb_pairs(path, templates) for path in pairs]
    listed = pl.concat(one.frame for one in lists)

    a, b, mated = (column.to_numpy() for column in listed.filter("mated")["a", "b", "mated"])
    links = coo_array((mated, (a, b)), shape=(len(templates),) * 2)
    person = pl.Series(connected_components(links, directed=False)[1])
    for one in lists:
        one.check(
            ~one.frame["mated"] & (person.gather(one.frame["a"]) == person.gather(one.frame["b"])),
            lambda row: (
                f"This pair is given as non-mated, but mated pairs join the templates "
                f"{templates[row['a']]!r} and {templates[row['b']]!r} into one person."
            ),
            "Correct this row, or the mated pair that is wrong.",
        )
    # A person takes the lowest id among their templates.
    name = pl.col(TEMPLATE)
    lowest = name.sort_by(name.str.len_chars(), name).first().over("person")
    people = pl.DataFrame({TEMPLATE: templates, "person": person}).select(lowest).to_series()
    wording = (
        "The lists name no people, so mated pairs joined {templates:template/templates} into "
        "{n:person/people}."
    )
    note = for_referee("people_from_pairs", wording, templates=len(templates), n=people.n_unique())
    return (
        Table(manifest, images.with_columns(subject=name.replace_strict(templates, people))),
        Protocol(listed.select("a", "b"), [note, *_repeats(listed)], central=True),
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


def _ijb_batches(
    path: Input, columns: Sequence[str], line: str, aliases: Mapping[str, str]
) -> Iterator[Table]:
    """A list with these ``columns``, a part at a time, since as text it would fill gigabytes."""
    for grid in read_batches(path, Layout({*columns, *aliases}, needs_header=False, spaces=True)):
        if grid.cells.is_empty():
            continue
        if not names_in(grid.header):
            absent = range(grid.cells.width - 1, len(columns))
            empty = (pl.lit(None, pl.String).alias(str(at)) for at in absent)
            cells = grid.cells.select(pl.exclude(ROW), *empty, ROW)
            grid = replace(grid, header=columns, cells=cells)
        table = table_of(path, grid, columns, aliases=aliases, may_be_empty=True)
        lacking = pl.any_horizontal(pl.col(columns).is_null())
        table.check(lacking, "This row lacks a value.", f"Write '{line}' on each line.")
        yield table.with_frame(table.frame.select(*columns, ROW))


def _ijb_pairs(path: Input, templates: pl.Series) -> Table:
    """``a`` and ``b``, which are places among the ``templates``, and ``mated``."""
    find, parts = _by_id(templates), []
    fix = "Give both lists of the same benchmark, or correct this row."
    for table in _ijb_batches(path, (*SIDES, "mated"), "template template 1-or-0", ALIASES):
        problems = Problems()
        mated = table.yes_no("mated", problems)
        if not problems:  # Such as NA, which is read as no value.
            problems += table.empty(mated.alias("label"), fix="Write 1 or 0.")
        places = _places(table, find, TEMPLATE, fix, problems)
        problems.raise_any()
        parts.append(places.with_columns(table.frame[ROW]).cast(pl.UInt32).with_columns(mated))
    if not sum(map(len, parts)):
        raise refuse("This file lists no pairs.", "Give template_pair_label.txt.", path)
    return Table(path, pl.concat(parts, rechunk=True))
