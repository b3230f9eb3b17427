"""What `faceaudit.deface` and `faceaudit.reface` cost and what they leave.

python benchmarks/deface.py HEADS speed [--heads 4]
    Processor time and brain voxels lost, beside `niimath -deface`. Each tool is given one scan at a
    time, but for `reface`, which is given them all and so makes their average too.
python benchmarks/deface.py HEADS registration [--defaced DIR]
    How far `reface` moves SimpleITK's affine fit of each head to the whole-head template.
python benchmarks/deface.py HEADS risk --models DIR [--defaced DIR]
    Brain voxels lost, and the risk audit's verdict with dlib.
python benchmarks/deface.py HEADS pose --models DIR [--defaced DIR]
    Whether what is left is anatomy or the head's pose in the scanner, from nine views.

HEADS holds `ixi/`, `ixi-labels/` and `template/`. `--defaced` judges another tool's output in place
of ours. Exits 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
from scipy.spatial.transform import Rotation

import faceaudit
from faceaudit.stats.people import own_match_p
from faceaudit.studies.mri.matching import (
    HALF_STEP,
    NINE_VIEWS,
    Head,
    LoadedScan,
    enrol,
    score_scans,
)
from faceaudit.studies.mri.people import read_people
from faceaudit.systems import load_system

SPEED_TARGET, REFACE_SPEED_TARGET = 10, 5
MOST_MM, MOST_VOLUME = 1.5, 0.02
TEMPLATE = "MNI152_T1_2mmEXT.nii.gz"
BRAIN = "derived_tight_brain_mask.nii.gz"
MASK = "MNI152_T1_2mmEXT_mask.nii.gz"  # 11 mm wider than the brain.


def niimath(folder, scan, target):
    program = Path(sys.executable).with_name("niimath")
    command = [program, scan, "-deface", folder / TEMPLATE, folder / MASK, target]
    subprocess.run(command, check=True, capture_output=True)


def brain_lost(scans, folder):
    lost = []
    for scan in scans:
        (label,) = (scan.parents[1] / "ixi-labels").glob(scan.name.removesuffix(".nii.gz") + "*")
        before, after, brain = (
            nibabel.load(file).get_fdata() for file in (scan, folder / scan.name, label)
        )
        # niimath writes float32, which rounds every scaled value a little.
        lost.append(np.count_nonzero(~np.isclose(before, after, rtol=1e-5) & (brain > 0)))
    print(f"  {sum(lost):,} labelled brain voxels lost, in {np.count_nonzero(lost)} heads")
    return sum(lost)


def each(tool, scans, folder):
    folder.mkdir()
    for scan in scans:
        tool(scan, folder / scan.name)


def timed(name, run, scans, folder):
    start = sum(os.times()[:4])  # This process and its children, whatever else is running.
    run(scans, folder)
    seconds = (sum(os.times()[:4]) - start) / len(scans)
    print(f"{name}: {seconds:.2f} s a head")
    return seconds, brain_lost(scans, folder)


def speed(given, scans, folder):
    faceaudit.deface(scans[0], folder / scans[0].name)  # A data set loads the reference once.
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    every = sorted(scans[0].parent.glob("*.nii.gz"))
    cut, lost = timed("deface", partial(each, faceaudit.deface), scans, folder / "cut")
    filled, changed = timed(
        "reface", lambda _, out: faceaudit.reface(every[0].parent, out), every, folder / "filled"
    )
    tool = partial(niimath, given.folder / "template")
    peer, _ = timed("niimath", partial(each, tool), scans, folder / "peer")
    print(f"deface is {peer / cut:.1f} times as fast (target {SPEED_TARGET})")
    print(f"reface is {peer / filled:.1f} times as fast (target {REFACE_SPEED_TARGET})")
    is_fast = peer / cut >= SPEED_TARGET and peer / filled >= REFACE_SPEED_TARGET
    return is_fast and not lost + changed


def fitted(template, scan):
    """SimpleITK's affine from the template to a scan: 12 parameters, correlation, 4 mm."""
    import SimpleITK as sitk

    fixed, moving = (sitk.ReadImage(file, sitk.sitkFloat32) for file in (template, scan))
    fixed, moving = (
        sitk.BinShrink(image, [max(1, round(4 / size)) for size in image.GetSpacing()])
        for image in (fixed, moving)
    )
    transform = sitk.CenteredTransformInitializer(fixed, moving, sitk.AffineTransform(3))
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.01, 200, 0.7, 1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([2, 1])
    method.SetSmoothingSigmasPerLevel([4, 0])
    method.SetInitialTransform(transform, inPlace=True)
    method.SetNumberOfThreads(1)
    method.Execute(fixed, moving)
    matrix = np.reshape(transform.GetParameters()[:9], (3, 3))
    return matrix, np.array(transform.TransformPoint((0, 0, 0)))


