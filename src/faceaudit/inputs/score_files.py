"""The one reader of score files, in every format of searches and of pairs.

A format turns a file into batches of text with one row for each comparison, so that millions of
rows need little memory. Headers and cells follow the rules of ``read_table``, with two additions:
spaces may separate the cells, and columns may be known by their position alone.

A batch of searches has ``probe``, ``candidate`` and ``score``; a row with neither candidate nor
score only says that the search was run. A format that knows who is in the probe adds ``subject``
and its attributes. One that numbers its lists adds ``POSITION`` and ``FAILED``.

A batch of pairs has the columns of ``PAIR_TABLE`` that its format gives, and any attributes.
``LABEL`` is whatever else tells one pair from another.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import polars as pl

from faceaudit.errors import InputError, Problems, choose_from, refuse
from faceaudit.files import walk
from faceaudit.inputs.grid import (
    BLANKS,
    FRACTION,
    LAST_VALUE,
    SCORE,
    UNTIDY,
    Columns,
    Grid,
    Layout,
    joined,
    names_in,
)
from faceaudit.inputs.tables import A_TABLE, ROW, Table, read_batches, table_of
from faceaudit.inputs.typed import as_scores
from faceaudit.memory import (
    InMemory,
    Input,
    column_name,
    export_of,
    exported_as,
    is_folder,
    or_map_columns,
)
from faceaudit.notes import Note, count, for_board, for_referee, if_any

Reader = Callable[[Input], Iterator[Table]]

POSITION, FAILED, LABEL = "_position", "_failed", "_label"
IDS = ("subject_a", "subject_b")
IMAGES = ("image_a", "image_b")
PAIR_TABLE = (*IDS, *IMAGES, "mated", "score", "fold", "acquired")

ATTACKS = "presentation_attacks"
KEY_FILE = "blind-key.csv"
"""Beside a blind trial's truth, it turns the vendor's ids back into the study's."""

_CANDIDATES = ("probe", "candidate", "score")
_PYEER = ("query", "template", "score")
_FRVT = ("searchid", "candidaterank", "searchretcode", "isassigned", "templateid", "score")
_BFW = {"p1": "image_a", "p2": "image_b", "id1": "subject_a", "id2": "subject_b", "label": "mated"}
_BOB_4 = ("claimed_id", "real_id", "test_label", "score")
_BOB_5 = ("claimed_id", "model_label", "real_id", "test_label", "score")
_BOB_CSV = ("bio_ref_subject_id", "probe_subject_id", "score")
_BOB_PROBE_IDS = ("probe_template_id", "probe_key")
_BOB_AS_CSV = {
    "claimed_id": "bio_ref_subject_id",
    "model_label": "bio_ref_key",
    "real_id": "probe_subject_id",
    "test_label": "probe_key",
}
_BONA_FIDE = r"(?i)^(none|bona[ _-]?fide|real|genuine|licit)$"
_FILE_NAME = r"[/\\]|\.[A-Za-z]{3,4}$"
_CELL = ("row_id", "column_id", "score")
_MATRIX = "Put ids in the first row and the first column, with one spare cell in the corner."
_SUMMARY = r"(?i)^\s*(totals?|sum|mean|average):?\s*$"

_FEWEST_ROWS = 100
"""A shorter batch joins its neighbour: alone, it may not show that its commas are decimal."""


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
    return files


def reader_of(
    formats: Mapping[str, Callable[..., Iterator[Table]]],
    name: str,
    probes_in_rows: bool = False,
    score_column: str | None = None,
) -> Reader:
    """The reader of one of the ``formats``. Options that do not go with it are refused."""
    if name not in formats:
        raise refuse(f"There is no score format {name!r} here.", choose_from(name, formats))
    if probes_in_rows and name != "matrix":
        raise refuse("Only a matrix can have its probes in rows.", "Drop --probes-in-rows.")
    if (score := column_name(score_column or "score")) != "score":
        if name in ("bob", "matrix"):
            raise refuse(f"The {name} format has one score a pair.", "Drop --score-column.")
        return partial(formats[name], score=score)
    return partial(formats[name], probes_in_rows=True) if probes_in_rows else formats[name]


