"""Every comparison of the score files, held compactly, and the ranking of each search."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from faceaudit.errors import Problems, refuse
from faceaudit.inputs.scores.formats import FAILED, POSITION, scores_of
from faceaudit.inputs.tables import ROW, Table, about
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board

PARTS = 16
FEW_ROWS = 100_000
"""So many comparisons are ranked at once: parts would save little memory, and cost time."""
FILE = "_file"

Reader = Callable[[Input], Iterator[Table]]
CANDIDATE, MATE, SCORE = pl.col("candidate"), pl.col("mate"), pl.col("score")


@dataclass(frozen=True)
class Comparisons:
    """What the files hold. Ids in ``parts`` and ``candidates`` are categories.

    Each of ``parts`` has all the rows of some searches, wherever in a file they were, so that it
    can be ranked alone. ``probes`` has, in file order, each different thing that the files say of
    a probe, with the ``FILE`` and ``ROW`` that first say it. ``candidates`` has each id once.
    """

    files: Sequence[Input]
    parts: list[pl.DataFrame]
    probes: pl.DataFrame
    candidates: pl.Series
    notes: list[Note]

    def by_file(self, probes: pl.DataFrame) -> list[Table]:
        """Some of ``probes`` as a table for each file, so that a problem can name its place."""
        groups = probes.sort(FILE, ROW).partition_by(FILE)
        return [Table(self.files[group[FILE][0]], group) for group in groups]


def read_comparisons(files: Sequence[Input], read: Reader) -> Comparisons:
    probe_type, candidate_type = (pl.Categorical(pl.Categories.random()) for _ in range(2))
    pieces: dict[object, list[pl.DataFrame]] = defaultdict(list)
    probes: list[pl.DataFrame] = []
    notes: dict[Note, None] = {}
    for number, path in enumerate(files):
        said = pl.DataFrame()
        for table in read(path):
            notes |= dict.fromkeys(about("A score file", table.notes))
            rows = _typed(table)
            facts = rows.drop("candidate", "score", POSITION, FAILED, strict=False)
            said = _first_said(pl.concat([said, facts], how="diagonal"))
            coded = rows.select(
                pl.col("probe").cast(probe_type),
                pl.col("candidate").cast(candidate_type),
                "score",
                *(name for name in (POSITION, FAILED) if name in rows.columns),
            ).with_columns(part=pl.col("probe").to_physical() % PARTS)
            for part, piece in coded.partition_by("part", as_dict=True, include_key=False).items():
                pieces[part].append(piece)
        if said.height:
            probes.append(said.with_columns(pl.lit(number).alias(FILE)))
    if not probes:
        raise refuse("There are no searches here.", "Name a file that holds scores.", files[0])
    if empty := len(files) - len(probes):
        notes[
            for_board(
                "empty_score_files", "No search was found in {n:score file/score files}.", n=empty
            )
        ] = None
    parts = [pl.concat(part, rechunk=False) for part in pieces.values()]
    if sum(map(len, parts)) <= FEW_ROWS:
        parts = [pl.concat(parts)]
    candidates = pl.concat([part["candidate"].unique() for part in parts]).unique().drop_nulls()
    found = Comparisons(files, parts, pl.concat(probes, how="diagonal"), candidates, list(notes))
    _check_one_file_each(found)
    return found


def _typed(table: Table) -> pl.DataFrame:
    """A batch with its scores as numbers. The first faulty batch ends the reading."""
    problems = Problems()
    score = scores_of(table, problems)
    problems += table.problems(
        table.frame["candidate"].is_null() & score.is_not_null(),
        "This score has no candidate.",
        "Give the candidate's id, or empty the score if the search returned nobody.",
    )
    ids = [name for name in ("probe", "subject") if name in table.frame.columns]
    for name in ids:
        problems += table.problems(
            pl.col(name).is_null(), f"This row has no {name}.", "Fill it in."
        )
    problems.raise_any()
    accented = [
        column.str.normalize("NFC")
        for column in table.frame.select(*ids, "candidate")
        if column.str.contains(r"[^\x00-\x7f]").any()
    ]
    return table.frame.with_columns(score, *accented)


def _first_said(facts: pl.DataFrame) -> pl.DataFrame:
    return facts.group_by(pl.exclude(ROW), maintain_order=True).agg(pl.col(ROW).min())


def _check_one_file_each(found: Comparisons) -> None:
    first = found.probes.with_columns(_first=pl.col(FILE).min().over("probe"))
    problems = Problems()
    for table in found.by_file(first.filter(pl.col(FILE) != pl.col("_first"))):
        problems += table.problems(
            pl.col("probe").is_first_distinct(),
            lambda row: f"The search {row['probe']!r} is also in {found.files[row['_first']]}.",
            "Give each search once, and the files of one run only.",
        )
    problems.raise_any()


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
