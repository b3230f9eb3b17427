"""Reading published totals: a table of counts, or a record with one row a deployment.

Each ``[[rate]]`` makes one row of counts from each row of a record, which keeps its row number.
From there on a record is read as any other table of counts is.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, get_args

import polars as pl

from faceaudit.core.grouping import folded
from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.inputs.grid import Layout
from faceaudit.inputs.tables import (
    ROW,
    Table,
    about,
    read_grid,
    read_table,
    table_of,
    without_missing,
)
from faceaudit.inputs.values import are_totals, is_total
from faceaudit.memory import Input, column_name
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.studies.counts.options import MetricName, Rate

NAMES: tuple[str, ...] = get_args(MetricName)
FILL_IN = "If cells were merged, repeat the value in each of their rows."

_REQUIRED, _OPTIONAL = ("metric", "events", "trials"), ("people", "threshold")
_DASHES = ("-", "\N{EN DASH}", "\N{EM DASH}")
_GRAND = r"(?i)^(?:(?:grand )?totals?|overall|all(?: deployments)?)\W*$"
_GIVE_COUNT = "Give the count, or remove the row."
_MOST = 10**15

OF_A_PERSON = re.compile(r"ethnic|race|gender|sex|skin|nationality|(^|_)age|^group$")
_OF_AN_OCCASION = re.compile(
    r"(.*_)?(site|zone|location|place|venue|city|region|country|force|deployment|date|day|week"
    r"|month|quarter|year|hour|light(ing)?|weather|pose)(_(name|id|code))?"
)
"""One attempt is by one person, at one place and time, so these columns hold different ones."""
SETTING = re.compile(
    r"thresh|cut_?off|operating|setting|rank|gallery|watch_?list|algo|model|system|vendor|version"
)
"""In the name of a column under whose values the same attempts are usually searched again."""
RATE = re.compile("|".join([*NAMES, r"(.*_)?(rate|percent(age)?|pct|low|high|ci)"]))
_REMARK = re.compile(RATE.pattern + r"|(.*_)?(value|notes?|comments?|page)")
"""The name of a column that says something of a row, and not of its attempts."""

ItemT = TypeVar("ItemT")
KeyT = TypeVar("KeyT", bound=Hashable)


@dataclass(frozen=True)
class Count:
    """One row of the table: so many events in so many trials, for the group of its ``labels``."""

    row: int
    metric: str
    threshold: float | None
    events: int
    trials: int
    people: int | None
    labels: dict[str, str | None] = field(default_factory=dict)
    """By each column that it is broken down by. None is a value that is not known."""
    blank: frozenset[str] = frozenset()
    """The columns left empty, which may mean either everyone or not known."""
    cells: dict[str, str | None] = field(default_factory=dict)
    """As typed, in every column but those of the fields above."""

    @property
    def split(self) -> frozenset[str]:
        """The columns that this row is broken down by."""
        return frozenset(self.labels)

    def under(self, columns: Iterable[str]) -> tuple[str | None, ...]:
        """Its labels in these columns, in a form that ignores case and spacing."""
        labels = (self.labels[column] for column in sorted(columns))
        return tuple(label and folded(label) for label in labels)

    def factors(self, named: Sequence[str]) -> list[str]:
        """Of the columns that it is split by, those that say who, or that the user named."""
        return [name for name in self.labels if name in named or OF_A_PERSON.search(name)]


@dataclass(frozen=True)
class Counts:
    """A table's rows, with the columns that are their attributes."""

    rows: list[Count]
    numerators: list[Count]
    """The rows that give a group's events and no trials. They are in no rate."""
    attributes: list[str]
    notes: list[Note]


def read_counts(path: Input, named: Sequence[str], rates: Sequence[Rate]) -> Counts:
    """The ``named`` columns are attributes, whatever they hold. With ``rates`` it is a record."""
    table = _read_record(path, rates) if rates else _widened(read_table(path, _REQUIRED, _OPTIONAL))
    others = table.other_columns((*_REQUIRED, *_OPTIONAL))
    ignored = [name for name in others if name not in named and _is_spare(table, name, bool(rates))]
    attributes = [name for name in others if name not in ignored]
    if "rank" in attributes and table.frame["rank"].drop_nulls().n_unique() > 1:
        what = "The table has several ranks, and so the same attempts more than once."
        raise refuse(what, "Keep the rows of one rank.", path)
    notes = about("The table of counts", table.notes)
    if ignored:
        what = "Columns of rates, remarks or other figures were not used: {columns:quoted}."
        notes.append(for_referee("columns_ignored", what, columns=ignored))
    rows, numerators = _typed(table, attributes, named)
    rated, counted = ({name for one in own for name in one.split} for own in (rows, numerators))
    return Counts(rows, numerators, [a for a in attributes if a not in counted - rated], notes)


