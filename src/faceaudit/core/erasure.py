"""A result as it is without one person.

Their rows go, and the tables are worked out again. So does whatever else would tell of them: a file
that was named after them, and a group that held nobody else.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import polars as pl
from pydantic_core import to_jsonable_python

from faceaudit.core.groups import EITHER
from faceaudit.core.privacy import Groups, without_groups
from faceaudit.core.record import METHODS, Intake, Record
from faceaudit.core.result import Result, recomputed
from faceaudit.core.study import kind_named
from faceaudit.core.transactions import COUNTED, MATCHED, PROBE_LOST
from faceaudit.notes import Note, for_board

T = TypeVar("T")

ERASED = "(erased)"

_ALWAYS_STALE = ("other people's ranks and scores", "thresholds and bands chosen from the data")
_MAY_BE_ONE_PERSONS = ("scores", "galleries", "video")
"""The options whose files may be named after a person."""


class Erasure(NamedTuple):
    """A change to one file or folder, and what to say once it is made."""

    change: Callable[[], None] | None
    """None where a file that may hold them cannot be changed, and can only be named."""
    done: str


@dataclass
class Recount:
    """A result before and after its rows were erased, for a study to renew its summaries by."""

    before: Result
    after: Result
    stale: list[str] = field(default_factory=list)
    """In words, the summaries that still include the person."""

    def renewed(self, words: str, recorded: T, count: Callable[[Result], T]) -> T:
        """A summary counted again, if counting it from the rows as they were gives what it was.

        Otherwise it was made from more than the rows hold, and is listed as stale.
        """
        if alike(count(self.before), recorded):
            return count(self.after)
        self.stale.append(words)
        return recorded


def alike(one: Any, other: Any) -> bool:
    """Whether two parts of a record are the same but for rounding."""
    one, other = to_jsonable_python(one), to_jsonable_python(other)
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(alike(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(alike, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)
    return bool(one == other)


def rows_of(table: pl.DataFrame, ids: Set[str], result: Result | None = None) -> pl.Series:
    """Which rows of a table name one of a person's ``ids``. A log may name a ``candidate``."""
    named = [name for name in _naming(result) if name in table.columns]
    named = named or [name for name in ["candidate"] if name in table.columns]
    theirs = (pl.col(name).cast(pl.String).is_in(list(ids)).fill_null(False) for name in named)
    return table.select(pl.any_horizontal(pl.repeat(False, pl.len()), *theirs)).to_series()


def _naming(result: Result | None) -> Mapping[str, str]:
    return kind_named(result.record.analysis.kind).people if result else {"subject": ""}


def people_in(result: Result) -> set[str]:
    """Every id in the attempts and the logs."""
    return {
        person
        for table in (result.transactions, result.variants, *result.logs.values())
        for name in (*_naming(result), "candidate")
        if name in table.columns
        for person in table[name].unique().drop_nulls()
    }


def without(result: Result, ids: Set[str], sha256: str) -> tuple[Result, list[Note]]:
    """The result without a person, and the notes that this adds to it.

    ``sha256`` is that of the saved transactions that held them.
    """
    record, lone = result.record, _lone_groups(result, ids)
    kind = kind_named(record.analysis.kind)
    transactions, variants = (
        _rows_without(kind.without(table, rows_of(table, ids, result)), lone)
        for table in (result.transactions, result.variants)
    )
    mention = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, ids))})(?![^\W_])", re.IGNORECASE)
    reason = pl.col("^reason$").map_elements(partial(mention.sub, ERASED), pl.String)
    logs = {
        name: _rows_without(log.filter(~rows_of(log, ids)).with_columns(reason), lone)
        for name, log in result.logs.items()
    }
    left = replace(result, transactions=transactions, variants=variants, logs=logs)

    recount = Recount(result, left)
    if COUNTED in transactions.columns:
        recount.stale.append("other people's shares of the pairs that were counted and not listed")
    changes = {"intake": [_intake(recount, own) for own in record.intake]}
    record = record.model_copy(update=changes | record.recounted(recount))
    added = [
        for_board(
            "erased",
            "Someone was erased after the audit, and the tables were worked out again. These "
            "still include them: {stale}.",
            stale=dict.fromkeys([*_ALWAYS_STALE, *recount.stale]),
        )
    ]
    if record.analysis.methods < METHODS:
        wording = "The tables were first made by earlier methods, and are now made by today's."
        added.append(for_board("later_methods", wording))
    record = _without_traces(record, ids, mention, lone)
    record = record.model_copy(
        update={
            "remarks": [*record.remarks, *(one for one in added if one not in record.remarks)],
            "superseded": [*record.superseded, sha256],
            "checksums": True,
        }
    )
    return recomputed(replace(left, record=record)), added


def _intake(recount: Recount, recorded: Intake) -> Intake:
    def probes(result: Result) -> Intake:
        reason = pl.col("reason").cast(pl.String).str.extract(f"^{PROBE_LOST}(.*)")
        images = result.transactions.select("subject", "probe", reason).unique(["subject", "probe"])
        lost = Counter(images["reason"].drop_nulls())
        return Intake(role="probe", listed=images.height, lost=dict(sorted(lost.items())))

    if recorded.role == "probe":
        return recount.renewed("the count of probes read", recorded, probes)
    if recorded.role in ("reference", "image"):
        recount.stale.append(f"the count of {recorded.role}s read")
    return recorded


def _lone_groups(result: Result, ids: Set[str]) -> Groups:
    """The groups that nobody else is in, whose names would still tell of this person."""
    attempts = pl.concat([result.transactions, result.variants], how="diagonal")
    if COUNTED in attempts.columns:  # Such a row has a partner's group, and not their id.
        attempts = attempts.filter(pl.col(COUNTED).is_null())
    theirs = rows_of(attempts, ids, result)

    def held(factor: str, rows: pl.Series) -> set[str]:
        columns = (prefix + factor for prefix in _naming(result).values())
        labels = (attempts[name].filter(rows).drop_nulls().unique() for name in columns)
        return {group for some in labels for group in some} - {EITHER}

    return {
        factor: held(factor, theirs) - held(factor, ~theirs)
        for factor in result.record.analysis.groups
    }


def _rows_without(table: pl.DataFrame, lone: Groups) -> pl.DataFrame:
    """Other people's rows may name such a group, as that of their best candidate."""
    return table.with_columns(
        pl.when(~pl.col(name).cast(pl.String).is_in(list(groups))).then(name)
        for factor, groups in lone.items()
        for name in (factor, MATCHED + factor)
        if groups and name in table.columns
    )


def _without_traces(
    record: Record, ids: Set[str], mention: re.Pattern[str], lone: Groups
) -> Record:
    """The record without the person's lone groups, and without any input named after them."""
    theirs = [
        file
        for file in record.inputs
        if file.option.startswith(_MAY_BE_ONE_PERSONS) and mention.search(file.name)
    ]
    files = {file.name for file in theirs}

    def blanked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: blanked(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(blanked, value))
        return ERASED if isinstance(value, str) and value in files else value

    command = record.command
    for name in files:
        command = re.sub(rf"(?<![\w.-]){re.escape(name)}", ERASED, command)
    changes = {
        "command": command,
        "inputs": [file for file in record.inputs if file not in theirs],
        "settings": blanked(record.settings),
    }
    return without_groups(record.model_copy(update=changes), lone, files, ids)