def registration(given, scans, folder, fitted=fitted):
    if not given.defaced:
        faceaudit.reface(given.folder / "ixi", folder / "filled")
    copies, template = given.defaced or folder / "filled", given.folder / "template" / TEMPLATE
    mask = nibabel.load(template.with_name(BRAIN))
    brain = nibabel.affines.apply_affine(mask.affine, np.argwhere(mask.get_fdata() > 0))
    brain *= (-1, -1, 1)  # SimpleITK's world is LPS.
    moves, volumes = [], []
    for scan in scans:
        (before, start), (after, end) = (fitted(template, f) for f in (scan, copies / scan.name))
        moves.append(np.linalg.norm(brain @ (after - before).T + end - start, axis=1).mean())
        volumes.append(np.linalg.det(after) / np.linalg.det(before) - 1)
        print(f"{scan.name}: {moves[-1]:.2f} mm, {volumes[-1]:+.1%}", flush=True)
    move, volume = np.median(moves), np.median(np.abs(volumes))
    print(f"The brain moves by a median of {move:.2f} mm, and its volume by {volume:.1%}")
    return move <= MOST_MM and volume <= MOST_VOLUME and not brain_lost(scans, copies)


def defaced(given, folder):
    if not given.defaced:
        faceaudit.deface(given.folder / "ixi", folder / "cut")
    return given.defaced or folder / "cut"


def risk(given, scans, folder):
    cut = defaced(given, folder)
    lost = brain_lost(scans, cut)
    options = {"system": "dlib", "models": given.models, "defaced": cut, "output": given.output}
    result = faceaudit.audit_mri(given.folder / "ixi", **options)
    for name in ("main", "defaced", "every_view", "defaced_every_view"):
        report(name, result.conditions[name].table["rank"].fill_null(len(scans)).to_numpy())
    found = result.record.scans
    print(f"{found.verdict}, p = {found.every_view.p:.3g}")
    return found.verdict == "not_shown" and not lost


def pose(given, _, folder):
    system, rng = load_system("dlib", given.models), np.random.default_rng(0)
    turns = {
        "as they lay": lambda _: Rotation.identity(),
        "each moved at random": lambda _: Rotation.from_euler("xyz", rng.uniform(-15, 15, 3), True),
        "upright": lambda scan: scan.upright(),
    }
    probes, renders = ({name: [] for name in turns} for _ in range(2))
    for person in read_people(given.folder / "ixi", defaced(given, folder)).people:
        whole, cut = LoadedScan(person.scan, None), LoadedScan(person.defaced, None)
        for name, turn in turns.items():
            pictures = Head(whole, HALF_STEP * turn(whole)).pictures(NINE_VIEWS)
            probes[name].append(system.embed(pictures))
            renders[name].append(enrol(system, Head(cut, turn(cut)), NINE_VIEWS).vectors)
    for name in turns:
        scores = score_scans(probes[name], renders[name], system.metric).means()
        report(name, (~(scores < np.diag(scores)[:, None])).sum(axis=1))
        print(f"  p = {own_match_p(scores):.3g}")
    return True


def report(name, ranks):
    print(f"{name}: {np.sum(ranks == 1)} of {len(ranks)} first, mean rank {ranks.mean():.1f}")


def main():
    parts = {"speed": speed, "registration": registration, "risk": risk, "pose": pose}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="HEADS")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--heads", type=int, help="how many to time; all by default")
    parser.add_argument("--models", type=Path)
    parser.add_argument("--defaced", type=Path)
    parser.add_argument("--output", type=Path, help="where to save the risk audit")
    given = parser.parse_args()
    scans = sorted((given.folder / "ixi").glob("*.nii.gz"))
    if given.part == "speed":
        scans = scans[: given.heads]
    with tempfile.TemporaryDirectory() as temporary:
        return 0 if parts[given.part](given, scans, Path(temporary)) else 1


if __name__ == "__main__":
    sys.exit(main())
