"""A result as it is without one person."""

import re
from dataclasses import replace
from typing import Any

import polars as pl

from faceaudit.results.record import Record
from faceaudit.results.result import Result, recomputed
from faceaudit.results.transactions import MATCHED

ERASED = "(erased)"

_NOTE = (
    "Someone was erased after the audit, and the tables were worked out again. Other people's "
    "ranks and scores, the thresholds and the counts of what was read still include them."
)
_INCLUSION_NOTE = " So do the mean scores, the trend and the ROC curve."
_MAY_BE_ONE_PERSONS = ("scores", "galleries", "video")


def rows_of(table: pl.DataFrame, subject: str) -> pl.Series:
    """Which rows of an attempts table or a log name ``subject``."""
    named = [name for name in ("subject", "candidate") if name in table.columns]
    column = table[named[0]] if named else pl.Series([None] * table.height)
    return column.cast(pl.String).eq_missing(subject)


def people_in(result: Result) -> set[str]:
    """Every id in the attempts and the logs."""
    return {
        person
        for table in (result.transactions, result.variants, *result.logs.values())
        for name in ("subject", "candidate")
        if name in table.columns
        for person in table[name].unique().drop_nulls()
    }


def without(result: Result, subject: str, earlier: str) -> Result:
    """``earlier`` is the SHA-256 of the saved transactions that still held them."""
    transactions, variants = (
        table.filter(~rows_of(table, subject)) for table in (result.transactions, result.variants)
    )
    mention = rf"(^|[\W_]){pl.escape_regex(subject)}($|[\W_])"
    reason = pl.col("^reason$").str.replace_all(mention, f"${{1}}{ERASED}${{2}}")
    logs = {
        name: log.filter(~rows_of(log, subject)).with_columns(reason)
        for name, log in result.logs.items()
    }
    record = _without_lone_groups(_without_name(result.record, subject), result, subject)
    note = _NOTE + _INCLUSION_NOTE * bool(record.inclusion)
    changes = {
        "notes": list(dict.fromkeys([*record.notes, note])),
        "superseded": [*record.superseded, earlier],
    }
    record = record.model_copy(update=changes)
    return recomputed(
        replace(result, record=record, transactions=transactions, variants=variants, logs=logs)
    )


def _without_name(record: Record, subject: str) -> Record:
    """A record holds no ids, unless an input file was named after a person."""
    mention = re.compile(rf"(?<![^\W_]){re.escape(subject)}(?![^\W_])")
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


def _without_lone_groups(record: Record, result: Result, subject: str) -> Record:
    """The name of a group that held only this person would still tell of them."""
    attempts = pl.concat([result.transactions, result.variants], how="diagonal")
    theirs, groups = rows_of(attempts, subject), {}
    for factor, names in record.analysis.groups.items():
        columns = [name for name in (factor, MATCHED + factor) if name in attempts.columns]
        own, others = (
            {group for name in columns for group in attempts[name].filter(rows).unique()}
            for rows in (theirs, ~theirs)
        )
        groups[factor] = [name for name in names if name in others or name not in own]
    analysis = record.analysis.model_copy(update={"groups": groups})
    return record.model_copy(update={"analysis": analysis})
