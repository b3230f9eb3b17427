"""Rows of a manifest with their embeddings, and the check of a threshold against them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.record import Intake
from faceaudit.embedding_metrics import EmbeddingMetric
from faceaudit.errors import InputError, Problem
from faceaudit.inputs.embeddings import Embeddings
from faceaudit.search import Gallery

EMBEDDED = pl.col("_vector").is_not_null()

_ROUNDING = 1.001
"""Room for rounding in the bounds of a score."""


@dataclass(frozen=True, eq=False)
class Faces:
    """``frame`` has ``_vector``, each face's row in ``vectors``, or else a ``_reason``."""

    frame: pl.DataFrame
    vectors: NDArray[np.floating[Any]]

    @classmethod
    def of(cls, frame: pl.DataFrame, embeddings: Embeddings) -> Self:
        """The rows of ``frame``, each with its item of ``embeddings``."""
        reasons = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
        if embeddings.reasons:
            lost = sorted(embeddings.reasons)
            reasons.scatter(lost, [embeddings.reasons[item] for item in lost])
        rows = pl.Series(embeddings.rows).replace(-1, None)
        return cls(frame.with_columns(_vector=rows, _reason=reasons), embeddings.vectors)

    def __len__(self) -> int:
        return self.frame.height

    def where(self, *conditions: pl.Expr, **values: str) -> Self:
        """Those faces whose rows meet the conditions, as in a polars filter."""
        return replace(self, frame=self.frame.filter(*conditions, **values))

    def described_by(self, frame: pl.DataFrame) -> Self:
        """The same faces, with another table's row for each."""
        return replace(self, frame=frame.with_columns(*self.frame["_vector", "_reason"]))

    @property
    def rows(self) -> NDArray[np.int64]:
        """Each face's row in ``vectors``. Every face must have one."""
        return self.frame["_vector"].to_numpy()

    def gallery(self) -> Gallery:
        """The faces as candidates: one for each subject, and one for each face without."""
        subject = self.frame["subject"]
        if not subject.drop_nulls().is_duplicated().any():
            return Gallery(self.vectors, self.rows)
        owner = pl.col("subject").rank("dense").cast(pl.Int64).fill_null(-pl.int_range(pl.len()))
        return Gallery(self.vectors, self.rows, self.frame.select(owner).to_series().to_numpy())


def intake(role: str, sets: Iterable[Faces]) -> list[Intake]:
    """The count of one role's images from listed to usable; nothing if there were none."""
    reasons = [faces.frame["_reason"] for faces in sets if len(faces)]
    if not reasons:
        return []
    listed = pl.concat(reasons)
    lost = dict(sorted(listed.drop_nulls().value_counts().iter_rows()))
    return [Intake(role=role, listed=len(listed), lost=lost)]


def wrong_scale(threshold: float, scale: str) -> Problem:
    """The problem of a threshold that no score can reach. ``scale`` says what scores can be."""
    return Problem(
        f"A threshold of {threshold:g} is on the wrong scale: {scale}.",
        "Give the threshold in the system's own unit, or use --target-fpir.",
    )


def check_against_metric(
    thresholds: list[float], metric: EmbeddingMetric, sets: list[Faces]
) -> None:
    """Refuse a threshold that the metric cannot reach, between these faces if any are given."""
    longest = np.inf
    if thresholds and metric != "cosine":
        longest = max((norm for faces in sets for norm in _longest(faces)), default=np.inf)
    low, high = {
        "cosine": (-1.0, 1.0),
        "l2": (0.0, 2 * longest * _ROUNDING),
        "dot": (-longest * longest * _ROUNDING, longest * longest * _ROUNDING),
    }[metric]
    for threshold in thresholds:
        if not low <= threshold <= high:
            scale = f"{low:.3g} or more" if high == np.inf else f"from {low:.3g} to {high:.3g}"
            raise InputError(wrong_scale(threshold, f"{metric} scores here can only be {scale}"))


def _longest(faces: Faces) -> Iterator[float]:
    """The length of the longest vector in each block of faces."""
    for block in faces.where(EMBEDDED).frame["_vector"].to_frame().iter_slices(8192):
        vectors = faces.vectors[block["_vector"].to_numpy()].astype(np.float64)
        yield float(np.linalg.norm(vectors, axis=1).max())
