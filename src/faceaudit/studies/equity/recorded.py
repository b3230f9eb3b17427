"""Searches that were run elsewhere: a table of transactions, or a black box's score files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from faceaudit.core.grouping import fit_grouping
from faceaudit.core.metrics import SEARCHES
from faceaudit.core.record import MAIN
from faceaudit.core.sources.fillers import FILLER, among, condition_of, draw_galleries, pooled
from faceaudit.core.sources.quality import quality_of
from faceaudit.core.transactions import (
    ACQUIRED,
    MATE_ENROLLED,
    MATED,
    Transactions,
    personal_factors,
)
from faceaudit.errors import InputError, Problem, Problems, refuse
from faceaudit.inputs.score_files import (
    KEY_FILE,
    SEARCH_FORMATS,
    Reader,
    holds_pairs,
    reader_of,
    score_files,
    with_outcomes,
)
from faceaudit.inputs.subjects import (
    Attributed,
    id_notes,
    join_attributes,
    read_subjects,
    subject_ids,
)
from faceaudit.inputs.tables import A_TABLE, ROW, Table, about, read_table
from faceaudit.inputs.values import TOTAL
from faceaudit.memory import Input
from faceaudit.notes import Note, for_board, for_referee, if_any, listing
from faceaudit.studies.equity import truth
from faceaudit.studies.equity.candidate_lists import (
    OF_LISTS,
    OUTCOME,
    USE_PAIRS,
    CandidateLists,
    read_lists,
    searches_of,
)
from faceaudit.studies.equity.design import ListSource, read_listing
from faceaudit.studies.equity.options import EquityOptions

COLUMNS = ("subject", "probe", *OUTCOME, ROW, *OF_LISTS)
REQUIRED = ("subject", "mated", "score")
_WHOLE = ("rank", "list_length", "gallery_size")
OPTIONAL = ("probe", "acquired", *_WHOLE)
_KNOWN = (*REQUIRED, *OPTIONAL)

_NOT_THE_USERS = (*OF_LISTS, MATE_ENROLLED, "crowd_passes", "merged_at")
"""Columns that mean something here, which a column of a user's table must not pass for."""


@dataclass(frozen=True)
class SearchRows(Attributed):
    """Searches as a table or a score file gave them: one row of ``frame`` each, in order.

    It has the ``COLUMNS``, but for ``OF_LISTS`` in a table's, then the ``attributes`` as text.
    ``ranked`` says whether the file has ranks; if so, a mate with no rank was not on the list.
    """

    ranked: bool = True


class RecordedSearches(ListSource):
    """The searches of ``--transactions`` or ``--scores``, and of each gallery that has scores."""

    def __init__(self, options: EquityOptions) -> None:
        main = _read_main(options)
        if options.quality:
            file = options.transactions or options.truth or options.scores[0]
            quality = quality_of(Table(file, main.frame), options.quality, main.attributes)
            main = replace(main, frame=main.frame.with_columns(quality))
        recipes = {name: recipe for name, recipe in options.galleries.items() if recipe.scores}
        self.galleries = {name: condition_of(recipe) for name, recipe in recipes.items()}
        self._read = {MAIN: main}
        for name, recipe in recipes.items():
            own = {"scores": recipe.scores, "gallery_size": recipe.gallery_size}
            theirs = options.model_copy(update={**own, "truth": recipe.truth or options.truth})
            self._read[name] = read_scores(theirs, name if recipe.draws else None)

        cohort, fillers = read_listing(options)
        tested = pl.concat([one.frame for one in self._read.values()], how="diagonal")
        self.grouping = fit_grouping(tested, main.attributes, options, fillers, options.environment)
        pool = pooled(fillers)
        if options.scores and cohort and not pool.is_empty():
            people = cohort.frame.filter(role="reference")["subject"].n_unique()
            draws = {name: recipe for name, recipe in recipes.items() if recipe.draws}
            drawn = {MAIN: pool[FILLER]} | draw_galleries(draws, pool, self.grouping, options)
            for name, chosen in drawn.items():
                file = recipes.get(name, options).scores[0]
                self._read[name] = _as_enrolled(self._read[name], pool, chosen, people, file)
        self.candidates = pool.with_columns(candidate="_candidate")
        if options.scores and (table := read_subjects(options.subjects, Problems())):
            listed = table.frame.with_columns(candidate="subject")
            self.candidates = pl.concat([self.candidates, listed], how="diagonal_relaxed")
        _check_operating_point(options, main)

        self.main = Transactions(
            self._read[MAIN].frame,
            SEARCHES,
            options.lower_is_closer,
            ranked=main.ranked,
            personal=personal_factors(main.frame, self.grouping.factors, options.environment),
        )
        self.notes = [*main.notes]
        if waiting := [name for name in options.galleries if name not in recipes]:
            wording = "No scores were given for {galleries}, among the study's galleries."
            self.notes.append(for_board("galleries_unscored", wording, galleries=waiting))

    def lists(self, gallery: str) -> tuple[pl.DataFrame, list[Note]]:
        return self._read[gallery].frame, self._read[gallery].notes


