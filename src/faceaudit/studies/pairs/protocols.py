"""A protocol says which pairs to compare: LFW's or RFW's ``pairs.txt``, or a table of pairs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from posixpath import normpath, splitext

import numpy as np
import polars as pl

from faceaudit.errors import Problems, refuse
from faceaudit.inputs.grid import BLANKS, Grid, Layout, names_in
from faceaudit.inputs.tables import A_TABLE, ROW, Table, about, read_grid, table_of
from faceaudit.memory import Input, or_map_columns
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.text import count

SIDES = ("path_a", "path_b")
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
    return Protocol(frame, [*notes, *repeated_pairs(frame)], files[0].central)


def repeated_pairs(pairs: pl.DataFrame) -> list[Note]:
    """A note on the rows that repeat a pair, in either order, if there are any."""
    low, high = pl.min_horizontal("a", "b"), pl.max_horizontal("a", "b")
    keys = pairs.select(low.cast(pl.Int64) * 2**32 + high).to_series().to_numpy(writable=True)
    keys.sort()
    repeats = int(np.count_nonzero(keys[1:] == keys[:-1]))
    wording = "The list of pairs has {n:row/rows} repeating a pair; each row is counted."
    return [for_board("repeated_pairs", wording, n=repeats)] if repeats else []


def _read_file(path: Input, names: pl.Series, subjects: pl.Series, templates: bool) -> Protocol:
    problems = Problems()
    grid = read_grid(path, Layout(_HEADER, needs_header=False))
    central = False
    if names_in(grid.header):
        table = table_of(path, grid, SIDES, ("mated", "fold"), aliases=ALIASES)
    else:
        table, central = _without_header(path, grid, templates)
    stated = table.yes_no("mated", problems)
    noun = "template" if templates else "image"
    if not names.count():
        raise refuse(
            "The manifest has no paths to find these pairs by.", "Add a path column.", path
        )
    find = _finder(names, templates)
    typed = pl.concat([table.frame[side] for side in SIDES]).drop_nulls().unique()
    places = pl.Series([find(name) for name in typed], dtype=pl.Int64)
    a, b = (table.frame[side].replace_strict(typed, places, default=None) for side in SIDES)

    problems += table.problems(a.is_null() | b.is_null(), f"This row lacks an {noun}.", "Add it.")
    # A header that is not known reads as a first pair.
    top, header = table.frame[ROW][0], "" if grid.header else or_map_columns(path, "path_a")
    for side, found in zip(SIDES, (a, b), strict=True):
        named = Table(path, table.frame.select(ROW, name=side))
        problems += named.problems(
            found == _ABSENT,
            lambda row: f"The manifest has no {noun} {row['name']!r}.",
            lambda row: "Add it to the manifest, or correct this row." + header * (row[ROW] == top),
        )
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
    frame = pl.DataFrame({"a": a, "b": b})
    if "fold" in table.frame.columns and table.frame["fold"].count():
        problems += table.problems(pl.col("fold").is_null(), "This row has no fold.", "Fill it in.")
        frame = frame.with_columns(table.frame["fold"])
    problems.raise_any()

    mated = subjects.gather(a) == subjects.gather(b)
    problems += Table(path, table.frame.with_columns(_same=mated)).problems(
        stated != mated,
        lambda row: (
            f"This pair is given as {'non-mated' if row['_same'] else 'mated'}, but the manifest "
            f"has {row['path_a']!r} and {row['path_b']!r} under "
            f"{'one subject' if row['_same'] else 'two subjects'}."
        ),
        "Correct the row or the manifest.",
    )
    problems.raise_any()
    return Protocol(frame, about("The list of pairs", table.notes), central)


def _without_header(path: Input, grid: Grid, templates: bool) -> tuple[Table, bool]:
    """Two names a line and perhaps whether they are mated, or LFW's layout, which gives True."""
    trimmed = pl.exclude(ROW).str.strip_chars(BLANKS).replace("", None)
    cells = pl.concat_list(trimmed, pl.lit(None, pl.String)).list.drop_nulls()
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
    Problems(
        Table(path, lines).problems(
            ~pl.col("size").is_in([2, 3]),
            "This row is not a pair.",
            ("Write two templates on each line." if templates else _LAYOUT)
            + or_map_columns(path, "path_a"),
        )
    ).raise_any()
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
    Problems(Table(path, lines).problems(faulty, "This row is not a pair.", _LAYOUT)).raise_any()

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
        notes.append(
            for_referee(
                "folds_in_order",
                "{table} names no folds, so its rows were cut, in order, into {n}.",
                table=A_TABLE,
                n=folds,
            )
        )
    if folds > 1:
        fold = pl.int_range(pl.len()) * folds // pl.len() + 1
        frame = frame.with_columns(fold=fold.cast(pl.String))
        if frame.n_unique(["fold", "mated"]) < 2 * folds:
            frame = frame.drop("fold")
            notes = [
                for_board(
                    "folds_of_one_kind",
                    "No accuracy is given: cut in order into {n} folds, the pairs leave a fold "
                    "without both mated and non-mated ones.",
                    "Put both kinds in each fold, or give a table with a fold column.",
                    n=folds,
                )
            ]
    return Table(path, frame, notes)


def _finder(names: pl.Series, templates: bool) -> Callable[[str], int]:
    """Finds a template by its id, and an image by the longest end of its path that is known.

    So either list may have folders in front that the other lacks, or another type of image file.
    """
    if templates:
        places = {name: place for place, name in enumerate(names)}
        return lambda name: places.get(name, _ABSENT)

    def plain(name: str) -> str:
        return normpath(name.replace("\\", "/"))

    def ends(name: str) -> list[str]:
        parts = splitext(name)[0].split("/")
        return ["/".join(parts[at:]) for at in range(len(parts))]

    exact = {plain(name): place for place, name in enumerate(names) if name}
    whole, ending = defaultdict(list), defaultdict(list)
    for name, place in exact.items():
        whole[ends(name)[0]].append(place)
        for end in ends(name):
            ending[end].append(place)

    def find(name: str) -> int:
        if (name := plain(name)) in exact:
            return exact[name]
        own = ends(name)
        options = (whole.get(own[0]), ending.get(own[0]), *map(whole.get, own[1:]))
        found = next(filter(None, options), [_ABSENT])
        return found[0] if len(found) == 1 else _SEVERAL

    return find
