"""Each audit on simulated data, and again with ten times the people.

python benchmarks/growth.py [AUDIT ...]

Every run has a process of its own. Time is that of the processor, workers included and imports left
out. Exits 1 if ten times the people cost over fifteen times as much.
"""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nibabel
import numpy as np

from faceaudit import audit_equity, audit_inclusion, audit_live, audit_mri
from faceaudit.simulate.cohort import THRESHOLD, Design, simulate_study
from faceaudit.simulate.deployment import TrialDesign, save_trial
from faceaudit.simulate.head import simulate_head
from faceaudit.simulate.inclusion import InclusionDesign, save_inclusion_study

MOST = 15


class Thumbnails:
    """A recogniser that costs next to nothing, so that the audit's own work shows."""

    name, metric, provenance = "thumbnails", "l2", {}

    def embed(self, images):
        return np.array([image[::25, ::25, 0].ravel() for image in images], np.float32)


def equity(folder, times, rng):
    files = simulate_study(Design(people=400 * times), rng).save(folder)
    settings = {"metric": "cosine", "threshold": THRESHOLD, "by": "ethnicity,gender"}
    return audit_equity, files | settings


def live(folder, times, rng):
    design = TrialDesign(people=400 * times, crowd=50_000 * times)
    return audit_live, {"study": save_trial(design, folder, rng)}


def inclusion(folder, times, rng):
    design = InclusionDesign(people=1200 * times, images=10, fillers=30_000, dimensions=128)
    return audit_inclusion, save_inclusion_study(design, folder, rng) | {"metric": "l2"}


def mri(folder, times, rng):
    volume, _ = simulate_head(rng, voxel=4.0)
    (folder / "heads").mkdir()
    for person in range(20 * times):
        values = (
            volume.values + rng.random(volume.values.shape, np.float32) * volume.values.max() / 50
        )
        nibabel.save(nibabel.Nifti1Image(values, volume.affine), folder / "heads" / f"{person}.nii")
    return audit_mri, {"input": folder / "heads", "system": Thumbnails()}


def processor_seconds():
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(part.ru_utime + part.ru_stime for part in used)


def measure(audit, options):
    start = processor_seconds()
    audit(**options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return processor_seconds() - start, peak / (1e9 if sys.platform == "darwin" else 1e6)


def alone(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def run(study, times):
    with tempfile.TemporaryDirectory() as folder:
        audit, options = alone(study, Path(folder), times, np.random.default_rng(0))
        return alone(measure, audit, options | {"output": Path(folder) / "out"})


def main():
    studies = {study.__name__: study for study in (live, equity, inclusion, mri)}
    worst = 0
    for name in sys.argv[1:] or studies:
        (usual, small), (tenfold, large) = (run(studies[name], times) for times in (1, 10))
        worst = max(worst, tenfold / usual)
        print(
            f"{name}: {usual:.0f} s, {small:.1f} GB; ten times: {tenfold:.0f} s, {large:.1f} GB",
            flush=True,
        )
    return int(worst > MOST)


if __name__ == "__main__":
    sys.exit(main())
