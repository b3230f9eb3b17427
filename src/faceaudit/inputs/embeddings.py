"""Embeddings, and the reader for those that users bring as an array or a ``.npy`` file.

MegaFace's feature files: one small binary file for each image, named as it is plus an ending.

A file is an OpenCV matrix: four int32 (rows, columns, stride, type), then the values. The stride
is ignored, since common writers give four bytes a value even for float64.
"""

import hashlib
import io
import os
import re
import struct
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import InputError, Problem, Problems, refuse, unreadable
from faceaudit.files import IS_PICKLE, PICKLE, refuse_pickle, walk
from faceaudit.inputs.images import IMAGE_SUFFIXES, NO_FACE
from faceaudit.inputs.manifest import COLUMNS, Manifest
from faceaudit.inputs.tables import ROW, SHOWN, and_more
from faceaudit.memory import InMemory, Input, unmasked
from faceaudit.notes import Note, for_board
from faceaudit.text import count, listing

BLOCK_VALUES = 2**18
MAX_DIMENSIONS = 65_536
ROUNDING = 1e-3
"""Of an embedding's length: room for a GPU's rounding, and far below what tells people apart."""
SAVE_AGAIN = "Save one array of numbers with numpy.save, one row per image."
GIVE_ROWS = "Give one row of numbers per image, all of one length."
FAULTS = ("is all zeros", "holds an infinite value", "is partly NaN")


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
    if manifest is not None and len(vectors) != manifest.frame.height:
        problems.append(_wrong_length(path, vectors, manifest))
        manifest = None  # Its rows say nothing about this array's.

    def problem(index: int, fault: str) -> Problem:
        fix = "Embed the image again, or fill the whole row with NaN if no face was found."
        return Problem(f"{_name_row(index, manifest)} {fault}.", fix, path)

    no_face = check_rows(path, vectors, problem, problems)
    problems.raise_any()
    rows = np.arange(len(vectors), dtype=np.int64)
    rows[no_face] = -1
    return Embeddings(vectors, rows, dict.fromkeys(np.flatnonzero(no_face).tolist(), NO_FACE))


def check_rows(
    path: Input,
    vectors: NDArray[np.floating[Any]],
    problem: Callable[[int, str], Problem],
    problems: Problems,
) -> NDArray[np.bool_]:
    """Which rows are all NaN. Adds ``problem(row, fault)`` for those with one of ``FAULTS``."""
    masks = _scan(vectors)
    for fault, found in zip(FAULTS, masks[1:], strict=True):
        indices = np.flatnonzero(found)
        problems += [problem(int(index), fault) for index in indices[:SHOWN]]
        problems += and_more(path, len(indices))
    return np.asarray(masks[0])


def _map(path: Path) -> NDArray[Any]:
    try:
        with path.open("rb") as file:
            start = file.read(len(np.lib.format.MAGIC_PREFIX))
    except OSError as error:
        raise unreadable(path, error) from error
    if start != np.lib.format.MAGIC_PREFIX:
        refuse_pickle(path)
        kind = "an archive such as .npz, not" if start.startswith(b"PK") else "not"
        raise refuse(f"This file is {kind} a .npy array.", SAVE_AGAIN, path)
    try:
        array: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
    except OSError as error:
        # Windows says "not enough memory" when asked to map more than a file holds.
        if getattr(error, "winerror", None) == 8:
            raise _truncated(path) from error
        raise unreadable(path, error) from error
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        if "Python objects" in str(error):
            raise refuse(
                "This array holds Python objects, which are never unpickled.",
                f"{SAVE_AGAIN} Use a row of NaN, not None, where no face was found.",
                path,
            ) from error
        raise _truncated(path) from error
    _check_form(path, array, SAVE_AGAIN)
    return array if array.dtype.kind == "f" else _as_floats(path, array)


