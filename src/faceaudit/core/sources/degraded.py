"""A manifest's probes again, degraded: the conditions of ``--degrade``."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from faceaudit.core.record import DEGRADED, Condition
from faceaudit.core.sources.embeddings import Inputs, photos_of
from faceaudit.core.sources.faces import EMBEDDED, Faces
from faceaudit.notes import Note, for_board
from faceaudit.progress import Progress
from faceaudit.systems.degrade import levels_of
from faceaudit.systems.embed import embed_degraded


@dataclass(frozen=True)
class Degraded:
    """The faces under each condition, by its name, and what the page must say of them."""

    conditions: dict[str, Condition]
    faces: dict[str, Faces]
    notes: list[Note]


def degrade(
    inputs: Inputs, faces: Faces, is_probe: pl.Expr, kinds: list[str], seed: int, progress: Progress
) -> Degraded:
    """The ``faces`` at each level of each kind. Only the probes are embedded again."""
    if not kinds:
        return Degraded({}, {}, [])
    assert inputs.recogniser is not None
    levels, probes = levels_of(kinds), faces.frame.filter(is_probe)
    found = embed_degraded(
        inputs.recogniser, photos_of(probes), levels, seed, inputs.central, progress
    )
    return Degraded(
        {one.name: Condition(description=one.description, kind=DEGRADED) for one in levels},
        {
            one.name: _with_probes(faces, is_probe, Faces.of(probes, embeddings))
            for one, embeddings in zip(levels, found, strict=True)
        },
        list(_notes(inputs, kinds)),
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


def _notes(inputs: Inputs, kinds: list[str]) -> Iterator[Note]:
    yield for_board(
        "degraded",
        "The degraded conditions are simulated: the same photographs were altered by software. "
        "Real ones may be easier or harder. The headline rates are of the unaltered photographs.",
    )
    if not inputs.finds_faces and kinds != ["dark"]:
        yield for_board(
            "degraded_as_crops",
            "The system does not say where a face is, so each photograph was degraded as if it "
            "were an aligned crop. If the face is smaller than that, the levels are harsher than "
            "stated, and a cover may miss it.",
        )
