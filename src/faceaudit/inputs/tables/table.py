"""A table in memory: its columns as values, and problems that name their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from faceaudit.errors import Problem, Problems
from faceaudit.inputs.tables.grid import ROW
from faceaudit.inputs.tables.numerals import plain_numbers

SHOWN = 20
MISSING = ["na", "n/a", "#n/a", "null", "nan"]
YES_NO = {
    **dict.fromkeys(["yes", "y", "true", "t", "1", "1.0"], True),
    **dict.fromkeys(["no", "n", "false", "f", "0", "0.0"], False),
}

Row = dict[str, Any]
Wording = str | Callable[[Row], str]


def row_problems(path: Path, rows: pl.DataFrame, what: Wording, fix: Wording) -> list[Problem]:
    """A problem for each of the first ``SHOWN`` rows, and one that counts the rest.

    ``what`` and ``fix`` are sentences, or functions that make one from a row.
    """

    def say(wording: Wording, row: Row) -> str:
        return wording if isinstance(wording, str) else wording(row)

    found = [
        Problem(say(what, row), say(fix, row), path, None if path.is_dir() else row[ROW])
        for row in rows.head(SHOWN).iter_rows(named=True)
    ]
    return found + and_more(path, rows.height)


def and_more(path: Path, total: int) -> list[Problem]:
    """The problem that stands for those of one kind past the first ``SHOWN``, if there are any."""
    rest = Problem(f"... and {total - SHOWN:,} more like this.", "Mend them in the same way.", path)
    return [rest] if total > SHOWN else []


def without_missing(text: pl.Expr) -> pl.Expr:
    """Null in place of the usual spellings of "no value". Not for ids: NA may be someone."""
    return pl.when(~text.str.to_lowercase().is_in(MISSING)).then(text)


@dataclass(frozen=True)
class Table:
    """A table's rows, in file order: trimmed text or null, with the integer column ``ROW``.

    A column with values but no name is ``_column_N``. Each of ``notes`` ends a sentence that the
    caller starts with its word for the table. The parsers add a problem for each cell that they
    cannot read, and give null for it, as they do for an empty cell or an absent column.
    """

    path: Path
    frame: pl.DataFrame
    notes: list[str] = field(default_factory=list)

    def text(self, column: str) -> pl.Expr:
        """A column's text, or nulls where the table has no such column."""
        if column in self.frame.columns:
            return pl.col(column)
        return pl.repeat(None, pl.len(), dtype=pl.String).alias(column)

    def other_columns(self, known: Sequence[str]) -> list[str]:
        """The user's named columns that are not among ``known``."""
        return [name for name in self.frame.columns if name not in known and name[0] != "_"]

    def problems(self, where: pl.Expr | pl.Series, what: Wording, fix: Wording) -> list[Problem]:
        return row_problems(self.path, self.frame.filter(where), what, fix)

    def given(self, column: str) -> pl.Series:
        """A column's text, null where it is absent, empty, or spelled as missing."""
        return self.frame.select(without_missing(self.text(column))).to_series()

    def numbers(self, column: str, problems: Problems) -> pl.Series:
        """A column as float64. A decimal comma is read where the column shows that it is one."""
        text = self.given(column)
        plain = plain_numbers(text)
        value = plain.cast(pl.Float64, strict=False)
        if value.count() < text.count():
            problems += self._unclear(column, text.is_not_null() & plain.is_null())
            problems += self.problems(
                plain.is_not_null() & value.is_null(),
                lambda row: f"The {column} {row[column]!r} is not a number.",
                "Write a plain number such as 0.75, with no unit.",
            )
        return value.fill_nan(None)

    def whole_numbers(self, column: str, problems: Problems) -> pl.Series:
        """A column as int64. 7.0 is 7 and 1,200 is 1200; 7.000 may be either kind."""
        text = self.given(column)
        plain = plain_numbers(text, whole_in=self.frame)
        number = plain.cast(pl.Float64, strict=False)
        value = number.cast(pl.Int64, strict=False).set(number != number.floor(), None)
        if value.count() < text.count():
            problems += self._unclear(column, text.is_not_null() & plain.is_null())
            problems += self.problems(
                plain.is_not_null() & value.is_null(),
                lambda row: f"The {column} {row[column]!r} is not a plain whole number.",
                "Write digits only, such as 180000.",
            )
        return value

    def yes_no(self, column: str, problems: Problems) -> pl.Series:
        """A column as booleans, from yes/no, y/n, true/false, t/f or 1/0 in any case."""
        text = self.given(column).str.to_lowercase()
        value = text.replace_strict(YES_NO, default=None, return_dtype=pl.Boolean)
        problems += self.problems(
            text.is_not_null() & value.is_null(),
            lambda row: f"The column {column!r} holds {row[column]!r}.",
            "Write yes or no.",
        )
        return value

    def _unclear(self, column: str, where: pl.Series) -> list[Problem]:
        return self.problems(
            where,
            lambda row: f"The {column} {row[column]!r} could have a decimal or a thousands mark.",
            "Write the column with decimal points and no thousands marks.",
        )
