"""Searches that faceaudit runs on embeddings: for each probe, a mated and a non-mated one.

These are Tables 16 and 17 of the NPL study.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.metrics import RANKS, SEARCHES
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN
from faceaudit.core.sources.faces import EMBEDDED, Faces, closest, scores_between, usable
from faceaudit.core.sources.fillers import among
from faceaudit.core.sources.inputs import Inputs
from faceaudit.core.transactions import (
    AS_TYPED,
    MATCHED,
    MATE_ENROLLED,
    PROBE_LOST,
    QUALITY,
    REFERENCE_LOST,
    Transactions,
    in_layout,
)
from faceaudit.errors import refuse
from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import Progress
from faceaudit.search import lower_is_closer, sign_of
from faceaudit.search.ranking import Shortlist, shortlist
from faceaudit.studies.equity.design import SearchDesign, SearchSource
from faceaudit.studies.equity.options import EquityOptions


class Identification:
    """The searches of one set of probes in one gallery of references and fillers.

    A non-mated search meets the fillers or, where there are none, everyone else's references.
    """

    def __init__(
        self,
        probes: Faces,
        references: Faces,
        fillers: Sequence[Faces],
        metric: EmbeddingMetric,
        progress: Progress,
    ) -> None:
        self._probes, self._references, self._metric = probes, references, metric
        self._found, self._enrolled = probes.where(EMBEDDED), references.where(EMBEDDED)
        self._fillers = usable(fillers)
        self._is_enrolled = pl.col("subject").is_in(self._enrolled.frame["subject"].implode())
        self._sign = sign_of(metric)
        self._mates = self._score_mates()
        self._mate_scores: NDArray[np.float64] = self._mates["score"].to_numpy()

        vectors = probes.vectors[self._found.rows]
        # A list must outlast a probe's own references, to show the best of everyone else's.
        own = self._enrolled.frame["subject"].unique_counts().to_numpy().max(initial=0)
        length = max(RANKS[-1], int(own) + 1)
        galleries = [faces.gallery() for faces in (self._enrolled, *self._fillers)]
        self._sizes = [gallery.size for gallery in galleries]
        self._lists = [
            shortlist(vectors, gallery, metric, length, progress) for gallery in galleries
        ]

    def mated(self, factors: list[str]) -> pl.DataFrame:
        """A search for each probe whose subject has a reference, usable or not."""
        # The mate passes its own score, and so does whoever ties with it: the count is its rank.
        rank = self._count(self._lists, self._mate_scores[:, None])[:, 0]
        scored = self._mates.with_columns(rank=pl.Series(rank))
        lost_reference = self._references.frame.group_by("subject").agg(
            _lost=REFERENCE_LOST + pl.col("_reason").min()
        )
        acquired = pl.col("score").is_not_null()
        reason = pl.coalesce(PROBE_LOST + pl.col("_reason"), "_lost")
        searches = (
            self._for_every_probe(scored, factors)
            .join(lost_reference, on="subject", maintain_order="left")
            .with_columns(
                mated=True,
                acquired=acquired,
                rank=pl.when(acquired).then("rank"),
                reason=pl.when(~acquired).then(reason),
                gallery_size=sum(self._sizes),
            )
            .with_columns(self._is_enrolled.alias(MATE_ENROLLED))
        )
        return in_layout(searches, factors)

    def non_mated(
        self, factors: list[str], matched: list[str], thresholds: Sequence[float] = ()
    ) -> pl.DataFrame:
        """A search for each probe. ``matched`` are the factors to keep of its best candidate."""
        found = self._best_non_mates(matched)
        if thresholds:
            found = found.with_columns(passing=pl.Series(self._passing(thresholds)).arr.to_list())
        searches = self._for_every_probe(found, factors)
        size = pl.lit(sum(self._sizes[1:])) if self._fillers else self._sizes[0] - self._is_enrolled
        searches = searches.with_columns(
            mated=False, acquired=EMBEDDED, reason=PROBE_LOST + pl.col("_reason"), gallery_size=size
        )
        if thresholds:
            searches = searches.with_columns(pl.col("passing").fill_null([0] * len(thresholds)))
        # With nobody else in the gallery there is no such search, and a rate of 0 would mislead.
        return in_layout(searches.filter(pl.col("gallery_size") > 0), factors)

    def _score_mates(self) -> pl.DataFrame:
        """Each usable probe's best score among its subject's references, if there are any."""
        probes = self._found.frame.select("subject").with_row_index()
        mates = self._enrolled.frame.select("subject", "path").with_row_index("mate")
        pairs = probes.join(mates, on="subject")
        a, b = pairs["index", "mate"]
        best = (
            pairs.with_columns(
                score=scores_between(self._found, a, self._enrolled, b, self._metric)
            )
            .sort(self._sign * pl.col("score"), "path")
            .unique("index", keep="last")
        )
        best = probes.join(best, on="index", how="left", maintain_order="left")
        return best.select("score", pl.col("path").alias(AS_TYPED + "path_b"))

    def _best_non_mates(self, matched: list[str]) -> pl.DataFrame:
        """Each usable probe's best candidate who is not its subject: the score, and the groups."""
        if self._fillers:
            places = np.zeros(len(self._found), np.int64)
            pools = zip(self._fillers, self._lists[1:], strict=True)
            return closest([_candidates(*pool, places, matched) for pool in pools], self._metric)
        if not len(self._enrolled):
            return pl.DataFrame({"score": [None] * len(self._found)}, {"score": pl.Float64})
        subjects = pl.concat([self._found.frame["subject"], self._enrolled.frame["subject"]])
        probe, reference = np.split(subjects.rank("dense").to_numpy(), [len(self._found)])
        other = reference[self._lists[0].entries] != probe[:, None]
        best = _candidates(self._enrolled, self._lists[0], other.argmax(axis=1), matched)
        return best.select(pl.when(pl.Series(other.any(axis=1))).then(pl.all()))

    def _passing(self, thresholds: Sequence[float]) -> NDArray[np.int64]:
        """How many non-mates pass each threshold, for each usable probe."""
        cutoffs = np.tile(np.array(thresholds, np.float64), (len(self._found), 1))
        if self._fillers:
            return self._count(self._lists[1:], cutoffs)
        mate_passes = self._sign * self._mate_scores[:, None] >= self._sign * cutoffs
        return self._count(self._lists[:1], cutoffs) - mate_passes

    @staticmethod
    def _count(lists: list[Shortlist], cutoffs: NDArray[np.float64]) -> NDArray[np.int64]:
        counts: NDArray[np.int64] = np.sum([one.count_passing(cutoffs) for one in lists], axis=0)
        return counts

    def _for_every_probe(self, outcomes: pl.DataFrame, factors: list[str]) -> pl.DataFrame:
        """The usable probes' outcomes, spread over all probes; null for those with no face."""
        place = pl.when(EMBEDDED).then(EMBEDDED.cum_sum() - 1)
        probes = self._probes.frame.select(
            "subject",
            "probe",
            "_vector",
            "_reason",
            f"^{QUALITY}$",
            *factors,
            pl.col("path").alias(AS_TYPED + "path_a"),
            _place=place,
        )
        return probes.join(
            outcomes.with_row_index("_place"), on="_place", how="left", maintain_order="left"
        )


