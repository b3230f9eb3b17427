"""Safe use of files: hashing, private and atomic writes, locks, and limits on JSON and TOML.

Telling a pickle by its first bytes. Loading one can run any code, so none is ever loaded.

The study file: a command's options, kept in TOML so that a study can be filed and rerun.
"""

import glob
import hashlib
import json
import os
import re
import secrets
import shutil
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from faceaudit.errors import InputError, Problem, Problems, refuse, unreadable
from faceaudit.text import column_name

StrPath = str | os.PathLike[str]

LOCK_NAME = ".lock"
WINDOWS = os.name == "nt"
_DRAFT = "draft"

MAX_DEPTH = 200
MAX_JSON_BYTES = 256 * 2**20


def as_path(given: object, argument: str) -> Path:
    """A Python caller's ``argument``, which has to be a path."""
    if not isinstance(given, str | os.PathLike):
        raise refuse(
            f"`{argument}` is of type {type(given).__name__}, and not a path.",
            "Give the name of a folder. A result that is in memory is written to one by `save`.",
        )
    return Path(given)


def as_paths(given: StrPath | Iterable[StrPath]) -> list[Path]:
    """One path or several, as a list."""
    return [Path(given)] if isinstance(given, str | os.PathLike) else [*map(Path, given)]


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def private_folder(path: Path) -> None:
    """Make a folder that only its owner can read. One that is in use keeps its permissions."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(path.iterdir()):
            path.chmod(0o700)
    except OSError as error:
        raise refuse(
            f"This folder cannot be made ({error.strerror}).",
            "Name a folder that you may write to.",
            path,
        ) from error


@contextmanager
def private_draft(path: Path) -> Iterator[Path]:
    """An empty file that only its owner can read, to fill and then rename to ``path``.

    Windows ignores a file's mode. But Python (from 3.11.10 and 3.12.4) gives a new folder of mode
    0o700 a private access list, which a file made in it inherits, and keeps when it is moved out.
    """
    beside = path.parent / f".{path.name}.{secrets.token_hex(4)}"
    if WINDOWS:
        beside.mkdir(mode=0o700)
    (draft := beside / _DRAFT if WINDOWS else beside).touch(0o600, exist_ok=False)
    try:
        yield draft
    finally:
        remove_draft(beside)


def remove_draft(beside: Path) -> None:
    """Delete the file or folder that ``private_draft`` made, on whichever system."""
    if beside.is_dir() and not beside.is_symlink():
        (beside / _DRAFT).unlink(missing_ok=True)
        remove_if_empty(beside)
    else:
        beside.unlink(missing_ok=True)


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read, so that it appears whole or not at all."""
    with private_draft(path) as draft:
        with draft.open("r+b") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def open_to_append(path: Path) -> BinaryIO:
    """Open a file to add to. If it is new, only its owner can read it."""
    if WINDOWS and not path.exists():
        clear_drafts(path)
        write_private(path, b"")
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))


def clear_drafts(path: Path) -> None:
    """Delete what ``write_private`` left beside ``path`` in a run that was killed."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[a-z0-9_]' * 8}"):
        remove_draft(draft)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def linked(path: Path) -> InputError:
    """The error for a link that stands where a folder is about to be replaced."""
    return refuse(
        "This is a link to a folder, whose files would be moved or deleted.",
        "Remove the link, or put a copy of the folder in its place. Nothing was changed.",
        path,
    )


@dataclass(frozen=True)
class Commit:
    """Replaces several files of a folder at once, so that a run that dies leaves all or none.

    The new files are written to the subfolder ``draft``. Renaming that to ``ready`` commits them:
    from then on, whoever next opens the folder finishes moving them in. The two names are part of
    each stored format, since a folder may have been left in that state by any release.

    ``make_room(folder, ready)`` runs before the move, and again if the move was cut short. The
    file named ``last`` is moved in last.
    """

    draft: str
    ready: str
    make_room: Callable[[Path, Path], None] = lambda folder, ready: None
    last: str = ""

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Path]:
        """Gives the subfolder to write the new files in. The caller holds the writer's lock."""
        draft = folder / self.draft
        shutil.rmtree(draft, ignore_errors=True)
        try:
            private_folder(draft)
            yield draft
            draft.rename(folder / self.ready)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        self.finish(folder)

    def finish(self, folder: Path) -> None:
        """Move in any files that were committed. The caller holds the writer's lock."""
        if (ready := folder / self.ready).is_dir():
            if ready.is_symlink():
                raise linked(ready)
            try:
                self.make_room(folder, ready)
                for path in sorted(ready.iterdir(), key=lambda one: (one.name == self.last, one)):
                    path.replace(folder / path.name)
            except PermissionError as error:
                raise refuse(
                    f"The new files cannot take the place of the old ones ({error}).",
                    "Close any program that has the old ones open, such as a spreadsheet or "
                    "another audit, and check that you may write here. Then run this again.",
                    folder,
                ) from error
            ready.rmdir()

    def recover(self, folder: Path) -> None:
        """``finish`` for a reader, who takes the lock only if there is a move to finish."""
        if (folder / self.ready).is_dir():
            with sole_writer(folder):
                self.finish(folder)


