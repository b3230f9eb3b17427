"""Warnings, for above the figures, that embeddings may not be of the people they are filed under.

A picture may show a bystander. A pipeline may write one placeholder wherever it fails. A model may
have collapsed, and give everyone the same embedding but for rounding.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from faceaudit.core.grouping import Grouping
from faceaudit.core.sources.faces import EMBEDDED, Faces
from faceaudit.embedding_metrics import EmbeddingMetric
from faceaudit.inputs.embeddings import alike
from faceaudit.notes import Note, for_board, for_referee

_SHARED = "shared_embedding"
_MANY = 3  # people
_SAMPLED = 500
_BLOCK = 8192
_FEW_DIMENSIONS = 8
"""In fewer, some of many sound embeddings are close by chance."""
_GROUPS_ABOVE = 4
"""So many of a factor's worst groups stand above the figures, and the rest among the notes."""


def _warning(note: Note) -> Note:
    return replace(note, source="slip")


def fingerprints(faces: Faces) -> pl.Series:
    """A number for each face, which is the same for the very same embedding."""
    vectors = np.asarray(faces.vectors)
    return pl.Series([hash(vectors[row].tobytes()) for row in faces.rows.tolist()], dtype=pl.Int64)


def shared_embeddings(faces: Faces, metric: EmbeddingMetric, *, fillers: bool) -> list[Note]:
    """Warn if many people have one embedding. Fillers are judged by a sample."""
    faces = faces.where(EMBEDDED)
    if len(faces) < 2:
        return []
    # A face with no subject is a person of its own.
    person = pl.col("subject").rank("dense").cast(pl.Int64).fill_null(-pl.int_range(pl.len()))
    people, rows = faces.frame.select(person).to_series(), faces.rows
    shared = np.zeros(len(rows), np.bool_)
    if not fillers:
        marks = pl.DataFrame({"person": people, "mark": fingerprints(faces)})
        shared |= marks.select(pl.col("person").n_unique().over("mark") >= _MANY)[:, 0].to_numpy()

    some = np.sort(np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLED), False))
    sample = faces.vectors[rows[some]]
    close, whose = alike(sample, sample, metric), people.to_numpy()[some]
    centre = int((close & (whose[:, None] != whose)).sum(axis=1).argmax())
    sharing, everyone = len(set(whose[close[centre]])), len(set(whose))
    by_chance = everyone // 2 if sample.shape[1] < _FEW_DIMENSIONS else 0
    if sharing >= max(_MANY, by_chance) or (everyone > 1 and close[centre].all()):
        for start in range(0, len(rows), _BLOCK):
            block = faces.vectors[rows[start : start + _BLOCK]]
            shared[start : start + _BLOCK] |= alike(block, sample[[centre]], metric)[:, 0]
    if not shared.any():
        return []
    note = for_board(
        _SHARED,
        "For the {whose}, {n:,} of the {images:,} {which}, of {people:person/people}, have an "
        "embedding that other people have too, but for rounding. It is a placeholder, or the "
        "model has collapsed, so their scores say nothing about their faces.",
        "Give a row of NaN where no face was found, and check the model's weights and its input.",
        whose="model",
        n=int(shared.sum()),
        images=len(rows),
        which="fillers" if fillers else "images",
        people=people.filter(shared).n_unique(),
    )
    return [_warning(note)]


def about_control(notes: Iterable[Note]) -> list[Note]:
    """The warnings of shared embeddings among a control model's notes, as said of the control."""
    return [replace(n, facts={**n.facts, "whose": "control"}) for n in notes if n.kind == _SHARED]


def several_faces(
    images: pl.DataFrame, grouping: Grouping, min_group: int, *, central: bool
) -> Iterator[Note]:
    """Count the ``images`` that are marked ``_several``, in all and in each group with a rate."""
    if not (total := int(images["_several"].sum())):
        return
    yield _warning(
        for_board(
            "several_faces",
            "There are several faces in {n:,} of the {images:,} pictures, and the {which} was "
            "scored. Where that is a bystander's, the error is charged to the subject's group.",
            "Crop each such picture to its subject.",
            n=total,
            images=images.height,
            which="central one" if central else "largest",
        )
    )
    wording = "Where {factor} is {group!r}, {n:,} of the {images:,} pictures show several faces."
    images = grouping.apply(images)
    for factor in (name for name in grouping.factors if name in images.columns):
        counts = (
            images.group_by(pl.col(factor).alias("group"))
            .agg(n=pl.sum("_several"), size=pl.len(), people=pl.n_unique("subject"))
            .filter(pl.col("group").is_not_null(), pl.col("n") > 0, pl.col("people") >= min_group)
            .sort(-(pl.col("n") / pl.col("size")), "group")
        )
        for place, (group, n, size, _) in enumerate(counts.iter_rows()):
            note = for_referee(
                "several_faces_in_group", wording, factor=factor, group=group, n=n, images=size
            )
            yield _warning(replace(note, audience="board")) if place < _GROUPS_ABOVE else note