def grouped_by(items: Iterable[ItemT], key: Callable[[ItemT], KeyT]) -> dict[KeyT, list[ItemT]]:
    """The items grouped by their keys, in order."""
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)


def holds_different(name: str) -> bool:
    """Whether a column's name says who, where or when, so that its rows are different attempts."""
    known = OF_A_PERSON.search(name) or _OF_AN_OCCASION.fullmatch(name)
    return bool(known) and not (SETTING.search(name) or _REMARK.fullmatch(name))


def _is_spare(table: Table, name: str, is_record: bool) -> bool:
    """Whether a column holds rates or remarks or, in a record, other numbers such as arrests."""
    rates = table.frame[name].str.contains(r"%$|^1 in \d|^0$|^0?[.,]\d+$|\d[eE]-\d+$").all()
    numbers = is_record and table.given(name).str.contains(r"^[\d\s.,'%\-\u2013\u2014]+$").all()
    return bool(rates or _REMARK.fullmatch(name) or (numbers and not holds_different(name)))


def _widened(table: Table) -> Table:
    """With a column for each factor, where the table names them in ``factor`` and ``group``."""
    frame = table.frame
    if not {"factor", "group"} <= set(frame.columns):
        return table
    names = grouped_by(frame["factor"].drop_nulls().unique(maintain_order=True), column_name)
    if not all(name and name not in frame.columns for name in names):
        return table
    columns = {
        name: pl.when(pl.col("factor").is_in(spellings)).then("group").otherwise(pl.lit("all"))
        for name, spellings in names.items()
        if not is_total(name)
    }
    return table.with_frame(frame.with_columns(**columns).drop("factor", "group"))


def _typed(
    table: Table, attributes: list[str], named: Sequence[str]
) -> tuple[list[Count], list[Count]]:
    """The rows that have trials, and those that have only events. Any other is refused."""
    problems = table.empty("metric", fix=FILL_IN)
    metric = table.one_of("metric", NAMES, problems)
    counts = [_whole(table, name, problems) for name in ("events", "trials", "people")]
    numbers = table.frame.select(ROW, metric, *counts, table.finite_numbers("threshold", problems))
    problems += table.empty(table.given("events"), fix=_GIVE_COUNT)
    events, trials, people = pl.col("events"), pl.col("trials"), pl.col("people")
    people_each = 1 + (pl.col("metric") == "fmr")  # A pair has two.
    problems += table.with_frame(numbers).problems(
        (events > trials) & (trials >= 0),
        "There are {events:,} events in only {trials:,} trials.".format_map,
        "Check whether the two columns are swapped.",
    )
    problems += table.with_frame(numbers).problems(
        ~people.is_between(trials.sign(), trials * people_each),
        "There are {people:,} people for {trials:,} trials.".format_map,
        "Give the number of different people who made this row's attempts, or leave it empty.",
    )
    cells = table.frame.select(ROW, *table.other_columns((*_REQUIRED, *_OPTIONAL))).to_dicts()
    given = table.frame.select(ROW, *(_stated(name) for name in attributes)).to_dicts()
    counted: list[Count] = []
    numerators: list[Count] = []
    lacking = table.given("trials").is_null()
    for row, own, typed, lacks in zip(numbers.to_dicts(), given, cells, lacking, strict=True):
        labels = {name: own[name] for name in attributes if own[name] and not is_total(own[name])}
        blank = frozenset(name for name in attributes if own[name] is None)
        one = Count(row.pop(ROW), **row, labels=labels, blank=blank, cells=typed)
        (numerators if lacks else counted).append(one)
    # Only a whole breakdown by groups may lack its trials. One empty cell among others is a slip.
    rated = {(one.metric, one.split) for one in counted}
    slips = [n.row for n in numerators if (n.metric, n.split) in rated or not n.factors(named)]
    problems += table.problems(pl.col(ROW).is_in(slips), "This row has no trials.", _GIVE_COUNT)
    # A fault in a record's row comes up once for each rate.
    Problems(dict.fromkeys(problems)).raise_any()
    if not counted:  # Each metric still has its row among the estimates, which is of no trials.
        for first, *_ in grouped_by(numerators, lambda one: (one.metric, one.threshold)).values():
            counted.append(Count(first.row, first.metric, first.threshold, 0, 0, None))
    return counted, numerators


