"""The MRI audit's report: a first page for an ethics board, then the evidence."""

from collections import defaultdict
from functools import partial

from faceaudit.core.record import MAIN
from faceaudit.notes import count, listing
from faceaudit.report import defaults, drawing, tables
from faceaudit.report.drawing import Dot, Scale
from faceaudit.report.page import Page
from faceaudit.report.parts import Answer, Figure, Point, Section, TextTable
from faceaudit.report.phrases import SMALLEST_P, counted, p_value, percent, span, whole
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
    Treatment,
    deciding,
    matches,
)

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


class _Risk:
    """What the page reads from a result: the two rates behind the verdict, and any other."""

    def __init__(self, view: View) -> None:
        self.scans = view.own(MriRecord).scans
        self.matches = partial(matches, view.result.estimates, view.result.tables["chance"])
        names = deciding(self.scans)
        self.conditions = names if names[0] in self.scans.enrolled else (MAIN, DEFACED)
        """Those of the verdict; or the draw's, where too few people allowed for none."""
        original, self.defaced = map(self.matches, self.conditions)
        assert original is not None
        self.original = original
        copy = self.scans.whole_copy
        self.may_hold_faces = bool(copy and (copy.scans_failed or copy.scans_decided))
        self.label = "The copy" if self.may_hold_faces else "Faces removed"
        """What the page calls the defaced scans."""

    @property
    def obstacle(self) -> str | None:
        """Why few matches say nothing about this copy as a whole, if that is so."""
        copy = self.scans.whole_copy
        if copy and not copy.passes_check:
            return "the copy fails the check for faces, names and dates"
        if copy and copy.untried:
            return f"{count(copy.untried, 'scan')} in the copy could not be tried"
        return None

    def in_words(self) -> tuple[str, str]:
        """The verdict as a line under the title, and as an answer about the defaced scans."""
        found, has_control = self.defaced, self.original.clearly_beats_chance
        if found is None and has_control:
            return "The original scans can identify people.", "Not tested."
        if found is None:
            return "This test cannot tell whether the scans are safe.", "Not tested."
        if self.scans.verdict == "recognisable" and found.beats_chance:
            return (
                "Removing the faces did not stop recognition.",
                f"Yes: {_counted(found)} were still matched, which is more than chance.",
            )
        if self.scans.verdict == "recognisable":
            return (
                "With faces removed, people were still closer to their own scans than by chance.",
                f"In part: {_counted(found)} matched, but people were closer to their own scans "
                "than chance would put them.",
            )
        if self.scans.verdict == "not_shown":
            return (
                "With faces removed, there is no sign that matching beats guessing.",
                f"No sign that it beats guessing: {_counted(found)} were matched. The true share "
                f"could still be up to {percent(found.high)}.",
            )
        if self.scans.every_view and DEFACED in self.conditions:
            why = f"it takes at least {FEWEST_PEOPLE} people"
        elif has_control:
            why = self.obstacle or "too many people could not be compared"
        else:
            why = self.obstacle or "the recogniser did not clearly match the originals"
        return (
            "This test cannot tell whether removing the faces works.",
            f"This test cannot tell, since {why}. It matched {_counted(found)}.",
        )


def _rates(view: View) -> list[Point]:
    def matched(found: Matches, to: str = "") -> str:
        return f"{_counted(found)} were matched{to} (95% range {span(vars(found))})."

    risk = _Risk(view)
    return [
        Point("Original scans:", matched(risk.original, " to their own scan")),
        Point(f"{risk.label}:", matched(risk.defaced) if risk.defaced else "Not tested."),
    ]


def _meaning(view: View) -> Point:
    risk = _Risk(view)
    verdict, _ = risk.in_words()
    if risk.obstacle:
        recognised = risk.scans.verdict == "recognisable"
        lead = "People can be recognised, and" if recognised else "Not shown to be safe:"
        verdict = f"{lead} {risk.obstacle}."
    guessing = f"Guessing would match {percent(risk.original.chance)}."
    return Point("What it means:", f"{verdict} {guessing}")


def _facts(view: View) -> list[Point]:
    risk = _Risk(view)
    probes = [f"{_PROBES[kind]} ({_people(n)})" for kind, n in risk.scans.probes.items()]
    facts = [
        Point("Scans", _people(risk.original.trials)),
        Point("Recogniser", defaults.system(view)),
        Point("Searched with", listing(probes).capitalize()),
    ]
    if EVERY_VIEW in risk.conditions:
        facts.append(Point("Verdict from", "81 pictures of each head, from different angles"))
    return facts


def _findings(view: View) -> list[Answer | None]:
    risk = _Risk(view)
    statement = _statement(risk.scans.whole_copy) if risk.scans.whole_copy else None
    return [statement, _originals(risk.original), _defaced(risk), _narrowed(view, risk)]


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


