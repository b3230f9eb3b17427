"""The study's matching: a probe meets each scan's best render, and a person's probes are summed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.embedding_metrics import EmbeddingMetric, sign_of
from faceaudit.inputs.images import NO_FACE
from faceaudit.search import pair_scores

NOT_ENROLLED = "no render enrolled"

Vectors = NDArray[np.float32]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Scores:
    """``of[i]`` has a row for each probe of person ``i`` and a column for each person's scan.

    Higher is closer. A probe with no face has NaN, and a scan with no render has minus infinity.
    """

    of: list[Floats]

    def means(self) -> Floats:
        """Each person's mean score for each scan, so that many probes weigh no more than one."""
        usable = (own[~np.isnan(own[:, 0])] for own in self.of)
        return np.array(
            [own.mean(axis=0) if len(own) else np.full(len(self.of), np.nan) for own in usable]
        )

    def summed(self, pools: Sequence[object]) -> pl.DataFrame:
        """One attempt a person, among the scans of those with the same label in ``pools``."""
        labels = np.unique([str(pool) for pool in pools], return_inverse=True)[1]
        rows = []
        for person, scores in enumerate(self.of):
            usable = scores[~np.isnan(scores[:, 0])]
            total = usable.sum(axis=0) if len(usable) else scores[0]
            rows.append(_attempt(person, total, labels == labels[person]))
        return _frame(rows)

    def singly(self) -> pl.DataFrame:
        """One attempt a probe."""
        whole_pool = np.ones(len(self.of), bool)
        return _frame(
            [_attempt(person, row, whole_pool) for person, own in enumerate(self.of) for row in own]
        )


def score_scans(
    probes: Sequence[Vectors], scans: Sequence[Vectors], metric: EmbeddingMetric
) -> Scores:
    renders = np.concatenate(scans)
    owners = np.repeat(np.arange(len(scans)), [len(own) for own in scans])
    enrolled = np.flatnonzero(~np.isnan(renders[:, 0]))
    tables = []
    for own in probes:
        usable = np.flatnonzero(~np.isnan(own[:, 0]))
        left, right = np.repeat(usable, len(enrolled)), np.tile(enrolled, len(usable))
        best = np.full((len(own), len(scans)), np.nan)
        best[usable] = -np.inf
        if len(left):
            closeness = sign_of(metric) * pair_scores(own, renders, left, right, metric)
            np.maximum.at(best, (left, owners[right]), closeness)
        tables.append(best)
    return Scores(tables)


def _attempt(person: int, scores: Floats, pool: NDArray[np.bool_]) -> dict[str, object]:
    own = scores[person]
    row: dict[str, object] = {"_person": person, "gallery_size": int(pool.sum())}
    if not np.isfinite(own):
        return row | {"reason": NO_FACE if np.isnan(own) else NOT_ENROLLED}
    return row | {"score": float(own), "rank": int((scores[pool] >= own).sum())}


def _frame(rows: list[dict[str, object]]) -> pl.DataFrame:
    schema = {"_person": int, "gallery_size": int, "reason": str, "score": float, "rank": int}
    return pl.DataFrame(rows, schema).with_columns(mated=True, acquired=pl.col("reason").is_null())
