"""The look-ups that every part of a report makes in a result."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from faceaudit.results.groups import ALL
from faceaudit.results.measures import Measure, headline
from faceaudit.results.record import MAIN
from faceaudit.results.result import Result
from faceaudit.results.tally import ACQUIRED_ONLY
from faceaudit.results.transactions import MATED

Row = dict[str, Any]


@dataclass(frozen=True)
class Error:
    """One of the two kinds of error, which a report always keeps apart."""

    measure: Measure
    name: str
    verb: str
    trials: str = "searches"

    @property
    def is_miss(self) -> bool:
        return self.measure.metric == "tpir"

    def of(self, estimate: Row) -> Row:
        """An estimate of the measure as one of this error: a miss is a hit that did not happen."""
        if not self.is_miss or estimate["value"] is None:
            return estimate
        return estimate | {
            "events": estimate["trials"] - estimate["events"],
            "value": (estimate["trials"] - estimate["events"]) / estimate["trials"],
            "low": 1 - estimate["high"],
            "high": 1 - estimate["low"],
        }


class View:
    def __init__(self, result: Result) -> None:
        self.result, self.record, self.analysis = result, result.record, result.record.analysis
        self.attempts = result.transactions
        tpir, fpir = headline(self.analysis)
        self.miss = Error(tpir, "Misses", "missed")
        self.miss_by_rank = Error(Measure("tpir", self.analysis.rank), "Misses", "missed")
        self.false_match = Error(fpir, "False matches", "falsely matched")
        sides = [condition.live for condition in self.analysis.conditions.values()]
        self.all_live = self.analysis.live or (any(sides) and all(sides))
        if self.all_live:
            self.miss = replace(self.miss, trials="passes")
            self.false_match = Error(fpir, "False alerts", "wrongly flagged", "crowd passes")
        elif any(sides):
            self.miss = replace(self.miss, trials="attempts")
            self.false_match = replace(self.false_match, trials="attempts")

    @cached_property
    def mated(self) -> pl.DataFrame:
        return self.attempts if self.attempts["mated"].all() else self.attempts.filter(MATED)

    @property
    def errors(self) -> list[Error]:
        """The kinds of error that were measured."""
        usable = MAIN if self.analysis.live else ACQUIRED_ONLY
        measured = [
            (self.miss, self.overall(self.miss.measure)),
            # Searches that all failed show nothing of false matches.
            (self.false_match, self.overall(self.false_match.measure, usable)),
        ]
        return [error for error, estimate in measured if estimate]

    def is_condition(self, term: str) -> bool:
        """Whether a term sorts occasions, as light does, and not people."""
        site = self.record.deployment
        known = {*site.conditions, *self.analysis.exploratory} if site else set()
        return set(term.split(":")) <= known

    def estimates(self, measure: Measure, term: str, condition: str = MAIN) -> list[Row]:
        return select(self.result.estimates, measure, term, condition)

    def comparisons(self, measure: Measure, term: str, condition: str = MAIN) -> list[Row]:
        return select(self.result.comparisons, measure, term, condition)

    def interactions(self, measure: Measure, term: str, across: str) -> list[Row]:
        """The tests of one term's gaps against ``across``. For thresholds, those of all of them."""
        key = vars(measure) | {"factor": term, "across": across}
        if across == "threshold":
            del key["threshold"]
        return _rows(self.result.interactions, key)

    def summaries(self, measure: Measure, term: str, condition: str = MAIN) -> dict[str, Row]:
        rows = select(self.result.summaries, measure, term, condition)
        return {row["summary"]: row for row in rows if row["versus"] is None}

    def people_needed(self, error: Error, term: str) -> list[int | None]:
        """The people a group that would settle each open primary comparison, where it is known."""
        asked = error.measure.metric, term
        return [
            pair.people for pair in self.record.unsettled if (pair.metric, pair.factor) == asked
        ]

    def overall(self, measure: Measure, condition: str = MAIN) -> Row | None:
        """The estimate for everyone, if there is one."""
        rows = self.estimates(measure, ALL, condition)
        return rows[0] if rows and rows[0]["value"] is not None else None


def select(table: pl.DataFrame, measure: Measure, term: str, condition: str = MAIN) -> list[Row]:
    return _rows(table, vars(measure) | {"factor": term, "condition": condition})


def _rows(table: pl.DataFrame, key: Row) -> list[Row]:
    return table.filter(pl.col(name).eq_missing(value) for name, value in key.items()).to_dicts()
