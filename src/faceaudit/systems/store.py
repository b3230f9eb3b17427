"""The store: what one system made of each image, by the SHA-256 of the image's bytes."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import Problem, Problems, refuse
from faceaudit.files import clear_drafts, finish_rewriting, private_folder, settle, sole_writer
from faceaudit.inputs.embeddings import Embeddings
from faceaudit.systems import store_files as disk
from faceaudit.systems.protocol import System

_FLOAT = np.dtype("<f4")

Outcome = int | str
"""The row of an image's embedding, or the reason why it has none."""


class Photo(NamedTuple):
    file: Path
    sha256: str
    subject: str | None


class Entry(NamedTuple):
    sha256: str
    subject: str | None
    outcome: Outcome
    second: bool = False
    """Whether a second detector found the face. It is written only when true."""


def lines_of(entries: Iterable[Entry]) -> bytes:
    return "".join(json.dumps(e if e.second else e[:3]) + "\n" for e in entries).encode()


def as_embeddings(
    vectors: NDArray[np.float32], outcomes: Sequence[Outcome], second: Sequence[bool]
) -> Embeddings:
    rows = np.array([row if isinstance(row, int) else -1 for row in outcomes], dtype=np.int64)
    reasons = {item: reason for item, reason in enumerate(outcomes) if isinstance(reason, str)}
    return Embeddings(vectors, rows, reasons, sum(second))


class Store:
    """A store as it was when opened. ``outcomes`` and ``subjects`` are keyed by SHA-256."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.header = header = disk.read_header(folder)
        self.name = header.system.name
        self.metric = header.system.metric
        self.provenance = header.system.provenance
        disk.verify(folder / disk.ENTRIES, header.entries)
        disk.verify(folder / disk.VECTORS, header.vectors)

        self.outcomes: dict[str, Outcome] = {}
        self.subjects: dict[str, str | None] = {}
        self.second: set[str] = set()
        self._note(self.entries())
        self.count = sum(isinstance(outcome, int) for outcome in self.outcomes.values())
        if self.count * header.dimension * _FLOAT.itemsize != header.vectors.size:
            raise disk.damaged(folder / disk.HEADER)
        self._mapped = self._map()  # Now, since erasure may put another file in its place.

    @property
    def dimension(self) -> int:
        return self.header.dimension

    def entries(self) -> Any:
        """Each line's fields, as in ``Entry``. An image has a line for each time it was filed."""
        lines = b"".join(disk.read_pieces(self.folder / disk.ENTRIES, self.header.entries))
        # As one JSON array, the lines are parsed several times as fast as one by one.
        return json.loads(b"[" + lines.rstrip().replace(b"\n", b",") + b"]")

    def vectors(self) -> NDArray[np.float32]:
        return self._mapped if self._mapped.shape == (self.count, self.dimension) else self._map()

    def _map(self) -> NDArray[np.float32]:
        shape = (self.count, self.dimension)
        if not self.count:  # An empty file cannot be mapped.
            return np.empty(shape, dtype=_FLOAT)
        return np.memmap(self.folder / disk.VECTORS, dtype=_FLOAT, mode="r", shape=shape)

    def lookup(self, photos: Sequence[Photo]) -> Embeddings:
        """One item for each photo, in order. Refuses photos that were never embedded."""
        detector = self.provenance.get("detector", "hog")
        flag = "" if detector == "hog" else f"--detector {shlex.quote(detector)} "
        fix = (
            "Give the audit --system beside --store, which embeds fillers too. Or run: "
            f"faceaudit embed MANIFEST --system {shlex.quote(self.name)} {flag}"
            f"-o {shlex.quote(str(self.folder))}"
        )
        Problems(
            Problem("This image is not in the store, or has changed since.", fix, photo.file)
            for photo in photos
            if photo.sha256 not in self.outcomes
        ).raise_any()
        return self._embeddings([photo.sha256 for photo in photos])

    def everything(self) -> tuple[Embeddings, list[str | None], list[str]]:
        """Each image once, with the subject that it was last filed under, and its SHA-256."""
        hashes = list(self.outcomes)
        return self._embeddings(hashes), list(self.subjects.values()), hashes

    def _embeddings(self, hashes: Sequence[str]) -> Embeddings:
        outcomes = [self.outcomes[sha256] for sha256 in hashes]
        return as_embeddings(self.vectors(), outcomes, [sha256 in self.second for sha256 in hashes])

    def _note(self, entries: Iterable[Entry]) -> None:
        for sha256, subject, outcome, *second in entries:
            self.outcomes[sha256] = outcome
            self.subjects[sha256] = subject
            if any(second):
                self.second.add(sha256)


