"""What the benchmarks share: a process of one's own, and its cost. Memory is read on Linux."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def alone(work, *arguments):
    """Run in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def processor_seconds():
    """Those of this process, and of its workers that have ended."""
    return sum(os.times()[:4])


def peak_bytes():
    # Not getrusage, whose peak a new process inherits from its parent.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
