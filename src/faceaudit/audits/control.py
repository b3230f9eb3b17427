"""The control model's embeddings of the same images and fillers."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from faceaudit.audits.fillers import Fillers
from faceaudit.audits.run import Progress
from faceaudit.audits.sources import Inputs, read_inputs
from faceaudit.errors import refuse
from faceaudit.metrics import Metric
from faceaudit.systems import is_store


def read_control(
    main: Inputs, path: Path | None, fillers: Path | None, metric: Metric | None, progress: Progress
) -> Inputs | None:
    """A store must hold the fillers' images too, unless ``fillers`` gives them separately."""
    if path is None:
        if fillers or metric:
            raise refuse("--control-fillers and --control-metric need a control.", "Add --control.")
        return None
    stored = is_store(path)
    source = {
        "system": None,
        "store": path if stored else None,
        "embeddings": None if stored else path,
        "metric": metric or (None if stored else main.source.metric),
        "fillers": fillers,
    }
    control = read_inputs(main.options.model_copy(update=source), progress, need_roles=False)
    if fillers or main.fillers is None:
        return control
    frame = main.fillers.frame
    if not stored or "_sha256" not in frame.columns:
        raise refuse(
            "The control model needs its own embeddings of the fillers.",
            "Add --control-fillers, as a .npy file or a store from the control model.",
        )
    if "_file" not in frame.columns:  # They came from a store, which keeps no paths.
        frame = frame.with_columns(_file=pl.lit(str(main.options.fillers)))
    return replace(control, fillers=Fillers(frame))
