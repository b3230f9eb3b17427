"""The options of the audit of published totals."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator

from faceaudit.core.option_groups import (
    AdjustOptions,
    Bands,
    RecurrenceOptions,
    RequirementOptions,
    ResultOptions,
    TableOptions,
    Thresholds,
    VerdictOptions,
)
from faceaudit.core.options import Codes, Flag, Terms, by_column
from faceaudit.errors import Problem
from faceaudit.memory import Input


class CountsOptions(
    VerdictOptions,
    AdjustOptions,
    RequirementOptions,
    TableOptions,
    RecurrenceOptions,
    ResultOptions,
):
    """Audit published totals: how often a system was wrong, for whom, and how sure that is."""

    table: Annotated[
        Input | None,
        Flag(
            "A table with metric, events and trials; perhaps people, threshold and attributes.",
            "TABLE",
            positional=True,
        ),
    ] = None
    threshold: Thresholds = []
    add_up: Annotated[
        Terms,
        Flag(
            "Columns whose rows are different attempts, and may be added up.", "COLUMNS", "commas"
        ),
    ] = []
    name: Annotated[str | None, Flag("What the report calls the system.", "TEXT")] = None
    groups: Annotated[dict[str, dict[str, Codes]], BeforeValidator(by_column)] = {}
    bands: Annotated[dict[str, Bands], BeforeValidator(by_column)] = {}
    set_aside: Annotated[dict[str, Codes], BeforeValidator(by_column)] = {}

    def conflicts(self) -> Iterator[Problem]:
        if self.table is None:
            yield Problem("There is nothing to audit.", "Give a TABLE of counts.")
        yield from super().conflicts()


OPTIONS = CountsOptions
