"""From candidate lists to searches: each one's rank, whether it failed, and how deep that is known.

All lists come this way, whether from a score file, a blind trial or a running system.
``read_lists`` holds their comparisons compactly, and ``searches_of`` sets them against the truth.
Pairs that a 1:1 protocol chose are no searches, and are refused.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from faceaudit.core.slips import share_above
from faceaudit.core.transactions import ACQUIRED, MATED
from faceaudit.errors import Problems, refuse
from faceaudit.inputs.score_files import FAILED, POSITION, Reader, each_once, with_same_accents
from faceaudit.inputs.tables import ROW, Table, Wording, about
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_operator, for_referee, if_any

PARTS = 16
FEW_ROWS = 100_000
"""So many comparisons are ranked at once: parts would save little memory, and cost time."""

FEWEST = 20
"""Fewer searches than this, with their mates or without, show too little to go by."""

FILE = "_file"
OUTCOME = ("mated", "acquired", "score", "rank", "list_length", "gallery_size")
OF_LISTS = ("reason", "candidate", "scores")
"""Why a search was not acquired; and a non-mated one's best candidate, and all its scores."""

USE_PAIRS = "Audit 1:1 comparisons with `faceaudit pairs`."
_ONE_RUN = "Give each search once, and the files of one run only."

CANDIDATE, MATE, SCORE = pl.col("candidate"), pl.col("mate"), pl.col("score")
_LISTED, _ENTRIES, _PEOPLE = pl.col("listed"), pl.col("entries"), pl.col("people")
_FULL = pl.col("allowed") <= _ENTRIES


@dataclass(frozen=True)
class CandidateLists:
    """What the files hold, and what the format and the user say of it.

    Each of ``parts`` has all the comparisons of some searches, wherever in a file they were, so
    that it can be ranked alone. There, ids are categories, and scores are multiplied by ``sign`` so
    that higher is closer. ``probes`` has, in file order, each different thing that the files say of
    a probe, with the ``FILE`` and ``ROW`` that first say it.
    """

    files: Sequence[Input]
    parts: list[pl.DataFrame]
    probes: pl.DataFrame
    notes: list[Note]
    sign: float
    format: str
    length: int | None = None
    """The length that the system was asked for."""
    gallery_size: int | None = None

    @cached_property
    def candidates(self) -> pl.Series:
        """Each id once."""
        each = pl.concat([part["candidate"].unique() for part in self.parts])
        return each.unique().drop_nulls()

    @property
    def may_be_whole(self) -> bool:
        """Whether the format is one that often holds every probe's score against everyone."""
        return self.format not in ("frvt", "candidates")

    def by_file(self, probes: pl.DataFrame) -> list[Table]:
        """Some of ``probes`` as a table for each file, so that a problem can name its place."""
        groups = probes.sort(FILE, ROW, maintain_order=True).partition_by(FILE)
        return [Table(self.files[group[FILE][0]], group) for group in groups]

    def check(self, faulty: pl.DataFrame, what: Wording, fix: Wording) -> None:
        """Refuse the files if there are ``faulty`` rows of ``probes``, naming each search once."""
        tables, once = self.by_file(faulty), pl.col("probe").is_first_distinct()
        Problems(one for table in tables for one in table.problems(once, what, fix)).raise_any()


