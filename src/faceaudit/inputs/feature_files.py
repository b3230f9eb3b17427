"""Finding MegaFace's feature files, each named as its image and then an ending."""

import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from faceaudit.errors import InputError, refuse
from faceaudit.inputs.folders import walk
from faceaudit.inputs.images import IMAGE_SUFFIXES
from faceaudit.inputs.tables import SHOWN
from faceaudit.text import listing

HEADER = struct.Struct("<4i")
FLOAT32, FLOAT64 = np.dtype("<f4"), np.dtype("<f8")
TYPES: dict[int, np.dtype[Any]] = {5: FLOAT32, 6: FLOAT64}
IMAGE_NAME = rf"(?i).*(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})(?![a-z])"


def listed_files(folder: Path, paths: Sequence[str], ending: str | None) -> list[str]:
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


def every_file(folder: Path, ending: str | None) -> list[str]:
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
        raise none_found(folder, expected)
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
    with suppress(OSError, struct.error), file.open("rb") as opened:
        return HEADER.unpack(opened.read(HEADER.size))[3] in TYPES
    return False


def none_found(folder: Path, expected: str) -> InputError:
    return refuse(
        f"No feature file was found here, such as {expected!r}.",
        "Name the folder from which the images' paths start, and check --feature-ending.",
        folder,
    )
