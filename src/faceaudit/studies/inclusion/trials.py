"""Algorithm 1 of Dulhanty and Wong, with one search for each image rather than for each trial.

Each image of a person in turn is enrolled as the only mate among the fillers, and each of their
other images is a probe. The fillers are the same for all of a probe's mates, so one search of
them ranks every mate: its rank is 1 plus the number of fillers that equal or beat its score.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.sources.faces import EMBEDDED, Faces
from faceaudit.core.transactions import in_layout
from faceaudit.embedding_metrics import EmbeddingMetric, sign_of
from faceaudit.progress import Progress
from faceaudit.search import Gallery, pair_scores, shortlist

# A batch of probes ends at either limit, which bounds its lists and its table of mates' scores.
BATCH_PROBES = 2**17
BATCH_TRIALS = 2**24

RANK_EVERYTHING = 3 * 10**8
"""Up to this many comparisons, a second pass for the ranks beyond the list costs little."""


@dataclass(frozen=True, eq=False)
class Ranked:
    trials: pl.DataFrame
    """With each mate's ``rank``: null if it was not scored, or lies beyond the list."""
    list_length: int | None
    best_filler: pl.Series
    """For each image, its best score among the fillers."""
    top_scores: NDArray[np.float64]
    """The best scores of any image with any filler, best first, as far as they are all known."""


@dataclass(frozen=True, eq=False)
class InclusionProtocol:
    """The people's images, in order of subject, and the fillers that they are hidden among."""

    images: Faces
    fillers: list[Faces]
    metric: EmbeddingMetric

    @cached_property
    def usable(self) -> list[Faces]:
        return [usable for faces in self.fillers if len(usable := faces.where(EMBEDDED))]

    @cached_property
    def galleries(self) -> list[Gallery]:
        """Each filler is a candidate of its own, whoever it shows."""
        return [Gallery(faces.vectors, faces.rows) for faces in self.usable]

    @property
    def size(self) -> int:
        return sum(gallery.size for gallery in self.galleries)

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """Every ordered pair of one person's images, by position, and its score if it has one."""
        numbered = self.images.frame.select(
            person=pl.col("subject").rle_id(), image=pl.int_range(pl.len(), dtype=pl.UInt32)
        )
        pairs = (
            numbered.join(numbered, on="person", maintain_order="left_right")
            .select("image", mate="image_right")
            .filter(pl.col("image") != pl.col("mate"))
        )
        return pairs.with_columns(score=self.scores(pairs["image"], pairs["mate"]))

    def scores(self, first: pl.Series, second: pl.Series) -> pl.Series:
        """The scores of pairs of images; null where either has no face."""
        rows = self.images.frame["_vector"].fill_null(-1).to_numpy()
        a, b = rows[first.to_numpy()], rows[second.to_numpy()]
        usable = (a >= 0) & (b >= 0)
        scores = np.full(len(a), np.nan)
        vectors = self.images.vectors
        scores[usable] = pair_scores(vectors, vectors, a[usable], b[usable], self.metric)
        return pl.Series(scores, nan_to_null=True)

    def rank(self, depth: int, progress: Progress, spare: int = 0) -> Ranked:
        """Search the fillers once for each image. Ranks up to ``depth + spare`` are known."""
        sign, cut = sign_of(self.metric), len(self.images) * self.size > RANK_EVERYTHING
        image, score = (self.pairs[name].to_numpy() for name in ("image", "score"))
        starts = np.searchsorted(image, np.arange(len(self.images) + 1))
        rows = self.images.frame["_vector"].fill_null(-1).to_numpy()
        ahead = np.zeros(len(image), np.int32)
        beyond = np.isnan(score)
        best, top, known_above = np.full(len(rows), np.nan), np.empty(0), -np.inf
        for batch in _batches(np.flatnonzero(rows >= 0), np.diff(starts)):
            # One row a probe and one column a mate; people with fewer images leave gaps.
            places = starts[batch, None] + np.arange(np.diff(starts)[batch].max())
            real = places < starts[batch + 1, None]
            cutoffs = np.where(real, score[np.minimum(places, len(score) - 1)], np.nan)
            places = places[real]
            probes = self.images.vectors[rows[batch]]
            for gallery in self.galleries:
                found = shortlist(probes, gallery, self.metric, depth + spare, progress)
                counts = found.count_passing(cutoffs, beyond_list=not cut)[real]
                ahead[places] += counts
                beyond[places] |= counts < 0
                closeness = sign * found.scores
                best[batch] = np.fmax(best[batch], closeness[:, 0])
                if gallery.size > depth + spare:
                    known_above = max(known_above, closeness[:, -1].max())
                top = np.concatenate([top[top > known_above], closeness[closeness > known_above]])
        rank = pl.when(~pl.Series(beyond)).then(pl.Series(ahead + 1))
        return Ranked(
            self.pairs.with_columns(rank=rank),
            depth if cut else None,
            pl.Series(sign * best, nan_to_null=True),
            sign * np.sort(top)[::-1],
        )

    def mated(self, ranked: Ranked, factors: list[str]) -> pl.DataFrame:
        """Ranked trials as transactions. A trial has the attributes of its probe."""
        trials, list_length = ranked.trials, ranked.list_length
        frame, rank = self.images.frame, pl.col("rank")
        lost = [
            (f"{role}: " + frame["_reason"]).cast(pl.Categorical).gather(trials[column])
            for role, column in (("probe", "image"), ("reference", "mate"))
        ]
        searches = frame.select(pl.col("subject", "probe", *factors).cast(pl.Categorical))
        searches = searches[trials["image"]].hstack(trials.select("score", "rank"))
        return in_layout(
            searches.with_columns(
                mated=True,
                acquired=pl.col("score").is_not_null(),
                reason=pl.coalesce(lost),
                rank=pl.when(rank <= list_length).then(rank) if list_length else rank,
                list_length=list_length,
                gallery_size=self.size + 1,
            ),
            factors,
        )

    def non_mated(self, ranked: Ranked, factors: list[str]) -> pl.DataFrame:
        """Each image's search of the fillers alone."""
        searches = self.images.frame.select(
            "subject",
            "probe",
            *factors,
            mated=False,
            acquired=EMBEDDED,
            reason="probe: " + pl.col("_reason"),
            score=ranked.best_filler,
            gallery_size=self.size,
        )
        return in_layout(searches, factors)

    def roc(self, ranked: Ranked) -> list[tuple[float, float]]:
        """One-to-one false and true accept rates, at thresholds that the lists can vouch for."""
        sign = sign_of(self.metric)
        others = np.sort(sign * ranked.top_scores)
        mates = np.sort(sign * ranked.trials["score"].drop_nulls().to_numpy())
        if not others.size:
            return []
        bars = np.unique(others[-np.geomspace(1, len(others), 60).round().astype(int)])[::-1]
        false = (len(others) - np.searchsorted(others, bars)) / (len(self.images) * self.size)
        true = (len(mates) - np.searchsorted(mates, bars)) / ranked.trials.height
        return list(zip(false.tolist(), true.tolist(), strict=True))


def _batches(probes: NDArray[np.intp], mates: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    """The probes, those with the most mates first, so that a batch's table has few gaps."""
    rest = probes[np.argsort(-mates[probes], kind="stable")]
    while len(rest):
        size = min(BATCH_PROBES, max(1, BATCH_TRIALS // mates[rest[0]]))
        yield rest[:size]
        rest = rest[size:]
