"""The way from a manifest, a system and fillers to embedded faces, which every study takes.

``Inputs`` finds every fault that it can before the slow work. A study may then ``keep`` only some
of the rows, and ``measure`` their photographs, before it has them embedded.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from faceaudit.core.grouping import Grouping
from faceaudit.core.option_groups import (
    DegradeOptions,
    GalleryOptions,
    GroupOptions,
    QualityOptions,
    ResultOptions,
    SourceOptions,
    SystemOptions,
)
from faceaudit.core.provenance import Origin, as_ranges, digest, digest_rows
from faceaudit.core.record import DEGRADED, Condition, Intake, SystemUsed
from faceaudit.core.sources.faces import (
    EMBEDDED,
    Faces,
    check_against_metric,
    check_noise,
    intake,
    several_faces,
    shared_embeddings,
    usable,
)
from faceaudit.core.sources.fillers import filler_sets, overlaps, own_embeddings, read_fillers
from faceaudit.core.sources.quality import (
    measure_columns,
    measure_probes,
    measures_named,
    quality_of,
)
from faceaudit.core.transactions import saved_name
from faceaudit.errors import InputError, Problem, Problems, refuse
from faceaudit.inputs.embeddings import Embeddings, read_embeddings, read_features
from faceaudit.inputs.manifest import IS_FILLER, read_cohort
from faceaudit.inputs.tables import ROW, Table
from faceaudit.memory import EmbeddingMetric, is_folder
from faceaudit.notes import Note, Progress, for_board, for_referee
from faceaudit.systems import is_pipeline, load_system
from faceaudit.systems.batches import Photo
from faceaudit.systems.degrade import levels_of
from faceaudit.systems.embed import embed_degraded, embed_photos
from faceaudit.systems.pipeline import Pipeline
from faceaudit.systems.protocol import (
    ListSystem,
    System,
    check_permitted,
    is_list_system,
    with_checkpoint,
    with_embeddings,
)
from faceaudit.systems.store import Measuring, Store, open_store

Source = System | ListSystem | Store | None
"""What recognises a photograph. None for an array or feature files, which name no system."""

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


class Inputs:
    """A study's manifest, fillers and system. All their problems are reported at once.

    ``changes`` stand in for source options, as where a study calls its manifest a watchlist.
    ``load`` gives the system, for a study that has its own way to load it.
    """

    def __init__(
        self,
        options: GroupOptions,
        progress: Progress,
        *,
        need_roles: bool = False,
        load: Callable[[], System | ListSystem] | None = None,
        **changes: Any,
    ) -> None:
        self._options, self.progress = options, progress
        self._given = given = options.part(SourceOptions, **changes)
        assert given.manifest is not None
        problems = Problems()
        self.source: Source = None
        if given.system is not None:
            self.source = problems.attempt(load or partial(system_of, given))
        elif given.store:
            self.source = problems.attempt(partial(open_store, given.store))
        read = partial(read_cohort, given.manifest, given.subjects, need_roles=need_roles)
        cohort, extra = problems.attempt(lambda: read(need_images=not given.embeddings)), None
        system = None if is_list_system(self.source) else self.system
        if given.fillers:
            extra = problems.attempt(partial(read_fillers, given.fillers, given, system))
        if extra and extra.embeddings and not system:
            what = f"These fillers are embeddings, and {self.system.name} enrols only images."
            problems.append(Problem(what, "Give a folder or manifest of images.", given.fillers))
        elif cohort and extra:
            problems += overlaps(cohort, extra, given)
        problems.raise_any()
        assert cohort is not None

        self.cohort = self._whole = cohort
        """The manifest, with the rows that are kept and whatever was measured of them."""
        self.extra = extra
        """What ``--fillers`` names."""
        self.central = False
        """Whether to take the central face of each picture, and not the largest."""
        self.hashes = {"manifest": cohort.sha256}
        self.hashes |= {"fillers": extra.sha256} if extra and extra.sha256 else {}
        self.notes = [*self._other_metric(), *cohort.notes, *(extra.notes if extra else [])]
        self.intake: list[Intake] = []
        self.conditions: dict[str, Condition] = {}
        self._to_embed = cohort.frame
        self._found: Embeddings | None = None
        self._thresholds: list[float] = getattr(options, "threshold", [])
        if system:
            check_against_metric(self._thresholds, self.metric)
        self.fillers: list[pl.DataFrame] = []
        """Each set of them with its attributes, if the study draws galleries."""
        if isinstance(options, GalleryOptions):
            self.fillers = filler_sets(cohort, extra, options)

    @property
    def system(self) -> SystemUsed:
        return system_used(self.source, self._given.metric)

    @property
    def metric(self) -> EmbeddingMetric:
        assert self.system.metric is not None
        return self.system.metric

    @property
    def people(self) -> pl.DataFrame:
        """The rows of the people who are tested."""
        return self.cohort.frame.filter(~IS_FILLER)

    @property
    def origin(self) -> Origin:
        """To be asked for last, since each step may add to it."""
        return Origin(self.system, self.hashes, self.intake, self.notes)

    def keep(self, people: pl.DataFrame, *, fillers: bool = True) -> None:
        """Test only these rows, in this order. No other is embedded, but for the ``fillers``."""
        self.cohort = replace(self.cohort, frame=people)
        self._to_embed = self._whole.frame.filter(_among(people) | (IS_FILLER & fillers))

    def measure(self) -> None:
        """Give the rows a column for each measure that the options name, and for their quality.

        Faces are measured as they are embedded, so this may be where the slow work is done.
        """
        cohort, source, system = self.cohort, self.source, self.system.name
        may_find_faces = isinstance(source, Pipeline | Store)
        if system and (names := measures_named(cohort, self._options, system, may_find_faces)):
            if is_list_system(source):
                texts = measure_probes(cohort, self.progress)
            else:
                self._found = self._embed_images(self._to_embed, "all")
                texts = self._found.measures
            columns, note = measure_columns(cohort, texts, names, system)
            frame, attributes = cohort.frame.with_columns(columns), [*cohort.attributes, *names]
            cohort = replace(cohort, frame=frame, attributes=attributes)
            self.notes.append(note)
        if name := self._options.part(QualityOptions).quality:
            quality = quality_of(Table(cohort.path, cohort.frame), name, cohort.attributes)
            cohort = replace(cohort, frame=cohort.frame.with_columns(quality))
        self.cohort = cohort

    def embed(
        self, role: str | None = None, also_metric: EmbeddingMetric | None = None
    ) -> tuple[Faces, list[Faces]]:
        """The people's faces; and the manifest's fillers, then those of ``--fillers``.

        The people's images are counted under this ``role``, or else under their own.
        """
        self._found, listed = self._embed_manifest()
        sets, looked_up = [listed], [self._found]
        if extra := self.extra:
            theirs = extra.embeddings or self._embed_images(extra.frame, "none")
            looked_up += [] if extra.embeddings else [theirs]
            sets.append(Faces.of(extra.frame, theirs))
            self._check_fit(*sets)
            self.notes += _second_detector(theirs, "of fillers")
        if self._given.store:
            self.hashes["store"] = digest_rows(*looked_up)
        for faces in sets:
            self.notes += shared_embeddings(faces, self.metric, fillers=faces is not listed)
        for metric in filter(None, (self.metric, also_metric)):
            check_noise(sets, metric)
        check_against_metric(self._thresholds, self.metric, sets)

        own = listed.frame.select(ROW, "probe", "_vector", "_reason")
        rows = self.people.drop("probe", strict=False).join(own, ROW, maintain_order="left")
        fillers = [listed.where(IS_FILLER), *sets[1:]]
        self.intake = intake(rows, [faces.frame for faces in fillers], role)
        if self.fillers:
            fillers = list(map(Faces.described_by, fillers, self.fillers))
        return replace(listed, frame=rows), fillers

    def bystanders(self, grouping: Grouping) -> list[Note]:
        """The warnings about those of the people's pictures that show several faces."""
        assert self._found is not None
        crowded = [at for at, faces in enumerate(self._found.faces) if faces and faces > 1]
        marked = self.people.with_columns(_several=_among(self._to_embed.select(ROW)[crowded]))
        min_group = self._options.part(ResultOptions).min_group
        return list(several_faces(marked, grouping, min_group, central=self._found.central))

    def degrade(self, faces: Faces, is_probe: pl.Expr) -> dict[str, Faces]:
        """The ``faces`` under each of the ``conditions`` that ``--degrade`` adds.

        Only the probes are embedded again.
        """
        if not (kinds := self._options.part(DegradeOptions).degrade):
            return {}
        system, seed = self.source, self._options.part(ResultOptions).seed
        assert isinstance(system, System)
        levels, probes, degraded = levels_of(kinds), faces.frame.filter(is_probe), {}
        found = embed_degraded(system, photos_of(probes), levels, seed, self.central, self.progress)
        for level, embeddings in zip(levels, found, strict=True):
            self.conditions[level.name] = Condition(description=level.description, kind=DEGRADED)
            degraded[level.name] = _with_probes(faces, is_probe, Faces.of(probes, embeddings))
        as_crops = not isinstance(system, Pipeline) and kinds != ["dark"]
        self.notes += [_SIMULATED, _AS_CROPS] if as_crops else [_SIMULATED]
        return degraded

    def _other_metric(self) -> Iterator[Note]:
        if (own := system_used(self.source).metric) and own != self.metric:
            said = "{system} is built for {metric}, and was tested with {used}."
            name = self.system.name
            yield for_board("other_metric", said, system=name, metric=own, used=self.metric)

    def _embed_manifest(self) -> tuple[Embeddings, Faces]:
        """The rows to embed, in the manifest's order, which is the order that is hashed."""
        given, frame = self._given, self._to_embed.with_columns(probe=PROBE)
        if is_folder(given.embeddings):
            paths, ending = frame["path"].to_list(), given.feature_ending
            found, notes, self.hashes["embeddings"] = read_features(given.embeddings, paths, ending)
            self.notes += notes
        elif given.embeddings:  # An array has every row, and is hashed whole.
            found = read_embeddings(given.embeddings, manifest=self._whole)
            whole = Faces.of(self._whole.frame.select(ROW), found)
            return found, whole.where(_among(frame)).described_by(frame)
        else:
            # A store takes the measures now, so that a later audit can name them with it alone.
            found = self._found or self._embed_images(frame, "new" if given.store else "none")
            self.hashes["images"] = digest(frame["_sha256"])
            self.notes += [_NO_CENTRAL_FACE] if self.central and not found.central else []
            self.notes += _second_detector(found, "in the manifest")
        self.hashes["rows"] = as_ranges(frame[ROW])
        return found, Faces.of(frame, found)

    def _embed_images(self, frame: pl.DataFrame, measure: Measuring) -> Embeddings:
        """Embed the images of some rows, or look them up in the store."""
        source, given = self.source, self._given
        if isinstance(source, Store):
            return source.lookup(photos_of(frame), measure, self.central)
        if not isinstance(source, System):
            raise refuse(
                "These fillers are images, and --embeddings names no system to embed them.",
                "Give the fillers as a .npy file or a store, from the same system.",
                given.fillers,
            )
        photos, size = photos_of(frame), given.batch_size
        return embed_photos(source, photos, given.store, self.progress, measure, self.central, size)

    def _check_fit(self, listed: Faces, fillers: Faces) -> None:
        """Refuse fillers that have no face, are the manifest's own, or are another system's."""
        path = self._given.fillers
        if not fillers.frame["_vector"].count():
            raise refuse("No filler has a usable face.", "Check them, or give others.", path)
        if self._given.embeddings and np.array_equal(listed.vectors, fillers.vectors, True):
            raise InputError(own_embeddings(path))
        ours, theirs = listed.vectors.shape[1], fillers.vectors.shape[1]
        if ours != theirs and listed.frame["_vector"].count():
            raise refuse(
                f"The fillers' embeddings have {theirs} values each, and the manifest's {ours}.",
                "Embed both with the same system.",
                path,
            )


