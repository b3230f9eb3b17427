"""Time `faceaudit overlap` against comparing every pair with rapidfuzz, on simulated names.

python benchmarks/overlap.py [--people 10000] [--training 1000000]

The peer is timed on a sample of the people and scaled up. Exits 1 if the command takes over a
minute, or answers no for anyone in whom the peer finds a near spelling.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from rapidfuzz import process
from rapidfuzz.distance import OSA

TARGET_SECONDS = 60
SAMPLE = 200
CORES = 2
ONSETS = "b br c ch d f g h j k l l m m n n p r r s s sh st t t v w y z"
RHYMES = "a a a e e i i o o u an en in on ar er or el al is es ia ie ton son man ez ov"


def words(rng, number, syllables):
    parts = [rng.choice(kind.split(), (number, max(syllables))) for kind in (ONSETS, RHYMES)]
    rows = np.char.add(*parts).tolist()
    return np.array(["".join(row[: rng.choice(syllables)]).title() for row in rows])


def simulate(rng, number):
    """Names with Zipf's skew, so that many are common; a tenth have three words."""

    def draw(pool):
        weights = 1 / (np.arange(len(pool)) + 20)
        return rng.choice(pool, number, p=weights / weights.sum()).tolist()

    given, family = words(rng, 20_000, (1, 2, 2, 3)), words(rng, 200_000, (2, 2, 3))
    return [
        f"{first} {middle} {last}" if long else f"{first} {last}"
        for first, middle, last, long in zip(
            draw(given), draw(given), draw(family), rng.random(number) < 0.1, strict=True
        )
    ]


def all_pairs(people, training):
    """Who is within the allowed edits of a listed name, as written, and the seconds it took."""
    people, training = ([n.lower().replace(" ", "") for n in ns] for ns in (people, training))
    start = time.perf_counter()
    distances = process.cdist(
        people, training, scorer=OSA.distance, score_cutoff=2, dtype=np.uint8, workers=CORES
    )
    nearest = distances.min(axis=1)
    seconds = time.perf_counter() - start
    return nearest <= [(len(name) >= 5) + (len(name) >= 12) for name in people], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--training", type=int, default=1_000_000)
    options = parser.parse_args()
    names = simulate(np.random.default_rng(0), options.people + options.training)
    people, training = names[: options.people], names[options.people :]
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs, output = (Path(folder, name) for name in ("p.csv", "t.tsv", "o.csv"))
        ours.write_text(
            "Class_ID, Name\n"
            + "".join(f'n{at:06}, "{name.replace(" ", "_")}"\n' for at, name in enumerate(people))
        )
        theirs.write_text("".join(f'm.0{at:x}\t"{name}"@en\n' for at, name in enumerate(training)))
        start = time.perf_counter()
        command = [sys.executable, "-m", "faceaudit", "overlap", ours, theirs, "-o", output]
        subprocess.run(command, check=True)
        seconds = time.perf_counter() - start
        answers = pl.read_csv(output)["in_training"].to_numpy()
    near, sampled = all_pairs(people[:SAMPLE], training)
    peer = sampled * len(people) / len(near)
    lost = np.count_nonzero(near & (answers[:SAMPLE] == "no"))
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"faceaudit overlap, whole command: {seconds:.1f} s, {memory:.1f} GiB")
    print(f"rapidfuzz, all pairs, distances only: {peer:.1f} s, scaled from {len(near)} people")
    print(f"ratio {peer / seconds:.1f}; lost {lost} of the peer's {near.sum()} matches")
    return int(lost > 0 or seconds > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
