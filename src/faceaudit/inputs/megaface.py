"""MegaFace's feature files: one small binary file for each image.

A file is an OpenCV matrix: four int32 (rows, columns, stride, type), then the values. The stride
is ignored, since common writers give four bytes a value even for float64.
"""

import hashlib
import io
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import InputError, Problem, Problems, refuse, unreadable
from faceaudit.inputs.embeddings import MAX_DIMENSIONS, Embeddings, check_rows
from faceaudit.inputs.feature_files import (
    FLOAT32,
    FLOAT64,
    HEADER,
    TYPES,
    every_file,
    listed_files,
    none_found,
)
from faceaudit.inputs.images import NO_FACE
from faceaudit.inputs.megaface_lists import is_list, list_paths
from faceaudit.inputs.tables import SHOWN
from faceaudit.notes import Note, for_board
from faceaudit.text import count

__all__ = ["is_list", "list_paths", "marked_noise", "read_features"]

NO_FILE = "no feature file"
USUAL_BYTES = 2**14
MAX_BYTES = HEADER.size + MAX_DIMENSIONS * FLOAT64.itemsize
# Protocols 2 to 5 start with their number; 0 and 1 with the opening of a tuple, list or dict.
PICKLE = rb"\x80[\x02-\x05]|\(+[\](ldc]|[\]}]q"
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
    names = every_file(folder, ending) if paths is None else listed_files(folder, paths, ending)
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
                raise none_found(folder, names[0])
            spool.flush()
            vectors = np.memmap(spool, dtype, "r").reshape(len(present), -1)
            return vectors, np.array(present, dtype=np.int64), sha256
    except _WiderValues:
        return _stack(folder, names, FLOAT64)


def _copy(
    folder: Path, names: Iterable[str], dtype: np.dtype[Any], spool: IO[bytes]
) -> tuple[list[int], str]:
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
    rows, columns, _, code = HEADER.unpack_from(content.ljust(HEADER.size))
    size, held = rows * columns, len(content) - HEADER.size
    if code not in TYPES and re.match(PICKLE, content):
        raise refuse(
            "This file is a pickle, as InsightFace's verification sets are; it is never unpickled.",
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
    if length != usual:
        raise refuse(
            f"This feature has {count(length, 'value')}, but {first!r} has {usual:,}.",
            "Embed every image with the same system.",
            Path(file),
        )