def read_lists(
    files: Sequence[Input], read: Reader, format: str, lower_is_closer: bool
) -> CandidateLists:
    """All the files' comparisons, through the reader of their format."""
    sign = -1.0 if lower_is_closer else 1.0
    probe_type, candidate_type = (pl.Categorical(pl.Categories.random()) for _ in range(2))
    pieces: dict[object, list[pl.DataFrame]] = defaultdict(list)
    probes: list[pl.DataFrame] = []
    notes: list[Note] = []
    for number, path in enumerate(files):
        said = pl.DataFrame()
        for table in read(path):
            notes += about("A score file", table.notes)
            rows = _typed(table)
            facts = rows.drop("candidate", "score", POSITION, FAILED, strict=False)
            said = pl.concat([said, facts], how="diagonal")
            said = said.group_by(pl.exclude(ROW), maintain_order=True).agg(pl.col(ROW).min())
            coded = rows.select(
                pl.col("probe").cast(probe_type),
                CANDIDATE.cast(candidate_type),
                SCORE * sign,
                f"^({POSITION}|{FAILED})$",
            ).with_columns(part=pl.col("probe").to_physical() % PARTS)
            for part, piece in coded.partition_by("part", as_dict=True, include_key=False).items():
                pieces[part].append(piece)
        if said.height:
            probes.append(said.with_columns(pl.lit(number).alias(FILE)))
    if not probes:
        raise refuse("There are no searches here.", "Name a file that holds scores.", files[0])
    wording = "No search was found in {n:score file/score files}."
    notes += if_any(for_board("empty_score_files", wording, n=len(files) - len(probes)))
    parts = [pl.concat(part, rechunk=False) for part in pieces.values()]
    if sum(map(len, parts)) <= FEW_ROWS:
        parts = [pl.concat(parts)]
    said = pl.concat(probes, how="diagonal")
    lists = CandidateLists(files, parts, said, each_once(notes), sign, format)
    first = said.with_columns(_first=pl.col(FILE).min().over("probe"))
    lists.check(
        first.filter(pl.col(FILE) != pl.col("_first")),
        lambda row: f"The search {row['probe']!r} is also in {files[row['_first']]}.",
        _ONE_RUN,
    )
    return lists


def _typed(table: Table) -> pl.DataFrame:
    """A batch with its scores as numbers. The first faulty batch ends the reading."""
    problems = Problems()
    score = table.finite_numbers("score", problems)
    problems += table.problems(
        table.frame["candidate"].is_null() & score.is_not_null(),
        "This score has no candidate.",
        "Give the candidate's id, or empty the score if the search returned nobody.",
    )
    problems += table.empty("probe", "subject")
    problems.raise_any()
    return with_same_accents(table.frame.with_columns(score), ("probe", "subject", "candidate"))


def searches_of(
    lists: CandidateLists, truth: pl.DataFrame, *, leave_one_out: bool = False
) -> tuple[pl.DataFrame, list[Note]]:
    """An attempt for each ``probe`` of the truth, in its order, with notes.

    Beside the probe are its ``OUTCOME`` and ``OF_LISTS``. With ``leave_one_out``, the searches then
    come again as non-mated ones, each without its own person.
    """
    ranked, people = _ranked(lists, truth, leave_one_out)
    _check_lengths(ranked, lists)
    # Unless the length that a list was allowed is stated, its own is assumed. FRVT pads to it.
    own_length = pl.col("rows") if lists.format == "frvt" else _ENTRIES
    searches = (
        truth.group_by("probe", maintain_order=True)
        .agg(mated=MATE.count() > 0)
        .join(ranked, on="probe", how="left", maintain_order="left")
        .with_columns(
            _LISTED.fill_null(False), failure=_failure(lists), allowed=lists.length or own_length
        )
    )
    possible = lists.gallery_size == people
    if lists.may_be_whole and not lists.length and not lists.gallery_size:
        _check_not_chosen(searches, lists)
        possible = people > 0
    ran = searches.filter(pl.col("failure").is_null())
    whole = people if possible and (ran["people"] == people).all() else None

    attempts = _with_outcomes(searches, lists, whole)
    notes = _notes(attempts) + ([] if whole else _notes_on_cuts(attempts, lists, people))
    if leave_one_out:
        if not whole or whole < 2:
            what = (
                "--leave-one-out needs each probe's score against a whole gallery of two or more."
            )
            raise refuse(what, "Give the full matrix, or drop --leave-one-out.", lists.files[0])
        if not attempts["mated"].all():
            what = "These scores already have non-mated searches."
            raise refuse(what, "Drop --leave-one-out.", lists.files[0])
        again = _with_outcomes(searches.with_columns(mated=False), lists, whole)
        was_enrolled = _LISTED | pl.col("failure").is_not_null()
        again = again.with_columns(pl.col("gallery_size") - was_enrolled.cast(pl.Int64))
        attempts = pl.concat([attempts, again])
        wording = (
            "The non-mated searches are the mated ones again, each with its own person left out of "
            "the gallery."
        )
        notes.append(for_board("leave_one_out", wording))
    elif whole and whole > 1 and attempts["mated"].all():
        wording = "Every probe is mated, so no search can show a false match."
        advice = "--leave-one-out repeats each search without its own person, as a non-mated one."
        notes.append(for_board("all_mated", wording, advice))
    return attempts.select("probe", *OUTCOME, *OF_LISTS), notes