def _truncated(path: Path) -> InputError:
    return refuse("This array is truncated or damaged.", "Copy or save it again.", path)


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
            f"{GIVE_ROWS} Use a row of NaN, not None, where no face was found."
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
    if array.dtype.kind not in "fiu" or array.itemsize > 8:
        raise refuse(f"This array holds {array.dtype}, not floats or integers.", fix, path)
    if array.ndim != 2 or not array.size:
        raise refuse(
            f"This array has the shape {array.shape}, not (images, dimensions).", fix, path
        )
    if array.shape[1] > MAX_DIMENSIONS:
        raise refuse(
            f"This array has the shape {array.shape}, past the limit of {MAX_DIMENSIONS:,} "
            "dimensions.",
            "Transpose it if it has one column per image.",
            path,
        )


def _blocks(array: NDArray[Any]) -> Iterator[slice]:
    step = BLOCK_VALUES // array.shape[1]
    return (slice(start, start + step) for start in range(0, len(array), step))


def _as_floats(path: Path, integers: NDArray[Any]) -> NDArray[np.floating[Any]]:
    """Integers as floats, in a private and nameless file, since they may not fit in memory."""
    dtype = np.promote_types(integers.dtype, np.float32)
    try:
        with tempfile.TemporaryFile() as file:
            for block in _blocks(integers):
                file.write(integers[block].astype(dtype).tobytes())
            file.flush()
            return np.memmap(file, dtype, "r", shape=integers.shape)
    except OSError as error:
        raise refuse(
            f"These integers cannot be turned into floats on disk ({error.strerror}).",
            "Make room in the temporary folder, or save the array as float32.",
            path,
        ) from error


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


def _wrong_length(path: Input, vectors: NDArray[Any], manifest: Manifest) -> Problem:
    wanted = manifest.frame.height
    fix = "Give one row per manifest row, in order, with a row of NaN where no face was found."
    return Problem(
        f"This array has {count(len(vectors), 'row')}, but {manifest.path.name} has {wanted:,}.",
        "Transpose it: it has one column per image." if vectors.shape[1] == wanted else fix,
        path,
    )


def _name_row(index: int, manifest: Manifest | None) -> str:
    name = f"Array row {index} (counting from 0)"
    if manifest is None:
        return name
    if manifest.path.is_dir():
        return f"{name}, for {manifest.frame['path'][index]!r},"
    return f"{name}, for row {manifest.frame[ROW][index]} of {manifest.path.name},"


HEADER = struct.Struct("<4i")
FLOAT32, FLOAT64 = np.dtype("<f4"), np.dtype("<f8")
TYPES: dict[int, np.dtype[Any]] = {5: FLOAT32, 6: FLOAT64}
IMAGE_NAME = rf"(?i).*(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})(?![a-z])"

NO_FILE = "no feature file"
USUAL_BYTES = 2**14
MAX_BYTES = HEADER.size + MAX_DIMENSIONS * FLOAT64.itemsize
WRITE_AGAIN = "Write it again: four int32 (values, 1, stride, 5), then the values as float32."
NOISE_DIMENSIONS, NOISE_MARK = 513, 100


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
    try:
        vectors, present, sha256 = _stack(folder, names)
    except OSError as error:
        raise refuse(
            f"These features cannot be gathered on disk ({error.strerror}).",
            "Make room in the temporary folder, or set TMPDIR to another.",
            folder,
        ) from error

    def problem(row: int, fault: str) -> Problem:
        fix = "Embed the image again, or remove the file if no face was found."
        return Problem(f"This feature {fault}.", fix, folder / names[present[row]])

    problems = Problems()
    has_face = ~check_rows(folder, vectors, problem, problems)
    problems.raise_any()
    rows = np.full(len(names), -1, dtype=np.int64)
    rows[present] = np.arange(len(present))
    reasons = dict.fromkeys(np.flatnonzero(rows < 0).tolist(), NO_FILE)
    notes = [
        for_board(
            "no_feature_file",
            "There is no feature file for {n:,} of {images:image/images}.",
            n=len(reasons),
            images=len(names),
        )
    ]
    rows[present[~has_face]] = -1
    reasons |= dict.fromkeys(present[~has_face].tolist(), NO_FACE)
    return Embeddings(vectors, rows, reasons), notes if len(present) < len(names) else [], sha256


