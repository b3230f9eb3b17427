"""The formats of 1:N scores, and every comparison in them held compactly.

Each format turns a file into batches with one row for each comparison. A batch has the text columns
``probe``, ``candidate`` and ``score``; a row with neither candidate nor score only says that the
search was run. A format that knows who is in the probe adds ``subject`` and its attributes. One
that numbers its lists adds ``POSITION`` and ``FAILED``.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from faceaudit.errors import Problems, refuse
from faceaudit.inputs.grid import Columns
from faceaudit.inputs.score_files import (
    BOB_CSV,
    BOB_PROBE_IDS,
    as_tables,
    each_once,
    read_bob,
    read_grids,
    scores_of,
)
from faceaudit.inputs.tables import ROW, Table, about
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board

POSITION = "_position"
FAILED = "_failed"
CANDIDATES = ("probe", "candidate", "score")
PYEER = ("query", "template", "score")
FRVT = ("searchid", "candidaterank", "searchretcode", "isassigned", "templateid", "score")
BOB_NO_ATTRIBUTES = (*BOB_CSV, *BOB_PROBE_IDS, "probe_reference_id", "probe_subject")

PARTS = 16
FEW_ROWS = 100_000
"""So many comparisons are ranked at once: parts would save little memory, and cost time."""

FILE = "_file"
Reader = Callable[[Input], Iterator[Table]]


def read_candidates(path: Input) -> Iterator[Table]:
    """A table of probe, candidate and score."""
    for table in read_tables(path, CANDIDATES):
        yield _selected(table, *CANDIDATES)


def read_pyeer(path: Input) -> Iterator[Table]:
    """pyeer's lines of query, template and score."""
    for table in read_tables(path, PYEER, [PYEER]):
        yield _selected(table, "score", probe="query", candidate="template")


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


def _selected(table: Table, *columns: str | pl.Series, **named: str | pl.Expr) -> Table:
    """A table with only these columns, and its row numbers."""
    chosen = [
        (pl.col(column) if isinstance(column, str) else column).alias(name)
        for name, column in named.items()
    ]
    return replace(table, frame=table.frame.select(*columns, *chosen, ROW))


def read_tables(path: Input, required: Columns, bare: Sequence[Columns] = ()) -> Iterator[Table]:
    """The batches of a file whose header, or ``bare`` layout, has the ``required`` columns."""
    for grid in read_grids(path, required, bare):
        yield from as_tables(path, grid, required)


@dataclass(frozen=True)
class Comparisons:
    """What the files hold. Ids in ``parts`` and ``candidates`` are categories.

    Each of ``parts`` has all the rows of some searches, wherever in a file they were, so that it
    can be ranked alone. ``probes`` has, in file order, each different thing that the files say of
    a probe, with the ``FILE`` and ``ROW`` that first say it. ``candidates`` has each id once.
    """

    files: Sequence[Input]
    parts: list[pl.DataFrame]
    probes: pl.DataFrame
    candidates: pl.Series
    notes: list[Note]

    def by_file(self, probes: pl.DataFrame) -> list[Table]:
        """Some of ``probes`` as a table for each file, so that a problem can name its place."""
        groups = probes.sort(FILE, ROW).partition_by(FILE)
        return [Table(self.files[group[FILE][0]], group) for group in groups]


def read_comparisons(files: Sequence[Input], read: Reader) -> Comparisons:
    """All the files' comparisons, through the reader of their format."""
    probe_type, candidate_type = (pl.Categorical(pl.Categories.random()) for _ in range(2))
    pieces: dict[object, list[pl.DataFrame]] = defaultdict(list)
    probes: list[pl.DataFrame] = []
    notes: list[Note] = []
    for number, path in enumerate(files):
        said = pl.DataFrame()
        for table in read(path):
            notes += about("A score file", table.notes)
            rows = _typed(table)
            facts = rows.drop("candidate", "score", POSITION, FAILED, strict=False)
            said = _first_of_each(pl.concat([said, facts], how="diagonal"))
            coded = rows.select(
                pl.col("probe").cast(probe_type),
                pl.col("candidate").cast(candidate_type),
                "score",
                *(name for name in (POSITION, FAILED) if name in rows.columns),
            ).with_columns(part=pl.col("probe").to_physical() % PARTS)
            for part, piece in coded.partition_by("part", as_dict=True, include_key=False).items():
                pieces[part].append(piece)
        if said.height:
            probes.append(said.with_columns(pl.lit(number).alias(FILE)))
    if not probes:
        raise refuse("There are no searches here.", "Name a file that holds scores.", files[0])
    if empty := len(files) - len(probes):
        notes.append(
            for_board(
                "empty_score_files", "No search was found in {n:score file/score files}.", n=empty
            )
        )
    parts = [pl.concat(part, rechunk=False) for part in pieces.values()]
    if sum(map(len, parts)) <= FEW_ROWS:
        parts = [pl.concat(parts)]
    candidates = pl.concat([part["candidate"].unique() for part in parts]).unique().drop_nulls()
    found = Comparisons(
        files, parts, pl.concat(probes, how="diagonal"), candidates, each_once(notes)
    )
    _check_one_file_each(found)
    return found


def _typed(table: Table) -> pl.DataFrame:
    """A batch with its scores as numbers. The first faulty batch ends the reading."""
    problems = Problems()
    score = scores_of(table, problems)
    problems += table.problems(
        table.frame["candidate"].is_null() & score.is_not_null(),
        "This score has no candidate.",
        "Give the candidate's id, or empty the score if the search returned nobody.",
    )
    ids = [name for name in ("probe", "subject") if name in table.frame.columns]
    for name in ids:
        problems += table.problems(
            pl.col(name).is_null(), f"This row has no {name}.", "Fill it in."
        )
    problems.raise_any()
    accented = [
        column.str.normalize("NFC")
        for column in table.frame.select(*ids, "candidate")
        if column.str.contains(r"[^\x00-\x7f]").any()
    ]
    return table.frame.with_columns(score, *accented)


def _first_of_each(facts: pl.DataFrame) -> pl.DataFrame:
    """Each different row once, with the first row number at which it comes."""
    return facts.group_by(pl.exclude(ROW), maintain_order=True).agg(pl.col(ROW).min())


def _check_one_file_each(found: Comparisons) -> None:
    """Refuse a search whose comparisons are in more than one file."""
    first = found.probes.with_columns(_first=pl.col(FILE).min().over("probe"))
    problems = Problems()
    for table in found.by_file(first.filter(pl.col(FILE) != pl.col("_first"))):
        problems += table.problems(
            pl.col("probe").is_first_distinct(),
            lambda row: f"The search {row['probe']!r} is also in {found.files[row['_first']]}.",
            "Give each search once, and the files of one run only.",
        )
    problems.raise_any()
