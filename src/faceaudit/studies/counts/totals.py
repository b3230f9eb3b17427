"""A table of published totals, sorted into breakdowns that each hold every attempt once."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, permutations, product
from typing import TypeVar, get_args

import polars as pl

from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.inputs.tables import ROW, Table, about, read_table, without_missing
from faceaudit.inputs.values import is_total
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.stats.coincidence import agreement
from faceaudit.studies.counts.options import MetricName, Rate
from faceaudit.studies.counts.records import DASHES, read_record
from faceaudit.text import column_name

REQUIRED = ("metric", "events", "trials")
OPTIONAL = ("people", "threshold")
NAMES: tuple[str, ...] = get_args(MetricName)

_REMARK = re.compile(r"(.*_)?(rate|value|percent(age)?|pct|low|high|ci|notes?|comments?|page)")
"""The name of a column that says something of a row, and not of its attempts."""
_SETTING = re.compile(
    r"thresh|cut_?off|operating|setting|rank|gallery|watch_?list|algo|model|system|vendor|version"
)
"""In the name of a column under whose values the same attempts are usually searched again."""
OF_A_PERSON = re.compile(r"ethnic|race|gender|sex|skin|nationality|(^|_)age|^group$")
_OF_AN_OCCASION = re.compile(
    r"(.*_)?(site|zone|location|place|venue|city|region|country|force|deployment|date|day|week"
    r"|month|quarter|year|hour|light(ing)?|weather|pose)(_(name|id|code))?"
)
"""One attempt is by one person, at one place and time, so these columns hold different ones."""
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
    numerators: list[Count]
    """The rows that give a group's events and no trials. They are in no rate."""


def read_counts(
    path: Input, named: Sequence[str] = (), add_up: Sequence[str] = (), rates: Sequence[Rate] = ()
) -> Counts:
    """Read and check the table. The ``named`` columns are attributes, whatever they hold.

    So are those to ``add_up``, whose rows the user has declared to be different attempts. With
    ``rates``, the table is a record with one row a deployment.
    """
    table = read_record(path, rates) if rates else _widened(read_table(path, REQUIRED, OPTIONAL))
    named = [*named, *(factor for rate in rates for factor in rate.group)]
    others, named = table.other_columns((*REQUIRED, *OPTIONAL)), [*named, *add_up]
    attributes = [name for name in others if name in named or not _is_remark(table.frame[name])]
    if rates:
        figures = [name for name in attributes if _is_figure(table, name)]
        attributes = [name for name in attributes if name in named or name not in figures]
    if "rank" in attributes and table.frame["rank"].drop_nulls().n_unique() > 1:
        what = "The table has several ranks, and so the same attempts more than once."
        raise refuse(what, "Keep the rows of one rank.", path)
    rows, numerators = _typed(table, attributes, named)
    only_counted = {name for one in numerators for name in one.split}
    only_counted -= {name for one in rows for name in one.split}
    problems, kept, warnings = Problems(), [], []
    notes = about("The table of counts", table.notes)
    if ignored := [name for name in others if name not in attributes]:
        what = "Columns of rates or remarks were not used: {columns:quoted}."
        if rates:
            what = "Columns of other figures or remarks were not used: {columns:quoted}."
        notes.append(for_referee("columns_ignored", what, columns=ignored))
    _check_thresholds(rows, path)
    cells = {row[ROW]: row for row in table.frame.select(ROW, *others).to_dicts()}
    doubtful = [name for name in others if name not in named and not _holds_different(name)]
    unknown: list[Count] = []
    settled: list[Count] = []
    for own in _by(rows, lambda one: (one.metric, one.threshold)).values():
        own = _with_blanks_settled(own)
        settled += own
        unknown += [one for one in own if None in one.labels.values()]
        parts = _by(own, lambda one: one.split)
        problems += list(_disagreements(parts, path))[:5]
        whole = max(map(_sums, parts.values()), key=lambda sums: sums[1])
        complete = [part for part in parts.values() if _sums(part) == whole]
        # A total over a column says that its rows are different attempts.
        unsure = [
            name
            for name in doubtful
            if name in ignored or all(name in part[0].split for part in complete)
        ]
        for part in complete:
            kept += part
            warnings += _searched_again(part, unsure, cells, path, problems)
            warnings += _counted_twice(part, add_up, path, problems)
        if len(parts) > 1:
            notes.append(
                for_referee(
                    "several_breakdowns",
                    "The table gives some attempts more than once, in totals or split in several "
                    "ways. The sums agree, and each attempt was counted once.",
                )
            )
    attributes = [name for name in attributes if name not in only_counted]
    settled.sort(key=lambda one: (one.metric if rates else "", one.row))
    _check_merged(settled, attributes, path)
    problems.raise_any()
    Problems(_contradictions(kept, path)).raise_any()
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
    return Counts(kept, attributes, list(dict.fromkeys(notes)), warnings, numerators)


