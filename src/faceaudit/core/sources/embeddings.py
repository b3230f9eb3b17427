"""A manifest and its fillers as embeddings, from a system, a store or an array.

``read_inputs`` finds every fault that it can before the slow work, which ``Inputs.embed`` does.
Where the options name a measure of the photographs, such as their darkness, ``with_measures`` adds
it to the manifest as a column.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from faceaudit.core.grouping import Grouping, check_names
from faceaudit.core.groups import factors_of
from faceaudit.core.option_groups import (
    AdjustOptions,
    GalleryOptions,
    GroupOptions,
    QualityOptions,
    SourceOptions,
    SystemOptions,
)
from faceaudit.core.record import SystemUsed
from faceaudit.core.sources.faces import Faces
from faceaudit.core.sources.fillers import (
    Fillers,
    digest,
    digest_rows,
    overlaps,
    own_embeddings,
    read_fillers,
)
from faceaudit.core.sources.quality import quality_of
from faceaudit.core.sources.warnings import several_faces, shared_embeddings
from faceaudit.core.transactions import saved_name
from faceaudit.embedding_metrics import EmbeddingMetric
from faceaudit.errors import InputError, Problem, Problems, refuse
from faceaudit.inputs.embeddings import Embeddings, marked_noise, read_embeddings, read_features
from faceaudit.inputs.images import UnreadableImage, read_image
from faceaudit.inputs.manifest import IS_FILLER, Manifest, read_cohort
from faceaudit.inputs.tables import Table
from faceaudit.memory import is_folder
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.progress import Progress
from faceaudit.systems import is_pipeline, load_any, load_system
from faceaudit.systems.batches import Photo
from faceaudit.systems.embed import embed_photos
from faceaudit.systems.pipeline import Pipeline
from faceaudit.systems.protocol import System, is_list_system
from faceaudit.systems.quality import MEASURES, NEED_A_FACE, POSE, as_text, measure_image
from faceaudit.systems.store import Measuring, open_store
from faceaudit.text import listing

SystemOptionsT = TypeVar("SystemOptionsT", bound=SystemOptions)

PROBE = pl.coalesce(saved_name(pl.col("path")), pl.format("row {}", "_row"))

EmbedPhotos = Callable[[Sequence[Photo], Measuring, bool], Embeddings]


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
    system: SystemUsed
    embed_photos: EmbedPhotos | None
    """None for an array, which is tied to its manifest."""
    recogniser: System | None
    """None unless a system is to be run."""
    notes: Sequence[Note]
    cohort: Manifest
    fillers: Fillers | None
    embedded: tuple[pl.Series, Embeddings] | None = None
    """The numbers and embeddings of rows that were embedded early, to be measured."""
    central: bool = False
    """Whether to take the central face of each picture, and not the largest."""

    @property
    def finds_faces(self) -> bool | None:
        """Whether the system says where a face is. None unless a system is to be run."""
        return None if self.recogniser is None else isinstance(self.recogniser, Pipeline)

    @property
    def metric(self) -> EmbeddingMetric:
        assert self.system.metric is not None
        return self.system.metric

    def embed(self, wanted: pl.Series | None = None) -> Embedded:
        """Embed the fillers, and the manifest's rows or just those with the ``wanted`` numbers."""
        keep = pl.lit(True) if wanted is None else pl.col("_row").is_in(wanted.implode())
        frame = self.cohort.frame.with_columns(probe=PROBE)
        notes = [*self.notes, *self.cohort.notes]
        hashes = {"manifest": self.cohort.sha256}
        given, looked_up = self.options.embeddings, []
        if is_folder(given):
            frame = frame.filter(keep)
            found, more, hashes["embeddings"] = self._read_features(given, frame["path"])
            notes += more
        elif given:
            found = read_embeddings(given, manifest=self.cohort)
        else:
            frame = frame.filter(keep)
            found, hashes["images"] = self._embed_cohort(frame), digest(frame["_sha256"])
            looked_up.append(found)
        if looked_up or "embeddings" in hashes:
            hashes["rows"] = as_ranges(frame["_row"])
        notes += _second_detector(found, "in the manifest")
        several = [frame["_row"][at] for at, n in enumerate(found.faces) if n and n > 1]
        central = found.central
        if self.central and looked_up and not central:
            notes.append(
                for_board(
                    "no_central_face",
                    "These pairs label each picture's central face, but the system or its store "
                    "does not say where the faces are, so the system's own choice was scored.",
                    "For a built-in system, give --system beside --store.",
                )
            )
        cohort, fillers, marked = Faces.of(frame, found).where(keep), [], marked_noise(found)
        if self.fillers:
            found = self.fillers.embeddings or self._embed_images(self.fillers.frame)
            fillers, marked = [Faces.of(self.fillers.frame, found)], marked + marked_noise(found)
            looked_up += [] if self.fillers.embeddings else [found]
            self._check_fit(cohort, *fillers)
            notes += [*self.fillers.notes, *_second_detector(found, "of fillers")]
            hashes |= {"fillers": self.fillers.sha256} if self.fillers.sha256 else {}
        if self.options.store:
            hashes["store"] = digest_rows(*looked_up)
        notes += shared_embeddings(cohort, self.metric, fillers=False)
        for faces in fillers:
            notes += shared_embeddings(faces, self.metric, fillers=True)
        embedded = Embedded(cohort, fillers, notes, hashes, marked, several, central)
        embedded.check_metric(self.metric)
        return embedded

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

    def _embed_cohort(self, frame: pl.DataFrame) -> Embeddings:
        if self.embedded and self.embedded[0].equals(frame["_row"]):
            return self.embedded[1]
        # A store takes the measures now, so that a later audit can name them with the store alone.
        return self._embed_images(frame, "new" if self.options.store else "none")

    def _embed_images(self, frame: pl.DataFrame, measure: Measuring = "none") -> Embeddings:
        if self.embed_photos is None:
            raise refuse(
                "These fillers are images, and --embeddings names no system to embed them.",
                "Give the fillers as a .npy file or a store, from the same system.",
                self.options.fillers,
            )
        return self.embed_photos(photos_of(frame), measure, self.central)


