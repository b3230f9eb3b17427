"""Check the search on a GPU against the CPU's exact search, and time it against torch.

python benchmarks/card.py [--entries 1000000] [--probes 4096 100000]

Needs the extra `cuda`, and torch built for CUDA. Times run from arrays in the host's memory to
arrays there. Exits 1 if an answer differs or the target is missed.
"""

import argparse
import sys
import time

import numpy as np
from search import DATA, draw

from faceaudit import InputError, compute, top_k
from faceaudit.search import Gallery
from faceaudit.search.ranking import shortlist

TARGET = 2  # Times torch's speed, at this many entries and probes.
TARGET_SHAPE = 1_000_000, 100_000
DIMENSIONS, K = 512, 100
TORCH_PRODUCTS = 2**30  # At once: 4 GB.
PROBES_COUNTED = 256


def with_torch(probes, gallery, metric):
    """A float32 product, then ``topk``. The vectors for cosine already have length 1."""
    import torch

    entries, found = torch.from_numpy(gallery).cuda(), []
    offsets = -(entries * entries).sum(1) / 2 if metric == "l2" else None
    for part in torch.from_numpy(probes).cuda().split(max(1, TORCH_PRODUCTS // len(gallery))):
        scores = part @ entries.T if offsets is None else torch.addmm(offsets, part, entries.T)
        found.append(scores.topk(min(K, len(gallery))))
    return [torch.cat(side).cpu().numpy() for side in zip(*found, strict=True)]


def timed(search, *arguments, **options):
    """The answer, and the seconds of a second run, since the first compiles and allocates."""
    search(*arguments, **options)
    start = time.perf_counter()
    return search(*arguments, **options), time.perf_counter() - start


def ranks_past_the_list(probes, gallery, metric, device):
    cutoffs = top_k(probes, gallery, 10 * K, metric)[0][:, -1:]
    with compute.using(device=device):
        return shortlist(probes, Gallery(gallery), metric, K).count_passing(cutoffs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=TARGET_SHAPE[0])
    parser.add_argument("--probes", type=int, nargs="+", default=[4096, TARGET_SHAPE[1]])
    options = parser.parse_args()
    try:
        top_k([[1]], [[1]], 1, device="cuda")
    except InputError as error:
        sys.exit(str(error))
    passed = True
    for name, (make, metric) in DATA.items():
        vectors = draw(make, options.entries + max(options.probes), DIMENSIONS)
        gallery, all_probes = np.split(vectors, [options.entries])
        few = all_probes[:PROBES_COUNTED]
        same = np.array_equal(
            *(ranks_past_the_list(few, gallery, metric, device) for device in ("cpu", "cuda"))
        )
        print(f"{name}: ranks past the list {'agree' if same else 'DIFFER'}", flush=True)
        passed &= same
        for count in options.probes:
            probes = all_probes[:count]
            ours, seconds = timed(top_k, probes, gallery, K, metric, device="cuda")
            (_, places), theirs = timed(with_torch, probes, gallery, metric)
            exact = top_k(probes, gallery, K, metric)
            same = np.array_equal(ours, exact)
            print(
                f"{name}, {count:,} probes: {seconds:.2f} s, {theirs / seconds:.1f} times as fast "
                f"as torch. Scores and places {'are exact' if same else 'DIFFER'}; "
                f"torch has {(places == exact[1]).mean():.2%} of places right.",
                flush=True,
            )
            slow = (options.entries, count) == TARGET_SHAPE and theirs / seconds < TARGET
            passed &= same and not slow
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
