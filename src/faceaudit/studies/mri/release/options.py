"""The options of defacing and of its check. One study file serves both."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from faceaudit.core.option_groups import SystemOptions, Template
from faceaudit.core.options import Flag, Options, listed
from faceaudit.errors import Problem
from faceaudit.text import listing

OF_CHECK = ("template", "decisions", "average", "study")


def _names(value: Any) -> Any:
    if not isinstance(values := listed(value), list | tuple | set | frozenset):
        return value
    return [name.strip() for name in ",".join(map(str, values)).split(",") if name.strip()]


Names = Annotated[list[str], BeforeValidator(_names)]


class ReleaseOptions(Options):
    """What is cut, cleared and copied."""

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
        if self.cut_like and self.mask:
            yield Problem("--cut-like and --mask cannot go together.", "Give one of them.")
        if self.date_key and not self.shift_dates:
            yield Problem("--date-key needs --shift-dates.", "Add it.")
        if both := sorted({*self.keep} & {*self.clear}):
            what = f"Both keep and clear name {listing(both)}."
            yield Problem(what, "Name each field once.", self.study)
