"""The control model's embeddings, and the checks of its and the audited model's.

The checks warn of embeddings that can be audited, but look like a slip that would falsify the gap.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from faceaudit.core.record import IN_TRAINING
from faceaudit.core.sources.embeddings import Inputs, read_inputs
from faceaudit.core.sources.faces import EMBEDDED, Faces
from faceaudit.core.sources.fillers import Fillers
from faceaudit.core.sources.warnings import fingerprints
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.embedding_metrics import EmbeddingMetric, sign_of
from faceaudit.errors import InputError, Problem, refuse
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board
from faceaudit.progress import Progress
from faceaudit.studies.inclusion.options import InclusionOptions
from faceaudit.studies.inclusion.trials import InclusionProtocol, non_mated_sample
from faceaudit.systems import load_system
from faceaudit.systems.store import is_store

_SAMPLED = 1000  # embeddings of each set, to judge it by
_FEWEST_PEOPLE = 10
_NEAR_CHANCE = 0.65  # of trials that beat the middling pair of strangers; by chance, half do


def read_control(main: Inputs, options: InclusionOptions, progress: Progress) -> Inputs | None:
    """Unless ``control_fillers`` are given, a system embeds the fillers and a store holds them."""
    if options.control is None:
        return None
    source = {
        **dict.fromkeys(["system", "detector", "store", "embeddings"]),
        "metric": options.control_metric,
        "fillers": options.control_fillers,
        # Never the audited model's feature files: a list of fillers is sought beside the control's.
        "filler_features": None,
    } | _source_of(options, main.metric)
    control = read_inputs(options.model_copy(update=source), progress, need_roles=False)
    if options.control_fillers or main.fillers is None:
        return control
    frame = main.fillers.frame
    if source["embeddings"] or ("_sha256" if source["store"] else "_file") not in frame.columns:
        raise refuse(
            "The control model needs its own embeddings of the fillers.",
            "Add --control-fillers, as an array or a store from the control model.",
        )
    if "_file" not in frame.columns:  # They came from a store, which keeps no paths.
        frame = frame.with_columns(_file=pl.lit(str(options.fillers)))
    return replace(control, fillers=Fillers(frame))


def _source_of(options: InclusionOptions, usual: EmbeddingMetric) -> dict[str, Any]:
    """The control as the option that it stands for: ``system``, ``store`` or ``embeddings``."""
    control, metric = options.control, options.control_metric
    if isinstance(control, Path) and not control.exists():
        what = "There is no such store or file, and no system of this name."
        raise refuse(what, "Check --control. See faceaudit systems.", control)
    if isinstance(control, Path) and is_store(control):
        return {"store": control}
    if isinstance(control, Input):
        return {"embeddings": control, "metric": metric or usual}
    try:
        return {"system": load_system(control, options.models, None, options.device, metric)}
    except InputError as error:
        raise InputError(*map(_about_control, error.problems)) from error


def _about_control(problem: Problem) -> Problem:
    fix = problem.fix.replace("--metric", "--control-metric").replace("--system", "--control")
    return replace(problem, what=f"For --control: {problem.what}", fix=fix)


def as_strict(control: Transactions, model: Transactions, rank: int) -> Transactions:
    """The control at the threshold at which it finds as many mates as the model, or all it can."""
    found = model.table.select(
        (MATED & model.within_rank(rank) & model.accepts(model.thresholds[0])).sum()
    ).item()
    scores = control.table.select(pl.col("score").filter(control.within_rank(rank))).to_series()
    best_first = scores.drop_nulls().sort(descending=not control.lower_is_closer)
    if best_first.is_empty():
        return replace(control, thresholds=[0.0])
    return replace(control, thresholds=[best_first[min(max(found, 1), len(best_first)) - 1]])


def check_alike(main: InclusionProtocol, control: InclusionProtocol) -> list[Note]:
    """Refuse a control with other fillers, and note where it lost other faces than the model."""
    ours, theirs = (sum(map(len, protocol.fillers)) for protocol in (main, control))
    if ours != theirs:
        raise refuse(
            f"The control has {theirs:,} fillers, and the model under audit {ours:,}.",
            "Give both the same fillers: a gap depends on the gallery's size.",
        )
    found = [protocol.images.frame["_vector"].is_not_null() for protocol in (main, control)]
    images, fillers = int((found[0] != found[1]).sum()), abs(main.size - control.size)
    if not (images or fillers):
        return []
    return [
        for_board(
            "control_lost_others",
            "Only one of the model and the control found a face in {n:image/images}, and their "
            "usable fillers differ by {fillers:,}. The gap net of the control includes these "
            "losses.",
            n=images,
            fillers=fillers,
        )
    ]


def embedding_warnings(
    protocol: InclusionProtocol, also_metric: EmbeddingMetric | None
) -> Iterator[Note]:
    """The warnings about the audited model's embeddings."""
    yield from _unrelated(protocol, "model")
    if protocol.metric != "cosine" or also_metric:
        yield from _unlike_lengths(protocol, "model")
    yield from _copies(protocol.images.where(EMBEDDED))


def control_warnings(main: InclusionProtocol, control: InclusionProtocol) -> Iterator[Note]:
    """The warnings about the control's embeddings, which may be the model's own by mistake."""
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
    """Whether the first embeddings of two sets are the very same."""
    ours, theirs = (faces.vectors[faces.where(EMBEDDED).rows[:_SAMPLED]] for faces in (one, other))
    return np.array_equal(ours, theirs)


def _unrelated(protocol: InclusionProtocol, whose: str) -> Iterator[Note]:
    """Warn if one person's images score hardly better together than different people's do."""
    people = protocol.images.frame.with_row_index("image").filter(EMBEDDED)
    sign = sign_of(protocol.metric)
    own = sign * protocol.pairs["score"].drop_nulls().to_numpy()
    if people["subject"].n_unique() < _FEWEST_PEOPLE or not own.size:
        return
    others = sign * non_mated_sample(protocol, people, np.random.default_rng(0))["score"].to_numpy()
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
    """Warn if the people's embeddings are scaled unlike the last set, that of ``--fillers``."""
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
    """Warn of images with the very embedding of another of the same person."""
    content = fingerprints(images)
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
