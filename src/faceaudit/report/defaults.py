"""What a report says unless its study says otherwise, in the words of its metrics and kind.

Each part is a function of a ``View``, so a study can call one and add to it.
"""

from collections.abc import Callable, Sequence

import polars as pl

from faceaudit.core import counting
from faceaudit.core.groups import NOT_GIVEN, WITHHELD
from faceaudit.core.metrics import metrics_of
from faceaudit.core.record import MAIN, METHODS
from faceaudit.report import figures, headlines, tables, thresholds
from faceaudit.report.findings import adjusted_gap, gaps, some_of
from faceaudit.report.parts import Answer, Code, Glossary, Point, Section, TextTable
from faceaudit.report.phrases import about, exactly, points
from faceaudit.report.view import Error, View
from faceaudit.stats.estimates import Method
from faceaudit.text import count, listing

CUT_OFF = "The cut-off for how alike two faces must be"

_METRICS = {"cosine": "cosine similarity", "l2": "Euclidean distance", "dot": "dot product"}
_INTERVALS = {
    method: words
    for words, *methods in (
        (
            "exact Clopper-Pearson intervals where each trial was taken as independent",
            Method.CLOPPER_PEARSON,
        ),
        ("Korn-Graubard intervals where a person had several attempts", Method.KORN_GRAUBARD),
        (
            "two-way Korn-Graubard intervals for pairs, which allow for both people in each",
            Method.TWO_WAY,
            Method.STANDARDISED_TWO_WAY,
        ),
        (
            "for areas under the ROC curve, the wider of DeLong's (1988) and Newcombe's (2006) "
            "limits",
            Method.DELONG,
            Method.PAIRED_DELONG,
        ),
        ("gamma intervals for mean counts (Fay and Feuer 1997)", Method.FAY_FEUER),
        (
            "standardised Clopper-Pearson intervals for adjusted rates",
            Method.STANDARDISED_CLOPPER_PEARSON,
        ),
        (
            "standardised Korn-Graubard intervals for adjusted rates",
            Method.STANDARDISED_KORN_GRAUBARD,
        ),
        ("the wider of the two errors' limits for the equal error rate", Method.WIDER_ERROR),
        (
            "limits widened for alerts whose group or outcome is not known",
            Method.NO_GROUP,
            Method.NO_OUTCOME,
            Method.NO_OUTCOME_OR_GROUP,
        ),
        ("limits widened for a threshold chosen from the same data", Method.CHOSEN_THRESHOLD),
        ("intervals centred on the mean over folds for accuracy", Method.FOLDS),
        (
            "MOVER intervals with Bonferroni's correction for the worst group against the best",
            Method.MOVER_BONFERRONI,
        ),
        (
            "MOVER intervals on log rates, with Bonferroni's correction, for the worst group "
            "against the geometric mean",
            Method.LOG_MOVER_BONFERRONI,
        ),
        (
            "Fieller's method on MOVER intervals, with Scheffé's correction, for the Gini "
            "coefficient",
            Method.MOVER_SCHEFFE,
        ),
        (
            "limits taken from those of each error for summaries of both errors",
            Method.FROM_RATIOS,
            Method.FROM_GINIS,
            Method.FROM_SPREADS,
        ),
    )
    for method in methods
}


def facts(view: View, data: str | None = None, target: float | None = None) -> list[Point]:
    """What was tested. ``target`` is the false match rate that the threshold was set for."""
    threshold = "None. No cut-off was set for how alike two faces must be to match."
    if (at := view.analysis.threshold) is not None:
        threshold = f"{CUT_OFF}: a score of {about(at)} or {view.closer} is a match"
        threshold += f", set for at most {100 * target:g}% false matches" if target else ""
    made = count(view.attempts.height, view.miss.words.trial, view.miss.trials)
    return [
        Point("System", system(view)),
        Point("Data", data or f"{people(view)}, {made}"),
        Point("Threshold", threshold),
    ]


