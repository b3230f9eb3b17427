"""Lists of files' SHA-256, in the layout that ``sha256sum --check`` reads."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from faceaudit.files import sha256_of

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
