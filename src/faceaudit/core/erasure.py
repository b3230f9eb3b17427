"""A result as it is without one person.

Some of a record's summaries were made from more than the attempts hold. Such a summary is renewed
only if working it out from the attempts as they were gives what the record says.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl
from pydantic_core import to_jsonable_python

from faceaudit.core.groups import group_of, set_aside_note
from faceaudit.core.record import (
    DOSE,
    IN_TRAINING,
    Deployment,
    Distance,
    Inclusion,
    Intake,
    Record,
    Scans,
    Trend,
)
from faceaudit.core.result import Result, recomputed
from faceaudit.core.transactions import MATCHED, MATED
from faceaudit.stats import mean_of_people
from faceaudit.studies.inclusion.trend import trend_among
from faceaudit.text import listing

T = TypeVar("T")


@dataclass
class _Recount:
    before: Result
    after: Result
    stale: list[str] = field(default_factory=list)

    def renewed(self, words: str, recorded: T, count: Callable[[Result], T]) -> T:
        if _alike(to_jsonable_python(count(self.before)), to_jsonable_python(recorded)):
            return count(self.after)
        self.stale.append(words)
        return recorded


def recounted(before: Result, after: Result) -> tuple[Record, list[str]]:
    """The record for ``after``, and in words the summaries that still include the person."""
    recount, record = _Recount(before, after), after.record
    changes: dict[str, Any] = {"intake": [_intake(recount, own) for own in record.intake]}
    if record.inclusion:
        changes["inclusion"] = _inclusion(recount, record.inclusion)
    if record.scans:
        changes["scans"] = _scans(recount, record.scans)
    if record.deployment:
        changes["deployment"] = _deployment(recount, record.deployment)
    return record.model_copy(update=changes), list(dict.fromkeys(recount.stale))


def _alike(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[key], other[key]) for key in one)
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)
    return bool(one == other)


def _intake(recount: _Recount, recorded: Intake) -> Intake:
    def probes(result: Result) -> Intake:
        reason = pl.col("reason").cast(pl.String).str.extract("^probe: (.*)")
        images = result.transactions.select("subject", "probe", reason).unique(["subject", "probe"])
        lost = Counter(images["reason"].drop_nulls())
        return Intake(role="probe", listed=images.height, lost=dict(sorted(lost.items())))

    if recorded.role == "probe":
        return recount.renewed("the count of probes read", recorded, probes)
    if recorded.role in ("reference", "image"):
        recount.stale.append(f"the count of {recorded.role}s read")
    return recorded


def _scans(recount: _Recount, scans: Scans) -> Scans:
    def kinds(result: Result) -> dict[str, int]:
        return Counter(result.transactions["probe"])

    probes = recount.renewed("the count of people searched for", scans.probes, kinds)
    recount.stale.append("the counts of renders")
    if scans.every_view and scans.every_view.p is not None:
        recount.stale.append("the permutation test's p")
    return scans.model_copy(update={"probes": dict(probes)})


def _deployment(recount: _Recount, site: Deployment) -> Deployment:
    def rows(log: str) -> Callable[[Result], int]:
        return lambda result: len(result.logs.get(log, ()))

    def values(log: str, column: str) -> Callable[[Result], dict[str, int]]:
        def count(result: Result) -> dict[str, int]:
            held = result.logs[log][column].drop_nulls() if log in result.logs else ()
            return dict(sorted(Counter(held).items()))

        return count

    counts: dict[str, tuple[str, Callable[[Result], Any]]] = {
        "alerts": ("the count of logged alerts", rows("alerts")),
        "lost": ("the count of lost passes", rows("lost")),
        "flagged": ("the count of flagged alerts", values("review", "flag")),
        "corrections": ("the count of corrections", values("corrections", "outcome")),
    }
    recount.stale += ["the count of tracks"] if site.tracks else []
    return site.model_copy(
        update={
            name: recount.renewed(words, getattr(site, name), count)
            for name, (words, count) in counts.items()
        }
    )


def _inclusion(recount: _Recount, study: Inclusion) -> Inclusion:
    before, after = (
        one.transactions["subject"].n_unique() for one in (recount.before, recount.after)
    )
    changes = {
        "sample": study.sample.model_copy(update={"listed": study.sample.listed - before + after}),
        "distances": [left for own in study.distances if (left := _distance(recount, own))],
        "trend": recount.renewed("the trend", study.trend, _trend),
        "roc": _roc(recount, study.roc),
    }
    if study.suspects.fillers or study.suspects.images:
        recount.stale.append("the counts of suspect labels")
    return study.model_copy(update=changes)


def _distance(recount: _Recount, recorded: Distance) -> Distance | None:
    """None if the group is now too small to be shown."""

    def means(result: Result) -> pl.Series:
        """Each person's. Sorted lists are summed in one order, whatever the threads do."""
        scores = result.transactions.lazy().filter(
            MATED, group_of(recorded.factor) == recorded.group
        )
        for keys in (["subject", "probe"], ["subject"]):
            listed = scores.drop_nulls("score").group_by(keys).agg(pl.col("score").sort())
            scores = listed.with_columns(pl.col("score").list.mean())
        return scores.collect()["score"].sort()

    before, after = means(recount.before), means(recount.after)
    if len(after) == len(before):
        return recorded
    if len(after) < max(2, recount.after.record.analysis.min_group):
        return None
    if recorded.kind != "within":
        recount.stale.append("the mean scores between people")
        return recorded

    def within(result: Result) -> Distance:
        scores = before if result is recount.before else after
        mean, low, high = mean_of_people(scores.to_numpy())
        return recorded.model_copy(
            update={"people": len(scores), "mean": mean, "low": low, "high": high}
        )

    return recount.renewed("the mean scores within people", recorded, within)


