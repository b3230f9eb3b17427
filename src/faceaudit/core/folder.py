"""The files of a saved result, their checksums, and putting them into a folder all at once."""

import hashlib
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from faceaudit.core import earlier
from faceaudit.errors import refuse
from faceaudit.files import (
    Commit,
    in_the_way,
    linked,
    private_folder,
    read_json,
    sha256_of,
    sole_writer,
    write_private,
)

RECORD = "result.json"
FIGURES = "figures"
REPORT = "report.html"
SUMS = "result.sha256"
LOGS = "alert-logs"

OUR_FILES = {
    FIGURES: re.compile(r"[a-z-]+-\d+\.svg"),
    LOGS: re.compile(r"((filler_|cohort_)?alerts|review|corrections|lost)(\.[\w-]+)?\.csv"),
}
"""What faceaudit writes in each subfolder. Any other file there is the user's, and stays."""

ATTEMPTS = ("transactions.parquet", "variants.parquet")
_ALWAYS = (RECORD, REPORT, SUMS, *OUR_FILES, *ATTEMPTS)
"""What any result may have. Its record lists its tables, and any other files."""


Sums = dict[str, str]
"""Each file's SHA-256, by its path from the list's folder."""

_LINE = re.compile(r"^([0-9a-f]{64}) [ *](.+)$", re.MULTILINE)


def sums_of(files: Mapping[str, bytes]) -> Sums:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def to_lines(sums: Sums) -> bytes:
    return "".join(f"{sums[name]}  {name}\n" for name in sorted(sums)).encode()


def read_sums(file: Path) -> Sums:
    """A list that is absent is empty, and a damaged line vouches for nothing."""
    text = file.read_text("utf-8", "replace") if file.is_file() else ""
    return {name: sha256 for sha256, name in _LINE.findall(text)}


def stale(folder: Path, sums: Sums, names: list[str]) -> Sums:
    """The lines of those of ``names`` that were changed. Whoever writes such a file again keeps
    its line, or the change would pass from then on.
    """
    return {
        name: sums[name]
        for name in names
        if name in sums
        and not ((folder / name).is_file() and sha256_of(folder / name) == sums[name])
    }


def listed_in(folder: Path) -> list[str] | None:
    """The files that the record in ``folder`` lists as its own. None if no result is there."""
    record = folder / RECORD
    if not record.is_file() or b'"format_version"' not in record.read_bytes():
        return None
    try:
        names = earlier.files_of(read_json(record))
    except (ValueError, LookupError, TypeError, AttributeError):
        names = list(read_sums(folder / SUMS))  # The record is damaged.
    return [name for name in map(str, names) if re.fullmatch(r"\w+\.(csv|json)", name)]


def own_files(folder: Path) -> list[str]:
    """The result's files that are in its folder. Any other there is the user's."""
    ours = {*_ALWAYS, *(listed_in(folder) or ())}
    return [
        name
        for name in names_in(folder)
        for top, _, below in [name.partition("/")]
        if (OUR_FILES[top].fullmatch(below) if top in OUR_FILES else name in ours)
    ]


def is_source(name: str) -> bool:
    """Whether a result's file is one of those that the others are made from."""
    top, _, below = name.partition("/")
    return name in (RECORD, *ATTEMPTS) or (top == LOGS and bool(OUR_FILES[top].fullmatch(below)))


def names_in(folder: Path) -> list[str]:
    """All that is in a result's folder, with the content of its own subfolders in their place."""
    top = [path.name for path in folder.iterdir() if path.name not in OUR_FILES]
    below = [f"{name}/{path.name}" for name in OUR_FILES for path in (folder / name).glob("*")]
    return sorted([*top, *below])


def check_links(folder: Path) -> None:
    """Refuse a result with a part that leads to another folder, whose files are not ours."""
    for name in (*_ALWAYS, *(listed_in(folder) or ()), SAVE.draft, SAVE.ready):
        if (path := folder / name).is_symlink() and (name in OUR_FILES or path.is_dir()):
            raise linked(path)


def check_destination(
    folder: Path, names: Iterable[str] = (), inputs: Iterable[Path] = (), option: str = "-o"
) -> None:
    """Refuse a folder where saving a result with these files would fail or destroy something."""
    if nearest := in_the_way(folder):
        raise refuse("This is not a folder that can be written to.", f"Change {option}.", nearest)
    check_links(folder)
    SAVE.recover(folder)
    listed = listed_in(folder)
    ours = [] if listed is None else [*_ALWAYS, *listed]
    taken = [path for name in (*_ALWAYS, *names, *ours) if (path := folder / name).exists()]
    for given in inputs:
        if any(given.resolve().is_relative_to(path.resolve()) for path in taken):
            raise refuse("The result would replace this input.", f"Change {option}.", given)
    for path in (path for path in taken if path.name not in ours):
        whose = (
            "which is no part of the earlier result"
            if ours
            else "and the folder holds no earlier result"
        )
        raise refuse(
            f"The result would replace this, {whose}.", f"Move it away, or change {option}.", path
        )


def save_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write ``files``, by relative name, in place of the earlier ones. Other files stay."""
    check_links(folder)
    private_folder(folder)
    with sole_writer(folder):
        replace_files(folder, files)


def replace_files(folder: Path, files: Mapping[str, bytes], kept: Sums | None = None) -> None:
    """``save_files``, for a caller that holds the lock. ``kept`` checksums are not renewed."""
    SAVE.finish(folder)
    # A report that is drawn again vouches for itself alone.
    earlier = {} if RECORD in files else read_sums(folder / SUMS)
    sums = {name: sha256 for name, sha256 in earlier.items() if not name.startswith(FIGURES)}
    sums |= sums_of(files) | (kept or {})
    with SAVE.writing(folder) as draft:
        for name in OUR_FILES if RECORD in files else [FIGURES]:
            private_folder(draft / name)
        for name, content in {**files, SUMS: to_lines(sums)}.items():
            write_private(draft / name, content)


def _make_room(folder: Path, ready: Path) -> None:
    """Remove the files of the earlier result that no new file would overwrite."""
    check_links(folder)
    if (ready / RECORD).exists() and (folder / RECORD).exists():
        for name in {REPORT, *(listed_in(folder) or ())} - {RECORD}:
            (folder / name).unlink(missing_ok=True)
        # While the record is absent the folder does not look finished, so it goes in last.
        (folder / RECORD).unlink()
    for name, ours in OUR_FILES.items():
        if (ready / name).is_dir():
            for file in (folder / name).glob("*"):
                if not ours.fullmatch(file.name):
                    file.replace(ready / name / file.name)
            shutil.rmtree(folder / name, ignore_errors=True)
            if not any((ready / name).iterdir()):
                (ready / name).rmdir()


SAVE = Commit(".draft", ".ready", _make_room, last=RECORD)
