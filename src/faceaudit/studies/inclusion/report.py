"""The inclusion audit's report: does the model know its training subjects better?"""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from faceaudit.core.groups import ALL, NOT_GIVEN, parts_of
from faceaudit.core.metrics import Measure
from faceaudit.core.record import ACQUIRED_ONLY, CONTROL, IN_TRAINING, MAIN, NET_OF_CONTROL
from faceaudit.notes import Note, for_board
from faceaudit.report import defaults, drawing, figures, thresholds
from faceaudit.report.findings import adjusted_gap, changes, gaps
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Figure, Point, Section, TextTable
from faceaudit.report.phrases import NONE, about, likely, percent, points, score, signed, span
from faceaudit.report.tables import DIFFERENCE, with_range
from faceaudit.report.view import Factor, Row, View
from faceaudit.stats.comparisons import comparable_range, has_room, says_something
from faceaudit.studies.inclusion import membership
from faceaudit.studies.inclusion.record import (
    DOSE,
    WITHOUT_SUSPECTS,
    Inclusion,
    InclusionRecord,
)
from faceaudit.text import count, listing

_GROUPS = {"yes": "Trained on", "no": "Not trained on"}

_NO_CONTROL = Answer(
    "Could the photographs explain a gap?",
    "They could. This test does not show that training is the cause of any gap.",
    "The people that it was trained on may simply have easier photographs. Testing a second model, "
    "trained on neither group, would show how much that matters.",
)

DEFINITIONS = [
    Point(
        "Trial",
        "One image of a person is hidden among the fillers, and searched for with another. A "
        "person with m images makes m(m - 1) trials.",
    ),
    Point(
        "Fillers",
        "Images of other people, which the paper calls distractors. Each is a candidate of its "
        "own.",
    ),
    Point("Rank", "The hidden image's place among the fillers. A tie counts against it."),
    Point(
        "tpir",
        "The share of trials within the rank: the paper's identification accuracy. A trial in "
        "which either image has no usable face is a miss, and counts toward fta.",
    ),
    Point(
        "The gap",
        "The share found among those trained on, minus the share among those not trained on. In "
        "the saved CSV files the groups are named yes and no, and the sign is reversed.",
    ),
    Point(
        "Control",
        "A second model, trained on neither group and given with --control. The net gap is the "
        "gap that is left once the control's is allowed for.",
    ),
    *membership.DEFINITIONS,
]


def _study(view: View) -> Inclusion:
    return view.own(InclusionRecord).inclusion


def _facts(view: View) -> list[Point]:
    rank, people = view.analysis.rank, defaults.people(view)
    found_when = "comes first" if rank == 1 else f"is in the first {rank:,}"
    if (threshold := view.analysis.threshold) is not None:
        found_when += f" and is alike enough to pass the threshold of {about(threshold)}"
    return [
        Point("System", defaults.system(view)),
        Point(
            "Data",
            f"{people}, {count(view.record.intake[0].listed, 'image')}, "
            f"{count(view.mated.height, 'trial')}",
        ),
        Point("Found if", f"The right image {found_when}"),
        Point(
            "Gallery",
            f"{defaults.gallery(view.mated)} to search in each trial: one right image, hidden "
            "among "
            "fillers, which are images of other people",
        ),
    ]


def _findings(view: View) -> list[Answer | None]:
    study = _study(view)
    return [
        *([_net_gap(view), _gap(view)] if study.control else [_gap(view), _NO_CONTROL]),
        membership.answer(view),
        _by_factor(view),
        _dose(view, study),
        _labels(view, study),
        adjusted_gap(view),
    ]


def _limits(view: View) -> list[str]:
    return [
        "Whether any one person was in the training data. It compares groups.",
        "That being trained on is the cause. "
        + (
            "The two models may not find the same photographs hard."
            if _study(view).control
            else "The gap is an association: those trained on may simply have easier photographs."
        ),
        "That the list of who was trained on is right. Mistakes in it would shrink a real gap.",
        *defaults.withheld(view),
    ]