def _defaced(risk: _Risk) -> Answer:
    where = "to the copy" if risk.may_hold_faces else "once the faces are removed"
    question, (_, answer) = f"Can they be matched {where}?", risk.in_words()
    found, test = risk.defaced, risk.scans.every_view
    if found is None:
        return Answer(question, answer, "No scans with the faces removed were supplied.")
    detail = _against_chance(found)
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
    if (drawn := risk.matches(DEFACED)) and drawn.events > found.events:
        detail += (
            f" A second search, with only ten pictures of each head, matched {_counted(drawn)}. "
            "The verdict does not rest on it: which ten are drawn is luck, and the head's pose in "
            "the scanner can give a match there."
        )
    return Answer(question, answer, detail)


def _narrowed(view: View, risk: _Risk) -> Answer | None:
    points = [
        Point(f"{one.description}:", f"{_counted(found)}; guessing gives {percent(found.chance)}.")
        for name, one in view.analysis.conditions.items()
        if "within_" in name and (found := risk.matches(name))
    ]
    question = "What if someone knows enough about a person to rule out some scans?"
    answer = "With fewer scans to choose from, both matching and guessing get easier."
    return Answer(question, answer, points=points) if points else None


def _against_chance(found: Matches) -> str:
    text = (
        f"Guessing would match {percent(found.chance)}. For other people like these, the 95% range "
        f"is {span(vars(found))}."
    )
    if found.untested:
        text += (
            f" For {_people(found.untested)} the recogniser had no usable face "
            "to compare; they count as not matched, and may not be safe."
        )
    return text


def _counted(found: Matches) -> str:
    return f"{found.events:,} of {_people(found.trials)} ({percent(found.value)})"


def _people(n: int) -> str:
    return count(n, "person", "people")


def _p(value: float) -> str:
    return f"p {p_value(value)}" if value < SMALLEST_P else f"p = {p_value(value)}"


def _chart(view: View) -> Figure:
    """The verdict's rates beside chance, over a table of the rates under every condition."""
    risk, blocks, rows = _Risk(view), defaultdict(list), []
    for rank, heading in _RANKS.items():
        for name, label in zip(risk.conditions, ("Original scans", risk.label), strict=True):
            if found := risk.matches(name, rank):
                blocks[heading].append(Dot(label, found.value, found.low, found.high))
        if found := risk.matches(MAIN, rank):
            blocks[heading].append(Dot("By chance", found.chance, found.chance, found.chance))
        for name, description in ({MAIN: "Original scans"} | view.described).items():
            if found := risk.matches(name, rank):
                seen, share = counted(vars(found)), tables.with_range(vars(found))
                rows.append([heading, description, seen, share, percent(found.chance)])
    axis = Scale("Share of people matched", percent=True, anchor=0)
    columns = ["Match", "Condition", "Count", "Share (95% range)", "Chance"]
    return Figure(
        "matches",
        "People matched to their scan",
        "Further left is safer. A dot is the share that was seen, and its bar is the 95% range for "
        "other people like these.",
        drawing.dots("People matched", axis, blocks, drawing.COLOURS[0], guide=False),
        TextTable("Matches under each condition", columns, rows, 2),
    )


def _limits(view: View) -> list[str]:
    scans = view.own(MriRecord).scans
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


# The statement that a board signs.

_TREATED: dict[Treatment, str] = {"cut": "cut", "refaced": "refaced", "uncut": "copied uncut"}
_LINKS = {"time": "time of scanning", "uid": "UIDs"}
_OVERSTATED_MM = 3
"""The most by which the estimated gap exceeded that to labelled brains (2.6 mm), rounded up."""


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
        left_out += f" That leaves {_people(copy.people_left_out)} untested."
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


# For whoever checks.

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


def _evidence(view: View) -> list[Section]:
    scans = view.own(MriRecord).scans
    rows = [
        [_GALLERIES[name], *map(whole, (own.renders, own.by_geometry, own.lost, own.people_lost))]
        for name, own in scans.enrolled.items()
    ]
    columns = ["Scans", "Renders", "Aligned by geometry", "Not enrolled", "People with none"]
    account = (
        "No one is dropped. A render in which no face is detected is aligned from the head's "
        "geometry, where the recogniser allows it. A probe with no face leaves its person's sum. "
        "Someone with no usable probe or render counts as not matched, which flatters safety, so "
        f"the first page counts them. {count(scans.repaired, 'scan')} had a wrapped nose repaired."
    )
    renders = TextTable("Renders enrolled", columns, rows)
    return [Section("From scans to searches", [account, renders, tables.intake(view)])]


def _method(view: View) -> str:
    return (
        "Faces were rendered from each scan and matched after Schwarz and others (2019). Ten of 81 "
        "renders of each scan were enrolled. A probe's score for a scan was that of its best "
        "render, and a person's probes were summed to give one trial. Probes from the same scan "
        "came from camera poses kept out of the enrolment. Defaced scans met the same probes."
    ) + _EVERY_VIEW * (EVERY_VIEW in view.own(MriRecord).scans.enrolled)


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
    definitions=lambda _: DEFINITIONS,
    method=_method,
    as_success=True,
    tests_a_use=False,
)
