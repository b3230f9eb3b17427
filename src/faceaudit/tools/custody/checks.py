"""What ``verify`` says of one file, and the check of a folder against its saved checksums."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from faceaudit.core import folder as saved
from faceaudit.core.folder import Sums, read_sums
from faceaudit.files import REWRITE, sha256_of
from faceaudit.text import count
from faceaudit.tools import corpus

State = Literal["same", "changed", "missing", "unchecked", "note"]
FAILURES = ("changed", "missing")

_TEXT = (".csv", ".tsv", ".txt", ".json", ".toml", ".md", ".html", ".svg")

_UNLISTED = "it has no checksum, so it was added or its line was removed"


class FileCheck(NamedTuple):
    state: State
    name: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.state}: {self.name}" + (f" ({self.detail})" if self.detail else "")


def how_changed(file: Path, sha256: str, otherwise: str) -> str:
    """Why a file lacks its hash. A referee should be able to tell Git's doing from an edit."""
    if file.suffix.lower() in _TEXT and file.is_file():
        unix = file.read_bytes().replace(b"\r\n", b"\n")
        for content in (unix, unix.replace(b"\n", b"\r\n")):
            if hashlib.sha256(content).hexdigest() == sha256:
                return "only in its line endings, as Git or an editor may change them"
    return otherwise


def check_result_files(folder: Path, *, promised: bool) -> list[FileCheck]:
    """``promised`` says that every file was given a checksum, as in older results none was."""
    sums = read_sums(folder / saved.SUMS)
    if promised and not sums:
        return [FileCheck("missing", saved.SUMS, "so no file could be checked against it")]
    names = [name for name in saved.own_files(folder) if name != saved.SUMS]
    return [
        check
        if promised or check.name in sums
        else FileCheck("unchecked", check.name, "saved before results had checksums")
        for check in _against(folder, sums, names)
    ]


def check_corpus(folder: Path) -> list[FileCheck]:
    REWRITE.recover(folder)
    if not (sums := read_sums(folder / corpus.SUMS)):
        return [FileCheck("missing", corpus.SUMS, "so no file could be checked against it")]
    checks = list(_against(folder, sums, corpus.names_in(folder)))
    return [
        *folded(checks, corpus.IMAGES),
        *(
            FileCheck("missing", name, f"{corpus.MANIFEST} lists it, and {corpus.SUMS} does not")
            for name in _listed(folder, checks)
        ),
    ]


def folded(checks: list[FileCheck], subfolder: str) -> list[FileCheck]:
    """With one line for all those files of a subfolder that have the same to say."""
    alike: dict[tuple[str, str], list[FileCheck]] = {}
    others = []
    for check in checks:
        if check.state in ("same", "unchecked") and check.name.startswith(f"{subfolder}/"):
            alike.setdefault((check.state, check.detail), []).append(check)
        else:
            others.append(check)
    return others + [
        own[0]._replace(name=f"{count(len(own), 'file')} in {subfolder}/") for own in alike.values()
    ]


def _against(folder: Path, sums: Sums, names: list[str]) -> Iterator[FileCheck]:
    """Only ``names`` are opened: a list that was handed over may name any path."""
    held = {name for name in names if (folder / name).is_file()}
    for name in sorted({*names, *sums}):
        if name not in sums:
            yield FileCheck("changed", name, _UNLISTED)
        elif name not in held:
            yield FileCheck("missing", name)
        elif sha256_of(folder / name) == sums[name]:
            yield FileCheck("same", name)
        else:
            why = "its SHA-256 is not the one that was saved"
            yield FileCheck("changed", name, how_changed(folder / name, sums[name], why))


def _listed(folder: Path, checks: list[FileCheck]) -> list[str]:
    """The images that went together with their lines."""
    if FileCheck("same", corpus.MANIFEST) not in checks:
        return []
    paths = corpus.read_tables(folder)[corpus.MANIFEST]["path"]
    return sorted(set(paths.drop_nulls()) - {check.name for check in checks})
