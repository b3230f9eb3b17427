"""The tables of a result, and the workings that they share.

Every study has the tables in ``STANDARD``. A kind of transactions or a study adds a ``SavedTable``
of its own, or puts one in the place of a standard one by giving it the same name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl

from faceaudit.core import cases, comparisons, environment, recurrence, sweep
from faceaudit.core.comparisons import Change, Pair
from faceaudit.core.counting import ESTIMATES, Cell, estimates_of
from faceaudit.core.groups import ALL
from faceaudit.core.privacy import Groups, renamed
from faceaudit.core.record import MAIN, Record, Uncovered, Unsettled
from faceaudit.core.requirements import (
    REMEDIES,
    REQUIREMENTS,
    Limit,
    limits_of,
    remedies_of,
    requirements_of,
)
from faceaudit.core.study import kind_named, study_named
from faceaudit.core.transactions import Transactions


@dataclass(frozen=True)
class SavedTable:
    """One saved table. ``verify`` works it out again, and so does ``forget``."""

    name: str
    """It is saved as this, with ``.csv``."""
    holds: str
    """What the report says of the file."""
    schema: Mapping[str, pl.DataType]
    make: Callable[["Workings"], pl.DataFrame]
    added: Sequence[str] = ()
    """Its columns that were added with no change of method, and that a saved file may lack."""

    def lacks(self, saved: pl.DataFrame) -> list[str]:
        """The ``added`` columns that a loaded table was saved without."""
        return [name for name in self.added if saved.height and not saved[name].count()]


class Workings:
    """The steps from a result's attempts to its tables, each taken once and only if needed.

    A study that takes some step in another way subclasses this. ``workings_of`` finds the class.
    """

    def __init__(
        self,
        record: Record,
        conditions: Mapping[str, Transactions],
        saved: Mapping[str, pl.DataFrame] = {},
    ) -> None:
        """``saved`` has any tables that are to be taken as they are."""
        self.record, self.analysis, self.conditions = record, record.analysis, conditions
        self._tables = dict(saved)
        self.hidden: Groups = {}

    def leave_unnamed(self, groups: Groups) -> None:
        """Call these groups of intersections ``(withheld)``, though their parts are named."""
        self.hidden = groups
        self._every_cell = [renamed(cell, groups) for cell in self._every_cell]
        vars(self).pop("cells", None)

    def table(self, name: str) -> pl.DataFrame:
        if name not in self._tables:
            self._tables[name] = tables_of(self.record)[name].make(self)
        return self._tables[name]

    def count(self) -> list[Cell]:
        """Every cell, with those that only an interaction needs."""
        return kind_named(self.analysis.kind).cells(self.conditions, self.analysis)

    @cached_property
    def _every_cell(self) -> list[Cell]:
        return self.count()

    @cached_property
    def at_worst(self) -> "Workings":
        """The same steps as if unknown people recurred as often as the evidence allows."""
        worst = partial(recurrence.at_worst, analysis=self.analysis)
        analysis = self.analysis.model_copy(update={"may_recur": False})
        work = type(self)(self.record.model_copy(update={"analysis": analysis}), self.conditions)
        work._every_cell = list(map(worst, self._every_cell))
        work.swept = [list(map(worst, cells)) for cells in self.swept]
        return work

    def plain(self, name: str) -> pl.DataFrame:
        """A standard table, with no allowance for unknown people who may recur."""
        if not self.analysis.may_recur:
            return self.table(name)
        if (key := f"plain {name}") not in self._tables:
            self._tables[key] = STANDARD[name].make(self)
        return self._tables[key]

    @cached_property
    def cells(self) -> list[Cell]:
        """The cells that have a row among the estimates."""
        return [cell for cell in self._every_cell if cell.within is None]

    @cached_property
    def in_conditions(self) -> list[Cell]:
        """The cells within one level of a factor, or under a condition other than the main one."""
        return [cell for cell in self._every_cell if cell.within or cell.condition != MAIN]

    @cached_property
    def pairs(self) -> list[Pair]:
        """The cells that are compared: the groups of each term, and everyone by condition."""
        analysis, everyone = self.analysis, [cell for cell in self.cells if cell.factor == ALL]
        both = [*comparisons.of_groups(self.cells), *comparisons.of_conditions(everyone, analysis)]
        # A gap that is netted against a control's is not primary: the net gap takes its place.
        terms = [term for term in analysis.primary if analysis.controlled not in term.split(":")]
        return comparisons.paired_up(both, terms, analysis)

    def unsettled(self) -> list[Unsettled]:
        """What would settle each primary comparison that is inconclusive."""
        plain = self.plain("comparisons")
        return comparisons.unsettled(self.pairs, plain, self.analysis, self.net_gap)

    def uncovered(self) -> list[Uncovered]:
        """What the primary comparisons seem to cover, and do not."""
        return comparisons.uncovered(self.cells, self.analysis.primary, 2, self.analysis)

    def cases(self) -> pl.DataFrame:
        """Each error at the operating point, by name. No result holds this list."""
        errors = cases.named(self.conditions[MAIN], self.analysis).drop_nulls("error")
        return errors.select(cases.COLUMNS).sort(cases.COLUMNS)

    @cached_property
    def limits(self) -> list[Limit]:
        """Each requirement, as it bears on each group."""
        return limits_of(self.cells, self.analysis)

    @cached_property
    def changes(self) -> list[list[Change]]:
        """The families of tests of whether a gap changes with something else."""
        return comparisons.changes_of(self._every_cell, self.analysis)

    @cached_property
    def net_gap(self) -> Change | None:
        """The test, among ``changes``, of the headline gap net of a control's."""
        return comparisons.net_of_control(self.changes, self.analysis)

    @cached_property
    def swept(self) -> list[list[Cell]]:
        """For each error, term and threshold of the sweep, the groups' cells."""
        every = sweep.swept(self.conditions, self.analysis)
        return [[renamed(cell, self.hidden) for cell in cells] for cells in every]


