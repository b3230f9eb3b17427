"""A dossier: the results are verified, set out once each, and written as HTML, PDF and CSV.

It is made of the sections that their reports have. What several of them say is said once.
"""

import hashlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import polars as pl
from markdown_it import MarkdownIt

from faceaudit.core.counting import ESTIMATE_KEY
from faceaudit.core.record import SYSTEM
from faceaudit.core.result import Result, folder_of, load_result
from faceaudit.errors import Problems, names_arguments, refuse
from faceaudit.extras import require_extra
from faceaudit.files import StrPath, as_path, reading
from faceaudit.inputs.tables import to_csv
from faceaudit.notes import listing, printable
from faceaudit.report import defaults, figures, objectives, requirements
from faceaudit.report.background import painter_at_hand
from faceaudit.report.page import Page
from faceaudit.report.parts import (
    Answer,
    Block,
    Figure,
    Glossary,
    Point,
    Section,
    TextTable,
    environment,
    figures_in,
    filled,
    start_painting,
)
from faceaudit.report.phrases import quoted
from faceaudit.tools.dossier import folder
from faceaudit.tools.dossier.annex import annex
from faceaudit.tools.verify import Verification, check_result

_MOST_ROWS = 20
"""A longer table stays in the result's own report and CSV files."""

T = TypeVar("T", bound=Hashable)


@names_arguments
def dossier(
    *results: StrPath, output: StrPath, text: StrPath | None = None, pdf: bool = False
) -> list[Path]:
    """Make one document, to be signed once, from saved results of any kinds.

    It has a first page for a board, the NPL study's objectives (a) to (f), a chapter for each
    result, the method, and an annex. Each result is verified first.

    Parameters
    ----------
    *results : str or path-like
        The results' folders, in the order of their chapters. Each goes by its folder's name.
    output : str or path-like
        The folder to write to. An earlier dossier there is replaced.
    text : str or path-like, optional
        A Markdown file of the lab's own words. A ``#`` heading that opens it is the title. Raw
        HTML stays text, and no image is fetched.
    pdf : bool, default False
        Write ``dossier.pdf`` too. This needs the extra ``pdf``.

    Returns
    -------
    list of Path
        ``dossier.html``, ``dossier.csv`` with the rates that it quotes, and any ``dossier.pdf``.

    Raises
    ------
    InputError
        If a folder holds no result or one that has changed, if two results have one name, or if
        a file would be replaced that is not an earlier dossier's.

    Examples
    --------
    >>> import faceaudit, polars as pl
    >>> scores = pl.DataFrame({"subject": list("abcd"), "mated": True, "score": [9, 8, 7, 2]})
    >>> _ = faceaudit.audit_equity(transactions=scores, threshold=5, output="trial", no_report=True)
    >>> [file.name for file in faceaudit.dossier("trial", output="final")]
    ['dossier.html', 'dossier.csv']
    """
    destination = as_path(output, "output")
    if pdf:
        require_extra("pdf", "--pdf")
    words = _Words() if text is None else _read_words(as_path(text, "text"))
    folder.check_destination(destination, pdf=pdf)
    with painter_at_hand():
        places = _verified([as_path(one, "results") for one in results])
        chapters = [_Chapter(name, load_result(place)) for name, place in places.items()]
        page = _html(chapters, words)
    files = {folder.HTML: page.encode(errors="replace"), folder.CSV: to_csv(_figures(chapters))}
    if pdf:
        files[folder.PDF] = _pdf(page)
    folder.save(destination, files, {name: folder.source_of(one) for name, one in places.items()})
    return [destination / name for name in files]


def _verified(given: Sequence[Path]) -> dict[str, Path]:
    """Each result's folder, by name. Their inputs need not be at hand, and are not checked."""
    if not given:
        raise refuse("No result was given.", "Name the folders that audits wrote with -o.")
    places: dict[str, Path] = {}

    def add(path: Path) -> None:
        place = folder_of(path)
        if (name := printable(place.resolve().name)) in places:
            raise refuse(
                f"Two results are named {name!r}, and a reader could not tell them apart.",
                "Name each result once, or rename one of the folders.",
                path,
            )
        places[name] = place
        if failures := Verification(check_result(place, None)).failures:
            raise refuse(
                f"This result has changed since it was saved, in "
                f"{listing(check.name for check in failures)}.",
                "Restore it, or run the audit again. faceaudit verify says more.",
                path,
            )

    problems = Problems()
    for path in given:
        problems.attempt(partial(add, path))
    problems.raise_any()
    return places


