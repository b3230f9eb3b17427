"""What a report says unless its study says otherwise, in the words of its metrics and kind.

Each part is a function of a ``View``, so a study can call one and add to it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from faceaudit.core import counting
from faceaudit.core.groups import ALL, NOT_GIVEN, WITHHELD
from faceaudit.core.metrics import metrics_of
from faceaudit.core.option_groups import COVER
from faceaudit.core.record import MAIN, METHODS
from faceaudit.notes import Note, count, for_board, listing, printable
from faceaudit.report import figures, headlines, tables, thresholds
from faceaudit.report.findings import adjusted_gap, gaps, some_of
from faceaudit.report.parts import Answer, Point, Section, TextTable
from faceaudit.report.phrases import about, exactly, points
from faceaudit.report.view import ErrorKind, View
from faceaudit.stats.estimates import Method

CUT_OFF = "The cut-off for how alike two faces must be"

_METRICS = {"cosine": "cosine similarity", "l2": "Euclidean distance", "dot": "dot product"}
_INTERVALS: dict[tuple[Method, ...], str] = {
    (Method.CLOPPER_PEARSON,): "exact Clopper-Pearson intervals where each trial was taken as "
    "independent",
    (Method.KORN_GRAUBARD,): "Korn-Graubard intervals where a person had several attempts",
    (Method.TWO_WAY, Method.STANDARDISED_TWO_WAY): "two-way Korn-Graubard intervals for pairs, "
    "which allow for both people in each",
    (Method.DELONG, Method.PAIRED_DELONG): "for areas under the ROC curve, the wider of DeLong's "
    "(1988) and Newcombe's (2006) limits",
    (Method.FAY_FEUER,): "gamma intervals for mean counts (Fay and Feuer 1997)",
    (Method.STANDARDISED_CLOPPER_PEARSON,): "standardised Clopper-Pearson intervals for adjusted "
    "rates",
    (Method.STANDARDISED_KORN_GRAUBARD,): "standardised Korn-Graubard intervals for adjusted rates",
    (Method.WIDER_ERROR,): "the wider of the two errors' limits for the equal error rate",
    (Method.NO_GROUP, Method.NO_OUTCOME, Method.NO_OUTCOME_OR_GROUP): "limits widened for alerts "
    "whose group or outcome is not known",
    (Method.CHOSEN_THRESHOLD,): "limits widened for a threshold chosen from the same data",
    (Method.FOLDS,): "intervals centred on the mean over folds for accuracy",
    (Method.MOVER_BONFERRONI,): "MOVER intervals with Bonferroni's correction for the worst group "
    "against the best",
    (Method.LOG_MOVER_BONFERRONI,): "MOVER intervals on log rates, with Bonferroni's correction, "
    "for the worst group against the geometric mean",
    (Method.MOVER_SCHEFFE,): "Fieller's method on MOVER intervals, with Scheffé's correction, for "
    "the Gini coefficient",
    (Method.FROM_RATIOS, Method.FROM_GINIS, Method.FROM_SPREADS): "limits taken from those of each "
    "error for summaries of both errors",
}
_EARLIER_METHODS = for_board(
    "earlier_methods",
    "These ranges and verdicts were worked out by an earlier release's methods, which have since "
    "been corrected. Run the audit again for today's.",
)
_NARROWEST = for_board(
    "narrowest",
    "The ranges take every attempt as another person's, so they are the narrowest that could be "
    "true, and too narrow if people recur.",
)


def facts(view: View, data: str | None = None) -> list[Point]:
    """What was tested."""
    threshold = "None. No cut-off was set for how alike two faces must be to match."
    if (at := view.analysis.threshold) is not None:
        threshold = f"{CUT_OFF}: a score of {about(at)} or {view.closer} is a match"
        if target := view.analysis.matched_fpir:
            threshold += f", set for at most {100 * target:g}% false matches"
    made = count(view.attempts.height, view.miss.words.trial, view.miss.trials)
    return [
        Point("System", system(view)),
        Point("Data", data or f"{people(view)}, {made}"),
        Point("Threshold", threshold),
    ]


def cover(views: Sequence[View]) -> dict[str, str]:
    """What the results' study files give for a cover, by title. Where they differ, all of it."""
    covers = [view.record.settings.get("cover") or {} for view in views]
    return {
        title: "; ".join(said)
        for key, title in COVER.items()
        if (said := dict.fromkeys(printable(one[key]) for one in covers if key in one))
    }


