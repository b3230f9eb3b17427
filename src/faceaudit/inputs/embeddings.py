"""Embeddings that users bring: an array, a ``.npy`` file, or a folder of MegaFace's feature files.

MegaFace has one small file for each image, named as the image is plus an ending. It holds an OpenCV
matrix: four int32 (rows, columns, stride, type), then the values. The stride is ignored, since
common writers give four bytes a value even for float64.
"""

import hashlib
import io
import os
import re
import struct
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import InputError, Problem, Problems, refuse, unreadable
from faceaudit.files import IS_PICKLE, PICKLE, first_bytes, reading, refuse_pickle, walk
from faceaudit.inputs.images import IMAGE_SUFFIXES, NO_FACE
from faceaudit.inputs.manifest import COLUMNS, Manifest
from faceaudit.inputs.tables import ROW, SHOWN, and_more
from faceaudit.memory import InMemory, Input, unmasked
from faceaudit.notes import Note, count, for_board, if_any, listing

BLOCK_VALUES = 2**18
MAX_DIMENSIONS = 65_536
ROUNDING = 1e-3
"""Of an embedding's length: room for a GPU's rounding, and far below what tells people apart."""
SAVE_AGAIN = "Save one array of numbers with numpy.save, one row per image."
GIVE_ROWS = "Give one row of numbers per image, all of one length."
NOT_NONE = "Use a row of NaN, not None, where no face was found."
TRANSPOSE = "Transpose it, if it has one column per image."
_LOAD_ERRORS = (OSError, ValueError, EOFError, OverflowError, SyntaxError, TokenError, TypeError)
FAULTS = ("is all zeros", "holds an infinite value", "is partly NaN")

HEADER = struct.Struct("<4i")
FLOAT32, FLOAT64 = np.dtype("<f4"), np.dtype("<f8")
TYPES: dict[int, np.dtype[Any]] = {5: FLOAT32, 6: FLOAT64}
IMAGE_NAME = rf"(?i).*(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})(?![a-z])"

NO_FILE = "no feature file"
USUAL_BYTES = 2**14
MAX_BYTES = HEADER.size + MAX_DIMENSIONS * FLOAT64.itemsize
WRITE_AGAIN = "Write it again: four int32 (values, 1, stride, 5), then the values as float32."
NOISE_DIMENSIONS, NOISE_MARK = 513, 100


@dataclass(frozen=True)
class Embeddings:
    """The embeddings of a list of items, some of which may have none.

    ``vectors`` has one embedding a row and may be memory-mapped. ``rows`` gives each item's row
    in it, or -1 where the item has no embedding; ``reasons`` says why, by the item's index.
    """

    vectors: NDArray[np.floating[Any]]
    rows: NDArray[np.int64]
    reasons: dict[int, str]
    by_second_detector: int = 0
    """How many of the items have a face that the first detector missed and a second found."""
    reused: int = 0
    """How many of the items a store already held, when a system was run on them."""
    measures: Mapping[str, str] = field(default_factory=dict)
    """What has been measured of photographs, as text, by their SHA-256."""
    faces: Sequence[int | None] = ()
    """How many faces each item's picture shows, if a system or a store says."""
    central: bool = False
    """Whether each picture's central face was taken, and not its largest."""


def alike(ours: NDArray[Any], theirs: NDArray[Any], metric: str) -> NDArray[np.bool_]:
    """For each of our embeddings and each of theirs, whether they differ only by rounding."""
    room = max(ROUNDING, 2 * float(np.finfo(ours.dtype).eps))
    a, b = (np.array(side, np.float64) for side in (ours, theirs))
    if metric == "cosine":
        a, b = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (a, b))
    lengths = (a * a).sum(axis=1)[:, None]
    return np.asarray(lengths + (b * b).sum(axis=1) - 2 * a @ b.T <= room**2 * lengths)


