"""What ``result.json`` holds: everything about a run that its tables do not.

It names files but never their folders, and holds no subject ids. Nothing here imports a numerical
library, since options name its constants.
"""

from collections.abc import Callable, Iterator, Set
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field

from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import Note

if TYPE_CHECKING:
    from faceaudit.core.erasure import Erasure, Recount
    from faceaudit.core.result import Result
    from faceaudit.core.tables import Workings

FORMAT_VERSION = 1
METHODS = 3
"""The edition of the statistical methods. It rises whenever the same attempts give other tables."""

MAIN = "main"
DEGRADED = "degraded"
ACQUIRED_ONLY = "acquired_only"
ADJUSTED = "adjusted"
AT_TARGET = "at_target"
CONTROL = "control"
NET_OF_CONTROL = "net_of_control"
IN_TRAINING = "in_training"
SYSTEM = "system"


class Part(BaseModel):
    """A part of a record."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Condition(Part):
    """A variant of the main analysis. The fields that are None are as in that analysis."""

    description: str
    kind: str = "variant"
    """Or ``gallery``, ``size`` (a gallery that is only smaller), ``degraded`` or ``system``."""
    rows: str | None = None
    """The kind of its transactions."""
    thresholds: list[float] | None = None
    lower_is_closer: bool | None = None
    ranked: bool | None = None
    rank: int | None = None
    audited_at: tuple[int | None, float | None] | None = None
    """In a comparison, the rank and threshold that the result had in its own audit."""


class Analysis(Part):
    """All that is needed, beside the transactions, to work out the tables again."""

    methods: int = METHODS
    """The edition by which the saved tables were made."""
    kind: str
    """The name of the transactions' ``Kind``."""
    metrics: list[str]
    """The metrics that are reported, where the transactions allow."""
    primary: list[str]
    """Factors and intersections (``a:b``) named up front, whose comparisons are primary."""
    exploratory: list[str] = []
    groups: dict[str, list[str]]
    """Each factor's groups, in reading order."""
    set_aside: dict[str, list[str]] = {}
    """The groups, such as "Prefer not to say", that are shown and enter no comparison."""
    personal: list[str]
    """The factors that belong to a person."""
    implied: list[str] = []
    """The factors that go with a primary one by definition, so that it is no surprise."""
    rank: int | None
    """The headline rank; None where the attempts have no ranks."""
    thresholds: list[float]
    """The first is the operating one."""
    no_threshold: list[str] = []
    """Among counts, the metrics that were given with none, whatever the others have."""
    scored_from: float | None = None
    """The most lenient threshold that the scores can speak for, where a log was cut at one."""
    lower_is_closer: bool
    margin: float
    fpir_margin: float
    min_group: int
    conditions: dict[str, Condition] = {}
    baseline: str = MAIN
    """The condition that the others are compared with."""
    treated: str | None = None
    """The condition whose comparison with the baseline is primary."""
    controlled: str | None = None
    """The factor whose gap is netted against that of the condition ``control``."""
    crossed: list[tuple[str, str]] = []
    """Each a term, and what its gaps may change with: a factor, the ``axis`` or ``threshold``."""
    adjust_for: list[str] = []
    """The factors at whose common mix the groups' rates are also given."""
    requirements: list[str] = []
    """Each a limit on a rate, such as ``fnir<=0.05``."""
    deployed_size: int | None = None
    matched_fpir: float | None = None
    """The rate of false matches that set the operating thresholds, if the data set them."""
    fixed_rates: list[float] = []
    """Rates of false matches at each of which every group's misses are given."""
    may_recur: bool = False
    """Whether some attempts name nobody, so that one person may have made many."""
    attempts_each: int | None = None
    """If so, the most that anyone made, where the user said."""
    quality: str | None = None
    """The column or measure by which pictures are discarded."""

    def under(self, condition: str) -> Self:
        """The analysis as it applies to one condition's transactions."""
        own = self.conditions.get(condition)
        if own is None:
            return self
        changes = own.model_dump(
            include={"thresholds", "lower_is_closer", "rank"}, exclude_none=True
        )
        changes |= {"kind": own.rows or self.kind}
        return self.model_copy(update=changes | ({"rank": None} if own.ranked is False else {}))

    def is_personal(self, term: str) -> bool:
        """Whether all of a term's factors belong to a person."""
        return set(term.split(":")) <= set(self.personal)

    def compares(self, term: str, group: str) -> bool:
        """Whether a group may enter comparisons: it is given, and no part of it is set aside."""
        from faceaudit.core.groups import NOT_GIVEN, parts_of  # --help must not load polars.

        term, group, _ = self.without_system(term, group)
        parts = zip(term.split(":"), parts_of(term, group), strict=False)
        return not any(part in (NOT_GIVEN, *self.set_aside.get(one, ())) for one, part in parts)

    def without_system(self, term: str, group: str) -> tuple[str, str, str | None]:
        """A saved row's own term and group, and the system that it is of if it names one.

        Labels and names may hold colons, so the system is told by its name.
        """
        if term.rpartition(":")[2] != SYSTEM or self.axis != SYSTEM:
            return term, group, None
        from faceaudit.core.groups import ALL

        names = (one for one in self.conditions if f":{group}".endswith(f":{one}"))
        name = max(names, key=len, default=None)
        if term == SYSTEM:
            return ALL, ALL, name
        return term.removesuffix(f":{SYSTEM}"), group.removesuffix(f":{name}"), name

    def of_kind(self, kind: str) -> list[str]:
        return [name for name, condition in self.conditions.items() if condition.kind == kind]

    @property
    def axis(self) -> str:
        """The factor under which conditions are compared."""
        return SYSTEM if self.of_kind(SYSTEM) else "condition"

    @property
    def primary_conditions(self) -> list[str]:
        """Systems are compared as equals. Any other condition is a variant of the main one."""
        return self.of_kind(SYSTEM) or [MAIN]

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
    def terms(self) -> list[str]:
        return [*self.primary, *self.exploratory]

    @property
    def threshold(self) -> float | None:
        return self.thresholds[0] if self.thresholds else None


