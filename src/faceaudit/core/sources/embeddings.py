"""A manifest and its fillers as embeddings, from a system, a store or an array.

``read_inputs`` finds every fault that it can before the slow work, which ``Inputs.embed`` does.
``with_measures`` does that work early where the options name a measure of the photographs, and
``degrade`` does it again for the conditions of ``--degrade``.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from faceaudit.core.grouping import Grouping
from faceaudit.core.option_groups import GroupOptions, SourceOptions, SystemOptions
from faceaudit.core.record import DEGRADED, Condition, SystemUsed
from faceaudit.core.sources.faces import EMBEDDED, Faces, several_faces, shared_embeddings
from faceaudit.core.sources.fillers import (
    Fillers,
    digest,
    digest_rows,
    overlaps,
    own_embeddings,
    read_fillers,
)
from faceaudit.core.sources.quality import measures_named, with_measure_columns
from faceaudit.core.transactions import saved_name
from faceaudit.embedding_metrics import EmbeddingMetric
from faceaudit.errors import InputError, Problems, refuse
from faceaudit.inputs.embeddings import Embeddings, marked_noise, read_embeddings, read_features
from faceaudit.inputs.manifest import IS_FILLER, Manifest, read_cohort
from faceaudit.inputs.tables import Table
from faceaudit.memory import is_folder
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.progress import Progress
from faceaudit.systems import is_pipeline, load_system
from faceaudit.systems.batches import Photo
from faceaudit.systems.degrade import levels_of
from faceaudit.systems.embed import embed_degraded, embed_photos
from faceaudit.systems.pipeline import Pipeline
from faceaudit.systems.protocol import ListSystem, System, is_list_system, with_embeddings
from faceaudit.systems.store import Measuring, Store, open_store

SystemOptionsT = TypeVar("SystemOptionsT", bound=SystemOptions)

PROBE = pl.coalesce(saved_name(pl.col("path")), pl.format("row {}", "_row"))

_NO_CENTRAL_FACE = for_board(
    "no_central_face",
    "These pairs label each picture's central face, but the system or its store does not say where "
    "the faces are, so the system's own choice was scored.",
    "For a built-in system, give --system beside --store.",
)
_SIMULATED = for_board(
    "degraded",
    "The degraded conditions are simulated: the same photographs were altered by software. "
    "Real ones may be easier or harder. The headline rates are of the unaltered photographs.",
)
_AS_CROPS = for_board(
    "degraded_as_crops",
    "The system does not say where a face is, so each photograph was degraded as if it were an "
    "aligned crop. If the face is smaller than that, the levels are harsher than stated, and a "
    "cover may miss it.",
)


@dataclass(frozen=True)
class Embedded:
    """A manifest's faces and those of ``--fillers``, with what was learnt in reading them."""

    cohort: Faces
    fillers: list[Faces]
    notes: list[Note]
    hashes: dict[str, str]
    marked: int
    """How many embeddings carry the mark by which InsightFace sets noisy distractors aside."""
    several: list[int]
    """The numbers of the manifest's rows whose pictures are known to show several faces."""
    central: bool

    def bystanders(self, rows: pl.DataFrame, grouping: Grouping, min_group: int) -> list[Note]:
        """The warnings about those of the manifest's ``rows`` that show several faces."""
        marked = rows.with_columns(_several=pl.col("_row").is_in(self.several))
        return list(several_faces(marked, grouping, min_group, central=self.central))

    def check_metric(self, metric: EmbeddingMetric) -> None:
        """Refuse a metric under which the mark of a noisy distractor would not set it aside."""
        if self.marked and metric != "l2":
            raise refuse(
                f"{self.marked:,} embeddings have a 513th value of 100, which marks them as noise "
                f"under l2 but not under {metric}.",
                "Use l2 alone, or features that were not cleaned in this way.",
            )