def _holds_different(name: str) -> bool:
    """Whether a column's name says who, where or when, so that its rows are different attempts."""
    known = OF_A_PERSON.search(name) or _OF_AN_OCCASION.fullmatch(name)
    return bool(known) and not (_SETTING.search(name) or _REMARK.fullmatch(name))


def _is_remark(column: pl.Series) -> bool:
    """Whether a column holds a rate or a comment, and so is no attribute."""
    is_rate = column.drop_nulls().str.contains(r"%$|^1 in \d|^0$|^0?[.,]\d+$|\d[eE]-\d+$").all()
    return bool(is_rate or column.name in NAMES or _REMARK.fullmatch(column.name))


def _is_figure(table: Table, name: str) -> bool:
    """Whether a record's column holds some other number, such as the arrests or the hours."""
    cells = table.given(name).drop_nulls()
    is_number = cells.str.contains(r"^[\d\s.,'%\-\u2013\u2014]+$")
    return bool(is_number.all()) and not _holds_different(name)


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


def _typed(
    table: Table, attributes: list[str], named: Sequence[str]
) -> tuple[list[Count], list[Count]]:
    """The rows that have trials, and those that have only events. Any other is refused."""
    problems, metric = Problems(), pl.col("metric").str.to_lowercase()
    problems += table.problems(
        ~metric.is_in(NAMES).fill_null(False),
        lambda row: f"The metric is {repr(row['metric']) if row['metric'] else 'empty'}.",
        lambda row: choose_from(row["metric"].lower(), NAMES) if row["metric"] else _FILL_IN,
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
    labels = table.frame.select(ROW, *(without_missing(pl.col(name)) for name in attributes))
    rows = [
        Count(
            row.pop(ROW),
            **row,
            labels={name: own[name] for name in attributes if _is_group(own[name])},
            blank=frozenset(name for name in attributes if own[name] in (None, *DASHES)),
        )
        for row, own in zip(numbers.to_dicts(), labels.to_dicts(), strict=True)
    ]
    lacking = table.given("trials").is_null()
    counted = [one for one, lacks in zip(rows, lacking, strict=True) if not lacks]
    numerators = [replace(one, trials=0) for one, lacks in zip(rows, lacking, strict=True) if lacks]
    # Only a whole breakdown by groups may lack its trials. One empty cell among others is a slip.
    rated = {(one.metric, one.split) for one in counted}
    slips = [
        one.row
        for one in numerators
        if (one.metric, one.split) in rated or not group_factors(one, named)
    ]
    problems += table.problems(
        lacking & table.frame[ROW].is_in(slips), "The column 'trials' is empty here.", _GIVE_COUNT
    )
    # A fault in a record's row comes up once for each rate.
    Problems(dict.fromkeys(problems)).raise_any()
    if not counted:  # Each metric still has its row among the estimates, which is of no trials.
        first = (
            own[0] for own in _by(numerators, lambda one: (one.metric, one.threshold)).values()
        )
        counted = [
            replace(one, events=0, people=None, labels={}, blank=frozenset()) for one in first
        ]
    return counted, numerators


def group_factors(row: Count, named: Sequence[str]) -> list[str]:
    """Of the columns that a row is split by, those that say who, or that the user named."""
    return [name for name in row.labels if name in named or OF_A_PERSON.search(name)]


_GIVE_COUNT = "Give the count, or remove the row."
_FILL_IN = "If cells were merged, repeat the value in each of their rows."


def _is_group(label: str | None) -> bool:
    if label is None or label in DASHES:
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
    if name == "events":
        problems += table.problems(
            text.is_null(), "The column 'events' is empty here.", _GIVE_COUNT
        )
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


def _check_thresholds(rows: list[Count], path: Input) -> None:
    """Refuse attempts that have no threshold and so would be in no rate of a metric that has."""
    for metric, own in _by(rows, lambda one: one.metric).items():
        given = {(one.under(one.split), one.trials) for one in own if one.threshold is not None}
        for one in own if given else []:
            if (one.under(one.split), one.trials) not in given:
                what = f"The threshold is empty here, but other rows of {metric} have one."
                raise refuse(what, f"Fill it in. {_FILL_IN}", path, one.row)


def _check_merged(rows: list[Count], attributes: list[str], path: Input) -> None:
    """Refuse empty cells that are no totals, and that stand as merged cells are exported.

    Such a column gives no value twice running, and filling it down tells all the rows apart.
    """
    cells = {name: [one.labels.get(name) for one in rows] for name in attributes}
    empty = {name: [name in one.blank for one in rows] for name in attributes}
    keys = [(one.metric, one.threshold, one.split, one.under(one.split)) for one in rows]
    alike = Counter(keys)
    columns: dict[str, Sequence[object]] = {**cells, "threshold": [one.threshold for one in rows]}
    empty["threshold"] = [one.threshold is None for one in rows]
    suspects, filled = [], []
    for name, values in columns.items():
        down = list(values)
        if not empty[name][0] and not any(a is not None and a == b for a, b in pairwise(values)):
            for at in (at for at, is_empty in enumerate(empty[name]) if is_empty):
                down[at] = down[at - 1]
                if name in rows[at].labels or alike[keys[at]] > 1:
                    suspects.append((rows[at].row, name))
        filled.append(down)
    if suspects and len({*zip((one.metric for one in rows), *filled, strict=True)}) == len(rows):
        row, name = min(suspects)
        what = f"The column {name!r} is empty here, as if merged with the cell above."
        raise refuse(what, f"{_FILL_IN} For a group that is not known, write “Unknown”.", path, row)


def _contradictions(rows: list[Count], path: Input) -> Iterator[Problem]:
    """Where the mates found and the mates missed do not make up the same searches."""
    found, missed = (
        _by((one for one in rows if one.metric == metric), lambda one: one.threshold)
        for metric in ("tpir", "fnir")
    )

    def clashes(hits: list[Count], misses: list[Count]) -> Iterator[Problem]:
        splits = (_by(own, lambda one: one.split).items() for own in (hits, misses))
        for (split, ours), (other, theirs) in product(*splits):
            left, right = _sharing(ours, split & other), _sharing(theirs, split & other)
            for key in left | right:
                a, b = left.get(key, []), right.get(key, [])
                events, trials = _sums(a)
                if (trials - events, trials) != _sums(b):
                    what = f"tpir is {_in_words(a)} and fnir is {_in_words(b)}, which contradict."
                    fix = (
                        "Each search is either found or missed. Correct the wrong figure, give "
                        "each its own threshold, or keep only one of the two metrics."
                    )
                    yield Problem(what, fix, path, (b or a)[0].row)

    pairs = [(found[at], missed[at]) for at in found if at in missed]
    for pair in pairs:
        yield from list(clashes(*pair))[:1]
    if not pairs and (None in found or None in missed):
        # A metric with no threshold must agree with the other at one of its thresholds.
        each = [next(clashes(*pair), None) for pair in product(found.values(), missed.values())]
        yield from filter(None, each[:1] if all(each) else [])


def _searched_again(
    rows: list[Count],
    unsure: list[str],
    cells: dict[int, dict[str, str | None]],
    path: Input,
    problems: Problems,
) -> list[Note]:
    """Rows that only ``unsure`` columns tell apart, and so may hold the same attempts again.

    They are refused if a column is named like a setting, or most have another's number of trials.
    Otherwise they are added up, but open no gate.
    """
    blocks = [own for own in _sharing(rows, rows[0].split - {*unsure}).values() if len(own) > 1]
    splitting = [
        name
        for name in unsure
        if any(len({cells[one.row][name] for one in own}) > 1 for own in blocks)
        and not _is_own_rate(name, rows, cells)
    ]
    sizes = [n for own in blocks for n in Counter(one.trials for one in own).values()]
    same_trials = 2 * sum(n for n in sizes if n > 1) > sum(sizes)
    if not splitting:
        if not same_trials:
            return []
        what = "Nothing tells apart rows of {metric} with the same trials, from row {row}."
        fix = "They were added up. Add a column that says how they differ, such as date."
        note = for_board("rows_alike", what, fix, metric=rows[0].metric, row=blocks[0][0].row)
        return [replace(note, closes_gates=True)]
    settings = [name for name in splitting if _SETTING.search(name)]
    what = "Rows that differ only in {columns:quoted or} may be the same attempts again."
    fix = (
        "If it is the threshold, name the column threshold. If it is another setting, keep the "
        "rows of one value, or judge each with --by {first}. If they are different attempts, give "
        "--add-up {first}."
    )
    columns = settings or splitting
    note = for_board("rows_may_repeat", what, fix, columns=columns, first=columns[0])
    if settings or same_trials:
        problems.append(Problem(note.statement, note.worded(fix), path))
    return [replace(note, closes_gates=True)]


def _is_own_rate(name: str, rows: list[Count], cells: dict[int, dict[str, str | None]]) -> bool:
    """Whether a column only restates each row's counts, as a rate or an end of its range."""
    if name in NAMES or re.fullmatch(r"(.*_)?(rate|percent(age)?|pct|low|high|ci)", name):
        return not _SETTING.search(name)

    def restates(one: Count) -> bool:
        text = (cells[one.row][name] or "").replace(",", ".")
        if not (one.trials and re.fullmatch(r"\d*\.?\d+ ?%?", text)):
            return not text
        number = text.rstrip(" %")
        rate = one.events / one.trials * (100 if "%" in text else 1)
        return abs(float(number) - rate) <= 0.51 * 0.1 ** len(number.partition(".")[2])

    return name not in rows[0].split and all(map(restates, rows))


def _counted_twice(
    rows: list[Count], add_up: Sequence[str], path: Input, problems: Problems
) -> list[Note]:
    """Signs that one breakdown holds some attempts twice. Those beyond chance are refused."""
    copies = _by(rows, lambda one: (one.under(one.labels), one.events, one.trials)).values()
    if repeated := [own for own in copies if len(own) > 1 and own[0].trials]:
        first, second, *_ = repeated[0]
        fix = "Remove it if it is a copy. If not, add a column that tells them apart, such as date."
        if len(repeated) == len(copies):
            problems.append(Problem(f"This row repeats row {first.row}.", fix, path, second.row))
        what = "Row {row} was counted, though it repeats row {first}."
        note = for_board("repeated_row", what, fix, row=second.row, first=first.row)
        return [replace(note, closes_gates=True)]
    # A total or a second split may lie within each value of the other columns, such as each site.
    split, notes = rows[0].split, []
    open_columns = sorted(split - {*add_up})
    ways = {split - {name}: [name] for name in open_columns}
    if not split & {*add_up}:
        ways.setdefault(frozenset(), open_columns)
    for shared, columns in ways.items():
        blocks = list(_sharing(rows, shared).values())
        if not (found := agreement([(one.events, one.trials) for one in own] for own in blocks)):
            continue
        row = blocks[found.block][found.row].row
        what = "alone or with rows after it, has the same sums as other rows of its kind."
        fix = (
            "If it is their total, write “all” as its group. If the same attempts are split in "
            "another way, give each way its own column, such as ethnicity and gender. If they are "
            "different attempts, "
        ) + ("give --add-up {columns:or}." if columns else "add a column that tells them apart.")
        said = "Row {row}, " + what + " All were counted, since chance could explain it."
        note = for_board("half_of_the_rows", said, fix, row=row, columns=columns)
        if found.beyond_chance:
            problems.append(Problem(f"This row, {what}", note.worded(fix), path, row))
            break
        notes.append(replace(note, closes_gates=found.everywhere))
    return sorted(notes, key=lambda note: not note.closes_gates)[:1]
