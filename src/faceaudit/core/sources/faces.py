"""Rows of a manifest with their embeddings, their scores, and checks that those can be trusted.

A threshold may be on another scale than the scores. And embeddings may not be of the people they
are filed under: a picture may show a bystander, a pipeline may write one placeholder wherever it
fails, and a model may have collapsed, and give everyone the same embedding but for rounding.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faceaudit.core.grouping import Grouping
from faceaudit.core.record import Intake
from faceaudit.errors import InputError, Problem, refuse
from faceaudit.inputs.embeddings import Embeddings, alike, marked_noise
from faceaudit.memory import EmbeddingMetric
from faceaudit.notes import Note, for_board, for_referee
from faceaudit.search import Gallery, sign_of
from faceaudit.search.score import pair_scores

EMBEDDED = pl.col("_vector").is_not_null()
_PERSON = pl.col("subject").rank("dense").cast(pl.Int64).fill_null(-pl.int_range(pl.len()))
"""A number for each subject. A face with none is a person of its own."""

_ROUNDING = 1.001
"""Room for rounding in the bounds of a score."""
_SHARED = "shared_embedding"
_MANY = 3  # people
_SAMPLED = 500
_BLOCK = 8192
_FEW_DIMENSIONS = 8
"""In fewer, some of many sound embeddings are close by chance."""
_GROUPS_ABOVE = 4
"""So many of a factor's worst groups stand above the figures, and the rest among the notes."""


@dataclass(frozen=True, eq=False)
class Faces:
    """``frame`` has ``_vector``, each face's row in ``vectors``, or else a ``_reason``."""

    frame: pl.DataFrame
    vectors: NDArray[np.floating[Any]]

    @classmethod
    def of(cls, frame: pl.DataFrame, embeddings: Embeddings) -> Self:
        """The rows of ``frame``, each with its item of ``embeddings``."""
        reasons = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
        if embeddings.reasons:
            lost = sorted(embeddings.reasons)
            reasons.scatter(lost, [embeddings.reasons[item] for item in lost])
        rows = pl.Series(embeddings.rows).replace(-1, None)
        return cls(frame.with_columns(_vector=rows, _reason=reasons), embeddings.vectors)

    def __len__(self) -> int:
        return self.frame.height

    def where(self, *conditions: pl.Expr, **values: str) -> Self:
        """Those faces whose rows meet the conditions, as in a polars filter."""
        return replace(self, frame=self.frame.filter(*conditions, **values))

    def described_by(self, frame: pl.DataFrame) -> Self:
        """The same faces, with another table's row for each."""
        return replace(self, frame=frame.with_columns(*self.frame["_vector", "_reason"]))

    def grouped(self, grouping: Grouping) -> Self:
        """The same faces, with each factor's values replaced by their groups."""
        return replace(self, frame=grouping.apply(self.frame))

    @property
    def rows(self) -> NDArray[np.int64]:
        """Each face's row in ``vectors``. Every face must have one."""
        return self.frame["_vector"].to_numpy()

    def gallery(self) -> Gallery:
        """The faces as candidates: one for each subject, and one for each face without."""
        if not self.frame["subject"].drop_nulls().is_duplicated().any():
            return Gallery(self.vectors, self.rows)
        return Gallery(self.vectors, self.rows, self.frame.select(_PERSON).to_series().to_numpy())


def usable(sets: Iterable[Faces], *conditions: pl.Expr) -> list[Faces]:
    """The faces that have an embedding and meet the conditions. A set with none is left out."""
    return [kept for faces in sets if len(kept := faces.where(EMBEDDED, *conditions))]


def scores_between(
    first: Faces, a: pl.Series, second: Faces, b: pl.Series, metric: EmbeddingMetric
) -> pl.Series:
    """The score of each pair of places in two sets; null where either face has no embedding."""
    ours, theirs = first.frame["_vector"], second.frame["_vector"]
    rows = pl.DataFrame({"a": ours.gather(a), "b": theirs.gather(b)})
    at, a, b = rows.with_row_index().drop_nulls()
    found = np.empty(0)
    if len(at):
        found = pair_scores(first.vectors, second.vectors, a.to_numpy(), b.to_numpy(), metric)
    if len(at) == rows.height:
        return pl.Series(found)
    return pl.repeat(None, rows.height, dtype=pl.Float64, eager=True).scatter(at, found)