def workings_of(
    record: Record, conditions: Mapping[str, Transactions], saved: Mapping[str, pl.DataFrame] = {}
) -> Workings:
    """The workings that the record's study uses."""
    return (study_named(record.audit).workings or Workings)(record, conditions, saved)


def _threshold_gaps(work: Workings) -> pl.DataFrame:
    judged = work.at_worst if work.analysis.may_recur else work
    rates, tests = work.table("thresholds"), judged.table("comparisons")
    return sweep.gaps_of(judged.swept, rates, tests, judged.analysis)


STANDARD = {
    table.name: table
    for table in (
        SavedTable(
            "estimates",
            "Every rate, with its counts and range.",
            ESTIMATES,
            lambda work: estimates_of(work.cells),
        ),
        SavedTable(
            "comparisons",
            "Every comparison of two groups, with its verdict.",
            comparisons.COMPARISONS,
            lambda work: comparisons.comparisons_of(work.pairs, work.analysis, work.net_gap),
        ),
        SavedTable(
            "interactions",
            "Whether a gap changes with something else.",
            comparisons.INTERACTIONS,
            lambda work: comparisons.interactions_of(work.changes, work.analysis),
        ),
        SavedTable(
            "summaries",
            "How unequal each factor's groups are.",
            comparisons.SUMMARIES,
            lambda work: comparisons.summaries_of(work.cells, work.analysis),
        ),
        SavedTable(
            "thresholds",
            "Each group's errors at each threshold.",
            ESTIMATES,
            lambda work: estimates_of(cell for cells in work.swept for cell in cells),
        ),
        SavedTable(
            "threshold_gaps",
            "Whether the groups differ at each threshold.",
            sweep.THRESHOLD_GAPS,
            _threshold_gaps,
            added=["may_differ"],
        ),
        SavedTable(
            "requirements",
            "Each required limit, with its verdict.",
            REQUIREMENTS,
            lambda work: requirements_of(work.limits),
        ),
        SavedTable(
            "remedies",
            "What would show each limit that was not met.",
            REMEDIES,
            lambda work: remedies_of(work.limits, work.swept, work.analysis),
        ),
    )
}


