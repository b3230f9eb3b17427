"""Sorting a table's rows into breakdowns that each hold every attempt once.

A breakdown is the rows of one metric and threshold that are split by the same columns. Two rules
guard the sums. Breakdowns of the same attempts must agree, and the rows within one must be
different attempts.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise, product

from faceaudit.core.groups import factors_of
from faceaudit.core.slips import Slip
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.tables import ROW
from faceaudit.memory import Input
from faceaudit.notes import for_board, for_referee
from faceaudit.stats.coincidence import agreement
from faceaudit.studies.counts.options import CountsOptions
from faceaudit.studies.counts.reading import (
    FILL_IN,
    RATE,
    SETTING,
    Count,
    Counts,
    grouped_by,
    holds_different,
)

Split = frozenset[str]


def in_breakdowns(
    counts: Counts, named: Sequence[str], options: CountsOptions
) -> tuple[Counts, list[Slip]]:
    """Only the breakdowns that hold every attempt, and any signs that some are counted twice.

    The rows of the ``named`` columns are different attempts, by the user's word.
    """
    path = options.table
    _check_thresholds(counts.rows, path)
    by_measure = grouped_by(counts.rows, lambda one: (one.metric, one.threshold))
    measures = [_with_blanks_settled(own) for own in by_measure.values()]
    rows = [one for own in measures for one in own]
    problems, kept, slips, notes = Problems(), [], list[Slip](), list(counts.notes)
    for own in measures:
        parts = _breakdowns(own)
        problems += list(_disagreements(parts, path))[:5]
        whole = max(map(_sums, parts.values()), key=lambda sums: sums[1])
        complete = [part for part in parts.values() if _sums(part) == whole]
        # A total over a column says that its rows are different attempts.
        unsure = [
            name
            for name in own[0].cells
            if name not in (ROW, *named) and not holds_different(name)
            if name not in counts.attributes or all(name in part[0].split for part in complete)
        ]
        for part in complete:
            kept += part
            slips += _searched_again(part, unsure)
            slips += list(_copies(part)) or _unmarked_totals(part, factors_of(options.add_up))
        notes += [_SEVERAL] if len(parts) > 1 and _SEVERAL not in notes else []
    unknown = [one.row for one in rows if None in one.labels.values()]
    rows.sort(key=lambda one: (one.metric if options.rate else "", one.row))
    _check_merged(rows, counts.attributes, path)
    for slip in (slip for slip in slips if slip.certain):
        note, row = slip.note, slip.note.facts["row"]
        assert isinstance(row, int)
        problems.append(Problem(note.statement, note.worded(note.advice), path, row))
    problems.raise_any()
    Problems(_contradictions(kept, path)).raise_any()
    if unknown:
        what = (
            "An empty attribute in {n:row/rows}, such as row {row}, was read as not known, and "
            "those attempts count overall."
        )
        fix = "For a total, write “all”."
        notes.append(for_board("blank_as_unknown", what, fix, n=len(unknown), row=unknown[0]))
    return replace(counts, rows=sorted(kept, key=lambda one: one.row), notes=notes), slips


_SEVERAL = for_referee(
    "several_breakdowns",
    "The table gives some attempts more than once, in totals or split in several ways. The sums "
    "agree, and each attempt was counted once.",
)


def _sums(rows: Sequence[Count]) -> tuple[int, int]:
    """The events and the trials of some rows."""
    return sum(one.events for one in rows), sum(one.trials for one in rows)


def _in_words(rows: Sequence[Count]) -> str:
    return "{:,} in {:,}".format(*_sums(rows))


def _breakdowns(rows: Iterable[Count]) -> dict[Split, list[Count]]:
    return grouped_by(rows, lambda one: one.split)


def sharing(rows: Sequence[Count], columns: Split) -> dict[Hashable, list[Count]]:
    """The rows grouped by their labels in some columns."""
    return grouped_by(rows, lambda one: one.under(columns))


# Empty cells


def _with_blanks_settled(rows: list[Count]) -> list[Count]:
    """An empty cell means not known if the row is far too small to be the total of finer ones."""
    parts = _breakdowns(rows)
    for split in sorted(parts, key=len, reverse=True):
        finer = {other: sharing(own, split) for other, own in parts.items() if other > split}
        for key, alike in sharing(parts[split], split).items():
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


def _check_thresholds(rows: list[Count], path: Input | None) -> None:
    """Refuse attempts that have no threshold and so would be in no rate of a metric that has."""
    for metric, own in grouped_by(rows, lambda one: one.metric).items():
        given = {(one.under(one.split), one.trials) for one in own if one.threshold is not None}
        for one in own if given else []:
            if (one.under(one.split), one.trials) not in given:
                what = f"The threshold is empty here, but other rows of {metric} have one."
                raise refuse(what, f"Fill it in. {FILL_IN}", path, one.row)


def _check_merged(rows: list[Count], attributes: list[str], path: Input | None) -> None:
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
        raise refuse(what, f"{FILL_IN} For a group that is not known, write “Unknown”.", path, row)


# Breakdowns of the same attempts must agree


def _differing(ours: list[Count], theirs: list[Count]) -> Iterator[tuple[list[Count], list[Count]]]:
    """The rows of two breakdowns that should add up alike, wherever they do not."""
    shared = ours[0].split & theirs[0].split
    left, right = sharing(ours, shared), sharing(theirs, shared)
    pairs = ((left.get(key, []), right.get(key, [])) for key in left | right)
    return (pair for pair in pairs if _sums(pair[0]) != _sums(pair[1]))


def _disagreements(parts: dict[Split, list[Count]], path: Input | None) -> Iterator[Problem]:
    """Each total against its parts, and each way of splitting the attempts against the others."""
    finest = [split for split in parts if not any(other > split for other in parts)]
    totals = [(split, other) for split in parts for other in finest if split < other]
    for split, other in [*totals, *combinations(reversed(finest), 2)]:
        by, also_by = (" and ".join(sorted(only)) for only in (other - split, split - other))
        for rows, against in _differing(parts[split], parts[other]):
            first = (rows or against)[0]
            what = f"The rows of {first.metric} by {also_by} add up to {_in_words(rows)}"
            fix = (
                "Correct the figure that is wrong. If some attempts are in no group, add a row "
                "for them with the group “Unknown”. Two ways of splitting the same attempts need "
                "a column each."
            )
            if split < other:
                if not rows or (not against and _sums(parts[split]) == _sums(parts[other])):
                    continue
                what = f"This total of {first.metric} is {_in_words(rows)}"
                fix = (
                    fix if against else f"If it is no total of others, write “Unknown” as its {by}."
                )
            what += f", but the rows by {by} add up to {_in_words(against)}."
            yield Problem(what, fix, path, first.row)


def _contradictions(rows: list[Count], path: Input | None) -> Iterator[Problem]:
    """Where the mates found and the mates missed do not make up the same searches."""
    implied = [replace(one, events=one.trials - one.events) for one in rows if one.metric == "tpir"]
    by_tpir = grouped_by(implied, lambda one: one.threshold)
    by_fnir = grouped_by((one for one in rows if one.metric == "fnir"), lambda one: one.threshold)

    def clash(ours: list[Count], theirs: list[Count]) -> Problem | None:
        for pair in product(_breakdowns(ours).values(), _breakdowns(theirs).values()):
            for a, b in _differing(*pair):
                what = (
                    f"tpir leaves {_in_words(a)} missed, which contradicts fnir's {_in_words(b)}."
                )
                fix = (
                    "Each search is either found or missed. Correct the wrong figure, give each "
                    "its own threshold, or keep only one of the two metrics."
                )
                return Problem(what, fix, path, (b or a)[0].row)
        return None

    if shared := [at for at in by_tpir if at in by_fnir]:
        yield from filter(None, (clash(by_tpir[at], by_fnir[at]) for at in shared))
    elif None in by_tpir or None in by_fnir:
        # A metric with no threshold must agree with the other at one of its thresholds.
        each = [clash(*pair) for pair in product(by_tpir.values(), by_fnir.values())]
        yield from filter(None, each[:1] if all(each) else [])


# The rows within a breakdown must be different attempts


def _searched_again(rows: list[Count], unsure: list[str]) -> Iterator[Slip]:
    """Rows that only ``unsure`` columns tell apart, or that have the same trials and nothing does.

    The first are refused if a column is named like a setting, or most rows have another's trials.
    """
    blocks = [own for own in sharing(rows, rows[0].split - {*unsure}).values() if len(own) > 1]
    splitting = [
        name
        for name in unsure
        if any(len({one.cells[name] for one in own}) > 1 for own in blocks)
        and not _is_own_rate(name, rows)
    ]
    sizes = [n for own in blocks for n in Counter(one.trials for one in own).values()]
    same_trials = 2 * sum(n for n in sizes if n > 1) > sum(sizes)
    settings = list(filter(SETTING.search, splitting))
    if columns := settings or splitting:
        what = "Rows that differ only in {columns:quoted or} may be the same attempts again."
        fix = (
            "If it is the threshold, name the column threshold. If it is another setting, keep the "
            "rows of one value, or judge each with --by {first}. If they are different attempts, "
            "give --add-up {first}."
        )
        certain = bool(settings) or same_trials
        facts = {"row": blocks[0][0].row, "columns": columns, "first": columns[0]}
        yield Slip.of("rows_may_repeat", what, fix, certain=certain, closes_gates=True, **facts)
    elif same_trials:
        what = "Nothing tells apart rows of {metric} with the same trials, from row {row}."
        fix = "They were added up. Add a column that says how they differ, such as date."
        row, metric = blocks[0][0].row, rows[0].metric
        yield Slip.of("rows_may_repeat", what, fix, closes_gates=True, row=row, metric=metric)


def _is_own_rate(name: str, rows: list[Count]) -> bool:
    """Whether a column only restates each row's counts, as a rate or an end of its range."""
    if RATE.fullmatch(name):
        return not SETTING.search(name)

    def restates(one: Count) -> bool:
        text = (one.cells[name] or "").replace(",", ".")
        if not (one.trials and re.fullmatch(r"\d*\.?\d+ ?%?", text)):
            return not text
        number = text.rstrip(" %")
        rate = one.events / one.trials * (100 if "%" in text else 1)
        return abs(float(number) - rate) <= 0.51 * 0.1 ** len(number.partition(".")[2])

    return name not in rows[0].split and all(map(restates, rows))


