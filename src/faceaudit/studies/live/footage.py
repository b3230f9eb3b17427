"""Recorded video as alert logs. Faces and embeddings are held only until they are searched."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import Image

from faceaudit.core.grouping import Grouping
from faceaudit.core.option_groups import SourceOptions
from faceaudit.core.provenance import Origin
from faceaudit.core.record import MAIN
from faceaudit.core.sources.embeddings import load_with_own_metric, read_inputs
from faceaudit.core.sources.faces import EMBEDDED, Faces, check_against_metric, intake
from faceaudit.core.sources.fillers import FILLER, draw_galleries, filler_sets, pooled
from faceaudit.core.transactions import passes
from faceaudit.embedding_metrics import EmbeddingMetric, lower_is_closer, sign_of
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.manifest import IS_FILLER
from faceaudit.notes import Note, for_board
from faceaudit.progress import Progress
from faceaudit.search import Gallery
from faceaudit.search.ranking import shortlist
from faceaudit.studies.live.alerts import OWN, assign
from faceaudit.studies.live.clock import SECOND
from faceaudit.studies.live.options import Camera, LiveOptions
from faceaudit.studies.live.trial import AlertLogs, Run, Trial
from faceaudit.studies.live.video import DamagedVideo, Track, Video, open_video, watch
from faceaudit.systems.protocol import System

Part = tuple[Gallery, pl.Series]
"""Some entries of a watchlist, and the candidate of each."""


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
            options = [found[id(gallery)] for gallery, _ in parts]
            closeness = [sign_of(self.metric) * one["score"].to_numpy() for one in options]
            rows = np.argmax(closeness, axis=0) * len(vectors) + np.arange(len(vectors))
            yield run, pl.concat(options)[rows]


def enrol(system: System, options: LiveOptions, progress: Progress) -> Watchlists:
    listed = {"manifest": options.watchlist, "subjects": None, "system": system, "detector": None}
    inputs = read_inputs(options.part(SourceOptions, **listed), progress, need_roles=False)
    check_against_metric(options.threshold, system.metric, [])
    extras = filler_sets(inputs.cohort, inputs.fillers, options)
    drawn = draw_galleries(options.watchlists, pooled(extras), Grouping([], [], {}, []), options)
    # A still-image study's manifest serves as it is: its probes are not enrolled.
    found = inputs.embed(inputs.cohort.frame.filter(pl.col("role").ne_missing("probe"))["_row"])
    references = found.cohort.where(~IS_FILLER)
    fillers = [
        faces.described_by(frame)
        for faces, frame in zip(
            [found.cohort.where(IS_FILLER), *found.fillers], extras, strict=True
        )
    ]
    if not len(usable := references.where(EMBEDDED)):
        raise refuse(
            "No reference has a usable face.", "Give each volunteer one.", options.watchlist
        )
    check_against_metric(options.threshold, system.metric, [references, *fillers])
    among = {MAIN: pl.lit(True)} | {
        name: pl.col(FILLER).is_in(numbers.implode()) for name, numbers in drawn.items()
    }
    hashes = {"watchlist" if name == "manifest" else name: h for name, h in found.hashes.items()}
    counts = [*intake("reference", [references]), *intake("filler", fillers)]
    return Watchlists(
        Origin(inputs.system, hashes, counts, found.notes),
        system.metric,
        (usable.gallery(), usable.frame["subject"]),
        {name: _parts(fillers, where) for name, where in among.items()},
    )


def _parts(fillers: list[Faces], where: pl.Expr) -> list[Part]:
    chosen = (faces.where(where, EMBEDDED) for faces in fillers)
    return [(faces.gallery(), faces.frame["_candidate"]) for faces in chosen if len(faces)]


Stretch = tuple[float, float]


@dataclass(frozen=True)
class Recording:
    """One file's stretches, in seconds from its first frame, which was taken at ``start``."""

    name: str
    zone: str
    start: int
    covered: list[Stretch]
    damaged: list[Stretch]

    def within(self, stretches: list[Stretch], start: int, end: int) -> list[Stretch]:
        """The parts of ``stretches`` that lie in a window, in seconds from its start."""
        shift, length = (self.start - start) / SECOND, (end - start) / SECOND
        parts = [(max(a + shift, 0), min(b + shift, length)) for a, b in stretches]
        return [(a, b) for a, b in parts if a < b or (a == b and not length)]


