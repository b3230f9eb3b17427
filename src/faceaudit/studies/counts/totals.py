"""A table of published totals, sorted into breakdowns that each hold every attempt once."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import TypeVar

import polars as pl

from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.inputs.tables import ROW, Table, about, read_table, without_missing
from faceaudit.inputs.values import is_total
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.text import column_name

REQUIRED = ("metric", "events", "trials")
OPTIONAL = ("people", "threshold")
NAMES = ("tpir", "fnir", "fpir", "fnmr", "fmr")

_REMARK = re.compile(r"(.*_)?(rate|value|percent(age)?|pct|low|high|ci|notes?|comments?|page)")
"""The name of a column that says something of a row, and not of its attempts."""
_MOST = 10**15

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
    labels: dict[str, str | None]
    """By each column that it is broken down by. None is a value that is not known."""
    blank: frozenset[str]
    """The columns left empty, which may mean either everyone or not known."""

    @property
    def split(self) -> frozenset[str]:
        """The columns that this row is broken down by."""
        return frozenset(self.labels)

    def under(self, columns: Iterable[str]) -> tuple[str | None, ...]:
        """Its labels in these columns, in a form that ignores case and spacing."""
        labels = (self.labels[column] for column in sorted(columns))
        return tuple(label and " ".join(label.casefold().split()) for label in labels)


@dataclass(frozen=True)
class Counts:
    rows: list[Count]
    """Those of one metric, threshold and ``split`` hold each of its attempts once."""
    attributes: list[str]
    notes: list[Note]
    warnings: list[Note]
    """Signs that some attempts are counted twice, which chance could also explain."""


def read_counts(path: Input, named: Sequence[str] = ()) -> Counts:
    """Read and check the table. The ``named`` columns are attributes, whatever they hold."""
    table = _widened(read_table(path, REQUIRED, OPTIONAL))
    attributes = [
        name
        for name in table.other_columns((*REQUIRED, *OPTIONAL))
        if name in named or not _is_remark(table.frame[name])
    ]
    if "rank" in attributes and table.frame["rank"].drop_nulls().n_unique() > 1:
        what = "The table has several ranks, and so the same attempts more than once."
        raise refuse(what, "Keep the rows of one rank.", path)
    rows = _typed(table, attributes)
    problems, kept, warnings = Problems(), [], []
    notes = about("The table of counts", table.notes)
    unknown: list[Count] = []
    for own in _by(rows, lambda one: (one.metric, one.threshold)).values():
        own = _with_blanks_settled(own)
        unknown += [one for one in own if None in one.labels.values()]
        parts = _by(own, lambda one: one.split)
        problems += list(_disagreements(parts, path))[:5]
        whole = max(map(_sums, parts.values()), key=lambda sums: sums[1])
        for part in parts.values():
            if _sums(part) == whole:
                kept += part
                warnings += _counted_twice(part, path, problems)
        if len(parts) > 1:
            notes.append(
                for_referee(
                    "several_breakdowns",
                    "The table gives some attempts more than once, in totals or split in several "
                    "ways. The sums agree, and each attempt was counted once.",
                )
            )
    problems.raise_any()
    if unknown:
        notes.append(
            for_board(
                "blank_as_unknown",
                "An empty attribute in {n:row/rows}, such as row {row}, was read as not known, and "
                "those attempts count overall.",
                "For a total, write “all”.",
                n=len(unknown),
                row=unknown[0].row,
            )
        )
    kept.sort(key=lambda one: one.row)
    return Counts(kept, attributes, list(dict.fromkeys(notes)), warnings)


def _is_remark(column: pl.Series) -> bool:
    """Whether a column holds a rate or a comment, and so is no attribute."""
    is_rate = column.drop_nulls().str.contains(r"%$|^1 in \d|^0$|^0?[.,]\d+$|\d[eE]-\d+$").all()
    return bool(is_rate or column.name in NAMES or _REMARK.fullmatch(column.name))


def _widened(table: Table) -> Table:
    """With a column for each factor, where the table names them in ``factor`` and ``group``."""
    frame = table.frame
    if not {"factor", "group"} <= set(frame.columns):
        return table
    names = _by(frame["factor"].drop_nulls().unique(maintain_order=True), column_name)
    if not all(name and name not in frame.columns for name in names):
        return table
    columns = {
        name: pl.when(pl.col("factor").is_in(spellings)).then("group").otherwise(pl.lit("all"))
        for name, spellings in names.items()
        if not is_total(name)
    }
    return replace(table, frame=frame.with_columns(**columns).drop("factor", "group"))


def _typed(table: Table, attributes: list[str]) -> list[Count]:
    """The rows as counts. Any that cannot be one is refused."""
    problems, metric = Problems(), pl.col("metric").str.to_lowercase()
    problems += table.problems(
        ~metric.is_in(NAMES).fill_null(False),
        lambda row: f"The metric is {repr(row['metric']) if row['metric'] else 'empty'}.",
        lambda row: choose_from((row["metric"] or "").lower(), NAMES),
    )
    numbers = table.frame.select(
        ROW,
        metric,
        *(_whole(table, name, problems) for name in ("events", "trials", "people")),
        table.numbers("threshold", problems),
    )
    events, trials, people = pl.col("events"), pl.col("trials"), pl.col("people")
    for where, what, fix in (
        (
            (events > trials) & (trials >= 0),
            "There are {events:,} events in only {trials:,} trials.",
            "Check whether the two columns are swapped.",
        ),
        (
            people > trials * pl.when(metric == "fmr").then(2).otherwise(1),
            "There are {people:,} people for only {trials:,} trials.",
            "Give the number of different people who made this row's attempts.",
        ),
        (
            (people == 0) & (trials > 0),
            "There are 0 people for {trials:,} trials.",
            "Leave people empty if it is not known.",
        ),
        (pl.col("threshold").is_infinite(), "The threshold is infinite.", "Leave it empty."),
    ):
        problems += Table(table.path, numbers).problems(where, what.format_map, fix)
    problems.raise_any()
    labels = table.frame.select(ROW, *(without_missing(pl.col(name)) for name in attributes))
    return [
        Count(
            row.pop(ROW),
            **row,
            labels={name: own[name] for name in attributes if _is_group(own[name])},
            blank=frozenset(name for name in attributes if own[name] in (None, *_DASHES)),
        )
        for row, own in zip(numbers.to_dicts(), labels.to_dicts(), strict=True)
    ]


_DASHES = ("-", "\N{EN DASH}", "\N{EM DASH}")


def _is_group(label: str | None) -> bool:
    if label is None or label in _DASHES:
        return False
    return not is_total(label)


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
    if name in REQUIRED:
        fix = "Give the count, or remove the row."
        problems += table.problems(text.is_null(), f"The column {name!r} is empty here.", fix)
    rest = Table(table.path, table.frame.with_columns(text.set(is_rate, None)))
    value = rest.whole_numbers(name, problems)
    problems += table.problems(
        (value < 0) | (value > _MOST),
        lambda row: f"The column {name!r} holds {row[name]!r}, which cannot be a count.",
        "Correct it.",
    )
    return value


ItemT = TypeVar("ItemT")


def _by(items: Iterable[ItemT], key: Callable[[ItemT], KeyT]) -> dict[KeyT, list[ItemT]]:
    """The items grouped by their keys, in order."""
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)


def _sums(rows: Sequence[Count]) -> tuple[int, int]:
    """The events and the trials of some rows."""
    return sum(one.events for one in rows), sum(one.trials for one in rows)


def _in_words(rows: Sequence[Count]) -> str:
    return "{:,} in {:,}".format(*_sums(rows))


def _sharing(rows: Sequence[Count], columns: frozenset[str]) -> dict[Hashable, list[Count]]:
    """The rows grouped by their labels in some columns."""
    return _by(rows, lambda one: one.under(columns))


def _with_blanks_settled(rows: list[Count]) -> list[Count]:
    """An empty cell means not known if the row is far too small to be the total of finer ones."""
    parts = _by(rows, lambda one: one.split)
    for split in sorted(parts, key=len, reverse=True):
        finer = {other: _sharing(own, split) for other, own in parts.items() if other > split}
        for key, alike in _sharing(parts[split], split).items():
            sizes = {
                other: _sums(shared.get(key, []))[1]
                for other, shared in finer.items()
                if shared and all(other - split <= one.blank for one in alike)
            }
            if not sizes or any(size and _sums(alike)[1] >= 0.9 * size for size in sizes.values()):
                continue
            home = min(sizes, key=lambda other: (-len(other), sizes[other]))
            parts[home] += [replace(one, labels=dict.fromkeys(home) | one.labels) for one in alike]
            moved = {one.row for one in alike}
            parts[split] = [one for one in parts[split] if one.row not in moved]
    return sorted((one for own in parts.values() for one in own), key=lambda one: one.row)


def _disagreements(parts: dict[frozenset[str], list[Count]], path: Input) -> Iterator[Problem]:
    """Each total against its parts, and each way of splitting the attempts against the others."""
    finest = [split for split in parts if not any(other > split for other in parts)]
    for split, other in permutations(parts, 2):
        if other not in finest:
            continue
        sums_it, shared = split < other, split & other
        if not sums_it and (split not in finest or finest.index(split) < finest.index(other)):
            continue
        ours, theirs = _sharing(parts[split], shared), _sharing(parts[other], shared)
        by, also_by = (" and ".join(sorted(side - shared)) for side in (other, split))
        for key in ours if sums_it else ours | theirs:
            rows, against = ours.get(key, []), theirs.get(key, [])
            if _sums(rows) == _sums(against):
                continue
            first = (rows or against)[0]
            what = f"The rows of {first.metric} by {also_by} add up to {_in_words(rows)}"
            if sums_it:
                what = f"This total of {first.metric} is {_in_words(rows)}"
            fix = (
                "Correct the figure that is wrong. If some attempts are in no group, add a row "
                "for them with the group “Unknown”. Two ways of splitting the same attempts need "
                "a column each."
            )
            if sums_it and not against:
                if _sums(parts[split]) == _sums(parts[other]):
                    continue
                fix = f"If it is no total of other rows, write “Unknown” as its {by}."
            what += f", but the rows by {by} add up to {_in_words(against)}."
            yield Problem(what, fix, path, first.row)


def _counted_twice(rows: list[Count], path: Input, problems: Problems) -> list[Note]:
    """Signs that one breakdown holds some attempts twice. Only a copy of it all is refused."""
    copies = _by(rows, lambda one: (one.under(one.labels), one.events, one.trials)).values()
    if repeated := [own for own in copies if len(own) > 1 and own[0].trials]:
        first, second, *_ = repeated[0]
        fix = "Remove it if it is a copy. If not, add a column that tells them apart, such as date."
        if len(repeated) == len(copies):
            problems.append(Problem(f"This row repeats row {first.row}.", fix, path, second.row))
        what = "Row {row} was counted. This row repeats row {first}."
        return [for_board("repeated_row", what, fix, row=second.row, first=first.row)]
    # A total or a second split may lie within each value of the other columns, such as each site.
    split = rows[0].split
    within = [own for name in sorted(split) for own in _sharing(rows, split - {name}).values()]
    if (row := next(filter(None, map(_start_of_half, [rows, *within])), None)) is None:
        return []
    return [
        for_board(
            "half_of_the_rows",
            "Row {row}, alone or with the rows after it, has the same sums as the other rows of "
            "its kind. All were counted, as different attempts.",
            "If it is their total, write “all” as its group. If the same attempts are split in "
            "another way, give each way its own column, such as ethnicity and gender.",
            row=row.row,
        )
    ]


def _start_of_half(rows: list[Count]) -> Count | None:
    """A row that holds half of the events and of the trials, alone or with all those after it.

    An unmarked total does, and so does a second way of splitting the attempts. Sound rows may too,
    by chance, so this is never a reason to refuse them.
    """
    if len(rows) < 3 or len({one.trials for one in rows}) == 1:
        return None
    whole, events, trials = _sums(rows), 0, 0
    for one in rows:
        if whole in ((2 * one.events, 2 * one.trials), (2 * events, 2 * trials)):
            return one
        events, trials = events + one.events, trials + one.trials
    return None