def notes(view: View) -> list[Note]:
    """The record's, less the slips that stand apart as warnings, and those on its methods."""
    said = [_EARLIER_METHODS] * (view.analysis.methods < METHODS)
    said += [note for note in view.record.remarks if note.source != "slip"]
    # Pairs that an earlier release saved have a note of their own on people who recur.
    if view.may_recur and all(note.kind != "no_ids" for note in view.record.remarks):
        said += [*[_NARROWEST] * view.is_narrowest, _recurring(view)]
    return said


def _recurring(view: View) -> Note:
    """How the verdicts treat people with no ids, who may recur."""
    if not view.allows_for_recurrence:
        wording = "The verdicts were given as if nobody was tested twice, so they might not hold."
        return for_board("recurring_unjudged", wording)
    if each := view.analysis.attempts_each:
        wording = (
            "The verdicts rest on the statement that nobody made more than {n:attempt/attempts}."
        )
        return for_board("recurring_stated", wording, n=each)
    return for_board(
        "recurring",
        "A verdict is given only where it would hold however often the evidence lets one person "
        "recur.",
        "If you know the most attempts that anyone made, give --attempts-each.",
    )


def findings(
    view: View, also: Callable[[View, ErrorKind], str] | None = None
) -> list[Answer | None]:
    """How often each error is made, and then for whom. ``also`` adds to what is said of a rate."""
    errors = view.miss, view.false_match
    rates = [headlines.how_often(view, one, also(view, one) if also else "") for one in errors]
    return [*rates, *group_findings(view)]


def group_findings(view: View) -> list[Answer | None]:
    """The gaps between groups: as measured, once adjusted, and at other thresholds."""
    return [
        *(gaps(view, error, gap_question(view, error)) for error in view.errors),
        adjusted_gap(view),
        *thresholds.findings(view),
    ]


def gap_question(view: View, error: ErrorKind) -> str:
    does, conditions = error.words.does, [view.is_condition(one) for one in view.analysis.terms]
    if conditions and all(conditions):
        return f"Does it {does} people more in some conditions than in others?"
    groups = "perceived groups" if error.of_crowd else "groups"
    also = ", or more in some conditions" if any(conditions) else ""
    return f"Does it {does} some {groups} more than others{also}?"


def people(view: View) -> str:
    """How many people made the attempts, with the noun."""
    columns = [name for kind in view.kinds for name in kind.people if name in view.attempts.columns]
    ids = pl.concat(view.attempts[name].cast(pl.String) for name in set(columns))
    return count(ids.drop_nulls().n_unique(), "person", "people")


def system(view: View) -> str:
    used = view.record.system
    given = "embeddings" if used.metric else "results"
    name = view.record.settings.get("name") or used.name or f"Not named: its {given} were supplied"
    return f"{name} ({_METRICS[used.metric]})" if used.metric else name


def gallery(attempts: pl.DataFrame) -> str | None:
    """How many faces these attempts searched. Leaving a probe's own mate out makes no range."""
    sizes = attempts["gallery_size"].drop_nulls().unique().sort().to_list()
    if not sizes:
        return None
    largest = count(sizes[-1], "face")
    return largest if sizes[-1] - sizes[0] <= 1 else f"{sizes[0]:,} to {largest}"


def limits(view: View, own: Sequence[str] = ()) -> list[str]:
    """What a study's ``own`` kind of test cannot show, and then what no sample of people can."""
    of_groups = ["Who the errors fall on: no groups were compared."]
    if view.analysis.terms:
        of_groups = [
            "Whether groups are treated alike where it found no gap. A test can overlook a real "
            "gap.",
            "Why a gap arises. Groups may differ in ways not recorded, such as how they were "
            "photographed.",
            *withheld(view),
        ]
    chosen = (
        "Whether the threshold will meet its target in use. It was chosen on these same "
        f"{view.false_match.trials}, which flatters it."
    )
    return [*own, *of_groups, *[chosen] * bool(view.analysis.matched_fpir)]


