"""A record as it is published, with one row a deployment, turned into a table of counts.

Each ``[[rate]]`` makes one row of counts from each row of the record, which keeps its row number.
From there on a record is checked and added up as any other table of counts is.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.inputs.grid import Layout
from faceaudit.inputs.tables import ROW, Table, read_grid, table_of, without_missing
from faceaudit.inputs.values import are_totals
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.studies.counts.options import Rate
from faceaudit.text import column_name

DASHES = ("-", "\N{EN DASH}", "\N{EM DASH}")
_GRAND = r"(?i)^(?:(?:grand )?totals?|overall|all(?: deployments)?)\W*$"
_OURS = ("metric", "events", "trials", "people")
"""The names that mean something in a table of counts, and nothing in a record."""


def read_record(path: Input, rates: Sequence[Rate]) -> Table:
    """The record with the columns ``metric``, ``events`` and ``trials`` in place of its counts."""
    headers = {column_name(name): name for rate in rates for name in rate.columns}
    record = table_of(path, read_grid(path, Layout({*headers, "threshold"})))
    factors = list(dict.fromkeys(factor for rate in rates for factor in rate.group))
    Problems(_misnamed(record, headers, factors)).raise_any()
    frame = _with_threshold(record, list(headers)).with_columns(
        pl.when(~pl.col(name).is_in(DASHES)).then(without_missing(pl.col(name))) for name in headers
    )
    problems, text = Problems(), Table(path, frame)
    counts = pl.DataFrame([frame[ROW], *(text.whole_numbers(name, problems) for name in headers)])
    for rate in rates:
        problems += _impossible(Table(path, counts), rate)
    problems.raise_any()

    notes = list(record.notes)
    if unused := [name for name in frame.columns if name in _OURS and name not in headers]:
        what = "Columns that no [[rate]] names were not used: {columns:quoted}."
        notes.append(for_referee("columns_not_named", what, columns=unused))
    labels, counts = _without_totals(frame.drop(*headers, *unused), counts, headers, path, notes)
    parts = []
    for rate in rates:
        groups = {factor: pl.lit(rate.group.get(factor, "all")) for factor in factors}
        own = _rows_of(rate, labels, counts, notes)
        parts.append(own.with_columns(metric=pl.lit(rate.metric), **groups))
    return Table(path, pl.concat(parts), notes)


def _misnamed(record: Table, headers: dict[str, str], factors: list[str]) -> Iterator[Problem]:
    there = record.other_columns([])
    for name, header in headers.items():
        if name not in there:
            what = f"[[rate]] names the column {header!r}, and the header has no such column."
            yield Problem(what, choose_from(name, there), record.path)
    for factor in factors:
        if factor in (*there, *_OURS, "threshold"):
            what = f"[[rate]] has a group by {factor!r}, which is already the name of a column."
            yield Problem(what, "Give the factor another name.", record.path)


def _with_threshold(record: Table, counted: list[str]) -> pl.DataFrame:
    """The record with its thresholds under that name, from a column such as "Threshold setting"."""
    found = [name for name in record.other_columns(counted) if re.search("thresh|cut_?off", name)]
    if "threshold" in found or not found:
        return record.frame
    if len(found) > 1:
        what = f"Both {found[0]!r} and {found[1]!r} may hold the threshold."
        raise refuse(what, "Rename the one that does to 'threshold'.", record.path)
    what = "The column {column!r} was read as the threshold."
    record.notes.append(for_referee("threshold_column", what, column=found[0]))
    return record.frame.rename({found[0]: "threshold"})


def _impossible(counts: Table, rate: Rate) -> Iterator[Problem]:
    for header in rate.columns:
        what = f"The column {header!r} holds a negative number, which cannot be a count."
        yield from counts.problems(pl.col(column_name(header)) < 0, what, "Correct it.")
    if rate.trials:
        events, trials = map(column_name, rate.columns)
        yield from counts.problems(
            pl.col(events) > pl.col(trials),
            lambda row: (
                f"{rate.events!r} is {row[events]:,} and {rate.trials!r} only {row[trials]:,}, "
                f"so {rate.metric} has more events than trials."
            ),
            "Correct the cell, or check whether events and trials are swapped in [[rate]].",
        )


def _without_totals(
    labels: pl.DataFrame,
    counts: pl.DataFrame,
    headers: dict[str, str],
    path: Input,
    notes: list[Note],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Check each grand total against its columns, and leave it out.

    Unlike a total in a table of counts, it may span thresholds, and rows that lack a count.
    """
    cells = [pl.col(name) for name in labels.columns if name != ROW]
    marked = [are_totals(cell).fill_null(False) for cell in cells]
    words = [cell.str.contains(r"\p{L}{2}").fill_null(False) for cell in cells]
    named = (word & ~mark for word, mark in zip(words, marked, strict=True))
    flags = labels.with_columns(
        _total=pl.any_horizontal(False, *marked),
        _named=pl.any_horizontal(False, *named),
        _grand=pl.any_horizontal(False, *(cell.str.contains(_GRAND) for cell in cells)),
        _at=Table(path, labels).text("threshold"),
    )
    is_grand = (flags["_grand"] & ~flags["_named"]).fill_null(False)
    if flags["_total"].all():
        return labels, counts
    # A total with no threshold of the other rows, as where that column was summed too, spans all.
    problems, at = Problems(), flags["_at"]
    at = at.set(~at.is_in(at.filter(~flags["_total"]).implode()).fill_null(False), None)
    # Several totals at one threshold are subtotals, as of each year.
    is_grand &= pl.DataFrame([is_grand.alias("grand"), at]).is_unique()
    for place in is_grand.arg_true():
        total = counts.row(place, named=True)
        parts = counts.filter(~flags["_total"] & (at[place] is None or at == at[place]))
        for name, header in headers.items():
            if total[name] not in (None, found := parts[name].sum()):
                what = f"This total of {header!r} is {total[name]:,}, but its rows give {found:,}."
                fix = "Correct the figure that is wrong, or remove the total."
                problems.append(Problem(what, fix, path, total[ROW]))
        what = "Row {row} is a total. It agrees with the other rows, and was not counted again."
        notes.append(for_referee("total_row", what, row=total[ROW]))
    problems.raise_any()
    if (given := at.drop_nulls().unique()).len() == 1:
        labels = labels.with_columns(threshold=at.set(flags["_total"], given[0]))
    return labels.filter(~is_grand), counts.filter(~is_grand)


