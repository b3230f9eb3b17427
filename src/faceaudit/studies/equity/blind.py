"""A blind trial's returned lists, read through its key as the lists of an open trial.

Each enrolled image is in one of the vendor's two galleries, and each probe is searched in both. So
its two lists together hold its best candidates in any part of the whole: the fillers alone, a
recipe's fillers, or either with one round's references.
"""

from dataclasses import replace
from pathlib import Path

import polars as pl

from faceaudit.errors import Problems, refuse
from faceaudit.inputs.score_files import KEY_FILE
from faceaudit.inputs.tables import ROW, Table, read_table
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board
from faceaudit.studies.equity.ranking import CANDIDATE, SCORE
from faceaudit.studies.equity.score_formats import FAILED, FILE, POSITION, Comparisons
from faceaudit.text import count

BLIND_ID = "x[0-9a-f]{20}"
KEY = ("id", "gallery", "probe", "candidate", "round", "recipes", "subject", "path")
"""The vendor's ``id`` and ``gallery``, and the open trial's ``probe`` or ``candidate``. A search
meets the references of its ``round``, and a filler counts in each of its ``recipes``."""

FEW_UNKNOWN = 0.01
"""In so large a share of searches, the lists may end before the best candidate is known."""

_LONGER = "Ask the vendor for longer lists."


def key_beside(truth: Input | None) -> Path | None:
    """The blind trial's key, if one lies in the truth's folder."""
    key = truth.resolve().with_name(KEY_FILE) if isinstance(truth, Path) else None
    return key if key and key.is_file() else None


def unblinded(
    found: Comparisons,
    truth: Table,
    recipe: str | None,
    lower_is_closer: bool,
    length: int | None,
) -> tuple[Comparisons, int | None] | None:
    """The open trial's lists and their ``length``, if still known. None if already open."""
    file = key_beside(truth.path)
    if not file or found.probes["probe"].is_in(truth.frame["probe"].implode()).all():
        return None
    key = read_table(file, KEY).frame
    searches = key.drop_nulls("probe").select("id", "gallery", "probe", "round", "subject")
    enrolled = key.drop_nulls("candidate").select(pl.col(KEY).name.prefix("its_"))
    rows = pl.concat(found.parts).select(
        pl.col("probe").cast(pl.String).alias("id"),
        CANDIDATE.cast(pl.String).alias("its_id"),
        SCORE * (sign := -1.0 if lower_is_closer else 1.0),
        pl.col(FAILED) if POSITION in found.parts[0].columns else pl.lit(False).alias(FAILED),
    )
    _check_ids(found, rows, searches, enrolled, file)
    _check_direction(rows, searches, enrolled, found.files[0])
    wanted = pl.col("its_recipes").is_not_null()
    if recipe:
        wanted = pl.col("its_recipes").str.split(" ").list.contains(recipe)
        if enrolled.filter(wanted).is_empty():
            fix = "Name the recipes as they were when the trial was made."
            raise refuse(f"This trial has no gallery {recipe!r}.", fix, file)

    lists = rows.group_by("id").agg(
        pl.col(FAILED).any(), n=pl.col("its_id").count(), end=SCORE.min()
    )
    longest = length or max(lists["n"].to_list())
    sizes = enrolled.group_by(gallery="its_gallery").agg(size=pl.col("its_id").n_unique())
    # Past the end of a list that was cut, candidates of its gallery may be missing.
    cut = (pl.col("n") >= longest) & (pl.col("n") < pl.col("size"))
    ran = (
        searches.join(lists, "id")
        .join(sizes, "gallery")
        .group_by("probe")
        .agg(pl.col(FAILED).any(), end=pl.col("end").filter(cut).max(), lists=pl.len())
        .filter(lists=2)
    )
    if ran.is_empty():
        raise refuse(
            "No probe has a list from both galleries.",
            "Give the lists of all the searches in searches.csv, with a --scores for each file.",
            found.files[0],
        )
    merged = (
        rows.join(searches, "id")
        .join(enrolled, "its_id")
        .filter(wanted | (pl.col("its_round") == pl.col("round")))
        .group_by("probe", candidate="its_candidate")
        .agg(SCORE.max())
    )
    place = SCORE.rank("min", descending=True).over("probe")
    known = (pl.col("end") <= SCORE).fill_null(True)
    merged = ran.join(merged, "probe", "left").filter(known | (place == 1))
    notes = _check_depth(merged, ran.height, recipe, found.files[0])
    if (ran["end"].count()) > 0:
        merged = merged.sort("probe", SCORE, "candidate", descending=True, nulls_last=True)
        merged = merged.filter(pl.int_range(pl.len()).over("probe") < longest)
        short = merged.filter(pl.col("end").is_not_null(), pl.len().over("probe") < longest)
        length = None if short.height else length
    elif length:
        merged = merged.filter(
            SCORE.rank("ordinal", descending=True).over("probe").le(length) | SCORE.is_null()
        )

    types = found.parts[0].schema
    part = merged.select(
        *(pl.col(name).cast(types[name]) for name in ("probe", "candidate")),
        SCORE * sign,
        FAILED,
        SCORE.fill_null(float("-inf"))
        .rank("ordinal", descending=True)
        .over("probe")
        .alias(POSITION),
    )
    probes = ran.select("probe", pl.lit(None, pl.UInt32).alias(ROW), pl.lit(0).alias(FILE))
    notes.append(
        for_board(
            "blind_trial",
            "The trial was blind: each probe was searched in both halves of the gallery, and its "
            "two lists were merged. That assumes that a score does not depend on who else is "
            "enrolled.",
        )
    )
    notes += _note_on_dependence(rows, searches, enrolled)
    candidates = part["candidate"].unique().drop_nulls()
    notes = [*found.notes, *notes]
    return replace(found, parts=[part], probes=probes, candidates=candidates, notes=notes), length


