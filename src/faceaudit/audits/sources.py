"""A manifest and its fillers as embeddings, from a system, a store or an array."""

import filecmp
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from faceaudit.audits.faces import Faces
from faceaudit.audits.options import SourceOptions
from faceaudit.audits.run import Progress
from faceaudit.errors import Problem, Problems, refuse
from faceaudit.inputs.cohort import Cohort, read_cohort
from faceaudit.inputs.embeddings import Embeddings, read_embeddings
from faceaudit.inputs.manifest import NO_CONTENT, read_filler_images
from faceaudit.metrics import Metric
from faceaudit.results.record import SystemUsed
from faceaudit.systems import Photo, embed_photos, is_store, load_system, open_store

_MOST_SHOWN = 20


@dataclass(frozen=True)
class Source:
    """Where embeddings come from."""

    system: SystemUsed
    metric: Metric
    embed: Callable[[Sequence[Photo]], Embeddings] | None
    """None for an array, which is tied to its manifest."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Fillers:
    """What ``--fillers`` holds. Images have no ``embeddings`` until the source gives them."""

    frame: pl.DataFrame
    embeddings: Embeddings | None = None
    sha256: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Inputs:
    """An audit's inputs, read and checked, with the slow work of embedding still to do."""

    options: SourceOptions
    source: Source
    cohort: Cohort
    fillers: Fillers | None

    @property
    def notes(self) -> list[str]:
        return [
            *self.source.notes,
            *self.cohort.notes,
            *(self.fillers.notes if self.fillers else []),
        ]

    @property
    def hashes(self) -> dict[str, str]:
        """What is known of the inputs' hashes. That of ``images`` covers the manifest's."""
        hashes = {"manifest": self.cohort.manifest.sha256}
        if self.source.embed:
            hashes["images"] = _digest(self.cohort.frame["_sha256"])
        if self.fillers and self.fillers.sha256:
            hashes["fillers"] = self.fillers.sha256
        return hashes

    def embed(self) -> tuple[Faces, list[Faces]]:
        """The manifest's faces, and those of ``--fillers``."""
        if self.options.embeddings:
            found = read_embeddings(self.options.embeddings, manifest=self.cohort.manifest)
        else:
            found = self._embed_images(self.cohort.frame)
        cohort = Faces.of(self.cohort.frame, found)
        if self.fillers is None:
            return cohort, []
        frame = self.fillers.frame
        fillers = Faces.of(frame, self.fillers.embeddings or self._embed_images(frame))
        if not fillers.frame["_vector"].count():
            raise refuse(
                "No filler has a usable face.", "Check it, or drop --fillers.", self.options.fillers
            )
        ours, theirs = cohort.vectors.shape[1], fillers.vectors.shape[1]
        if ours != theirs and cohort.frame["_vector"].count():
            raise refuse(
                f"The fillers' embeddings have {theirs} values each, and the manifest's {ours}.",
                "Embed both with the same system.",
                self.options.fillers,
            )
        return cohort, [fillers]

    def _embed_images(self, frame: pl.DataFrame) -> Embeddings:
        if self.source.embed is None:
            raise refuse(
                "These fillers are images, and --embeddings names no system to embed them.",
                "Give the fillers as a .npy file or a store, from the same system.",
                self.options.fillers,
            )
        return self.source.embed(photos_of(frame))


def read_inputs(options: SourceOptions, progress: Progress, *, need_roles: bool) -> Inputs:
    """Read everything that the options name, and report all its problems at once."""
    if options.manifest is None:
        raise refuse("There is nothing to audit.", "Give a MANIFEST. See --help.")
    problems = Problems()
    source = problems.attempt(lambda: _source(options, progress))
    images = options.embeddings is None and bool(options.system or options.store)
    read = partial(read_cohort, options.manifest, options.subjects)
    cohort = problems.attempt(lambda: read(need_images=images, need_roles=need_roles))
    path = options.fillers
    fillers = problems.attempt(lambda: _fillers(path, source)) if path else None
    if cohort and fillers:
        problems.extend(_overlaps(cohort, fillers.frame, path))
    if (
        fillers
        and path
        and options.embeddings
        and options.embeddings.is_file()
        and filecmp.cmp(path, options.embeddings, shallow=False)
    ):
        problems.append(
            Problem("The fillers are the manifest's own embeddings.", "Give other people's.", path)
        )
    problems.raise_any()
    assert source is not None
    assert cohort is not None
    return Inputs(options, source, cohort, fillers)


