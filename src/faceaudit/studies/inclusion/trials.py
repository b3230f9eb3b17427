"""Who takes part in the inclusion audit, and their trials (Dulhanty and Wong, 4.2.1, Algorithm 1).

Each image of a person in turn is enrolled as the only mate among the fillers, and each of their
other images is a probe. The fillers are the same for all of a probe's mates, so one search of
them ranks every mate: its rank is 1 plus the number of fillers that equal or beat its score.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.record import IN_TRAINING
from faceaudit.core.sources.faces import EMBEDDED, Faces, scores_between, usable
from faceaudit.core.transactions import PROBE_LOST, REFERENCE_LOST, in_layout
from faceaudit.errors import Problems, choose_from, refuse
from faceaudit.inputs.manifest import IS_FILLER, Manifest
from faceaudit.inputs.tables import YES_NO, row_problems
from faceaudit.memory import EmbeddingMetric, Input
from faceaudit.notes import Note, Progress, for_board
from faceaudit.search import Gallery, sign_of
from faceaudit.search.ranking import shortlist
from faceaudit.studies.inclusion.options import InclusionOptions
from faceaudit.studies.inclusion.record import DOSE, Sample

# A batch of probes ends at either limit, which bounds its lists and its table of mates' scores.
BATCH_PROBES = 2**17
BATCH_TRIALS = 2**24

RANK_EVERYTHING = 3 * 10**8
"""Up to this many comparisons, a second pass for the ranks beyond the list costs little."""

_PAIRS = 100_000
"""About how many pairs of different people are drawn from one set of images."""

MOST_TRIALS = 50_000_000

_STATUSES = {"unsure": "unsure"} | {text: "yes" if yes else "no" for text, yes in YES_NO.items()}


def draw_sample(
    cohort: Manifest, options: InclusionOptions, rng: np.random.Generator
) -> tuple[pl.DataFrame, Sample]:
    """The manifest rows that take part, by subject, and a count of who was left out and why."""
    people, images = options.people, options.images
    rows = _with_status(cohort, options.subjects).sort("subject", "path", "_row")
    listed = rows["subject"].n_unique()
    rows = rows.filter(pl.col(IN_TRAINING) != "unsure")
    known = rows["subject"].n_unique()
    rows = rows.filter(pl.len().over("subject") >= (images or 2))
    eligible = rows["subject"].n_unique()
    if rows.is_empty():
        raise refuse(
            f"Nobody with in_training yes or no has {images or 2} images or more.",
            "Lower --images." if images else "Each needs one to enrol and one to search with.",
            cohort.path,
        )
    balance = options.balance
    if balance is None:
        balance = "gender" if "gender" in cohort.attributes else "none"
    elif balance not in (*cohort.attributes, "none"):
        fix = choose_from(balance, cohort.attributes)
        raise refuse(f"There is no column {balance!r} to balance.", fix)
    balanced_by = balance if people and balance not in ("none", IN_TRAINING) else None
    if people:
        drawn = _draw_people(rows, people, balanced_by, rng)
        rows = rows.filter(pl.col("subject").is_in(drawn))
    if images:
        rows = rows.with_columns(_lot=rng.permutation(rows.height))
        rows = rows.filter(pl.col("_lot").rank().over("subject") <= images)

    each = rows["subject"].unique_counts().cast(pl.Int64)
    if (trials := int((each * (each - 1)).sum())) > MOST_TRIALS:
        raise refuse(
            f"These images make {trials:,} trials, and the limit is {MOST_TRIALS:,}.",
            "Draw a sample, as the paper did with --people 1000 --images 50.",
            cohort.path,
        )
    return rows, Sample(
        listed=listed,
        unsure=listed - known,
        too_few_images=known - eligible,
        not_drawn=eligible - len(each),
        balanced_by=balanced_by,
    )


def _with_status(cohort: Manifest, subjects: Input | None) -> pl.DataFrame:
    """The rows of people who are not fillers, with ``in_training`` as yes, no or unsure."""
    if IN_TRAINING not in cohort.attributes:
        raise refuse(
            "There is no column in_training.",
            "Give --subjects a table with it, as yes, no or unsure. faceaudit overlap makes one.",
            subjects or cohort.path,
        )
    typed = pl.col(IN_TRAINING).fill_null("unsure").str.to_lowercase()
    status = typed.replace_strict(_STATUSES, default=None)
    rows, first = cohort.frame.filter(~IS_FILLER), pl.col("subject").is_first_distinct()
    unknown = row_problems(
        cohort.path,
        rows.filter(status.is_null()).filter(first),
        lambda row: f"Subject {row['subject']!r} has in_training {row[IN_TRAINING]!r}.",
        f"Write yes, no or unsure{f' in {subjects}' if subjects else ''}.",
    )
    mixed = row_problems(
        cohort.path,
        rows.filter(status != status.first().over("subject")).filter(first),
        lambda row: f"Subject {row['subject']!r} has another in_training here than above.",
        "Give each person one value: it says whether the model saw the person, not the image.",
    )
    Problems([*unknown, *mixed]).raise_any()
    return rows.with_columns(status)


def _draw_people(
    rows: pl.DataFrame, people: int, balance: str | None, rng: np.random.Generator
) -> list[str]:
    """So many people from each of yes and no, in equal numbers from each value of ``balance``."""
    strata = [IN_TRAINING, balance] if balance else [IN_TRAINING]
    pool = rows.unique("subject", keep="first", maintain_order=True).drop_nulls(strata)
    levels = pool[balance].unique().sort().to_list() if balance else [None]
    if not levels or people % len(levels):
        raise refuse(
            f"{people} people cannot be shared equally among {len(levels)} values of {balance}.",
            "Change --people, or add --balance none.",
        )
    each, drawn = people // len(levels), []
    for stratum in product(("no", "yes"), levels):
        wanted = dict(zip(strata, stratum, strict=False))
        found = pool.filter(**wanted)["subject"]
        if len(found) < each:
            which = " and ".join(f"{name} {value}" for name, value in wanted.items())
            raise refuse(
                f"The sample needs {each:,} people with {which}, and {len(found):,} have enough "
                "images.",
                "Lower --people or --images, add --balance none, or empty the cells of a value "
                "that is too rare to balance.",
            )
        drawn += found.gather(rng.choice(len(found), each, replace=False)).to_list()
    return drawn


def with_dose(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[Note]]:
    """Those who were not trained on form one group, beside the bands of those who were."""
    if DOSE not in rows.columns:
        return rows, []
    trained, number = pl.col(IN_TRAINING) == "yes", pl.col(DOSE).cast(pl.Float64, strict=False)
    wrong = rows.filter(trained, pl.col(DOSE).is_not_null(), ~(number >= 0).fill_null(False))
    if wrong.height:
        raise refuse(
            f"Subject {wrong['subject'][0]!r} has {DOSE} {wrong[DOSE][0]!r}.",
            "Write a count of images, or leave it empty.",
        )
    at_odds = rows.filter(trained != (number > 0))["subject"].n_unique()
    note = for_board(
        "dose_contradicts",
        "For {n:,} of the people, {factor} contradicts in_training, which was followed.",
        n=at_odds,
        factor=DOSE,
    )
    dosed = rows.with_columns(pl.when(trained).then(DOSE).otherwise(pl.lit("none")).alias(DOSE))
    return dosed, [note] if at_odds else []


@dataclass(frozen=True, eq=False)
class Ranked:
    """What one search of the fillers for each image found."""

    trials: pl.DataFrame
    """With each mate's ``rank``: null if it was not scored, or lies beyond the list."""
    list_length: int | None
    best_filler: pl.Series
    """For each image, its best score among the fillers."""
    closest: NDArray[np.float64]
    """The greatest closenesses of any image to any filler, rising, as far as all are known."""


