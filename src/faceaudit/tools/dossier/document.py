"""A dossier: the results are verified, set out once each, and written as HTML, PDF and CSV."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl
from markdown_it import MarkdownIt

from faceaudit.core.option_groups import COVER
from faceaudit.core.result import folder_of, load_result
from faceaudit.errors import Problems, names_arguments, refuse, unreadable
from faceaudit.extras import require_extra
from faceaudit.files import StrPath, as_path
from faceaudit.inputs.tables import to_csv
from faceaudit.report import objectives
from faceaudit.report.background import painter_at_hand, start_svgs
from faceaudit.report.markup import environment
from faceaudit.report.parts import figures_in
from faceaudit.text import listing, printable
from faceaudit.tools.custody.verify import Verification, check_result
from faceaudit.tools.dossier import contents, folder
from faceaudit.tools.dossier.annex import annex
from faceaudit.tools.dossier.contents import Chapter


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
        chapters = [contents.chapter(name, load_result(place)) for name, place in places.items()]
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
    try:
        content = file.read_bytes()
        source = content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        )
    except OSError as error:
        raise unreadable(file, error) from error
    except UnicodeError as error:
        raise refuse(
            "This is not text in UTF-8.", "Save it as Markdown, in UTF-8.", file
        ) from error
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


def _cover(chapters: Iterable[Chapter]) -> dict[str, str]:
    """What the results' study files give for a cover. Where they differ, all of it."""
    covers = [one.view.record.settings.get("cover") or {} for one in chapters]
    return {
        title: "; ".join(said)
        for key, title in COVER.items()
        if (said := dict.fromkeys(printable(cover[key]) for cover in covers if key in cover))
    }


def _html(chapters: Sequence[Chapter], words: _Words) -> str:
    figures = [figures_in(None, one.sections) for one in chapters]
    finish = start_svgs([panel for own in figures for one in own.values() for panel in one.panels])
    parts = {
        "objectives": contents.objectives_of(chapters),
        "other_names": contents.other_names(chapters),
        "method": contents.method(chapters),
        "annex": annex({one.name: one.view for one in chapters}),
    }
    svgs = iter(finish())
    drawn = {name: [next(svgs) for _ in one.panels] for own in figures for name, one in own.items()}
    return (
        environment()
        .get_template("dossier.html")
        .render(
            words=words,
            cover=_cover(chapters),
            chapters=chapters,
            simulated=[one.name for one in chapters if one.view.record.simulated],
            notes=contents.shared((one.name, note) for one in chapters for note in one.first.notes),
            limits=contents.shared(
                (one.name, limit) for one in chapters for limit in one.first.limits
            ),
            wording=objectives,
            drawn=drawn,
            **parts,
        )
    )


def _figures(chapters: Iterable[Chapter]) -> pl.DataFrame:
    """Each result's estimates, and the rates at other thresholds that its chapter drew on."""
    key = ["metric", "condition", "factor", "group", "rank", "threshold"]
    tables = []
    for one in chapters:
        result = one.view.result
        swept = result.thresholds[sorted(one.view.swept_rows)]
        swept = swept.join(result.estimates, key, "anti", nulls_equal=True, maintain_order="left")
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
