"""The inclusion audit's report: does the model know its training subjects better?"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from faceaudit.core.groups import ALL, NOT_GIVEN, parts_of
from faceaudit.core.metrics import Measure
from faceaudit.core.record import ACQUIRED_ONLY, CONTROL, IN_TRAINING, MAIN, NET_OF_CONTROL
from faceaudit.notes import Note, count, for_board, listing
from faceaudit.report import defaults, drawing, figures, thresholds
from faceaudit.report.findings import adjusted_gap, changes, gaps
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Figure, Point, Section, TextTable
from faceaudit.report.phrases import (
    NONE,
    about,
    counted,
    likely,
    percent,
    points,
    score,
    signed,
    span,
)
from faceaudit.report.tables import DIFFERENCE, swapped, with_range
from faceaudit.report.view import Factor, Row, View
from faceaudit.stats.comparisons import comparable_range, has_room, says_something
from faceaudit.studies.inclusion import membership
from faceaudit.studies.inclusion.record import DOSE, WITHOUT_SUSPECTS, Inclusion, InclusionRecord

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


def _estimates(view: View, measure: Measure, *terms: str, condition: str = MAIN) -> dict[str, Row]:
    """The rows of these terms by group, with the training status first, as in ``yes:female``."""
    found = {}
    for term in terms:
        order = -1 if term.endswith(f":{IN_TRAINING}") else 1
        for row in view.estimates(measure, term, condition):
            found[":".join(parts_of(term, row["group"])[::order])] = row
    return found


def _crossed(view: View) -> dict[str, str]:
    """Each factor that splits the two groups, with the term that does so."""
    pairs = {term: set(term.split(":")) for term in view.analysis.terms if term.count(":") == 1}
    return {min(two - {IN_TRAINING}): term for term, two in pairs.items() if IN_TRAINING in two}


def _advantage(view: View, condition: str = MAIN, measure: Measure | None = None) -> Row | None:
    """The gap as trained on minus not, by default at the operating point. None if not tested."""
    rows = view.comparisons(measure or view.miss.measure, IN_TRAINING, condition)
    return swapped(rows[0]) if rows else None


def _gaps_by_factor(view: View) -> dict[str, list[Row]]:
    """The tests of whether the gap differs by each other factor."""
    factors = [factor for _, factor in view.analysis.crossed if factor != "condition"]
    return {one: view.interactions(view.miss.measure, IN_TRAINING, one) for one in factors}


def _more(difference: float) -> str:
    return "more" if difference > 0 else "less"


def _range(row: Row) -> str:
    size, low, high = (signed(row[name]) for name in DIFFERENCE)
    return f"{size} points (95% range {low} to {high})"


def _one_of_many(gap: Row) -> str:
    """Why a gap is left open although its range excludes zero."""
    if gap["verdict"] == "differs" or gap["low"] <= 0 <= gap["high"]:
        return ""
    return " That range leaves out zero, but among the many comparisons made, some would by chance."


# The four lines, and the rest of what heads the first page.


def _rates(view: View) -> list[Point]:
    rows, lines = _estimates(view, view.miss.measure, IN_TRAINING), []
    for group, had in (("yes", "had"), ("no", "had not")):
        text = "Too few people to give a rate."
        if (row := rows.get(group)) and row["value"] is not None:
            text = (
                f"It found people it {had} learned from in {percent(row['value'])} of trials "
                f"(95% range {span(row)})."
            )
        lines.append(Point(f"{_GROUPS[group]}:", text))
    return lines


def _gap_line(view: View) -> Point:
    net = _advantage(view, NET_OF_CONTROL)
    if (gap := net or _advantage(view)) is None:
        return Point("The gap:", "Not tested: too few people.")
    size, more = gap["difference"], _more(gap["difference"])
    if gap["verdict"] == "differs":
        text = f"Those trained on were found {more} often: {_range(gap)}."
    elif gap["verdict"] == "within_margin":
        text = f"Likely small: {_range(gap)}."
    elif says_something(gap["low"], gap["high"]) and abs(size) > 1e-12:
        text = f"Those trained on were found {points(size)} {more} often, but this could be chance."
    else:
        text = "This test cannot tell whether there is one."
    uneven = [
        view.name(factor)
        for factor, rows in _gaps_by_factor(view).items()
        if any(row["verdict"] == "differs" for row in rows)
    ]
    if net:
        text += " This allows for one group having easier photographs."
    elif uneven:
        text += f" The gap differs by {listing(uneven)}."
    return Point("The gap:", text)


def _unknown(view: View) -> str:
    if _advantage(view, NET_OF_CONTROL):
        return "Whether any one person was trained on."
    return (
        "Whether training or easier photographs explain any gap, and whether any one person was "
        "trained on."
    )


def _facts(view: View) -> list[Point]:
    rank, images = view.analysis.rank, count(view.record.intake[0].listed, "image")
    found_when = "comes first" if rank == 1 else f"is in the first {rank:,}"
    if (threshold := view.analysis.threshold) is not None:
        found_when += f" and is alike enough to pass the threshold of {about(threshold)}"
    return [
        Point("System", defaults.system(view)),
        Point("Data", f"{defaults.people(view)}, {images}, {count(view.mated.height, 'trial')}"),
        Point("Found if", f"The right image {found_when}"),
        Point(
            "Gallery",
            f"{defaults.gallery(view.mated)} to search in each trial: one right image, hidden "
            "among fillers, which are images of other people",
        ),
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
    note = for_board("left_out", wording, listed=sample.listed, reasons=reasons)
    return [note] if reasons else []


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


# The findings.


def _findings(view: View) -> list[Answer | None]:
    main = [_net_gap(view), _gap(view)] if _study(view).control else [_gap(view), _NO_CONTROL]
    others = (membership.answer, _by_factor, _dose, _labels, adjusted_gap)
    return [*main, *(answer(view) for answer in others)]


def _gap(view: View) -> Answer:
    """The plain gap. Beside a control's it is given no verdict."""
    question = "Does it find the people that it was trained on more often?"
    if has_control := _study(view).control:
        question = "What is the gap before the photographs are allowed for?"
    if (gap := _advantage(view)) is None:
        least = view.analysis.min_group
        answer = f"Not tested: it takes {least} people in the training data and {least} outside it."
        return Answer(question, answer)
    answer = {
        "differs": "Yes" if gap["difference"] > 0 else "No, less often",
        "within_margin": f"Any gap is likely under {points(view.analysis.margin)}",
    }.get(gap["verdict"], "This test cannot tell")
    answer = "It found those trained on" if has_control else f"{answer}: it found them"
    rows = _estimates(view, view.miss.measure, IN_TRAINING)
    yes, no = rows["yes"], rows["no"]
    rates = f"{percent(yes['value'])} of trials, against {percent(no['value'])} for the others"
    detail = (
        f"That is {counted(yes)} trials, against {counted(no)}. The gap, trained on minus not "
        f"trained on, is {_range(gap)}.{_one_of_many(gap)}"
    )
    lost = _values(view, Measure("fta"))
    if max(lost.values()) > 0.01:
        detail += (
            f" No face could be detected in {percent(lost['yes'])} of trials for those trained on, "
            f"and {percent(lost['no'])} for the others."
        )
        if rest := _advantage(view, ACQUIRED_ONLY):
            detail += f" Without those trials the gap is {_range(rest)}."
    return Answer(question, f"{answer} in {rates}.", detail)


