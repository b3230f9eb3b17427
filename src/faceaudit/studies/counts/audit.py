"""The audit of published totals: what do so many errors in so many attempts show?"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from faceaudit.core.grouping import Grouping, fit_grouping
from faceaudit.core.groups import NOT_GIVEN, factors_of
from faceaudit.core.option_groups import AdjustOptions, GroupOptions
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN
from faceaudit.core.requirements import Requirement
from faceaudit.core.result import Result
from faceaudit.core.runner import run
from faceaudit.core.study import Findings, Study
from faceaudit.core.transactions import Transactions, in_layout
from faceaudit.errors import Problem, Problems, choose_from, names_arguments, refuse
from faceaudit.files import StrPath
from faceaudit.memory import TableLike
from faceaudit.notes import Note, Progress, for_board, for_referee, listing
from faceaudit.studies.counts.metrics import (
    BREAKDOWN,
    COHORT,
    COUNTS,
    DEPLOYMENTS,
    GROUP_COUNTS,
    CountsRecord,
    GroupCount,
    breakdown,
    people_in,
)
from faceaudit.studies.counts.options import CountsOptions
from faceaudit.studies.counts.reading import NAMES, OF_A_PERSON, Count, read_counts
from faceaudit.studies.counts.report import PAGE
from faceaudit.studies.counts.totals import in_breakdowns, sharing


@names_arguments
def audit_counts(
    table: TableLike | None = None,
    *,
    rate: Sequence[Mapping[str, object]] | None = None,
    attempts_each: int | None = None,
    add_up: str | Sequence[str] | None = None,
    name: str | None = None,
    by: str | Sequence[str] | None = None,
    groups: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
    bands: Mapping[str, int | str | Sequence[float]] | None = None,
    threshold: float | Sequence[float] | None = None,
    margin: float | None = None,
    fpir_margin: float | None = None,
    min_group: int | None = None,
    seed: int | None = None,
    fail_on_difference: bool | None = None,
    adjust_for: str | Sequence[str] | None = None,
    require: str | Sequence[str] | None = None,
    set_aside: Mapping[str, str | Sequence[str]] | None = None,
    columns: Mapping[str, Mapping[str, str]] | None = None,
    encoding: str | None = None,
    cover: Mapping[str, object] | None = None,
    no_report: bool | None = None,
    study: StrPath | None = None,
    output: StrPath | None = None,
) -> Result:
    """Give the intervals and verdicts that published totals allow, overall and by group.

    Each argument is the option of ``faceaudit counts`` of the same name. Ranges take attempts
    as independent, and verdicts allow for people who recur.

    Parameters
    ----------
    table : table or path
        ``metric`` (tpir, fnir, fpir, false_alert_share, fmr or fnmr), ``events`` and ``trials``;
        perhaps ``people`` and ``threshold``. Other columns are attributes, in which ``all`` marks
        a total.
    rate : list of dict, optional
        For a table with one row a deployment: each rate's ``metric``, and the names of the columns
        with its ``events`` and ``trials``. With a ``group``, ``trials`` may be left out.
    threshold : float or list of float, optional
        Which of the table's thresholds is the operating one. By default, its first.
    attempts_each : int, optional
        Nobody is in more than this many attempts; 1 says that they are independent. With neither
        this nor ``people``, no verdict is given.
    add_up : str or list of str, optional
        Columns whose rows are different attempts. Those that say who, where or when, and those
        in ``by`` or ``adjust_for``, need not be named.
    name, by, groups, bands, margin, fpir_margin, min_group, seed, fail_on_difference
        As in `audit_equity`.
    adjust_for, require, set_aside, columns, encoding, cover, no_report, study, output
        As in `audit_equity`.

    Returns
    -------
    Result
        The column ``stands_up_to`` of its ``comparisons`` and ``requirements`` gives the most
        attempts a person at which each finding would still hold.

    Raises
    ------
    InputError
        For bad input, such as a total that is not the sum of its parts.

    Examples
    --------
    >>> import faceaudit
    >>> alerts = {"metric": ["fpir"], "events": [10], "trials": [3_147_436]}
    >>> found = faceaudit.audit_counts(alerts).estimates.row(0, named=True)
    >>> round(1e6 * found["low"], 1), round(1e6 * found["high"], 1)
    (1.5, 5.8)
    """
    return run(TOTALS, locals())


def totals(options: CountsOptions, progress: Progress) -> Findings:
    """The recipe: each row of the table becomes one transaction, of many attempts."""
    assert options.table is not None
    named = factors_of([*options.by, *options.adjust_for, *options.groups, *options.bands])
    add_up = factors_of(options.add_up)
    stated = [*named, *(factor for rate in options.rate for factor in rate.group)]
    counts = read_counts(options.table, [*stated, *add_up], options.rate)
    counts, slips = in_breakdowns(counts, [*stated, *add_up], options)

    # A factor whose groups have only counts gets no rates, even if it was asked for.
    group_counts = list(_group_counts(counts.numerators, stated))
    unrated = {one.factor for one in group_counts} - {*counts.attributes}
    asked = [term for term in options.by if term in unrated]
    options = options.model_copy(update={"by": [term for term in options.by if term not in asked]})
    Problems(
        Problem(
            f"There is no column {name!r} to {'group by' if name in named else 'add up'}.",
            choose_from(name, counts.attributes) if counts.attributes else "Add it to the table.",
            options.table,
        )
        for name in [*named, *add_up]
        if name not in [*counts.attributes, *asked]
    ).raise_any()

    labels = pl.DataFrame(
        {name: [row.labels.get(name) for row in counts.rows] for name in counts.attributes},
        schema=dict.fromkeys(counts.attributes, pl.String),
    )
    grouping = _grouping(labels, options)
    apart = [n for n in counts.attributes if n in factors_of(options.by) or OF_A_PERSON.search(n)]
    table = _table(counts.rows, grouping.apply(labels), grouping.factors, apart)
    thresholds = _thresholds(table, options)
    metrics = [name for name in NAMES if name in table["metric"]]
    plain = [name for name in metrics if not table.filter(metric=name)["threshold"].count()]
    if not (table["trials"].sum() or group_counts):
        raise refuse("No row has any trials.", "Fill in the counts.", options.table)
    _check(table, metrics, options)
    kind = DEPLOYMENTS if options.rate and options.attempts_each is None else COUNTS
    recurs = [one.unit.may_recur for one in kind.metrics if one.name in metrics]
    return Findings(
        {MAIN: Transactions(table, kind, thresholds=thresholds, ranked=False)},
        grouping,
        Origin(),
        notes=[
            *counts.notes,
            *[_PASSERS_BY] * (not all(recurs)),
            *_no_denominators(group_counts, table, asked),
            *_not_judged(table, thresholds, options),
            *_assumed(table, labels, apart, options),
            *_more_attempts(table, options.attempts_each),
        ],
        analysis={"metrics": metrics, "no_threshold": plain, "may_recur": any(recurs)},
        details={"group_counts": group_counts},
        slips=slips,
    )


TOTALS = Study(
    "counts", CountsOptions, totals, [COUNTS, DEPLOYMENTS], PAGE, CountsRecord, [GROUP_COUNTS]
)

_PASSERS_BY = for_board(
    "passers_by",
    "Each row was taken as a deployment, and its passers-by as different people.",
    "If the same people were tried again and again, give --attempts-each.",
)


def _group_counts(rows: list[Count], named: list[str]) -> Iterator[GroupCount]:
    """Each group's events, from the coarsest rows that are split by its factor."""
    keys = ((row.metric, row.threshold, factor) for row in rows for factor in row.factors(named))
    for metric, at, factor in dict.fromkeys(keys):
        own = [r for r in rows if (r.metric, r.threshold) == (metric, at) and factor in r.labels]
        coarsest = min((row.split for row in own), key=len)
        groups = sharing([row for row in own if row.split == coarsest], frozenset([factor]))
        sums = [
            (g[0].labels[factor] or NOT_GIVEN, sum(r.events for r in g)) for g in groups.values()
        ]
        for group, n in sorted(sums):
            yield GroupCount(metric=metric, threshold=at, factor=factor, group=group, events=n)