def _read_main(options: EquityOptions) -> SearchRows:
    """The main gallery's searches. A table of pairs is sent to the audit of pairs."""
    file = options.transactions or options.scores[0]
    of_pairs = refuse("This is a table of pairs, not of searches.", USE_PAIRS, file)
    try:
        if options.transactions is None:
            return read_scores(options)
        main = read_transactions(file, options.subjects)
    except InputError as error:
        if holds_pairs(file):
            raise of_pairs from error
        raise
    if "subject_b" in main.frame.columns:
        raise of_pairs
    return replace(main, frame=main.frame.drop(_NOT_THE_USERS, strict=False))


def _as_enrolled(
    attempts: SearchRows, pool: pl.DataFrame, drawn: pl.Series, people: int, file: Input
) -> SearchRows:
    """``attempts`` with the sizes of the gallery that they met, if its ids show it to be this one.

    The gallery is the ``drawn`` fillers of the ``pool``; mated searches met ``people`` as well.
    """
    inside = pool.filter(among(drawn))["_candidate"].unique()
    named = attempts.frame["candidate"].drop_nulls().unique().sort()
    others = named.filter(~named.is_in(inside.implode()))
    for stray in others.filter(others.is_in(pool["_candidate"].implode())):
        raise refuse(
            f"The filler {stray!r} was returned, and is not on this gallery's list.",
            "Give each gallery its own scores, with the seed and fillers that made the lists.",
            file,
        )
    if len(others) or named.is_empty():
        return attempts
    size = pl.col("gallery_size")
    sizes = pl.when(MATED).then(size.fill_null(len(inside) + people)).otherwise(len(inside))
    return replace(attempts, frame=attempts.frame.with_columns(gallery_size=sizes))


def _check_operating_point(options: EquityOptions, main: SearchRows) -> None:
    """Refuse a threshold, a target or a rank that these searches cannot be decided by."""
    frame, mated = main.frame, main.frame["mated"]
    if options.threshold and not frame["score"].count() and frame.filter(MATED)["rank"].count():
        raise refuse("No attempt has a score for the threshold to test.", "Drop --threshold.")
    if not options.given("threshold", "target_fpir") and not (main.ranked and mated.any()):
        raise refuse(
            "These attempts have no ranks, so only a threshold can decide them.",
            "Add --threshold (an audit also takes --target-fpir), or mated attempts with ranks.",
        )
    whole = frame["gallery_size"].count() and not frame["list_length"].count()
    if options.scores and options.target_fpir and whole and mated.all():
        raise refuse(
            "--target-fpir needs non-mated searches, and every probe here is mated.",
            "Add --leave-one-out, which repeats each search without its own person.",
        )
    if not main.ranked and options.rank > 1:
        fix = "Add one, or drop --rank."
        raise refuse("--rank needs a rank column.", fix, options.transactions)


