"""The files of a dossier: saving them, and what ``verify`` and ``forget`` know it by."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from faceaudit.core.folder import ATTEMPTS, RECORD, read_sums, sums_of, to_lines
from faceaudit.errors import refuse
from faceaudit.files import (
    REWRITE,
    private_folder,
    read_json,
    sha256_of,
    sole_writer,
    write_private,
)

HTML, PDF, CSV = "dossier.html", "dossier.pdf", "dossier.csv"
SOURCES, SUMS = "dossier.json", "dossier.sha256"
FILES = (HTML, PDF, CSV, SOURCES, SUMS)


class Source(NamedTuple):
    """The SHA-256 of a result's record and of its transactions, when it was quoted."""

    record: str
    transactions: str


def source_of(result: Path) -> Source:
    files = result / RECORD, result / ATTEMPTS[0]
    return Source(*(sha256_of(file) if file.is_file() else "" for file in files))


def is_dossier(folder: Path) -> bool:
    return (folder / SUMS).is_file() or (folder / SOURCES).is_file()


def own_files(folder: Path) -> list[str]:
    """Those that the dossier there should have. A PDF that it does not list is the user's."""
    return [HTML, CSV, SOURCES, *[PDF] * (PDF in read_sums(folder / SUMS))]


def sources(folder: Path) -> dict[str, Source]:
    """Each result that the dossier quotes, by name."""
    try:
        return {name: Source(**one) for name, one in read_json(folder / SOURCES)["results"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise refuse(
            "This part of the dossier is missing or was changed.",
            "Delete the dossier, and make it again.",
            folder / SOURCES,
        ) from error


def check_destination(folder: Path, *, pdf: bool) -> None:
    """Only an untouched file of an earlier dossier is replaced: a PDF may have been signed."""
    if (folder / RECORD).exists():
        raise refuse("This folder holds a result.", "Give the dossier its own with -o.", folder)
    REWRITE.recover(folder)
    sums = read_sums(folder / SUMS)
    for path in (folder / name for name in FILES if pdf or name != PDF or name in sums):
        is_ours = path.is_file() and (
            SOURCES in sums if path.name == SUMS else sums.get(path.name) == sha256_of(path)
        )
        if path.is_symlink() or (path.exists() and not is_ours):
            raise refuse(
                "The dossier would replace this, which is not as an earlier dossier left it.",
                "Move it away, or change -o.",
                path,
            )


def save(folder: Path, files: Mapping[str, bytes], quoted: Mapping[str, Source]) -> None:
    """Write all of the files or none, in place of an earlier dossier."""
    results = {name: source._asdict() for name, source in quoted.items()}
    files = {**files, SOURCES: json.dumps({"results": results}, indent=2).encode()}
    private_folder(folder)
    with sole_writer(folder), REWRITE.writing(folder) as draft:
        for name, content in {**files, SUMS: to_lines(sums_of(files))}.items():
            write_private(draft / name, content)
        if PDF in own_files(folder) and PDF not in files:
            (folder / PDF).unlink(missing_ok=True)


def delete(folder: Path) -> None:
    """What it is known by goes last, so that a run that is cut short can be repeated."""
    for name in sorted([*own_files(folder), SUMS], key=FILES.index):
        (folder / name).unlink(missing_ok=True)