def _left_out(view: View) -> list[Note]:
    sample = _study(view).sample
    left_out = {
        "who may or may not have been trained on": sample.unsure,
        "with too few images": sample.too_few_images,
        "not drawn for the sample": sample.not_drawn,
    }
    reasons = [f"{number:,} {why}" for why, number in left_out.items() if number]
    wording = "Of {listed:,} people listed, these were left out: {reasons}."
    return (
        [for_board("left_out", wording, listed=sample.listed, reasons=reasons)] if reasons else []
    )


def _status(row: Row, side: str = "group") -> tuple[str | None, list[str]]:
    """Whether a row's group was trained on, if it says, and the rest of its label."""
    factors, parts = row["factor"].split(":"), parts_of(row["factor"], row[side])
    if IN_TRAINING not in factors or len(factors) != len(parts):
        return None, parts
    return parts.pop(factors.index(IN_TRAINING)), parts


def _in_words(view: View) -> View:
    """The result's tables with groups named in words, and gaps as trained on minus not."""

    def turned(row: Row) -> Row:
        sides = [side for side in ("group", "versus") if row.get(side) is not None]
        new = row | {side: view.label(row, side) for side in sides}
        if "difference" not in row or [_status(row, side)[0] for side in sides] != ["no", "yes"]:
            return new
        new |= {"group": new["versus"], "versus": new["group"]}
        same = {name: name for name in ("difference", "gap", "versus_gap")}
        for to, source in (same | {"low": "high", "high": "low"}).items():
            if source in row:
                new[to] = row[source] and -row[source]
        ratios = {"ratio": "ratio", "ratio_low": "ratio_high", "ratio_high": "ratio_low"}
        for to, source in ratios.items():
            if source in row:
                new[to] = float("inf") if row[source] == 0 else row[source] and 1 / row[source]
        return new

    shown = {}
    for name in ("estimates", "comparisons", "interactions"):
        table = getattr(view.result, name)
        shown[name] = pl.DataFrame([turned(row) for row in table.to_dicts()], table.schema)
    return View(replace(view.result, tables={**view.result.tables, **shown}), as_success=True)


def _rates(view: View) -> list[Point]:
    rows = {row["group"]: row for row in view.estimates(view.miss.measure, IN_TRAINING)}
    lines = []
    for group, name in _GROUPS.items():
        text = "Too few people to give a rate."
        if (row := rows.get(group)) and row["value"] is not None:
            whom = "had" if group == "yes" else "had not"
            text = (
                f"It found people it {whom} learned from in {percent(row['value'])} of trials "
                f"(95% range {span(row)})."
            )
        lines.append(Point(f"{name}:", text))
    return lines


def _is_netted(view: View) -> bool:
    """Whether there is a gap net of a control's."""
    return bool(_study(view).control) and NET_OF_CONTROL in view.result.comparisons["condition"]


def _gap_line(view: View) -> Point:
    netted = _is_netted(view)
    gap = _advantage(view, view.miss.measure, NET_OF_CONTROL if netted else MAIN)
    if gap is None:
        text = "Not tested: too few people."
    elif gap["verdict"] == "differs":
        more = "more" if gap["difference"] > 0 else "less"
        text = f"Those trained on were found {more} often: {_range(gap)}."
    elif gap["verdict"] == "within_margin":
        text = f"Likely small: {_range(gap)}."
    else:
        more = "more" if gap["difference"] > 0 else "less"
        seen = f"Those trained on were found {points(gap['difference'])} {more} often, but this"
        known = says_something(gap["low"], gap["high"]) and abs(gap["difference"]) > 1e-12
        text = (
            f"{seen} could be chance." if known else "This test cannot tell whether there is one."
        )
    text += " This allows for one group having easier photographs." * netted
    if not netted and (uneven := _uneven_by(view)):
        text += f" The gap differs by {listing(map(view.name, uneven))}."
    return Point("The gap:", text)


def _unknown(view: View) -> str:
    cause = "Whether training or easier photographs explain any gap, and whether"
    return f"{'Whether' if _is_netted(view) else cause} any one person was trained on."