def withheld(view: View) -> list[str]:
    """What is not shown of groups that are too small."""
    small = view.result.estimates.filter(
        pl.col("method") == str(counting.withheld(view.analysis)),
        pl.col("metric").is_in([one.metric.name for one in view.every_error]),
        pl.col("group") != NOT_GIVEN,
        condition=MAIN,
    )
    units = "people" if small["subjects"].count() else view.miss.units
    few, said = f"fewer than {view.analysis.min_group} {units}", []
    named = small.filter(~pl.col("group").str.contains(WITHHELD, literal=True))
    if names := list(dict.fromkeys(view.named(*row) for row in named["factor", "group"].rows())):
        # Results of earlier methods named every group, however few people they held in all.
        is_alone = small.select("metric", "rank", "threshold", "factor").is_unique()
        exposed = (
            view.analysis.methods < METHODS
            or small.filter(is_alone)["group"].is_in(named["group"].to_list()).any()
        )
        said.append(
            f"A rate for {some_of(names, 'or')}, where it would rest on {few}. They still count in "
            f"the totals{', so a reader might work out their figures by subtraction' * exposed}."
        )
    if named.height < small.height:
        said.append(
            f"Anything about the smallest groups, of {few}. So that nobody is singled out, they "
            f"are not named, and appear as “{WITHHELD}”. They still count in the totals."
        )
    return said


def evidence(view: View) -> list[Section]:
    """The sections for whoever checks, before the tables of every number."""
    curves = figures.Curves(view)
    swept = curves.against_threshold("thresholds") or thresholds.table_of(view)
    scores = replace(curves.scores_reached([ALL]), folded=True)
    drawn = swept, scores, curves.trade_off("trade-off")
    return [
        flow(view),
        Section("Ranks", [figures.rank_curves(view)]),
        Section("Thresholds", [thresholds.no_gap_from(view), *drawn, tables.at_fixed_rates(view)]),
    ]


def flow(view: View, *counts: TextTable | None) -> Section:
    """From input to scored attempts. Give ``counts`` where an attempt is not one row."""
    text = (
        "No attempt is dropped. One that could not be scored counts as a miss if there was a right "
        "person to match (a mated attempt), and as no false match if there was not. That makes "
        "false matches look rarer, so the rates are also given without those attempts, under the "
        "condition acquired_only."
    )
    counts = counts or (tables.attempts(view), tables.losses(view))
    return Section(f"From files to scored {view.miss.trials}", [text, tables.intake(view), *counts])


def design(view: View) -> str:
    """The sentences of the method that give the operating point and the primary comparisons."""
    analysis = view.analysis
    point = [f"rank {analysis.rank}"] if analysis.rank else []
    point += [f"a threshold of {exactly(threshold)}" for threshold in analysis.thresholds[:1]]
    said = [f"The operating point was {listing(point)}."] if point else []
    if analysis.primary and view.errors:
        metrics = listing(error.metric.name for error in view.errors)
        terms = listing(f"by {view.name(term)}" for term in analysis.primary)
        said.append(f"The primary comparisons were of {metrics} for every pair of groups {terms}.")
    return " ".join(said)


def every_number(view: View, listed: tables.Listing) -> Section:
    """The saved tables of estimates and tests."""
    text = (
        "A difference is the rate under Group minus that under Versus, in percentage points. "
        "The p-values are adjusted for the number of comparisons, and the intervals are not. "
        "So an interval can exclude zero while its verdict is inconclusive."
    )
    if view.miss.metric.is_success and not view.miss.as_success and not view.mated.is_empty():
        found = (
            "These tables give tpir, the share found, where the first page gives the share missed."
        )
        text = f"{found} {text}"
    if view.allows_for_recurrence:
        text += " The verdicts allow for people who recur, and the intervals do not."
    compared = (tables.comparisons(view, listed, primary=primary) for primary in (True, False))
    rest = tables.interactions(view, listed), tables.summaries(view), tables.estimates(view, listed)
    return Section("Estimates and comparisons", [text, *compared, *rest])


