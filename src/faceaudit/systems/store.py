"""The store: what one system made of each image, by the SHA-256 of the image's bytes.

On disk it is two files that only grow, and a header that says how much of each counts. New bytes
reach the disk before the header that counts them, and the header is replaced in one step. Whenever
a writer stops, the store is therefore as the last header describes it, and readers need no lock.
Only erasure writes the files anew, all three in one step and under the writer's lock.
"""

import gc
import json
import os
import shlex
import zlib
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, NonNegativeInt

from faceaudit.embedding_metrics import EmbeddingMetric
from faceaudit.errors import InputError, Problem, Problems, refuse
from faceaudit.files import (
    LOCK_NAME,
    REWRITE,
    clear_drafts,
    open_to_append,
    private_folder,
    read_json,
    refuse_pickle,
    sole_writer,
    write_private,
)
from faceaudit.inputs.embeddings import Embeddings
from faceaudit.systems.batches import UNREADABLE, Outcome
from faceaudit.systems.protocol import System
from faceaudit.systems.quality import RECORDED
from faceaudit.text import listing

HEADER = "store.json"
ENTRIES = "entries.jsonl"
VECTORS = "vectors.f32"
COUNTED = "faces: "
"""What starts the text that says how many faces an image shows."""
CENTRAL = ":central"
"""After an image's SHA-256, it names the central face, where that is not the largest."""
_FLOAT = np.dtype("<f4")
_ROWS_AT_ONCE = 2**15


class Identity(BaseModel):
    """The system whose embeddings a store holds."""

    name: str
    metric: EmbeddingMetric
    provenance: dict[str, str]


class Extent(BaseModel):
    """The part of a file that counts: its length in bytes, and their checksum."""

    size: NonNegativeInt = 0
    crc32: int = 0


class Header(BaseModel):
    """The content of ``store.json``: the system, and how much of each file counts."""

    format: Literal[1]
    system: Identity
    dimension: NonNegativeInt  # 0 until the system has been run
    entries: Extent
    vectors: Extent


def is_store(path: Path) -> bool:
    return os.path.isfile(path / HEADER)  # noqa: PTH113 (Path.is_file raises if access is denied)


def is_unused(folder: Path) -> bool:
    """Whether a folder holds no more than a run leaves when killed before its first header."""
    return all(
        file.name == LOCK_NAME or file.name.startswith(f".{HEADER}") for file in folder.iterdir()
    )


def damaged(file: Path) -> InputError:
    """The error for a file of the store that is not as it was written."""
    return refuse(
        "This file of the store is damaged or missing.",
        "Restore the store from a copy, or delete its folder and run faceaudit embed again.",
        file,
    )


def read_header(folder: Path) -> Header:
    """Read ``store.json``. A damaged one, or one of a later format, is refused."""
    try:
        fields = read_json(folder / HEADER)
        if fields["format"] <= 1:
            return Header.model_validate(fields)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder / HEADER) from error
    raise refuse(
        f"This store has format {fields['format']}, and this faceaudit reads only format 1.",
        "Use the newer faceaudit that wrote it, or embed into another folder.",
        folder,
    )


def write_header(folder: Path, header: Header) -> None:
    write_private(folder / HEADER, header.model_dump_json(indent=2).encode() + b"\n")


def verify(file: Path, extent: Extent) -> None:
    """Refuse a file unless the part that counts is as it was written."""
    if extent.size and not (file.is_file() and file.stat().st_size >= extent.size):
        raise damaged(file)
    crc32 = 0
    for piece in read_pieces(file, extent):
        crc32 = zlib.crc32(piece, crc32)
    if crc32 != extent.crc32:
        raise damaged(file)


def read_pieces(file: Path, extent: Extent, size: int = 2**20) -> Iterator[bytes]:
    """The part of a file that counts, a piece at a time."""
    if extent.size:
        with file.open("rb") as stream:
            for start in range(0, extent.size, size):
                yield stream.read(min(size, extent.size - start))


def append(file: Path, extent: Extent, content: bytes) -> Extent:
    """Write after the part that counts, over whatever an interrupted run left there."""
    with open_to_append(file) as stream:
        stream.truncate(extent.size)
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    return Extent(size=extent.size + len(content), crc32=zlib.crc32(content, extent.crc32))


