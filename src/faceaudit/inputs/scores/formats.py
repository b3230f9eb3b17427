"""The long formats: each turns a file into batches with one row for each comparison.

A batch has the text columns ``probe``, ``candidate`` and ``score``; a row with neither candidate
nor score only says that the search was run. A format that knows who is in the probe adds
``subject`` and its attributes. One that numbers its lists adds ``POSITION`` and ``FAILED``.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from faceaudit.errors import Problems
from faceaudit.inputs.scores.batches import read_grids, read_tables, tidied
from faceaudit.inputs.tables import ROW, Table
from faceaudit.inputs.tables.grid import names_in

POSITION = "_position"
FAILED = "_failed"

CANDIDATES = ("probe", "candidate", "score")
PYEER = ("query", "template", "score")
FRVT = ("searchid", "candidaterank", "searchretcode", "isassigned", "templateid", "score")
BOB_4 = ("claimed_id", "real_id", "test_label", "score")
BOB_5 = ("claimed_id", "model_label", "real_id", "test_label", "score")
BOB_CSV = ("bio_ref_subject_id", "probe_subject_id", "score")
BOB_PROBE_IDS = ("probe_template_id", "probe_key")
BOB_NO_ATTRIBUTES = (*BOB_CSV, *BOB_PROBE_IDS, "probe_reference_id", "probe_subject")


def read_candidates(path: Path) -> Iterator[Table]:
    for table in read_tables(path, CANDIDATES):
        yield _selected(table, *CANDIDATES)


def read_pyeer(path: Path) -> Iterator[Table]:
    for table in read_tables(path, PYEER, [PYEER]):
        yield _selected(table, "score", probe="query", candidate="template")


def read_bob(path: Path) -> Iterator[Table]:
    for grid in read_grids(path, (*BOB_5, *BOB_CSV, *BOB_PROBE_IDS), [BOB_4, BOB_5]):
        names = names_in(grid.header)
        if "claimed_id" in names:
            for table in tidied(path, grid, BOB_4):
                yield _selected(
                    table, "score", probe="test_label", candidate="claimed_id", subject="real_id"
                )
            continue
        probe = next((name for name in BOB_PROBE_IDS if name in names), BOB_PROBE_IDS[0])
        for table in tidied(path, grid, (*BOB_CSV, probe)):
            columns = {
                name.removeprefix("probe_"): name
                for name in table.other_columns(BOB_NO_ATTRIBUTES)
                if name.startswith("probe_")
            }
            columns |= {
                "probe": probe,
                "candidate": "bio_ref_subject_id",
                "subject": "probe_subject_id",
                "score": "score",
            }
            yield _selected(table, **columns)


def read_frvt(path: Path) -> Iterator[Table]:
    """NIST's candidate lists. The ``decision`` of version 1 is the vendor's own, and is not
    used.
    """
    for table in read_tables(path, FRVT):
        problems = Problems()
        position = _parsed(table, "candidaterank", Table.whole_numbers, problems)
        code = _parsed(table, "searchretcode", Table.whole_numbers, problems)
        assigned = _parsed(table, "isassigned", Table.yes_no, problems)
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


def _parsed(
    table: Table,
    column: str,
    parse: Callable[[Table, str, Problems], pl.Series],
    problems: Problems,
) -> pl.Series:
    """A column of few different values, each parsed once."""
    firsts = table.frame.group_by(column).agg(pl.col(ROW).min()).sort(ROW)
    values = parse(Table(table.path, firsts), column, problems)
    return table.frame[column].replace_strict(firsts[column], values, return_dtype=values.dtype)


def _selected(table: Table, *columns: str | pl.Series, **named: str | pl.Expr) -> Table:
    chosen = [
        (pl.col(column) if isinstance(column, str) else column).alias(name)
        for name, column in named.items()
    ]
    return replace(table, frame=table.frame.select(*columns, *chosen, ROW))
