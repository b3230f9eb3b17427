"""Each search's rank from its comparisons, whether it failed, and how deep its rank is known."""

from dataclasses import dataclass, replace

import polars as pl

from faceaudit.errors import Problems
from faceaudit.notes import Note, for_board, for_operator, for_referee
from faceaudit.studies.equity.score_formats import FAILED, POSITION, Comparisons

CANDIDATE, MATE, SCORE = pl.col("candidate"), pl.col("mate"), pl.col("score")

MATED, ACQUIRED, LISTED = pl.col("mated"), pl.col("acquired"), pl.col("listed")
ROWS, ENTRIES, PEOPLE = pl.col("rows"), pl.col("entries"), pl.col("people")
OF_THE_MATE = ("no score for the mate", "mate not in the gallery")
"""The reasons for which a search fails though it ran."""


def rank_searches(
    found: Comparisons, truth: pl.DataFrame, lower_is_closer: bool, *, mated: bool = True
) -> tuple[pl.DataFrame, int]:
    """One row for each ``probe`` of the files, and the number of different candidates in them.

    The gallery ids that the truth gives to one subject are one candidate, by its best score. The
    rank counts the candidates that score at least as well as the mate, the mate included. Unless
    ``mated``, every search is ranked as a non-mated one.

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
    owners = ids.select("probe", own="person", mated=MATE.is_not_null() & mated).unique()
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


def without_mates(found: Comparisons, truth: pl.DataFrame) -> Comparisons:
    """The comparisons that would have been made had no probe's own person been enrolled."""
    types = found.parts[0].schema
    own = truth.select("probe", "subject").join(truth.select("subject", candidate=MATE), "subject")
    own = own.select(pl.col(name).cast(types[name]) for name in ("probe", "candidate")).unique()
    return replace(found, parts=[part.join(own, own.columns, "anti") for part in found.parts])


def _as_people(rows: pl.DataFrame, aliases: pl.DataFrame) -> pl.DataFrame:
    """The rows with each of a subject's gallery ids replaced by the one that stands for them."""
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
    """Each mated search's score and rank, from its best score for each person."""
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
    """What each search's list looks like: its size, and any sign of a fault in it."""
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


@dataclass(frozen=True)
class Lists:
    """What the format and the user say of the lists, and the ``people`` on any of them."""

    people: int
    length: int | None
    gallery_size: int | None
    may_be_whole: bool
    padded: bool
    flat_fails: bool


def check_lists(searches: pl.DataFrame, found: Comparisons, lists: Lists) -> None:
    """Refuse a list with two candidates at one rank, or with more than the options allow."""
    problems = Problems()
    sizes = searches.select("probe", _people="people", _repeated="repeated")
    for table in found.by_file(found.probes.unique("probe", keep="first").join(sizes, on="probe")):
        problems += table.problems(
            pl.col("_repeated"),
            lambda row: f"The search {row['probe']!r} has two candidates at one rank.",
            "Give each search once, and the files of one run only.",
        )
        for flag, limit in (
            ("--list-length", lists.length),
            ("--gallery-size", lists.gallery_size),
        ):
            if limit is not None:
                problems += table.problems(
                    (pl.col("_people") > limit).cum_sum().eq(1) & (pl.col("_people") > limit),
                    lambda row: f"The search {row['probe']!r} has {row['_people']:,} candidates.",
                    f"Correct {flag}, which is {limit:,}.",
                )
    problems.raise_any()


def with_outcomes(searches: pl.DataFrame, lists: Lists) -> tuple[pl.DataFrame, list[Note]]:
    """``searches``, those absent from the files included, with the columns of an attempt."""
    searches = searches.with_columns(LISTED.fill_null(False), reason=_failure(lists))
    whole = _are_whole(searches, lists)
    reason = pl.coalesce(
        "reason",
        pl.when(LISTED & pl.col("score").is_null()).then(pl.lit(OF_THE_MATE[0])),
        pl.when(MATED & ~LISTED & whole).then(pl.lit(OF_THE_MATE[1])),
    )
    attempts = searches.with_columns(reason=reason, acquired=reason.is_null()).with_columns(
        pl.when(ACQUIRED).then(pl.col("score", "rank", "candidate", "scores")),
        list_length=(pl.lit(None) if whole else pl.when(ACQUIRED).then(_known_depth(lists))).cast(
            pl.Int64
        ),
        gallery_size=pl.lit(lists.people if whole else lists.gallery_size, pl.Int64),
    )
    attempts = attempts.with_columns(scores=pl.when(~MATED).then(pl.col("scores").fill_null([])))
    return attempts, _notes(attempts) + ([] if whole else _notes_on_cuts(attempts, lists))


def _failure(lists: Lists) -> pl.Expr:
    """Why a search as a whole gave nothing. An empty list is an answer, not a failure."""
    return (
        pl.when(ROWS.is_null())
        .then(pl.lit("not in the score file"))
        .when("failed")
        .then(pl.lit("search failed"))
        .when((ENTRIES > 0) & (pl.col("unscored") == ENTRIES))
        .then(pl.lit("no scores"))
        .when(pl.col("flat") & lists.flat_fails)
        .then(pl.lit("every score the same"))
    )


