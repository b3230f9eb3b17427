"""Recorded video as alert logs. Faces and embeddings are held only until they are searched."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import Image

from faceaudit.core.grouping import Grouping
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN
from faceaudit.core.sources.faces import Faces, closest, usable
from faceaudit.core.sources.fillers import among, draw_galleries, pooled
from faceaudit.core.sources.inputs import Inputs, system_of
from faceaudit.core.transactions import passes
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.images import Pixels
from faceaudit.inputs.values import SECOND
from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import Note, Progress, for_board
from faceaudit.search import Gallery, lower_is_closer
from faceaudit.search.ranking import shortlist
from faceaudit.studies.live.alert_counts import ALERT_KEY, OWN, assign
from faceaudit.studies.live.logs import Runs, Trial
from faceaudit.studies.live.options import Camera, LiveOptions, Run
from faceaudit.studies.live.site import WINDOW, Site
from faceaudit.studies.live.video.reading import DamagedVideo, Span, Video
from faceaudit.studies.live.video.tracking import Track, watch
from faceaudit.systems.protocol import System

Part = tuple[Gallery, pl.Series]
"""Some entries of a watchlist, and the candidate of each."""

_FACES_A_SEARCH = 512
_FACE = {"camera": str, "_logged": int, "_track": int}
_ALERT = {**_FACE, "candidate": str, "score": float}


def video_runs(options: LiveOptions, trial: Trial, progress: Progress) -> Runs:
    """One pass over each camera's video gives the log of every run."""
    if options.system is None or options.watchlist is None:
        fix = "Give a vendor's log as alerts, or a system, a watchlist and each camera's video."
        raise refuse("There are no alerts to count.", fix, options.study)
    for name, _ in options.alert_logs:
        what = f"The watchlist {name!r} has a log, but this study's alerts come from video."
        raise refuse(
            what, "Give it a recipe in place of the log, such as size = 100.", options.study
        )
    problems = Problems()
    system = problems.attempt(partial(system_of, options))
    videos = [problems.attempt(partial(_open, camera, options)) for camera in options.camera]
    starts = [_start(camera, trial.site, options.study, problems) for camera in options.camera]
    trial.site.clock.check(problems)
    problems.raise_any()
    assert system is not None
    lists = _enrol(system, options, progress)

    log, footage, notes = _Log(lists, trial, options), _Footage(), list(lists.origin.notes)
    for camera, video, start in zip(options.camera, videos, starts, strict=True):
        if video:
            tracks = watch(video, system, keep_crops=log.keeps_faces, progress=progress)
            log.add(camera.name, start, tracks)
        footage.add(camera, trial.site.cameras[camera.name].zone, start - camera.ahead, video)

    lost = footage.lost_passes(trial.passes, options.study)
    notes += footage.notes
    if unenrolled := sorted(set(trial.passes["subject"]) - set(lists.cohort[1])):
        what = (
            "{n:volunteer/volunteers} had no usable reference on the watchlist. Their passes count "
            "as misses."
        )
        notes.append(for_board("unenrolled", what, n=len(unenrolled)))
    logs = {run: trial.site.placed(pl.concat(parts)) for run, parts in log.alerts.items()}
    walkers = Counter(camera for camera, _, _ in log.tracks)
    return Runs(
        logs,
        thresholds=list(dict.fromkeys(options.threshold)),
        lower_is_closer=lower_is_closer(system.metric),
        logged_from=log.floor,
        origin=replace(lists.origin, notes=notes),
        sizes={run: sum(gallery.size for gallery, _ in parts) for run, parts in lists.runs.items()},
        tracks={camera: walkers[camera] for camera in trial.site.cameras},
        crowd=_crowd(log.tracks, logs[MAIN, "alerts"], trial),
        lost=lost,
        unenrolled=unenrolled,
        pictures=log.pictures,
    )


def _open(camera: Camera, options: LiveOptions) -> Video | None:
    """None for a file too damaged to open, whose passes are then reported as lost."""
    if camera.video is None:
        raise refuse(f"The camera {camera.name!r} has no video.", "Add it.", options.study)
    try:
        return Video(camera.video)
    except DamagedVideo:
        if len(options.camera) == 1:
            raise
        return None


