"""The options of the audit of 1:1 verification."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, Field

from faceaudit.core.option_groups import (
    AdjustOptions,
    AllowSlips,
    CaseOptions,
    DegradeOptions,
    Environment,
    GroupOptions,
    QualityOptions,
    RecurrenceOptions,
    RequirementOptions,
    ResultOptions,
    SourceOptions,
    Thresholds,
    VerdictOptions,
)
from faceaudit.core.options import Flag, Inputs, lowered
from faceaudit.errors import Problem
from faceaudit.memory import Input

_OF_SCORES = ("format", "score_column", "probes_in_rows")
_OF_FACES = ("manifest", "system", "detector", "store", "embeddings", "metric", "pairs", "template")


class PairsOptions(
    SourceOptions,
    GroupOptions,
    DegradeOptions,
    VerdictOptions,
    AdjustOptions,
    QualityOptions,
    RequirementOptions,
    CaseOptions,
    RecurrenceOptions,
    ResultOptions,
):
    """Measure 1:1 verification: how often two pictures are wrongly matched or not, and for whom.

    Give --scores; or --genuine and --impostor; or a MANIFEST with --system, --store or
    --embeddings.
    """

    scores: Annotated[
        Inputs, Flag("A table or file of pairs' scores. Repeatable.", "PATH", "many")
    ] = []
    format: Annotated[
        str | None, BeforeValidator(lowered), Flag("table, bob, matrix or bfw.", "NAME")
    ] = None
    score_column: Annotated[str | None, Flag("The column that holds the scores.", "NAME")] = None
    probes_in_rows: Annotated[bool, Flag("A matrix's probes are its rows.")] = False
    genuine: Annotated[Input | None, Flag("The scores of mated pairs, one a line.", "FILE")] = None
    impostor: Annotated[Input | None, Flag("The scores of the other pairs.", "FILE")] = None
    lower_is_closer: Annotated[bool, Flag("The scores are distances.")] = False
    pairs: Annotated[
        Inputs,
        Flag(
            "Compare only these pairs, such as LFW's, RFW's or IJB's. Repeatable.", "FILE", "many"
        ),
    ] = []
    template: Annotated[
        str | None, Flag("Pool the images that share this column's value.", "COLUMN")
    ] = None
    environment: Environment = []
    allow_slips: AllowSlips = False
    threshold: Thresholds = []
    target_fmr: Annotated[
        float | None,
        Field(gt=0, lt=1),
        Flag("Set the threshold so that this share of non-mated pairs match.", "FRACTION"),
    ] = None

    @property
    def has_scores(self) -> bool:
        return bool(self.given("scores", "genuine", "impostor"))

    @property
    def factors(self) -> list[str]:
        """The attributes that a source has to supply."""
        terms = [*self.by, *self.environment, *self.adjust_for]
        return list(dict.fromkeys(factor for term in terms for factor in term.split(":")))

    def conflicts(self) -> Iterator[Problem]:
        if lists := self.given("genuine", "impostor"):
            yield from self.excludes(lists[0], *_OF_FACES, "scores", *_OF_SCORES)
            yield from self.needs(["genuine"], "impostor")
            yield from self.needs(["impostor"], "genuine")
        elif self.given("scores", *_OF_SCORES, "lower_is_closer"):
            yield from self.needs([*_OF_SCORES, "lower_is_closer"], "scores")
            yield from self.excludes("scores", *_OF_FACES)
        elif self.manifest is None:
            fix = "Give --scores, or --genuine and --impostor, or a MANIFEST."
            yield Problem("There is nothing to audit.", fix)
        else:
            yield from self.source_conflicts()
        if self.given("fillers"):
            yield Problem("Pairs have no gallery to fill.", "Drop --fillers.")
        yield from super().conflicts()

    def unused(self) -> list[str]:
        idle = self.given("device", "workers", "scheduler") if self.has_scores else []
        return [*super().unused(), *idle]


OPTIONS = PairsOptions
