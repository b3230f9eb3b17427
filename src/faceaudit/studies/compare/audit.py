"""Saved results side by side, on the people whom they share: systems, versions or uses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from faceaudit.core.curves import TradeOff
from faceaudit.core.gates import unjudgeable
from faceaudit.core.grouping import BAND, Grouping, folded
from faceaudit.core.groups import EITHER, WITHHELD, factors_of
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN, SYSTEM, Analysis, Condition
from faceaudit.core.requirements import BASELINE, Requirement
from faceaudit.core.result import Result, load_result
from faceaudit.core.runner import run
from faceaudit.core.study import Findings, Study, kind_named
from faceaudit.core.transactions import COUNTED, MATCHED, Transactions, in_layout
from faceaudit.errors import InputError, Problems, choose_from, names_arguments, refuse
from faceaudit.files import StrPath
from faceaudit.notes import Note, Progress, for_board
from faceaudit.studies.compare.options import CompareOptions, are_usable
from faceaudit.studies.compare.report import PAGE
from faceaudit.studies.compare.systems import ESTIMATES_BY_SYSTEM, SideBySide

Sides = dict[str, Transactions]
"""Each result's attempts, under the name that the comparison gives it."""

_ORDINALS = ("first", "second", "third", "fourth", "fifth")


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
    require: str | Sequence[str] | None = None,
    cases: StrPath | None = None,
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
        Leave each result at its own rank and threshold, or its lack of one, as it is used.
    require : str or list of str, optional
        Limits on each result after the first, overall and in each group. ``"fnmr<=baseline+0.02"``
        and ``"fnmr<=1.5*baseline"`` set them against the first.
    cases : path, optional
        Write a CSV file of the attempts that each later result broke or mended. Personal data.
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
    if options.cases and not all(one.record.audit in ("equity", "pairs") for one in results):
        what = "--cases is only for results of equity and pairs, and not for scans or a crowd."
        raise refuse(what, "Drop it.")
    analyses = [result.record.analysis for result in results]
    grouping = _shared_groups(options.by, results)

    # The rows as they were saved: the comparison decides for itself which groups it may name.
    sides = {
        name: one.conditions[MAIN].with_table(one.transactions)
        for name, one in zip(names, results, strict=True)
    }
    _check_alike(sides, options)
    metrics, stated = COMPARE.metrics([sides[names[0]].kind]), {"by": grouping.primary}
    limits = unjudgeable(metrics, options.model_copy(update=stated), has_baseline=True)
    Problems(limits).raise_any()
    tested = _groups_tested(sides, grouping)
    sides, notes = _same_people(sides, grouping.factors)
    for factor, groups in _groups_tested(sides, grouping).items():
        if lost := len(tested[factor] - groups):
            wording = "That leaves nobody in {groups:group/groups} by {factor}."
            note = for_board("groups_left_out", wording, groups=lost, factor=factor)
            notes.append(replace(note, closes_gates=True))
    grouping, absent = _with_groups_held(grouping, sides, analyses)
    ranks = _ranks(sides, options, analyses, notes)
    sides = {name: replace(side, ranked=bool(ranks[name])) for name, side in sides.items()}
    sides, matched_fpir = _operating_points(sides, options)
    if not all(side.ranked or side.thresholds or _has_alerts(side) for side in sides.values()):
        what = "These results have neither ranks nor thresholds in common to compare."
        raise refuse(what, "Run each audit with --threshold.")

    records = {name: result.record for name, result in zip(names, results, strict=True)}
    notes += _unlike(sides)
    if any(Requirement.read(one).against == BASELINE for one in options.require):
        notes += _other_tests(sides)
    notes += [
        replace(kept, result=name, source="slip" if note.source == "slip" else "inputs")
        for name, record in records.items()
        for note in record.remarks
        if (kept := note.without(set(), absent))
    ]

    each = [one.attempts_each for one in analyses if one.may_recur]
    personal = sides[names[0]].personal
    terms = [*grouping.primary, *grouping.exploratory]
    unstated = {"margin", "fpir_margin", "min_group"} - options.model_fields_set
    return Findings(
        sides,
        grouping,
        Origin(results[0].record.system),
        {
            name: Condition(
                description=record.settings.get("name") or record.system.name or name,
                kind=SYSTEM,
                rank=ranks[name],
                audited_at=(record.analysis.rank, record.analysis.threshold),
            )
            for name, record in records.items()
        },
        notes,
        analysis={name: getattr(analyses[0], name) for name in unstated}
        | {
            "rank": next(filter(None, ranks.values()), None),
            "crossed": [(term, SYSTEM) for term in terms if term in personal],
            "matched_fpir": matched_fpir,
            "attempts_each": None if None in each else max(filter(None, each), default=None),
        },
        details={"simulated": any(record.simulated for record in records.values())},
    )


