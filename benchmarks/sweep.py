"""How often the threshold sweep reports a gap among simulated groups that are alike.

Run: python benchmarks/sweep.py [RUNS]
"""

import sys

import numpy as np
import polars as pl

import faceaudit

# People in each group, attempts of each kind a person, and the share of variance between people.
SETTINGS = [((134, 134), 6, 0.3), ((30, 60, 120, 240), 3, 0.6), ((300, 300, 300), 1, 0.0)]


def study(sizes: tuple[int, ...], attempts: int, between: float, seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    groups = np.repeat([f"g{i}" for i in range(len(sizes))], sizes)
    person = np.arange(len(groups)).repeat(2 * attempts)
    mated = np.arange(len(person)) % 2
    own = rng.normal(size=(len(groups), 2))[person, mated]
    noise = between**0.5 * own + (1 - between) ** 0.5 * rng.normal(size=len(person))
    score = 0.4 + 0.35 * mated + 0.08 * noise
    return pl.DataFrame(
        {"subject": person, "mated": mated == 1, "score": score, "group": groups[person]}
    )


def main(runs: int) -> None:
    for setting in SETTINGS:
        anywhere = 0
        for seed in range(runs):
            result = faceaudit.audit_equity(
                transactions=study(*setting, seed), by="group", threshold=[0.56, 0.5]
            )
            anywhere += "differs" in result.tables["threshold_gaps"]["verdict"]
        print(f"{setting}: of {runs}, a gap at some threshold in {anywhere}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
