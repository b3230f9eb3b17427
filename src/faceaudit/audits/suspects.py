"""Labels that are probably wrong: fillers who are a probe subject, and misfiled images.

Both are judged by a face's middling score against all of one person's images, which one odd
photograph cannot sway. As in the NPL study (8.5), a suspect must both look like the other kind of
score and stand far outside its own kind, so a weak system raises few suspicions.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.audits.distances import strangers
from faceaudit.audits.faces import EMBEDDED
from faceaudit.audits.needles import Haystack
from faceaudit.metrics import sign_of
from faceaudit.search import pair_scores, shortlist

FILLERS_A_PERSON = 10
"""How many of the nearest in each set of fillers are examined for each person."""

# In robust standard deviations. The best of many fillers has a long tail, so its fence is further.
_IMAGE_FENCE, _FILLER_FENCE = -4.0, 6.0
_MIDDLING = pl.col("closeness").quantile(0.5, "higher")


@dataclass(frozen=True, eq=False)
class Suspects:
    images: pl.DataFrame
    """Misfiled images: ``image`` (its position) and its middling ``score``."""
    fillers: pl.DataFrame
    """``subject``, ``set`` and ``entry`` of each suspect filler, and its middling ``score``."""
    rivals: pl.DataFrame
    """The ``closeness`` of each ``image`` to each filler that is suspected of being its subject."""

    def __bool__(self) -> bool:
        return bool(self.images.height or self.fillers.height)

    def without(self, trials: pl.DataFrame, haystack: Haystack) -> pl.DataFrame:
        """Ranked trials with no misfiled image, and with nobody's suspect fillers against them."""
        ahead = self._ahead(trials, haystack)
        return trials.with_columns(rank=pl.col("rank") - ahead).filter(~self._misfiled())

    def share_touched(self, haystack: Haystack) -> float:
        """The share of trials whose outcome could be otherwise."""
        trials = haystack.trials
        touched = self._misfiled() | (self._ahead(trials, haystack) > 0)
        return float(trials.select(touched.mean()).item())

    def _misfiled(self) -> pl.Expr:
        return pl.any_horizontal(pl.col("image", "needle").is_in(self.images["image"].implode()))

    def _ahead(self, trials: pl.DataFrame, haystack: Haystack) -> pl.Series:
        """For each trial, how many suspect fillers equal or beat the needle."""
        beaten = trials.with_row_index("trial").join(self.rivals, on="image")
        beaten = beaten.filter(pl.col("closeness") >= sign_of(haystack.metric) * pl.col("score"))
        return pl.Series(np.bincount(beaten["trial"].to_numpy(), minlength=trials.height))


def find_suspects(haystack: Haystack, rng: np.random.Generator) -> Suspects:
    sign = sign_of(haystack.metric)
    closeness = (sign * pl.col("score")).alias("closeness")
    own = (
        haystack.trials.drop_nulls("score")
        .select("image", closeness)
        .group_by("image")
        .agg(_MIDDLING)
    )
    people = haystack.images.frame.with_row_index("image").filter(EMBEDDED)
    others = sign * strangers(haystack, people, rng)["score"].to_numpy()
    usual = own["closeness"].to_numpy()
    bar = (
        min(np.quantile(others, 0.99), _fence(usual, _IMAGE_FENCE))
        if others.size and usual.size
        else -np.inf
    )
    misfiled = own.filter(pl.col("closeness") < bar).sort("image")

    sound = people.join(own.filter(pl.col("closeness") >= bar), on="image", maintain_order="left")
    pairs = _nearest_fillers(haystack, sound.select("subject", "image", "_vector"))
    fillers = _too_close(pairs, sound)
    back = (sign * pl.col("closeness")).alias("score")
    return Suspects(
        misfiled.select("image", back),
        fillers.select("subject", "set", "entry", back),
        pairs.join(fillers, on=["subject", "set", "entry"], how="semi").select(
            "image", "closeness"
        ),
    )


def _fence(values: NDArray[np.float64], deviations: float) -> float:
    """So many standard deviations from the median, as the median absolute deviation gives them."""
    middle = np.median(values)
    return float(middle + deviations * 1.4826 * np.median(np.abs(values - middle)))


def _nearest_fillers(haystack: Haystack, sound: pl.DataFrame) -> pl.DataFrame:
    """Each image's closeness to the fillers that are nearest to its person's mean face."""
    vectors, metric = haystack.images.vectors, haystack.metric
    rows_of = sound.group_by("subject", maintain_order=True).agg("_vector")
    centres = np.ones((rows_of.height, vectors.shape[1]))
    for centre, rows in zip(centres, rows_of["_vector"], strict=True):
        own = vectors[rows.to_numpy()].astype(np.float64)
        if metric == "cosine":
            own /= np.linalg.norm(own, axis=1, keepdims=True)
        centre[:] = own.mean(axis=0) if own.mean(axis=0).any() else own[0]
    found = []
    for number, gallery in enumerate(haystack.galleries):
        entries = shortlist(centres, gallery, metric, FILLERS_A_PERSON).entries
        subject = rows_of["subject"].gather(np.arange(len(entries)).repeat(entries.shape[1]))
        pairs = pl.DataFrame({"subject": subject, "entry": entries.ravel()}).join(
            sound, on="subject"
        )
        theirs = gallery.rows[pairs["entry"].to_numpy()]
        scores = pair_scores(vectors, gallery.vectors, pairs["_vector"].to_numpy(), theirs, metric)
        found.append(pairs.with_columns(set=number, closeness=pl.Series(sign_of(metric) * scores)))
    return pl.concat(found)


def _too_close(pairs: pl.DataFrame, sound: pl.DataFrame) -> pl.DataFrame:
    """Fillers as close as a person's own images are, and far closer than is usual."""
    fillers = pairs.group_by("subject", "set", "entry").agg(_MIDDLING)
    if fillers.is_empty():
        return fillers
    nearest = fillers.group_by("subject").agg(pl.max("closeness"))["closeness"].to_numpy()
    low_mated = np.quantile(sound["closeness"].to_numpy(), 0.05)
    weakest = sound.group_by("subject").agg(bar=pl.min("closeness").clip(upper_bound=low_mated))
    closeness = pl.col("closeness")
    return (
        fillers.join(weakest, on="subject")
        .filter(closeness >= pl.col("bar"), closeness > _fence(nearest, _FILLER_FENCE))
        .sort("subject", "set", "entry")
    )