# The share of alerts that are false depends on how many wanted people came by, not on the system.
COMPARE = Study(
    "compare",
    CompareOptions,
    compare,
    [],
    PAGE,
    tables=[ESTIMATES_BY_SYSTEM],
    workings=SideBySide,
    omits=["false_alert_share"],
)


def _opened(given: Path | Result) -> Result:
    result = given if isinstance(given, Result) else load_result(given)
    folder = None if isinstance(given, Result) else given
    if not kind_named(result.record.analysis.kind).is_pairable:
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


def _shared_groups(by: list[str], results: Sequence[Result]) -> Grouping:
    """The terms whose factors every result holds: those named, or else as in the first."""
    first, *_ = analyses = [one.record.analysis for one in results]
    shared = [factor for factor in first.groups if all(factor in one.groups for one in analyses)]
    if absent := [factor for factor in factors_of(by) if factor not in shared]:
        fix = choose_from(absent[0], shared) if shared else "Run each audit with it in --by."
        raise refuse(f"The results do not all have the factor {absent[0]!r}.", fix)
    primary, exploratory = (
        [term for term in terms if set(factors_of([term])) <= set(shared)]
        for terms in ((by, []) if by else (first.primary, first.exploratory))
    )
    labels = {
        factor: {group: group for one in results for group in _labels(one, factor)}
        for factor in factors_of([*primary, *exploratory])
    }
    set_aside = {
        factor: own
        for factor, groups in labels.items()
        if (own := [g for g in groups if any(_is_set_aside(one, factor, g) for one in results)])
    }
    return Grouping(primary, exploratory, labels, [], set_aside=set_aside)


def _labels(result: Result, factor: str) -> list[str]:
    """A result's groups, with those that it may not name."""
    named = result.record.analysis.groups[factor]
    if WITHHELD not in named:
        return named
    held = result.transactions.select(pl.col(factor, f"^{re.escape(MATCHED + factor)}$"))
    labels = {label for column in held for label in column.unique().drop_nulls()}
    return [*(one for one in named if one != WITHHELD), *sorted(labels - {*named, EITHER})]


def _is_set_aside(result: Result, factor: str, label: str) -> bool:
    analysis = result.record.analysis
    if label not in analysis.groups[factor] and label in _labels(result, factor):
        label = WITHHELD
    return not analysis.compares(factor, label)


def _check_alike(sides: Sides, options: CompareOptions) -> None:
    """Refuse results whose false matches are not one rate, and a target for another rate."""
    (first, rate), *rest = ((name, side.kind.false_match.name) for name, side in sides.items())
    for name, other in rest:
        if other != rate:
            pairs, searches = (first, name) if rate == "fmr" else (name, first)
            raise refuse(
                f"{pairs!r} is a result of pairs and {searches!r} is not. A pair has one chance "
                "of a false match, and a search or a pass has one for everyone in the gallery.",
                "Compare results of pairs only with each other.",
            )
    if rate == "fmr" and options.target_fpir:
        raise refuse("These are results of pairs, which have no fpir.", "Give --target-fmr.")
    if rate != "fmr" and options.target_fmr:
        raise refuse("Only results of pairs have an fmr, and these are not.", "Drop --target-fmr.")


