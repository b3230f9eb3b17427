"""The inclusion audit at the paper's size on simulated embeddings, beside FAISS's search alone.

    python benchmarks/inclusion.py            # 100,000 images among 1,027,058, 512 dimensions
    python benchmarks/inclusion.py --scale 0.1 --scale 1

The audit runs as the command, in a process of its own. Its memory is the peak of its anonymous
pages, which leaves the mapped files out; that is read from /proc, so on Linux only.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from faceaudit import load_result
from faceaudit.simulate.embeddings import InclusionDesign, save_inclusion_study

FAISS_PROBES = 1024


def run_audit(files, output):
    command = [sys.executable, "-m", "faceaudit", "inclusion", files["manifest"], "--metric", "l2"]
    for option in ("subjects", "embeddings", "fillers"):
        command += [f"--{option}", files[option]]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([*command, "-o", output], stdout=subprocess.DEVNULL) as process:
        status = Path(f"/proc/{process.pid}/status")
        while process.poll() is None:
            found = status.exists() and re.search(r"RssAnon:\s+(\d+)", status.read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, peak * 1024 / 1e9


def faiss_seconds(files):
    """FAISS flat's time for one search of each image, scaled up from the first few."""
    import faiss

    probes = np.load(files["embeddings"], mmap_mode="r")
    sample = np.array(probes[:FAISS_PROBES])
    fillers = np.load(files["fillers"], mmap_mode="r")
    start = time.perf_counter()
    faiss.knn(sample, fillers, 200)
    return (time.perf_counter() - start) * len(probes) / len(sample)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, action="append", help="share of the paper's people")
    for scale in parser.parse_args().scale or [1.0]:
        design = InclusionDesign(people=round(2000 * scale))
        with tempfile.TemporaryDirectory() as folder:
            files = save_inclusion_study(design, Path(folder), np.random.default_rng(0))
            seconds, gigabytes = run_audit(files, Path(folder) / "result")
            estimates = load_result(Path(folder) / "result").estimates
            peer = faiss_seconds(files)
        rows = estimates.filter(
            metric="tpir", condition="main", rank=1, factor="in_training:gender"
        )
        print(
            f"{design.people * design.images:,} images, {rows['trials'].sum():,} trials (simulated)"
        )
        print(f"  whole audit {seconds:.0f} s, {gigabytes:.1f} GB beside the mapped files")
        print(
            f"  FAISS flat, search alone, scaled from {FAISS_PROBES:,} probes: {peer:.0f} s "
            f"({peer / seconds:.1f} times)"
        )
        for group, value, low, high in rows.select("group", "value", "low", "high").rows():
            planted = design.rates[tuple(group.split(":"))]
            print(
                f"  {group:<11} planted {planted:.1%}, found {value:.1%} ({low:.1%} to {high:.1%})"
            )


if __name__ == "__main__":
    main()
