"""The look-ups that every part of a report makes in a result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import polars as pl

from faceaudit.core.grouping import are_bands
from faceaudit.core.groups import ALL, NOT_GIVEN, parts_of
from faceaudit.core.metrics import Measure, Metric, Words, ranks_reported
from faceaudit.core.privacy import masked
from faceaudit.core.record import ACQUIRED_ONLY, ADJUSTED, MAIN, METHODS, SYSTEM, Record
from faceaudit.core.result import Result
from faceaudit.core.study import kind_named
from faceaudit.core.transactions import MATED
from faceaudit.report.phrases import percent, quoted

Row = dict[str, Any]
RecordT = TypeVar("RecordT", bound=Record)


@dataclass(frozen=True)
class Factor:
    """What a page calls a factor, and its groups, where their saved names would not do."""

    name: str
    groups: Mapping[str, str]


@dataclass(frozen=True)
class ErrorKind:
    """One of the two kinds of error, which a report always keeps apart."""

    metric: Metric
    measure: Measure
    words: Words
    as_success: bool = False
    """Whether the page gives how often this error was not made. Its ``words`` then do."""

    @property
    def name(self) -> str:
        return self.words.title

    @property
    def verb(self) -> str:
        return self.words.verb

    @property
    def trials(self) -> str:
        return self.words.trials

    @property
    def among(self) -> str:
        return self.words.among or self.trials

    @property
    def is_miss(self) -> bool:
        return self.metric.mated

    @property
    def of_crowd(self) -> bool:
        return self.metric.unit.of_alerts

    @property
    def units(self) -> str:
        """What the size of a test is counted in."""
        return self.trials if not self.metric.unit.has_people else "people"

    def at(self, threshold: float | None) -> Measure:
        """Its measure at another threshold."""
        return replace(self.measure, threshold=threshold)

    def worse_first(self, pair: Row, gap: str = "difference") -> tuple[str, str]:
        """The two groups of a comparison, in order of how often they met this error."""
        group_is_worse = (pair[gap] < 0) == self.metric.is_success
        return (pair["group"], pair["versus"])[:: 1 if group_is_worse else -1]

    def of(self, estimate: Row) -> Row:
        """An estimate of the measure as one of this error: a miss is a hit that did not happen."""
        if not self.metric.is_success or estimate["value"] is None:
            return estimate
        errors = estimate["trials"] - estimate["events"]
        is_count = estimate["condition"] != ADJUSTED
        value = errors / estimate["trials"] if is_count else 1 - estimate["value"]
        low, high = 1 - estimate["high"], 1 - estimate["low"]
        return estimate | {"events": errors, "value": value, "low": low, "high": high}

    def shown(self, estimate: Row) -> Row:
        """An estimate of the measure in the one direction that the page gives it."""
        return estimate if self.as_success else self.of(estimate)


class View:
    """A result as a page reads it: its two errors, its rows, and the names of its groups."""

    def __init__(
        self, result: Result, *, as_success: bool = False, factors: Mapping[str, Factor] = {}
    ) -> None:
        self._as_success, self._factors = as_success, factors
        self.result, self.record, self.analysis = result, result.record, result.record.analysis
        self.attempts = masked(result.transactions, self.analysis)
        names = {self.analysis.under(name).kind for name in self.analysis.primary_conditions}
        self.kinds = sorted(map(kind_named, sorted(names)), key=lambda kind: -len(kind.metrics))
        """The kinds of transactions in the result. Only a comparison can have more than one."""
        self.kind = self.kinds[0]
        self.metrics = [metric for kind in self.kinds for metric in kind.metrics]
        self._errors = [self._error(metric) for metric in self.kind.metrics if metric.error]
        # Counts may be of several metrics of one kind of error, or of none.
        errors = sorted(self._errors, key=lambda one: one.metric.name not in self.analysis.metrics)
        self.miss = next(error for error in errors if error.is_miss)
        self.false_match = next(error for error in errors if not error.is_miss)
        self._indexes: dict[tuple[str, ...], dict[tuple[object, ...], list[int]]] = {}
        self.swept_rows: set[int] = set()
        """The places in ``thresholds`` of the rows that were looked up, which a dossier saves."""

    def own(self, record: type[RecordT]) -> RecordT:
        """The record, as that of the study whose page this is."""
        assert isinstance(self.record, record)
        return self.record

    def _error(self, metric: Metric) -> ErrorKind:
        assert metric.error is not None
        words, measure = metric.error, metric.at_operating_point(self.analysis)
        if self._as_success and metric.is_success:
            return ErrorKind(metric, measure, Words("Correct matches", "found", "trials"), True)
        if len(self.kinds) > 1:
            words = Words(words.title, words.verb, "attempts")
        return ErrorKind(metric, measure, words)

    def name(self, term: str) -> str:
        """``ethnicity:image_type`` as ``ethnicity and image type together``."""
        if term == ALL:
            return "everyone"
        names = [
            self._factors[factor].name if factor in self._factors else factor.replace("_", " ")
            for factor in term.split(":")
        ]
        return " and ".join(names) + " together" * (len(names) > 1)

    def title(self, term: str) -> str:
        name = self.name(term)
        return name[:1].upper() + name[1:]

    def by(self, error: ErrorKind, term: str) -> str:
        """As in "Misses by ethnicity"."""
        return f"{error.name} by {self.name(term)}"

    def noun(self, term: str) -> str:
        """What a term's groups are called."""
        return "condition" if self.is_condition(term) else "group"

    def group(self, term: str, group: str) -> str:
        """A group's name for a reader: ``A:no`` as ``site A, glasses: no``."""
        if group == NOT_GIVEN:
            return group
        factors, words = term.split(":"), []
        for factor, part in zip(factors, parts_of(term, group), strict=False):
            if factor in self._factors and part in self._factors[factor].groups:
                words.append(self._factors[factor].groups[part])
            elif part.lower() in ("yes", "no", "true", "false"):
                words.append(f"{self.name(factor)}: {part}")
            elif len(factors) > 1 and (len(part) == 1 or part.isdigit()):
                words.append(f"{self.name(factor)} {part}")
            else:
                words.append(part)
        return ", ".join(words)

    def named(self, term: str, group: str) -> str:
        """A group's name in a sentence. A band, such as "under 15", says what it is a band of."""
        name = self.group(term, group)
        is_band = self.analysis.compares(term, group) and are_bands([group])
        return quoted(f"{self.name(term)} {name}" if is_band and ":" not in term else name)

    def rate_for(self, rate: Row) -> str:
        """As in: 12.5% for “A”."""
        return f"{percent(rate['value'])} for {self.named(rate['factor'], rate['group'])}"

    def result_in(self, group: str) -> str:
        """In a comparison, the result that a row's group belongs to."""
        return self.analysis.without_system(SYSTEM, group)[2] or MAIN

    @property
    def may_recur(self) -> bool:
        """Whether some attempts name nobody, so that one person may have made many."""
        reported = (one.metric for one in self._errors if one.metric.name in self.analysis.metrics)
        return self.analysis.may_recur or any(metric.unit.may_recur for metric in reported)

    @property
    def allows_for_recurrence(self) -> bool:
        """Whether the verdicts do. Those of earlier methods took attempts as independent."""
        return self.analysis.may_recur and self.analysis.methods >= METHODS

    @property
    def is_narrowest(self) -> bool:
        """Whether the plain ranges are only the narrowest that could be true."""
        return self.may_recur and self.analysis.attempts_each != 1

    def label(self, row: Row, side: str = "group") -> str:
        """The name of a row's group in a table or a chart. Users' own labels keep their case."""
        if row["factor"] == ALL:
            return "Everyone"
        name = self.group(row["factor"], row[side])
        is_ours = row["factor"].split(":")[0] in self._factors and row[side] != NOT_GIVEN
        return name[:1].upper() + name[1:] if is_ours else name

    @property
    def described(self) -> dict[str, str]:
        """Each condition but the main one, in words."""
        return {name: one.description for name, one in self.analysis.conditions.items()}

    @property
    def closer(self) -> str:
        """Which way a score goes as faces grow more alike."""
        return "lower" if self.analysis.lower_is_closer else "higher"

    @cached_property
    def swept_thresholds(self) -> list[float]:
        """Those of the sweep, from lenient to strict."""
        swept = self.result.thresholds["threshold"].drop_nulls().unique()
        return swept.sort(descending=self.analysis.lower_is_closer).to_list()

    @property
    def ranks(self) -> list[int]:
        """The ranks at which the main condition's rates are given."""
        return ranks_reported(self.result.conditions[MAIN], self.analysis.rank)

    @cached_property
    def mated(self) -> pl.DataFrame:
        return self.attempts if self.attempts["mated"].all() else self.attempts.filter(MATED)

    @cached_property
    def errors(self) -> list[ErrorKind]:
        """The kinds of error that were measured."""
        if not self.kind.has_scores:
            return [error for error in self._errors if self.overall(error.measure)]
        usable = ACQUIRED_ONLY if self.false_match.metric.has_acquired_only else MAIN
        # Searches that all failed show nothing of false matches.
        needed = (self.miss, MAIN), (self.false_match, usable)
        return [error for error, condition in needed if self.overall(error.measure, condition)]

    @property
    def every_error(self) -> list[ErrorKind]:
        """The two kinds, measured or not, and any others that were."""
        return list(dict.fromkeys([self.miss, self.false_match, *self.errors]))

    @property
    def has_gallery(self) -> bool:
        """Whether a probe meets many candidates, and so has a rank among them."""
        return self.miss.metric.by_rank

    def is_condition(self, term: str) -> bool:
        """Whether a term sorts occasions, as light does, and not people."""
        if not self.miss.metric.unit.has_people:
            return False  # With no ids, nothing tells the two apart.
        return not any(map(self.analysis.is_personal, term.split(":")))

    def is_share(self, row: Row) -> bool:
        """Whether a row of a table is about a rate, and not about a mean count."""
        return all(metric.is_share for metric in self.metrics if metric.name == row["metric"])

    def estimates(self, measure: Measure, term: str, condition: str = MAIN) -> list[Row]:
        """Each group's estimate, as it is saved."""
        return self._select("estimates", measure, term, condition)

    def rates(
        self, measure: Measure, term: str = ALL, condition: str = MAIN, table: str = "estimates"
    ) -> list[Row]:
        """Each group's estimate in the page's direction, from any table laid out as estimates."""
        rows = self._select(table, measure, term, condition)
        error = next((one for one in self._errors if one.metric.name == measure.metric), None)
        return [error.shown(row) for row in rows] if error else rows

    def rate(self, error: ErrorKind, condition: str = MAIN) -> Row | None:
        """Everyone's rate in the page's direction, if there is one."""
        found = self.overall(error.measure, condition)
        return found and error.shown(found)

    def swept(self, error: ErrorKind, threshold: float, term: str = ALL) -> list[Row]:
        """Each group's rate at one threshold of the sweep."""
        return self.rates(error.at(threshold), term, table="thresholds")

    def compared(self, rates: Iterable[Row]) -> list[Row]:
        """Those that have a value, and whose groups may enter comparisons."""
        rated = (row for row in rates if row["value"] is not None)
        return [row for row in rated if self.analysis.compares(row["factor"], row["group"])]

    def at_operating_point(self, table: pl.DataFrame, metric: Metric) -> list[Row]:
        """A table's rows of one metric at that point. In a comparison, each result has its own."""
        names = self.analysis.primary_conditions
        points = {name: metric.at_operating_point(self.analysis.under(name)) for name in names}

        def is_at_point(row: Row) -> bool:
            name = MAIN if names == [MAIN] else row.get("level") or self.result_in(row["group"])
            return (row["rank"], row["threshold"]) == (points[name].rank, points[name].threshold)

        return list(filter(is_at_point, table.filter(metric=metric.name).to_dicts()))

    def comparisons(self, measure: Measure, term: str, condition: str = MAIN) -> list[Row]:
        return self._select("comparisons", measure, term, condition)

    def interactions(self, measure: Measure, term: str, across: str) -> list[Row]:
        """The tests of one term's gaps against ``across``. For thresholds, those of all of them."""
        key = vars(measure) | {"factor": term, "across": across}
        if across == "threshold":
            del key["threshold"]
        return self._rows("interactions", key)

    def summaries(self, measure: Measure, term: str, condition: str = MAIN) -> dict[str, Row]:
        rows = self._select("summaries", measure, term, condition)
        return {row["summary"]: row for row in rows if row["versus"] is None}

    def overall(self, measure: Measure, condition: str = MAIN) -> Row | None:
        """The estimate for everyone, if there is one."""
        rows = self.estimates(measure, ALL, condition)
        return rows[0] if rows and rows[0]["value"] is not None else None

    def _select(self, table: str, measure: Measure, term: str, condition: str) -> list[Row]:
        return self._rows(table, vars(measure) | {"factor": term, "condition": condition})

    def _rows(self, name: str, key: Row) -> list[Row]:
        """The rows of a table that have the values in ``key``. A page asks hundreds of times."""
        table = self.result.tables[name]
        if (name, *key) not in self._indexes:
            places = table.with_row_index().group_by(*key).agg("index").iter_rows()
            self._indexes[name, *key] = {row[:-1]: row[-1] for row in places}
        found = self._indexes[name, *key].get(tuple(key.values()), [])
        if name == "thresholds":
            self.swept_rows.update(found)
        return [table.row(place, named=True) for place in found]
