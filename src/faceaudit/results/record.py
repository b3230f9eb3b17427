"""What ``result.json`` holds: everything about a run that its tables do not.

It names files but never their folders, and holds no subject ids.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from faceaudit.metrics import Metric

FORMAT_VERSION = 1


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True)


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


class Record(_Part):
    format_version: int = FORMAT_VERSION
    audit: Literal["equity"]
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
