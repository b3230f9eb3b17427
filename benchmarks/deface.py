"""Set `faceaudit.deface` beside `niimath -deface`: time, brain voxels lost and matches left.

python benchmarks/deface.py HEADS --models DIR

HEADS holds `ixi/`, `ixi-labels/` and `template/`. Each tool is given one scan at a time, and may
use every core. Exits 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import nibabel
import numpy as np

import faceaudit

SPEED_TARGET = 1
MOST_MATCHES = 3
TEMPLATE = "MNI152_T1_2mmEXT.nii.gz"
MASK = "MNI152_T1_2mmEXT_mask.nii.gz"  # 11 mm wider than the brain.


def niimath(folder, scan, target):
    program = Path(sys.executable).with_name("niimath")
    command = [program, scan, "-deface", folder / TEMPLATE, folder / MASK, target]
    subprocess.run(command, check=True, capture_output=True)


def brain_lost(scan, target, labels):
    (label,) = labels.glob(scan.name.removesuffix(".nii.gz") + "*")
    before, after, brain = (nibabel.load(file).get_fdata() for file in (scan, target, label))
    # niimath writes float32, which rounds every scaled value a little.
    return np.count_nonzero(~np.isclose(before, after, rtol=1e-5) & (brain > 0))


def matches_left(scans, defaced, models):
    result = faceaudit.audit_mri(scans, system="dlib", models=models, defaced=defaced)
    rows = result.estimates.filter(metric="tpir", condition="defaced", factor="all", rank=1)
    return rows["events"].item()


def measure(name, tool, heads, models):
    scans = sorted((heads / "ixi").glob("*.nii.gz"))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        start = time.perf_counter()
        for scan in scans:
            tool(scan, folder / scan.name)
        seconds = (time.perf_counter() - start) / len(scans)
        lost = [brain_lost(scan, folder / scan.name, heads / "ixi-labels") for scan in scans]
        matches = matches_left(heads / "ixi", folder, models)
    print(f"{name}: {seconds:.2f} s a head")
    print(f"  {sum(lost):,} labelled brain voxels lost, in {np.count_nonzero(lost)} heads")
    print(f"  {matches} of {len(scans)} matched at rank 1")
    return seconds, sum(lost), matches


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("heads", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    given = parser.parse_args()
    ours, lost, matches = measure("faceaudit", faceaudit.deface, given.heads, given.models)
    peer = partial(niimath, given.heads / "template")
    ratio = measure("niimath", peer, given.heads, given.models)[0] / ours
    print(f"{ratio:.1f} times as fast (target {SPEED_TARGET})")
    return 0 if ratio >= SPEED_TARGET and not lost and matches <= MOST_MATCHES else 1


if __name__ == "__main__":
    sys.exit(main())
