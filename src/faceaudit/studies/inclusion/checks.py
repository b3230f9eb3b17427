"""The checks before the search: for slips in the embeddings, and for labels that may be wrong.

A slip, such as an array out of order, can be audited but would falsify the gap, so it is warned of.

A suspect label is a filler who is one of the people tested, or an image filed under someone else.
Both are judged by a face's middling score against all of one person's images, which one odd
photograph cannot sway. As in the NPL study (8.5), a suspect must both look like the other kind of
score and stand far outside its own kind, so a weak system raises few suspicions.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.record import IN_TRAINING
from faceaudit.core.sources.faces import EMBEDDED, Faces, fingerprints
from faceaudit.errors import refuse
from faceaudit.files import make_parent, write_private
from faceaudit.inputs.tables import to_csv
from faceaudit.notes import Note, for_board
from faceaudit.search.ranking import shortlist
from faceaudit.search.score import pair_scores
from faceaudit.studies.inclusion.record import FILLER_SUSPECT, REVIEW_COLUMNS, Flagged
from faceaudit.studies.inclusion.trials import InclusionProtocol

_SAMPLED = 1000  # embeddings of each set, to judge it by
_FEWEST_PEOPLE = 10
_NEAR_CHANCE = 0.65  # of trials that beat the middling pair of strangers; by chance, half do

_EXAMINED = 32  # of the nearest fillers in each set, for each person
_FAR = 3.0  # robust standard deviations
_TOWARD_MATED = 0.8  # of the way from the usual nearest filler to the usual image of one's own
_COPY = 1e-3  # of a vector's length
_MIDDLING = pl.col("closeness").quantile(0.5, "higher")
_FILLER = ("subject", "set", "entry")
"""The columns that name a filler, as a rival of one person's images."""


def model_warnings(protocol: InclusionProtocol, *, two_metrics: bool) -> Iterator[Note]:
    """The warnings about the audited model's embeddings."""
    yield from _warnings(protocol, "model", two_metrics)
    images = protocol.images.where(EMBEDDED)
    seen_before = ~pl.struct("subject", content=fingerprints(images)).is_first_distinct()
    if copies := Counter(images.frame.filter(seen_before)[IN_TRAINING]):
        yield for_board(
            "copied_images",
            "{n:image has/images have} the very embedding of another of the same person: "
            "{trained:,} among those trained on, and {others:,} among the others. A copy finds "
            "its twin, which raises that group's rate.",
            n=copies.total(),
            trained=copies["yes"],
            others=copies["no"],
        )


def control_warnings(main: InclusionProtocol, control: InclusionProtocol) -> Iterator[Note]:
    """The warnings about the control's embeddings. Other fillers than the model's are refused."""
    ours, theirs = (sum(map(len, protocol.fillers)) for protocol in (main, control))
    if ours != theirs:
        raise refuse(
            f"The control has {theirs:,} fillers, and the model under audit {ours:,}.",
            "Give both the same fillers: a gap depends on the gallery's size.",
        )
    lost = len({*main.embedded["image"]} ^ {*control.embedded["image"]})
    if lost or main.size != control.size:
        yield for_board(
            "control_lost_others",
            "Only one of the model and the control found a face in {n:image/images}, and their "
            "usable fillers differ by {fillers:,}. The gap net of the control includes these "
            "losses.",
            n=lost,
            fillers=abs(main.size - control.size),
        )
    if _start_alike(main.images, control.images):
        yield for_board(
            "control_is_model",
            "The control's embeddings look like the model's own, so it can show nothing.",
            "Give --control those of another model.",
        )
    elif _start_alike(main.usable[-1], control.usable[-1]):
        yield for_board(
            "control_fillers_are_model",
            "The control's fillers look like the model's own embeddings of them, so its rates "
            "mean nothing.",
            "Give --control-fillers those of the control.",
        )
    yield from _warnings(control, "control")


def _warnings(protocol: InclusionProtocol, whose: str, two_metrics: bool = False) -> Iterator[Note]:
    """Warn of scores near chance, and of embeddings that are scaled unlike ``--fillers``."""
    if protocol.embedded["subject"].n_unique() >= _FEWEST_PEOPLE:
        strangers = protocol.strangers(protocol.embedded, np.random.default_rng(0))
        own, others = (
            protocol.sign * pairs["score"].drop_nulls().to_numpy()
            for pairs in (protocol.pairs, strangers)
        )
        if own.size and others.size and np.mean(own > np.median(others)) < _NEAR_CHANCE:
            yield for_board(
                "near_chance",
                "For the {whose}, one person's images are hardly closer than those of different "
                "people.",
                "Check that its embeddings are in the manifest's order.",
                whose=whose,
            )
    if protocol.metric != "cosine" or two_metrics:
        images, fillers = map(_usual_length, (protocol.images, protocol.usable[-1]))
        one_is_unit = np.isclose([images, fillers], 1, atol=1e-3).any()
        if max(images, fillers) > min(images, fillers) * (1.1 if one_is_unit else 2):
            yield for_board(
                "unlike_lengths",
                "For the {whose}, the people's embeddings have a usual length of {images:.3g} and "
                "the fillers' {fillers:.3g}, which sways every rank except under cosine.",
                "Check that both were scaled alike.",
                whose=whose,
                images=images,
                fillers=fillers,
            )


def _start_alike(one: Faces, other: Faces) -> bool:
    """Whether the first embeddings of two sets are the very same."""
    ours, theirs = (faces.vectors[faces.where(EMBEDDED).rows[:_SAMPLED]] for faces in (one, other))
    return np.array_equal(ours, theirs)