def _evidence(view: View) -> list[Section]:
    others = [term for term in view.analysis.terms if IN_TRAINING not in term.split(":")]
    question = "Does it find some other groups less often?"
    return [
        Section("Accuracy", [*_accuracy(view), figures.rank_curves(view)]),
        Section("Other groups", [gaps(view, view.miss, question, others) if others else None]),
        Section(
            "Thresholds",
            [*thresholds.findings(view), *thresholds.blocks(view)]
            if view.analysis.thresholds
            else [],
        ),
        Section("Variants", [_variants(view)]),
        Section("The feature space", [_distances(view, _study(view))]),
        defaults.flow(view),
    ]


def _range(row: Row) -> str:
    return (
        f"{signed(row['difference'])} points (95% range {signed(row['low'])} to "
        f"{signed(row['high'])})"
    )


def _one_of_many(gap: Row) -> str:
    """Why a gap is left open although its range excludes zero."""
    if gap["verdict"] == "differs" or gap["low"] <= 0 <= gap["high"]:
        return ""
    return " That range leaves out zero, but among the many comparisons made, some would by chance."


def _gap(view: View) -> Answer:
    question = "Does it find the people that it was trained on more often?"
    if CONTROL in view.analysis.conditions:
        question = "What is the gap before the photographs are allowed for?"
    gap = _advantage(view, view.miss.measure)
    if gap is None:
        least = view.analysis.min_group
        return Answer(
            question,
            f"Not tested: it takes {least} people in the training data and {least} outside it.",
        )
    rows = {row["group"]: row for row in view.estimates(view.miss.measure, IN_TRAINING)}
    rates = (
        f"{percent(rows['yes']['value'])} of trials, against {percent(rows['no']['value'])} for "
        "the others"
    )
    if gap["verdict"] == "differs":
        answer = "Yes" if gap["difference"] > 0 else "No, less often"
    elif gap["verdict"] == "within_margin":
        answer = f"Any gap is likely under {points(view.analysis.margin)}"
    else:
        answer = "This test cannot tell"
    inside, outside = (
        f"{rows[group]['events']:,} of {rows[group]['trials']:,}" for group in _GROUPS
    )
    detail = (
        f"That is {inside} trials, against {outside}. The gap, trained on minus not trained on, "
        f"is {_range(gap)}.{_one_of_many(gap)}"
    )
    lost = {row["group"]: row["value"] for row in view.estimates(Measure("fta"), IN_TRAINING)}
    if max(lost.values()) > 0.01:
        detail += (
            f" No face could be detected in {percent(lost['yes'])} of trials for those trained on, "
            f"and {percent(lost['no'])} for the others."
        )
        if rest := _advantage(view, view.miss.measure, ACQUIRED_ONLY):
            detail += f" Without those trials the gap is {_range(rest)}."
    if CONTROL in view.analysis.conditions:
        return Answer(question, f"It found those trained on in {rates}.", detail)
    return Answer(question, f"{answer}: it found them in {rates}.", detail)


