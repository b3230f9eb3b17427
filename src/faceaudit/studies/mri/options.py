"""The options of the audit of head scans, and those of defacing and its check."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from faceaudit.core.option_groups import (
    AllowUpload,
    Checkpoint,
    GroupOptions,
    MetricOption,
    ResultOptions,
    SystemOptions,
    Template,
)
from faceaudit.core.options import Flag, Options, Terms, listed
from faceaudit.errors import Problem
from faceaudit.memory import Input
from faceaudit.notes import listing


def _names(value: Any) -> Any:
    if not isinstance(values := listed(value), list | tuple | set | frozenset):
        return value
    return [name.strip() for name in ",".join(map(str, values)).split(",") if name.strip()]


Names = Annotated[list[str], BeforeValidator(_names)]


class RiskOptions(SystemOptions, GroupOptions, ResultOptions):
    """Measure how often people can be matched to their scans."""

    input: Annotated[
        Input | None,
        Flag(
            "A BIDS data set, a folder with one scan a person, or a manifest.",
            "INPUT",
            positional=True,
        ),
    ] = None
    defaced: Annotated[Path | None, Flag("The same scans after any tool's defacing.", "DIR")] = None
    template: Template = None
    decisions: Annotated[
        Path | None, Flag("The table of decisions with which the copy is checked.", "TABLE")
    ] = None
    average: Annotated[
        Path | None, Flag("The average head with which the copy was refaced.", "FILE")
    ] = None
    keep: Names = []
    clear: Names = []
    metric: MetricOption = None
    allow_upload: AllowUpload = False
    checkpoint: Checkpoint = None
    by: Annotated[
        Terms, Flag("Also narrow the pool by these, such as sex,age,sex:age.", "TERMS", "commas")
    ] = []

    def conflicts(self) -> Iterator[Problem]:
        if self.input is None or self.system is None:
            yield Problem(
                "An audit is of named scans and a named system.", "Give INPUT and --system."
            )
        yield from self.needs(["decisions", "average"], "defaced")


OPTIONS = RiskOptions


class ReleaseOptions(Options):
    """What is cut, cleared and copied. One study file serves both defacing and its check."""

    template: Template = None
    average: Annotated[
        Path | None, Flag("The average head in MNI space that fills the cuts.", "FILE")
    ] = None
    review: Annotated[
        Path | None, Flag("Also write an HTML sheet of each head before and after.", "PATH")
    ] = None
    cut_like: Annotated[
        Path | None, Flag("Cut where this scan's face is. The head must not have moved.", "SCAN")
    ] = None
    mask: Annotated[Path | None, Flag("Remove the region that is not 0 in this.", "FILE")] = None
    decisions: Annotated[
        Path | None, Flag("Path, decision and reason, from someone who has looked.", "TABLE")
    ] = None
    shift_dates: Annotated[
        bool, Flag("Move each subject's dates by a secret offset, in place of clearing them.")
    ] = False
    date_key: Annotated[
        Path | None, Flag("Keep the offsets' secret here. [default: beside OUTPUT]", "FILE")
    ] = None
    masks: Annotated[Path | None, Flag("Also save each removed region here.", "DIR")] = None
    participants: Annotated[
        Names, Flag("Copy only these subjects, such as 01,02.", "LABELS", "commas")
    ] = []
    kinds: Annotated[
        Names, Flag("Copy only these kinds of scan, such as T1w,FLAIR or anat.", "KINDS", "commas")
    ] = []
    workers: Annotated[int | None, SystemOptions.flags()["workers"]] = None
    scheduler: Annotated[str | None, SystemOptions.flags()["scheduler"]] = None
    keep: Names = []
    clear: Names = []

    def conflicts(self) -> Iterator[Problem]:
        yield from self.excludes("cut_like", "mask")
        yield from self.needs(["date_key"], "shift_dates")
        if both := sorted({*self.keep} & {*self.clear}):
            what = f"Both keep and clear name {listing(both)}."
            yield Problem(what, "Name each field once.", self.study)