def lost_passes(
    passes: pl.DataFrame, footage: list[Recording], study: Path | None
) -> tuple[pl.Series, list[Note]]:
    """For each pass, why it is lost, if it is; and notes. A hit is lost as a miss would be."""
    reasons: list[str | None] = []
    partly = 0
    for zone, start, end in passes.select("zone", "start", "end").iter_rows():
        here = [one for one in footage if one.zone == zone]
        shown = [part for one in here for part in one.within(one.covered, start, end)]
        broken = [part for one in here for part in one.within(one.damaged, start, end)]
        if not all(any(a <= first and last <= b for a, b in shown) for first, last in broken):
            reasons.append("damaged video")
        else:
            reasons.append(None if shown else "no footage")
            partly += bool(shown) and sum(b - a for a, b in shown) < (end - start) / SECOND / 2
    notes = [
        for_board(
            "damaged_video",
            "{file} is damaged or cut short, first at {seconds:,.1f} s.",
            file=one.name,
            seconds=one.damaged[0][0],
        )
        for one in footage
        if one.damaged
    ]
    if all(reasons):
        raise refuse(
            " ".join(
                [
                    *map(str, notes),
                    "The footage and the passes never overlap, so every pass is lost.",
                ]
            ),
            "Check each camera's video, start and clock_offset.",
            study,
        )
    if lost := sum(map(bool, reasons)):
        notes.append(
            for_board(
                "lost_passes",
                "The footage is missing or damaged for {n:pass/passes}, left out of the rates and "
                "listed in lost.csv. The condition with_lost puts them back.",
                n=lost,
            )
        )
    if partly:
        notes.append(
            for_board(
                "partly_filmed",
                "The video covers under half the window of {n:pass/passes}, counted all the same.",
                "Check that it was not cut short.",
                n=partly,
            )
        )
    return pl.Series("reason", reasons, pl.String), notes


_FACES_A_SEARCH = 512
_ALERT = {"camera": str, "_logged": int, "_track": int, "candidate": str, "score": float}
_TRACK = {"camera": str, "_logged": int, "_track": int}