@dataclass(frozen=True)
class Inputs:
    """An audit's inputs, read and checked, with the slow work of embedding still to do."""

    options: SourceOptions
    source: System | Store | None
    """What gives a photograph's embedding. None for an array, which is tied to its manifest."""
    system: SystemUsed
    cohort: Manifest
    fillers: Fillers | None
    progress: Progress
    embedded: tuple[pl.Series, Embeddings] | None = None
    """The numbers and embeddings of rows that were embedded early, to be measured."""
    central: bool = False
    """Whether to take the central face of each picture, and not the largest."""

    @property
    def metric(self) -> EmbeddingMetric:
        assert self.system.metric is not None
        return self.system.metric

    def embed(self, wanted: pl.Series | None = None) -> Embedded:
        """Embed the fillers, and the manifest's rows or just those with the ``wanted`` numbers."""
        keep = pl.lit(True) if wanted is None else pl.col("_row").is_in(wanted.implode())
        frame = self.cohort.frame.with_columns(probe=PROBE)
        notes = [*self._other_metric(), *self.cohort.notes]
        hashes = {"manifest": self.cohort.sha256}
        given, looked_up = self.options.embeddings, []
        if given and not is_folder(given):
            found = read_embeddings(given, manifest=self.cohort)
        else:
            frame = frame.filter(keep)
            if is_folder(given):
                found, more, hashes["embeddings"] = self._read_features(given, frame["path"])
                notes += more
            else:
                found, hashes["images"] = self._embed_cohort(frame), digest(frame["_sha256"])
                looked_up.append(found)
                notes += [_NO_CENTRAL_FACE] if self.central and not found.central else []
            hashes["rows"] = as_ranges(frame["_row"])
        notes += _second_detector(found, "in the manifest")
        several = [frame["_row"][at] for at, n in enumerate(found.faces) if n and n > 1]
        cohort, fillers, marked = Faces.of(frame, found).where(keep), [], marked_noise(found)
        if self.fillers:
            theirs = self.fillers.embeddings or self.embed_images(self.fillers.frame, "none")
            fillers.append(Faces.of(self.fillers.frame, theirs))
            self._check_fit(cohort, *fillers)
            marked += marked_noise(theirs)
            looked_up += [] if self.fillers.embeddings else [theirs]
            notes += [*self.fillers.notes, *_second_detector(theirs, "of fillers")]
            hashes |= {"fillers": self.fillers.sha256} if self.fillers.sha256 else {}
        if self.options.store:
            hashes["store"] = digest_rows(*looked_up)
        for faces in cohort, *fillers:
            notes += shared_embeddings(faces, self.metric, fillers=faces is not cohort)
        embedded = Embedded(cohort, fillers, notes, hashes, marked, several, found.central)
        embedded.check_metric(self.metric)
        return embedded

    def embed_images(self, frame: pl.DataFrame, measure: Measuring) -> Embeddings:
        """Embed the images of some rows, or look them up in the store."""
        if self.source is None:
            raise refuse(
                "These fillers are images, and --embeddings names no system to embed them.",
                "Give the fillers as a .npy file or a store, from the same system.",
                self.options.fillers,
            )
        photos, store, size = photos_of(frame), self.options.store, self.options.batch_size
        if isinstance(self.source, Store):
            return self.source.lookup(photos, measure, self.central)
        return embed_photos(self.source, photos, store, self.progress, measure, self.central, size)

    def _embed_cohort(self, frame: pl.DataFrame) -> Embeddings:
        if self.embedded and self.embedded[0].equals(frame["_row"]):
            return self.embedded[1]
        # A store takes the measures now, so that a later audit can name them with the store alone.
        return self.embed_images(frame, "new" if self.options.store else "none")

    def _check_fit(self, cohort: Faces, fillers: Faces) -> None:
        """Refuse fillers that have no face, are the manifest's own, or are another system's."""
        path = self.options.fillers
        if not fillers.frame["_vector"].count():
            raise refuse("No filler has a usable face.", "Check them, or give others.", path)
        if self.options.embeddings and np.array_equal(cohort.vectors, fillers.vectors, True):
            raise InputError(own_embeddings(path))
        ours, theirs = cohort.vectors.shape[1], fillers.vectors.shape[1]
        if ours != theirs and cohort.frame["_vector"].count():
            raise refuse(
                f"The fillers' embeddings have {theirs} values each, and the manifest's {ours}.",
                "Embed both with the same system.",
                path,
            )

    def _read_features(self, folder: Path, paths: pl.Series) -> tuple[Embeddings, list[Note], str]:
        if paths.has_nulls():
            what = "Feature files are found by each image's path."
            raise refuse(what, "Give every row one.", self.options.manifest)
        return read_features(folder, paths.to_list(), self.options.feature_ending)

    def _other_metric(self) -> Iterator[Note]:
        if self.source is not None and (own := self.source.metric) != self.metric:
            said = "{system} is built for {metric}, and was tested with {used}."
            name = self.source.name
            yield for_board("other_metric", said, system=name, metric=own, used=self.metric)


