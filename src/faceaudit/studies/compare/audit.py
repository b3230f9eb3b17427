"""Saved results side by side, on the people whom they share: systems, versions or uses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from faceaudit.core.grouping import BAND, Grouping, folded
from faceaudit.core.groups import factors_of
from faceaudit.core.provenance import Origin
from faceaudit.core.record import (
    COUNTS,
    MAIN,
    PAIRS,
    SEARCHES,
    SYSTEM,
    UNNAMED_PAIRS,
    Analysis,
    Condition,
)
from faceaudit.core.result import Result, load_result
from faceaudit.core.runner import Audit, Findings, run
from faceaudit.core.transactions import MATCHED, MATED, OUTCOME, Transactions, in_layout
from faceaudit.errors import choose_from, names_arguments, refuse
from faceaudit.files import StrPath
from faceaudit.notes import for_board
from faceaudit.progress import Progress
from faceaudit.studies.compare.options import CompareOptions, are_usable
from faceaudit.studies.pairs.metrics import TradeOff
from faceaudit.text import count, listing

Sides = dict[str, Transactions]
"""Each result's attempts, under the name that the comparison gives it."""

_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_PAIR_METRICS = ("fnmr", "fmr", "fta", "eer")


@names_arguments
def compare_results(
    *results: StrPath | Result | Sequence[StrPath | Result],
    names: str | Sequence[str] | None = None,
    target_fpir: float | None = None,
    target_fmr: float | None = None,
    own_thresholds: bool | None = None,
    by: str | Sequence[str] | None = None,
    rank: int | None = None,
    margin: float | None = None,
    fpir_margin: float | None = None,
    min_group: int | None = None,
    seed: int | None = None,
    fail_on_difference: bool | None = None,
    cover: Mapping[str, object] | None = None,
    no_report: bool | None = None,
    study: StrPath | None = None,
    output: StrPath | None = None,
) -> Result:
    """Compare two or more results on the people whom they share.

    Parameters
    ----------
    *results : Result or path
        Results of audits, or the folders that they were saved in. One list of them serves too.
    names : list of str, optional
        What to call them. Each is otherwise called by its own ``name``, or else by its folder.
    target_fpir : float, optional
        Set every threshold to give this false positive identification rate. They are otherwise
        matched to that of the first result.
    target_fmr : float, optional
        The same for results of pairs, which are matched by their false match rate.
    own_thresholds : bool, default False
        Leave each result at its own threshold.
    by, rank, margin, fpir_margin, min_group
        As in `audit_equity`. They are those of the first result unless given.
    seed, fail_on_difference, cover, no_report, study, output
        As in `audit_equity`.

    Returns
    -------
    Result
        Its tables have the results as the groups of the factor ``system``.

    Examples
    --------
    >>> import faceaudit, polars as pl
    >>> def audit(name, scores):
    ...     table = pl.DataFrame({"subject": list("abcd"), "mated": True, "score": scores})
    ...     return faceaudit.audit_equity(transactions=table, threshold=0.5, name=name)
    >>> old, new = audit("old", [0.9, 0.4, 0.3, 0.8]), audit("new", [0.9, 0.7, 0.6, 0.8])
    >>> both = faceaudit.compare_results(old, new)
    >>> both.estimates.filter(metric="tpir")["group", "events", "trials"].rows()
    [('old', 2, 4), ('new', 4, 4)]
    """
    given = dict(locals())
    flat = [
        one
        for item in given.pop("results")
        for one in (item if isinstance(item, list | tuple) else [item])
    ]
    if len(flat) < 2:
        raise refuse("A comparison needs two results or more.", "Give another.")
    return run(COMPARE, given | {"first": flat[0], "second": flat[1], "more": flat[2:]})


