"""The one reader of score files, with the formats that serve both searches and pairs.

A file comes in batches, so that millions of rows need little memory. Headers and cells follow the
rules of ``read_table``, with two additions: spaces may separate the cells, and columns may be known
by their position alone. The formats that only one study takes are in its ``score_formats``.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from faceaudit.errors import InputError, Problems, refuse
from faceaudit.files import walk
from faceaudit.inputs.grid import BLANKS, FRACTION, Columns, Grid, Layout, joined, names_in
from faceaudit.inputs.tables import ROW, Table, read_batches, row_problems, table_of
from faceaudit.memory import Input, export_of, exported_as, is_folder
from faceaudit.notes import Note, for_board
from faceaudit.text import column_name, count

BOB_4 = ("claimed_id", "real_id", "test_label", "score")
BOB_5 = ("claimed_id", "model_label", "real_id", "test_label", "score")
BOB_CSV = ("bio_ref_subject_id", "probe_subject_id", "score")
BOB_PROBE_IDS = ("probe_template_id", "probe_key")
BOB_AS_CSV = {
    "claimed_id": "bio_ref_subject_id",
    "model_label": "bio_ref_key",
    "real_id": "probe_subject_id",
    "test_label": "probe_key",
}
ATTACK_TYPE = "probe_attack_type"
_BONA_FIDE = r"(?i)^(none|bona[ _-]?fide|real|genuine|licit)$"
ATTACKS = "presentation_attacks"
CELL = ("row_id", "column_id", "score")
LAYOUT = "Put ids in the first row and the first column, with one spare cell in the corner."
SUMMARY = r"(?i)^\s*(totals?|sum|mean|average):?\s*$"
FEWEST_ROWS = 100

# The columns by which a file of 1:1 pairs is known.
IDS = ("subject_a", "subject_b")
IMAGES = ("image_a", "image_b")
TABLE = (*IDS, *IMAGES, "mated", "score", "fold", "acquired")
BFW = {"p1": "image_a", "p2": "image_b", "id1": "subject_a", "id2": "subject_b", "label": "mated"}

KEY_FILE = "blind-key.csv"
"""Beside a blind trial's truth, it turns the vendor's ids back into the study's."""


def read_bob(path: Input, *, with_probes: bool = False) -> Iterator[Table]:
    """Any of bob's three layouts, under the column names of its CSV.

    ``with_probes``, the file must have one of ``BOB_PROBE_IDS``, to tell one search from another.
    Presentation attacks are neither mated nor non-mated. They are left out, and a note on the last
    batch counts them.
    """
    held, attacks = None, 0
    for table in _bob_tables(path, with_probes):
        frame = table.frame
        if ATTACK_TYPE in frame.columns:
            kind = table.given(ATTACK_TYPE)
            frame = frame.filter(kind.is_null() | kind.str.contains(_BONA_FIDE)).drop(ATTACK_TYPE)
        else:  # With no such column, bob writes "attack" for the probe's real id.
            real = pl.col("probe_subject_id").fill_null("")
            frame = frame.filter(real != "attack", ~real.str.starts_with("attack/"))
        attacks += table.frame.height - frame.height
        if frame.height:
            yield from [held] if held else []
            held = replace(table, frame=frame)
    if held:
        yield replace(held, notes=[*held.notes, *_attack_notes(attacks)])
    elif attacks:
        what = "Every row is a presentation attack, which is neither mated nor non-mated."
        raise refuse(what, "Give the scores of bona fide presentations.", path)


def _attack_notes(attacks: int) -> list[Note]:
    wording = (
        "Set aside, and in no rate: {n:score/scores} of presentation attacks, which are neither "
        "mated nor non-mated."
    )
    return [for_board(ATTACKS, wording, n=attacks)] if attacks else []


def each_once(notes: Sequence[Note]) -> list[Note]:
    """The notes of several score files without repeats, and with their attacks added up."""
    attacks = sum(int(str(note.facts["n"])) for note in notes if note.kind == ATTACKS)
    return [*dict.fromkeys(n for n in notes if n.kind != ATTACKS), *_attack_notes(attacks)]


def _bob_tables(path: Input, with_probes: bool) -> Iterator[Table]:
    for grid in read_grids(path, (*BOB_5, *BOB_CSV, *BOB_PROBE_IDS), [BOB_4, BOB_5]):
        names = names_in(grid.header)
        if "claimed_id" in names:
            yield from (renamed(table, BOB_AS_CSV) for table in as_tables(path, grid, BOB_4))
        else:
            probe = [name for name in BOB_PROBE_IDS if name in names] or BOB_PROBE_IDS
            yield from as_tables(path, grid, (*BOB_CSV, probe[0]) if with_probes else BOB_CSV)


