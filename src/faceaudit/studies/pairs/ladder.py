"""Non-mated pairs that pass a threshold and are too many to list, counted on a ladder of scores.

A counted row says how many of one person's pairs, with one kind of partner, reach a rung and
neither the next rung nor the list. Its ``score`` is the rung. A pair counts for both its people. So
false matches are exact at every rung, and each requested threshold is a rung.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from faceaudit.core.transactions import COUNTED, MATCHED, Transactions
from faceaudit.embedding_metrics import EmbeddingMetric
from faceaudit.progress import Progress
from faceaudit.search.gallery import Floats
from faceaudit.search.within import Found, Side, pairs_within
from faceaudit.studies.pairs.metrics import factors_in

MOST_RUNGS = 100
MOST_ROWS = 2**22
"""There are fewer rungs where people, times kinds of partner, times rungs would be more."""
TILE = 2048
"""The pairs of so many images with so many others are held at a time."""


def with_counted(
    pairs: Transactions,
    sides: tuple[Side, Side | None],
    metric: EmbeddingMetric,
    sample: Floats,
    thresholds: list[float],
    progress: Progress,
) -> Transactions:
    """The pairs, with counted rows from the end of their list to the most lenient threshold.

    The ``sides`` are the acquired images in the table's order. The ``sample`` of non-mated scores
    is sorted, and in it and the ``thresholds`` higher is closer.
    """
    table, sign = pairs.table, pairs.sign
    assert pairs.scored_from is not None
    listed_from = sign * pairs.scored_from
    factors = factors_in(table)
    images = table.filter(pl.col("role").is_not_null(), "acquired")
    images = images.sort(pl.col("role") == "reference", maintain_order=True)
    owners, owner = _distinct(images.select("subject", *factors))
    kinds, kind = _distinct(images.select("acquired", **{MATCHED + f: f for f in factors}))

    steps = min(MOST_RUNGS, MOST_ROWS // (owners.height * kinds.height))
    rungs = _rungs(sample, thresholds, listed_from, steps)
    counts = np.zeros((owners.height, kinds.height, len(rungs)), np.int64)
    for i, j, scores in _tiles(*sides, metric, sign * rungs[0], progress):
        unlisted = sign * scores < listed_from
        i, j = i[unlisted], j[unlisted]
        rung = np.searchsorted(rungs, sign * scores[unlisted], side="right") - 1
        for own, other in ((i, j), (j, i)):
            places = np.ravel_multi_index((owner[own], kind[other], rung), counts.shape)
            np.add.at(counts.reshape(-1), places, 1)

    who, whom, at = filled = np.nonzero(counts)
    rows = owners[who].hstack(kinds[whom])
    rows = rows.with_columns(
        pl.Series("score", sign * rungs[at] + 0.0),
        pl.Series(COUNTED, counts[filled]),
        condition=pl.lit(table["condition"][0], pl.Categorical),
        mated=False,
    )
    return pairs.with_table(pl.concat([table, rows], how="diagonal"))


def _distinct(rows: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """The distinct rows, and each row's place among them."""
    distinct = rows.unique(maintain_order=True)
    numbered = distinct.with_row_index("_place")
    places = rows.join(numbered, rows.columns, "left", nulls_equal=True, maintain_order="left")
    return distinct, places["_place"].to_numpy()


def _rungs(sample: Floats, thresholds: list[float], listed_from: float, steps: int) -> Floats:
    """The thresholds, and scores at which the share that passes grows by equal factors."""
    fewest, most = len(sample) - np.searchsorted(sample, [listed_from, min(thresholds)])
    passing = np.geomspace(max(fewest, 1), max(most, 1), steps).round().astype(int)
    rungs = np.unique([*thresholds, *(sample[-passing] if len(sample) else [])])
    return rungs[(min(thresholds) <= rungs) & (rungs < listed_from)]


def _tiles(
    first: Side, second: Side | None, metric: EmbeddingMetric, floor: float, progress: Progress
) -> Iterator[Found]:
    """The pairs that reach ``floor``, by tiles. The second side is numbered after the first."""
    other, offset = second or first, len(first.owners) if second else 0
    corners = [
        (top, left)
        for top in range(0, len(first.owners), TILE)
        for left in range(0 if second else top, len(other.owners), TILE)
    ]
    for done, (top, left) in enumerate(corners, 1):
        theirs = other.part(left, TILE) if second or left > top else None
        i, j, scores = pairs_within(first.part(top, TILE), theirs, metric, floor)
        progress("Counting", done, len(corners))
        yield i + top, j + left + offset, scores
