"""Safe use of files.

What faceaudit writes is private, and appears whole or not at all. What it reads may have come from
anyone: JSON and TOML have limits on size and nesting, and a pickle is never loaded.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from faceaudit.errors import InputError, Problem, Problems, refuse, unreadable
from faceaudit.memory import column_name

StrPath = str | os.PathLike[str]

LOCK_NAME = ".lock"
WINDOWS = os.name == "nt"
_DRAFT = "draft"
_BESIDE = re.compile(r"\.(.+)\.[a-z0-9_]{8}", re.DOTALL)
"""The name of a file's draft, around the name of the file."""

MAX_DEPTH = 200
MAX_JSON_BYTES = 256 * 2**20
MAX_TOML_BYTES = 2**20
# tomllib needs memory by the square of a dotted key's parts, so they are counted before it runs.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_DEPTH}}}")

# Protocols 2 to 5 start with their number; 0 and 1 with the opening of a tuple, list or dict.
_NUMBERED = rb"\x80[\x02-\x05][^\0]"
PICKLE = _NUMBERED + rb"|\(+[\](ldc]|[\]}]q"
IS_PICKLE = "This file is a pickle, as InsightFace's verification sets are; it is never unpickled."

_SYSTEM_FILES = re.compile(
    r"(?is)\..*|~\$.*|(eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|@eadir|\$recycle\.bin"
    r"|system volume information|lost\+found"
)
"""Hidden files, and what operating systems and office programs leave in a folder."""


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


def expanded(path: StrPath) -> Path:
    """A path with the home folder for its ~, unless that names no user's, as in ~old.csv."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def walk(folder: Path, entered: tuple[tuple[int, int], ...] = ()) -> Iterator[tuple[str, ...]]:
    """The parts of each file's path below a folder, in no order.

    Links are followed, except back to a folder that was ``entered`` on the way here.
    """
    with reading(folder):
        status = folder.stat()
        if (here := (status.st_dev, status.st_ino)) in entered:
            return
        for entry in list(os.scandir(folder)):
            if _SYSTEM_FILES.fullmatch(name := entry.name):
                continue
            if re.search("[\ud800-\udfff]", name):
                raise refuse(f"The name {name!a} is not UTF-8.", "Rename it.", folder)
            if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
                yield from ((name, *parts) for parts in walk(folder / name, (*entered, here)))
            else:
                yield (name,)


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


def make_parent(path: Path) -> None:
    """Make a private folder for ``path`` to lie in, unless there is a folder already."""
    if not path.parent.is_dir():
        private_folder(path.parent)


def in_the_way(folder: Path) -> Path | None:
    """The nearest part of a folder's path that exists, if nothing can be written in that."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    return None if nearest.is_dir() and os.access(nearest, os.W_OK) else nearest


def check_list_file(file: Path, header: str, option: str) -> None:
    """Refuse a place that cannot be written to, and any file there but an earlier list.

    ``header`` is a pattern for the first line of such a list.
    """
    if file.is_dir() or in_the_way(file.absolute().parent):
        raise refuse("A file cannot be written here.", f"Change {option}.", file)
    if file.exists() and not re.match(rf"{header}\s*(\n|$)".encode(), first_bytes(file, 1000)):
        what = "This file would be replaced, and is no earlier list of this kind."
        raise refuse(what, f"Move it away, or change {option}.", file)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Refuse ``path`` if the system does not let it be written."""
    try:
        yield
    except OSError as error:
        fix = "Name a place that you may write to, in a folder that exists, on a disk with room."
        raise refuse(f"This cannot be written ({error.strerror}).", fix, path) from error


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
        _remove_draft(beside)


def _remove_draft(beside: Path) -> None:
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


@contextmanager
def drafts_of(targets: Sequence[Path]) -> Iterator[list[Path]]:
    """Private files to fill, which take the targets' names only once all of them are complete."""
    with ExitStack() as stack:
        drafts = []
        for target in targets:
            if target.is_dir():
                raise refuse("This is a folder.", "Name a file to write.", target)
            make_parent(target)
            with writing(target):
                drafts.append(stack.enter_context(private_draft(target)))
        yield drafts
        for draft in drafts:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)


