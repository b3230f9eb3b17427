"""Whether to screen short vectors, and how short: the quickest choice on a sample of the pairs."""

from collections.abc import Callable

import numpy as np

from faceaudit.compute.devices import Matrix
from faceaudit.search.arrays import Floats, Integers, Stored
from faceaudit.search.gallery import Gallery
from faceaudit.search.kernels import Int8Kernel
from faceaudit.search.principal import evened, principal_axes
from faceaudit.search.score import read_block
from faceaudit.search.screen import Screen, Sketch

ENTRIES_SAMPLED = 2048  # The axes are fitted to one such sample, and tried on another.
PROBES_SAMPLED = 256
LEAST_WORK = 2**39  # The multiply-adds of a search that can pay for making the choice.
WIDTHS_TRIED = 16

# Measured costs, in 8-bit multiply-adds: of one in float32, and of scoring one dimension exactly.
FLOAT32_COST, SCORING_COST = 4, 60
LEAST_GAIN = 0.1


def quickest_axes(
    probes: Stored,
    batch: Integers,
    floors: Callable[[Integers], Floats],
    gallery: Gallery,
    screen: Screen,
    kernel: Int8Kernel,
) -> Matrix | None:
    """Principal axes for a pass with the ``batch`` of probes, or None if they would not save time.

    Fewer axes make the screen quicker, and let more pairs through to be scored.
    """
    dimensions: int = probes.shape[1]
    # Each entry is shortened once a pass, which is a cost that the batch's probes share.
    shortening = FLOAT32_COST * dimensions / len(batch)
    work = len(batch) * len(gallery.rows) * dimensions
    if shortening > 1 or dimensions < WIDTHS_TRIED or work < LEAST_WORK:
        return None
    rng = np.random.default_rng(0)

    def sample(rows: Integers, size: int) -> Integers:
        return np.sort(rng.choice(rows, min(size, len(rows)), replace=False))

    def sketch(vectors: Stored, rows: Integers, name: str) -> Sketch:
        return screen.sketch(read_block(vectors, rows, screen.metric, name))

    tried = sample(batch, PROBES_SAMPLED)
    ours, bars = sketch(probes, tried, "probes"), screen.bars(floors(tried))
    fitted, theirs = (
        sketch(gallery.vectors, sample(gallery.rows, ENTRIES_SAMPLED), "gallery") for _ in range(2)
    )

    def scoring(cosines: Matrix, width: int = 0, rests: float = 0) -> float:
        # About e + e': for values with a normal distribution, or where a long rest sets the step.
        rounding = max(2, rests * (width / 12) ** 0.5) / kernel.levels
        passing = ours.may_reach(theirs, bars, cosines, rounding)
        return SCORING_COST * dimensions * float(passing.mean())

    axes = principal_axes(fitted.directions)
    a, b = (side.directions @ axes.astype(np.float32) for side in (ours, theirs))
    rests = [np.sqrt(np.cumsum(side[:, ::-1] ** 2, axis=1)[:, ::-1]) for side in (a, b)]
    widths = {max(2, dimensions * step // WIDTHS_TRIED) for step in range(1, WIDTHS_TRIED)}
    costs, cosines, done = {}, np.zeros((len(a), len(b)), np.float32), 0
    for width in sorted(widths):
        cosines += a[:, done : width - 1] @ b[:, done : width - 1].T
        done = width - 1
        t, u = (side[:, done] for side in rests)
        usual = float(np.median(t) + np.median(u))
        costs[width] = width * (1 + shortening) + scoring(cosines + np.outer(t, u), width, usual)
    width = min(costs, key=costs.__getitem__)
    if costs[width] > (1 - LEAST_GAIN) * (dimensions + scoring(a @ b.T)):
        return None
    return evened(axes[:, : width - 1])
