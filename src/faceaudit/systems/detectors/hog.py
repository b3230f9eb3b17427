"""dlib's frontal face detector, with its own weights, in loops that the compiler can vectorise.

It scores histograms of oriented gradients (Dalal and Triggs, 2005). The features are those of
Felzenszwalb, Girshick, McAllester and Ramanan (2010), and the pyramid, windows and rounding are
dlib's. A pixel is one 32-bit word: red, green, blue and a spare byte.
"""

import io
import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray
from PIL import Image

from faceaudit.compute.compiled import compiled, compiled_in_any_order, inlined
from faceaudit.inputs.images import Pixels
from faceaudit.systems.pipeline import Box, Face
from faceaudit.systems.weights import dlib_integers

Words = NDArray[np.int32]
Floats = NDArray[np.float32]

# The longest side that is scanned in one piece, which bounds the detector's memory.
_TILE = 2048
# The detector finds faces from 80 pixels up. One too large for this overlap would have been
# found at the scale before, at half its size.
_OVERLAP = 256

_CELL, _WINDOW, _PLANES, _BINS = 8, 10, 31, 18
_STEP, _SMALLEST_LEVEL = 6 / 5, 64
# The loops need a few cells each way. dlib itself scans a narrower image, which takes no time.
_NARROWEST = 32
# The first quadrant's directions, 20 degrees apart.
_COS = tuple(map(float32, (1, 0.9397, 0.7660, 0.5, 0.1736)))
_SIN = tuple(map(float32, (0, 0.3420, 0.6428, 0.8660, 0.9848)))
# The windows that are scored at a time, so that their sums stay in the fastest cache.
_STRETCH = 1024


class _Filters(NamedTuple):
    """Each pose's filter is a sum of terms, each a column times a row on one plane of features."""

    poses: NDArray[np.intp]
    planes: NDArray[np.intp]
    columns: Floats
    rows: Floats


def detect(image: Pixels) -> list[Face]:
    """The faces at the coarsest scale that shows any, which include the largest.

    A large photograph is scanned at the first of a half, a quarter and so on that fits a tile,
    then at each finer scale in turn. The last resort is the image upsampled once, which finds
    faces down to 40 pixels.
    """
    picture, shrink = Image.fromarray(image), 1
    while max(image.shape[:2]) > _TILE * shrink:
        shrink *= 2
    while shrink > 1:
        if boxes := list(_scan_tiles(picture.reduce(shrink))):
            return [Face(Box(*(edge * shrink for edge in box))) for box in boxes]
        shrink //= 2
    return [Face(box) for box in list(_scan_tiles(picture)) or _scan_tiles(picture, upsample=True)]


def _scan_tiles(picture: Image.Image, upsample: bool = False) -> Iterator[Box]:
    """The faces in each tile, surest first. One in an overlap may be given twice."""
    starts = [range(0, max(side - _OVERLAP, 1), _TILE - _OVERLAP) for side in picture.size[::-1]]
    for y, x in product(*starts):
        tile = picture.crop((x, y, min(x + _TILE, picture.width), min(y + _TILE, picture.height)))
        for box, _ in scan(tile, 0, upsample):
            yield Box(x + box.left, y + box.top, x + box.right, y + box.bottom)


def scan(image: Image.Image, least: float, upsample: bool = False) -> list[tuple[Box, float]]:
    """The faces that score ``least`` or more, surest first, as dlib's ``run`` gives them.

    With ``upsample`` the image is scanned at twice its size, which shows faces from 40 pixels up.
    """
    if min(image.size) < _NARROWEST:
        rectangles, scores, _ = _detector().run(np.asarray(image), int(upsample), least)
        boxes = (Box(one.left(), one.top(), one.right(), one.bottom()) for one in rectangles)
        return list(zip(boxes, scores, strict=True))
    pixels = np.frombuffer(bytearray(image.tobytes("raw", "RGBX")), "<i4").reshape(image.height, -1)
    if not upsample:
        return _search(pixels, least)
    doubled = _resized(pixels, 2 * image.height + 1, 2 * image.width + 2)
    return [(_halved(box), score) for box, score in _search(doubled, least)]