def _values(view: View, measure: Measure, condition: str = MAIN) -> dict[str, float]:
    """The rates of everyone, of ``yes`` and of ``no``."""
    rows = _estimates(view, measure, ALL, IN_TRAINING, condition=condition)
    return {group: row["value"] for group, row in rows.items()}


def _net_gap(view: View) -> Answer:
    question = "Does it find those it was trained on more often, allowing for their photographs?"
    if (net := _advantage(view, NET_OF_CONTROL)) is None:
        return Answer(question, "Not tested: too few people.")
    theirs = view.miss.metric.at_operating_point(view.analysis.under(CONTROL))
    model, control = _values(view, view.miss.measure), _values(view, theirs, CONTROL)
    raw, size = model["yes"] - model["no"], net["difference"]
    measured = says_something(net["low"], net["high"])
    extreme = "often" if control[ALL] > 0.5 else "seldom"
    if net["verdict"] == "differs":
        answer = "Yes" if size > 0 else "No"
        answer += f". Those trained on were found {points(size)} {_more(size)} often."
    elif net["verdict"] == "within_margin":
        answer = f"Any gap that remains is likely under {points(view.analysis.margin)}."
    elif not has_room(raw, control["yes"], control["no"]):
        answer = f"This control cannot tell: it is right too {extreme} to show such a gap."
    elif not measured:
        answer = f"This test cannot tell: the models are right too {extreme}."
        answer += " More fillers or a threshold would make it harder." * (extreme == "often")
    else:
        answer = "This test cannot tell whether a gap remains once the photographs are allowed for."
    detail = (
        "One group may simply have easier photographs. To check, the same trials were run on a "
        "second model, the control, that was trained on neither group. It found the “trained on” "
        f"group in {percent(control['yes'])} of trials and the others in {percent(control['no'])}, "
        f"so the photographs alone make a gap of {signed(control['yes'] - control['no'])} points. "
        f"The audited model's gap is {signed(raw)} points."
    )
    if measured:
        detail += (
            " With the photographs' part taken out, allowing for how accurate each model is, what "
            f"remains is {_range(net)}.{_one_of_many(net)}"
        )
    lowest, highest = comparable_range(model[ALL])
    if not round(lowest, 3) <= round(control[ALL], 3) <= round(highest, 3):
        answer += f" Warning: the control is much {_more(control[ALL] - model[ALL])} accurate."
        detail += (
            f" The control found the right image in {percent(control[ALL])} of trials, and the "
            f"model in {percent(model[ALL])}. Models so far apart can suggest an effect of "
            f"training where there is none. A fair control would find {percent(lowest)} to "
            f"{percent(highest)}."
        )
    return Answer(question, answer, detail)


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
    term = _crossed(view).get(row["across"], IN_TRAINING)
    rates, text = _estimates(view, view.miss.measure, term), ""
    for level, gap in ((row["level"], row["gap"]), (row["versus_level"], row["versus_gap"])):
        text += f"For {view.named(row['across'], level)} the gap is {signed(-gap)} points"
        if (yes := rates.get(f"yes:{level}")) and (no := rates.get(f"no:{level}")):
            inside, outside = percent(yes["value"]), percent(no["value"])
            text += f": found in {inside} of trials if trained on, and {outside} if not"
        text += ". "
    if row["verdict"] == "differs":
        return f"{text}The difference between these gaps is {likely(row)}."
    if row["verdict"] == "within_margin":
        return f"{text}Any difference between these gaps is likely small."
    return f"{text}The difference between these gaps could be chance."


