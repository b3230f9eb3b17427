"""How verdicts and ranges hold up where the data chose the threshold, in simulation.

    python benchmarks/chosen_thresholds.py [RUNS]

Scores are normal. Mates score 1.3 standard deviations past the true threshold, so a tenth are
missed. With several attempts a person, a third of a score's variance is the person's own.
"""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
from scipy.stats import norm

import faceaudit
from faceaudit.core.curves import threshold_for
from faceaudit.core.tables import Workings, workings_of

SIZES = [(3, 300), (5, 1000), (20, 2000), (40, 4000)]
"""False matches, and the non-mated attempts that they are among."""
SHAPES = [("searches", 1), ("searches", 5), ("pairs", 1), ("pairs", 5)]
ABOVE = 1.3


def rows(kind: str, attempts: int, trials: int) -> pl.DataFrame:
    """As many mated attempts as others. Each person has ``attempts`` of each."""
    people = trials // attempts
    person, turn = np.divmod(np.arange(trials), attempts)
    table = pl.DataFrame({"subject": np.tile(person, 2), "mated": np.arange(2 * trials) < trials})
    if kind == "searches":
        return table
    other = np.concatenate([person, (person + 1 + turn) % people])
    return table.rename({"subject": "subject_a"}).with_columns(subject_b=other)


def audit(kind: str, table: pl.DataFrame, scores: np.ndarray, **options):
    table = table.with_columns(score=scores)
    if kind == "searches":
        return faceaudit.audit_equity(transactions=table, allow_slips=True, **options)
    return faceaudit.audit_pairs(scores=table, allow_slips=True, **options)


def noise(rng: np.random.Generator, table: pl.DataFrame, attempts: int) -> np.ndarray:
    if attempts == 1:
        return rng.normal(size=table.height)
    mated = table["mated"].to_numpy().astype(int)
    sides = [table[name].to_numpy() for name in table.columns if name.startswith("subject")]
    own = rng.normal(size=(2, table.height))
    person = sum(own[mated, side] for side in sides) / np.where(
        mated, len(sides), len(sides) ** 0.5
    )
    return (person + 2**0.5 * rng.normal(size=table.height)) / 3**0.5


def rescored(result, scores: dict[str, np.ndarray], thresholds) -> Workings:
    """The workings of the same audit on other scores, without the time that reading takes."""
    sides = {
        name: side.with_table(side.table.with_columns(score=scores[name]))
        for name, side in result.conditions.items()
    }
    at = thresholds(sides)
    analysis = result.record.analysis
    conditions = {
        name: one.model_copy(update={"thresholds": [at[name]]})
        for name, one in analysis.conditions.items()
    }
    changes = {"conditions": conditions, "thresholds": [at[analysis.baseline]], "fixed_rates": []}
    changes["metrics"] = ["tpir", "fpir", "fnmr", "fmr", "eer", "accuracy"]
    record = result.record.model_copy(update={"analysis": analysis.model_copy(update=changes)})
    return workings_of(record, {n: replace(one, thresholds=[at[n]]) for n, one in sides.items()})


def called_different(kind, attempts, size, correlation, worse_by, runs) -> float:
    """The share of studies in which two systems' misses differ at matched thresholds."""
    (events, trials), rng = size, np.random.default_rng(0)
    table, cut = rows(kind, attempts, trials), norm.isf(events / trials)
    mates = table["mated"].to_numpy()

    def draw() -> dict[str, np.ndarray]:
        first = noise(rng, table, attempts)
        second = correlation * first + (1 - correlation**2) ** 0.5 * noise(rng, table, attempts)
        return {"a": first + mates * (cut + ABOVE), "b": second + mates * (cut + ABOVE - worse_by)}

    def matched(sides) -> dict[str, float]:
        """As `compare` does it: the first keeps its threshold, and the second matches its count."""
        false = {
            name: np.sort(one.table.filter(~pl.col("mated"))["score"])
            for name, one in sides.items()
        }
        made = int((false["a"] >= cut).sum())
        return {"a": cut, "b": false["b"][-made] if made else np.nextafter(false["b"][-1], np.inf)}

    results = (audit(kind, table, scores, threshold=cut) for scores in draw().values())
    both, found = faceaudit.compare_results(*results, names="a,b"), 0
    for _ in range(runs):
        verdicts = rescored(both, draw(), matched).table("comparisons").filter("primary")
        found += "differs" in verdicts["verdict"]
    return found / runs


def covered(kind, attempts, size, runs) -> tuple[float, float]:
    """How often the main range, and that of ``at_target``, cover the misses at the target."""
    (events, trials), rng = size, np.random.default_rng(0)
    table, target = rows(kind, attempts, trials), events / trials
    above = table["mated"].to_numpy() * (norm.isf(target) + ABOVE)
    truth = norm.cdf(ABOVE) if kind == "searches" else norm.sf(ABOVE)
    option = {"target_fpir" if kind == "searches" else "target_fmr": target}
    result, hits = audit(kind, table, noise(rng, table, attempts) + above, **option), np.zeros(2)
    for _ in range(runs):
        scores = {"main": noise(rng, table, attempts) + above}
        work = rescored(
            result, scores, lambda sides: {"main": threshold_for(sides["main"], target)}
        )
        misses = work.table("estimates").filter(pl.col("metric").is_in(["tpir", "fnmr"]))
        for i, condition in enumerate(("main", "at_target")):
            low, high = misses.filter(condition=condition)["low", "high"].row(0)
            hits[i] += low <= truth <= high
    return hits[0] / runs, hits[1] / runs


def main(runs: int) -> None:
    for (kind, attempts), size in product(SHAPES, SIZES):
        equal, worse = (
            [called_different(kind, attempts, size, r, by, n) for r in (0, 0.8, 0.97)]
            for by, n in ((0, runs), (0.5, runs // 5))
        )
        plain, widened = covered(kind, attempts, size, runs)
        print(
            f"{kind}, {attempts} each, {size[0]} in {size[1]}: equal systems differ in at most "
            f"{max(equal):.1%}; the worse is found in {min(worse):.0%} to {max(worse):.0%}; the "
            f"rate at the target is covered in {widened:.1%}, and by the main range in {plain:.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
