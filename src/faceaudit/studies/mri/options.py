"""The options of the audit of head scans."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from faceaudit.core.option_groups import (
    AllowUpload,
    Checkpoint,
    GroupOptions,
    Metric,
    ResultOptions,
    SystemOptions,
    Template,
)
from faceaudit.core.options import Flag, Terms
from faceaudit.errors import Problem
from faceaudit.memory import Input
from faceaudit.studies.mri.release.options import Names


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
    metric: Metric = None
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
        if (self.decisions or self.average) and not self.defaced:
            yield Problem("--decisions and --average are about a defaced copy.", "Add --defaced.")


OPTIONS = RiskOptions
