"""Each audit on simulated data, and again with ten times the people, or with more to compare.

python benchmarks/growth.py [AUDIT ...] [groups] [results] [thresholds]

Every run has a process of its own, and time is that of the processor, workers included. An audit's
time leaves out imports. The last three are whole commands with their reports: `--adjust-for` with
30 groups against 3, `compare` of 10 results against 2, and 50 thresholds against 1. Exits 1 if ten
times the people cost over fifteen times as much, or a large command over six times the small one.
"""

import subprocess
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
    Study,
    StudyDesign,
    save_inclusion_study,
    simulate_study,
)
from faceaudit.simulate.head import simulate_head
from faceaudit.simulate.scores import TrialDesign, save_trial

MOST, MOST_FOR_A_COMMAND = 15, 6
CROSSED = "ethnicity,gender,ethnicity:gender"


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


def save_cohort(folder, ethnicities, system=0):
    """The same 1,200 people at six sites, as one of several systems would embed them.

    A third are not enrolled, and the embeddings are short, so that there are both kinds of error.
    """
    folder.mkdir()
    misses = {f"E{i}": 0.08 + 0.12 * (i % 3 == 2) for i in range(ethnicities)}
    design = StudyDesign(people=1200, attempts=6, fillers=2000, dimensions=64, misses=misses)
    rng = np.random.default_rng(0)
    study = simulate_study(design, rng)
    absent = rng.choice(study.subjects["subject"][: design.people], design.people // 3, False)
    manifest = study.manifest.with_columns(site=rng.choice(list("uvwxyz"), study.manifest.height))
    kept = (manifest["role"] != "reference") | ~manifest["subject"].is_in(absent.tolist())
    noise = np.random.default_rng(system).standard_normal(study.embeddings.shape, np.float32)
    embeddings = study.embeddings + noise * np.nanstd(study.embeddings) / 8
    return Study(manifest.filter(kept), study.subjects, embeddings[kept.to_numpy()]).save(folder)


def equity_command(files, by, *more):
    given = ["--subjects", files["subjects"], "--embeddings", files["embeddings"]]
    usual = ["--metric", "cosine", "--threshold", THRESHOLD, "--by", by]
    return ["equity", files["manifest"], *given, *usual, *more]


def groups(folder):
    for number in (3, 30):
        files = save_cohort(folder / str(number), number)
        yield equity_command(files, "ethnicity,gender", "--adjust-for", "site")


def results(folder):
    saved = [folder / f"system{i}" for i in range(10)]
    settings = {"metric": "cosine", "threshold": THRESHOLD, "by": CROSSED}
    for i, output in enumerate(saved):
        audit_equity(**save_cohort(folder / str(i), 5, i), **settings, output=output)
    return [["compare", *saved[:2]], ["compare", *saved]]


def thresholds(folder):
    files = save_cohort(folder / "cohort", 5)
    others = [f"--threshold={THRESHOLD + (i - 24.5) / 200:.4f}" for i in range(49)]
    return [equity_command(files, CROSSED), equity_command(files, CROSSED, *others)]


def command_seconds(arguments, output):
    start = processor_seconds()
    command = [sys.executable, "-m", "faceaudit", *map(str, arguments), "--output", output]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return processor_seconds() - start


def audit_is_within(study):
    (usual, small), (tenfold, large) = (run(study, times) for times in (1, 10))
    first, second = f"{usual:.0f} s, {small:.1f} GB", f"{tenfold:.0f} s, {large:.1f} GB"
    print(f"{study.__name__}: {first}; ten times: {second}", flush=True)
    return tenfold / usual <= MOST


def command_is_within(commands):
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            command_seconds(arguments, Path(folder) / f"out{i}")
            for i, arguments in enumerate(commands(Path(folder)))
        )
    print(f"{commands.__name__}: {small:.1f} s; large: {large:.1f} s, {large / small:.1f} times")
    return large / small <= MOST_FOR_A_COMMAND


def main():
    audits = (live, equity, inclusion, risk, defacing)
    cases = {one.__name__: (audit_is_within, one) for one in audits}
    cases |= {one.__name__: (command_is_within, one) for one in (groups, results, thresholds)}
    within = [check(case) for check, case in (cases[name] for name in sys.argv[1:] or cases)]
    return int(not all(within))


if __name__ == "__main__":
    sys.exit(main())