def watch_videos(options: LiveOptions, trial: Trial, progress: Progress) -> AlertLogs:
    if options.system is None or options.watchlist is None:
        raise refuse(
            "There are no alerts to count.",
            "Give a vendor's log as alerts, or a system, a watchlist and each camera's video.",
            options.study,
        )
    problems = Problems()
    system = problems.attempt(partial(load_with_own_metric, options))
    videos = [problems.attempt(partial(_open, camera, options)) for camera in options.camera]
    starts = [_start(camera, trial, options, problems) for camera in options.camera]
    trial.site.clock.check(problems)
    problems.raise_any()
    assert system is not None
    lists = enrol(system, options, progress)
    sign = sign_of(system.metric)
    wanted = [*options.threshold, *([] if options.logged_from is None else [options.logged_from])]
    log = _Log(lists, trial, sign * min(sign * threshold for threshold in wanted), options)

    footage = []
    for camera, video, start in zip(options.camera, videos, starts, strict=True):
        post = trial.site.cameras[camera.name]
        covered, damaged = [], [(0.0, np.inf)]
        if video:
            watched = watch(video, system, keep_crops=log.reviewed, progress=progress)
            for tracks in _batches(watched):
                log.add(camera.name, start, tracks)
            covered, damaged = watched.covered, watched.damaged
        name = camera.video.name if camera.video else camera.name
        footage.append(Recording(name, post.zone, start - post.ahead, covered, damaged))

    lost, notes = lost_passes(trial.passes, footage, options.study)
    unenrolled = sorted(set(trial.passes["subject"]) - set(lists.cohort[1]))
    if unenrolled:
        notes.append(
            for_board(
                "unenrolled",
                "{n:volunteer/volunteers} had no usable reference on the watchlist. Their passes "
                "count as misses.",
                n=len(unenrolled),
            )
        )
    logs = {run: trial.site.placed(pl.concat(parts)) for run, parts in log.alerts.items()}
    walkers = Counter(camera for camera, _, _ in log.tracks)
    return AlertLogs(
        logs,
        thresholds=list(dict.fromkeys(options.threshold)),
        lower_is_closer=lower_is_closer(system.metric),
        logged_from=log.floor,
        origin=replace(lists.origin, notes=[*lists.origin.notes, *notes]),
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
        return open_video(camera.video)
    except DamagedVideo:
        if len(options.camera) == 1:
            raise
        return None


def _start(camera: Camera, trial: Trial, options: LiveOptions, problems: Problems) -> int:
    """When the video's first frame was taken, by the camera's own clock."""
    clock = trial.site.clock
    if camera.start is None and clock.start is None and "seconds" not in clock.kinds:
        what = f"The passes have dates, and the video of {camera.name!r} has no start."
        problems.append(Problem(what, "Add start = 2022-07-07T10:00:00 to it.", options.study))
        return 0
    clock = replace(clock, timezone=camera.timezone or clock.timezone)
    return clock.moment(camera.start or 0, "start", options.study or Path(), problems) or 0


def _batches(tracks: Iterable[Track]) -> Iterator[list[Track]]:
    batch, faces = [], 0
    for track in tracks:
        batch.append(track)
        faces += len(track.times)
        if faces >= _FACES_A_SEARCH:
            yield batch
            batch, faces = [], 0
    yield batch


@dataclass
class _Log:
    lists: Watchlists
    trial: Trial
    floor: float
    options: LiveOptions
    tracks: list[tuple[str, int, int]] = field(default_factory=list)
    pictures: dict[tuple[str, int, str], bytes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.alerts = {run: [pl.DataFrame(schema=_ALERT)] for run in self.lists.runs}
        self.reviewed = bool(self.options.review and not self.options.corrections)

    def add(self, camera: str, start: int, tracks: list[Track]) -> None:
        faces = []
        for track in tracks:
            # A later piece of a very long track is no new walker.
            number = -1 if track.continues else len(self.tracks)
            if not track.continues:
                middle = start + round((track.start + track.end) / 2 * SECOND)
                self.tracks.append((camera, middle, number))
            faces += [(camera, start + round(time * SECOND), number) for time in track.times]
        if not faces:
            return
        seen = pl.DataFrame(faces, _TRACK, orient="row")
        vectors = np.concatenate([track.vectors for track in tracks if len(track.times)])
        for run, best in self.lists.search(vectors):
            self.alerts[run].append(self._kept(run, seen.hstack(best)))
            if self.reviewed and run[1] != "cohort_alerts":
                self._keep_pictures(seen.hstack(best), tracks)

    def _kept(self, run: Run, alerts: pl.DataFrame) -> pl.DataFrame:
        """With the cohort alone any score counts, so only a volunteer's own alerts are logged."""
        if run[1] == "cohort_alerts":
            return (
                assign(self.trial.site.placed(alerts), self.trial.passes)
                .filter(OWN)
                .select(*_ALERT)
            )
        return alerts.filter(passes(self.floor, lower_is_closer(self.lists.metric)))

    def _keep_pictures(self, alerts: pl.DataFrame, tracks: list[Track]) -> None:
        crops = [crop for track in tracks for crop in track.crops]
        raised = passes(self.options.threshold[0], lower_is_closer(self.lists.metric))
        rows = alerts.with_row_index().filter(raised)
        for at, *key in rows.select("index", "camera", "_logged", "candidate").iter_rows():
            Image.fromarray(crops[at]).save(picture := BytesIO(), "JPEG", quality=90)
            self.pictures[tuple(key)] = picture.getvalue()


def _crowd(tracks: list[tuple[str, int, int]], alerts: pl.DataFrame, trial: Trial) -> pl.DataFrame:
    """The tracks that were no volunteer's hit. Cameras overlap, so each zone's busiest counts."""
    others = trial.site.placed(pl.DataFrame(tracks, _TRACK, orient="row")).join(
        assign(alerts, trial.passes).filter(OWN), on="_track", how="anti", maintain_order="left"
    )
    busiest = pl.col("camera").mode().min().over("zone")
    return others.filter(pl.col("camera") == busiest).select(
        "zone", start="time", end="time", people=1
    )
