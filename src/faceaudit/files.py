"""Hashing files, and writing ones that are private and never half-written."""

import glob
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from faceaudit.errors import refuse

StrPath = str | os.PathLike[str]

LOCK_NAME = ".lock"
REWRITING = ".rewriting"
REWRITTEN = ".rewritten"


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


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read, so that it appears whole or not at all."""
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def clear_drafts(path: Path) -> None:
    """Delete what ``write_private`` left beside ``path`` in a run that was killed."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[a-z0-9_]' * 8}"):
        draft.unlink()


@contextmanager
def rewriting(folder: Path) -> Iterator[Path]:
    """Gives a subfolder to write files in, which then all take their namesakes' places.

    Renaming that subfolder is the moment of change: whoever next opens ``folder`` finishes the
    move. The caller holds the writer's lock.
    """
    draft = folder / REWRITING
    try:
        private_folder(draft)
        yield draft
        draft.rename(folder / REWRITTEN)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    finish_rewriting(folder)


def finish_rewriting(folder: Path) -> None:
    """For a caller that holds the writer's lock."""
    if (ready := folder / REWRITTEN).is_dir():
        for file in sorted(ready.iterdir()):
            file.replace(folder / file.name)
        ready.rmdir()


def settle(folder: Path) -> None:
    """``finish_rewriting`` for a reader, who takes the lock only if there is a move to finish."""
    if (folder / REWRITTEN).is_dir():
        with sole_writer(folder):
            finish_rewriting(folder)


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
