"""Who takes part in the inclusion audit, and with which images (Dulhanty and Wong, 4.2.1)."""

import numpy as np
import polars as pl

from faceaudit.core.record import IN_TRAINING
from faceaudit.errors import Problems, choose_from, refuse
from faceaudit.inputs.manifest import IS_FILLER, Manifest
from faceaudit.inputs.tables import YES_NO, row_problems
from faceaudit.memory import Input
from faceaudit.studies.inclusion.record import Sample

MOST_TRIALS = 50_000_000


def draw_sample(
    cohort: Manifest,
    subjects: Input | None,
    people: int | None,
    images: int | None,
    balance: str | None,
    rng: np.random.Generator,
) -> tuple[pl.DataFrame, Sample]:
    """The manifest rows that take part, by subject, and a count of who was left out and why."""
    rows = _with_status(cohort, subjects).sort("subject", "path", "_row")
    listed = rows["subject"].n_unique()
    rows = rows.filter(pl.col(IN_TRAINING) != "unsure")
    known = rows["subject"].n_unique()
    rows = rows.filter(pl.len().over("subject") >= (images or 2))
    eligible = rows["subject"].n_unique()
    if rows.is_empty():
        raise refuse(
            f"Nobody with in_training yes or no has {images or 2} images or more.",
            "Lower --images." if images else "Each needs one to enrol and one to search with.",
            cohort.path,
        )
    if balance is None:
        balance = "gender" if "gender" in cohort.attributes else "none"
    elif balance not in (*cohort.attributes, "none"):
        raise refuse(
            f"There is no column {balance!r} to balance.", choose_from(balance, cohort.attributes)
        )
    strata = [IN_TRAINING, *({balance} - {"none", IN_TRAINING})]
    if people:
        rows = rows.filter(
            pl.col("subject").is_in(_draw_people(rows, people, strata, rng).implode())
        )
    if images:
        rows = rows.with_columns(_lot=rng.permutation(rows.height))
        rows = rows.filter(pl.col("_lot").rank().over("subject") <= images)

    each = rows["subject"].unique_counts().cast(pl.Int64)
    if (trials := int((each * (each - 1)).sum())) > MOST_TRIALS:
        raise refuse(
            f"These images make {trials:,} trials, and the limit is {MOST_TRIALS:,}.",
            "Draw a sample, as the paper did with --people 1000 --images 50.",
            cohort.path,
        )
    return rows, Sample(
        listed=listed,
        unsure=listed - known,
        too_few_images=known - eligible,
        not_drawn=eligible - len(each),
        balanced_by=strata[1] if people and len(strata) > 1 else None,
    )


def _with_status(cohort: Manifest, subjects: Input | None) -> pl.DataFrame:
    """The rows of people who are not fillers, with ``in_training`` as yes, no or unsure."""
    if IN_TRAINING not in cohort.attributes:
        raise refuse(
            "There is no column in_training.",
            "Give --subjects a table that has it, as yes, no or unsure. faceaudit overlap makes "
            "one.",
            subjects or cohort.path,
        )
    spellings = {text: "yes" if yes else "no" for text, yes in YES_NO.items()} | {
        "unsure": "unsure"
    }
    typed = pl.col(IN_TRAINING).fill_null("unsure").str.to_lowercase()
    rows = cohort.frame.filter(~IS_FILLER).with_columns(
        _status=typed.replace_strict(spellings, default=None)
    )
    first = pl.col("subject").is_first_distinct()
    problems = Problems()
    problems += row_problems(
        cohort.path,
        rows.filter(pl.col("_status").is_null()).filter(first),
        lambda row: f"Subject {row['subject']!r} has in_training {row[IN_TRAINING]!r}.",
        f"Write yes, no or unsure{f' in {subjects}' if subjects else ''}.",
    )
    problems += row_problems(
        cohort.path,
        rows.filter(pl.col("_status") != pl.col("_status").first().over("subject")).filter(first),
        lambda row: f"Subject {row['subject']!r} has another in_training here than above.",
        "Give each person one value: it says whether the model saw the person, not the image.",
    )
    problems.raise_any()
    return rows.with_columns(pl.col("_status").alias(IN_TRAINING))


def _draw_people(
    rows: pl.DataFrame, people: int, strata: list[str], rng: np.random.Generator
) -> pl.Series:
    """So many people from each of yes and no, in equal numbers from each other stratum."""
    pool = rows.unique("subject", keep="first", maintain_order=True).drop_nulls(strata)
    levels = pool[strata[-1]].unique().sort().to_list() if len(strata) > 1 else [None]
    if not levels or people % len(levels):
        raise refuse(
            f"{people} people cannot be shared equally among {len(levels)} values of {strata[-1]}.",
            "Change --people, or add --balance none.",
        )
    each, drawn = people // len(levels), []
    for status in ("no", "yes"):
        for level in levels:
            wanted = dict(zip(strata, (status, level), strict=False))
            found = pool.filter(**wanted)["subject"]
            if len(found) < each:
                which = " and ".join(f"{name} {value}" for name, value in wanted.items())
                raise refuse(
                    f"The sample needs {each:,} people with {which}, and {len(found):,} have "
                    "enough images.",
                    "Lower --people or --images, add --balance none, or empty the cells of a "
                    "value that is too rare to balance.",
                )
            drawn.append(found.gather(rng.choice(len(found), each, replace=False)))
    return pl.concat(drawn)
