"""Time the search on Dask workers against one process, and search ten million entries.

python benchmarks/cluster.py [--workers N] [--probes 4096] [--dimensions 128] [--folder DIR]

Both sides have the same cores, and read the same file of simulated vectors. Starting the workers
is timed apart. Exits 1 if a target is missed or the answers differ.
"""

import argparse
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import loky
import numpy as np
import psutil

from faceaudit import compute, top_k

OVERHEAD = 0.2
BYTES_PER_WORKER = 2**30
ROWS_AT_ONCE = 100_000


def write_gallery(path, entries, dimensions):
    rng = np.random.default_rng(0)
    header = {"descr": np.dtype("f").str, "fortran_order": False, "shape": (entries, dimensions)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, entries, ROWS_AT_ONCE):
            shape = min(ROWS_AT_ONCE, entries - start), dimensions
            (rng.random(shape, np.float32) - 0.5).tofile(file)
    return np.load(path, mmap_mode="r")


def timed(*search):
    start = time.perf_counter()
    found = top_k(*search)
    return time.perf_counter() - start, found


@contextmanager
def peak_memory():
    """The most that this process and each worker hold, mapped pages included, by process."""
    us, done = psutil.Process(), threading.Event()
    peaks = dict.fromkeys([us, *us.children()], 0)

    def watch():
        while not done.wait(0.05):
            for process in peaks:
                peaks[process] = max(peaks[process], process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def overhead(options, path):
    gallery = write_gallery(path, options.entries, options.dimensions)
    probes = np.random.default_rng(1).standard_normal((options.probes, options.dimensions), "f")
    alone, shared = [], []
    for _ in range(options.repeats):
        with compute.using():
            alone.append(timed(probes, gallery, options.k))
        shared.append(timed(probes, gallery, options.k))
    same = all(map(np.array_equal, alone[0][1], shared[-1][1]))
    one, many = (min(seconds for seconds, _ in runs) for runs in (alone, shared))
    print(
        f"{options.entries:,} entries x {options.dimensions}, {options.probes:,} probes, "
        f"k {options.k}: one process {one:.2f} s, {options.workers} workers {many:.2f} s, "
        f"overhead {many / one - 1:.0%} (aim: under {OVERHEAD:.0%}), same answers: {same}"
    )
    return same and many / one - 1 < OVERHEAD


def memory(options, path):
    gallery = write_gallery(path, options.large, options.large_dimensions)
    planted = np.linspace(0, options.large - 1, 64, dtype=int)
    with peak_memory() as peaks:
        seconds, (_, entries) = timed(gallery[planted], gallery, options.k)
    client, *workers = peaks.values()
    found = np.array_equal(entries[:, 0], planted)
    print(
        f"{options.large:,} entries x {options.large_dimensions} ({gallery.nbytes / 1e9:.2f} GB), "
        f"{len(planted)} probes: {seconds:.1f} s, peak memory {client / 1e9:.2f} GB in the client "
        f"and {max(workers) / 1e9:.2f} GB in a worker, planted entries found: {found}"
    )
    return found and max(workers) < BYTES_PER_WORKER


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=loky.cpu_count())
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--probes", type=int, default=4096)
    parser.add_argument("--dimensions", type=int, default=128)
    parser.add_argument("--k", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--large", type=int, default=10_000_000)
    parser.add_argument("--large-dimensions", type=int, default=64)
    parser.add_argument("--folder", type=Path, help="Where to write the galleries: 3.1 GB.")
    options = parser.parse_args()

    start = time.perf_counter()
    with TemporaryDirectory(dir=options.folder) as folder, compute.using(options.workers):
        small = write_gallery(Path(folder, "small.npy"), 20_000, options.dimensions)
        top_k(small[:64], small, options.k)
        print(f"Starting the workers, and a first search: {time.perf_counter() - start:.1f} s")
        met = [overhead(options, Path(folder, "a.npy")), memory(options, Path(folder, "b.npy"))]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