def _has_alerts(side: Transactions) -> bool:
    """Whether its false matches are known even with no threshold, as a live system's are."""
    return side.kind.false_match.unit.of_alerts


def _groups_tested(sides: Sides, grouping: Grouping) -> dict[str, set[str]]:
    """Each primary factor's groups that are compared and have an attempt, in one spelling."""
    return {
        factor: {
            folded(group)
            for side in sides.values()
            for group in side.table[factor].unique().drop_nulls()
            if group not in grouping.set_aside.get(factor, ())
        }
        for factor in factors_of(grouping.primary)
    }


def _with_groups_held(
    grouping: Grouping, sides: Sides, analyses: Sequence[Analysis]
) -> tuple[Grouping, dict[str, set[str]]]:
    """The grouping without the groups that no attempt here has, and each factor's such groups.

    Nothing in the comparison would link one of those to its people, so erasing them would miss it.
    """
    absent: dict[str, set[str]] = {}
    for factor in {factor for one in analyses for factor in one.groups}:
        held = {
            group
            for side in sides.values()
            for name in (factor, MATCHED + factor)
            if name in side.table.columns
            for group in side.table[name].unique()
        }
        named = {group for one in analyses for group in one.groups.get(factor, ())}
        absent[factor] = {*named, *grouping.labels.get(factor, ())} - held
    labels = {
        factor: {group: group for group in groups if group not in absent[factor]}
        for factor, groups in grouping.labels.items()
    }
    set_aside = {
        factor: left
        for factor, groups in grouping.set_aside.items()
        if (left := [group for group in groups if group in labels[factor]])
    }
    return replace(grouping, labels=labels, set_aside=set_aside), absent


def _same_people(sides: Sides, factors: list[str]) -> tuple[Sides, list[Note]]:
    """The attempts of the people who are in every result, and those of any crowd."""
    people = [
        {person for end in side.kind.people for person in side.table[end].unique().drop_nulls()}
        for side in sides.values()
        if side.table["subject"].count()
    ]
    everyone = set[str]().union(*people)
    if not (shared := everyone.intersection(*people)) and people:
        fix = "Use the same subject ids in every audit."
        raise refuse("The results have no subject in common.", fix)
    others = len(everyone - shared)
    wording = "Left out, for not being in every result: {people:person/people}."
    notes = [for_board("not_in_every_result", wording, people=others)] if others else []

    tables = []
    for name, side in sides.items():
        if COUNTED in side.table.columns and set(side.table["subject"].unique()) - shared:
            raise _not_listed(f"{name!r} has people whom another result lacks", "people")
        ends = pl.col(*side.kind.people)
        kept = pl.all_horizontal(ends.is_in(list(shared)) | ends.is_null())
        table = side.table.filter(kept) if others else side.table
        if table.is_empty():
            what = f"No pair in {name!r} has both its people in every result."
            raise refuse(what, "Run every audit on the same people.")
        tables.append(in_layout(table.drop("passing"), factors, side.kind))
    personal, naming = [], next(iter(sides.values())).kind.people
    for factor in factors:
        tables = _same_spellings(tables, factor, naming)
        if all(factor in side.personal for side in sides.values()):
            tables, is_personal, note = _same_groups(tables, factor, naming)
            personal += [factor] if is_personal else []
            notes += note
    return {
        name: replace(side, table=table, personal=personal)
        for (name, side), table in zip(sides.items(), tables, strict=True)
    }, notes


def _not_listed(what: str, same: str) -> InputError:
    return refuse(
        f"{what}, and pairs that were counted and not listed cannot be counted again.",
        f"Run every audit with the same {same}, or at a stricter threshold.",
    )


def _same_spellings(
    tables: list[pl.DataFrame], factor: str, naming: Mapping[str, str]
) -> list[pl.DataFrame]:
    """Labels that differ only in letter case or spaces, spelled as they first appear."""
    columns = [prefix + factor for prefix in naming.values()]
    labels = [
        label for table in tables for name in columns for label in table[name].unique().drop_nulls()
    ]
    usual = {folded(label): label for label in reversed(labels)}
    spelled = pl.col(columns).cast(pl.String).replace({one: usual[folded(one)] for one in labels})
    return [table.with_columns(spelled.cast(pl.Categorical)) for table in tables]


