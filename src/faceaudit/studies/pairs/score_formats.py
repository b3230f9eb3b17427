"""The formats of 1:1 scores: each turns a file into batches with one row for each pair.

A batch has the text columns of a scores table. ``image_a`` and ``image_b`` name the two images
where the format does, and ``LABEL`` is whatever else tells one pair from another.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import polars as pl

from faceaudit.errors import InputError, Problems, choose_from, refuse
from faceaudit.inputs.grid import LAST_VALUE, SCORE, Grid, Layout, names_in
from faceaudit.inputs.score_files import (
    BFW,
    IDS,
    IMAGES,
    TABLE,
    as_tables,
    read_bob,
    read_grids,
    read_matrix,
    renamed,
    scores_of,
)
from faceaudit.inputs.tables import A_TABLE, ROW, Table, read_batches
from faceaudit.inputs.typed import as_scores
from faceaudit.memory import InMemory, Input, or_map_columns
from faceaudit.notes import for_board, for_referee

LABEL = "_label"
_BFW_LABELS = ("att", "a", "g", "e")
_BFW_GROUP = r"(?i)^(.+)_((?:fe)?male)s?$"
_FILE_NAME = r"[/\\]|\.[A-Za-z]{3,4}$"


def read_pair_table(path: Input, score: str = "score") -> Iterator[Table]:
    """A table of pairs, with its scores in the column ``score`` or in the one that is named."""
    grids = read_grids(path, (*TABLE, score))
    first = next(grids)
    names = names_in(first.header)
    if not names & {*IDS, "mated"}:
        raise refuse(
            "This file has no header with subject_a and subject_b, or with mated.",
            "Add those columns beside score; or name its layout: --format bob or matrix. "
            "Lists of scores alone go in --genuine and --impostor."
            + or_map_columns(path, "subject_a"),
            path,
        )
    if score not in names:
        raise _no_scores(path, first, score, sorted(names - set(TABLE)))
    ours = {score: "score"}
    for word in ("path", "file"):
        if {f"{word}_a", f"{word}_b"} <= names and not names & set(IMAGES):
            ours |= {f"{word}_a": "image_a", f"{word}_b": "image_b"}
            break
    required = (score, *(IDS if names & set(IDS) else ()))
    for grid in chain([first], grids):
        yield from (renamed(table, ours) for table in as_tables(path, grid, required))


def read_bfw(path: Input, score: str = "score") -> Iterator[Table]:
    """``att1`` and ``att2`` are the attribute ``att``, and also give ethnicity and gender."""
    sides = {f"{name}{n}": f"{name}_{to}" for name in _BFW_LABELS for n, to in enumerate("ab", 1)}
    grids = read_grids(path, (*BFW, score))
    first = next(grids)
    names = names_in(first.header)
    if set(BFW) <= names and score not in names:
        raise _no_scores(path, first, score, sorted(names - {*BFW, *sides, "fold"}))
    for table in (
        one for grid in chain([first], grids) for one in as_tables(path, grid, (score, *BFW))
    ):
        frame = renamed(table, BFW | sides | {score: "score"}).frame
        parts = [
            frame[f"att_{side}"].str.extract(_BFW_GROUP, at).alias(f"{name}_{side}")
            for side in "ab"
            for at, name in enumerate(("ethnicity", "gender"), 1)
            if f"att_{side}" in frame.columns and f"{name}_{side}" not in frame.columns
        ]
        yield replace(table, frame=frame.with_columns(parts))


def _no_scores(path: Input, grid: Grid, score: str, others: list[str]) -> InputError:
    """The refusal of a table that lacks the scores' column, with ``others`` to choose from."""
    fix = f"Name the scores' column with --score-column. {choose_from(score, others)}"
    fix = (fix if others else "Add it.") + or_map_columns(path, "score")
    return refuse(f"There is no column {score!r}.", fix, path, grid.header_row)


def read_bob_pairs(path: Input) -> Iterator[Table]:
    """The probe is the first side. ``probe_race`` and ``bio_ref_race`` are the attribute race."""
    for table in read_bob(path):
        names = {
            name: f"{name.removeprefix(prefix)}_{side}"
            for prefix, side in (("probe_", "a"), ("bio_ref_", "b"))
            for name in table.other_columns(["probe_subject", "bio_ref_subject"])
            if name.startswith(prefix)
        } | {"probe_subject_id": "subject_a", "bio_ref_subject_id": "subject_b"}
        frame = renamed(table, names).frame
        labels = "^(key|template_id|reference_id)_[ab]$"
        # Models and probes may be numbered apart, so only a file's name is surely an image's.
        images = {
            f"image_{side}": pl.when(pl.col(key).str.contains(_FILE_NAME)).then(key)
            for side in "ab"
            if (key := f"key_{side}") in frame.columns
        }
        frame = frame.with_columns(pl.struct("subject_a", labels).hash().alias(LABEL), **images)
        yield replace(table, frame=frame.drop(labels))


