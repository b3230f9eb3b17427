"""A simulated live trial: the logs that a lab and a vendor would hand over, and scripted video."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

from faceaudit.extras import require_extra
from faceaudit.files import write_private
from faceaudit.inputs.images import Pixels
from faceaudit.inputs.tables import to_csv
from faceaudit.simulate.embeddings import GENDERS

THRESHOLD = 0.6
_LOGGED_FROM = 0.5
_HOUR = 3600
_START = datetime(2022, 7, 7, 10)
_STUDY = f"""passes = "passes.csv"
subjects = "subjects.csv"
crowd = "crowd.csv"
conditions = "weather.csv"
alerts = "alerts.csv"
cohort_alerts = "cohort_alerts.csv"
thresholds = [{THRESHOLD}, 0.56, 0.64]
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
    """The NPL study's size. The rates are each group's at ``THRESHOLD``."""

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
        THRESHOLD - rng.exponential(0.06, len(who)),
        THRESHOLD + 0.35 * rng.beta(2, 2, len(who)),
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
    people = people.with_columns(score=THRESHOLD + 0.03 * np.log(rate / rng.random(design.crowd)))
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


# Video in which photographs cross the frame to a script, for tests and benchmarks.


@dataclass(frozen=True)
class Walk:
    """A photograph that is in view from ``start`` until ``end``, in seconds.

    It is ``size`` pixels high. ``lane`` places it between the top (0) and the bottom (1), and
    ``route`` gives its first and last place between the left (0) and the right (1).
    """

    who: str
    start: float
    end: float
    lane: float = 0.5
    size: int = 240
    route: tuple[float, float] = (0, 1)


def draw_frames(
    photographs: Mapping[str, Pixels],
    script: Sequence[Walk],
    seconds: float,
    size: tuple[int, int] = (640, 360),
    rate: int = 25,
) -> Iterator[Pixels]:
    """Frames of ``size`` (width, height). Later walks in the script pass in front of earlier."""
    scenery = np.random.default_rng(0).integers(90, 170, (9, 16, 3), dtype=np.uint8)
    background = Image.fromarray(scenery).resize(size)
    figures = {}
    for who, height in {(walk.who, walk.size) for walk in script}:
        photograph = Image.fromarray(photographs[who])
        width = round(height * photograph.width / photograph.height)
        figures[who, height] = photograph.resize((width, height))
    for index in range(round(seconds * rate)):
        frame = background.copy()
        for walk in script:
            if walk.start <= index / rate < walk.end:
                figure = figures[walk.who, walk.size]
                along = float(np.interp(index / rate, (walk.start, walk.end), walk.route))
                left, top = along * (size[0] - figure.width), walk.lane * (size[1] - figure.height)
                frame.paste(figure, (round(left), round(top)))
        yield np.asarray(frame)


def write_video(
    path: Path, frames: Iterable[Pixels], rate: int = 25, options: Mapping[str, str] | None = None
) -> Path:
    """H.264 with a key frame each second. The suffix names the container; ``options`` are its."""
    require_extra("video", "Writing video", path)
    import av

    with path.open("wb") as file, av.open(file, "w", options=dict(options or {})) as container:
        settings = {"preset": "veryfast", "crf": "20", "g": str(rate), "sc_threshold": "0"}
        stream = container.add_stream("libx264", rate, settings | {"threads": "1"})
        assert isinstance(stream, av.VideoStream)
        for index, image in enumerate(frames):
            if index == 0:
                stream.height, stream.width = image.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return path
