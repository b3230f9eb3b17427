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
from faceaudit.inputs.images import NO_FACE
from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import listing
from faceaudit.systems.batches import CENTRAL, UNREADABLE, Finding, Photo
from faceaudit.systems.protocol import System
from faceaudit.systems.quality import RECORDED

HEADER = "store.json"
ENTRIES = "entries.jsonl"
VECTORS = "vectors.f32"
COUNTED = "faces: "
"""What starts the text that says how many faces an image shows."""
_FLOAT = np.dtype("<f4")
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 2**15, 2**20

Measuring = Literal["none", "new", "all"]
"""Which photographs to measure: none, those being embedded, or the stored ones too."""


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


class Entry(NamedTuple):
    """One line of ``entries.jsonl``. An image has one for each time that it was filed."""

    sha256: str
    subject: str | None
    outcome: int | str
    """The row of its embedding, or the reason why it has none.

    Its measures and its count of faces stand here too, in lines before that one. An image's last
    outcome is the one that counts, so a reader that knows nothing of measures passes over them,
    and erases them with the image.
    """
    second: bool = False
    """Whether a second detector found the face. It is written only when true."""


class MemoryStore:
    """What the system ``name`` made of each image. It serves where nothing is to be written."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.count = self.dimension = 0  # Of the embeddings.
        self.outcomes: dict[str, int | str] = {}
        self.subjects: dict[str, str | None] = {}
        self.second: set[str] = set()
        self.measures: dict[str, str] = {}
        self.faces: dict[str, int] = {}
        self._numbers = bytearray()

    def vectors(self) -> NDArray[np.float32]:
        return np.frombuffer(self._numbers, _FLOAT).reshape(self.count, self.dimension)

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

    def add(self, findings: Iterable[Finding]) -> None:
        """Keep what was found. A face that is here already keeps its embedding and its subject."""
        entries: list[Entry] = []
        rows: list[NDArray[np.float32]] = []
        for found in findings:
            key, vector = found.key, found.vector
            if vector is not None:
                self._fix_dimension(len(vector))
            if key in self.outcomes:
                entry = self._filed_under(key, self.subjects[key])
            elif vector is None or np.isnan(vector[0]):
                entry = Entry(key, found.subject, UNREADABLE if vector is None else NO_FACE)
            else:
                entry = Entry(key, found.subject, self.count + len(rows), found.second)
                rows.append(vector)
            texts = [found.measures, f"{COUNTED}{found.faces}" if found.faces else None]
            entries += [*(Entry(key, entry.subject, text) for text in texts if text), entry]
        self._write(entries, np.array(rows, _FLOAT).tobytes())
        self.count += len(rows)

    def refile(self, photos: Iterable[Photo]) -> None:
        """Record each stored image that now comes under another subject than before."""
        entries = dict.fromkeys(
            self._filed_under(sha256, subject)
            for _, sha256, subject in photos
            if sha256 in self.outcomes and subject not in (None, self.subjects[sha256])
        )
        if entries:
            self._write(list(entries), b"")

    def _filed_under(self, key: str, subject: str | None) -> Entry:
        return Entry(key, subject, self.outcomes[key], key in self.second)

    def _fix_dimension(self, length: int) -> None:
        if self.dimension not in (0, length):
            raise refuse(
                f"The system {self.name!r} gave embeddings of length {self.dimension}, and now of "
                f"{length}.",
                "Make every row of embed() the same length, rows of NaN too.",
            )
        self.dimension = length

    def _write(self, entries: list[Entry], numbers: bytes) -> None:
        self._numbers += numbers
        self._note(entries)

    def _note(self, entries: Iterable[Entry]) -> None:
        for sha256, subject, outcome, *second in entries:
            if isinstance(outcome, str) and outcome.startswith(RECORDED):
                self.measures[sha256] = outcome
            elif isinstance(outcome, str) and outcome.startswith(COUNTED):
                self.faces[sha256] = int(outcome.removeprefix(COUNTED))
            else:
                self.outcomes[sha256], self.subjects[sha256] = outcome, subject
                if any(second):
                    self.second.add(sha256)


class Store(MemoryStore):
    """A store on disk. It stays true, and may be added to, while the writer's lock is held.

    A reader who holds no lock takes a ``snapshot``, which maps the vectors at once, since erasure
    may put another file in their place. A writer keeps no map, since Windows will not replace or
    shorten a mapped file.
    """

    def __init__(self, folder: Path, *, snapshot: bool = False) -> None:
        self.folder = folder
        self.header = header = _read_header(folder)
        super().__init__(header.system.name)
        self.metric, self.provenance = header.system.metric, header.system.provenance
        _verify(folder / ENTRIES, header.entries)
        _verify(folder / VECTORS, header.vectors)

        self._note(self.entries())
        self.count = sum(isinstance(outcome, int) for outcome in self.outcomes.values())
        self.dimension = header.dimension
        if self.count * self.dimension * _FLOAT.itemsize != header.vectors.size:
            raise _damaged(folder / HEADER)
        self._mapped = self._map() if snapshot else None

    def entries(self) -> Any:
        """Each line's fields, as in ``Entry``."""
        lines = b"".join(_read_pieces(self.folder / ENTRIES, self.header.entries))
        # As one JSON array, the lines are parsed several times as fast as one by one.
        return json.loads(b"[" + lines.rstrip().replace(b"\n", b",") + b"]")

    def vectors(self) -> NDArray[np.float32]:
        return self._map() if self._mapped is None else self._mapped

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

    @property
    def images(self) -> list[str]:
        """The SHA-256 of each image, once."""
        return [key for key in self.outcomes if not key.endswith(CENTRAL)]

    def everything(self) -> tuple[Embeddings, list[str | None], list[str]]:
        """Each image once, with the subject that it was last filed under, and its SHA-256."""
        hashes = self.images
        return self.embeddings(hashes), [self.subjects[one] for one in hashes], hashes

    def _map(self) -> NDArray[np.float32]:
        shape = (self.count, self.dimension)
        if not self.count:  # An empty file cannot be mapped.
            return np.empty(shape, dtype=_FLOAT)
        return np.memmap(self.folder / VECTORS, dtype=_FLOAT, mode="r", shape=shape)

    def _write(self, entries: list[Entry], numbers: bytes) -> None:
        """The change is on disk when this returns."""
        header = self.header.model_copy(update={"dimension": self.dimension})
        with _refusing_disk_faults(self.folder):
            self.header = _extend(self.folder, header, entries, [numbers])
        self._note(entries)