def _start(camera: Camera, site: Site, study: Path, problems: Problems) -> int:
    """When the video's first frame was taken, by the camera's own clock."""
    if camera.start is None and site.clock.start is None and "seconds" not in site.clock.kinds:
        what = f"The passes have dates, and the video of {camera.name!r} has no start."
        problems.append(Problem(what, "Add start = 2022-07-07T10:00:00 to it.", study))
        return 0
    return site.clock_of(camera).moment(camera.start or 0, study, problems)


def _crowd(tracks: list[tuple[str, int, int]], alerts: pl.DataFrame, trial: Trial) -> pl.DataFrame:
    """The tracks that were no volunteer's hit. Cameras overlap, so each zone's busiest counts."""
    walkers = trial.site.placed(pl.DataFrame(tracks, _FACE, orient="row"))
    hits = assign(alerts, trial.passes).filter(OWN)
    others = walkers.join(hits, on="_track", how="anti", maintain_order="left")
    on_busiest = pl.col("camera") == pl.col("camera").mode().min().over("zone")
    return others.filter(on_busiest).select("zone", start="time", end="time", people=1)


@dataclass(frozen=True, eq=False)
class Watchlists:
    origin: Origin
    metric: EmbeddingMetric
    cohort: Part
    fillers: dict[str, list[Part]]

    @property
    def runs(self) -> dict[Run, list[Part]]:
        """What each run searches. Fillers come first, so that a tie counts against the mate."""
        runs = {(MAIN, "cohort_alerts"): [self.cohort]}
        for name, fillers in self.fillers.items():
            runs[name, "alerts"] = [*fillers, self.cohort]
            if fillers:
                runs[name, "filler_alerts"] = fillers
        return runs

    def search(self, vectors: NDArray[np.float32]) -> Iterator[tuple[Run, pl.DataFrame]]:
        """In each run, each face's best ``candidate`` and its ``score``."""
        found: dict[int, pl.DataFrame] = {}
        for run, parts in self.runs.items():
            for gallery, candidates in parts:
                if id(gallery) not in found:
                    best = shortlist(vectors, gallery, self.metric, 1)
                    named = {
                        "candidate": candidates[best.entries[:, 0]],
                        "score": best.scores[:, 0],
                    }
                    found[id(gallery)] = pl.DataFrame(named)
            yield run, closest([found[id(gallery)] for gallery, _ in parts], self.metric)


def _enrol(system: System, options: LiveOptions, progress: Progress) -> Watchlists:
    inputs = Inputs(
        options, progress, load=lambda: system, manifest=options.watchlist, subjects=None
    )
    pool, ungrouped = pooled(inputs.fillers), Grouping([], [], {}, [])
    drawn = draw_galleries(options.watchlists, pool, ungrouped, options)
    # A still-image study's manifest serves as it is: its probes are not enrolled.
    inputs.keep(inputs.people.filter(pl.col("role").ne_missing("probe")))
    references, fillers = inputs.embed("reference")
    if not (cohort := _parts(usable([references]), "subject")):
        raise refuse(
            "No reference has a usable face.", "Give each volunteer one.", options.watchlist
        )
    chosen = {name: usable(fillers, among(numbers)) for name, numbers in drawn.items()}
    lists = {
        name: _parts(sets, "_candidate")
        for name, sets in ({MAIN: usable(fillers)} | chosen).items()
    }
    inputs.hashes["watchlist"] = inputs.hashes.pop("manifest")
    return Watchlists(inputs.origin, system.metric, cohort[0], lists)


def _parts(sets: list[Faces], candidate: str) -> list[Part]:
    return [(faces.gallery(), faces.frame[candidate]) for faces in sets]