def _stated(name: str) -> pl.Expr:
    """A column's text, null where it is a dash or spelled as missing."""
    return pl.when(~pl.col(name).is_in(_DASHES)).then(without_missing(pl.col(name)))


def _whole(table: Table, name: str, problems: Problems) -> pl.Series:
    """A column of counts. A rate in place of one is refused as such."""
    text = table.given(name)
    is_rate = text.str.contains(r"(?i)%|\d\s*(in|of|per|/|:)\s*(\d|a |million)").fill_null(False)
    problems += table.problems(
        is_rate,
        lambda row: f"The column {name!r} holds {row[name]!r}, which is a rate and not a count.",
        "Give the counts behind it, one in events and one in trials. A rate alone does not say "
        "how much evidence there is.",
    )
    value = table.with_columns(text.set(is_rate, None)).whole_numbers(name, problems)
    problems += table.problems(
        ~value.is_between(0, _MOST),
        lambda row: f"The column {name!r} holds {row[name]!r}, which cannot be a count.",
        "Correct it.",
    )
    return value


# A record


def _read_record(path: Input, rates: Sequence[Rate]) -> Table:
    """The record with the columns ``metric``, ``events`` and ``trials`` in place of its counts."""
    headers = {column_name(name): name for rate in rates for name in rate.columns}
    record = table_of(path, read_grid(path, Layout({*headers, "threshold"})))
    factors = list(dict.fromkeys(factor for rate in rates for factor in rate.group))
    Problems(_misnamed(record, headers, factors)).raise_any()
    record = _with_threshold(record, list(headers)).with_columns(map(_stated, headers))
    problems, frame = Problems(), record.frame
    counts = frame.select(ROW, *(_whole(record, name, problems) for name in headers))
    for rate in (rate for rate in rates if rate.trials):
        events, trials = map(column_name, rate.columns)
        problems += Table(path, counts).problems(
            pl.col(events) > pl.col(trials),
            f"{rate.events!r} exceeds {rate.trials!r}: {rate.metric} has more events than trials.",
            "Correct the cell, or check whether events and trials are swapped in [[rate]].",
        )
    problems.raise_any()

    # The names that mean something in a table of counts mean nothing in a record.
    unused = [name for name in frame.columns if name in {*_REQUIRED, "people"} - {*headers}]
    if unused:
        what = "Columns that no [[rate]] names were not used: {columns:quoted}."
        record = record.noted(for_referee("columns_not_named", what, columns=unused))
    labels = record.with_frame(frame.drop(*headers, *unused))
    labels, counts = _without_totals(labels, counts, headers)
    parts = []
    for rate in rates:
        groups = {factor: pl.lit(rate.group.get(factor, "all")) for factor in factors}
        own = _rows_of(rate, labels, counts)
        parts.append(own.with_columns(metric=pl.lit(rate.metric), **groups))
    if (rows := pl.concat(parts)).is_empty():
        what = f"No row has a count in {rates[0].events!r} that can be used."
        raise refuse(what, "Fill in the counts, or name other columns in [[rate]].", path)
    return labels.with_frame(rows)


def _misnamed(record: Table, headers: dict[str, str], factors: list[str]) -> Iterator[Problem]:
    there = record.other_columns([])
    for name, header in headers.items():
        if name not in there:
            what = f"[[rate]] names the column {header!r}, and the header has no such column."
            yield Problem(what, choose_from(name, there), record.path)
    for factor in factors:
        if factor in (*there, *_REQUIRED, *_OPTIONAL):
            what = f"[[rate]] has a group by {factor!r}, which is already the name of a column."
            yield Problem(what, "Give the factor another name.", record.path)