def read_embeddings(path: Input, *, manifest: Manifest | None = None) -> Embeddings:
    """An array with one row per item, where a row of NaN means that no face was found.

    A ``.npy`` file is mapped. Floats keep their type, byte order and memory order.
    """
    vectors = _from_memory(path) if isinstance(path, InMemory) else _map(path)
    problems = Problems()
    if manifest is not None and len(vectors) != (wanted := manifest.frame.height):
        what = (
            f"This array has {count(len(vectors), 'row')}, but {manifest.path.name} has {wanted:,}."
        )
        fix = "Give one row per manifest row, in order, with a row of NaN where no face was found."
        problems.append(Problem(what, TRANSPOSE if vectors.shape[1] == wanted else fix, path))
        manifest = None  # Its rows say nothing about this array's.

    def problem(row: int, fault: str) -> Problem:
        name = f"Array row {row} (counting from 0)"
        if manifest and manifest.path.is_dir():
            name += f", for {manifest.frame['path'][row]!r},"
        elif manifest:
            name += f", for row {manifest.frame[ROW][row]} of {manifest.path.name},"
        fix = "Embed the image again, or fill the whole row with NaN if no face was found."
        return Problem(f"{name} {fault}.", fix, path)

    return _checked(path, vectors, np.arange(len(vectors), dtype=np.int64), problem, problems)


def _map(path: Path) -> NDArray[Any]:
    """A ``.npy`` file as mapped floats. Integers are turned into floats on disk."""
    with reading(path), path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if start != np.lib.format.MAGIC_PREFIX:
        refuse_pickle(path)
        kind = "an archive such as .npz, not" if start.startswith(b"PK") else "not"
        raise refuse(f"This file is {kind} a .npy array.", SAVE_AGAIN, path)
    try:
        array: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except _LOAD_ERRORS as error:
        # Windows says "not enough memory" when asked to map more than a file holds.
        if isinstance(error, OSError) and getattr(error, "winerror", None) != 8:
            raise unreadable(path, error) from error
        if "Python objects" in str(error):
            what = "This array holds Python objects, which are never unpickled."
            raise refuse(what, f"{SAVE_AGAIN} {NOT_NONE}", path) from error
        what = "This array is truncated or damaged."
        raise refuse(what, "Copy or save it again.", path) from error
    _check_form(path, array, SAVE_AGAIN)
    if array.dtype.kind == "f":
        return array
    dtype = np.promote_types(array.dtype, np.float32)
    with _spool(path) as spool:
        for block in _blocks(array):
            spool.write(array[block].astype(dtype).tobytes())
        spool.flush()
        return np.memmap(spool, dtype, "r", shape=array.shape)


def _from_memory(source: InMemory) -> NDArray[np.floating[Any]]:
    """The caller's numbers as floats that cannot be written to, copied only if they must be."""
    if labels := sorted(source.columns & {"id", *COLUMNS}):
        what = f"The column {labels[0]!r} would be read as part of each embedding."
        raise refuse(what, "Give the columns of numbers alone.", source)
    data = source.data
    try:
        array = np.asarray(unmasked(data))
        if array.dtype == object:  # As a data frame's column of embeddings is.
            array = np.array(array.tolist(), np.float64)
    except (TypeError, ValueError, RuntimeError) as error:  # The last is a torch tensor's.
        raise refuse(
            f"This {type(data).__name__} cannot be read as an array ({str(error).rstrip('.')}).",
            f"{GIVE_ROWS} {NOT_NONE}"
            + " A table of images needs a column 'path'." * bool(source.columns),
            source,
        ) from error
    _check_form(source, array, GIVE_ROWS)
    if array.dtype.kind != "f":
        array = array.astype(np.promote_types(array.dtype, np.float32))
    vectors = (array if array.flags.forc else np.ascontiguousarray(array)).view()
    vectors.flags.writeable = False
    # Of the values, whatever their type: a list and the float32 array that it came from are alike.
    sha256 = hashlib.sha256(str(vectors.shape).encode())
    for block in _blocks(vectors):
        values = vectors[block].astype("<f8", order="C")
        values[np.isnan(values)] = np.nan
        sha256.update(values.data)
    source.sha256 = sha256.hexdigest()
    return vectors