class _Log:
    """The alerts of each run so far, each walker's track and, under review, the alerts' faces."""

    def __init__(self, lists: Watchlists, trial: Trial, options: LiveOptions) -> None:
        self._lists, self._trial, is_distance = lists, trial, lower_is_closer(lists.metric)
        wanted = [at for at in (*options.threshold, options.logged_from) if at is not None]
        self.floor = max(wanted) if is_distance else min(wanted)
        self._is_logged = passes(self.floor, is_distance)
        self._is_raised = passes(options.threshold[0], is_distance)
        self.keeps_faces = bool(options.review and not options.corrections)
        self.alerts = {run: [pl.DataFrame(schema=_ALERT)] for run in lists.runs}
        self.tracks: list[tuple[str, int, int]] = []
        self.pictures: dict[tuple[str, int, str], bytes] = {}

    def add(self, camera: str, start: int, tracks: Iterable[Track]) -> None:
        """Take in one video's tracks, and search for their faces in batches."""
        faces, vectors, crops = [], [], []
        for track in tracks:
            # A later piece of a very long track is no new walker.
            number = -1 if track.continues else len(self.tracks)
            if not track.continues:
                middle = start + round((track.start + track.end) / 2 * SECOND)
                self.tracks.append((camera, middle, number))
            faces += [(camera, start + round(time * SECOND), number) for time in track.times]
            vectors += list(track.vectors)
            crops += track.crops
            if len(faces) >= _FACES_A_SEARCH:
                self._search(faces, np.array(vectors), crops)
                faces, vectors, crops = [], [], []
        if faces:
            self._search(faces, np.array(vectors), crops)

    def _search(
        self, faces: list[tuple[str, int, int]], vectors: NDArray[np.float32], crops: list[Pixels]
    ) -> None:
        seen = pl.DataFrame(faces, _FACE, orient="row")
        for run, best in self._lists.search(vectors):
            found = seen.hstack(best)
            if run[1] == "cohort_alerts":  # Any score counts, so only a volunteer's own are logged.
                assigned = assign(self._trial.site.placed(found), self._trial.passes)
                self.alerts[run].append(assigned.filter(OWN).select(*_ALERT))
                continue
            self.alerts[run].append(found.filter(self._is_logged))
            shown = found.with_row_index().filter(self._is_raised & self.keeps_faces)
            for at, *key in shown.select("index", *ALERT_KEY).iter_rows():
                Image.fromarray(crops[at]).save(picture := BytesIO(), "JPEG", quality=90)
                self.pictures[tuple(key)] = picture.getvalue()


class _Footage:
    """When each zone was filmed and when its video was damaged, on the study's clock."""

    def __init__(self) -> None:
        self._covered: dict[str, list[Span]] = defaultdict(list)
        self._damaged: dict[str, list[Span]] = defaultdict(list)
        self.notes: list[Note] = []

    def add(self, camera: Camera, zone: str, start: int, video: Video | None) -> None:
        """Take in a video that has been read, or that was too damaged to open."""
        covered, damaged = (video.covered, video.damaged) if video else ([], [(0.0, np.inf)])
        self._covered[zone] += [(start + a * SECOND, start + b * SECOND) for a, b in covered]
        self._damaged[zone] += [(start + a * SECOND, start + b * SECOND) for a, b in damaged]
        if damaged and camera.video:
            what = "{file} is damaged or cut short, first at {seconds:,.1f} s."
            file, seconds = camera.video.name, damaged[0][0]
            self.notes.append(for_board("damaged_video", what, file=file, seconds=seconds))

    def lost_passes(self, passes: pl.DataFrame, study: Path) -> pl.Series:
        """For each pass, why it is lost, if it is. A hit is lost as a miss would be."""
        reasons: list[str | None] = []
        partly = 0
        for zone, start, end in passes.select(WINDOW).iter_rows():
            shown = _within(self._covered[zone], start, end)
            broken = _within(self._damaged[zone], start, end)
            if not all(any(a <= first and last <= b for a, b in shown) for first, last in broken):
                reasons.append("damaged video")
            else:
                reasons.append(None if shown else "no footage")
                partly += bool(shown) and sum(b - a for a, b in shown) < (end - start) / 2
        if all(reasons):
            what = "The footage and the passes never overlap, so every pass is lost."
            fix = "Check each camera's video, start and clock_offset."
            raise refuse(" ".join([*map(str, self.notes), what]), fix, study)
        if lost := sum(map(bool, reasons)):
            what = (
                "The footage is missing or damaged for {n:pass/passes}, left out of the rates and "
                "listed in lost.csv. The condition with_lost puts them back."
            )
            self.notes.append(for_board("lost_passes", what, n=lost))
        if partly:
            what = "The video covers under half the window of {n:pass/passes}, counted as usual."
            fix = "Check that it was not cut short."
            self.notes.append(for_board("partly_filmed", what, fix, n=partly))
        return pl.Series("reason", reasons, pl.String)


def _within(spans: list[Span], start: int, end: int) -> list[Span]:
    """The parts of ``spans`` that lie in a window."""
    parts = [(max(a, start), min(b, end)) for a, b in spans]
    return [(a, b) for a, b in parts if a < b or start == a == b == end]