def _usual_length(faces: Faces) -> float:
    rows = faces.where(EMBEDDED).rows
    sample = faces.vectors[rows[:: len(rows) // _SAMPLED + 1]].astype(np.float64)
    return float(np.median(np.linalg.norm(sample, axis=1)))


class Suspects:
    """A protocol's misfiled ``images`` and suspect ``fillers``, with their middling closeness."""

    def __init__(self, protocol: InclusionProtocol, rng: np.random.Generator) -> None:
        self.protocol = protocol
        self._closeness = (protocol.sign * pl.col("score")).alias("closeness")
        scored = protocol.pairs.drop_nulls("score").select("image", self._closeness)
        own = protocol.embedded.select("image", "subject", "_vector").join(
            scored.group_by("image").agg(_MIDDLING), on="image", maintain_order="left"
        )
        others = protocol.sign * protocol.strangers(protocol.embedded, rng)["score"].to_numpy()
        self.checked = bool(others.size and own.height)
        """False where there were too few scores to judge by."""
        self.images = _misfiled(own, others) if self.checked else own.clear()
        sound = own.join(self.images, on="image", how="anti", maintain_order="left")
        nearest = _nearest_fillers(protocol, sound)
        self.fillers = _too_close(nearest, sound)
        self._rivals = nearest.join(self.fillers, on=_FILLER, how="semi")["image", "closeness"]

    def __bool__(self) -> bool:
        return bool(self.images.height or self.fillers.height)

    @property
    def most_fillers(self) -> int:
        """The most suspect fillers that any one person has."""
        return int(self.fillers["subject"].unique_counts().to_numpy().max(initial=0))

    def without(self, trials: pl.DataFrame) -> pl.DataFrame:
        """Ranked trials with no misfiled image, and with nobody's suspect fillers against them."""
        return trials.with_columns(pl.col("rank") - self._ahead).filter(~self._has_misfiled())

    def _has_misfiled(self) -> pl.Expr:
        return pl.any_horizontal(pl.col("image", "mate").is_in(self.images["image"].implode()))

    @cached_property
    def _ahead(self) -> pl.Series:
        """For each trial, how many suspect fillers equal or beat the mate."""
        trials = self.protocol.pairs
        beaten = trials.with_row_index("trial").join(self._rivals, on="image")
        beaten = beaten.filter(pl.col("closeness") >= self._closeness)
        return pl.Series(np.bincount(beaten["trial"].to_numpy(), minlength=trials.height))

    def report(self, review: Path | None) -> Flagged:
        """Count them, warn of any, and list them in the ``review`` file."""
        touched = self._has_misfiled() | (self._ahead > 0)
        flagged = Flagged(
            fillers=self.fillers.n_unique(["set", "entry"]),
            people=self.fillers["subject"].n_unique(),
            images=self.images.height,
            share_of_trials=self.protocol.pairs.select(touched.mean()).item(),
            checked=self.checked,
        )
        if review:
            make_parent(review)
            write_private(review, to_csv(self._cases()))
        if self:
            where = f"They are listed in {review}." if review else "The review option lists them."
            logging.getLogger("faceaudit").warning(f"Before the search: {flagged.summary} {where}")
        return flagged

    def _cases(self) -> pl.DataFrame:
        sign, probes = self.protocol.sign, self.protocol.images.frame["probe"]
        cases = [
            ("image is not this subject", subject, probes[image], sign * closeness)
            for subject, image, closeness in self.images["subject", "image", "closeness"].rows()
        ]
        for subject, number, entry, closeness in self.fillers.select(*_FILLER, "closeness").rows():
            row = self.protocol.usable[number].frame.row(entry, named=True)
            name = row.get("probe") or row.get("path") or row.get("_sha256")
            index = f"filler index {row['_vector']}"
            cases.append((FILLER_SUSPECT, subject, name or index, sign * closeness))
        schema = dict.fromkeys(REVIEW_COLUMNS, pl.String) | {"score": pl.Float64}
        return pl.DataFrame(cases, schema, orient="row")


def _misfiled(own: pl.DataFrame, others: NDArray[np.float64]) -> pl.DataFrame:
    """Images that look like strangers, among those of a person whose other images agree."""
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
    some = vectors[sound["_vector"].head(100).to_numpy()].astype(np.float64)
    length = np.linalg.norm(some, axis=1).min(initial=np.inf)
    found = []
    for number, gallery in enumerate(protocol.galleries):
        entries = shortlist(centres, gallery, metric, _EXAMINED).entries
        subject = rows_of["subject"].gather(np.arange(len(entries)).repeat(entries.shape[1]))
        pairs = pl.DataFrame({"subject": subject, "entry": entries.ravel()})
        pairs = pairs.join(sound, on="subject")
        theirs = gallery.rows[pairs["entry"].to_numpy()]
        both = vectors, gallery.vectors, pairs["_vector"].to_numpy(), theirs
        scores = pair_scores(*both, metric)
        apart = scores if metric == "l2" else pair_scores(*both, "l2")
        closeness, is_copy = protocol.sign * scores, apart <= _COPY * length
        found.append(pairs.with_columns(set=number, closeness=closeness, copy=is_copy))
    return pl.concat(found)


def _too_close(pairs: pl.DataFrame, sound: pl.DataFrame) -> pl.DataFrame:
    """Copies of an image, and fillers far closer than is usual and as close as one's own images."""
    fillers = pairs.group_by(_FILLER).agg(_MIDDLING, pl.any("copy"))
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
    return fillers.join(weakest, on="subject").filter(close | pl.col("copy")).sort(_FILLER)
