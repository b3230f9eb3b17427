"""A result as it is without one person."""

import re
from collections.abc import Set
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from faceaudit.results.record import Record
from faceaudit.results.recount import recounted
from faceaudit.results.result import Result, recomputed
from faceaudit.results.transactions import MATCHED
from faceaudit.text import listing

ERASED = "(erased)"

_NOTE = "Someone was erased after the audit, and the tables were worked out again."
_ALWAYS_STALE = ("other people's ranks and scores", "thresholds and bands chosen from the data")
_MAY_BE_ONE_PERSONS = ("scores", "galleries", "video")
_NAMING = ("subject", "candidate")


def rows_of(table: pl.DataFrame, ids: Set[str]) -> pl.Series:
    """Which rows of an attempts table or a log name one of a person's ``ids``."""
    named = [name for name in _NAMING if name in table.columns]
    column = table[named[0]] if named else pl.Series([None] * table.height)
    return column.cast(pl.String).is_in(list(ids)).fill_null(False)


def people_in(result: Result) -> set[str]:
    """Every id in the attempts and the logs."""
    return {
        person
        for table in (result.transactions, result.variants, *result.logs.values())
        for name in _NAMING
        if name in table.columns
        for person in table[name].unique().drop_nulls()
    }


def without(result: Result, ids: Set[str], earlier: str) -> tuple[Result, str]:
    """The result, and a sentence on what in it still includes them.

    ``earlier`` is the SHA-256 of the saved transactions that held them.
    """
    transactions, variants = (
        table.filter(~rows_of(table, ids)) for table in (result.transactions, result.variants)
    )
    mention = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, ids))})(?![^\W_])")
    reason = pl.col("^reason$").map_elements(partial(mention.sub, ERASED), pl.String)
    logs = {
        name: log.filter(~rows_of(log, ids)).with_columns(reason)
        for name, log in result.logs.items()
    }
    left = replace(result, transactions=transactions, variants=variants, logs=logs)
    record, stale = recounted(result, left)
    record = _without_lone_groups(_without_name(record, mention), result, ids)
    remark = f"These still include them: {listing([*_ALWAYS_STALE, *stale])}."
    changes = {
        "notes": list(dict.fromkeys([*record.notes, f"{_NOTE} {remark}"])),
        "superseded": [*record.superseded, earlier],
        "checksums": True,
    }
    return recomputed(replace(left, record=record.model_copy(update=changes))), remark


def _without_name(record: Record, mention: re.Pattern[str]) -> Record:
    """A record holds no ids, unless an input file was named after a person."""
    theirs = [
        file
        for file in record.inputs
        if file.option.startswith(_MAY_BE_ONE_PERSONS) and mention.search(file.name)
    ]
    if not theirs:
        return record
    names = re.compile(rf"(?<![\w.-])({'|'.join(re.escape(file.name) for file in theirs)})")

    def blanked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: blanked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [blanked(item) for item in value]
        return names.sub(ERASED, value) if isinstance(value, str) else value

    changes = blanked(record.model_dump(include={"command", "settings", "notes"}))
    kept = [file for file in record.inputs if file not in theirs]
    return record.model_copy(update=changes | {"inputs": kept})


def _without_lone_groups(record: Record, result: Result, ids: Set[str]) -> Record:
    """The name of a group that held only this person would still tell of them."""
    attempts = pl.concat([result.transactions, result.variants], how="diagonal")
    theirs, groups = rows_of(attempts, ids), {}
    for factor, names in record.analysis.groups.items():
        columns = [name for name in (factor, MATCHED + factor) if name in attempts.columns]
        own, others = (
            {group for name in columns for group in attempts[name].filter(rows).unique()}
            for rows in (theirs, ~theirs)
        )
        groups[factor] = [name for name in names if name in others or name not in own]
    analysis = record.analysis.model_copy(update={"groups": groups})
    return record.model_copy(update={"analysis": analysis})