def read_matrix_pairs(path: Input, probes_in_rows: bool = False) -> Iterator[Table]:
    """One batch. A probe with one score throughout has failed, as it has in a search."""
    ids = pl.col("probe", "subject", "candidate").cast(pl.Categorical)
    problems, batches, notes = Problems(), [], []
    for table in read_matrix(path, probes_in_rows):
        batches.append(table.frame.select(ids, ROW, scores_of(table, problems)))
        problems.raise_any()
        notes += table.notes
    if not batches:
        return
    score = pl.col("score")
    cells = pl.concat(batches).with_columns(
        acquired=((score.min() != score.max()) | (score.count() < 3)).over("probe")
    )
    if (half := _upper_half(cells)) is not None:
        cells = half
        notes.append(
            for_referee(
                "symmetric_matrix",
                "{table} is symmetric, so it was read as one set of images against itself: each "
                "pair counts once, and the diagonal not at all.",
                table=A_TABLE,
            )
        )
    elif flat := cells.filter(~pl.col("acquired"))["probe"].n_unique():
        notes.append(
            for_board(
                "flat_probes",
                "{table} has one score throughout for {n:,} of its probes, which count as failed.",
                table=A_TABLE,
                n=flat,
            )
        )
    frame = cells.select(
        pl.when("acquired").then(score),
        ROW,
        pl.struct("probe", ROW, pl.int_range(pl.len())).hash().alias(LABEL),
        subject_a=pl.col("subject").cast(pl.String),
        subject_b=pl.col("candidate").cast(pl.String),
    )
    yield Table(path, frame, notes)


def _upper_half(cells: pl.DataFrame) -> pl.DataFrame | None:
    """The cells above the diagonal, if both halves are the same and the diagonal is one value."""
    size = cells[ROW].n_unique()
    if size < 3 or size**2 != cells.height:
        return None
    cells = cells.sort(ROW, maintain_order=True)
    scores = cells["score"].fill_null(0).to_numpy().reshape(size, size)
    spread = scores.max() - scores.min()
    if abs(scores - scores.T).max() > 1e-5 * spread:
        return None
    at = pl.int_range(pl.len())
    diagonal = cells.filter(at // size == at % size)
    # With one image a person, the diagonal holds the only mated pairs: the ids say so.
    if (diagonal["subject"] != diagonal["candidate"]).any() or diagonal[
        "subject"
    ].n_unique() == size:
        return None
    return cells.filter(at // size < at % size)


def read_list(path: Input) -> Iterator[Table]:
    """Scores with no ids: the last value on each line, or the column ``score`` under a header."""
    if isinstance(path, InMemory) and not path.columns:
        scores = _flat(path)
        path.sha256 = hashlib.sha256(scores.to_numpy().tobytes()).hexdigest()
        yield Table(path, scores.fill_nan(None).to_frame().with_row_index(ROW))
        return
    for grid in read_batches(path, Layout({"score"}, bare=[LAST_VALUE])):
        if grid.header_row is not None or not grid.is_text:
            names = names_in(grid.header)
            name = next(iter(names)) if len(names) == 1 else "score"
            if SCORE.fullmatch(str(grid.header[-1] if grid.header else "")):
                raise refuse("This table has no header.", "Name its column 'score'.", path)
            for table in as_tables(path, grid, (name,)):
                yield replace(table, frame=table.frame.select(ROW, score=name))
        elif grid.cells.height:
            last = pl.coalesce(reversed(grid.cells.drop(ROW).columns))
            last = last if grid.is_trimmed else last.str.strip_chars()
            remark = pl.nth(0).str.starts_with("#") & ~pl.nth(0).str.starts_with("#N/A")
            blank = pl.all_horizontal(pl.exclude(ROW).fill_null("") == "")
            lines = grid.cells.filter(~(remark | blank).fill_null(False))
            yield Table(path, lines.select(ROW, score=pl.when(last != "").then(last)))


def _flat(given: InMemory) -> pl.Series:
    """An array of any shape as one column of scores."""
    try:
        return as_scores(given)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise refuse("These are not scores.", "Give a list of numbers.", given) from error