def _joint_summaries(work: Workings) -> pl.DataFrame:
    """With the summaries that join both errors. Their limits join the two errors' limits."""
    joined: dict[str, tuple[str, Callable[[pl.Expr, pl.Expr], pl.Expr]]] = {
        "inequity_rate": ("worst_over_best", lambda a, b: (a * b).sqrt()),
        "garbe": ("gini", lambda a, b: (a + b) / 2),
        "fdr": ("spread", lambda a, b: 1 - (a + b) / 2),
    }
    of_each_error = STANDARD["summaries"].make(work)
    key, parts = ["condition", "factor", "summary"], []
    # The summaries of tpir are of its misses, so it stands in where fnir is not given.
    for match, *misses in (("fmr", "fnmr"), ("fpir", "fnir", "tpir")):
        missed = pl.concat(of_each_error.filter(metric=name) for name in misses)
        missed = missed.unique(key, keep="first", maintain_order=True)
        both = of_each_error.filter(metric=match).join(missed, on=key, maintain_order="left")
        for name, (source, join) in joined.items():
            value, *ends = (
                join(pl.col(end), pl.col(f"{end}_right")) for end in ("value", "low", "high")
            )
            low, high = ends[::-1] if name == "fdr" else ends
            parts.append(
                both.filter(summary=source).with_columns(
                    metric=pl.lit(f"{match},{misses[0]}"),
                    summary=pl.lit(name),
                    value=value,
                    low=low,
                    high=high,
                    method=pl.lit(f"from the limits of {source}"),
                )
            )
    return pl.concat([of_each_error, *(part.select(of_each_error.columns) for part in parts)])


JOINT_SUMMARIES = replace(STANDARD["summaries"], make=_joint_summaries)


def _judged_at_worst(name: str, stand: Callable[[Workings], list[int | None]]) -> SavedTable:
    def make(work: Workings) -> pl.DataFrame:
        return recurrence.beside(work.plain(name), work.at_worst.table(name), stand(work))

    return replace(
        STANDARD[name], schema={**STANDARD[name].schema, **recurrence.AT_WORST}, make=make
    )


def _made_at_worst(name: str) -> SavedTable:
    return replace(STANDARD[name], make=lambda work: work.at_worst.table(name))


_RECURRING = (
    _judged_at_worst("comparisons", lambda w: recurrence.comparisons_stand(w.pairs, w.analysis)),
    _judged_at_worst("requirements", lambda w: recurrence.requirements_stand(w.limits, w.analysis)),
    *map(_made_at_worst, ("interactions", "remedies")),
)
"""The tables that hold verdicts, for attempts whose people are not known."""


def _gaps_within(work: Workings) -> pl.DataFrame:
    planned = int(work.plain("comparisons")["primary"].sum())
    judged = work.at_worst if work.analysis.may_recur else work
    return environment.gaps_within(judged.in_conditions, judged.analysis, planned)


OF_CONDITIONS = (
    SavedTable(
        "within",
        "Each group's rates within each condition.",
        ESTIMATES,
        lambda work: environment.rates_within(work.in_conditions, work.analysis),
    ),
    SavedTable(
        "within_gaps", "The gaps within each condition.", environment.WITHIN_GAPS, _gaps_within
    ),
)
OF_QUALITY = SavedTable(
    "discard",
    "Errors as the poorest pictures are discarded, and whose those are.",
    environment.DISCARD,
    lambda work: environment.discard_of(work.conditions[MAIN], work.analysis, work.hidden),
)


def tables_of(record: Record) -> dict[str, SavedTable]:
    """The tables that such a result has today, by name."""
    own = *kind_named(record.analysis.kind).tables, *study_named(record.audit).tables
    recurring = _RECURRING if record.analysis.may_recur else ()
    asked = [*OF_CONDITIONS] if environment.has_conditions(record.analysis) else []
    asked += [OF_QUALITY] if record.analysis.quality else []
    return STANDARD | {table.name: table for table in (*recurring, *asked, *own)}