def _net_gap(view: View) -> Answer:
    question = "Does it find those it was trained on more often, allowing for their photographs?"
    if (net := _advantage(view, view.miss.measure, NET_OF_CONTROL)) is None:
        return Answer(question, "Not tested: too few people.")
    theirs = view.miss.metric.at_operating_point(view.analysis.under(CONTROL))
    model, control = (
        {
            row["group"]: row["value"]
            for term in (ALL, IN_TRAINING)
            for row in view.estimates(measure, term, condition)
        }
        for measure, condition in ((view.miss.measure, MAIN), (theirs, CONTROL))
    )
    raw, measured = model["yes"] - model["no"], says_something(net["low"], net["high"])
    answer = _net_answer(
        view, net, control[ALL] > 0.5, has_room(raw, control["yes"], control["no"])
    )
    sentences = [
        "One group may simply have easier photographs. To check, the same trials were run on a "
        "second model, the control, that was trained on neither group. It found the “trained on” "
        f"group in {percent(control['yes'])} of trials and the others in {percent(control['no'])}, "
        f"so the photographs alone make a gap of {signed(control['yes'] - control['no'])} points. "
        f"The audited model's gap is {signed(raw)} points."
    ]
    if measured:
        sentences.append(
            "With the photographs' part taken out, allowing for how accurate each model is, what "
            f"remains is {_range(net)}.{_one_of_many(net)}"
        )
    lowest, highest = comparable_range(model[ALL])
    if not round(lowest, 3) <= round(control[ALL], 3) <= round(highest, 3):
        more = "more" if control[ALL] > model[ALL] else "less"
        answer += f" Warning: the control is much {more} accurate."
        sentences.append(
            f"The control found the right image in {percent(control[ALL])} of trials, and the "
            f"model in {percent(model[ALL])}. Models so far apart can suggest an effect of "
            f"training where there is none. A fair control would find {percent(lowest)} to "
            f"{percent(highest)}."
        )
    return Answer(question, answer, " ".join(sentences))


def _net_answer(view: View, net: Row, mostly_right: bool, room: bool) -> str:
    if net["verdict"] == "differs":
        start, more = ("Yes", "more") if net["difference"] > 0 else ("No", "less")
        size = points(net["difference"])
        return f"{start}. Those trained on were found {size} {more} often."
    if net["verdict"] == "within_margin":
        return f"Any gap that remains is likely under {points(view.analysis.margin)}."
    extreme = "often" if mostly_right else "seldom"
    if not room:
        return f"This control cannot tell: it is right too {extreme} to show such a gap."
    if not says_something(net["low"], net["high"]):
        harder = " More fillers or a threshold would make it harder." if mostly_right else ""
        return f"This test cannot tell: the models are right too {extreme}.{harder}"
    return "This test cannot tell whether a gap remains once the photographs are allowed for."


def _gaps_by_factor(view: View) -> dict[str, list[Row]]:
    return {
        factor: view.interactions(view.miss.measure, IN_TRAINING, factor)
        for _, factor in view.analysis.crossed
        if factor != "condition"
    }


def _uneven_by(view: View) -> list[str]:
    by_factor = _gaps_by_factor(view).items()
    return [name for name, rows in by_factor if any(row["verdict"] == "differs" for row in rows)]


def _by_factor(view: View) -> Answer | None:
    if not (factors := _gaps_by_factor(view)):
        return None
    names = listing(map(view.name, factors), "or")
    tests = {f"By {view.name(factor)}": (view.miss, rows) for factor, rows in factors.items()}
    found = changes(view, f"Does the gap differ by {names}?", tests, names)
    said = [Point(f"{lead}.", _two_gaps(view, rows)) for lead, (_, rows) in tests.items() if rows]
    return replace(found, detail="", points=said)


def _two_gaps(view: View, rows: list[Row]) -> str:
    """The two groups whose gaps are furthest apart, of those shown to differ if any were."""
    row = max(rows, key=lambda row: (row["verdict"] == "differs", abs(row["difference"])))
    rates = {
        (status, *rest): percent(one["value"])
        for term in view.analysis.terms
        if set(term.split(":")) == {IN_TRAINING, row["across"]}
        for one in view.estimates(view.miss.measure, term)
        for status, rest in [_status(one)]
    }
    said = []
    for level, gap in ((row["level"], row["gap"]), (row["versus_level"], row["versus_gap"])):
        inside, outside = (rates.get((status, level)) for status in _GROUPS)
        both = f": found in {inside} of trials if trained on, and {outside} if not"
        both = both if inside and outside else ""
        said.append(
            f"For {view.named(row['across'], level)} the gap is {signed(-gap)} points{both}."
        )
    if row["verdict"] == "differs":
        return " ".join([*said, f"The difference between these gaps is {likely(row)}."])
    if row["verdict"] == "within_margin":
        return " ".join([*said, "Any difference between these gaps is likely small."])
    return " ".join([*said, "The difference between these gaps could be chance."])


