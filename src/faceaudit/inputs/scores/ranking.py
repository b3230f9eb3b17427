"""From the comparisons of each search to its mate's rank and score, or its best candidate."""

import polars as pl

from faceaudit.inputs.scores.comparisons import Comparisons
from faceaudit.inputs.scores.formats import FAILED, POSITION

CANDIDATE, MATE, SCORE = pl.col("candidate"), pl.col("mate"), pl.col("score")


def rank_searches(
    found: Comparisons, truth: pl.DataFrame, lower_is_closer: bool
) -> tuple[pl.DataFrame, int]:
    """One row for each ``probe`` of the files, and the number of different candidates in them.

    The gallery ids that the truth gives to one subject are one candidate, by its best score. The
    rank counts the candidates that score at least as well as the mate, the mate included.

    Besides ``rank``, ``score``, ``candidate`` and ``scores``, a row describes the search's list:
    its ``rows``, of which ``entries`` name a candidate and ``unscored`` of those have no score;
    its ``people``; whether it ``failed``, is ``flat`` (one score throughout), ``reversed`` (in
    the wrong order) or ``repeated``; whether the mate is ``listed``, and ``tied_last``; its
    ``lead``, which is 1 if it beats more candidates than beat it and -1 if fewer; and
    whether a non-mated search ``met_itself``, as a candidate of the probe's own subject.
    """
    types = found.parts[0].schema
    # A subject's first gallery id stands for it, since its own id may be some filler's.
    ids = truth.select("probe", "subject", "mate", person=MATE.min().over("subject")).with_columns(
        pl.col("probe").cast(types["probe"]), pl.col("mate", "person").cast(types["candidate"])
    )
    aliases = ids.drop_nulls("mate").select("person", candidate=MATE).unique()
    owners = ids.select("probe", own="person", mated=MATE.is_not_null()).unique()
    sign = -1.0 if lower_is_closer else 1.0
    searches = pl.concat(
        _rank_part(part.with_columns(SCORE * sign), aliases, owners) for part in found.parts
    )
    names = ids.drop_nulls("mate").select("subject", candidate="person").unique()
    ranked = searches.join(names, on="candidate", how="left").with_columns(
        pl.col("probe").cast(pl.String),
        SCORE * sign,
        pl.col("scores") * sign,
        candidate=pl.coalesce("subject", CANDIDATE.cast(pl.String)),
    )
    return ranked.drop("subject"), _as_people(found.candidates.to_frame(), aliases).n_unique()


def _as_people(rows: pl.DataFrame, aliases: pl.DataFrame) -> pl.DataFrame:
    joined = rows.join(aliases, on="candidate", how="left")
    return joined.with_columns(candidate=pl.coalesce("person", "candidate")).drop("person")


def _rank_part(rows: pl.DataFrame, aliases: pl.DataFrame, owners: pl.DataFrame) -> pl.DataFrame:
    """Here a higher score is always closer."""
    people = (
        _as_people(rows.select("probe", "candidate", "score").drop_nulls("candidate"), aliases)
        .group_by("probe", "candidate")
        .agg(SCORE.max())
        .join(owners, on="probe")
        .with_columns(is_own=CANDIDATE.eq_missing(pl.col("own")))
    )
    mated = pl.col("mated")
    return (
        _lists(rows)
        .join(people.group_by("probe").len("people"), on="probe", how="left")
        .join(
            pl.concat(
                [_mated(people.filter(mated)), _non_mated(people.filter(~mated))], how="diagonal"
            ),
            on="probe",
            how="left",
        )
        .with_columns(pl.col("people").fill_null(0))
    )


def _mated(people: pl.DataFrame) -> pl.DataFrame:
    mates = people.filter("is_own").select("probe", mate=SCORE)
    return (
        people.join(mates, on="probe")
        .group_by("probe")
        .agg(
            rank=(SCORE >= MATE).sum(),
            ties=(SCORE == MATE).sum(),
            last=SCORE.min(),
            score=MATE.first(),
            lead=(SCORE < MATE).sum().cast(pl.Int64) - (SCORE > MATE).sum(),
        )
        .select(
            "probe",
            "score",
            rank=pl.when(SCORE.is_not_null()).then(pl.col("rank").cast(pl.Int64)),
            listed=True,
            lead=pl.col("lead").sign(),
            tied_last=(pl.col("ties") > 1) & (pl.col("last") == SCORE),
        )
    )


def _non_mated(people: pl.DataFrame) -> pl.DataFrame:
    """Of candidates that tie for the best score, the first id in alphabetical order is named."""
    scored = people.drop_nulls("score")
    best = (
        scored.filter(SCORE.max().over("probe") == SCORE)
        .sort(CANDIDATE.cast(pl.String))
        .unique("probe", keep="first")
        .select("probe", "candidate", "score")
    )
    lists = scored.group_by("probe").agg(
        scores=SCORE.sort(descending=True), met_itself=pl.col("is_own").any()
    )
    return best.join(lists, on="probe")


def _lists(rows: pl.DataFrame) -> pl.DataFrame:
    lists = rows.group_by("probe").agg(
        rows=pl.len(),
        entries=CANDIDATE.count(),
        unscored=CANDIDATE.count() - SCORE.count(),
        flat=(SCORE.min() == SCORE.max()) & (SCORE.count() > 1),
    )
    if POSITION not in rows.columns:
        return lists.with_columns(failed=False, repeated=False, reversed=False)
    position = pl.col(POSITION)
    order = rows.group_by("probe").agg(
        failed=pl.col(FAILED).any(),
        repeated=position.n_unique() < pl.len(),
        reversed=pl.cov(position, SCORE, ddof=0) > 0,
    )
    return lists.join(order, on="probe")
