"""Time a whole small audit, start-up included, against pyeer's command on pyeer's own example.

python benchmarks/small_job.py FOLDER [--pyeer getcmcinf] [--runs 20]

FOLDER holds exp1_scores.txt and exp1_tp.txt. Install pyeer first, here or in an environment of its
own: pip install pyeer "setuptools<80". The commands take turns, and the medians are compared.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# What no audit can do without, imported as the command does it.
LIBRARIES = """
import gc, os; gc.disable(); os.environ["OPENBLAS_THREAD_TIMEOUT"] = "20"
import numpy, polars, pydantic.fields, pydantic.main, rich.console, scipy.special, typer
gc.freeze()
"""


def seconds(command):
    # An installed package has its compiled modules.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pyeer", default="getcmcinf")
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    scores, truth = "exp1_scores.txt", "exp1_tp.txt"
    ours = [sys.executable, "-m", "faceaudit", "equity", "--format", "pyeer"]
    ours += ["--scores", options.folder / scores, "--truth", options.folder / truth]
    theirs = [options.pyeer, "-p", options.folder, "-ms", scores, "-t", truth, "-e", "exp1"]
    with tempfile.TemporaryDirectory() as out:
        commands = {
            "pyeer": [*theirs, "-sp", out],
            "faceaudit": [*ours, "-o", Path(out, "drawn")],
            "faceaudit --no-report": [*ours, "-o", Path(out, "bare"), "--no-report"],
            "importing its libraries": [sys.executable, "-c", LIBRARIES],
        }
        _, *rounds = ([*map(seconds, commands.values())] for _ in range(options.runs + 1))
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median in zip(commands, medians, strict=True):
        print(f"{name:24} {median:.2f} s  {median / medians[0]:.2f} of pyeer's time")


if __name__ == "__main__":
    main()