class WritableStore(Store):
    """A store under its writer's lock. Each change is on disk when its method returns."""

    def add(self, entries: Sequence[Entry], vectors: NDArray[np.float32]) -> None:
        """Keep new embeddings, whose rows follow on from ``count``, and entries for them."""
        header = self.header.model_copy()
        header.dimension = header.dimension or vectors.shape[1]
        lines = lines_of(entries)
        numbers = vectors.astype(_FLOAT).tobytes()
        with _refusing_disk_faults(self.folder):
            header.vectors = disk.append(self.folder / disk.VECTORS, header.vectors, numbers)
            header.entries = disk.append(self.folder / disk.ENTRIES, header.entries, lines)
            disk.write_header(self.folder, header)
        self.header = header
        self.count += len(vectors)
        self._note(entries)

    def refile(self, photos: Iterable[Photo]) -> None:
        """Record each stored image that now comes under another subject than before."""
        entries = dict.fromkeys(
            Entry(sha256, subject, self.outcomes[sha256], sha256 in self.second)
            for _, sha256, subject in photos
            if sha256 in self.outcomes and subject not in (None, self.subjects[sha256])
        )
        if entries:
            self.add(list(entries), np.empty((0, 0), dtype=_FLOAT))


def open_store(path: Path) -> Store:
    """Open a store for reading, while a run may be adding to it."""
    if not disk.is_store(path):
        raise refuse(
            "There is no store here that you may read.",
            "Name a folder that faceaudit embed has written.",
            path,
        )
    with _refusing_disk_faults(path):
        settle(path)
        return Store(path)


@contextmanager
def writing_store(folder: Path, system: System) -> Iterator[WritableStore]:
    """Hold the store of ``system`` in ``folder``, starting one if the folder is new or empty."""
    identity = disk.Identity(
        name=system.name, metric=system.metric, provenance=dict(system.provenance)
    )
    private_folder(folder)
    with ExitStack() as held:
        with _refusing_disk_faults(folder):
            # Checked before locking, so that nothing is left in a folder that is not ours.
            if not (disk.is_unused(folder) or disk.is_store(folder)):
                raise refuse(
                    "This folder holds other files and is not a store.",
                    "Name a new or empty folder.",
                    folder,
                )
            held.enter_context(sole_writer(folder))
            finish_rewriting(folder)
            clear_drafts(folder / disk.HEADER)
            if not disk.is_store(folder):
                disk.write_header(folder, _empty_header(identity))
            store = WritableStore(folder)
        _refuse_other_system(store, identity)
        yield store


def _empty_header(system: disk.Identity) -> disk.Header:
    nothing = disk.Extent()
    return disk.Header(format=1, system=system, dimension=0, entries=nothing, vectors=nothing)


def _refuse_other_system(store: Store, system: disk.Identity) -> None:
    if store.header.system == system:
        return
    if store.name != system.name:
        what = f"This store holds embeddings of {store.name!r}, not of {system.name!r}."
    else:
        changed = {key for key, _ in store.provenance.items() ^ system.provenance.items()}
        what = (
            f"This store was made with another version of {store.name!r} "
            f"(it differs in: {', '.join(sorted(changed)) or 'metric'})."
        )
    raise refuse(what, "Name another folder: a store holds one system.", store.folder)


@contextmanager
def _refusing_disk_faults(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise refuse(
            f"The store cannot be used ({error.strerror}). What it held is kept.",
            "Check the disk's free space and the folder's permissions, then run this again.",
            folder,
        ) from error
