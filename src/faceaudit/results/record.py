"""What ``result.json`` holds: everything about a run that its tables do not.

It names files but never their folders, and holds no subject ids.
"""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from faceaudit.metrics import Metric

FORMAT_VERSION = 1

MAIN = "main"
CONTROL = "control"
WITHOUT_SUSPECTS = "without_suspects"
IN_TRAINING = "in_training"
DOSE = "training_images"


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True)


class Condition(_Part):
    """A variant of the main analysis."""

    description: str
    thresholds: list[float] | None = None
    """Its own, where its scores are in another unit than the main analysis's."""


class Analysis(_Part):
    """All that is needed, beside the transactions, to work out the tables again."""

    primary: list[str]
    """Factors and intersections (``a:b``) named up front, whose comparisons are primary."""
    exploratory: list[str] = []
    groups: dict[str, list[str]]
    """Each factor's groups, in reading order."""
    rank: int | None
    """The headline rank; None where the attempts have no ranks."""
    thresholds: list[float]
    """The first is the operating one."""
    lower_is_closer: bool
    margin: float
    fpir_margin: float
    min_group: int
    conditions: dict[str, Condition] = {}
    baseline: str = MAIN
    """The condition that the others are compared with."""
    crossed: list[tuple[str, str]] = []
    """Each a term, and what its gaps may change with: a factor, ``condition`` or ``threshold``."""

    def under(self, condition: str) -> Self:
        """The analysis as it applies to one condition's scores."""
        own = self.conditions.get(condition)
        if own is None or own.thresholds is None:
            return self
        return self.model_copy(update={"thresholds": own.thresholds})

    @property
    def terms(self) -> list[str]:
        return [*self.primary, *self.exploratory]

    @property
    def threshold(self) -> float | None:
        return self.thresholds[0] if self.thresholds else None


class SystemUsed(_Part):
    name: str | None = None
    """None where only its embeddings or scores were supplied."""
    metric: Metric | None = None
    provenance: dict[str, str] = {}


class InputFile(_Part):
    option: str
    name: str
    sha256: str


class Intake(_Part):
    """How many images of one role were listed, and how many were lost for each reason."""

    role: str
    listed: int
    lost: dict[str, int]


class Planted(_Part):
    """The truth of a simulated study: the true rate of one metric in each group of a factor."""

    factor: str
    metric: str
    values: dict[str, float]


class Unsettled(_Part):
    """An inconclusive primary comparison, and about how many people a group would settle it."""

    metric: str
    factor: str
    group: str
    versus: str
    people: int | None


class Sample(_Part):
    """How many people were listed for the inclusion audit, and how many were left out and why."""

    listed: int
    unsure: int
    too_few_images: int
    not_drawn: int
    balanced_by: str | None


class Flagged(_Part):
    """Suspect labels: ``fillers`` that may show one of ``people``; misfiled ``images``."""

    fillers: int
    people: int
    images: int
    share_of_trials: float
    checked: bool


class Distance(_Part):
    """A group's mean score ``within`` people or ``between`` them, with its 95% interval."""

    factor: str
    group: str
    kind: str
    people: int
    mean: float
    low: float
    high: float


class Trend(_Part):
    """Spearman's correlation, over people, of their training images with their hit rate."""

    people: int
    value: float
    low: float
    high: float
    p: float


class Inclusion(_Part):
    sample: Sample
    suspects: Flagged
    control: SystemUsed | None
    distances: list[Distance]
    trend: Trend | None
    roc: list[tuple[float, float]]


class Record(_Part):
    format_version: int = FORMAT_VERSION
    audit: Literal["equity", "inclusion"]
    created: str
    command: str
    settings: dict[str, Any]
    seed: int
    system: SystemUsed
    inputs: list[InputFile]
    versions: dict[str, str]
    analysis: Analysis
    intake: list[Intake] = []
    notes: list[str] = []
    unsettled: list[Unsettled] = []
    planted: list[Planted] = []
    inclusion: Inclusion | None = None
