"""The threshold at which each of two results is compared: by default, at one false match rate."""

from pathlib import Path

import numpy as np
import polars as pl

from faceaudit.audits.compare.options import CompareOptions
from faceaudit.errors import refuse
from faceaudit.results.record import Analysis
from faceaudit.results.transactions import MATED, passes, threshold_for


def operating_points(
    options: CompareOptions, tables: list[pl.DataFrame], analyses: list[Analysis]
) -> tuple[list[list[float]], float | None]:
    """Each side's threshold, if any, and the ``fpir`` at which they were matched, if they were."""
    own = [analysis.thresholds[:1] for analysis in analyses]
    if any(analysis.live for analysis in analyses):
        if options.target_fpir:
            raise refuse("A live result is compared at its own threshold.", "Drop --target-fpir.")
        return own, None
    if options.own_thresholds:
        if options.target_fpir or not all(own):
            raise refuse(
                "--own-thresholds needs a threshold in each result, and no --target-fpir.",
                "Drop one of them.",
            )
        return own, None
    lower = [analysis.lower_is_closer for analysis in analyses]
    non_mated = [table.filter(~MATED) for table in tables]
    folders = options.first, options.second
    if target := options.target_fpir:
        found = [[threshold_for(*side)] for side in zip(tables, [target] * 2, lower, strict=True)]
        for table, folder in zip(non_mated, folders, strict=True):
            _check_reach(table, target, folder)
        return found, target
    if not any(own) or not all(table["score"].count() for table in non_mated):
        return (own if all(own) else [[], []]), None
    lead, other = (0, 1) if own[0] else (1, 0)
    rates = [
        float(table.select(passes(at[0], low).mean()).item()) if at else None
        for table, at, low in zip(non_mated, own, lower, strict=True)
    ]
    target = rates[lead] or 0.0
    if rates[other] != target:
        _check_reach(non_mated[other], target, folders[other])
        own[other] = [_matching(non_mated[other], target, lower[other])]
    return own, target


def _check_reach(non_mated: pl.DataFrame, target: float, folder: Path) -> None:
    """Lists that a system cut at its own threshold say nothing of a more lenient one."""
    scored = non_mated["score"].count()
    if scored + 1 <= target * non_mated.height:
        raise refuse(
            f"No threshold gives an fpir of {target:.3g} here: only {scored:,} of "
            f"{non_mated.height:,} non-mated searches have a score.",
            f"Give --target-fpir {int(1000 * scored / non_mated.height) / 1000:g} or less, or "
            "--own-thresholds.",
            folder,
        )


def _matching(non_mated: pl.DataFrame, target: float, lower_is_closer: bool) -> float:
    """The threshold for ``target``; where no observed score meets it, one just past them all."""
    scores = non_mated["score"].drop_nulls().to_numpy()
    closest = scores.min() if lower_is_closer else scores.max()
    if (scores == closest).sum() / non_mated.height > target:
        return float(np.nextafter(closest, -np.inf if lower_is_closer else np.inf))
    return threshold_for(non_mated, target, lower_is_closer)