@dataclass(frozen=True, eq=False)
class InclusionProtocol:
    """The people's images, in order of subject, and the fillers that they are hidden among."""

    images: Faces
    fillers: list[Faces]
    metric: EmbeddingMetric

    @property
    def sign(self) -> float:
        """What a score is multiplied by to give its closeness, of which more is always closer."""
        return sign_of(self.metric)

    @cached_property
    def embedded(self) -> pl.DataFrame:
        """The images that have a face, each with its position among all of them as ``image``."""
        return self.images.frame.with_row_index("image").filter(EMBEDDED)

    @cached_property
    def usable(self) -> list[Faces]:
        """Each set of fillers that has any faces, with only those."""
        return usable(self.fillers)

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
        return scores_between(self.images, first, self.images, second, self.metric)

    def strangers(self, images: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
        """The ``score`` of each of these ``embedded`` images with random ones of other people."""
        images, size = images.select("subject", "image"), max(images.height, 1)
        own = images[np.tile(np.arange(images.height), min(50, _PAIRS // size + 1))]
        other = images[rng.integers(size, size=own.height)]
        scored = own.with_columns(score=self.scores(own["image"], other["image"]))
        return scored.filter(own["subject"] != other["subject"])

    def rank(self, depth: int, progress: Progress, spare: int = 0) -> Ranked:
        """Search the fillers once for each image. Ranks up to ``depth + spare`` are known."""
        sign, cut = self.sign, len(self.images) * self.size > RANK_EVERYTHING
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
            np.sort(top),
        )

    def mated(self, ranked: Ranked, factors: list[str]) -> pl.DataFrame:
        """Ranked trials as transactions. A trial has the attributes of its probe."""
        trials, list_length = ranked.trials, ranked.list_length
        frame, rank = self.images.frame, pl.col("rank")
        lost = [
            (prefix + frame["_reason"]).cast(pl.Categorical).gather(trials[column])
            for prefix, column in ((PROBE_LOST, "image"), (REFERENCE_LOST, "mate"))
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
            reason=PROBE_LOST + pl.col("_reason"),
            score=ranked.best_filler,
            gallery_size=self.size,
        )
        return in_layout(searches, factors)

    def roc(self, ranked: Ranked) -> list[tuple[float, float]]:
        """One-to-one false and true accept rates, at thresholds that the lists can vouch for."""
        others = ranked.closest
        mates = np.sort(self.sign * ranked.trials["score"].drop_nulls().to_numpy())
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