def _no_denominators(
    found: list[GroupCount], table: pl.DataFrame, asked: list[str]
) -> Iterator[Note]:
    """Notes on counts by group. Those by a factor that was ``asked`` for close the gates."""
    sums = Counter[tuple[str, float | None, str]]()
    for one in found:
        sums[one.metric, one.threshold, one.factor] += one.events
    for factor in dict.fromkeys(one.factor for one in found):
        what = "The counts by {factor} have no denominators, so no verdict covers them."
        note = for_board("no_denominators", what, factor=factor)
        yield replace(note, closes_gates=factor in asked)
    for (metric, threshold, factor), n in sums.items():
        rows = table.filter(
            pl.col("threshold").eq_missing(threshold), pl.col("trials") > 0, metric=metric
        )
        if (whole := breakdown(rows, [])) is not None and (total := whole["events"].sum()) != n:
            what = "The counts of {metric} by {factor} add up to {n:,}, but its rate has {total:,}."
            yield for_board("counts_differ", what, metric=metric, factor=factor, n=n, total=total)


class _Groups(GroupOptions, AdjustOptions):
    """The options that make groups."""


def _grouping(labels: pl.DataFrame, options: CountsOptions) -> Grouping:
    # A row is many people, so a value that only one row has is no id.
    several = pl.DataFrame({"subject": ["one", "another"]})
    rows = labels.drop("subject", strict=False).with_row_index("_row").join(several, how="cross")
    found = fit_grouping(rows, labels.columns, options.part(_Groups))
    # The reader has said which empty cells are totals, and which are not known.
    return replace(found, notes=[note for note in found.notes if note.kind != "missing_label"])


