"""What ``result.json`` holds: everything about a run that its tables do not.

It names files but never their folders, and holds no subject ids.
"""

from itertools import combinations
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field, model_validator

from faceaudit.embedding_metrics import EmbeddingMetric

FORMAT_VERSION = 1
METHODS = 2
"""The edition of the statistical methods. A saved result is always worked out again by its own."""

SEARCHES = "searches"
PASSES = "passes"
PAIRS = "pairs"
UNNAMED_PAIRS = "unnamed_pairs"
COUNTS = "counts"
"""The kinds of transactions. Among passes, the rows that are not mated are a crowd's."""

MAIN = "main"
ACQUIRED_ONLY = "acquired_only"
ADJUSTED = "adjusted"
CONTROL = "control"
NET_OF_CONTROL = "net_of_control"
DEFACED = "defaced"
EVERY_VIEW = "every_view"
DEFACED_EVERY_VIEW = "defaced_every_view"
UNCORRECTED = "uncorrected"
FILLERS_ONLY = "fillers_only"
WITH_COHORT = "with_cohort"
WITH_LOST = "with_lost"
WITHOUT_SUSPECTS = "without_suspects"
IN_TRAINING = "in_training"
SYSTEM = "system"
FALSE_SHARE = "false_alert_share"
DOSE = "training_images"


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Condition(_Part):
    """A variant of the main analysis. The fields that are None are as in that analysis."""

    description: str
    kind: str = "variant"
    """Or ``gallery``, ``size`` (a gallery that is only smaller) or ``system``."""
    rows: str | None = None
    """The kind of its transactions."""
    thresholds: list[float] | None = None
    lower_is_closer: bool | None = None
    ranked: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_first_released(cls, saved: Any) -> Any:
        return {"rows": PASSES, "ranked": False} | saved if _says_live(saved) else saved

    @computed_field  # type: ignore[prop-decorator]
    @property
    def live(self) -> bool:
        """For readers of ``result.json`` that were written before it had ``rows``."""
        return self.rows == PASSES


def _says_live(saved: Any) -> bool:
    return isinstance(saved, dict) and bool(saved.get("live"))


class Analysis(_Part):
    """All that is needed, beside the transactions, to work out the tables again."""

    methods: int = 1
    """Their edition. A result that names none is of release 0.2.0."""
    kind: str = SEARCHES
    metrics: list[str] = ["tpir", "fpir", "selectivity", "fta"]
    """Those reported, where the transactions allow. A result that lists none had these."""
    primary: list[str]
    """Factors and intersections (``a:b``) named up front, whose comparisons are primary."""
    exploratory: list[str] = []
    groups: dict[str, list[str]]
    """Each factor's groups, in reading order."""
    set_aside: dict[str, list[str]] = {}
    """Those of them, such as "Prefer not to say", that are shown and enter no comparison."""
    personal: list[str] | None = None
    """The factors that belong to a person. Loading fills this in for a result that lacks it."""
    rank: int | None
    """The headline rank; None where the attempts have no ranks."""
    thresholds: list[float]
    """The first is the operating one."""
    no_threshold: list[str] = []
    """Among counts, the metrics that were given with none, whatever the others have."""
    lower_is_closer: bool
    margin: float
    fpir_margin: float
    min_group: int
    conditions: dict[str, Condition] = {}
    baseline: str = MAIN
    """The condition that the others are compared with."""
    treated: str | None = None
    """The condition whose comparison with the baseline is primary."""
    crossed: list[tuple[str, str]] = []
    """Each a term, and what its gaps may change with: a factor, the ``axis`` or ``threshold``."""
    adjust_for: list[str] = []
    """The factors at whose common mix the groups' rates are also given."""
    requirements: list[str] = []
    """Each a limit on a rate, such as ``fnir<=0.05``."""
    deployed_size: int | None = None
    matched_fpir: float | None = None
    """The rate at which two systems' thresholds were matched."""

    @model_validator(mode="before")
    @classmethod
    def _as_first_released(cls, saved: Any) -> Any:
        return {"kind": PASSES} | saved if _says_live(saved) else saved

    @computed_field  # type: ignore[prop-decorator]
    @property
    def live(self) -> bool:
        """For readers of ``result.json`` that were written before it had ``kind``."""
        return self.kind == PASSES

    def under(self, condition: str) -> Self:
        """The analysis as it applies to one condition's transactions."""
        own = self.conditions.get(condition)
        if own is None:
            return self
        changes = own.model_dump(include={"thresholds", "lower_is_closer"}, exclude_none=True)
        changes |= {"kind": own.rows or self.kind}
        return self.model_copy(update=changes | ({"rank": None} if own.ranked is False else {}))

    def is_personal(self, term: str) -> bool:
        """Whether all of a term's factors belong to a person."""
        return set(term.split(":")) <= set(self.personal or ())

    def compares(self, term: str, group: str) -> bool:
        """Whether a group may enter comparisons: it is given, and no part of it is set aside."""
        from faceaudit.core.groups import (
            NOT_GIVEN,  # --help must not load polars.
            parts_of,
        )

        parts = zip(term.split(":"), parts_of(term, group), strict=False)
        return group != NOT_GIVEN and not any(
            part in self.set_aside.get(factor, ()) for factor, part in parts
        )

    def of_kind(self, kind: str) -> list[str]:
        return [name for name, condition in self.conditions.items() if condition.kind == kind]

    @property
    def axis(self) -> str:
        """The factor under which conditions are compared."""
        return SYSTEM if self.of_kind(SYSTEM) else "condition"

    @property
    def condition_pairs(self) -> list[tuple[str, str]]:
        """Each condition with the baseline; then galleries, and systems, with each other."""
        others = [
            name for name in self.conditions if name not in (self.baseline, *self.of_kind("size"))
        ]
        alike = [name for name in others if self.conditions[name].kind in ("gallery", SYSTEM)]
        among = [(later, first) for first, later in combinations(alike, 2)]
        return [*((name, self.baseline) for name in others), *among]

    @property
    def has_control(self) -> bool:
        """Whether gaps are netted against a control model's, on the probit scale."""
        return self.methods > 1 and CONTROL in self.of_kind("variant")

    @property
    def terms(self) -> list[str]:
        return [*self.primary, *self.exploratory]

    @property
    def threshold(self) -> float | None:
        return self.thresholds[0] if self.thresholds else None