def read_inputs(
    options: SourceOptions, progress: Progress, *, need_roles: bool, manifest: Table | None = None
) -> Inputs:
    """Read everything that the options name, and report all its problems at once.

    A study whose ``manifest`` has a layout of its own reads that itself.
    """
    assert options.manifest is not None
    problems = Problems()
    source = problems.attempt(lambda: _source(options, progress))
    images = options.embeddings is None and bool(options.given("system", "store"))
    read = partial(read_cohort, manifest or options.manifest, options.subjects)
    cohort = problems.attempt(lambda: read(need_images=images, need_roles=need_roles))
    fillers = None
    if options.fillers:
        system = source[0] if source else None
        fillers = problems.attempt(partial(read_fillers, options.fillers, options, system))
    if cohort and fillers:
        problems += overlaps(cohort, fillers, options)
    problems.raise_any()
    assert source is not None
    assert cohort is not None
    return Inputs(options, *source, cohort, fillers)


def _source(
    options: SourceOptions, progress: Progress
) -> tuple[SystemUsed, EmbedPhotos | None, System | None, list[Note]]:
    """Whose embeddings are audited, what gives them, the system to be run, and notes."""
    if options.embeddings:
        return SystemUsed(metric=options.metric), None, None, []
    embed: EmbedPhotos
    recogniser = None
    if options.system is not None:
        recogniser = ready = load_system(*_how_to_load(options))
        name, metric, provenance = ready.name, ready.metric, ready.provenance

        def embed(photos: Sequence[Photo], measure: Measuring, central: bool) -> Embeddings:
            store, size = options.store, options.batch_size
            return embed_photos(ready, photos, store, progress, measure, central, size)

    else:
        assert options.store is not None
        store = open_store(options.store)
        name, metric, provenance, embed = store.name, store.metric, store.provenance, store.lookup
    used = options.metric or metric
    wording = "{system} is built for {metric}, and was tested with {used}."
    note = for_board("other_metric", wording, system=name, metric=metric, used=used)
    system = SystemUsed(name=name, metric=used, provenance=dict(provenance))
    return system, embed, recogniser, [] if used == metric else [note]


def _second_detector(found: Embeddings, which: str) -> list[Note]:
    """A note of how many faces only the second detector found, if there were any."""
    if not found.by_second_detector:
        return []
    return [
        for_referee(
            "second_detector",
            "The second detector found the face in {n:,} of the {images:,} images {which}, where "
            "the first found none.",
            n=found.by_second_detector,
            images=len(found.rows),
            which=which,
        )
    ]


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


def with_plugin_loaded(options: SystemOptionsT, checkpoint: Path | None) -> SystemOptionsT:
    """The options with a plug-in in place of its name, since only it can say if it gives lists.

    A ``checkpoint`` is refused for any system that does not.
    """
    system = options.system
    if system is not None and not (isinstance(system, str) and is_pipeline(system)):
        options = options.model_copy(update={"system": load_any(*_how_to_load(options))})
    if checkpoint and not is_list_system(options.system):
        has_store = isinstance(options, SourceOptions)
        fix = "Use --store in its place." if has_store else "Drop --checkpoint."
        raise refuse("Only a cloud system keeps a checkpoint.", fix)
    return options


def load_with_own_metric(options: SystemOptions) -> System:
    """The system, for an audit that can compare embeddings only by the system's own metric."""
    system, metric = load_system(*_how_to_load(options)), options.part(SourceOptions).metric
    if metric not in (None, system.metric):
        what = f"{system.name} compares by {system.metric}, and here --metric is for a function."
        raise refuse(what, "Drop --metric.")
    return system


def _how_to_load(
    options: SystemOptions,
) -> tuple[Any, Path | None, str | None, str, EmbeddingMetric | None, str | None]:
    metric = options.part(SourceOptions).metric
    return options.system, options.models, options.detector, options.device, metric, options.name


