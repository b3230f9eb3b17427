"""False matches to expect in a gallery of another size. This is extrapolated, not measured."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from faceaudit.core.counting import Cell
from faceaudit.core.groups import ALL, group_of
from faceaudit.core.metrics import headline
from faceaudit.core.record import MAIN, Analysis, Part, Record
from faceaudit.core.tables import Workings
from faceaudit.core.transactions import ACQUIRED, MATED, Transactions
from faceaudit.errors import refuse
from faceaudit.stats.extrapolation import MOST_TIMES, Extrapolation, Searches


class Projection(Part):
    """A group's ``fpir``, extrapolated to the deployed gallery's size."""

    factor: str
    group: str
    value: float | None = None
    """The best guess. None where the data give only a range."""
    low: float | None = None
    high: float | None = None
    """The 95% range. None where the data cannot bear the deployed size."""
    largest_size: int | None = None
    """The largest deployed size that they can bear."""


class EquityRecord(Record):
    projections: list[Projection] = []

    OF_ANY_ATTEMPTS = READS_EVERY_ROW = True

    def concluded(self, work: Workings) -> dict[str, Any]:
        return {"projections": projections_of(work.conditions, work.cells, work.analysis)}


def check_deployed_size(size: int, main: Transactions) -> None:
    """Refuse a size that no audit of these searches could be extrapolated to."""
    if not (tested := main.table.select(pl.col("gallery_size").filter(~MATED).max()).item()):
        raise refuse(
            "--deployed-size scales up the false matches in a gallery of known size.",
            "It needs non-mated searches and, for candidate lists, --gallery-size.",
        )
    if size > MOST_TIMES * tested:
        raise refuse(
            f"--deployed-size {size} is more than {MOST_TIMES} times the tested gallery of "
            f"{tested:,}, which is too far to extrapolate.",
            f"Give --deployed-size {MOST_TIMES * tested} or less, or test a gallery of at least "
            f"{-(-size // MOST_TIMES):,}.",
        )


def extrapolation_of(
    main: Transactions, terms: Sequence[str]
) -> tuple[Extrapolation, list[list[str]]]:
    """The non-mated searches at the operating threshold, and the names of each term's groups."""
    rows = main.table.filter(~MATED)
    matched = ACQUIRED & main.accepts(main.thresholds[0])
    count = pl.col("passing").list.first()
    # A list that is full of matches may have had more, which matters up to the third.
    counted = (count > 0) & (count < pl.col("list_length")).or_(count > 2).fill_null(True)
    score = pl.col("score") * main.sign
    columns = rows.select(
        person=pl.col("subject").cast(pl.String).rank("dense").fill_null(0).cast(pl.Int64),
        matches=pl.when(~matched).then(0.0).when(counted).then(count).otherwise(np.inf),
        closeness=pl.when(ACQUIRED).then(score).otherwise(-np.inf),
    )
    size = rows.select(pl.col("gallery_size").mean()).item()
    divisions = [
        rows.select(group=group_of(term)).with_row_index().group_by("group").all().sort("group")
        for term in terms
    ]
    return Extrapolation(
        Searches(size, *(column.to_numpy() for column in columns)),
        [[each.to_numpy() for each in groups["index"]] for groups in divisions],
    ), [groups["group"].to_list() for groups in divisions]


def projections_of(
    conditions: Mapping[str, Transactions], cells: Sequence[Cell], analysis: Analysis
) -> list[Projection]:
    """Everyone's and each group's; or, where the data cannot bear it, everyone's with no figure."""
    size = analysis.deployed_size
    if size is None:
        return []
    fpir = {
        (cell.factor, cell.group): cell
        for cell in cells
        if cell.condition == MAIN and cell.measure == headline(analysis)[1] and not cell.status
    }
    everyone = fpir.get((ALL, ALL))
    if everyone is None or not everyone.gallery_size:
        return []
    main = conditions[MAIN]
    if not main.table.select((~MATED & ACQUIRED).any()).item():
        return []  # Searches that all failed show nothing of false matches.
    found, names = extrapolation_of(main, analysis.terms)
    largest = found.largest_size(everyone.gallery_size)
    if size > largest:
        return [Projection(factor=ALL, group=ALL, largest_size=largest)]
    figures = {(ALL, ALL): found.at(size)}
    for term, groups, each in zip(analysis.terms, names, found.by_group(size), strict=True):
        figures |= {(term, group): one for group, one in zip(groups, each, strict=True)}
    projections = []
    for factor, group in fpir:
        value, low, high = figures[factor, group]
        fields = {"value": value or None, "low": low, "high": high, "largest_size": largest}
        projections.append(Projection(factor=factor, group=group, **fields))
    return projections
