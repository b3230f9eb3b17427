"""The MRI audit's report: a first page for an ethics board, then the evidence."""

from faceaudit.core.record import MAIN
from faceaudit.report import defaults, drawing, tables
from faceaudit.report.drawing import Dot, Scale
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Block, Figure, Point, Section, TextTable
from faceaudit.report.phrases import SMALLEST_P, p_value, percent, span, whole
from faceaudit.report.view import View
from faceaudit.stats.intervals import ALPHA
from faceaudit.studies.mri.verdict import (
    CLEARLY,
    DEFACED,
    DEFACED_EVERY_VIEW,
    EVERY_VIEW,
    FEWEST_PEOPLE,
    Copy,
    Matches,
    MriRecord,
    Scans,
    Treatment,
    deciding,
    matches,
)
from faceaudit.text import count, listing

_PROBES = {
    "photo": "their photographs",
    "rescan": "pictures of a second scan",
    "same scan": "other views of the same scan",
}

_RANKS = {1: "Own scan first", 5: "Own scan in the first five"}

_GALLERIES = {
    MAIN: "Original",
    DEFACED: "Defaced",
    EVERY_VIEW: "Original, every view",
    DEFACED_EVERY_VIEW: "Defaced, every view",
}

_TREATED: dict[Treatment, str] = {
    "cut": "cut",
    "refaced": "refaced",
    "uncut": "copied uncut",
}

_LINKS = {"time": "time of scanning", "uid": "UIDs"}

_EVERY_VIEW = (
    " The verdict does not rest on that draw. Each head was turned upright, so that its pose in "
    "the scanner could not match it, and all 81 renders were enrolled. The probes were the "
    "photographs, or else nine renders from between the enrolled cameras. A permutation test then "
    "dealt the defaced scans out to the people in other ways, and asked how often as many came "
    "first, and how often the total score was as high. The smaller p was doubled, and 0.05 or "
    "less counts as recognisable. A scan that attracts everyone adds the same to every deal."
)

DEFINITIONS = [
    Point("Defaced", "With the face removed. Such scans are tested if given with --defaced."),
    Point("Enrolled", "Stored by the recogniser, so that it can be searched."),
    Point("Render", "A picture of the face, made from a scan's surface."),
    Point("Probe", "A photograph or render with which a person is searched for among the scans."),
    Point("Rank", "The place of the person's own scan on the list. A tie counts against it."),
    Point("tpir", "The share of people whose own scan is within the rank, over all attempted."),
    Point("Chance", "The share that guessing would match: the rank over the size of the pool."),
    Point("Mean rank", "Over everyone, with those who could not be compared in last place."),
    Point("fta", "The share with no usable probe, or with no render that could be enrolled."),
    Point(
        "Positive control",
        f"The original scans. Unless their 95% range starts above {CLEARLY} times chance, the test "
        "is uninformative: a recogniser that cannot match them shows nothing about defacing.",
    ),
]


def _original(view: View) -> Matches:
    found = _matches(view, _shown(view)[0])
    assert found is not None
    return found


def _facts(view: View) -> list[Point]:
    scans, original = _scans(view), _original(view)
    probes = [
        f"{_PROBES[kind]} ({count(n, 'person', 'people')})" for kind, n in scans.probes.items()
    ]
    facts = [
        Point("Scans", count(original.trials, "person", "people")),
        Point("Recogniser", defaults.system(view)),
        Point("Searched with", listing(probes).capitalize()),
    ]
    if _shown(view)[0] == EVERY_VIEW:
        facts.append(Point("Verdict from", "81 pictures of each head, from different angles"))
    return facts


def _findings(view: View) -> list[Answer | None]:
    original, copy = _original(view), _scans(view).whole_copy
    statement = _statement(copy) if copy else None
    return [statement, _originals(original), _defaced(view, original), _narrowed(view)]