def _dose(view: View, study: Inclusion) -> Answer | None:
    if DOSE not in view.analysis.groups:
        return None
    question, trend = "Does it help to have had more training images?", study.trend
    if trend is None:
        return Answer(
            question, "Not tested: too few people, or their numbers or rates do not vary."
        )
    if trend.low <= 0 <= trend.high:
        answer = "This test shows no trend, and cannot rule one out."
    else:
        answer = f"People with more were found {'more' if trend.value > 0 else 'less'} often."
    detail = (
        f"Among {trend.people:,} people trained on, the link between more images and being found "
        "(a rank correlation) is "
        f"{_signed(trend.value)} (95% range {_signed(trend.low)} to {_signed(trend.high)}), where "
        "0 is none and 1 is perfect. The chart gives the rates by number of images."
    )
    return Answer(question, answer, detail)


def _labels(view: View, study: Inclusion) -> Answer:
    question, flagged = "Could mislabelled images have moved the result?", study.suspects
    if not (flagged.fillers or flagged.images or flagged.checked):
        return Answer(question, "Not checked: too few faces were found.")
    if not (flagged.fillers or flagged.images):
        return Answer(
            question,
            "No image was found under the wrong name.",
            "No filler stood out as one of the people tested, and no image as somebody else. This "
            "check uses the model that is being tested, so it can miss some wrong names.",
        )
    detail = flagged.summary
    before, after = (view.overall(view.miss.measure, name) for name in (MAIN, WITHOUT_SUSPECTS))
    if before and after:
        share = _move(before["value"], after["value"], percent)
        detail += f" Without those trials, the share found {share}."
    gap, clean = (
        _advantage(view, view.miss.measure),
        _advantage(view, view.miss.measure, WITHOUT_SUSPECTS),
    )
    if gap is None or clean is None:
        return Answer(question, "Some labels are suspect.", detail)
    moved = _move(gap["difference"], clean["difference"], signed)
    return Answer(question, f"With the doubtful images left out, the gap {moved} points.", detail)


def _move(before: float, after: float, show: Callable[[float], str]) -> str:
    same = show(before) == show(after)
    return f"stays at {show(after)}" if same else f"goes from {show(before)} to {show(after)}"


def _signed(correlation: float) -> str:
    return f"{correlation:+.2f}".replace("-", "\N{MINUS SIGN}")


def _advantage(view: View, measure: Measure, condition: str = MAIN) -> Row | None:
    """The comparison of the two groups, turned round to read as yes minus no."""
    rows = view.comparisons(measure, IN_TRAINING, condition)
    if not rows:
        return None
    (row,) = rows
    return row | {"difference": -row["difference"], "low": -row["high"], "high": -row["low"]}


def _accuracy(view: View) -> list[TextTable]:
    """The paper's Table 2, with intervals: one for each factor that splits the two groups."""
    split = [
        term
        for term in view.analysis.terms
        if term.count(":") == 1 and IN_TRAINING in term.split(":")
    ]
    return [_by_rank(view, term) for term in split or [IN_TRAINING]]


def _by_rank(view: View, term: str) -> TextTable:
    other = next((factor for factor in term.split(":") if factor != IN_TRAINING), None)
    groups = view.analysis.groups[other] if other else []
    rows = []
    for rank in [rank for rank in view.ranks if rank in (1, 10, 100, view.analysis.rank)]:
        found = {
            (status, *rest): with_range(row)
            for one in (IN_TRAINING, term)
            for row in view.estimates(Measure("tpir", rank), one)
            for status, rest in [_status(row)]
        }
        for status, name in _GROUPS.items():
            keys = [(status,), *((status, group) for group in groups)]
            rows.append([f"Rank {rank:,}", name, *(found.get(key, NONE) for key in keys)])
    by = f", by {view.name(other)}" if other else ""
    caption = (
        f"Share found by rank alone, with no threshold{by}, "
        "with 95% ranges, laid out as Table 2 of Dulhanty and Wong (2020)"
    )
    return TextTable(caption, ["Rank", "Group", "All", *groups], rows, 2)