def renamed(table: Table, names: dict[str, str]) -> Table:
    """A table with whichever of ``names`` it has renamed, in place of columns already so named."""
    names = {old: new for old, new in names.items() if old != new and old in table.frame.columns}
    return replace(table, frame=table.frame.drop(names.values(), strict=False).rename(names))


def scores_of(table: Table, problems: Problems) -> pl.Series:
    """The column ``score`` as finite numbers, null where there is none."""
    score = table.frame["score"].cast(pl.Float64, strict=False).fill_nan(None)
    if score.count() < table.frame["score"].count():
        # Slower: decimal commas, spellings of "no value", and faults.
        score = table.numbers("score", problems)
    problems += table.problems(
        score.is_infinite(),
        "The score is infinite.",
        "Give the real score, or nan if there is none.",
    )
    return score


def read_matrix(path: Input, probes_in_rows: bool = False) -> Iterator[Table]:
    """Each column, or each row, is a search. A subject's second is the probe ``id#2``."""
    person, other = ("row_id", "column_id") if probes_in_rows else ("column_id", "row_id")
    place = ROW if probes_in_rows else "_column"
    probes: dict[int, str] = {}
    seen = Counter[str]()
    for grid in read_grids(path, ()):
        for table in as_tables(path, _cell_by_cell(path, grid), CELL):
            cells = table.frame.with_columns(_column=pl.col("column").cast(pl.Int64))
            if (
                nameless := cells.filter(pl.any_horizontal(pl.col(person, other).is_null()))
            ).height:
                raise refuse("A score here has no id.", LAYOUT, path, nameless[ROW][0])
            for at, subject in cells.select(place, person).unique().sort(place).rows():
                if at not in probes:
                    seen[subject] += 1
                    probes[at] = f"{subject}#{seen[subject]}" if seen[subject] > 1 else subject
            probe = pl.col(place).replace_strict(probes, return_dtype=pl.String)
            yield replace(
                table,
                frame=cells.select("score", ROW, probe=probe, subject=person, candidate=other),
            )


def _cell_by_cell(path: Input, grid: Grid) -> Grid:
    """One row for each cell, so that the rules for cells run once and not for every column."""
    cells = grid.cells
    corner = next((c.name for c in cells.drop(ROW) if (c.str.strip_chars(BLANKS) != "").any()), "0")
    ids = pl.DataFrame(
        {"column": [str(at) for at in range(len(grid.header))], "column_id": grid.header},
        schema={"column": pl.String, "column_id": pl.String},
    ).slice(int(corner) + 1)
    _check_ids(path, grid, ids["column_id"], cells.select(ROW, id=corner))
    _check_remarks(path, cells.rename({corner: "id"}), ids["column_id"])
    blank = {name: pl.col(name).fill_null("").str.strip_chars(BLANKS) == "" for name in CELL}
    long = (
        cells.rename({corner: "row_id"})
        .unpivot(index=["row_id", ROW], variable_name="column", value_name="score")
        .join(ids, on="column", how="left", maintain_order="left")
        .filter(~(blank["score"] & (blank["row_id"] | blank["column_id"])))
        .select(*CELL, "column", ROW)
    )
    return replace(grid, header=[*CELL, "column"], cells=long)


def _check_remarks(path: Input, cells: pl.DataFrame, ids: pl.Series) -> None:
    """A footer would pass for someone with no scores, were it not worded unlike any id."""
    words = r"\S\s+\S"
    worded = cells.filter(pl.col("id").str.contains(words))
    if worded.is_empty() or ids.str.contains(words).any():
        return
    scores = pl.exclude("id", ROW).fill_null("").str.strip_chars(BLANKS)
    if worded.select(pl.all_horizontal(scores == "").all()).item():
        raise refuse(
            f"{worded['id'][0]!r} has no scores, and seems to be a remark, not a person.",
            "Remove that row or, if it is a person's, write NaN for its scores.",
            path,
            worded[ROW][0],
        )


