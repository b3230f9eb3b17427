"""The quality of each picture: a column of the user's, or one of faceaudit's own measures.

Where the options name a measure, such as darkness, it joins the manifest as an attribute.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from faceaudit.core.grouping import check_names
from faceaudit.core.groups import factors_of
from faceaudit.core.option_groups import AdjustOptions, GalleryOptions, GroupOptions, QualityOptions
from faceaudit.core.transactions import QUALITY
from faceaudit.errors import Problem, Problems, choose_from, refuse
from faceaudit.inputs.images import UnreadableImage, read_image
from faceaudit.inputs.manifest import Manifest
from faceaudit.inputs.tables import Table
from faceaudit.notes import Note, Progress, for_referee, listing
from faceaudit.systems.quality import (
    HIGHER_IS_BETTER,
    MEASURES,
    NEED_A_FACE,
    POSE,
    as_text,
    measure_image,
)


def quality_of(table: Table, name: str, attributes: Sequence[str]) -> pl.Series:
    """Each row's quality, higher being better, and null where it has none."""
    if name not in attributes:
        fix = choose_from(name, attributes) if attributes else "Add a column of numbers."
        fix += f" From photographs, faceaudit can measure {listing(list(MEASURES))}."
        raise refuse(f"There is no column {name!r} to take the quality from.", fix, table.path)
    if table.frame[name].dtype.is_float():  # It was measured: a user's own columns are text.
        return (table.frame[name] * (1 if name in HIGHER_IS_BETTER else -1)).alias(QUALITY)
    problems = Problems()
    values = table.numbers(name, problems)
    problems.raise_any()
    return values.alias(QUALITY)


def worse_of(first: pl.Series, second: pl.Series) -> pl.Series:
    """The quality of pairs: that of the worse picture, and none if either has none."""
    return first.zip_with(first.is_null() | (first <= second).fill_null(False), second)


def measures_named(
    cohort: Manifest, options: GroupOptions, system: str, may_find_faces: bool
) -> list[str]:
    """The measures that the options name. A column of the user's own comes first.

    A mistyped name, or one that the ``system`` cannot serve, is refused before the slow work.
    """
    others = [*options.part(GalleryOptions).environment, *options.part(AdjustOptions).adjust_for]
    quality = options.part(QualityOptions).quality
    named = factors_of([*options.by, *others, *filter(None, [quality])])
    names = [name for name in named if name in MEASURES and name not in cohort.attributes]
    if names:
        check_names([*cohort.attributes, *names], options, others)
    if not may_find_faces:
        Problems(_unmeasurable(name, system) for name in names if name in NEED_A_FACE).raise_any()
    return names


def measure_probes(cohort: Manifest, progress: Progress) -> Mapping[str, str]:
    """The measures of each whole probe, by its hash, for a system that gives only lists."""
    files = dict(cohort.frame.filter(role="probe").select("_sha256", "_file").iter_rows())
    texts = {}
    for done, (sha256, file) in enumerate(files.items(), 1):
        with suppress(UnreadableImage):
            texts[sha256] = as_text(measure_image(read_image(Path(file))))
        progress("Measuring", done, len(files))
    return texts


def measure_columns(
    cohort: Manifest, texts: Mapping[str, str], names: list[str], system: str
) -> tuple[list[pl.Series], Note]:
    """The named measures of the manifest's rows, and a note of what they mean.

    ``texts`` are the measures as a store keeps them, by each image's hash.
    """
    text = pl.Series([texts.get(sha256) for sha256 in cohort.frame["_sha256"]], dtype=pl.String)
    values = {name: text.str.extract(rf" {name}=(\S+)").cast(pl.Float64) for name in MEASURES}
    known = [name for name in MEASURES if values[name].count()]
    boxed = "face_size" in known
    if known:  # Otherwise no face was found at all, which the audit will count.
        lacking = [name for name in names if name not in known]
        Problems(_unmeasurable(name, system, boxed) for name in lacking).raise_any()
    whole = "the whole of each probe, as the system does not say where the face is"
    caution = " Darker skin reaches black sooner, so dark can go with skin tone."
    note = for_referee(
        "measures",
        "Measured from {where}: {meanings}." + (caution if "dark" in names else ""),
        where=whole if known and not boxed else "the face in each probe",
        meanings="; ".join(f"{name} is {MEASURES[name]}" for name in names),
    )
    return [values[name].alias(name) for name in names], note


def _unmeasurable(name: str, system: str, boxed: bool = False) -> Problem:
    """Why a measure cannot be had. ``boxed`` says that the system does tell where a face is."""
    own = f"or give the manifest a column {name} of your own."
    if boxed and name in POSE:
        what = f"{name} is measured from landmarks, and {system} has none with this detector."
        return Problem(what, f"Embed with --detector yunet, mtcnn or scrfd, {own}")
    whole = listing([other for other in MEASURES if other not in NEED_A_FACE])
    what = f"{name} cannot be measured, since {system} does not say where the face is."
    return Problem(what, f"Choose among {whole}, which are then of the whole image, {own}")