def _check_ids(
    found: Comparisons,
    rows: pl.DataFrame,
    searches: pl.DataFrame,
    enrolled: pl.DataFrame,
    key: Path,
) -> None:
    """Refuse searches that are not in the key, and candidates from outside their gallery."""
    fix = "Give the vendor's ids unchanged, and the truth of the trial that they were sent."
    problems = Problems()
    for table in found.by_file(found.probes):
        problems += table.problems(
            ~pl.col("probe").is_in(searches["id"].implode()),
            lambda row: f"The search {row['probe']!r} is not in {key.name}.",
            fix,
        )
    problems.raise_any()
    strays = (
        rows.drop_nulls("its_id")
        .join(searches.select("id", "gallery").unique(), "id")
        .join(
            enrolled, left_on=["its_id", "gallery"], right_on=["its_id", "its_gallery"], how="anti"
        )
    )
    for row in strays.sort("id", "its_id").head(1).iter_rows(named=True):
        raise refuse(
            f"The search {row['id']!r} returned {row['its_id']!r}, which is not in its gallery, "
            f"{row['gallery']}.",
            f"Each search is to be run in its own gallery alone. {fix}",
            found.files[0],
        )


def _check_direction(
    rows: pl.DataFrame, searches: pl.DataFrame, enrolled: pl.DataFrame, file: Input
) -> None:
    """Merging from the wrong end would drop the mates, and so hide the slip from later checks."""
    mates = (
        rows.with_columns(best=SCORE.max().over("id"), worst=SCORE.min().over("id"))
        .join(searches.select("id", "subject").unique(), "id")
        .join(
            enrolled.select("its_id", subject="its_subject").unique(), ["its_id", "subject"], "semi"
        )
    )
    first, last = (mates.filter(pl.col(end) == SCORE).height for end in ("best", "worst"))
    if last > 4 * first + 5:
        raise refuse(
            f"The mate has the worst score of its list {count(last, 'time')}, and the best "
            f"{count(first, 'time')}, so the scores run the other way.",
            "Add --lower-is-closer for distances, or drop it for similarities.",
            file,
        )


def _note_on_dependence(
    rows: pl.DataFrame, searches: pl.DataFrame, enrolled: pl.DataFrame
) -> list[Note]:
    """A sign test over people, at 0.1%: the best filler is as likely to be in either half."""
    fillers = rows.join(enrolled.drop_nulls("its_recipes"), "its_id", "semi")
    homes = enrolled.drop_nulls("its_round").select(subject="its_subject", home="its_gallery")
    at_home, best = pl.col("gallery") == pl.col("home"), SCORE.fill_null(float("-inf"))
    lead = (
        searches.join(homes.unique(), "subject")
        .join(fillers.group_by("id").agg(SCORE.max()), "id", "left")
        .group_by("subject", "probe")
        .agg(home=best.filter(at_home).max(), away=best.filter(~at_home).max())
        .group_by("subject")
        .agg(
            lead=pl.col("home").gt(pl.col("away")).mean() - pl.col("home").lt(pl.col("away")).mean()
        )
    )["lead"].sign()
    if abs(lead.sum()) <= 3.3 * float(lead.abs().sum()) ** 0.5:
        return []
    return [
        for_board(
            "scores_depend_on_gallery",
            "Fillers matched {how} in the gallery that held the probe's mate. So this system's "
            "scores do depend on who is enrolled, and its false match rates here may be wrong.",
            "Run an open trial.",
            how="better" if lead.sum() > 0 else "worse",
        )
    ]


def _check_depth(
    merged: pl.DataFrame, searches: int, recipe: str | None, file: Input
) -> list[Note]:
    """Refuse lists that often end before the best candidate is known, and note it if seldom."""
    unsure = pl.col("end").is_not_null() & ~pl.col(FAILED)
    unsure &= (pl.col("end") > SCORE).fill_null(CANDIDATE.is_null())
    unknown = merged.filter(unsure)["probe"].n_unique()
    what = (
        f"In {count(unknown, 'search', 'searches')}, a list ended before the best candidate of "
        f"{f'the gallery {recipe}' if recipe else 'the gallery'} was known"
    )
    if unknown > FEW_UNKNOWN * searches:
        fix = f"{_LONGER} Or take this recipe's scores out of the study." if recipe else _LONGER
        raise refuse(f"{what}.", fix, file)
    return (
        [
            for_board(
                "best_candidate_unknown",
                "In {n:search/searches}, a list ended before the best candidate of the {gallery} "
                "was known, so an error may have gone unseen.",
                n=unknown,
                gallery=f"gallery {recipe}" if recipe else "gallery",
            )
        ]
        if unknown
        else []
    )