def _ranked(
    lists: CandidateLists, truth: pl.DataFrame, leave_one_out: bool
) -> tuple[pl.DataFrame, int]:
    """One row for each ``probe`` of the files, and the number of different people on their lists.

    The gallery ids that the truth gives to one subject are one person, by their best score. A row
    has that number of ``people``, and the columns of ``_shapes``, ``_mates`` and ``_non_mates``.
    """
    types = lists.parts[0].schema
    # A subject's first gallery id stands for it, since its own id may be some filler's.
    ids = truth.select(
        pl.col("probe").cast(types["probe"]),
        "subject",
        candidate=MATE.cast(types["candidate"]),
        person=MATE.min().over("subject").cast(types["candidate"]),
    )
    enrolled = ids.drop_nulls("candidate").drop("probe").unique()
    owners = ids.select("probe", own="person", mated=CANDIDATE.is_not_null()).unique()

    def as_people(rows: pl.DataFrame) -> pl.DataFrame:
        joined = rows.join(enrolled.drop("subject"), on="candidate", how="left")
        return joined.with_columns(candidate=pl.coalesce("person", "candidate")).drop("person")

    def rank_part(rows: pl.DataFrame) -> pl.DataFrame:
        people = (
            as_people(rows.select("probe", "candidate", "score").drop_nulls("candidate"))
            .group_by("probe", "candidate")
            .agg(SCORE.max())
            .join(owners, on="probe")
            .with_columns(is_own=CANDIDATE.eq_missing(pl.col("own")))
        )
        others = people.filter(~pl.col("is_own") if leave_one_out else ~MATED)
        return (
            _shapes(rows)
            .join(people.group_by("probe").len("people"), on="probe", how="left")
            .join(_mates(people.filter(MATED)), on="probe", how="left")
            .join(_non_mates(others), on="probe", how="left")
        )

    ranked = (
        pl.concat(map(rank_part, lists.parts))
        .join(enrolled.drop("person"), on="candidate", how="left")
        .with_columns(
            pl.col("probe").cast(pl.String),
            _PEOPLE.fill_null(0),
            candidate=pl.coalesce("subject", CANDIDATE.cast(pl.String)),
        )
    )
    return ranked.drop("subject"), as_people(lists.candidates.to_frame()).n_unique()


def _shapes(rows: pl.DataFrame) -> pl.DataFrame:
    """What each search's list looks like: its size, and any sign of a fault in it.

    Of its ``rows``, ``entries`` name a candidate, and ``unscored`` of those have no score. It may
    have ``failed``, have a rank ``repeated``, or be ``flat`` (one score throughout) or
    ``reversed`` (in the wrong order).
    """
    faults = dict.fromkeys(["failed", "repeated", "reversed"], pl.lit(False))
    if POSITION in rows.columns:
        faults = {
            "failed": pl.col(FAILED).any(),
            "repeated": pl.col(POSITION).n_unique() < pl.len(),
            "reversed": pl.cov(POSITION, SCORE, ddof=0) > 0,
        }
    sizes = rows.group_by("probe").agg(
        rows=pl.len(),
        entries=CANDIDATE.count(),
        unscored=CANDIDATE.count() - SCORE.count(),
        flat=(SCORE.min() == SCORE.max()) & (SCORE.count() > 1),
    )
    return sizes.join(rows.group_by("probe").agg(**faults), on="probe")


def _mates(people: pl.DataFrame) -> pl.DataFrame:
    """The ``score`` and ``rank`` of each mate that is ``listed``, and if it is ``tied_last``.

    The rank counts the people who score at least as well as the mate, the mate included. The
    ``lead`` is 1 if the mate beats more people than beat it, and -1 if fewer.
    """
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
        .with_columns(
            pl.col("rank").cast(pl.Int64),
            pl.col("lead").sign(),
            listed=True,
            tied_last=(pl.col("ties") > 1) & (pl.col("last") == SCORE),
        )
    )