def _intervals_used(view: View) -> list[str]:
    """Each interval in the result's ``method`` columns, in words."""
    steps = {
        step
        for table in (view.result.estimates, view.result.thresholds, view.result.summaries)
        if "method" in table.columns
        for method in table.drop_nulls(["low", "method"])["method"].unique()
        for step in Method.read(method)
    }
    return [words for methods, words in _INTERVALS.items() if steps.intersection(methods)]


def statistics(view: View) -> Iterator[str]:
    """The sentences of the methods paragraph that every audit shares."""
    has_people = view.miss.metric.unit.has_people
    is_crowd_alone = view.false_match.of_crowd and view.mated.is_empty()
    if not has_people:
        yield (
            f"With no ids, {view.miss.trials} were taken as independent. Intervals for rates are "
            "95% Clopper-Pearson intervals, which are too narrow if people recur."
        ) + view.allows_for_recurrence * (
            " Verdicts were given at the largest design effect that the evidence allows, as if "
            "all of one person's attempts went the same way."
        )
    elif is_crowd_alone:
        yield "Intervals for rates are 95% intervals."
    else:
        yield (
            "People, not attempts, were the sampling unit. Intervals for rates are 95% "
            "Clopper-Pearson intervals at an effective sample size that allows for repeated "
            "attempts (Korn and Graubard 1998)."
        )
    yield (
        "Differences and ratios combine these intervals by the method of variance estimates "
        "recovery (MOVER; Zou and Donner 2008), paired where groups share people and then widened "
        "for discordant people who were not seen."
    )
    if has_people and not is_crowd_alone and view.analysis.methods == METHODS:
        yield "In a comparison, a group with fewer errors borrowed the other's design effect."
    if factors := view.analysis.adjust_for:
        yield (
            f"Adjusted rates were directly standardised to everyone's mix of {listing(factors)}, "
            "with the weights allowed for as by Fay and Feuer (1997)."
        )
    yield (
        "The primary comparisons were corrected as one family by Holm's (1979) method, and the "
        "exploratory ones within each factor and measure."
    )
    if used := _intervals_used(view):
        yield f"The intervals used were: {'; '.join(used)}."
    if view.has_gallery:
        yield "All intervals are conditional on the gallery used."
    yield f"The analysis was made with faceaudit {view.record.versions['faceaudit']}."


def definitions(view: View) -> list[Point]:
    """The terms of the result's kinds of transactions, and then each metric that it has."""
    terms = [Point(*term) for kind in view.kinds for term in kind.glossary.items()]
    reported = set(view.result.estimates["metric"])
    defined = [Point(one.name, one.definition) for one in view.metrics if one.name in reported]
    summaries = view.result.summaries["summary"]
    joint = [Point(name, text) for name, text in tables.JOINT.items() if name in summaries]
    return list(dict.fromkeys([*terms, *defined, *joint]))


def verdicts(view: View) -> list[Point]:
    """What each verdict on a gap means."""
    analysis, metrics = view.analysis, metrics_of(view.analysis).values()
    by_difference, by_ratio = (
        ", ".join(one.name for one in metrics if one.margin == kind)
        for kind in ("difference", "ratio")
    )
    meanings = {
        "differs": "The adjusted p is below 0.05. This says that a gap exists, not that it is "
        "large.",
        "within margin": "No gap was shown, and the whole interval is within "
        f"{points(analysis.margin)} ({by_difference}) or a ratio of {analysis.fpir_margin:g} "
        f"({by_ratio}).",
        "inconclusive": "Neither: a gap that matters has been neither shown nor ruled out.",
    }
    return [Point(*one) for one in meanings.items()]


def provenance(view: View) -> list[Point]:
    """The inputs' hashes, the systems, and the software."""
    record = view.record
    said = [
        Point(f"Input: {one.option}", f"{one.name}, SHA-256 {one.sha256}") for one in record.inputs
    ]
    for option, used in record.systems.items():
        said += [Point(option.capitalize(), f"{k}: {v}") for k, v in used.provenance.items()]
    return [
        *said,
        Point("Software", ", ".join(map(" ".join, record.versions.items()))),
        Point("Seed", str(record.seed)),
        Point("Result format", str(record.format_version)),
        Point("Run at", record.created),
    ]
