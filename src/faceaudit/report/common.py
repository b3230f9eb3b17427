"""What every audit's report says in the same way."""

import polars as pl

from faceaudit.core import counting
from faceaudit.core.groups import NOT_GIVEN
from faceaudit.core.metrics import metrics_of
from faceaudit.core.record import MAIN, METHODS
from faceaudit.report import tables
from faceaudit.report.findings import some_of
from faceaudit.report.parts import Code, Glossary, Point, Section
from faceaudit.report.phrases import exactly, named, points
from faceaudit.report.view import View
from faceaudit.stats.methods import Method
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
    names = list(dict.fromkeys(named(*row) for row in small.select("factor", "group").rows()))
    if not names:
        return []
    units = "people" if small["subjects"].count() else view.miss.units
    return [
        f"A rate for {some_of(names, 'or')}, where it would rest on fewer than "
        f"{view.analysis.min_group} {units}. They still count in the totals, so a reader might "
        "work out their figures by subtraction."
    ]


def cut_off(view: View) -> str:
    """The operating threshold, for a reader who meets the word for the first time."""
    closer = "lower" if view.analysis.lower_is_closer else "higher"
    return f"{CUT_OFF}: a score of {exactly(view.analysis.thresholds[0])} or {closer} is a match"


def passing(view: View) -> str:
    threshold = view.analysis.threshold
    return (
        ""
        if threshold is None
        else f" and is alike enough to pass the threshold of {exactly(threshold)}"
    )


def flow(view: View) -> Section:
    return Section(
        "From files to scored searches",
        [
            "No attempt is dropped. One that could not be scored counts as a miss if the person "
            "was in the gallery (a mated search), and as no false match if they were not. That "
            "makes false matches look rarer, so the rates are also given without those attempts, "
            "under the condition acquired_only.",
            tables.intake(view),
            tables.searches(view),
            tables.losses(view),
        ],
    )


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
            "So an interval can exclude zero while its verdict is inconclusive.",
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


def statistics(view: View) -> str:
    """The part of the methods paragraph that every audit shares."""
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
    elif view.false_match.of_crowd and view.mated.is_empty():
        pooling, sampling = "", "Intervals for rates are 95% intervals."
    given = " All intervals are conditional on the gallery used." * view.has_gallery
    return (
        f"{sampling} Differences and ratios combine these intervals by the method "
        "of variance estimates recovery (MOVER; Zou and Donner 2008), paired where groups "
        f"share people and then widened for discordant people who were not seen."
        f"{pooling}{adjusting} The primary comparisons were "
        "corrected as one family by Holm's (1979) method, and the exploratory ones within each "
        f"factor and measure.{intervals_used(view)}{given} The analysis was "
        f"made with faceaudit {view.record.versions['faceaudit']}."
    )


def definitions(view: View, terms: list[Point]) -> list[Point]:
    """A page's own ``terms``, and then each metric that the result has."""
    reported = set(view.result.estimates["metric"])
    metrics = [metric for kind in view.kinds for metric in kind.metrics]
    defined = [Point(one.name, one.definition) for one in metrics if one.name in reported]
    return [*terms, *dict.fromkeys(defined)]


def method(view: View, paragraph: str, definitions: list[Point]) -> list[Section]:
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
        Section("Method", [f"{paragraph} {statistics(view)}"]),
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
