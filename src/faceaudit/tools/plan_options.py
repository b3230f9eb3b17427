"""The options of a study's plan, apart from ``plan`` so that ``--help`` need not load it."""

from collections.abc import Iterator, Sized
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from faceaudit.core.options import Flag, Options, listed
from faceaudit.errors import Problem

_OF_RATES = ("attempts", "correlation", "groups", "comparisons", "people", "output")
_OF_FPIR = ("precision", "fpir_bound")


def _fraction(value: float) -> float:
    from faceaudit.stats.power import LARGEST  # It loads scipy.

    if not 0 < value < 1:
        raise ValueError("Give a fraction above 0 and below 1, such as 0.12 for 12%")
    if min(value, 1 - value) < 1 / LARGEST:
        raise ValueError(f"Keep it at least 1 in {LARGEST:,} from 0 and from 1")
    return value


def _two(value: Any) -> Any:
    if isinstance(rates := listed(value), Sized) and len(rates) != 2:
        raise ValueError("Give two rates to tell apart, such as 0.12 and 0.08")
    return rates


Fraction = Annotated[float, AfterValidator(_fraction)]


class PlanOptions(Options):
    """Say how many people, attempts and crowd passes a study needs."""

    rates: Annotated[
        tuple[Fraction, Fraction] | None,
        BeforeValidator(_two),
        Flag("Two groups' rates to tell apart, such as 0.12 0.08.", "A B", "two"),
    ] = None
    attempts: Annotated[int, Field(ge=1, le=10**4), Flag("Attempts by each person.", "N")] = 1
    correlation: Annotated[
        float, Field(ge=0, le=1), Flag("How alike one person's attempts are, 0 to 1.", "R")
    ] = 0.3
    groups: Annotated[int, Field(ge=2, le=1000), Flag("Groups to compare.", "G")] = 2
    comparisons: Annotated[
        int | None,
        Field(ge=1, le=10**6),
        Flag("Primary comparisons in all. [default: the pairs of groups]", "N"),
    ] = None
    power: Annotated[
        float, Field(ge=0.5, le=0.999), Flag("The chance of success to plan for.", "FRACTION")
    ] = 0.8
    people: Annotated[
        int | None,
        Field(ge=5, le=10**6),
        Flag("Also say what this many people a group can show.", "N"),
    ] = None
    fpir: Annotated[
        Fraction | None, Flag("Plan crowd passes for this expected false-alert rate.", "FRACTION")
    ] = None
    precision: Annotated[Fraction, Flag("Measure --fpir to this share of itself.", "FRACTION")] = (
        0.25
    )
    fpir_bound: Annotated[
        Fraction | None, Flag("Show it to be below this. [default: twice --fpir]", "FRACTION")
    ] = None
    output: Annotated[
        Path | None, Flag("Draw the power curve.", "FILE.svg", names=("-o", "--output"))
    ] = None

    def given(self, *names: str) -> list[str]:
        """Even at its default, an option shows what the plan was meant to be of."""
        return [name for name in names if name in self.model_fields_set]

    def conflicts(self) -> Iterator[Problem]:
        rates = "two rates to tell apart (--rates 0.12 0.08)"
        fpir = "a false-alert rate (--fpir 0.001)"
        yield from self.needs(_OF_RATES, "rates", fix=f"Give {rates}.")
        yield from self.needs(_OF_FPIR, "fpir", fix=f"Give {fpir}.")
        if not self.given("rates", "fpir", *_OF_RATES, *_OF_FPIR):
            yield Problem("There is nothing to plan for.", f"Give {rates}, or {fpir}.")
        if self.rates and self.rates[0] == self.rates[1]:
            fix = "Give two rates that are the smallest gap that matters apart, such as 0.12 0.08."
            yield Problem("The two rates are the same, so there is no gap to find.", fix)
        if self.fpir and self.fpir_bound and self.fpir_bound <= self.fpir:
            fix = "Give a bound above the rate that you expect."
            yield Problem("--fpir-bound is not above --fpir.", fix)
        if self.output and self.output.suffix.lower() != ".svg":
            yield Problem("The power curve is an SVG file.", "End its name with .svg.", self.output)
