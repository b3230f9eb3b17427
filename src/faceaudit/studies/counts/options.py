"""The options of the audit of published totals."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator

from faceaudit.core.option_groups import (
    AdjustOptions,
    RecurrenceOptions,
    RequirementOptions,
    ResultOptions,
    TableOptions,
    Thresholds,
    VerdictOptions,
)
from faceaudit.core.options import Flag, StudyTable, Terms, by_column, lowered
from faceaudit.errors import Problem
from faceaudit.memory import Input

MetricName = Literal["tpir", "fnir", "fpir", "false_alert_share", "fnmr", "fmr"]


class Rate(StudyTable):
    """Which columns of a record, with one row a deployment, give a rate."""

    metric: Annotated[MetricName, BeforeValidator(lowered)]
    events: str
    trials: str | None = None
    """Left out for a group's counts that were published with no denominator."""
    group: Annotated[dict[str, str], BeforeValidator(by_column)] = {}
    """Whom the columns count, if not everyone, as in ``{ethnicity = "Black"}``."""

    @property
    def columns(self) -> list[str]:
        return [self.events, *filter(None, [self.trials])]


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
    rate: list[Rate] = []
    add_up: Annotated[
        Terms,
        Flag(
            "Columns whose rows are different attempts, and may be added up.", "COLUMNS", "commas"
        ),
    ] = []
    name: Annotated[str | None, Flag("What the report calls the system.", "TEXT")] = None

    def conflicts(self) -> Iterator[Problem]:
        if self.table is None:
            yield Problem("There is nothing to audit.", "Give a TABLE of counts.")
        seen = []
        for rate in self.rate:
            if (rate.metric, rate.group) in seen:
                what = f"Two of [[rate]] give {rate.metric} for the same people."
                yield Problem(what, "Keep one, or give each its group.", self.study)
            seen.append((rate.metric, rate.group))
            if not (rate.trials or rate.group):
                what = f"The [[rate]] of {rate.metric} has no trials."
                yield Problem(what, "Name their column, or give a group to count.", self.study)
        yield from super().conflicts()


OPTIONS = CountsOptions
