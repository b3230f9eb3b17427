"""What ``--fillers`` names: an array, a store, MegaFace features, or images still to embed."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from faceaudit.core.option_groups import SourceOptions
from faceaudit.core.record import SystemUsed
from faceaudit.errors import Problem, refuse
from faceaudit.inputs.embeddings import Embeddings, read_embeddings, read_features
from faceaudit.inputs.manifest import NO_CONTENT, Manifest, is_list, list_paths, read_filler_images
from faceaudit.inputs.tables import row_problems
from faceaudit.memory import InMemory, Input, is_folder
from faceaudit.notes import Note
from faceaudit.systems.store import is_store, open_store


@dataclass(frozen=True)
class Fillers:
    """One row of ``frame`` a filler. Images have no ``embeddings`` until a system gives them."""

    frame: pl.DataFrame
    embeddings: Embeddings | None = None
    sha256: str | None = None
    notes: list[Note] = field(default_factory=list)


def read_fillers(path: Input, options: SourceOptions, system: SystemUsed | None) -> Fillers:
    """The fillers in whichever form ``path`` has. A store must be of the ``system`` under audit."""
    if isinstance(path, InMemory):
        return _images(path) if "path" in path.columns else _nameless(read_embeddings(path))
    if path.suffix.lower() in (".npy", ".npz"):
        return _nameless(read_embeddings(path))
    if is_store(path):
        return _stored(path, system)
    if is_list(path) and (options.filler_features or options.embeddings):
        folder = options.filler_features or options.embeddings
        if not is_folder(folder):
            raise refuse("This list needs its feature files.", "Add --filler-features DIR.", path)
        return _nameless(*read_features(folder, list_paths(path), options.feature_ending))
    if options.embeddings and path.is_dir() and next(path.rglob("*.bin"), None):
        return _nameless(*read_features(path, None, options.feature_ending))
    return _images(path)


def _images(path: Input) -> Fillers:
    images = read_filler_images(path)
    listing = pl.concat([pl.Series([images.sha256]), images.frame["_sha256"]])
    return Fillers(images.frame, None, digest(listing), images.notes)


def _nameless(
    embeddings: Embeddings, notes: list[Note] | None = None, sha256: str | None = None
) -> Fillers:
    """Fillers that are only embeddings, with no subject."""
    nobody = pl.repeat(None, len(embeddings.rows), dtype=pl.String, eager=True)
    return Fillers(nobody.to_frame("subject"), embeddings, sha256, notes or [])


def _stored(path: Path, system: SystemUsed | None) -> Fillers:
    """Everything in a store, with a hash of its subjects, images and embeddings."""
    store = open_store(path)
    theirs = store.name, dict(store.provenance)
    if system and system.name and theirs != (system.name, system.provenance):
        raise refuse(
            f"This store was made by {store.name}, with other weights or settings than the "
            f"{system.name} under audit.",
            "Embed the fillers again with the system under audit.",
            path,
        )
    embeddings, subjects, hashes = store.everything()
    columns = {"subject": subjects, "_sha256": hashes}
    frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    held = [*map(digest, frame.fill_null("")), digest_rows(embeddings)]
    return Fillers(frame, embeddings, digest(pl.Series(held)))


def overlaps(cohort: Manifest, fillers: Fillers, options: SourceOptions) -> list[Problem]:
    """Fillers are no probe's mate, so neither a subject nor an image may be on both sides."""
    path, own = options.fillers, options.embeddings
    if isinstance(path, Path) and isinstance(own, Path) and own.exists() and path.samefile(own):
        return [own_embeddings(path)]

    def shared(column: str) -> pl.DataFrame:
        theirs = fillers.frame.get_column(column, default=pl.Series(dtype=pl.String))
        # Empty files are alike without being the same picture.
        both = pl.col(column).is_in(theirs.implode()) & (pl.col(column) != NO_CONTENT)
        return cohort.frame.filter(both, pl.col(column).is_first_distinct())

    fix = f"Fillers must be other people: take it out of {path}, or give it another id."
    manifest = cohort.path
    return [
        *row_problems(
            manifest,
            shared("subject"),
            lambda row: f"Subject {row['subject']!r} is among the fillers too.",
            fix,
        ),
        *row_problems(
            manifest,
            shared("_sha256"),
            lambda row: f"The image {row['path']!r} is among the fillers too.",
            fix,
        ),
    ]


def own_embeddings(fillers: Input | None) -> Problem:
    what = "The fillers are the manifest's own embeddings."
    return Problem(what, "Give other people's.", fillers)


def digest(hashes: pl.Series) -> str:
    """One hash for a list of them."""
    return hashlib.sha256(hashes.str.join("\n").item().encode()).hexdigest()


def digest_rows(*sets: Embeddings) -> str:
    """The hash of the vectors that were used: a store may hold others, and may grow."""
    sha256 = hashlib.sha256()
    for embeddings in sets:
        rows = embeddings.rows[embeddings.rows >= 0]
        for start in range(0, len(rows), 8192):
            sha256.update(embeddings.vectors[rows[start : start + 8192]].tobytes())
    return sha256.hexdigest()
