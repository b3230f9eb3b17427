"""A matrix of scores with ids in its first row and column, as batches of comparisons."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from faceaudit.errors import refuse
from faceaudit.inputs.scores.batches import FRACTION, read_grids, tidied
from faceaudit.inputs.tables import BLANKS, ROW, Table
from faceaudit.inputs.tables.grid import Grid, names_in

CELL = ("row_id", "column_id", "score")
LAYOUT = "Put ids in the first row and the first column, with one spare cell in the corner."
SUMMARY = r"(?i)^\s*(totals?|sum|mean|average):?\s*$"


def read_matrix(path: Path, probes_in_rows: bool = False) -> Iterator[Table]:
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


def _cell_by_cell(path: Path, grid: Grid) -> Grid:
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


def _check_remarks(path: Path, cells: pl.DataFrame, ids: pl.Series) -> None:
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


def _check_ids(path: Path, grid: Grid, ids: pl.Series, rows: pl.DataFrame) -> None:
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