REWRITE = Commit(".rewriting", ".rewritten")
"""For a store or a corpus."""


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold ``folder`` against other runs. The system frees the lock if this process dies."""
    try:
        lock = FileLock(folder / LOCK_NAME, mode=0o600).acquire(blocking=False)
    except Timeout as error:
        raise refuse(
            "Another run is writing to this folder.",
            "Wait for it to end, or name another folder.",
            folder,
        ) from error
    with lock:
        yield


def too_deep(path: Path) -> InputError:
    """The error for a file whose values are nested past the limit."""
    what = f"Values here are nested too deeply: the limit is {MAX_DEPTH} levels."
    return refuse(what, "Flatten them, or restore the file.", path)


def check_depth(value: object, path: Path) -> None:
    """Refuse parsed JSON or TOML that is nested deeply enough to exhaust the stack."""
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH + 1):
        held = [v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)]
        if not held:
            return
        level = [item for items in held for item in items]
    raise too_deep(path)


def parse_json(content: str | bytes, path: Path, *, strict: bool = True) -> Any:
    """As ``json.loads``, and with its errors, within the limit on nesting."""
    try:
        value = json.loads(content, strict=strict)
    except RecursionError:
        raise too_deep(path) from None
    check_depth(value, path)
    return value


def read_json(path: Path) -> Any:
    """Parse a JSON file, within the limits on size and nesting."""
    if path.stat().st_size > MAX_JSON_BYTES:
        what = f"This file is past the limit of {MAX_JSON_BYTES >> 20} MiB for JSON."
        raise refuse(what, "Restore the file.", path)
    return parse_json(path.read_bytes(), path)


SYSTEM_NAMES = {
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "icon\r",
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
}


Parts = tuple[str, ...]


def walk(
    folder: Path, above: Parts = (), entered: tuple[tuple[int, int], ...] = ()
) -> Iterator[Parts]:
    """The files below a folder, in no order. Links are followed, except back along the way here."""
    try:
        status = folder.stat()
        if (here := (status.st_dev, status.st_ino)) in entered:
            return
        for entry in list(os.scandir(folder)):
            if entry.name.startswith((".", "~$")) or entry.name.lower() in SYSTEM_NAMES:
                continue
            if re.search("[\ud800-\udfff]", entry.name):
                raise refuse(f"The name {entry.name!a} is not UTF-8.", "Rename it.", folder)
            if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
                yield from walk(folder / entry.name, (*above, entry.name), (*entered, here))
            else:
                yield (*above, entry.name)
    except OSError as error:
        raise unreadable(folder, error) from error


# Protocols 2 to 5 start with their number; 0 and 1 with the opening of a tuple, list or dict.
_NUMBERED = rb"\x80[\x02-\x05][^\0]"
PICKLE = _NUMBERED + rb"|\(+[\](ldc]|[\]}]q"
IS_PICKLE = "This file is a pickle, as InsightFace's verification sets are; it is never unpickled."


def refuse_pickle(path: Path) -> None:
    """Refuse a pickle. Text may start as the oldest ones do, so those are told by name as well."""
    start = b""
    with suppress(OSError):  # The file's own reader says why it cannot be read.
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(16)
    if re.match(PICKLE if path.suffix.lower() in (".bin", ".pkl") else _NUMBERED, start):
        raise refuse(
            IS_PICKLE,
            "Give the data set's images and its list of pairs, a table of scores, or a .npy array.",
            path,
        )


MAX_BYTES = 2**20
# tomllib needs memory by the square of a dotted key's parts, so they are counted before it runs.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_DEPTH}}}")


def read_study(path: Path) -> dict[str, Any]:
    """The file's settings, with top-level keys in plain form: target-fpir is ``target_fpir``."""
    settings = _parse(path)
    check_depth(settings, path)
    problems = Problems()
    typed: dict[str, str] = {}
    for key in settings:
        first = typed.setdefault(column_name(key), key)
        if first != key:
            problems.append(Problem(f"{first!r} and {key!r} are one setting.", "Keep one.", path))
    problems.raise_any()
    return {name: settings[key] for name, key in typed.items()}


def _parse(path: Path) -> dict[str, Any]:
    """The file's TOML. One that is too large or too deeply nested is refused unparsed."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise refuse(
                f"This file is past the limit of {MAX_BYTES:,} bytes for a study file.",
                "Name the TOML file that holds the study's options.",
                path,
            )
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise unreadable(path, error) from error
    except UnicodeError as error:
        raise refuse("This file is not UTF-8 text.", "Save it as UTF-8.", path) from error
    if _DEEP_KEY.search(text):
        raise too_deep(path)
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise too_deep(path) from error
    except ValueError as error:
        # tomllib gives the line only in its message, and none for a fault at the very end.
        line = re.search(r"at line (\d+)", str(error))
        raise refuse(
            f"This is not valid TOML: {error}.",
            'Write each setting once, as name = 0.6 or name = "text", with straight quotes, '
            "plain spaces, a decimal point, and / in paths.",
            path,
            int(line[1]) if line else text.rstrip().count("\n") + 1,
        ) from error