def closest(candidates: Sequence[pl.DataFrame], metric: EmbeddingMetric) -> pl.DataFrame:
    """Each probe's row with the closest ``score``, from a table for each gallery.

    The earlier gallery wins a tie.
    """
    closeness = [sign_of(metric) * one["score"].to_numpy() for one in candidates]
    probes = candidates[0].height
    rows = np.argmax(closeness, axis=0) * probes + np.arange(probes)
    return pl.concat(candidates, how="diagonal")[pl.Series(rows)]


def intake(people: pl.DataFrame, fillers: list[pl.DataFrame], role: str | None) -> list[Intake]:
    """Each role's images from listed to usable. The ``people`` have one ``role``, or their own."""
    sets = {role: people} if role else {r: people.filter(role=r) for r in ("reference", "probe")}
    sets["filler"] = pl.concat(frame.select("_reason") for frame in fillers)
    counted = []
    for name, images in sets.items():
        lost = dict(sorted(images["_reason"].drop_nulls().value_counts().iter_rows()))
        counted.append(Intake(role=name, listed=images.height, lost=lost))
    return [one for one in counted if one.listed]


def wrong_scale(threshold: float, scale: str) -> Problem:
    """The problem of a threshold that no score can reach. ``scale`` says what scores can be."""
    return Problem(
        f"A threshold of {threshold:g} is on the wrong scale: {scale}.",
        "Give the threshold in the system's own unit, or use --target-fpir.",
    )


def check_against_metric(
    thresholds: list[float], metric: EmbeddingMetric, sets: Sequence[Faces] = ()
) -> None:
    """Refuse a threshold that the metric cannot reach, between these faces if any are given."""
    longest = np.inf
    if thresholds and metric != "cosine":
        longest = max((norm for faces in sets for norm in _longest(faces)), default=np.inf)
    low, high = {
        "cosine": (-1.0, 1.0),
        "l2": (0.0, 2 * longest * _ROUNDING),
        "dot": (-longest * longest * _ROUNDING, longest * longest * _ROUNDING),
    }[metric]
    for threshold in thresholds:
        if not low <= threshold <= high:
            scale = f"{low:.3g} or more" if high == np.inf else f"from {low:.3g} to {high:.3g}"
            raise InputError(wrong_scale(threshold, f"{metric} scores here can only be {scale}"))


def _longest(faces: Faces) -> Iterator[float]:
    """The length of the longest vector in each block of faces."""
    for block in faces.where(EMBEDDED).frame["_vector"].to_frame().iter_slices(_BLOCK):
        vectors = faces.vectors[block["_vector"].to_numpy()].astype(np.float64)
        yield float(np.linalg.norm(vectors, axis=1).max())


def check_noise(sets: Sequence[Faces], metric: EmbeddingMetric) -> None:
    """Refuse a metric under which the mark of a noisy distractor would not set it aside."""
    if metric != "l2" and (marked := sum(marked_noise(faces.vectors) for faces in sets)):
        raise refuse(
            f"{marked:,} embeddings have a 513th value of 100, which marks them as noise under l2 "
            f"but not under {metric}.",
            "Use l2 alone, or features that were not cleaned in this way.",
        )


def fingerprints(faces: Faces) -> pl.Series:
    """A number for each face, which is the same for the very same embedding."""
    vectors = np.asarray(faces.vectors)
    return pl.Series([hash(vectors[row].tobytes()) for row in faces.rows.tolist()], dtype=pl.Int64)


def shared_embeddings(faces: Faces, metric: EmbeddingMetric, *, fillers: bool) -> list[Note]:
    """Warn if many people have one embedding. Fillers are judged by a sample."""
    faces = faces.where(EMBEDDED)
    if len(faces) < 2:
        return []
    people, rows = faces.frame.select(_PERSON).to_series(), faces.rows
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
    note = for_board(
        "several_faces",
        "There are several faces in {n:,} of the {images:,} pictures, and the {which} was "
        "scored. Where that is a bystander's, the error is charged to the subject's group.",
        "Crop each such picture to its subject.",
        n=total,
        images=images.height,
        which="central one" if central else "largest",
    )
    yield _warning(note)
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
            yield _warning(note) if place < _GROUPS_ABOVE else note


def _warning(note: Note) -> Note:
    """The note as one that stands above the figures."""
    return replace(note, audience="board", source="slip")
