"""Embeddings, and the reader for those that users bring as an array or a ``.npy`` file."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import InputError, Problem, Problems, refuse, unreadable
from faceaudit.inputs.images import NO_FACE
from faceaudit.inputs.manifest import COLUMNS, Manifest
from faceaudit.inputs.pickles import refuse_pickle
from faceaudit.inputs.tables import ROW, SHOWN, and_more
from faceaudit.memory import InMemory, Input, unmasked
from faceaudit.text import count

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