class SystemUsed(Part):
    name: str | None = None
    """None where only its embeddings or scores were supplied."""
    metric: EmbeddingMetric | None = None
    provenance: dict[str, str] = {}


class InputFile(Part):
    option: str
    name: str
    sha256: str
    in_memory: bool = False
    """Whether it was a table or an array in memory, which no file can be checked against."""


class Intake(Part):
    """How many images of one role were listed, and how many were lost for each reason."""

    role: str
    listed: int
    lost: dict[str, int]


class Planted(Part):
    """The truth of a simulated study: the true rate of one metric in each group of a factor."""

    factor: str
    metric: str
    values: dict[str, float]


class Unsettled(Part):
    """An inconclusive primary comparison, and about how many people a group would settle it."""

    metric: str
    factor: str
    group: str
    versus: str
    people: int | None
    """The smaller of the next two."""
    to_confirm: int | None = None
    to_rule_out: int | None = None
    false_matches: int | None = None
    """About how many would settle it, if it is open only for the doubt in a threshold."""


class Uncovered(Part):
    """A group's error that the primary comparisons should have judged, and could not."""

    metric: str
    factor: str
    group: str | None
    """None where the factor has no two groups to compare."""


class Record(Part):
    """The record of any study. One with more to keep overrides these methods in a subclass."""

    format_version: int = FORMAT_VERSION
    audit: str
    """The study's name."""
    created: str
    command: str
    settings: dict[str, Any]
    seed: int
    system: SystemUsed
    inputs: list[InputFile]
    versions: dict[str, str]
    analysis: Analysis
    intake: list[Intake] = []
    remarks: list[Note] = []
    """The notes as records. ``notes`` words them."""
    unsettled: list[Unsettled] = []
    uncovered: list[Uncovered] = []
    rounds: int = 1
    """More than one where references and probes swapped sessions."""
    simulated: bool = False
    planted: list[Planted] = []
    superseded: list[str] = []
    """The SHA-256 that ``transactions.parquet`` had before each person was erased."""
    rows_read: Annotated[str, Field(pattern=r"^(\d{1,12}(-\d{1,12})?,?)*$")] | None = None
    """The manifest's rows that the hashes of images, stores and feature folders cover."""
    checksums: bool = False
    """Whether a checksum was saved for each of the result's files, as it once was not."""
    files: list[str] = []
    """The tables and other files that it was saved with, beside those that every result has."""

    LISTED: ClassVar[str] = "images"
    """What the study's manifest lists."""
    OF_ANY_ATTEMPTS: ClassVar[bool] = False
    """Whether the study can report on non-mated attempts alone."""
    READS_EVERY_ROW: ClassVar[bool] = False
    """Whether it reads all of its manifest, so that it need not say which rows it read."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def notes(self) -> list[str]:
        """Each note in words, with its advice."""
        return list(map(str, self.remarks))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        """Those of the notes that tell of a possible slip in the evidence."""
        return [str(note) for note in self.remarks if note.source == "slip"]

    @property
    def systems(self) -> dict[str, SystemUsed]:
        """Each system that ran, under the option that named it."""
        return {"system": self.system}

    def verdicts(self) -> dict[str, Any]:
        """The study's own findings that a program may act on."""
        return {}

    def concluded(self, work: "Workings") -> dict[str, Any]:
        """The study's own fields that follow from the attempts, as its tables do."""
        return {}

    def other_files(self, result: "Result") -> dict[str, bytes]:
        """What the study saves that is no table, by name."""
        return {}

    def recounted(self, recount: "Recount") -> dict[str, Any]:
        """The study's own fields as they are once someone has been erased."""
        return {}

    def erase_beside(self, folder: Path, ids: Set[str]) -> Iterator["Erasure"]:
        """How to take someone out of the files that the study left beside its result."""
        return iter(())

    def hash_of(self, option: str, path: Path, unchanged: Callable[..., Path]) -> str | None:
        """An input's hash, if it is of a kind that only this study reads.

        ``unchanged`` takes words for another input and then its options, and gives its path.
        """
        return None
