"""The options that several commands take, in groups that go together."""

import os
import re
from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationInfo

from faceaudit.core.options import (
    Codes,
    Flag,
    Inputs,
    Options,
    StudyTable,
    Terms,
    as_located,
    by_column,
    by_term,
    listed,
    lowered,
)
from faceaudit.core.record import ACQUIRED_ONLY, MAIN
from faceaudit.errors import Problem, Problems, choose_from
from faceaudit.memory import (
    EmbeddingMetric,
    Export,
    Input,
    as_decimal,
    column_name,
    export_for,
    exported_as,
)


def _thresholds(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("It should be a number")
    values = listed(as_decimal(value))
    return list(map(_as_fraction, values)) if isinstance(values, list | tuple) else values


def _as_fraction(value: Any) -> Any:
    """86.3% is 0.863, as it is in a table."""
    per_cent = isinstance(value, str) and re.fullmatch(r"\s*([+-]?\d*\.?\d+)\s*%\s*", value)
    return float(f"{per_cent[1]}e-2") if per_cent else as_decimal(value)


def _requirements(texts: list[str]) -> list[str]:
    from faceaudit.core.requirements import Requirement

    return list(dict.fromkeys(str(Requirement.read(text)) for text in texts))


def _system(value: Any, info: ValidationInfo) -> Any:
    """A name, or an object that the loader checks, since it can say what a near miss lacks."""
    from faceaudit.systems import is_description  # It loads numpy.

    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return str(as_located(value, info)) if is_description(value) else value


def _encoding(name: str | None) -> str | None:
    try:
        "".encode("utf-8" if name is None else name)
    except (LookupError, ValueError):
        raise ValueError("Name an encoding of text, such as cp1252, latin-1 or utf-16") from None
    return name


COVER = {
    "lab": "Tested by",
    "client": "Client",
    "reference": "Reference",
    "dates": "Dates",
    "system_version": "System version",
}
"""The keys of ``cover``, and what the report calls each."""


def _cover(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError(f"It should be a table with any of {', '.join(COVER)}")
    cover = {}
    for key, entry in by_column(value).items():
        if key not in COVER:
            raise ValueError(f"It has no key {key!r}. {choose_from(key, COVER)}")
        parts = entry if isinstance(entry, list | tuple) else [] if entry is None else [entry]
        # As a number, version 2.10 would be printed as 2.1.
        if not all(isinstance(part, str | date) or type(part) is int for part in parts):
            raise ValueError(f"Write {key} as text, in quotes")
        joint = " to " if key == "dates" and len(parts) == 2 else ", "
        if text := " ".join(joint.join(map(str, parts)).split()):
            cover[key] = text
    return cover


Size = Annotated[int, Field(ge=1, le=10**12)]
MetricName = Annotated[EmbeddingMetric | None, BeforeValidator(lowered)]
Bands = (
    Annotated[int, Field(ge=2, strict=True)]
    | Literal["none", "fillers"]
    | Annotated[list[float], Field(min_length=1)]
)

# Options that belong to more than one group, or to none.
By = Annotated[
    Terms, Flag("Factors to compare, such as ethnicity,gender,ethnicity:gender.", "TERMS", "commas")
]
Seed = Annotated[int, Field(ge=0), Flag("The seed of any random draw.", "N")]
Subjects = Annotated[
    Input | None, Flag("A table with subject, then each person's attributes.", "TABLE")
]
Store = Annotated[
    Path | None, Flag("Take embeddings from this store. With --system, add what it lacks.", "DIR")
]
Fillers = Annotated[
    Input | None,
    Flag("Other people for the gallery: a .npy, a store, a manifest or a folder.", "PATH"),
]
Thresholds = Annotated[
    list[float],
    BeforeValidator(_thresholds),
    Field(max_length=50),
    Flag("In the system's own unit. Repeatable; the first is the operating one.", "T", "many"),
]
MetricOption = Annotated[MetricName, Flag("How embeddings are compared.", "cosine|l2|dot")]
AllowUpload = Annotated[bool, Flag("Let a cloud system send the images to its service.")]
Checkpoint = Annotated[
    Path | None,
    Flag("Keep a cloud system's progress here, and its gallery if the run stops.", "DIR"),
]
Template = Annotated[Path | None, Flag("A reference head in MNI space.", "PATH")]
Environment = Annotated[
    Terms, Flag("Columns such as light, that a gap may change with.", "COLUMNS", "commas")
]
AllowSlips = Annotated[bool, Flag("Warn of what looks like a slip in the data, and do not refuse.")]


class ResultOptions(Options):
    """What a result shows, and where it goes."""

    by: By = []
    min_group: Annotated[
        int, Field(ge=1), Flag("Give no rate for a group of fewer people.", "N")
    ] = 5
    seed: Seed = 0
    cover: Annotated[dict[str, str], BeforeValidator(_cover)] = {}
    no_report: Annotated[bool, Flag("Save the result, and do not draw its report.")] = False
    output: Annotated[
        Path | None, Flag("The folder for the result.", "DIR", names=("-o", "--output", "--out"))
    ] = None


class TableOptions(Options):
    """How the tables were exported, and how their labels make groups."""

    columns: Annotated[
        dict[str, Annotated[dict[str, str], BeforeValidator(by_column)]], BeforeValidator(by_column)
    ] = {}
    encoding: Annotated[
        str | None,
        AfterValidator(_encoding),
        Flag("The encoding of the tables, such as cp1252, if it is not UTF-8.", "NAME"),
    ] = None
    groups: Annotated[dict[str, dict[str, Codes]], BeforeValidator(by_column)] = {}
    bands: Annotated[dict[str, Bands], BeforeValidator(by_column)] = {}
    set_aside: Annotated[dict[str, Codes], BeforeValidator(by_column)] = {}

    @classmethod
    def gather(cls, given: Mapping[str, Any]) -> Self:
        """The options, with each table that they name carrying its own columns and encoding."""
        options, known = super().gather(given), dict.fromkeys(cls.table_names())
        Problems(
            Problem(f"[columns.{name}] names no table.", choose_from(name, known), options.study)
            for name in options.columns
            if name not in known
        ).raise_any()
        usual = Export(options.encoding, getattr(options, "threshold", None) or ())
        tables = options.tables()
        inputs = {id(source) for _, source in tables}

        def marked(value: Any) -> Any:
            if id(value) in inputs:
                return exported_as(value, export_for(value, tables, options.columns, usual))
            if isinstance(value, list):
                return list(map(marked, value))
            if isinstance(value, dict):
                return {key: marked(one) for key, one in value.items()}
            if isinstance(value, StudyTable):
                stated = {name: getattr(value, name) for name in value.model_fields_set}
                return value.model_copy(update=marked(stated))
            return value

        return cast(Self, marked(options))


class GroupOptions(TableOptions):
    """Who the people are, and how they are grouped."""

    age_from_fillers: ClassVar[bool] = True
    """Whether the bands of age are those of the fillers, unless the study file says."""

    subjects: Subjects = None
    by: By = []


class VerdictOptions(Options):
    """How comparisons are judged."""

    margin: Annotated[
        float,
        Field(gt=0, lt=1),
        Flag("The largest gap in misses that does not matter.", "FRACTION"),
    ] = 0.04
    fpir_margin: Annotated[
        float,
        Field(gt=1),
        Flag("The largest ratio of false matches that does not matter.", "RATIO"),
    ] = 1.5
    fail_on_difference: Annotated[bool, Flag("Exit with 3 if a primary comparison differs.")] = (
        False
    )

    def conflicts(self) -> Iterator[Problem]:
        """A study that compares groups of its own, with no ``--by``, leaves this out."""
        if self.fail_on_difference and not self.part(ResultOptions).by:
            yield Problem(
                "--fail-on-difference has nothing to judge: no groups were named.",
                "Name a factor with --by, such as ethnicity.",
            )


class AdjustOptions(Options):
    """What else may explain a gap between groups."""

    adjust_for: Annotated[
        Terms,
        Flag("Also give each group's rates at everyone's mix of these.", "COLUMNS", "commas"),
    ] = []


def _degradations(kinds: list[str]) -> list[str]:
    from faceaudit.systems.degrade import DEGRADATIONS  # --help must not load NumPy.

    for kind in kinds:
        if kind not in DEGRADATIONS:
            raise ValueError(f"{kind!r} is no degradation. {choose_from(kind, DEGRADATIONS)}")
    return list(dict.fromkeys(kinds))


class DegradeOptions(Options):
    """Simulated conditions, made from the user's own probes."""

    degrade: Annotated[
        Terms,
        AfterValidator(_degradations),
        Flag("Test the probes again, made dark, blur, jpeg, small or covered.", "KINDS", "commas"),
    ] = []

    def conflicts(self) -> Iterator[Problem]:
        if self.degrade and self.part(SystemOptions).system is None:
            yield Problem(
                "--degrade alters photographs and embeds them again, which embeddings, scores or "
                "a store alone do not allow.",
                "Give a MANIFEST of images with --system, or drop --degrade.",
            )
        yield from super().conflicts()


class QualityOptions(Options):
    """What says how good each picture is."""

    quality: Annotated[
        Annotated[str, AfterValidator(column_name)] | None,
        Flag("Give errors as the pictures lowest in this are discarded.", "COLUMN"),
    ] = None


class RequirementOptions(Options):
    """Limits that the rates must be shown to keep."""

    require: Annotated[
        list[str],
        BeforeValidator(listed),
        AfterValidator(_requirements),
        Flag(
            'Exit with 3 unless shown for every group: "fnir<=0.05". Repeatable.', "LIMIT", "many"
        ),
    ] = []


class CaseOptions(Options):
    """Whether to say which attempts went wrong."""

    cases: Annotated[
        Path | None, Flag("List the errors by subject and picture. Personal data.", "FILE.csv")
    ] = None


class RecurrenceOptions(Options):
    """What is known of attempts that name nobody."""

    attempts_each: Annotated[
        Size | None,
        Flag("With no ids: nobody is in more than N attempts. 1 says they are independent.", "N"),
    ] = None


class RankOptions(Options):
    """The operating point of searches that return a ranked list."""

    target_fpir: Annotated[
        float | None,
        Field(gt=0, lt=1),
        Flag("Set the threshold so that this share of searches return a wrong person.", "FRACTION"),
    ] = None
    rank: Annotated[int, Field(ge=1, le=10**9), Flag("The headline rank.", "R")] = 1


class SystemOptions(Options):
    """The recogniser, and where it runs."""

    system: Annotated[
        Any,
        BeforeValidator(_system),
        Flag(
            "The recogniser: a name from `faceaudit systems`, FILE.toml or module:object.", "NAME"
        ),
    ] = None
    name: Annotated[str | None, Flag("What the report calls the system.", "TEXT")] = None
    models: Annotated[
        Path | None, Flag("The folder with its weights (or set FACEAUDIT_MODELS).", "DIR")
    ] = None
    detector: Annotated[
        str | None,
        BeforeValidator(lowered),
        Flag(
            "hog, yunet, mtcnn, scrfd or none. A second, after a comma, takes what the first "
            "misses.",
            "NAME",
        ),
    ] = None
    device: Annotated[
        Literal["cpu", "cuda"],
        BeforeValidator(lowered),
        Flag("Where networks and the search run.", "cpu|cuda"),
    ] = "cpu"
    workers: Annotated[
        int | None, Field(ge=1, le=4096), Flag("Run on Dask, with this many local workers.", "N")
    ] = None
    scheduler: Annotated[str | None, Flag("Run on this Dask scheduler.", "ADDRESS")] = None


class SourceOptions(SystemOptions):
    """A manifest and its fillers, and where their embeddings come from."""

    manifest: Annotated[
        Input | None,
        Flag(
            "A table with subject, path and role, or a folder with one subfolder a subject.",
            "MANIFEST",
            positional=True,
        ),
    ] = None
    batch_size: Annotated[
        int | None,
        Field(ge=1, le=10**6),
        Flag("Embed this many images at a time. By default their size decides.", "N"),
    ] = None
    store: Store = None
    embeddings: Annotated[
        Input | None,
        Flag("A .npy file, one row a manifest row, or a folder of MegaFace features.", "PATH"),
    ] = None
    metric: MetricOption = None
    fillers: Fillers = None
    filler_features: Annotated[
        Path | None, Flag("The feature files of fillers given as a MegaFace list.", "DIR")
    ] = None
    feature_ending: Annotated[
        str | None, Flag("What follows an image's path in a feature file's name.", "TEXT")
    ] = None
    subjects: Subjects = None

    def source_conflicts(self) -> Iterator[Problem]:
        """For a run that must embed the manifest, or find its embeddings."""
        if self.manifest is None:
            yield Problem("There is nothing to audit.", "Give a MANIFEST.")
        elif not self.given("system", "store", "embeddings"):
            yield Problem(
                "No system was named, and an audit is of a named one.",
                "Add --system dlib, or --store, or --embeddings with --metric.",
            )
        yield from self.needs(["detector"], "system")
        yield from self.excludes("embeddings", "system", "store")
        if self.given("embeddings") and not self.given("metric", "system", "store"):
            yield Problem(
                "An array does not say how its rows are compared.",
                "Add --metric cosine, l2 or dot, as the system's makers state.",
            )

    def unused(self) -> list[str]:
        """The options whose subject is absent, such as weights with no system to load."""
        needs = {
            "models": ["system"],
            "batch_size": ["system"],
            "filler_features": ["fillers"],
            "feature_ending": ["embeddings", "filler_features"],
        }
        return [name for name in self.given(*needs) if not self.given(*needs[name])]


class GalleryOptions(GroupOptions):
    """The fillers that galleries are drawn from, and what gaps between groups may change with."""

    fillers: Fillers = None
    filler_attributes: Annotated[
        Input | None, Flag("A table with one row for each row of a fillers array.", "TABLE")
    ] = None
    environment: Environment = []
    seed: Seed = 0


Share = Annotated[float, Field(ge=0)]


class Span(StudyTable):
    """Numbers, years or dates: ``from`` is included and ``before`` is not."""

    model_config = ConfigDict(serialize_by_alias=True)

    start: float | date | None = Field(None, alias="from")
    before: float | date | None = None


class Draw(StudyTable):
    """Which fillers one gallery or watchlist holds."""

    where: Annotated[dict[str, Codes | Span], BeforeValidator(by_column)] = {}
    balance: Terms = []
    shares: Annotated[dict[str, dict[str, Share]], BeforeValidator(by_term)] = {}
    size: Size | None = None

    @property
    def draws(self) -> bool:
        """Whether it says which fillers it holds, or only brings scores."""
        return bool(self.size or self.where or self.balance or self.shares)

    @property
    def only_smaller(self) -> bool:
        """Whether it differs from the main gallery in size alone."""
        return bool(self.size) and not (self.where or self.balance or self.shares)


class Recipe(Draw):
    """A gallery, and what a black box returned when it was enrolled."""

    scores: Inputs = []
    truth: Input | None = None
    gallery_size: Size | None = None


def _usable_name(name: str) -> str:
    if (
        name.lower() in (MAIN, ACQUIRED_ONLY, "truth")
        or not name.replace("_", "").replace("-", "").isalnum()
    ):
        raise ValueError("Name a gallery with letters, digits, - and _, and not main or truth")
    return name


GalleryName = Annotated[str, AfterValidator(_usable_name)]
