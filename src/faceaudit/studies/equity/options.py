"""The equity audit's options."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, Field

from faceaudit.core.option_groups import (
    AdjustOptions,
    AllowSlips,
    AllowUpload,
    CaseOptions,
    Checkpoint,
    DegradeOptions,
    GalleryName,
    GalleryOptions,
    QualityOptions,
    RankOptions,
    Recipe,
    RequirementOptions,
    ResultOptions,
    Size,
    SourceOptions,
    Thresholds,
    VerdictOptions,
)
from faceaudit.core.options import Flag, Inputs, lowered
from faceaudit.errors import Problem
from faceaudit.memory import Input

_OF_SCORES = ("format", "truth", "probes_in_rows", "list_length", "gallery_size", "leave_one_out")
_OF_A_SYSTEM = ("system", "detector", "store", "embeddings", "metric")


class EquityOptions(
    SourceOptions,
    GalleryOptions,
    RankOptions,
    DegradeOptions,
    VerdictOptions,
    AdjustOptions,
    QualityOptions,
    RequirementOptions,
    CaseOptions,
    ResultOptions,
):
    """Measure how often a system is wrong, and for whom.

    Give a MANIFEST with --system, --store or --embeddings; or give --scores or --transactions.
    """

    scores: Annotated[
        Inputs, Flag("In place of a system: its score file or folder. Repeatable.", "PATH", "many")
    ] = []
    format: Annotated[
        str | None,
        BeforeValidator(lowered),
        Flag("bob, frvt, pyeer, matrix or candidates.", "NAME"),
    ] = None
    truth: Annotated[
        Input | None, Flag("The scores' right answers: probe, subject, mate.", "TABLE")
    ] = None
    probes_in_rows: Annotated[bool, Flag("A matrix's probes are its rows.")] = False
    list_length: Annotated[
        Size | None, Flag("The length at which candidate lists were cut.", "N")
    ] = None
    gallery_size: Annotated[Size | None, Flag("How many candidates the black box held.", "N")] = (
        None
    )
    leave_one_out: Annotated[
        bool, Flag("Repeat a full matrix's searches without their mates, as non-mated ones.")
    ] = False
    transactions: Annotated[
        Input | None, Flag("In place of a manifest: a table of finished attempts.", "TABLE")
    ] = None
    lower_is_closer: Annotated[bool, Flag("The scores are distances.")] = False
    allow_slips: AllowSlips = False
    threshold: Thresholds = []
    allow_upload: AllowUpload = False
    checkpoint: Checkpoint = None
    galleries: dict[GalleryName, Recipe] = Field({}, max_length=50)
    no_day_swap: Annotated[bool, Flag("Enrol the references of all sessions together.")] = False
    deployed_size: Annotated[
        Size | None, Flag("Extrapolate false matches to a gallery this large.", "N")
    ] = None
    daily_searches: Annotated[
        Size | None, Flag("And to this many non-mated searches a day.", "N")
    ] = None

    @property
    def has_recorded_searches(self) -> bool:
        return bool(self.given("transactions", "scores"))

    def conflicts(self) -> Iterator[Problem]:
        if self.given("transactions"):
            yield from self.excludes("transactions", *_OF_A_SYSTEM, "scores", *_OF_SCORES)
        elif self.given("scores", *_OF_SCORES):
            yield from self.needs(_OF_SCORES, "scores")
            yield from self.excludes("scores", *_OF_A_SYSTEM)
        else:
            yield from self.source_conflicts()
        yield from self.needs(["daily_searches"], "deployed_size")
        yield from self.needs(["deployed_size"], "threshold", "target_fpir")
        for name in self.galleries:
            if name[:-2] in self.degrade and name[-2:] in ("_1", "_2", "_3"):
                yield Problem(f"--degrade makes a condition {name!r}.", "Rename that gallery.")
        yield from super().conflicts()

    def unused(self) -> list[str]:
        unused = [] if self.given("system") else ["allow_upload", "checkpoint"]
        unused += ["device", "workers", "scheduler"] if self.has_recorded_searches else []
        # A black box's scores may well come with the study file that made its lists.
        unused += ["no_day_swap"] if self.given("transactions") else []
        return [*super().unused(), *self.given(*unused)]


OPTIONS = EquityOptions