def _statement(copy: Copy) -> Answer:
    """What a board signs for: the whole copy, and not only the scans that were tried."""
    scans = sum(copy.scans.values())
    holds = f"{count(copy.files, 'file')}, which hold {count(scans, 'scan')}."
    treated = [f"{copy.scans.get(key, 0):,} {words}" for key, words in _TREATED.items()]
    if altered := copy.scans.get("altered"):
        treated.append(f"{altered:,} changed in another way")
    if unknown := copy.scans.get("not_compared"):
        treated.append(f"{unknown:,} that could not be compared with an original")
    done = f"{listing(treated)}."
    if copy.without_original:
        done += f" For {count(copy.without_original, 'scan')}, no original was given."
    left_out = f"{copy.left_out or 'None'} of the original scans."
    if copy.people_left_out:
        left_out += f" That leaves {count(copy.people_left_out, 'person', 'people')} untested."
    decided = f"{_scans_and_files(copy.scans_decided, copy.others_decided)}."
    found = "No face, name or date."
    if not copy.passes_check:
        found = (
            f"{_scans_and_files(copy.scans_failed, copy.others_failed)} may hold a face, a name or "
            "a date, or could not be read. The command mri check lists them."
        )
    elif copy.scans_decided or copy.others_decided:
        found = "No face, name or date, apart from what was passed by decision."
    fields = [
        f"{_LINKS.get(kind, kind)} ({', '.join(names)})"
        for kind, names in copy.linking_fields.items()
    ]
    linking = f"{'; '.join(fields)}." if fields else "none of the usual ones."
    points = [
        Point("Scans:", done),
        Point("Left out:", left_out),
        Point("Passed only by someone's decision:", decided),
        Point("The check found:", found),
        Point("The recogniser was tried on:", _tried(copy)),
        Point("Fields kept that could link a person:", linking[0].upper() + linking[1:]),
        Point("Nearest change to the brain:", _clearance(copy)),
    ]
    check = "It passes the check." if copy.passes_check else "It fails the check."
    return Answer("What is in the copy to be shared?", f"{holds} {check}", points=points)


def _scans_and_files(scans: int, others: int) -> str:
    parts = [count(n, noun) for n, noun in ((scans, "scan"), (others, "other file")) if n]
    return listing(parts or ["Nothing"])


def _tried(copy: Copy) -> str:
    def kinds(counts: dict[str, int]) -> str:
        words = {"other": "of no named kind"}
        return listing(f"{n:,} {words.get(kind, kind)}" for kind, n in counts.items())

    text = f"Each person's first scan ({kinds(copy.tried_first)})"
    if copy.tried_further:
        text += (
            f", and every other that the check did not pass by itself ({kinds(copy.tried_further)})"
        )
    text += "."
    tried = sum(copy.tried_first.values()) + sum(copy.tried_further.values())
    if rest := sum(copy.scans.values()) - tried - copy.untried:
        text += f" Not on {count(rest, 'further scan')}, in which the check saw no face."
    if copy.untried:
        text += (
            f" It could not be tried on {count(copy.untried, 'scan')}, being of nobody in the test "
            "or giving no usable picture."
        )
    return text


_OVERSTATED_MM = 3
"""The most by which the estimated gap exceeded that to labelled brains (2.6 mm), rounded up."""


def _clearance(copy: Copy) -> str:
    changed, near = sum(copy.scans.values()) - copy.scans.get("uncut", 0), copy.clearance
    if near is None:
        return "Not measured." if changed else "No scan was cut."
    # Both figures are rounded down, so that rounding never widens the gap.
    least = f"An estimated {int(near.least_mm)} mm"
    if near.touched:
        least = f"It reached the estimated brain in {count(near.touched, 'scan')}"
    text = (
        f"{least}; the median is {int(near.median_mm)} mm, in {near.scans:,} of "
        f"{count(changed, 'changed scan')}. The true gap may be smaller: in tests the estimate was "
        f"up to {_OVERSTATED_MM} mm too wide, and it may be further out here."
    )
    if not near.touched and near.least_mm <= _OVERSTATED_MM:
        text += " So the brain may have been reached."
    return text


def _obstacle(copy: Copy | None) -> str | None:
    """Why few matches say nothing about this copy as a whole, if that is so."""
    if copy and not copy.passes_check:
        return "the copy fails the check for faces, names and dates"
    if copy and copy.untried:
        return f"{count(copy.untried, 'scan')} in the copy could not be tried"
    return None


def _rates(view: View) -> list[Point]:
    original, found, after = _original(view), _matches(view, _shown(view)[1]), "Not tested."
    before = (
        f"{_counted(original)} were matched to their own scan (95% range {span(vars(original))})."
    )
    if found:
        after = f"{_counted(found)} were matched (95% range {span(vars(found))})."
    return [Point("Original scans:", before), Point(f"{_copy_label(view)}:", after)]


def _copy_label(view: View) -> str:
    """What the page calls the defaced scans. It says that faces are gone only if none is seen."""
    copy = _scans(view).whole_copy
    return "The copy" if copy and (copy.scans_failed or copy.scans_decided) else "Faces removed"


def _meaning(view: View) -> Point:
    original = _original(view)
    if (found := _matches(view, _shown(view)[1])) is None:
        verdict = (
            "The original scans can identify people."
            if original.clearly_beats_chance
            else "This test cannot tell whether the scans are safe."
        )
    else:
        verdict = {
            "recognisable": "Removing the faces did not stop recognition."
            if found.beats_chance
            else "With faces removed, people were still closer to their own scans than by chance.",
            "not_shown": "With faces removed, there is no sign that matching beats guessing.",
        }.get(str(_scans(view).verdict), "This test cannot tell whether removing the faces works.")
    if obstacle := _obstacle(_scans(view).whole_copy):
        recognised = _scans(view).verdict == "recognisable"
        lead = "People can be recognised, and" if recognised else "Not shown to be safe:"
        verdict = f"{lead} {obstacle}."
    return Point("What it means:", f"{verdict} Guessing would match {percent(original.chance)}.")