def _check_form(path: Input, array: NDArray[Any], fix: str) -> None:
    """Refuse an array that is not rows of numbers."""
    shape = f"This array has the shape {array.shape}"
    if array.dtype.kind not in "fiu" or array.itemsize > 8:
        raise refuse(f"This array holds {array.dtype}, not floats or integers.", fix, path)
    if array.ndim != 2 or not array.size:
        raise refuse(f"{shape}, not (images, dimensions).", fix, path)
    if array.shape[1] > MAX_DIMENSIONS:
        raise refuse(f"{shape}, past the limit of {MAX_DIMENSIONS:,} dimensions.", TRANSPOSE, path)


@contextmanager
def _spool(source: Path) -> Iterator[IO[bytes]]:
    """A private and nameless file to gather embeddings in, since they may not fit in memory."""
    try:
        with tempfile.TemporaryFile(buffering=2**20) as file:
            yield file
    except OSError as error:
        what = f"These embeddings cannot be gathered as floats on disk ({error.strerror})."
        fix = "Make room in the temporary folder, or set TMPDIR to another."
        raise refuse(what, fix, source) from error


def _blocks(array: NDArray[Any]) -> Iterator[slice]:
    step = BLOCK_VALUES // array.shape[1]
    return (slice(start, start + step) for start in range(0, len(array), step))


def _checked(
    path: Input,
    vectors: NDArray[np.floating[Any]],
    rows: NDArray[np.int64],
    problem: Callable[[int, str], Problem],
    problems: Problems,
) -> Embeddings:
    """The embeddings of items that have these ``rows``, or -1 for want of a file.

    A row of NaN has no face. Each row with one of ``FAULTS`` is refused as ``problem`` words it.
    """
    all_nan, *faulty = _scan(vectors)
    for fault, found in zip(FAULTS, map(np.flatnonzero, faulty), strict=True):
        problems += [problem(int(row), fault) for row in found[:SHOWN]] + and_more(path, len(found))
    problems.raise_any()
    no_face = (rows >= 0) & all_nan[rows]
    reasons = dict.fromkeys(np.flatnonzero(rows < 0).tolist(), NO_FILE)
    reasons |= dict.fromkeys(np.flatnonzero(no_face).tolist(), NO_FACE)
    rows[no_face] = -1
    return Embeddings(vectors, rows, reasons)


def _scan(vectors: NDArray[np.floating[Any]]) -> NDArray[np.bool_]:
    """Four masks over the rows: all NaN, then each of ``FAULTS``.

    Without its sign, a float's bits sort as its size does, with infinity and NaN on top. So one
    integer maximum clears a row, which is quick for float16 too.
    """
    bits = np.dtype(vectors.dtype.str.replace("f", "u"))
    infinity = np.array(np.inf, vectors.dtype).view(bits)
    no_sign = np.iinfo(bits).max >> 1
    masks = np.zeros((4, len(vectors)), dtype=np.bool_)
    for block in _blocks(vectors):
        sizes = np.asarray(vectors[block]).view(bits) & no_sign
        largest = sizes.max(axis=1)
        some_nan = largest > infinity
        all_nan = some_nan & (sizes.min(axis=1) > infinity) if some_nan.any() else some_nan
        masks[:, block] = all_nan, largest == 0, largest == infinity, some_nan & ~all_nan
    return masks


