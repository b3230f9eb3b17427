"""Keeping one person from being singled out by their group.

A group that is too small for a rate still counts in the totals. If all of a factor's withheld
groups together are that small, subtraction gives their counts. Such groups lose their names in
everything that can be shared: the tables, the record and the report.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import polars as pl

from faceaudit.core import earlier
from faceaudit.core.counting import Cell
from faceaudit.core.grouping import folded
from faceaudit.core.groups import EITHER, NOT_GIVEN, WITHHELD
from faceaudit.core.record import Analysis, Record
from faceaudit.core.transactions import MATCHED

Groups = Mapping[str, Set[str]]
"""Some groups of each factor, or of each term."""


def too_few_to_name(cells: Sequence[Cell], analysis: Analysis) -> Groups:
    """Each term's groups that have no rate at all, if they hold too few people in all."""
    sizes: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for cell in cells:
        if cell.factor in analysis.terms and not cell.within:
            sizes[cell.factor][cell.group] = max(sizes[cell.factor][cell.group], cell.size)
    found = {}
    for term, groups in sizes.items():
        small = {group: size for group, size in groups.items() if 0 < size < analysis.min_group}
        if sum(small.values()) < analysis.min_group:
            found[term] = small.keys() - {NOT_GIVEN, WITHHELD}
    return {term: groups for term, groups in found.items() if groups}


def unnamed(record: Record, groups: Groups) -> Record:
    """The record with these groups of each factor as one, called ``(withheld)``."""
    notes = [left for note in record.remarks if (left := note.without(set(), groups, WITHHELD))]
    before, record = record.analysis, record.model_copy(update={"remarks": notes})
    record = without_groups(record, groups)
    named, set_aside = dict(record.analysis.groups), dict(record.analysis.set_aside)
    for factor, hidden in groups.items():
        joined = {*hidden, *({WITHHELD} & set(named[factor]))}
        named[factor] = [*(one for one in named[factor] if one != WITHHELD), WITHHELD]
        aside = [one for one in set_aside.get(factor, []) if one != WITHHELD]
        # No gate is closed for want of a rate for labels that name no group.
        aside += [WITHHELD] * all(not before.compares(factor, one) for one in joined)
        set_aside[factor] = aside
    set_aside = {factor: own for factor, own in set_aside.items() if own}
    analysis = record.analysis.model_copy(update={"groups": named, "set_aside": set_aside})
    return record.model_copy(update={"analysis": analysis})


def masked(attempts: pl.DataFrame, analysis: Analysis) -> pl.DataFrame:
    """Attempts with ``(withheld)`` for each group that the analysis does not name."""
    return attempts.with_columns(
        pl.when(pl.col(name).cast(pl.String).is_in([*groups, EITHER]).not_())
        .then(pl.lit(WITHHELD, pl.Categorical))
        .otherwise(name)
        .alias(name)
        for factor, groups in analysis.groups.items()
        for name in (factor, MATCHED + factor)
        if WITHHELD in groups and name in attempts.columns
    )


def without_groups(
    record: Record, groups: Groups, files: Set[str] = frozenset(), ids: Set[str] = frozenset()
) -> Record:
    """The record with these groups taken out, and no note that names these ``files`` or ``ids``."""

    def cleared(value: Any, labels: Set[str] = frozenset()) -> Any:
        """``labels`` are those of the factor under whose name ``value`` lies."""
        if isinstance(value, dict):
            return {
                key: cleared(item, labels | set(map(folded, groups.get(key, ()))))
                for key, item in value.items()
                if folded(key) not in labels
            }
        if isinstance(value, list):
            return [cleared(item, labels) for item in value if folded(str(item)) not in labels]
        return value

    kept = cleared(record.analysis.model_dump(include={"groups", "set_aside"}))
    kept["set_aside"] = {factor: own for factor, own in kept["set_aside"].items() if own}
    labels = set[str]().union(*groups.values())
    notes = (one for one in record.remarks if not earlier.may_tell_of(one, files, labels))
    changes = {
        "analysis": record.analysis.model_copy(update=kept),
        "remarks": [left for note in notes if (left := note.without({*files, *ids}, groups))],
        "settings": {name: cleared(value) for name, value in record.settings.items()},
    }
    return record.model_copy(update=changes)


def name_of(term: str, group: str, hidden: Groups) -> str:
    """A group's name in a shareable table. A hidden one keeps the form of an intersection's."""
    return ":".join([WITHHELD] * len(term.split(":"))) if group in hidden.get(term, ()) else group


def renamed(cell: Cell, hidden: Groups) -> Cell:
    name = name_of(cell.factor, cell.group, hidden)
    return cell if name == cell.group else replace(cell, group=name)