class Photo(NamedTuple):
    """An image to embed or look up, and whom it is filed under."""

    file: Path
    sha256: str
    subject: str | None


class Entry(NamedTuple):
    """One line of ``entries.jsonl``: an image, its subject, and its row or why it has none."""

    sha256: str
    subject: str | None
    outcome: Outcome
    second: bool = False
    """Whether a second detector found the face. It is written only when true."""


Measuring = Literal["none", "new", "all"]
"""Which photographs to measure: none, those being embedded, or the stored ones too."""


def measured(entry: Entry, measures: str | None, faces: int | None = None) -> list[Entry]:
    """An image's lines: its measures and its count of faces, if known, and then its entry.

    The first two stand in the place of an outcome. An image's last outcome is the one that counts,
    so a reader that knows nothing of measures passes over them, and erases them with the image.
    """
    texts = [measures, f"{COUNTED}{faces}" if faces else None]
    return [*(Entry(entry.sha256, entry.subject, text) for text in texts if text), entry]


def lines_of(entries: Iterable[Entry]) -> bytes:
    """The entries as JSON lines."""
    return "".join(json.dumps(e if e.second else e[:3]) + "\n" for e in entries).encode()


class Index:
    """What some entries say of each image, by its SHA-256."""

    def __init__(self) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.subjects: dict[str, str | None] = {}
        self.second: set[str] = set()
        self.measures: dict[str, str] = {}
        self.faces: dict[str, int] = {}

    def vectors(self) -> NDArray[np.float32]:
        raise NotImplementedError

    def uncounted(self, sha256: str) -> bool:
        """Whether an image is embedded, with no record of how many faces it shows."""
        return isinstance(self.outcomes.get(sha256), int) and sha256 not in self.faces

    def embeddings(self, hashes: Sequence[str], central: bool = False) -> Embeddings:
        """One item for each image. Central faces are taken for all the images, or for none."""
        central = central and not any(map(self.uncounted, hashes))
        keys, measures = hashes, self.measures
        if central:
            others = {one: one + CENTRAL for one in hashes if one + CENTRAL in self.outcomes}
            keys = [others.get(one, one) for one in hashes]
            measures = measures | {one: measures.get(key, RECORDED) for one, key in others.items()}
        # Only a file that could not be opened has no outcome.
        outcomes = [self.outcomes.get(key, UNREADABLE) for key in keys]
        return Embeddings(
            self.vectors(),
            np.array([row if isinstance(row, int) else -1 for row in outcomes], dtype=np.int64),
            {item: reason for item, reason in enumerate(outcomes) if isinstance(reason, str)},
            sum(key in self.second for key in keys),
            measures=measures,
            faces=[self.faces.get(one) for one in hashes],
            central=central,
        )

    def _note(self, entries: Iterable[Entry]) -> None:
        for sha256, subject, outcome, *second in entries:
            if isinstance(outcome, str) and outcome.startswith(RECORDED):
                self.measures[sha256] = outcome
                continue
            if isinstance(outcome, str) and outcome.startswith(COUNTED):
                self.faces[sha256] = int(outcome.removeprefix(COUNTED))
                continue
            self.outcomes[sha256] = outcome
            self.subjects[sha256] = subject
            if any(second):
                self.second.add(sha256)