def _header(path: Input) -> set[str]:
    """The column names of a score file; none if it cannot be read."""
    with suppress(InputError):
        return names_in(next(read_grids(path, (*PAIR_TABLE, *_BFW, *_BOB_5, *_BOB_CSV))).header)
    return set()


def pair_format_of(path: Input) -> str:
    """The format of pairs that a file's header shows."""
    names = _header(path)
    if set(_BFW) <= names:
        return "bfw"
    return "bob" if set(_BOB_CSV) <= names or set(_BOB_4) <= names else "table"


def holds_pairs(path: Input) -> bool:
    """Whether a header is that of pairs, and not of searches with a column misnamed."""
    names = _header(path)
    of_searches = any(re.search("subj|probe|rank|person|(^|_)id$", name) for name in names)
    nameless = {"mated", "score"} <= names and not of_searches
    return set(IDS) <= names or set(_BFW) <= names or nameless


def with_outcomes(table: Table, problems: Problems) -> Table:
    """A table of searches or of pairs, with ``mated``, ``acquired`` and ``score`` as values."""
    mated, acquired = table.yes_no("mated", problems), table.yes_no("acquired", problems)
    acquired = acquired.fill_null(True)
    # Vendors put all manner of placeholders where a score has no meaning.
    meant = table.with_columns(mated, acquired, score=pl.when(acquired).then(table.text("score")))
    return meant.with_columns(meant.finite_numbers("score", problems))


def with_same_accents(frame: pl.DataFrame, ids: Columns) -> pl.DataFrame:
    """``frame`` with accents stored one way in its ``ids``: macOS and Windows store them in two."""
    return frame.with_columns(
        text.str.normalize("NFC")
        for text in frame
        if text.name in ids and text.str.len_bytes().sum() > text.str.len_chars().sum()
    )


def each_once(notes: Sequence[Note]) -> list[Note]:
    """The notes of several batches or files without repeats, and with their attacks added up."""
    attacks = sum(int(str(note.facts["n"])) for note in notes if note.kind == ATTACKS)
    return [*dict.fromkeys(n for n in notes if n.kind != ATTACKS), *if_any(_attack_note(attacks))]


def _attack_note(attacks: int) -> Note:
    wording = (
        "Set aside, and in no rate: {n:score/scores} of presentation attacks, which are neither "
        "mated nor non-mated."
    )
    return for_board(ATTACKS, wording, n=attacks)


def read_grids(path: Input, names: Iterable[str], bare: Sequence[Columns] = ()) -> Iterator[Grid]:
    """A file's cells in batches. Text with no header may have one of the ``bare`` layouts."""
    grids = read_batches(path, Layout(set(names), spaces=True, bare=bare))
    held = next(grids)
    for grid in grids:
        if min(held.cells.height, grid.cells.height) < _FEWEST_ROWS:
            held = joined([held, grid])
        else:
            yield _with_rows_checked(path, held)
            held = grid
    yield _with_rows_checked(path, held)


def _with_rows_checked(path: Input, grid: Grid) -> Grid:
    """A batch without comments. Rows of text are refused if it is unclear which value they lack."""
    cells, names = grid.cells, [column_name(cell or "") for cell in grid.header]
    if grid.is_text and grid.header_row is None:
        cells = cells.filter(~pl.nth(0).str.contains(r"^#($|\s)").fill_null(False))
        Table(path, cells).check(
            pl.nth(len(names) - 1).is_null() & (pl.nth(0).str.strip_chars() != ""),
            f"This row has fewer than {count(len(names), 'value')}.",
            f"Write it as {' '.join(names)!r}.",
        )
    elif grid.is_text and "score" in names[2:]:
        # With a name too many in the header, every search would seem to have failed.
        at = names.index("score", 2)
        if cells[:, at - 1].count() and not cells[:, at].count():
            what = "Every row ends before the column 'score'."
            raise refuse(what, "Give the header one name for each value.", path, grid.header_row)
    # Any other short row needs no note: it is how a list says that a search returned nobody.
    return replace(grid, cells=cells, is_text=False)