def _search(pixels: Words, least: float) -> list[tuple[Box, float]]:
    """Score the windows at every level of the pyramid, and keep the surest of any that overlap."""
    filters, thresholds, overlaps = _model()
    found, level, last = [], 0, min(pixels.shape) - 1
    while True:
        scores = _scores(_features(pixels), filters, thresholds)
        for pose, y, x in np.argwhere(scores >= least).tolist():
            found.append((_box(x, y, level), float(scores[pose, y, x])))
        last = round((last - 0.3) / _STEP)  # The next level's last row or column.
        if last + 1 < _SMALLEST_LEVEL:
            break
        pixels, level = _resized(pixels, *(side * 5 // 6 for side in pixels.shape)), level + 1
    kept: list[tuple[Box, float]] = []
    for box, score in sorted(found, key=lambda one: -one[1]):
        if not any(_overlap(box, other, *overlaps) for other, _ in kept):
            kept.append((box, score))
    return kept


@cache
def _detector() -> Any:
    import dlib

    return dlib.get_frontal_face_detector()


@cache
def _model() -> tuple[_Filters, Floats, list[float]]:
    """The poses' filters and thresholds, and two limits on the overlap of boxes.

    dlib saves the limits, and then a row for each pose: its shape, its filter and its threshold.
    """
    numbers = list(dlib_integers(io.BytesIO(*_detector().__getstate__())))
    overlaps = np.ldexp(*np.reshape(numbers[14:18], (2, 2)).T)
    reals = np.reshape(numbers[19:], (5, -1, 2))[:, 1:]
    weights = np.ldexp(reals[..., 0], reals[..., 1])
    squares = weights[:, :-1].reshape(-1, _PLANES, _WINDOW, _WINDOW).swapaxes(0, 1)
    columns, strengths, rows = np.linalg.svd(squares)
    used = strengths > np.maximum(strengths[..., :1] / 1000, 1e-4)
    planes, poses, _ = map(np.ascontiguousarray, np.nonzero(used))
    columns = columns.swapaxes(2, 3) * strengths[..., None]
    filters = _Filters(poses, planes, columns[used].astype(float32), rows[used].astype(float32))
    return filters, weights[:, -1].astype(float32), overlaps.tolist()


def _box(x: int, y: int, level: int) -> Box:
    """From the centre of a window's first cell to that of its last, in the full image."""
    edges = [_CELL * (cell - 3) + 1.0 for cell in (x, y, x + _WINDOW - 1, y + _WINDOW - 1)]
    edges = [edge + (4 if edge >= 0 else -4) for edge in edges]
    for _ in range(level):
        edges = [edge * _STEP + 0.3 for edge in edges]
    return _rounded(edges)


def _rounded(edges: Iterable[float]) -> Box:
    """Halves go away from zero, as in dlib."""
    return Box(*(int(edge + math.copysign(0.5, edge)) for edge in edges))


def _halved(box: Box) -> Box:
    """A box in the upsampled image, as dlib places it in the original."""
    shifts = (1.25, 0.75, 1.25, 0.75)
    return _rounded(edge / 2 - by for edge, by in zip(box, shifts, strict=True))


def _overlap(a: Box, b: Box, of_both: float, of_either: float) -> bool:
    inner = Box(*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:]))
    outer = Box(*map(min, a[:2], b[:2]), *map(max, a[2:], b[2:]))
    meet = inner.left <= inner.right and inner.top <= inner.bottom
    return meet and inner.area > min(of_both * outer.area, of_either * min(a.area, b.area))