class Store(Index):
    """A store's header and entries. It stays true for as long as the writer's lock is held.

    It keeps no map of the vectors, since Windows will not replace or shorten a mapped file.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.header = header = read_header(folder)
        self.name = header.system.name
        self.metric = header.system.metric
        self.provenance = header.system.provenance
        verify(folder / ENTRIES, header.entries)
        verify(folder / VECTORS, header.vectors)

        self._note(self.entries())
        self.count = sum(isinstance(outcome, int) for outcome in self.outcomes.values())
        if self.count * header.dimension * _FLOAT.itemsize != header.vectors.size:
            raise damaged(folder / HEADER)

    @property
    def dimension(self) -> int:
        return self.header.dimension

    def entries(self) -> Any:
        """Each line's fields, as in ``Entry``. An image has a line for each time it was filed."""
        lines = b"".join(read_pieces(self.folder / ENTRIES, self.header.entries))
        # As one JSON array, the lines are parsed several times as fast as one by one.
        return json.loads(b"[" + lines.rstrip().replace(b"\n", b",") + b"]")

    def vectors(self) -> NDArray[np.float32]:
        shape = (self.count, self.dimension)
        if not self.count:  # An empty file cannot be mapped.
            return np.empty(shape, dtype=_FLOAT)
        return np.memmap(self.folder / VECTORS, dtype=_FLOAT, mode="r", shape=shape)

    def lookup(
        self, photos: Sequence[Photo], measure: Measuring = "none", central: bool = False
    ) -> Embeddings:
        """One item for each photo, in order. Refuses photos that were never embedded.

        Where ``all`` are to be measured, it refuses faces that never were.
        """
        detector = self.provenance.get("detector", "hog")
        flag = "" if detector == "hog" else f"--detector {shlex.quote(detector)} "
        command = (
            f"faceaudit embed MANIFEST --system {shlex.quote(self.name)} {flag}"
            f"-o {shlex.quote(str(self.folder))}"
        )
        fix = f"Give the audit --system beside --store, which embeds fillers too. Or run: {command}"
        Problems(
            Problem("This image is not in the store, or has changed since.", fix, photo.file)
            for photo in photos
            if photo.sha256 not in self.outcomes
        ).raise_any()
        hashes = [photo.sha256 for photo in photos]
        unmeasured = set(hashes) - self.measures.keys() if measure == "all" else ()
        if lacking := sum(isinstance(self.outcomes[sha256], int) for sha256 in unmeasured):
            raise refuse(
                f"This store has no measures, such as sharpness, for {lacking:,} of the images.",
                "To add them without embedding again, give the audit --system beside --store. "
                f"Or run: {command}",
                self.folder,
            )
        return self.embeddings(hashes, central)

    def everything(self) -> tuple[Embeddings, list[str | None], list[str]]:
        """Each image once, with the subject that it was last filed under, and its SHA-256."""
        hashes = [key for key in self.outcomes if not key.endswith(CENTRAL)]
        return self.embeddings(hashes), [self.subjects[one] for one in hashes], hashes


class Snapshot(Store):
    """A store as it was when opened, for a reader who holds no lock."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._mapped = super().vectors()  # Now, since erasure may put another file in its place.

    def vectors(self) -> NDArray[np.float32]:
        return self._mapped


class WritableStore(Store):
    """A store under its writer's lock. Each change is on disk when its method returns."""

    def add(self, entries: Sequence[Entry], vectors: NDArray[np.float32]) -> None:
        """Keep new embeddings, whose rows follow on from ``count``, and entries for them."""
        header = self.header.model_copy()
        header.dimension = header.dimension or vectors.shape[1]
        lines = lines_of(entries)
        numbers = vectors.astype(_FLOAT).tobytes()
        with _refusing_disk_faults(self.folder):
            header.vectors = append(self.folder / VECTORS, header.vectors, numbers)
            header.entries = append(self.folder / ENTRIES, header.entries, lines)
            write_header(self.folder, header)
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
    if not is_store(path):
        refuse_pickle(path)
        raise refuse(
            "There is no store here that you may read.",
            "Name a folder that faceaudit embed has written.",
            path,
        )
    with _refusing_disk_faults(path):
        REWRITE.recover(path)
        return Snapshot(path)


@contextmanager
def writing_store(folder: Path, system: System) -> Iterator[WritableStore]:
    """Hold the store of ``system`` in ``folder``, starting one if the folder is new or empty."""
    if not system.provenance:
        raise refuse(
            f"The system {system.name!r} has no provenance, so a store would go on using its old "
            "embeddings after its weights had changed.",
            "Audit it without --store, or give an object with name, metric, embed and a provenance "
            "such as {'weights': '<their SHA-256>'}. For a function, give embed() a revision. A "
            "store that is already made can be read with --store alone.",
            folder,
        )
    identity = Identity(name=system.name, metric=system.metric, provenance=dict(system.provenance))
    refuse_pickle(folder)
    private_folder(folder)
    with ExitStack() as held:
        with _refusing_disk_faults(folder):
            # Checked before locking, so that nothing is left in a folder that is not ours.
            if not (is_unused(folder) or is_store(folder)):
                raise refuse(
                    "This folder holds other files and is not a store.",
                    "Name a new or empty folder.",
                    folder,
                )
            held.enter_context(sole_writer(folder))
            REWRITE.finish(folder)
            clear_drafts(folder / HEADER)
            if not is_store(folder):
                write_header(folder, _empty_header(identity))
            store = WritableStore(folder)
        _refuse_other_system(store, identity)
        yield store