def _among(rows: pl.DataFrame) -> pl.Expr:
    """Whether a row of the manifest is one of these."""
    return pl.col(ROW).is_in(rows[ROW].implode())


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


def _with_probes(faces: Faces, is_probe: pl.Expr, probes: Faces) -> Faces:
    """The faces in their order, with these embeddings in place of the probes' own."""
    others = faces.where(~is_probe)
    # Only the rows in use are copied, since a store may hold a great many more.
    parts = [one.vectors[one.rows] for one in usable([others, probes])]
    frame = pl.concat([others.frame, probes.frame]).with_columns(
        _vector=pl.when(EMBEDDED).then(EMBEDDED.cum_sum().cast(pl.Int64) - 1)
    )
    frame = faces.frame.select("_row").join(frame, "_row", maintain_order="left")
    return Faces(frame, np.concatenate(parts) if parts else faces.vectors[:0])


def photos_of(frame: pl.DataFrame) -> list[Photo]:
    """A manifest's rows as a system or a store takes them."""
    rows = frame.select("_file", "_sha256", "subject").iter_rows()
    return [Photo(Path(file), sha256, subject) for file, sha256, subject in rows]


def system_of(options: SystemOptions) -> System:
    """The system that the options name, which must give embeddings."""
    return with_embeddings(_loaded(options))