def read_features(
    folder: Path, paths: Sequence[str] | None, ending: str | None
) -> tuple[Embeddings, list[Note], str]:
    """The embeddings in ``folder / (path + ending)``, notes, and a SHA-256 of the contents.

    With no ``paths``, every feature file below the folder is read, in sorted order. With no
    ``ending``, the files must have only one.
    """
    if not folder.is_dir():
        raise refuse("This is not a folder.", "Name the folder of feature files.", folder)
    names = _every_file(folder, ending) if paths is None else _listed_files(folder, paths, ending)
    with _spool(folder) as spool:
        vectors, present, sha256 = _gather(folder, names, spool, FLOAT32)

    def problem(row: int, fault: str) -> Problem:
        fix = "Embed the image again, or remove the file if no face was found."
        return Problem(f"This feature {fault}.", fix, folder / names[present[row]])

    rows = np.full(len(names), -1, dtype=np.int64)
    rows[present] = np.arange(len(present))
    wording = "There is no feature file for {n:,} of {images:image/images}."
    note = for_board("no_feature_file", wording, n=len(names) - len(present), images=len(names))
    return _checked(folder, vectors, rows, problem, Problems()), if_any(note), sha256


def marked_noise(vectors: NDArray[Any]) -> int:
    """How many rows InsightFace's cleaning marked as noise, by a 513th value of 100.

    The mark is meant to put a distractor far from every probe, and does so only under ``l2``.
    """
    if vectors.shape[1] != NOISE_DIMENSIONS:
        return 0
    return int(np.count_nonzero(vectors[:, -1] == NOISE_MARK))


def _gather(
    folder: Path, names: list[str], spool: IO[bytes], dtype: np.dtype[Any]
) -> tuple[NDArray[Any], list[int], str]:
    """The vectors, mapped from ``spool``; the index in ``names`` of each; and their hash."""
    present: list[int] = []
    digest, problems, root, usual = hashlib.sha256(), Problems(), str(folder), 0
    for index, name in enumerate(names):
        file = os.path.join(root, name)  # noqa: PTH118 (a Path for each is slow)
        try:
            if (content := _read(file)) is None:
                digest.update(bytes(HEADER.size))  # No feature starts so, and the gap counts.
                continue
            vector = _vector(file, content)
            if len(vector) != (usual := usual or len(vector)):
                first = names[present[0]]
                what = (
                    f"This feature has {count(len(vector), 'value')}, but {first!r} has {usual:,}."
                )
                raise refuse(what, "Embed every image with the same system.", Path(file))
        except InputError as error:
            problems += error.problems
            if len(problems) < SHOWN:
                continue
            problems.append(Problem("Reading stopped here.", "Check the other files too.", folder))
            break
        if vector.itemsize > dtype.itemsize:  # Start again, with room for its digits.
            spool.seek(0)
            return _gather(folder, names, spool, vector.dtype)
        digest.update(content)
        spool.write(vector.astype(dtype, copy=False).data)
        present.append(index)
    problems.raise_any()
    if not present:
        raise _none_found(folder, names[0])
    spool.flush()
    return np.memmap(spool, dtype, "r", shape=(len(present), usual)), present, digest.hexdigest()


def _read(file: str) -> bytes | None:
    """A file's content, up to just past the largest feature; None if there is no such file."""
    try:
        with io.FileIO(file) as opened:
            content = opened.read(USUAL_BYTES)
            return content + opened.read(MAX_BYTES) if len(content) == USUAL_BYTES else content
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    except OSError as error:
        raise unreadable(Path(file), error) from error


def _header(content: bytes) -> tuple[int, ...]:
    """A feature's rows, columns, stride and type. A file that is too short has no known type."""
    return HEADER.unpack_from(content.ljust(HEADER.size))


def _vector(file: str, content: bytes) -> NDArray[Any]:
    """A file's values. One that is no feature file is refused, with the reason."""
    rows, columns, _, code = _header(content)
    size, held = rows * columns, len(content) - HEADER.size
    if code not in TYPES and re.match(PICKLE, content):
        raise refuse(IS_PICKLE, "Give MegaFace feature files, one for each image.", Path(file))
    if held < 0:
        fault = f"This file is truncated: it has only {count(len(content), 'byte')}."
    elif code not in TYPES:
        fault = "This is not a MegaFace feature of float32 (type 5) or float64 (type 6)."
    elif min(rows, columns) != 1 or size > MAX_DIMENSIONS:
        fault = f"This holds {rows} x {columns} values, not a vector of up to {MAX_DIMENSIONS:,}."
    elif held != (wanted := size * TYPES[code].itemsize):
        fault = (
            f"This file is {'truncated' if held < wanted else 'too long'}: "
            f"its header calls for {count(size, 'value')} in {wanted:,} bytes."
        )
    else:
        return np.frombuffer(content, TYPES[code], size, HEADER.size)
    raise refuse(fault, WRITE_AGAIN, Path(file))