def read_inputs(
    options: SourceOptions, progress: Progress, *, need_roles: bool, manifest: Table | None = None
) -> Inputs:
    """Read everything that the options name, and report all its problems at once.

    A study whose ``manifest`` has a layout of its own reads that itself.
    """
    assert options.manifest is not None
    problems = Problems()
    source, system = problems.attempt(partial(_source, options)), SystemUsed(metric=options.metric)
    if source is not None:
        metric = options.metric or source.metric
        system = SystemUsed(name=source.name, metric=metric, provenance=dict(source.provenance))
    images = options.embeddings is None and bool(options.given("system", "store"))
    read = partial(read_cohort, manifest or options.manifest, options.subjects)
    cohort = problems.attempt(lambda: read(need_images=images, need_roles=need_roles))
    fillers = None
    if options.fillers:
        fillers = problems.attempt(partial(read_fillers, options.fillers, options, system))
    if cohort and fillers:
        problems += overlaps(cohort, fillers, options)
    problems.raise_any()
    assert cohort is not None
    return Inputs(options, source, system, cohort, fillers, progress)


def _source(options: SourceOptions) -> System | Store | None:
    if options.embeddings:
        return None
    if options.system is not None:
        return system_of(options)
    assert options.store is not None
    return open_store(options.store)


def _second_detector(found: Embeddings, which: str) -> Iterator[Note]:
    if found.by_second_detector:
        yield for_referee(
            "second_detector",
            "The second detector found the face in {n:,} of the {images:,} images {which}, where "
            "the first found none.",
            n=found.by_second_detector,
            images=len(found.rows),
            which=which,
        )


def photos_of(frame: pl.DataFrame) -> list[Photo]:
    """A manifest's rows as a system or a store takes them."""
    rows = frame.select("_file", "_sha256", "subject").iter_rows()
    return [Photo(Path(file), sha256, subject) for file, sha256, subject in rows]


def as_ranges(rows: pl.Series) -> str:
    """Rising row numbers in short, such as ``2-5,9``."""
    numbers = rows.cast(pl.Int64).to_numpy()
    first = numbers[np.diff(numbers, prepend=-2) != 1].tolist()
    last = numbers[np.diff(numbers, append=-2) != 1].tolist()
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(first, last, strict=True))


def in_ranges(rows: pl.Series, ranges: str) -> pl.Series:
    """Which of the ``rows`` are in ranges that ``as_ranges`` wrote."""
    bounds = [part.split("-") for part in ranges.split(",") if part]
    edges = [edge for ends in bounds for edge in (int(ends[0]), int(ends[-1]) + 1)]
    return pl.Series(np.searchsorted(edges, rows.to_numpy(), side="right") % 2 == 1)


def system_of(options: SystemOptions) -> System:
    """The system that the options name, which must give embeddings."""
    return with_embeddings(_loaded(options))


