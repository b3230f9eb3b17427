"""Finding data from which a face could be drawn: pixels or a head shape, in any key or encoding.

Each part of a file's metadata is weighed: a number counts 1, as does a byte of encoded data, and
words count nothing. If the parts together weigh more than ``MAX_VALUES``, the heaviest must go.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import combinations
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

Part = TypeVar("Part")

MAX_VALUES = 2000
"""Fewer than a picture of 45 by 45 pixels has."""
_LEFT_OVER, _SHORT = 256, 16
_MAX_ORDINARY, _MAX_ALL_ORDINARY = 4000, 16_000
_ORDINARY = re.compile(
    r"tim(?:e|ing)|duration|delay|decay|scatter|rate|factor|b.?(?:val|vec|matri)|diffusion"
    r"|gradient|direction|angle|levels|uid|sha\d|md5|hash|checksum|digest",
    re.IGNORECASE,
)
"""Keys that rightly have a value for each slice, volume or file."""
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|(?<![^\W_])[A-Z]{3,12}(?![^\W_])|[\u0370-\ud7ff]")
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_NUMBERS = re.compile(rf"(?:[-+,;:|/\\()\[\]\"]|(?>{_NUMBER.pattern}))++")
_UID = re.compile(r"[12](?:\.\d+){3,24}")
_UNBROKEN = re.compile(r"[A-Za-z0-9]{64}")
# The start of a JPEG, PNG, GIF or gzip file, in base64 or hex.
_PACKED = re.compile(
    r"(?<![\w/+])(?:/9j/|iVBORw0KGgo|R0lGOD|H4sI|(?i:ffd8ff[ed]|89504e47|1f8b080))[\w/+]{60}"
)
_PICTURE = re.compile(rb"\xff\xd8\xff[\xdb\xe0-\xef]|\x89PNG\r\n|GIF8[79]a")
_ENCODED = re.compile(rb"[A-Za-z0-9+/]{32,}")
_BLOCK = re.compile(rb"(?:[\0\s]*+[^\0\s]){1,512}+")
_NAME = re.compile(
    rb"(?<![a-z])[A-Za-z][a-z]{0,2}[aeiou][a-z]{1,9}(?![a-z`{|~\x7f-\xff])|[A-Z_]{5,}"
)
_SPELLING = re.compile(rb"(?i)a[lmnrst]|[lmnprt]a|e[nrst]|[rst]e|t[hi]|[rs]i|i[st]|co|nd|[lr]u|ct")
"""Pairs of letters that are common in words, and too far apart to be usual in adjacent pixels."""
_PADDING = re.compile(rb"\0+|\s{4,}")
_CODE_RUN = re.compile(r"[A-Za-z0-9+/_-]{40,}")
_CODE_CORE = re.compile(r"[A-Za-z0-9]{28}")
_CHECKSUM = re.compile(r"(?im)(?!^\w+\r?$)(?<![a-z0-9])(?:[0-9a-f]{8}){4,16}(?![a-z0-9])")
"""Hex that stands alone on its line is a dump's, since a checksum comes with what it is of."""


def heaviest(weights: Mapping[Part, float]) -> set[Part]:
    """The parts that must go: none, or so many that no useful share of the data is left."""
    left, last, chosen = sum(weights.values()), 0.0, set[Part]()
    if left > MAX_VALUES:
        for part, weight in sorted(weights.items(), key=lambda pair: -pair[1]):
            if left > _LEFT_OVER:
                last = weight
            elif weight < max(last / 2, _SHORT):
                break
            chosen.add(part)
            left -= weight
    return chosen


def _share_of_words(text: str) -> float:
    return sum(map(len, _WORD.findall(text))) / max(len(text), 1)


def weigh_text(text: str) -> float:
    """How many values are written in text, as numbers or in a code such as base64 or hex."""
    if _PACKED.search(text) or holds_head_shape(text):
        return len(text) + MAX_VALUES
    is_prose, weight = _share_of_words(text) > 0.4, 0.0
    for token in text.split():
        if _UID.fullmatch(token):
            continue
        if _UNBROKEN.search(token):
            weight += 0.75 * len(token)
        elif _NUMBERS.fullmatch(token):
            weight += 0 if is_prose and len(token) < 32 else len(_NUMBER.findall(token))
        elif (len(token) >= 32 or not is_prose) and _share_of_words(token) < 0.35:
            weight += 0.75 * len(token)
    return weight


