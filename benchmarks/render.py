"""Time to prepare each scan and to cast it, and whether dlib finds its face from the front.

python benchmarks/render.py FOLDER
"""

import sys
from pathlib import Path
from time import process_time

import numpy as np

from faceaudit.studies.mri.render import POSES, Light, Pose, cast, prepare
from faceaudit.studies.mri.scans.scan import find_scans, open_scan
from faceaudit.systems.detectors.hog import detect


def measure(file):
    volume = open_scan(file).volume()
    start = process_time()
    surface = prepare(volume)
    prepared = process_time()
    casts = {pose: cast(surface, pose) for pose in POSES}
    each_cast = (process_time() - prepared) / len(POSES)
    frontal = casts[Pose(180, 0)].picture(Light(0, 45))
    return prepared - start, each_cast, bool(detect(np.dstack([frontal] * 3))), surface.repaired


if __name__ == "__main__":
    scans = find_scans(Path(sys.argv[1])).scans
    measure(scans[0])  # Loads the compiled code.
    preparing, casting, found, repaired = zip(*map(measure, scans), strict=True)
    print(f"{len(scans)} scans: {sum(found)} faces found, {sum(repaired)} repaired")
    print(f"median CPU time: prepare {np.median(preparing):.2f} s, cast {np.median(casting):.3f} s")