def marked_noise(embeddings: Embeddings) -> int:
    """How many rows InsightFace's cleaning marked as noise, by a 513th value of 100.

    The mark is meant to put a distractor far from every probe, and does so only under ``l2``.
    """
    if embeddings.vectors.shape[1] != NOISE_DIMENSIONS:
        return 0
    return int(np.count_nonzero(embeddings.vectors[:, -1] == NOISE_MARK))


class _WiderValues(Exception):
    """A float64 feature turned up among those being gathered as float32."""


def _stack(
    folder: Path, names: list[str], dtype: np.dtype[Any] = FLOAT32
) -> tuple[NDArray[Any], NDArray[np.int64], str]:
    """The vectors in a private and nameless file, the index of each in ``names``, and a hash."""
    try:
        with tempfile.TemporaryFile(buffering=2**20) as spool:
            present, sha256 = _copy(folder, names, dtype, spool)
            if not present:
                raise _none_found(folder, names[0])
            spool.flush()
            vectors = np.memmap(spool, dtype, "r").reshape(len(present), -1)
            return vectors, np.array(present, dtype=np.int64), sha256
    except _WiderValues:
        return _stack(folder, names, FLOAT64)


def _copy(
    folder: Path, names: Iterable[str], dtype: np.dtype[Any], spool: IO[bytes]
) -> tuple[list[int], str]:
    """Write each vector to ``spool``. Gives the indices of the files that exist, and their hash."""
    present: list[int] = []
    digest, problems, root = hashlib.sha256(), Problems(), str(folder)
    first: tuple[str, int] | None = None
    for index, name in enumerate(names):
        file = os.path.join(root, name)  # noqa: PTH118 (a Path for each is slow)
        try:
            content = _read(file)
            if content is None:
                digest.update(bytes(HEADER.size))  # No feature starts so, and the gap counts.
                continue
            vector = _vector(file, content)
            first = first or (name, len(vector))
            _check_length(file, len(vector), *first)
        except InputError as error:
            problems += error.problems
            if len(problems) < SHOWN:
                continue
            problems.append(Problem("Reading stopped here.", "Check the other files too.", folder))
            break
        if vector.itemsize > dtype.itemsize:
            raise _WiderValues
        digest.update(content)
        spool.write(vector.astype(dtype, copy=False).data)
        present.append(index)
    problems.raise_any()
    return present, digest.hexdigest()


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


def _vector(file: str, content: bytes) -> NDArray[Any]:
    """A file's values. One that is no feature file is refused, with the reason."""
    rows, columns, _, code = HEADER.unpack_from(content.ljust(HEADER.size))
    size, held = rows * columns, len(content) - HEADER.size
    if code not in TYPES and re.match(PICKLE, content):
        raise refuse(
            IS_PICKLE,
            "Give MegaFace feature files, one for each image.",
            Path(file),
        )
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


def _check_length(file: str, length: int, first: str, usual: int) -> None:
    """Refuse a vector whose length is not that of the ``first`` file's."""
    if length != usual:
        raise refuse(
            f"This feature has {count(length, 'value')}, but {first!r} has {usual:,}.",
            "Embed every image with the same system.",
            Path(file),
        )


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
    endings = sorted(
        [ending for ending, name in examples.items() if _has_header(folder / name)] or examples
    )
    if len(endings) > 1:
        raise refuse(
            f"The files here have {len(endings):,} endings: {listing(map(repr, endings[:SHOWN]))}.",
            "Choose one with --feature-ending.",
            folder,
        )
    return endings[0]


def _has_header(file: Path) -> bool:
    """Whether a file starts as a feature file does."""
    with suppress(OSError, struct.error), file.open("rb") as opened:
        return HEADER.unpack(opened.read(HEADER.size))[3] in TYPES
    return False


def _none_found(folder: Path, expected: str) -> InputError:
    """The refusal of a folder with no feature file, which names one that was ``expected``."""
    return refuse(
        f"No feature file was found here, such as {expected!r}.",
        "Name the folder from which the images' paths start, and check --feature-ending.",
        folder,
    )