class _Words(NamedTuple):
    """The lab's own. Only ``html`` is markup."""

    title: str = "Evaluation of face recognition"
    html: str = ""


def _read_words(file: Path) -> _Words:
    with reading(file):
        content = file.read_bytes()
    encoding = "utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
    try:
        source = content.decode(encoding)
    except UnicodeError:
        raise refuse("This is not text in UTF-8.", "Save it as Markdown, in UTF-8.", file) from None
    # A link or an image stays as it was typed, so that nothing is fetched or attached.
    markdown = MarkdownIt("js-default").disable(["image", "link", "autolink", "reference"])
    tokens, title = markdown.parse(source), _Words().title
    if tokens and tokens[0].tag == "h1" and sum(one.tag == "h1" for one in tokens) == 2:
        title = "".join(piece.content for piece in tokens[1].children or ()) or title
        tokens = tokens[3:]
    headings = [one for one in tokens if one.type.startswith("heading_")]
    top = min((int(one.tag[1]) for one in headings), default=0)
    for heading in headings:  # The highest become sections of the lab's chapter.
        heading.tag = f"h{min(int(heading.tag[1]) - top + 2, 6)}"
    return _Words(title, markdown.renderer.render(tokens, markdown.options, {}))


class _Chapter:
    """What a dossier takes from one result's report."""

    def __init__(self, name: str, result: Result) -> None:
        self.name = name
        self.page, self.view = page, view = Page.of(result).read(result)
        self.first, self.answers = page.first(view), page.objectives(view)
        self.gate = requirements.answer_of(view)
        has_one = "a" in self.answers and view.kind.has_scores
        self.setting = figures.operating_point(view) if has_one else None
        """The rank and threshold of its error rates, where it has one of each."""
        self.left_out: list[str] = []
        """The captions of its long tables."""
        self._chart = page.chart(view)
        findings = filled([Section("Findings", [*self.first.findings, self._chart])])
        self.sections = filled(
            self._abridged(one) for one in findings + page.chapter(view) if one.in_dossier
        )

    def _abridged(self, section: Section) -> Section:
        """Without its long tables, and without what stands under the objectives."""
        said, kept = [answer for some in self.answers.values() for answer in some], []
        for block in section.blocks:
            if isinstance(block, TextTable) and (block.folded or len(block.rows) > _MOST_ROWS):
                self.left_out.append(block.caption)
            elif block not in said:
                kept.append(self._own(block) if isinstance(block, Figure) else block)
        # Words that led up to what is gone go with it.
        only_words = len(kept) < len(section.blocks) and all(isinstance(one, str) for one in kept)
        return Section(section.title, [] if only_words else kept)

    def _own(self, figure: Figure) -> Figure:
        """The figure under a name that no other chapter's has."""
        mark = hashlib.sha256(self.name.encode()).hexdigest()[:8]
        # A folded table is not set. Only the first page's chart has both its panels and its table.
        is_first = figure is self._chart and len(figure.table.rows) <= 2 * _MOST_ROWS
        table = replace(figure.table, folded=bool(figure.panels) and not is_first)
        return replace(figure, name=f"{figure.name}-{mark}", table=table)


def _html(chapters: Sequence[_Chapter], words: _Words) -> str:
    finish = start_painting(figures_in(section for one in chapters for section in one.sections))
    template = environment().get_template("dossier.html")
    simulated = [quoted(one.name) for one in chapters if one.view.record.simulated]
    return template.render(
        words=words,
        wording=objectives,
        chapters=chapters,
        cover=defaults.cover([one.view for one in chapters]),
        simulated=listing(simulated) if simulated else None,
        other_names=_other_names(chapters),
        notes=_shared(chapters, lambda one: one.first.notes),
        limits=_shared(chapters, lambda one: one.first.limits),
        objectives=[_objective(letter, chapters) for letter in objectives.QUESTIONS],
        method=_method(chapters),
        annex=annex({one.name: one.view for one in chapters}),
        drawn=finish(),
    )


def _other_names(chapters: Sequence[_Chapter]) -> list[str]:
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