def _chart(view: View) -> Figure:
    blocks: dict[str, list[Dot]] = {}
    for rank, heading in _RANKS.items():
        for condition, label in zip(
            _shown(view), ("Original scans", _copy_label(view)), strict=True
        ):
            if found := _matches(view, condition, rank):
                blocks.setdefault(heading, []).append(
                    Dot(label, found.value, found.low, found.high)
                )
        if found := _matches(view, MAIN, rank):
            blocks[heading].append(Dot("By chance", found.chance, found.chance, found.chance))
    axis = Scale("Share of people matched", percent=True, anchor=0)
    return Figure(
        "matches",
        "People matched to their scan",
        "Further left is safer. A dot is the share that was seen, and its bar is the 95% range for "
        "other people like these.",
        drawing.dots("People matched", axis, blocks, drawing.COLOURS[0], guide=False),
        _by_condition(view),
    )


def _evidence(view: View) -> list[Section]:
    scans = _scans(view)
    rows = [
        [
            _GALLERIES[name],
            *map(whole, (own.renders, own.by_geometry, own.lost, own.people_lost)),
        ]
        for name, own in scans.enrolled.items()
    ]
    columns = ["Scans", "Renders", "Aligned by geometry", "Not enrolled", "People with none"]
    flow: list[Block | None] = [
        "No one is dropped. A render in which no face is detected is aligned from the head's "
        "geometry, where the recogniser allows it. A probe with no face leaves its person's sum. "
        "Someone with no usable probe or render counts as not matched, which flatters safety, so "
        f"the first page counts them. {count(scans.repaired, 'scan')} had a wrapped nose repaired.",
        TextTable("Renders enrolled", columns, rows),
        tables.intake(view),
    ]
    return [Section("From scans to searches", flow)]


def _numbers(view: View) -> Section:
    numbers = [
        "A difference is group minus versus, in percentage points.",
        tables.comparisons(view, primary=True),
        tables.comparisons(view, primary=False),
        tables.estimates(view),
    ]
    return Section("Estimates and comparisons", numbers)


def _method(view: View) -> str:
    return (
        "Faces were rendered from each scan and matched after Schwarz and others (2019). Ten of 81 "
        "renders of each scan were enrolled. A probe's score for a scan was that of its best "
        "render, and a person's probes were summed to give one trial. Probes from the same scan "
        "came from camera poses kept out of the enrolment. Defaced scans met the same probes."
    ) + _EVERY_VIEW * (EVERY_VIEW in _scans(view).enrolled)


def _scans(view: View) -> Scans:
    return view.own(MriRecord).scans


def _shown(view: View) -> tuple[str, str]:
    """The conditions of the verdict; or the draw's, where too few people allowed for none."""
    names = deciding(_scans(view))
    return names if names[0] in _scans(view).enrolled else (MAIN, DEFACED)


def _matches(view: View, condition: str, rank: int = 1) -> Matches | None:
    return matches(view.result.estimates, view.result.tables["chance"], condition, rank)


def _p(value: float) -> str:
    return f"p {p_value(value)}" if value < SMALLEST_P else f"p = {p_value(value)}"


def _counted(found: Matches) -> str:
    return f"{found.events:,} of {count(found.trials, 'person', 'people')} ({percent(found.value)})"


def _against_chance(found: Matches) -> str:
    text = (
        f"Guessing would match {percent(found.chance)}. For other people like these, the 95% range "
        f"is {percent(found.low)} to {percent(found.high)}."
    )
    if found.untested:
        text += (
            f" For {count(found.untested, 'person', 'people')} the recogniser had no usable face "
            "to compare; they count as not matched, and may not be safe."
        )
    return text


def _originals(found: Matches) -> Answer:
    question = "Can people be matched to the original scans?"
    matched = f"the recogniser put the right scan first for {_counted(found)}."
    if found.clearly_beats_chance:
        return Answer(question, f"Yes: {matched}", _against_chance(found))
    return Answer(
        question,
        f"This test cannot tell: {matched}",
        f"{_against_chance(found)} That is not clearly above chance, so it shows a weak recogniser "
        "or too few people, and does not show that the scans are safe.",
    )


