"""The live audit's study file."""

import re
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from faceaudit.core.option_groups import (
    AdjustOptions,
    Draw,
    GalleryName,
    GalleryOptions,
    MetricOption,
    RequirementOptions,
    ResultOptions,
    Size,
    Store,
    SystemOptions,
    Thresholds,
    VerdictOptions,
)
from faceaudit.core.options import Flag, StudyTable, lowered
from faceaudit.core.record import MAIN
from faceaudit.errors import Problem
from faceaudit.memory import Input

RUNS = ("alerts", "filler_alerts", "cohort_alerts")
"""The logs of the NPL study's Tables 14, 13 and 15."""

Run = tuple[str, str]
"""A watchlist's name, and one of ``RUNS``."""

UNCORRECTED, WITH_LOST = "uncorrected", "with_lost"
FILLERS_ONLY, WITH_COHORT = "fillers_only", "with_cohort"
"""The conditions that a trial's result may have beside the main one and its watchlists."""

FALSE_SHARE = "false_alert_share"
USUAL_FOOTFALL = 8000
"""How many people the NPL study takes to pass in a day."""

_FOR_TRIALS = "subjects", "corrections", "watchlists", "false_alerts_from", "adjust_for"
_TO_RUN = "system", "watchlist", "detector", "store", "metric"


def _rate_of(requirement: str) -> str:
    """The rate that a requirement limits, once it has been read into its usual form."""
    return re.split("[<>]", requirement)[0]


def _known_zone(name: str) -> str:
    for zone in available_timezones():
        if zone.lower() == name.strip().lower():
            return zone
    raise ValueError("Name a time zone such as Europe/London or UTC")


def _recorded(video: Any) -> Any:
    if isinstance(video, int) or re.search(r"[a-zA-Z][\w+]+:[/\\]", str(video)):
        raise ValueError("Name a recorded file: a camera or a stream address is never opened")
    return video


def _free_name(name: str) -> str:
    if name.lower() in (FILLERS_ONLY, UNCORRECTED, WITH_COHORT, WITH_LOST):
        raise ValueError("Choose another name: the result uses this one itself")
    return name


TimeZone = Annotated[str, AfterValidator(_known_zone)]
Moment = Annotated[float | datetime | time | str, Field(union_mode="smart")]
Check = Literal["scores", "clocks", "coverage", "passes", "labels", "totals"]
Seconds = Annotated[float, Field(ge=0, le=86_400)]


class Camera(StudyTable):
    model_config = ConfigDict(str_strip_whitespace=True)

    name: str
    zone: str
    clock_offset: float = Field(0, ge=-1e9, le=1e9)
    """How many seconds its clock is ahead of the one that timed the passes."""
    timezone: TimeZone | None = None
    video: Annotated[Path | None, BeforeValidator(_recorded)] = None
    start: Moment | None = None

    @property
    def ahead(self) -> int:
        """``clock_offset`` in microseconds, which is the unit of the logs' times."""
        return round(self.clock_offset * 1_000_000)


class Watchlist(Draw):
    """Another watchlist: the logs that a vendor gave for it, or a recipe to run on the video."""

    alerts: Path | None = None
    filler_alerts: Path | None = None