def _dose(view: View) -> Answer | None:
    if DOSE not in view.analysis.groups:
        return None
    question = "Does it help to have had more training images?"
    if (trend := _study(view).trend) is None:
        answer = "Not tested: too few people, or their numbers or rates do not vary."
        return Answer(question, answer)
    answer = f"People with more were found {_more(trend.value)} often."
    if trend.low <= 0 <= trend.high:
        answer = "This test shows no trend, and cannot rule one out."
    ends = (trend.value, trend.low, trend.high)
    value, low, high = (f"{end:+.2f}".replace("-", "\N{MINUS SIGN}") for end in ends)
    detail = (
        f"Among {trend.people:,} people trained on, the link between more images and being found "
        f"(a rank correlation) is {value} (95% range {low} to {high}), where 0 is none and 1 is "
        "perfect. The chart gives the rates by number of images."
    )
    return Answer(question, answer, detail)


def _labels(view: View) -> Answer:
    question, flagged = "Could mislabelled images have moved the result?", _study(view).suspects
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
    gap, clean = _advantage(view), _advantage(view, WITHOUT_SUSPECTS)
    if gap is None or clean is None:
        return Answer(question, "Some labels are suspect.", detail)
    moved = _move(gap["difference"], clean["difference"], signed)
    return Answer(question, f"With the doubtful images left out, the gap {moved} points.", detail)


def _move(before: float, after: float, show: Callable[[float], str]) -> str:
    same = show(before) == show(after)
    return f"stays at {show(after)}" if same else f"goes from {show(before)} to {show(after)}"


# For whoever checks.


def _evidence(view: View) -> list[Section]:
    tables = [_by_rank(view, *one) for one in _crossed(view).items()] or [_by_rank(view)]
    others = [term for term in view.analysis.terms if IN_TRAINING not in term.split(":")]
    question = "Does it find some other groups less often?"
    swept = (thresholds.findings, thresholds.blocks) if view.analysis.thresholds else ()
    return [
        Section("Accuracy", [*tables, figures.rank_curves(view)]),
        Section("Other groups", [gaps(view, view.miss, question, others) if others else None]),
        Section("Thresholds", [block for part in swept for block in part(view)]),
        Section("Variants", [_variants(view)]),
        Section("The feature space", [_distances(view)]),
        defaults.flow(view),
    ]


