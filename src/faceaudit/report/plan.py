"""A study's plan in words, and its power curve."""

from rich.console import RenderableType

from faceaudit.charts.background import start_svgs
from faceaudit.report import drawing, terminal
from faceaudit.report.drawing import Scale
from faceaudit.report.parts import Answer, FirstPage, Point
from faceaudit.report.phrases import one_in, percent, points
from faceaudit.results.plan import Crowd, Plan, Size, StudyOfSize
from faceaudit.stats.power import LARGEST
from faceaudit.text import count

_CURVE_LINES = 8


def summary(plan: Plan) -> RenderableType:
    facts, findings, notes = [], [], []
    if plan.rates:
        family = count(plan.comparisons, "comparison")
        facts = [
            Point("Rates", " against ".join(map(_stated, plan.rates))),
            Point("Attempts", _attempts(plan.attempts, plan.correlation)),
            Point("Test", f"The audit's own, at the 5% level, with {family} in Holm's family"),
        ]
        findings = [_needed(plan), _repeats(plan), _curve(plan)]
        notes.append(
            "The groups are taken to be separate and of one size. The correlation between one "
            "person's attempts is an assumption: if in doubt, plan for a higher one."
        )
    if plan.cohort:
        findings.insert(1, _cohort(plan.cohort, plan.target_power))
    if plan.crowd:
        findings.append(_crowd(plan.crowd, plan.target_power))
        notes.append("Each crowd pass is taken to be by another person. Repeats count for less.")
    return terminal.summary(FirstPage("Study plan", facts, findings, [], notes))


def curve_svg(plan: Plan) -> str:
    people = [point.people_per_group for point in plan.curve]
    curve = drawing.lines(
        f"Power for {' against '.join(map(_stated, plan.rates or ()))}",
        Scale(f"People a group, with {count(plan.attempts, 'attempt')} each"),
        Scale("Chance of finding the gap", percent=True, anchor=0),
        {"Power": (people, [point.power for point in plan.curve])},
        guide=plan.people_per_group,
    )
    return start_svgs([curve])()[0]


def _needed(plan: Plan) -> Answer:
    assert plan.people_per_group
    assert plan.power
    details = [
        Point(
            f"The textbook figure is {plan.textbook_trials:,} trials a group.",
            "It is for one z-test of independent trials, which is not the audit's test.",
        )
    ]
    if both := plan.with_both_errors:
        lead = f"An audit of both misses and false matches makes {both.comparisons:,} comparisons."
        details.append(Point(lead, f"That needs {_size(both)}; see --comparisons."))
    return Answer(
        "How large must the study be?",
        f"{plan.trials_per_group:,} trials a group, from {plan.people_per_group:,} people a group.",
        f"That is {plan.groups * plan.people_per_group:,} people in {plan.groups:,} groups. "
        f"The chance of finding the gap is then {_chance(plan.power)}.",
        details,
    )


def _repeats(plan: Plan) -> Answer:
    return Answer(
        f"What do {plan.repeated_attempts[-1].attempts:,} attempts a person change?",
        "The more alike one person's attempts are, the fewer people they save.",
        points=[
            Point(f"{_attempts(size.attempts, size.correlation)}:", f"{_size(size)}.")
            for size in plan.repeated_attempts
        ],
    )


def _curve(plan: Plan) -> Answer:
    shown = plan.curve[:: -max(1, len(plan.curve) // _CURVE_LINES)][:_CURVE_LINES]
    return Answer(
        "What if the study is smaller or larger?",
        "The chance of finding the gap:",
        points=[
            Point(f"{point.people_per_group:,} people a group:", _chance(point.power))
            for point in reversed(shown)
        ],
    )


def _cohort(cohort: StudyOfSize, target: float) -> Answer:
    if cohort.nearest_rates and cohort.smallest_gap:
        rates = " against ".join(map(percent, cohort.nearest_rates))
        answer = (
            f"The smallest gap found with a chance of {_stated(target)} is "
            f"{points(cohort.smallest_gap)}: {rates}."
        )
    else:
        answer = f"No gap from these rates is found with a chance of {_stated(target)}."
    return Answer(
        f"What can {cohort.people_per_group:,} people a group show?",
        answer,
        f"The chance of finding the stated gap is {_chance(cohort.power)}.",
    )


def _crowd(crowd: Crowd, target: float) -> Answer:
    alerts = ""
    if crowd.most_alerts is not None:
        alerts = f", with at most {count(crowd.most_alerts, 'false alert')}"
    return Answer(
        f"How many crowd passes does a false-alert rate of {one_in(crowd.fpir)} need?",
        f"To measure it to within {_stated(crowd.precision)} of itself: "
        f"{_passes(crowd.passes_to_measure)}.",
        points=[
            Point(
                f"To show that it is below {_stated(crowd.bound)}, "
                f"with a chance of {_stated(target)}:",
                f"{_passes(crowd.passes_to_bound)}{alerts}.",
            ),
            Point(
                "To show that if no false alert occurs:", f"{_passes(crowd.passes_if_no_alert)}."
            ),
        ],
    )


def _attempts(attempts: int, correlation: float) -> str:
    alike = f", correlation {correlation:g}" if attempts > 1 else ""
    return f"{count(attempts, 'attempt')} a person{alike}"


def _size(size: Size) -> str:
    if size.people_per_group is None:
        return f"over {LARGEST:,} people a group"
    trials = f" ({size.trials_per_group:,} trials)" if size.attempts > 1 else ""
    return f"{size.people_per_group:,} people{trials} a group"


def _passes(passes: int | None) -> str:
    return f"over {LARGEST:,} passes" if passes is None else count(passes, "pass", "passes")


def _stated(fraction: float) -> str:
    """A fraction that the user gave, with all its digits."""
    return f"{100 * fraction:.9f}".rstrip("0").removesuffix(".") + "%"


def _chance(power: float) -> str:
    return "under 1%" if power < 0.01 else "over 99%" if power > 0.99 else f"{power:.0%}"