def photos_of(frame: pl.DataFrame) -> list[Photo]:
    rows = frame.select("_file", "_sha256", "subject").iter_rows()
    return [Photo(Path(file), sha256, subject) for file, sha256, subject in rows]


def _source(options: SourceOptions, progress: Progress) -> Source:
    if options.embeddings:
        if options.system or options.store:
            raise refuse("--embeddings goes with neither --system nor --store.", "Keep one.")
        if options.metric is None:
            raise refuse(
                "An array does not say how its rows are compared.",
                "Add --metric cosine, l2 or dot, as the system's makers state.",
            )
        return Source(SystemUsed(metric=options.metric), options.metric, None)
    embed: Callable[[Sequence[Photo]], Embeddings]
    if (system := options.system) is not None:
        ready = load_system(system, options.models) if isinstance(system, str) else system
        name, metric, provenance = ready.name, ready.metric, ready.provenance
        report = partial(progress, "Embedding")

        def embed(photos: Sequence[Photo]) -> Embeddings:
            return embed_photos(ready, photos, options.store, report).embeddings

    elif options.store:
        store = open_store(options.store)
        name, metric, provenance, embed = store.name, store.metric, store.provenance, store.lookup
    else:
        raise refuse(
            "No system was named, and an audit is of a named one.",
            "Add --system dlib, --store STORE, or --embeddings FILE --metric NAME.",
        )
    used = options.metric or metric
    notes = [] if used == metric else [f"{name} is built for {metric}, and was tested with {used}."]
    described = SystemUsed(name=name, metric=used, provenance=dict(provenance))
    return Source(described, used, embed, notes)


def _fillers(path: Path, source: Source | None) -> Fillers:
    if path.suffix.lower() in (".npy", ".npz"):
        embeddings = read_embeddings(path)
        nobody = pl.repeat(None, len(embeddings.rows), dtype=pl.String, eager=True)
        return Fillers(nobody.to_frame("subject"), embeddings)
    if not is_store(path):
        images = read_filler_images(path)
        listing = pl.concat([pl.Series([images.sha256]), images.frame["_sha256"]])
        return Fillers(images.frame, None, _digest(listing), images.notes)
    store = open_store(path)
    ours = source.system if source else SystemUsed()
    if ours.name and (store.name, dict(store.provenance)) != (ours.name, ours.provenance):
        raise refuse(
            f"This store was made by {store.name}, with other weights or settings than the "
            f"{ours.name} under audit.",
            "Embed the fillers again with the system under audit.",
            path,
        )
    embeddings, subjects, hashes = store.everything()
    columns = {"subject": subjects, "_sha256": hashes}
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return Fillers(frame, embeddings, _digest(frame["_sha256"]))


def _overlaps(cohort: Cohort, fillers: pl.DataFrame, path: Path | None) -> list[Problem]:
    """Fillers are no probe's mate, so neither a subject nor an image may be on both sides."""
    problems = []
    for column, what in (("subject", "subject"), ("_sha256", "image")):
        if column not in fillers.columns:
            continue
        # Empty files are alike without being the same picture.
        theirs = fillers[column].drop_nulls().replace(NO_CONTENT, None)
        both = cohort.frame.filter(pl.col(column).is_in(theirs.implode()))
        both = both.unique(column, keep="first", maintain_order=True)
        problems += [
            Problem(
                f"This {what} ({row['subject'] if what == 'subject' else row['path']}) is among "
                f"the fillers too, as {both.height:,} of the manifest's are.",
                f"Fillers must be other people: take it out of {path}, or give it another id.",
                cohort.manifest.path,
                row["_row"],
            )
            for row in both.head(_MOST_SHOWN).iter_rows(named=True)
        ]
    return problems


def _digest(hashes: pl.Series) -> str:
    return hashlib.sha256(hashes.str.join("\n").item().encode()).hexdigest()