def with_measures(
    inputs: Inputs, rows: pl.DataFrame, options: GroupOptions
) -> tuple[Inputs, pl.DataFrame]:
    """The inputs and ``rows`` of their manifest, with a column for each measure that is named.

    Faces are measured as they are embedded, so the inputs then keep those embeddings.
    """
    if inputs.embed_photos is None or not (names := _measures_named(inputs.cohort, options)):
        return inputs, rows
    if inputs.finds_faces is False:
        _refuse_unmeasurable(
            [name for name in names if name in NEED_A_FACE], inputs.system.name, False
        )
    frame = inputs.cohort.frame.filter(pl.col("_row").is_in(rows["_row"].implode()) | IS_FILLER)
    found = inputs.embed_photos(photos_of(frame), "all", inputs.central)
    texts = {sha256: found.measures.get(sha256) for sha256 in rows["_sha256"]}
    values = _measure_columns(rows, texts, list(MEASURES))
    known = [name for name in MEASURES if values[name].count()]
    boxed = "face_size" in known
    if known:
        _refuse_unmeasurable(
            [name for name in names if name not in known], inputs.system.name, boxed
        )
    cohort = _with_measure_columns(inputs.cohort, texts, names, whole=bool(known) and not boxed)
    inputs = replace(inputs, cohort=cohort, embedded=(frame["_row"], found))
    return inputs, rows.with_columns(*values.select(names))


def with_image_measures(
    cohort: Manifest, options: GroupOptions, system: str, progress: Progress
) -> Manifest:
    """The manifest with the named measures of its whole probes, for a system that gives lists."""
    if not (names := _measures_named(cohort, options)):
        return cohort
    _refuse_unmeasurable([name for name in names if name in NEED_A_FACE], system, False)
    files = dict(cohort.frame.filter(role="probe").select("_sha256", "_file").iter_rows())
    texts: dict[str, str | None] = {}
    for sha256, file in files.items():
        try:
            texts[sha256] = as_text(measure_image(read_image(Path(file))))
        except UnreadableImage:
            texts[sha256] = None
        progress("Measuring", len(texts), len(files))
    return _with_measure_columns(cohort, texts, names, whole=True)


def with_quality(cohort: Manifest, rows: pl.DataFrame, options: GroupOptions) -> pl.DataFrame:
    """``rows`` of a manifest with the quality of each, if one is asked for. Measure them first."""
    if not (name := options.part(QualityOptions).quality):
        return rows
    return rows.with_columns(quality_of(Table(cohort.path, rows), name, cohort.attributes))


def _measures_named(cohort: Manifest, options: GroupOptions) -> list[str]:
    """The measures that the options name. A column of the user's own comes first."""
    others = [*options.part(GalleryOptions).environment, *options.part(AdjustOptions).adjust_for]
    named = factors_of(
        [*options.by, *others, *filter(None, [options.part(QualityOptions).quality])]
    )
    names = [name for name in named if name in MEASURES and name not in cohort.attributes]
    if names:  # A mistyped name is refused before the slow work.
        check_names([*cohort.attributes, *names], options, others)
    return names


def _measure_columns(
    rows: pl.DataFrame, texts: Mapping[str, str | None], names: list[str]
) -> pl.DataFrame:
    """The named measures of each row, from the text that is kept for each image's hash."""
    text = pl.Series([texts.get(sha256) for sha256 in rows["_sha256"]], dtype=pl.String)
    return pl.DataFrame(
        {name: text.str.extract(rf" {name}=(\S+)").cast(pl.Float64) for name in names}
    )


def _with_measure_columns(
    cohort: Manifest, texts: Mapping[str, str | None], names: list[str], *, whole: bool
) -> Manifest:
    """The manifest with the named measures as attributes, and a note of what they mean."""
    where = "the whole of each probe, as the system does not say where the face is"
    caution = " Darker skin reaches black sooner, so dark can go with skin tone."
    note = for_referee(
        "measures",
        "Measured from {where}: {meanings}." + (caution if "dark" in names else ""),
        where=where if whole else "the face in each probe",
        meanings="; ".join(f"{name} is {MEASURES[name]}" for name in names),
    )
    return replace(
        cohort,
        frame=cohort.frame.with_columns(*_measure_columns(cohort.frame, texts, names)),
        attributes=[*cohort.attributes, *names],
        notes=[*cohort.notes, note],
    )


def _refuse_unmeasurable(names: Sequence[str], system: str | None, boxed: bool) -> None:
    """Refuse these measures. ``boxed`` says that the system does tell where a face is."""

    def problem(name: str) -> Problem:
        own = f"or give the manifest a column {name} of your own."
        if boxed and name in POSE:
            return Problem(
                f"{name} is measured from landmarks, and {system} has none with this detector.",
                f"Embed with --detector yunet, mtcnn or scrfd, {own}",
            )
        whole = listing([other for other in MEASURES if other not in NEED_A_FACE])
        return Problem(
            f"{name} cannot be measured, since {system} does not say where the face is.",
            f"Choose among {whole}, which are then of the whole image, {own}",
        )

    Problems(map(problem, names)).raise_any()