def compare(options: CompareOptions, progress: Progress) -> Findings:
    given = [options.first, options.second, *options.more]
    results = [_opened(one) for one in given]
    names = options.names or _names(given, results)
    analyses = [result.record.analysis for result in results]
    grouping = _shared_groups(options.by, analyses)

    sides = {name: one.conditions[MAIN] for name, one in zip(names, results, strict=True)}
    of_pairs = _are_pairs(sides, options)
    sides, notes = _same_people(sides, grouping.factors)
    sides, rank = _same_rank(sides, options, analyses, notes)
    sides, matched_fpir = (_equal_fmr if of_pairs else _operating_points)(sides, options)
    notes += _unlike_pairs(sides) if of_pairs else []
    if rank is None and not all(
        side.thresholds or OUTCOME in side.table.columns for side in sides.values()
    ):
        what = "These results have neither ranks nor thresholds in common to compare."
        raise refuse(what, "Run each audit with --threshold.")

    sizes = [side.table["gallery_size"].max() for side in sides.values()]
    if all(sizes) and len(set(sizes)) > 1:
        held = listing(f"{size!r}" for size in sizes)
        notes.append(f"The galleries differ, with {held} candidates, and a larger one is harder.")
    records = {name: result.record for name, result in zip(names, results, strict=True)}
    notes += [f"{name}: {note}" for name, record in records.items() for note in record.notes]

    personal = sides[names[0]].personal
    terms = [*grouping.primary, *grouping.exploratory]
    unstated = {"margin", "fpir_margin", "min_group"} - options.model_fields_set
    return Findings(
        sides,
        grouping,
        Origin(results[0].record.system),
        {
            name: Condition(
                description=record.settings.get("name") or record.system.name or name, kind=SYSTEM
            )
            for name, record in records.items()
        },
        [for_board("compared", "{text}", text=note) for note in notes],
        analysis={name: getattr(analyses[0], name) for name in unstated}
        | {
            "rank": rank,
            "metrics": _PAIR_METRICS if of_pairs else COMPARE.metrics,
            "crossed": [(term, SYSTEM) for term in terms if term in personal],
            "matched_fpir": matched_fpir,
        },
        details={"simulated": any(record.simulated for record in records.values())},
    )


COMPARE = Audit(
    "compare", "compare", CompareOptions, compare, ("tpir", "fpir", "fta", "fte"), "compare"
)


def _opened(given: Path | Result) -> Result:
    result = given if isinstance(given, Result) else load_result(given)
    folder = None if isinstance(given, Result) else given
    if result.record.analysis.kind == COUNTS:
        fix = "Put both in one table, with a column such as deployment, and give it to --by."
        raise refuse("Totals name nobody, so they cannot be paired.", fix, folder)
    if result.record.analysis.axis == SYSTEM:
        raise refuse("This is a comparison already.", "Name the result of one audit.", folder)
    return result


def _names(given: Sequence[Path | Result], results: Sequence[Result]) -> list[str]:
    """Each result's own name where it has one, else its folder's, as long as they all differ."""
    numbers = [*_ORDINALS, *(f"result {n}" for n in range(len(_ORDINALS) + 1, len(given) + 1))]
    folders = [
        one.resolve().name if isinstance(one, Path) else number
        for one, number in zip(given, numbers, strict=False)
    ]
    own = [
        result.record.settings.get("name") or folder
        for result, folder in zip(results, folders, strict=True)
    ]
    return next(filter(are_usable, (own, folders, numbers[: len(given)])))


def _shared_groups(by: list[str], analyses: Sequence[Analysis]) -> Grouping:
    """The terms whose factors every result holds: those named, or else as in the first."""
    first = analyses[0]
    shared = [factor for factor in first.groups if all(factor in one.groups for one in analyses)]
    if absent := [factor for factor in factors_of(by) if factor not in shared]:
        fix = choose_from(absent[0], shared) if shared else "Run each audit with it in --by."
        raise refuse(f"The results do not all have the factor {absent[0]!r}.", fix)
    primary, exploratory = (
        [term for term in terms if set(factors_of([term])) <= set(shared)]
        for terms in ((by, []) if by else (first.primary, first.exploratory))
    )
    labels = {
        factor: {group: group for one in analyses for group in one.groups[factor]}
        for factor in factors_of([*primary, *exploratory])
    }
    set_aside = {
        factor: own
        for factor, groups in labels.items()
        if (own := [g for g in groups if any(g in a.set_aside.get(factor, ()) for a in analyses)])
    }
    return Grouping(primary, exploratory, labels, [], set_aside=set_aside)


