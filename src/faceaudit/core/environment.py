"""Whether errors go with the conditions in which pictures were taken, such as the dark.

A gap in one condition can vanish from the rates over all of them, and groups that met different
conditions can seem to differ. So there are three ways to look: at the groups within each condition,
at every group under everyone's mix of conditions, and at the errors as poor pictures are discarded.
The conditions are the levels of each factor of the occasion, and the degraded copies of the probes.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl

from faceaudit.core.comparisons import COMPARISONS, compared, judged
from faceaudit.core.counting import (
    ESTIMATES,
    Cell,
    NoEstimate,
    Tally,
    count,
    estimates_of,
    people_of,
    person_code,
)
from faceaudit.core.groups import ALL, NOT_GIVEN, group_of, in_a_group, joined
from faceaudit.core.metrics import Measure, headline
from faceaudit.core.privacy import Groups, renamed, too_few_to_name
from faceaudit.core.record import ADJUSTED, DEGRADED, MAIN, Analysis
from faceaudit.core.transactions import ACQUIRED, MATED, QUALITY, Transactions
from faceaudit.stats import Strata
from faceaudit.stats.verdicts import LARGE_FAMILY, clearest_and_widest

NO_FACE = Measure("fta")

WITHIN_GAPS = pl.Schema(
    {name: dtype for name, dtype in COMPARISONS.items() if name != "primary"}
    | dict.fromkeys(["across", "level"], pl.String())
)


def has_conditions(analysis: Analysis) -> bool:
    """Whether there are groups of people, and conditions to compare them in."""
    is_degraded = bool(analysis.of_kind(DEGRADED) and analysis.personal)
    return is_degraded or any(_is_occasion(across, analysis) for _, across in analysis.crossed)


def _is_occasion(factor: str, analysis: Analysis) -> bool:
    return factor in analysis.groups and factor not in analysis.personal


def _placed(cells: Sequence[Cell], analysis: Analysis) -> Iterator[tuple[str, str, Cell]]:
    """The cells of each error and of lost faces, each after its condition's factor and level."""
    measures, degraded = [*headline(analysis), NO_FACE], analysis.of_kind(DEGRADED)
    for cell in cells:
        if cell.common not in measures or cell.group == NOT_GIVEN:
            continue
        if cell.within and cell.condition == MAIN and _is_occasion(cell.within[0], analysis):
            if cell.within[1] != NOT_GIVEN:
                yield *cell.within, cell
        elif cell.condition in degraded and analysis.is_personal(cell.factor):
            yield "condition", cell.condition, cell


def rates_within(cells: Sequence[Cell], analysis: Analysis) -> pl.DataFrame:
    """Each group's rates in each condition, under a term such as ``ethnicity:light``."""
    found = []
    for across, level, cell in _placed(cells, analysis):
        term, group = joined(cell.factor, cell.group, across, level)
        found.append(replace(cell, condition=MAIN, factor=term, group=group, within=None))
    terms = list({cell.factor for cell in found})
    hidden = too_few_to_name(found, analysis.model_copy(update={"exploratory": terms}))
    return estimates_of(renamed(cell, hidden) for cell in found)


def gaps_within(cells: Sequence[Cell], analysis: Analysis, planned: int) -> pl.DataFrame:
    """Every two groups in every condition, corrected as one family.

    Any of them can reach the first page, so the family also counts the ``planned`` comparisons.
    In a large family, only the clearest and widest gaps of each condition are worked out.
    """
    side_by_side: dict[tuple[str, str, str, Measure], list[Cell]] = defaultdict(list)
    for across, level, cell in _placed(cells, analysis):
        if cell.comparable:
            side_by_side[across, level, cell.factor, cell.common].append(cell)
    tested = [
        ({"across": across, "level": level}, sorted(groups, key=lambda cell: cell.group))
        for (across, level, _, measure), groups in side_by_side.items()
        if measure != NO_FACE or any(cell.events.any() for cell in groups)
    ]
    size, rows = sum(math.comb(len(groups), 2) for _, groups in tested), []
    for where, groups in tested:
        pairs = list(combinations(range(len(groups)), 2))
        if size > LARGE_FAMILY:
            rates = [cell.estimate for cell in groups]
            pairs = clearest_and_widest([(rate.value, rate.low, rate.high) for rate in rates])
        rows += [
            compared(groups[a], groups[b], analysis) | {"condition": MAIN} | where for a, b in pairs
        ]
    family = judged(rows, size + planned)
    return pl.DataFrame(family, schema=WITHIN_GAPS).fill_nan(None)


# The condition ``adjusted``: each group's rates at everyone's mix of some other factors.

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


# The error-versus-discard characteristic of Grother and Tabassi (2007). The threshold stays where
# it was, and the attempts of the lowest quality are taken away.

DISCARD = pl.Schema({**ESTIMATES, "discarded": pl.Float64()})
DISCARD_RATE = Measure("discard_rate")
"""The share of a group's mated attempts that were discarded."""

PER_CENTS = range(0, 51, 5)


def discard_of(main: Transactions, analysis: Analysis, hidden: Groups) -> pl.DataFrame:
    """Both errors among the attempts that are kept, and who lost theirs, at each step.

    A step's cut is the highest that discards no more than its share of the mated attempts, so equal
    qualities go together or stay together. No quality at all is the lowest.
    """
    quality = pl.col(QUALITY).fill_null(-np.inf)
    ordered = main.table.select(quality.filter(MATED | ~MATED.any()).sort()).to_series()
    steps = {
        str(step): main.with_table(
            main.table.filter(quality >= ordered[len(ordered) * step // 100])
        )
        for step in PER_CENTS
    }
    errors = headline(analysis)
    only = {"metrics": [one.metric for one in errors], "conditions": {}}
    cells = [one for one in count(steps, analysis.model_copy(update=only)) if one.measure in errors]
    whole = [cell for cell in cells if cell.condition == "0" and cell.metric.mated]
    parts = []
    for step in steps:
        kept = [cell for cell in cells if cell.condition == step]
        mated = {(cell.factor, cell.group): cell for cell in kept if cell.metric.mated}
        lost = [_discarded(cell, mated.get((cell.factor, cell.group))) for cell in whole]
        rows = estimates_of(renamed(cell, hidden) for cell in [*kept, *lost])
        parts.append(rows.with_columns(condition=pl.lit(MAIN), discarded=int(step) / 100))
    # What is left of a withheld group would tell how good its few people's pictures were.
    is_told = pl.col("value").is_not_null() | (pl.col("discarded") == 0)
    return pl.concat(parts).with_columns(pl.when(is_told).then(pl.col("trials", "subjects")))


def _discarded(whole: Cell, kept: Cell | None) -> Cell:
    """A group's mated attempts, with those that were discarded as the events."""
    events = whole.trials
    if kept is not None:
        people = np.concatenate([whole.people, kept.people])
        left = np.concatenate([whole.trials, -kept.trials])
        events = Tally.of(people, left, left).events
    return replace(whole, measure=DISCARD_RATE, events=events)
