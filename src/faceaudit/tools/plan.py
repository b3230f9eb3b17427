"""The people that a gap needs and the crowd that a false-alert rate needs, in figures and words."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from math import comb
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from rich.console import RenderableType

from faceaudit.errors import Problems, names_arguments, refuse
from faceaudit.files import StrPath, write_private, writing
from faceaudit.notes import count
from faceaudit.report import drawing, terminal
from faceaudit.report.background import start_svgs
from faceaudit.report.drawing import Scale
from faceaudit.report.parts import Answer, FirstPage, Point
from faceaudit.report.phrases import one_in, percent, points
from faceaudit.stats import power as sizing
from faceaudit.stats.power import FEWEST_PEOPLE, LARGEST, Design
from faceaudit.tools.plan_options import PlanOptions

_USUAL_ATTEMPTS = 10
_USUAL_CORRELATIONS = (0.0, 0.1, 0.3)
_CURVE_POINTS, _CURVE_LINES = 40, 8
"""How many sizes the power curve has, and how many of them are printed."""


class Size(BaseModel):
    """The fewest people a group that have the power asked for, under these assumptions."""

    attempts: int
    correlation: float
    comparisons: int
    people_per_group: int | None
    trials_per_group: int | None


class CurvePoint(BaseModel):
    people_per_group: int
    power: float


class StudyOfSize(CurvePoint):
    """What a stated number of people can show."""

    smallest_gap: float | None
    nearest_rates: tuple[float, float] | None


class Crowd(BaseModel):
    """Passes, each by another person, for an expected false-alert rate."""

    fpir: float
    precision: float
    passes_to_measure: int | None
    bound: float
    passes_to_bound: int | None
    most_alerts: int | None
    passes_if_no_alert: int | None


class Plan(BaseModel):
    """``power`` is that of ``people_per_group``. What was not asked for is None or empty."""

    trials_per_group: int | None = None
    people_per_group: int | None = None
    power: float | None = None
    target_power: float
    rates: tuple[float, float] | None
    attempts: int
    correlation: float
    groups: int
    comparisons: int
    textbook_trials: int | None = None
    with_both_errors: Size | None = None
    repeated_attempts: list[Size] = []
    curve: list[CurvePoint] = []
    cohort: StudyOfSize | None = None
    crowd: Crowd | None = None


@names_arguments
def plan(
    rates: Sequence[float] | None = None,
    *,
    attempts: int | None = None,
    correlation: float | None = None,
    groups: int | None = None,
    comparisons: int | None = None,
    power: float | None = None,
    people: int | None = None,
    fpir: float | None = None,
    precision: float | None = None,
    fpir_bound: float | None = None,
    study: StrPath | None = None,
    output: StrPath | None = None,
) -> Plan:
    """Say how many people, attempts and crowd passes a study needs.

    Parameters
    ----------
    rates : pair of float
        Two groups' error rates, as far apart as the smallest gap that matters.
    attempts : int, default 1
        Attempts by each person.
    correlation : float, default 0.3
        How alike one person's attempts are, from 0 to 1.
    groups : int, default 2
        How many groups will be compared.
    comparisons : int, optional
        The number of primary comparisons, if it is not that of the pairs of groups.
    power : float, default 0.8
        The chance of finding the gap to plan for.
    people : int, optional
        Also say what a study with this many people a group can show.
    fpir : float, optional
        Plan crowd passes for this expected false-alert rate.
    precision : float, default 0.25
        Measure ``fpir`` to this share of itself.
    fpir_bound : float, optional
        Show the rate to be below this. Twice ``fpir`` unless given.
    study : path, optional
        A TOML file with any of these options. Arguments win.
    output : path, optional
        An SVG file for the power curve.

    Returns
    -------
    Plan
        The fields that ``faceaudit plan --json`` prints, such as ``people_per_group``.

    Examples
    --------
    >>> import faceaudit
    >>> faceaudit.plan((0.12, 0.08)).textbook_trials
    882
    """
    options = PlanOptions.gather(locals())
    Problems(options.conflicts()).raise_any()
    plan = Plan(
        **options.model_dump(include={"rates", "attempts", "correlation", "groups"}),
        target_power=options.power,
        comparisons=options.comparisons or comb(options.groups, 2),
        crowd=_crowd(options.fpir, options) if options.fpir else None,
    )
    if plan.rates:
        design = Design(plan.rates, plan.attempts, plan.correlation, plan.comparisons)
        _add_sizes(plan, design, options)
    if options.output:
        _draw_curve(plan, options.output)
    return plan


def _add_sizes(plan: Plan, design: Design, options: PlanOptions) -> None:
    """Fill in all that follows from the two rates."""
    target = options.power
    if (people := sizing.people_needed(design, target)) is None:
        what = f"This gap needs more than {LARGEST:,} people a group."
        raise refuse(what, "Give --rates that are further apart.")
    plan.people_per_group, plan.trials_per_group = people, people * design.attempts
    plan.power = sizing.power(design, people)
    plan.textbook_trials = sizing.textbook_trials(design.rates, target)
    if not options.comparisons:
        plan.with_both_errors = _size(replace(design, comparisons=2 * design.comparisons), target)
    repeats = design.attempts if design.attempts > 1 else _USUAL_ATTEMPTS
    plan.repeated_attempts = [_size(replace(design, attempts=1), target)] + [
        _size(replace(design, attempts=repeats, correlation=correlation), target)
        for correlation in sorted({*_USUAL_CORRELATIONS, design.correlation})
    ]
    steps = np.linspace(0, 2 * people, _CURVE_POINTS + 1).round().clip(FEWEST_PEOPLE, LARGEST)
    plan.curve = [
        CurvePoint(people_per_group=step, power=sizing.power(design, step))
        for step in sorted(set(map(int, steps)))
    ]
    if options.people:
        rates = sizing.nearest_rates(design, options.people, target)
        plan.cohort = StudyOfSize(
            people_per_group=options.people,
            power=sizing.power(design, options.people),
            smallest_gap=abs(rates[0] - rates[1]) if rates else None,
            nearest_rates=rates,
        )


def _size(design: Design, target: float) -> Size:
    people = sizing.people_needed(design, target)
    trials = people and people * design.attempts
    return Size(**asdict(design), people_per_group=people, trials_per_group=trials)


def _crowd(fpir: float, options: PlanOptions) -> Crowd:
    bound = options.fpir_bound or min(2 * fpir, (1 + fpir) / 2)
    passes, alerts = sizing.bounding_study(fpir, bound, options.power) or (None, None)
    return Crowd(
        fpir=fpir,
        precision=options.precision,
        passes_to_measure=sizing.trials_for_precision(fpir, options.precision),
        bound=bound,
        passes_to_bound=passes,
        most_alerts=alerts,
        passes_if_no_alert=sizing.trials_to_bound(0, bound),
    )


def _draw_curve(plan: Plan, file: Path) -> None:
    people = [point.people_per_group for point in plan.curve]
    curve = drawing.Lines(
        f"Power for {' against '.join(map(_stated, plan.rates or ()))}",
        Scale(f"People a group, with {count(plan.attempts, 'attempt')} each"),
        Scale("Chance of finding the gap", percent=True, anchor=0),
        {"Power": (people, [point.power for point in plan.curve])},
        guide=plan.people_per_group,
    )
    svg = start_svgs([curve])()[0]
    with writing(file):
        write_private(file, svg.encode())


def summary(plan: Plan) -> RenderableType:
    """The plan in words, for the terminal."""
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
        findings.insert(1, _cohort_in_words(plan.cohort, plan.target_power))
    if plan.crowd:
        findings.append(_crowd_in_words(plan.crowd, plan.target_power))
        notes.append("Each crowd pass is taken to be by another person. Repeats count for less.")
    return terminal.summary(FirstPage("Study plan", facts, findings, [], notes))


def _needed(plan: Plan) -> Answer:
    assert plan.people_per_group
    assert plan.power
    lead = f"The textbook figure is {plan.textbook_trials:,} trials a group."
    why = "It is for one z-test of independent trials, which is not the audit's test."
    details = [Point(lead, why)]
    if both := plan.with_both_errors:
        lead = f"An audit of both misses and false matches makes {both.comparisons:,} comparisons."
        details.append(Point(lead, f"That needs {_size_in_words(both)}; see --comparisons."))
    return Answer(
        "How large must the study be?",
        f"{plan.trials_per_group:,} trials a group, from {plan.people_per_group:,} people a group.",
        f"That is {plan.groups * plan.people_per_group:,} people in {plan.groups:,} groups. "
        f"The chance of finding the gap is then {_chance(plan.power)}.",
        details,
    )


def _repeats(plan: Plan) -> Answer:
    lines = [
        Point(f"{_attempts(size.attempts, size.correlation)}:", f"{_size_in_words(size)}.")
        for size in plan.repeated_attempts
    ]
    question = f"What do {plan.repeated_attempts[-1].attempts:,} attempts a person change?"
    answer = "The more alike one person's attempts are, the fewer people they save."
    return Answer(question, answer, points=lines)


def _curve(plan: Plan) -> Answer:
    shown = plan.curve[:: -max(1, len(plan.curve) // _CURVE_LINES)][:_CURVE_LINES]
    lines = [
        Point(f"{one.people_per_group:,} people a group:", _chance(one.power)) for one in shown
    ]
    question = "What if the study is smaller or larger?"
    return Answer(question, "The chance of finding the gap:", points=lines[::-1])


def _cohort_in_words(cohort: StudyOfSize, target: float) -> Answer:
    found = f"found with a chance of {_stated(target)}"
    answer = f"No gap from these rates is {found}."
    if cohort.nearest_rates and cohort.smallest_gap:
        rates = " against ".join(map(percent, cohort.nearest_rates))
        answer = f"The smallest gap {found} is {points(cohort.smallest_gap)}: {rates}."
    detail = f"The chance of finding the stated gap is {_chance(cohort.power)}."
    return Answer(f"What can {cohort.people_per_group:,} people a group show?", answer, detail)


def _crowd_in_words(crowd: Crowd, target: float) -> Answer:
    lead = f"To show that it is below {_stated(crowd.bound)}, with a chance of {_stated(target)}:"
    to_bound, if_none = _passes(crowd.passes_to_bound), _passes(crowd.passes_if_no_alert)
    if crowd.most_alerts is not None:
        to_bound += f", with at most {count(crowd.most_alerts, 'false alert')}"
    return Answer(
        f"How many crowd passes does a false-alert rate of {one_in(crowd.fpir)} need?",
        f"To measure it to within {_stated(crowd.precision)} of itself: "
        f"{_passes(crowd.passes_to_measure)}.",
        points=[
            Point(lead, f"{to_bound}."),
            Point("To show that if no false alert occurs:", f"{if_none}."),
        ],
    )


def _attempts(attempts: int, correlation: float) -> str:
    alike = f", correlation {correlation:g}" if attempts > 1 else ""
    return f"{count(attempts, 'attempt')} a person{alike}"


def _size_in_words(size: Size) -> str:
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