def _table(
    rows: list[Count], groups: pl.DataFrame, factors: list[str], apart: list[str]
) -> pl.DataFrame:
    """The rows as transactions. ``apart`` are the columns across which nobody recurs."""
    kinds = {"metric": pl.Categorical(), "threshold": pl.Float64()}
    schema = kinds | dict.fromkeys(["events", "trials", "people"], pl.Int64())
    cohorts = [row.under(row.split & {*apart}) for row in rows]
    numbered = {cohort: number for number, cohort in enumerate(dict.fromkeys(cohorts))}
    numbers = pl.DataFrame([vars(row) for row in rows], schema).with_columns(
        pl.Series(BREAKDOWN, [":".join(sorted(row.split)) for row in rows], pl.Categorical),
        pl.Series(COHORT, [numbered[cohort] for cohort in cohorts]),
    )
    mated = numbers["metric"].is_in([metric.name for metric in COUNTS.metrics if metric.mated])
    frame = pl.DataFrame({"mated": mated, **{name: groups[name] for name in factors}})
    return in_layout(frame, factors).hstack(numbers)


def _thresholds(table: pl.DataFrame, options: CountsOptions) -> list[float]:
    given: list[float] = table["threshold"].drop_nulls().unique(maintain_order=True).to_list()
    if absent := [at for at in options.threshold if at not in given]:
        raise refuse(
            f"No row has the threshold {absent[0]}, and totals cannot be moved to another.",
            f"Give one of {listing(map(str, given), 'or')}." if given else "Drop --threshold.",
            options.table,
        )
    return list(dict.fromkeys([*options.threshold, *given]))