def _by_rank(view: View, factor: str | None = None, term: str = IN_TRAINING) -> TextTable:
    """The paper's Table 2, with intervals, and with a column for each group of ``factor``."""
    groups, rows = view.analysis.groups[factor] if factor else [], []
    for rank in [rank for rank in view.ranks if rank in (1, 10, 100, view.analysis.rank)]:
        found = _estimates(view, Measure("tpir", rank), IN_TRAINING, term)
        for status, name in _GROUPS.items():
            keys = [status, *(f"{status}:{group}" for group in groups)]
            rows.append([f"Rank {rank:,}", name, *_cells(found, keys)])
    by = f", by {view.name(factor)}" if factor else ""
    caption = (
        f"Share found by rank alone, with no threshold{by}, "
        "with 95% ranges, laid out as Table 2 of Dulhanty and Wong (2020)"
    )
    return TextTable(caption, ["Rank", "Group", "All", *groups], rows, 2)


def _cells(rates: dict[str, Row], groups: Iterable[str]) -> list[str]:
    return [with_range(rates[group]) if group in rates else NONE for group in groups]


def _variants(view: View) -> TextTable:
    """The gap under every condition, by rank alone."""
    described = {MAIN: "the main analysis", ACQUIRED_ONLY: "only trials with both faces found"}
    measure, rows = view.miss.at(None), []
    for name, description in (described | view.described).items():
        rates = _estimates(view, measure, IN_TRAINING, condition=name)
        gap = _advantage(view, name, measure)
        shown = with_range(gap, signed, DIFFERENCE) if gap else NONE
        rows.append([description.capitalize(), *_cells(rates, _GROUPS), shown])
    caption = f"Share found at rank {view.analysis.rank:,}, with no threshold, under each condition"
    columns = ["Condition", *_GROUPS.values(), "Trained on minus not, in points"]
    return TextTable(caption, columns, rows)


def _distances(view: View) -> Figure | None:
    titles = {"within": "Between one person's images", "between": "Between different people"}
    panels, rows = [], []
    for colour, (kind, title) in zip(drawing.COLOURS, titles.items(), strict=False):
        blocks: dict[str, list[drawing.Dot]] = defaultdict(list)
        for found in _study(view).distances:
            if found.kind == kind and found.group != NOT_GIVEN:
                heading = "" if found.factor == ALL else view.title(found.factor)
                label = view.label(vars(found))
                blocks[heading].append(drawing.Dot(label, found.mean, found.low, found.high))
                mean = with_range(vars(found), score, ("mean", "low", "high"))
                rows.append([title, view.name(found.factor), label, f"{found.people:,}", mean])
        if blocks:
            axis = drawing.Scale(f"Mean score ({view.closer} is closer)")
            panels += drawing.dots(title, axis, blocks, colour)
    if not panels:
        return None
    columns = ["Kind", "Factor", "Group", "People", "Mean (95% interval)"]
    return Figure(
        "distances",
        "Does the model draw a known person's images closer together?",
        "Each group's mean score between images of one person, and between random pairs of its "
        "people, with 95% intervals over people. If inclusion matters, look for closer scores "
        "within those trained on. Neither axis starts at zero.",
        panels,
        TextTable("Mean scores", columns, rows, 3),
    )


def _listed(view: View, row: Row) -> Row:
    """With its groups named in words, and a gap turned as on the first page."""
    sides = [side for side in ("group", "versus") if row.get(side) is not None]
    factors = row["factor"].split(":")
    groups = (parts_of(row["factor"], row[side]) for side in sides)
    statuses = [dict(zip(factors, one, strict=False)).get(IN_TRAINING) for one in groups]
    named = row | {side: view.label(row, side) for side in sides}
    return swapped(named) if statuses == ["no", "yes"] else named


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
    listed=_listed,
    definitions=lambda _: DEFINITIONS,
    method=_method,
    factors={IN_TRAINING: Factor("training status", {"yes": "trained on", "no": "not trained on"})},
    as_success=True,
)
