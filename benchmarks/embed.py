"""Time the network, and the whole of `faceaudit embed`, against plain dlib.

python benchmarks/embed.py MANIFEST --models DIR

MANIFEST is a CSV file with a column `path`. Exits 1 if a target is missed or the answers differ.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dlib
import loky
import numpy as np
from PIL import Image

from faceaudit.files import sha256_of
from faceaudit.systems import load_system
from faceaudit.systems.batches import Photo
from faceaudit.systems.dlib import LANDMARKS, NETWORK
from faceaudit.systems.store import open_store

NETWORK_TARGET = 8
COMMAND_TARGET = 8
TOLERANCE = 1e-5
FACES = 48
BATCH = 16


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def plain_loop(files, models):
    """What a user of dlib would write. Gives a row of NaN where no face is found."""
    detector = dlib.get_frontal_face_detector()
    predictor = dlib.shape_predictor(str(models / LANDMARKS.name))
    network = dlib.face_recognition_model_v1(str(models / NETWORK.name))
    vectors = np.full((len(files), 128), np.nan)
    for row, file in enumerate(files):
        image = np.asarray(Image.open(file).convert("RGB"))
        if boxes := detector(image, 0) or detector(image, 1):
            largest = max(boxes, key=lambda box: box.area())
            vectors[row] = network.compute_face_descriptor(image, predictor(image, largest))
    return vectors


def compare_networks(files, models):
    """Both run on one thread, in the same batches, on the same aligned faces; best of three."""
    system = load_system("dlib", models)
    network = dlib.face_recognition_model_v1(str(models / NETWORK.name))
    images = (np.asarray(Image.open(file).convert("RGB")) for file in files[:FACES])
    faces = [system.align(image, boxes[0]) for image in images if (boxes := system.detect(image))]
    batches = [faces[start : start + BATCH] for start in range(0, len(faces), BATCH)]

    def best(describe):
        runs = [timed(lambda: [row for b in batches for row in describe(b)]) for _ in range(3)]
        seconds, vectors = min(runs, key=lambda run: run[0])
        return 1000 * seconds / len(faces), np.array(vectors)

    theirs, expected = best(network.compute_face_descriptor)
    ours, vectors = best(system.describe)
    print(f"Network, {len(faces)} faces, one thread each")
    print(f"  dlib {theirs:.1f} ms a face, faceaudit {ours:.2f} ms")
    return judge(theirs / ours, NETWORK_TARGET, vectors, expected)


def compare_commands(manifest, files, models):
    """The command pays for starting Python, imports, hashing and the store; the loop does not."""
    theirs, expected = timed(lambda: plain_loop(files, models))
    with tempfile.TemporaryDirectory() as folder:
        program = Path(sys.executable).with_name("faceaudit")
        command = [program, "embed", manifest, "--system", "dlib", "--models", models, "-o", folder]
        ours, _ = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
        again, _ = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
        stored = open_store(Path(folder)).lookup([Photo(f, sha256_of(f), None) for f in files])
        vectors = np.where(stored.rows[:, None] >= 0, stored.vectors[stored.rows], np.nan)
    print(f"Whole command, {len(files)} images")
    print(f"  plain dlib loop {theirs:.1f} s on one core")
    print(f"  faceaudit embed {ours:.1f} s on {loky.cpu_count()} cores, {again:.1f} s run again")
    return judge(theirs / ours, COMMAND_TARGET, vectors, expected)


def judge(ratio, target, vectors, expected):
    same = np.allclose(vectors, expected, atol=TOLERANCE, rtol=0, equal_nan=True)
    gap = np.nanmax(np.abs(vectors - expected))
    print(f"  {ratio:.1f} times as fast (target {target})")
    print(f"  answers {'agree' if same else 'DIFFER'}: largest difference {gap:.0e}")
    return same and ratio >= target


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    given = parser.parse_args()
    with given.manifest.open(newline="") as table:
        files = [given.manifest.parent / row["path"] for row in csv.DictReader(table)]
    network_passed = compare_networks(files, given.models)
    command_passed = compare_commands(given.manifest, files, given.models)
    return 0 if network_passed and command_passed else 1


if __name__ == "__main__":
    sys.exit(main())