def _are_pairs(sides: Sides, options: CompareOptions) -> bool:
    """Whether the results are of pairs. Either all are, or none."""
    pairs = [name for name, side in sides.items() if side.kind in (PAIRS, UNNAMED_PAIRS)]
    if pairs and (others := [name for name in sides if name not in pairs]):
        raise refuse(
            f"{pairs[0]!r} is a result of pairs and {others[0]!r} is not. A pair has one chance "
            "of a false match, and a search or a pass has one for everyone in the gallery.",
            "Compare results of pairs only with each other.",
        )
    if pairs and options.target_fpir:
        raise refuse("These are results of pairs, which have no fpir.", "Give --target-fmr.")
    if options.target_fmr and not pairs:
        raise refuse("Only results of pairs have an fmr, and these are not.", "Drop --target-fmr.")
    return bool(pairs)


def _ends(table: pl.DataFrame) -> dict[str, str]:
    """The columns that name people, each with what comes before the factors of that person."""
    return {"subject": ""} | ({"subject_b": MATCHED} if "subject_b" in table.columns else {})


def _same_people(sides: Sides, factors: list[str]) -> tuple[Sides, list[str]]:
    """The attempts of the people who are in every result, and those of any crowd."""
    people = [
        {person for end in _ends(side.table) for person in side.table[end].unique().drop_nulls()}
        for side in sides.values()
        if side.kind != UNNAMED_PAIRS and OUTCOME not in side.table.columns
    ]
    everyone = set[str]().union(*people)
    if not (shared := everyone.intersection(*people)) and people:
        fix = "Use the same subject ids in every audit."
        raise refuse("The results have no subject in common.", fix)
    others = len(everyone - shared)
    notes = [f"Left out, for not being in every result: {count(others, 'person', 'people')}."]
    notes = notes if others else []

    tables = []
    for name, side in sides.items():
        ends = pl.col(*_ends(side.table))
        kept = pl.all_horizontal(ends.is_in(list(shared)) | ends.is_null())
        table = side.table.filter(kept) if others else side.table
        if table.is_empty():
            what = f"No pair in {name!r} has both its people in every result."
            raise refuse(what, "Run every audit on the same people.")
        tables.append(in_layout(table.drop("passing"), factors))
    personal = []
    for factor in factors:
        tables = _same_spellings(tables, factor)
        if all(factor in side.personal for side in sides.values()):
            tables, is_personal, note = _same_groups(tables, factor)
            personal += [factor] if is_personal else []
            notes += note
    return {
        name: replace(side, table=table, personal=personal)
        for (name, side), table in zip(sides.items(), tables, strict=True)
    }, notes


def _same_spellings(tables: list[pl.DataFrame], factor: str) -> list[pl.DataFrame]:
    """Labels that differ only in letter case or spaces, spelled as they first appear."""
    columns = [prefix + factor for prefix in _ends(tables[0]).values()]
    labels = [
        label for table in tables for name in columns for label in table[name].unique().drop_nulls()
    ]
    usual = {folded(label): label for label in reversed(labels)}
    spelled = pl.col(columns).cast(pl.String).replace({one: usual[folded(one)] for one in labels})
    return [table.with_columns(spelled.cast(pl.Categorical)) for table in tables]