def _are_whole(searches: pl.DataFrame, lists: Lists) -> bool:
    """Whether every search that ran was scored against the whole gallery."""
    if lists.gallery_size is None:
        possible = lists.may_be_whole and lists.length is None
    else:
        possible = lists.gallery_size == lists.people
    ran = searches.filter(pl.col("reason").is_null())
    return possible and lists.people > 0 and (ran["people"] == lists.people).all()


def _allowed_length(lists: Lists) -> pl.Expr:
    """The length that a list was allowed. If that is unknown, its own length is assumed."""
    if lists.length is not None:
        return pl.lit(lists.length)
    return ROWS if lists.padded else ENTRIES


def _known_depth(lists: Lists) -> pl.Expr:
    """The rank down to which a search's outcome is known.

    A list with room to spare holds all that the system would return, so a mate that is not on it
    is a miss as far as the length asked for. A full list shows only that such a mate is behind
    the people on it, who are fewer than its entries if some have several templates.
    """
    cut_before_mate = MATED & ~LISTED & (_allowed_length(lists) <= ENTRIES)
    return pl.when(cut_before_mate).then(PEOPLE).otherwise(_allowed_length(lists))


def _notes(attempts: pl.DataFrame) -> list[Note]:
    """Why searches failed, and what was odd in the lists of the others."""
    reasons = dict(attempts["reason"].drop_nulls().value_counts().sort("reason").rows())
    ran = attempts.filter(ACQUIRED)
    notes = [
        for_board(
            "failed_searches",
            "Counted as failed, {n:search/searches}: {reason}.",
            n=n,
            reason=reason,
        )
        for reason, n in reasons.items()
    ]
    notes += [
        for_operator(
            "searches_not_in_file",
            "If those {n:search/searches} ran and returned nobody, give each a row with no "
            "candidate.",
            n=reasons.get("not in the score file", 0),
        ),
        for_board(
            "missing_scores",
            "In {n:search/searches}, some scores are missing or NaN; those comparisons were left "
            "out of the ranking.",
            n=ran.filter(pl.col("unscored") > 0).height,
        ),
        for_referee(
            "best_of_several",
            "In {n:search/searches}, a candidate has several scores and counts once, by the best.",
            n=ran.filter(ENTRIES > PEOPLE).height,
        ),
        for_board(
            "met_own_reference",
            "In {n:search/searches} that the truth calls non-mated, the subject's own reference is "
            "a candidate, and counts as a false match if it passes.",
            "Check the truth.",
            n=ran.filter("met_itself").height,
        ),
        for_board(
            "ranks_against_scores",
            "In {n:search/searches}, the file's own ranks put the worse scores first, so the "
            "direction of the scores is probably wrong.",
            "Check --lower-is-closer.",
            n=ran.filter("reversed").height,
        ),
    ]
    return [note for note in notes if note.facts["n"]] + _note_on_direction(attempts)


def _note_on_direction(attempts: pl.DataFrame) -> list[Note]:
    """Only for scores with no non-mated search, against which the audit would check the mates."""
    if attempts.filter(~MATED)["score"].count() or attempts.filter(ACQUIRED)["lead"].sum() >= 0:
        return []
    return [
        for_board(
            "mates_score_worse",
            "Mates score worse than most non-mates on their lists, so the direction of the scores "
            "is probably wrong.",
            "Check --lower-is-closer.",
        )
    ]


def _notes_on_cuts(attempts: pl.DataFrame, lists: Lists) -> list[Note]:
    """What is left unknown by lists that do not cover the whole gallery."""
    ran, full = attempts.filter(ACQUIRED), _allowed_length(lists) <= ENTRIES
    notes = []
    if lists.may_be_whole:
        notes.append(
            for_board(
                "read_as_lists",
                "Not every probe was scored against the whole gallery, so each probe's scores were "
                "read as a list of its best candidates.",
                "If they are chosen pairs instead, the ranks are too good: use `faceaudit pairs`.",
            )
        )
    if lists.gallery_size and lists.people > lists.gallery_size:
        notes.append(
            for_board(
                "more_than_gallery",
                "The lists name {n:,} different candidates, more than the stated gallery size of "
                "{size:,}.",
                "Check --gallery-size.",
                n=lists.people,
                size=lists.gallery_size,
            )
        )
    counted = [
        for_board(
            "short_lists",
            "In {n:search/searches}, the system returned fewer candidates than were asked for. A "
            "mate that it left out is a miss at every rank, so rates with no threshold still "
            "reflect its own.",
            n=ran.filter(~full).height,
        ),
        for_board(
            "uneven_lists",
            "In {n:search/searches}, the mate is not on a list that is shorter than others, so no "
            "rate is given past the shortest of these, and an empty list is a miss at rank 1.",
            "If the system leaves out poor candidates, give the length asked of it as "
            "--list-length.",
            n=ran.filter(MATED & ~LISTED & full & (ENTRIES.max() > ENTRIES)).height,
        ),
        for_referee(
            "tied_at_cut",
            "In {n:search/searches}, the mate ties with the last candidate of a cut list. It has "
            "the last rank, though candidates past the cut may tie with it too.",
            n=ran.filter(full & pl.col("tied_last")).height,
        ),
    ]
    return notes + [note for note in counted if note.facts["n"]]