def read_scores(options: EquityOptions, recipe: str | None = None) -> SearchRows:
    """One attempt for each search of ``--scores``, in the order of the truth, or else of the files.

    A blind trial's lists are read through its key, for the gallery of a ``recipe`` if one is named.
    """
    format, path = options.format, options.truth
    if format is None:
        fix = f"Add --format: {listing(SEARCH_FORMATS, 'or')}."
        raise refuse("The scores' layout was not named.", fix)
    reader = reader_of(SEARCH_FORMATS, format, options.probes_in_rows)
    if path is None and format not in ("bob", "matrix"):
        own = "pyeer's file of 'query true_template', or " if format == "pyeer" else ""
        raise refuse(
            f"The {format} format does not say which candidate is the right one.",
            f"Add --truth, with {own}a table of probe, subject and mate.",
        )
    problems = Problems()
    lists = problems.attempt(lambda: _read_lists(options, reader, format))
    read = truth.read_pyeer_truth if format == "pyeer" else truth.read_truth
    given = problems.attempt(lambda: read(path)) if path else None
    people = read_subjects(options.subjects, problems)
    if lists is None or problems:
        raise InputError(*problems)
    lists = replace(lists, length=options.list_length, gallery_size=options.gallery_size)
    key = path.resolve().with_name(KEY_FILE) if isinstance(path, Path) else None
    if given and key and key.is_file() and lists.probes.join(given.frame, "probe", "anti").height:
        from faceaudit.studies.equity.black_box import unblinded  # It loads what copies pictures.

        lists = unblinded(lists, key, recipe)

    answers, notes = truth.matched(given, lists) if given else (truth.within(lists), [])
    probes = _one_row_each(answers)
    joined = join_attributes(probes, people, COLUMNS, problems)
    attempts, remarks = searches_of(lists, answers.frame, leave_one_out=options.leave_one_out)
    frame = attempts.join(joined.frame, on="probe", maintain_order="left")
    source = "The truth" if given else "The score file"
    notes += about(source, [*probes.notes, *id_notes(frame["subject"])])
    notes = [*lists.notes, *notes, *remarks, *joined.notes]
    return SearchRows(frame[*COLUMNS, *joined.attributes], joined.attributes, notes)


def _read_lists(options: EquityOptions, reader: Reader, format: str) -> CandidateLists:
    """The files' lists. If they cannot be read, any format that does fit is named."""
    try:
        return read_lists(score_files(options.scores), reader, format, options.lower_is_closer)
    except InputError as error:
        first = error.problems[0]
        fitting = [name for name in SEARCH_FORMATS if first.file and _starts_as(first.file, name)]
        if not fitting or format in fitting:
            raise
        what = f"This file could be read as {fitting[0]}, though not as {format}."
        other = Problem(what, f"If that is its layout, use --format {fitting[0]}.", first.file)
        raise InputError(first, other) from error


def _starts_as(path: Input, format: str) -> bool:
    """Whether a file's first batch can be read in a format."""
    with suppress(InputError):
        for table in SEARCH_FORMATS[format](path):
            # Any table has the shape of a matrix; in a real one, nearly every cell is a number.
            numbers = table.numbers("score", Problems())
            return format != "matrix" or numbers.count() >= 0.75 * len(numbers)
    return False


def _one_row_each(answers: Table) -> Table:
    """Each probe once, with its subject and its attributes."""
    attributes = answers.other_columns((*truth.TRUTH, *COLUMNS))
    frame = answers.frame.group_by("probe", maintain_order=True).agg(
        pl.col(name).first(ignore_nulls=True) for name in ("subject", ROW, *attributes)
    )
    wording = "{table} has a column {column!r}, which was left out: it cannot be an attribute."
    notes = [
        for_referee("reserved_column", wording, table=A_TABLE, column=name)
        for name in answers.other_columns((*truth.TRUTH, *attributes))
    ]
    return answers.with_frame(frame).noted(*notes)