def _same_groups(
    tables: list[pl.DataFrame], factor: str
) -> tuple[list[pl.DataFrame], bool, list[str]]:
    """The tables; whether each person is then in one group throughout; and a note if any was not.

    Only bands are redrawn, since two audits may cut one scale at different places. Any other label
    says what was so in that audit, such as the light, and stays.
    """
    ends = {end: prefix + factor for end, prefix in _ends(tables[0]).items()}
    labels = [
        pl.concat(
            table.select(pl.col(end).alias("subject"), pl.col(own).alias(factor)).unique()
            for end, own in ends.items()
        )
        .drop_nulls("subject")
        .unique()
        for table in tables
    ]
    both = pl.concat(labels).unique()
    if not (moved := both.filter(pl.col("subject").is_duplicated())["subject"].n_unique()):
        return tables, True, []
    names = [frozenset(own[factor].drop_nulls()) for own in labels]
    if len(set(names)) > 1 and all(re.fullmatch(BAND, name) for own in names for name in own):
        first = {
            own: pl.col(end).replace_strict(*labels[0], default=pl.col(own))
            for end, own in ends.items()
        }
        note = f"The results have different bands of {factor}; those of the first were followed."
        return [table.with_columns(**first) for table in tables], True, [note]
    note = (
        f"The {factor} of {count(moved, 'person', 'people')} is not the same in every result. "
        "Each result keeps its own."
    )
    return tables, False, [note]


def _same_rank(
    sides: Sides, options: CompareOptions, analyses: Sequence[Analysis], notes: list[str]
) -> tuple[Sides, int | None]:
    """The headline rank. If one result's searches have no ranks, no result is judged by rank."""
    searches = [
        (name, analysis.rank)
        for (name, side), analysis in zip(sides.items(), analyses, strict=True)
        if side.kind == SEARCHES
    ]
    stated = "rank" in options.model_fields_set
    unranked = [name for name, rank in searches if rank is None]
    if searches and not unranked:
        return sides, options.rank if stated else searches[0][1]
    if stated and (unranked or options.rank > 1):
        what = f"The result {(unranked or [*sides])[0]!r} has no ranks, so --rank cannot apply."
        raise refuse(what, "Drop --rank: the results are then compared by threshold alone.")
    if len(unranked) < len(searches):
        notes.append(
            f"{listing(unranked)} had no ranks, so every result was judged by its threshold alone."
        )
    return {name: replace(side, ranked=False) for name, side in sides.items()}, None


def _operating_points(sides: Sides, options: CompareOptions) -> tuple[Sides, float | None]:
    """Each side at its one threshold, if any, and the ``fpir`` at which they were matched."""
    own = {name: list(side.thresholds[:1]) for name, side in sides.items()}
    non_mated = {name: side.with_table(side.table.filter(~MATED)) for name, side in sides.items()}
    target = options.target_fpir
    if any(side.kind != SEARCHES for side in sides.values()):
        if target:
            raise refuse("A live result is compared at its own threshold.", "Drop --target-fpir.")
    elif options.own_thresholds:
        if not all(own.values()):
            raise refuse("--own-thresholds needs a threshold in each result.", "Drop it.")
    elif target:
        for name, side in non_mated.items():
            own[name] = [side.threshold_for(target)]
            _check_attainable(side, target, name)
    elif any(own.values()) and all(side.table["score"].count() for side in non_mated.values()):
        target = _match_to_first(own, non_mated)
    elif not all(own.values()):
        own = {name: [] for name in sides}
    return {name: replace(side, thresholds=own[name]) for name, side in sides.items()}, target


def _match_to_first(thresholds: dict[str, list[float]], non_mated: Sides) -> float:
    """Move ``thresholds`` to the ``fpir`` of the first side that has one, and give that rate."""
    rates = {
        name: float(side.table.select(side.accepts(thresholds[name][0]).mean()).item())
        for name, side in non_mated.items()
        if thresholds[name]
    }
    target = next(iter(rates.values()))
    for name, side in non_mated.items():
        if rates.get(name) != target:
            _check_attainable(side, target, name)
            thresholds[name] = [_matching(side, target)]
    return target


