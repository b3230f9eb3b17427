"""A live audit of a million simulated alerts, beside the time that Python takes to parse them.

python benchmarks/alerts.py
"""

import csv
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np

import faceaudit
from faceaudit.simulate.scores import TrialDesign, save_trial

TARGET_SECONDS = 30


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        study = save_trial(TrialDesign(alerts_a_sighting=200), folder, np.random.default_rng(0))
        start = time.perf_counter()
        with (folder / "alerts.csv").open() as file:
            rows = [
                (datetime.fromisoformat(r["time"]), float(r["score"])) for r in csv.DictReader(file)
            ]
        parsed = time.perf_counter()
        faceaudit.audit_live(study, output=folder / "out")
        seconds = time.perf_counter() - parsed
    print(
        f"{len(rows):,} alerts: {seconds:.1f} s, {seconds / (parsed - start):.1f} times the parse"
    )
    return int(seconds > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