def _trend(result: Result) -> Trend | None:
    """It needs each person's number of training images, of which the attempts may hold a band."""
    analysis = result.record.analysis
    if DOSE not in result.transactions.columns:
        return None
    dose = pl.col(DOSE).cast(pl.String).cast(pl.Float64, strict=False)
    hit = (pl.col("rank") <= analysis.rank).fill_null(False)
    people = (
        result.transactions.filter(MATED, pl.col(IN_TRAINING) == "yes", dose.is_finite())
        .group_by("subject", maintain_order=True)
        .agg(dose=dose.first(), rate=hit.mean())
    )
    return trend_among(people, analysis.min_group)


def _roc(recount: _Recount, roc: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """A point's true accept rate says how many of the best trials passed, and so which did."""
    if not roc:
        return roc
    sign = 1 if recount.after.record.analysis.lower_is_closer else -1
    before, after = (
        np.sort(sign * one.transactions.filter(MATED)["score"].to_numpy())
        for one in (recount.before, recount.after)
    )
    false, true = np.array(roc).T
    passed = np.rint(true * len(before)).astype(int)
    if not np.allclose(passed, true * len(before), rtol=0, atol=1e-6):
        recount.stale.append("the ROC curve")
        return roc
    recount.stale.append("the ROC curve's false accept rates")
    bars = np.concatenate([[-np.inf], before])[passed]
    true = np.searchsorted(after, bars, side="right") / len(after)
    return list(zip(false.tolist(), true.tolist(), strict=True))


ERASED = "(erased)"

_NOTE = "Someone was erased after the audit, and the tables were worked out again."
_ALWAYS_STALE = ("other people's ranks and scores", "thresholds and bands chosen from the data")
_MAY_BE_ONE_PERSONS = ("scores", "galleries", "video")
# Release 0.2.0 noted the lowest and highest values of a factor that it banded.
_RANGE = re.compile(r"^(The values of [^,]+), .+ to .+,( were banded in thirds of )")
_NAMING = ("subject", "candidate")


def rows_of(table: pl.DataFrame, ids: Set[str]) -> pl.Series:
    """Which rows of an attempts table or a log name one of a person's ``ids``."""
    named = [name for name in _NAMING if name in table.columns]
    column = table[named[0]] if named else pl.Series([None] * table.height)
    theirs = column.cast(pl.String).is_in(list(ids)).fill_null(False)
    if "subject_b" in table.columns:
        theirs |= table["subject_b"].cast(pl.String).is_in(list(ids)).fill_null(False)
    return theirs


def people_in(result: Result) -> set[str]:
    """Every id in the attempts and the logs."""
    return {
        person
        for table in (result.transactions, result.variants, *result.logs.values())
        for name in (*_NAMING, "subject_b")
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
    notes = [_RANGE.sub(r"\1\2", note) for note in record.notes]
    changes = {
        "notes": list(dict.fromkeys([*notes, f"{_NOTE} {remark}"])),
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
    set_aside, reworded = {}, {}
    for factor, names in record.analysis.set_aside.items():
        if left := [name for name in names if name in groups[factor]]:
            set_aside[factor] = left
        reworded[str(set_aside_note(factor, names))] = (
            str(set_aside_note(factor, left)) if left else ""
        )
    analysis = record.analysis.model_copy(update={"groups": groups, "set_aside": set_aside})
    notes = [kept for note in record.notes if (kept := reworded.get(note, note))]
    return record.model_copy(update={"analysis": analysis, "notes": notes})
