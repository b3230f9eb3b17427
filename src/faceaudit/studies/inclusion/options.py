"""The inclusion audit's options."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo

from faceaudit.core.option_groups import (
    AdjustOptions,
    GroupOptions,
    MetricName,
    RankOptions,
    RequirementOptions,
    ResultOptions,
    SourceOptions,
    Thresholds,
    VerdictOptions,
)
from faceaudit.core.options import Flag, as_located
from faceaudit.core.record import IN_TRAINING
from faceaudit.errors import Problem
from faceaudit.memory import InMemory, Input, column_name


def _control(value: Any, info: ValidationInfo) -> Any:
    """Embeddings as a ``Path`` or an ``InMemory``. Anything else is a system, as in ``system``."""
    from faceaudit.systems import is_description, names_system  # It loads numpy.

    if isinstance(value, str | os.PathLike):
        text, path = os.fspath(value), as_located(value, info)
        if is_description(text):
            return path if path.is_dir() else str(path)
        return text if names_system(text) and not path.exists() else path
    is_array = hasattr(value, "__array__") or isinstance(value, list | tuple)
    return InMemory("control", value) if is_array else value


class InclusionOptions(
    SourceOptions,
    GroupOptions,
    RankOptions,
    VerdictOptions,
    AdjustOptions,
    RequirementOptions,
    ResultOptions,
):
    """Test whether a model knows its training subjects better.

    Give a MANIFEST with --system, --store or --embeddings; --fillers; and --subjects with a column
    in_training.
    """

    people: Annotated[
        int | None, Field(ge=1), Flag("Draw so many people from each of yes and no.", "N")
    ] = None
    images: Annotated[int | None, Field(ge=2), Flag("Draw so many images of each person.", "N")] = (
        None
    )
    balance: Annotated[
        Annotated[str, BeforeValidator(lambda name: column_name(str(name)))] | None,
        Flag("What --people is balanced by, or none. [default: gender]", "COLUMN"),
    ] = None
    also_metric: Annotated[MetricName, Flag("Repeat the search under a second metric.", "NAME")] = (
        None
    )
    control: Annotated[
        Any,
        BeforeValidator(_control),
        Flag("A model trained on neither group: a system, a store or a .npy file.", "NAME|PATH"),
    ] = None
    control_fillers: Annotated[
        Input | None, Flag("Its fillers, unless it can embed them or its store has them.", "PATH")
    ] = None
    control_metric: Annotated[
        MetricName, Flag("Its metric, for an array or a function.", "NAME")
    ] = None
    review: Annotated[
        Path | None, Flag("List the suspect fillers and images in this CSV file.", "FILE")
    ] = None
    threshold: Thresholds = []

    def conflicts(self) -> Iterator[Problem]:
        yield from self.source_conflicts()
        if IN_TRAINING in (*self.groups, *self.bands):
            fix = "Write it as yes, no or unsure."
            yield Problem("in_training cannot be regrouped.", fix, self.study)
        if self.balance != "none":
            yield from self.needs(["balance"], "people")
        yield from self.needs(["control_fillers", "control_metric"], "control")

    def unused(self) -> list[str]:
        runs_a_control = self.control is not None and not isinstance(self.control, Input)
        for_control = ("models", "batch_size") if runs_a_control else ()
        return [name for name in super().unused() if name not in for_control]


OPTIONS = InclusionOptions
