"""Labels that are probably wrong: fillers who are a probe subject, and misfiled images.

Both are judged by a face's middling score against all of one person's images, which one odd
photograph cannot sway. As in the NPL study (8.5), a suspect must both look like the other kind of
score and stand far outside its own kind, so a weak system raises few suspicions.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.audits.faces import EMBEDDED
from faceaudit.audits.inclusion.distances import strangers
from faceaudit.audits.inclusion.needles import Haystack
from faceaudit.metrics import sign_of
from faceaudit.search import pair_scores, shortlist

_EXAMINED = 32  # of the nearest fillers in each set, for each person
_FAR = 3.0  # robust standard deviations
_TOWARD_MATED = 0.8  # of the way from the usual nearest filler to the usual image of one's own
_COPY = 1e-3  # of a vector's length
_MIDDLING = pl.col("closeness").quantile(0.5, "higher")


@dataclass(frozen=True, eq=False)
class Suspects:
    images: pl.DataFrame
    """Misfiled images: ``image`` (its position) and its middling ``score``."""
    fillers: pl.DataFrame
    """``subject``, ``set`` and ``entry`` of each suspect filler, and its middling ``score``."""
    rivals: pl.DataFrame
    """The ``closeness`` of each ``image`` to each filler that is suspected of being its subject."""

    checked: bool
    """False where there were too few scores to judge by."""

    def __bool__(self) -> bool:
        return bool(self.images.height or self.fillers.height)

    @property
    def most_fillers(self) -> int:
        """The most suspect fillers that any one person has."""
        return int(self.fillers["subject"].unique_counts().to_numpy().max(initial=0))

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
    checked = bool(others.size and own.height)
    own = people.select("image", "subject").join(own, on="image", maintain_order="left")
    misfiled = _out_of_place(own, others) if checked else own.clear()

    sound = own.join(misfiled, on="image", how="anti", maintain_order="left").join(
        people.select("image", "_vector"), on="image", maintain_order="left"
    )
    pairs = _nearest_fillers(haystack, sound.select("subject", "image", "_vector"))
    fillers = _too_close(pairs, sound)
    back = (sign * pl.col("closeness")).alias("score")
    return Suspects(
        misfiled.select("image", back),
        fillers.select("subject", "set", "entry", back),
        pairs.join(fillers, on=["subject", "set", "entry"], how="semi").select(
            "image", "closeness"
        ),
        checked,
    )


def _out_of_place(own: pl.DataFrame, others: NDArray[np.float64]) -> pl.DataFrame:
    """Images that look like strangers, among those of a person whose other images agree."""
    closeness, stranger = own["closeness"].to_numpy(), float(np.quantile(others, 0.99))
    usual = float(np.median(closeness))
    deviation = 1.4826 * float(np.median(np.abs(closeness - usual)))
    agree = _MIDDLING.over("subject") > (stranger + usual) / 2
    return own.filter(agree, pl.col("closeness") < min(stranger, usual - _FAR * deviation))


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
    length = np.linalg.norm(
        vectors[sound["_vector"].head(100).to_numpy()].astype(np.float64), axis=1
    ).min(initial=np.inf)
    found = []
    for number, gallery in enumerate(haystack.galleries):
        entries = shortlist(centres, gallery, metric, _EXAMINED).entries
        subject = rows_of["subject"].gather(np.arange(len(entries)).repeat(entries.shape[1]))
        pairs = pl.DataFrame({"subject": subject, "entry": entries.ravel()}).join(
            sound, on="subject"
        )
        theirs = gallery.rows[pairs["entry"].to_numpy()]
        both = vectors, gallery.vectors, pairs["_vector"].to_numpy(), theirs
        scores = pair_scores(*both, metric)
        apart = scores if metric == "l2" else pair_scores(*both, "l2")
        found.append(
            pairs.with_columns(
                set=number,
                closeness=pl.Series(sign_of(metric) * scores),
                copy=pl.Series(apart <= _COPY * length),
            )
        )
    return pl.concat(found)


def _too_close(pairs: pl.DataFrame, sound: pl.DataFrame) -> pl.DataFrame:
    """Copies of an image, and fillers far closer than is usual and as close as one's own images."""
    fillers = pairs.group_by("subject", "set", "entry").agg(_MIDDLING, pl.any("copy"))
    if fillers.is_empty():
        return fillers
    # Suspects inflate the upper part of these, so their centre and spread come from the lower.
    nearest = fillers.group_by("subject").agg(pl.max("closeness"))["closeness"].to_numpy()
    low, quartile = np.quantile(nearest, [0.05, 0.25])
    deviation = quartile - low  # For a normal distribution these lie 0.97 deviations apart.
    usual = quartile + 0.67 * deviation
    low_mated, mated = np.quantile(sound["closeness"].to_numpy(), [0.05, 0.5])
    fence = usual + max(_FAR * deviation, _TOWARD_MATED * (mated - usual))
    weakest = sound.group_by("subject").agg(bar=pl.min("closeness").clip(upper_bound=low_mated))
    close = (pl.col("closeness") >= pl.col("bar")) & (pl.col("closeness") > fence) & (mated > usual)
    suspect = fillers.join(weakest, on="subject").filter(close | pl.col("copy"))
    return suspect.sort("subject", "set", "entry")