def _candidates(
    pool: Faces, found: Shortlist, places: NDArray[np.int64], matched: list[str]
) -> pl.DataFrame:
    """The score and the groups of the candidate at one place on each probe's list."""
    at = np.arange(len(places)), places
    groups = [
        pool.frame[factor].gather(found.entries[at]).alias(MATCHED + factor)
        for factor in matched
        if factor in pool.frame.columns and pool.frame[factor].count()
    ]
    names = [
        pool.frame[name].gather(found.entries[at]).cast(pl.String).alias(f"{AS_TYPED}{name}_b")
        for name in ("subject", "path")
        if name in pool.frame.columns
    ]
    return pl.DataFrame([pl.Series("score", found.scores[at], pl.Float64), *groups, *names])


class EmbeddingSearches(SearchSource):
    """The searches of a manifest, with a source of embeddings."""

    def __init__(self, inputs: Inputs, options: EquityOptions) -> None:
        self._inputs, metric = inputs, inputs.metric
        if options.lower_is_closer and not lower_is_closer(metric):
            raise refuse(f"With {metric}, higher is closer.", "Drop --lower-is-closer.")
        inputs.measure()
        self._design = design = SearchDesign(inputs.cohort, inputs.fillers, options, nested=True)
        self.grouping, self.rounds = design.grouping, len(design.rounds)

        people, fillers = inputs.embed()
        people, *fillers = (faces.grouped(self.grouping) for faces in (people, *fillers))
        inputs.notes += [*inputs.bystanders(self.grouping), *design.notes]
        self._faces: dict[str, tuple[Faces, list[Faces]]] = {}
        """The people and the fillers under each condition but the main one."""
        for name, drawn in design.drawn.items():
            if chosen := usable(fillers, among(drawn)):
                self._faces[name] = people, chosen
            elif name in options.galleries:
                what = f"No filler of the gallery {name!r} has a usable face."
                raise refuse(what, "Widen it.", options.study)
        for name, degraded in inputs.degrade(people, pl.col("role") == "probe").items():
            self._faces[name] = degraded, fillers
        described = design.conditions | inputs.conditions
        self.galleries = {name: described[name] for name in self._faces}

        self._main = self._identify(people, fillers)
        rows = pl.concat([one.non_mated([], []) for one in self._main], how="diagonal")
        self.main = Transactions(rows, SEARCHES, lower_is_closer(metric), personal=design.personal)

    def search(self, gallery: str, thresholds: Sequence[float]) -> pl.DataFrame:
        rounds = self._main if gallery == MAIN else self._identify(*self._faces[gallery])
        factors, personal = self.grouping.factors, self._design.personal
        mated = [one.mated(factors) for one in rounds]
        non_mated = [one.non_mated(factors, personal, thresholds) for one in rounds]
        return pl.concat([*mated, *non_mated], how="diagonal")

    def origin(self) -> Origin:
        return self._inputs.origin

    def _identify(self, people: Faces, fillers: list[Faces]) -> list[Identification]:
        """The searches of each round of the day swap, among these fillers."""
        metric, progress = self._inputs.metric, self._inputs.progress
        rounds = [(people.where(r.probes), people.where(r.references)) for r in self._design.rounds]
        return [Identification(*faces, fillers, metric, progress) for faces in rounds]
