"""The control model's embeddings of the same images and fillers."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from faceaudit.core.sources.embeddings import Inputs, read_inputs
from faceaudit.core.sources.fillers import Fillers
from faceaudit.core.transactions import MATED, Transactions
from faceaudit.embedding_metrics import EmbeddingMetric
from faceaudit.errors import InputError, Problem, refuse
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board
from faceaudit.progress import Progress
from faceaudit.studies.inclusion.options import InclusionOptions
from faceaudit.studies.inclusion.trials import InclusionProtocol
from faceaudit.systems import is_store, load_system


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