def _same_groups(
    tables: list[pl.DataFrame], factor: str, naming: Mapping[str, str]
) -> tuple[list[pl.DataFrame], bool, list[Note]]:
    """The tables; whether each person is then in one group throughout; and a note if any was not.

    Only bands are redrawn, since two audits may cut one scale at different places. Any other label
    says what was so in that audit, such as the light, and stays.
    """
    ends = {end: prefix + factor for end, prefix in naming.items()}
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
        if any(COUNTED in table.columns for table in tables[1:]):
            raise _not_listed(f"The results have different bands of {factor}", "--bands")
        first = {
            own: pl.col(end).replace_strict(*labels[0], default=pl.col(own))
            for end, own in ends.items()
        }
        wording = "The results have different bands of {factor}; those of the first were followed."
        note = for_board("bands_of_first", wording, factor=factor)
        return [table.with_columns(**first) for table in tables], True, [note]
    note = for_board(
        "groups_differ",
        "The {factor} of {people:person/people} is not the same in every result. Each result "
        "keeps its own.",
        factor=factor,
        people=moved,
    )
    return tables, False, [note]


def _ranks(
    sides: Sides, options: CompareOptions, analyses: Sequence[Analysis], notes: list[Note]
) -> dict[str, int | None]:
    """Each result's headline rank: its own, or else one that all the searches share.

    If one result's searches have no ranks, there is none to share.
    """
    own = {name: analysis.rank for name, analysis in zip(sides, analyses, strict=True)}
    stated = "rank" in options.model_fields_set
    if options.own_thresholds and not stated:
        return own
    searches = [name for name, side in sides.items() if side.kind.has_gallery]
    unranked = [name for name in searches if own[name] is None]
    if searches and not unranked:
        rank = options.rank if stated else own[searches[0]]
        return {name: rank if name in searches else None for name in sides}
    if stated and (unranked or options.rank > 1):
        what = f"The result {(unranked or [*sides])[0]!r} has no ranks, so --rank cannot apply."
        raise refuse(what, "Drop --rank: the results are then compared by threshold alone.")
    if len(unranked) < len(searches):
        wording = "{results} had no ranks, so every result was judged by its threshold alone."
        notes.append(for_board("unranked", wording, results=unranked))
    return dict.fromkeys(sides)


def _operating_points(sides: Sides, options: CompareOptions) -> tuple[Sides, float | None]:
    """Each side at its one threshold, if any, and the rate of false matches that they share."""
    own = {name: list(side.thresholds[:1]) for name, side in sides.items()}
    target = stated = options.target_fpir or options.target_fmr
    if not all(side.kind.has_every_score for side in sides.values()):
        if target:
            raise refuse("A live result is compared at its own threshold.", "Drop --target-fpir.")
    elif not options.own_thresholds:
        errors = {name: TradeOff.of(side) for name, side in sides.items()}
        if stated or (any(own.values()) and all(len(e.others.scores) for e in errors.values())):
            rates = {
                name: float(errors[name].false_matches(side.sign * own[name][0]))
                for name, side in sides.items()
                if own[name] and not stated
            }
            target = stated or next(iter(rates.values()))
            for name, side in sides.items():
                if rates.get(name) != target:
                    found = _matched(side, errors[name], target, name, stated=bool(stated))
                    own[name] = [side.sign * found + 0.0]
        elif not all(own.values()):
            own = {name: [] for name in sides}
    return {name: replace(side, thresholds=own[name]) for name, side in sides.items()}, target