def _check_attainable(non_mated: Transactions, target: float, name: str) -> None:
    """Lists that a system cut at its own threshold say nothing of a more lenient one."""
    scored, searches = non_mated.table["score"].count(), non_mated.table.height
    if scored + 1 <= target * searches:
        raise refuse(
            f"No threshold gives {name!r} an fpir of {target:.3g}: only {scored:,} of "
            f"{searches:,} non-mated searches have a score.",
            f"Give --target-fpir {int(1000 * scored / searches) / 1000:g} or less, or "
            "--own-thresholds.",
        )


def _matching(non_mated: Transactions, target: float) -> float:
    """The threshold for ``target``; where no observed score meets it, one just past them all."""
    scores, lower = non_mated.table["score"].drop_nulls().to_numpy(), non_mated.lower_is_closer
    closest = scores.min() if lower else scores.max()
    if (scores == closest).sum() / non_mated.table.height > target:
        return float(np.nextafter(closest, -np.inf if lower else np.inf))
    return non_mated.threshold_for(target)


def _equal_fmr(sides: Sides, options: CompareOptions) -> tuple[Sides, float | None]:
    """Each side's pairs at one threshold, and the ``fmr`` at which they were matched."""
    own = {name: side.thresholds[0] for name, side in sides.items()}
    target = options.target_fmr
    errors = {name: TradeOff.of(side) for name, side in sides.items() if not options.own_thresholds}
    if target or (errors and all(one.others.total for one in errors.values())):
        rates = {
            name: float(one.fmr(sides[name].sign * own[name]))
            for name, one in errors.items()
            if not target
        }
        target = target or next(iter(rates.values()))
        for name, side in sides.items():
            if rates.get(name) != target:
                found = _at_fmr(errors[name], target, name, stated=not rates)
                own[name] = side.sign * found + 0.0
    return {name: replace(side, thresholds=[own[name]]) for name, side in sides.items()}, target


def _at_fmr(errors: TradeOff, target: float, name: str, *, stated: bool) -> float:
    """Where no observed score meets a rate that was not ``stated``, one just past them all."""
    scores, total = errors.others.scores, errors.others.total
    if not len(scores):
        what = f"{name!r} has no non-mated pair with a score, to set a threshold by."
        raise refuse(what, "Give --own-thresholds, and no --target-fmr.")
    if (found := errors.threshold_for(target)) is not None:
        return found
    if len(scores) / total <= target * (1 + 1e-12):
        if len(scores) + 1 > target * total:
            return float(scores[0])
        raise refuse(
            f"No threshold is known to give {name!r} an fmr of {target:.3g}: it kept the scores "
            f"of only its closest non-mated pairs, which reach {len(scores) / total:.3g}.",
            "Give a lower --target-fmr, or --own-thresholds, or run that audit again with "
            f"--target-fmr {target:.3g}.",
        )
    if stated:
        raise refuse(
            f"No observed score gives {name!r} an fmr of {target:g} or less: the lowest that its "
            f"pairs can show is {errors.fmr(scores[-1]):.3g}.",
            "Raise --target-fmr, or add pairs.",
        )
    return float(np.nextafter(scores[-1], np.inf))


def _unlike_pairs(sides: Sides) -> list[str]:
    """Notes on what keeps results of pairs from being like for like."""
    if unnamed := [name for name, side in sides.items() if side.kind == UNNAMED_PAIRS]:
        return [
            f"The pairs of {listing(unnamed)} have no ids, so they were compared as independent "
            "of the other results' pairs. Nothing shows that they are of the same people."
        ]
    sizes = {
        tuple(side.counted.table.group_by("mated").agg(pl.sum("trials")).sort("mated").rows())
        for side in sides.values()
    }
    note = "The results have the same people but not the same pairs, and some pairs are harder."
    return [note] if len(sizes) > 1 else []
