"""Each audit on simulated data, and again with ten times the people.

python benchmarks/growth.py [AUDIT ...]

Every run has a process of its own. Time is that of the processor, workers included and imports left
out. Exits 1 if ten times the people cost over fifteen times as much.
"""

import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from measuring import alone, peak_bytes, processor_seconds

from faceaudit import audit_equity, audit_inclusion, audit_live, audit_mri, deface
from faceaudit.simulate.embeddings import (
    THRESHOLD,
    InclusionDesign,
    StudyDesign,
    save_inclusion_study,
    simulate_study,
)
from faceaudit.simulate.head import simulate_head
from faceaudit.simulate.live import TrialDesign, save_trial

MOST = 15


class Thumbnails:
    """A recogniser that costs next to nothing, so that the audit's own work shows."""

    name, metric, provenance = "thumbnails", "l2", {}

    def embed(self, images):
        return np.array([image[::25, ::25, 0].ravel() for image in images], np.float32)


def equity(folder, times, rng):
    files = simulate_study(StudyDesign(people=400 * times), rng).save(folder)
    settings = {"metric": "cosine", "threshold": THRESHOLD, "by": "ethnicity,gender"}
    return audit_equity, files | settings


def live(folder, times, rng):
    design = TrialDesign(people=400 * times, crowd=50_000 * times)
    return audit_live, {"study": save_trial(design, folder, rng)}


def inclusion(folder, times, rng):
    design = InclusionDesign(people=2000 * times, images=50, fillers=10_000, dimensions=128)
    return audit_inclusion, save_inclusion_study(design, folder, rng) | {"metric": "l2"}


def save_heads(folder, people, rng):
    volume, _ = simulate_head(rng, voxel=4.0)
    (folder / "heads").mkdir()
    for person in range(people):
        values = (
            volume.values + rng.random(volume.values.shape, np.float32) * volume.values.max() / 50
        )
        nibabel.save(nibabel.Nifti1Image(values, volume.affine), folder / "heads" / f"{person}.nii")
    return folder / "heads"


def risk(folder, times, rng):
    return audit_mri, {"input": save_heads(folder, 20 * times, rng), "system": Thumbnails()}


def defacing(folder, times, rng):
    return deface, {"input": save_heads(folder, 20 * times, rng)}


def measure(audit, options):
    start = processor_seconds()
    audit(**options)
    return processor_seconds() - start, peak_bytes() / 1e9


def run(study, times):
    with tempfile.TemporaryDirectory() as folder:
        audit, options = alone(study, Path(folder), times, np.random.default_rng(0))
        return alone(measure, audit, options | {"output": Path(folder) / "out"})


def main():
    studies = {study.__name__: study for study in (live, equity, inclusion, risk, defacing)}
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
