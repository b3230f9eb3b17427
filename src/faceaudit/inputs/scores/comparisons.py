"""Every comparison of the score files, held as two codes and a number."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from faceaudit.errors import Problems, refuse
from faceaudit.inputs.scores.formats import FAILED, POSITION
from faceaudit.inputs.tables import ROW, Table
from faceaudit.text import count

PARTS = 16
FEW_ROWS = 100_000
"""So many comparisons are ranked at once: parts would save little memory, and cost time."""
FILE = "_file"

Reader = Callable[[Path], Iterator[Table]]


@dataclass(frozen=True)
class Comparisons:
    """What the files hold. Ids in ``parts`` and ``candidates`` are categories.

    Each of ``parts`` has all the rows of some searches, wherever in a file they were, so that it
    can be ranked alone. ``probes`` has, in file order, each different thing that the files say of
    a probe, with the ``FILE`` and ``ROW`` that first say it. ``candidates`` has each id once.
    """

    files: Sequence[Path]
    parts: list[pl.DataFrame]
    probes: pl.DataFrame
    candidates: pl.Series
    notes: list[str]

    def by_file(self, probes: pl.DataFrame) -> list[Table]:
        """Some of ``probes`` as a table for each file, so that a problem can name its place."""
        groups = probes.sort(FILE, ROW).partition_by(FILE)
        return [Table(self.files[group[FILE][0]], group) for group in groups]


def read_comparisons(files: Sequence[Path], read: Reader) -> Comparisons:
    probe_type, candidate_type = (pl.Categorical(pl.Categories.random()) for _ in range(2))
    pieces: dict[object, list[pl.DataFrame]] = defaultdict(list)
    probes: list[pl.DataFrame] = []
    notes: dict[str, None] = {}
    for number, path in enumerate(files):
        said = pl.DataFrame()
        for table in read(path):
            notes |= dict.fromkeys(f"A score file {note}" for note in table.notes)
            rows = _typed(table)
            facts = rows.drop("candidate", "score", POSITION, FAILED, strict=False)
            said = _first_said(pl.concat([said, facts], how="diagonal"))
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
        notes[f"No search was found in {count(empty, 'score file')}."] = None
    parts = [pl.concat(part, rechunk=False) for part in pieces.values()]
    if sum(map(len, parts)) <= FEW_ROWS:
        parts = [pl.concat(parts)]
    candidates = pl.concat([part["candidate"].unique() for part in parts]).unique().drop_nulls()
    found = Comparisons(files, parts, pl.concat(probes, how="diagonal"), candidates, list(notes))
    _check_one_file_each(found)
    return found


def _typed(table: Table) -> pl.DataFrame:
    """A batch with its scores as numbers. The first faulty batch ends the reading."""
    problems = Problems()
    score = table.frame["score"].cast(pl.Float64, strict=False).fill_nan(None)
    if score.count() < table.frame["score"].count():
        # Slower: decimal commas, spellings of "no value", and faults.
        score = table.numbers("score", problems)
    problems += table.problems(
        score.is_infinite(),
        "The score is infinite.",
        "Give the real score, or nan if there is none.",
    )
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


def _first_said(facts: pl.DataFrame) -> pl.DataFrame:
    return facts.group_by(pl.exclude(ROW), maintain_order=True).agg(pl.col(ROW).min())


def _check_one_file_each(found: Comparisons) -> None:
    first = found.probes.with_columns(_first=pl.col(FILE).min().over("probe"))
    problems = Problems()
    for table in found.by_file(first.filter(pl.col(FILE) != pl.col("_first"))):
        problems += table.problems(
            pl.col("probe").is_first_distinct(),
            lambda row: f"The search {row['probe']!r} is also in {found.files[row['_first']]}.",
            "Give each search once, and the files of one run only.",
        )
    problems.raise_any()