def _listed_files(folder: Path, paths: Sequence[str], ending: str | None) -> list[str]:
    """Where in ``folder`` each image's feature file would be."""
    if not paths or not all(paths):
        raise refuse(
            "A feature file is found by its image's path, and not every image has one.",
            "Give the manifest a column 'path', filled in on every row.",
            folder,
        )
    images = [path.replace("\\", "/") for path in paths]
    if ending is None:
        ending = _only_ending(folder, dict(_endings_after(folder, images)), f"{images[0]}.bin")
    return [image + ending for image in images]


def _endings_after(folder: Path, images: list[str]) -> Iterator[tuple[str, str]]:
    """The ending and path of each file whose name is a listed image's and then an ending."""
    by_parent = defaultdict(set)
    for image in images:
        parent, slash, name = image.rpartition("/")
        by_parent[parent + slash].add(name)
    for parent, listed in by_parent.items():
        with suppress(OSError, ValueError):
            for name in os.listdir(folder / parent):  # noqa: PTH208 (a Path for each is slow)
                # An ending starts at a mark such as _ or ., so that 10.bin is not image 1's.
                cuts = [*(mark.start() for mark in re.finditer(r"[\W_]", name)), len(name)]
                cut = max((at for at in cuts if name[:at] in listed), default=0)
                if cut and not _is_image(name):
                    yield name[cut:], parent + name


def _every_file(folder: Path, ending: str | None) -> list[str]:
    """The feature files below ``folder``, sorted."""
    names = sorted("/".join(parts) for parts in walk(folder) if not _is_image(parts[-1]))
    if ending is None:
        ending = _only_ending(folder, _endings_among(names), "a/1.jpg.bin")
    if found := [name for name in names if name.endswith(ending)]:
        return found
    raise refuse(f"No file here ends in {ending!r}.", "Correct or drop --feature-ending.", folder)


def _endings_among(names: list[str]) -> dict[str, str]:
    """Each ending, with a file that has it: what follows an image's name, or else the suffix."""
    endings, others = {}, []
    for name in names:
        if (image := re.match(IMAGE_NAME, name)) and "/" not in name[image.end() :]:
            endings[name[image.end() :]] = name
        else:
            others.append(name)
    known = tuple(endings)
    return {Path(name).suffix: name for name in others if not name.endswith(known)} | endings


def _is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def _only_ending(folder: Path, examples: dict[str, str], expected: str) -> str:
    """The one ending of feature files among ``examples``, which gives a file for each ending."""
    if not examples:
        raise _none_found(folder, expected)
    # Notes and landmarks may lie beside the features. Where nothing is a feature, reading says why.
    starts = {end: first_bytes(folder / name, HEADER.size) for end, name in examples.items()}
    features = [end for end, start in starts.items() if _header(start)[3] in TYPES]
    endings = sorted(features or examples)
    if len(endings) > 1:
        raise refuse(
            f"The files here have {len(endings):,} endings: {listing(map(repr, endings[:SHOWN]))}.",
            "Choose one with --feature-ending.",
            folder,
        )
    return endings[0]


def _none_found(folder: Path, expected: str) -> InputError:
    """The refusal of a folder with no feature file, which names one that was ``expected``."""
    return refuse(
        f"No feature file was found here, such as {expected!r}.",
        "Name the folder from which the images' paths start, and check --feature-ending.",
        folder,
    )
