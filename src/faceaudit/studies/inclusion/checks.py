"""Notes on embeddings that can be audited, but look like a slip that would falsify the gap."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from faceaudit.core.record import IN_TRAINING
from faceaudit.core.sources.faces import EMBEDDED, Faces
from faceaudit.embedding_metrics import EmbeddingMetric, sign_of
from faceaudit.notes import Note, for_board
from faceaudit.studies.inclusion.details import strangers
from faceaudit.studies.inclusion.trials import InclusionProtocol

_SAMPLED = 1000  # embeddings of each set, to judge it by
_FEWEST_PEOPLE = 10
_NEAR_CHANCE = 0.65  # of trials that beat the middling pair of strangers; by chance, half do


def embedding_warnings(
    protocol: InclusionProtocol, also_metric: EmbeddingMetric | None
) -> Iterator[Note]:
    yield from _unrelated(protocol, "model")
    if protocol.metric != "cosine" or also_metric:
        yield from _unlike_lengths(protocol, "model")
    yield from _copies(protocol.images.where(EMBEDDED))


def control_warnings(main: InclusionProtocol, control: InclusionProtocol) -> Iterator[Note]:
    if _start_alike(main.images, control.images):
        yield (
            for_board(
                "control_is_model",
                "The control's embeddings look like the model's own, so it can show nothing.",
                "Give --control those of another model.",
            )
        )
    elif _start_alike(main.usable[-1], control.usable[-1]):
        yield (
            for_board(
                "control_fillers_are_model",
                "The control's fillers look like the model's own embeddings of them, so its rates "
                "mean nothing.",
                "Give --control-fillers those of the control.",
            )
        )
    yield from _unrelated(control, "control")
    if control.metric != "cosine":
        yield from _unlike_lengths(control, "control")


def _start_alike(one: Faces, other: Faces) -> bool:
    ours, theirs = (faces.vectors[faces.where(EMBEDDED).rows[:_SAMPLED]] for faces in (one, other))
    return np.array_equal(ours, theirs)


def _unrelated(protocol: InclusionProtocol, whose: str) -> Iterator[Note]:
    people = protocol.images.frame.with_row_index("image").filter(EMBEDDED)
    sign = sign_of(protocol.metric)
    own = sign * protocol.pairs["score"].drop_nulls().to_numpy()
    if people["subject"].n_unique() < _FEWEST_PEOPLE or not own.size:
        return
    others = sign * strangers(protocol, people, np.random.default_rng(0))["score"].to_numpy()
    if others.size and np.mean(own > np.median(others)) < _NEAR_CHANCE:
        yield (
            for_board(
                "near_chance",
                "For the {whose}, one person's images are hardly closer than those of different "
                "people.",
                "Check that its embeddings are in the manifest's order.",
                whose=whose,
            )
        )


def _unlike_lengths(protocol: InclusionProtocol, whose: str) -> Iterator[Note]:
    """The fillers of ``--fillers`` come last; any others were embedded with the images."""
    images, fillers = (_usual_length(faces) for faces in (protocol.images, protocol.usable[-1]))
    short, long = sorted((images, fillers))
    one_is_unit = np.isclose([short, long], 1, atol=1e-3).any()
    if long > short * (1.1 if one_is_unit else 2):
        yield (
            for_board(
                "unlike_lengths",
                "For the {whose}, the people's embeddings have a usual length of {images:.3g} and "
                "the fillers' {fillers:.3g}, which sways every rank except under cosine.",
                "Check that both were scaled alike.",
                whose=whose,
                images=images,
                fillers=fillers,
            )
        )


def _usual_length(faces: Faces) -> float:
    rows = faces.where(EMBEDDED).rows
    sample = faces.vectors[rows[:: len(rows) // _SAMPLED + 1]].astype(np.float64)
    return float(np.median(np.linalg.norm(sample, axis=1)))


def _copies(images: Faces) -> Iterator[Note]:
    content = pl.Series([hash(images.vectors[row].tobytes()) for row in images.rows])
    seen_before = ~pl.struct("subject", content=content).is_first_distinct()
    if copies := Counter(images.frame.filter(seen_before)[IN_TRAINING]):
        yield (
            for_board(
                "copied_images",
                "{n:image has/images have} the very embedding of another of the same person: "
                "{trained:,} among those trained on, and {others:,} among the others. A copy finds "
                "its twin, which raises that group's rate.",
                n=copies.total(),
                trained=copies["yes"],
                others=copies["no"],
            )
        )
