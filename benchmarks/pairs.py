"""Time the audit of pairs against two peers, on simulated data.

python benchmarks/pairs.py [--images 100000] [--scores 10000000] [--only faces|lenient|scores]

faces: embeddings of 512 dimensions, ten a person, all against all. The peer is a blocked float32
matrix product of the same triangle of pairs, which keeps nothing.

lenient: 20,000 such embeddings, at a threshold that a tenth of the pairs pass. Only its memory is
judged.

scores: genuine and impostor lists. The peer is pyeer's EER of the same scores, timed without the
reading of the files, which the audit's time includes. Install it first: pip install pyeer

Each run is a process of its own, and the audit draws no report. Exits 1 if the audit takes longer
than a peer, if all against all takes 4 GB, or if the lenient case takes 2 GB.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from loky import cpu_count
from measuring import alone, peak_bytes, processor_seconds
from threadpoolctl import threadpool_limits

DIMENSIONS = 512
IMAGES_EACH = 10
BLOCK = 2048
TARGET_GB = {"faces": 4, "lenient": 2}
A_TENTH_PASS = 1.2816 / DIMENSIONS**0.5


def simulate_faces(folder, images):
    """Mates have a cosine of about 0.25, so that both kinds of error occur."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    person = rng.permutation(images) // IMAGES_EACH
    people = np.arange(person.max() + 1)
    vectors = rng.standard_normal((len(people), DIMENSIONS), np.float32)[person]
    vectors += np.float32(1.7) * rng.standard_normal(vectors.shape, np.float32)
    np.save(folder / "faces.npy", vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    pl.DataFrame({"subject": person}).write_csv(folder / "manifest.csv")
    groups = {"subject": people, "group": rng.choice(list("ABCD"), len(people))}
    pl.DataFrame(groups).write_csv(folder / "subjects.csv")
    return {
        "manifest": folder / "manifest.csv",
        "embeddings": folder / "faces.npy",
        "subjects": folder / "subjects.csv",
        "metric": "cosine",
        "by": "group",
    }


def simulate_lenient(folder, images):
    return simulate_faces(folder, images) | {"threshold": A_TENTH_PASS}


def simulate_scores(folder, scores):
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    lists = {"genuine": rng.normal(4, 1, scores // 100)}
    lists["impostor"] = rng.normal(0, 1, scores - len(lists["genuine"]))
    for name, values in lists.items():
        pl.DataFrame({"score": values.round(6)}).write_csv(folder / name, include_header=False)
    return {name: folder / name for name in lists}


def cost(work):
    """Seconds, processor seconds and peak gigabytes."""
    start, used = time.perf_counter(), processor_seconds()
    work()
    return time.perf_counter() - start, processor_seconds() - used, peak_bytes() / 1e9


def audit(options):
    from faceaudit import audit_pairs

    target = None if "threshold" in options else 1e-4
    return cost(lambda: audit_pairs(**options, target_fmr=target, no_report=True))


def product(options):
    vectors = np.load(options["embeddings"])
    space = np.empty(BLOCK * BLOCK, np.float32)

    def multiply():
        for top in range(0, len(vectors), BLOCK):
            for left in range(top, len(vectors), BLOCK):
                a, b = vectors[top : top + BLOCK], vectors[left : left + BLOCK]
                np.matmul(a, b.T, out=space[: len(a) * len(b)].reshape(len(a), len(b)))

    with threadpool_limits(cpu_count()):  # As many cores as the audit uses.
        return cost(multiply)


def pyeer(options):
    from pyeer.eer_stats import calculate_roc, get_eer_values

    genuine, impostor = (np.loadtxt(options[name]) for name in ("genuine", "impostor"))
    return cost(lambda: get_eer_values(*calculate_roc(genuine, impostor)[1:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--scores", type=int, default=10_000_000)
    parser.add_argument("--only", choices=["faces", "lenient", "scores"])
    arguments = parser.parse_args()
    cases = {
        "faces": (simulate_faces, arguments.images, product),
        "lenient": (simulate_lenient, min(arguments.images, 20_000), product),
        "scores": (simulate_scores, arguments.scores, pyeer),
    }
    missed = False
    for name in [arguments.only] if arguments.only else cases:
        simulate, size, peer = cases[name]
        with tempfile.TemporaryDirectory() as folder:
            if name != "scores":  # The first search after an install compiles its kernels.
                alone(audit, simulate(Path(folder, "small"), 1000))
            options = alone(simulate, Path(folder), size)
            ours, theirs = alone(audit, options), alone(peer, options)
        for who, (seconds, used, gb) in ("faceaudit", ours), (peer.__name__, theirs):
            print(f"{size:,} {name}, {who}: {seconds:.1f} s, {used:.1f} CPU s, {gb:.2f} GB")
        print(f"  {ours[0] / theirs[0]:.2f} of the peer's time")
        missed |= name != "lenient" and ours[0] > theirs[0]
        missed |= ours[2] >= TARGET_GB.get(name, np.inf)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