def _matched(
    side: Transactions, errors: TradeOff, target: float, name: str, *, stated: bool
) -> float:
    """The threshold at which one result makes false matches at the ``target`` rate.

    Where no observed score meets a rate that was not ``stated``, it is one just past them all.
    """
    scores, total, metric = errors.others.scores, errors.others.total, side.kind.false_match
    assert metric.error is not None
    flag, trials = f"--target-{metric.name}", metric.error.trials
    if not len(scores):
        what = f"{name!r} has no non-mated {trials} with a score, to set a threshold by."
        raise refuse(what, f"Give --own-thresholds, and no {flag}.")
    # Lists that were cut, or that kept only their best scores, say nothing of what lies below.
    if (scored := errors.others.scored) + 1 <= target * total:
        raise refuse(
            f"No threshold is known to give {name!r} an {metric.name} of {target:.3g}: only "
            f"{scored // metric.unit.sides:,} of {total // metric.unit.sides:,} non-mated "
            f"{trials} have a score.",
            f"Give {flag} {int(1e6 * scored / total) / 1e6:g} or less, or --own-thresholds.",
        )
    if scored <= target * total * (1 + 1e-12):
        return float(scores[0])
    if (found := errors.threshold_for(target)) is not None:
        return found
    if stated:
        raise refuse(
            f"No observed score gives {name!r} an {metric.name} of {target:g} or less: the lowest "
            f"that its {trials} can show is {errors.false_matches(scores[-1]):.3g}.",
            f"Raise {flag}, or add {trials}.",
        )
    return float(np.nextafter(scores[-1], np.inf))


def _other_tests(sides: Sides) -> Iterator[Note]:
    """Close the gate on a result that could beat the baseline by an easier test."""
    (_, first), *later = sides.items()
    attempts, pictures = _attempts(first), _pictures(first)
    if others := [
        name
        for name, side in later
        if _attempts(side) != attempts or _exchanged(_pictures(side), pictures)
    ]:
        wording = (
            "People had other pictures, or other numbers of attempts, in {results} than in the "
            "baseline, so the test itself may be easier. Run every audit on the same pictures."
        )
        yield replace(for_board("other_attempts", wording, results=others), closes_gates=True)


def _attempts(side: Transactions) -> set[tuple[str, bool, int]]:
    """How many mated attempts each person made, and how many others."""
    trials = pl.sum("trials") if len(side.kind.people) > 1 else pl.len()
    rows = side.by_person.table.drop_nulls("subject")
    return set(rows.group_by("subject", "mated").agg(trials).rows())


def _pictures(side: Transactions) -> set[tuple[str, str]]:
    """Each picture that has a name, with its subject."""
    ends = zip(("probe", "probe_b"), side.kind.people, strict=False)
    return {row for end in ends for row in side.table.select(end).unique().drop_nulls().rows()}


def _exchanged(ours: set[tuple[str, str]], theirs: set[tuple[str, str]]) -> bool:
    """Whether two tests that name their pictures alike have other pictures.

    They name them alike if they share some names, and each of those is of one person in both. So
    pictures that were moved to another folder, or numbered in another order, are not taken for new.
    """
    shared = {name for name, _ in ours} & {name for name, _ in theirs}
    unshared = {name for name, _ in ours ^ theirs}
    return bool(shared and unshared) and shared.isdisjoint(unshared)


def _unlike(sides: Sides) -> Iterator[Note]:
    """Notes on what keeps the results from being like for like."""
    pairs = [side for side in sides.values() if len(side.kind.people) > 1]
    if unnamed := [
        name for name, side in sides.items() if pairs and not side.table["subject"].count()
    ]:
        yield for_board(
            "unnamed_pairs",
            "The pairs of {results} have no ids, so they were compared as independent of the other "
            "results' pairs. Nothing shows that they are of the same people.",
            results=unnamed,
        )
    else:
        counts = (one.by_person.table.group_by("mated").agg(pl.sum("trials")) for one in pairs)
        if len({tuple(one.sort("mated").rows()) for one in counts}) > 1:
            yield for_board(
                "other_pairs",
                "The results have the same people but not the same pairs, and some pairs are "
                "harder.",
            )
    sizes = [side.table["gallery_size"].max() for side in sides.values()]
    if all(sizes) and len(set(sizes)) > 1:
        wording = "The galleries differ, with {sizes} candidates, and a larger one is harder."
        yield for_board("other_galleries", wording, sizes=sizes)