def _with_threshold(record: Table, counted: list[str]) -> Table:
    """The record with its thresholds under that name, from a column such as "Threshold setting"."""
    found = [name for name in record.other_columns(counted) if re.search("thresh|cut_?off", name)]
    if "threshold" in found or not found:
        return record
    if len(found) > 1:
        what = f"Both {found[0]!r} and {found[1]!r} may hold the threshold."
        raise refuse(what, "Rename the one that does to 'threshold'.", record.path)
    what = "The column {column!r} was read as the threshold."
    note = for_referee("threshold_column", what, column=found[0])
    return record.with_frame(record.frame.rename({found[0]: "threshold"})).noted(note)


def _without_totals(
    labels: Table, counts: pl.DataFrame, headers: dict[str, str]
) -> tuple[Table, pl.DataFrame]:
    """Check each grand total against its columns, and leave it out.

    Unlike a total in a table of counts, it may span thresholds, and rows that lack a count.
    """

    def in_any_cell(test: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
        found = pl.any_horizontal(False, test(pl.exclude(ROW))).fill_null(False)
        return labels.frame.with_columns(_found=found)["_found"]

    if (is_sum := in_any_cell(are_totals)).all():
        return labels, counts
    is_grand = in_any_cell(lambda cell: cell.str.contains(_GRAND))
    is_grand &= ~in_any_cell(lambda cell: cell.str.contains(r"\p{L}{2}") & ~are_totals(cell))
    # A total with no threshold of the other rows, as where that column was summed too, spans all.
    problems, at = Problems(), labels.cells("threshold")
    at = at.set(~at.is_in(at.filter(~is_sum).implode()).fill_null(False), None)
    # Several totals at one threshold are subtotals, as of each year.
    is_grand &= pl.DataFrame([is_grand, at]).is_unique()
    for place in is_grand.arg_true():
        total = counts.row(place, named=True)
        parts = counts.filter(~is_sum & (at[place] is None or at == at[place]))
        for name, header in headers.items():
            if total[name] not in (None, found := parts[name].sum()):
                what = f"This total of {header!r} is {total[name]:,}, but its rows give {found:,}."
                fix = "Correct the figure that is wrong, or remove the total."
                problems.append(Problem(what, fix, labels.path, total[ROW]))
        what = "Row {row} is a total. It agrees with the other rows, and was not counted again."
        labels = labels.noted(for_referee("total_row", what, row=total[ROW]))
    problems.raise_any()
    if (given := at.drop_nulls().unique()).len() == 1:
        labels = labels.with_columns(threshold=at.set(is_sum, given[0]))
    return labels.with_frame(labels.frame.filter(~is_grand)), counts.filter(~is_grand)


def _rows_of(rate: Rate, labels: Table, counts: pl.DataFrame) -> pl.DataFrame:
    """One rate's rows. A deployment that lacks one of its counts is 0 in 0, and is reported."""
    events = counts[column_name(rate.events)]
    trials = counts[column_name(rate.trials)] if rate.trials else events.clear(len(events))
    lacking = events.is_null() | (trials.is_null() & bool(rate.trials))
    if n := int(lacking.sum()):
        note = for_board(
            "no_count",
            "The figures for {metric} leave out {n:row/rows} with no count in {columns:quoted or} "
            "(row {rows}), and with them {events:known event/known events}.",
            "Fill in the counts, with 0 where there were none, or remove the rows.",
            metric=rate.metric,
            n=n,
            columns=rate.columns,
            rows=", ".join(map(str, counts[ROW].filter(lacking)[:10])) + ", ..." * (n > 10),
            events=int(events.filter(lacking).sum()),
        )
        labels.notes.append(replace(note, closes_gates=bool(rate.trials)))
    rows = labels.frame.with_columns(
        events=events.set(lacking, 0).cast(pl.String),
        trials=(trials.set(lacking, 0) if rate.trials else trials).cast(pl.String),
    )
    # A footnote, or a deployment that was called off, has no threshold at which to count it.
    if "threshold" in rows.columns:
        return rows.filter(~lacking | rows["threshold"].str.contains(r"\d").fill_null(False))
    return rows.filter(~counts.select(pl.all_horizontal(pl.exclude(ROW).is_null())).to_series())