def _check(table: pl.DataFrame, metrics: list[str], options: CountsOptions) -> None:
    """Refuse what the options ask of the table and it cannot give."""
    for required in map(Requirement.read, options.require):
        if not required.metric(one for one in COUNTS.metrics if one.name in metrics):
            what = f"--require names {required.rate}, and the table has no such rows."
            raise refuse(what, f"Limit {listing(metrics, 'or')}.", options.table)
    for term in options.by:
        if breakdown(table, factors := factors_of([term, *options.adjust_for])) is None:
            raise refuse(
                f"No rows are split by {listing(factors)}{' at once' * (len(factors) > 1)}.",
                "Add a row for each combination, or change --by or --adjust-for.",
                options.table,
            )


def _not_judged(
    table: pl.DataFrame, thresholds: list[float], options: CountsOptions
) -> Iterator[Note]:
    """Notes on what the primary verdicts do not cover."""
    if len(thresholds) > 1 and not options.threshold:
        what = (
            "The table's first threshold, {at:g}, was taken as the operating one. Rows at "
            "different thresholds are never added up."
        )
        yield for_board("first_threshold", what, "To choose, give --threshold.", at=thresholds[0])
    for (metric,), rows in table.partition_by("metric", as_dict=True).items():
        if rows["threshold"].count():
            if rows["threshold"].has_nulls():
                what = "Rows of {metric} with an empty threshold were kept apart from the others."
                yield for_referee("empty_threshold", what, metric=metric)
            if (rows := rows.filter(threshold=thresholds[0])).is_empty():
                what = "There is no {metric} at the operating threshold, so no verdict covers it."
                yield for_board("not_at_threshold", what, metric=metric)
                continue
        for term in options.by:
            if breakdown(rows, term.split(":")) is None:
                what = "The table does not split {metric} by {factor}, so no verdict covers that."
                yield for_board("not_split", what, metric=metric, factor=term)


def _more_attempts(table: pl.DataFrame, stated: int | None) -> Iterator[Note]:
    """A note if the table's people made more attempts each than ``--attempts-each`` allows."""
    if stated is None:
        return
    each = [table.select((pl.col("trials") / pl.col("people")).fill_nan(None).max()).item() or 0]
    for rows in table.partition_by("metric", "threshold", BREAKDOWN):
        if people := people_in(rows):
            each.append(rows["trials"].sum() / people)
    if max(each) > stated:
        yield for_board(
            "more_attempts_each",
            "It was stated that nobody made more than {stated:attempt/attempts}, but the table's "
            "trials and people give up to {most:,g} each. The verdicts use the larger number.",
            "Check --attempts-each and the column people.",
            stated=stated,
            most=round(max(each), 2),
        )


def _assumed(
    table: pl.DataFrame, labels: pl.DataFrame, apart: list[str], options: CountsOptions
) -> Iterator[Note]:
    """Notes on how rows were added up. ``apart`` are the columns across which nobody recurs."""
    varied = [column.name for column in labels if column.drop_nulls().n_unique() > 1]
    added = [name for name in varied if name in apart]
    if shared := [name for name in varied if name not in apart]:
        what = "Rows that differ in {factors:or} were taken as different attempts."
        fix = "If they are the same attempts again, as under another algorithm, audit each alone."
        yield for_board("rows_added", what, fix, factors=shared)
    factors, split = factors_of(options.adjust_for), pl.col(BREAKDOWN).cast(str).str.split(":")
    if any(table.filter(split.list.contains(name))[name].has_nulls() for name in factors):
        what = "The adjusted rates leave out the rows with no {factors:or}."
        yield for_board("not_adjusted", what, factors=factors)
    if table["people"].count() and varied:
        once = "Each person was taken to be in only one group by {added}."
        recur = "People may recur across {shared}, so the largest count was used."
        what = once + " " + recur if added and shared else once if added else recur
        fix = "To override this, give the people in a row of totals."
        yield for_board("people_added", what, fix, added=added, shared=shared)
