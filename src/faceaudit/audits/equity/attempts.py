"""What each source of searches hands to the audit."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from faceaudit.audits.grouping import Grouping
from faceaudit.errors import InputError, refuse
from faceaudit.results.record import Condition, Intake, SystemUsed


@dataclass(frozen=True, eq=False)
class Searches:
    main: pl.DataFrame
    variants: dict[str, pl.DataFrame]
    conditions: dict[str, Condition]
    grouping: Grouping
    personal: list[str]
    """The factors that belong to a person, rather than to an image or an occasion."""
    thresholds: list[float]
    lower_is_closer: bool
    notes: list[str]
    ranked: bool = True
    system: SystemUsed = field(default_factory=SystemUsed)
    hashes: dict[str, str] = field(default_factory=dict)
    intake: list[Intake] = field(default_factory=list)
    rounds: int = 1


def nothing_to_search(manifest: Path | None = None) -> InputError:
    return refuse(
        "There is nothing to search: no probe has a reference, and nobody else is enrolled.",
        "Give each subject an image with the role reference, or add --fillers.",
        manifest,
    )


def personal_factors(rows: pl.DataFrame, factors: list[str], environment: list[str]) -> list[str]:
    """The factors that no person has two values of, but for those known to be of the occasion."""
    people = rows.n_unique("subject")
    candidates = [name for name in factors if name not in ("image_type", "session", *environment)]
    return [name for name in candidates if rows.n_unique(["subject", name]) == people]


def crossed(
    personal: list[str], factors: list[str], thresholds: list[float], *, galleries: bool
) -> list[tuple[str, str]]:
    """Each factor of the person, against all that its gaps may change with (objectives d to f)."""
    across = [factor for factor in factors if factor not in personal]
    if len(thresholds) > 1:
        across.append("threshold")
    if galleries:
        across.append("condition")
    return [(factor, other) for factor in personal for other in across]