def _empty_header(system: Identity) -> Header:
    nothing = Extent()
    return Header(format=1, system=system, dimension=0, entries=nothing, vectors=nothing)


def _refuse_other_system(store: Store, system: Identity) -> None:
    """Refuse to add to a store that another system, or another version of it, made."""
    if store.header.system == system:
        return
    fix = "Name another folder: a store holds one system."
    if store.name != system.name:
        what = f"This store holds embeddings of {store.name!r}, not of {system.name!r}."
    else:
        changed = {key for key, _ in store.provenance.items() ^ system.provenance.items()}
        what = (
            f"This store was made with another version of {store.name!r} "
            f"(it differs in: {', '.join(sorted(changed)) or 'metric'})."
        )
        weights = [key for key in store.provenance if f"{key} licence" in store.provenance]
        if "detector" not in changed and set(weights) - system.provenance.keys():
            fix += f" Or, to add to this one, give --models a folder with only {listing(weights)}."
    raise refuse(what, fix, store.folder)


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


def images_of(store: Store, ids: Set[str]) -> set[str]:
    """Every image that was ever filed under one of ``ids``, whoever it is filed under now."""
    return {key.removesuffix(CENTRAL) for key, filed, *_ in store.entries() if filed in ids}


def twins_of(store: Store, images: Set[str]) -> list[str | None]:
    """The subject of each other image whose embedding equals that of one of ``images``.

    Such an image is probably a copy that was saved again.
    """
    rows = {
        row: sha256.removesuffix(CENTRAL)
        for sha256, row in store.outcomes.items()
        if isinstance(row, int)
    }
    theirs = [row for row, sha256 in rows.items() if sha256 in images]
    if not theirs:
        return []
    vectors = store.vectors()
    wanted = {vectors[row].tobytes() for row in theirs}
    return [
        store.subjects[rows[row]]
        for row in np.flatnonzero(np.isin(vectors[:, 0], vectors[theirs, 0])).tolist()
        if row in rows and rows[row] not in images and vectors[row].tobytes() in wanted
    ]


def erase_images(store: Store, images: Set[str]) -> None:
    """Write the store again without ``images``. The others keep their order and their history."""
    images = {*images, *(sha256 + CENTRAL for sha256 in images)}
    rows = sorted(
        row
        for sha256, row in store.outcomes.items()
        if isinstance(row, int) and sha256 not in images
    )
    moved: dict[int | str, int] = {row: place for place, row in enumerate(rows)}
    entries = [
        Entry(sha256, subject, moved.get(outcome, outcome), *second)
        for sha256, subject, outcome, *second in store.entries()
        if sha256 not in images
    ]
    header = store.header.model_copy()
    gc.collect()  # A reader that is garbage may still map the vectors, which would stop Windows.
    with REWRITE.writing(store.folder) as draft:
        header.entries = append(draft / ENTRIES, Extent(), lines_of(entries))
        header.vectors = append(draft / VECTORS, Extent(), b"")
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            numbers = store.vectors()[rows[start : start + _ROWS_AT_ONCE]].tobytes()
            header.vectors = append(draft / VECTORS, header.vectors, numbers)
        write_header(draft, header)


def cut_tails(store: Store) -> list[Path]:
    """Drop what an interrupted run wrote past the part that counts. Gives the files cut."""
    extents = {ENTRIES: store.header.entries, VECTORS: store.header.vectors}
    cut = []
    for name, extent in extents.items():
        file = store.folder / name
        if file.exists() and file.stat().st_size > extent.size:
            os.truncate(file, extent.size)
            cut.append(file)
    return cut
