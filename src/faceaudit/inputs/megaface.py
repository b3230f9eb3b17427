"""MegaFace's feature files: one small binary file for each image, named as it is plus an ending.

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
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from faceaudit.errors import InputError, Problem, Problems, refuse, unreadable
from faceaudit.inputs.embeddings import MAX_DIMENSIONS, Embeddings, check_rows
from faceaudit.inputs.images import IMAGE_SUFFIXES, NO_FACE
from faceaudit.inputs.listings import walk
from faceaudit.inputs.pickles import IS_PICKLE, PICKLE
from faceaudit.inputs.tables import SHOWN
from faceaudit.notes import Note, for_board
from faceaudit.text import count, listing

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
