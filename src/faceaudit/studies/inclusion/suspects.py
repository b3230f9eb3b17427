"""Labels that are probably wrong: fillers who are a probe subject, and misfiled images.

Both are judged by a face's middling score against all of one person's images, which one odd
photograph cannot sway. As in the NPL study (8.5), a suspect must both look like the other kind of
score and stand far outside its own kind, so a weak system raises few suspicions.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.sources.faces import EMBEDDED
from faceaudit.embedding_metrics import sign_of
from faceaudit.errors import refuse
from faceaudit.files import write_private
from faceaudit.inputs.tables import to_csv
from faceaudit.search import pair_scores, shortlist
from faceaudit.studies.inclusion.record import FILLER_SUSPECT, REVIEW_COLUMNS, Flagged
from faceaudit.studies.inclusion.trials import InclusionProtocol, non_mated_sample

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

    def without(self, trials: pl.DataFrame, protocol: InclusionProtocol) -> pl.DataFrame:
        """Ranked trials with no misfiled image, and with nobody's suspect fillers against them."""
        ahead = self._ahead(trials, protocol)
        return trials.with_columns(rank=pl.col("rank") - ahead).filter(~self._misfiled())

    def share_touched(self, protocol: InclusionProtocol) -> float:
        """The share of trials whose outcome could be otherwise."""
        trials = protocol.pairs
        touched = self._misfiled() | (self._ahead(trials, protocol) > 0)
        return float(trials.select(touched.mean()).item())

    def _misfiled(self) -> pl.Expr:
        return pl.any_horizontal(pl.col("image", "mate").is_in(self.images["image"].implode()))

    def _ahead(self, trials: pl.DataFrame, protocol: InclusionProtocol) -> pl.Series:
        """For each trial, how many suspect fillers equal or beat the mate."""
        beaten = trials.with_row_index("trial").join(self.rivals, on="image")
        beaten = beaten.filter(pl.col("closeness") >= sign_of(protocol.metric) * pl.col("score"))
        return pl.Series(np.bincount(beaten["trial"].to_numpy(), minlength=trials.height))


def find_suspects(protocol: InclusionProtocol, rng: np.random.Generator) -> Suspects:
    sign = sign_of(protocol.metric)
    closeness = (sign * pl.col("score")).alias("closeness")
    own = (
        protocol.pairs.drop_nulls("score")
        .select("image", closeness)
        .group_by("image")
        .agg(_MIDDLING)
    )
    people = protocol.images.frame.with_row_index("image").filter(EMBEDDED)
    others = sign * non_mated_sample(protocol, people, rng)["score"].to_numpy()
    checked = bool(others.size and own.height)
    own = people.select("image", "subject").join(own, on="image", maintain_order="left")
    misfiled = _out_of_place(own, others) if checked else own.clear()

    sound = own.join(misfiled, on="image", how="anti", maintain_order="left").join(
        people.select("image", "_vector"), on="image", maintain_order="left"
    )
    pairs = _nearest_fillers(protocol, sound.select("subject", "image", "_vector"))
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
    """Images that look like non_mated_sample, among those of a person whose other images agree."""
    closeness, stranger = own["closeness"].to_numpy(), float(np.quantile(others, 0.99))
    usual = float(np.median(closeness))
    deviation = 1.4826 * float(np.median(np.abs(closeness - usual)))
    agree = _MIDDLING.over("subject") > (stranger + usual) / 2
    return own.filter(agree, pl.col("closeness") < min(stranger, usual - _FAR * deviation))


def _nearest_fillers(protocol: InclusionProtocol, sound: pl.DataFrame) -> pl.DataFrame:
    """Each image's closeness to the fillers that are nearest to its person's mean face."""
    vectors, metric = protocol.images.vectors, protocol.metric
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
    for number, gallery in enumerate(protocol.galleries):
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


def check_review_file(path: Path | None) -> None:
    if path is None:
        return
    if path.is_dir():
        raise refuse("--review needs a file's name, and this is a folder.", "Change it.", path)
    if path.exists() and not _is_review_file(path):
        raise refuse("--review would replace this file.", "Name another.", path)


def _is_review_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline().strip() == ",".join(REVIEW_COLUMNS).encode()


def report_suspects(
    suspects: Suspects, protocol: InclusionProtocol, review: Path | None
) -> Flagged:
    flagged = Flagged(
        fillers=suspects.fillers.n_unique(["set", "entry"]),
        people=suspects.fillers["subject"].n_unique(),
        images=suspects.images.height,
        share_of_trials=suspects.share_touched(protocol),
        checked=suspects.checked,
    )
    if review:
        review.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(review, to_csv(_cases(suspects, protocol)))
    if suspects:
        where = f"They are listed in {review}." if review else "The review option lists them."
        logging.getLogger("faceaudit").warning("Before the search: %s %s", flagged.summary, where)
    return flagged


def _cases(suspects: Suspects, protocol: InclusionProtocol) -> pl.DataFrame:
    named = protocol.images.frame.select("subject", "probe")
    cases = [
        ("image is not this subject", *named.row(image), score)
        for image, score in suspects.images.iter_rows()
    ]
    for subject, number, entry, score in suspects.fillers.iter_rows():
        row = protocol.usable[number].frame.row(entry, named=True)
        name = (
            row.get("probe")
            or row.get("path")
            or row.get("_sha256")
            or f"filler index {row['_vector']}"
        )
        cases.append((FILLER_SUSPECT, subject, name, score))
    schema = dict.fromkeys(REVIEW_COLUMNS, pl.String) | {"score": pl.Float64}
    return pl.DataFrame(cases, schema, orient="row")
