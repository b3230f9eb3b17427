"""What a dossier takes from each result's report, and how it says a shared thing once."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from faceaudit.core.record import SYSTEM
from faceaudit.core.result import Result, page_of
from faceaudit.report import defaults, figures, objectives, requirements
from faceaudit.report.page import Page
from faceaudit.report.parts import (
    Answer,
    Block,
    Explorer,
    Figure,
    FirstPage,
    Glossary,
    Point,
    Section,
    TextTable,
)
from faceaudit.report.phrases import quoted
from faceaudit.report.view import View
from faceaudit.text import listing

_MOST_ROWS = 20
"""A longer table stays in the result's own report and CSV files."""

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class Chapter:
    name: str
    page: Page
    view: View
    first: FirstPage
    answers: objectives.Answers
    sections: list[Section]
    """Its findings and evidence, less what stands under the objectives."""
    left_out: list[str]
    """The captions of its long tables."""

    @property
    def setting(self) -> str | None:
        """The rank and threshold of its error rates, where it has one of each."""
        has_one = "a" in self.answers and self.view.kind.has_scores
        return figures.operating_point(self.view) if has_one else None

    @property
    def gate(self) -> Answer | None:
        """Whether it met the limits that were required of it, if any were."""
        return requirements.answer_of(self.view)


class Objective(NamedTuple):
    question: str
    answers: list[tuple[str, Answer]]
    """Each with the name of its result."""
    silent: list[str]
    """The results that might have answered it, and have no evidence."""


def chapter(name: str, result: Result) -> Chapter:
    study = page_of(result)
    assert isinstance(study, Page)
    page, view = study.read(result)
    first, answers = page.first(view), page.objectives(view)
    said = [answer for some in answers.values() for answer in some]
    chart = page.chart(view)
    findings = Section("Findings", [*first.findings, chart])
    sections, left_out = [], []
    for section in [findings, *page.chapter(view)]:
        blocks = [block for block in section.blocks if block]
        if section.title == objectives.TITLE or any(isinstance(one, Explorer) for one in blocks):
            continue
        long = [one for one in blocks if isinstance(one, TextTable) and _is_long(one)]
        left_out += [table.caption for table in long]
        kept = [
            _own(one, name, with_table=one is chart) for one in blocks if one not in [*said, *long]
        ]
        # Words that led up to what is gone go with it.
        if kept and (len(kept) == len(blocks) or not all(isinstance(one, str) for one in kept)):
            sections.append(Section(section.title, kept))
    return Chapter(name, page, view, first, answers, sections, left_out)


def _is_long(table: TextTable) -> bool:
    return table.folded or len(table.rows) > _MOST_ROWS


def _own(block: Block, result: str, *, with_table: bool) -> Block:
    """A figure under a name that no other chapter's has. A folded table is not set."""
    if not isinstance(block, Figure):
        return block
    mark = hashlib.sha256(result.encode()).hexdigest()[:8]
    keep = not block.panels or (with_table and len(block.table.rows) <= 2 * _MOST_ROWS)
    table = replace(block.table, folded=not keep)
    return replace(block, name=f"{block.name}-{mark}", table=table)


def objectives_of(chapters: Sequence[Chapter]) -> list[Objective]:
    """Each objective, with what each result says of it."""
    found = []
    for letter, question in objectives.QUESTIONS.items():
        answers = [
            (one.name, answer)
            for one in chapters
            for answer in one.answers.get(letter, ())
            if answer and answer.answer != objectives.CANNOT
        ]
        heard = {name for name, _ in answers}
        silent = [one.name for one in chapters if letter in one.answers and one.name not in heard]
        # No one use can answer (d), so only the lack of any answer is news.
        found.append(Objective(question, answers, [] if letter == "d" else silent))
    return found


def other_names(chapters: Sequence[Chapter]) -> list[str]:
    """What each comparison calls the results, where that is not their chapters' name."""
    names, said = {one.name for one in chapters}, []
    for one in chapters:
        compared = [file.name for file in one.view.record.inputs if file.option != "study"]
        sides = zip(compared, one.view.analysis.of_kind(SYSTEM), strict=False)
        if renamed := [
            f"{quoted(name)} is called {quoted(side)}"
            for name, side in sides
            if name in names and name.casefold() != side.casefold()
        ]:
            said.append(f"In {quoted(one.name)}, {listing(renamed)}.")
    return said


def shared(said: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    """Each thing once, under the names of the results that say it."""
    who: dict[T, dict[str, None]] = {}
    for name, thing in said:
        who.setdefault(thing, {})[name] = None
    together: dict[str, list[T]] = {}
    for thing, names in sorted(who.items(), key=lambda item: -len(item[1])):
        together.setdefault(listing(map(quoted, names)), []).append(thing)
    return together


def method(chapters: Sequence[Chapter]) -> list[Section]:
    """The method, the definitions and the provenance of all the results."""
    own, terms, provenance = [], [], []
    for one in chapters:
        own.append((one.name, one.page.method(one.view)))
        glossary, _, source = defaults.method(one.view, "", one.page.definitions(one.view))
        terms += [(one.name, entry) for entry in _entries(glossary)]
        command = Point("Command", one.view.record.command)
        provenance += [(one.name, entry) for entry in [command, *_entries(source)]]
    statistics = [(one.name, said) for one in chapters for said in defaults.statistics(one.view)]
    return [
        Section("Design", [_by_result(own)]),
        Section("Statistics", [_by_result(statistics)]),
        Section("Definitions", [_definitions(terms)]),
        Section(
            "Provenance",
            [
                block
                for who, some in shared(provenance).items()
                for block in (f"Of {who}:", Glossary(some))
            ],
        ),
    ]


def _entries(section: Section) -> list[Point]:
    return [entry for one in section.blocks if isinstance(one, Glossary) for entry in one.entries]


def _by_result(paragraphs: Iterable[tuple[str, str]]) -> Glossary:
    return Glossary([Point(who, " ".join(said)) for who, said in shared(paragraphs).items()])


def _definitions(terms: Iterable[tuple[str, Point]]) -> Glossary:
    """A term that results define differently says whose definition each is."""
    entries = [(entry, who) for who, some in shared(terms).items() for entry in some]
    leads = [entry.lead for entry, _ in entries]
    return Glossary(
        [
            entry if leads.count(entry.lead) == 1 else Point(entry.lead, f"In {who}: {entry.text}")
            for entry, who in sorted(entries, key=lambda one: one[0].lead.casefold())
        ]
    )