def _defaced(view: View, original: Matches) -> Answer:
    where = "to the copy" if _copy_label(view) == "The copy" else "once the faces are removed"
    question = f"Can they be matched {where}?"
    condition, scans = _shown(view)[1], _scans(view)
    found, verdict, test = _matches(view, condition), scans.verdict, scans.every_view
    if found is None:
        return Answer(question, "Not tested.", "No scans with the faces removed were supplied.")
    detail = _against_chance(found)
    if verdict == "recognisable" and found.beats_chance:
        answer = f"Yes: {_counted(found)} were still matched, which is more than chance."
    elif verdict == "recognisable":
        answer = (
            f"In part: {_counted(found)} matched, but people were closer to their own scans than "
            "chance would put them."
        )
    elif verdict == "not_shown":
        answer = (
            f"No sign that it beats guessing: {_counted(found)} were matched. The true share could "
            f"still be up to {percent(found.high)}."
        )
    else:
        why = (
            "too many people could not be compared"
            if original.clearly_beats_chance
            else "the recogniser did not clearly match the originals"
        )
        why = _obstacle(scans.whole_copy) or why
        if test and condition == DEFACED:
            why = f"it takes at least {FEWEST_PEOPLE} people"
        answer = f"This test cannot tell, since {why}. It matched {_counted(found)}."
    if found.mean_rank_p is not None:
        by_luck = "" if test else f" (one-sided {_p(found.mean_rank_p)})"
        detail += (
            f" On the recogniser's list of best matches, the average place of a person's own scan "
            f"was {found.mean_rank:.1f}, and guessing would give "
            f"{found.chance_mean_rank:.1f}{by_luck}."
        )
    if test and test.p is not None:
        luck = "could well be luck" if test.p > ALPHA else "is unlikely to be luck"
        detail += f" Taken together, that {luck} (a permutation test, {_p(test.p)})."
    before, after = (_matches(view, name) for name in (MAIN, DEFACED))
    if condition != DEFACED and before and after and after.events > found.events:
        detail += (
            f" A second search, with only ten pictures of each head, matched {_counted(after)}. "
            "The verdict does not rest on it: which ten are drawn is luck, and the head's pose in "
            "the scanner can give a match there."
        )
    return Answer(question, answer, detail)


def _narrowed(view: View) -> Answer | None:
    points = [
        Point(
            f"{condition.description}:",
            f"{_counted(found)}; guessing gives {percent(found.chance)}.",
        )
        for name, condition in view.analysis.conditions.items()
        if "within_" in name and (found := _matches(view, name))
    ]
    question = "What if someone knows enough about a person to rule out some scans?"
    answer = "With fewer scans to choose from, both matching and guessing get easier."
    return Answer(question, answer, points=points) if points else None


def _limits(view: View) -> list[str]:
    scans = _scans(view)
    limits = [
        "What a stronger recogniser would do. On one data set the best open one matched 59% of "
        "people, and commercial ones 92 to 98% (Prakaashana and others 2025).",
    ]
    if scans.probes.keys() != {"photo"}:
        flattery = " Two views of one scan are easier to match." * ("same scan" in scans.probes)
        limits.append(f"How often a photograph would be matched to a scan.{flattery}")
    if DEFACED in scans.enrolled and not scans.whole_copy:
        limits.append("That the rest of the copy is safe: only each person's first scan was tried.")
    if scans.whole_copy and scans.whole_copy.tried_further and "rescan" in scans.probes:
        limits.append(
            "That every match is between two scans: one that was tried may be a copy of the one "
            "searched with, which is easier to match."
        )
    if scans.every_view and scans.every_view.unplaced:
        limits.append(
            f"That every match is by anatomy: {count(scans.every_view.unplaced, 'scan')} could not "
            "be turned upright, and a pose in the scanner can match too."
        )
    return [
        *limits,
        "That the scans are anonymous: headers, dates and the brain's own shape can identify too.",
        *defaults.withheld(view),
    ]


def _by_condition(view: View) -> TextTable:
    names = {name: condition.description for name, condition in view.analysis.conditions.items()}
    rows = [
        [
            heading,
            description,
            f"{found.events:,} of {found.trials:,}",
            tables.with_range(vars(found)),
            percent(found.chance),
        ]
        for rank, heading in _RANKS.items()
        for name, description in ({MAIN: "Original scans"} | names).items()
        if (found := _matches(view, name, rank))
    ]
    columns = ["Match", "Condition", "Count", "Share (95% range)", "Chance"]
    return TextTable("Matches under each condition", columns, rows, 2)


PAGE = Page(
    "Can people be recognised from these head scans?",
    rates=_rates,
    worst=_meaning,
    unknown="What a stronger face recogniser would do. This test cannot show that the scans are "
    "anonymous.",
    facts=_facts,
    findings=_findings,
    chart=_chart,
    limits=_limits,
    evidence=_evidence,
    numbers=_numbers,
    definitions=lambda _: DEFINITIONS,
    method=_method,
    has_explorer=False,
)
