"""Plant each slip at random in simulated live trials, and count how often its cause is named.

    python benchmarks/live_slips.py [TRIALS_FOR_EACH_SLIP [CLEAN_TRIALS]]

Clean trials have 4 to 60 volunteers, may have a quiet camera, and may have no false alerts.
Slips are planted in trials of 20 to 60 volunteers and about 40 to 200 logged false alerts.
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from faceaudit import InputError
from faceaudit.core.slips import warnings_of
from faceaudit.notes import quietly
from faceaudit.studies.live.audit import live
from faceaudit.studies.live.options import LiveOptions

DAY, HOUR = 86_400, 3600
TIME, SCORE, CAMERA = pl.col("time"), pl.col("score"), pl.col("camera")
CAMERAS = {"n1": "north", "n2": "north", "s1": "south"}


def simulate(rng, *, sparse):
    """Two days of three hours, in two zones. Some people are missed more often than others."""
    people = rng.integers(4 if sparse else 20, 61)
    each = rng.integers(1 if sparse else 4, 9)
    false = rng.poisson(rng.choice([0, 3, 15, 100]) if sparse else rng.integers(40, 201))
    south = rng.choice([0.03, 0.4]) if sparse else 0.4
    second = rng.choice([0.25, 0.8]) if sparse else 0.8

    def moments(n):
        at = rng.integers(2, size=n) * DAY + rng.integers(3 * HOUR - 20, size=n)
        return zip(at, np.where(rng.random(n) < south, "south", "north"), strict=True)

    def seen(zone):
        both = [name for name, p in (("n1", 0.8), ("n2", second)) if rng.random() < p]
        return ["s1"] if zone == "south" else both or ["n1"]

    passes, alerts, rate = [], [], rng.uniform(0.02, 0.25)
    for who in range(people):
        misses = rng.beta(10 * rate, 10 * (1 - rate))
        for at, zone in moments(each):
            passes.append((f"v{who}", zone, at, at + 20))
            score = max(0.5, rng.normal(0.76, 0.07))
            for camera in seen(zone) if rng.random() > misses else ():
                alerts.append((at + rng.integers(21), camera, f"v{who}", score, None))
    for at, zone in moments(false):
        who = f"v{rng.integers(people)}" if rng.random() < 0.05 else f"f{rng.integers(1000)}"
        score, group = 0.5 + rng.exponential(0.06), rng.choice(["A", "B"])
        alerts += [(at, camera, who, score, group) for camera in seen(zone)]
    crowd = [
        (zone, at, at + HOUR, rng.poisson(1000 * share), group)
        for zone, share in (("north", 1 - south), ("south", south))
        for at in np.add.outer([0, DAY], [0, HOUR, 2 * HOUR]).ravel()
        for group in "AB"
    ]

    def table(rows, **schema):
        return pl.DataFrame([[str(c) if isinstance(c, str) else c for c in r] for r in rows],
                            schema, orient="row")  # fmt: skip

    log = table(alerts, time=int, camera=str, candidate=str, score=float, group=str).sort("time")
    subjects = [(f"v{who}", "AB"[who % 2]) for who in range(people)]
    tables = {
        "passes": table(passes, subject=str, zone=str, start=int, end=int).unique(
            maintain_order=True
        ),
        "subjects": table(subjects, subject=str, group=str),
        "crowd": table(crowd, zone=str, start=int, end=int, people=int, group=str),
        "alerts": log,
    }
    return tables | ({"filler_alerts": fillers(log)} if sparse and rng.random() < 0.3 else {})


def fillers(log):
    return log.filter(pl.col("candidate").str.starts_with("f"))


def slips(t, rng):
    """Each slip: the words that name its cause, the tables that it changes, and any settings."""
    log, crowd, passes = t["alerts"], t["crowd"], t["passes"]
    start, day = pl.col("start"), int(rng.integers(2))
    hours = int(rng.choice([-8, -5, -2, -1, -0.5, 0.5, 1, 2, 5.5]) * HOUR)
    camera, at = str(rng.choice(list(CAMERAS))), day * DAY + int(rng.integers(HOUR))
    gap = TIME.is_between(at, at + 2 * HOUR)
    some = pl.col("subject").is_in([f"v{i}" for i in range(rng.integers(3, 11))])
    one = pl.when(camera == CAMERA).then(hours).otherwise(0)
    outliers = pl.when(pl.int_range(pl.len()) % 40 == 0).then(0).otherwise(100 * SCORE)
    totals = crowd.group_by("zone", "start", "end").agg(pl.sum("people"), group=pl.lit("Total"))
    daily = crowd.group_by("zone", "group", day=start // DAY).agg(
        start.min(), pl.max("end"), pl.sum("people")
    )
    total = {"subject": "Total", "zone": "north", "start": 0, "end": DAY + 3 * HOUR}
    summed = log.tail(1).with_columns(candidate=pl.lit("Total"))
    later = crowd.filter(start < DAY).with_columns(pl.col("start", "end") + 2 * DAY)
    lost = pl.col("candidate").is_in([f"v{i}" for i in range(rng.integers(6, 11))])
    coded = pl.col("group").replace({"A": "IC1", "B": "IC3"})
    offset, twice = f"clock_offset = {hours} for", "repeat or total"
    return {
        "distances as similarities": (
            "closer = true",
            {"alerts": log.with_columns(score=1.2 - SCORE)},
        ),
        "similarities as distances": ("closer = false", {}, "lower_is_closer = true"),
        "per cent, with outliers": ("wrong scale", {"alerts": log.with_columns(score=outliers)}),
        "every clock": (offset, {"alerts": log.with_columns(TIME + hours)}),
        "one clock": (f"{offset} '{camera}'\\.", {"alerts": log.with_columns(TIME + one)}),
        "a day of crowd, not logged": ("crowd were counted", {"crowd": pl.concat([crowd, later])}),
        "a day of log, not counted": ("not counted", {"crowd": crowd.filter(start // DAY != day)}),
        "a zone not counted": ("not counted", {"crowd": crowd.filter(zone="north")}),
        "a day lost from the log": ("no alert at all", {"alerts": log.filter(day != TIME // DAY)}),
        "a day lost from the passes": (
            "passes cover",
            {"passes": passes.filter(start // DAY != day)},
        ),
        "volunteers with no passes": ("no passes", {"passes": passes.filter(~some)}),
        "volunteers not enrolled": ("never names", {"alerts": log.filter(~lost)}),
        "a gap in one camera": ("has a gap", {"alerts": log.filter(~(gap & (CAMERA == "n2")))}),
        "a gap in filler_alerts": (
            "has a gap|no alert at",
            {"filler_alerts": fillers(log).filter(~gap)},
        ),
        "other codes": ("alerts and the crowd alike", {"alerts": log.with_columns(coded)}),
        "totals of groups": (twice, {"crowd": pl.concat([crowd, totals])}),
        "totals of days": (twice, {"crowd": pl.concat([crowd, daily.select(crowd.columns)])}),
        "a total in the passes": (
            "a total|'Total'",
            {"passes": pl.concat([passes, pl.DataFrame(total)])},
        ),
        "a total in the alerts": ("a total", {"alerts": pl.concat([log, summed])}),
        "the crowd twice": (twice, {"crowd": pl.concat([crowd, crowd])}),
        "the passes twice": ("twice", {"passes": pl.concat([passes, passes])}),
        "the alerts twice": ("twice", {"alerts": pl.concat([log, log])}),
    }


def said(tables, settings=""):
    """The refusal or the warnings."""
    with tempfile.TemporaryDirectory() as name:
        study = Path(name, "study.toml")
        for key, table in tables.items():
            table.write_csv(study.with_name(f"{key}.csv"), float_precision=4)
        lines = [f'{key} = "{key}.csv"' for key in tables]
        lines += ["thresholds = [0.6]", 'by = ["group"]', settings]
        lines += [f'[[camera]]\nname = "{c}"\nzone = "{z}"' for c, z in CAMERAS.items()]
        study.write_text("\n".join(lines))
        try:
            found = live(LiveOptions.gather({"study": study}), quietly)
            return " ".join(map(str, warnings_of(found.slips)))
        except InputError as error:
            # A log this short cannot show where it was cut, and that is no slip.
            return "" if "cannot be reported" in str(error) and not settings else str(error)


def main(planted=40, clean=400):
    caught = {}
    for seed in range(planted):
        rng = np.random.default_rng(seed)
        tables = simulate(rng, sparse=False)
        for name, (cause, changed, *settings) in slips(tables, rng).items():
            found = re.search(cause, said(tables | changed, *settings))
            caught[name] = caught.get(name, 0) + bool(found)
    for name, n in caught.items():
        print(f"{name}: {n} of {planted} caught")
    trials = (simulate(np.random.default_rng([1, seed]), sparse=True) for seed in range(clean))
    warned = list(filter(None, map(said, trials)))
    print(f"clean: {len(warned)} of {clean} warned", *warned, sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