def with_plugin_loaded(options: SystemOptionsT, checkpoint: Path | None) -> SystemOptionsT:
    """The options with a plug-in in place of its name, since only it can say if it gives lists.

    A ``checkpoint`` is refused for any system that does not.
    """
    system = options.system
    if system is not None and not (isinstance(system, str) and is_pipeline(system)):
        options = options.model_copy(update={"system": _loaded(options)})
    if checkpoint and not is_list_system(options.system):
        has_store = isinstance(options, SourceOptions)
        fix = "Use --store in its place." if has_store else "Drop --checkpoint."
        raise refuse("Only a cloud system keeps a checkpoint.", fix)
    return options


def load_with_own_metric(options: SystemOptions) -> System:
    """The system, for an audit that can compare embeddings only by the system's own metric."""
    system, metric = system_of(options), options.part(SourceOptions).metric
    if metric not in (None, system.metric):
        what = f"{system.name} compares by {system.metric}, and here --metric is for a function."
        raise refuse(what, "Drop --metric.")
    return system


def _loaded(options: SystemOptions) -> System | ListSystem:
    models, detector, metric = options.models, options.detector, options.part(SourceOptions).metric
    assert options.system is not None
    return load_system(options.system, models, detector, options.device, metric, options.name)


def with_measures(
    inputs: Inputs, rows: pl.DataFrame, options: GroupOptions
) -> tuple[Inputs, pl.DataFrame]:
    """The inputs and ``rows`` of their manifest, with a column for each measure that is named.

    Faces are measured as they are embedded, so the inputs then keep those embeddings.
    """
    if inputs.source is None:
        return inputs, rows
    cohort, system = inputs.cohort, inputs.system.name
    may_find_faces = isinstance(inputs.source, Pipeline | Store)
    if not (names := measures_named(cohort, options, system, may_find_faces)):
        return inputs, rows
    frame = cohort.frame.filter(pl.col("_row").is_in(rows["_row"].implode()) | IS_FILLER)
    found = inputs.embed_images(frame, "all")
    texts = {one: found.measures[one] for one in rows["_sha256"] if one in found.measures}
    cohort = with_measure_columns(cohort, texts, names, system)
    rows = rows.join(cohort.frame.select("_row", *names), "_row", "left", maintain_order="left")
    return replace(inputs, cohort=cohort, embedded=(frame["_row"], found)), rows


@dataclass(frozen=True)
class Degraded:
    """The faces under each condition, by its name, and what the page must say of them."""

    conditions: dict[str, Condition]
    faces: dict[str, Faces]
    notes: list[Note]


def degrade(
    inputs: Inputs, faces: Faces, is_probe: pl.Expr, kinds: list[str], seed: int
) -> Degraded:
    """The ``faces`` at each level of each kind. Only the probes are embedded again."""
    if not kinds:
        return Degraded({}, {}, [])
    system = inputs.source
    assert isinstance(system, System)
    levels, probes = levels_of(kinds), faces.frame.filter(is_probe)
    found = embed_degraded(system, photos_of(probes), levels, seed, inputs.central, inputs.progress)
    as_crops = not isinstance(system, Pipeline) and kinds != ["dark"]
    return Degraded(
        {one.name: Condition(description=one.description, kind=DEGRADED) for one in levels},
        {
            one.name: _with_probes(faces, is_probe, Faces.of(probes, embeddings))
            for one, embeddings in zip(levels, found, strict=True)
        },
        [_SIMULATED, _AS_CROPS] if as_crops else [_SIMULATED],
    )


def _with_probes(faces: Faces, is_probe: pl.Expr, probes: Faces) -> Faces:
    """The faces in their order, with these embeddings in place of the probes' own."""
    others = faces.where(~is_probe)
    # Only the rows in use are copied, since a store may hold a great many more.
    usable = [one.where(EMBEDDED) for one in (others, probes)]
    parts = [one.vectors[one.rows] for one in usable if len(one)]
    frame = pl.concat([others.frame, probes.frame]).with_columns(
        _vector=pl.when(EMBEDDED).then(EMBEDDED.cum_sum().cast(pl.Int64) - 1)
    )
    frame = faces.frame.select("_row").join(frame, "_row", maintain_order="left")
    return Faces(frame, np.concatenate(parts) if parts else faces.vectors[:0])