def _check_ids(path: Input, grid: Grid, ids: pl.Series, rows: pl.DataFrame) -> None:
    """Refuse a matrix whose first row or column holds scores or a summary, and not ids."""
    if ids.is_empty() or "score" in names_in(grid.header):
        raise refuse("This is not a matrix of scores.", LAYOUT, path, grid.header_row)
    if ids.str.contains(FRACTION).sum() > len(ids) / 2:
        raise refuse("The first full row holds scores, not ids.", LAYOUT, path, grid.header_row)
    if rows["id"].str.contains(FRACTION).sum() > rows.height / 2:
        raise refuse("The first column holds scores, not ids.", LAYOUT, path, rows[ROW][0])
    named = [(grid.header_row, name) for name in ids.filter(ids.str.contains(SUMMARY))]
    if summaries := named + rows.filter(pl.col("id").str.contains(SUMMARY)).rows():
        row, name = summaries[0]
        raise refuse(
            f"{name!r} seems to be a summary of the scores, not a person.",
            "Remove that row or column, or give it another id.",
            path,
            row,
        )


def read_grids(path: Input, names: Iterable[str], bare: Sequence[Columns] = ()) -> Iterator[Grid]:
    """A file's cells in batches. Text with no header may have one of the ``bare`` layouts."""
    for grid in _short_ones_joined(read_batches(path, Layout(set(names), spaces=True, bare=bare))):
        if grid.is_text and grid.header_row is None:
            grid = replace(grid, cells=_whole_rows(path, grid))
        elif grid.is_text:
            _check_scores_are_reached(path, grid)
        # A short row needs no note: it is how a list says that a search returned nobody.
        yield replace(grid, is_text=False)


def as_tables(path: Input, grid: Grid, required: Columns) -> Iterator[Table]:
    """A batch as a table, unless it has no rows: a worker may have been given no searches."""
    problems = Problems()
    table = table_of(path, grid, required, problems=problems)
    if table.frame.height or not set(required) <= names_in(grid.header):
        problems.raise_any()
        yield table


def _short_ones_joined(grids: Iterator[Grid]) -> Iterator[Grid]:
    """Join a short batch to its neighbour: alone, it may not show that its commas are decimal."""
    held = next(grids)
    for grid in grids:
        if min(held.cells.height, grid.cells.height) < FEWEST_ROWS:
            held = joined([held, grid])
        else:
            yield held
            held = grid
    yield held


def _check_scores_are_reached(path: Input, grid: Grid) -> None:
    """With a name too many in the header, every search would seem to have failed."""
    names = [column_name(cell or "") for cell in grid.header]
    if "score" in names[2:]:
        at = names.index("score", 2)
        if grid.cells[:, at - 1].count() and not grid.cells[:, at].count():
            what = "Every row ends before the column 'score'."
            raise refuse(what, "Give the header one name for each value.", path, grid.header_row)


def _whole_rows(path: Input, grid: Grid) -> pl.DataFrame:
    """The rows that are not comments. In a short one, no header says which value is missing."""
    width, columns = len(grid.header), " ".join(map(str, grid.header))
    rows = grid.cells.filter(~pl.nth(0).str.contains(r"^#($|\s)").fill_null(False))
    short = rows.filter(pl.nth(width - 1).is_null(), pl.nth(0).str.strip_chars() != "")
    what = f"This row has fewer than {count(width, 'value')}."
    Problems(row_problems(path, short, what, f"Write it as {columns!r}.")).raise_any()
    return rows


def score_files(paths: Sequence[Input]) -> list[Input]:
    """The files named, with the files below a folder in its place, written as that folder is."""
    files: list[Input] = []
    for path in paths:
        if not is_folder(path):
            files.append(path)
        elif below := sorted(walk(path)):
            files += [exported_as(path.joinpath(*parts), export_of(path)) for parts in below]
        else:
            raise refuse("This folder holds no files.", "Name the folder of score files.", path)
    if not files:
        raise refuse("No score file was given.", "Name one with --scores.")
    return files


def _header(path: Input) -> set[str]:
    """The column names of a score file; none if it cannot be read."""
    with suppress(InputError):
        return names_in(next(read_grids(path, (*TABLE, *BFW, *BOB_5, *BOB_CSV))).header)
    return set()


def format_of(path: Input) -> str:
    """The format that a file's header shows."""
    names = _header(path)
    if set(BFW) <= names:
        return "bfw"
    return "bob" if set(BOB_CSV) <= names or set(BOB_4) <= names else "table"


def holds_pairs(path: Input) -> bool:
    """Whether a header is that of pairs, and not of searches with a column misnamed."""
    names = _header(path)
    of_searches = any(re.search("subj|probe|rank|person|(^|_)id$", name) for name in names)
    nameless = {"mated", "score"} <= names and not of_searches
    return set(IDS) <= names or set(BFW) <= names or nameless
