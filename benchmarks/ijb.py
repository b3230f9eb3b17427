"""Time the audit of a simulated IJB-C, from its two lists and its embeddings.

python benchmarks/ijb.py [--share 1] [--peer]

At full size there are 469,375 images of 512 dimensions, in 23,124 templates of 3,531 people, and
15,658,489 pairs. --share takes that part of each. The peer, if asked for, follows InsightFace's
recipe in NumPy: it pools and scores, and gives one ROC with no intervals. Its misses must be ours.

Each run is a process of its own. The audit compares four groups, and draws no report. Exits 1 if it
takes a minute or 4 GB, which counts the mapped embeddings.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import alone
from pairs import DIMENSIONS, cost

SIZES = 469_375, 23_124, 3_531, 15_658_489
TARGET_SECONDS = 60
TARGET_GB = 4
THRESHOLD = 0.15
BLOCK = 20_000


def simulate(folder, share):
    """Each person has one gallery template, which meets all their others and some strangers'."""
    images, templates, people, pairs = (round(size * share) for size in SIZES)
    rng = np.random.default_rng(0)
    person = np.append(np.arange(people), rng.integers(people, size=templates - people))
    template = np.sort(np.append(range(templates), rng.integers(0, templates, images - templates)))
    faces = rng.standard_normal((people, DIMENSIONS), np.float32)
    vectors = np.lib.format.open_memmap(folder / "e.npy", "w+", np.float32, (images, DIMENSIONS))
    for start in range(0, images, BLOCK):
        own = faces[person[template[start : start + BLOCK]]]
        noisy = own + 6 * rng.standard_normal(own.shape, np.float32)
        vectors[start : start + BLOCK] = noisy * rng.uniform(0.5, 1.5, (len(own), 1))

    probes = templates - people
    a, b = np.divmod(rng.choice(people * probes, min(pairs, people * probes), False), probes)
    others = np.flatnonzero(a != person[b + people])[: pairs - probes]
    a, b = np.append(person[people:], a[others]), np.append(range(probes), b[others]) + people
    media = 10 * template + rng.integers(6, size=images)
    lists = {
        "manifest": pl.DataFrame([[f"{n}.jpg" for n in range(images)], template, media]),
        "pairs": pl.DataFrame({"a": a, "b": b, "mated": (a == person[b]) * 1}).sort("a", "b"),
    }
    for name, rows in lists.items():
        rows.write_csv(folder / f"{name}.txt", separator=" ", include_header=False)
    groups = {"subject": range(people), "group": rng.choice(list("ABCD"), people)}
    pl.DataFrame(groups).write_csv(folder / "subjects.csv")
    others = {"embeddings": folder / "e.npy", "subjects": folder / "subjects.csv", "by": "group"}
    return {name: folder / f"{name}.txt" for name in lists} | others


def audit(files):
    from faceaudit import audit_pairs

    misses = []

    def work():
        result = audit_pairs(**files, metric="cosine", threshold=THRESHOLD, no_report=True)
        overall = result.estimates.filter(metric="fnmr", condition="main", factor="all")
        misses.append(overall["events"].item())

    return *cost(work), *misses


def insightface(files):
    misses = []

    def work():
        images, pairs = (
            pl.read_csv(files[name], separator=" ", has_header=False)
            for name in ("manifest", "pairs")
        )
        template, media = images[:, 1].to_numpy(), images[:, 2].to_numpy()
        vectors, (a, b, mated) = np.load(files["embeddings"]), pairs.to_numpy().T
        pooled = np.zeros((template.max() + 1, DIMENSIONS))
        for one in range(len(pooled)):
            rows = np.flatnonzero(template == one)
            for each in np.unique(media[rows]):
                pooled[one] += vectors[rows[media[rows] == each]].mean(axis=0)
        pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
        blocks = (slice(start, start + BLOCK) for start in range(0, len(a), BLOCK))
        scores = np.concatenate([(pooled[a[at]] * pooled[b[at]]).sum(axis=1) for at in blocks])
        np.cumsum(mated[np.argsort(-scores)])  # The ROC.
        misses.append(int((scores[mated == 1] < THRESHOLD).sum()))

    return *cost(work), *misses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--peer", action="store_true")
    arguments = parser.parse_args()
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        files = alone(simulate, Path(folder), arguments.share)
        for work in [audit, insightface][: 1 + arguments.peer]:
            runs.append(alone(work, files))
            print(work.__name__, "{:.1f} s, {:.1f} CPU s, {:.2f} GB, {:,} misses".format(*runs[-1]))
    (seconds, _, gb, misses), theirs = runs[0], runs[-1]
    if arguments.peer:
        print(f"  {seconds / theirs[0]:.2f} of the peer's time")
    return int(seconds >= TARGET_SECONDS or gb >= TARGET_GB or misses != theirs[-1])


if __name__ == "__main__":
    sys.exit(main())