def findings(view: View, also: Callable[[View, Error], str] | None = None) -> list[Answer | None]:
    """How often each error is made, and then for whom. ``also`` adds to what is said of a rate."""
    return [
        *(
            headlines.how_often(view, error, also(view, error) if also else "")
            for error in (view.miss, view.false_match)
        ),
        *group_findings(view),
    ]


def group_findings(view: View) -> list[Answer | None]:
    """The gaps between groups: as measured, once adjusted, and at other thresholds."""
    return [
        *(gaps(view, error, gap_question(view, error)) for error in view.errors),
        adjusted_gap(view),
        *thresholds.findings(view),
    ]


def gap_question(view: View, error: Error) -> str:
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


def limits(view: View) -> list[str]:
    """What no audit of a sample of people can show."""
    if not view.analysis.terms:
        return ["Who the errors fall on: no groups were compared."]
    return [
        "Whether groups are treated alike where it found no gap. A test can overlook a real gap.",
        "Why a gap arises. Groups may differ in ways not recorded, such as how they were "
        "photographed.",
        *withheld(view),
    ]


def withheld(view: View) -> list[str]:
    small = view.result.estimates.filter(
        pl.col("method") == str(counting.withheld(view.analysis)),
        pl.col("metric").is_in(
            [one.metric.name for one in (view.miss, view.false_match, *view.errors)]
        ),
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
    trade_off = figures.trade_off(view) if view.has_gallery else None
    return [
        flow(view),
        Section("Ranks", [figures.rank_curves(view)]),
        Section(
            "Thresholds",
            [
                *thresholds.blocks(view),
                trade_off,
                tables.at_fixed_rates(view),
                figures.against_threshold(view),
            ],
        ),
    ]


def flow(view: View, *counts: TextTable | None) -> Section:
    """From input to scored attempts. Give ``counts`` where an attempt is not one row."""
    return Section(
        f"From files to scored {view.miss.trials}",
        [
            "No attempt is dropped. One that could not be scored counts as a miss if there was a "
            "right person to match (a mated attempt), and as no false match if there was not. That "
            "makes false matches look rarer, so the rates are also given without those attempts, "
            "under the condition acquired_only.",
            tables.intake(view),
            *(counts or [tables.attempts(view), tables.losses(view)]),
        ],
    )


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


def every_number(view: View) -> Section:
    found = "These tables give tpir, the share found, where the first page gives the share missed. "
    turned = view.miss.metric.is_success and not view.miss.as_success and not view.mated.is_empty()
    return Section(
        "Estimates and comparisons",
        [
            found
            * turned
            + "A difference is the rate under Group minus that under Versus, in percentage points. "
            "The p-values are adjusted for the number of comparisons, and the intervals are not. "
            "So an interval can exclude zero while its verdict is inconclusive."
            + " The verdicts allow for people who recur, and the intervals do not."
            * view.allows_for_recurrence,
            tables.comparisons(view, primary=True),
            tables.comparisons(view, primary=False),
            tables.interactions(view),
            tables.summaries(view),
            tables.estimates(view),
        ],
    )


def intervals_used(view: View) -> str:
    """A sentence that names each interval in the result's ``method`` columns."""
    tables_ = view.result.estimates, view.result.thresholds, view.result.summaries
    methods = {
        method
        for table in tables_
        if "method" in table.columns
        for method in table.filter(pl.col("low").is_not_null())["method"].drop_nulls().unique()
    }
    steps = {step for method in methods for step in Method.read(method)}
    used = list(dict.fromkeys(words for step, words in _INTERVALS.items() if step in steps))
    return f" The intervals used were: {'; '.join(used)}." if used else ""


def statistics(view: View) -> list[str]:
    """The sentences of the methods paragraph that every audit shares."""
    pooling = adjusting = ""
    if view.analysis.methods == METHODS:
        pooling = " In a comparison, a group with fewer errors borrowed the other's design effect."
    if factors := view.analysis.adjust_for:
        adjusting = (
            f" Adjusted rates were directly standardised to everyone's mix of {listing(factors)}, "
            "with the weights allowed for as by Fay and Feuer (1997)."
        )
    sampling = (
        "People, not attempts, were the sampling unit. Intervals for rates are 95% "
        "Clopper-Pearson intervals at an effective sample size that allows for repeated attempts "
        "(Korn and Graubard 1998)."
    )
    if not view.miss.metric.unit.has_people:
        pooling = ""
        sampling = (
            f"With no ids, {view.miss.trials} were taken as independent. Intervals for rates are "
            "95% Clopper-Pearson intervals, which are too narrow if people recur."
        )
        sampling += view.allows_for_recurrence * (
            " Verdicts were given at the largest design effect that the evidence allows, as if "
            "all of one person's attempts went the same way."
        )
    elif view.false_match.of_crowd and view.mated.is_empty():
        pooling, sampling = "", "Intervals for rates are 95% intervals."
    sentences = [
        sampling,
        "Differences and ratios combine these intervals by the method of variance estimates "
        "recovery (MOVER; Zou and Donner 2008), paired where groups share people and then widened "
        "for discordant people who were not seen.",
        pooling,
        adjusting,
        "The primary comparisons were corrected as one family by Holm's (1979) method, and the "
        "exploratory ones within each factor and measure.",
        intervals_used(view),
        "All intervals are conditional on the gallery used." * view.has_gallery,
        f"The analysis was made with faceaudit {view.record.versions['faceaudit']}.",
    ]
    return [sentence.strip() for sentence in sentences if sentence]


def definitions(view: View) -> list[Point]:
    """The terms of the result's kinds of transactions, and then each metric that it has."""
    terms = [Point(*term) for kind in view.kinds for term in kind.glossary.items()]
    reported = set(view.result.estimates["metric"])
    metrics = [metric for kind in view.kinds for metric in kind.metrics]
    defined = [Point(one.name, one.definition) for one in metrics if one.name in reported]
    joint = [
        Point(*one) for one in tables.JOINT.items() if one[0] in view.result.summaries["summary"]
    ]
    return list(dict.fromkeys([*terms, *defined, *joint]))


def method(view: View, paragraph: str, definitions: Sequence[Point]) -> list[Section]:
    """The closing sections. ``paragraph`` is the study's own part of the method."""
    analysis = view.analysis
    metrics = metrics_of(analysis).values()
    margins = {
        kind: ", ".join(one.name for one in metrics if one.margin == kind)
        for kind in ("difference", "ratio")
    }
    verdicts = [
        Point(
            "differs",
            "The adjusted p is below 0.05. This says that a gap exists, not that it is large.",
        ),
        Point(
            "within margin",
            f"No gap was shown, and the whole interval is within {points(analysis.margin)} "
            f"({margins['difference']}) or a ratio of {analysis.fpir_margin:g} "
            f"({margins['ratio']}).",
        ),
        Point("inconclusive", "Neither: a gap that matters has been neither shown nor ruled out."),
    ]
    return [
        Section("Definitions", [Glossary([*definitions, *verdicts])]),
        Section("Method", [f"{paragraph} {' '.join(statistics(view))}"]),
        Section(
            "Provenance",
            [
                "The command, with files by name alone:",
                Code(view.record.command),
                _provenance(view),
            ],
        ),
    ]


def _provenance(view: View) -> Glossary:
    record = view.record
    software = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    return Glossary(
        [
            *(
                Point(f"Input: {file.option}", f"{file.name}, SHA-256 {file.sha256}")
                for file in record.inputs
            ),
            *(
                Point(option.capitalize(), f"{name}: {value}")
                for option, used in record.systems.items()
                for name, value in used.provenance.items()
            ),
            Point("Software", software),
            Point("Seed", str(record.seed)),
            Point("Result format", str(record.format_version)),
            Point("Run at", record.created),
        ]
    )