def open_to_append(path: Path) -> BinaryIO:
    """Open a file to add to. If it is new, only its owner can read it."""
    if WINDOWS and not path.exists():
        clear_drafts(path)
        write_private(path, b"")
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))


def clear_drafts(*paths: Path) -> None:
    """Delete the drafts of these files that were left by a run that was killed."""
    wanted = set(paths)
    for folder in {path.parent for path in wanted}:
        for hidden in folder.glob(".*"):
            draft = _BESIDE.fullmatch(hidden.name)
            if draft and folder / draft[1] in wanted and hidden not in wanted:
                _remove_draft(hidden)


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
    from filelock import FileLock, Timeout  # It is slow to load, and --help has no use for it.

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


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuse ``path`` if the system does not let it be read."""
    try:
        yield
    except OSError as error:
        raise unreadable(path, error) from error


def first_bytes(path: Path, size: int) -> bytes:
    """The start of a file, which tells its kind. Nothing if it cannot be read, or is a pipe."""
    with suppress(OSError):  # The file's own reader says why.
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""


def refuse_pickle(path: Path) -> None:
    """Refuse a pickle. Text may start as the oldest ones do, so those are told by name as well."""
    pattern = PICKLE if path.suffix.lower() in (".bin", ".pkl") else _NUMBERED
    if re.match(pattern, first_bytes(path, 16)):
        raise refuse(
            IS_PICKLE,
            "Give the data set's images and its list of pairs, a table of scores, or a .npy array.",
            path,
        )


def _within_depth(parse: Callable[[], Any], path: Path) -> Any:
    """What ``parse`` gives, unless it is nested deeply enough to exhaust the stack."""
    with suppress(RecursionError):
        level = [value := parse()]
        for _ in range(MAX_DEPTH + 1):
            held = [one for one in level if type(one) in (dict, list)]
            if not held:
                return value
            level = [item for one in held for item in (one.values() if type(one) is dict else one)]
    raise _too_deep(path)


def _too_deep(path: Path) -> InputError:
    what = f"Values here are nested too deeply: the limit is {MAX_DEPTH} levels."
    return refuse(what, "Flatten them, or restore the file.", path)


def parse_json(content: str | bytes, path: Path, *, strict: bool = True) -> Any:
    """As ``json.loads``, and with its errors, within the limit on nesting."""
    return _within_depth(lambda: json.loads(content, strict=strict), path)


def read_json(path: Path) -> Any:
    """Parse a JSON file, within the limits on size and nesting."""
    if path.stat().st_size > MAX_JSON_BYTES:
        what = f"This file is past the limit of {MAX_JSON_BYTES >> 20} MiB for JSON."
        raise refuse(what, "Restore the file.", path)
    return parse_json(path.read_bytes(), path)


def read_study(path: Path) -> dict[str, Any]:
    """A TOML file's settings, with top-level keys in plain form: target-fpir is ``target_fpir``."""
    settings = _read_toml(path)
    typed = {column_name(key): key for key in settings}
    Problems(
        Problem(f"{key!r} and {last!r} are one setting.", "Keep one.", path)
        for key in settings
        if (last := typed[column_name(key)]) != key
    ).raise_any()
    return {name: settings[key] for name, key in typed.items()}


def _read_toml(path: Path) -> Any:
    """Parse a TOML file, within the limits on size and nesting."""
    with reading(path):
        if path.stat().st_size > MAX_TOML_BYTES:
            what = f"This file is past the limit of {MAX_TOML_BYTES:,} bytes for a study file."
            raise refuse(what, "Name the TOML file that holds the study's options.", path)
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeError as error:
            raise refuse("This file is not UTF-8 text.", "Save it as UTF-8.", path) from error
    if _DEEP_KEY.search(text):
        raise _too_deep(path)
    try:
        return _within_depth(lambda: tomllib.loads(text), path)
    except InputError:
        raise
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