@lru_cache(maxsize=64)  # The slices of a series repeat its protocol.
def weigh_bytes(content: bytes) -> float:
    """How many values bytes hold in stretches with no names, which a protocol has throughout."""
    if _PICTURE.search(content) or holds_head_shape(content.decode("ascii", "ignore")):
        return len(content) + MAX_VALUES
    weight, texts = 0.0, []
    for block in _BLOCK.findall(content.rstrip(b"\0 \t\n\r\f\v")):
        filled = block.translate(None, b"\0 \t\r\n")
        is_text = b"\0" not in block and block.isascii() and filled.decode().isprintable()
        if _has_names(block, len(filled)):
            texts += _ENCODED.findall(block)
        elif is_text:
            texts.append(block)
        else:
            weight += len(_PADDING.sub(b"", block))
    return weight + sum(weigh_text(text.decode()) for text in texts)


def _has_names(block: bytes, filled: int) -> bool:
    """Whether bytes are spelt like words. Pixels of 65 to 122 are letters too, but not so spelt."""
    in_names = sum(map(len, _NAME.findall(block)))
    return in_names >= 0.1 * filled and len(_SPELLING.findall(block)) >= 0.03 * filled


def weigh_encoded(text: str) -> float:
    """How many bytes text holds as base64 or hex. Plain numbers, paths and checksums count 0."""
    runs = _CODE_RUN.findall(_CHECKSUM.sub(" ", text))
    return sum(
        len(run) + MAX_VALUES if _PACKED.match(run) else 0.75 * len(run)
        for run in runs
        if _CODE_CORE.search(run) and _share_of_words(run) < 0.5
    )


def bulk_keys(content: dict[str, Any]) -> set[str]:
    """The keys of a JSON object that hold bulk data. Keys that differ by a number go together."""
    families: dict[str, dict[str, Any]] = {}
    for key, value in content.items():
        families.setdefault(re.sub(r"\d+", "", key), {})[key] = value
    weights, allowance = {}, float(_MAX_ALL_ORDINARY)
    for name, family in families.items():
        sums = Counter[str]()
        _weigh_json(family, "", sums, is_listed=False)
        weights[name] = float(sums.pop("", 0))
        for weight in sums.values():
            if weight <= min(_MAX_ORDINARY, allowance):
                allowance -= weight
            else:
                weights[name] += weight
        if holds_head_shape(json.dumps(list(family.values()))):
            weights[name] += MAX_VALUES + 1
    return {key for name in heaviest(weights) for key in families[name]}


def _weigh_json(value: Any, field: str, sums: Any, *, is_listed: bool) -> None:
    """Add a value's weight to ``sums``, under the ordinary ``field`` that holds it, or under ""."""
    if isinstance(value, dict):
        for key, item in value.items():
            sums[field] += weigh_text(key) if len(key) >= 32 else 0
            own = field or (re.sub(r"\d+", "", key) if _ORDINARY.search(key) else "")
            is_named = not is_listed and key.isalpha() and len(key) > 3
            if is_named and isinstance(item, int | float):
                sums[own] += 1 / 16  # Pipelines write thousands of named statistics.
            else:
                _weigh_json(item, own, sums, is_listed=is_listed)
    elif isinstance(value, list):
        for item in value:
            _weigh_json(item, field, sums, is_listed=True)
    elif value is not None:
        sums[field] += weigh_text(value) if isinstance(value, str) else 1


def weigh_json(value: Any) -> float:
    """The weight of parsed JSON, apart from its ordinary long fields."""
    sums = Counter[str]()
    _weigh_json(value, "", sums, is_listed=False)
    return sums[""]


# Digitised head shapes. Numbers are read in each way that points are commonly written, and are told
# by their geometry, so the file's name does not matter, nor does a surface's unit.

Table = NDArray[np.float64]

MIN_POINTS = 500
"""More than the densest cap of electrodes has, with its landmarks."""
_SAMPLE, _NEIGHBOURS, _MAX_COLUMNS, _MAX_ROWS = 1500, 24, 16, 20_000
_COORDINATE = re.compile(r"(?<![^\W_])(?<!\.)[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\d.])")
_DECIMAL_COMMA = re.compile(r"(?<![\d,.])(\d+),(\d+)(?![\d.]|,[-\d])")
_NOT_A_VERTEX = ("vn ", "vt ", "f ", "facet ")  # The normals and faces of OBJ and STL.


def holds_head_shape(text: str) -> bool:
    """Whether text has ``MIN_POINTS`` or more points on a curved surface, or filling a head."""
    if len(text) < 6 * MIN_POINTS:
        return False
    return any(
        _is_head(table[:, first : first + 3])
        for reading in {text, _DECIMAL_COMMA.sub(r"\1.\2", text)}
        for table in _tables(reading)
        for first in range(min(table.shape[1], _MAX_COLUMNS) - 2)
    )