def _shared(
    chapters: Sequence[_Chapter], says: Callable[[_Chapter], Iterable[T]]
) -> dict[str, list[T]]:
    """Each thing once, under the names of the results that say it. What most say comes first."""
    who: dict[T, list[str]] = {}
    for one in chapters:
        for thing in dict.fromkeys(says(one)):
            who.setdefault(thing, []).append(quoted(one.name))
    together: dict[str, list[T]] = {}
    for thing, names in sorted(who.items(), key=lambda item: -len(item[1])):
        together.setdefault(listing(names), []).append(thing)
    return together


def _objective(
    letter: str, chapters: Sequence[_Chapter]
) -> tuple[str, list[tuple[str, Answer]], list[str]]:
    """The question, each result's answers under its name, and sentences on what is lacking."""
    asked = [one for one in chapters if letter in one.answers]
    answers = [
        (one.name, answer)
        for one in asked
        for answer in one.answers[letter]
        if answer and answer.has_evidence
    ]
    heard, lacking = {name for name, _ in answers}, []
    silent = [quoted(one.name) for one in asked if one.name not in heard]
    # No one use can answer (d), so only the lack of any answer is news.
    if answers and silent and letter != "d":
        lacking.append(f"There is no evidence on this from {listing(silent)}.")
    searched = (one for one in asked if letter == "f" and "fpir" in one.view.analysis.metrics)
    if fixed := [quoted(one.name) for one in searched if not one.view.analysis.of_kind("gallery")]:
        lacking.append(
            f"The make-up of the watchlist or gallery was never varied in {listing(fixed)}, so "
            "whether it changes a gap there is not known."
        )
    return objectives.QUESTIONS[letter], answers, lacking


def _method(chapters: Sequence[_Chapter]) -> list[Section]:
    """The method, the definitions and the provenance of all the results."""

    def by_result(says: Callable[[_Chapter], Iterable[str]]) -> Glossary:
        return Glossary(
            [Point(who, " ".join(said)) for who, said in _shared(chapters, says).items()]
        )

    def provenance(one: _Chapter) -> list[Point]:
        return [Point("Command", one.view.record.command), *defaults.provenance(one.view)]

    sources: list[Block] = []
    for who, entries in _shared(chapters, provenance).items():
        sources += [f"Of {who}:", Glossary(entries)]
    return [
        Section("Design", [by_result(lambda one: [one.page.method(one.view)])]),
        Section("Statistics", [by_result(lambda one: defaults.statistics(one.view))]),
        Section("Definitions", [_definitions(chapters)]),
        Section("Provenance", sources),
    ]


def _definitions(chapters: Sequence[_Chapter]) -> Glossary:
    """A term that results define differently says whose definition each is."""
    shared = _shared(chapters, lambda one: one.page.glossary(one.view))
    senses = Counter(entry.lead for entries in shared.values() for entry in entries)
    defined = [
        entry if senses[entry.lead] == 1 else Point(entry.lead, f"In {who}: {entry.text}")
        for who, entries in shared.items()
        for entry in entries
    ]
    return Glossary(sorted(defined, key=lambda entry: entry.lead.casefold()))


def _figures(chapters: Iterable[_Chapter]) -> pl.DataFrame:
    """Each result's estimates, and the rates at other thresholds that its chapter drew on."""
    tables = []
    for one in chapters:
        result = one.view.result
        swept = result.thresholds[sorted(one.view.swept_rows)]
        swept = swept.join(
            result.estimates, ESTIMATE_KEY, "anti", nulls_equal=True, maintain_order="left"
        )
        rows = pl.concat([result.estimates, swept], how="diagonal")
        tables.append(rows.select(pl.lit(one.name).alias("result"), *result.estimates.columns))
    return pl.concat(tables, how="diagonal")


def _pdf(page: str) -> bytes:
    try:
        from weasyprint import HTML, URLFetcher
    except OSError as error:
        raise refuse(
            "--pdf needs the library Pango, which was not found.",
            "Install it, as with apt-get install libpangoft2-1.0-0 libharfbuzz-subset0, or brew "
            "install pango. Or print dossier.html from a browser.",
        ) from error
    content: bytes = HTML(string=page, url_fetcher=URLFetcher(allowed_protocols=())).write_pdf()
    return content
