"""The formats of score files: each turns a file into batches with one row for each comparison.

A batch has the text columns ``probe``, ``candidate`` and ``score``; a row with neither candidate
nor score only says that the search was run. A format that knows who is in the probe adds
``subject`` and its attributes. One that numbers its lists adds ``POSITION`` and ``FAILED``.

Headers and cells follow the rules of ``read_table``, with two additions: spaces may separate the
cells, and columns may be known by their position alone.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from faceaudit.errors import Problems, refuse
from faceaudit.inputs.tables import ROW, Table, read_batches, row_problems, table_of
from faceaudit.inputs.tables.delimited import FRACTION
from faceaudit.inputs.tables.grid import BLANKS, Columns, Grid, Layout, joined, names_in
from faceaudit.memory import Input
from faceaudit.text import column_name, count

POSITION = "_position"
FAILED = "_failed"

CANDIDATES = ("probe", "candidate", "score")
PYEER = ("query", "template", "score")
FRVT = ("searchid", "candidaterank", "searchretcode", "isassigned", "templateid", "score")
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
BOB_NO_ATTRIBUTES = (*BOB_CSV, *BOB_PROBE_IDS, "probe_reference_id", "probe_subject")
CELL = ("row_id", "column_id", "score")
LAYOUT = "Put ids in the first row and the first column, with one spare cell in the corner."
SUMMARY = r"(?i)^\s*(totals?|sum|mean|average):?\s*$"
FEWEST_ROWS = 100


def read_candidates(path: Input) -> Iterator[Table]:
    for table in read_tables(path, CANDIDATES):
        yield _selected(table, *CANDIDATES)


def read_pyeer(path: Input) -> Iterator[Table]:
    for table in read_tables(path, PYEER, [PYEER]):
        yield _selected(table, "score", probe="query", candidate="template")


def read_bob(path: Input, *, with_probes: bool = False) -> Iterator[Table]:
    """Any of bob's three layouts, under the column names of its CSV.

    ``with_probes``, the file must have one of ``BOB_PROBE_IDS``, to tell one search from another.
    """
    for grid in read_grids(path, (*BOB_5, *BOB_CSV, *BOB_PROBE_IDS), [BOB_4, BOB_5]):
        names = names_in(grid.header)
        if "claimed_id" in names:
            yield from (renamed(table, BOB_AS_CSV) for table in tidied(path, grid, BOB_4))
        else:
            probe = [name for name in BOB_PROBE_IDS if name in names] or BOB_PROBE_IDS
            yield from tidied(path, grid, (*BOB_CSV, probe[0]) if with_probes else BOB_CSV)


def read_bob_searches(path: Input) -> Iterator[Table]:
    """A column such as ``probe_race`` is the attribute race."""
    for table in read_bob(path, with_probes=True):
        others = table.other_columns(BOB_NO_ATTRIBUTES)
        columns = {
            name.removeprefix("probe_"): name for name in others if name.startswith("probe_")
        }
        columns |= {
            "probe": next(name for name in BOB_PROBE_IDS if name in table.frame.columns),
            "candidate": "bio_ref_subject_id",
            "subject": "probe_subject_id",
            "score": "score",
        }
        yield _selected(table, **columns)


def renamed(table: Table, names: dict[str, str]) -> Table:
    """A table with whichever of ``names`` it has renamed, in place of columns already so named."""
    names = {old: new for old, new in names.items() if old != new and old in table.frame.columns}
    return replace(table, frame=table.frame.drop(names.values(), strict=False).rename(names))


def read_frvt(path: Input) -> Iterator[Table]:
    """NIST's candidate lists. The vendor's own ``decision``, in version 1, is not used."""
    for table in read_tables(path, FRVT):
        problems = Problems()
        position = table.by_value("candidaterank", Table.whole_numbers, problems)
        code = table.by_value("searchretcode", Table.whole_numbers, problems)
        assigned = table.by_value("isassigned", Table.yes_no, problems)
        problems.raise_any()
        listed = assigned & (code == 0)
        lacking = table.frame["score"].is_null() & listed
        problems += table.problems(
            position.is_null() | code.is_null() | assigned.is_null() | lacking,
            "This row is incomplete.",
            "Check that the file was written to its end.",
        )
        problems.raise_any()
        yield _selected(
            table,
            position.cast(pl.Int32, wrap_numerical=True).alias(POSITION),
            (code != 0).alias(FAILED),
            probe="searchid",
            # Unassigned rows pad a list to the length that was asked for.
            candidate=pl.when(listed).then("templateid"),
            score=pl.when(listed).then("score"),
        )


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


def _selected(table: Table, *columns: str | pl.Series, **named: str | pl.Expr) -> Table:
    """A table with only these columns, and its row numbers."""
    chosen = [
        (pl.col(column) if isinstance(column, str) else column).alias(name)
        for name, column in named.items()
    ]
    return replace(table, frame=table.frame.select(*columns, *chosen, ROW))


def read_matrix(path: Input, probes_in_rows: bool = False) -> Iterator[Table]:
    """Each column, or each row, is a search. A subject's second is the probe ``id#2``."""
    person, other = ("row_id", "column_id") if probes_in_rows else ("column_id", "row_id")
    place = ROW if probes_in_rows else "_column"
    probes: dict[int, str] = {}
    seen = Counter[str]()
    for grid in read_grids(path, ()):
        for table in tidied(path, _cell_by_cell(path, grid), CELL):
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
    for grid in _none_short(read_batches(path, Layout(set(names), spaces=True, bare=bare))):
        if grid.is_text and grid.header_row is None:
            grid = replace(grid, cells=_whole_rows(path, grid))
        elif grid.is_text:
            _check_scores_are_reached(path, grid)
        # A short row needs no note: it is how a list says that a search returned nobody.
        yield replace(grid, is_text=False)


def read_tables(path: Input, required: Columns, bare: Sequence[Columns] = ()) -> Iterator[Table]:
    """The batches of a file whose header, or ``bare`` layout, has the ``required`` columns."""
    for grid in read_grids(path, required, bare):
        yield from tidied(path, grid, required)


def tidied(path: Input, grid: Grid, required: Columns) -> Iterator[Table]:
    """A batch as a table, unless it has no rows: a worker may have been given no searches."""
    problems = Problems()
    table = table_of(path, grid, required, problems=problems)
    if table.frame.height or not set(required) <= names_in(grid.header):
        problems.raise_any()
        yield table


def _none_short(grids: Iterator[Grid]) -> Iterator[Grid]:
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
