"""Time a user's function on small crops, against a plain loop in batches of 256.

python benchmarks/feeding.py [--images N]

The crops are simulated, and so is the model. It waits as a ResNet-101 on an H100 makes its caller
wait: 7 ms a call or 0.1 ms an image, whichever is more. Exits 1 if the answers differ.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import faceaudit
from faceaudit.files import sha256_of
from faceaudit.systems.batches import Photo
from faceaudit.systems.store import open_store

BATCH, SIDE, TARGET = 256, 112, 1.3


def model(images):
    time.sleep(max(0.007, 0.0001 * len(images)))
    return np.stack(images)[:, ::7, ::7, :2].reshape(len(images), -1) + np.float32(1)


def write_crops(folder, count):
    rng, files = np.random.default_rng(0), [folder / f"{at}.jpg" for at in range(count)]
    for file in files:
        coarse = Image.fromarray(rng.integers(0, 256, (14, 14, 3), np.uint8))
        coarse.resize((SIDE, SIDE)).save(file, quality=90)
    return files


def plain_loop(files):
    batches = (files[at : at + BATCH] for at in range(0, len(files), BATCH))
    return np.vstack(
        [model([np.asarray(Image.open(f).convert("RGB")) for f in batch]) for batch in batches]
    )


def timed(work):
    """Seconds on the clock, processor seconds, and the result."""
    start, used = time.perf_counter(), time.process_time()
    result = work()
    return time.perf_counter() - start, time.process_time() - used, result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=20_000)
    count, same = parser.parse_args().images, True
    embed = partial(faceaudit.embed, system=model, metric="cosine", revision="1")
    with tempfile.TemporaryDirectory() as name:
        files = write_crops(Path(name), count)
        photos = [Photo(file, sha256_of(file), None) for file in files]
        manifest = {"subject": [file.stem for file in files], "path": list(map(str, files))}
        plain, used, expected = timed(partial(plain_loop, files))
        print(f"Plain loop, {count:,} crops: {plain:.2f} s ({used:.2f} processor seconds)")
        for role in ("fillers", "subjects"):
            store = Path(name) / role
            ours, used, _ = timed(
                partial(embed, manifest, output=store, as_fillers=role == "fillers")
            )
            found = open_store(store).lookup(photos)
            same &= np.array_equal(found.vectors[found.rows], expected)
            print(f"As {role}: {ours:.2f} s ({used:.2f} processor seconds)")
            print(f"  {ours / plain:.1f} times the loop's time (target {TARGET})")
    print(f"Answers {'agree' if same else 'DIFFER'}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