class LiveOptions(
    SystemOptions, GalleryOptions, VerdictOptions, AdjustOptions, RequirementOptions, ResultOptions
):
    """Audit live recognition, from an alert log or recorded video."""

    age_from_fillers = False

    study: Annotated[Path, Flag("The trial's logs and cameras.", "STUDY.toml", positional=True)]
    threshold: Thresholds = []
    store: Store = None
    metric: MetricOption = None

    passes: Path | None = None
    """Without them the study is of a deployment, and each alert has an outcome."""
    pass_seconds: float | None = Field(None, gt=0, le=86_400)
    outcomes: dict[
        Annotated[Literal["mated", "false", "unknown"], BeforeValidator(lowered)], list[str]
    ] = {}
    """A deployment's own words for each outcome."""
    camera: list[Camera] = []
    crowd: Path | None = None
    conditions: Path | None = None
    corrections: Annotated[Input | None, Flag("What review changed, and why.", "TABLE")] = None
    review: Annotated[
        Path | None, Flag("Keep the faces of false alerts here, until corrections come in.", "DIR")
    ] = None
    timezone: TimeZone | None = None
    start: Moment | None = None
    merge_seconds: Seconds = 10
    drift_seconds: Seconds = 60
    crowd_uncertainty: float | None = Field(None, ge=0, lt=1)
    daily_footfall: Annotated[Size, Flag("How many people pass in a day.", "N")] = USUAL_FOOTFALL

    alerts: Path | None = None
    filler_alerts: Path | None = None
    cohort_alerts: Path | None = None
    false_alerts_from: Annotated[
        Literal["fillers", "watchlist"] | None, BeforeValidator(lowered)
    ] = None
    lower_is_closer: bool = False
    logged_from: float | None = None
    watchlist_size: Size | None = None
    confirmed: list[Check] = []
    """What looks like a slip and is meant. It is then warned of, and not refused."""

    watchlist: Path | None = None
    watchlists: dict[Annotated[GalleryName, AfterValidator(_free_name)], Watchlist] = Field(
        {}, max_length=20
    )

    @property
    def sign(self) -> int:
        """What a logged score is multiplied by, so that higher is closer."""
        return -1 if self.lower_is_closer else 1

    @property
    def merge_gap(self) -> int:
        """``merge_seconds`` in microseconds."""
        return round(self.merge_seconds * 1_000_000)

    @property
    def alert_logs(self) -> dict[Run, Path]:
        """The vendor's log of each run."""
        return {
            (name, kind): path
            for name, holder in {MAIN: self, **self.watchlists}.items()
            for kind in RUNS
            if (path := getattr(holder, kind, None))
        }

    def conflicts(self) -> Iterator[Problem]:
        yield from self._of_trial() if self.passes else self._of_deployment()
        fix = "Give either a vendor's alerts, or a system and a watchlist to run on video."
        yield from self.excludes("alerts", *_TO_RUN, fix=fix)
        fix = "Give the log of the run with the cohort and the fillers as alerts."
        yield from self.needs(RUNS[1:], "alerts", fix=fix)
        if self.review and self.alerts:
            fix = "Drop --review: the result lists the alerts to review in review.csv."
            yield Problem("An alert log holds no faces for a review folder.", fix)
        yield from super().conflicts()

    def _of_trial(self) -> Iterator[Problem]:
        study = self.study
        if not self.threshold:
            yield Problem("A live system alerts at a threshold.", "Add thresholds = [0.6].", study)
        if not self.camera:
            yield Problem("The study has no camera.", "Add a [[camera]] with name and zone.", study)
        if any(_rate_of(text) == FALSE_SHARE for text in self.require):
            what = f"{FALSE_SHARE} is measured only in a deployment without volunteers."
            yield Problem(what, "Limit fpir.")
        for name, listed in self.watchlists.items():
            if self.alerts and not (listed.alerts or listed.filler_alerts):
                what = f"The watchlist {name!r} has no log."
                yield Problem(what, "Give it alerts or filler_alerts.", study)
        fix = "Drop [outcomes]: in a trial, the passes say which alerts are false."
        yield from self.excludes("passes", "outcomes", fix=fix)

    def _of_deployment(self) -> Iterator[Problem]:
        study = self.study
        if not self.alerts:
            fix = "Give passes for a trial, or alerts with their outcomes for a deployment."
            yield Problem("The study has no passes and no alerts.", fix, study)
        fix = "It is for a trial with volunteers: give the table of their passes, or drop it."
        yield from self.needs([*RUNS[1:], *_FOR_TRIALS], "passes", fix=fix)
        for text in self.require:
            if _rate_of(text) in ("fnir", "tpir", "fta", "fte"):
                what = f"--require has {text}, and without passes misses are not measured."
                yield Problem(what, f"Limit fpir or {FALSE_SHARE}.")
        words = [word.lower() for listed in self.outcomes.values() for word in set(listed)]
        for word in sorted({word for word in words if words.count(word) > 1}):
            yield Problem(f"[outcomes] lists {word!r} twice.", "Keep it in one list.", study)

    def unused(self) -> list[str]:
        for_video = ("models", "device", "workers", "scheduler", "fillers", "filler_attributes")
        for_trial = () if self.passes else ("drift_seconds", "pass_seconds")
        return self.given(*for_video, *for_trial) if self.alerts else []


OPTIONS = LiveOptions