def any_system_of(
    options: SystemOptions, allow_upload: bool, checkpoint: Path | None
) -> System | ListSystem:
    """The system, for a study that can also use candidate lists.

    One that gives those must be permitted to run. It carries on from the ``checkpoint``.
    """
    # A built-in system is known by its name to keep no checkpoint, even if its weights are missing.
    if not (checkpoint and isinstance(options.system, str) and is_pipeline(options.system)):
        system = _loaded(options)
        if is_list_system(system):
            check_permitted(system, allow_upload)
            return with_checkpoint(system, checkpoint)
        if not checkpoint:
            return system
    has_store = isinstance(options, SourceOptions)
    fix = "Use --store in its place." if has_store else "Drop --checkpoint."
    raise refuse("Only a cloud system keeps a checkpoint.", fix)


def _loaded(options: SystemOptions) -> System | ListSystem:
    """Only a study of a manifest can compare embeddings by another metric than the system's."""
    models, detector, metric = options.models, options.detector, options.part(SourceOptions).metric
    system = load_system(options.system, models, detector, options.device, metric, options.name)
    own = system_used(system).metric
    if metric and own and metric != own and not isinstance(options, SourceOptions):
        what = f"{system.name} compares by {own}, and here --metric is for a function."
        raise refuse(what, "Drop --metric.")
    return system


def system_used(source: Source, metric: EmbeddingMetric | None = None) -> SystemUsed:
    """What the record says of a system. Its embeddings may be compared by another ``metric``."""
    if source is None:
        return SystemUsed(metric=metric)
    own = source.metric if isinstance(source, System | Store) else None
    return SystemUsed(name=source.name, metric=metric or own, provenance=dict(source.provenance))
