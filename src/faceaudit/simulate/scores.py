"""Simulated scores with known error rates: the logs of a live trial, and a table of pairs."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtri

from faceaudit.files import write_private
from faceaudit.inputs.tables import to_csv
from faceaudit.simulate.embeddings import GENDERS

# A live trial: the logs that a lab and a vendor would hand over.

_ALERTS_FROM = 0.6
_LOGGED_FROM = 0.5
_HOUR = 3600
_START = datetime(2022, 7, 7, 10)
_STUDY = f"""passes = "passes.csv"
subjects = "subjects.csv"
crowd = "crowd.csv"
conditions = "weather.csv"
alerts = "alerts.csv"
cohort_alerts = "cohort_alerts.csv"
thresholds = [{_ALERTS_FROM}, 0.56, 0.64]
logged_from = {_LOGGED_FROM}
by = ["ethnicity", "gender"]
timezone = "Europe/London"
crowd_uncertainty = 0.1

[[camera]]
name = "north-1"
zone = "north"

[[camera]]
name = "north-2"
zone = "north"
clock_offset = 3
"""


@dataclass(frozen=True)
class TrialDesign:
    """The NPL study's size. The rates are each group's at the first threshold."""

    people: int = 400
    passes: int = 10
    crowd: int = 50_000
    hours: int = 8
    alerts_a_sighting: int = 3
    misses: dict[str, float] = field(default_factory=lambda: {"A": 0.08, "B": 0.08, "C": 0.2})
    false_alerts: dict[str, float] = field(
        default_factory=lambda: {"A": 0.0006, "B": 0.004, "C": 0.0006}
    )


def save_trial(
    design: TrialDesign,
    folder: Path,
    rng: np.random.Generator,
    subjects: pl.DataFrame | None = None,
) -> Path:
    """Write the logs, and give the study file. ``subjects`` are another study's, to take part."""
    groups, number = list(design.misses), np.arange(design.people)
    if subjects is None:
        subjects = pl.DataFrame(
            {
                "subject": [f"v{at:04}" for at in number],
                "ethnicity": np.array(groups)[number % len(groups)],
                "gender": np.array(GENDERS)[number // len(groups) % 2],
            }
        )
    who = np.repeat(number, design.passes)
    turn = design.hours * _HOUR / design.passes
    start = (
        np.tile(np.arange(design.passes), design.people) + rng.uniform(0, 0.9, len(who))
    ) * turn
    passes = subjects[who].select(
        "subject", zone=pl.lit("north"), start=start.round(), end=start.round() + 20
    )

    # Some people are harder to recognise than others: their own miss rates vary about the group's.
    mean = subjects["ethnicity"].replace_strict(design.misses).to_numpy()
    missed = rng.random(len(who)) < rng.beta(9 * mean, 9 * (1 - mean))[who]
    score = np.where(
        missed,
        _ALERTS_FROM - rng.exponential(0.06, len(who)),
        _ALERTS_FROM + 0.35 * rng.beta(2, 2, len(who)),
    )
    seen = passes.select(time=pl.col("start") + 5, candidate="subject", score=score)
    crowd, false = _crowd(design, rng)
    hours = pl.int_range(design.hours)
    weather = pl.select(
        zone=pl.lit("north"),
        start=hours * _HOUR,
        end=(hours + 1) * _HOUR,
        light=pl.when(hours % 2 == 0).then(pl.lit("sun")).otherwise(pl.lit("cloud")),
    )
    sightings = pl.concat([seen, false], how="diagonal")
    tables = {
        "subjects": subjects,
        "passes": passes,
        "crowd": crowd,
        "weather": weather,
        "alerts": _alerts(sightings, design.alerts_a_sighting).filter(
            pl.col("score") >= _LOGGED_FROM
        ),
        "cohort_alerts": _alerts(seen.filter(pl.col("score") >= 0.45), 1),
    }
    for name, table in tables.items():
        times = pl.selectors.by_name("time", "start", "end", require_all=False)
        dated = table.with_columns(
            ((times * 1e6).cast(pl.Duration("us")) + _START).dt.to_string("%FT%T%.3f")
        )
        write_private(folder / f"{name}.csv", to_csv(dated))
    write_private(folder / "study.toml", _STUDY.encode())
    return folder / "study.toml"


def _crowd(design: TrialDesign, rng: np.random.Generator) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The hourly counts, and each stranger's best score where it is high enough to be logged."""
    people = pl.DataFrame(
        {
            "time": rng.uniform(0, design.hours * _HOUR - 20, design.crowd),
            "candidate": [f"filler-{at}" for at in rng.integers(180_000, size=design.crowd)],
            "ethnicity": rng.choice(list(design.false_alerts), design.crowd),
            "gender": rng.choice(GENDERS, design.crowd),
        }
    )
    rate = people["ethnicity"].replace_strict(design.false_alerts).to_numpy()
    people = people.with_columns(
        score=_ALERTS_FROM + 0.03 * np.log(rate / rng.random(design.crowd))
    )
    counts = people.group_by(
        (pl.col("time") // _HOUR * _HOUR).alias("start"), "ethnicity", "gender"
    ).len("people")
    counts = counts.sort(pl.all()).with_columns(end=pl.col("start") + _HOUR, zone=pl.lit("north"))
    return counts, people.filter(pl.col("score") >= _LOGGED_FROM)


def _alerts(sightings: pl.DataFrame, repeats: int) -> pl.DataFrame:
    """Each sighting in several frames, ever weaker, on two cameras whose clocks differ."""
    frames = sightings.join(pl.DataFrame({"frame": np.arange(repeats)}), how="cross")
    second = pl.col("frame") % 2
    return (
        frames.with_columns(
            time=pl.col("time") + 6 * pl.col("frame") / repeats + 3 * second,
            camera=pl.format("north-{}", second + 1),
            score=(pl.col("score") - 0.03 * pl.col("frame") / repeats).round(5),
        )
        .drop("frame")
        .sort("time", "candidate")
    )


# Pairs, for 1:1 verification.

PAIRS_THRESHOLD = 0.5
FNMR = {"A": 0.03, "B": 0.03, "C": 0.12}
FMR = {"A": 0.002, "B": 0.03, "C": 0.002}
"""Within each group. Between two groups it is a tenth of the lowest."""

_SPREAD = 0.1
_PERSONAL = 0.1
"""The share of a score's variance that comes from each person in the pair."""


def simulate_pairs(
    rng: np.random.Generator, people: int = 600, mated: int = 6, others: int = 45
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A table of scores and one of subjects. ``mated`` and ``others`` are pairs for each person."""
    person = np.arange(people)
    group = person % len(FNMR)
    steps = np.append(np.zeros(mated, int), np.arange(1, others + 1))
    a = np.repeat(person, len(steps))
    b = (a + np.tile(steps, people)) % people
    hard, alike = rng.normal(size=(2, people)) * _PERSONAL**0.5
    noise = rng.normal(size=len(a))
    fnmr = np.array(list(FNMR.values()))[group[a]]
    within = np.array(list(FMR.values()))[group[a]]
    fmr = np.where(group[a] == group[b], within, min(FMR.values()) / 10)
    deviate = np.where(
        a == b,
        hard[a] + noise * (1 - _PERSONAL) ** 0.5 - ndtri(fnmr),
        alike[a] + alike[b] + noise * (1 - 2 * _PERSONAL) ** 0.5 + ndtri(fmr),
    )
    ids = np.char.add("p", person.astype(str))
    scores = (PAIRS_THRESHOLD + _SPREAD * deviate).round(5)
    return (
        pl.DataFrame({"subject_a": ids[a], "subject_b": ids[b], "score": scores}),
        pl.DataFrame({"subject": ids, "ethnicity": np.array(list(FNMR))[group]}),
    )
