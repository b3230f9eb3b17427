"""Time the exact search, on each kernel, against FAISS's flat index with the same threads.

python benchmarks/search.py [--entries 10000 100000] [--data random] [--kernels avx2]

Exits 1 if a target is missed or the answers differ.
"""

import argparse
import os
import sys
import time

import loky
import numpy as np
from threadpoolctl import threadpool_info

from faceaudit.search.kernels import INT8_KERNELS, SETTING, available_kernels
from faceaudit.search.ranking import top_k
from faceaudit.search.score import read_block
from faceaudit.search.screen import Entries, Probes, Screen

# Times FAISS's speed, at the default shape and a million entries.
TARGETS = {"avx512-vnni": 4, "avx-vnni": 4, "avx512": 2.3, "avx2": 1.3}
TARGET_SHAPE = {"entries": 1_000_000, "probes": 4096, "dimensions": 512, "k": 100}
TOLERANCE = 1e-4  # FAISS scores in float32.
ROWS_AT_ONCE = 20_000


def random_vectors(rng, count, dimensions):
    """Directions drawn evenly, at length 1, so that FAISS's inner product is the cosine."""
    vectors = rng.standard_normal((count, dimensions), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def face_like_vectors(rng, count, dimensions):
    """Far from the origin, in a few broad groups, ten images a person, with variance that falls
    off steeply from one direction to the next."""
    model = np.random.default_rng(0)
    axes = np.linalg.qr(model.normal(size=(dimensions, dimensions)))[0]
    spread = np.exp(-4 * np.arange(dimensions) / dimensions)
    mixing = (spread[:, None] * axes / np.linalg.norm(spread)).astype(np.float32)
    groups = model.standard_normal((8, dimensions), np.float32)
    people = rng.standard_normal((count // 10 + 1, dimensions), np.float32)
    people += 0.6 * groups[rng.integers(8, size=len(people))]
    images = 0.5 * rng.standard_normal((count, dimensions), np.float32)
    images += people[np.arange(count) // 10]
    return 0.45 * images @ mixing + 1.35 * random_vectors(model, 1, dimensions)


DATA = {"random": (random_vectors, "cosine"), "face-like": (face_like_vectors, "l2")}


def draw(make, count, dimensions):
    rng, vectors = np.random.default_rng(1), np.empty((count, dimensions), np.float32)
    for start in range(0, count, ROWS_AT_ONCE):
        part = vectors[start : start + ROWS_AT_ONCE]
        part[:] = make(rng, len(part), dimensions)
    return vectors


def timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def import_faiss(threads):
    """FAISS on its best BLAS kernel. Its OpenBLAS takes a processor newer than itself for a very
    old one, so the kernel is named for it."""
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    if "avx2" in available_kernels():
        wide = "avx512" in available_kernels()
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if wide else "Haswell"
    import faiss

    faiss.omp_set_num_threads(threads)
    for library in threadpool_info():
        if library["user_api"] == "blas":
            user = "FAISS" if "faiss" in library["filepath"] else library["prefix"]
            print(f"BLAS of {user}: {library['version']}, {library.get('architecture')}")
    print(f"FAISS {faiss.__version__}, {threads} threads")
    return faiss


def search_with_faiss(faiss, probes, gallery, k, metric):
    """Only the search is timed, not the filling of the index."""
    index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(gallery.shape[1])
    index.add(gallery)
    seconds, (scores, indices) = timed(index.search, probes, min(k, len(gallery)))
    return seconds, np.sqrt(scores) if metric == "l2" else scores, indices


def peak_rate(name):
    """Multiply-adds a second of one thread, at best, on long vectors that stay in its cache."""
    vectors = random_vectors(np.random.default_rng(0), 768, 2048)
    ours, theirs = (read_block(vectors, np.arange(n), "dot", "vectors") for n in (768, 192))
    screen, kernel = Screen(ours), INT8_KERNELS[name]
    probes, entries = Probes.encode(ours, screen, kernel), Entries.encode(theirs, screen, kernel)
    bars = np.full(768, np.inf)
    return 768 * 192 * 2048 / min(timed(probes.survivors, entries, bars, 0)[0] for _ in range(200))


def compare(faiss, probes, gallery, metric, options, peaks):
    """Print one line for each kernel. Gives whether all went well."""
    reference, their_scores, their_indices = search_with_faiss(
        faiss, probes, gallery, options.k, metric
    )
    print(f"  {'FAISS':12} {reference:6.2f} s")
    has_target = vars(options) | {"entries": len(gallery)} == vars(options) | TARGET_SHAPE
    first, well = None, True
    for name in options.kernels:
        os.environ[SETTING] = name
        top_k(probes[:8], gallery[:4096], 500, metric)  # Compiles.
        seconds, found = timed(top_k, probes, gallery, options.k, metric)
        first = first or found
        agrees = np.array_equal(found, first) and abs(found[0] - their_scores).max() < TOLERANCE
        missed = has_target and reference / seconds < TARGETS.get(name, 0)
        well &= agrees and not missed
        notes = [f"{(found[1] == their_indices).mean():.2%} of places as FAISS"]
        if name in peaks:
            notes.append(f"{len(probes) * gallery.size / seconds / peaks[name]:.0%} of peak")
        notes += ["ANSWERS DIFFER"] * (not agrees) + ["TARGET MISSED"] * missed
        print(f"  {name:12} {seconds:6.2f} s {reference / seconds:5.1f} x   {', '.join(notes)}")
    return well


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--entries", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    kernels = available_kernels()
    parser.add_argument("--kernels", nargs="+", choices=kernels, default=kernels)
    for name in "probes", "dimensions", "k":
        parser.add_argument(f"--{name}", type=int, default=TARGET_SHAPE[name])
    options = parser.parse_args()

    threads = loky.cpu_count()
    faiss = import_faiss(threads)
    peaks = {name: threads * peak_rate(name) for name in options.kernels if name in INT8_KERNELS}
    for name, peak in peaks.items():
        print(f"Peak of {name}: {peak / 1e9:.0f} billion multiply-adds a second")

    well = True
    for data in options.data:
        make, metric = DATA[data]
        vectors = draw(make, options.probes + max(options.entries), options.dimensions)
        probes, gallery = np.split(vectors, [options.probes])
        for entries in options.entries:
            print(f"{data}, {metric}: {len(probes):,} probes among {entries:,}", flush=True)
            well &= compare(faiss, probes, gallery[:entries], metric, options, peaks)
    return 0 if well else 1


if __name__ == "__main__":
    sys.exit(main())