def _copies(rows: list[Count]) -> Iterator[Slip]:
    """Rows with the same labels and counts. They are refused if every row has a copy."""
    alike = grouped_by(rows, lambda one: (one.under(one.labels), one.events, one.trials)).values()
    repeated = [own for own in alike if len(own) > 1 and own[0].trials]
    what = "Row {row} repeats row {first}."
    fix = "Remove it if it is a copy. If not, add a column that tells them apart, such as date."
    certain = len(repeated) == len(alike)
    for first, again, *_ in repeated[:1]:
        facts = {"row": again.row, "first": first.row}
        yield Slip.of("rows_may_repeat", what, fix, certain=certain, closes_gates=True, **facts)


def _unmarked_totals(rows: list[Count], add_up: Sequence[str]) -> list[Slip]:
    """The strongest sign that some rows add up to the others, as a total or a second split would.

    That may happen within each value of the other columns, such as each site.
    """
    split, found = rows[0].split, []
    open_columns = sorted(split - {*add_up})
    ways = {split - {name}: [name] for name in open_columns}
    if not split & {*add_up}:
        ways.setdefault(frozenset(), open_columns)
    for shared, columns in ways.items():
        blocks = list(sharing(rows, shared).values())
        if not (sums := agreement([(one.events, one.trials) for one in own] for own in blocks)):
            continue
        what = (
            "Row {row}, alone or with rows after it, has the same sums as other rows of its kind."
        )
        what += "" if sums.beyond_chance else " All were counted, since chance could explain it."
        fix = (
            "If it is their total, write “all” as its group. If the same attempts are split in "
            "another way, give each way its own column, such as ethnicity and gender. If they are "
            "different attempts, "
        ) + ("give --add-up {columns:or}." if columns else "add a column that tells them apart.")
        row = blocks[sums.block][sums.row].row
        note = for_board("half_of_the_rows", what, fix, row=row, columns=columns)
        found.append(Slip(replace(note, closes_gates=sums.everywhere), sums.beyond_chance))
    return sorted(found, key=lambda slip: (not slip.certain, not slip.note.closes_gates))[:1]