def _rows_of(
    rate: Rate, labels: pl.DataFrame, counts: pl.DataFrame, notes: list[Note]
) -> pl.DataFrame:
    """One rate's rows. A deployment that lacks one of its counts is 0 in 0, and is reported."""
    events = counts[column_name(rate.events)]
    trials = counts[column_name(rate.trials)] if rate.trials else events.clear(len(events))
    lacking = events.is_null() | (trials.is_null() & bool(rate.trials))
    if lacking.any():
        note = for_board(
            "no_count",
            "The figures for {metric} leave out {n:row/rows} with no count in {columns:quoted or} "
            "(row {rows}), and with them {events:known event/known events}.",
            "Fill in the counts, with 0 where there were none, or remove the rows.",
            metric=rate.metric,
            n=int(lacking.sum()),
            columns=rate.columns,
            rows=", ".join(map(str, labels[ROW].filter(lacking)[:10]))
            + ", ..." * (int(lacking.sum()) > 10),
            events=int(events.filter(lacking).sum()),
        )
        notes.append(replace(note, closes_gates=bool(rate.trials)))
    rows = labels.with_columns(
        events=events.set(lacking, 0).cast(pl.String),
        trials=(trials.set(lacking, 0) if rate.trials else trials).cast(pl.String),
    )
    # A footnote, or a deployment that was called off, has no threshold at which to count it.
    if "threshold" in rows.columns:
        return rows.filter(~lacking | rows["threshold"].str.contains(r"\d").fill_null(False))
    return rows.filter(~counts.select(pl.all_horizontal(pl.exclude(ROW).is_null())).to_series())