def _variants(view: View) -> TextTable:
    """The gap under every condition, by rank alone."""
    described = {
        MAIN: "the main analysis",
        ACQUIRED_ONLY: "only trials with both faces found",
        **{name: condition.description for name, condition in view.analysis.conditions.items()},
    }
    measure, rows = view.miss_by_rank.measure, []
    for name, description in described.items():
        rates = {
            row["group"]: with_range(row) for row in view.estimates(measure, IN_TRAINING, name)
        }
        gap = _advantage(view, measure, name)
        shown = with_range(gap, signed, DIFFERENCE) if gap else NONE
        rows.append(
            [description.capitalize(), rates.get("yes", NONE), rates.get("no", NONE), shown]
        )
    columns = ["Condition", *_GROUPS.values(), "Trained on minus not, in points"]
    return TextTable(
        f"Share found at rank {view.analysis.rank:,}, with no threshold, under each condition",
        columns,
        rows,
    )


def _distances(view: View, study: Inclusion) -> Figure | None:
    titles = {"within": "Between one person's images", "between": "Between different people"}
    panels, rows = [], []
    for colour, (kind, title) in zip(drawing.COLOURS, titles.items(), strict=False):
        blocks: dict[str, list[drawing.Dot]] = {}
        for found in study.distances:
            if found.kind == kind and found.group != NOT_GIVEN:
                heading = "" if found.factor == ALL else view.title(found.factor)
                label = view.label(vars(found))
                blocks.setdefault(heading, []).append(
                    drawing.Dot(label, found.mean, found.low, found.high)
                )
                mean = with_range(vars(found), score, ("mean", "low", "high"))
                rows.append([title, view.name(found.factor), label, f"{found.people:,}", mean])
        if blocks:
            axis = drawing.Scale(f"Mean score ({view.closer} is closer)")
            panels += drawing.dots(title, axis, blocks, colour)
    if not panels:
        return None
    return Figure(
        "distances",
        "Does the model draw a known person's images closer together?",
        "Each group's mean score between images of one person, and between random pairs of its "
        "people, with 95% intervals over people. If inclusion matters, look for closer scores "
        "within those trained on. Neither axis starts at zero.",
        panels,
        TextTable(
            "Mean scores", ["Kind", "Factor", "Group", "People", "Mean (95% interval)"], rows, 3
        ),
    )


def _method(view: View) -> str:
    settings, study, people = view.record.settings, _study(view), defaults.people(view)
    text = (
        "Closed-set identification followed Algorithm 1 of Dulhanty and Wong (2020): each image "
        "of a person in turn was the only mate among the fillers, and each of their other images "
        f"was a probe, giving {view.mated.height:,} trials of {people}. Searches were exhaustive. "
        "Ties counted against the mate, and trials with no face found counted as misses."
    )
    if settings["people"]:
        balance = f", balanced by {view.name(by)}" if (by := study.sample.balanced_by) else ""
        text += f" {settings['people']:,} people were drawn at random from each group{balance}."
    if settings["images"]:
        text += f" {settings['images']:,} images of each person were drawn at random."
    if study.control:
        name = study.control.name or "a control model"
        text += (
            f" The trials were repeated with {name} on the same people. The primary comparison was "
            "the difference between the two models' gaps on the probit scale, given in points at "
            "the audited model's accuracy."
        )
        if view.analysis.thresholds:
            text += " The control had the threshold that brought it nearest to that accuracy."
    return text + " Changes in the gap were tested as differences of differences."


PAGE = Page(
    "Is this model better at recognising people it was trained on?",
    rates=_rates,
    worst=_gap_line,
    unknown=_unknown,
    facts=_facts,
    notes=_left_out,
    findings=_findings,
    limits=_limits,
    evidence=_evidence,
    numbers=lambda view: defaults.every_number(_in_words(view)),
    definitions=lambda _: DEFINITIONS,
    method=_method,
    factors={IN_TRAINING: Factor("training status", {"yes": "trained on", "no": "not trained on"})},
    as_success=True,
)