def _resized(pixels: Words, height: int, width: int) -> Words:
    """Bilinear resizing. Places are summed as dlib sums them, to round as it does."""
    down, across = (pixels.shape[0] - 1) / (height - 1), (pixels.shape[1] - 1) / (width - 1)
    steps = np.full((width // 4 + 2, 4), 4 * across, float32)
    steps[0] = np.arange(-4, 0) * across
    xs = steps.cumsum(axis=0).ravel()[4 : 4 + width]
    lefts = np.minimum(xs, pixels.shape[1] - 2).astype(np.uint32)
    resized = np.empty((height, width), int32)
    corners = np.empty((4, width), int32)
    _blend(pixels, down, lefts, np.minimum(xs - float32(lefts), 1), corners, resized)
    in_fours = 4 * int(np.count_nonzero(xs[3::4] < pixels.shape[1] - 1))
    _blend_last_columns(pixels, down, across, in_fours, resized)
    return resized


@compiled
def _blend(
    pixels: Words, down: float, lefts: NDArray[np.uint32], parts: Floats, corners: Words, out: Words
) -> None:
    place = 0.0
    for y in range(len(out)):
        top = int(place)
        above, below = pixels[top], pixels[min(top + 1, len(pixels) - 1)]
        for x in range(len(lefts)):  # Apart, since this loop cannot be vectorised.
            at = lefts[x]
            corners[0, x], corners[1, x] = above[at], above[at + 1]
            corners[2, x], corners[3, x] = below[at], below[at + 1]
        upper, lower = float32(1 - (place - top)), float32(place - top)
        for x in range(len(lefts)):
            left, right, word = float32(1) - parts[x], parts[x], int32(0)
            for colour in range(3):
                value = upper * left * _colour(corners[0, x], colour)
                value += upper * right * _colour(corners[1, x], colour)
                value += lower * left * _colour(corners[2, x], colour)
                value += lower * right * _colour(corners[3, x], colour)
                word = int32(word | int32(value) << 8 * colour)
            out[y, x] = word
        place += down


@compiled
def _blend_last_columns(pixels: Words, down: float, across: float, first: int, out: Words) -> None:
    """dlib blends these in double precision. A level's difference there can move a box."""
    y_place = -down
    for y in range(len(out)):
        y_place += down
        top, x_place = int(y_place), first * across - across
        above, below, lower = pixels[top], pixels[min(top + 1, len(pixels) - 1)], y_place - top
        for x in range(first, out.shape[1]):
            x_place += across
            at, word = int(x_place), 0
            after, right = min(at + 1, len(above) - 1), x_place - at
            for colour in range(3):
                a = (1 - right) * _colour(above[at], colour) + right * _colour(above[after], colour)
                b = (1 - right) * _colour(below[at], colour) + right * _colour(below[after], colour)
                word |= int((1 - lower) * a + lower * b) << 8 * colour
            out[y, x] = word


@inlined
def _colour(word: int32, colour: int) -> float32:
    return float32(int32(word >> 8 * colour & 255))


def _features(pixels: Words) -> Floats:
    """The planes of features, in a border of zeros that lets a window overhang the image."""
    rows, columns = ((side + _CELL // 2) // _CELL for side in pixels.shape)
    width = min(pixels.shape[1], columns * _CELL) - 2
    cells = np.zeros((_BINS, rows, columns), float32)
    strips = np.zeros((2, (columns + 1) * _CELL, _BINS), float32)
    _histograms(pixels, np.empty(width, np.uint32), np.empty(width, float32), strips, cells)
    energy = np.square(cells[:9] + cells[9:]).sum(axis=0)
    energy = energy[1:] + energy[:-1]
    caps = 0.2 * np.sqrt(energy[:, 1:] + energy[:, :-1] + 1e-4)
    planes = np.zeros((_PLANES, rows + _WINDOW - 2, columns + _WINDOW - 3), float32)
    _normalise(cells, caps, 0.1 / caps, planes)
    return planes


@compiled
def _histograms(
    pixels: Words, bins: NDArray[np.uint32], lengths: Floats, strips: Floats, cells: Floats
) -> None:
    """Fill ``cells`` with the strength of the gradients in each direction.

    Each pixel is shared between two ``strips``, which stand for the rows of cells above and below
    it. A finished strip is then shared between the columns of cells.
    """
    for row in range(cells.shape[1] + 1):
        upper, lower = strips[row % 2], strips[1 - row % 2]
        last = min(len(pixels), cells.shape[1] * _CELL) - 1
        for y in range(max(_CELL * row - 4, 1), min(_CELL * row + 4, last)):
            _gradients(pixels, y, bins, lengths)
            share = float32((y + 4.5) / _CELL - row)
            for x in range(len(bins)):
                at, length = bins[x], lengths[x]
                lower[x + 5, at] += length * share  # A strip starts half a cell early.
                upper[x + 5, at] += length * (float32(1) - share)
        for column in range(cells.shape[2] if row else 0):
            for at in range(_BINS):
                total = float32(0)
                for k in range(2 * _CELL):
                    total += upper[_CELL * column + k, at] * float32(1 - abs(k - 7.5) / _CELL)
                cells[at, row - 1, column] = total
        upper.fill(0)


@inlined
def _gradients(pixels: Words, y: int, bins: NDArray[np.uint32], lengths: Floats) -> None:
    """The direction and length of the gradient at each pixel of a row, from the second on."""
    above, here, below = pixels[y - 1], pixels[y], pixels[y + 1]
    in_eights = len(bins) // 8 * 8
    # Of equal colours dlib uses the last, and past this the first.
    for x in range(len(bins)):
        dx = dy = most = float32(0)
        for colour in range(3):  # The strongest counts.
            u = _colour(here[x + 2], colour) - _colour(here[x], colour)
            v = _colour(below[x + 1], colour) - _colour(above[x + 1], colour)
            if u * u + v * v >= most + float32(x >= in_eights):
                dx, dy, most = u, v, u * u + v * v
        turn = float32(0)  # The nearest direction, at first within the quadrant.
        for k in range(4):
            near = abs(dx) * _COS[k] + abs(dy) * _SIN[k]
            turn += float32(abs(dx) * _COS[k + 1] + abs(dy) * _SIN[k + 1] > near)
        if dy >= 0:
            turn = turn if dx >= 0 else float32(9) - turn
        else:
            turn = float32(9) + turn if dx <= 0 else float32(18) - turn
        bins[x], lengths[x] = int32(turn if turn < 18 else float32(0)), np.sqrt(most)


@compiled_in_any_order
def _normalise(cells: Floats, caps: Floats, scales: Floats, planes: Floats) -> None:
    """Each direction, signed and unsigned, against each of the four blocks around its cell."""
    for y in range(cells.shape[1] - 2):
        for block in range(4):
            down, across = 1 - block % 2, 1 - block // 2
            cap, scale = caps[y + down, across:], scales[y + down, across:]
            texture = planes[27 + block, y + 4]
            for at in range(9):
                one, opposite = cells[at, y + 1], cells[at + 9, y + 1]
                for x in range(cells.shape[2] - 2):
                    a = min(one[x + 1], cap[x]) * scale[x]
                    b = min(opposite[x + 1], cap[x]) * scale[x]
                    both = min(one[x + 1] + opposite[x + 1], cap[x]) * scale[x]
                    planes[at, y + 4, x + 4] += a
                    planes[at + 9, y + 4, x + 4] += b
                    planes[at + 18, y + 4, x + 4] += both
                    texture[x + 4] += (a + b) * float32(0.4714)


def _scores(planes: Floats, filters: _Filters, thresholds: Floats) -> Floats:
    """Each pose's score for the window that starts at each cell."""
    rows, width = planes.shape[1] - _WINDOW, planes.shape[2]
    scores = np.repeat(-thresholds[:, None], rows * width, axis=1)
    spare = np.empty(_STRETCH + _WINDOW, float32)
    _filter(planes.reshape(_PLANES, -1), np.uint32(width), *filters, spare, scores)
    return scores.reshape(len(thresholds), rows, width)[..., : width - _WINDOW + 1]


@compiled_in_any_order
def _filter(
    features: Floats,
    width: np.uint32,
    poses: NDArray[np.intp],
    planes: NDArray[np.intp],
    columns: Floats,
    rows: Floats,
    spare: Floats,
    scores: Floats,
) -> None:
    """The rows of a plane lie end to end, so that small images make long loops too."""
    for start in range(0, scores.shape[1], _STRETCH):
        for term in range(len(poses)):
            plane, out = (
                features[planes[term], start:],
                scores[poses[term], start : start + _STRETCH],
            )
            for x in range(len(out) + _WINDOW - 1):
                total = float32(0)
                for k in range(_WINDOW):
                    total += columns[term, k] * plane[x + k * width]
                spare[x] = total
            for x in range(len(out)):
                total = out[x]
                for k in range(_WINDOW):
                    total += rows[term, k] * spare[x + k]
                out[x] = total