def is_store(path: Path) -> bool:
    return os.path.isfile(path / HEADER)  # noqa: PTH113 (Path.is_file raises if access is denied)


def open_store(path: Path) -> Store:
    """Open a store for reading, while a run may be adding to it."""
    if not is_store(path):
        refuse_pickle(path)
        what = "There is no store here that you may read."
        raise refuse(what, "Name a folder that faceaudit embed has written.", path)
    with _refusing_disk_faults(path):
        REWRITE.recover(path)
        return Store(path, snapshot=True)


@contextmanager
def writing_store(folder: Path, system: System) -> Iterator[Store]:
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
            if not (_is_unused(folder) or is_store(folder)):
                what = "This folder holds other files and is not a store."
                raise refuse(what, "Name a new or empty folder.", folder)
            held.enter_context(sole_writer(folder))
            REWRITE.finish(folder)
            clear_drafts(folder / HEADER)
            if not is_store(folder):
                _write_header(folder, _empty_header(identity))
            store = Store(folder)
        _refuse_other_system(store, identity)
        yield store


def _is_unused(folder: Path) -> bool:
    """Whether a folder holds no more than a run leaves when killed before its first header."""
    return all(
        file.name == LOCK_NAME or file.name.startswith(f".{HEADER}") for file in folder.iterdir()
    )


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
    starts = range(0, len(rows) or 1, _ROWS_AT_ONCE)  # The file is replaced even if it is emptied.
    numbers = (store.vectors()[rows[at : at + _ROWS_AT_ONCE]].tobytes() for at in starts)
    gc.collect()  # A reader that is garbage may still map the vectors, which would stop Windows.
    with REWRITE.writing(store.folder) as draft:
        _extend(draft, _empty_header(store.header.system, store.dimension), entries, numbers)


def cut_tails(store: Store) -> list[Path]:
    """Drop what an interrupted run wrote past the part that counts. Gives the files cut."""
    cut = []
    for name, extent in (ENTRIES, store.header.entries), (VECTORS, store.header.vectors):
        file = store.folder / name
        if file.exists() and file.stat().st_size > extent.size:
            os.truncate(file, extent.size)
            cut.append(file)
    return cut


def _empty_header(system: Identity, dimension: int = 0) -> Header:
    return Header(format=1, system=system, dimension=dimension, entries=Extent(), vectors=Extent())


def _read_header(folder: Path) -> Header:
    """Read ``store.json``. A damaged one, or one of a later format, is refused."""
    try:
        fields = read_json(folder / HEADER)
        if fields["format"] <= 1:
            return Header.model_validate(fields)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder / HEADER) from error
    raise refuse(
        f"This store has format {fields['format']}, and this faceaudit reads only format 1.",
        "Use the newer faceaudit that wrote it, or embed into another folder.",
        folder,
    )


def _write_header(folder: Path, header: Header) -> None:
    write_private(folder / HEADER, header.model_dump_json(indent=2).encode() + b"\n")


def _damaged(file: Path) -> InputError:
    """The error for a file of the store that is not as it was written."""
    return refuse(
        "This file of the store is damaged or missing.",
        "Restore the store from a copy, or delete its folder and run faceaudit embed again.",
        file,
    )


def _verify(file: Path, extent: Extent) -> None:
    """Refuse a file unless the part that counts is as it was written."""
    if extent.size and not (file.is_file() and file.stat().st_size >= extent.size):
        raise _damaged(file)
    crc32 = 0
    for piece in _read_pieces(file, extent):
        crc32 = zlib.crc32(piece, crc32)
    if crc32 != extent.crc32:
        raise _damaged(file)


def _read_pieces(file: Path, extent: Extent) -> Iterator[bytes]:
    """The part of a file that counts, a piece at a time."""
    if extent.size:
        with file.open("rb") as stream:
            for start in range(0, extent.size, _BYTES_AT_ONCE):
                yield stream.read(min(_BYTES_AT_ONCE, extent.size - start))


def _extend(folder: Path, header: Header, entries: list[Entry], numbers: Iterable[bytes]) -> Header:
    """Add to both files, and only then write the header that counts what was added."""
    for piece in numbers:
        header.vectors = _append(folder / VECTORS, header.vectors, piece)
    lines = "".join(json.dumps(one if one.second else one[:3]) + "\n" for one in entries)
    header.entries = _append(folder / ENTRIES, header.entries, lines.encode())
    _write_header(folder, header)
    return header


def _append(file: Path, extent: Extent, content: bytes) -> Extent:
    """Write after the part that counts, over whatever an interrupted run left there."""
    with open_to_append(file) as stream:
        stream.truncate(extent.size)
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    return Extent(size=extent.size + len(content), crc32=zlib.crc32(content, extent.crc32))