class SystemUsed(_Part):
    name: str | None = None
    """None where only its embeddings or scores were supplied."""
    metric: EmbeddingMetric | None = None
    provenance: dict[str, str] = {}


class InputFile(_Part):
    option: str
    name: str
    sha256: str
    in_memory: bool = False
    """Whether it was a table or an array in memory, which no file can be checked against."""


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
    """The smaller of the next two. In the first edition of the methods it was all there was."""
    to_confirm: int | None = None
    to_rule_out: int | None = None


class Projection(_Part):
    """A group's ``fpir``, extrapolated to the deployed gallery's size."""

    factor: str
    group: str
    value: float | None = None
    """The best guess. None where the data give only a range."""
    low: float | None = None
    high: float | None = None
    """The 95% range. None where the data cannot bear the deployed size."""
    largest_size: int | None = None
    """The largest deployed size that they can bear."""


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


class Enrolment(_Part):
    """What came of the renders of one set of scans, the originals or the defaced."""

    renders: int
    by_geometry: int
    """Those in which no face was detected, aligned from the head's geometry."""
    lost: int
    """Those that the system could not embed even so."""
    people_lost: int


class EveryView(_Part):
    """The test behind a verdict. With too few people for one, no such views were drawn."""

    unplaced: int = 0
    """Scans that could not be turned upright, and were drawn as they lay."""
    p: float | None = None
    """The defaced scans' permutation test. It needs everyone's scores, which are never saved."""


class Scans(_Part):
    probes: dict[str, int]
    """How many people were searched for with each kind of probe."""
    enrolled: dict[str, Enrolment]
    repaired: int
    """Scans whose nose had wrapped round to the back."""
    verdict: Literal["uninformative", "recognisable", "not_shown"] | None = None
    """On the defaced scans if there are any, else on the originals."""
    every_view: EveryView | None = None
    """None in a result of release 0.2.0, whose verdict rests on the seed's draw."""


class Deployment(_Part):
    """What a live audit read, and what review made of it."""

    cameras: int
    zones: int
    alerts: int
    """Rows in the main log, before any threshold or merging."""
    logged_from: float
    """The most lenient threshold that the logs can speak for."""
    crowd: Literal["counted", "tracks"] | None
    tracks: dict[str, int] = {}
    """Each camera's, where faceaudit watched the video."""
    lost: int = 0
    """Passes that the footage does not show."""
    flagged: dict[str, int] = {}
    corrections: dict[str, int] = {}
    conditions: list[str] = []
    """The factors that are of the occasion, such as light or zone, and not of a person."""


class Record(_Part):
    format_version: int = FORMAT_VERSION
    audit: str
    page: str | None = None
    """The report's page, where it is not named as the audit is."""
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
    warnings: list[str] = []
    """Those of the notes that tell of a possible slip in the evidence. They precede the figures."""
    cautions: list[str] = []
    """Those of the notes that follow from the attempts, and are renewed whenever the tables are."""
    unsettled: list[Unsettled] = []
    projections: list[Projection] = []
    rounds: int = 1
    """More than one where references and probes swapped sessions."""
    simulated: bool = False
    planted: list[Planted] = []
    inclusion: Inclusion | None = None
    scans: Scans | None = None
    deployment: Deployment | None = None
    superseded: list[str] = []
    """The SHA-256 that ``transactions.parquet`` had before each person was erased."""
    rows_read: Annotated[str, Field(pattern=r"^(\d{1,12}(-\d{1,12})?,?)*$")] | None = None
    """The manifest's rows that the hashes of images, stores and feature folders cover."""
    checksums: bool = False
    """Whether a checksum was saved for each of the result's files, as it once was not."""