def _tables(text: str) -> Iterator[Table]:
    """The numbers as a point to a line, as a list for each axis, and as one run of points."""
    lines = text.splitlines()
    alike: dict[tuple[int, bool], list[list[str]]] = defaultdict(list)
    for line in lines[:: 1 + len(lines) // _MAX_ROWS]:
        if not line.lstrip().startswith(_NOT_A_VERTEX):
            row = _COORDINATE.findall(line)
            alike[len(row), "." in line].append(row)  # A mesh's faces are whole numbers.
    tables = [rows for rows in alike.values() if len(rows) >= MIN_POINTS and len(rows[0]) > 2]
    yield from (np.array(rows, float) for rows in tables)
    if tables and len(tables[0][0]) <= _MAX_COLUMNS and len(tables[0][0]) % 3:
        return
    for parts in (lines, re.split(r"[\[\]<>]", text)):
        lists = [_COORDINATE.findall(part) for part in parts if len(part) > 2 * MIN_POINTS]
        for axes in zip(lists[:_MAX_COLUMNS], lists[1:], lists[2:], strict=False):
            if len(axes[0]) == len(axes[1]) == len(axes[2]):
                yield np.array(axes, float).T
    if not tables or len(tables[0][0]) > _MAX_COLUMNS:
        run = np.array(_COORDINATE.findall(text), float)
        for width in (3, 4, 5, 6, 7):  # A point may have a number, a colour or a normal.
            if len(run) >= width * MIN_POINTS:
                yield np.lib.stride_tricks.sliding_window_view(run, width + 2)[::width]


def _is_head(points: Table) -> bool:
    """Whether points spread in three dimensions, as a shell or as a solid head.

    Recordings and motion parameters follow a line, or make a cloud with no edge.
    """
    points = points[(np.abs(points) < 1e12).all(axis=1)]
    if len(points) < MIN_POINTS:
        return False
    low, high = np.percentile(points, [2, 98], axis=0)
    if (high - low).min() <= 0.15 * (high - low).max():
        return False
    points = np.unique(points, axis=0)
    if len(points) < MIN_POINTS or _are_directions(points):
        return False
    points = np.random.default_rng(0).permutation(points)
    # A dense sample shows fine folds, and a sparse one sees past noise and a stylus's strokes.
    if not (any(_is_shell(points[:n]) for n in (_SAMPLE, MIN_POINTS)) or _fills_head(points)):
        return False
    # A column that follows from another, such as its square, also makes a surface.
    shadows = (np.unique(points[:_SAMPLE, pair], axis=0) for pair in combinations(range(3), 2))
    return all(len(xy) > 200 and np.median(_neighbourhoods(xy)[0][:, 0]) > 0.4 for xy in shadows)


def _is_shell(points: Table) -> bool:
    """Whether many neighbourhoods are broad and flat, and face away from one centre."""
    points = points - points.mean(axis=0)
    whole = np.linalg.svd(points, compute_uv=False)
    if whole[2] <= 0.1 * whole[1]:
        return False
    spreads, normals = _neighbourhoods(points)
    least, middle, _ = spreads.T
    # The centre of the sphere that fits best, which for a face alone lies behind it.
    terms = np.column_stack([2 * points, np.ones(len(points))])
    centre = np.linalg.lstsq(terms, (points**2).sum(axis=1), rcond=None)[0][:3]
    outward = points[: len(normals)] - centre
    faces_out = np.abs((normals * outward).sum(axis=1)) > 0.7 * np.linalg.norm(outward, axis=1)
    return bool(np.mean((middle > 0.45) & (least < 0.45 * middle) & faces_out) > 0.4)


def _fills_head(points: Table) -> bool:
    """Whether points fill a body of a head's size with a sharp edge, as a mesh of all tissues does.

    Noise has no edge: its 99th percentile of distance from the centre is 2.2 times its median.
    """
    spans = np.ptp(np.percentile(points, [1, 99], axis=0), axis=0)
    is_sized = any(spans.min() * mm > 110 and spans.max() * mm < 300 for mm in (1, 10, 1000))
    distances = np.linalg.norm((points - points.mean(axis=0)) / points.std(axis=0), axis=1)
    middle, edge = np.percentile(distances, [50, 99])
    return bool(len(points) >= 4 * MIN_POINTS and is_sized and edge < 1.6 * middle)


def _neighbourhoods(points: Table) -> tuple[Table, Table]:
    """Around each of the first points, the principal spreads and the direction of the least.

    The spreads are shares of the greatest, with the least first.
    """
    near = points[KDTree(points).query(points[:300], _NEIGHBOURS)[1]]
    _, spreads, axes = np.linalg.svd(near - near.mean(axis=1, keepdims=True), full_matrices=False)
    return spreads[:, ::-1] / spreads[:, :1], axes[:, -1]


def _are_directions(points: Table) -> bool:
    """Whether these are diffusion gradients: vectors on a few shells, the outermost of radius 1."""
    lengths = np.linalg.norm(points, axis=1)
    return bool(0.9 < lengths.max() < 1.1 and len(np.unique(lengths.round(2))) <= 10)