def _non_mates(people: pl.DataFrame) -> pl.DataFrame:
    """Each search's ``scores``, best first, and the ``candidate`` with the ``best`` of them.

    Of candidates that tie, the first id in alphabetical order is named. A search ``met_itself`` if
    its probe's own subject is a candidate.
    """
    scored = people.drop_nulls("score")
    best = (
        scored.filter(SCORE.max().over("probe") == SCORE)
        .sort(CANDIDATE.cast(pl.String))
        .unique("probe", keep="first")
        .select("probe", "candidate", best=SCORE)
    )
    lists = scored.group_by("probe").agg(
        scores=SCORE.sort(descending=True), met_itself=pl.col("is_own").any()
    )
    return best.join(lists, on="probe")


def _failure(lists: CandidateLists) -> pl.Expr:
    """Why a search as a whole gave nothing. An empty list is an answer, not a failure."""
    return (
        pl.when(pl.col("rows").is_null())
        .then(pl.lit("not in the score file"))
        .when("failed")
        .then(pl.lit("search failed"))
        .when((_ENTRIES > 0) & (pl.col("unscored") == _ENTRIES))
        .then(pl.lit("no scores"))
        .when(pl.col("flat") & (lists.format == "matrix"))
        .then(pl.lit("every score the same"))
    )


def _with_outcomes(
    searches: pl.DataFrame, lists: CandidateLists, whole: int | None
) -> pl.DataFrame:
    """``searches`` as attempts. If each that ran met the ``whole`` gallery, that is its size.

    Otherwise ``list_length`` is the rank down to which an outcome is known. A list with room to
    spare holds all that the system would return, so a mate that is not on it is a miss as far as
    the length asked for. A full list shows only that such a mate is behind the people on it, who
    are fewer than its entries if some have several templates.
    """
    reason = pl.coalesce(
        "failure",
        pl.when(MATED & _LISTED & SCORE.is_null()).then(pl.lit("no score for the mate")),
        pl.when(MATED & ~_LISTED & bool(whole)).then(pl.lit("mate not in the gallery")),
    )
    depth = pl.when(MATED & ~_LISTED & _FULL).then(_PEOPLE).otherwise("allowed").cast(pl.Int64)
    scores = pl.when(ACQUIRED).then(pl.col("scores") * lists.sign).fill_null([])
    return searches.with_columns(reason=reason, acquired=reason.is_null()).with_columns(
        score=pl.when(ACQUIRED).then(pl.when(MATED).then(SCORE).otherwise("best") * lists.sign),
        rank=pl.when(ACQUIRED & MATED).then("rank"),
        candidate=pl.when(ACQUIRED & ~MATED).then(CANDIDATE),
        scores=pl.when(~MATED).then(scores),
        list_length=pl.when(ACQUIRED & (not whole)).then(depth),
        gallery_size=pl.lit(whole or lists.gallery_size, pl.Int64),
    )


def _check_lengths(ranked: pl.DataFrame, lists: CandidateLists) -> None:
    """Refuse a list with two candidates at one rank, or with more than the options allow."""
    probes = lists.probes["probe", FILE, ROW].join(ranked, on="probe", maintain_order="left")
    what = "The search {probe!r} has two candidates at one rank."
    lists.check(probes.filter("repeated"), what.format_map, _ONE_RUN)
    what = "The search {probe!r} has {people:,} candidates."
    for flag, limit in (("--list-length", lists.length), ("--gallery-size", lists.gallery_size)):
        if limit:
            fix = f"Correct {flag}, which is {limit:,}."
            lists.check(probes.filter(_PEOPLE.gt(limit)).head(1), what.format_map, fix)