def read_transactions(path: Input, subjects: Input | None) -> SearchRows:
    """A table with one row for each attempt. Every problem of both files is raised at once."""
    problems = Problems()
    table = problems.attempt(lambda: read_table(path, REQUIRED, OPTIONAL, problems=problems))
    people = read_subjects(subjects, problems)
    if table is None:
        raise InputError(*problems)
    attempts = _typed(table, problems)
    for where, what, fix in _impossible(table.given("score").is_not_null()):
        problems += attempts.problems(where, what.format_map, fix)
    ranked, scored = "rank" in table.frame.columns, attempts.frame["score"].count()
    if not (problems or ranked or scored) and attempts.frame["acquired"].any():
        problems.append(Problem("No row has a score or a rank.", "Fill in the scores.", path))
    joined = join_attributes(attempts, people, _KNOWN, problems)

    notes = [*table.notes, *id_notes(joined.frame["subject"])]
    named = joined.frame.drop_nulls("probe").drop(ROW)
    wording = "{table} has {n:row/rows} repeating another, each counted as an attempt."
    repeats = named.height - named.n_unique()
    notes += if_any(for_board("repeated_attempts", wording, table=A_TABLE, n=repeats))
    mates = joined.frame.filter(MATED)
    # A mate that has a score was on the list, so it cannot be that none of them was.
    if ranked and mates["score"].count() and not mates["rank"].count():
        wording = (
            "{table} has no rank in its rank column, so mates are judged by their scores alone."
        )
        notes.append(for_board("no_ranks", wording, table=A_TABLE))
        ranked = False
    notes = about("The transactions table", notes) + joined.notes
    return SearchRows(joined.frame, joined.attributes, notes, ranked)


def _typed(table: Table, problems: Problems) -> Table:
    """The table with numbers and booleans in place of text."""
    problems += table.empty("subject", fix="Give the id of the person in the probe.")
    if "mated" in table.frame.columns:
        unsaid = table.given("mated").is_null()
        problems += table.problems(unsaid, "The column 'mated' is empty here.", "Write yes or no.")
    outcomes = with_outcomes(table, problems).frame["mated", "acquired", "score"]
    # A rank may be a placeholder too, where there is no mate.
    meant = pl.when(outcomes["mated"].fill_null(True)).then(table.text("rank"))
    sizes = [table.with_columns(meant).whole_numbers(name, problems) for name in _WHOLE]
    ids, attributes = (subject_ids(table), table.text("probe")), table.other_columns(_KNOWN)
    return table.with_frame(table.frame.select(*ids, *outcomes, *sizes, ROW, *attributes))


def _impossible(has_score: pl.Series) -> Iterator[tuple[pl.Expr, str, str]]:
    """The rows that cannot be attempts, with a template of what is wrong and the fix.

    ``has_score`` is from the text, so that a score already refused is not reported again as absent.
    """
    rank, unlisted = pl.col("rank"), "leave the rank empty for a mate that is not on the list."
    # A row of totals that could pass for an attempt is left to the checks that every audit runs.
    is_total = pl.col("subject").str.contains(TOTAL) & MATED.is_null()
    yield is_total, "This is a row of totals.", "Remove it."
    fix = f"Add 1 to ranks that start at 0; {unlisted}"
    yield rank < 1, "The rank is {rank}, but the best rank is 1.", fix
    fix = "Empty the rank, or set acquired to yes."
    yield (rank >= 1) & ~ACQUIRED, "The mate has a rank, but the probe was not acquired.", fix
    for name, least in (("list_length", 0), ("gallery_size", 1)):
        fix = f"Give a {name} of at least {least}, or leave it empty."
        yield pl.col(name) < least, f"The {name} is {{{name}}}.", fix
        is_past = (rank > pl.col(name)) & (pl.col(name) >= least)
        fix = f"Correct one of them; {unlisted}"
        yield is_past, f"The rank {{rank}} is past the {name} of {{{name}}}.", fix
    yield (
        ACQUIRED & rank.is_not_null() & ~has_score & (pl.count("score") > 0),
        "The mate has a rank but no score, while other rows have scores.",
        "Give its score, or empty the rank if the mate was not on the list.",
    )
