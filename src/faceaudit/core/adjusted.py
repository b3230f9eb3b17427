"""The condition ``adjusted``: each group's rates at everyone's mix of some other factors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from faceaudit.core.counting import Cell, NoEstimate, Tally, people_of, person_code
from faceaudit.core.groups import ALL, group_of, in_a_group
from faceaudit.core.record import ADJUSTED, MAIN, Analysis
from faceaudit.core.transactions import ACQUIRED, Transactions
from faceaudit.stats import Strata

NO_STRATUM = "not estimated: no attempts with {}"


def adjusted_cells(
    conditions: Mapping[str, Transactions], cells: Sequence[Cell], analysis: Analysis
) -> list[Cell]:
    """The counterpart of each main cell of misses or false matches at the headline rank.

    A crowd has none: its members are not followed from one stratum to another.
    """
    if not analysis.adjust_for:
        return []
    families: dict[object, list[Cell]] = {}
    for cell in cells:
        wanted = cell.metric.error and cell.measure.rank in (None, analysis.rank)
        named = cell.factor in (ALL, *analysis.primary) and adjusted_for(cell.factor, analysis)
        is_main = cell.condition == MAIN and not cell.within
        if is_main and wanted and named and not cell.metric.unit.of_alerts:
            families.setdefault((cell.measure, cell.factor), []).append(cell)
    people = people_of(conditions)
    return [
        cell
        for family in families.values()
        for cell in _standardised(family, conditions[MAIN].by_person, people, analysis)
    ]


def has_adjusted_rate(factors: list[str]) -> pl.Expr:
    """Whether an attempt enters the adjusted rates. A failure to acquire does, even with no values.

    Any other attempt with no value would bring its share of the raw gap along.
    """
    return pl.all_horizontal(pl.col(factors).is_not_null()) | ~ACQUIRED


def adjusted_for(term: str, analysis: Analysis) -> list[str]:
    """The factors that a term's rates are adjusted for: never one of its own."""
    return [factor for factor in analysis.adjust_for if factor not in term.split(":")]


def _standardised(
    family: list[Cell], transactions: Transactions, people: pl.Enum, analysis: Analysis
) -> Iterator[Cell]:
    metric, measure, term = family[0].metric, family[0].measure, family[0].factor
    factors = adjusted_for(term, analysis)
    stratum = pl.concat_str([pl.format("{} “{}”", pl.lit(f), f) for f in factors], separator=", ")
    sums = (
        transactions.table.lazy()
        .filter(metric.rows, has_adjusted_rate(factors), in_a_group(term))
        .group_by("subject", _group=group_of(term), _stratum=stratum)
        .agg(
            events=metric.counted(transactions, measure).sum(),
            trials=metric.unit.trials(transactions, measure).sum(),
        )
        .with_columns(pl.col("events", "trials").cast(pl.Int64), person=person_code(people))
        .filter(pl.col("trials") > 0)
        .sort("person", "_stratum")
        .collect()
    )
    mix = sums.drop_nulls("_stratum").group_by("_stratum").agg(pl.sum("trials")).sort("_stratum")
    by_group = sums.partition_by("_group", as_dict=True)
    for raw in family:
        own = by_group.get((raw.group,), sums.clear())
        person, events, trials = (own[name].to_numpy() for name in ("person", "events", "trials"))
        tally = Tally.of(person, events, trials)
        status = raw.status or Cell.of(analysis, metric, measure, term, raw.group, tally).status
        lacking = mix.join(own, on="_stratum", how="anti", maintain_order="left")["_stratum"]
        if not status and (len(lacking) or mix.is_empty()):
            status = NoEstimate(NO_STRATUM, lacking[0] if len(lacking) else " and ".join(factors))
        estimate = None
        if not status:
            places = own["_stratum"].cast(pl.Enum(mix["_stratum"])).to_physical().cast(pl.Int64)
            place = places.fill_null(mix.height).to_numpy()
            shares = mix["trials"].to_numpy().astype(np.float64)
            strata = Strata(np.searchsorted(tally.people, person), place, events, trials, shares)
            estimate = metric.unit.standardised(strata)
        yield replace(raw, **tally._asdict(), condition=ADJUSTED, status=status, given=estimate)