def _check_not_chosen(searches: pl.DataFrame, lists: CandidateLists) -> None:
    """Refuse short lists that often lack the mate, and that no search would have returned.

    A search keeps its best candidates: so many of them, or those above a threshold. The first
    gives lists of one length. The second piles the wrong candidates' scores up against a floor.
    """
    ran, everyone = searches.filter(_PEOPLE > 0), len(lists.candidates)
    listed, lacking = ran.filter(_LISTED), ran.filter(~_LISTED)
    lengths, missed = ran["people"].to_numpy(), int(lacking["mated"].sum())
    if min(listed.height, lacking.height) < FEWEST or np.median(lengths) > everyone / 4:
        return
    rows = pl.concat(lists.parts).select(pl.col("probe").cast(pl.String), SCORE)
    wrong = rows.join(lacking, on="probe", how="semi")["score"].drop_nulls()
    mates = listed["score"].drop_nulls()
    if wrong.is_empty() or mates.is_empty():
        return
    often = missed >= 0.25 * (missed + listed.height)
    if lengths.max() == 1:
        # A protocol is often half mated; and a search that often fails has weak mates too.
        halves = listed.height == lacking.height and (often or everyone == ran.height)
        mostly = missed > max(0.8 * listed.height, 25 * FEWEST)
        chosen = (halves or mostly) and share_above(mates, wrong) > (0.8 if halves else 0.95)
    else:
        low, middle, high = np.quantile(wrong.to_numpy(), [0.01, 0.5, 0.99])
        uneven = (lengths == lengths.max()).mean() < 0.25
        chosen = often and uneven and middle - low > 0.5 * (high - middle)
    if chosen:
        raise refuse(
            f"These are chosen pairs, not searches: a probe meets {lengths.mean():.3g} of "
            f"{everyone:,} people on average, and often not its mate.",
            f"{USE_PAIRS} If each probe's scores are its best candidates, give --list-length.",
            lists.files[0],
        )


def _notes(attempts: pl.DataFrame) -> list[Note]:
    """Why searches failed, and what was odd in the lists of the others."""
    reasons = dict(attempts["reason"].drop_nulls().value_counts().sort("reason").rows())
    ran = attempts.filter(ACQUIRED)
    failed = "Counted as failed, {n:search/searches}: {reason}."
    notes = if_any(
        *(for_board("failed_searches", failed, n=n, reason=why) for why, n in reasons.items()),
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
            n=ran.filter(_ENTRIES > _PEOPLE).height,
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
    )
    # Where there are non-mated searches, the audit checks the mates against those.
    if not ran.filter(~MATED)["score"].count() and ran["lead"].sum() < 0:
        wording = (
            "Mates score worse than most non-mates on their lists, so the direction of the scores "
            "is probably wrong."
        )
        notes.append(for_board("mates_score_worse", wording, "Check --lower-is-closer."))
    return notes


def _notes_on_cuts(attempts: pl.DataFrame, lists: CandidateLists, people: int) -> list[Note]:
    """What is left unknown by lists that do not cover the whole gallery."""
    ran, size = attempts.filter(ACQUIRED), lists.gallery_size or people
    as_lists = for_board(
        "read_as_lists",
        "Not every probe was scored against the whole gallery, so each probe's scores were read as "
        "a list of its best candidates.",
        "If they are chosen pairs instead, the ranks are too good: use `faceaudit pairs`.",
    )
    return ([as_lists] if lists.may_be_whole else []) + if_any(
        for_board(
            "more_than_gallery",
            "The lists name {n:,} different candidates, more than the stated gallery size of "
            "{size:,}.",
            "Check --gallery-size.",
            n=people if people > size else 0,
            size=size,
        ),
        for_board(
            "short_lists",
            "In {n:search/searches}, the system returned fewer candidates than were asked for. A "
            "mate that it left out is a miss at every rank, so rates with no threshold still "
            "reflect its own.",
            n=ran.filter(~_FULL).height,
        ),
        for_board(
            "uneven_lists",
            "In {n:search/searches}, the mate is not on a list that is shorter than others, so no "
            "rate is given past the shortest of these, and an empty list is a miss at rank 1.",
            "If the system leaves out poor candidates, give the length asked of it as "
            "--list-length.",
            n=ran.filter(MATED & ~_LISTED & _FULL & (_ENTRIES.max() > _ENTRIES)).height,
        ),
        for_referee(
            "tied_at_cut",
            "In {n:search/searches}, the mate ties with the last candidate of a cut list. It has "
            "the last rank, though candidates past the cut may tie with it too.",
            n=ran.filter(_FULL & pl.col("tied_last")).height,
        ),
    )
