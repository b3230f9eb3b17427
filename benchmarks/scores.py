"""Time `faceaudit equity --scores` against a plain read of the same file, on simulated searches.

python benchmarks/scores.py [--searches 20000] [--candidates 200] [--gallery 180000] [--only NAME]

Rows are shuffled, so no search's rows lie together. Each run is a process of its own, timed from
start to exit, report included. The peer only loads the file into polars. Exits 1 if the command
passes 20 s or 1 GB, or its hits at rank 1 are not those that were simulated.
"""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measuring import peak_bytes

TARGET_SECONDS = 20
TARGET_GB = 1
FILES = {
    "frvt.txt": "frvt",
    "bob.txt": "bob",
    "bob.csv": "bob",
    "candidates.csv": "candidates",
    "candidates-quoted.csv": "candidates",
    "candidates.parquet": "candidates",
}


def simulate(folder, searches, length, gallery):
    """Write every file, with half of the searches mated. Gives the number of hits at rank 1."""
    rng = np.random.default_rng(0)
    search = np.arange(searches)
    mated = search % 2 == 0
    scores = -np.sort(-rng.random((searches, length)).round(6), axis=1)
    fillers = np.array([rng.choice(gallery, length, replace=False) for _ in search])
    candidates = searches + fillers
    place = np.minimum(rng.geometric(0.5, searches) - 1, length - 1)
    candidates[mated, place[mated]] = search[mated]

    def named(letter, column):
        return letter + pl.col(column).cast(pl.String).str.zfill(8)

    rows = pl.DataFrame(
        {
            "search": search.repeat(length),
            "rank": np.tile(np.arange(length), searches),
            "candidate": candidates.ravel(),
            "score": scores.ravel(),
        }
    ).sample(fraction=1, shuffle=True, seed=0)
    ids = {"probe": named("P", "search"), "subject": named("S", "search")}
    truth = pl.DataFrame({"search": search, "mated": mated})
    truth.select(**ids, mate=pl.when("mated").then(ids["subject"])).write_csv(folder / "truth.csv")
    groups = {
        "ethnicity": rng.choice(list("ABCD"), searches),
        "gender": rng.choice(list("FM"), searches),
    }
    truth.select(ids["subject"].alias("subject")).hstack(pl.DataFrame(groups)).write_csv(
        folder / "subjects.csv"
    )
    rows = rows.with_columns(**ids, candidate=named("S", "candidate"))
    rows.select(
        searchId="probe",
        candidateRank="rank",
        searchRetCode=0,
        isAssigned=1,
        templateId="candidate",
        score="score",
    ).write_csv(folder / "frvt.txt", separator=" ")
    bob = rows.select("candidate", "subject", "probe", "score")
    bob.write_csv(folder / "bob.txt", separator=" ", include_header=False)
    rows.select(
        probe_template_id="probe",
        probe_subject_id="subject",
        probe_race=named("R", "search").str.tail(1),
        bio_ref_subject_id="candidate",
        score="score",
    ).write_csv(folder / "bob.csv")
    table = rows.select("probe", "candidate", "score")
    table.write_csv(folder / "candidates.csv")
    table.write_csv(folder / "candidates-quoted.csv", quote_style="non_numeric")
    table.write_parquet(folder / "candidates.parquet")
    return int((mated & (place == 0) & (scores[:, 0] > scores[:, 1])).sum())


def audit(path):
    """Run the whole command. Gives its hits at rank 1."""
    from faceaudit.cli import main

    format, output = FILES[path.name], path.with_name(f"{path.name}-result")
    flags = ["--scores", path, "--format", format, "--threshold", 0.999, "-o", output]
    flags += ["--subjects", path.with_name("subjects.csv"), "--by", "ethnicity,gender"]
    flags += [] if format == "bob" else ["--truth", path.with_name("truth.csv")]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        main(["equity", *map(str, flags)])
    estimates = pl.read_csv(output / "estimates.csv", infer_schema_length=None)
    overall = estimates.filter(metric="tpir", condition="main", factor="all", rank=1)
    return overall.filter(pl.col("threshold").is_null())["events"].item()


def measure(who, path):
    """Take one file in this process, and print the peak GB and hits at rank 1."""
    hits = None
    if who == "faceaudit":
        hits = audit(path)
    elif path.suffix == ".parquet":
        pl.read_parquet(path)
    else:
        pl.read_csv(path, separator=" " if path.suffix == ".txt" else ",")
    print(json.dumps([peak_bytes() / 1e9, hits]))


def measured(who, path):
    command = [sys.executable, __file__, "--measure", who, path]
    start = time.perf_counter()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start, *json.loads(printed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=20_000)
    parser.add_argument("--candidates", type=int, default=200)
    parser.add_argument("--gallery", type=int, default=180_000)
    parser.add_argument("--only", choices=FILES, action="append")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure[0], Path(options.measure[1]))
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        expected = simulate(Path(folder), options.searches, options.candidates, options.gallery)
        for name in options.only or FILES:
            seconds, memory, hits = measured("faceaudit", Path(folder, name))
            peer_seconds, peer_memory, _ = measured("polars", Path(folder, name))
            print(
                f"{name:22} {seconds:4.1f} s, {seconds / peer_seconds:4.1f} x polars; "
                f"{memory:.2f} GB, {memory / peer_memory:.1f} x polars; {hits} of {expected} hits"
            )
            failed |= seconds > TARGET_SECONDS or memory > TARGET_GB or hits != expected
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