def as_tables(path: Input, grid: Grid, required: Columns) -> Iterator[Table]:
    """A batch as a table, unless it has no rows: a worker may have been given no searches."""
    problems = Problems()
    table = table_of(path, grid, required, problems=problems)
    if table.frame.height or not set(required) <= names_in(grid.header):
        problems.raise_any()
        yield table


def _renamed(frame: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
    """``frame`` with whichever of ``names`` it has renamed, in place of columns so named."""
    names = {old: new for old, new in names.items() if old != new and old in frame.columns}
    return frame.drop(names.values(), strict=False).rename(names)


def _lists(path: Input, columns: Columns, bare: Sequence[Columns] = ()) -> Iterator[Table]:
    """Candidate lists whose probe, candidate and score are in these three ``columns``."""
    ours = dict(zip(_CANDIDATES, columns, strict=True))
    for grid in read_grids(path, columns, bare):
        for table in as_tables(path, grid, columns):
            yield table.with_frame(table.frame.select(ROW, **ours))


def _frvt(path: Input) -> Iterator[Table]:
    """NIST's candidate lists. The vendor's own ``decision``, in version 1, is not used."""
    for table in (one for grid in read_grids(path, _FRVT) for one in as_tables(path, grid, _FRVT)):
        problems = Problems()
        position = table.whole_numbers("candidaterank", problems)
        code = table.whole_numbers("searchretcode", problems)
        assigned = table.yes_no("isassigned", problems)
        problems.raise_any()
        listed = assigned & (code == 0)
        lacking = table.frame["score"].is_null() & listed
        table.check(
            position.is_null() | code.is_null() | assigned.is_null() | lacking,
            "This row is incomplete.",
            "Check that the file was written to its end.",
        )
        frame = table.frame.select(
            ROW,
            position.cast(pl.Int32, wrap_numerical=True).alias(POSITION),
            (code != 0).alias(FAILED),
            probe="searchid",
            # Unassigned rows pad a list to the length that was asked for.
            candidate=pl.when(listed).then("templateid"),
            score=pl.when(listed).then("score"),
        )
        yield table.with_frame(frame)


def _bob(path: Input, *, with_probes: bool) -> Iterator[Table]:
    """Any of bob's three layouts, under the column names of its CSV.

    ``with_probes``, the file must have a probe's id, to tell one search from another. Presentation
    attacks are neither mated nor non-mated. They are left out, and a note counts them.
    """
    rows = kept = 0
    for grid in read_grids(path, (*_BOB_5, *_BOB_CSV, *_BOB_PROBE_IDS), [_BOB_4, _BOB_5]):
        names = names_in(grid.header)
        probe = next((name for name in _BOB_PROBE_IDS if name in names), _BOB_PROBE_IDS[0])
        of_csv = (*_BOB_CSV, probe) if with_probes else _BOB_CSV
        for table in as_tables(path, grid, _BOB_4 if "claimed_id" in names else of_csv):
            frame = _renamed(table.frame, _BOB_AS_CSV) if "claimed_id" in names else table.frame
            if (attack := "probe_attack_type") in names:
                kind = table.given(attack)
                frame = frame.filter(kind.is_null() | kind.str.contains(_BONA_FIDE)).drop(attack)
            else:  # With no such column, bob writes "attack" for the probe's real id.
                real = pl.col("probe_subject_id").fill_null("")
                frame = frame.filter(real != "attack", ~real.str.starts_with("attack/"))
            rows, kept = rows + table.frame.height, kept + frame.height
            yield table.with_frame(frame).noted(_attack_note(table.frame.height - frame.height))
    if rows and not kept:
        what = "Every row is a presentation attack, which is neither mated nor non-mated."
        raise refuse(what, "Give the scores of bona fide presentations.", path)


def _bob_searches(path: Input) -> Iterator[Table]:
    """A column such as ``probe_race`` is the attribute race."""
    ids = (*_BOB_CSV, *_BOB_PROBE_IDS, "probe_reference_id", "probe_subject")
    for table in _bob(path, with_probes=True):
        others = [name for name in table.other_columns(ids) if name.startswith("probe_")]
        columns = {name.removeprefix("probe_"): name for name in others} | {
            "probe": next(name for name in _BOB_PROBE_IDS if name in table.frame.columns),
            "candidate": "bio_ref_subject_id",
            "subject": "probe_subject_id",
            "score": "score",
        }
        yield table.with_frame(table.frame.select(ROW, **columns))


def _bob_pairs(path: Input) -> Iterator[Table]:
    """The probe is the first side. ``probe_race`` and ``bio_ref_race`` are the attribute race."""
    for table in _bob(path, with_probes=False):
        names = {
            name: f"{name.removeprefix(prefix)}_{side}"
            for prefix, side in (("probe_", "a"), ("bio_ref_", "b"))
            for name in table.other_columns(["probe_subject", "bio_ref_subject"])
            if name.startswith(prefix)
        } | {"probe_subject_id": "subject_a", "bio_ref_subject_id": "subject_b"}
        frame = _renamed(table.frame, names)
        labels = "^(key|template_id|reference_id)_[ab]$"
        # Models and probes may be numbered apart, so only a file's name is surely an image's.
        images = {
            f"image_{side}": pl.when(pl.col(key).str.contains(_FILE_NAME)).then(key)
            for side in "ab"
            if (key := f"key_{side}") in frame.columns
        }
        frame = frame.with_columns(pl.struct("subject_a", labels).hash().alias(LABEL), **images)
        yield table.with_frame(frame.drop(labels))


def _matrix(path: Input, probes_in_rows: bool = False) -> Iterator[Table]:
    """Each column, or each row, is a search. A subject's second is the probe ``id#2``."""
    person, other = ("row_id", "column_id") if probes_in_rows else ("column_id", "row_id")
    place = pl.col(ROW) if probes_in_rows else pl.col("column").cast(pl.Int64)
    probes: dict[int, str] = {}
    seen = Counter[str]()
    for grid in read_grids(path, ()):
        for table in as_tables(path, _cell_by_cell(path, grid), _CELL):
            cells = table.frame.select("score", ROW, probe=place, subject=person, candidate=other)
            nameless = pl.any_horizontal(pl.col("subject", "candidate").is_null())
            for row in cells.filter(nameless)[ROW].head(1):
                raise refuse("A score here has no id.", _MATRIX, path, row)
            for at, subject in cells.select("probe", "subject").unique().sort("probe").rows():
                if at not in probes:
                    seen[subject] += 1
                    probes[at] = f"{subject}#{seen[subject]}" if seen[subject] > 1 else subject
            probe = pl.col("probe").replace_strict(probes, return_dtype=pl.String)
            yield table.with_frame(cells).with_columns(probe)


def _cell_by_cell(path: Input, grid: Grid) -> Grid:
    """One row for each cell, so that the rules for cells run once and not for every column."""
    filled = (c.name for c in grid.cells.drop(ROW) if (c.str.strip_chars(BLANKS) != "").any())
    corner = next(filled, "0")
    ids = pl.DataFrame(
        {"column": [str(at) for at in range(len(grid.header))], "column_id": grid.header},
        schema={"column": pl.String, "column_id": pl.String},
    ).slice(int(corner) + 1)
    if ids.is_empty() or "score" in names_in(grid.header):
        raise refuse("This is not a matrix of scores.", _MATRIX, path, grid.header_row)
    rows = grid.cells.rename({corner: "row_id"})
    _check_ids(path, grid.header_row, ids["column_id"], rows)
    blank = {name: pl.col(name).fill_null("").str.strip_chars(BLANKS) == "" for name in _CELL}
    long = (
        rows.unpivot(index=["row_id", ROW], variable_name="column", value_name="score")
        .join(ids, on="column", how="left", maintain_order="left")
        .filter(~(blank["score"] & (blank["row_id"] | blank["column_id"])))
        .select(*_CELL, "column", ROW)
    )
    # The header's ids are cells now, and nothing has looked at whether they need trimming.
    is_trimmed = grid.is_trimmed and not ids["column_id"].str.contains_any([*UNTIDY]).any()
    return replace(grid, header=[*_CELL, "column"], cells=long, is_trimmed=is_trimmed)


def _check_ids(path: Input, top: int | None, ids: pl.Series, rows: pl.DataFrame) -> None:
    """Refuse a matrix whose ``top`` row or first column holds scores, a summary or a remark."""
    edges = {
        "full row": pl.DataFrame({"row_id": ids, ROW: [top] * len(ids)}),
        "column": rows.select("row_id", ROW),
    }
    for edge, found in edges.items():
        if found["row_id"].str.contains(FRACTION).sum() > found.height / 2:
            raise refuse(f"The first {edge} holds scores, not ids.", _MATRIX, path, found[ROW][0])
    for found in edges.values():
        for name, row in found.filter(pl.col("row_id").str.contains(_SUMMARY)).iter_rows():
            what = f"{name!r} seems to be a summary of the scores, not a person."
            raise refuse(what, "Remove that row or column, or give it another id.", path, row)
    # A footer would pass for someone with no scores, were it not unlike any id: words, or a rule.
    words = r"\S\s+\S|^\s*[^\w\s]+\s*$"
    worded = rows.filter(pl.col("row_id").str.contains(words))
    if worded.height and not ids.str.contains(words).any():
        scores = pl.exclude("row_id", ROW).fill_null("").str.strip_chars(BLANKS)
        if worded.select(pl.all_horizontal(scores == "").all()).item():
            what = f"{worded['row_id'][0]!r} has no scores, and seems to be a remark, not a person."
            fix = "Remove that row or, if it is a person's, write NaN for its scores."
            raise refuse(what, fix, path, worded[ROW][0])


def _matrix_pairs(path: Input, probes_in_rows: bool = False) -> Iterator[Table]:
    """One batch. A probe with one score throughout has failed, as it has in a search."""
    ids = pl.col("probe", "subject", "candidate").cast(pl.Categorical)
    problems, batches, notes = Problems(), [], []
    for table in _matrix(path, probes_in_rows):
        batches.append(table.frame.select(ids, ROW, table.finite_numbers("score", problems)))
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
        wording = (
            "{table} is symmetric, so it was read as one set of images against itself: each pair "
            "counts once, and the diagonal not at all."
        )
        notes.append(for_referee("symmetric_matrix", wording, table=A_TABLE))
    elif flat := cells.filter(~pl.col("acquired"))["probe"].n_unique():
        wording = "{table} has one score throughout for {n:,} of its probes, which count as failed."
        notes.append(for_board("flat_probes", wording, table=A_TABLE, n=flat))
    frame = cells.select(
        pl.when("acquired").then(score),
        ROW,
        pl.struct("probe", ROW, pl.int_range(pl.len())).hash().alias(LABEL),
        subject_a=pl.col("subject").cast(pl.String),
        subject_b=pl.col("candidate").cast(pl.String),
    )
    yield Table(path, frame, notes)


def _upper_half(cells: pl.DataFrame) -> pl.DataFrame | None:
    """The cells above the diagonal, if the matrix is of one set of images against itself."""
    size = cells[ROW].n_unique()
    if size < 3 or size**2 != cells.height:
        return None
    cells = cells.sort(ROW, maintain_order=True)
    scores = cells["score"].fill_null(0).to_numpy().reshape(size, size)
    if abs(scores - scores.T).max() > 1e-5 * (scores.max() - scores.min()):
        return None
    probes, candidates = cells.gather_every(size + 1)["subject", "candidate"]
    # With one image a person, the diagonal holds the only mated pairs: the ids say so.
    if (probes != candidates).any() or probes.n_unique() == size:
        return None
    at = pl.int_range(pl.len())
    return cells.filter(at // size < at % size)


def _pair_table(path: Input, score: str = "score") -> Iterator[Table]:
    """A table of pairs, with its scores in the column ``score`` or in the one that is named."""
    for grid in read_grids(path, (*PAIR_TABLE, score)):
        names = names_in(grid.header)
        if not names & {*IDS, "mated"}:
            raise refuse(
                "This file has no header with subject_a and subject_b, or with mated.",
                "Add those columns beside score; or name its layout: --format bob or matrix. "
                "Lists of scores alone go in --genuine and --impostor."
                + or_map_columns(path, "subject_a"),
                path,
            )
        _check_score_column(path, grid, score, PAIR_TABLE)
        ours = {score: "score"}
        for images in (("path_a", "path_b"), ("file_a", "file_b")):
            if set(images) <= names and not names & set(IMAGES):
                ours |= zip(images, IMAGES, strict=True)
                break
        for table in as_tables(path, grid, (score, *(IDS if names & set(IDS) else ()))):
            yield table.with_frame(_renamed(table.frame, ours))


def _bfw(path: Input, score: str = "score") -> Iterator[Table]:
    """``att1`` and ``att2`` are the attribute ``att``, and also give ethnicity and gender."""
    labels = ("att", "a", "g", "e")
    sides = {f"{name}{n}": f"{name}_{to}" for name in labels for n, to in enumerate("ab", 1)}
    group = r"(?i)^(.+)_((?:fe)?male)s?$"
    for grid in read_grids(path, (*_BFW, score)):
        if set(_BFW) <= names_in(grid.header):
            _check_score_column(path, grid, score, (*_BFW, *sides, "fold"))
        for table in as_tables(path, grid, (score, *_BFW)):
            frame = _renamed(table.frame, _BFW | sides | {score: "score"})
            parts = [
                frame[f"att_{side}"].str.extract(group, at).alias(f"{name}_{side}")
                for side in "ab"
                for at, name in enumerate(("ethnicity", "gender"), 1)
                if f"att_{side}" in frame.columns and f"{name}_{side}" not in frame.columns
            ]
            yield table.with_frame(frame).with_columns(parts)


def _check_score_column(path: Input, grid: Grid, score: str, known: Columns) -> None:
    """Refuse a table that lacks the scores' column, and offer those that are not ``known``."""
    if score not in (names := names_in(grid.header)):
        others = sorted(names - set(known))
        fix = f"Name the scores' column with --score-column. {choose_from(score, others)}"
        fix = (fix if others else "Add it.") + or_map_columns(path, "score")
        raise refuse(f"There is no column {score!r}.", fix, path, grid.header_row)


def read_score_list(path: Input, mated: bool) -> Iterator[Table]:
    """Genuine or impostor scores: the last value on each line, or the column ``score``."""
    if isinstance(path, InMemory) and not path.columns:
        try:
            scores = as_scores(path)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise refuse("These are not scores.", "Give a list of numbers.", path) from error
        path.sha256 = hashlib.sha256(scores.to_numpy().tobytes()).hexdigest()
        frame = scores.fill_nan(None).to_frame().with_row_index(ROW)
        yield Table(path, frame.with_columns(mated=mated))
        return
    for grid in read_batches(path, Layout({"score"}, bare=[LAST_VALUE])):
        if grid.header_row is not None or not grid.is_text:
            names = names_in(grid.header)
            name = next(iter(names)) if len(names) == 1 else "score"
            if SCORE.fullmatch(str(grid.header[-1] if grid.header else "")):
                raise refuse("This table has no header.", "Name its column 'score'.", path)
            for table in as_tables(path, grid, (name,)):
                yield table.with_frame(table.frame.select(ROW, score=name, mated=mated))
        elif grid.cells.height:
            text, cells = pl.exclude(ROW), grid.cells
            cells = cells if grid.is_trimmed else cells.with_columns(text.str.strip_chars())
            last = pl.coalesce(reversed(cells.drop(ROW).columns))
            remark = pl.nth(0).str.starts_with("#") & ~pl.nth(0).str.starts_with("#N/A")
            blank = pl.all_horizontal(text.fill_null("") == "")
            lines = cells.filter(~(remark | blank).fill_null(False))
            yield Table(path, lines.select(ROW, score=pl.when(last != "").then(last), mated=mated))


SEARCH_FORMATS: dict[str, Reader] = {
    "bob": _bob_searches,
    "frvt": _frvt,
    "pyeer": partial(_lists, columns=_PYEER, bare=[_PYEER]),
    "matrix": _matrix,
    "candidates": partial(_lists, columns=_CANDIDATES),
}
PAIR_FORMATS: dict[str, Reader] = {
    "table": _pair_table,
    "bob": _bob_pairs,
    "matrix": _matrix_pairs,
    "bfw": _bfw,
}
